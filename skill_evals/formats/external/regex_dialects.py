"""Translation of JavaScript and Go regular expressions to equivalent Python patterns, and their composition."""

import json
import re
from typing import Any

from msgspec import Struct

_TOKEN_PATTERN = re.compile(
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"  # A surrogate pair.
    r"|\\[ux]\{[0-9a-fA-F]{1,6}\}"  # A code point.
    r"|\\k<\w+>"  # A named backreference.
    r"|\\c[A-Za-z]"  # A control character.
    r"|\\[pP]\{[^{}]*\}"  # A Unicode property.
    r"|\\."  # Any other escape.
    r"|\[:\^?[a-z]+:\]"  # A POSIX class.
    r"|\[\^?\]?"  # The start of a character class, or an empty class.
    r"|\{,"  # A quantifier in Python, but literal text in both dialects.
    r"|\(\?[imsU]*+(?:-[imsU]++)?[:)]"  # Inline flags.
    r"|.",
    re.DOTALL,
)
_GO_QUOTED_TEXT_PATTERN = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_LEADING_FLAGS_PATTERN = re.compile(r"\(\?([ims]+)\)")
# Digits and word characters are ASCII in both dialects, so `\bgit\b` matches between Chinese characters.
_REPLACEMENTS_OUTSIDE_CLASS = frozendict(
    {
        r"\d": "[0-9]",
        r"\D": "[^0-9]",
        r"\w": "[0-9A-Za-z_]",
        r"\W": "[^0-9A-Za-z_]",
        r"\b": r"(?a:\b)",
        r"\B": r"(?a:\B)",
        "{,": r"\{,",
    }
)
_REPLACEMENTS_INSIDE_CLASS = frozendict({r"\d": "0-9", r"\w": "0-9A-Za-z_", "[": r"\[", "[^": r"\[^"})
_JAVASCRIPT_EMPTY_CLASSES = frozendict({"[^]": r"[\s\S]", "[]": "(?!)"})
_JAVASCRIPT_ESCAPE_LETTERS = "bBdDfnpPrsStuvwWx"


class RegexAnchors(Struct, frozen=True):
    """The patterns that replace `^` and `$`."""

    start: str
    end: str


FULL_TEXT_ANCHORS = RegexAnchors("^", "$")
"""Python's `$` also matches before a final newline. This is intended, since only some CLIs print that newline."""
JSON_STRING_ANCHORS = RegexAnchors('(?<=":")', '(?="[,}])')
"""The start and the end of a member's string value in compact JSON."""


def translate_javascript_regex(pattern: str, flags: str = "", anchors: RegexAnchors = FULL_TEXT_ANCHORS) -> str:
    """Translate the JavaScript `pattern`. `flags` become part of the result, so it can be embedded in a pattern."""
    translated = _translate_pattern(pattern, flags, anchors, is_javascript=True)
    if "y" in flags:
        return rf"\A(?:{translated})"
    return translated


def translate_go_regex(pattern: str, flags: str = "", anchors: RegexAnchors = FULL_TEXT_ANCHORS) -> str:
    """Translate the Go `pattern`. `flags` become part of the result, so it can be embedded in a pattern."""
    unquoted_pattern = _GO_QUOTED_TEXT_PATTERN.sub(_escape_quoted_text, pattern)
    return _translate_pattern(unquoted_pattern, flags, anchors, is_javascript=False)


def build_min_count_pattern(pattern: str, min_count: int) -> str:
    """Return a pattern for text that has at least `min_count` non-overlapping matches of `pattern`."""
    return rf"\A(?>[\s\S]*?(?:{pattern})){{{min_count}}}"


def build_all_of_pattern(patterns: list[str]) -> str:
    """Return a pattern for text that has a match of each of `patterns`. It is empty if `patterns` is."""
    if not patterns:
        return ""
    lookaheads = [rf"(?=[\s\S]*?(?:{pattern}))" for pattern in patterns]
    return r"\A" + "".join(lookaheads)


