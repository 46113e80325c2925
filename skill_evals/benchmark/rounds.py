"""Planning of a benchmark's next trials from its results so far. It calls no agent, so a simulation can drive it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.benchmark import (
    MIN_PAIRS_FOR_NO_EFFECT,
    compare_ablation,
    compare_with_baseline,
    count_simultaneous_comparisons,
    get_variant_trials,
    is_section_removable,
)
from skill_evals.analysis.paired import PairedComparison
from skill_evals.analysis.regressions import (
    OutcomeCounts,
    compute_confirmation_trial_counts,
    count_outcomes,
    group_outcomes_by_check,
    has_strong_regression_evidence,
    has_trial_error,
    is_regression_confirmed,
)
from skill_evals.model.results import WITH_VARIANT, TrialResult
from skill_evals.model.runs import JOINT_ABLATION_VARIANT, Ablation, Experiment

_MAX_CONFIRMATION_TRIALS = 100
_MAX_CONFIRMATION_ERRORS = 3
_MIN_JOINT_ABLATION_REPEATS = 3

type _CheckCounts = list[tuple[OutcomeCounts, OutcomeCounts]]
"""The outcome counts in the new and the old variant, for each check of a case."""


@dataclass
class CaseProgress:
    """A case and its trials so far on one agent. `variants` are those that differ from the variant `with`."""

    id: str
    variants: Sequence[str]
    repeat_count: int
    xfail: str = ""
    trials: list[TrialResult] = field(default_factory=list)
    tags: Sequence[str] = ()
    task: str = ""
    """The digest of the request, as in `CaseResult`."""
    expectations: str = ""
    """The digest of the checks, as in `CaseResult`."""


class TrialRequest(Struct, frozen=True):
    """A trial to run. Its result also counts for `equivalent_variant`, which would send an identical request."""

    case: CaseProgress
    variant: str
    repeat: int
    is_confirmation: bool = False
    equivalent_variant: str | None = None

    def record_result(self, trial: TrialResult) -> None:
        """Add `trial` to the case, once for each variant that this request represents."""
        trial = replace(trial, repeat_number=self.repeat, is_confirmation_rerun=self.is_confirmation)
        self.case.trials.append(replace(trial, variant=self.variant))
        if self.equivalent_variant:
            self.case.trials.append(replace(trial, variant=self.equivalent_variant))


class RoundPlanner:
    """An iterable of rounds of trial requests. Record every result of a round before requesting the next."""

    def __init__(
        self,
        cases: Sequence[CaseProgress],
        experiment: Experiment,
        *,
        is_gate_enabled: bool = False,
        is_shard: bool = False,
    ) -> None:
        self._cases = cases
        self._experiment = experiment
        self._is_shard = is_shard
        # One shard of easy cases is no evidence about the full suite.
        self._is_gate_enabled = is_gate_enabled and not is_shard
        self._variants = [ablation.variant for ablation in experiment.ablations]
        if experiment.baseline_variant:
            self._variants.insert(0, experiment.baseline_variant)
        self.is_saturated = False
        """Whether the gate stopped the benchmark because nothing failed, with the target or in the baseline."""
        self.removable_sections: list[Ablation] = []
        """The sections that `JOINT_ABLATION_VARIANT` omits."""

    def __iter__(self) -> Iterator[list[TrialRequest]]:
        """Yield the rounds that have at least one request."""
        return filter(None, self._iter_rounds())

    def _iter_rounds(self) -> Iterator[list[TrialRequest]]:
        undecided_variants = self._variants
        next_repeat = 1
        if self._is_gate_enabled or self._experiment.can_stop_early:
            yield self._plan_repeats(undecided_variants, range(1, 2))
            next_repeat = 2
        if self._is_gate_enabled and self._has_no_failures():
            self.is_saturated = True
            return
        if self._experiment.can_stop_early:
            undecided_variants = [name for name in self._variants if not self._compare_variant(name).has_stopped_early]
        last_repeat = max((case.repeat_count for case in self._cases), default=0)
        yield self._plan_repeats(undecided_variants, range(next_repeat, last_repeat + 1))
        yield from self._iter_confirmation_rounds()
        yield self._plan_joint_ablation()

    def _compare_variant(self, variant: str) -> PairedComparison:
        if variant == self._experiment.baseline_variant:
            return compare_with_baseline(self._cases, self._experiment)
        return compare_ablation(self._cases, self._experiment, variant)

    def _has_no_failures(self) -> bool:
        """Return whether the target and the baseline have trials, none of them with a failure or an error."""
        variants = WITH_VARIANT, self._experiment.baseline_variant
        trials = []
        for case in self._cases:
            trials += [trial for trial in case.trials if trial.variant in variants]
        return bool(trials) and not any(trial.status.is_failure_or_error for trial in trials)

    def _plan_repeats(self, variants: Sequence[str], repeats: range) -> list[TrialRequest]:
        requests = []
        for repeat in repeats:
            for case_index, case in enumerate(self._cases):
                case_requests = self._plan_case_repeat(case, variants, repeat)
                # The order of the variants alternates, so that drift in the service favors none of them.
                if (case_index + repeat) % 2 == 0:
                    case_requests.reverse()
                requests += case_requests
        return requests

    def _plan_case_repeat(self, case: CaseProgress, variants: Sequence[str], repeat: int) -> list[TrialRequest]:
        """Return the requests for one `repeat` of `case`: the variant `with`, and those of `variants` that differ."""
        if repeat > case.repeat_count:
            return []
        baseline_variant = self._experiment.baseline_variant
        distinct_variants = [variant for variant in case.variants if variant in variants]
        equivalent_variant = None
        if baseline_variant in variants and baseline_variant not in distinct_variants:
            equivalent_variant = baseline_variant
        if baseline_variant is not None and not distinct_variants and not equivalent_variant:
            return []
        requests = [TrialRequest(case, WITH_VARIANT, repeat, equivalent_variant=equivalent_variant)]
        return requests + [TrialRequest(case, variant, repeat) for variant in distinct_variants]

    def _iter_confirmation_rounds(self) -> Iterator[list[TrialRequest]]:
        """Yield the reruns of suspected regressions, except in a comparison whose verdict is already "hurts".

        A shard always reruns them, because the merge may change its verdict.
        """
        variants = self._variants
        if not self._is_shard:
            variants = [variant for variant in variants if self._compare_variant(variant).verdict != "hurts"]
        planners = [_ConfirmationPlanner(self._cases, self._experiment, variant) for variant in variants]
        while requests := _plan_confirmation_round(planners):
            yield requests

    def _plan_joint_ablation(self) -> list[TrialRequest]:
        """Return the trials that omit all removable sections at once.

        If two sections state the same rule, removing only one of them has no effect.
        """
        self.removable_sections = []
        for section in self._experiment.ablations:
            if is_section_removable(self._cases, section.variant, self._compare_variant(section.variant)):
                self.removable_sections.append(section)

        requests = []
        for case in self._cases:
            pair_counts = []
            for section in self.removable_sections:
                if section.variant in case.variants:
                    pair_counts.append(len(get_variant_trials(case, section.variant)))
            if not pair_counts:
                continue
            repeat_count = max(_MIN_JOINT_ABLATION_REPEATS, MIN_PAIRS_FOR_NO_EFFECT - min(pair_counts))
            first_repeat = 1 + max(trial.repeat_number for trial in case.trials)
            for repeat in range(first_repeat, first_repeat + repeat_count):
                requests.append(TrialRequest(case, WITH_VARIANT, repeat, is_confirmation=True))
                requests.append(TrialRequest(case, JOINT_ABLATION_VARIANT, repeat, is_confirmation=True))
        return requests


class _ConfirmationBatch(Struct, frozen=True):
    """The confirmation reruns that one variant of a case needs next."""

    case: CaseProgress
    variant: str
    trial_count: int

    def build_requests(self) -> list[TrialRequest]:
        first_repeat = 1 + get_variant_trials(self.case, self.variant)[-1].repeat_number
        repeats = range(first_repeat, first_repeat + self.trial_count)
        return [TrialRequest(self.case, self.variant, repeat, is_confirmation=True) for repeat in repeats]


class _ConfirmationPlanner:
    """Plans the reruns of one comparison: the target against the baseline, or an ablation against the target."""

    def __init__(self, cases: Sequence[CaseProgress], experiment: Experiment, variant: str) -> None:
        self._is_ablation = variant != experiment.baseline_variant
        self._suspected_cases = [case for case in cases if variant in case.variants]
        if self._is_ablation:
            self._new_variant, self._old_variant = variant, WITH_VARIANT
        else:
            self._new_variant, self._old_variant = WITH_VARIANT, variant
            self._suspected_cases = [case for case in self._suspected_cases if not case.xfail]
        self._test_count = max(1, experiment.check_count) * count_simultaneous_comparisons(variant, experiment)
        # Thorough reruns of more than a third of the cases would make a clear gain cost over half of three repeats.
        failing_case_count = sum(map(self._has_check_failing_in_both_variants, self._suspected_cases))
        self._is_thorough = 3 * failing_case_count <= len(cases)

    def plan_batches(self) -> list[_ConfirmationBatch]:
        """Return the next reruns, and stop tracking the cases that need no more."""
        counts_by_case = {case.id: self._count_check_outcomes(case) for case in self._suspected_cases}
        if self._is_ablation and any(map(self._has_confirmed_regression, counts_by_case.values())):
            self._suspected_cases = []  # One check that needs the section is sufficient.

        rerun_counts = {}
        remaining_cases = []
        for case in self._suspected_cases:
            rerun_counts[case.id] = self._count_reruns(case, counts_by_case[case.id])
            if rerun_counts[case.id] != (0, 0):
                remaining_cases.append(case)
        self._suspected_cases = remaining_cases

        batches = []
        for case in self._select_cases_to_rerun(counts_by_case):
            new_count, old_count = rerun_counts[case.id]
            batches.append(_ConfirmationBatch(case, self._new_variant, new_count))
            batches.append(_ConfirmationBatch(case, self._old_variant, old_count))
        return batches

    def _select_cases_to_rerun(self, counts_by_case: dict[str, _CheckCounts]) -> list[CaseProgress]:
        """Return all suspected cases or, for an ablation, only the first one with strong evidence if there is one."""
        if self._is_ablation:
            for case in self._suspected_cases:
                if any(has_strong_regression_evidence(new, old) for new, old in counts_by_case[case.id]):
                    return [case]
        return self._suspected_cases

    def _count_check_outcomes(self, case: CaseProgress) -> _CheckCounts:
        new = group_outcomes_by_check(get_variant_trials(case, self._new_variant))
        old = group_outcomes_by_check(get_variant_trials(case, self._old_variant))
        return [(count_outcomes(new[name]), count_outcomes(old[name])) for name in new if name in old]

    def _has_check_failing_in_both_variants(self, case: CaseProgress) -> bool:
        return any(new.pass_count == old.pass_count == 0 for new, old in self._count_check_outcomes(case))

    def _has_confirmed_regression(self, check_counts: _CheckCounts) -> bool:
        return any(is_regression_confirmed(new, old, self._test_count) for new, old in check_counts)

    def _count_reruns(self, case: CaseProgress, check_counts: _CheckCounts) -> tuple[int, int]:
        """Return how many trials of the new and of the old variant `case` gets next."""
        variants = self._new_variant, self._old_variant
        reruns = [trial for trial in case.trials if trial.is_confirmation_rerun and trial.variant in variants]
        error_count = sum(map(has_trial_error, reruns))
        if len(reruns) >= _MAX_CONFIRMATION_TRIALS or error_count >= _MAX_CONFIRMATION_ERRORS:
            return 0, 0
        max_new_count = max_old_count = 0
        for new, old in check_counts:
            if is_regression_confirmed(new, old, self._test_count):
                continue
            new_count, old_count = compute_confirmation_trial_counts(new, old, is_thorough=self._is_thorough)
            max_new_count = max(max_new_count, new_count)
            max_old_count = max(max_old_count, old_count)
        return max_new_count, max_old_count


def _plan_confirmation_round(planners: Sequence[_ConfirmationPlanner]) -> list[TrialRequest]:
    """Return the next requests of all `planners`. Of several batches for one case and variant, the largest runs."""
    largest_batches: dict[tuple[str, str], _ConfirmationBatch] = {}
    for planner in planners:
        for batch in planner.plan_batches():
            key = batch.case.id, batch.variant
            if key not in largest_batches or batch.trial_count > largest_batches[key].trial_count:
                largest_batches[key] = batch
    return [*batch.build_requests() for batch in largest_batches.values()]
