"""Line-oriented terminal output. All text is escaped here, so that it cannot send control sequences."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TextIO

from skill_evals.model.results import Status
from skill_evals.reports.content.tables import TableRow, TextTable
from skill_evals.text.formatting import escape_unprintable

TextStyle = Literal["", "bold", "dim", "red", "green", "yellow", "magenta", "cyan"]
StyledText = str | tuple[str, TextStyle]

STATUS_STYLES: Mapping[Status, TextStyle] = frozendict(
    {
        Status.PASS: "green",
        Status.FAIL: "red",
        Status.PARTIAL: "yellow",
        Status.MANUAL: "cyan",
        Status.SKIP: "dim",
        Status.XFAIL: "yellow",
        Status.ERROR: "magenta",
    }
)
_DIFF_STYLES_BY_PREFIX: Mapping[str, TextStyle] = frozendict({"+": "green", "-": "red", "@": "cyan"})
_ANSI_CODES = frozendict(bold=1, dim=2, red=31, green=32, yellow=33, magenta=35, cyan=36)
# The first colon of a `::` that follows only whitespace and color codes.
_CI_COMMAND_PATTERN = re.compile(r"^((?:\s|\x1b\[\d+m)*):(?=:)")
# The `##` prefix of a command of GitHub Actions, Azure Pipelines or TeamCity, which can be anywhere in a line.
_CI_HASH_PREFIX_PATTERN = re.compile(r"##(?:vso|teamcity)?(?=\[)")


class Console:
    """A writer of styled lines to `stream`, by default standard output. It honors NO_COLOR and FORCE_COLOR."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream or sys.stdout
        self.is_terminal = self.stream.isatty() and os.environ.get("TERM") != "dumb"
        # `ProgressBar` replaces this function while it is displayed.
        self.write: Callable[[str], object] = self.stream.write
        supports_color = self.is_terminal or bool(os.environ.get("FORCE_COLOR"))
        self._uses_color = supports_color and not os.environ.get("NO_COLOR")

    def print_line(self, *spans: StyledText) -> None:
        """Print `spans` as one line. Newlines within a span are escaped."""
        line = "".join(map(self._render_span, spans))
        self.write(_escape_ci_commands(line) + "\n")

    def print_block(self, text: str, indent: int = 4, style: TextStyle = "") -> None:
        """Print each line of `text` after `indent` spaces, so that a reply cannot imitate a line of the report."""
        for line in escape_unprintable(text).strip("\n").split("\n"):
            self.print_line(" " * indent, (line, style))

    def print_diff(self, lines: Iterable[str], indent: int) -> None:
        """Print the `lines` of a diff, each in the style of its first character."""
        for line in lines:
            self.print_block(line, indent, _DIFF_STYLES_BY_PREFIX.get(line[:1], ""))

    def print_table(self, table: TextTable) -> None:
        """Print an empty line and then `table` in aligned columns. Print nothing if it has no rows."""
        if not table.rows:
            return
        columns = zip(table.header, *table.rows, strict=True)
        widths = [max(map(len, column)) for column in columns]
        self.print_line()
        self.print_line((_align_row(table.header, widths, table.numeric_column_indexes), "bold"))
        for row in table.rows:
            self.print_line(_align_row(row, widths, table.numeric_column_indexes))

    def _render_span(self, span: StyledText) -> str:
        text, style = (span, "") if isinstance(span, str) else span
        text = escape_unprintable(text).replace("\n", "\\n")
        if style and self._uses_color:
            return f"\x1b[{_ANSI_CODES[style]}m{text}\x1b[0m"
        return text


def _align_row(row: TableRow, widths: list[int], numeric_column_indexes: tuple[int, ...]) -> str:
    cells = []
    for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
        if index in numeric_column_indexes:
            cells.append(cell.rjust(width))
        else:
            cells.append(cell.ljust(width))
    return "  ".join(cells).rstrip()


def _escape_ci_commands(line: str) -> str:
    """Escape text such as `::error` and `##[error]` in `line`, which a CI runner would interpret as a command."""
    line = _CI_COMMAND_PATTERN.sub(r"\1\\:", line)
    return _CI_HASH_PREFIX_PATTERN.sub(r"\g<0>\\", line)
