"""The life cycle of one run: build its plan, schedule its tasks, and pass their results to the recorder."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import asdict, replace

from skill_evals.case import Case
from skill_evals.grading.aggregation import build_ungraded_result, build_unrunnable_result
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import Run, RunOptions, RunPlan, RunTermination
from skill_evals.model.serialization import compute_digest
from skill_evals.pipeline.accounting import PriceTable, RunCallTracker
from skill_evals.pipeline.agent_pool import AgentPool
from skill_evals.pipeline.job import RunInterrupted, RunJob, get_agent_specs_by_name
from skill_evals.pipeline.saved_outputs import clear_saved_outputs, save_outputs
from skill_evals.pipeline.scheduler import Task, TaskScheduler
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.pipeline.settings import Selection, Settings
from skill_evals.pipeline.trials import TrialRunner, build_episode, get_delivery_mode
from skill_evals.project.files import find_git_root
from skill_evals.project.git import run_git
from skill_evals.store.recorder import RunRecorder
from skill_evals.store.store import generate_run_id

_UNSTORED_SETTINGS_FIELDS = ("scheduler", "label")
_STORED_SELECTION_FIELDS = ("root", "target", "last_failed")

RunMode = Literal["run", "grade", "bench", "preview"]


class CaseAssignment(Struct, frozen=True):
    """A case to run on one agent, and the index of its result in the run."""

    result_index: int
    case: Case
    agent_name: str


class RunSession:
    """A context manager for one run. On any exit, its calls are cancelled and `run` has the completed results."""

    def __init__(self, job: RunJob, plan: RunPlan) -> None:
        """Create the agents of `job`, add them to `plan`, and start to record the run."""
        self._start_time = time.monotonic()
        settings = job.settings
        self.job = job
        self.settings = settings
        self.listener = job.listener

        prices = PriceTable(settings.price)
        agent_specs = get_agent_specs_by_name(job.agents)
        pool = AgentPool(agent_specs, job.judge, settings, job.build_permissions(), str(job.store.directory))
        self.pool = pool
        self.agent_names = list(pool.concurrency_by_agent)
        """A run with one unnamed agent, or with no agent, has only the empty name."""

        fingerprints = {name: agent.fingerprint for name, agent in pool.agents.items()}
        self._recorder = RunRecorder(
            job.store,
            _add_agents_to_plan(plan, pool, job),
            fingerprints,
            pool.secrets,
            use_cache=settings.cache,
            resume=settings.resume,
        )
        self.plan = self._recorder.plan
        is_benchmark = plan.mode == "bench"
        self.trial_runner = TrialRunner(pool.agents, pool.judge, settings, self._recorder, is_benchmark=is_benchmark)
        self._call_tracker = RunCallTracker(self._recorder, pool.agents, pool.judge, prices, settings.max_cost)
        self._scheduler = TaskScheduler(
            pool.submit,
            self._call_tracker,
            pool.concurrency_by_agent,
            settings.retries,
            check_executor=self._stop_on_outage,
        )
        self._root_tasks: list[Task[None]] = []
        self._unstreamed_results: deque[CaseResult] = deque()
        self._stop_reasons_by_agent: dict[str, str] = {}
        self._too_easy_case_ids: list[str] = []

    def __enter__(self) -> Self:
        self.listener.began(self.plan, self._recorder.instructions)
        for command_line in self.pool.command_lines:
            self.listener.notice(command_line, detail=True)
        self.job.emit_selection_notices()
        if self.settings.allow_exec and self.settings.sandbox and self.pool.command_lines and sys.platform == "darwin":
            self.listener.notice("The sandbox of macOS cannot filter by host name, so the network is open.")
        if self.settings.resume and not self.plan.resumed_run_ids:
            self.listener.notice("No earlier run of this command is stored, so --resume starts a new run.")
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Cancel the remaining calls and store how the run ended. Raise RunInterrupted after Ctrl-C."""
        try:
            self.pool.shutdown(self._scheduler.futures)
            for root_task in self._root_tasks:
                root_task.close()
        except KeyboardInterrupt as interrupt:
            error = interrupt
        is_interrupted = isinstance(error, KeyboardInterrupt)
        stop_reason = self._describe_stop(error)
        duration_seconds = round(time.monotonic() - self._start_time, 3)
        termination = RunTermination(duration_seconds, stop_reason, is_interrupted, tuple(self._too_easy_case_ids))
        self._recorder.finish_run(termination, self.settings.keep_runs)
        if is_interrupted:
            raise RunInterrupted(self.run) from None

    @property
    def run(self) -> Run:
        """The run, with the results that have been published so far."""
        return self._recorder.run

    def get_stop_reason(self, agent_name: str = "") -> str | None:
        """Return why no more calls may start for `agent_name`, or None if they may."""
        return self._call_tracker.get_stop_reason(agent_name)

    def assign_cases(
        self, cases: Sequence[Case], *, should_clear_outputs: bool = True
    ) -> dict[str, list[CaseAssignment]]:
        """Assign `cases` to every agent, and return the runnable assignments by agent name.

        A case that is skipped or cannot run is reported immediately, before any call is paid for.
        If several sessions save outputs to one directory, `should_clear_outputs` may be true for only one of them.
        """
        if should_clear_outputs and self.settings.save_outputs:
            clear_saved_outputs(self.settings.save_outputs, cases, self.agent_names, self.plan.experiment)
        assignments_by_agent: dict[str, list[CaseAssignment]] = {name: [] for name in self.agent_names}
        for result_index, (case, agent_name) in enumerate(product(cases, self.agent_names)):
            assignment = CaseAssignment(result_index, case, agent_name)
            if case.fault or case.skip:
                self._record_result(assignment, build_ungraded_result(case))
                continue
            unsupported_reason = self.trial_runner.get_unsupported_reason(case, agent_name)
            if unsupported_reason:
                self._record_result(assignment, build_unrunnable_result(case, unsupported_reason))
            else:
                assignments_by_agent[agent_name].append(assignment)
        return assignments_by_agent

    def stream_results(self, create_task: Callable[[str], Task[None]]) -> Iterator[CaseResult]:
        """Run `create_task(agent_name)` for all agents concurrently, and yield each result as it is published.

        On Ctrl-C, each of those tasks is closed while it can still publish results.
        """
        root_tasks = {agent_name: create_task(agent_name) for agent_name in self.agent_names}
        self._root_tasks = list(root_tasks.values())
        for _ in self._scheduler.run(root_tasks):
            while self._unstreamed_results:
                yield self._unstreamed_results.popleft()

    def execute(self, create_task: Callable[[str], Task[None]]) -> None:
        """Run `create_task(agent_name)` for all agents concurrently, until every task has ended."""
        for _ in self.stream_results(create_task):
            pass

    def publish_result(self, assignment: CaseAssignment, result: CaseResult) -> CaseResult:
        """Store and report `result` for `assignment`. Return it as reported, with a person's mark applied."""
        reported_result = self._record_result(assignment, result)
        if self.settings.save_outputs:
            unmasked_result = replace(result, agent=assignment.agent_name)
            save_outputs(self.settings.save_outputs, assignment.case, unmasked_result, self.pool.secrets)
        if (
            self.settings.fail_fast
            and reported_result.status.is_failure_or_error
            and not reported_result.is_tolerated_failure
        ):
            self._call_tracker.halt_reason = "--fail-fast"
        return reported_result

    def record_early_stop(self, agent_name: str, reason: str, too_easy_case_ids: Sequence[str] = ()) -> None:
        """Record the `reason` why the task of `agent_name` chose to end early, and the `too_easy_case_ids`, if any."""
        self._stop_reasons_by_agent[agent_name] = reason
        new_case_ids = [case_id for case_id in too_easy_case_ids if case_id not in self._too_easy_case_ids]
        self._too_easy_case_ids += new_case_ids

    def _record_result(self, assignment: CaseAssignment, result: CaseResult) -> CaseResult:
        """Store `result`, then send its masked and marked form to the listener and the stream. Return that form."""
        result = replace(result, agent=assignment.agent_name)
        reported_result = self._recorder.add_result(assignment.result_index, assignment.case, result)
        self.listener.finished(assignment.result_index, reported_result)
        self._unstreamed_results.append(reported_result)
        return reported_result

    def _describe_stop(self, error: BaseException | None) -> str | None:
        """Return why the run ended early, or None if it did not. `error` is the exception that ended it, if any."""
        if isinstance(error, KeyboardInterrupt):
            return "interrupted. Finish the run with --resume"
        if error:
            return str(error)
        reasons_by_agent = dict(self._stop_reasons_by_agent)
        for agent_name, queue in self._scheduler.queues.items():
            if queue.abort_reason:
                reasons_by_agent[agent_name] = queue.abort_reason
        if not reasons_by_agent:
            return None
        distinct_reasons = set(reasons_by_agent.values())
        if len(reasons_by_agent) == len(self.agent_names) and len(distinct_reasons) == 1:
            return distinct_reasons.pop()
        return "\n".join(f"{agent_name}: {reason}" for agent_name, reason in reasons_by_agent.items())

    def _stop_on_outage(self) -> None:
        """Stop every agent and cancel the calls in flight if the executor can no longer complete them."""
        outage_reason = self.pool.get_outage_reason()
        if not outage_reason:
            return
        self._call_tracker.halt_reason = outage_reason
        self._stop_reasons_by_agent |= dict.fromkeys(self.agent_names, outage_reason)
        for future in list(self._scheduler.futures):
            future.cancel()


