"""Grading of replies that were saved earlier, by `--save-outputs` or by another program."""

import os
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from skill_evals.agents.error_detection import detect_error_reply
from skill_evals.agents.output import parse_saved_output
from skill_evals.case import Case
from skill_evals.checks.base import EvidenceKind
from skill_evals.errors import UsageError
from skill_evals.grading.aggregation import VotingRule, aggregate_trials
from skill_evals.grading.baseline import BaselineClassifier
from skill_evals.model import limits
from skill_evals.model.episodes import Capture
from skill_evals.model.results import TrialResult
from skill_evals.model.runs import Run
from skill_evals.pipeline.job import RunJob
from skill_evals.pipeline.runner import add_missing_cases, load_baseline_run
from skill_evals.pipeline.scheduler import GatherRequest, Task
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.pipeline.session import CaseAssignment, RunSession, build_run_plan
from skill_evals.store import outputs
from skill_evals.text.formatting import format_count, format_list

_STDIN_PATH = "-"
_MAX_LISTED_FILES = 10


class _SingleOutputSource:
    """One reply, in a file or on standard input."""

    notices: tuple[str, ...] = ()

    def __init__(self, path: str) -> None:
        self._path = path

    def iter_replies(self, case: Case) -> Iterator[Capture | str]:
        """Yield the reply, as that of `case`."""
        # The file may be a pipe, whose size is unknown, so one extra byte is read to detect an oversized reply.
        read_size = limits.MAX_REPLY_BYTES + 1
        task_digest = _get_required_task_digest(case)
        if self._path == _STDIN_PATH:
            yield outputs.decode_saved_output(sys.stdin.buffer.read(read_size), None, case.files, task_digest)
        else:
            with open(self._path, "rb") as file:
                yield outputs.decode_saved_output(file.read(read_size), self._path, case.files, task_digest)


class _DirectoryOutputSource:
    """A directory with one file for each reply."""

    def __init__(self, directory: str, selection_result: SelectionResult) -> None:
        self._directory = directory
        # Cases that a filter excluded are matched too. Otherwise their files could be attributed to other cases.
        case_ids = (case.id for case in selection_result.discovered_cases)
        self._matches = outputs.match_output_files(Path(directory), case_ids)
        self._ambiguous_paths_by_case_id: dict[str, str] = {}
        for path, candidate_ids in self._matches.ambiguous_files.items():
            for case_id in candidate_ids:
                self._ambiguous_paths_by_case_id[case_id] = path

    @property
    def notices(self) -> list[str]:
        """The warnings about files that do not match exactly one case."""
        notices = []
        if self._matches.unmatched_files:
            file_list = format_list(self._matches.unmatched_files, _MAX_LISTED_FILES)
            notices.append(f"Outputs that match no case: {file_list}")
        if self._matches.ambiguous_files:
            file_list = format_list(self._matches.ambiguous_files, _MAX_LISTED_FILES)
            notices.append(f"Outputs that match several cases: {file_list}")
        return notices

    def iter_replies(self, case: Case) -> Iterator[Capture | str]:
        """Yield the replies of `case` by repeat number, or one error capture if they are missing or conflict."""
        numbered_paths = sorted(self._matches.files_by_case_id.get(case.id, ()))
        if not numbered_paths:
            yield outputs.create_error_capture(self._explain_missing_output(case))
            return
        paths = [path for _, path in numbered_paths]
        repeat_numbers = {repeat_number for repeat_number, _ in numbered_paths}
        if len(repeat_numbers) < len(paths):
            yield outputs.create_error_capture(f"several files match the same trial of this case: {format_list(paths)}")
            return
        for path in paths:
            yield outputs.read_saved_output(path, case.files, _get_required_task_digest(case))

    def _explain_missing_output(self, case: Case) -> str:
        ambiguous_path = self._ambiguous_paths_by_case_id.get(case.id)
        if ambiguous_path:
            candidate_list = format_list(self._matches.ambiguous_files[ambiguous_path])
            return f"{ambiguous_path} could belong to {candidate_list}. Move it to a directory named after its suite"
        expected_path = f"{outputs.to_output_file_stem(case.id)}.txt"
        agent_directories = self._subdirectories_by_unmatched_path.get(expected_path)
        if agent_directories:
            directory_list = format_list(sorted(agent_directories))
            return f"{self._directory} has a directory for each agent. Grade one of them: {directory_list}"
        return f"no captured output in {self._directory}: expected a file such as {case.name}.txt"

    @cached_property
    def _subdirectories_by_unmatched_path(self) -> dict[str, list[str]]:
        """The top-level subdirectories that contain an unmatched file, by the file's path within them."""
        subdirectories: dict[str, list[str]] = {}
        for path in self._matches.unmatched_files:
            relative_path = Path(path).relative_to(self._directory).as_posix()
            subdirectory_name, _, nested_path = relative_path.partition("/")
            subdirectory = os.path.join(self._directory, subdirectory_name)
            subdirectories.setdefault(nested_path, []).append(subdirectory)
        return subdirectories


