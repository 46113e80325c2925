"""The comparison of two variants of a suite, used by `bench` and `compare`."""

from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from skill_evals.analysis.call_metrics import compute_call_metrics
from skill_evals.analysis.effects import (
    Effect,
    SignificanceCriteria,
    WithheldReason,
    collect_sample,
    compute_mean,
    estimate_effect,
    estimate_skill_effects,
    group_duplicates,
)
from skill_evals.analysis.paired_checks import (
    CheckComparison,
    PairAnalysis,
    PairedTrials,
    UncomparedCheck,
    compare_checks,
    exclude_confirmation_trials,
)
from skill_evals.analysis.regressions import REGRESSION_ALPHA, estimate_false_regression_count, has_trial_error
from skill_evals.analysis.statistics import compute_mean_interval
from skill_evals.model.results import TrialResult


class VariantMetrics(Struct, frozen=True):
    """The score of a variant, which is the mean fraction of checks passed, and the total usage of its trials."""

    score: float | None
    interval: tuple[float, float] | None
    trial_count: int = msgspec.field(name="trials")
    token_count: int = msgspec.field(name="tokens")
    cost: float | None
    duration_seconds: float = msgspec.field(name="seconds")


class PairedComparison(Effect, frozen=True, kw_only=True):
    """The comparison of two variants of a suite. Its estimates pool all skills, and it "hurts" if any skill does."""

    with_target: VariantMetrics
    without_target: VariantMetrics
    checks: list[CheckComparison]
    uncompared_checks: list[UncomparedCheck] = msgspec.field(name="uncompared")
    error_count: int = msgspec.field(name="errors")
    regression_count: int = msgspec.field(name="regressions", default=0)
    """The number of checks whose regression fails the run."""
    leaked_case_ids: list[str] = msgspec.field(name="seen", default=[])
    """The cases that are no evidence of a gain. `delta` excludes them, unless no other case was compared."""
    skill_unused_case_ids: list[str] = msgspec.field(name="never_loaded", default=[])
    """The cases in which the agent had the skill and used it in no trial."""
    unconfirmed_case_ids: list[str] = msgspec.field(name="unsettled", default=[])
    """The cases with a suspected regression and no confirmation rerun."""
    has_stopped_early: bool = msgspec.field(name="stopped_early", default=False)
    generated_case_ids: list[str] = msgspec.field(name="generated", default=[])
    """The cases tagged `generated`. `delta` excludes them, unless no other case was compared."""
    duplicate_case_ids: list[str] = msgspec.field(name="duplicates", default=[])
    """The cases that are identical to an earlier case, whose entry in `cases` includes their trials."""
    effects_by_skill: dict[str, Effect] = msgspec.field(name="skills", default={})
    """The verdict on each skill or rules file, if the cases test more than one."""

    @property
    def has_regressed(self) -> bool:
        return self.regression_count > 0 or self.verdict == "hurts"

    @property
    def is_conclusive(self) -> bool:
        """Whether every skill has a verdict."""
        effects = list(self.effects_by_skill.values()) or [self]
        return all(effect.verdict != "cannot tell" for effect in effects)

    def get_effect(self, skill: str | None) -> Effect:
        """Return the effect of `skill`, or the pooled effect if `skill` is None."""
        return self if skill is None else self.effects_by_skill.get(skill, self)

    def withhold_verdicts(self, find_reason: Callable[[str | None], WithheldReason | None]) -> PairedComparison:
        """Withhold each verdict for which `find_reason` returns a reason. Its argument is that of `get_effect`."""
        pooled_reason = find_reason(None)
        effects = dict(self.effects_by_skill)
        for skill, effect in self.effects_by_skill.items():
            reason = find_reason(skill)
            if reason is None:
                continue
            effects[skill] = effect.withhold_verdict(reason)
            if effect.verdict == "hurts":
                pooled_reason = reason
        comparison = replace(self, effects_by_skill=effects)
        if pooled_reason:
            comparison = comparison.withhold_verdict(pooled_reason)
        return _propagate_harm(comparison)


_DEFAULT_CRITERIA = SignificanceCriteria()


