"""The check on one key of `expected`."""

import json
from functools import lru_cache
from typing import Any, override

from skill_evals.checks.base import Check, CheckContext, CheckRequirements
from skill_evals.checks.comparison import ValueComparer, ValueDifference
from skill_evals.checks.differences import compute_leaf_statuses, describe_differences, to_field_differences
from skill_evals.checks.matchers import is_matcher, is_prose_matcher, requires_specific_content
from skill_evals.checks.predicates.base import MissingValueError, require_answer_object
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.results import CheckResult, ReviewQuestion, Status
from skill_evals.text.field_paths import MISSING
from skill_evals.text.formatting import format_key_path, format_list, format_value, normalize_unicode, truncate_text

DEFAULT_PROSE_FIELDS = frozenset(
    {
        "rationale",
        "reason",
        "reasons",
        "drop_reason",
        "blockers",
        "notes",
        "summary",
        "explanation",
        "details",
        "description",
    }
)

PLACEHOLDER_PREFIX = "<fill in:"
"""The start of an expected value that `init` wrote and the author has not replaced yet."""

_MAX_FORMATTED_CHARACTERS = 20_000


class FieldCheck(Check, frozen=True, kw_only=True):
    """The answer's field `name` must equal `expected`, or satisfy the matchers in it."""

    digest_name = "FieldCheck"
    expected: Any
    prose_fields: frozenset[str] = frozenset()
    unordered_fields: frozenset[str] = frozenset()

    @property
    def is_placeholder(self) -> bool:
        return isinstance(self.expected, str) and self.expected.startswith(PLACEHOLDER_PREFIX)

    @property
    def is_claim(self) -> bool:
        """Whether the key may be a statement about the reply instead of a field in it."""
        return self.name.startswith(("has_", "mention_")) and not is_matcher(self.expected)

    @override
    def get_requirements(self) -> CheckRequirements:
        requires_content = not is_matcher(self.expected) or requires_specific_content(self.expected)
        return _get_field_requirements(self.name, requires_content)

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        if self.is_placeholder:
            message = f"{self.name}: fill in its value in {self.origin.file}"
            return CheckResult(self.name, Status.MANUAL, message, expected=self.expected)
        answer = context.answer.value
        actual = answer.get(normalize_unicode(self.name), MISSING) if isinstance(answer, dict) else MISSING
        if actual is MISSING:
            if self.is_claim:
                message = f"{self.name}: not a field of the answer, and no predicate defines it"
                return CheckResult(self.name, Status.MANUAL, message, expected=format_value(self.expected))
            try:
                require_answer_object(context)
            except MissingValueError as error:
                expected_json = _format_json(self.expected)
                return CheckResult(self.name, Status.FAIL, error.message, expected_json, cause=error.cause)
        elif actual == self.expected and _is_identical_json(self.expected, actual):
            return self.build_pass_result()
        prose_fields = frozenset() if context.requires_exact_match else self.prose_fields
        return self._compare_value(actual, ValueComparer(prose_fields, self.unordered_fields))

    @override
    def resolve_without_reviewer(self, result: CheckResult) -> tuple[CheckResult | None, tuple[str, ...]]:
        if result.differences and _has_non_prose_value(self.expected, (self.name,), ValueComparer(self.prose_fields)):
            return self.build_pass_result(), tuple(difference.path for difference in result.differences)
        return None, (self.name,)

    @override
    def describe(self) -> str:
        return json.dumps(self.expected, ensure_ascii=False)

    def _compare_value(self, actual: Any, comparer: ValueComparer) -> CheckResult:
        """Return PASS if `actual` has no difference, MANUAL if only its prose differs, and FAIL otherwise."""
        differences = list(comparer.iter_differences(self.expected, actual, (self.name,)))
        if not differences:
            return self.build_pass_result()
        expected_json = _format_json(self.expected)
        actual_json = None if actual is MISSING else _format_json(actual)
        failures = [difference for difference in differences if not difference.is_prose_mismatch]
        questions: tuple[ReviewQuestion, ...] = ()
        if failures:
            message = describe_differences(self.name, self.expected, actual, failures, comparer)
        else:
            paths = [format_key_path(difference.key_path) for difference in differences]
            message = f"{format_list(paths)}: worded differently"
            # A matcher without `$like` has no reference wording for a judge to compare with.
            if not any(is_matcher(difference.expected) for difference in differences):
                questions = tuple(map(_build_review_question, differences))
        return CheckResult(
            self.name,
            Status.FAIL if failures else Status.MANUAL,
            message,
            expected_json,
            actual_json,
            questions,
            differences=to_field_differences(failures or differences, comparer),
            leaf_statuses=compute_leaf_statuses(self.name, self.expected, actual, comparer),
        )


@lru_cache(maxsize=4096)
def _get_field_requirements(name: str, requires_content: bool) -> CheckRequirements:
    """Return the requirements of a check on the field `name`. Cached, because a suite repeats its fields."""
    key = normalize_unicode(name)
    return CheckRequirements(answer_key=key, answer_keys=(key,), requires_content=requires_content)


def _is_identical_json(expected: Any, actual: Any) -> bool:
    """Return whether `expected` and `actual`, which are equal in Python, need no full comparison.

    Python also treats `1` and `True` as equal. A copy of a matcher does not satisfy that matcher.
    """
    if isinstance(expected, str):
        return True
    expected_repr = repr(expected)
    return "$" not in expected_repr and expected_repr == repr(actual)


def _has_non_prose_value(expected: Any, key_path: KeyPath, comparer: ValueComparer) -> bool:
    """Return whether anything in `expected` remains to be checked when its prose is skipped."""
    if comparer.is_prose(expected, key_path) or is_prose_matcher(expected):
        return False
    if not isinstance(expected, dict) or is_matcher(expected):
        return True
    return any(_has_non_prose_value(member, (*key_path, key), comparer) for key, member in expected.items())


def _format_json(value: Any) -> str:
    """Return `value` as indented JSON of bounded length."""
    indent = 2 if isinstance(value, list | dict) else None
    return truncate_text(json.dumps(value, indent=indent, ensure_ascii=False), _MAX_FORMATTED_CHARACTERS)


def _build_review_question(difference: ValueDifference) -> ReviewQuestion:
    """Return the question that decides a prose `difference`. Its text is part of a mark's subject."""
    path = format_key_path(difference.key_path)
    expected = json.dumps(difference.expected, ensure_ascii=False)
    actual = json.dumps(difference.actual, ensure_ascii=False)
    order_note = ", in any order" if difference.is_unordered else ""
    return ReviewQuestion(f"The reply's {path}, {actual}, says in substance the same as {expected}{order_note}")
