"""Presentation of the differences between two values: a failure message, and the records that reports display."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any

from msgspec.structs import replace
lazy from deepdiff import DeepDiff

from skill_evals.checks.comparison import ValueComparer, ValueDifference, collect_json_keys, get_object_member
from skill_evals.checks.matchers import is_matcher, unescape_answer_key
from skill_evals.errors import CheckError
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.results import FieldDifference, Status
from skill_evals.model.serialization import compute_digest
from skill_evals.text.field_paths import MISSING
from skill_evals.text.formatting import format_count, format_key_path, format_value, quote_span, truncate_text

_MAX_LISTED_ENTRIES = 8
_MAX_RECORDED_DIFFERENCES = 50
_MAX_RECORDED_CHARACTERS = 2000
_RETAINED_SUFFIX_LENGTH = 200
_MAX_ITEMS_FOR_MOVE_DETECTION = 200
_MAX_DIFFERENCES_FOR_ORDER_HINT = 1000
_MAX_ITEMS_FOR_SIMILARITY_SEARCH = 20


def describe_differences(
    name: str, expected: Any, actual: Any, differences: list[ValueDifference], comparer: ValueComparer
) -> str:
    """Return the failure message for the field `name`. `differences` must not be empty."""
    is_in_list = any(isinstance(key, int) for key in differences[0].key_path)
    if is_in_list and len(differences) <= _MAX_DIFFERENCES_FOR_ORDER_HINT:
        unordered_comparer = replace(comparer, unordered_fields=collect_json_keys({name: expected}))
        with suppress(CheckError):  # A timeout while computing a hint must not change the verdict.
            if unordered_comparer.is_equal(expected, actual, (name,)):
                return f"{name}: expected {format_value(expected)}, got {format_value(actual)} (only the order differs)"
    lines = [
        f"{format_key_path(difference.key_path)}: {_describe_difference(difference, comparer)}"
        for difference in differences[:_MAX_LISTED_ENTRIES]
    ]
    if len(differences) > _MAX_LISTED_ENTRIES:
        lines.append(f"and {format_count(len(differences) - _MAX_LISTED_ENTRIES, 'more difference')}")
    return "\n".join(lines)


def to_field_differences(differences: list[ValueDifference], comparer: ValueComparer) -> tuple[FieldDifference, ...]:
    """Convert the first `differences` to records of bounded size, for a `CheckResult`."""
    recorded_differences = differences[:_MAX_RECORDED_DIFFERENCES]
    return tuple(_to_field_difference(difference, comparer) for difference in recorded_differences)


def compute_leaf_statuses(name: str, expected: Any, actual: Any, comparer: ValueComparer) -> dict[str, Status]:
    """Return `CheckResult.leaf_statuses` for the field `name`. It is empty if `expected` is a scalar."""
    if not isinstance(expected, list | dict):
        return {}
    statuses = {}
    for key_path, leaf, status in _iter_leaves(expected, actual, (name,), comparer):
        unordered_flags = [comparer.is_unordered(key_path[: index + 1]) for index in range(len(key_path))]
        digest = compute_digest(ascii((key_path, leaf, unordered_flags)))
        statuses[f"{format_key_path(key_path)} {digest}"] = status
    return statuses


def _iter_leaves(
    expected: Any, actual: Any, key_path: KeyPath, comparer: ValueComparer
) -> Iterator[tuple[KeyPath, Any, Status]]:
    """Yield the path, value and status of each leaf of `expected`. The length of a list is a leaf too."""
    is_container = isinstance(expected, list | dict) and bool(expected) and not is_matcher(expected)
    if not is_container or comparer.is_prose(expected, key_path):
        differences = list(comparer.iter_differences(expected, actual, key_path))
        is_prose_mismatch = all(difference.is_prose_mismatch for difference in differences)
        mismatch_status = Status.MANUAL if is_prose_mismatch else Status.FAIL
        yield key_path, expected, mismatch_status if differences else Status.PASS
    elif isinstance(expected, dict):
        for escaped_key, member in expected.items():
            key = unescape_answer_key(escaped_key)
            yield from _iter_leaves(member, get_object_member(actual, key), (*key_path, key), comparer)
    else:
        has_same_length = isinstance(actual, list) and len(actual) == len(expected)
        yield key_path, ("length", len(expected)), Status.PASS if has_same_length else Status.FAIL
        actual_items = actual if isinstance(actual, list) else []
        aligned_items = _align_items(expected, actual_items, key_path, comparer)
        for index, item in enumerate(expected):
            yield from _iter_leaves(item, aligned_items.get(index, MISSING), (*key_path, index), comparer)


def _align_items(expected: list[Any], actual: list[Any], key_path: KeyPath, comparer: ValueComparer) -> dict[int, Any]:
    """Return the item of `actual` that corresponds to each index of `expected`, if there is one."""
    if len(expected) == len(actual) and not comparer.is_unordered(key_path):
        return dict(enumerate(actual))
    pairs, _ = comparer.match_list_items(expected, actual, key_path)
    unmatched_indexes = sorted(set(range(len(actual))) - set(pairs.values()))
    aligned_items = {}
    previous_index = -1
    for index, item in enumerate(expected):
        actual_index = pairs.get(index)
        if actual_index is None and unmatched_indexes:
            candidates = [actual[candidate] for candidate in unmatched_indexes[:_MAX_ITEMS_FOR_SIMILARITY_SEARCH]]
            counts = [_count_matched_leaves(item, candidate, (*key_path, index), comparer) for candidate in candidates]
            if max(counts):
                actual_index = unmatched_indexes.pop(counts.index(max(counts)))
        if actual_index is not None and (actual_index > previous_index or comparer.is_unordered(key_path)):
            aligned_items[index] = actual[actual_index]
            previous_index = actual_index
    return aligned_items


def _count_matched_leaves(expected: Any, actual: Any, key_path: KeyPath, comparer: ValueComparer) -> int:
    """Return the number of leaves of `expected` that `actual` does not fail."""
    return sum(status is not Status.FAIL for _, _, status in _iter_leaves(expected, actual, key_path, comparer))


def _describe_difference(difference: ValueDifference, comparer: ValueComparer) -> str:
    expected = difference.expected
    actual = difference.actual
    if actual is MISSING:
        return f"expected {format_value(expected)}, but the field is missing"
    if difference.matcher_failure:
        return f"{format_value(actual, 400)} {difference.matcher_failure}"
    if isinstance(expected, list) and isinstance(actual, list):
        missing_items, unexpected_items = _find_unmatched_items(difference, comparer)
        lines = [f"expected {format_count(len(expected), 'item')}, got {len(actual)}"]
        lines += [f"  missing    {format_value(item)}" for item in missing_items[:_MAX_LISTED_ENTRIES]]
        lines += [f"  unexpected {format_value(item)}" for item in unexpected_items[:_MAX_LISTED_ENTRIES]]
        return "\n".join(lines)
    if isinstance(expected, str) and isinstance(actual, str):
        return _describe_string_difference(expected, actual)
    return f"expected {format_value(expected)}, got {format_value(actual)}"


def _describe_string_difference(expected: str, actual: str) -> str:
    """Quote `expected` and `actual` around the first character at which they differ."""
    hint = ""
    if expected.casefold() == actual.casefold():
        hint = " (only letter case differs)"
    elif expected.split() == actual.split():
        hint = " (only white space differs)"
    index = _measure_common_prefix(expected, actual)
    return f"expected {quote_span(expected, index, index, 80)}, got {quote_span(actual, index, index, 80)}{hint}"


def _to_field_difference(difference: ValueDifference, comparer: ValueComparer) -> FieldDifference:
    path = format_key_path(difference.key_path)
    expected = difference.expected
    actual = difference.actual
    if actual is MISSING:
        return FieldDifference(path, _truncate_around(_to_json(expected), 0))
    is_item_difference = isinstance(expected, list) and isinstance(actual, list) and not difference.is_prose_mismatch
    if is_item_difference:
        expected, actual = _find_unmatched_items(difference, comparer)
    expected_json, actual_json = _trim_common_suffix(_to_json(expected), _to_json(actual))
    index = _measure_common_prefix(expected_json, actual_json)
    return FieldDifference(
        path,
        _truncate_around(expected_json, index),
        _truncate_around(actual_json, index),
        difference.is_prose_mismatch,
        is_item_difference,
    )


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _trim_common_suffix(first: str, second: str) -> tuple[str, str]:
    """Shorten the common suffix of `first` and `second` if either is too long to record.

    Otherwise, truncating both to the same length would make them appear to differ at their ends too.
    """
    excess_length = _measure_common_prefix(first[::-1], second[::-1]) - _RETAINED_SUFFIX_LENGTH
    if excess_length <= 0 or max(len(first), len(second)) <= _MAX_RECORDED_CHARACTERS:
        return first, second
    return first[:-excess_length] + "...", second[:-excess_length] + "..."


def _truncate_around(text: str, index: int) -> str:
    """Truncate `text` to the recorded length, so that the character at `index` remains."""
    start = index - _MAX_RECORDED_CHARACTERS // 4
    if len(text) <= _MAX_RECORDED_CHARACTERS or start <= 0:
        return truncate_text(text, _MAX_RECORDED_CHARACTERS)
    return "..." + truncate_text(text[start:], _MAX_RECORDED_CHARACTERS)


def _measure_common_prefix(first: str, second: str) -> int:
    """Return the number of leading characters that `first` and `second` have in common."""
    comparisons = map(eq, first, second, strict=False)
    return sum(1 for _ in takewhile(bool, comparisons))


def _find_unmatched_items(difference: ValueDifference, comparer: ValueComparer) -> tuple[list[Any], list[Any]]:
    """Return the missing items and the unexpected items of a `difference` between lists of different lengths."""
    expected = difference.expected
    actual = difference.actual
    try:
        pairs, _ = comparer.match_list_items(expected, actual, difference.key_path)
    except CheckError:
        return expected, actual
    expected_order = sorted(pairs)
    actual_order = sorted(pairs, key=pairs.__getitem__)
    is_misordered = not comparer.is_unordered(difference.key_path) and actual_order != expected_order
    if is_misordered and len(pairs) <= _MAX_ITEMS_FOR_MOVE_DETECTION:
        pairs = {index: pairs[index] for index in _find_unmoved_indexes(expected_order, actual_order)}
    matched_indexes = set(pairs.values())
    missing_items = [item for index, item in enumerate(expected) if index not in pairs]
    unexpected_items = [item for index, item in enumerate(actual) if index not in matched_indexes]
    return missing_items, unexpected_items


def _find_unmoved_indexes(expected_order: list[int], actual_order: list[int]) -> set[int]:
    """Return the indexes that need not move to turn `expected_order` into `actual_order`."""
    unmoved_indexes = set(expected_order)
    for edits in DeepDiff(expected_order, actual_order, view="tree").values():
        for edit in edits:
            if isinstance(edit.t1, int):
                unmoved_indexes.discard(edit.t1)
    return unmoved_indexes
