"""Run summaries: the few numbers that lists and charts of many runs need.

Each summary is cached as a derived file of its journal, and is recomputed only when it is stale.
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from skill_evals.errors import UsageError
from skill_evals.model.episodes import Capture
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import Run, RunPlan, StatusCounts
from skill_evals.model.serialization import encode_json
from skill_evals.store.index import IndexedJournalReader, read_derived_file, write_derived_file
from skill_evals.store.marks import MarkStore
from skill_evals.store.reader import read_run

_SUMMARY_EXTENSION = "summary"


class SkillAgentSummary(Struct, frozen=True):
    """The results of one skill on one agent. `cost` is the cost of their replies, including reused ones."""

    skill: str
    agent: str
    passed_count: int = msgspec.field(name="passed")
    scored_count: int = msgspec.field(name="counted")
    pass_rate: float | None
    cost: float | None


class MeanCallUsage(Struct, frozen=True, array_like=True):
    """The mean usage of an agent's successful calls."""

    cost: float | None
    token_count: float
    duration_seconds: float


class RunSummary(Struct, frozen=True, kw_only=True):
    """One run. `agents` has each agent's name, or its command if it has no name. `cost` excludes reused replies."""

    id: str
    started_at: str = msgspec.field(name="started")
    mode: str
    label: str
    commit: str
    agents: tuple[str, ...]
    shard: tuple[int, int] | None
    planned_count: int = msgspec.field(name="total")
    status_counts: dict[str, int] = msgspec.field(name="counts")
    passed_count: int = msgspec.field(name="passed")
    scored_count: int = msgspec.field(name="counted")
    pass_rate: float | None
    agent_call_count: int = msgspec.field(name="agent_calls")
    cost: float | None
    duration_seconds: float = msgspec.field(name="seconds")
    is_complete: bool = msgspec.field(name="complete")
    groups: tuple[SkillAgentSummary, ...]
    mean_call_usage: dict[str, MeanCallUsage] = msgspec.field(name="usual_calls")
    """Keyed by the agent's command."""


class SummaryCacheEntry(Struct, frozen=True):
    """A cached summary. It includes the marks in the first `marks_size_bytes` bytes of the marks file."""

    marks_size_bytes: int = msgspec.field(name="marks_extent")
    summary: RunSummary


class RunSummaryCache:
    """The cached summaries of stored runs, kept consistent with `marks`."""

    def __init__(self, marks: MarkStore) -> None:
        self._marks = marks

    def add(self, journal_path: Path, run: Run) -> None:
        """Cache the summary of `run`. The journal at `journal_path` must be closed, and the marks must be applied."""
        with suppress(OSError):
            self._write_entry(journal_path, journal_path.stat().st_size, build_run_summary(run))

    def get_cached_summary(self, journal_path: Path) -> RunSummary | None:
        """Return the cached summary for `journal_path` without reading the journal. It may omit the newest marks."""
        entry = _read_cache_entry(journal_path)
        return entry.summary if entry else None

    def get_current_summary(self, journal_path: Path) -> RunSummary | None:
        """Return the summary for `journal_path`, recomputed if it is stale. Return None if the run is unreadable."""
        entry = _read_cache_entry(journal_path)
        if entry and entry.marks_size_bytes == self._marks.size_bytes:
            return entry.summary
        try:
            journal_size = journal_path.stat().st_size
            if entry and not self._has_changed_marks(journal_path, entry.marks_size_bytes):
                summary = entry.summary
            else:
                run = self._marks.apply_to_run(read_run(journal_path))
                summary = build_run_summary(run)
            self._write_entry(journal_path, journal_size, summary)
        except OSError, UsageError:
            return None
        return summary

    def _has_changed_marks(self, journal_path: Path, previous_size_bytes: int) -> bool:
        """Return whether the run's marks may have changed since the marks file had the size `previous_size_bytes`."""
        if previous_size_bytes > self._marks.size_bytes:
            return True
        case_ids = self._marks.get_case_ids_marked_since(previous_size_bytes)
        results = self._marks.iter_marked_results(IndexedJournalReader(journal_path), case_ids)
        return any(result.mark for result in results)

    def _write_entry(self, journal_path: Path, journal_size: int, summary: RunSummary) -> None:
        entry = SummaryCacheEntry(self._marks.size_bytes, summary)
        write_derived_file(journal_path, _SUMMARY_EXTENSION, journal_size, encode_json(entry))


