"""Extracts facts (names, numbers and paths) from prose, and builds the patterns that match them as whole words."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import Enum

from msgspec import Struct

from skill_evals.lint.instructions import SearchableText

_TOKEN_PATTERN = re.compile(r"\w+(?:(?:[-./]|(?<=\d)[,:](?=\d))\w+)*")
_NUMBER_PATTERN = re.compile(
    r"(?P<sign>-?)v?(?P<digits>\d+(?:\.\d+)*)(?:(?P<compound>-[a-z]{3,}(?:-[a-z]+)*)|(?P<unit>%|[a-z]{1,2}))?"
)
_MINUS_SIGN_PATTERN = re.compile(r"(?<![\w-])[-\u2212]")
_PERCENT_SIGN_PATTERN = re.compile(r" ?%")
_FRACTION_PATTERN = re.compile(r"0\.\d+")
_FILENAME_PATTERN = re.compile(r"[\w-]{2,}(?:\.[\w-]+)*\.(?!(?:com|org|net|io)$)[a-z]\w{1,4}")
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_CODE_IDENTIFIER_PATTERN = re.compile(r"[^\W_]_+[^\W_]|[a-z][A-Z]|\w\.\w{3}|\w\w\.\w\w|-.*-|/")
_QUOTE_OR_HANDLE_PATTERN = re.compile(
    r"""(?<!\w)[`'"](\w[\w./-]*(?: [\w./-]+){0,3})(?<=\w)[`'"](?!\w|\s*:)|(?<!\w)@([\w-]+)(?!\.\w)"""
)
_FLAG_OR_PARENTHESIZED_PATTERN = re.compile(r"(?<!\w)(?:--(\w+-[\w-]+)|\(([\w-]+)\))")
_LABEL_PATTERN = re.compile(r"[:=,\[] ?(\w+-[\w-]+)(?=[,\]\n]|$)")
_PARENTHETICAL_PATTERN = re.compile(r"(?<!\w)\([^()]*\)")
_CLAUSE_END_PATTERN = re.compile(r"[.!?;]\s| \u2014 |\n|$")
_SENTENCE_START_PATTERN = re.compile(r"(?:\A|[.!?:;\u2014\n])\W*\Z")
_ALPHANUMERIC_RUN_PATTERN = re.compile(r"\d+|[^\W\d_]+")
_EMPHASIS_WORDS = frozenset({"ALL", "AND", "ANY", "BUT", "FOR", "MUST", "NOT", "ONLY", "THE", "WITH"})
_NUMBER_WORDS = frozendict(
    {
        "2": "two|both",
        "3": "three",
        "4": "four",
        "5": "five",
        "6": "six",
        "7": "seven",
        "8": "eight",
        "9": "nine",
        "10": "ten",
    }
)

# Lookarounds that reject a match inside a longer name or number, such as old-trains.md, -5, 3,400 or 4.2.1-rc1.
_NAME_START = r"(?<!\w[.-])\b"
_NAME_END = r"(?![.-]?\w)"
_NUMBER_START = r"(?<![\w.\u2212-])(?<!\d[,:])"
_INTEGER_END = r"(?!\w| ?%|[.,:-]\d)"
_DOTTED_NUMBER_END = r"(?![.+-]?\w| ?%|,\d)"
_PERCENT_UNIT = r" ?(?:%|percent\b)"

# A shorter answer retains the first clause. It may omit later clauses, and is more likely to omit a parenthetical.
_LATER_CLAUSE_RETENTION_FACTOR = 0.8
_PARENTHETICAL_RETENTION_FACTOR = 0.75


class FactKind(Enum):
    """The category of a fact. Each value is the approximate probability that a paraphrase retains such a fact."""

    IDENTIFIER = 0.95
    """A version, an id or a filename, which cannot be paraphrased."""
    NAME = 0.85
    SMALL_NUMBER = 0.8
    TERM = 0.65
    """A name from code, a constant or a date, any of which can be paraphrased."""
    WORD = 0.4
    """An acronym, a compound or a capitalized word, which may not be a name."""


