"""The terminal output of `pin`."""

from collections import Counter

from skill_evals.authoring.pin import PinReport, PinSkipReason
from skill_evals.reports.terminal.console import Console, TextStyle
from skill_evals.text.formatting import format_count, format_list

_SKIP_EXPLANATIONS = frozendict(
    {
        PinSkipReason.TOO_FEW_FACTS: "too few names, numbers or paths in common with the prompt",
        PinSkipReason.MATCHES_SIBLING: "another case's expected text would pass the pin",
        PinSkipReason.STRUCTURED_VALUE: "not a string or a list of strings",
        PinSkipReason.SHARED_VALUE: "shared with a field that is not prose, or with a case that cannot be read",
        PinSkipReason.UNSUPPORTED_LAYOUT: "written in a way that cannot be edited safely",
    }
)


def print_pin_report(console: Console, report: PinReport, verbosity: int, *, was_written: bool) -> None:
    """Print the diffs, load errors and totals of `report`. `was_written` is true if its edits were applied.

    A negative `verbosity` omits the diffs, and a positive one adds each skipped field.
    """
    if verbosity >= 0:
        for edit in report.edits:
            console.print_diff(edit.diff.split("\n"), indent=0)
            console.print_line()
    for load_error in report.load_errors:
        console.print_line(("not read: ", "yellow"), str(load_error))
    if verbosity > 0:
        for decision in report.skipped:
            if decision.skip_reason:
                explanation = _SKIP_EXPLANATIONS[decision.skip_reason]
                console.print_line(f"{format_list(decision.case_ids, 3)}: {decision.field}: {explanation}")
    _print_pin_totals(console, report, was_written=was_written)


def _print_pin_totals(console: Console, report: PinReport, *, was_written: bool) -> None:
    if not report.pinned and not report.skipped:
        qualifier = "that could be read" if report.load_errors else "here"
        console.print_line(f"No case {qualifier} expects prose without a matcher.")
        return
    _print_pinned_count(console, report, was_written=was_written)
    skip_counts = Counter(decision.skip_reason for decision in report.skipped if decision.skip_reason)
    for reason, count in skip_counts.most_common():
        console.print_block(f"{count:,} skipped: {_SKIP_EXPLANATIONS[reason]}", indent=2)
    if not report.pinned:
        return
    console.print_line(
        "A pin checks mentions, not meaning: an answer that names the facts passes, and any other fails."
    )
    if was_written:
        console.print_line("Read each one.")
    else:
        console.print_line("Read each one, then apply them with --write.")


def _print_pinned_count(console: Console, report: PinReport, *, was_written: bool) -> None:
    action = "Pinned" if was_written else "Can pin"
    value_count = len(report.pinned) + len(report.skipped)
    totals = f"{action} {len(report.pinned):,} of {format_count(value_count, 'prose value')}"
    pinned_case_ids = {*decision.case_ids for decision in report.pinned}
    skipped_case_ids = {*decision.case_ids for decision in report.skipped}
    fully_pinned_count = len(pinned_case_ids - skipped_case_ids)
    details = "."
    if fully_pinned_count:
        details = f", which is all the prose of {format_count(fully_pinned_count, 'case')}."
    style: TextStyle = "green" if report.pinned else ""
    console.print_line((totals, style), details)
