"""Selects the facts of a pin: those that a correct answer retains and that the answers of other cases lack."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice, product
from math import prod

from skill_evals.authoring.facts import FactKind, ProseFact, extract_alphanumeric_tokens, extract_facts
from skill_evals.lint.instructions import SearchableText
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.patterns import search_pattern

_MAX_FACTS_PER_TEXT = 8
_MAX_INITIAL_PINS = 15
_MAX_GROUP_SIZE = 4
_SUFFICIENT_GROUP_PROBABILITY = 0.94
_MIN_PIN_PROBABILITY = 0.45

type ReferenceTexts = tuple[str, ...]
"""The expected prose of a field: one text, or each text of a list."""
type FactGroup = tuple[ProseFact, ...]
"""Alternative facts, of which an answer must mention at least one."""
type PinGroups = tuple[FactGroup, ...]
"""The groups that an answer must all match: two for a single text, or one per list item so that none can be omitted."""


class SiblingAnswerIndex:
    """The references that the cases of one suite expect under one key, indexed by token for speed in large suites."""

    def __init__(self, references: Iterable[ReferenceTexts]) -> None:
        self._texts_by_token: dict[str, set[str]] = defaultdict(set)
        for reference in references:
            text = _join_texts(reference)
            for token in extract_alphanumeric_tokens(text):
                self._texts_by_token[token].add(text)

    def has_matching_sibling(self, pin: PinGroups, reference: ReferenceTexts) -> bool:
        """Return whether an indexed reference other than `reference` matches `pin`."""
        reference_text = _join_texts(reference)
        # A match must satisfy every group, so it is enough to test the candidates of the most selective one.
        candidate_sets = min(map(self._find_candidate_sets, pin), key=lambda text_sets: sum(map(len, text_sets)))
        for text in chain.from_iterable(candidate_sets):
            if text != reference_text and all(_matches_group(text, group) for group in pin):
                return True
        return False

    def _find_candidate_sets(self, group: FactGroup) -> list[set[str]]:
        """Return, for each variant of each fact in `group`, the texts that contain its rarest token."""
        candidate_sets = []
        for fact in group:
            for tokens in fact.variant_token_sets:
                text_sets = [self._texts_by_token[token] for token in tokens]
                candidate_sets.append(min(text_sets, key=len))
        return candidate_sets


def build_group_pattern(group: FactGroup) -> str:
    """Return the case-insensitive pattern that matches any fact of `group`."""
    return "(?i)" + "|".join(fact.pattern for fact in group)


def to_reference_texts(value: object) -> ReferenceTexts | None:
    """Return the texts of `value`, a string or a list of strings.

    Return None for any other value, because a pin would ignore the information in its structure.
    """
    items = value if isinstance(value, list) else [value]
    texts = []
    for item in items:
        if not isinstance(item, str):
            return None
        texts.append(normalize_unicode(item))
    return tuple(texts)


def find_shared_facts(text: str, prompts: Sequence[str], instructions: Sequence[SearchableText]) -> list[ProseFact]:
    """Return the facts of `text` that all `prompts` mention too, by descending retention probability."""
    shared_facts = []
    for fact in extract_facts(text, prompts[0], instructions):
        if all(_contains_fact(source, fact) for source in (text, *prompts)):
            shared_facts.append(fact)
            if len(shared_facts) == _MAX_FACTS_PER_TEXT:
                break
    return shared_facts


def choose_pin(facts_by_text: Sequence[list[ProseFact]], is_ambiguous: Callable[[PinGroups], bool]) -> PinGroups | None:
    """Return a pin from `facts_by_text`, the facts of each text of a reference, for which `is_ambiguous` is false.

    Return None if too many correct answers would fail even the best such pin.
    """
    facts_by_group = facts_by_text
    if len(facts_by_text) == 1:
        facts_by_group = [facts_by_text[0], facts_by_text[0]]
    for initial_pin in _iter_initial_pins(facts_by_text):
        if is_ambiguous(initial_pin):
            continue
        pin = _expand_pin(initial_pin, facts_by_group, is_ambiguous)
        if prod(map(_compute_match_probability, pin)) >= _MIN_PIN_PROBABILITY:
            return pin
    return None


def _iter_initial_pins(facts_by_text: Sequence[list[ProseFact]]) -> Iterator[PinGroups]:
    """Yield pins with one fact per group, the most probable first. At least one fact of each is not a `WORD`."""
    candidates: Iterable[tuple[ProseFact, ...]]
    if len(facts_by_text) == 1:
        pairs = combinations(facts_by_text[0], 2)
        candidates = sorted(pairs, key=lambda pair: -pair[0].retention_probability * pair[1].retention_probability)
    else:
        candidates = product(*facts_by_text)
    for facts in islice(candidates, _MAX_INITIAL_PINS):
        if all(fact.kind is FactKind.WORD for fact in facts):
            continue
        if not any(_has_overlap(first, second) for first, second in combinations(facts, 2)):
            yield tuple((fact,) for fact in facts)


def _expand_pin(
    pin: PinGroups, facts_by_group: Sequence[list[ProseFact]], is_ambiguous: Callable[[PinGroups], bool]
) -> PinGroups:
    """Add facts from `facts_by_group` to the least probable group of `pin`, until no group can or needs to grow."""
    unused_facts = [list(facts) for facts in facts_by_group]
    while True:
        group_indexes = [index for index, group in enumerate(pin) if unused_facts[index] and _can_expand(group)]
        if not group_indexes:
            return pin
        group_index = min(group_indexes, key=lambda index: _compute_match_probability(pin[index]))
        fact = unused_facts[group_index].pop(0)
        if any(_has_overlap(fact, pinned_fact) for pinned_fact in chain.from_iterable(pin)):
            continue
        groups = list(pin)
        groups[group_index] += (fact,)
        expanded_pin = tuple(groups)
        if not is_ambiguous(expanded_pin):
            pin = expanded_pin


def _can_expand(group: FactGroup) -> bool:
    return len(group) < _MAX_GROUP_SIZE and _compute_match_probability(group) < _SUFFICIENT_GROUP_PROBABILITY


def _compute_match_probability(group: FactGroup) -> float:
    """Return the probability that a correct answer retains at least one fact of `group`."""
    return 1 - prod(1 - fact.retention_probability for fact in group)


def _has_overlap(first: ProseFact, second: ProseFact) -> bool:
    """Return whether one fact implies the other. For example, the text `2.1-rc1` alone matches it and `2.1`."""
    return _contains_fact(first.text, second) or _contains_fact(second.text, first)


def _matches_group(text: str, group: FactGroup) -> bool:
    return any(_contains_fact(text, fact) for fact in group)


def _contains_fact(text: str, fact: ProseFact) -> bool:
    return search_pattern(build_group_pattern((fact,)), text) is not None


def _join_texts(reference: ReferenceTexts) -> str:
    """Return the texts of `reference` as one string with normalized whitespace."""
    words = " ".join(reference).split()
    return " ".join(words)
