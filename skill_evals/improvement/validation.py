"""Builds a plan from the training cases, tests its edits on the held-out cases, and commits only those that pass."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.findings import Findings, analyse
from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.errors import UsageError
from skill_evals.improvement.edits import build_edited_files
from skill_evals.improvement.planner import CaseObservation, collect_observations, rank_plan_items
from skill_evals.improvement.proposals import add_edits_from_reply, build_proposal_prompt
from skill_evals.improvement.session import (
    ImprovementSession,
    SuiteSnapshot,
    find_affected_case_ids,
    load_suite_snapshot,
)
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.improvement import EditScope, ImprovementItem, ImprovementPlan, ProposedEdit
from skill_evals.model.runs import SCHEMA_VERSION, ExitStatus, Run
from skill_evals.store.edits import MergeConflictError, apply_file_edits
from skill_evals.text.formatting import format_list

EDIT_SCOPES: tuple[EditScope, ...] = ("target", "evals")
MIN_TEST_CASE_COUNT = 6
"""Fewer cases than this cannot show a statistically significant gain."""
_MIN_TRAINING_CASE_COUNT = 2
_PARTITION_COUNT = 3


class CaseSplit(Struct, frozen=True):
    """The editor sees `training_ids`. Each round is tested on `validation_ids`, and the end result on `test_ids`."""

    training_ids: set[str]
    validation_ids: set[str]
    test_ids: set[str]


class EditAttempt(Struct, frozen=True):
    """The outcome of applying `edits`.

    `findings` is the analysis of the run that tested them. `invalidated_case_ids` are the cases that they broke.
    `conflict_message` is set if they passed, but could not be merged into the user's files.
    """

    edits: list[ProposedEdit]
    is_accepted: bool = msgspec.field(name="kept")
    findings: Findings | None = msgspec.field(name="test", default=None)
    invalidated_case_ids: list[str] = msgspec.field(name="broke", default=[])
    conflict_message: str | None = msgspec.field(name="conflict", default=None)

    @property
    def has_regressed(self) -> bool:
        return self.exit_status is ExitStatus.FAILED

    @property
    def exit_status(self) -> ExitStatus:
        if self.conflict_message:
            return ExitStatus.USAGE
        if self.invalidated_case_ids:
            return ExitStatus.FAILED
        if self.findings:
            return self.findings.exit_status
        return ExitStatus.OK


def _split_train_test(cases: Iterable[Case], failing_ids: Collection[str]) -> CaseSplit:
    """Assign at least `MIN_TEST_CASE_COUNT` and about half of `cases` to the test, or none if there are too few."""
    task_groups = _group_case_ids_by_task(cases, failing_ids)
    task_count = len(task_groups)
    test_count = 0
    if task_count >= MIN_TEST_CASE_COUNT + _MIN_TRAINING_CASE_COUNT:
        test_count = max(MIN_TEST_CASE_COUNT, task_count // 2)
    return _assign_partitions(task_groups, (task_count - test_count, 0, test_count))


def split_train_validation_test(cases: Iterable[Case], failing_ids: Collection[str]) -> CaseSplit:
    """Split `cases` into three nonempty partitions. Raise UsageError if they have fewer than three distinct tasks."""
    task_groups = _group_case_ids_by_task(cases, failing_ids)
    task_count = len(task_groups)
    if task_count < _PARTITION_COUNT:
        raise UsageError(f"--rounds needs at least three distinct cases, and ten to show a gain, got {task_count}")
    if task_count >= MIN_TEST_CASE_COUNT + 2 * _MIN_TRAINING_CASE_COUNT:
        test_count = max(MIN_TEST_CASE_COUNT, task_count * 2 // 5)
    else:
        test_count = task_count // _PARTITION_COUNT
    validation_count = (task_count - test_count) // 2
    training_count = task_count - test_count - validation_count
    return _assign_partitions(task_groups, (training_count, validation_count, test_count))


def collect_current_observations(run: Run, suite: SuiteSnapshot) -> tuple[dict[str, CaseObservation], list[str]]:
    """Return the observations of `run` for the cases that are unchanged in `suite`, and the ids of the other cases.

    Raise UsageError if no observation remains.
    """
    observations = collect_observations(run)
    if not observations:
        detail = run.termination.stop_reason or "run `skill-eval bench`"
        raise UsageError(f"run {run.plan.id} has no check with a verdict: {detail}")
    current_observations = {}
    outdated_ids = []
    for case_id, observation in observations.items():
        if case_id in suite.cases and observation.matches_case(suite.cases[case_id].case):
            current_observations[case_id] = observation
        else:
            outdated_ids.append(case_id)
    if not current_observations:
        raise UsageError(
            f"the cases of run {run.plan.id} have since been changed, moved or removed, "
            f"or have no skill or rules file: {format_list(observations)}. Run `skill-eval bench`"
        )
    return current_observations, outdated_ids


def get_failing_case_ids(observations: Mapping[str, CaseObservation]) -> set[str]:
    """Return the ids of the cases in `observations` that have a failing check."""
    return {case_id for case_id, observation in observations.items() if observation.failure_count}


def build_improvement_plan(
    session: ImprovementSession, limit: int = 10, scopes: Sequence[EditScope] = EDIT_SCOPES
) -> ImprovementPlan:
    """Return a plan with the `limit` highest-ranked items of the source run.

    If `session` has an editor, hold out some cases and request an edit for each item in `scopes`.
    """
    suite = load_suite_snapshot(session.source_run, session.settings)
    observations, outdated_ids = collect_current_observations(session.source_run, suite)
    training_ids: Collection[str] = suite.cases
    if session.editor is not None:
        split = _split_train_test(suite.iter_cases(), get_failing_case_ids(observations))
        training_ids = split.training_ids
    items, omitted_count = rank_plan_items(observations, suite, training_ids, limit)
    plan = ImprovementPlan(
        SCHEMA_VERSION,
        session.source_run.plan.id,
        items,
        omitted_count,
        held_out_case_count=len(suite.cases) - len(training_ids),
        outdated_case_ids=outdated_ids,
    )
    for scope in scopes:
        plan = request_proposals(session, plan, scope, observations, suite)
    return plan


def request_proposals(
    session: ImprovementSession,
    plan: ImprovementPlan,
    scope: EditScope,
    observations: Mapping[str, CaseObservation],
    suite: SuiteSnapshot,
    rejected_edits: Sequence[ProposedEdit] = (),
) -> ImprovementPlan:
    """Return `plan` with the editor's edits for the items in `scope`. Without an editor or an item, make no call."""
    has_items = any(item.scope == scope for item in plan.items)
    if session.editor is None or not has_items:
        return plan
    prompt = build_proposal_prompt(plan, scope, observations, suite, rejected_edits)
    reply = session.call_editor(prompt)
    return add_edits_from_reply(plan, scope, reply, suite)


