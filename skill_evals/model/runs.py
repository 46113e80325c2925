"""A run: its plan, its results and usage, and the exit status that follows from them."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from skill_evals.model.episodes import AgentRole, Capture
from skill_evals.model.paired_test import PairedTest, run_paired_tests
from skill_evals.model.results import CaseResult, PairedOutcome, Status

SCHEMA_VERSION = 2

RunOptions = dict[str, str | bool | int | float | tuple[str, ...]]

WITHOUT_VARIANT = "without"
OLD_VARIANT = "old"
JOINT_ABLATION_VARIANT = "without them all"
"""The variant that omits all sections whose individual removal had no effect."""


class Ablation(Struct, frozen=True):
    """A section of the target that one variant of a benchmark omits."""

    variant: str
    heading: str
    file: str
    line: int
    character_count: int = field(name="characters")


class Experiment(Struct, frozen=True):
    """The design of a benchmark. Its verdicts are computed from this record and the trials alone.

    `baseline_variant` is the variant against which `with` is measured.
    """

    targets: tuple[str, ...]
    baseline_variant: str | None = field(name="baseline")
    old_version_source: str | None = field(name="against", default=None)
    ablations: tuple[Ablation, ...] = ()
    can_stop_early: bool = field(name="stops_early", default=False)
    """Whether an interim analysis follows the first repeat, in addition to the analysis after the last."""
    check_count: int = field(name="checks", default=0)
    """The number of checks that could regress, over all shards. It is 0 if no suspected regression was rerun."""
    agent_count: int = field(name="agents", default=1)
    skills_by_case: dict[str, str] = field(name="skills", default={})
    """The name of the skill that the agent must load by itself, by case id."""
    leaked_case_ids: tuple[str, ...] = field(name="seen", default=())
    """The cases that the target was derived from or quotes. They are no evidence of a gain."""
    source_run_id: str | None = field(name="improves", default=None)
    """The run from which `improve` planned its edits, if this benchmark tests those edits."""
    targets_by_case: dict[str, str] = field(name="case_targets", default={})
    """The path of the target toward whose verdict a case counts, by case id."""
    negative_control_ids: tuple[str, ...] = field(name="negative_controls", default=())
    """The cases that expect the agent not to load the target skill."""

    @staticmethod
    def from_parts(parts: Sequence[Experiment]) -> Experiment:
        """Merge the experiments `parts` of several runs. A regression that one of them confirmed stays confirmed."""
        targets = [*part.targets for part in parts]
        ablations = [*part.ablations for part in parts]
        leaked_case_ids = [*part.leaked_case_ids for part in parts]
        negative_control_ids = [*part.negative_control_ids for part in parts]
        return replace(
            parts[0],
            targets=tuple(dict.fromkeys(targets)),
            ablations=tuple(dict.fromkeys(ablations)),
            can_stop_early=any(part.can_stop_early for part in parts),
            check_count=min(part.check_count for part in parts),
            agent_count=min(part.agent_count for part in parts),
            skills_by_case={**part.skills_by_case for part in parts},
            leaked_case_ids=tuple(dict.fromkeys(leaked_case_ids)),
            targets_by_case={**part.targets_by_case for part in parts},
            negative_control_ids=tuple(dict.fromkeys(negative_control_ids)),
        )


class ExitStatus(IntEnum):
    """The exit statuses of the command line."""

    OK = 0
    FAILED = 1
    USAGE = 2
    NO_VERDICT = 3
    INTERRUPTED = 130


class RunPlan(Struct, frozen=True, kw_only=True):
    """The properties of a run that are known before its first call."""

    id: str
    started_at: str = field(name="started")
    mode: Literal["run", "grade", "bench", "preview"]
    agent: str | None = None
    """The command, when the run has one agent."""
    agents: dict[str, str] = {}
    """The commands by agent name, when the run has several agents or one named agent."""
    judge: str | None = None
    function_labels: tuple[str, ...] = field(name="functions", default=())
    """The labels of the agents and the judge that are Python functions and not commands."""
    always_allows_tools: bool = field(name="keeps_tools", default=False)
    """Whether every case would keep its tools under `--no-tools`."""
    label: str = ""
    commit: str = ""
    """The project's git commit."""
    paths: tuple[str, ...] = ()
    root: str = "."
    """The project root, relative to the working directory of the invocation."""
    options: RunOptions = {}
    options_by_agent: dict[str, RunOptions] = {}
    """In a merged run: the options in which its agents differed."""
    planned_result_count: int = field(name="planned", default=0)
    """The number of expected results: one for each case and agent."""
    planned_counts_by_agent: dict[str, int] = field(name="planned_by_agent", default={})
    """In a merged run: the number of expected results of each agent."""
    selected_case_count: int = field(name="selected", default=0)
    """The number of selected cases before sharding."""
    selection_digest: str = field(name="selection", default="")
    """The digest of the ids of those cases."""
    expectations_digest: str = field(name="expectations", default="")
    """In a shard: the digest of the requests and checks of those cases."""
    shard: tuple[int, int] | None = None
    resumed_run_ids: tuple[str, ...] = field(name="resumes", default=())
    experiment: Experiment | None = None
    missing_baseline_case_ids: tuple[str, ...] = field(name="missing_baseline_cases", default=())
    """The cases of the `--baseline` run that no longer exist under `paths`."""

    def get_agent_options(self, agent: str) -> RunOptions:
        """Return the options with which `agent` ran."""
        return self.options | self.options_by_agent.get(agent, {})

    @property
    def commands_by_agent(self) -> dict[str, str]:
        """The commands by agent name. A run's only agent may have the empty name."""
        return self.agents or {"": self.agent or ""}


