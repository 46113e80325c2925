"""The formatting of values for messages and reports, including untrusted text from a user or an agent."""

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any
lazy import difflib

from skill_evals.model.diagnostics import KeyPath

_ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z]|[78=>cM])")
_UNPRINTABLE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile("([0-9]{1,18})")
_LONG_COMBINING_SEQUENCE = r"(?<![^\x00-\x7f\w])[^\x00-\x7f\w]{1000}"


def strip_ansi_escapes(text: str) -> str:
    """Return `text` without ANSI escape sequences."""
    if "\x1b" not in text:
        return text
    return _ANSI_ESCAPE.sub("", text)


def escape_unprintable(text: str) -> str:
    """Replace the characters of `text` that could control a terminal or invalidate XML with backslash escapes."""
    return _UNPRINTABLE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC form. Editors and file systems store accents either composed or decomposed."""
    if text.isascii():
        return text
    # Normalization takes quadratic time in the length of a sequence of combining marks. No language has long ones.
    if re.search(_LONG_COMBINING_SEQUENCE, text):
        return text
    return unicodedata.normalize("NFC", text)


def truncate_text(text: str, limit: int = 200) -> str:
    """Return `text`, or its first `limit` characters and an ellipsis if it is longer."""
    if len(text) <= limit:
        return text
    return text[:limit] + "..."


def format_single_line(text: str, limit: int = 200) -> str:
    """Collapse the whitespace in `text`, and truncate the result to `limit` characters."""
    words = text[: limit * 4].split()
    return truncate_text(" ".join(words), limit)


def format_exception(error: BaseException) -> str:
    """Return the class name and the message of `error` as one truncated line."""
    return format_single_line(f"{type(error).__name__}: {error}")


def format_value(value: Any, limit: int = 200) -> str:
    """Return `value` as one line of JSON truncated to `limit` characters, so that `"1"` and `1` look different."""
    if isinstance(value, str):
        value = value[: limit + 1]
    return truncate_text(json.dumps(value, ensure_ascii=False), limit)


def quote_span(text: str, start: int, end: int, margin: int = 50) -> str:
    """Quote `text[start:end]` with `margin` characters of context on both sides."""
    quote_start = max(0, start - margin)
    quote_end = min(end, start + 200) + margin
    quoted_text = text[quote_start:quote_end]
    if quote_start > 0:
        quoted_text = "..." + quoted_text
    if quote_end < len(text):
        quoted_text += "..."
    return format_value(quoted_text, 400)


def format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` in dotted form, such as `cases[0].prompt`."""
    text = ""
    for key in key_path:
        text += f"[{key}]" if isinstance(key, int) else f".{key}"
    return text.removeprefix(".")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which is pluralized unless `count` is 1."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count:,} {noun}s"


def format_cost(cost: float | None) -> str:
    """Return `cost` in dollars, or a dash if it is unknown."""
    if cost is None:
        return "-"
    if cost < 1:
        return f"${cost:.4f}"
    return f"${cost:,.2f}"


def format_list(names: Iterable[str], limit: int = 5) -> str:
    """Join the first `limit` of `names` with commas, followed by the number of omitted names."""
    all_names = list(names)
    text = ", ".join(all_names[:limit])
    if len(all_names) > limit:
        text += f" and {len(all_names) - limit:,} more"
    return text


def find_closest_match(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the candidate that is most similar to `name`, or None if no similarity ratio reaches `cutoff`."""
    matches = difflib.get_close_matches(name, list(candidates), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name closest to `name`, or lists `valid_names` if none is close."""
    candidates = list(valid_names)
    closest_match = find_closest_match(name, candidates)
    if closest_match:
        return f"Did you mean {format_value(closest_match)}?"
    return f"Use one of: {format_list(candidates, 16)}"


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that compares the numbers in `name` by value, so that `case-2` precedes `case-10`."""
    parts = _NUMBER.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts
