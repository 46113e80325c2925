"""The differences between two runs, for `compare`."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.effects import Effect, SignificanceCriteria, WithheldReason
from skill_evals.analysis.leakage import find_distinctive_phrases, is_newly_quoted
from skill_evals.analysis.paired import PairedComparison, compare_pairs
from skill_evals.analysis.paired_checks import GENERATED_TAG, PairedTrials, exclude_confirmation_trials
from skill_evals.analysis.statistics import SIGNIFICANCE_LEVEL, compute_overlap_p_value
from skill_evals.model.episodes import Capture
from skill_evals.model.results import CaseResult, Status, TrialResult
from skill_evals.model.runs import OLD_VARIANT, ExitStatus, Experiment, Run, RunPlan

_NO_SKILL_LABEL = "(no skill)"
_GRADING_OPTIONS = ("exact", "deterministic_only")


class RunDiff(Struct, frozen=True):
    """The case ids that differ between two runs. With several agents, each id is followed by its agent in brackets.

    `changed` cases differ in their request or checks, and are in no other list.
    `benches` has a comparison for each agent that is in both runs. `bench` is set if there is exactly one.
    """

    before: str
    after: str
    newly_failing: list[str]
    newly_passing: list[str]
    added: list[str]
    removed: list[str]
    no_verdict: list[str]
    added_failing: list[str]
    changed: list[str]
    skipped: list[str]
    bench: PairedComparison | None
    benches: dict[str, PairedComparison]

    @property
    def exit_status(self) -> ExitStatus:
        comparisons = self.benches.values()
        if any(comparison.has_regressed for comparison in comparisons):
            return ExitStatus.FAILED
        if self.no_verdict or not comparisons:
            return ExitStatus.NO_VERDICT
        if any(comparison.error_count or comparison.delta is None for comparison in comparisons):
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK


class _MatchedCase(Struct, frozen=True):
    """The results of one case on one agent in both runs."""

    old: CaseResult
    new: CaseResult

    @property
    def has_changed(self) -> bool:
        """Whether the request or the checks differ."""
        old, new = self.old, self.new
        if old.task and new.task:
            return (old.task, old.expectations) != (new.task, new.expectations)
        # Format 1 stored no digests.
        if old.prompt != new.prompt:
            return True
        old_names = {check.name for check in old.checks}
        new_names = {check.name for check in new.checks}
        return bool(old_names and new_names) and old_names != new_names

    @property
    def has_same_first_reply(self) -> bool:
        """Whether the first trials have the same instructions and identical captures, including the duration."""
        return _get_first_reply(self.old) == _get_first_reply(self.new)


class _StatusChanges(Struct, frozen=True):
    """The later results of the matched cases, grouped by how their status changed."""

    newly_failing: list[CaseResult] = []
    newly_passing: list[CaseResult] = []
    no_verdict: list[CaseResult] = []
    changed: list[CaseResult] = []
    skipped: list[CaseResult] = []


def diff_runs(before: Run, after: Run) -> RunDiff:
    """Compare the results of `after` with those of `before`, by case and by agent."""
    has_several_agents = len(before.group_results_by_agent()) > 1 or len(after.group_results_by_agent()) > 1

    def format_ids(cases: Sequence[CaseResult]) -> list[str]:
        return [f"{case.id} [{case.agent}]" if has_several_agents and case.agent else case.id for case in cases]

    matches = _match_cases(before, after)
    changes = _classify_status_changes(matches)
    added_cases, removed_cases = _find_unmatched_cases(matches, before, after)
    if after.not_run_count:
        # A case that is absent from an incomplete run may only have been left unrun.
        changes.no_verdict.extend(removed_cases)
        removed_cases = []
    comparisons = _compare_agents(matches, before, after)
    return RunDiff(
        before=before.plan.id,
        after=after.plan.id,
        newly_failing=format_ids(changes.newly_failing),
        newly_passing=format_ids(changes.newly_passing),
        added=format_ids(added_cases),
        removed=format_ids(removed_cases),
        no_verdict=format_ids(changes.no_verdict),
        added_failing=format_ids([case for case in added_cases if case.status.is_failure]),
        changed=format_ids(changes.changed),
        skipped=format_ids(changes.skipped),
        bench=next(iter(comparisons.values())) if len(comparisons) == 1 else None,
        benches=comparisons,
    )


def to_benchmark_run(before: Run, after: Run) -> Run:
    """Return `after` with the trials of `before` as its old variant, which every report can render."""
    old_cases = {(match.new.agent, match.new.id): match.old for match in _match_cases(before, after)}
    cases = []
    for case in after.cases:
        trials = case.get_trials()
        old_case = old_cases.get((case.agent, case.id))
        if old_case is not None:
            trials += [replace(trial, variant=OLD_VARIANT) for trial in old_case.get_trials()]
        cases.append(replace(case, trials=tuple(trials)))
    plan = replace(after.plan, experiment=Experiment((), OLD_VARIANT, old_version_source=before.plan.id))
    return replace(after, plan=plan, cases=cases, instructions=before.instructions | after.instructions)


def _match_agents(before: Run, after: Run) -> dict[str, str]:
    """Map each agent of `after` to an agent of `before`: the only one, or else by name, or else by command."""
    old_agents = list(before.group_results_by_agent())
    new_agents = list(after.group_results_by_agent())
    if len(old_agents) == len(new_agents) == 1:
        return {new_agents[0]: old_agents[0]}

    old_commands = before.plan.commands_by_agent.items()
    old_agents_by_command = {command: agent for agent, command in old_commands if command and agent not in new_agents}

    old_agent_by_new = {}
    for agent in new_agents:
        command = after.plan.commands_by_agent.get(agent, "")
        if agent in old_agents:
            old_agent_by_new[agent] = agent
        elif command in old_agents_by_command:
            old_agent_by_new[agent] = old_agents_by_command[command]
    return old_agent_by_new


def _match_cases(before: Run, after: Run) -> list[_MatchedCase]:
    old_agent_by_new = _match_agents(before, after)
    old_cases = {(case.agent, case.id): case for case in before.cases}
    matches = []
    for case in after.cases:
        if case.agent not in old_agent_by_new:
            continue
        old_case = old_cases.get((old_agent_by_new[case.agent], case.id))
        if old_case is not None:
            matches.append(_MatchedCase(old_case, case))
    return matches


def _find_unmatched_cases(
    matches: Sequence[_MatchedCase], before: Run, after: Run
) -> tuple[list[CaseResult], list[CaseResult]]:
    """Return the results that are in none of `matches`: those added in `after`, and those removed from `before`."""
    new_keys = set()
    old_keys = set()
    for match in matches:
        new_keys.add((match.new.agent, match.new.id))
        old_keys.add((match.old.agent, match.old.id))
    return _exclude_cases(after, new_keys), _exclude_cases(before, old_keys)


def _exclude_cases(run: Run, excluded_keys: set[tuple[str, str]]) -> list[CaseResult]:
    """Return the results of `run` whose agent and case id are not in `excluded_keys`."""
    return [case for case in run.cases if (case.agent, case.id) not in excluded_keys]


def _classify_status_changes(matches: Sequence[_MatchedCase]) -> _StatusChanges:
    changes = _StatusChanges()
    for match in matches:
        if match.has_changed:
            changes.changed.append(match.new)
            continue
        old_status = _get_effective_status(match.old)
        new_status = _get_effective_status(match.new)
        if new_status.is_failure and old_status in (Status.PASS, Status.MANUAL):
            changes.newly_failing.append(match.new)
        if new_status is Status.PASS and (old_status.is_failure or old_status is Status.XFAIL):
            changes.newly_passing.append(match.new)
        if Status.ERROR in (old_status, new_status):
            changes.no_verdict.append(match.new)
        if Status.SKIP in (old_status, new_status) and old_status is not new_status:
            changes.skipped.append(match.new)
    return changes


def _get_effective_status(case: CaseResult) -> Status:
    """Return the status of `case`, or ERROR if every agent call failed.

    A login notice fails a case that expects fields, but is no evidence about the change.
    """
    trials = case.get_trials()
    if trials and all(trial.capture is not None and trial.capture.error for trial in trials):
        return Status.ERROR
    return case.status


def _get_first_reply(case: CaseResult) -> tuple[Capture | None, str | None] | None:
    """Return the capture and the instructions digest of the first trial of `case`, or None if it has no trial."""
    trials = case.get_trials()
    if not trials:
        return None
    return trials[0].capture, trials[0].instructions_digest


def _compare_agents(matches: Sequence[_MatchedCase], before: Run, after: Run) -> dict[str, PairedComparison]:
    phrases_by_task = find_distinctive_phrases({_get_task_key(case): case.prompt for case in after.cases})
    agents = _match_agents(before, after)
    criteria = SignificanceCriteria(comparison_count=len(agents))
    comparisons = {}
    for agent in agents:
        agent_matches = [match for match in matches if match.new.agent == agent]
        quoted_ids = _find_quoted_case_ids(agent_matches, phrases_by_task, before, after)
        pairs = [_build_pair(match, match.new.id in quoted_ids, before.plan, after.plan) for match in agent_matches]
        comparison = _compare_without_confounders(pairs, criteria, agent_matches, before, after)
        comparisons[agent] = replace(comparison, leaked_case_ids=sorted(quoted_ids))
    return comparisons


def _compare_without_confounders(
    pairs: Sequence[PairedTrials],
    criteria: SignificanceCriteria,
    matches: Sequence[_MatchedCase],
    before: Run,
    after: Run,
) -> PairedComparison:
    """Compare `pairs`, and withhold each verdict that something other than the target may explain.

    The run with more repeats encounters more of the rare failures, which the test would mistake for a regression.
    A verdict must therefore also hold with equal repeat counts.
    """
    comparison = compare_pairs(pairs, criteria)
    truncated_comparison = compare_pairs([_truncate_repeats(pair) for pair in pairs], criteria)

    def find_reason(skill: str | None) -> WithheldReason | None:
        effect = comparison.get_effect(skill)
        confounder = _find_confounder(effect, matches, before, after)
        if confounder or effect.verdict == "cannot tell":
            return confounder
        if truncated_comparison.get_effect(skill).verdict == effect.verdict:
            return None
        return "uneven repeats"

    return comparison.withhold_verdicts(find_reason)


def _build_pair(match: _MatchedCase, is_quoted: bool, old_plan: RunPlan, new_plan: RunPlan) -> PairedTrials:
    return PairedTrials(
        case_id=match.new.id,
        new_trials=_mark_conditional_trials(match.new, new_plan),
        old_trials=_mark_conditional_trials(match.old, old_plan),
        is_leaked=is_quoted or match.has_changed,
        is_xfail=bool(match.new.xfail),
        is_generated=GENERATED_TAG in match.new.tags,
        skill=match.new.skill or _NO_SKILL_LABEL,
        case_digests=(match.new.task, match.new.expectations),
    )


def _mark_conditional_trials(case: CaseResult, plan: RunPlan) -> list[TrialResult]:
    """Return the trials of `case`, with those that depend on earlier outcomes marked as confirmation reruns.

    Under `--min-passes`, only the trials that run regardless of earlier outcomes are an unbiased sample.
    """
    min_passes = plan.options.get("min_passes")
    repeat_count = plan.options.get("repeat")
    if not (isinstance(min_passes, int) and isinstance(repeat_count, int)):
        return case.get_trials()
    unconditional_count = min(min_passes, repeat_count - min_passes + 1)
    trials = []
    for trial in case.get_trials():
        if trial.repeat_number > unconditional_count:
            trial = replace(trial, is_confirmation_rerun=True)
        trials.append(trial)
    return trials


def _get_task_key(case: CaseResult) -> str:
    """Return a key that identical requests share. Format 1 stored no digests."""
    return case.task or case.id


def _find_quoted_case_ids(
    matches: Sequence[_MatchedCase], phrases_by_task: Mapping[str, list[str]], before: Run, after: Run
) -> set[str]:
    """Return the cases whose prompt is quoted in the instructions of `after` and not in those of `before`."""
    case_ids = set()
    for match in matches:
        new_texts = _list_instructions(match.new, after)
        old_texts = _list_instructions(match.old, before)
        if is_newly_quoted(phrases_by_task[_get_task_key(match.new)], new_texts, old_texts):
            case_ids.add(match.new.id)
    return case_ids


def _list_instructions(case: CaseResult, run: Run) -> list[str]:
    """Return the system text and the text of the targets' files in the first trial of `case`."""
    trials = case.get_trials()
    if not trials:
        return []
    digests = trials[0].instructions_digest, trials[0].installed_skills_digest
    return [run.instructions.get(digest, "") for digest in digests if digest]


