"""Search of the text that a case gives its agent, including the keys, choices and ranges declared for the answer."""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property

from skill_evals.case import Case
from skill_evals.model.episodes import EMPTY_SCENARIO, Scenario
from skill_evals.model.input_files import select_reviewable_files
from skill_evals.model.serialization import encode_json
from skill_evals.text.formatting import normalize_unicode

_WORD = re.compile(r"\w+")
_DECLARED_KEY = re.compile(r'`(\w+)`|"(\w+)"\s*:')

_CHOICE = r"""(?:"[^"\n]{1,60}"|`[^`\n]{1,60}`|'[^'\n]{1,60}'|\w+(?:[-.:]\w+)*)"""
_PIPE_LIST = rf"{_CHOICE}(?:\s*\\?\|\s*{_CHOICE})+"
_COMMA_LIST = rf"{_CHOICE}(?:,\s*(?!or\b){_CHOICE})*"
_OR_LIST = rf"{_COMMA_LIST}(?:,?\s+or\s+{_CHOICE})+"
# This pattern and `_NUMERIC_RANGE` are matched at the end of a key. The final lookahead rejects a list that continues
# as a sentence.
_CHOICE_LIST = re.compile(
    rf"""["`'*]* \s* (?: [:=(\u2014-] | is | must\ be | should\ be | as )? \s*    # The separator after the key.
    (?> \[?"?[<(]? (?:exactly\ )? (?:one\ of|either) :? \s* \[? (?P<explicit>{_PIPE_LIST}|{_OR_LIST}|{_COMMA_LIST})
      | \[?"<? (?P<quoted>[\w-]+(?:\s*\|\s*[\w-]+)+ (?:,?\ or\ [\w-]+)?) >?"
      | [\[(]? (?P<plain>{_PIPE_LIST}|{_OR_LIST}) )
    (?= \ * (?: [)>\];}}\#] | \.(?!\.) | ,\s*["`\n] | ,\ \.\.\.\] | ,?\ *// | ,?$ )
      | (?<=["`]) \ (?:when|if)\b )""",
    re.VERBOSE | re.MULTILINE,
)
# The value of a key in a JSON sample, up to the next key or the end of the line.
_SAMPLE_VALUE = re.compile(r'"\s*:((?:(?!"\w+"\s*:).)*)')
# The rest of a list item or table row that starts with a key, including its indented lines.
_KEY_DESCRIPTION = re.compile(r"[`*]+ *[:|(\u2014-](.*(?:\n +\S.*)*)")
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_NUMERIC_RANGE = re.compile(
    r"""["`'*]* \s* (?: [:=(,] | is )? \s* <? (?:an?\ )? (?:number|integer|float|score)? \s* (?:from|between) \s+"""
    rf"{_NUMBER} \s+ (?:to|and) \s+ {_NUMBER} (?= \s* (?:[)>,;]|\.(?!\d)|$) )",
    re.VERBOSE | re.MULTILINE,
)
# A list that contains one of these does not enumerate all valid values.
_OPEN_ENDED_CHOICES = frozenset({"string", "str", "text", "number", "url", "path", "etc", "..."})
_MAX_SHORT_NAME_LENGTH = 3


