"""The comparison of two variants of one case, check by check."""

import math
from collections.abc import Hashable, Sequence
from enum import StrEnum
from itertools import cycle, islice

import msgspec
from msgspec import Struct

from skill_evals.analysis.regressions import (
    OutcomeCounts,
    count_outcomes,
    get_check_outcomes,
    group_outcomes_by_check,
    has_trial_error,
    is_regression_confirmed,
)
from skill_evals.model.results import TrialResult

GENERATED_TAG = "generated"
"""The tag of the cases that were selected for showing a gain."""


class CheckQuadrant(StrEnum):
    """The variants in which a check passes: only the old one, neither, both, or only the new one."""

    REGRESSION = "regression"
    UNREACHABLE = "unreachable"
    BASELINE = "baseline"
    SIGNAL = "signal"


# The key is (passes in the new variant, passes in the old variant).
_QUADRANT_BY_OUTCOMES = frozendict(
    {
        (True, False): CheckQuadrant.SIGNAL,
        (True, True): CheckQuadrant.BASELINE,
        (False, False): CheckQuadrant.UNREACHABLE,
        (False, True): CheckQuadrant.REGRESSION,
    }
)


class PairedTrials(Struct, frozen=True):
    """The trials of one case in a new and an old variant.

    A leaked or generated case is no evidence of a gain. A regression in an xfail case does not fail the run.
    """

    case_id: str
    new_trials: Sequence[TrialResult]
    old_trials: Sequence[TrialResult]
    is_leaked: bool = False
    is_xfail: bool = False
    is_generated: bool = False
    skill: str = ""
    """The skill or rules file toward whose verdict the case counts."""
    case_digests: tuple[str, str] = ("", "")
    """The digests of the case's request and of its checks, which are empty if unknown."""

    @property
    def duplicate_key(self) -> Hashable | None:
        """A key that is equal for cases with the same request, checks and instructions, or None if it is unknown."""
        if not (all(self.case_digests) and self.new_trials):
            return None
        trial = self.new_trials[0]
        return self.skill, self.case_digests, trial.instructions_digest, trial.installed_skills_digest

    @property
    def all_trials(self) -> tuple[TrialResult, ...]:
        return *self.new_trials, *self.old_trials


class CheckComparison(Struct, frozen=True):
    """The results of one check in both variants.

    `passed_with` and `passed_without` count the paired repeats. The outcome counts also include confirmation reruns.
    A check is unstable if its trials disagree or one was unusable, and confirmed if it regressed significantly.
    """

    case_id: str = msgspec.field(name="case")
    name: str
    quadrant: CheckQuadrant
    is_unstable: bool = msgspec.field(name="unstable")
    passed_with: int
    passed_without: int
    pair_count: int = msgspec.field(name="pairs")
    counts_with: OutcomeCounts = msgspec.field(name="tally_with", default=OutcomeCounts())
    counts_without: OutcomeCounts = msgspec.field(name="tally_without", default=OutcomeCounts())
    has_single_sample: bool = msgspec.field(name="seen_once", default=False)
    is_confirmed: bool = msgspec.field(name="confirmed", default=False)

    @property
    def is_stable_regression(self) -> bool:
        return self.quadrant is CheckQuadrant.REGRESSION and not self.is_unstable


class UncomparedCheck(Struct, frozen=True):
    """A check that has no paired verdicts or, if `name` is None, a trial that ended in an error.

    It is a suspected regression if all of its verdicts in the new variant are failures.
    """

    case_id: str = msgspec.field(name="case")
    name: str | None
    reason: str
    is_suspected_regression: bool = msgspec.field(name="suspect", default=False)


class PairAnalysis(Struct, frozen=True):
    """The comparison of all checks of one case."""

    pair: PairedTrials
    checks: list[CheckComparison]
    uncompared_checks: list[UncomparedCheck]
    delta_bounds: tuple[float, float] | None
    """The case's delta if every missing verdict were against the new variant, and if every one were in its favor."""


class _PairedOutcomes(Struct, frozen=True):
    """The check outcomes of one new and one old trial. `check_names` are the checks that apply to both."""

    new_outcomes: dict[str, bool]
    old_outcomes: dict[str, bool]
    check_names: Sequence[str]


def exclude_confirmation_trials(trials: Sequence[TrialResult]) -> list[TrialResult]:
    """Return `trials` without the confirmation reruns, which are a biased sample."""
    return [trial for trial in trials if not trial.is_confirmation_rerun]


def compare_checks(pair: PairedTrials, test_count: int) -> PairAnalysis:
    """Compare each check of `pair`. `test_count` is the number of checks that could regress by chance."""
    repeats = _build_paired_outcomes(pair)
    new_outcomes = group_outcomes_by_check(pair.new_trials)
    old_outcomes = group_outcomes_by_check(pair.old_trials)
    check_names = [*repeat.check_names for repeat in repeats]

    checks = []
    uncompared_checks = _list_trial_errors(pair)
    for name in dict.fromkeys(check_names):
        comparison = _compare_check(pair, name, repeats, new_outcomes, old_outcomes, test_count)
        if comparison is not None:
            checks.append(comparison)
        elif not _has_variant_with_only_errors(pair):
            uncompared_checks.append(_build_uncompared_check(pair, name, new_outcomes.get(name, [])))
    return PairAnalysis(pair, checks, uncompared_checks, _compute_delta_bounds(repeats))


