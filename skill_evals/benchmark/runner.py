"""Execution of a benchmark's rounds through the run pipeline."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from skill_evals.analysis.benchmark import MIN_CASES_FOR_EARLY_STOP
from skill_evals.analysis.regressions import get_check_outcomes
from skill_evals.benchmark.design import BenchmarkDesign, CaseVariants, build_benchmark_design
from skill_evals.benchmark.rounds import CaseProgress, RoundPlanner, TrialRequest
from skill_evals.benchmark.settings import BenchSettings
from skill_evals.case import Case
from skill_evals.checks.base import EvidenceKind
from skill_evals.errors import UsageError
from skill_evals.grading.aggregation import aggregate_trials
from skill_evals.model.results import WITH_VARIANT, ExperimentArm
from skill_evals.model.runs import JOINT_ABLATION_VARIANT, WITHOUT_VARIANT, Experiment, Run
from skill_evals.pipeline.job import Listener, RunJob, get_agent_specs_by_name
from skill_evals.pipeline.runner import report_cost_estimate, warn_if_judge_missing
from skill_evals.pipeline.scheduler import GatherRequest, Task
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.pipeline.session import CaseAssignment, RunSession, build_run_plan
from skill_evals.pipeline.settings import MAJORITY_VOTE_REPEAT_COUNT


def run_benchmark(job: RunJob, settings: BenchSettings) -> Run:
    """Run the cases of `job` in the variants that `settings` requests. Raise UsageError if the options conflict."""
    if settings.against and not settings.baseline:
        raise UsageError("--against and --no-baseline are mutually exclusive")
    if settings.baseline or settings.ablate:
        reject_cwd_inside_project(job)
    if not settings.against:
        job = replace(job, selection_result=_exclude_trigger_cases(job.selection_result))
    design = build_benchmark_design(job.selection_result, settings)
    is_gate_enabled = settings.gate and design.experiment.baseline_variant == WITHOUT_VARIANT
    return run_benchmark_design(job, design, is_gate_enabled=is_gate_enabled)


def reject_cwd_inside_project(job: RunJob) -> None:
    """Raise UsageError if the `--cli-cwd` of `job` is inside the project."""
    project = job.selection_result.project
    working_directory = job.settings.cli_cwd
    if working_directory and project.contains_path(project.to_relative_path(working_directory)):
        raise UsageError(
            f"--cli-cwd {working_directory} is inside the project, where every variant could read the target. "
            "Remove the option"
        )


def run_benchmark_design(job: RunJob, design: BenchmarkDesign, *, is_gate_enabled: bool = False) -> Run:
    """Run `design` on each agent of `job`. If `is_gate_enabled`, stop after a first repeat in which nothing fails."""
    selection = job.selection_result
    experiment = _configure_experiment(design.experiment, job)
    design = replace(design, experiment=experiment)
    target_files = map(selection.project.to_absolute_path, design.list_target_files())
    job = replace(job, hidden_paths=[*job.hidden_paths, *target_files])
    plan = replace(build_run_plan(selection, job.settings, "bench"), experiment=experiment)

    with RunSession(job, plan) as session:
        assignments_by_agent = session.assign_cases(selection.cases)
        counter = _TrialCounter(job.listener)
        runners = {}
        for agent in session.agent_names:
            runners[agent] = _AgentBenchmarkRunner(session, agent, assignments_by_agent[agent], design, is_gate_enabled)
        _report_call_estimate(session, runners, experiment)
        warn_if_judge_missing(session, selection.cases)
        session.execute(lambda agent: runners[agent].run_rounds(counter))
    return session.run


class _TrialCounter:
    """Counts the trials of all agents, and reports the progress to a listener."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._requested_count = 0
        self._completed_count = 0

    def add(self, *, requested_count: int = 0, completed_count: int = 0) -> None:
        self._requested_count += requested_count
        self._completed_count += completed_count
        self._listener.progressed(self._completed_count, self._requested_count)


