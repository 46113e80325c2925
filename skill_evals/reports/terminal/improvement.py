"""Terminal output of `improve`: the plan, and the results of testing its edits."""

import difflib

from skill_evals.analysis.findings import Findings
from skill_evals.analysis.paired import PairedComparison
from skill_evals.analysis.paired_checks import CheckQuadrant
from skill_evals.improvement.rounds import ImprovementResult, ImprovementRound
from skill_evals.improvement.validation import MIN_TEST_CASE_COUNT, EditAttempt
from skill_evals.model.improvement import ImprovementItem, ImprovementPlan, ProposedEdit
from skill_evals.reports.content.benchmark import format_agent_verdicts, get_quadrant_advice
from skill_evals.reports.terminal.comparison import print_benchmark, print_score_changes
from skill_evals.reports.terminal.console import Console
from skill_evals.text.formatting import format_cost, format_count, format_list

# The width of an item's number, such as "1. ".
_ITEM_INDENT = 3


def print_improvement_plan(console: Console, plan: ImprovementPlan) -> None:
    """Print the numbered items of `plan`, then the edits, items and cases that it omits."""
    for number, item in enumerate(plan.items, start=1):
        _print_plan_item(console, number, item)
    for reason in plan.rejection_reasons:
        console.print_line((f"Dropped an edit: {reason}", "yellow"))
    if plan.omitted_item_count:
        item_total = format_count(plan.omitted_item_count, "lower-priority item")
        console.print_line(f"{item_total} omitted. Increase --limit to show more.")
    if plan.outdated_case_ids:
        case_ids = format_list(plan.outdated_case_ids)
        console.print_line((f"Changed or removed since the run, and therefore omitted: {case_ids}", "yellow"))
    if not plan.items:
        qualifier = "other" if plan.outdated_case_ids else "compared"
        console.print_line(f"Nothing to improve: no {qualifier} check needs a change.")
    elif plan.held_out_case_count:
        case_total = format_count(plan.held_out_case_count, "case")
        console.print_line(f"Held out from the editor, to test its edits to the target: {case_total}.")


def print_improvement_attempt(console: Console, attempt: EditAttempt) -> None:
    """Print the test results of `attempt`, and whether its edits were applied."""
    if attempt.findings and any(edit.scope == "target" for edit in attempt.edits):
        _print_target_edit_results(console, attempt.findings)
    elif attempt.findings:
        print_benchmark(console, attempt.findings)
        console.print_line()
        console.print_line(
            "The evals changed, so this measures no gain. It shows which checks now distinguish the sides."
        )
    elif attempt.is_accepted:
        console.print_line("No eligible case sends the edited text, so the edits are untested.")
    edit_total = format_count(len(attempt.edits), "edit")
    if attempt.is_accepted:
        console.print_line((f"Applied {edit_total}. To revert them: skill-eval improve --undo", "bold"))
    else:
        console.print_line((f"Did not apply {edit_total}: {_get_rejection_reason(attempt)}.", "red"))


def print_improvement_round(console: Console, improvement_round: ImprovementRound) -> None:
    """Print the edits of `improvement_round`, and whether they were accepted."""
    attempt = improvement_round.attempt
    console.print_line((f"Round {improvement_round.number}", "bold"))
    for edit in attempt.edits:
        _print_edit(console, edit)
    for reason in improvement_round.plan.rejection_reasons:
        console.print_block(f"Dropped an edit: {reason}", _ITEM_INDENT, "yellow")
    if attempt.is_accepted:
        console.print_block("Accepted: the score improved on cases that the editor did not see.", _ITEM_INDENT, "green")
    elif attempt.edits:
        console.print_block(f"Rejected: {_get_rejection_reason(attempt)}.", _ITEM_INDENT, "yellow")
    else:
        console.print_block("The editor proposed no edit that could be used.", _ITEM_INDENT, "yellow")
    console.print_line()


