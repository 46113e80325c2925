"""Matchers, which replace a literal value in `expected`, as in `{"$contains": "advert"}`.

The value under a matcher's name is its operand. `$like` contains the reference wording, which a reviewer receives if
`$mentions` does not match.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from skill_evals.checks.base import OperandError, validate_pattern
from skill_evals.checks.text_search import find_pattern, find_phrase, is_specific_pattern, list_searchable_texts
from skill_evals.model.diagnostics import KeyPath
from skill_evals.text.formatting import format_list, format_suggestion, format_value
from skill_evals.text.strict_json import iter_json_members

TEXT_MATCHERS = ("$contains", "$regex", "$mentions", "$like")
"""The matchers whose operand is a string or a list of strings."""

PATTERN_MATCHERS = ("$regex", "$mentions")
"""The matchers whose operand is a regular expression or a list of them."""

MATCHER_KEY_PATTERN = r"^\$(?!(?:schema|ref|id|defs|comment|anchor)$) ?[A-Za-z_]"
"""Matches a key that is read as the name of a matcher, valid or not. JSON Schema's keywords are excluded."""

EqualityFunction = Callable[[Any, Any], bool]
"""Returns whether an expected value, the first argument, accepts an actual value."""


class _MatcherDefinition(Struct, frozen=True):
    operand_description: str
    is_valid_operand: Callable[[Any], bool]
    find_failure: Callable[[Any, Any, EqualityFunction], str | None]
    """Takes the operand, the actual value and an `EqualityFunction`. Returns the reason for a mismatch, or None."""


def is_empty_value(value: Any) -> bool:
    """Return whether `value` is null, a blank string, `[]` or `{}`."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | dict) and not value)


def is_number(value: Any) -> bool:
    """Return whether `value` is a JSON number, which a boolean is not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_matcher(value: Any) -> bool:
    """Return whether `value` is an object that has the key of a matcher other than `$like`."""
    return isinstance(value, dict) and not _MATCHERS.keys().isdisjoint(value)


def is_matcher_key(key: str) -> bool:
    """Return whether `key` has the form of a matcher's name, even if no such matcher exists."""
    return key.startswith("$") and re.match(MATCHER_KEY_PATTERN, key) is not None


def requires_specific_content(matcher: dict[str, Any]) -> bool:
    """Return whether `matcher` requires more than the presence of an arbitrary value."""
    if matcher.keys() - {"$non_empty", *PATTERN_MATCHERS, "$like"}:
        return True
    return any(is_specific_pattern(pattern) for _, pattern in _iter_patterns(matcher))


def is_prose_matcher(value: Any) -> bool:
    """Return whether `value` is a matcher whose only condition is `$mentions`."""
    return isinstance(value, dict) and value.keys() - {"$like"} == {"$mentions"}


def remove_mentions(matcher: dict[str, Any]) -> dict[str, Any]:
    """Return `matcher` without `$mentions`, whose mismatch needs a reviewer and is not a failure."""
    return {name: operand for name, operand in matcher.items() if name != "$mentions"}


def unescape_answer_key(key: str) -> str:
    """Return the key of the answer that `key` in `expected` denotes. For example, `$$gt` denotes `$gt`."""
    return key[1:] if key.startswith("$$") else key


def iter_matcher_failures(matcher: dict[str, Any], value: Any, is_equal: EqualityFunction) -> Iterator[str]:
    """Yield each reason that `value` does not satisfy `matcher`. `is_equal` compares the options of `$any_of`."""
    for name, operand in matcher.items():
        if name == "$like":
            continue
        failure = _MATCHERS[name].find_failure(operand, value, is_equal)
        if failure:
            yield failure


def validate_matchers(expected: Any, key_path: KeyPath = ()) -> None:
    """Raise OperandError, located under `key_path`, if a matcher at any depth of `expected` is invalid."""
    if isinstance(expected, dict) and any(map(is_matcher_key, expected)):
        _validate_matcher_keys(expected, key_path)
        _validate_matcher_operands(expected, key_path)
        return
    for key, member in iter_json_members(expected):
        validate_matchers(member, (*key_path, key))


