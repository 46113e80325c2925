"""Translation of other tools' typed checks, such as `content_contains`, into equivalent predicate specs."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from skill_evals.formats.common.keys import split_identifier

# A type is parsed word by word, so `content_contains`, `contains_string` and `must-contain` all mean `contains`.
_IGNORED_WORDS = frozenset({"content", "output", "response", "reply", "text", "string", "must", "should", "does", "of"})
_NEGATION_WORDS = frozenset({"not", "no", "never", "absent", "excludes"})
_CANONICAL_WORDS = frozendict(
    {
        **dict.fromkeys(("contain", "include", "includes", "icontains", "substring", "phrase", "keyword"), "contains"),
        **dict.fromkeys(("pattern", "match", "matches", "regexp"), "regex"),
        **dict.fromkeys(("exist", "created"), "exists"),
    }
)
_TYPES_BY_WORDS = frozendict(
    {
        frozenset({"contains"}): "contains",
        frozenset({"contains", "all"}): "contains_all",
        frozenset({"contains", "any"}): "contains_any",
        frozenset({"regex"}): "regex",
        frozenset({"contains", "regex"}): "regex",
        frozenset({"file", "exists"}): "file_exists",
    }
)

_SINGULAR_LITERAL_KEYS = ("value", "substring", "phrase", "string", "keyword", "term", "needle")
_LITERAL_KEYS = (*_SINGULAR_LITERAL_KEYS, *(f"{key}s" for key in _SINGULAR_LITERAL_KEYS), "expected")
_PATTERN_KEYS = ("pattern", "regex", "value")
_PATH_KEYS = ("path", "file", "file_path")
_LETTER_CASE_KEYS = ("case_sensitive", "ignore_case", "case_insensitive")
_REGEX_METACHARACTER_PATTERN = re.compile(r"[\\|*+?^$\[({.]")

ALIAS_OPERAND_KEYS = frozenset(
    {*_LITERAL_KEYS, *_PATTERN_KEYS, *_PATH_KEYS, *_LETTER_CASE_KEYS, "patterns", "paths", "files"}
)
"""The operands of other tools' checks, which are never reported as misspellings of a predicate's operands."""
COMMON_ALIASES = (
    "not_contains",
    "content_contains",
    "contains_string",
    "contains_pattern",
    "not_regex",
    "file_contains",
)
"""The aliases that are suggested for a misspelled type."""


class CheckTypeAlias(Struct, frozen=True, kw_only=True):
    """The meaning of another tool's check type."""

    type_name: str | None
    """The equivalent built-in type, or None for a text search whose operands select `contains` or `regex`."""
    is_negated: bool
    reads_file: bool = False
    ignores_case: bool = False


def parse_type_alias(declared_type: str) -> CheckTypeAlias | None:
    """Return the meaning of `declared_type`, or None if it has no built-in equivalent."""
    words = set(split_identifier(declared_type))
    is_negated = not words.isdisjoint(_NEGATION_WORDS)
    significant_words = frozenset(_CANONICAL_WORDS.get(word, word) for word in words - _IGNORED_WORDS - _NEGATION_WORDS)
    if not significant_words:
        # The operands determine what `content`, `excludes` or `must_not` means. `absent` is a built-in type.
        if declared_type == "content" or (is_negated and declared_type != "absent"):
            return CheckTypeAlias(type_name=None, is_negated=is_negated)
        return None
    type_name = _TYPES_BY_WORDS.get(significant_words) or _TYPES_BY_WORDS.get(significant_words - {"file"})
    if type_name is None:
        return None
    return CheckTypeAlias(
        type_name=type_name,
        is_negated=is_negated,
        reads_file="file" in significant_words,
        ignores_case="icontains" in words,
    )


def translate_alias_operands(alias: CheckTypeAlias, declared_operands: dict[str, Any]) -> dict[str, Any] | None:
    """Return the predicate spec for `alias` with `declared_operands`, or None unless every operand is recognized."""
    operands = dict(declared_operands)  # Each operand is removed as it is translated.
    # Unless the type contains "file", `path` may be a path into the JSON of the reply.
    path = pop_first_value(operands, _PATH_KEYS if alias.reads_file else ("file", "file_path"))
    if alias.type_name == "file_exists":
        spec = {"type": "file_exists", "path": path or pop_first_value(operands, ("pattern", "glob", "value"))}
    else:
        spec = _pop_text_search_spec(alias, operands)
        if path or alias.reads_file:
            spec["file"] = path
        if _pop_ignore_case(operands) or alias.ignores_case:
            spec["flags"] = "i" + str(operands.pop("flags", "")).replace("i", "")
    for key in ("flags", "field", "turn"):
        if key in operands:
            spec[key] = operands.pop(key)
    spec["negate"] = is_true_value(operands.pop("negate", False)) != alias.is_negated
    if operands or None in spec.values():
        return None
    return spec


def pop_first_value(operands: dict[str, Any], keys: Iterable[str]) -> Any:
    """Remove the first of `keys` that is in `operands` and return its value. Return None if there is none."""
    for key in keys:
        if key in operands:
            return operands.pop(key)
    return None


def is_true_value(value: Any) -> bool:
    """Return whether `value` is True or the string "true" in any letter case."""
    return str(value).lower() == "true"


def _pop_text_search_spec(alias: CheckTypeAlias, operands: dict[str, Any]) -> dict[str, Any]:
    """Remove the search term from `operands` and return a spec for it, in which a missing or invalid term is None."""
    has_pattern = "pattern" in operands or "regex" in operands
    if alias.type_name == "regex" or (alias.type_name is None and has_pattern):
        pattern = pop_first_value(operands, _PATTERN_KEYS)
        return {"type": "regex", "pattern": pattern if isinstance(pattern, str) else None}
    # The `pattern` of a `contains` check can be a literal or a regex, so it is accepted only if both are equivalent.
    literal_keys = _LITERAL_KEYS
    pattern = operands.get("pattern")
    if isinstance(pattern, str) and not _REGEX_METACHARACTER_PATTERN.search(pattern):
        literal_keys = (*_LITERAL_KEYS, "pattern")
    literal = pop_first_value(operands, literal_keys)
    if not isinstance(literal, list):
        return {"type": "contains", "substring": _to_substring(literal)}
    substrings = [_to_substring(item) for item in literal]
    return {"type": _select_list_type(alias), "substrings": None if None in substrings else substrings}


def _select_list_type(alias: CheckTypeAlias) -> str:
    """Return the type that applies `alias` to a list of substrings. A negated `contains` forbids each of them."""
    if alias.type_name in ("contains_all", "contains_any"):
        return alias.type_name
    return "contains_any" if alias.is_negated else "contains_all"


def _pop_ignore_case(operands: dict[str, Any]) -> bool:
    """Remove the letter case options from `operands`, and return whether any of them disables case sensitivity."""
    ignores_case = False
    for key in ("ignore_case", "case_insensitive"):
        if is_true_value(operands.pop(key, False)):
            ignores_case = True
    for key in ("case_sensitive", "caseSensitive"):
        if not is_true_value(operands.pop(key, True)):
            ignores_case = True
    return ignores_case


def _to_substring(value: Any) -> str | None:
    if isinstance(value, str) or type(value) in (int, float):
        return str(value)
    return None
