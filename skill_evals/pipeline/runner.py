"""The `run` command: send the selected cases to the agents, or preview what would be sent."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.grading.aggregation import VotingRule, aggregate_trials, build_ungraded_result
from skill_evals.grading.baseline import BaselineClassifier
from skill_evals.grading.baseline_matching import list_missing_case_ids
from skill_evals.grading.suspects import Suspect, apply_rerun
from skill_evals.model.results import BaselineStatus, CaseResult, ExperimentArm, Status, TrialResult
from skill_evals.model.runs import Run, RunPlan
from skill_evals.model.serialization import compute_digest
from skill_evals.pipeline.job import RunJob
from skill_evals.pipeline.scheduler import GatherRequest, Task
from skill_evals.pipeline.session import CaseAssignment, RunSession, build_run_plan
from skill_evals.pipeline.settings import MAJORITY_VOTE_REPEAT_COUNT
from skill_evals.pipeline.trials import build_inline_system_prompt
from skill_evals.store.summaries import MeanCallUsage
from skill_evals.text.formatting import format_cost, format_count

_MIN_CALLS_FOR_ESTIMATE = 20
_MIN_SECONDS_FOR_ESTIMATE = 10
"""An estimate with neither cost nor tokens is reported only for a run that takes at least this long."""
_MAX_RERUN_ERRORS = 3


class _SuspectedRegression(Struct):
    """A result that is not yet published. `result` accumulates the reruns that clear or confirm `checks`."""

    assignment: CaseAssignment
    result: CaseResult
    checks: list[Suspect]


class CaseRunner:
    """Runs the trials of each case: its repeats, its vote, and the reruns that confirm a regression."""

    def __init__(self, session: RunSession, baseline: Run | None = None) -> None:
        self._session = session
        self._settings = session.settings
        self._baseline = BaselineClassifier(baseline, session.plan) if baseline else None
        self.is_failure_certain = False
        """Whether the run is known to exit 1, so that no rerun can change its exit status."""

    def get_repeat_count(self, case: Case) -> int:
        """Return the planned number of trials of `case`. A vote may need fewer."""
        requested_count = self._settings.repeat or case.repeat
        if requested_count:
            return requested_count
        return MAJORITY_VOTE_REPEAT_COUNT if case.trigger else 1

    def run_assignments(self, assignments: Iterable[CaseAssignment]) -> Task[None]:
        """Run one agent's `assignments`, then rerun the suspected regressions.

        The paired test is evaluated before the reruns, because it needs no calls.
        """
        suspects: dict[int, _SuspectedRegression] = {}
        try:
            yield GatherRequest(self._run_assignment(assignment, suspects) for assignment in assignments)
            if suspects and not self.is_failure_certain:
                self.is_failure_certain = self._is_failure_certain_without_reruns(list(suspects.values()))
            yield GatherRequest(self._resolve_suspect(suspects[index], suspects) for index in sorted(suspects))
        finally:
            # A stop or Ctrl-C must not lose the failures that were waiting for reruns.
            for suspect in suspects.values():
                self._session.publish_result(suspect.assignment, suspect.result)

    def _run_assignment(self, assignment: CaseAssignment, suspects: dict[int, _SuspectedRegression]) -> Task[None]:
        """Run the planned trials of `assignment`. Publish the result, or add it to `suspects` under its index."""
        result = yield from self._run_planned_trials(assignment)
        if result is None:
            return
        checks = []
        if self._baseline:
            result = self._baseline.annotate_result(replace(result, agent=assignment.agent_name))
            checks = self._baseline.list_suspects(result)
        if not checks:
            self._session.publish_result(assignment, result)
            return
        suspect = _SuspectedRegression(assignment, replace(result, baseline_status="unconfirmed"), checks)
        suspects[assignment.result_index] = suspect
        if self._settings.fail_fast:
            yield from self._resolve_suspect(suspect, suspects)

    def _run_planned_trials(self, assignment: CaseAssignment) -> Task[CaseResult | None]:
        """Return the result of `assignment`, or None if the run stopped before its verdict was known."""
        case = assignment.case
        voting_rule = self._get_voting_rule(case)
        if voting_rule:
            trials = yield from self._run_vote(assignment, voting_rule, first_repeat_number=1)
            if voting_rule.count_additional_trials(trials):
                return None
            return aggregate_trials(case, trials, voting_rule)

        repeat_count = self.get_repeat_count(case)
        trials = yield from self._run_trials(assignment, first_repeat_number=1, trial_count=repeat_count)
        # More trials could not undo a failure or an error, so either one decides the verdict of an incomplete case.
        if len(trials) < repeat_count and not any(trial.status.is_failure_or_error for trial in trials):
            return None
        return aggregate_trials(case, trials)

    def _get_voting_rule(self, case: Case) -> VotingRule | None:
        """Return the rule by which the trials of `case` vote, or None if its worst trial decides."""
        if self._settings.min_passes:
            return VotingRule(self._settings.min_passes, self.get_repeat_count(case))
        if case.trigger:
            return VotingRule.create_majority(self.get_repeat_count(case))
        return None

    def _run_trials(
        self, assignment: CaseAssignment, first_repeat_number: int, trial_count: int
    ) -> Task[list[TrialResult]]:
        """Run `trial_count` trials of `assignment` concurrently. Fewer are returned if the run stops."""
        run_trial = self._session.trial_runner.run_trial
        arm = ExperimentArm(assignment.agent_name)
        repeat_numbers = range(first_repeat_number, first_repeat_number + trial_count)
        trials: list[TrialResult] = yield GatherRequest(
            run_trial(assignment.case, arm, repeat_number) for repeat_number in repeat_numbers
        )
        return trials

    def _run_vote(
        self, assignment: CaseAssignment, voting_rule: VotingRule, first_repeat_number: int
    ) -> Task[list[TrialResult]]:
        """Run trials of `assignment` until `voting_rule` is decided or the run stops."""
        trials: list[TrialResult] = []
        while requested_count := voting_rule.count_additional_trials(trials):
            new_trials = yield from self._run_trials(assignment, first_repeat_number + len(trials), requested_count)
            trials += new_trials
            if len(new_trials) < requested_count:
                break
        return trials

    def _is_failure_certain_without_reruns(self, suspects: Sequence[_SuspectedRegression]) -> bool:
        """Return whether the run exits 1 even if reruns clear all `suspects`, which belong to one agent."""
        run = self._session.run
        marks = self._session.job.store.marks
        unpublished_results = [marks.apply_to_case(suspect.result) for suspect in suspects]
        run_with_suspects = replace(run, cases=run.cases + unpublished_results)
        return run_with_suspects.is_failure_certain(suspects[0].assignment.agent_name)

    def _resolve_suspect(self, suspect: _SuspectedRegression, suspects: dict[int, _SuspectedRegression]) -> Task[None]:
        """Rerun `suspect`, remove it from `suspects` and publish its result."""
        baseline_status: BaselineStatus | None = yield from self._rerun_suspect(suspect)
        if baseline_status == "cleared" and not suspect.result.status.is_failure:
            baseline_status = None
        del suspects[suspect.assignment.result_index]
        result = replace(suspect.result, baseline_status=baseline_status)
        published_result = self._session.publish_result(suspect.assignment, result)
        if published_result.is_regression:
            self.is_failure_certain = True

    def _rerun_suspect(self, suspect: _SuspectedRegression) -> Task[BaselineStatus]:
        """Rerun `suspect` until its checks are cleared, one is confirmed, or the exit status is decided."""
        case_voting_rule = self._get_voting_rule(suspect.assignment.case) or VotingRule(1, 1)
        voting_rule = _limit_to_half(case_voting_rule)
        error_count = 0
        while suspect.checks:
            if any(check.is_confirmed for check in suspect.checks):
                return "regressed"
            has_remaining_reruns = any(check.remaining_rerun_count for check in suspect.checks)
            if self.is_failure_certain or not has_remaining_reruns or error_count == _MAX_RERUN_ERRORS:
                return "unconfirmed"
            previous_trials = suspect.result.trials
            new_trials = yield from self._run_vote(suspect.assignment, voting_rule, len(previous_trials) + 1)
            new_trials.sort(key=lambda trial: trial.repeat_number)
            reruns = [replace(trial, is_confirmation_rerun=True) for trial in new_trials]
            suspect.result = replace(suspect.result, trials=(*previous_trials, *reruns))

            was_stopped = voting_rule.count_additional_trials(new_trials) > 0
            if was_stopped:
                return "unconfirmed"
            status = voting_rule.decide_status(new_trials)
            if status is Status.PASS:
                return "cleared"
            remaining_checks = suspect.checks
            if status is not Status.ERROR:
                remaining_checks = apply_rerun(suspect.checks, new_trials)
            if remaining_checks == suspect.checks:
                error_count += 1
            suspect.checks = remaining_checks
        return "cleared"


def run_cases(job: RunJob) -> Run:
    """Send the cases of `job` to its agents, grade the replies and store the run."""
    baseline_run = load_baseline_run(job)
    cases = job.selection_result.cases
    plan = build_run_plan(job.selection_result, job.settings, "run")
    plan = add_missing_cases(plan, job, baseline_run)
    with RunSession(job, plan) as session:
        runner = CaseRunner(session, baseline_run)
        assignments_by_agent = session.assign_cases(cases)
        warn_if_judge_missing(session, cases)
        max_call_counts = {}
        for agent_name, assignments in assignments_by_agent.items():
            max_call_counts[agent_name] = sum(runner.get_repeat_count(assignment.case) for assignment in assignments)
        report_cost_estimate(session, max_call_counts)
        session.execute(lambda agent_name: runner.run_assignments(assignments_by_agent[agent_name]))
    return session.run


def build_preview_run(job: RunJob) -> Run:
    """Return a run that shows the prompt and the checks of each case of `job`. Nothing is called or stored."""
    plan = build_run_plan(job.selection_result, job.settings, "preview")
    run = Run(plan, [], {})
    job.listener.began(run.plan, run.instructions)
    job.emit_selection_notices()
    for result_index, case in enumerate(job.selection_result.cases):
        system_prompt = build_inline_system_prompt(case)
        instructions_digest = None
        if system_prompt:
            instructions_digest = compute_digest(system_prompt)
            run.instructions.setdefault(instructions_digest, system_prompt)
        result = build_ungraded_result(case, instructions_digest)
        run.cases.append(result)
        job.listener.finished(result_index, result)
    return run


def load_baseline_run(job: RunJob) -> Run | None:
    """Load the run that `--baseline` names in `job`, if any.

    Call this before the new run is stored. Otherwise `last` would refer to the new run.
    """
    if not job.settings.baseline:
        return None
    return job.store.load_baseline_run(job.settings.baseline)


def add_missing_cases(plan: RunPlan, job: RunJob, baseline_run: Run | None) -> RunPlan:
    """Return `plan` with the cases of `baseline_run` that no longer exist under the paths of `job`."""
    if baseline_run is None:
        return plan
    selection_result = job.selection_result
    paths = [selection_result.project.to_relative_path(path) for path in selection_result.paths or ["."]]
    baseline_results = []
    for result in baseline_run.cases:
        if any(PurePosixPath(result.path).is_relative_to(path) for path in paths):
            baseline_results.append(result)
    missing_ids = list_missing_case_ids(baseline_results, selection_result.discovered_cases)
    return replace(plan, missing_baseline_case_ids=missing_ids)


def warn_if_judge_missing(session: RunSession, cases: Sequence[Case]) -> None:
    """Send a notice if `session` has no judge and some checks of `cases` need a reviewer."""
    if session.trial_runner.judge is not None or session.settings.deterministic_only:
        return
    checks = [*case.checks for case in cases]
    manual_check_count = sum(1 for check in checks if check.get_requirements().needs_reviewer)
    if manual_check_count:
        total = format_count(len(checks), "check")
        session.listener.notice(f"With no --grader-cli, {manual_check_count:,} of {total} will stay MANUAL.")


def report_cost_estimate(session: RunSession, max_call_counts: Mapping[str, int], *, force: bool = False) -> None:
    """Send a notice with the estimated cost, tokens and duration of `max_call_counts`, the calls by agent name.

    The estimate is based on each agent's last stored run. A small run gets no notice unless `force` is true.
    """
    total_call_count = sum(max_call_counts.values())
    if not total_call_count or (total_call_count < _MIN_CALLS_FOR_ESTIMATE and not force):
        return
    agents = session.pool.agents
    mean_usages: dict[str, MeanCallUsage] = {}
    for agent_name in max_call_counts:
        mean_usage = session.job.store.find_mean_call_usage(agents[agent_name].label)
        if mean_usage is not None:
            mean_usages[agent_name] = mean_usage

    prefix = f"Up to {format_count(total_call_count, 'agent call')}"
    if len(mean_usages) < len(max_call_counts):
        if force or any(agent.adapter.name != "plain" for agent in agents.values()):
            session.listener.notice(f"{prefix}. There is no stored run from which to estimate their cost.")
        return
    estimates = _format_usage_estimates(max_call_counts, mean_usages)
    duration_seconds = _estimate_duration(max_call_counts, mean_usages, session.pool.concurrency_by_agent)
    if estimates or force or duration_seconds >= _MIN_SECONDS_FOR_ESTIMATE:
        estimates.append(_format_duration_estimate(duration_seconds))
        session.listener.notice(f"{prefix}: about {', '.join(estimates)}, based on the last stored run.")


def _format_usage_estimates(call_counts: Mapping[str, int], mean_usages: Mapping[str, MeanCallUsage]) -> list[str]:
    """Format the total cost of `call_counts` if every agent has a cost, and the total tokens if there are any."""
    costs = []
    token_counts = []
    for agent_name, mean_usage in mean_usages.items():
        call_count = call_counts[agent_name]
        token_counts.append(call_count * mean_usage.token_count)
        if mean_usage.cost is not None:
            costs.append(call_count * mean_usage.cost)
    estimates = []
    if len(costs) == len(call_counts):
        estimates.append(format_cost(sum(costs)))
    total_token_count = sum(token_counts)
    if total_token_count:
        estimates.append(f"{total_token_count:,.0f} tokens")
    return estimates


def _estimate_duration(
    call_counts: Mapping[str, int], mean_usages: Mapping[str, MeanCallUsage], concurrency_by_agent: Mapping[str, int]
) -> float:
    """Return the seconds that the slowest agent needs for its `call_counts`, since agents run concurrently."""
    durations = []
    for agent_name, mean_usage in mean_usages.items():
        batch_count = math.ceil(call_counts[agent_name] / concurrency_by_agent[agent_name])
        durations.append(batch_count * mean_usage.duration_seconds)
    return max(durations)


def _format_duration_estimate(duration_seconds: float) -> str:
    if duration_seconds >= 120:
        return f"{duration_seconds / 60:.0f} min"
    return f"{max(1, duration_seconds):.0f} s"


def _limit_to_half(voting_rule: VotingRule) -> VotingRule:
    """Cap the passes that `voting_rule` requires at half its trials, rounded up.

    A case with a pass rate of 1/2 then wins at least half of its votes.
    """
    half_trial_count = (voting_rule.planned_trial_count + 1) // 2
    required_pass_count = min(voting_rule.required_pass_count, half_trial_count)
    return VotingRule(required_pass_count, voting_rule.planned_trial_count)
