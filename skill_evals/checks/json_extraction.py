"""Extraction of the JSON answers from a reply, in one pass and without repairing malformed JSON."""

import json
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.errors import CheckError
from skill_evals.model import limits
from skill_evals.text import strict_json
from skill_evals.text.field_paths import MISSING
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.reasoning import find_reasoning_spans

LIST_ROOT_KEY = "[]"
"""The answer key of a check that reads a top-level list, which has no keys."""

_JSON_PREFIX = re.compile(r'\s*+(?:[-\d"{[]|true|false|null)')
_FENCE = r"(?P<fence>^[ \t]*+(?:```|~~~))"
_SCALAR = r'(?:"(?:[^"\\\n]++|\\.)*+"|-?[\d.]++|true|false|null)\s*+'
# The start of a value, valid or not. `{name}`, `[a link]` and `[0, 1)` are prose, and must not hide what follows.
_OBJECT_START = r"""\{(?=\s*+(?:["'}/#\u201c]|\{\s*+["{]|\w++\s*+:))"""
_ARRAY_START = rf"\[(?=\s*+(?:{_SCALAR},\s*+){{0,50}}+(?:[{{\]]|\[(?![^\W\d])|{_SCALAR}[,\]]))"
_ESCAPED_OBJECT = r'(?P<escaped>\{\s*+\\"[^{}]*+\})'
_SINGLE_QUOTED_ARRAY_START = r"\[(?<![\w\])]\[)(?=\s*+')"
_FENCE_OR_VALUE_START = re.compile(
    f"{_FENCE}|{_OBJECT_START}|{_ARRAY_START}|{_SINGLE_QUOTED_ARRAY_START}|{_ESCAPED_OBJECT}", re.M
)
_FENCE_LANGUAGE = re.compile(r"[`~]*+[ \t]*+(\w*+)")
_ANSWER_LANGUAGE = re.compile(r"|\w*json\w*|te?xt|plain(?:text)?|markdown|md", re.I)
_BLOCKQUOTE_PREFIX = re.compile(r"^(?:[ \t]*+>)++", re.M)
_SUBSCRIPT_START = re.compile(r"(?<=[A-Za-z0-9])\[")
_BRACKET = r"(?P<open>[\[{])|(?P<close>[\]}])"
_STRINGS = rf'(?:{strict_json.JSON_STRING_PATTERN}[^"\[\]{{}}\n]*+)++'
# No valid value spans a fence or a new paragraph of prose, so a truncated value ends there.
_VALUE_TOKEN = re.compile(rf"{_STRINGS}|{_BRACKET}|{_FENCE}|(?P<prose>\n[ \t]*+\n(?=[A-Z]))", re.M)
# A value with raw line breaks in a string can span them. It is recognized by its brackets closing later.
_MULTILINE_VALUE_TOKEN = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|{_BRACKET}', re.S)
_TRAILING_UNQUOTED_KEY = re.compile(r"[{,]\s*+\w++\Z")
_CHECKBOX_OR_CITATION = re.compile(r"\[(?: |\d+)\]")
_ESCAPE_SEQUENCES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\.)++")
_WORD = re.compile(r"[^\W\d_]+")
_MAX_LABEL_WORDS = 4
_LOOKBEHIND_LENGTH = 300
_MAX_RESCANS = 4
"""Detecting a truncated value scans the rest of the reply. These scans may total this multiple of its length."""


class JsonAnswer(Struct, frozen=True):
    """A JSON value in a reply. If it is malformed, `value` is MISSING and `parse_error` gives the reason."""

    value: Any
    parse_error: str = ""
    source_text: str = ""
    is_fenced: bool = False
    is_nested: bool = False
    """Whether it is a member of another value. It can then conflict with an answer, but is never one by itself."""
    is_inline: bool = False
    """Whether it is part of a sentence, of reasoning or of source code, as opposed to being presented by itself."""
    is_incidental: bool = False
    """Whether its context suggests that it is not an answer. It then never decides a check without a reviewer."""
    matched_keys: frozenset[str] = frozenset()
    """The answer keys that it has, or names if it is malformed. Set only if the reply has several values."""


class _FragmentSpan(Struct, frozen=True):
    """The position of an outermost value in a text."""

    start: int
    end: int
    language: str | None
    """The language of the enclosing code block, which may be empty. None if the value is not in a code block."""


