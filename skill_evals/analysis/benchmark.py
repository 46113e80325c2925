"""The verdicts of a benchmark: the effect of the target and of each section, and the exit status.

The round planner calls the same functions during a run as the reports call afterwards.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.effects import SignificanceCriteria
from skill_evals.analysis.paired import PairedComparison, compare_pairs, compute_variant_metrics
from skill_evals.analysis.paired_checks import GENERATED_TAG, CheckQuadrant, PairedTrials, exclude_confirmation_trials
from skill_evals.analysis.regressions import get_check_outcomes, group_outcomes_by_check, has_trial_error
from skill_evals.analysis.statistics import SIGNIFICANCE_LEVEL
from skill_evals.checks.tool_calls import is_same_skill
from skill_evals.model.results import WITH_VARIANT, CaseResult, Status, TrialResult
from skill_evals.model.runs import JOINT_ABLATION_VARIANT, Ablation, ExitStatus, Experiment, Run

# The interim and the final analysis share the false positive rate. The interim analysis can reach a verdict with
# seven cases, and the final analysis with six, which is also the minimum for a single analysis.
_INTERIM_ALPHA = 0.018
_FINAL_ALPHA = SIGNIFICANCE_LEVEL - _INTERIM_ALPHA
MIN_CASES_FOR_EARLY_STOP = 7

MIN_PAIRS_FOR_NO_EFFECT = 7
"""With this many pairs, a section that raises a check's pass rate by 40 points is undetected under 3% of the time."""

SectionVerdict = Literal["needed", "dead weight", "redundant", "untested", "unknown"]


class CaseWithTrials(Protocol):
    """A case and its trials on one agent, finished or in progress."""

    @property
    def id(self) -> str: ...

    @property
    def xfail(self) -> str: ...

    @property
    def tags(self) -> Sequence[str]: ...

    @property
    def task(self) -> str: ...

    @property
    def expectations(self) -> str: ...

    @property
    def trials(self) -> Sequence[TrialResult]: ...


class SectionEffect(Struct, frozen=True):
    """The effect of one section of a target. `delta` is what it adds to the score of the cases that send it.

    `untested`: no case sends the section.
    `dead weight`: no check regressed when it was removed, alone or together with all other removable sections.
    `redundant`: no check regressed when it was removed alone, but one did when those were removed together.
    """

    heading: str
    file: str
    line: int
    character_count: int = msgspec.field(name="characters")
    verdict: SectionVerdict
    case_count: int = msgspec.field(name="cases")
    dependent_checks: list[tuple[str, str]] = msgspec.field(name="needed_by")
    harmed_checks: list[tuple[str, str]] = msgspec.field(name="harms")
    agent: str = ""
    delta: float | None = None
    interval: tuple[float, float] | None = None


def get_variant_trials(case: CaseWithTrials, variant: str) -> list[TrialResult]:
    """Return the trials of `case` in `variant`, sorted by repeat number."""
    trials = [trial for trial in case.trials if trial.variant == variant]
    return sorted(trials, key=lambda trial: trial.repeat_number)


def count_simultaneous_comparisons(variant: str, experiment: Experiment) -> int:
    """Return how many comparisons share a false positive rate with that of `variant`.

    A run has one exit status and one table of sections, however many comparisons contribute to each.
    """
    if variant == experiment.baseline_variant:
        return experiment.agent_count
    return experiment.agent_count * len(experiment.ablations)


def compare_variants_by_agent(run: Run, experiment: Experiment) -> dict[str, PairedComparison]:
    """Return the comparison of the target with the baseline for each agent of `run`, by agent name."""
    comparisons = {}
    for agent, cases in run.group_results_by_agent().items():
        if experiment.baseline_variant is None:
            comparison = _measure_without_baseline(cases, experiment)
        else:
            comparison = compare_with_baseline(cases, experiment)
        if run.plan.options.get("last_failed"):
            comparison = _withhold_gains(comparison)
        comparisons[agent] = comparison
    return comparisons