def build_run_plan(selection_result: SelectionResult, settings: Settings, mode: RunMode) -> RunPlan:
    """Return the plan of a new run of `selection_result`. `RunSession` adds the agents to it."""
    project_root = selection_result.project.root
    unsharded_cases = selection_result.unsharded_cases
    expectations_digest = ""
    if selection_result.shard:
        expectations_digest = _compute_expectations_digest(unsharded_cases)
    return RunPlan(
        id=generate_run_id(),
        started_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        mode=mode,
        label=settings.label or "",
        commit=_get_head_commit(project_root),
        paths=tuple(selection_result.paths),
        root=_to_relative_root(project_root),
        options=_collect_stored_options(settings, selection_result.selection),
        planned_result_count=len(selection_result.cases),
        selected_case_count=len(unsharded_cases),
        selection_digest=compute_digest(sorted(case.id for case in unsharded_cases)),
        expectations_digest=expectations_digest,
        shard=selection_result.shard,
    )


def _collect_stored_options(settings: Settings, selection: Selection) -> RunOptions:
    """Return the fields of `settings` and `selection` that a plan stores, without those at their defaults."""
    default_settings = asdict(Settings())
    options: RunOptions = {}
    for name, value in asdict(settings).items():
        if value != default_settings[name] and name not in _UNSTORED_SETTINGS_FIELDS:
            options[name] = value
    for name in _STORED_SELECTION_FIELDS:
        value = getattr(selection, name)
        if value:
            options[name] = value
    return options


