"""A sequential test that distinguishes a regressed check from the many checks that fail by chance.

The statistic is the likelihood ratio of a regression against the shared pass rate that best fits both variants.
If the new variant is no worse, Ville's inequality bounds the probability that the ratio ever reaches R by 1/R,
for any pass rate, trial order and stopping time. Requiring R = check count / alpha of every check therefore bounds
the false positive rate of the suite by alpha, however its checks are correlated.
"""

import math
from collections.abc import Iterable
from typing import override

import msgspec
from msgspec import Struct

from skill_evals.analysis.statistics import SIGNIFICANCE_LEVEL
from skill_evals.model.results import Status, TrialResult

REGRESSION_ALPHA = SIGNIFICANCE_LEVEL / 2
"""This test's share of the false positive rate. The other half is left to the verdict "hurts"."""

# The alternative hypothesis, in which the old rates are equally likely. These are the regressions that take the
# fewest trials to confirm. Any other choice would preserve the false positive rate.
_ALTERNATIVE_NEW_RATE = 0.03
_ALTERNATIVE_OLD_RATES = (0.7, 0.95)
_STRONG_EVIDENCE_LOG_RATIO = math.log(10)


class OutcomeCounts(Struct, frozen=True):
    """The number of passes and of verdicts for one check in one variant."""

    pass_count: int = msgspec.field(name="passes", default=0)
    trial_count: int = msgspec.field(name="trials", default=0)

    @property
    def failure_count(self) -> int:
        return self.trial_count - self.pass_count

    @property
    def is_mixed(self) -> bool:
        return 0 < self.pass_count < self.trial_count

    @override
    def __str__(self) -> str:
        return f"{self.pass_count}/{self.trial_count}"


def has_trial_error(trial: TrialResult) -> bool:
    """Return whether the agent call or any check of `trial` ended in an error.

    FAIL outranks ERROR in a trial's status, but keeping only those trials with errors that failed would be a bias.
    """
    if trial.capture is not None and trial.capture.error is not None:
        return True
    return trial.status is Status.ERROR or any(check.status is Status.ERROR for check in trial.checks)


def get_check_outcomes(trial: TrialResult) -> dict[str, bool]:
    """Return whether each check of `trial` that has a verdict passed. A trial with an error has no outcomes."""
    if has_trial_error(trial):
        return {}
    return {check.name: check.status is Status.PASS for check in trial.checks if check.status.is_verdict}


def group_outcomes_by_check(trials: Iterable[TrialResult]) -> dict[str, list[bool]]:
    """Return the outcomes of each check by name, in the order of `trials`."""
    outcomes_by_check: dict[str, list[bool]] = {}
    for trial in trials:
        for name, passed in get_check_outcomes(trial).items():
            outcomes_by_check.setdefault(name, []).append(passed)
    return outcomes_by_check


def count_outcomes(outcomes: list[bool]) -> OutcomeCounts:
    """Count the passes and the verdicts in `outcomes`."""
    return OutcomeCounts(outcomes.count(True), len(outcomes))


def is_regression_confirmed(new: OutcomeCounts, old: OutcomeCounts, test_count: int) -> bool:
    """Return whether `new` is significantly worse than `old`, given that `test_count` checks are tested."""
    return _compute_log_likelihood_ratio(new, old) >= math.log(test_count / REGRESSION_ALPHA)


def has_strong_regression_evidence(new: OutcomeCounts, old: OutcomeCounts) -> bool:
    """Return whether the likelihood ratio for a regression from `old` to `new` is at least 10."""
    return _compute_log_likelihood_ratio(new, old) >= _STRONG_EVIDENCE_LOG_RATIO


def compute_confirmation_trial_counts(
    new: OutcomeCounts, old: OutcomeCounts, *, is_thorough: bool = True
) -> tuple[int, int]:
    """Return how many new and old trials to run next for an unconfirmed check, or (0, 0) once it is cleared.

    Most suspected regressions are noise, so until the evidence is strong a check gets the one trial that is most
    likely to clear it. A check that failed once in each variant takes up to three more trials if `is_thorough`,
    and one otherwise.
    """
    if not (new.trial_count and old.trial_count):
        return 0, 0
    if has_strong_regression_evidence(new, old):
        return 2, 2
    failure_margin = 3 if is_thorough else 2
    old_usually_fails = old.failure_count >= failure_margin + 2 * old.pass_count
    if new.pass_count or old_usually_fails:
        return 0, 0
    if is_thorough and new.trial_count == 1:
        return 1, 0
    if not old.pass_count or new.trial_count > 2 * old.trial_count:
        return 0, 1
    return 1, 0


def estimate_false_regression_count(check_counts: Iterable[tuple[OutcomeCounts, OutcomeCounts]]) -> float:
    """Return the expected number of checks that fail every new trial and pass every old trial by chance.

    `check_counts` has the new and old counts of each check. The noise is estimated from those with mixed outcomes.
    """
    expected_count = 0.0
    for new, old in check_counts:
        if new.is_mixed or old.is_mixed:
            pooled_rate = (new.pass_count + old.pass_count) / (new.trial_count + old.trial_count)
            expected_count += (1 - pooled_rate) ** new.trial_count * pooled_rate**old.trial_count
    return expected_count


def _compute_log_likelihood_ratio(new: OutcomeCounts, old: OutcomeCounts) -> float:
    """Return the log likelihood ratio for a regression, or -inf unless `new` has a lower pass rate than `old`."""
    if new.pass_count * old.trial_count >= old.pass_count * new.trial_count:
        return -math.inf
    low, high = sorted(_compute_log_likelihood(old, rate) for rate in _ALTERNATIVE_OLD_RATES)
    old_log_likelihood = high + math.log((1 + math.exp(low - high)) / 2)
    alternative_log_likelihood = _compute_log_likelihood(new, _ALTERNATIVE_NEW_RATE) + old_log_likelihood

    pooled = OutcomeCounts(new.pass_count + old.pass_count, new.trial_count + old.trial_count)
    null_log_likelihood = _compute_log_likelihood(pooled, pooled.pass_count / pooled.trial_count)
    return alternative_log_likelihood - null_log_likelihood


def _compute_log_likelihood(counts: OutcomeCounts, pass_rate: float) -> float:
    return counts.pass_count * math.log(pass_rate) + counts.failure_count * math.log(1 - pass_rate)