def compare_with_baseline(cases: Sequence[CaseWithTrials], experiment: Experiment) -> PairedComparison:
    """Compare the trials of `cases` that have the target with those of the baseline of `experiment`."""
    baseline_variant = str(experiment.baseline_variant)
    leaked_case_ids = set(experiment.leaked_case_ids)
    pairs = []
    for case in cases:
        pair = _build_paired_trials(case, WITH_VARIANT, baseline_variant)
        if pair is not None:
            skill = experiment.targets_by_case.get(case.id, "")
            pairs.append(replace(pair, is_leaked=case.id in leaked_case_ids, is_xfail=bool(case.xfail), skill=skill))
    comparison = _compare_sequentially(pairs, experiment, baseline_variant)
    if experiment.check_count and comparison.verdict != "hurts":
        comparison = replace(comparison, unconfirmed_case_ids=_find_unconfirmed_case_ids(comparison, pairs))
    return replace(comparison, skill_unused_case_ids=_find_missed_trigger_case_ids(cases, experiment))


def compare_ablation(cases: Sequence[CaseWithTrials], experiment: Experiment, variant: str) -> PairedComparison:
    """Compare the ablation `variant`, as the new variant, with the full target. A needed section regresses."""
    ablated_cases = _select_cases_with_variant(cases, variant)
    pairs = []
    for case in ablated_cases:
        pair = _build_paired_trials(case, variant, WITH_VARIANT)
        if pair is not None:
            pairs.append(pair)
    comparison = _compare_sequentially(pairs, experiment, variant)
    return replace(comparison, skill_unused_case_ids=_find_skill_unused_case_ids(ablated_cases, experiment))


def measure_section_effects(run: Run, experiment: Experiment) -> list[SectionEffect]:
    """Return the effect of each section that `experiment` ablates, for each agent of `run`."""
    is_incomplete = run.not_run_count or any(not case.trials and case.status is Status.ERROR for case in run.cases)
    effects = []
    for agent, cases in run.group_results_by_agent().items():
        for section in experiment.ablations:
            effect = measure_section_effect(cases, experiment, section, agent)
            if is_incomplete and effect.verdict != "needed":
                # Any of the missing cases may need the section.
                effect = replace(effect, verdict="unknown")
            effects.append(effect)
    return effects


def measure_section_effect(
    cases: Sequence[CaseWithTrials], experiment: Experiment, section: Ablation, agent: str
) -> SectionEffect:
    """Return the effect of `section` on `cases`, which are the results of `agent`."""
    removal = compare_ablation(cases, experiment, section.variant)
    ablated_cases = _select_cases_with_variant(cases, section.variant)
    delta = interval = None
    if removal.delta is not None:
        delta = 0 - removal.delta  # Unary minus would turn 0.0 into -0.0.
    if removal.interval is not None:
        low, high = removal.interval
        interval = -high, -low
    return SectionEffect(
        heading=section.heading,
        file=section.file,
        line=section.line,
        character_count=section.character_count,
        verdict=_classify_section(ablated_cases, section.variant, removal),
        case_count=len(ablated_cases),
        dependent_checks=_list_dependent_checks(removal),
        harmed_checks=_list_harmed_checks(removal),
        agent=agent,
        delta=delta,
        interval=interval,
    )


def is_section_removable(cases: Sequence[CaseWithTrials], variant: str, removal: PairedComparison) -> bool:
    """Return whether no check passed with the section and failed in the ablation `variant`, though one could have."""
    could_regress = any(check.passed_without for check in removal.checks)
    was_skill_loaded = len(removal.skill_unused_case_ids) < len(cases)
    if not could_regress or not was_skill_loaded or removal.uncompared_checks:
        return False
    return all(all(_compare_repeats_with_full_target(case, variant)) for case in cases)


def compute_benchmark_exit_status(run: Run, comparisons: Mapping[str, PairedComparison]) -> ExitStatus:
    """Return the exit status of a benchmark with a baseline. It depends on `comparisons`, not on the pass rate."""
    if run.termination.is_interrupted:
        return ExitStatus.INTERRUPTED
    is_strict = bool(run.plan.options.get("strict"))
    if any(_is_failed_comparison(comparison, is_strict) for comparison in comparisons.values()):
        return ExitStatus.FAILED
    if run.not_run_count or run.termination.stop_reason or any(map(_has_case_error, run.cases)):
        return ExitStatus.NO_VERDICT
    has_cases = any(case.status is not Status.SKIP for case in run.cases)
    for comparison in comparisons.values():
        if _is_incomplete_comparison(comparison) or (has_cases and comparison.delta is None):
            return ExitStatus.NO_VERDICT
    return ExitStatus.OK


