"""The messages and tables of a benchmark or a comparison of runs, for the terminal, Markdown and HTML."""

from collections.abc import Mapping

from skill_evals.reports.content.tables import TableRow, TextTable, format_p_value, format_percent, format_token_count
from skill_evals.text.formatting import format_cost, format_count, format_list
lazy from skill_evals.analysis.benchmark import SectionEffect
lazy from skill_evals.analysis.effects import CaseComparison, Effect, WithheldReason
lazy from skill_evals.analysis.findings import Findings
lazy from skill_evals.analysis.paired import PairedComparison, VariantMetrics
lazy from skill_evals.analysis.paired_checks import CheckComparison, CheckQuadrant
lazy from skill_evals.analysis.run_diff import RunDiff
lazy from skill_evals.model.runs import RunPlan

# The advice for each quadrant when the baseline variant has no target.
_TARGET_ADVICE = frozendict(
    signal="passes with, fails without: keep",
    baseline="passes on both: make the eval stricter",
    unreachable="fails on both: improve the target",
    regression="passes only without: fix the target",
)
# The advice for each quadrant when the baseline variant is an old version of the target.
_VERSION_ADVICE = frozendict(
    signal="passes only with the new version",
    baseline="passes on both: no regression",
    unreachable="fails on both: improve the target",
    regression="passes only with the old version: fix the target",
)
_WITHHELD_EXPLANATIONS: Mapping[WithheldReason, str] = frozendict(
    {
        "missing verdicts": "it is not significant when trials with an error or no verdict are counted against it",
        "many comparisons": "among this many agents or skills, one could differ this much by chance",
        "seen cases": "the target was written from these cases, or quotes them",
        "generated cases": "generated cases were selected for showing a gain",
        "mixed skills": "at least one skill has a negative delta",
        "changed cases": "the prompts or checks of the cases changed",
        "chosen cases": (
            "these cases were run again because they had failed, and some of those pass by chance. "
            "Use `skill-eval bench --against`, without --last-failed"
        ),
        "other grading": "the two runs were not graded in the same way",
        "uneven repeats": "it is not significant when both runs are truncated to the same number of repeats",
    }
)


def is_version_comparison(plan: RunPlan) -> bool:
    """Return whether the baseline variant of `plan` is an old version of the target."""
    return bool(plan.experiment and plan.experiment.old_version_source)


def get_side_names(plan: RunPlan) -> tuple[str, str]:
    """Return the display names of the variant under test and of the baseline variant of `plan`."""
    if is_version_comparison(plan):
        return "new", "old"
    return "with", "without"


def get_quadrant_advice(quadrant: CheckQuadrant, *, compares_versions: bool) -> str:
    """Return the meaning of `quadrant`. `compares_versions` is true if the baseline is an old version of the target."""
    if compares_versions:
        return _VERSION_ADVICE[quadrant]
    return _TARGET_ADVICE[quadrant]


def format_quadrant_advice(quadrant: CheckQuadrant, comparison: PairedComparison, plan: RunPlan) -> str:
    """Return the advice for the checks of `comparison` in `quadrant`, which exempts the negative controls of `plan`."""
    compares_versions = is_version_comparison(plan)
    advice = get_quadrant_advice(quadrant, compares_versions=compares_versions)
    checks = [check for check in comparison.checks if check.quadrant is quadrant]
    control_count = sum(is_passing_negative_control(check, plan) for check in checks)
    if compares_versions or not control_count:
        return advice
    if control_count == len(checks):
        return "passes on both, as a negative control should: keep"
    return f"{advice}, except for {format_count(control_count, 'negative control check')}"


def is_passing_negative_control(check: CheckComparison, plan: RunPlan) -> bool:
    """Return whether `check` passes in both variants, in a case that `plan` lists as a negative control."""
    if plan.experiment is None or check.quadrant != "baseline":
        return False
    return check.case_id in plan.experiment.negative_control_ids


