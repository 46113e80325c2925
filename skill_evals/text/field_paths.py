"""The `field` operand of a predicate: a dotted path, or otherwise a JMESPath expression."""

import re
from functools import lru_cache
from typing import Any

lazy from skill_evals.text.jmespath_query import compile_jmespath, evaluate_jmespath

MISSING = sentinel("MISSING")

_KEY = r"""[^.\[\]*|(){}?&=<>!`'"]+"""
_DOTTED_PATH = re.compile(rf"{_KEY}(?:\.{_KEY}|\[-?[0-9]+\])*")
_LIST_ROOT_PREFIX = re.compile(r"(?:\w+\()*@?\[[-?*:\]0-9]")
# A key such as `@type` is not JMESPath's current node.
_CURRENT_NODE_PREFIX = re.compile(r"\s*@\s*(?:[.\[]|$)")
_LIST_INDEX = re.compile(r"-?[0-9]{1,9}")


@lru_cache(maxsize=4096)
def split_dotted_path(field: str) -> tuple[str, ...] | None:
    """Return the keys and indexes of `field`, or None if it is not a dotted path.

    Dotted paths bypass JMESPath, which cannot distinguish null from a missing key, or parse a key such as `pr-body`.
    """
    path = field.removeprefix("@.")
    if not _DOTTED_PATH.fullmatch(path) or _CURRENT_NODE_PREFIX.match(path):
        return None
    return tuple(re.findall(_KEY, path))


def validate_field_path(field: str) -> None:
    """Raise ValueError if `field` is neither a dotted path nor a valid JMESPath expression."""
    if field.startswith(("$.", "$[")):
        raise ValueError('it starts with the root of JSONPath. Replace $ with @, or write "$" for a key of that name')
    if split_dotted_path(field) is None:
        compile_jmespath(field)


def get_top_level_key(field: str) -> str | None:
    """Return the top-level key of the answer at which `field` starts, or None if it starts at the root."""
    match = re.match(rf'(?:\w+\()*(?:@\s*[.|]\s*)?"?({_KEY})', field)
    if match is None or match[1].partition(",")[0].strip() == "@":
        return None
    return match[1].strip()


def requires_list_root(field: str) -> bool:
    """Return whether `field` requires the answer itself to be a list, as for `[?open]` or `length([*])`."""
    return _LIST_ROOT_PREFIX.match(field) is not None


def get_field_value(answer: Any, field: str) -> Any:
    """Return the value of `field` in `answer`, or `MISSING`. A key that equals all of `field` takes precedence."""
    if isinstance(answer, dict) and field in answer:
        return answer[field]
    keys = split_dotted_path(field)
    if keys is None:
        result = evaluate_jmespath(field, answer)
        if result.value is None or result.has_missing_key:
            return MISSING
        return result.value
    value = answer
    for key in keys:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _is_valid_index(key, len(value)):
            value = value[int(key)]
        else:
            return MISSING
    return value


def is_field_absent(answer: Any, field: str) -> bool:
    """Return whether `field` selects nothing in `answer`. A filter can name a missing key and still select items."""
    if split_dotted_path(field) is not None or (isinstance(answer, dict) and field in answer):
        return get_field_value(answer, field) is MISSING
    result = evaluate_jmespath(field, answer)
    if result.has_missing_key_comparison:
        return False
    if not result.has_projection:
        return result.value is None or result.has_missing_key
    if result.has_missing_key:
        return not isinstance(result.value, list) or _contains_only_nulls(result.value)
    if result.value is None:
        # The projection was applied to a value that is not a list. A null has no items; any other type is a mismatch.
        return result.has_null_field
    # A projection drops null values, but a field whose value is null is present.
    return result.value == [] and not result.has_null_field


def _is_valid_index(key: str, length: int) -> bool:
    return _LIST_INDEX.fullmatch(key) is not None and -length <= int(key) < length


def _contains_only_nulls(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(map(_contains_only_nulls, value)))