def _find_confounder(
    comparison: Effect, matches: Sequence[_MatchedCase], before: Run, after: Run
) -> WithheldReason | None:
    """Return a cause other than the target that may explain a significant difference in `comparison`."""
    if comparison.verdict == "cannot tell" and not comparison.withheld_reason:
        return None
    if _has_only_changed_cases(comparison, matches):
        return "changed cases"
    old_cases, new_cases = _list_rerun_cases(matches, before.plan, after.plan)
    if comparison.verdict == "helps":
        if _has_selection_bias(old_cases, before, after):
            return "chosen cases"
        if _has_different_grading(before.plan, after.plan):
            return "other grading"
    if comparison.verdict == "hurts" and _has_selection_bias(new_cases, after, before):
        return "chosen cases"
    return None


def _has_only_changed_cases(comparison: Effect, matches: Sequence[_MatchedCase]) -> bool:
    changed_ids = {match.new.id for match in matches if match.has_changed}
    return all(case.case_id in changed_ids for case in comparison.cases)


def _list_rerun_cases(
    matches: Sequence[_MatchedCase], old_plan: RunPlan, new_plan: RunPlan
) -> tuple[list[CaseResult], list[CaseResult]]:
    """Return the old and the new results of `matches`, except where one run reused the reply of the other."""
    can_reuse_replies = _can_reuse_replies(old_plan) or _can_reuse_replies(new_plan)
    old_cases = []
    new_cases = []
    for match in matches:
        if not (can_reuse_replies and match.has_same_first_reply):
            old_cases.append(match.old)
            new_cases.append(match.new)
    return old_cases, new_cases


