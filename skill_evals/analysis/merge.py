"""Merging of several runs into one. Different agents stay separate, no failure is lost, and gaps are reported."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from skill_evals.analysis.agent_names import AgentIdentity, assign_agent_names
from skill_evals.errors import UsageError
from skill_evals.model.results import CaseResult, Status, get_status_rank
from skill_evals.model.runs import Experiment, Run, RunOptions, RunPlan, RunTermination, Usage
from skill_evals.model.serialization import compute_digest
from skill_evals.text.formatting import format_list, get_natural_sort_key

_VERDICT_OPTIONS = ("exact", "deterministic_only", "repeat", "min_passes")
"""The options that affect a case's verdict."""
_GATE_OPTIONS = ("min_pass_rate", "baseline")
"""The options that let a run with failures succeed."""


class _AgentResults(Struct, frozen=True):
    """The results of one agent in one run."""

    run: Run
    agent_identity: AgentIdentity
    cases: list[CaseResult]
    expected_case_count: int
    """The number of cases in the complete shard set."""

    @property
    def shard_set_key(self) -> object:
        """The key shared by results that complete each other: those of shards or of pytest workers."""
        plan = self.run.plan
        verdict_options = tuple(map(plan.options.get, _VERDICT_OPTIONS))
        return self.agent_identity, plan.selection_digest, plan.expectations_digest, plan.judge, verdict_options


class _MissingResults(Struct, frozen=True):
    """The results that are missing from one shard set."""

    agent_name: str
    case_count: int
    shards: list[str]

    def format_message(self) -> str:
        agent_suffix = f" of {self.agent_name}" if self.agent_name else ""
        return (
            f"the set{agent_suffix} is incomplete: "
            f"no report of shard {format_list(self.shards)} of the same command, cases and expectations"
        )


def merge_runs(runs: Sequence[Run]) -> Run:
    """Merge `runs` into one run.

    A rerun of a shard replaces the earlier run. Any other case that occurs twice for an agent keeps its worse result.
    Raise UsageError if the runs are of different kinds.
    """
    runs = sorted(_deduplicate_runs(runs), key=lambda run: run.plan.id)
    if len(runs) == 1 and not runs[0].plan.shard:
        return runs[0]
    _validate_same_kind(runs)

    parts = _select_latest_parts(_split_by_agent(runs))
    agent_names = assign_agent_names(part.agent_identity for part in parts)
    cases = _select_worst_results(parts, agent_names)
    gaps = _find_missing_results(parts, agent_names)

    plans = []
    usages = []
    terminations = []
    instructions = {}
    inputs = {}
    for run in _deduplicate_runs(part.run for part in parts):
        plans.append(run.plan)
        usages.append(run.spend)
        terminations.append(run.termination)
        instructions.update(run.instructions)
        inputs.update(run.inputs)
    planned_counts = _count_planned_results(agent_names.values(), cases, gaps)
    return Run(
        plan=_merge_plans(plans, agent_names, planned_counts),
        cases=cases,
        instructions=instructions,
        spend=_sum_usage(usages),
        termination=_merge_terminations(terminations, gaps),
        inputs=inputs,
    )


def _deduplicate_runs(runs: Iterable[Run]) -> list[Run]:
    """Return the last of `runs` for each run id, in the order in which the ids first occur."""
    runs_by_id = {run.plan.id: run for run in runs}
    return list(runs_by_id.values())


def _validate_same_kind(runs: Sequence[Run]) -> None:
    """Raise UsageError if only some of `runs` are previews, or if their baseline variants differ."""
    kinds = set()
    for run in runs:
        experiment = run.plan.experiment
        baseline_variant = experiment.baseline_variant if experiment else None
        kinds.add((run.plan.mode == "preview", baseline_variant))
    if len(kinds) > 1:
        raise UsageError("cannot merge runs of different kinds. Use `skill-eval compare` to compare two runs")


def _split_by_agent(runs: Sequence[Run]) -> Iterator[_AgentResults]:
    for run in runs:
        for agent, cases in run.group_results_by_agent().items():
            expected_case_count = run.plan.planned_counts_by_agent.get(agent, run.plan.selected_case_count)
            yield _AgentResults(run, AgentIdentity.from_plan(run.plan, agent), cases, expected_case_count)


