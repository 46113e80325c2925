"""Tables of text that are independent of the output format, and the formatting of their cells."""

from msgspec import Struct
from msgspec.structs import replace

type TableRow = tuple[str, ...]


class TextTable(Struct, frozen=True):
    """A header and rows of formatted cells. Renderers right-align the columns in `numeric_column_indexes`."""

    header: TableRow
    rows: list[TableRow]
    numeric_column_indexes: tuple[int, ...] = ()


def truncate_table(table: TextTable, max_rows: int) -> TextTable:
    """Return the first `max_rows` rows of `table`, followed by a row that counts the omitted ones."""
    omitted_count = len(table.rows) - max_rows
    if omitted_count <= 0:
        return table
    empty_cells = [""] * (len(table.header) - 1)
    last_row = (f"and {omitted_count:,} more", *empty_cells)
    return replace(table, rows=[*table.rows[:max_rows], last_row])


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a whole percentage, or as "-" if it is None. Only exact values are "0%" and "100%"."""
    if fraction is None:
        return "-"
    text = f"{fraction:.0%}"
    if text == "100%" and fraction < 1:
        return ">99%"
    if text == "0%" and fraction > 0:
        return "<1%"
    return text


def format_token_count(token_count: int) -> str:
    """Format `token_count` with thousands separators, or as "-" if it is 0."""
    return f"{token_count:,}" if token_count else "-"


def format_p_value(p_value: float) -> str:
    """Format `p_value` with three decimals, or as an upper bound if it is below 0.001."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_timestamp_to_minute(timestamp: str) -> str:
    """Format the ISO 8601 `timestamp` as `YYYY-MM-DD HH:MM`."""
    return timestamp[:16].replace("T", " ")
