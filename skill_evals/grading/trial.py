"""Grading of one trial: every check of a case against one capture."""

from collections.abc import Sequence

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import TEXT_EVIDENCE, Check, CheckContext, CheckRequirements, EvidenceKind
from skill_evals.checks.completeness import require_complete_evidence, require_conclusive_result
from skill_evals.checks.json_extraction import find_json_answers, find_last_json_answer
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.checks.tool_calls import BLOCKED_CALL_NOTE, get_shell_command
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.errors import CheckError, InconclusiveError
from skill_evals.grading.answers import GradedAnswer, GradingOutcome, reconcile_answers
from skill_evals.grading.blocked_connections import apply_blocked_connections, apply_blocked_connections_to_pass
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ToolCall
from skill_evals.model.results import WITH_VARIANT, CheckResult, Status, TrialResult, get_worst_status
from skill_evals.text.formatting import format_list, format_value, truncate_text
from skill_evals.text.patterns import CpuTimeLimit

_TOOL_REFUSED_CAUSE = "a tool call was refused"

_CHECK_EXCEPTIONS = (Exception, SystemExit)
"""A plugin's check can raise anything, and so can a library that receives a value that it cannot handle."""
_MAX_LISTED_REFUSALS = 3
_MAX_REFUSED_INPUT_LENGTH = 100

type _CheckEntry = tuple[int, Check, CheckRequirements]
"""The index of a check in its case, the check, and its requirements."""


class _CaptureGrader:
    """Grades checks against one capture. An exception in a check becomes an ERROR of that check."""

    def __init__(self, case: Case, capture: Capture, exact: bool, deterministic_only: bool) -> None:
        self._case = case
        self._capture = capture
        self._exact = exact
        self._deterministic_only = deterministic_only
        self._time_limit = CpuTimeLimit()

    def grade_checks(self, checks: Sequence[Check]) -> list[GradingOutcome]:
        """Return the outcome of each of `checks`, in the same order."""
        outcomes_by_index: dict[int, GradingOutcome] = {}
        entries_by_turn: dict[int | None, list[_CheckEntry]] = {}
        for index, check in enumerate(checks):
            try:
                requirements = _get_requirements(check)
            except _CHECK_EXCEPTIONS as error:
                outcomes_by_index[index] = _build_error_outcome(check, _describe_exception(check, error))
            else:
                entries_by_turn.setdefault(requirements.turn, []).append((index, check, requirements))
        with self._time_limit:
            for turn, entries in entries_by_turn.items():
                outcomes_by_index |= self._grade_turn(turn, entries)
        return [outcomes_by_index[index] for index in range(len(checks))]

    def _grade_turn(self, turn: int | None, entries: list[_CheckEntry]) -> dict[int, GradingOutcome]:
        """Grade the checks in `entries`, which all apply to `turn`, and return their outcomes by index."""
        if turn or self._case.scenario.turns:
            error_message = self._describe_missing_turns(turn)
            if error_message:
                return {index: _build_error_outcome(check, error_message) for index, check, _ in entries}
        context = CheckContext(self._capture, self._case.files, turn, self._exact)
        outcomes_by_index = {}
        answer_indexes = []
        answer_checks = []
        answer_keys: list[str] = []
        for index, check, requirements in entries:
            if requirements.answer_keys is None or _is_recorded_trigger(check, self._capture):
                outcomes_by_index[index] = self._grade_check(check, context)
            else:
                answer_indexes.append(index)
                answer_checks.append(check)
                answer_keys += requirements.answer_keys
        if answer_checks:
            answer_outcomes = self._grade_answers(answer_checks, set(answer_keys), context)
            for position, index in enumerate(answer_indexes):
                outcomes_by_index[index] = answer_outcomes[position]
        return outcomes_by_index

    def _describe_missing_turns(self, turn: int | None) -> str | None:
        """Return an error message if the capture lacks turns that the checks on `turn` need."""
        recorded_count = self._capture.turn_count
        planned_count = len(self._case.scenario.turns) + 1
        # A plain text capture counts as the reply of the last turn, and a trigger case ends at the first skill use.
        has_ended_early = recorded_count < planned_count and self._capture.has_all_tool_calls and not self._case.trigger
        if has_ended_early or (turn and recorded_count != planned_count):
            return f"the capture of this call has {recorded_count} of the case's {planned_count} turns"
        return None

    def _grade_answers(
        self, checks: Sequence[Check], answer_keys: set[str], context: CheckContext
    ) -> list[GradingOutcome]:
        """Grade `checks` against each JSON answer that `answer_keys` identify, and reconcile the outcomes."""
        try:
            answers = find_json_answers(context.text, answer_keys)
        except CheckError as error:
            return [_build_error_outcome(check, str(error)) for check in checks]
        graded_answers = []
        for answer in answers:
            context.answer = answer
            outcomes = [self._grade_check(check, context) for check in checks]
            if len(answers) == 1 and not answer.is_inline:  # An inline answer may be a quotation from the prompt.
                return outcomes
            if any(outcome.is_error for outcome in outcomes):
                return self._grade_remaining_checks(checks, outcomes, answer_keys, context)
            graded_answers.append(GradedAnswer(answer, outcomes))
        return reconcile_answers(graded_answers, self._case)

    def _grade_remaining_checks(
        self,
        checks: Sequence[Check],
        answer_outcomes: list[GradingOutcome],
        answer_keys: set[str],
        context: CheckContext,
    ) -> list[GradingOutcome]:
        """Keep the errors in `answer_outcomes`, which are for one answer, and grade the other `checks` on all answers.

        A check that exceeded its time limit would do so again for each answer. The other outcomes cannot be kept,
        because the answer may be a draft that the agent corrected later.
        """
        outcomes = list(answer_outcomes)
        indexes = [index for index, outcome in enumerate(outcomes) if not outcome.is_error]
        if indexes:
            new_outcomes = self._grade_answers([checks[index] for index in indexes], answer_keys, context)
            for index, outcome in zip(indexes, new_outcomes, strict=True):
                outcomes[index] = outcome
        return outcomes

    def _grade_check(self, check: Check, context: CheckContext) -> GradingOutcome:
        self._time_limit.restart()
        try:
            result = check.grade(context)
            if not isinstance(result, CheckResult) or not isinstance(result.status, Status):
                raise _create_return_value_error(check, "grade", result, "a CheckResult with a Status")
            if self._capture.turns_with_missing_messages:
                _require_messages(check, result, context)
            if self._capture.steps and result.status is Status.FAIL:
                result = _apply_refusals(check, result, context)
            if result.status is Status.FAIL:
                result = apply_blocked_connections(check, result, context)
            elif result.status is Status.PASS and self._capture.end_command_results:
                result = apply_blocked_connections_to_pass(check, result, context)
            require_conclusive_result(check, result, context)
            if self._deterministic_only and result.status is Status.MANUAL:
                return GradingOutcome(*check.resolve_without_reviewer(result))
        except InconclusiveError as error:
            # The result has no questions, so the judge leaves it alone, and `--deterministic-only` never skips it.
            return GradingOutcome(CheckResult(check.name, Status.MANUAL, f"{check.name}: {error}"))
        except _CHECK_EXCEPTIONS as error:
            return _build_error_outcome(check, _describe_exception(check, error))
        return GradingOutcome(result)


