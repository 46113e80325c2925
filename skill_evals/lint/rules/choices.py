"""The rule `unoffered-value`: expected values outside the choices or the range that the instructions declare."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from skill_evals.case import Case
from skill_evals.checks.matchers import is_number
from skill_evals.checks.predicates.base import ValuePredicate
from skill_evals.checks.predicates.values import FieldTrueCheck
from skill_evals.lint.context import LintContext
from skill_evals.lint.expectations import ExpectedLeaf, iter_case_leaves, iter_suite_leaves
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.text.field_paths import split_dotted_path
from skill_evals.text.formatting import find_closest_match, format_key_path, format_list, format_value
lazy from skill_evals.text.jmespath_query import iter_literal_comparisons

_CHOICE_SIMILARITY_CUTOFF = 0.8
_MAX_DISPLAYED_CHOICES = 8
_BOOLEAN_CHOICES = frozenset({"true", "false"})
_ENUM_LABEL = re.compile("[a-z_-]+", re.IGNORECASE)


class _KeyComparison(Struct, frozen=True):
    """A value with which a case compares a key of the answer."""

    case: Case
    key: str
    value: Any
    origin: SourceOrigin


def find_values_outside_choices(context: LintContext) -> Iterator[Problem]:
    """Report the expected strings that are not among the choices for their key."""
    for cases in context.cases_by_suite.values():
        comparisons = [*_iter_string_comparisons(case) for case in cases]
        used_pairs = {(comparison.key, comparison.value) for comparison in comparisons}
        for comparison in comparisons:
            key, value = comparison.key, comparison.value
            instructions = context.get_instructions(comparison.case)
            choices = instructions.get_choices(key)
            if not choices or value in choices or instructions.has_value_near_key(key, value):
                continue
            # A type description such as "`created`: date or null" also parses as a list of choices. Require evidence
            # that the list is an enumeration: a near match, a choice that the suite expects, or only labels.
            closest_match = find_closest_match(value.lower(), choices, _CHOICE_SIMILARITY_CUTOFF)
            has_used_choice = any((key, choice) in used_pairs for choice in choices)
            if closest_match:
                fix = f"Did you mean {format_value(closest_match)}?"
            elif has_used_choice or (_are_enum_labels(choices) and _ENUM_LABEL.fullmatch(value)):
                fix = "Use one of them, or add this value to the choices"
            else:
                continue
            message = _format_mismatch(key, format_value(value), choices)
            yield context.create_warning("unoffered-value", comparison.origin, message, fix, comparison.case)


def find_choice_type_mismatches(context: LintContext) -> Iterator[Problem]:
    """Report an expected boolean if the choices are labels, and an expected number if they are booleans."""
    for case in context.valid_cases:
        for comparison in _iter_boolean_and_number_comparisons(case):
            choices = context.get_instructions(case).get_choices(comparison.key)
            if choices and _has_type_mismatch(comparison.value, choices):
                message = _format_mismatch(comparison.key, json.dumps(comparison.value), choices)
                yield context.create_warning("unoffered-value", comparison.origin, message, "Use one of them", case)


def find_out_of_range_numbers(context: LintContext) -> Iterator[Problem]:
    """Report the expected numbers and `$between` intervals that are entirely outside the range for their key."""
    for case, leaf in iter_suite_leaves(context.valid_cases):
        expected_bounds = _get_expected_bounds(leaf)
        if not expected_bounds:
            continue
        declared_range = context.get_instructions(case).get_numeric_range(leaf.answer_keys[-1])
        if declared_range is None:
            continue
        expected_minimum, expected_maximum = expected_bounds
        minimum, maximum = declared_range
        if expected_maximum < minimum or expected_minimum > maximum:
            field_label = format_key_path(leaf.key_path)
            message = f"{field_label} ranges from {minimum:g} to {maximum:g}, so it is never {format_value(leaf.value)}"
            yield context.create_warning("unoffered-value", leaf.origin, message, "Use the same scale", case)


def _iter_string_comparisons(case: Case) -> Iterator[_KeyComparison]:
    """Yield the strings that `case` compares with a key, in `expected` or in the filter of a field expression."""
    for leaf in iter_case_leaves(case):
        values = leaf.value.get("$any_of", []) if leaf.is_matcher else [leaf.value]
        for value in values:
            if value and isinstance(value, str):
                yield _KeyComparison(case, leaf.answer_keys[-1], value, leaf.origin)
    for check in case.checks:
        if isinstance(check, ValuePredicate) and check.field_path and not split_dotted_path(check.field_path):
            for key, value in iter_literal_comparisons(check.field_path):
                yield _KeyComparison(case, key, value, check.origin)


def _iter_boolean_and_number_comparisons(case: Case) -> Iterator[_KeyComparison]:
    for leaf in iter_case_leaves(case):
        if isinstance(leaf.value, bool | int | float):
            yield _KeyComparison(case, leaf.answer_keys[-1], leaf.value, leaf.origin)
    for check in case.checks:
        if isinstance(check, FieldTrueCheck) and not check.file:
            yield _KeyComparison(case, check.field, True, check.origin)


def _has_type_mismatch(value: bool | float, choices: list[str]) -> bool:
    if isinstance(value, bool):
        return _BOOLEAN_CHOICES.isdisjoint(map(str.lower, choices)) and _are_enum_labels(choices)
    return set(choices) == _BOOLEAN_CHOICES


def _are_enum_labels(choices: list[str]) -> bool:
    return "null" not in choices and all(map(_ENUM_LABEL.fullmatch, choices))


def _get_expected_bounds(leaf: ExpectedLeaf) -> tuple[float, ...]:
    """Return the minimum and maximum number that `leaf` accepts, or an empty tuple if it expects no number."""
    if leaf.is_matcher:
        return tuple(leaf.value.get("$between", ()))
    if is_number(leaf.value):
        return leaf.value, leaf.value
    return ()


def _format_mismatch(key: str, formatted_value: str, choices: list[str]) -> str:
    formatted_choices = format_list(choices, _MAX_DISPLAYED_CHOICES)
    return f"{key} is compared with {formatted_value}, but its choices are {formatted_choices}"
