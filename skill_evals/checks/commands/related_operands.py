"""The heuristics for operands that differ as text, but may denote the same object."""

import posixpath
import re
from fnmatch import fnmatchcase

_COMPONENT_SEPARATOR = re.compile(r"[/:@=,]")


def is_related_text(expected: str, actual: str) -> bool:
    """Return whether one of `expected` and `actual` contains the other, or they share their last component.

    `actual` may also be a glob that matches `expected`.
    """
    expected = expected.casefold().rstrip("/")
    actual = actual.casefold().rstrip("/")
    if _contains_words(actual, expected) or _contains_words(expected, actual):
        return True
    expected_component = _COMPONENT_SEPARATOR.split(expected)[-1]
    actual_component = _COMPONENT_SEPARATOR.split(actual)[-1]
    return bool(actual_component) and fnmatchcase(expected_component, actual_component)


def is_covered_path(expected_path: str, actual_path: str) -> bool:
    """Return whether `actual_path` is `expected_path`, an ancestor of it, or a glob for it. Both are normalized."""
    return expected_path.startswith(posixpath.join(actual_path, "")) or fnmatchcase(expected_path, actual_path)


def _contains_words(text: str, part: str) -> bool:
    """Return whether `text` contains `part` between word boundaries. A hyphen is no boundary."""
    if part not in text or not any(map(str.isalnum, part)):
        return False
    return re.search(rf"(?<![\w-]){re.escape(part)}(?![\w-])", text) is not None