def find_json_answers(text: str, keys: Collection[str]) -> list[JsonAnswer]:
    """Return the distinct values in `text` that could be the answer with `keys`, in order of last occurrence.

    The list is never empty, but its only value may be MISSING. The selection uses only key names, so it cannot prefer
    a draft that happens to be correct. Raise CheckError if `text` exceeds a limit.
    """
    if _JSON_PREFIX.match(text):
        full_text_answer = parse_json_answer(text)
        if full_text_answer.value is not MISSING:
            return [full_text_answer]
    fragments = list_reply_fragments(text)
    if len(fragments) == 1:
        return fragments
    # Inserting in reverse gives a repeated answer the position of its last occurrence.
    candidates = reversed(_select_candidate_answers(fragments, keys))
    distinct_answers: dict[tuple[str, bool], JsonAnswer] = {}
    for answer in candidates:
        identity = (answer.source_text, answer.is_nested)
        if identity not in distinct_answers or not answer.is_inline:
            distinct_answers[identity] = answer
    if len(distinct_answers) > limits.MAX_ANSWERS:
        raise CheckError(f"the reply contains more than {limits.MAX_ANSWERS:,} different answers")
    return [replace(answer, matched_keys=_match_keys(answer, keys)) for answer in reversed(distinct_answers.values())]


def find_last_json_answer(text: str, keys: Iterable[str]) -> JsonAnswer:
    """Return the last valid top-level answer with `keys` in `text`, or else the last answer of any kind.

    Among values without any of `keys`, an object is preferred to an array, then a fenced value to a bare one.
    """
    answers = find_json_answers(text, set(keys))
    valid_answers = [answer for answer in reversed(answers) if answer.value is not MISSING and not answer.is_nested]
    if not valid_answers:
        return answers[-1]
    if valid_answers[0].matched_keys:
        return valid_answers[0]
    return max(valid_answers, key=lambda answer: (isinstance(answer.value, dict), answer.is_fenced))


def iter_json_fragments(text: str) -> Iterator[JsonAnswer]:
    """Yield each outermost object or array in `text`, valid or not. Raise CheckError if `text` exceeds a limit."""
    for span in _iter_fragment_spans(text):
        yield _parse_fragment(text, span)


def list_reply_fragments(reply: str) -> list[JsonAnswer]:
    """Return the outermost values in the Markdown `reply`, with `is_incidental` set, and without source code syntax.

    Raise CheckError if `reply` exceeds a limit.
    """
    text = _BLOCKQUOTE_PREFIX.sub("", reply)
    spans = list(_iter_fragment_spans(text))
    fragments = [_parse_fragment(text, span) for span in spans]
    reasoning_spans = find_reasoning_spans(_mask_valid_fragments(text, spans, fragments))
    reply_fragments = []
    for span, fragment in zip(spans, fragments, strict=True):
        is_source_code = not _ANSWER_LANGUAGE.fullmatch(span.language or "")
        if is_source_code and fragment.value is MISSING and _get_line_prefix(text, span.start):
            continue
        is_reasoning = _is_index_in_spans(span.start, reasoning_spans)
        if is_source_code or is_reasoning or _is_inline_notation(fragment, text, span.start):
            fragment = replace(fragment, is_inline=True, is_incidental=True)
        reply_fragments.append(fragment)
    return reply_fragments


def parse_json_answer(source_text: str, is_fenced: bool = False) -> JsonAnswer:
    """Parse all of `source_text` as one strict JSON value."""
    try:
        return JsonAnswer(strict_json.parse_strict_json(source_text), "", source_text, is_fenced)
    except ValueError as error:
        return JsonAnswer(MISSING, strict_json.describe_json_error(error), source_text, is_fenced)


def list_unescaped_variants(text: str) -> list[str]:
    """Return `text` and, if valid JSON in it has escape sequences, a copy in which they are decoded."""
    if "\\" not in text:
        return [text]
    parts = []
    position = 0
    with suppress(CheckError):
        for fragment in iter_json_fragments(text):
            if fragment.value is not MISSING and "\\" in fragment.source_text:
                start = text.index(fragment.source_text, position)
                parts.append(text[position:start])
                parts.append(_decode_escapes(fragment.source_text))
                position = start + len(fragment.source_text)
    if not parts:
        return [text]
    return [text, normalize_unicode("".join(parts) + text[position:])]


def is_answer_quoted(answer: JsonAnswer, text: str) -> bool:
    """Return whether `text` contains the same JSON as `answer`, with any white space and escaping."""
    if _remove_spacing_and_escapes(answer.source_text) in _remove_spacing_and_escapes(text):
        return True
    if answer.value is MISSING:
        return False
    with suppress(CheckError):
        return any(fragment.value == answer.value for fragment in iter_json_fragments(text))
    return False


def _parse_fragment(text: str, span: _FragmentSpan) -> JsonAnswer:
    fragment = parse_json_answer(text[span.start : span.end], is_fenced=span.language is not None)
    if not fragment.is_fenced and _is_in_sentence(text, span.start, span.end):
        return replace(fragment, is_inline=True)
    return fragment


