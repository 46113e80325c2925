"""Aggregation of the trials of a case into one result, by the worst trial or by a vote."""

from collections.abc import Sequence

from msgspec import Struct

from skill_evals.case import Case
from skill_evals.checks.triggers import NO_SKILL
from skill_evals.model.input_files import compute_files_digest
from skill_evals.model.results import (
    WITH_VARIANT,
    CaseResult,
    CheckResult,
    Status,
    TrialResult,
    TriggerResult,
    get_status_rank,
    get_worst_status,
)


class VotingRule(Struct, frozen=True):
    """A case passes if `required_pass_count` of its `planned_trial_count` trials pass."""

    required_pass_count: int
    planned_trial_count: int

    @classmethod
    def create_majority(cls, planned_trial_count: int) -> VotingRule:
        """Return the rule that requires more than half of `planned_trial_count` trials to pass, so a tie fails."""
        return cls(planned_trial_count // 2 + 1, planned_trial_count)

    def count_additional_trials(self, trials: Sequence[TrialResult]) -> int:
        """Return how many trials can start after `trials` with none of them redundant, or 0 if the vote is over."""
        remaining_trial_count = self.planned_trial_count - len(trials)
        missing_counts = (self._count_missing_passes(trials), self._count_missing_failures(trials))
        reachable_counts = [count for count in missing_counts if count <= remaining_trial_count]
        return max(0, min(reachable_counts, default=0))

    def decide_status(self, trials: Sequence[TrialResult]) -> Status:
        """Return the outcome of the vote of `trials`. If it is undecided, return their worst undecided status."""
        if self._count_missing_passes(trials) <= 0:
            return Status.PASS
        if self._count_missing_failures(trials) <= 0:
            return get_worst_status(trial.status for trial in trials if trial.status.is_failure)
        return get_worst_status(trial.status for trial in trials if not trial.status.is_verdict)

    def _count_missing_passes(self, trials: Sequence[TrialResult]) -> int:
        """Return how many more passes than `trials` has would make the case pass."""
        passed_trials = [trial for trial in trials if trial.status is Status.PASS]
        return self.required_pass_count - len(passed_trials)

    def _count_missing_failures(self, trials: Sequence[TrialResult]) -> int:
        """Return how many more failures than `trials` has would make the case fail."""
        failed_trials = [trial for trial in trials if trial.status.is_failure]
        tolerated_failure_count = self.planned_trial_count - self.required_pass_count
        return tolerated_failure_count + 1 - len(failed_trials)


def aggregate_trials(case: Case, trials: Sequence[TrialResult], vote: VotingRule | None = None) -> CaseResult:
    """Return the result of `case` from its `trials`.

    The status follows `vote`. Without one, a trigger case follows the majority and any other case its worst trial.
    The trials of a benchmark's other variants are included in the result, but do not affect it.
    """
    sorted_trials = tuple(sorted(trials, key=_get_trial_sort_key))
    deciding_trials = [trial for trial in sorted_trials if trial.variant == WITH_VARIANT]
    if vote is None and case.trigger:
        vote = VotingRule.create_majority(len(deciding_trials))
    statuses = [trial.status for trial in deciding_trials]
    status = vote.decide_status(deciding_trials) if vote else get_worst_status(statuses)
    representative_trial = deciding_trials[statuses.index(status)]
    if vote or len(deciding_trials) == 1:
        check_results = representative_trial.checks
    else:
        check_results = _select_worst_check_results(case, deciding_trials)
    trigger = _build_trigger_result(case, representative_trial)
    return _build_case_result(case, status, representative_trial.message, check_results, sorted_trials, trigger)


def build_unrunnable_result(case: Case, reason: str) -> CaseResult:
    """Return an ERROR result for `case`, with `reason` as its message."""
    return _build_case_result(case, Status.ERROR, reason)


def build_ungraded_result(case: Case, instructions_digest: str | None = None) -> CaseResult:
    """Return the result of `case` when it is sent to no agent.

    That is an ERROR if it failed to load, a SKIP if it is skipped, and otherwise a MANUAL that lists its expectations.
    """
    if case.fault:
        return build_unrunnable_result(case, str(case.fault))
    if case.skip:
        return _build_case_result(case, Status.SKIP, case.skip)
    message = "not graded: no agent was specified"
    check_results = [CheckResult(check.name, Status.MANUAL, "", expected=check.describe()) for check in case.checks]
    trial = TrialResult(WITH_VARIANT, 1, Status.MANUAL, message, (), instructions_digest=instructions_digest)
    return _build_case_result(case, Status.MANUAL, message, tuple(check_results), (trial,))


def _get_trial_sort_key(trial: TrialResult) -> tuple[bool, str, int]:
    """Sort the trials of `WITH_VARIANT` first, and then by variant and repeat number."""
    return trial.variant != WITH_VARIANT, trial.variant, trial.repeat_number


def _select_worst_check_results(case: Case, trials: Sequence[TrialResult]) -> tuple[CheckResult, ...]:
    """Return the worst result in `trials` for each check of `case`. The earliest trial wins a tie."""
    worst_by_name: dict[str, CheckResult] = {}
    for trial in trials:
        for result in trial.checks:
            worst = worst_by_name.get(result.name)
            if worst is None or get_status_rank(result.status) > get_status_rank(worst.status):
                worst_by_name[result.name] = result
    return tuple(worst_by_name[check.name] for check in case.checks if check.name in worst_by_name)


def _build_trigger_result(case: Case, trial: TrialResult) -> TriggerResult | None:
    trigger_check = case.trigger
    if trigger_check is None or trial.capture is None:
        return None
    selected_skill = None
    if trial.checks and trial.checks[0].actual != NO_SKILL:
        selected_skill = trial.checks[0].actual
    is_simulated = trial.capture.skills is None and trial.status.is_verdict
    return TriggerResult(trigger_check.should_trigger, is_simulated, selected_skill)


def _build_case_result(
    case: Case,
    status: Status,
    message: str,
    check_results: tuple[CheckResult, ...] = (),
    trials: tuple[TrialResult, ...] = (),
    trigger: TriggerResult | None = None,
) -> CaseResult:
    result = CaseResult(
        id=case.id,
        status=status,
        message=message,
        checks=check_results,
        trials=trials,
        suite=case.suite,
        kind=case.kind,
        path=case.origin.file,
        prompt=case.prompt,
        title=case.title,
        guidance=case.guidance,
        tags=case.tags,
        skill=case.skill,
        category=case.category,
        severity=case.severity,
        xfail=case.xfail,
        in_file=bool(case.origin.key_path),
        task=case.task_digest,
        expectations=case.checks_digest,
        inputs=compute_files_digest(case.files),
        trigger=trigger,
    )
    return result.with_status(status)  # This turns an expected failure into XFAIL.
