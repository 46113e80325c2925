"""The significance test on the score differences of a set of cases, and its correction for several skills."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.paired_checks import PairAnalysis
from skill_evals.analysis.statistics import SIGNIFICANCE_LEVEL, compute_mean_interval, compute_sign_flip_p_value

ComparisonVerdict = Literal["helps", "hurts", "cannot tell"]
WithheldReason = Literal[
    "missing verdicts",
    "many comparisons",
    "seen cases",
    "generated cases",
    "changed cases",
    "chosen cases",
    "other grading",
    "uneven repeats",
    "mixed skills",
]


class SignificanceCriteria(Struct, frozen=True):
    """The alpha of a comparison and its corrections for multiple testing."""

    alpha: float = SIGNIFICANCE_LEVEL
    """The share of the false positive rate that this interim or final analysis spends."""
    check_count: int = 0
    """The number of checks that could regress. 0 if there were no confirmation reruns, so the repeats must decide."""
    comparison_count: int = 1
    """The number of comparisons, including this one, that share one false positive rate."""

    @property
    def min_case_count(self) -> int:
        """The smallest n for which the p-value of n cases that all improve, 2 / 2**n, is significant."""
        return math.floor(math.log2(2 * self.comparison_count / self.alpha)) + 1


class CaseComparison(Struct, frozen=True):
    """The passes of one case in each variant, summed over its checks, paired repeats and duplicates."""

    case_id: str = msgspec.field(name="case")
    passed_with: int
    passed_without: int
    pair_count: int = msgspec.field(name="checks")
    delta: float


class Effect(Struct, frozen=True, kw_only=True):
    """The difference between two variants on a set of cases.

    `delta` is the mean over `cases`. `p_value` and `interval` are adjusted for an interim analysis and other skills.
    """

    delta: float | None
    interval: tuple[float, float] | None
    p_value: float | None
    verdict: ComparisonVerdict
    cases: list[CaseComparison]
    withheld_reason: WithheldReason | None = msgspec.field(name="withheld", default=None)
    """Why the verdict is "cannot tell" although the difference is significant."""
    min_case_count: int = msgspec.field(name="min_cases", default=0)
    """The number of cases that must differ for any verdict."""
    min_detectable_gain: float | None = None
    """The smallest `delta` that could be significant at the observed variance. None if there are too few cases."""

    def withhold_verdict(self, reason: WithheldReason) -> Self:
        """Return a copy whose verdict is "cannot tell" because of `reason`."""
        return replace(self, verdict="cannot tell", withheld_reason=reason)


class Sample(Struct):
    """The inputs of the significance test, with one entry for each distinct case that counts toward the verdict."""

    analyses: Sequence[PairAnalysis]
    bias: WithheldReason | None
    """Why the cases are no evidence of a gain, if there are no others."""
    cases: list[CaseComparison] = []
    delta_bounds: list[tuple[float, float]] = []
    score_step: float = 1.0
    """The mean change of a case's score when one of its checks changes outcome."""

    @property
    def deltas(self) -> list[float]:
        return [case.delta for case in self.cases]


class _SignificanceResult(Struct, frozen=True):
    verdict: ComparisonVerdict
    interval: tuple[float, float] | None = None
    p_value: float | None = None


def collect_sample(analyses: Sequence[PairAnalysis]) -> Sample:
    """Return the sample of `analyses`. Leaked and generated cases are included only if no other case was compared."""
    sample = _select_analyses(analyses)
    score_steps = []
    for duplicates in group_duplicates(sample.analyses):
        bounds = [analysis.delta_bounds for analysis in duplicates if analysis.delta_bounds]
        if bounds:
            lower_bounds, upper_bounds = zip(*bounds, strict=True)
            sample.delta_bounds.append((sum(lower_bounds) / len(bounds), sum(upper_bounds) / len(bounds)))
        check_count = max(len(analysis.checks) for analysis in duplicates)
        if check_count:
            sample.cases.append(_build_case_comparison(duplicates))
            score_steps.append(1 / check_count)
    sample.score_step = compute_mean(score_steps) or 1.0
    return sample


def group_duplicates(analyses: Sequence[PairAnalysis]) -> list[list[PairAnalysis]]:
    """Group the `analyses` of identical cases, in order of first occurrence."""
    groups: dict[Hashable, list[PairAnalysis]] = {}
    for index, analysis in enumerate(analyses):
        groups.setdefault(analysis.pair.duplicate_key or index, []).append(analysis)
    return list(groups.values())


def estimate_effect(sample: Sample, criteria: SignificanceCriteria) -> Effect:
    """Test whether the mean delta of `sample` differs from 0 under `criteria`."""
    result = _run_significance_test(sample.deltas, sample.score_step, criteria.alpha)
    withheld_reason = _find_withheld_reason(result, sample, criteria)
    return Effect(
        delta=compute_mean(sample.deltas),
        interval=result.interval,
        p_value=result.p_value,
        verdict="cannot tell" if withheld_reason else result.verdict,
        cases=sample.cases,
        withheld_reason=withheld_reason,
        min_case_count=criteria.min_case_count,
        min_detectable_gain=_compute_min_detectable_gain(sample, criteria),
    )


