"""A token-level diff of an expected and an actual value, so that a report highlights only the differences."""

import re
from difflib import SequenceMatcher
from itertools import groupby

from msgspec import Struct

# A token is a JSON escape sequence, a word, a run of whitespace, or any other character.
_TOKEN_PATTERN = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|\w+|\s+|.", re.DOTALL)
# Alignment takes quadratic time. A longer range between the first and the last difference is highlighted entirely.
_MAX_ALIGNED_TOKENS = 1500
_CONTEXT_CHARACTERS = 80


class DiffSpan(Struct, frozen=True, array_like=True):
    """A part of one side of a diff. Its JSON form is `[text, is_different]`."""

    text: str
    is_different: bool = False


def compute_diff_spans(expected: str, actual: str) -> tuple[list[DiffSpan], list[DiffSpan]]:
    """Split `expected` and `actual` into equal and different spans. Long equal spans are shortened."""
    expected_tokens = _TOKEN_PATTERN.findall(expected)
    actual_tokens = _TOKEN_PATTERN.findall(actual)
    prefix_length = _count_common_prefix(expected_tokens, actual_tokens)
    suffix_length = _count_common_suffix(expected_tokens[prefix_length:], actual_tokens[prefix_length:])
    expected_end = len(expected_tokens) - suffix_length
    actual_end = len(actual_tokens) - suffix_length
    prefix = DiffSpan("".join(expected_tokens[:prefix_length]))
    suffix = DiffSpan("".join(expected_tokens[expected_end:]))
    expected_spans, actual_spans = _align_tokens(
        expected_tokens[prefix_length:expected_end], actual_tokens[prefix_length:actual_end]
    )
    return _merge_spans([prefix, *expected_spans, suffix]), _merge_spans([prefix, *actual_spans, suffix])


def _count_common_prefix(left_tokens: list[str], right_tokens: list[str]) -> int:
    for index, (left_token, right_token) in enumerate(zip(left_tokens, right_tokens, strict=False)):
        if left_token != right_token:
            return index
    return min(len(left_tokens), len(right_tokens))


def _count_common_suffix(left_tokens: list[str], right_tokens: list[str]) -> int:
    return _count_common_prefix(left_tokens[::-1], right_tokens[::-1])


def _align_tokens(expected_tokens: list[str], actual_tokens: list[str]) -> tuple[list[DiffSpan], list[DiffSpan]]:
    if max(len(expected_tokens), len(actual_tokens)) > _MAX_ALIGNED_TOKENS:
        expected_span = DiffSpan("".join(expected_tokens), is_different=True)
        actual_span = DiffSpan("".join(actual_tokens), is_different=True)
        return [expected_span], [actual_span]
    expected_spans = []
    actual_spans = []
    matcher = SequenceMatcher(str.isspace, expected_tokens, actual_tokens)
    for tag, expected_start, expected_end, actual_start, actual_end in matcher.get_opcodes():
        expected_text = "".join(expected_tokens[expected_start:expected_end])
        actual_text = "".join(actual_tokens[actual_start:actual_end])
        # Equal whitespace between two changed words counts as different, so that they form one highlight.
        is_different = tag != "equal" or expected_text.isspace()
        expected_spans.append(DiffSpan(expected_text, is_different))
        actual_spans.append(DiffSpan(actual_text, is_different))
    return expected_spans, actual_spans


def _merge_spans(spans: list[DiffSpan]) -> list[DiffSpan]:
    """Drop the empty `spans`, join adjacent ones of the same kind, and elide the middle of long equal ones."""
    non_empty_spans = [span for span in spans if span.text]
    merged_spans = []
    for is_different, group in groupby(non_empty_spans, key=lambda span: span.is_different):
        text = "".join(span.text for span in group)
        if not is_different and len(text) > 3 * _CONTEXT_CHARACTERS:
            text = f"{text[:_CONTEXT_CHARACTERS]} \u2026 {text[-_CONTEXT_CHARACTERS:]}"
        merged_spans.append(DiffSpan(text, is_different))
    return merged_spans