def _select_latest_parts(parts: Iterable[_AgentResults]) -> list[_AgentResults]:
    """Keep the last of `parts` for each shard. An earlier failure remains if the rerun has no verdict on its case."""
    latest_parts: dict[object, _AgentResults] = {}
    for part in parts:
        shard_key = part.shard_set_key, part.run.plan.shard or part.run.plan.id
        earlier_part = latest_parts.get(shard_key)
        if earlier_part is not None:
            graded_ids = {case.id for case in part.cases if case.status is not Status.ERROR}
            failures = [case for case in earlier_part.cases if case.status.is_failure and case.id not in graded_ids]
            part = replace(part, cases=part.cases + failures)
        latest_parts[shard_key] = part
    return list(latest_parts.values())


def _select_worst_results(parts: list[_AgentResults], agent_names: dict[AgentIdentity, str]) -> list[CaseResult]:
    """Return the worst result in `parts` for each case and agent. Of two equally bad results, the later is kept."""
    results: dict[tuple[str, str], CaseResult] = {}
    for part in parts:
        agent = agent_names[part.agent_identity]
        for case in part.cases:
            earlier_result = results.get((case.id, agent))
            if earlier_result is None or _get_severity(case) >= _get_severity(earlier_result):
                results[case.id, agent] = replace(case, agent=agent)
    return sorted(results.values(), key=lambda case: get_natural_sort_key(case.id))


def _get_severity(case: CaseResult) -> tuple[bool, int]:
    """Return the sort key of `case`. A failure that `--baseline` tolerated must not hide one that it did not."""
    return case.status.is_failure and not case.is_tolerated_failure, get_status_rank(case.status)


def _find_missing_results(parts: list[_AgentResults], agent_names: dict[AgentIdentity, str]) -> list[_MissingResults]:
    shard_sets: dict[object, list[_AgentResults]] = {}
    for part in parts:
        shard_sets.setdefault(part.shard_set_key, []).append(part)

    gaps = []
    for shard_set in shard_sets.values():
        missing_count = _count_missing_cases(shard_set)
        if missing_count > 0:
            agent_name = agent_names[shard_set[0].agent_identity]
            gaps.append(_MissingResults(agent_name, missing_count, _list_missing_shards(shard_set)))
    return gaps


def _count_missing_cases(shard_set: list[_AgentResults]) -> int:
    expected_count = 0
    present_ids = set()
    for part in shard_set:
        expected_count = max(expected_count, part.expected_case_count)
        for case in part.cases:
            present_ids.add(case.id)
    return expected_count - len(present_ids)


def _list_missing_shards(shard_set: list[_AgentResults]) -> list[str]:
    """Return the shards absent from `shard_set` as INDEX/COUNT, or an empty list if any part is not a shard."""
    present_shards = set()
    for part in shard_set:
        if part.run.plan.shard is None:
            return []
        present_shards.add(part.run.plan.shard)
    shard_count = max(count for _, count in present_shards)
    indexes = range(1, shard_count + 1)
    return [f"{index}/{shard_count}" for index in indexes if (index, shard_count) not in present_shards]


def _count_planned_results(
    agent_names: Iterable[str], cases: list[CaseResult], gaps: list[_MissingResults]
) -> Counter[str]:
    """Count, for each of `agent_names`, its results in `cases` and its missing results in `gaps`."""
    planned_counts = Counter(dict.fromkeys(agent_names, 0))
    for case in cases:
        planned_counts[case.agent] += 1
    for gap in gaps:
        planned_counts[gap.agent_name] += gap.case_count
    return planned_counts


