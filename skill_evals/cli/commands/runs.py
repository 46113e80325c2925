"""The `runs` command."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from skill_evals.cli.output import print_json
from skill_evals.errors import UsageError
from skill_evals.model.runs import SCHEMA_VERSION, ExitStatus
from skill_evals.store.store import RunStore
from skill_evals.store.summaries import RunSummary, build_run_summary
lazy from skill_evals.analysis.trends import sort_runs_newest_first
lazy from skill_evals.reports.content.runs_table import build_runs_table
lazy from skill_evals.reports.html.history import render_history_page
lazy from skill_evals.reports.terminal.console import Console


def execute_runs(
    *,
    report_paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="REPORT",
            help="--json reports, or directories of them, instead of the stored runs.",
            show_default=False,
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")] = False,
    # A parameter named `html` would take its default from the config file, where it names the report of a run.
    history_page_path: Annotated[
        str | None,
        typer.Option("--html", metavar="FILE", help="Write a page that charts pass rate and cost over time."),
    ] = None,
) -> int:
    """List runs, newest first.

    \b
    skill-eval runs
    skill-eval runs reports/*.json --html history.html
    """
    store = RunStore()
    if report_paths:
        summaries = _summarize_reports(store, report_paths, history_page_path)
    else:
        summaries = store.list_summaries()
    if history_page_path:
        _write_history_page(Path(history_page_path), summaries)

    if json:
        print_json({"schema_version": SCHEMA_VERSION, "runs": summaries})
        return ExitStatus.OK
    console = Console()
    console.print_table(build_runs_table(summaries))
    if not summaries:
        console.print_line(f"No run is stored in {store.directory} yet.")
    return ExitStatus.OK


def _summarize_reports(store: RunStore, report_paths: list[str], history_page_path: str | None) -> list[RunSummary]:
    """Summarize the reports in `report_paths`. Raise UsageError if `history_page_path` would overwrite one."""
    report_files = list(_iter_report_files(store, report_paths))
    if history_page_path and os.path.realpath(history_page_path) in map(os.path.realpath, report_files):
        raise UsageError(f"--html {history_page_path} would overwrite a run that it reports on")
    summaries = [build_run_summary(store.load_run(file)) for file in report_files]
    return sort_runs_newest_first(summaries)


def _iter_report_files(store: RunStore, report_paths: list[str]) -> Iterator[str]:
    """Yield the files in `report_paths`. Directories are searched recursively, as CI gives each artifact its own."""
    for path in report_paths:
        if not os.path.isdir(path):
            yield path
            continue
        json_files = map(str, sorted(Path(path).rglob("*.json")))
        report_files = list(filter(store.is_run_reference, json_files))
        if not report_files:
            raise UsageError(f"{path} contains no --json report")
        yield from report_files


def _write_history_page(path: Path, summaries: Sequence[RunSummary]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(render_history_page(summaries))
    except OSError as error:
        raise UsageError(f"--html {path} cannot be written: {error.strerror}") from None
