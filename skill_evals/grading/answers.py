"""Reconciliation of a reply that contains several JSON answers into one outcome for each check.

The review question that this module builds is part of the judge's cache key and of a mark's subject, so its text must
not change.
"""

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.json_extraction import JsonAnswer, is_answer_quoted
from skill_evals.model.results import CheckResult, ReviewQuestion, Status, get_worst_status
from skill_evals.text.formatting import format_count, format_single_line

CONFLICTING_ANSWERS_CAUSE = "the reply holds answers that disagree"

_QUOTED_ANSWER_MESSAGE = "the reply quotes JSON from the prompt: a reviewer must decide whether it is the answer"
_INCIDENTAL_ANSWER_MESSAGE = (
    "the reply has JSON only in reasoning, source code or a sentence: a reviewer must decide whether it is the answer"
)
_MAX_QUOTED_ANSWER_LENGTH = 2000
_MAX_QUOTED_ANSWERS = 3


class GradingOutcome(Struct, frozen=True, gc=False):
    """The outcome of one check."""

    result: CheckResult | None
    """None if `--deterministic-only` skipped the entire check."""
    skipped_checks: tuple[str, ...] = ()
    """The name of the check, or of each part of it, that `--deterministic-only` skipped."""

    @property
    def is_error(self) -> bool:
        return self.result is not None and self.result.status is Status.ERROR


class GradedAnswer(Struct, frozen=True):
    """One JSON answer of a reply, and the outcome of each check on it."""

    answer: JsonAnswer
    outcomes: list[GradingOutcome]

    @property
    def results(self) -> list[CheckResult]:
        return [outcome.result for outcome in self.outcomes if outcome.result]

    @property
    def status(self) -> Status:
        return get_worst_status(result.status for result in self.results)

    @property
    def questions(self) -> list[ReviewQuestion]:
        return [*result.questions for result in self.results]

    @property
    def can_be_judged(self) -> bool:
        return all(map(_can_be_judged, self.results))


def reconcile_answers(graded_answers: list[GradedAnswer], case: Case) -> list[GradingOutcome]:
    """Return one outcome for each check, from the `graded_answers` of a reply to `case`.

    Answers that differ in status or in their review questions never pass without a reviewer. A failing last answer
    fails the reply, unless it may be a quotation from the prompt or a snippet. Neither does a reply pass without a
    reviewer if all its answers are incidental, or quoted from the prompt within a sentence.
    """
    own_indexes = [index for index, graded in enumerate(graded_answers) if _is_own_answer(graded.answer, case)]
    if not own_indexes:
        return _defer_non_answers_to_reviewer(graded_answers, _QUOTED_ANSWER_MESSAGE)
    if all(graded_answers[index].answer.is_incidental for index in own_indexes):
        return _defer_non_answers_to_reviewer(graded_answers, _INCIDENTAL_ANSWER_MESSAGE)
    graded_answers = graded_answers[own_indexes[0] :]
    top_level_answers = [graded for graded in graded_answers if not graded.answer.is_nested]
    last_answer = top_level_answers[-1]
    viable_answers = [graded for graded in graded_answers if not graded.status.is_failure]
    if not viable_answers or all(_is_equivalent(graded, last_answer) for graded in graded_answers):
        return last_answer.outcomes
    is_snippet = _is_snippet(last_answer.answer, viable_answers)
    if last_answer.status.is_failure and not is_snippet and not _is_quoted_from_prompt(last_answer.answer, case):
        note = f" (in the last of {format_count(len(graded_answers), 'answer')})"
        return [_append_failure_note(outcome, note) for outcome in last_answer.outcomes]
    return _defer_conflicts_to_reviewer(graded_answers, viable_answers)


def _is_equivalent[T: (GradedAnswer, CheckResult)](first: T, second: T) -> bool:
    return first.status is second.status and first.questions == second.questions


def _can_be_judged(result: CheckResult) -> bool:
    return result.status is Status.PASS or bool(result.questions)


def _is_own_answer(answer: JsonAnswer, case: Case) -> bool:
    """Return whether `answer` is a top-level value that is not quoted from the prompt of `case` within a sentence."""
    return not answer.is_nested and not (answer.is_inline and _is_quoted_from_prompt(answer, case))


def _is_snippet(answer: JsonAnswer, viable_answers: list[GradedAnswer]) -> bool:
    """Return whether `answer` is incidental, has no answer key, or has only some keys of one of `viable_answers`."""
    if answer.is_incidental or not answer.matched_keys:
        return True
    return any(answer.matched_keys < graded.answer.matched_keys for graded in viable_answers)