def build_negated_pattern(pattern: str) -> str:
    """Return a pattern for text that has no match of `pattern`."""
    return rf"\A(?![\s\S]*?(?:{pattern}))"


def build_json_member_pattern(name: str, value_pattern: str) -> str:
    """Return a pattern for the member `name` in compact JSON, whose value starts with a match of `value_pattern`."""
    return f"{_escape_as_json(name)}:{value_pattern}"


def build_json_value_pattern(value: Any) -> str:
    """Return a pattern for exactly `value` as the value of a member in compact JSON."""
    return _escape_as_json(value) + r"(?=[,}])"


def build_json_string_pattern(pattern: str) -> str:
    """Return a pattern for a JSON string that contains a match of `pattern`, which uses `JSON_STRING_ANCHORS`."""
    return rf'"(?:[^"\\]|\\.)*?(?:{pattern})'


def _escape_as_json(value: Any) -> str:
    return re.escape(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _escape_quoted_text(match: re.Match[str]) -> str:
    r"""Return the escaped content if `match` is a `\Q...\E` section, and any other escape sequence unchanged."""
    if match[1] is None:
        return match[0]
    return re.escape(match[1])


def _translate_pattern(pattern: str, flags: str, anchors: RegexAnchors, *, is_javascript: bool) -> str:
    while flags_match := _LEADING_FLAGS_PATTERN.match(pattern):
        pattern = pattern[flags_match.end() :]
        flags += flags_match[1]

    replacements_outside_class = _build_replacements(anchors, is_javascript=is_javascript)
    translated_tokens = []
    is_inside_class = False
    for token in _TOKEN_PATTERN.findall(pattern):
        if is_inside_class:
            replacement = _REPLACEMENTS_INSIDE_CLASS.get(token)
            is_inside_class = token not in ("]", "[]", "[^]")
        else:
            replacement = replacements_outside_class.get(token)
            # Go has no empty classes: a `]` at the start of a class is its first member.
            is_inside_class = token in ("[", "[^") or (token in _JAVASCRIPT_EMPTY_CLASSES and not is_javascript)
        translated_tokens.append(replacement or _translate_token(token, is_javascript=is_javascript))

    translated = "".join(translated_tokens)
    inline_flags = "".join(flag for flag in "ims" if flag in flags)
    if inline_flags:
        return f"(?{inline_flags}:{translated})"
    return translated


def _build_replacements(anchors: RegexAnchors, *, is_javascript: bool) -> dict[str, str]:
    """Return the replacement for each token that has a fixed one outside a character class."""
    replacements = {**_REPLACEMENTS_OUTSIDE_CLASS, "^": anchors.start, "$": anchors.end}
    if is_javascript:
        replacements.update(_JAVASCRIPT_EMPTY_CLASSES)
    elif anchors is FULL_TEXT_ANCHORS:
        replacements[r"\z"] = r"(?-m:$)"
    else:
        replacements[r"\z"] = anchors.end
    return replacements


def _translate_token(token: str, *, is_javascript: bool) -> str:
    if token.startswith("(?"):
        # Go's flag U makes quantifiers lazy. That changes the extent of a match, but not whether there is one.
        return token.replace("U", "").replace("-)", ")").replace("-:", ":").replace("(?)", "")
    if token.startswith((r"\u{", r"\x{")):
        return rf"\U{token[3:-1]:0>8}"
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith(r"\u") and token != r"\u":
        return str(json.loads(f'"{token}"'))
    control_match = re.fullmatch(r"\\c([A-Za-z])", token)
    if control_match:
        return rf"\x{ord(control_match[1]) % 32:02x}"
    if is_javascript and re.fullmatch(r"\\[A-Za-z]", token) and token[1] not in _JAVASCRIPT_ESCAPE_LETTERS:
        return token[1]  # JavaScript reads an unknown escape as the letter itself.
    return token
