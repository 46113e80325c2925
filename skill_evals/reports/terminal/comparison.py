"""Terminal output for a benchmark and for a comparison of two runs."""

from collections.abc import Mapping, Sequence

from skill_evals.analysis.findings import Findings
from skill_evals.analysis.paired import PairedComparison
from skill_evals.analysis.paired_checks import CheckComparison, CheckQuadrant
from skill_evals.analysis.run_diff import RunDiff
from skill_evals.model.runs import RunPlan
from skill_evals.reports.content import benchmark
from skill_evals.reports.terminal.console import Console, TextStyle
from skill_evals.text.formatting import format_count, format_single_line

_MAX_LISTED_ITEMS = 20
_QUADRANT_STYLES: Mapping[CheckQuadrant, TextStyle] = frozendict(
    {
        CheckQuadrant.REGRESSION: "red",
        CheckQuadrant.UNREACHABLE: "yellow",
        CheckQuadrant.BASELINE: "bold",
        CheckQuadrant.SIGNAL: "green",
    }
)
# One style for each group that `group_changed_cases` returns, in the same order.
_CHANGE_GROUP_STYLES: tuple[TextStyle, ...] = ("red", "red", "green", "magenta", "yellow", "yellow", "bold", "bold")


def print_benchmark(console: Console, findings: Findings) -> None:
    """Print the tables, quadrants and caveats of each agent in `findings`, then the effects of ablated sections."""
    side_names = benchmark.get_side_names(findings.run.plan)
    subject = benchmark.get_verdict_subject(findings)
    _print_titled_list(console, "Too easy", findings.run.termination.too_easy_case_ids, "yellow")
    for agent, comparison in findings.benches.items():
        if len(findings.benches) > 1:
            _print_agent_heading(console, agent, comparison, subject)
        console.print_table(benchmark.build_case_comparison_table(comparison.cases, side_names))
        console.print_table(benchmark.build_side_metrics_table(comparison, side_names))
        for quadrant in CheckQuadrant:
            _print_quadrant(console, quadrant, comparison, findings.run.plan)
        _print_caveats(console, comparison)
        _print_notes(console, benchmark.list_effect_summaries(comparison, subject), "bold")
    console.print_table(benchmark.build_section_effects_table(findings))


def print_run_diff(console: Console, run_diff: RunDiff, old_plan: RunPlan, new_plan: RunPlan) -> None:
    """Print `run_diff`, which compares the run of `old_plan` with the run of `new_plan`."""
    console.print_line((f"{_format_run_label(old_plan)} -> {_format_run_label(new_plan)}", "dim"))
    case_groups = benchmark.group_changed_cases(run_diff)
    for (title, case_ids), style in zip(case_groups.items(), _CHANGE_GROUP_STYLES, strict=True):
        _print_titled_list(console, title, case_ids, style)
    for agent, comparison in run_diff.benches.items():
        if len(run_diff.benches) > 1:
            _print_agent_heading(console, agent, comparison, "The change")
        print_score_changes(console, comparison)
        _print_notes(console, benchmark.list_effect_summaries(comparison, "The change"), "bold")
    _print_notes(console, benchmark.list_run_diff_notes(run_diff), "dim")
    verdict = benchmark.format_agent_verdicts(run_diff.benches, "The change")
    console.print_line()
    console.print_line((verdict or "No agent is in both runs.", "bold"))


def print_score_changes(console: Console, comparison: PairedComparison) -> None:
    """Print the cases of `comparison` whose score changed, the metrics of both sides, and the regressions."""
    side_names = ("after", "before")
    changed_cases = [case for case in comparison.cases if case.passed_with != case.passed_without]
    console.print_table(benchmark.build_case_comparison_table(changed_cases, side_names))
    console.print_table(benchmark.build_side_metrics_table(comparison, side_names))
    confirmed_regressions = [_format_check(check) for check in comparison.checks if check.is_confirmed]
    _print_titled_list(console, "Regressed", confirmed_regressions, "red")
    suspected_regressions = [_format_check(check) for check in benchmark.list_suspected_regressions(comparison)]
    _print_titled_list(console, "May have regressed", suspected_regressions, "yellow")
    _print_caveats(console, comparison)


def _format_run_label(plan: RunPlan) -> str:
    return f"{plan.label} ({plan.id})" if plan.label else plan.id


def _print_agent_heading(console: Console, agent: str, comparison: PairedComparison, subject: str) -> None:
    """Print the name of `agent`, followed by its verdict on `subject` if the baseline variant has trials."""
    verdict = ""
    if comparison.without_target.trial_count > 0:
        verdict = f" {benchmark.format_comparison_verdict(comparison, subject)}"
    console.print_line()
    console.print_line((f"{agent}:", "bold"), verdict)


def _print_quadrant(console: Console, quadrant: CheckQuadrant, comparison: PairedComparison, plan: RunPlan) -> None:
    checks = [check for check in comparison.checks if check.quadrant is quadrant]
    if not checks:
        return
    title = f"{quadrant.title()}: {format_count(len(checks), 'check')}"
    advice = benchmark.format_quadrant_advice(quadrant, comparison, plan)
    console.print_line()
    console.print_line((title, _QUADRANT_STYLES[quadrant]), f" ({advice})")
    if quadrant is CheckQuadrant.SIGNAL or (
        benchmark.is_version_comparison(plan) and quadrant is CheckQuadrant.BASELINE
    ):
        # The stable checks of these quadrants need no action, so they are counted but not listed.
        checks = [check for check in checks if check.is_unstable]
    checks = [check for check in checks if check.is_unstable or not benchmark.is_passing_negative_control(check, plan)]
    checks.sort(key=lambda check: not check.is_confirmed)
    lines = [_format_check(check, has_stopped_early=comparison.has_stopped_early) for check in checks]
    _print_items(console, lines)


def _format_check(check: CheckComparison, *, has_stopped_early: bool = False) -> str:
    label = f"{check.case_id}: {check.name}"
    if has_stopped_early and check.has_single_sample and not check.is_unstable:
        # After an early stop, one note states for all checks that they have a single sample.
        return label
    confidence = benchmark.format_check_confidence(check)
    if not confidence:
        return label
    return f"{label}  ({confidence})"


def _print_caveats(console: Console, comparison: PairedComparison) -> None:
    lines = []
    for check in comparison.uncompared_checks:
        parts = [check.case_id, check.name, format_single_line(check.reason)]
        lines.append(": ".join(filter(None, parts)))
    _print_titled_list(console, "Counted for neither side", lines, "magenta")
    _print_notes(console, benchmark.list_comparison_notes(comparison), "yellow")


def _print_notes(console: Console, notes: Sequence[str], style: TextStyle) -> None:
    if notes:
        console.print_line()
    for note in notes:
        console.print_line((note, style))


def _print_titled_list(console: Console, title: str, items: Sequence[str], style: TextStyle) -> None:
    if not items:
        return
    console.print_line()
    console.print_line((f"{title}: {len(items):,}", style))
    _print_items(console, items)


def _print_items(console: Console, items: Sequence[str]) -> None:
    for item in items[:_MAX_LISTED_ITEMS]:
        console.print_line(f"    {item}")
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    if omitted_count > 0:
        console.print_line((f"    and {omitted_count:,} more, which --json lists", "dim"))
