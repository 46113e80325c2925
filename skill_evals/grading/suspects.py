"""The suspects of `--baseline`: checks that passed in some trial of the baseline and do not pass now."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.model.results import CaseResult, CheckResult, Status, TrialResult

MAX_ASSUMED_PASS_RATE = 0.5
"""The false-alarm rate is bounded for every check that passes at least this often."""


class CheckKey(Struct, frozen=True):
    """A check, or one leaf of its expected value, which can regress while another leaf fails anyway."""

    name: str
    leaf_id: str | None = None
    """A key of `CheckResult.leaf_statuses`."""


class Suspect(Struct, frozen=True):
    """A check that has regressed unless it passes in one of `remaining_rerun_count` further reruns."""

    check_key: CheckKey | None
    """None for the case as a whole, which can fail every trial on a different check."""
    baseline_pass_rate: float
    remaining_rerun_count: int
    has_failed: bool
    """False if the check has only been MANUAL."""

    @property
    def is_prose_leaf(self) -> bool:
        """Whether the suspect is a leaf that differs only in wording."""
        return not self.has_failed and self.check_key is not None and self.check_key.leaf_id is not None

    @property
    def is_confirmed(self) -> bool:
        return self.has_failed and not self.remaining_rerun_count


def find_suspects(result: CaseResult, baseline_result: CaseResult, alpha: float, *, is_vote: bool) -> list[Suspect]:
    """Return the suspects of `result`, given `baseline_result` and the false-alarm rate `alpha` of one case.

    If `is_vote`, the trials of `result` replace no rerun, because losing a vote can be almost certain.
    """
    trials = result.get_trials()
    suspects = []
    baseline_trials = baseline_result.get_trials()
    for check_key in dict.fromkeys([None, *_iter_check_keys([*trials, *baseline_trials])]):
        statuses = _list_statuses(trials, check_key)
        if not statuses and check_key and _has_passed_without_judge(baseline_trials, check_key):
            statuses = _list_statuses(trials, check_key, includes_unjudged=True)
        baseline_pass_rate = _compute_baseline_pass_rate(baseline_result, result, check_key)
        has_failed = any(status.is_failure for status in statuses)
        if not statuses or (baseline_pass_rate is None and not has_failed):
            continue
        if baseline_pass_rate is None:
            baseline_pass_rate = 1.0
        pass_rate = statuses.count(Status.PASS) / len(statuses)
        if pass_rate >= baseline_pass_rate or (pass_rate and not is_vote):
            continue
        assumed_pass_rate = min(baseline_pass_rate, MAX_ASSUMED_PASS_RATE)
        rerun_count = math.ceil(math.log2(alpha) / math.log2(1 - assumed_pass_rate))
        if not is_vote:
            rerun_count = max(0, rerun_count - len(statuses))
        suspects.append(Suspect(check_key, baseline_pass_rate, rerun_count, has_failed))
    return suspects


def apply_rerun(suspects: Sequence[Suspect], trials: Sequence[TrialResult]) -> list[Suspect]:
    """Return the `suspects` that remain after one rerun, whose `trials` are a single trial or a vote.

    A suspect is cleared if it passes at least half of `trials`, and is unchanged if they did not evaluate it.
    """
    remaining_suspects = []
    for suspect in suspects:
        statuses = _list_statuses(trials, suspect.check_key)
        if not statuses and not suspect.has_failed:
            statuses = _list_statuses(trials, suspect.check_key, includes_unjudged=True)
        if not statuses:
            remaining_suspects.append(suspect)
        elif 2 * statuses.count(Status.PASS) < len(statuses):
            rerun_count = max(0, suspect.remaining_rerun_count - 1)
            has_failed = suspect.has_failed or any(status.is_failure for status in statuses)
            remaining_suspects.append(replace(suspect, remaining_rerun_count=rerun_count, has_failed=has_failed))
    return remaining_suspects


def _iter_check_keys(trials: Sequence[TrialResult]) -> Iterator[CheckKey]:
    for trial in trials:
        for check in trial.checks:
            yield CheckKey(check.name)
            for leaf_id in check.leaf_statuses:
                yield CheckKey(check.name, leaf_id)


def _get_leaf_status(check: CheckResult, leaf_id: str | None) -> Status | None:
    """Return the status of `leaf_id` in `check`, or None if its expected value has no such leaf."""
    if leaf_id is None or check.status in (Status.PASS, Status.ERROR):
        return check.status
    if check.leaf_statuses:
        status = check.leaf_statuses.get(leaf_id)
        return check.status if check.judged and status is Status.MANUAL else status
    if not check.differences:
        return check.status
    # A run from an earlier version has only `differences`. A leaf that they do not cover has no proof of failure.
    leaf_path, _, _ = leaf_id.rpartition(" ")
    for difference in check.differences:
        if f"{leaf_path}.".startswith((f"{difference.path}.", f"{difference.path}[")):
            return check.status
    return None


def _has_passed_without_judge(trials: Sequence[TrialResult], check_key: CheckKey) -> bool:
    """Return whether `check_key` passed in one of `trials` by comparison alone."""
    checks = [*trial.checks for trial in trials]
    unjudged_checks = [check for check in checks if check.name == check_key.name and not check.judged]
    return any(_get_leaf_status(check, check_key.leaf_id) is Status.PASS for check in unjudged_checks)


def _compute_baseline_pass_rate(baseline: CaseResult, result: CaseResult, check_key: CheckKey | None) -> float | None:
    """Return the pass rate of `check_key` in `baseline`, reruns included, or None if it has no verdict there."""
    if check_key is None and baseline.mark:
        return float(baseline.status is Status.PASS)
    trials = baseline.get_trials()
    statuses: list[Status]
    if check_key is None:
        statuses = [trial.status for trial in trials if trial.status is not Status.ERROR]
    else:
        statuses = _list_statuses(trials, check_key)
    if Status.PASS in statuses:
        return statuses.count(Status.PASS) / len(statuses)
    if check_key is None:
        return 0.0
    if baseline.status.is_failure and not statuses:
        return None
    if baseline.expectations in (result.expectations, ""):
        return 0.0
    is_same_check = _collect_expected_values(baseline, check_key) & _collect_expected_values(result, check_key)
    return 0.0 if is_same_check else None


def _collect_expected_values(result: CaseResult, check_key: CheckKey) -> set[str]:
    """Return the expected values of `check_key` in `result`. A check with none is identified by its message."""
    checks = [*trial.checks for trial in result.get_trials()]
    return {check.expected or check.message for check in checks if check.name == check_key.name}


def _list_statuses(
    trials: Sequence[TrialResult], check_key: CheckKey | None, *, includes_unjudged: bool = False
) -> list[Status]:
    """Return the status of `check_key` in each of `trials` that evaluated it.

    For the case as a whole, a MANUAL trial counts as a pass: its MANUAL checks are suspects of their own. The judge is
    not called for a trial that has already failed, so its open questions count only if `includes_unjudged`.
    """
    statuses: list[Status] = []
    for trial in trials:
        if check_key is None:
            statuses.append(Status.PASS if trial.status is Status.MANUAL else trial.status)
        for check in trial.checks:
            if check_key is None or check.name != check_key.name:
                continue
            status = _get_leaf_status(check, check_key.leaf_id)
            needs_judge = status is Status.MANUAL and (check.questions or check.leaf_statuses)
            is_judge_skipped = needs_judge and trial.status is Status.FAIL
            if status is not None and (includes_unjudged or not is_judge_skipped):
                statuses.append(status)
    return [status for status in statuses if status is not Status.ERROR]
