"""The collection of cases as pytest items, and the mapping of their results to pytest outcomes."""

import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NoReturn, override

import pytest

from skill_evals.case import Case
from skill_evals.errors import SkillEvalError
from skill_evals.formats.filenames import SUITE_FILENAMES
from skill_evals.formats.loader import list_not_loaded_warnings
from skill_evals.grading.aggregation import build_ungraded_result
from skill_evals.model.paired_test import PairedTest, run_paired_tests
from skill_evals.model.results import CaseResult, PairedOutcome, Status
from skill_evals.model.runs import RunPlan
from skill_evals.pipeline.job import Listener, RunJob, get_agent_specs_by_name
from skill_evals.pipeline.selection import select_cases
from skill_evals.pipeline.settings import Selection
from skill_evals.pytest_plugin.execution import CaseItemExecutor, CaseItemSpec
from skill_evals.pytest_plugin.options import read_pytest_options
from skill_evals.reports.content.messages import append_rerun_command
from skill_evals.reports.content.paired_test_text import describe_paired_test
from skill_evals.text.formatting import escape_unprintable

# pytest would act on a tag that has one of these names, and a skipped case would look like a passing run.
_RESERVED_MARKER_NAMES = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout")
_FIRST_WORKER_ID = "gw0"
_ENVIRONMENT_KEY = "skill_eval_environment"
_PAIRED_OUTCOMES_KEY = "skill_eval_paired_outcomes"


