"""The table of runs that `runs` and the history page show."""

from collections.abc import Sequence

from skill_evals.reports.content.tables import TableRow, TextTable, format_percent, format_timestamp_to_minute
from skill_evals.store.summaries import RunSummary
from skill_evals.text.formatting import format_cost, format_single_line

_RUN_COLUMNS = ("run", "started (UTC)", "label", "commit", "agents", "passed", "rate", "cost", "notes")
_NUMERIC_RUN_COLUMNS = frozenset({"passed", "rate", "cost"})


def build_runs_table(runs: Sequence[RunSummary]) -> TextTable:
    """Build the table of `runs` for the terminal and the history page, without columns that are empty in every row."""
    rows = [_build_run_row(run) for run in runs]
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(_RUN_COLUMNS):
        cells = [row[index] for row in rows]
        if any(cells):
            columns[name] = cells
    numeric_indexes = tuple(index for index, name in enumerate(columns) if name in _NUMERIC_RUN_COLUMNS)
    visible_rows = list(zip(*columns.values(), strict=True))
    return TextTable(tuple(columns), visible_rows, numeric_indexes)


def _build_run_row(run: RunSummary) -> TableRow:
    """Return the cells of `run`, in the order of `_RUN_COLUMNS`."""
    return (
        format_single_line(run.id, 32),
        format_timestamp_to_minute(run.started_at),
        format_single_line(run.label, 24),
        run.commit[:7],
        format_single_line(", ".join(run.agents), 32),
        "" if run.pass_rate is None else f"{run.passed_count:,}/{run.scored_count:,}",
        format_percent(run.pass_rate),
        "" if run.cost is None else format_cost(run.cost),
        _format_run_notes(run),
    )


def _format_run_notes(run: RunSummary) -> str:
    notes = []
    if run.mode != "run":
        notes.append(run.mode)
    if run.shard:
        shard_number, shard_count = run.shard
        notes.append(f"shard {shard_number}/{shard_count}")
    if not run.is_complete:
        notes.append("unfinished")
    return ", ".join(notes)
