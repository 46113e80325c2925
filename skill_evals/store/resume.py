"""Selection of the stored runs whose replies `--resume` reuses. Pruning retains the same unfinished runs."""

from collections.abc import Callable, Iterable

from skill_evals.model.runs import RunPlan
from skill_evals.store.records import StartRecord

_CALL_OPTIONS = ("repeat", "target", "deliver", "no_tools", "allow_exec")
"""The options that determine which calls a run makes. Others, such as `-j` and `--max-cost`, may differ on resume."""
_MAX_RESUMED_ATTEMPTS = 5

type CompletionPredicate = Callable[[RunPlan], bool]
"""Returns whether the stored run with a given plan is complete."""


def select_unfinished_run_ids(
    plan: RunPlan, fingerprint: str, start_records: Iterable[StartRecord], is_complete: CompletionPredicate
) -> list[str]:
    """Return the ids of the latest attempts at the command of `plan`, and of the runs that those attempts resumed.

    An attempt is an incomplete run with the same command and `fingerprint` that is newer than the last complete one.
    `start_records` must be ordered newest first.
    """
    command_key = _get_command_key(plan)
    attempts = []
    for record in start_records:
        if record.fingerprint != fingerprint or _get_command_key(record.plan) != command_key:
            continue
        if is_complete(record.plan):
            break
        attempts.append(record.plan)
        if len(attempts) == _MAX_RESUMED_ATTEMPTS:
            break
    return _collect_run_ids(attempts)


def select_resumable_run_ids(
    plan: RunPlan, fingerprint: str, start_records: list[StartRecord], is_complete: CompletionPredicate
) -> list[str]:
    """Return the ids of the runs that `--resume` reuses for `plan`. `start_records` must be ordered newest first.

    These are the result of `select_unfinished_run_ids`. If that is empty, use the last run of the same command, or
    else the last run that shares an agent with `fingerprint`, because a case may have been added since.
    """
    unfinished_run_ids = select_unfinished_run_ids(plan, fingerprint, start_records, is_complete)
    if unfinished_run_ids:
        return unfinished_run_ids
    agent_fingerprints = set(fingerprint.split("+"))
    candidates = []
    for record in start_records:
        shares_agent = not agent_fingerprints.isdisjoint(record.fingerprint.split("+"))
        if shares_agent:
            candidates.append(record.plan)
    if not candidates:
        return []
    command_key = _get_command_key(plan)

    def rank_candidate(candidate: RunPlan) -> tuple[bool, bool]:
        return _get_command_key(candidate) == command_key, not is_complete(candidate)

    return _collect_run_ids([max(candidates, key=rank_candidate)])


def _get_command_key(plan: RunPlan) -> object:
    """Return a value that is equal for the plans of two runs of the same command."""
    experiment = plan.experiment
    experiment_key = None
    if experiment is not None:
        experiment_key = (experiment.baseline_variant, experiment.old_version_source, bool(experiment.ablations))
    option_values = [plan.options.get(name) for name in _CALL_OPTIONS]
    return plan.mode, plan.selection_digest, plan.shard, experiment_key, option_values


def _collect_run_ids(plans: Iterable[RunPlan]) -> list[str]:
    """Return the id of each of `plans`, followed by the ids of the runs that it resumed, without duplicates."""
    run_ids = []
    for plan in plans:
        run_ids += [plan.id, *plan.resumed_run_ids]
    return list(dict.fromkeys(run_ids))
