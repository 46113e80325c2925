"""Strict JSON parsing (no duplicate keys, no NaN, bounded nesting), and the traversal of parsed values."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from skill_evals.model import limits
from skill_evals.model.diagnostics import KeyPath

JSON_STRING_PATTERN = r'"(?:[^"\\\n]++|\\.)*+"?'
_STRING_OR_BRACKET = re.compile(rf"{JSON_STRING_PATTERN}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_TOKEN = re.compile(rf'{JSON_STRING_PATTERN}|[\[\]{{}},\n]|[^\s"\[\]{{}},:]+')


class JsonDepthError(ValueError):
    """A JSON value is nested more deeply than `MAX_NESTING_DEPTH`."""

    def __init__(self) -> None:
        super().__init__(f"JSON is nested more than {limits.MAX_NESTING_DEPTH} deep")


class DuplicateKeyError(ValueError):
    """A JSON object has the same key twice."""

    def __init__(self, key: str) -> None:
        super().__init__(f"the key {json.dumps(key, ensure_ascii=False)} is repeated")


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key_counts = Counter(key for key, _ in pairs)
        duplicate_key, _ = key_counts.most_common(1)[0]
        raise DuplicateKeyError(duplicate_key)
    return result


def _parse_finite_float(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
)


def parse_strict_json(text: str) -> Any:
    """Parse `text`. Raise ValueError, or a subclass of it, unless it is exactly one valid JSON value."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise JsonDepthError from None
    if text.count("{") + text.count("[") > limits.MAX_NESTING_DEPTH:
        _validate_nesting_depth(text)
    return value


def _validate_nesting_depth(text: str) -> None:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token.lastgroup == "open":
            depth += 1
        elif token.lastgroup == "close":
            depth -= 1
        if depth > limits.MAX_NESTING_DEPTH:
            raise JsonDepthError


def get_json_children(value: Any) -> Iterable[Any]:
    """Return the values of the object `value`, or its items if it is a list. A scalar has no children."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def iter_json_members(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the key and value of each member of the object `value`, or the index and item for a list."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def iter_json_values(value: Any) -> Iterator[Any]:
    """Yield `value` and then every value nested in it, depth first and in document order."""
    yield value
    for child in get_json_children(value):
        yield from iter_json_values(child)


def iter_key_path_lines(text: str) -> Iterator[tuple[KeyPath, int]]:
    """Yield the key path and the line number of every member and item in the JSON `text`, in document order."""
    # The last element is the current key or index of the innermost open container.
    key_path: list[str | int] = []
    line_number = 1
    expects_member = False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line_number += 1
        elif token in "]}":
            del key_path[-1:]
            expects_member = False
        elif token == ",":
            expects_member = bool(key_path)
        else:
            if expects_member:
                previous_key = key_path[-1]
                key_path[-1] = previous_key + 1 if isinstance(previous_key, int) else json.loads(token)
                yield tuple(key_path), line_number
            expects_member = token in "[{"
            if expects_member:
                key_path.append(-1 if token == "[" else "")


def describe_json_error(error: ValueError) -> str:
    """Return the message of `error` without its position."""
    if isinstance(error, json.JSONDecodeError):
        return error.msg.removesuffix(" at").removesuffix(" starting")
    return str(error)