def _can_reuse_replies(plan: RunPlan) -> bool:
    return bool(plan.options.get("cache") or plan.resumed_run_ids)


def _truncate_repeats(pair: PairedTrials) -> PairedTrials:
    """Return `pair` with equally many trials in both variants, and no confirmation reruns."""
    new_trials = exclude_confirmation_trials(pair.new_trials)
    old_trials = exclude_confirmation_trials(pair.old_trials)
    count = min(len(new_trials), len(old_trials))
    return replace(pair, new_trials=new_trials[:count], old_trials=old_trials[:count])


def _has_selection_bias(selected_cases: Sequence[CaseResult], first_run: Run, rerun: Run) -> bool:
    """Return whether `rerun` selected `selected_cases`, which are results of `first_run`, because they failed.

    Some of them then pass by chance alone. A filter can cause this, and so can the cache after an edit to only the
    failed cases. Both omit mostly passing cases.
    """
    if (rerun.plan.started_at, rerun.plan.id) < (first_run.plan.started_at, first_run.plan.id):
        return False
    if rerun.plan.options.get("last_failed"):
        return True
    agents = set()
    sample = []
    for case in selected_cases:
        agents.add(case.agent)
        if case.status is not Status.SKIP:
            sample.append(case)
    population = [case for case in first_run.cases if case.agent in agents and case.status is not Status.SKIP]
    population_failure_count = _count_non_passing(population)
    sample_failure_count = _count_non_passing(sample)
    if sample_failure_count == len(sample) and population_failure_count < len(population):
        return True
    p_value = compute_overlap_p_value(sample_failure_count, len(sample), population_failure_count, len(population))
    return p_value < SIGNIFICANCE_LEVEL


def _count_non_passing(cases: Sequence[CaseResult]) -> int:
    return sum(case.status is not Status.PASS for case in cases)


def _has_different_grading(before: RunPlan, after: RunPlan) -> bool:
    if before.judge and after.judge and before.judge != after.judge:
        return True
    return any(before.options.get(name) != after.options.get(name) for name in _GRADING_OPTIONS)
