"""Pairing of a case's trials with its trials in the baseline, which gives the input of the paired test.

If nothing changed, the trials of both runs are exchangeable. The comparison is constructed so that "worse" is then no
more likely than "better", at any pass rate and any `--repeat`.
"""

import math
from collections.abc import Sequence

from skill_evals.model.results import CaseResult, CheckResult, PairedOutcome, Status, TrialResult
from skill_evals.model.runs import RunPlan


def is_voted(result: CaseResult, plan: RunPlan) -> bool:
    """Return whether the status of `result`, from the run of `plan`, is a vote of its trials."""
    return result.trigger is not None or "min_passes" in plan.get_agent_options(result.agent)


def select_sample(result: CaseResult, plan: RunPlan) -> list[TrialResult]:
    """Return the trials of `result` that would have run whatever their outcomes.

    Reruns follow only a failure. Votes and benchmarks stop early, so only their first trial is unbiased.
    """
    trials = [trial for trial in result.get_trials() if not trial.is_confirmation_rerun]
    can_stop_early = is_voted(result, plan) or plan.experiment is not None
    return trials[:1] if can_stop_early else trials


def compare_samples(old_trials: Sequence[TrialResult], new_trials: Sequence[TrialResult]) -> PairedOutcome | None:
    """Return whether `new_trials` fail more or less often than `old_trials`, or None if no pair has verdicts."""
    are_all_decided = all(trial.status.is_verdict for trial in (*old_trials, *new_trials))
    if not (old_trials and new_trials and are_all_decided):
        return _compare_by_index(old_trials, new_trials)
    old_failures = [trial.status.is_failure for trial in old_trials]
    new_failures = [trial.status.is_failure for trial in new_trials]
    if _has_more_failures(new_failures, old_failures):
        return "worse"
    return "better" if _has_more_failures(old_failures, new_failures) else "same"


def _has_more_failures(sample: Sequence[bool], other_sample: Sequence[bool]) -> bool:
    """Return whether `sample` has a higher failure rate than `other_sample`, corrected for their sizes.

    By chance alone, every arrangement of the failures over both samples is equally likely. If the sizes differ, more
    arrangements raise one sample's rate than the other's. Only as many count as there are in the opposite direction,
    the most extreme first, which keeps the sign test exact.
    """
    failure_count = sum(sample)
    total_failure_count = failure_count + sum(other_sample)
    expected_failure_count = total_failure_count * len(sample) / (len(sample) + len(other_sample))
    if failure_count <= expected_failure_count:
        return False
    rank = _rank_arrangement(other_sample) * math.comb(len(sample), failure_count) + _rank_arrangement(sample)
    opposite_count = 0
    for count in range(total_failure_count + 1):
        arrangement_count = math.comb(len(sample), count) * math.comb(len(other_sample), total_failure_count - count)
        if count > failure_count:
            rank += arrangement_count
        elif count < expected_failure_count:
            opposite_count += arrangement_count
    return rank < opposite_count


def _rank_arrangement(failures: Sequence[bool]) -> int:
    """Return the colexicographic rank of `failures` among the sequences with as many true values."""
    indexes = [index for index, has_failed in enumerate(failures) if has_failed]
    return sum(math.comb(index, ordinal) for ordinal, index in enumerate(indexes, 1))


def _compare_by_index(old_trials: Sequence[TrialResult], new_trials: Sequence[TrialResult]) -> PairedOutcome | None:
    """Compare `old_trials` with `new_trials` pair by pair, which allows for trials that are MANUAL or ERROR."""
    pair_count = 0
    net_regression_count = 0
    for old_trial, new_trial in zip(old_trials, new_trials, strict=False):
        # If a judge is unavailable, only passing trials become ERROR. Dropping the checks that they passed would leave
        # nothing but failures in `new_trials`. An ERROR can thus offset a regression, but never be one.
        if old_trial.status is Status.ERROR or not _has_verdict(old_trial) or not _has_verdict(new_trial):
            continue
        pair_count += 1
        if _is_regression(old_trial, new_trial):
            net_regression_count += 1
        elif _is_regression(new_trial, old_trial):
            net_regression_count -= 1
    if pair_count == 0:
        return None
    if net_regression_count == 0:
        return "same"
    return "worse" if net_regression_count > 0 else "better"


def _has_newly_failed_check(old_results: Sequence[CheckResult], new_results: Sequence[CheckResult]) -> bool:
    """Return whether a check that passes in `old_results` fails in `new_results`."""
    passed_names = {check.name for check in old_results if check.status is Status.PASS}
    return any(check.status.is_failure and check.name in passed_names for check in new_results)


def _has_verdict(trial: TrialResult) -> bool:
    return trial.status.is_verdict or any(check.status.is_verdict for check in trial.checks)


def _is_regression(old_trial: TrialResult, new_trial: TrialResult) -> bool:
    if old_trial.status.is_failure or not new_trial.status.is_failure:
        return False
    return old_trial.status is Status.PASS or _has_newly_failed_check(old_trial.checks, new_trial.checks)