class SearchableText:
    """A normalized text that caches its search results, because many cases share the same text."""

    def __init__(self, content: str | bytes) -> None:
        if isinstance(content, bytes):
            content = content.decode(errors="replace")
        self.text = normalize_unicode(content)
        self._choice_cache: dict[str, list[str]] = {}
        self._range_cache: dict[str, list[tuple[float, float]]] = {}
        self._name_cache: dict[str, bool] = {}

    @cached_property
    def casefolded_text(self) -> str:
        return self.text.casefold()

    @cached_property
    def single_line_text(self) -> str:
        return " ".join(self.text.split())

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(_WORD.findall(self.text))

    @cached_property
    def declared_keys(self) -> frozenset[str]:
        """The words that are formatted as inline code or as keys of a JSON sample."""
        return frozenset(code_span or json_key for code_span, json_key in _DECLARED_KEY.findall(self.text))

    def contains_name(self, name: str) -> bool:
        """Return whether `name` occurs in the text, ignoring case.

        A match inside a word counts, unless `name` is so short that almost any text would contain it.
        """
        if name not in self._name_cache:
            self._name_cache[name] = self._search_name(name)
        return self._name_cache[name]

    def get_choices(self, key: str) -> list[str]:
        """Return the values of every list of choices that directly follows `key`."""
        if key not in self._choice_cache:
            self._choice_cache[key] = list(self._iter_choices(key))
        return self._choice_cache[key]

    def has_value_near_key(self, key: str, value: str) -> bool:
        """Return whether `value` is written as a value of `key`, in any notation.

        It must be in the value of `key` in a JSON sample, or be inline code in the list item or table row of `key`.
        """
        if value not in self.text:
            return False
        for match in self._iter_matches_after(key, _SAMPLE_VALUE):
            if re.search(rf"(?<![\w-]){re.escape(value)}(?![\w-])", match[1]):
                return True
        for match in self._iter_matches_after(key, _KEY_DESCRIPTION):
            if f"`{value}`" in match[1] or f'`"{value}"`' in match[1]:
                return True
        return False

    def get_numeric_ranges(self, key: str) -> list[tuple[float, float]]:
        """Return the minimum and maximum of every range that directly follows `key`."""
        if key not in self._range_cache:
            matches = self._iter_matches_after(key, _NUMERIC_RANGE)
            self._range_cache[key] = [(float(match[1]), float(match[2])) for match in matches]
        return self._range_cache[key]

    def _search_name(self, name: str) -> bool:
        casefolded_name = normalize_unicode(name).casefold()
        if casefolded_name not in self.casefolded_text:
            return False
        if len(name) > _MAX_SHORT_NAME_LENGTH:
            return True
        return _compile_word_pattern(casefolded_name).search(self.casefolded_text) is not None

    def _iter_choices(self, key: str) -> Iterator[str]:
        for match in self._iter_matches_after(key, _CHOICE_LIST):
            list_text = match["explicit"] or match["quoted"] or match["plain"]
            for choice in re.findall(_CHOICE, list_text):
                if choice != "or":
                    yield choice.strip("\"'`")

    def _iter_matches_after(self, key: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Yield each match of `pattern` that starts where an occurrence of the word `key` ends."""
        if key not in self.text:
            return
        for key_match in _compile_word_pattern(key).finditer(self.text):
            if match := pattern.match(self.text, key_match.end()):
                yield match


class CaseInstructions:
    """All text that the agent of `case` can read. `get_searchable_text` is a factory that cases share as a cache."""

    def __init__(self, case: Case, get_searchable_text: Callable[[str | bytes], SearchableText]) -> None:
        self._case = case
        self._get_searchable_text = get_searchable_text
        excerpt_texts = [excerpt.text for excerpt in case.excerpts]
        target_texts = [target.text for target in case.targets]
        self.shared_texts = list(map(get_searchable_text, (*case.framing, *excerpt_texts, *target_texts)))
        """The skill and the output spec, which the cases of a suite have in common."""
        self.sent_texts = [*self.shared_texts, *map(get_searchable_text, (case.prompt, *case.scenario.turns))]
        """The shared texts, the prompt and the messages of later turns."""

    def iter_visible_texts(self) -> Iterator[SearchableText]:
        """Yield `sent_texts`, then the files and scenario data that the agent can access, which are decoded lazily."""
        yield from self.sent_texts
        reference_files = [target.references for target in self._case.targets]
        for files in (select_reviewable_files(self._case.files), *reference_files):
            yield from map(self._get_searchable_text, files.keys())
            yield from map(self._get_searchable_text, files.values())
        scenario = self._case.scenario
        if scenario != EMPTY_SCENARIO:
            scenario_data = (scenario.git, scenario.setup, scenario.mcp, _list_fake_command_outputs(scenario))
            yield self._get_searchable_text(encode_json(scenario_data))

    def contains_name(self, name: str) -> bool:
        """Return whether a visible text contains `name`, as `SearchableText.contains_name` defines it."""
        return any(text.contains_name(name) for text in self.iter_visible_texts())

    def contains_word(self, word: str) -> bool:
        """Return whether a visible text contains `word` as a complete, case-sensitive word."""
        return any(word in text.words for text in self.iter_visible_texts())

    def contains_phrase(self, phrase: str) -> bool:
        """Return whether a visible text contains `phrase`, ignoring differences in whitespace and line breaks."""
        single_line_phrase = " ".join(normalize_unicode(phrase).split())
        return any(single_line_phrase in text.single_line_text for text in self.iter_visible_texts())

    def has_declared_key(self, key: str) -> bool:
        """Return whether a sent text formats `key` as inline code or as a JSON key."""
        return any(key in text.declared_keys for text in self.sent_texts)

    @property
    def declared_keys(self) -> list[str]:
        """The declared keys of all sent texts, sorted."""
        return sorted({*text.declared_keys for text in self.sent_texts})

    def get_choices(self, key: str) -> list[str]:
        """Return the distinct values that the sent texts list for `key`.

        The result is empty if there are fewer than two, or if one is a type name or a placeholder such as `<name>`.
        """
        all_choices = [*text.get_choices(key) for text in self.sent_texts]
        choices = list(dict.fromkeys(all_choices))
        is_open_ended = any("<" in choice or choice in _OPEN_ENDED_CHOICES for choice in choices)
        if is_open_ended or len(choices) < 2:
            return []
        return choices

    def has_value_near_key(self, key: str, value: str) -> bool:
        """Return whether a shared text writes `value` as a value of `key`, even if not in a list of choices."""
        return any(text.has_value_near_key(key, value) for text in self.shared_texts)

    def get_numeric_range(self, key: str) -> tuple[float, float] | None:
        """Return the minimum and maximum of `key`, or None unless the sent texts declare exactly one range."""
        ranges = {*text.get_numeric_ranges(key) for text in self.sent_texts}
        return ranges.pop() if len(ranges) == 1 else None


def _list_fake_command_outputs(scenario: Scenario) -> list[str]:
    rules = [*program_rules for program_rules in scenario.commands.values()]
    return [rule.stdout + rule.stderr for rule in rules]


@cache
def _compile_word_pattern(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