def _merge_plans(plans: list[RunPlan], agent_names: dict[AgentIdentity, str], planned_counts: Counter[str]) -> RunPlan:
    options_by_agent = _find_differing_options(agent_names)
    shared_options = _merge_options(plans)
    for agent_options in options_by_agent.values():
        for name in agent_options:
            shared_options.pop(name, None)

    run_ids = []
    selection_digests = set()
    expectations_digests = set()
    function_labels: list[str] = []
    experiments = []
    for plan in plans:
        run_ids.append(plan.id)
        selection_digests.add(plan.selection_digest)
        expectations_digests.add(plan.expectations_digest)
        function_labels += plan.function_labels
        if plan.experiment:
            experiments.append(plan.experiment)
    last_plan = plans[-1]
    return replace(
        last_plan,
        id=f"{last_plan.id}+{compute_digest(run_ids)[:6]}",
        agent=last_plan.agent if len(agent_names) == 1 else None,
        agents={name: identity.command for identity, name in agent_names.items() if name},
        options=shared_options,
        options_by_agent=options_by_agent,
        planned_result_count=planned_counts.total(),
        planned_counts_by_agent=dict(planned_counts),
        selected_case_count=max(planned_counts.values()),
        selection_digest=_merge_digests(selection_digests),
        expectations_digest=_merge_digests(expectations_digests),
        function_labels=tuple(dict.fromkeys(function_labels)),
        always_allows_tools=all(plan.always_allows_tools for plan in plans),
        shard=None,
        experiment=Experiment.from_parts(experiments) if experiments else None,
    )


def _find_differing_options(agent_names: dict[AgentIdentity, str]) -> dict[str, RunOptions]:
    """Return, by agent name, the option values that not all agents have. An agent with none is omitted."""
    option_sets = [set(identity.options) for identity in agent_names]
    shared_options = set.intersection(*option_sets)
    options_by_agent = {}
    for identity, name in agent_names.items():
        differing_options = set(identity.options) - shared_options
        if differing_options:
            options_by_agent[name] = dict(differing_options)
    return options_by_agent


def _merge_options(plans: list[RunPlan]) -> RunOptions:
    """Merge the options of `plans` with the strictest gates. One run's gate must not tolerate an ungated failure."""
    options: RunOptions = {}
    min_pass_rates = []
    for plan in plans:
        options.update(plan.options)
        min_pass_rate = plan.options.get("min_pass_rate")
        if isinstance(min_pass_rate, int | float):
            min_pass_rates.append(min_pass_rate)
    if any(plan.options.keys().isdisjoint(_GATE_OPTIONS) for plan in plans):
        return {name: value for name, value in options.items() if name not in _GATE_OPTIONS}
    if min_pass_rates:
        options["min_pass_rate"] = max(min_pass_rates)
    return options


def _merge_digests(digests: set[str]) -> str:
    if len(digests) == 1:
        (digest,) = digests
        return digest
    return compute_digest(sorted(digests))


def _merge_terminations(terminations: list[RunTermination], gaps: list[_MissingResults]) -> RunTermination:
    all_reasons: list[str | None] = []
    too_easy_case_ids: list[str] = []
    durations_seconds = []
    for termination in terminations:
        too_easy_case_ids += termination.too_easy_case_ids
        durations_seconds.append(termination.duration_seconds)
        if termination.merged_stop_reasons is None:
            all_reasons.append(termination.stop_reason)
        else:
            # The `stop_reason` of an earlier merge also names its gaps, which may be filled now.
            all_reasons.extend(termination.merged_stop_reasons)
    stop_reasons = tuple(dict.fromkeys(filter(None, all_reasons)))
    gap_messages = [gap.format_message() for gap in gaps if gap.shards]
    return RunTermination(
        duration_seconds=round(sum(durations_seconds), 3),
        stop_reason="\n".join(dict.fromkeys([*gap_messages, *stop_reasons])) or None,
        too_easy_case_ids=tuple(dict.fromkeys(too_easy_case_ids)),
        merged_stop_reasons=stop_reasons,
    )


def _sum_usage(usages: list[Usage]) -> Usage:
    """Sum each field of `usages`. The cost, which is the last field, is None if no run reported one."""
    *count_columns, cost_column = zip(*map(astuple, usages), strict=True)
    total = Usage(*map(sum, count_columns))
    costs = [cost for cost in cost_column if cost is not None]
    if costs:
        total.cost = sum(costs)
    return total
