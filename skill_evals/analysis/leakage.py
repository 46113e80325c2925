"""Detection of instructions that quote a case's prompt.

Such instructions can leak the answer to the agent, so the case is no evidence of their quality.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

_WORD_PATTERN = re.compile(r"\w+")
_ESCAPED_WHITESPACE_PATTERN = re.compile(r"\\[nrt]")
_SENTENCE_END_PATTERN = re.compile(r"\n|(?<=[.?!])\s")


def find_distinctive_phrases(prompts: Mapping[str, str]) -> dict[str, list[str]]:
    """Return, by case id, the normalized lines and sentences that occur in only one of `prompts`.

    For a case that has none, the phrase is its full prompt, if that is unique.
    """
    sentences_by_case = {case_id: _SENTENCE_END_PATTERN.split(prompt) for case_id, prompt in prompts.items()}
    phrases_by_case = _select_unique_phrases(sentences_by_case)
    full_prompts = {case_id: [prompt] for case_id, prompt in prompts.items() if not phrases_by_case[case_id]}
    return phrases_by_case | _select_unique_phrases(full_prompts)


def is_newly_quoted(phrases: Sequence[str], new_texts: Iterable[str], old_texts: Iterable[str]) -> bool:
    """Return whether at least half of `phrases`, by length, occur in `new_texts` and not in `old_texts`."""
    normalized_new = [_normalize_instructions(text) for text in new_texts]
    normalized_old = [_normalize_instructions(text) for text in old_texts]
    quoted_length = 0
    for phrase in phrases:
        if _contains_phrase(normalized_new, phrase) and not _contains_phrase(normalized_old, phrase):
            quoted_length += len(phrase)
    return quoted_length > 0 and 2 * quoted_length >= sum(map(len, phrases))


def _contains_phrase(texts: Iterable[str], phrase: str) -> bool:
    return any(phrase in text for text in texts)


def _select_unique_phrases(texts_by_case: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Normalize the texts of each case, and keep the distinctive ones that no other case has."""
    phrases_by_case = {}
    case_counts: Counter[str] = Counter()
    for case_id, texts in texts_by_case.items():
        phrases = list(dict.fromkeys(map(_normalize_text, texts)))
        phrases_by_case[case_id] = phrases
        case_counts.update(phrases)

    unique_phrases = {}
    for case_id, phrases in phrases_by_case.items():
        unique_phrases[case_id] = [phrase for phrase in phrases if case_counts[phrase] == 1 and _is_distinctive(phrase)]
    return unique_phrases


def _is_distinctive(phrase: str) -> bool:
    """Return False if `phrase` is only numbers or a single plain word, which occur in many texts by chance."""
    stripped_phrase = phrase.strip()
    return any(map(str.isalpha, stripped_phrase)) and not stripped_phrase.isalpha()


def _normalize_text(text: str) -> str:
    """Return the case-folded words of `text`, without punctuation or line breaks.

    The leading and trailing spaces make a substring search match only at word boundaries.
    """
    folded_text = _ESCAPED_WHITESPACE_PATTERN.sub(" ", text).casefold()
    words = _WORD_PATTERN.findall(folded_text)
    return f" {' '.join(words)} "


_normalize_instructions = lru_cache(maxsize=256)(_normalize_text)
