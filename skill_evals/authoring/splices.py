"""Replaces ranges of a text, and formats the replacements as a unified diff."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

LINE_BREAK_PATTERN = re.compile(r"\r\n|\r|\n")


class TextSplice(Struct, frozen=True, order=True):
    """The replacement of `text[start:end]`."""

    start: int
    end: int
    replacement: str


class _DiffHunk(Struct):
    """Consecutive splices that share lines, with the indexes of the first and last line that they change."""

    first_line_index: int
    last_line_index: int
    splices: list[TextSplice]


def apply_splices(text: str, splices: Sequence[TextSplice], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with `splices` applied. They must be sorted and lie within that range."""
    fragments = []
    offset = start
    for splice in splices:
        fragments.append(text[offset : splice.start])
        fragments.append(splice.replacement)
        offset = splice.end
    fragments.append(text[offset:end])
    return "".join(fragments)


def format_splice_diff(file: str, text: str, splices: Sequence[TextSplice]) -> str:
    """Return the unified diff, without context lines, of applying `splices` to `text`, the content of `file`.

    difflib is not used because it searches for the changes, which takes minutes in a file with many cases.
    """
    line_starts = [0]
    line_starts.extend(match.end() for match in LINE_BREAK_PATTERN.finditer(text))
    line_ends = [*line_starts[1:], len(text)]
    diff_lines = [f"--- a/{file}", f"+++ b/{file}"]
    line_shift = 0
    for hunk in _group_into_hunks(line_starts, splices):
        start = line_starts[hunk.first_line_index]
        end = line_ends[hunk.last_line_index]
        old_lines = _split_lines(text[start:end])
        new_lines = _split_lines(apply_splices(text, hunk.splices, start, end))
        line_number = hunk.first_line_index + 1
        diff_lines.append(f"@@ -{line_number},{len(old_lines)} +{line_number + line_shift},{len(new_lines)} @@")
        diff_lines.extend(f"-{line}" for line in old_lines)
        diff_lines.extend(f"+{line}" for line in new_lines)
        line_shift += len(new_lines) - len(old_lines)
    return "\n".join(diff_lines)


def _group_into_hunks(line_starts: list[int], splices: Sequence[TextSplice]) -> list[_DiffHunk]:
    hunks: list[_DiffHunk] = []
    for splice in splices:
        first_line_index = bisect_right(line_starts, splice.start) - 1
        last_line_index = bisect_right(line_starts, splice.end - 1) - 1
        if hunks and hunks[-1].last_line_index == first_line_index:
            hunks[-1].last_line_index = last_line_index
            hunks[-1].splices.append(splice)
        else:
            hunks.append(_DiffHunk(first_line_index, last_line_index, [splice]))
    return hunks


def _split_lines(text: str) -> list[str]:
    lines = LINE_BREAK_PATTERN.split(text)
    if not lines[-1]:
        lines.pop()
    return lines
