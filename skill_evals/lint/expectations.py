"""Extraction of the individual expected values, search strings and patterns from the checks of a case."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.comparison import ValueComparer
from skill_evals.checks.fields import FieldCheck
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.matchers import is_empty_value, is_matcher, unescape_answer_key
from skill_evals.checks.predicates.commands import CommandRanCheck
from skill_evals.checks.predicates.end_commands import EndCommandCheck
from skill_evals.checks.predicates.text import RegexCheck, SubstringPredicate
from skill_evals.checks.predicates.tools import ToolCalledCheck
from skill_evals.model.diagnostics import KeyPath, SourceOrigin
from skill_evals.text.strict_json import iter_json_members, iter_json_values


class ExpectedLeaf(Struct, frozen=True):
    """An expected value that is compared as a unit: a scalar, an empty container, a matcher or prose.

    A matcher is an object such as `{"$contains": "x"}`. Prose is free text under one of the check's `prose_fields`.
    """

    check: FieldCheck
    key_path: KeyPath
    """The path from the root of the answer to the value. It starts with the name of `check`."""
    value: Any

    @property
    def origin(self) -> SourceOrigin:
        """The location of the value in the file that declares it."""
        return SourceOrigin(self.check.origin.file, (*self.check.origin.key_path, *self.key_path[1:]))

    @property
    def answer_keys(self) -> tuple[str, ...]:
        """The unescaped keys of `key_path`, without list indexes."""
        return tuple(unescape_answer_key(key) for key in self.key_path if isinstance(key, str))

    @property
    def is_matcher(self) -> bool:
        return is_matcher(self.value)

    @property
    def is_prose(self) -> bool:
        """Whether the value is free text, so that a judge or a person must grade an answer that is not equal to it."""
        if is_empty_value(self.value):
            return False
        return ValueComparer(self.check.prose_fields).is_prose(self.value, self.key_path)

    @property
    def is_literal(self) -> bool:
        """Whether the value is compared by equality."""
        return not self.is_matcher and not self.is_prose


class SearchOperand(Struct, frozen=True):
    """A string or a regular expression that a check searches for."""

    text: str
    origin: SourceOrigin
    flags: str = ""


def iter_suite_leaves(cases: Iterable[Case]) -> Iterator[tuple[Case, ExpectedLeaf]]:
    """Yield the leaves of all `cases`, each paired with its case."""
    for case in cases:
        for leaf in iter_case_leaves(case):
            yield case, leaf


def iter_case_leaves(case: Case) -> Iterator[ExpectedLeaf]:
    """Yield the leaves of every field check of `case`."""
    for check in case.checks:
        if isinstance(check, FieldCheck):
            yield from iter_check_leaves(check)


def iter_check_leaves(check: FieldCheck) -> Iterator[ExpectedLeaf]:
    """Yield the leaves of the value that `check` expects, in document order."""
    return _iter_leaves(ExpectedLeaf(check, (check.name,), check.expected))


def build_literal_answer(case: Case) -> dict[str, Any]:
    """Return the fields of a correct answer that `case` specifies in full, without a matcher at any depth.

    A key such as `has_summary` is omitted, because it may describe the reply instead of naming a field (`is_claim`).
    """
    answer = {}
    for check in case.checks:
        if isinstance(check, FieldCheck) and not check.is_claim and not _contains_matcher(check.expected):
            answer[unescape_answer_key(check.name)] = check.expected
    return answer


def is_judge_dependent(check: Check) -> bool:
    """Return whether `check` may need a judge or a person to decide it."""
    if isinstance(check, FieldCheck):
        return any(leaf.is_prose for leaf in iter_check_leaves(check))
    return check.get_requirements().needs_reviewer


def list_literal_operands(check: Check) -> list[SearchOperand]:
    """Return the strings that `check` searches for literally."""
    match check:
        case KeywordCheck():
            keywords = (*check.required, *check.any_of, *check.forbidden)
            return [SearchOperand(keyword, check.origin) for keyword in keywords]
        case SubstringPredicate():
            return [SearchOperand(phrase, check.origin) for phrase in check.search_phrases]
        case FieldCheck():
            return _list_matcher_operands(check, "$contains")
    return []


def list_pattern_operands(check: Check) -> list[SearchOperand]:
    """Return the regular expressions that `check` searches for.

    An operand that a plugin names `pattern` is excluded, because its type and syntax are unknown.
    """
    match check:
        case FieldCheck():
            return _list_matcher_operands(check, "$regex") + _list_matcher_operands(check, "$mentions")
        case RegexCheck():
            return [SearchOperand(check.pattern, check.origin, check.flags)]
        case CommandRanCheck() | EndCommandCheck() | ToolCalledCheck() if check.pattern:
            return [SearchOperand(check.pattern, check.origin)]
    return []


def _iter_leaves(node: ExpectedLeaf) -> Iterator[ExpectedLeaf]:
    if node.is_matcher or node.is_prose:
        yield node
        return
    members = list(iter_json_members(node.value))
    if not members:
        yield node
    for key, value in members:
        yield from _iter_leaves(ExpectedLeaf(node.check, (*node.key_path, key), value))


def _contains_matcher(value: Any) -> bool:
    return any(map(is_matcher, iter_json_values(value)))


def _list_matcher_operands(check: FieldCheck, matcher_name: str) -> list[SearchOperand]:
    operands = []
    for leaf in iter_check_leaves(check):
        if not leaf.is_matcher:
            continue
        texts = leaf.value.get(matcher_name, [])
        if isinstance(texts, str):
            texts = [texts]
        operands += [SearchOperand(text, leaf.origin) for text in texts]
    return operands
