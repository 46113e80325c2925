"""Comparison of an actual JSON value with an expected one.

The comparison is exact, except for matchers, prose, unordered lists and keys that only the actual value has.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from skill_evals.checks.list_matching import BipartiteMatching
from skill_evals.checks.matchers import (
    is_empty_value,
    is_matcher,
    iter_matcher_failures,
    remove_mentions,
    unescape_answer_key,
)
from skill_evals.model.diagnostics import KeyPath
from skill_evals.text.field_paths import MISSING
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.strict_json import iter_json_values

_ANY_CONTENT = sentinel("_ANY_CONTENT")
"""The grouping key of a value whose content must not separate it from other values."""

IndexGroups = Iterable[tuple[list[int], list[int]]]
"""Groups of indexes of expected items, each with the indexes of the actual items that could match them."""


class ValueDifference(Struct, frozen=True):
    """One location at which the actual value differs from the expected one. `actual` is MISSING if it is absent."""

    key_path: KeyPath
    expected: Any
    actual: Any
    is_prose_mismatch: bool = False
    """Whether only the wording of prose differs, which only a reviewer can decide."""
    matcher_failure: str = ""
    """The reason that a matcher was not satisfied."""
    is_unordered: bool = False


class ValueComparer(Struct, frozen=True):
    """Compares values under the rules of one check. A `key_path` parameter locates the values in the answer."""

    prose_fields: frozenset[str] = frozenset()
    unordered_fields: frozenset[str] = frozenset()

    def iter_differences(self, expected: Any, actual: Any, key_path: KeyPath = ()) -> Iterator[ValueDifference]:
        """Yield each difference of `actual` from `expected`, in the order of `expected`."""
        if actual is MISSING:
            yield ValueDifference(key_path, expected, actual)
        elif self.is_prose(expected, key_path):
            yield from self._compare_prose(expected, actual, key_path)
        elif is_matcher(expected):
            yield from self._apply_matcher(expected, actual, key_path)
        elif isinstance(expected, dict) and isinstance(actual, dict) and expected:
            for escaped_key, expected_member in expected.items():
                key = unescape_answer_key(escaped_key)
                actual_member = get_object_member(actual, key)
                yield from self.iter_differences(expected_member, actual_member, (*key_path, key))
        elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
            if self.is_unordered(key_path):
                yield from self._compare_unordered_lists(expected, actual, key_path)
            else:
                yield from self._compare_ordered_lists(expected, actual, key_path)
        elif get_scalar_comparison_key(expected) != get_scalar_comparison_key(actual):
            yield ValueDifference(key_path, expected, actual)

    def is_equal(self, expected: Any, actual: Any, key_path: KeyPath = ()) -> bool:
        """Return whether `actual` has no difference from `expected`, not even in the wording of prose."""
        for _ in self.iter_differences(expected, actual, key_path):
            return False
        return True

    def is_prose(self, expected: Any, key_path: KeyPath) -> bool:
        """Return whether `expected` is compared as prose: it is under a prose field and contains only text."""
        return not self.prose_fields.isdisjoint(key_path) and _can_be_prose(expected)

    def is_unordered(self, key_path: KeyPath) -> bool:
        """Return whether `unordered_fields` names the list at `key_path`, by its last key or its dotted path."""
        if not self.unordered_fields or not key_path:
            return False
        last_key = key_path[-1]
        if not isinstance(last_key, str):
            return False
        dotted_path = ".".join(key for key in key_path if isinstance(key, str))
        return last_key in self.unordered_fields or dotted_path in self.unordered_fields

    def match_list_items(
        self, expected: list[Any], actual: list[Any], key_path: KeyPath
    ) -> tuple[dict[int, int], bool]:
        """Match the items of `expected` with items of `actual`, in any order.

        Return the actual index for each expected index that has a match, and whether the pairing is ambiguous
        because several items differ only in the wording of prose.
        """
        item_path = (*key_path, 0)

        def is_equal_item(expected_index: int, actual_index: int) -> bool:
            return self.is_equal(expected[expected_index], actual[actual_index], item_path)

        def is_equal_item_except_prose(expected_index: int, actual_index: int) -> bool:
            differences = self.iter_differences(expected[expected_index], actual[actual_index], item_path)
            return all(difference.is_prose_mismatch for difference in differences)

        matching = BipartiteMatching()
        pairs = matching.actual_index_by_expected
        is_ambiguous = False
        for expected_indexes, actual_indexes in _group_indexes(expected, actual, repr):
            matching.extend(expected_indexes, actual_indexes, is_equal_item)
        if len(pairs) < len(expected):
            groups = self._group_candidates(expected, actual, item_path, compares_prose=True)
            for expected_indexes, actual_indexes in groups:
                matching.extend(expected_indexes, actual_indexes, is_equal_item)
        if len(pairs) < len(expected):
            groups = self._group_candidates(expected, actual, item_path, compares_prose=False)
            for expected_indexes, actual_indexes in groups:
                unmatched_indexes = [index for index in expected_indexes if index not in pairs]
                if len(unmatched_indexes) > 1:
                    is_ambiguous = True
                matching.extend(expected_indexes, actual_indexes, is_equal_item_except_prose)
        return pairs, is_ambiguous

    def _is_exactly_equal(self, expected: Any, actual: Any, key_path: KeyPath) -> bool:
        """Return whether `actual` equals `expected` when no field is treated as prose."""
        return ValueComparer(unordered_fields=self.unordered_fields).is_equal(expected, actual, key_path)

    def _is_possibly_equal(self, expected: Any, actual: Any, key_path: KeyPath) -> bool:
        """Return whether `actual` equals `expected` when no field is treated as prose, except for `$mentions`."""
        comparer = ValueComparer(unordered_fields=self.unordered_fields)
        return all(difference.is_prose_mismatch for difference in comparer.iter_differences(expected, actual, key_path))

    def _apply_matcher(self, matcher: dict[str, Any], actual: Any, key_path: KeyPath) -> Iterator[ValueDifference]:
        is_equal = partial(self._is_exactly_equal, key_path=key_path)
        reason = ", and ".join(iter_matcher_failures(matcher, actual, is_equal))
        if not reason:
            return
        if self._can_be_paraphrase(matcher, actual, key_path):
            reference = matcher.get("$like", matcher)
            is_unordered = self.is_unordered(key_path)
            yield ValueDifference(key_path, reference, actual, is_prose_mismatch=True, is_unordered=is_unordered)
        else:
            yield ValueDifference(key_path, matcher, actual, matcher_failure=reason)

    def _can_be_paraphrase(self, matcher: dict[str, Any], actual: Any, key_path: KeyPath) -> bool:
        """Return whether `actual` is not empty and satisfies every condition in `matcher` other than `$mentions`."""
        if is_empty_value(actual) or "$mentions" not in collect_json_keys(matcher):
            return False
        is_equal = partial(self._is_possibly_equal, key_path=key_path)
        return not any(iter_matcher_failures(remove_mentions(matcher), actual, is_equal))

    def _compare_prose(self, expected: Any, actual: Any, key_path: KeyPath) -> Iterator[ValueDifference]:
        if is_empty_value(expected) != is_empty_value(actual) or isinstance(actual, int | float):
            yield ValueDifference(key_path, expected, actual)
        elif not is_empty_value(expected) and not self._is_exactly_equal(expected, actual, key_path):
            is_unordered = self.is_unordered(key_path)
            yield ValueDifference(key_path, expected, actual, is_prose_mismatch=True, is_unordered=is_unordered)

    def _compare_ordered_lists(
        self, expected: list[Any], actual: list[Any], key_path: KeyPath
    ) -> Iterator[ValueDifference]:
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from self.iter_differences(expected_item, actual_item, (*key_path, index))

    def _compare_unordered_lists(
        self, expected: list[Any], actual: list[Any], key_path: KeyPath
    ) -> Iterator[ValueDifference]:
        pairs, is_ambiguous = self.match_list_items(expected, actual, key_path)
        if is_ambiguous and len(pairs) == len(expected):  # Only a reviewer can decide which items correspond.
            yield ValueDifference(key_path, expected, actual, is_prose_mismatch=True, is_unordered=True)
            return
        unmatched_indexes = iter(sorted(set(range(len(actual))) - set(pairs.values())))
        aligned_items = []
        for expected_index in range(len(expected)):
            actual_index = pairs.get(expected_index)
            if actual_index is None:
                actual_index = next(unmatched_indexes)
            aligned_items.append(actual[actual_index])
        yield from self._compare_ordered_lists(expected, aligned_items, key_path)

    def _group_candidates(
        self, expected: list[Any], actual: list[Any], item_path: KeyPath, *, compares_prose: bool
    ) -> IndexGroups:
        """Group the items by their values at the paths that every expected item fixes, so that few pairs are tried."""
        paths_by_item = [set(self._iter_fixed_paths(item, item_path)) for item in expected]
        common_paths = list(set.intersection(*paths_by_item)) if paths_by_item else []

        def compute_item_key(item: Any) -> Hashable:
            value_keys = []
            for path, is_prose in common_paths:
                value = _get_nested_value(item, path[len(item_path) :])
                value_keys.append(_compute_grouping_key(value, is_prose, compares_prose))
            return tuple(value_keys)

        return _group_indexes(expected, actual, compute_item_key)

    def _iter_fixed_paths(self, expected: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, bool]]:
        """Yield the path of each scalar and each prose value in `expected`, and whether it is prose."""
        if self.is_prose(expected, key_path):
            yield key_path, True
        elif isinstance(expected, dict):
            if is_matcher(expected):
                return
            for key, member in expected.items():
                if key.isascii() and not key.startswith("$$"):  # Any other key can be written differently in `actual`.
                    yield from self._iter_fixed_paths(member, (*key_path, key))
        elif not isinstance(expected, list):
            yield key_path, False
        elif not self.is_unordered(key_path):
            for index, item in enumerate(expected):
                yield from self._iter_fixed_paths(item, (*key_path, index))


def get_object_member(value: Any, key: str) -> Any:
    """Return the member of `value` under `key` or its normalized form, or MISSING."""
    if not isinstance(value, dict):
        return MISSING
    return value[key] if key in value else value.get(normalize_unicode(key), MISSING)


def get_scalar_comparison_key(value: Any) -> tuple[bool, Any]:
    """Return a key for `value` under which `1` equals `1.0` but not `true`, and Unicode forms are equal."""
    if isinstance(value, str):
        return False, normalize_unicode(value)
    return isinstance(value, bool), value


def collect_json_keys(value: Any) -> frozenset[str]:
    """Return the keys of all objects in `value`, at any depth."""
    keys: set[str] = set()
    for member in iter_json_values(value):
        if isinstance(member, dict):
            keys.update(member)
    return frozenset(keys)


def _can_be_prose(value: Any) -> bool:
    """Return whether `value` has no number, boolean, matcher or `{}`, which are compared even in a prose field."""
    if isinstance(value, dict):
        return bool(value) and not is_matcher(value) and all(map(_can_be_prose, value.values()))
    if isinstance(value, list):
        return all(map(_can_be_prose, value))
    return not isinstance(value, int | float)


def _group_indexes(expected: list[Any], actual: list[Any], compute_key: Callable[[Any], Hashable]) -> IndexGroups:
    """Group the indexes of `expected` and `actual` by the key that `compute_key` returns for the item."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = {}
    for index, item in enumerate(expected):
        expected_indexes, _ = groups.setdefault(compute_key(item), ([], []))
        expected_indexes.append(index)
    for index, item in enumerate(actual):
        _, actual_indexes = groups.setdefault(compute_key(item), ([], []))
        actual_indexes.append(index)
    return groups.values()


def _get_nested_value(value: Any, key_path: KeyPath) -> Any:
    """Return the member of `value` at `key_path`, or MISSING."""
    try:
        for key in key_path:
            value = value[key]
    except LookupError, TypeError:
        return MISSING
    return value


def _compute_grouping_key(value: Any, is_prose: bool, compares_prose: bool) -> Hashable:
    """Return a key that is equal for any two values that could match. Prose counts only if `compares_prose`."""
    if is_prose and is_empty_value(value):
        return None
    if isinstance(value, list | dict):
        return _ANY_CONTENT
    if is_prose and not compares_prose and isinstance(value, str):
        return _ANY_CONTENT
    return get_scalar_comparison_key(value)