def _build_paired_outcomes(pair: PairedTrials) -> list[_PairedOutcomes]:
    """Match the new and old trials. If their counts differ, each trial of a variant occurs in equally many pairs."""
    new_trials = exclude_confirmation_trials(pair.new_trials)
    old_trials = exclude_confirmation_trials(pair.old_trials)
    pair_count = math.lcm(len(new_trials), len(old_trials))
    repeats = []
    for new, old in islice(zip(cycle(new_trials), cycle(old_trials)), pair_count):
        names = dict.fromkeys(check.name for check in (*new.checks, *old.checks))
        shared_names = [name for name in names if _is_check_applicable(new, name) and _is_check_applicable(old, name)]
        repeats.append(_PairedOutcomes(get_check_outcomes(new), get_check_outcomes(old), shared_names))
    return repeats


def _is_check_applicable(trial: TrialResult, name: str) -> bool:
    """Return whether `trial` could have had a verdict on the check `name`.

    A variant omits the checks that it can never pass, such as the use of a skill that it does not have.
    """
    return any(check.name == name for check in trial.checks) or bool(trial.skipped_checks) or has_trial_error(trial)


def _list_trial_errors(pair: PairedTrials) -> list[UncomparedCheck]:
    errors = []
    for trial in pair.all_trials:
        if has_trial_error(trial):
            reason = f"{trial.variant}, repeat {trial.repeat_number}: {trial.message}"
            errors.append(UncomparedCheck(pair.case_id, None, reason))
    return errors


def _has_variant_with_only_errors(pair: PairedTrials) -> bool:
    return all(map(has_trial_error, pair.new_trials)) or all(map(has_trial_error, pair.old_trials))


def _compare_check(
    pair: PairedTrials,
    name: str,
    repeats: Sequence[_PairedOutcomes],
    new_outcomes: dict[str, list[bool]],
    old_outcomes: dict[str, list[bool]],
    test_count: int,
) -> CheckComparison | None:
    """Compare the check `name`, or return None if none of `repeats` has its verdict in both variants."""
    pair_count = passed_with = passed_without = 0
    for repeat in repeats:
        if name in repeat.new_outcomes and name in repeat.old_outcomes:
            pair_count += 1
            passed_with += int(repeat.new_outcomes[name])
            passed_without += int(repeat.old_outcomes[name])
    if not pair_count:
        return None
    new_counts = count_outcomes(new_outcomes[name])
    old_counts = count_outcomes(old_outcomes[name])
    is_confirmed = not pair.is_xfail and is_regression_confirmed(new_counts, old_counts, test_count)
    if is_confirmed:
        quadrant = CheckQuadrant.REGRESSION
    else:
        new_passes = _has_passing_majority(new_outcomes[name], pair.new_trials)
        old_passes = _has_passing_majority(old_outcomes[name], pair.old_trials)
        quadrant = _QUADRANT_BY_OUTCOMES[new_passes, old_passes]
    return CheckComparison(
        case_id=pair.case_id,
        name=name,
        quadrant=quadrant,
        is_unstable=new_counts.is_mixed or old_counts.is_mixed or pair_count < len(repeats),
        passed_with=passed_with,
        passed_without=passed_without,
        pair_count=pair_count,
        counts_with=new_counts,
        counts_without=old_counts,
        has_single_sample=min(new_counts.trial_count, old_counts.trial_count) == 1,
        is_confirmed=is_confirmed,
    )


def _has_passing_majority(outcomes: list[bool], trials: Sequence[TrialResult]) -> bool:
    """Return whether most `outcomes` are passes. A tie fails, unless `trials` ends in a confirmation that passed."""
    pass_count = outcomes.count(True)
    if 2 * pass_count == len(outcomes):
        return trials[-1].is_confirmation_rerun and outcomes[-1]
    return 2 * pass_count > len(outcomes)


def _build_uncompared_check(pair: PairedTrials, name: str, new_outcomes: list[bool]) -> UncomparedCheck:
    if new_outcomes and not any(new_outcomes) and not pair.is_xfail:
        reason = "fails, and its partner on the other side was not judged"
        return UncomparedCheck(pair.case_id, name, reason, is_suspected_regression=True)
    return UncomparedCheck(pair.case_id, name, "not judged on both sides")


def _compute_delta_bounds(repeats: Sequence[_PairedOutcomes]) -> tuple[float, float] | None:
    """Return the lowest and highest delta that the verdicts missing in one variant allow, or None with no verdicts."""
    lowest_total = highest_total = outcome_count = 0
    for repeat in repeats:
        new, old = repeat.new_outcomes, repeat.old_outcomes
        for name in repeat.check_names:
            if name in new or name in old:
                lowest_total += int(new.get(name, False)) - int(old.get(name, True))
                highest_total += int(new.get(name, True)) - int(old.get(name, False))
                outcome_count += 1
    if not outcome_count:
        return None
    return lowest_total / outcome_count, highest_total / outcome_count