def get_verdict_subject(findings: Findings) -> str:
    """Return the noun phrase that starts the verdict on `findings`, such as "The target"."""
    experiment = findings.run.plan.experiment
    if findings.changes or (experiment and experiment.source_run_id):
        return "The change"
    if is_version_comparison(findings.run.plan):
        return "The new version"
    return "The target"


def format_benchmark_verdict(findings: Findings) -> str | None:
    """Return the verdict on `findings`, or None unless the run is a benchmark with a baseline variant."""
    experiment = findings.run.plan.experiment
    if not (findings.benches and experiment and experiment.baseline_variant):
        return None
    return format_agent_verdicts(findings.benches, get_verdict_subject(findings))


def format_agent_verdicts(comparisons_by_agent: dict[str, PairedComparison], subject: str) -> str:
    """Return the full verdict on `subject` for a single agent, or the names of several agents grouped by verdict."""
    if len(comparisons_by_agent) == 1:
        (comparison,) = comparisons_by_agent.values()
        return format_comparison_verdict(comparison, subject)
    prefixes = {"helps": f"{subject} helps", "hurts": f"{subject} hurts", "cannot tell": "Cannot tell for"}
    sentences = []
    for verdict, prefix in prefixes.items():
        agents = [agent for agent, comparison in comparisons_by_agent.items() if comparison.verdict == verdict]
        if agents:
            sentences.append(f"{prefix} {', '.join(agents)}.")
    regressed_agents = [agent for agent, comparison in comparisons_by_agent.items() if comparison.regression_count]
    if regressed_agents:
        sentences.append(f"Checks regressed on {', '.join(regressed_agents)}.")
    return " ".join(sentences)


def format_comparison_verdict(comparison: PairedComparison, subject: str) -> str:
    """Return the verdict of `comparison` on `subject`, or the names of several skills grouped by verdict."""
    if comparison.effects_by_skill:
        sentences = _list_skill_verdicts(comparison, subject)
    else:
        sentences = [format_effect_verdict(comparison, subject)]
    if comparison.regression_count:
        sentences.append(f"{format_count(comparison.regression_count, 'check')} regressed.")
    return " ".join(sentences)


def format_effect_verdict(effect: Effect, subject: str) -> str:
    """Return the verdict of `effect` on `subject`, with its statistics or the reason that it is withheld."""
    if effect.delta is None or effect.interval is None or effect.p_value is None:
        return "Nothing could be compared."
    case_total = format_count(len(effect.cases), "case")
    if effect.withheld_reason:
        explanation = _WITHHELD_EXPLANATIONS[effect.withheld_reason]
        return f"Cannot tell from {case_total}: delta {effect.delta:+.2f}, but {explanation}."
    statistics = f"delta {_format_estimate(effect.delta, effect.interval)}, {format_p_value(effect.p_value)}"
    if effect.verdict == "cannot tell":
        return f"Cannot tell from {case_total}: {statistics}."
    return f"{subject} {effect.verdict}: {statistics}, over {case_total}."


def list_effect_summaries(comparison: PairedComparison, subject: str) -> list[str]:
    """Return each skill's verdict on `subject` and its smallest detectable gain, or only that gain for one skill."""
    if not comparison.effects_by_skill:
        return list(filter(None, [_describe_detectable_gain(comparison)]))
    return [f"{skill}: {describe_effect(effect, subject)}" for skill, effect in comparison.effects_by_skill.items()]


def describe_effect(effect: Effect, subject: str) -> str:
    """Return the verdict of `effect` on `subject`, followed by its smallest detectable gain."""
    return f"{format_effect_verdict(effect, subject)} {_describe_detectable_gain(effect)}".rstrip()


