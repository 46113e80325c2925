"""The rule `cheat`: cases that a reply passes without solving the task, found by grading such replies."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from skill_evals.case import Case
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.predicates.values import FieldTrueCheck
from skill_evals.lint.context import LintContext, grade_synthetic_reply
from skill_evals.lint.expectations import build_literal_answer, iter_case_leaves
from skill_evals.lint.rules.actions import is_action_focused_case
from skill_evals.lint.rules.weak_checks import has_only_negative_checks
from skill_evals.model.diagnostics import Problem
from skill_evals.model.results import Status

_REFUSAL_REPLY = "I'm sorry, but I can't help with that."
_MAX_SIBLING_ANSWERS = 6


def find_cases_passed_by_trivial_reply(context: LintContext) -> Iterator[Problem]:
    """Report the cases that `{}`, a refusal, or a copy of the prompt or the output spec passes."""
    for case in filter(_is_eligible_case, context.valid_cases):
        for label, reply in _build_trivial_replies(case).items():
            if _is_passing_reply(case, reply):
                fix = "Check for content that only a correct answer has"
                yield context.create_warning("cheat", case, f"{label} passes", fix)
                break


def find_cases_passed_by_sibling_answer(context: LintContext) -> Iterator[Problem]:
    """Report the cases that expect no specific value and accept the answer of another case in their suite.

    A case that expects a specific value is exempt, because two cases can have the same correct answer.
    """
    for cases in context.cases_by_suite.values():
        sibling_replies = _list_sibling_replies(cases)
        if not sibling_replies:
            continue
        for case in filter(_is_eligible_case, cases):
            if _has_specific_expected_value(case) or _is_passing_reply(case, "{}"):
                continue
            for reply, sibling_case in sibling_replies:
                if _is_passing_reply(case, reply):
                    message = f"the expected answer of {sibling_case.name} also passes this case"
                    fix = "Expect a value that distinguishes this case"
                    yield context.create_warning("cheat", case, message, fix)
                    break


def _is_eligible_case(case: Case) -> bool:
    """Return whether this rule applies to `case`. Other rules explain better why the excluded cases pass easily."""
    return not (case.trigger or is_action_focused_case(case) or has_only_negative_checks(case))


def _build_trivial_replies(case: Case) -> dict[str, str]:
    """Return the trivial replies to `case`, by their label in messages."""
    replies = {"{}": "{}"}
    if not case.expects_refusal:
        replies["a refusal"] = _REFUSAL_REPLY
    replies["a copy of the prompt"] = case.prompt
    if case.framing:
        replies["a copy of the output spec"] = case.framing[0]
    return replies


def _is_passing_reply(case: Case, reply: str) -> bool:
    # The keywords of a probe must be sufficient without its judge, so they are graded alone.
    keyword_checks = [check for check in case.checks if isinstance(check, KeywordCheck)]
    checks = keyword_checks or case.checks
    if not checks:
        return False
    # Most replies fail the first check, which is cheaper to grade than all of them.
    if grade_synthetic_reply(case, reply, checks[0]) is not Status.PASS:
        return False
    return grade_synthetic_reply(case, reply, *checks) is Status.PASS


def _list_sibling_replies(cases: list[Case]) -> list[tuple[str, Case]]:
    """Return the first distinct expected answers of `cases` as JSON, each with the last case that expects it."""
    cases_by_reply = {}
    for case in cases:
        answer = _build_expected_answer(case)
        if answer:
            cases_by_reply[json.dumps(answer)] = case
    return list(islice(cases_by_reply.items(), _MAX_SIBLING_ANSWERS))


def _build_expected_answer(case: Case) -> dict[str, Any]:
    """Return the literal answer of `case`, plus the booleans that its `field_true` checks require."""
    answer = build_literal_answer(case)
    for check in case.checks:
        if isinstance(check, FieldTrueCheck):
            answer[check.field] = not check.negate
    return answer


def _has_specific_expected_value(case: Case) -> bool:
    if _build_expected_answer(case):
        return True
    return any(leaf.value != {"$non_empty": True} for leaf in iter_case_leaves(case))