class SkillEvalPlugin:
    """The hooks of a session that collects the cases under `paths`, or only those in `node_ids` if there are any."""

    def __init__(
        self, config: pytest.Config, paths: list[str], node_ids: list[str], environment: Mapping[str, str]
    ) -> None:
        worker_input = getattr(config, "workerinput", None)
        self._is_xdist_worker = worker_input is not None
        self._should_clear_outputs = worker_input is None or worker_input["workerid"] == _FIRST_WORKER_ID
        self._environment = worker_input[_ENVIRONMENT_KEY] if worker_input else environment

        suites = list(dict.fromkeys(node_id.partition("::")[0] for node_id in node_ids))
        self._job = _create_job(config, suites or paths, self._environment)
        self.is_strict = self._job.settings.strict
        selection_result = self._job.selection_result
        self._project = selection_result.project

        agent_names = list(get_agent_specs_by_name(self._job.agents)) or [""]
        self._specs = [CaseItemSpec(case, agent) for case, agent in product(selection_result.cases, agent_names)]
        if node_ids:
            self._specs = self._select_specs(node_ids)
        _register_markers(config, selection_result.cases)

        self._case_paths: set[str] = set()
        for case in selection_result.discovered_cases:
            self._case_paths.add(os.path.normpath(self._project.to_absolute_path(case.id)))
        self._suite_paths = set(map(os.path.dirname, self._case_paths))

        self._exit_stack = ExitStack()
        self._executor: CaseItemExecutor | None = None
        self._paired_outcomes: dict[str, list[PairedOutcome]] = {}
        self._paired_tests: dict[str, PairedTest] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Send the start-up environment to the xdist worker `node`. Project files may have changed its own."""
        node.workerinput[_ENVIRONMENT_KEY] = self._environment

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Add one collector for each suite if `collector` is the session."""
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.extend(self._iter_suite_collectors(collector))
        return report

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Skip `collection_path` if it is a case directory: its files are inputs, even if they are named like tests."""
        path = os.fspath(collection_path)
        if path in self._case_paths:
            return True
        # Skipping a suite at once is much faster than letting pytest visit each of its cases.
        if path in self._suite_paths and self._contains_only_cases(path):
            return True
        return None

    def pytest_report_collectionfinish(self) -> list[str]:
        return [escape_unprintable(f"skill-eval: {warning}") for warning in list_not_loaded_warnings(self._project)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Start the run on the first xdist worker, which clears the saved outputs.

        xdist schedules no item until every worker has collected, so no output is cleared after it was saved.
        """
        if not (self._is_xdist_worker and self._should_clear_outputs):
            return
        if self._job.agents and self._job.settings.save_outputs and not session.config.getoption("setuponly"):
            with suppress(SkillEvalError):  # Each item raises the error again and reports it.
                self._get_executor(session)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Collect the paired outcomes of the xdist worker `node`. A worker that crashed has no output."""
        worker_output = getattr(node, "workeroutput", {})
        self._add_paired_outcomes(worker_output.get(_PAIRED_OUTCOMES_KEY, {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """End the run, and fail `session` if the paired test does. An xdist worker leaves that to the controller."""
        self._exit_stack.close()
        if self._executor:
            self._add_paired_outcomes(self._executor.session.run.collect_paired_outcomes())
        worker_output = getattr(session.config, "workeroutput", None)
        if worker_output is not None:
            worker_output[_PAIRED_OUTCOMES_KEY] = self._paired_outcomes
        elif any(self._paired_outcomes.values()):
            self._paired_tests = run_paired_tests(self._paired_outcomes)
        has_failed = any(test.failed for test in self._paired_tests.values())
        if has_failed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for agent, test in self._paired_tests.items():
            line = escape_unprintable(f"skill-eval: {describe_paired_test(agent, test)}")
            terminalreporter.write_line(line, red=test.failed)

    @property
    def is_failure_certain(self) -> bool:
        """Whether reruns have stopped because the run fails regardless of their results."""
        return self._executor is not None and self._executor.runner.is_failure_certain

    def get_item_result(self, item: CaseItem) -> tuple[CaseResult, RunPlan | None]:
        """Wait for the result of `item`, and return it with the plan of its run. With no agent, there is no plan."""
        if self._job.agents is None:
            return build_ungraded_result(item.item_spec.case), None
        try:
            executor = self._get_executor(item.session)
        except SkillEvalError as error:
            pytest.fail(escape_unprintable(f"skill-eval: {error}"), pytrace=False)
        return executor.get_result(item.item_spec), executor.session.plan

    def _get_executor(self, session: pytest.Session) -> CaseItemExecutor:
        """Return the executor, creating it on first use for the items of `session` that are not skipped."""
        if self._executor is None:
            case_items = [item for item in session.items if isinstance(item, CaseItem)]
            specs = [item.item_spec for item in case_items if not item.get_closest_marker("skip")]
            self._executor = CaseItemExecutor(
                self._job,
                specs,
                self._exit_stack,
                runs_on_demand=self._is_xdist_worker,
                should_clear_outputs=self._should_clear_outputs,
            )
        return self._executor

    def _add_paired_outcomes(self, outcomes_by_agent: Mapping[str, list[PairedOutcome]]) -> None:
        for agent, outcomes in outcomes_by_agent.items():
            self._paired_outcomes.setdefault(agent, []).extend(outcomes)

    def _iter_suite_collectors(self, session: pytest.Session) -> Iterator[SuiteCollector]:
        specs_by_suite: dict[str, list[CaseItemSpec]] = {}
        for spec in self._specs:
            specs_by_suite.setdefault(spec.case.suite, []).append(spec)
        pytest_root = session.config.rootpath.resolve()
        for suite, specs in specs_by_suite.items():
            path = Path(self._project.to_absolute_path(suite))
            name = Path(os.path.relpath(path, pytest_root)).as_posix()
            yield SuiteCollector.from_parent(session, name=name, nodeid=name, path=path, specs=specs, plugin=self)

    def _contains_only_cases(self, suite_path: str) -> bool:
        with suppress(OSError), os.scandir(suite_path) as entries:
            return all(entry.path in self._case_paths or entry.name in SUITE_FILENAMES for entry in entries)
        return False

    def _select_specs(self, node_ids: list[str]) -> list[CaseItemSpec]:
        """Return the items that `node_ids` name. An id without `[AGENT]` selects the case on every agent."""
        specs_by_name: dict[tuple[str, str], list[CaseItemSpec]] = {}
        for spec in self._specs:
            for name in {spec.item_name, spec.case_name}:
                specs_by_name.setdefault((spec.case.suite, name), []).append(spec)
        selected_specs: dict[tuple[str, str], CaseItemSpec] = {}
        for node_id in node_ids:
            suite_path, _, name = node_id.partition("::")
            matching_specs = specs_by_name.get((self._project.to_relative_path(suite_path), name))
            if not matching_specs:
                raise pytest.UsageError(f"skill-eval: not found: {node_id}")
            for spec in matching_specs:
                selected_specs[spec.result_key] = spec
        return list(selected_specs.values())


class SuiteCollector(pytest.Collector):
    """The pytest node of a suite."""

    def __init__(self, *, specs: list[CaseItemSpec], plugin: SkillEvalPlugin, **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self._specs = specs
        self._plugin = plugin

    @override
    def collect(self) -> Iterator[CaseItem]:
        for spec in self._specs:
            yield CaseItem.from_parent(self, name=spec.item_name, spec=spec, plugin=self._plugin)


class CaseItem(pytest.Item):
    """The pytest item of a case on one agent."""

    def __init__(self, *, spec: CaseItemSpec, plugin: SkillEvalPlugin, **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self.item_spec = spec
        self._plugin = plugin
        for name in _get_marker_names(spec.case.tags):
            self.add_marker(_get_marker(name))

    @override
    def setup(self) -> None:
        """Run the case. Doing so in the setup phase makes pytest count an ERROR as an error and not as a failure."""
        if self.config.getoption("setuponly", False):  # `--setup-plan` also sets this option.
            return
        self._result, self._plan = self._plugin.get_item_result(self)
        is_undecided = self._result.is_unconfirmed and not self._plugin.is_failure_certain
        if self._result.status is Status.ERROR or is_undecided:
            self._fail()

    @override
    def runtest(self) -> None:
        result = self._result
        is_strict = self._plugin.is_strict
        if result.status is Status.SKIP or (result.status is Status.MANUAL and not (is_strict or result.is_regression)):
            pytest.skip(escape_unprintable(result.message))
        if result.status is Status.XFAIL or result.is_tolerated_failure:
            reason = result.xfail or f"no regression ({result.baseline_status}): {result.message}"
            pytest.xfail(escape_unprintable(reason))
        if result.status is not Status.PASS:
            self._fail()
        if result.is_unexpected_pass:
            self.add_marker(pytest.mark.xfail(reason=escape_unprintable(result.xfail), strict=is_strict))

    @override
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.item_spec.case.id

    def _fail(self) -> NoReturn:
        message = f"{self._result.status}: {self._result.message}"
        if self._plan:
            message = append_rerun_command(message, self._plan, self._result)
        pytest.fail(escape_unprintable(message), pytrace=False)


@cache
def _get_marker_names(tags: tuple[str, ...]) -> list[str]:
    """Return `skill_eval` and a valid marker name for each of `tags`."""
    marker_names = ["skill_eval"]
    for tag in tags:
        name = re.sub(r"[^\w.+-]", "_", tag) or "_"
        if name in _RESERVED_MARKER_NAMES or name.startswith("_"):
            name = f"tag_{name}"
        marker_names.append(name)
    return marker_names


def _create_job(config: pytest.Config, paths: list[str], environment: Mapping[str, str]) -> RunJob:
    try:
        options = read_pytest_options(config, environment)
        selection_result = select_cases(paths, Selection(), load_full_skills=options.settings.is_install_delivery)
    except SkillEvalError as error:
        raise pytest.UsageError(f"skill-eval: {error}") from None
    return RunJob(selection_result, options.settings, options.agents, options.judge, Listener(), options.store)


def _register_markers(config: pytest.Config, cases: list[Case]) -> None:
    marker_names = {*_get_marker_names(case.tags) for case in cases}
    for name in sorted(marker_names):
        config.addinivalue_line("markers", f"{name}: a skill-eval case")


@cache
def _get_marker(name: str) -> pytest.MarkDecorator:
    marker: pytest.MarkDecorator = getattr(pytest.mark, name)
    return marker