def list_comparison_notes(comparison: PairedComparison) -> list[str]:
    """Return the caveats that accompany the verdict of `comparison`."""
    notes = []
    skill_unused_ids = comparison.skill_unused_case_ids
    if skill_unused_ids:
        notes.append(
            f"The agent never loaded the skill in {format_count(len(skill_unused_ids), 'case')}, "
            f"so its text had no effect there. Improve its description first: {format_list(skill_unused_ids)}"
        )
    leaked_ids = comparison.leaked_case_ids
    if leaked_ids and not _includes_any_case(comparison, leaked_ids):
        notes.append(
            f"Delta excludes {format_count(len(leaked_ids), 'case')} that the target quotes or was written from: "
            f"{format_list(leaked_ids)}"
        )
    generated_ids = comparison.generated_case_ids
    if generated_ids and not _includes_any_case(comparison, generated_ids):
        case_total = format_count(len(generated_ids), "generated case")
        notes.append(f"Delta excludes {case_total}, selected for showing a gain: {format_list(generated_ids)}")
    duplicate_ids = comparison.duplicate_case_ids
    if duplicate_ids:
        duplicate_total = format_count(len(duplicate_ids), "duplicate")
        notes.append(f"Identical cases count once, which merges {duplicate_total}: {format_list(duplicate_ids)}")
    unconfirmed_ids = comparison.unconfirmed_case_ids
    if unconfirmed_ids:
        case_total = format_count(len(unconfirmed_ids), "case")
        notes.append(f"{case_total} may have regressed, with no rerun: {format_list(unconfirmed_ids)}")
    if comparison.has_stopped_early:
        notes.append(
            "The verdict was significant after one repeat, so most checks were seen once. Use --repeat 3 for more."
        )
    return notes


def format_check_confidence(check: CheckComparison) -> str:
    """Describe how reliable the quadrant of `check` is. Return "" if it needs no qualification."""
    counts = f"{check.counts_with} against {check.counts_without}"
    if check.is_confirmed:
        return f"confirmed: {counts}"
    if check.is_unstable:
        return f"unstable: {counts}"
    if check.has_single_sample:
        return "seen once"
    if check.quadrant == "regression":
        return f"unconfirmed: {counts}"
    return ""


def list_suspected_regressions(comparison: PairedComparison) -> list[CheckComparison]:
    """Return the checks of `comparison` that regressed consistently but are not confirmed."""
    return [check for check in comparison.checks if check.is_stable_regression and not check.is_confirmed]


def group_changed_cases(run_diff: RunDiff) -> dict[str, list[str]]:
    """Return the lists of cases in `run_diff` by title, in display order. Empty lists are included."""
    added_failing_ids = set(run_diff.added_failing)
    return {
        "Newly failing": run_diff.newly_failing,
        "Added, and failing": run_diff.added_failing,
        "Newly passing": run_diff.newly_passing,
        "No verdict on one side": run_diff.no_verdict,
        "Prompt or checks changed": run_diff.changed,
        "Skipped on one side": run_diff.skipped,
        "Added": [case_id for case_id in run_diff.added if case_id not in added_failing_ids],
        "Removed": run_diff.removed,
    }


def list_run_diff_notes(run_diff: RunDiff) -> list[str]:
    """Return the caveats of `run_diff` that apply to all agents. `list_comparison_notes` has those of each agent."""
    notes = ["The score is the share of checks that pass, not of cases."]
    suspects = [*list_suspected_regressions(comparison) for comparison in run_diff.benches.values()]
    if suspects:
        is_single_sample = all(check.has_single_sample for check in suspects)
        subject = "Two single runs" if is_single_sample else "So few repeats"
        notes.append(f"{subject} cannot tell a regression from chance. `skill-eval run --baseline` can.")
    return notes


def build_case_comparison_table(cases: list[CaseComparison], side_names: tuple[str, str]) -> TextTable:
    """Build a table with the passed checks of each of `cases` on both sides, which `side_names` label."""
    rows = [_build_case_row(case) for case in cases]
    return TextTable(("case", *side_names, "delta"), rows, numeric_column_indexes=(1, 2, 3))


def build_side_metrics_table(comparison: PairedComparison, side_names: tuple[str, str]) -> TextTable:
    """Build a table with the score and usage of each side of `comparison` that has trials."""
    sides = zip(side_names, (comparison.with_target, comparison.without_target), strict=True)
    rows = [_build_side_row(name, metrics) for name, metrics in sides if metrics.trial_count]
    header = ("side", "score", "trials", "tokens", "cost", "time")
    return TextTable(header, rows, numeric_column_indexes=(1, 2, 3, 4, 5))