def estimate_skill_effects(
    samples_by_skill: Mapping[str, Sample], pooled_sample: Sample, criteria: SignificanceCriteria
) -> tuple[dict[str, Effect], Effect]:
    """Return the effect of each of `samples_by_skill` and that of `pooled_sample`, under one false positive rate.

    A skill with too few cases for any verdict takes no share of `criteria.alpha`. If there is such a skill, the pooled
    test takes one, so that a loss across many small suites is detected. Otherwise it needs a skill's verdict.
    """
    family: dict[str | None, Sample] = {}
    for skill, sample in samples_by_skill.items():
        if len(sample.cases) >= criteria.min_case_count:
            family[skill] = sample
    if len(family) < len(samples_by_skill):
        family[None] = pooled_sample
    family_effects = _apply_holm_method(family, criteria)

    effects = {}
    for skill, sample in samples_by_skill.items():
        effects[skill] = family_effects.get(skill) or estimate_effect(sample, criteria)
    pooled_effect = family_effects.get(None) or estimate_effect(pooled_sample, criteria)
    if pooled_effect.verdict == "cannot tell":
        return effects, pooled_effect
    is_supported = any(effect.verdict == pooled_effect.verdict for effect in family_effects.values())
    hides_loss = pooled_effect.verdict == "helps" and any((effect.delta or 0) < 0 for effect in effects.values())
    if hides_loss:
        return effects, pooled_effect.withhold_verdict("mixed skills")
    if not is_supported:
        return effects, pooled_effect.withhold_verdict("many comparisons")
    return effects, pooled_effect


def compute_mean(values: Sequence[float]) -> float | None:
    """Return the mean of `values`, or None if there are none."""
    if not values:
        return None
    return math.fsum(values) / len(values)


def _apply_holm_method(
    samples: Mapping[str | None, Sample], criteria: SignificanceCriteria
) -> dict[str | None, Effect]:
    """Test `samples` by ascending p-value, each at `criteria.alpha` divided by the number that have no verdict yet."""
    undecided_count = len(samples)
    effects = {}
    for key in sorted(samples, key=lambda key: compute_sign_flip_p_value(samples[key].deltas)):
        effects[key] = estimate_effect(samples[key], replace(criteria, alpha=criteria.alpha / undecided_count))
        if effects[key].verdict != "cannot tell":
            undecided_count -= 1
    return effects


def _select_analyses(analyses: Sequence[PairAnalysis]) -> Sample:
    """Return an unfilled sample of the least biased subset of `analyses` that has a compared check."""
    authored_analyses = [analysis for analysis in analyses if not analysis.pair.is_generated]
    unleaked_analyses = [analysis for analysis in authored_analyses if not analysis.pair.is_leaked]
    if any(analysis.checks for analysis in unleaked_analyses):
        return Sample(unleaked_analyses, bias=None)
    if any(analysis.checks for analysis in authored_analyses):
        return Sample(authored_analyses, bias="seen cases")
    return Sample(analyses, bias="generated cases")


def _build_case_comparison(duplicates: Sequence[PairAnalysis]) -> CaseComparison:
    checks = [*analysis.checks for analysis in duplicates]
    passed_with = sum(check.passed_with for check in checks)
    passed_without = sum(check.passed_without for check in checks)
    pair_count = sum(check.pair_count for check in checks)
    delta = (passed_with - passed_without) / pair_count
    return CaseComparison(duplicates[0].pair.case_id, passed_with, passed_without, pair_count, delta)


def _run_significance_test(deltas: Sequence[float], score_step: float, alpha: float) -> _SignificanceResult:
    """Test the mean of `deltas` against 0. A verdict requires both the permutation test and the t interval."""
    if not deltas:
        return _SignificanceResult("cannot tell")
    low, high = compute_mean_interval(deltas, score_step, alpha)
    adjusted_p_value = min(1.0, compute_sign_flip_p_value(deltas) * SIGNIFICANCE_LEVEL / alpha)
    if adjusted_p_value >= SIGNIFICANCE_LEVEL or low <= 0 <= high:
        return _SignificanceResult("cannot tell", (low, high), adjusted_p_value)
    return _SignificanceResult("helps" if low > 0 else "hurts", (low, high), adjusted_p_value)


def _find_withheld_reason(
    result: _SignificanceResult, sample: Sample, criteria: SignificanceCriteria
) -> WithheldReason | None:
    """Return a reason if bias, multiple comparisons or the worst case for missing verdicts would change `result`."""
    if result.verdict == "cannot tell" or result.p_value is None:
        return None
    if sample.bias and result.verdict == "helps":
        return sample.bias
    if result.p_value * criteria.comparison_count >= SIGNIFICANCE_LEVEL:
        return "many comparisons"
    select_worst_case = min if result.verdict == "helps" else max
    worst_case_deltas = [select_worst_case(bounds) for bounds in sample.delta_bounds]
    worst_case_result = _run_significance_test(worst_case_deltas, sample.score_step, criteria.alpha)
    if worst_case_result.verdict != result.verdict:
        return "missing verdicts"
    return None


def _compute_min_detectable_gain(sample: Sample, criteria: SignificanceCriteria) -> float | None:
    """Return the larger of the t interval's margin and the smallest delta that the permutation test accepts."""
    if sample.bias or len(sample.cases) < criteria.min_case_count:
        return None
    deltas = sample.deltas
    mean_delta = math.fsum(deltas) / len(deltas)
    _, margin = compute_mean_interval([delta - mean_delta for delta in deltas], sample.score_step, criteria.alpha)
    smallest_gains = sorted(1 / case.pair_count for case in sample.cases)
    return max(margin, sum(smallest_gains[: criteria.min_case_count]) / len(deltas))
