"""The searchable text of a reply or a JSON value, and the searches that predicates and matchers run on it."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from skill_evals.errors import CheckError
from skill_evals.text import patterns
from skill_evals.text.formatting import normalize_unicode, quote_span, strip_ansi_escapes
from skill_evals.text.reasoning import strip_reasoning
from skill_evals.text.strict_json import iter_json_values
from skill_evals.text.typography import iter_typographic_variants

_ARBITRARY_TEXTS = ("q", "7", "Lorem ipsum dolor sit amet, 0 sed do.", "Zx qv wk jy\nvq kw. " * 40)


class TextMatch(Struct, frozen=True):
    """The span of a match in `text`, which may be a typographic variant of the text that was searched."""

    text: str
    start: int
    end: int

    def format_excerpt(self) -> str:
        """Return the match and its surrounding text, quoted."""
        return quote_span(self.text, self.start, self.end)


def extract_visible_text(reply: str) -> str:
    """Return `reply` without terminal escapes, a byte order mark and the model's reasoning, with LF line endings."""
    text = strip_ansi_escapes(reply).removeprefix("\ufeff").replace("\r\n", "\n")
    return strip_reasoning(text)


def list_searchable_texts(value: Any) -> list[str]:
    """Return the normalized texts to search in `value`.

    A string gives itself. Any other value gives its JSON and then each string in it, so that no escape hides a match.
    """
    if isinstance(value, str):
        return [normalize_unicode(value)]
    texts = [normalize_unicode(json.dumps(value, ensure_ascii=False))]
    texts += [normalize_unicode(member) for member in iter_json_values(value) if isinstance(member, str)]
    return texts


def find_pattern(pattern: str, texts: Sequence[str], flags: str = "") -> TextMatch | None:
    """Return the first match of the regular expression `pattern` in `texts`, or None."""
    for text in texts:
        span = patterns.search_pattern(pattern, text, flags)
        if span:
            return TextMatch(text, *span)
    return None


def find_phrase(phrase: str, texts: Sequence[str], ignore_case: bool = False) -> TextMatch | None:
    """Return the first occurrence of `phrase` in `texts`, ignoring typography, or None."""
    for text in texts:
        for phrase_variant, text_variant in iter_typographic_variants(phrase, text):
            if ignore_case:
                start = text_variant.casefold().find(phrase_variant.casefold())
            else:
                start = text_variant.find(phrase_variant)
            if start >= 0:
                return TextMatch(text_variant, start, start + len(phrase_variant))
    return None


def count_phrase(phrase: str, value: Any, ignore_case: bool = False) -> int:
    """Count the occurrences of `phrase` in the JSON of `value` or in its strings, whichever has more."""
    texts = list_searchable_texts(value)
    if ignore_case:
        phrase = phrase.casefold()
        texts = [text.casefold() for text in texts]
    full_text_count, *string_counts = [_count_in_text(phrase, text) for text in texts]
    return max(full_text_count, sum(string_counts))


@lru_cache(maxsize=4096)
def is_specific_pattern(pattern: str, flags: str = "") -> bool:
    """Return whether `pattern` requires more than arbitrary text, or arbitrary text of some length."""
    try:
        return find_pattern(pattern, _ARBITRARY_TEXTS, flags) is None
    except CheckError:
        return False


def _count_in_text(phrase: str, text: str) -> int:
    """Return the highest count of `phrase` in any typographic variant of `text`."""
    variants = iter_typographic_variants(phrase, text)
    return max(text_variant.count(phrase_variant) for phrase_variant, text_variant in variants)
