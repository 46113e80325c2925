"""The instructions under test. Paths are POSIX and relative to the project root."""

from typing import Literal
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace


class InstructionExcerpt(Struct, frozen=True):
    """The instructions that precede the prompt of a case directory, and their line indexes in `file`."""

    file: str
    heading: str | None
    text: str
    line_range: range = field(name="lines")


class TargetPart(Struct, frozen=True):
    """One of the files that are concatenated into a target's text.

    It starts at `start_line_index` of that text, without the first `skipped_line_count` lines of `file`.
    """

    file: str
    start_line_index: int = field(name="start")
    skipped_line_count: int = field(name="skipped")


class LinkedFile(Struct, frozen=True):
    """A project file outside a skill, which the skill's `source_file` links to as `link`."""

    source_file: str = field(name="source")
    link: str
    path: str
    content: bytes


class Target(Struct, frozen=True):
    """A skill, or a project's rules, as an agent receives it.

    `text` is the content of `file`, or of all its `parts`. `references` holds its other files, by relative path.
    """

    kind: Literal["skill", "rules"]
    name: str
    path: str
    file: str
    text: str
    description: str = ""
    """The text from which an agent selects the skill: its `description`, followed by any `when_to_use`."""
    references: dict[str, bytes] = {}
    parts: tuple[TargetPart, ...] = ()
    linked_files: tuple[LinkedFile, ...] = field(name="linked", default=())
    is_model_invocable: bool = field(name="model_invocable", default=True)
    """False if the front matter sets `disable-model-invocation`, so that only the user can load the skill."""

    def to_self_contained(self) -> Target:
        """Return a copy in which `linked_files` are references under `linked/`, and the links point there."""
        if not self.linked_files:
            return self
        files = {"SKILL.md": self.text.encode(), **self.references}
        for linked_file in self.linked_files:
            files[f"linked/{linked_file.path}"] = linked_file.content
            files[linked_file.source_file] = _rewrite_link(files[linked_file.source_file], linked_file)
        text = files.pop("SKILL.md").decode()
        return replace(self, text=text, references=files, linked_files=())

    def locate_line(self, index: int) -> tuple[str, int]:
        """Return the source file and the 1-based line number of the line at `index` in `text`."""
        for part in reversed(self.parts):
            if part.start_line_index <= index:
                return part.file, index - part.start_line_index + part.skipped_line_count + 1
        return self.file, index + 1


def _rewrite_link(markdown: bytes, linked_file: LinkedFile) -> bytes:
    """Redirect each link to `linked_file` in `markdown` to its copy under `linked/`."""
    path_to_skill_root = "../" * linked_file.source_file.count("/")
    new_link = f"{path_to_skill_root}linked/{quote(linked_file.path)}"
    link_forms = (("](", linked_file.link), ("](", quote(linked_file.link)), ("](<", linked_file.link))
    for prefix, old_link in link_forms:
        markdown = markdown.replace((prefix + old_link).encode(), (prefix + new_link).encode())
    return markdown