def _mask_valid_fragments(text: str, spans: list[_FragmentSpan], fragments: list[JsonAnswer]) -> str:
    """Return `text` with filler in the `spans` of valid `fragments`, so that a tag in a JSON string is no delimiter."""
    parts = []
    position = 0
    for span, fragment in zip(spans, fragments, strict=True):
        if fragment.value is not MISSING:
            parts += [text[position : span.start], "_" * (span.end - span.start)]
            position = span.end
    return "".join(parts) + text[position:]


def _is_index_in_spans(index: int, sorted_spans: list[tuple[int, int]]) -> bool:
    preceding_count = bisect_right(sorted_spans, index, key=lambda span: span[0])
    return preceding_count > 0 and index < sorted_spans[preceding_count - 1][1]


def _is_inline_notation(fragment: JsonAnswer, text: str, start: int) -> bool:
    """Return whether `fragment`, at `start` in `text`, is an inline empty value, subscript or malformed list."""
    if not fragment.is_inline:
        return False
    return fragment.value in ([], {}) or _is_malformed_list(fragment) or bool(_SUBSCRIPT_START.match(text, start))


def _is_malformed_list(fragment: JsonAnswer) -> bool:
    return fragment.value is MISSING and fragment.source_text.startswith("[")


def _get_line_prefix(text: str, index: int) -> str:
    return text[max(0, index - _LOOKBEHIND_LENGTH) : index].rpartition("\n")[2]