class Usage(Struct):
    """The calls, tokens and cost of a run. `cost` is None if no call reported one."""

    agent_calls: int = 0
    judge_calls: int = 0
    reused_calls: int = field(name="calls_saved", default=0)
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    def record_call(self, capture: Capture, role: AgentRole, is_reused: bool) -> None:
        """Add the usage of `capture`. A reused reply counts only in `reused_calls`."""
        if is_reused:
            self.reused_calls += 1
            return
        if role == "agent":
            self.agent_calls += 1
        else:
            self.judge_calls += 1
        self.input_tokens += capture.input_tokens or 0
        self.cached_tokens += capture.cached_tokens or 0
        self.output_tokens += capture.output_tokens or 0
        if capture.cost is not None:
            self.cost = (self.cost or 0.0) + capture.cost


class RunTermination(Struct, frozen=True):
    """When and why a run ended."""

    duration_seconds: float = field(name="seconds", default=0.0)
    stop_reason: str | None = field(name="stopped", default=None)
    """Why the run ended before its last case."""
    is_interrupted: bool = field(name="interrupted", default=False)
    too_easy_case_ids: tuple[str, ...] = field(name="too_easy", default=())
    """The cases of a benchmark that stopped early because no check failed, with or without the target."""
    merged_stop_reasons: tuple[str, ...] | None = field(name="stops", default=None)
    """In a merged run: why its parts stopped. `stop_reason` also names the missing parts."""


class StatusCounts(Struct, frozen=True):
    """The counts behind a pass rate. `total_count` includes ERROR, MANUAL and unrun cases, but not XFAIL and SKIP."""

    passed_count: int
    failed_count: int
    total_count: int

    @classmethod
    def from_results(cls, results: Sequence[CaseResult], planned_count: int = 0) -> StatusCounts:
        """Count `results`. If there are fewer than `planned_count`, the missing ones count as not run."""
        counts = Counter(result.status for result in results)
        failed_count = counts[Status.FAIL] + counts[Status.PARTIAL]
        excluded_count = counts[Status.XFAIL] + counts[Status.SKIP]
        total_count = max(planned_count, len(results)) - excluded_count
        return cls(counts[Status.PASS], failed_count, total_count)

    @property
    def pass_rate(self) -> float | None:
        return self.passed_count / self.total_count if self.total_count else None

    def is_pass_rate_below(self, percent: float) -> bool:
        """Return whether the pass rate is below `percent`, ignoring floating-point error."""
        return self.passed_count * 100 < round(percent * self.total_count, 6)


