"""The text that an agent can read in a case's targets, in which `bench` and `compare` search for quoted cases."""

from collections.abc import Iterable
from functools import lru_cache

from skill_evals.model.targets import Target


def join_target_texts(targets: Iterable[Target]) -> str:
    """Return the text of `targets`, and of each of their reference files and linked files that is not binary."""
    contents: list[str | bytes] = []
    for target in targets:
        contents += [target.text, *target.references.values()]
        contents += [linked_file.content for linked_file in target.linked_files]
    return _join_contents(tuple(contents))


@lru_cache(maxsize=64)
def _join_contents(contents: tuple[str | bytes, ...]) -> str:
    texts = []
    for content in contents:
        if isinstance(content, str):
            texts.append(content)
        elif b"\0" not in content:
            texts.append(content.decode(errors="replace"))
    return "\n\n".join(texts)