def apply_improvement_plan(
    session: ImprovementSession, plan: ImprovementPlan, scopes: Sequence[EditScope] = ("target",)
) -> EditAttempt:
    """Test the edits of `plan` in `scopes` in a draft, and apply them unless the test regresses or is incomplete.

    Raise UsageError if `plan` has no such edit, or an invalid one.
    """
    edits = plan.get_edits(*scopes)
    if not edits:
        raise UsageError(f"the plan has no edit for the {' or the '.join(scopes)}")
    original_suite = load_suite_snapshot(session.source_run, session.settings)
    selected_items = [item for item in plan.items if item.edit and item.scope in scopes]
    target_items = [item for item in selected_items if item.scope == "target"]
    evals_items = [item for item in selected_items if item.scope == "evals"]
    target_contents = build_edited_files(target_items, original_suite)
    evals_contents = build_edited_files(evals_items, original_suite)
    # The evals are edited first, so that both versions of the target are graded by the same checks.
    old_suite = session.load_edited_suite(original_suite, evals_contents)
    new_suite = session.load_edited_suite(old_suite, target_contents)
    invalidated_ids = [
        *iter_invalidated_case_ids(original_suite, old_suite, evals_items),
        *iter_invalidated_case_ids(old_suite, new_suite),
    ]
    if invalidated_ids:
        return EditAttempt(edits, is_accepted=False, invalidated_case_ids=invalidated_ids)
    if not target_contents:
        attempt = commit_attempt(session, EditAttempt(edits, is_accepted=True), new_suite)
        if not attempt.is_accepted:
            return attempt
        run = session.rerun_benchmark(new_suite)
        return replace(attempt, findings=analyse(run))
    affected_ids = find_affected_case_ids(old_suite, new_suite)
    leaked_ids = _find_leaked_case_ids(plan, original_suite, old_suite)
    attempt = run_final_test(session, edits, old_suite, new_suite, affected_ids, leaked_ids)
    return commit_attempt(session, attempt, new_suite)