def grade_saved_outputs(job: RunJob, outputs_path: str) -> Run:
    """Grade the cases of `job` on the replies at `outputs_path`, and store the run.

    `outputs_path` is a directory, a file, or "-" for standard input. Raise UsageError if it does not exist, or if
    it is a single reply and several cases are selected.
    """
    # Saving outputs would first delete the files that are to be graded.
    job = replace(job, settings=replace(job.settings, save_outputs=None))
    source = _open_output_source(outputs_path, job.selection_result)
    plan = build_run_plan(job.selection_result, job.settings, "grade")
    plan = replace(plan, options=plan.options | {"outputs": outputs_path})
    baseline_run = load_baseline_run(job)
    plan = add_missing_cases(plan, job, baseline_run)
    with RunSession(job, plan) as session:
        for notice in source.notices:
            job.listener.notice(notice)
        baseline = BaselineClassifier(baseline_run, session.plan) if baseline_run else None
        assignments_by_agent = session.assign_cases(job.selection_result.cases)

        def grade_assignments(agent_name: str) -> Task[None]:
            yield GatherRequest(
                _grade_case(session, assignment, source.iter_replies(assignment.case), baseline)
                for assignment in assignments_by_agent[agent_name]
            )

        session.execute(grade_assignments)
    return session.run


def _get_required_task_digest(case: Case) -> str | None:
    """Return the task digest that a saved capture of `case` must have, or None if no check reads its actions."""
    action_evidence = case.required_evidence - {EvidenceKind.TEXT, EvidenceKind.USAGE}
    return case.task_digest if action_evidence else None


def _open_output_source(path: str, selection_result: SelectionResult) -> _SingleOutputSource | _DirectoryOutputSource:
    if path != _STDIN_PATH:
        if not os.path.exists(path):
            raise UsageError(f"--outputs {path}: no such file or directory")
        if os.path.isdir(path):
            return _DirectoryOutputSource(path, selection_result)
    case_count = len(selection_result.cases)
    if case_count > 1:
        raise UsageError(f"--outputs {path} is one reply, but {format_count(case_count, 'case')} are selected")
    return _SingleOutputSource(path)


def _grade_case(
    session: RunSession,
    assignment: CaseAssignment,
    replies: Iterator[Capture | str],
    baseline: BaselineClassifier | None,
) -> Task[None]:
    """Grade each of `replies` as one trial of `assignment`, and publish the result of the case."""
    settings = session.settings
    case = assignment.case
    trials: list[TrialResult] = []
    for repeat_number, reply in enumerate(replies, 1):
        capture = _to_capture(reply, settings.agent)
        trial = yield from session.trial_runner.grade_saved_capture(case, repeat_number, capture)
        trials.append(trial)

    voting_rule = None
    if settings.min_passes:
        planned_trial_count = max(settings.repeat or 1, len(trials))
        voting_rule = VotingRule(settings.min_passes, planned_trial_count)
        if voting_rule.count_additional_trials(trials):
            error_capture = outputs.create_error_capture(
                f"--min-passes {settings.min_passes} cannot be decided from {format_count(len(trials), 'output')}"
            )
            trial = yield from session.trial_runner.grade_saved_capture(case, len(trials) + 1, error_capture)
            trials.append(trial)

    result = aggregate_trials(case, trials, voting_rule)
    if baseline:
        result = baseline.annotate_result(result)
    session.publish_result(assignment, result)


def _to_capture(reply: Capture | str, adapter_name: str | None) -> Capture:
    """Convert `reply`, which is raw output or a saved capture, to the capture to grade.

    Error detection runs again on a saved plain-text reply. The checks of the original run accepted it as an answer
    even if it resembled an error message, but the current checks may be different.
    """
    if isinstance(reply, str):
        return parse_saved_output(reply, adapter_name)
    is_structured_output = reply.has_all_tool_calls or reply.tokens or reply.model
    if reply.error or is_structured_output:
        return reply
    return detect_error_reply(reply)
