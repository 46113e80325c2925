"""Matching of the agents and the cases of a run with those of its baseline."""

from collections.abc import Sequence
from functools import partial

from skill_evals.case import Case
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import Run, RunPlan


class BaselineIndex:
    """Finds the result in `baseline_run` that corresponds to a result of the run with `plan`."""

    def __init__(self, baseline_run: Run, plan: RunPlan) -> None:
        self._baseline_agents = _match_agents(plan.commands_by_agent, baseline_run.plan.commands_by_agent)
        self._results_by_id: dict[tuple[str, str], CaseResult] = {}
        self._results_by_content: dict[tuple[str, str, str], list[CaseResult]] = {}
        for result in baseline_run.cases:
            if result.status is Status.SKIP:
                continue
            self._results_by_id[result.agent, result.id] = result
            self._results_by_content.setdefault((result.agent, result.task, result.expectations), []).append(result)

    def find_result(self, result: CaseResult) -> CaseResult | None:
        """Return the baseline's result for `result`, matched by content and then by id, or None if there is none."""
        agent = self._baseline_agents.get(result.agent)
        if agent is None:
            return None
        same_id_result = self._results_by_id.get((agent, result.id))
        # The digests exclude the instructions under test, so cases of different skills or sections can have equal ones.
        candidates = self._results_by_content.get((agent, result.task, result.expectations), [])
        same_suite_results = [candidate for candidate in candidates if candidate.suite == result.suite]
        same_skill_results = [candidate for candidate in candidates if candidate.skill == result.skill]
        content_matches = same_suite_results or same_skill_results
        if content_matches:
            return max(content_matches, key=partial(_rate_similarity, result))

        if same_id_result is None:
            return None
        # With a different request, the id may belong to a different case, which must not inherit a failure.
        has_same_request = same_id_result.task in (result.task, "")
        return same_id_result if has_same_request or same_id_result.status is Status.PASS else None


def list_missing_case_ids(baseline_results: Sequence[CaseResult], cases: Sequence[Case]) -> tuple[str, ...]:
    """Return the ids of the `baseline_results` whose case is not in `cases`, even renamed or edited."""
    baseline_contents = {(result.task, result.expectations) for result in baseline_results}
    contents_by_id = {case.id: (case.task_digest, case.checks_digest) for case in cases}
    contents = set(contents_by_id.values())
    edited_ids = {case_id for case_id, content in contents_by_id.items() if content not in baseline_contents}
    missing_ids = []
    for result in baseline_results:
        if (result.task, result.expectations) not in contents and result.id not in edited_ids:
            missing_ids.append(result.id)
    return tuple(dict.fromkeys(missing_ids))


def _rate_similarity(result: CaseResult, candidate: CaseResult) -> tuple[bool, bool]:
    """Return whether `candidate` was sent the same instructions as `result`, and whether it has the same id."""
    instruction_digests = {trial.instructions_digest for trial in result.trials}
    has_same_instructions = any(trial.instructions_digest in instruction_digests for trial in candidate.trials)
    return has_same_instructions, candidate.id == result.id


def _match_agents(commands: dict[str, str], baseline_commands: dict[str, str]) -> dict[str, str]:
    """Map the agent names in `commands` to those in `baseline_commands`. An agent with no match is omitted.

    The command takes precedence over the name, because a generated name depends on the order of the `--cli` options.
    """
    if len(baseline_commands) == 1:
        (only_agent,) = baseline_commands
        return dict.fromkeys(commands, only_agent)
    matches = {}
    for agent, command in commands.items():
        candidates = [name for name, baseline_command in baseline_commands.items() if baseline_command == command]
        if candidates:
            matches[agent] = agent if agent in candidates else candidates[0]
    unmatched_baseline_agents = baseline_commands.keys() - matches.values()
    for agent in commands:
        if agent in unmatched_baseline_agents:
            matches.setdefault(agent, agent)
    return matches