def grade_trial(case: Case, capture: Capture, *, exact: bool = False, deterministic_only: bool = False) -> TrialResult:
    """Grade `capture` against the checks of `case`, as far as that is possible without a judge.

    With `exact`, prose fields must match exactly. With `deterministic_only`, checks that need a reviewer are skipped.
    """
    capture = resolve_suspected_error(case, capture)
    if capture.error:
        return TrialResult(WITH_VARIANT, 1, Status.ERROR, capture.error, (), capture)
    if not _has_response(case, capture):
        return TrialResult(WITH_VARIANT, 1, Status.ERROR, "the agent gave no answer", (), capture)
    grader = _CaptureGrader(case, capture, exact, deterministic_only)
    results = []
    skipped_checks: list[str] = []
    for outcome in grader.grade_checks(case.checks):
        if outcome.result is not None:
            results.append(outcome.result)
        skipped_checks += outcome.skipped_checks
    return build_trial_result(capture, results, tuple(skipped_checks))


def resolve_suspected_error(case: Case, capture: Capture) -> Capture:
    """Return `capture` without its suspected error if the checks of `case` show that the reply is an answer.

    A reply that only resembles an error message is an answer if it satisfies a check that requires specific content.
    """
    if not capture.is_suspected_error:
        return capture
    suspected_turns = capture.suspected_error_turns or (capture.turn_count,)
    if all(_is_answer(case, capture, turn) for turn in suspected_turns):
        return capture.with_error_cleared()
    return capture


def build_trial_result(
    capture: Capture, check_results: Sequence[CheckResult], skipped_checks: tuple[str, ...] = ()
) -> TrialResult:
    """Return a trial that has the worst status among `check_results`, and the messages that explain that status."""
    status = get_worst_status({result.status for result in check_results})
    if status is Status.PASS:
        message = ""
    elif check_results:
        messages = [result.message for result in check_results if result.status in (status, Status.ERROR)]
        message = "\n".join(dict.fromkeys(messages))
    elif skipped_checks:
        message = "every check needs a reviewer"
    else:
        message = "the case has no checks to grade"
    return TrialResult(WITH_VARIANT, 1, status, message, tuple(check_results), capture, skipped_checks=skipped_checks)


def _has_response(case: Case, capture: Capture) -> bool:
    """Return whether `capture` has visible text or, if `case` is a trigger case, a skill use."""
    if extract_visible_text(capture.text).strip():
        return True
    return case.trigger is not None and bool(capture.skills)


