"""The `review` command."""

import sys
from typing import Annotated

import typer
from msgspec.structs import replace

from skill_evals import api
from skill_evals.cli.options import ExcludedFields
from skill_evals.errors import UsageError
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import ExitStatus, Run
from skill_evals.pipeline.settings import Selection
from skill_evals.reports.content import messages
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.conversation import print_case_for_review
from skill_evals.store.marks import REVIEWABLE_STATUSES
from skill_evals.store.store import RunStore
from skill_evals.text.formatting import format_count

_STATUS_BY_CHOICE = frozendict(
    {
        "p": Status.PASS,
        "pass": Status.PASS,
        "a": Status.PARTIAL,
        "partial": Status.PARTIAL,
        "f": Status.FAIL,
        "fail": Status.FAIL,
    }
)
_SKIP_CHOICES = ("s", "skip")
_QUIT_CHOICES = ("q", "quit")


def execute_review(
    *,
    references: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN | PATH", help="A stored run (the last by default), or cases with no run."),
    ] = None,
    include_marked: Annotated[
        bool, typer.Option("--again", help="Also review the cases that are already marked.")
    ] = False,
    selection: Annotated[Selection, ExcludedFields(("last_failed", "shard"))],
) -> int:
    """Mark MANUAL and PARTIAL results yourself: Pass, Partial or Fail, with a note.

    Each mark is saved at once. Quit at any point; the next review resumes from there.
    `skill-eval view` does the same in a browser.

    \b
    skill-eval review
    skill-eval review .claude/tests.yaml
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("review asks questions, so it needs a terminal. In a script, use --grader-cli")
    store = RunStore()
    console = Console()
    run = _load_run(store, references or ["last"], selection)
    queue = [case for case in run.cases if case.status in REVIEWABLE_STATUSES]
    if not include_marked:
        queue = [case for case in queue if not store.marks.apply_to_case(case).mark]
    try:
        _mark_cases(console, store, run, queue)
    except EOFError:
        console.print_line()

    marked_run = replace(run, cases=list(map(store.marks.apply_to_case, run.cases)))
    remaining_count = sum(case.status in REVIEWABLE_STATUSES and not case.mark for case in marked_run.cases)
    totals = messages.format_run_totals(marked_run)
    console.print_line((totals, "bold"), f". {format_count(remaining_count, 'case')} left to review.")
    return ExitStatus.OK


def _load_run(store: RunStore, references: list[str], selection: Selection) -> Run:
    """Load the run that `references` names. If they are paths of cases, store and return a run with no agent."""
    if len(references) == 1 and store.is_run_reference(references[0]):
        if selection != Selection():
            raise UsageError("filters do not apply to a stored run: pass the PATH of the cases, or omit the filters")
        return store.load_run(references[0], apply_marks=False)
    run = api.run(references, None, selection=selection)
    store.save_run(run)
    return run


def _mark_cases(console: Console, store: RunStore, run: Run, queue: list[CaseResult]) -> None:
    for number, case in enumerate(queue, 1):
        print_case_for_review(console, run, case, f"{number}/{len(queue)}")
        choice = _read_choice()
        if choice in _QUIT_CHOICES:
            return
        if choice in _SKIP_CHOICES:
            continue
        status = _STATUS_BY_CHOICE[choice]
        store.marks.add(case, status, "")  # Save the mark now, in case the user quits while typing the note.
        note = input("Note (Enter for none): ").strip()
        if note:
            store.marks.add(case, status, note)


def _read_choice() -> str:
    """Read input until the user types a valid choice."""
    while True:
        choice = input("[p]ass, p[a]rtial, [f]ail, [s]kip or [q]uit? ").strip().lower()
        if choice in (*_STATUS_BY_CHOICE, *_SKIP_CHOICES, *_QUIT_CHOICES):
            return choice