class Run(Struct, frozen=True):
    """The plan and the results of one invocation, or of several that were merged."""

    plan: RunPlan
    cases: list[CaseResult]
    instructions: dict[str, str] = {}
    """Each distinct system text, by digest."""
    spend: Usage = field(default_factory=Usage)
    termination: RunTermination = field(name="ending", default=RunTermination())
    inputs: dict[str, dict[str, str | None]] = {}
    """Each distinct set of input files that a reviewer may need, by digest. A text is None if it was not stored."""

    @property
    def counts_by_status(self) -> Counter[Status]:
        return Counter(case.status for case in self.cases)

    @property
    def not_run_count(self) -> int:
        return self.plan.planned_result_count - len(self.cases)

    @property
    def has_no_verdicts(self) -> bool:
        """Whether no case and no check has a verdict."""
        for case in self.cases:
            if case.status.is_verdict or any(check.status.is_verdict for check in case.checks):
                return False
        return True

    def group_results_by_agent(self) -> dict[str, list[CaseResult]]:
        """Return the results by agent name. An agent with no result has an empty list."""
        results: dict[str, list[CaseResult]] = {agent: [] for agent in self.plan.commands_by_agent}
        for case in self.cases:
            results.setdefault(case.agent, []).append(case)
        return results

    def count_statuses_by_agent(self) -> dict[str, StatusCounts]:
        """Return the status counts by agent name, including the cases that did not run."""
        results_by_agent = self.group_results_by_agent()
        default_planned_count = self.plan.planned_result_count // len(results_by_agent)
        counts_by_agent = {}
        for agent, results in results_by_agent.items():
            planned_count = self.plan.planned_counts_by_agent.get(agent, default_planned_count)
            counts_by_agent[agent] = StatusCounts.from_results(results, planned_count)
        return counts_by_agent

    def find_agents_below_pass_rate(self) -> list[str]:
        """Return the agents that have a failure and a pass rate below `--min-pass-rate`."""
        min_pass_rate = self.plan.options.get("min_pass_rate")
        if not isinstance(min_pass_rate, int | float):
            return []
        agents = []
        for agent, counts in self.count_statuses_by_agent().items():
            if counts.failed_count and counts.is_pass_rate_below(min_pass_rate):
                agents.append(agent)
        return agents

    def collect_paired_outcomes(self) -> dict[str, list[PairedOutcome]]:
        """Return each agent's input to the paired test. A marked case is omitted: the mark overrides its trials."""
        outcomes: dict[str, list[PairedOutcome]] = {}
        for agent, cases in self.group_results_by_agent().items():
            outcomes[agent] = [case.paired_outcome for case in cases if case.paired_outcome and not case.mark]
        return outcomes

    def compute_paired_tests(self) -> dict[str, PairedTest]:
        """Return each agent's paired test, or an empty dict if no case was paired with a baseline."""
        if "baseline" not in self.plan.options:
            return {}
        outcomes = self.collect_paired_outcomes()
        if not any(outcomes.values()):
            return {}
        shard_count = self.plan.shard[1] if self.plan.shard else 1
        return run_paired_tests(outcomes, shard_count)

    @property
    def fails_paired_test(self) -> bool:
        return any(test.failed for test in self.compute_paired_tests().values())

    def is_failure_certain(self, agent: str) -> bool:
        """Return whether `agent`'s results make the run exit 1, whatever reruns, other agents and other shards add."""
        if self._fails_strict_mode or self._has_regression:
            return True
        if len(self.group_results_by_agent()[agent]) < self.plan.selected_case_count:
            return False
        paired_test = self.compute_paired_tests().get(agent)
        return agent in self.find_agents_below_pass_rate() or (paired_test is not None and paired_test.failed)

    @property
    def exit_status(self) -> ExitStatus:
        if self.termination.is_interrupted:
            return ExitStatus.INTERRUPTED
        if self._fails_any_gate or self._fails_strict_mode:
            return ExitStatus.FAILED
        if any(case.status is Status.ERROR or case.has_hidden_error or case.is_unconfirmed for case in self.cases):
            return ExitStatus.NO_VERDICT
        if self.not_run_count or self.termination.stop_reason:
            return ExitStatus.NO_VERDICT
        if self.cases and self.plan.mode != "preview" and self.has_no_verdicts:
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK

    @property
    def _fails_any_gate(self) -> bool:
        """Whether `--min-pass-rate` or `--baseline` fails the run. With neither option, any failure does."""
        if self.find_agents_below_pass_rate() or self.fails_paired_test:
            return True
        if "baseline" in self.plan.options:
            return self._has_regression
        has_failure = any(case.status.is_failure for case in self.cases)
        return has_failure and "min_pass_rate" not in self.plan.options

    @property
    def _has_regression(self) -> bool:
        return any(case.is_regression for case in self.cases)

    @property
    def has_failed_gate(self) -> bool:
        """Whether the run had `--baseline` or `--min-pass-rate`, and did not exit 0."""
        has_gate = "baseline" in self.plan.options or "min_pass_rate" in self.plan.options
        return has_gate and self.exit_status is not ExitStatus.OK

    @property
    def _fails_strict_mode(self) -> bool:
        if not self.plan.options.get("strict"):
            return False
        return any(case.status is Status.MANUAL or case.is_unexpected_pass for case in self.cases)