def _is_answer(case: Case, capture: Capture, turn: int) -> bool:
    """Return whether the reply in `turn` is an answer. Only the checks that apply to that turn can show it."""
    last_turn = capture.turn_count
    content_checks = []
    answer_keys = set()
    for check in case.checks:
        try:
            requirements = _get_requirements(check)
        except _CHECK_EXCEPTIONS:  # This check shows nothing about the reply. `grade_checks` reports the exception.
            continue
        if requirements.requires_content and (requirements.turn or last_turn) == turn:
            content_checks.append(check)
            if requirements.answer_key:
                answer_keys.add(requirements.answer_key)
    grader = _CaptureGrader(case, capture, exact=False, deterministic_only=False)
    for check, outcome in zip(content_checks, grader.grade_checks(content_checks), strict=True):
        if outcome.result is not None and check.has_required_content(outcome.result):
            return True
    return turn == last_turn and _has_only_answer_keys(capture, answer_keys)


def _has_only_answer_keys(capture: Capture, answer_keys: set[str]) -> bool:
    """Return whether the reply in `capture` is a JSON object with no keys other than `answer_keys`.

    If a case checks the field `error`, an object with another value in that field is a wrong answer, not an error.
    """
    # A specific failure, such as a rate limit or an expired login, was recognized by its text and remains an error.
    if capture.failure_kind is not FailureKind.OTHER or not answer_keys:
        return False
    try:
        answer = find_last_json_answer(extract_visible_text(capture.text), answer_keys)
    except CheckError:
        return False
    return isinstance(answer.value, dict) and answer.value.keys() <= answer_keys


def _get_requirements(check: Check) -> CheckRequirements:
    """Return the requirements of `check`. Raise CheckError if a plugin's check returns anything else."""
    requirements = check.get_requirements()
    if not isinstance(requirements, CheckRequirements):
        raise _create_return_value_error(check, "get_requirements", requirements, "a CheckRequirements")
    return requirements


def _is_recorded_trigger(check: Check, capture: Capture) -> bool:
    """Return whether `check` is a trigger that is read from the skill uses in `capture` instead of the reply's JSON."""
    return capture.skills is not None and isinstance(check, TriggerCheck)


def _require_messages(check: Check, result: CheckResult, context: CheckContext) -> None:
    """Raise CheckError if a message that is missing from `context` could change the `result` of `check`."""
    if _is_recorded_trigger(check, context.evidence):
        return
    requirements = check.get_requirements()
    reads_text = EvidenceKind.TEXT in requirements.evidence or requirements.answer_keys is not None
    if reads_text and result.status is not Status.ERROR and not check.has_conclusive_match(result):
        require_complete_evidence(EvidenceKind.TEXT, requirements, context)


def _apply_refusals(check: Check, failure: CheckResult, context: CheckContext) -> CheckResult:
    """Convert `failure` to an ERROR if a refused tool call can explain it: the agent was not shown to be wrong."""
    refused_calls = context.filter_through_turn(context.evidence.refused_tool_calls)
    if not refused_calls or check.get_requirements().evidence == TEXT_EVIDENCE or check.has_forbidden_action(context):
        return failure
    refusals = format_list(map(_format_tool_call, refused_calls), _MAX_LISTED_REFUSALS)
    remedy = ". If you trust the case, pass --allow-exec" if BLOCKED_CALL_NOTE in context.evidence.notes else ""
    message = f"{check.name}: cannot tell, as the agent was refused {refusals}{remedy}\n{failure.message}"
    return replace(failure, status=Status.ERROR, message=message, cause=_TOOL_REFUSED_CAUSE)


def _format_tool_call(call: ToolCall) -> str:
    call_input = get_shell_command(call) or call.input
    return f"{call.name} {format_value(call_input, _MAX_REFUSED_INPUT_LENGTH)}"


def _build_error_outcome(check: Check, reason: str) -> GradingOutcome:
    return GradingOutcome(CheckResult(check.name, Status.ERROR, f"{check.name}: {reason}"))


def _describe_exception(check: Check, error: BaseException) -> str:
    """Return the message of a CheckError, or for an unexpected `error` its representation and the type of `check`."""
    if isinstance(error, CheckError):
        return str(error)
    return f"check type `{_get_check_type(check)}` raised {truncate_text(repr(error))}"


def _create_return_value_error(check: Check, method_name: str, actual: object, expected: str) -> CheckError:
    return CheckError(
        f"check type `{_get_check_type(check)}` returned {truncate_text(repr(actual))} from {method_name}(), "
        f"expected {expected}"
    )


def _get_check_type(check: Check) -> str:
    """Return the `type` that selects `check` in a file, or its class name if it has none."""
    return getattr(check, "type", type(check).__name__)