def _withhold_gains(comparison: PairedComparison) -> PairedComparison:
    """Withhold each "helps" of `comparison`, whose cases were selected because they had failed."""
    return comparison.withhold_verdicts(
        lambda skill: "chosen cases" if comparison.get_effect(skill).verdict == "helps" else None
    )


def _is_failed_comparison(comparison: PairedComparison, is_strict: bool) -> bool:
    """Return whether `comparison` has a regression or, if `is_strict`, a check that could not be compared."""
    if comparison.has_regressed:
        return True
    return is_strict and any(check.name for check in comparison.uncompared_checks)


def _is_incomplete_comparison(comparison: PairedComparison) -> bool:
    """Return whether `comparison` has a trial error, or a suspected regression that was not confirmed or cleared."""
    if comparison.error_count or comparison.unconfirmed_case_ids:
        return True
    return any(check.is_suspected_regression for check in comparison.uncompared_checks)


def _has_case_error(case: CaseResult) -> bool:
    return case.status is Status.ERROR or any(trial.status is Status.ERROR for trial in case.trials)


def _select_cases_with_variant(cases: Sequence[CaseWithTrials], variant: str) -> list[CaseWithTrials]:
    return [case for case in cases if get_variant_trials(case, variant)]


def _measure_without_baseline(cases: Sequence[CaseResult], experiment: Experiment) -> PairedComparison:
    """Return an empty comparison that has only the metrics of `cases` with the target."""
    return replace(
        compare_pairs([]),
        with_target=compute_variant_metrics(case.get_trials() for case in cases),
        skill_unused_case_ids=_find_missed_trigger_case_ids(cases, experiment),
    )


def _build_paired_trials(case: CaseWithTrials, new_variant: str, old_variant: str) -> PairedTrials | None:
    """Match the trials of two variants of `case` by repeat number, or return None if no repeat has both."""
    new_trials = get_variant_trials(case, new_variant)
    old_trials = get_variant_trials(case, old_variant)
    new_repeats = {trial.repeat_number for trial in exclude_confirmation_trials(new_trials)}
    old_repeats = {trial.repeat_number for trial in exclude_confirmation_trials(old_trials)}
    paired_repeats = new_repeats & old_repeats
    if not paired_repeats:
        return None
    return PairedTrials(
        case.id,
        _mark_unpaired_trials(new_trials, paired_repeats),
        _mark_unpaired_trials(old_trials, paired_repeats),
        is_generated=GENERATED_TAG in case.tags,
        case_digests=(case.task, case.expectations),
    )


def _mark_unpaired_trials(trials: list[TrialResult], paired_repeats: set[int]) -> list[TrialResult]:
    """Mark the `trials` outside `paired_repeats` as confirmation reruns, so that they count only for their checks."""
    marked_trials = []
    for trial in trials:
        if trial.repeat_number not in paired_repeats:
            trial = replace(trial, is_confirmation_rerun=True)
        marked_trials.append(trial)
    return marked_trials


def _compare_sequentially(pairs: Sequence[PairedTrials], experiment: Experiment, variant: str) -> PairedComparison:
    """Compare `pairs` at the alpha of the interim, final or only analysis, depending on their number of repeats."""
    comparison_count = count_simultaneous_comparisons(variant, experiment)
    criteria = SignificanceCriteria(SIGNIFICANCE_LEVEL, experiment.check_count, comparison_count)
    if not experiment.can_stop_early:
        return compare_pairs(pairs, criteria)
    is_interim = all(len(exclude_confirmation_trials(pair.new_trials)) == 1 for pair in pairs)
    if not is_interim:
        return compare_pairs(pairs, replace(criteria, alpha=_FINAL_ALPHA))
    comparison = compare_pairs(pairs, replace(criteria, alpha=_INTERIM_ALPHA))
    return replace(comparison, has_stopped_early=comparison.is_conclusive)


def _find_unconfirmed_case_ids(comparison: PairedComparison, pairs: Sequence[PairedTrials]) -> list[str]:
    """Return the cases that have a suspected regression and no confirmation rerun.

    A run with the verdict "hurts" skips those reruns, and a merge with other runs can then change its verdict.
    """
    suspected_ids = {
        check.case_id for check in comparison.checks if check.is_stable_regression and not check.is_confirmed
    }
    case_ids = []
    for pair in pairs:
        if pair.case_id not in suspected_ids or pair.is_xfail:
            continue
        if not any(trial.is_confirmation_rerun for trial in pair.all_trials):
            case_ids.append(pair.case_id)
    return case_ids