def build_run_summary(run: Run) -> RunSummary:
    """Summarize `run`. A preview has no pass rate and no groups, unless one of its results has a mark."""
    plan = run.plan
    counts = StatusCounts.from_results(run.cases, plan.planned_result_count)
    is_graded = plan.mode != "preview" or any(result.mark for result in run.cases)
    return RunSummary(
        id=plan.id,
        started_at=plan.started_at,
        mode=plan.mode,
        label=plan.label,
        commit=plan.commit,
        agents=_list_agent_labels(plan),
        shard=plan.shard,
        planned_count=plan.planned_result_count,
        status_counts=dict(Counter(result.status.lower() for result in run.cases)),
        passed_count=counts.passed_count,
        scored_count=counts.total_count,
        pass_rate=counts.pass_rate if is_graded else None,
        agent_call_count=run.spend.agent_calls,
        cost=run.spend.cost,
        duration_seconds=run.termination.duration_seconds,
        is_complete=not (run.termination.stop_reason or run.not_run_count),
        groups=_summarize_groups(run) if is_graded else (),
        mean_call_usage=_compute_mean_call_usage(run),
    )


def _read_cache_entry(journal_path: Path) -> SummaryCacheEntry | None:
    """Return the cache entry for `journal_path`, or None if it is missing or invalid, or the journal has changed."""
    try:
        content = read_derived_file(journal_path, _SUMMARY_EXTENSION, journal_path.stat().st_size)
        if content is None:
            return None
        return msgspec.json.decode(content, type=SummaryCacheEntry)
    except OSError, msgspec.DecodeError:
        return None


def _list_agent_labels(plan: RunPlan) -> tuple[str, ...]:
    labels = []
    for name, command in plan.commands_by_agent.items():
        label = name or command
        if label:
            labels.append(label)
    return tuple(labels)


def _summarize_groups(run: Run) -> tuple[SkillAgentSummary, ...]:
    """Return a summary for each pair of skill and agent in `run`, sorted by that pair."""
    results_by_group: dict[tuple[str, str], list[CaseResult]] = {}
    for result in run.cases:
        agent = result.agent or run.plan.agent or ""
        results_by_group.setdefault((result.skill, agent), []).append(result)
    summaries = []
    for (skill, agent), results in sorted(results_by_group.items()):
        summaries.append(_summarize_group(skill, agent, results))
    return tuple(summaries)


def _summarize_group(skill: str, agent: str, results: list[CaseResult]) -> SkillAgentSummary:
    counts = StatusCounts.from_results(results)
    costs = []
    for result in results:
        for trial in result.get_trials():
            capture = trial.capture
            if capture and capture.cost is not None:
                costs.append(capture.cost)
    total_cost = sum(costs) if costs else None
    return SkillAgentSummary(skill, agent, counts.passed_count, counts.total_count, counts.pass_rate, total_cost)


def _compute_mean_call_usage(run: Run) -> dict[str, MeanCallUsage]:
    """Return the mean usage for the command of each agent that has a successful call in `run`."""
    usage_by_command = {}
    for agent, results in run.group_results_by_agent().items():
        command = run.plan.commands_by_agent.get(agent)
        captures = _list_successful_captures(results)
        if not command or not captures:
            continue
        costs = [capture.cost for capture in captures if capture.cost is not None]
        usage_by_command[command] = MeanCallUsage(
            cost=sum(costs) / len(costs) if costs else None,
            token_count=sum(capture.tokens for capture in captures) / len(captures),
            duration_seconds=sum(capture.duration_seconds for capture in captures) / len(captures),
        )
    return usage_by_command


def _list_successful_captures(results: list[CaseResult]) -> list[Capture]:
    captures = []
    for result in results:
        for trial in result.trials:
            capture = trial.capture
            if capture and not capture.error:
                captures.append(capture)
    return captures
