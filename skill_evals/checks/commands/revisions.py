"""The canonical spelling of git revisions."""

import re

_HEAD_SHORTHAND = re.compile(r"(?:^|(?<=\.\.))@(?=$|[~^:]|\.\.)")
# `^2` is another parent, and `^{tree}`, `^!`, `^@` and `^-` are other operators.
_FIRST_PARENT_STEP = re.compile(r"~(\d{0,9})(?!\d)|\^1?(?![\d{!@-])")
_FIRST_PARENT_CHAIN = re.compile(rf"(?<=[^.])(?:{_FIRST_PARENT_STEP.pattern})+")


def normalize_revision(revision: str) -> str:
    """Return `revision` with `HEAD` for `@`, and `~N` for each chain of first-parent operators, such as `^^`."""
    expanded_revision = _HEAD_SHORTHAND.sub("HEAD", revision)
    return _FIRST_PARENT_CHAIN.sub(_format_chain, expanded_revision)


def _format_chain(chain: re.Match[str]) -> str:
    generation_count = sum(int(digits or 1) for digits in _FIRST_PARENT_STEP.findall(chain[0]))
    return f"~{generation_count}" if generation_count else ""