def _find_missed_trigger_case_ids(cases: Sequence[CaseWithTrials], experiment: Experiment) -> list[str]:
    """Return the `cases` in which the agent never loaded the skill, except those that expect it not to."""
    unused_ids = _find_skill_unused_case_ids(cases, experiment)
    return [case_id for case_id in unused_ids if case_id not in experiment.negative_control_ids]


def _find_skill_unused_case_ids(cases: Sequence[CaseWithTrials], experiment: Experiment) -> list[str]:
    case_ids = []
    for case in cases:
        skill_name = experiment.skills_by_case.get(case.id)
        if skill_name and _is_skill_unused(case, skill_name):
            case_ids.append(case.id)
    return case_ids


def _is_skill_unused(case: CaseWithTrials, skill_name: str) -> bool:
    """Return whether the agent is known to have loaded `skill_name` in no trial of `case`."""
    trials = get_variant_trials(case, WITH_VARIANT)
    captures = [trial.capture for trial in trials if trial.capture and not has_trial_error(trial)]
    for capture in captures:
        if capture.skills is None or any(is_same_skill(skill.name, skill_name) for skill in capture.skills):
            return False
    return bool(captures)


def _classify_section(cases: Sequence[CaseWithTrials], variant: str, removal: PairedComparison) -> SectionVerdict:
    """Return the verdict on the section that `variant` removes. `cases` are those that send it."""
    if removal.has_regressed:
        return "needed"
    if not cases:
        return "untested"
    if not is_section_removable(cases, variant, removal):
        return "unknown"
    if any(map(_has_joint_ablation_regression, cases)):
        return "redundant"
    for case in cases:
        joint_results = _compare_repeats_with_full_target(case, JOINT_ABLATION_VARIANT)
        if not joint_results or not all(joint_results):
            return "unknown"
        pair_count = len(joint_results) + len(_compare_repeats_with_full_target(case, variant))
        if pair_count < MIN_PAIRS_FOR_NO_EFFECT:
            return "unknown"
    return "dead weight"


def _compare_repeats_with_full_target(case: CaseWithTrials, variant: str) -> list[bool]:
    """Return, for each paired repeat, whether `variant` is known to pass every check that the full target passes."""
    full_trials = {trial.repeat_number: trial for trial in get_variant_trials(case, WITH_VARIANT)}
    results = []
    for ablated_trial in get_variant_trials(case, variant):
        full_trial = full_trials.get(ablated_trial.repeat_number)
        if full_trial is None:
            continue
        has_error = has_trial_error(full_trial) or has_trial_error(ablated_trial)
        results.append(not has_error and _get_passed_checks(full_trial) <= _get_passed_checks(ablated_trial))
    return results


def _get_passed_checks(trial: TrialResult) -> set[str]:
    return {name for name, passed in get_check_outcomes(trial).items() if passed}


def _has_joint_ablation_regression(case: CaseWithTrials) -> bool:
    """Return whether a check always passes with the full target and fails every one of several joint ablations."""
    full_outcomes = group_outcomes_by_check(get_variant_trials(case, WITH_VARIANT))
    joint_outcomes = group_outcomes_by_check(get_variant_trials(case, JOINT_ABLATION_VARIANT))
    for name, outcomes in joint_outcomes.items():
        always_fails = len(outcomes) > 1 and not any(outcomes)
        if always_fails and name in full_outcomes and all(full_outcomes[name]):
            return True
    return False


def _list_dependent_checks(removal: PairedComparison) -> list[tuple[str, str]]:
    """Return the case id and name of each check that needs the section, confirmed regressions first."""
    if not removal.has_regressed:
        return []
    checks = [check for check in removal.checks if check.quadrant is CheckQuadrant.REGRESSION]
    checks.sort(key=lambda check: not check.is_confirmed)
    return [(check.case_id, check.name) for check in checks]


def _list_harmed_checks(removal: PairedComparison) -> list[tuple[str, str]]:
    """Return the case id and name of each check that passes only without the section, unless noise may explain it."""
    if removal.verdict != "helps" and any(check.is_unstable or check.has_single_sample for check in removal.checks):
        return []
    harmed_checks = []
    for check in removal.checks:
        if check.quadrant is CheckQuadrant.SIGNAL and not check.is_unstable:
            harmed_checks.append((check.case_id, check.name))
    return harmed_checks
