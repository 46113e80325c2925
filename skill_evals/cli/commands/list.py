"""The `list` command."""

import sys
from collections import Counter
from typing import Annotated

from skill_evals.case import Case
from skill_evals.cli.option_groups import ListOptions, OutputOptions
from skill_evals.cli.options import ExcludedFields, PathsArgument
from skill_evals.cli.output import print_json
from skill_evals.formats.loader import list_not_loaded_warnings
from skill_evals.model.diagnostics import Problem
from skill_evals.model.runs import ExitStatus
from skill_evals.pipeline.selection import select_cases
from skill_evals.pipeline.settings import Selection
from skill_evals.reports.terminal.console import Console
from skill_evals.text.formatting import format_count, format_list, format_single_line


def execute_list(
    *,
    paths: PathsArgument = None,
    selection: Selection,
    listing: Annotated[ListOptions, ExcludedFields(("list",))],
    output: Annotated[OutputOptions, ExcludedFields(("junit", "html", "markdown"))],
) -> int:
    """List cases with their tags and checks. -q gives ids only, -v what each check expects."""
    selection_result = select_cases(paths or ["."], selection)
    cases = selection_result.cases
    not_loaded_warnings = list_not_loaded_warnings(selection_result.project)
    console = Console()
    error_console = Console(sys.stderr)

    if output.json:
        _print_json_listing(cases, not_loaded_warnings, has_only_tags=listing.list_tags)
    elif listing.list_tags:
        for tag, case_count in _count_tags(cases).items():
            console.print_line(tag, (f"  {format_count(case_count, 'case')}", "dim"))
    elif output.quiet:
        for case in cases:
            console.print_line(case.id)
    else:
        _print_cases(console, cases, is_verbose=output.verbose)

    warning_console = error_console if output.json else console
    for warning in not_loaded_warnings:
        warning_console.print_block(str(warning), 0, "yellow")
    for notice in selection_result.notices:
        error_console.print_block(notice, 0, "yellow")
    return ExitStatus.NO_VERDICT if any(case.fault for case in cases) else ExitStatus.OK


def _count_tags(cases: list[Case]) -> dict[str, int]:
    """Return the number of `cases` that have each tag, sorted by tag."""
    counts = Counter([*case.tags for case in cases])
    return dict(sorted(counts.items()))


def _print_json_listing(cases: list[Case], not_loaded_warnings: list[Problem], *, has_only_tags: bool) -> None:
    document: dict[str, object] = {"tags": _count_tags(cases)}
    if not has_only_tags:
        document["cases"] = list(map(_summarize_case, cases))
    if not_loaded_warnings:
        document["not_loaded"] = not_loaded_warnings
    print_json(document)


def _summarize_case(case: Case) -> dict[str, object]:
    summary: dict[str, object] = {
        "id": case.id,
        "kind": case.kind,
        "title": case.title,
        "tags": case.tags,
        "skill": case.skill,
        "category": case.category,
        "severity": case.severity,
        "checks": [{"name": check.name, "expected": check.describe()} for check in case.checks],
        "fault": case.fault and str(case.fault),
    }
    if case.skip:
        summary["skip"] = case.skip
    if case.xfail:
        summary["xfail"] = case.xfail
    return summary


def _print_cases(console: Console, cases: list[Case], *, is_verbose: bool) -> None:
    for case in cases:
        console.print_line(case.id, (_format_labels(case), "cyan"), (_format_check_names(case), "dim"))
        if case.fault:
            console.print_block(str(case.fault), style="magenta")
        if is_verbose:
            for check in case.checks:
                console.print_block(f"{check.name}: {check.describe()}")
    check_count = sum(len(case.checks) for case in cases)
    console.print_line((f"{format_count(len(cases), 'case')}, {format_count(check_count, 'check')}", "bold"))


def _format_labels(case: Case) -> str:
    labels = [case.category, case.severity, *case.tags]
    if case.skip:
        labels.append("skip")
    if case.xfail:
        labels.append("xfail")
    text = ", ".join(filter(None, labels))
    return f"  [{text}]" if text else ""


def _format_check_names(case: Case) -> str:
    if case.fault:
        return ""
    names = [format_single_line(check.name, 40) for check in case.checks]
    return f"  {format_list(names) or 'no checks'}"