def print_improvement_outcome(console: Console, result: ImprovementResult) -> None:
    """Print the final test of `result` and the cost of all its rounds."""
    if result.stop_reason:
        console.print_block(f"Stopped: {result.stop_reason}", indent=0, style="yellow")
    if result.final_attempt:
        console.print_line(("The final test, on cases that no round ran", "bold"))
        print_improvement_attempt(console, result.final_attempt)
    elif result.rounds or result.stop_reason:
        console.print_line(("No edit was accepted, so nothing was changed.", "bold"))
    else:
        console.print_line("Nothing to improve: no check fails.")
    if result.cost:
        round_total = format_count(len(result.rounds), "round")
        console.print_line((f"{round_total}, {format_cost(result.cost)} in total", "dim"))


def _print_plan_item(console: Console, number: int, item: ImprovementItem) -> None:
    title = f"{number}. {item.quadrant.title()}"
    console.print_line((title, "bold"), f" {item.case_id} ", (f"({_format_advice(item)})", "dim"))
    console.print_block(item.evidence, _ITEM_INDENT)
    console.print_block(f"Look at {_format_location(item.file, item.line_range)}", _ITEM_INDENT, "cyan")
    if item.edit:
        _print_edit(console, item.edit)
    console.print_line()


def _format_advice(item: ImprovementItem) -> str:
    if item.is_description_issue:
        advice = "the skill is not loaded when it should be, or is when it should not: improve its description"
    elif item.quadrant in CheckQuadrant:
        advice = get_quadrant_advice(CheckQuadrant(item.quadrant), compares_versions=False)
    else:
        advice = "improve the target"
    if item.is_unstable:
        advice += "; unstable"
    return advice


def _format_location(path: str, line_range: tuple[int, int]) -> str:
    first_line, last_line = line_range
    if last_line > first_line:
        return f"{path}:{first_line}-{last_line}"
    return f"{path}:{first_line}"


def _print_edit(console: Console, edit: ProposedEdit) -> None:
    title = f"Edit to the {edit.scope}, {_format_location(edit.file, edit.line_range)}: {edit.reason}"
    console.print_block(title.removesuffix(": "), _ITEM_INDENT, "bold")
    diff_lines = difflib.ndiff(edit.current_text.split("\n"), edit.replacement_text.split("\n"))
    # The lines that start with "?" are ndiff's hints, which are in neither text.
    text_lines = [line for line in diff_lines if not line.startswith("?")]
    console.print_diff(text_lines, _ITEM_INDENT)


def _print_target_edit_results(console: Console, findings: Findings) -> None:
    for comparison in findings.benches.values():
        print_score_changes(console, comparison)
    console.print_line()
    stop_reason = findings.run.termination.stop_reason
    if stop_reason:
        console.print_block(f"Stopped: {stop_reason}", indent=0, style="yellow")
    console.print_line((format_agent_verdicts(findings.benches, "The change"), "bold"))
    if any(_count_unseen_cases(comparison) < MIN_TEST_CASE_COUNT for comparison in findings.benches.values()):
        console.print_line(
            f"A gain takes {MIN_TEST_CASE_COUNT} cases that send the edited text and that the editor did not see."
        )


def _count_unseen_cases(comparison: PairedComparison) -> int:
    """Count the cases of `comparison` that the editor did not see."""
    compared_ids = {case.case_id for case in comparison.cases}
    return len(compared_ids.difference(comparison.leaked_case_ids))


def _get_rejection_reason(attempt: EditAttempt) -> str:
    if attempt.conflict_message:
        return attempt.conflict_message
    if attempt.invalidated_case_ids:
        return f"they broke cases, or changed unrelated checks, in {format_list(attempt.invalidated_case_ids)}"
    if attempt.has_regressed:
        return "they caused a regression"
    if attempt.findings is None:
        return "no eligible case sends the edited text"
    if attempt.findings.exit_status:
        return "their test had errors, or was not finished"
    return "they showed no gain"