def _to_relative_root(project_root: str) -> str:
    """Return `project_root` relative to the current directory, or unchanged if it is on another drive."""
    root_drive, _ = os.path.splitdrive(project_root)
    current_drive, _ = os.path.splitdrive(os.getcwd())
    if root_drive != current_drive:
        return project_root
    return os.path.relpath(project_root)


def _compute_expectations_digest(cases: Sequence[Case]) -> str:
    return compute_digest(sorted((case.id, case.task_digest, case.checks_digest) for case in cases))


def _get_head_commit(project_root: str) -> str:
    """Return the commit at HEAD, or "" if `project_root` is not in a repository or that has no commit yet."""
    try:
        if not find_git_root(Path(project_root)):
            return ""
        return run_git(project_root, "rev-parse", "--quiet", "--verify", "HEAD")
    except OSError:
        return ""


def _add_agents_to_plan(plan: RunPlan, pool: AgentPool, job: RunJob) -> RunPlan:
    """Return `plan` with the fields that depend on the agents and the judge in `pool`."""
    labels = [agent.label for agent in pool.agents.values()]
    return replace(
        plan,
        agent=labels[0] if len(labels) == 1 else None,
        agents={name: agent.label for name, agent in pool.agents.items() if name},
        judge=pool.judge.label if pool.judge else None,
        function_labels=tuple(agent.label for agent in pool.function_agents),
        always_allows_tools=_are_tools_always_allowed(pool, job),
        planned_result_count=plan.planned_result_count * len(pool.concurrency_by_agent),
    )


def _are_tools_always_allowed(pool: AgentPool, job: RunJob) -> bool:
    """Return whether `pool` has agents, and they would keep their tools under `--no-tools` in every case of `job`.

    Trigger cases, skipped cases and cases with a load error are ignored.
    """
    delivery_modes = {get_delivery_mode(agent, job.settings) for agent in pool.agents.values()}
    if not delivery_modes:
        return False
    for case in job.selection_result.cases:
        if case.fault or case.skip or case.trigger:
            continue
        for delivery_mode in delivery_modes:
            if not build_episode(case, delivery_mode, no_tools=True).allows_tools:
                return False
    return True