def _is_in_sentence(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` shares a line with words other than a label, such as `Final answer:`."""
    line_suffix = text[end : end + _LOOKBEHIND_LENGTH].partition("\n")[0]
    line_prefix = _get_line_prefix(text, start)
    if line_prefix.endswith(">") and line_suffix.startswith("</"):  # The content of an XML element.
        return False
    if _WORD.search(line_suffix):
        return True
    if line_prefix.count("`") % 2 == 1 and _WORD.search(line_prefix.rpartition("`")[2]):  # Part of a code span.
        return True
    is_label = line_prefix.rstrip(" *_`").endswith((":", "\uff1a"))
    max_word_count = _MAX_LABEL_WORDS if is_label else 0
    return len(_WORD.findall(line_prefix)) > max_word_count


def _decode_escapes(source_text: str) -> str:
    return _ESCAPE_SEQUENCES.sub(lambda match: json.loads(f'"{match[0]}"'), source_text)


def _remove_spacing_and_escapes(text: str) -> str:
    return re.sub(r"(?:\s|\\++[nt]?)++", "", text)


def _select_candidate_answers(fragments: list[JsonAnswer], keys: Collection[str]) -> list[JsonAnswer]:
    """Return the `fragments` that have one of `keys`, and later ones that wrap an answer or are a malformed one."""
    keyed_indexes = [index for index, fragment in enumerate(fragments) if _has_any_key(fragment, keys)]
    if not keyed_indexes:
        return _select_fallback_answers(fragments, keys)
    # An incidental value does not supersede a malformed answer before it.
    answer_indexes = [index for index in keyed_indexes if not fragments[index].is_incidental]
    last_index = (answer_indexes or keyed_indexes)[-1]
    answers = [fragments[index] for index in keyed_indexes if index <= last_index]
    later_fragments = fragments[last_index + 1 :]
    for fragment in later_fragments:
        answers += _iter_nested_answers(fragment.value, keys)
    answers += [fragment for fragment in later_fragments if _match_keys(fragment, keys)]
    return answers


def _select_fallback_answers(fragments: list[JsonAnswer], keys: Collection[str]) -> list[JsonAnswer]:
    """Return the `fragments` that could be the answer, when no valid fragment has one of `keys`.

    Those are the objects and the malformed answers. An array counts if there is no object, or if there are no `keys`
    and it is not part of a sentence.
    """
    valid_fragments = [fragment for fragment in fragments if fragment.value is not MISSING]
    if not valid_fragments:
        return fragments[-1:] or [JsonAnswer(MISSING)]
    has_object = any(isinstance(fragment.value, dict) for fragment in valid_fragments)
    answers = []
    for fragment in fragments:
        if isinstance(fragment.value, list):
            is_eligible = not has_object or not (keys or fragment.is_inline)
            is_answer = is_eligible and not _is_checkbox_or_citation(fragment)
        else:
            is_answer = isinstance(fragment.value, dict) or _is_malformed_answer(fragment, keys)
        if is_answer:
            answers.append(fragment)
    return answers if any(answer.value is not MISSING for answer in answers) else [valid_fragments[-1], *answers]


def _iter_nested_answers(value: Any, keys: Collection[str]) -> Iterator[JsonAnswer]:
    """Yield the direct members of `value` that have all of `keys`, as in `{"final": {...}}` or `[{...}]`."""
    for member in strict_json.get_json_children(value):
        if isinstance(member, dict) and all(key in member for key in keys):
            yield JsonAnswer(member, source_text=json.dumps(member, ensure_ascii=False), is_nested=True)


def _has_any_key(fragment: JsonAnswer, keys: Collection[str]) -> bool:
    return fragment.value is not MISSING and bool(_match_keys(fragment, keys))


def _is_malformed_answer(fragment: JsonAnswer, keys: Collection[str]) -> bool:
    """Return whether `fragment` is invalid JSON that appears to use one of `keys`, or is a list if there are none."""
    if not keys:
        return _is_malformed_list(fragment) and not fragment.is_inline
    return fragment.value is MISSING and bool(_match_keys(fragment, keys))


def _match_keys(fragment: JsonAnswer, keys: Collection[str]) -> frozenset[str]:
    """Return those of `keys` that `fragment` has or, if it is malformed, appears to use."""
    if isinstance(fragment.value, dict):
        return frozenset(key for key in keys if key in fragment.value)
    if LIST_ROOT_KEY in keys and _is_malformed_list(fragment):
        return frozenset({LIST_ROOT_KEY})
    if fragment.value is MISSING:
        return frozenset(key for key in keys if _is_key_named(key, fragment.source_text))
    if LIST_ROOT_KEY in keys and not _is_checkbox_or_citation(fragment):
        return frozenset({LIST_ROOT_KEY})
    return frozenset()


def _is_key_named(key: str, source_text: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(key)}(?:\\?[\"'\u201d]|\s*+:)", source_text) is not None


def _is_checkbox_or_citation(fragment: JsonAnswer) -> bool:
    return not fragment.is_fenced and _CHECKBOX_OR_CITATION.fullmatch(fragment.source_text) is not None


def _iter_fragment_spans(text: str) -> Iterator[_FragmentSpan]:
    """Yield the span of each outermost value in `text`."""
    position = 0
    language: str | None = None
    rescan_budget = _MAX_RESCANS * len(text) + limits.MB
    for _ in range(limits.MAX_JSON_CANDIDATES):
        match = _FENCE_OR_VALUE_START.search(text, position)
        if match is None:
            return
        if match["fence"]:
            position = match.end()
            language = _read_fence_language(text, position) if language is None else None
            continue
        if match["escaped"]:  # Its quotes are not paired, so only its braces show where it ends.
            position = match.end()
            yield _FragmentSpan(match.start(), position, language)
            continue
        start = match.start()
        position, is_closed = _find_value_end(text, start, _VALUE_TOKEN)
        if not is_closed:
            multiline_end, is_closed = _find_value_end(text, start, _MULTILINE_VALUE_TOKEN)
            rescan_budget -= multiline_end - start
            if is_closed or rescan_budget < 0:
                position = multiline_end
            else:
                position = _find_unclosed_value_end(text, start, position)
        yield _FragmentSpan(start, position, language)
        if language is not None and text.startswith("```", position):
            language = None
            position += len("```")
    raise CheckError(f"the reply contains more than {limits.MAX_JSON_CANDIDATES:,} JSON fragments")


def _read_fence_language(text: str, fence_end: int) -> str:
    match = _FENCE_LANGUAGE.match(text, fence_end)
    return match[1] if match else ""


def _find_value_end(text: str, start: int, token_pattern: re.Pattern[str]) -> tuple[int, bool]:
    """Return the index at which the value at `start` ends, and whether its brackets are balanced there."""
    depth = 0
    for token in token_pattern.finditer(text, start):
        if token.lastgroup == "open":
            depth += 1
            if depth > limits.MAX_NESTING_DEPTH:
                raise CheckError(f"the reply's {strict_json.JsonDepthError()}")
        elif token.lastgroup == "close":
            depth -= 1
            if depth == 0:
                return token.end(), True
        elif token.lastgroup:
            return token.start(), False
    return len(text), False


def _find_unclosed_value_end(text: str, start: int, max_end: int) -> int:
    """Return the index, at most `max_end`, at which the unclosed value at `start` ends.

    The value includes all that could be its members, but not a value that follows prose.
    """
    for token in _VALUE_TOKEN.finditer(text, start + 1, max_end):
        if token.lastgroup != "open":
            continue
        index = token.start()
        preceding_text = text[max(start, index - _LOOKBEHIND_LENGTH) : index].rstrip()
        if not _can_precede_member(preceding_text):
            return index
    return max_end


def _can_precede_member(text: str) -> bool:
    """Return whether `text` ends as JSON does before a member's value, allowing for a missing comma."""
    if not text.endswith(":"):
        return text[-1:] in ",[]{}"
    before_colon = text[:-1].rstrip()
    return before_colon.endswith(('"', "'", "\u201d")) or _TRAILING_UNQUOTED_KEY.search(before_colon) is not None