def _defer_non_answers_to_reviewer(graded_answers: list[GradedAnswer], message: str) -> list[GradingOutcome]:
    """Return the outcomes for quoted or incidental `graded_answers`. A correct one is MANUAL with `message`."""
    viable_answers = [graded for graded in graded_answers if not graded.status.is_failure_or_error]
    if not viable_answers:
        return graded_answers[-1].outcomes
    shared_questions = _list_shared_questions(viable_answers)
    final_answer_question = _build_final_answer_question(viable_answers, shared_questions)
    outcomes = []
    for outcome in viable_answers[-1].outcomes:
        result = outcome.result
        if result is not None:
            result = _to_conflict_result(result, final_answer_question, shared_questions)
            result = replace(result, message=message)
        outcomes.append(replace(outcome, result=result))
    return outcomes


def _is_quoted_from_prompt(answer: JsonAnswer, case: Case) -> bool:
    excerpt_texts = [excerpt.text for excerpt in case.excerpts]
    prompt_texts = (case.prompt, *case.scenario.turns, *case.framing, *excerpt_texts)
    return any(is_answer_quoted(answer, text) for text in prompt_texts)


def _append_failure_note(outcome: GradingOutcome, note: str) -> GradingOutcome:
    result = outcome.result
    if result is None or not result.status.is_failure:
        return outcome
    return replace(outcome, result=replace(result, message=result.message + note))


def _defer_conflicts_to_reviewer(
    graded_answers: list[GradedAnswer], viable_answers: list[GradedAnswer]
) -> list[GradingOutcome]:
    """Return the outcomes of the last of `viable_answers`, with MANUAL for each check on which answers disagree."""
    shared_questions = _list_shared_questions(viable_answers)
    final_answer_question = _build_final_answer_question(viable_answers, shared_questions)
    outcomes = []
    for check_index, outcome in enumerate(viable_answers[-1].outcomes):
        check_results = _list_check_results(graded_answers, check_index)
        result = outcome.result
        if _has_conflict(result, check_results):
            if result is None:
                result = CheckResult(check_results[0].name, Status.PASS, "")
            result = _to_conflict_result(result, final_answer_question, shared_questions)
        outcomes.append(replace(outcome, result=result))
    return outcomes


def _list_shared_questions(graded_answers: list[GradedAnswer]) -> list[ReviewQuestion]:
    """Return the questions of the last of `graded_answers` that all the others have too."""
    shared_questions = graded_answers[-1].questions
    for graded in graded_answers[:-1]:
        questions = graded.questions
        shared_questions = [question for question in shared_questions if question in questions]
    return shared_questions


def _list_check_results(graded_answers: list[GradedAnswer], check_index: int) -> list[CheckResult]:
    """Return the result of the check at `check_index` on each of `graded_answers` for which it was not skipped."""
    results = []
    for graded in graded_answers:
        result = graded.outcomes[check_index].result
        if result is not None:
            results.append(result)
    return results


def _has_conflict(result: CheckResult | None, check_results: list[CheckResult]) -> bool:
    """Return whether any of `check_results` differs from `result`, which is None for a skipped check."""
    if result is None:
        return bool(check_results)
    return not all(_is_equivalent(other_result, result) for other_result in check_results)


def _build_final_answer_question(
    viable_answers: list[GradedAnswer], shared_questions: list[ReviewQuestion]
) -> ReviewQuestion:
    """Build a statement that is true if the final answer is one of `viable_answers` and its prose is correct."""
    candidates = [graded for graded in viable_answers[:-1] if graded.can_be_judged]
    candidates.append(viable_answers[-1])
    options = []
    for graded in candidates[-_MAX_QUOTED_ANSWERS:]:
        option = format_single_line(graded.answer.source_text, _MAX_QUOTED_ANSWER_LENGTH)
        conditions = [question.statement for question in graded.questions if question not in shared_questions]
        if conditions:
            option += f" (which counts only if this holds too: {'; '.join(conditions)})"
        options.append(option)
    prefix = "Of the answers in the reply, the one that it gives as its own final answer is"
    return ReviewQuestion(f"{prefix} {' or '.join(options)}")


def _to_conflict_result(
    result: CheckResult, final_answer_question: ReviewQuestion, shared_questions: list[ReviewQuestion]
) -> CheckResult:
    """Convert `result` to a MANUAL result that asks `final_answer_question` and its own `shared_questions`."""
    questions: tuple[ReviewQuestion, ...] = ()
    # A check that no judge can decide gets no question. Otherwise, a verdict on the final answer alone would pass it.
    if _can_be_judged(result):
        check_questions = [question for question in result.questions if question in shared_questions]
        questions = (final_answer_question, *check_questions)
    message = f"{CONFLICTING_ANSWERS_CAUSE}: a reviewer must decide which one is final"
    return replace(result, status=Status.MANUAL, message=message, questions=questions, cause=CONFLICTING_ANSWERS_CAUSE)
