"""The normalization of typographic punctuation and Markdown emphasis, so that a phrase matches in any styling."""

import re
from collections.abc import Iterator

from skill_evals.text.formatting import normalize_unicode

_ASCII_REPLACEMENTS = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f", '"'),
    **dict.fromkeys("\u2010\u2011", "-"),
    **dict.fromkeys("\u00a0\u2007\u2009\u200a\u202f", " "),
    **dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""),
}
_TYPOGRAPHIC_CHARACTER = re.compile(f"[{''.join(_ASCII_REPLACEMENTS)}]")
_EMPHASIS_BY_DELIMITER = {
    # An asterisk between digits is a multiplication sign.
    "*": re.compile(r"(?!(?<=[\d*])\*+\d)\*{1,3}+(?=\S)([^*\n]++)(?<=\S)\*{1,3}"),
    "_": re.compile(r"(?<!\w)_{1,3}+(?=\S)((?:[^_\n]++|(?<=[^\W_])_(?=[^\W_]))++)(?<=\S)_{1,3}+(?!\w)"),
    "`": re.compile(r"`([^`\n]++)`"),
}
_ESCAPED_PUNCTUATION = re.compile(r"\\([-_*`#.!<>|~()\[\]])")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


def _normalize_punctuation(text: str) -> str:
    """Replace typographic quotes, hyphens and spaces in `text` with ASCII, and remove invisible characters."""
    if text.isascii():
        return text
    return _TYPOGRAPHIC_CHARACTER.sub(lambda match: _ASCII_REPLACEMENTS[match[0]], text)


def _strip_emphasis(text: str) -> str:
    """Remove the Markdown emphasis, code span delimiters and backslash escapes from `text`."""
    for delimiter, pattern in _EMPHASIS_BY_DELIMITER.items():
        if delimiter in text:
            text = pattern.sub(r"\1", text)
            text = pattern.sub(r"\1", text)  # The second pass handles italics nested in bold.
    if "\\" in text:
        text = _ESCAPED_PUNCTUATION.sub(r"\1", text)
    return text


def iter_typographic_variants(phrase: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the pairs of `phrase` and `text` to search: as written, with ASCII punctuation, and without emphasis.

    `phrase` keeps its emphasis, because `__init__` differs from `init`. A phrase with no letter or digit tests the
    punctuation itself, so it has no variants.
    """
    phrase = normalize_unicode(phrase)
    yield phrase, text
    if not _LETTER_OR_DIGIT.search(phrase):
        return
    plain_phrase = _normalize_punctuation(phrase)
    plain_text = _normalize_punctuation(text)
    if plain_phrase != phrase or plain_text != text:
        yield plain_phrase, plain_text
    unemphasized_text = _strip_emphasis(plain_text)
    if unemphasized_text != plain_text:
        yield plain_phrase, unemphasized_text