def compare_pairs(
    pairs: Sequence[PairedTrials], criteria: SignificanceCriteria = _DEFAULT_CRITERIA
) -> PairedComparison:
    """Test whether the new trials of `pairs` differ from the old trials, overall and for each check."""
    check_count = criteria.check_count or sum(map(_count_checks, pairs))
    analyses = [compare_checks(pair, check_count * criteria.comparison_count) for pair in pairs]

    sample = collect_sample(analyses)
    samples_by_skill = {skill: collect_sample(group) for skill, group in _group_by_skill(analyses).items()}
    if len(samples_by_skill) > 1:
        effects_by_skill, effect = estimate_skill_effects(samples_by_skill, sample, criteria)
    else:
        effects_by_skill, effect = {}, estimate_effect(sample, criteria)

    new_scores = [case.passed_with / case.pair_count for case in sample.cases]
    old_scores = [case.passed_without / case.pair_count for case in sample.cases]
    new_trials = [*analysis.pair.new_trials for analysis in sample.analyses]
    old_trials = [*analysis.pair.old_trials for analysis in sample.analyses]
    duplicates = [*group[1:] for group in group_duplicates(sample.analyses)]
    comparison = PairedComparison(
        **asdict(effect),
        with_target=_build_variant_metrics(new_scores, sample.score_step, new_trials),
        without_target=_build_variant_metrics(old_scores, sample.score_step, old_trials),
        checks=[*analysis.checks for analysis in analyses],
        uncompared_checks=[*analysis.uncompared_checks for analysis in analyses],
        error_count=sum(map(_count_trial_errors, pairs)),
        regression_count=_count_regressions(analyses, criteria),
        leaked_case_ids=[pair.case_id for pair in pairs if pair.is_leaked],
        generated_case_ids=[pair.case_id for pair in pairs if pair.is_generated],
        duplicate_case_ids=[analysis.pair.case_id for analysis in duplicates],
        effects_by_skill=effects_by_skill,
    )
    return _propagate_harm(comparison)


def compute_variant_metrics(trials_per_case: Iterable[Sequence[TrialResult]]) -> VariantMetrics:
    """Return the metrics of `trials_per_case`, for a benchmark that has no baseline."""
    pairs = [PairedTrials("", trials, trials) for trials in trials_per_case]
    return compare_pairs(pairs).with_target


def _count_checks(pair: PairedTrials) -> int:
    return max((len(trial.checks) for trial in pair.new_trials), default=0)


def _count_trial_errors(pair: PairedTrials) -> int:
    return sum(map(has_trial_error, pair.all_trials))


def _group_by_skill(analyses: Sequence[PairAnalysis]) -> dict[str, list[PairAnalysis]]:
    groups: dict[str, list[PairAnalysis]] = {}
    for analysis in analyses:
        if analysis.pair.new_trials and analysis.pair.old_trials:
            groups.setdefault(analysis.pair.skill, []).append(analysis)
    return groups


def _propagate_harm(comparison: PairedComparison) -> PairedComparison:
    """Return `comparison` with the verdict "hurts" if any of its skills has that verdict."""
    if any(effect.verdict == "hurts" for effect in comparison.effects_by_skill.values()):
        return replace(comparison, verdict="hurts", withheld_reason=None)
    return comparison


def _count_regressions(analyses: Sequence[PairAnalysis], criteria: SignificanceCriteria) -> int:
    """Count the regressions in `analyses` that fail the run.

    Without confirmation reruns, an unconfirmed stable regression also counts if noise is unlikely to explain it.
    """
    checks = [*analysis.checks for analysis in analyses if not analysis.pair.is_xfail]
    confirmed_count = suspected_count = 0
    check_counts = []
    for check in checks:
        if check.is_confirmed:
            confirmed_count += 1
        if check.is_confirmed or check.is_stable_regression:
            suspected_count += 1
        check_counts.append((check.counts_with, check.counts_without))
    if criteria.check_count:
        return confirmed_count
    false_count = estimate_false_regression_count(check_counts) * criteria.comparison_count
    if false_count <= suspected_count * REGRESSION_ALPHA:
        return suspected_count
    return confirmed_count


def _build_variant_metrics(scores: list[float], score_step: float, trials: Sequence[TrialResult]) -> VariantMetrics:
    calls = compute_call_metrics(exclude_confirmation_trials(trials))
    interval = None
    if scores:
        low, high = compute_mean_interval(scores, score_step)
        interval = max(0.0, low), high
    return VariantMetrics(
        score=compute_mean(scores),
        interval=interval,
        trial_count=len(calls.durations_seconds),
        token_count=calls.token_count,
        cost=calls.cost,
        duration_seconds=round(sum(calls.durations_seconds), 3),
    )
