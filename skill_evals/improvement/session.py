"""The state of one `improve` command: the source run, its cases in their current form, and one budget for all calls."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from skill_evals.agents.base import Agent
from skill_evals.agents.command_agent import CommandAgent
from skill_evals.agents.function_agent import FunctionAgent
from skill_evals.benchmark.design import CaseVariants, attach_target, finalize_design
from skill_evals.benchmark.runner import reject_cwd_inside_project, run_benchmark, run_benchmark_design
from skill_evals.benchmark.settings import BenchSettings
from skill_evals.benchmark.variants import find_target_path
from skill_evals.case import Case
from skill_evals.errors import UsageError
from skill_evals.formats.protected_paths import create_target_loader
from skill_evals.improvement.draft_project import DraftProject
from skill_evals.model.episodes import Episode
from skill_evals.model.runs import OLD_VARIANT, Experiment, Run
from skill_evals.pipeline.accounting import PriceTable
from skill_evals.pipeline.job import AgentSpec, AgentSpecs, Listener, RunJob
from skill_evals.pipeline.selection import SelectionResult, select_cases
from skill_evals.pipeline.settings import Selection, Settings
from skill_evals.pipeline.trials import DeliveryMode, build_episode
from skill_evals.project.files import open_project
from skill_evals.store.store import RunStore

# A stored run is untrusted input, so no option that grants a permission is inherited from it.
_INHERITED_OPTIONS = (
    "agent",
    "deliver",
    "timeout",
    "retries",
    "jobs",
    "isolate_global",
    "grader_timeout",
    "no_tools",
    "exact",
    "deterministic_only",
    "repeat",
    "price",
    "max_cost",
    "keep_runs",
)
_EDITOR_TIMEOUT_SECONDS = 600


class SuiteSnapshot(Struct, frozen=True):
    """The cases of a run as loaded at one moment. `cases` has those that are runnable and have a target, by id."""

    selection_result: SelectionResult
    cases: dict[str, CaseVariants]
    draft: DraftProject

    def iter_cases(self) -> Iterator[Case]:
        """Yield each case, without its variants."""
        for variants in self.cases.values():
            yield variants.case

    def select_by_ids(self, case_ids: Collection[str]) -> SelectionResult:
        """Return the selection, restricted to `case_ids`."""
        cases = [case for case in self.iter_cases() if case.id in case_ids]
        return replace(self.selection_result, unsharded_cases=cases, cases=cases)


@dataclass
class ImprovementSession:
    """Makes the paid calls that improve on `source_run`. `editor` proposes edits, and `agents` are tested with them."""

    source_run: Run
    editor: AgentSpec | None
    agents: AgentSpecs | None
    judge: AgentSpec | None
    settings: Settings
    listener: Listener = field(default_factory=Listener)
    store: RunStore = field(default_factory=RunStore)
    total_cost: float = 0.0

    @property
    def remaining_budget(self) -> float | None:
        """The unspent part of --max-cost, or None if there is no limit."""
        if self.settings.max_cost is None:
            return None
        return self.settings.max_cost - self.total_cost

    def call_editor(self, prompt: str) -> str:
        """Send `prompt` to the editor and return its reply. Raise UsageError if the call fails."""
        editor = self._create_editor()
        try:
            price_table = PriceTable(self.settings.price)
            capture = price_table.fill_missing_cost(editor, editor.run_episode(Episode(prompt)))
        finally:
            editor.cancel()
        if capture.error:
            raise UsageError(f"--cli proposed no edits: {capture.error}")
        if capture.cost is None and self.remaining_budget is not None:
            self.listener.notice("The editor reports no cost, so --max-cost does not count its call.")
        self.total_cost += capture.cost or 0.0
        return capture.text

    def load_edited_suite(self, suite: SuiteSnapshot, contents_by_path: Mapping[str, bytes]) -> SuiteSnapshot:
        """Return `suite` as it loads with `contents_by_path`, which is keyed by project path. Write no file."""
        return load_suite_snapshot(self.source_run, self.settings, suite.draft.with_edits(contents_by_path))

    def run_comparison(
        self,
        old_suite: SuiteSnapshot,
        new_suite: SuiteSnapshot,
        case_ids: Collection[str],
        leaked_case_ids: Collection[str],
        reserved_budget: float = 0.0,
    ) -> Run:
        """Run `case_ids` in both `old_suite` and `new_suite`, without reusing any reply.

        `leaked_case_ids` are the cases that the editor has seen. The run's budget excludes `reserved_budget`.
        """
        compared_cases = []
        for case_id, variants in new_suite.cases.items():
            if case_id in case_ids:
                old_case = old_suite.cases[case_id].case
                compared_cases.append(CaseVariants(variants.case, variants.target_path, {OLD_VARIANT: old_case}))
        experiment = Experiment(
            targets=(),
            baseline_variant=OLD_VARIANT,
            old_version_source="the text before",
            leaked_case_ids=tuple(sorted(leaked_case_ids)),
            source_run_id=self.source_run.plan.id,
        )
        job = self._create_job(new_suite, case_ids, reserved_budget)
        reject_cwd_inside_project(job)
        design = finalize_design(compared_cases, experiment, job.selection_result.cases)
        run = run_benchmark_design(job, design)
        self._record_cost(run)
        return run

    def rerun_benchmark(self, suite: SuiteSnapshot) -> Run:
        """Run the benchmark on `suite` after an edit of the evals.

        No gain is measured from this run, so the cached replies to unchanged prompts are reused.
        """
        job = self._create_job(suite, suite.cases, reserved_budget=0.0)
        settings = replace(job.settings, cache=isinstance(self.agents, str))
        run = run_benchmark(replace(job, settings=settings), BenchSettings(gate=False))
        self._record_cost(run)
        return run

    def _create_editor(self) -> Agent:
        """Return the editor, configured like a judge: outside the project and with no permissions."""
        assert self.editor is not None
        if not isinstance(self.editor, str):
            return FunctionAgent(self.editor, "judge", requires_cache_key=False)
        adapter_name = self.settings.agent if self.editor == self.agents else None
        return CommandAgent(
            self.editor,
            "judge",
            timeout_seconds=_EDITOR_TIMEOUT_SECONDS,
            adapter_name=adapter_name,
            isolate=self.settings.isolate_global,
        )

    def _create_job(self, suite: SuiteSnapshot, case_ids: Collection[str], reserved_budget: float) -> RunJob:
        settings = self.settings
        if self.remaining_budget is not None:
            if self.remaining_budget <= reserved_budget:
                raise UsageError("--max-cost is spent, so the edits could not be tested and were not applied")
            settings = replace(settings, max_cost=self.remaining_budget - reserved_budget)
        return RunJob(suite.select_by_ids(case_ids), settings, self.agents, self.judge, self.listener, self.store)

    def _record_cost(self, run: Run) -> None:
        self.total_cost += run.spend.cost or 0.0


def load_source_run(store: RunStore, reference: str | None = None) -> Run:
    """Return the run that `reference` names.

    The default is the latest benchmark, or a later run of trigger cases, or else the latest run. Raise UsageError if
    `store` has no run.
    """
    if reference:
        return store.load_run(reference)
    latest_plain_run = None
    for start_record in store.list_start_records():
        plan = start_record.plan
        if plan.experiment:
            return store.load_run(plan.experiment.source_run_id or plan.id)
        if latest_plain_run is None:
            latest_plain_run = store.load_run(plan.id)
            if any(case.trigger for case in latest_plain_run.cases):
                break
    if latest_plain_run is None:
        raise UsageError(f"no run is stored in {store.directory} yet. Start with `skill-eval bench`")
    return latest_plain_run


def merge_run_settings(run: Run, overrides: Settings) -> Settings:
    """Return the inheritable settings of `run`, overridden by the non-default values of `overrides`.

    Caching and resuming are disabled, because the stored replies are those from which the edits are derived.
    """
    options = {name: value for name, value in run.plan.options.items() if name in _INHERITED_OPTIONS}
    if options.get("agent") == "plain":  # This adapter would disable the guards of a known CLI.
        del options["agent"]
    defaults = asdict(Settings())
    for name, value in asdict(overrides).items():
        if value != defaults[name]:
            options[name] = value
    options.update(cache=False, resume=False)
    try:
        return msgspec.convert(options, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"run {run.plan.id} has an invalid option: {error}") from None


def load_suite_snapshot(run: Run, settings: Settings, draft: DraftProject | None = None) -> SuiteSnapshot:
    """Load the cases of `run` from `draft`, by default from the current files."""
    options: dict[str, Any] = run.plan.options
    selection = Selection(root=options.get("root"), target=options.get("target"))
    draft = draft or DraftProject(open_project(run.plan.paths, selection.root).root)
    selection_result = select_cases(
        run.plan.paths, selection, allow_empty=True, load_full_skills=settings.is_install_delivery, project=draft
    )
    target_loader = create_target_loader(selection_result.project)
    run_case_ids = {case.id for case in run.cases}
    cases = {}
    for case in selection_result.cases:
        if case.id not in run_case_ids or case.fault or case.skip:
            continue
        if selection_result.target or find_target_path(case, target_loader):
            cases[case.id] = attach_target(case, selection_result.target, target_loader)
    return SuiteSnapshot(selection_result, cases, draft)


def find_affected_case_ids(old_suite: SuiteSnapshot, new_suite: SuiteSnapshot) -> set[str]:
    """Return the ids of the cases whose episode differs between `old_suite` and `new_suite`. No other needs a call."""
    affected_ids = set()
    for case_id, variants in new_suite.cases.items():
        if case_id not in old_suite.cases:
            continue
        old_case = old_suite.cases[case_id].case
        if _build_comparable_episode(variants.case) != _build_comparable_episode(old_case):
            affected_ids.add(case_id)
    return affected_ids


def _build_comparable_episode(case: Case) -> Episode:
    """Return an episode with all input that `case` depends on. A trigger case depends only on the descriptions."""
    delivery_mode = DeliveryMode.TEXT if case.trigger else DeliveryMode.INSTALL
    return build_episode(case, delivery_mode)