class _AgentBenchmarkRunner:
    """Runs a benchmark on one agent. Each agent has its own interim analysis, so none waits for another."""

    def __init__(
        self,
        session: RunSession,
        agent: str,
        assignments: Sequence[CaseAssignment],
        design: BenchmarkDesign,
        is_gate_enabled: bool,
    ) -> None:
        self._session = session
        self._agent = agent
        self._assignments = assignments
        self._design = design
        self.cases = [self._create_case_progress(design.cases[assignment.case.id]) for assignment in assignments]
        self._planner = RoundPlanner(
            self.cases, design.experiment, is_gate_enabled=is_gate_enabled, is_shard=bool(session.plan.shard)
        )
        self._is_stopped = False

    @property
    def max_call_count(self) -> int:
        """The number of calls if every repeat runs, excluding confirmation reruns."""
        return sum(case.repeat_count * (1 + len(case.variants)) for case in self.cases)

    @property
    def interim_call_count(self) -> int:
        """The number of calls in the first repeat, after which the interim analysis runs."""
        return sum(1 + len(case.variants) for case in self.cases)

    def run_rounds(self, counter: _TrialCounter) -> Task[None]:
        """Run the planned rounds and publish the results, even after an early stop."""
        try:
            for requests in self._planner:
                counter.add(requested_count=len(requests))
                # The generator is lazy, so no further trial starts after --fail-fast has stopped this agent.
                tasks = (self._run_trial(request, counter) for request in requests if not self._is_stopped)
                results = yield GatherRequest(tasks)
                if len(results) < len(requests):
                    break
            if self._planner.is_saturated:
                self._record_gate_stop()
        finally:
            self._publish_results()

    def _create_case_progress(self, case_variants: CaseVariants) -> CaseProgress:
        case = case_variants.case
        repeat_count = self._session.settings.repeat or max(case.repeat or 0, MAJORITY_VOTE_REPEAT_COUNT)
        return CaseProgress(
            case.id,
            self._list_distinct_variants(case_variants),
            repeat_count,
            case.xfail,
            tags=case.tags,
            task=case.task_digest,
            expectations=case.checks_digest,
        )

    def _list_distinct_variants(self, case_variants: CaseVariants) -> list[str]:
        """Return the variants that failed to load, or whose checks or episode differ from the case's."""
        case = case_variants.case
        build_episode = self._session.trial_runner.build_agent_episode
        episode = build_episode(case, self._agent)
        names = []
        for name, variant in case_variants.variants.items():
            if variant.fault or variant.checks != case.checks or build_episode(variant, self._agent) != episode:
                names.append(name)
        return names

    def _run_trial(self, request: TrialRequest, counter: _TrialCounter) -> Task[None]:
        arm = ExperimentArm(self._agent, request.variant)
        trial = yield from self._session.trial_runner.run_trial(self._get_variant_case(request), arm, request.repeat)
        request.record_result(trial)
        counter.add(completed_count=1)
        if self._session.settings.fail_fast and request.variant == WITH_VARIANT and trial.status.is_failure_or_error:
            self._is_stopped = True
            self._session.record_early_stop(self._agent, "--fail-fast")

    def _get_variant_case(self, request: TrialRequest) -> Case:
        case_variants = self._design.cases[request.case.id]
        if request.variant == WITH_VARIANT:
            return case_variants.case
        if request.variant == JOINT_ABLATION_VARIANT:
            return case_variants.build_combined_ablation(self._planner.removable_sections)
        return case_variants.variants[request.variant]

    def _record_gate_stop(self) -> None:
        graded_case_ids = [case.id for case in self.cases if any(map(get_check_outcomes, case.trials))]
        if graded_case_ids:
            reason = (
                "no check fails, with the target or without it, so these evals cannot show a gain.\n"
                "Make them harder, or continue with --no-gate --resume"
            )
            control_ids = self._design.experiment.negative_control_ids
            too_easy_ids = [case_id for case_id in graded_case_ids if case_id not in control_ids]
            self._session.record_early_stop(self._agent, reason, too_easy_ids)
        else:
            reason = "no check could be graded.\nFill in any placeholders, or add --grader-cli CMD --resume"
            self._session.record_early_stop(self._agent, reason)

    def _publish_results(self) -> None:
        for assignment, case in zip(self._assignments, self.cases, strict=True):
            if _has_publishable_result(case):
                result = aggregate_trials(self._design.cases[case.id].case, case.trials)
                self._session.publish_result(assignment, result)


def _has_publishable_result(case: CaseProgress) -> bool:
    """Return whether `case` counts as run: each variant has a trial, or one with the target has a failure or error."""
    completed_variants = {trial.variant for trial in case.trials}
    if completed_variants >= {WITH_VARIANT, *case.variants}:
        return True
    return any(trial.variant == WITH_VARIANT and trial.status.is_failure_or_error for trial in case.trials)


def _exclude_trigger_cases(selection: SelectionResult) -> SelectionResult:
    """Return `selection` without the cases that check only skill loading. Raise UsageError if it has no others.

    An absent skill cannot be loaded, so those cases have nothing to compare.
    """
    unsharded_cases = [case for case in selection.unsharded_cases if not _is_trigger_only(case)]
    if selection.unsharded_cases and not unsharded_cases:
        raise UsageError("trigger cases have no baseline without the skill. Compare two descriptions with --against")
    cases = [case for case in selection.cases if not _is_trigger_only(case)]
    return replace(selection, unsharded_cases=unsharded_cases, cases=cases)


def _is_trigger_only(case: Case) -> bool:
    return case.required_evidence == {EvidenceKind.SKILLS}


def _configure_experiment(experiment: Experiment, job: RunJob) -> Experiment:
    """Return `experiment` with the fields that depend on the agents and the settings of `job`."""
    settings = job.settings
    if settings.deliver == "inline" or settings.cli_cwd:
        experiment = replace(experiment, skills_by_case={})
    # A shard cannot know whether the verdict of the full suite is significant.
    can_stop_early = _has_comparison(experiment) and not settings.repeat and not job.selection_result.shard
    return replace(experiment, can_stop_early=can_stop_early, agent_count=len(get_agent_specs_by_name(job.agents)))


def _has_comparison(experiment: Experiment) -> bool:
    return bool(experiment.baseline_variant or experiment.ablations)


def _report_call_estimate(
    session: RunSession, runners: Mapping[str, _AgentBenchmarkRunner], experiment: Experiment
) -> None:
    """Report the cost of all repeats of `runners`, the calls up to the interim analysis, and those of the reruns."""
    max_call_counts = {}
    interim_call_count = 0
    has_enough_cases = False
    for agent, runner in runners.items():
        max_call_counts[agent] = runner.max_call_count
        interim_call_count += runner.interim_call_count
        if len(runner.cases) >= MIN_CASES_FOR_EARLY_STOP:
            has_enough_cases = True
    report_cost_estimate(session, max_call_counts, force=True)
    if not interim_call_count or not _has_comparison(experiment):
        return
    message = "Suspected regressions are then rerun, at about 12 calls for each real regression."
    if experiment.can_stop_early and experiment.baseline_variant and has_enough_cases:
        message = f"A clear verdict takes {interim_call_count:,}. {message}"
    session.listener.notice(message)