class ProseFact(Struct, frozen=True):
    """A name, number or path, with the probability that a correct answer mentions it."""

    text: str
    kind: FactKind
    retention_probability: float

    @property
    def pattern(self) -> str:
        """The regular expression for this fact, to be matched case-insensitively."""
        number = _NUMBER_PATTERN.fullmatch(self.text)
        if number and not number["compound"]:
            return _NUMBER_START + _build_number_pattern(number)
        escaped_text = self.text.replace(".", r"\.")
        if self.kind is not FactKind.IDENTIFIER:
            escaped_text = re.sub(r"(?<=[^\W_])[-_](?=[^\W_])", "[-_ ]", escaped_text)
        return f"{_NAME_START}{escaped_text}{_NAME_END}"

    @property
    def variant_token_sets(self) -> list[set[str]]:
        """The tokens of each variant of this fact. A text that mentions the fact contains all tokens of one set."""
        variants = [self.text]
        number = _NUMBER_PATTERN.fullmatch(self.text)
        if number and number["unit"]:
            variants = [number["digits"]]
        if _FRACTION_PATTERN.fullmatch(self.text):
            variants.append(_to_percentage(self.text))
        elif self.text in _NUMBER_WORDS:
            variants.extend(_NUMBER_WORDS[self.text].split("|"))
        return [extract_alphanumeric_tokens(variant) for variant in variants]


class _WordClassifier:
    """Distinguishes names from ordinary words by their usage in the prose, the prompt and the instructions."""

    def __init__(self, prose: str, prompt: str, instructions: Sequence[SearchableText]) -> None:
        self._instructions = instructions
        self._case_text = SearchableText(f"{prose} {prompt}")
        self.marked_names: set[str] = set(_LABEL_PATTERN.findall(prompt))
        """The words that are written as names: as a label, quoted, as a @handle or --flag, or alone in parentheses."""
        for quoted_name, handle in _QUOTE_OR_HANDLE_PATTERN.findall(prompt):
            self.marked_names.add(quoted_name or handle)
        for flag, parenthesized_name in _FLAG_OR_PARENTHESIZED_PATTERN.findall(prose):
            self.marked_names.add(flag or parenthesized_name)

    def is_in_instructions(self, word: str) -> bool:
        """Return whether the instructions contain `word`, in which case it does not distinguish one case."""
        return any(word in text.words or word.lower() in text.words for text in self._instructions)

    def has_lowercase_occurrence(self, word: str) -> bool:
        return any(word.lower() in text.words for text in (self._case_text, *self._instructions))


def extract_alphanumeric_tokens(text: str) -> set[str]:
    """Return the case-folded runs of letters and the runs of digits in `text`."""
    return set(_ALPHANUMERIC_RUN_PATTERN.findall(text.casefold()))


def extract_facts(prose: str, prompt: str, instructions: Sequence[SearchableText]) -> list[ProseFact]:
    """Return the distinct facts of `prose`, by descending retention probability.

    `prompt` and `instructions` are used only to decide which words are names.
    """
    parenthetical_offsets: set[int] = set()
    for match in _PARENTHETICAL_PATTERN.finditer(prose):
        parenthetical_offsets.update(range(match.start(), match.end()))
    first_clause_end = next(_CLAUSE_END_PATTERN.finditer(prose)).start()
    classifier = _WordClassifier(prose, prompt, instructions)
    facts_by_text: dict[str, ProseFact] = {}
    for offset, text, kind in _iter_fact_candidates(prose, classifier):
        probability = kind.value
        if offset > first_clause_end:
            probability *= _LATER_CLAUSE_RETENTION_FACTOR
        if offset in parenthetical_offsets and not _NUMBER_PATTERN.fullmatch(text):
            probability *= _PARENTHETICAL_RETENTION_FACTOR
        previous = facts_by_text.get(text.casefold())
        if previous is None or probability > previous.retention_probability:
            facts_by_text[text.casefold()] = ProseFact(text, kind, probability)
    return sorted(facts_by_text.values(), key=lambda fact: -fact.retention_probability)


def _build_number_pattern(number: re.Match[str]) -> str:
    """Return the pattern for `number`, with its sign and unit. That for 2.1 matches v2.1 but not 2.10 or 2.1-rc1."""
    text = number[0]
    digits = re.escape(number["digits"])
    if number["sign"]:
        digits = rf"[\u2212-]{digits}"
    if number["unit"] == "%":
        return digits + _PERCENT_UNIT
    if number["unit"]:  # The unit may be spelled out, as in "48 hours" for 48h.
        return f"{digits}[ -]?{number['unit']}"
    if _FRACTION_PATTERN.fullmatch(text):
        percentage = re.escape(_to_percentage(text))
        return f"(?:{digits}{_DOTTED_NUMBER_END}|{percentage}{_PERCENT_UNIT})"
    if text in _NUMBER_WORDS:
        return f"(?:{digits}{_INTEGER_END}|(?:{_NUMBER_WORDS[text]}){_NAME_END})"
    if "." in text:
        return f"v?{digits}{_DOTTED_NUMBER_END}"
    return digits + _INTEGER_END


