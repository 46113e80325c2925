"""The execution of the cases that pytest collected."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.model.results import CaseResult
from skill_evals.pipeline.job import RunJob
from skill_evals.pipeline.runner import CaseRunner, load_baseline_run
from skill_evals.pipeline.session import CaseAssignment, RunSession, build_run_plan
from skill_evals.text.formatting import escape_unprintable

_BATCH_SECONDS = 0.2


class CaseItemSpec(Struct, frozen=True):
    """A case on one agent, which is one pytest item."""

    case: Case
    agent: str

    @property
    def result_key(self) -> tuple[str, str]:
        return self.case.id, self.agent

    @property
    def case_name(self) -> str:
        """The id of the case relative to its suite."""
        suite_prefix = f"{self.case.suite}/"
        if self.case.id.startswith(suite_prefix):
            return self.case.id.removeprefix(suite_prefix)
        return self.case.name

    @property
    def item_name(self) -> str:
        return f"{self.case_name}[{self.agent}]" if self.agent else self.case_name


class CaseItemExecutor:
    """The run behind a pytest session.

    pytest runs one item at a time, so the executor starts the cases of later items concurrently. An xdist worker does
    not know its items in advance, and sets `runs_on_demand` to run each case only when its result is requested.
    """

    def __init__(
        self,
        job: RunJob,
        specs: list[CaseItemSpec],
        exit_stack: ExitStack,
        *,
        runs_on_demand: bool,
        should_clear_outputs: bool,
    ) -> None:
        cases_by_id = {spec.case.id: spec.case for spec in specs}
        cases = list(cases_by_id.values())
        selection_result = replace(job.selection_result, cases=cases, unsharded_cases=cases)
        plan = build_run_plan(selection_result, job.settings, "run")
        baseline_run = load_baseline_run(job)
        self.session = exit_stack.enter_context(RunSession(job, plan))
        self.runner = CaseRunner(self.session, baseline_run)

        assignments_by_agent = self.session.assign_cases(cases, should_clear_outputs=should_clear_outputs)
        all_assignments = [*assignments for assignments in assignments_by_agent.values()]
        self._assignments = {(assignment.case.id, assignment.agent_name): assignment for assignment in all_assignments}
        self._results = {(result.id, result.agent): result for result in self.session.run.cases}
        self._runs_on_demand = runs_on_demand
        self._result_stream = self._start_cases([] if runs_on_demand else specs)

    def get_result(self, spec: CaseItemSpec) -> CaseResult:
        """Wait for the result of `spec`. Fail the current item if the run stops without it."""
        if spec.result_key not in self._results:
            if self._runs_on_demand:
                self._result_stream = self._start_cases([spec])
            self._wait_for_result(spec)
        if spec.result_key not in self._results:
            stop_reason = self.session.get_stop_reason(spec.agent)
            pytest.fail(escape_unprintable(f"not run: {stop_reason}"), pytrace=False)
        return self._results[spec.result_key]

    def _wait_for_result(self, spec: CaseItemSpec) -> None:
        """Collect results until that of `spec` has arrived and `_BATCH_SECONDS` have passed.

        Returning to pytest after every fast result would slow down both pytest and the scheduler.
        """
        batch_deadline = time.monotonic() + _BATCH_SECONDS
        for result in self._result_stream:
            self._results[result.id, result.agent] = result
            if spec.result_key in self._results and time.monotonic() > batch_deadline:
                return

    def _start_cases(self, specs: list[CaseItemSpec]) -> Iterator[CaseResult]:
        assignments_by_agent: dict[str, list[CaseAssignment]] = defaultdict(list)
        for spec in specs:
            if spec.result_key in self._assignments:
                assignments_by_agent[spec.agent].append(self._assignments[spec.result_key])
        return self.session.stream_results(lambda agent: self.runner.run_assignments(assignments_by_agent[agent]))