def _validate_matcher_keys(matcher: dict[str, Any], key_path: KeyPath) -> None:
    valid_names = [*_MATCHERS, "$like"]
    for key in matcher:
        if is_matcher_key(key) and key not in valid_names:
            fix = f"{format_suggestion(key.lower(), valid_names)} (write ${key} for a key of the answer named {key})"
            raise OperandError("unknown-key", (*key_path, key), "unknown matcher", fix)
    for key in matcher:
        if not is_matcher_key(key):
            message = "a plain key and a matcher are mutually exclusive in one object"
            raise OperandError("schema", (*key_path, key), message, "Use only matchers, or only keys")
    if not is_matcher(matcher):
        raise OperandError("schema", (*key_path, "$like"), "checks nothing alone", "Add a matcher such as $contains")


def _validate_matcher_operands(matcher: dict[str, Any], key_path: KeyPath) -> None:
    for name, operand in matcher.items():
        if name != "$like" and not _MATCHERS[name].is_valid_operand(operand):
            message = f"must be {_MATCHERS[name].operand_description}, not {format_value(operand, 60)}"
            raise OperandError("schema", (*key_path, name), message)
    for name, pattern in _iter_patterns(matcher):
        validate_pattern(pattern, "", (*key_path, name))
    validate_matchers(matcher.get("$any_of"), (*key_path, "$any_of"))


def _iter_patterns(matcher: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each regular expression in `matcher`, after the name of the matcher that has it."""
    for name in PATTERN_MATCHERS:
        for pattern in _to_list(matcher.get(name, [])):
            yield name, pattern


def _to_list(operand: Any) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]


def _is_text_operand(operand: Any) -> bool:
    """Return whether `operand` is a non-empty string, or a non-empty list of such strings."""
    return operand != [] and all(isinstance(text, str) and text for text in _to_list(operand))


def _is_non_empty_list(operand: Any) -> bool:
    return isinstance(operand, list) and bool(operand)


def _is_boolean(operand: Any) -> bool:
    return isinstance(operand, bool)


def _is_range(operand: Any) -> bool:
    if not (isinstance(operand, list) and len(operand) == 2 and all(map(is_number, operand))):
        return False
    minimum, maximum = operand
    return bool(minimum <= maximum)


def _list_value_texts(value: Any) -> list[str]:
    """Return the texts to search in `value`. A null has none, so that the text "null" does not match."""
    if value is None:
        return []
    return list_searchable_texts(value)


def _find_contains_failure(phrases: Any, value: Any, _is_equal: EqualityFunction) -> str | None:
    texts = _list_value_texts(value)
    missing_phrases = [format_value(phrase) for phrase in _to_list(phrases) if not find_phrase(phrase, texts)]
    if missing_phrases:
        return f"does not contain {format_list(missing_phrases)}"
    return None


def _find_regex_failure(patterns: Any, value: Any, _is_equal: EqualityFunction) -> str | None:
    texts = _list_value_texts(value)
    unmatched_patterns = [f"/{pattern}/" for pattern in _to_list(patterns) if not find_pattern(pattern, texts)]
    if unmatched_patterns:
        return f"does not match {format_list(unmatched_patterns)}"
    return None


def _find_any_of_failure(options: Any, value: Any, is_equal: EqualityFunction) -> str | None:
    if any(is_equal(option, value) for option in options):
        return None
    return f"is none of {format_value(options)}"


def _find_non_empty_failure(expects_content: Any, value: Any, _is_equal: EqualityFunction) -> str | None:
    is_empty = is_empty_value(value)
    if expects_content and is_empty:
        return "is empty"
    if not expects_content and not is_empty:
        return "is not empty"
    return None


def _find_between_failure(bounds: Any, value: Any, _is_equal: EqualityFunction) -> str | None:
    if not is_number(value):
        return "is not a number"
    minimum, maximum = bounds
    if minimum <= value <= maximum:
        return None
    return f"is not between {minimum} and {maximum}"


# `$like` is not listed, because it is not a condition.
_MATCHERS = frozendict(
    {
        "$contains": _MatcherDefinition("a string or a list of strings", _is_text_operand, _find_contains_failure),
        "$regex": _MatcherDefinition("a pattern or a list of patterns", _is_text_operand, _find_regex_failure),
        "$mentions": _MatcherDefinition("a pattern or a list of patterns", _is_text_operand, _find_regex_failure),
        "$any_of": _MatcherDefinition("a list of values", _is_non_empty_list, _find_any_of_failure),
        "$non_empty": _MatcherDefinition("true or false", _is_boolean, _find_non_empty_failure),
        "$between": _MatcherDefinition("two numbers, the lower first", _is_range, _find_between_failure),
    }
)