def build_section_effects_table(findings: Findings) -> TextTable:
    """Build a table with the effect of each ablated section in `findings`."""
    rows: list[TableRow] = []
    for section in findings.sections:
        heading = section.heading
        if len(findings.benches) > 1:
            heading += f" [{section.agent}]"
        effect = _describe_section_effect(section)
        if section.harmed_checks:
            effect += f"; {format_count(len(section.harmed_checks), 'check')} passed only without it"
        rows.append((heading, f"{section.file}:{section.line}", f"{section.character_count:,}", effect))
    return TextTable(("section", "location", "characters", "effect"), rows, numeric_column_indexes=(2,))


def _list_skill_verdicts(comparison: PairedComparison, subject: str) -> list[str]:
    """Return a sentence for each verdict of the skills of `comparison`, and the pooled one if no skill has it."""
    prefixes = {"hurts": f"{subject} hurts:", "helps": f"{subject} helps:", "cannot tell": "Cannot tell for"}
    effects = comparison.effects_by_skill
    sentences = []
    for verdict, prefix in prefixes.items():
        skills = [skill for skill, effect in effects.items() if effect.verdict == verdict]
        if skills:
            sentences.append(f"{prefix} {format_list(skills)}.")
    skill_verdicts = {effect.verdict for effect in effects.values()}
    if comparison.verdict not in {"cannot tell", *skill_verdicts}:
        sentences.append(format_effect_verdict(comparison, f"With all skills pooled, {subject.lower()}"))
    return sentences


def _describe_detectable_gain(effect: Effect) -> str:
    if not effect.cases:
        return ""
    if effect.min_detectable_gain is None:
        return f"No gain is detectable: that requires {effect.min_case_count} distinct cases that count toward it."
    return (
        f"Smallest detectable gain: {effect.min_detectable_gain:+.2g}, "
        f"with at least {effect.min_case_count} of {len(effect.cases):,} cases improving."
    )


def _format_estimate(delta: float, interval: tuple[float, float]) -> str:
    lower_bound, upper_bound = interval
    return f"{delta:+.2f} (95% interval {lower_bound:+.2f} to {upper_bound:+.2f})"


def _includes_any_case(comparison: PairedComparison, case_ids: list[str]) -> bool:
    """Return whether any of `case_ids` contributes to `comparison.delta`."""
    compared_ids = {case.case_id for case in comparison.cases}
    return not compared_ids.isdisjoint(case_ids)


def _build_case_row(case: CaseComparison) -> TableRow:
    return (
        case.case_id,
        f"{case.passed_with}/{case.pair_count}",
        f"{case.passed_without}/{case.pair_count}",
        f"{case.delta:+.2f}",
    )


def _build_side_row(side_name: str, metrics: VariantMetrics) -> TableRow:
    return (
        side_name,
        format_percent(metrics.score),
        f"{metrics.trial_count:,}",
        format_token_count(metrics.token_count),
        format_cost(metrics.cost),
        f"{metrics.duration_seconds:.1f} s",
    )


def _describe_section_effect(section: SectionEffect) -> str:
    contribution = ""
    if section.delta is not None and section.interval:
        contribution = f"it adds {_format_estimate(section.delta, section.interval)}"
    match section.verdict:
        case "needed" if section.dependent_checks:
            return f"needed by {_format_dependent_checks(section)}"
        case "needed":
            return f"needed: {contribution}"
        case "dead weight":
            return f"dead weight for these evals: no check of {format_count(section.case_count, 'case')} depends on it"
        case "redundant":
            return "redundant: checks fail only when all redundant sections are removed. Remove one, then ablate again"
        case "untested":
            return "untested: no case sends it"
        case "unknown":
            return f"unknown: {contribution or 'no trials could be compared'}"


def _format_dependent_checks(section: SectionEffect) -> str:
    labels = []
    for case_id, check_name in section.dependent_checks:
        case_name = case_id.rpartition("/")[2]
        labels.append(f"{case_name}: {check_name}")
    return format_list(labels, 3)