def _to_percentage(fraction: str) -> str:
    percentage = Decimal(fraction) * 100
    return f"{percentage.normalize():f}"


def _iter_fact_candidates(prose: str, classifier: _WordClassifier) -> Iterator[tuple[int, str, FactKind]]:
    """Yield the offset, text and kind of each fact in `prose`, including duplicates."""
    for token in _TOKEN_PATTERN.finditer(prose):
        literal = _parse_literal(_extend_number_token(token))
        if literal:
            yield token.start(), *literal
            continue
        kind = _classify_name(token, classifier)
        if kind:
            yield token.start(), token[0], kind
    for match in _QUOTE_OR_HANDLE_PATTERN.finditer(prose):
        text = match[1] or match[2]
        if len(text) > 2 and not _parse_literal(text):
            kind = FactKind.TERM if " " in text else FactKind.NAME
            yield match.start(), text, kind


def _extend_number_token(token: re.Match[str]) -> str:
    """Return the text of `token`, with the adjacent minus sign and percent sign if it is a bare number."""
    text = token[0]
    if not text.replace(".", "").isdecimal():
        return text
    if token.start() > 0 and _MINUS_SIGN_PATTERN.match(token.string, token.start() - 1):
        text = f"-{text}"
    if _PERCENT_SIGN_PATTERN.match(token.string, token.end()):
        text += "%"
    return text


def _parse_literal(word: str) -> tuple[str, FactKind] | None:
    """Return the text and kind of the file path, date or number in `word`, or None if it is none of these."""
    basename = word.rpartition("/")[2]
    if _FILENAME_PATTERN.fullmatch(basename):
        return word, FactKind.IDENTIFIER
    if _DATE_PATTERN.fullmatch(word):
        return word, FactKind.TERM
    match = _NUMBER_PATTERN.fullmatch(basename)
    if match is None:
        return None
    if match["compound"] and "." in match["digits"]:  # This is a pre-release version, such as 2.1-beta.
        return basename, FactKind.IDENTIFIER
    number = match["sign"] + match["digits"] + (match["unit"] or "")
    if number in ("0", "1"):  # These are often paraphrased as "no" and "a".
        return None
    if number in _NUMBER_WORDS:
        return number, FactKind.SMALL_NUMBER
    return number, FactKind.IDENTIFIER


def _classify_name(token: re.Match[str], classifier: _WordClassifier) -> FactKind | None:
    """Return the kind of name that `token` is, or None if it is not a usable name."""
    word = token[0]
    if len(word) < 3 or _NUMBER_PATTERN.fullmatch(word):
        return None
    if re.search("[,:]", word):  # A time has too many notations.
        return None
    if re.search(r"\d", word) and not re.search("[_/]", word):
        return FactKind.IDENTIFIER
    if word in classifier.marked_names and not word.isupper() and not classifier.is_in_instructions(word):
        return FactKind.NAME
    if _CODE_IDENTIFIER_PATTERN.search(word):
        return FactKind.TERM
    if "-" in word:
        return FactKind.WORD
    preceding_text = token.string[max(0, token.start() - 20) : token.start()]
    is_sentence_start = _SENTENCE_START_PATTERN.search(preceding_text) is not None
    if word.isupper() or (word[0].isupper() and not is_sentence_start):
        return _classify_capitalized_word(word, classifier)
    return None


def _classify_capitalized_word(word: str, classifier: _WordClassifier) -> FactKind | None:
    if word.isupper() and len(word) > 4:  # This is a constant. A shorter word is more likely an acronym.
        return FactKind.TERM
    if classifier.has_lowercase_occurrence(word) or word in _EMPHASIS_WORDS:
        return None
    if classifier.is_in_instructions(word):
        return FactKind.WORD
    if word.isupper():
        return FactKind.TERM
    return FactKind.NAME