def commit_attempt(session: ImprovementSession, attempt: EditAttempt, suite: SuiteSnapshot) -> EditAttempt:
    """If `attempt` is accepted, merge the edits in `suite` into the user's files, as one step of `--undo`.

    Return `attempt`, which is no longer accepted if the merge has a conflict.
    """
    if not attempt.is_accepted:
        return attempt
    try:
        apply_file_edits(session.store, suite.draft.original_contents, suite.draft.edited_contents)
    except MergeConflictError as error:
        return replace(attempt, is_accepted=False, conflict_message=str(error))
    return attempt


def run_final_test(
    session: ImprovementSession,
    edits: list[ProposedEdit],
    old_suite: SuiteSnapshot,
    new_suite: SuiteSnapshot,
    case_ids: Collection[str],
    leaked_case_ids: Collection[str] = (),
) -> EditAttempt:
    """Compare `new_suite` with `old_suite` on `case_ids`, and decide whether to accept `edits`.

    If `case_ids` is empty, the edits are accepted without a run.
    """
    if not case_ids:
        return EditAttempt(edits, is_accepted=True)
    findings = analyse(session.run_comparison(old_suite, new_suite, case_ids, leaked_case_ids))
    if findings.exit_status is ExitStatus.NO_VERDICT:
        helps_every_agent = all(benchmark.verdict == "helps" for benchmark in findings.benches.values())
        is_accepted = helps_every_agent and not findings.run.termination.stop_reason
    else:
        is_accepted = findings.exit_status is ExitStatus.OK
    return EditAttempt(edits, is_accepted, findings)


def iter_invalidated_case_ids(
    old_suite: SuiteSnapshot, new_suite: SuiteSnapshot, edited_items: Sequence[ImprovementItem] = ()
) -> Iterator[str]:
    """Yield the id of each case of `old_suite` that is missing from `new_suite`, or that lost or changed a check.

    The checks that `edited_items` name may change.
    """
    editable_checks = set()
    for item in edited_items:
        for check_name in item.check_names:
            editable_checks.add((item.case_id, check_name))
    for case_id, variants in old_suite.cases.items():
        if case_id not in new_suite.cases:
            yield case_id
            continue
        new_checks = [_strip_origin(check) for check in new_suite.cases[case_id].case.checks]
        for check in variants.case.checks:
            if (case_id, check.name) not in editable_checks and _strip_origin(check) not in new_checks:
                yield case_id
                break


def _group_case_ids_by_task(cases: Iterable[Case], failing_ids: Collection[str]) -> list[list[str]]:
    """Group the ids of `cases` by task, so that cases with the same task share a partition.

    The groups are sorted by failure, suite and expected trigger, which stratifies the split.
    """

    def get_sort_key(case: Case) -> tuple[bool, str, bool, str]:
        should_trigger = bool(case.trigger and case.trigger.should_trigger)
        return case.id not in failing_ids, case.suite, should_trigger, case.task_digest

    case_ids_by_task: dict[str, list[str]] = {}
    for case in sorted(cases, key=get_sort_key):
        case_ids_by_task.setdefault(case.task_digest, []).append(case.id)
    return list(case_ids_by_task.values())


def _assign_partitions(task_groups: Sequence[list[str]], partition_sizes: tuple[int, int, int]) -> CaseSplit:
    """Assign `task_groups` to the partitions by round-robin, weighted by `partition_sizes`."""
    schedule = []
    for partition_index, size in enumerate(partition_sizes):
        for index in range(size):
            schedule.append((index / size, partition_index))
    schedule.sort()
    partitions: list[set[str]] = [set(), set(), set()]
    for case_ids, (_, partition_index) in zip(task_groups, schedule, strict=True):
        partitions[partition_index].update(case_ids)
    return CaseSplit(*partitions)


def _strip_origin(check: Check) -> Check:
    """Return `check` without its source location, so that a check that only moved compares equal."""
    return replace(check, origin=SourceOrigin(""))


def _find_leaked_case_ids(
    plan: ImprovementPlan, original_suite: SuiteSnapshot, edited_suite: SuiteSnapshot
) -> set[str]:
    """Return the ids of the cases that the editor saw, that share a task with those, or whose evals were edited."""
    training_tasks = set()
    for item in plan.items:
        if item.scope == "target" and item.case_id in original_suite.cases:
            training_tasks.add(original_suite.cases[item.case_id].case.task_digest)
    original_digests = {case.id: (case.task_digest, case.checks_digest) for case in original_suite.iter_cases()}
    leaked_ids = set()
    for case in edited_suite.iter_cases():
        is_edited = (case.task_digest, case.checks_digest) != original_digests.get(case.id)
        if is_edited or case.task_digest in training_tasks:
            leaked_ids.add(case.id)
    return leaked_ids
