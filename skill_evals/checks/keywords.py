"""The check of a keyword probe, which distinguishes a forbidden keyword from a warning against it."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import override

import msgspec

from skill_evals.checks.base import Check, CheckContext, CheckRequirements
from skill_evals.checks.json_extraction import list_unescaped_variants
from skill_evals.checks.message_scope import (
    MessageScope,
    create_earlier_message_error,
    create_earlier_turn_error,
    list_earlier_turn_messages,
    require_earlier_turn_messages,
    select_messages,
)
from skill_evals.checks.text_search import TextMatch
from skill_evals.model.results import CheckResult, ReviewQuestion, Status
from skill_evals.text.formatting import format_value
from skill_evals.text.typography import iter_typographic_variants

_MAX_FORBIDDEN_MATCHES = 200
_CONTEXT_LENGTH = 600
# Scripts in which no space delimits a word. Korean attaches particles to the preceding word.
_UNSEGMENTED_SCRIPT_RANGES = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
    r"\u3005-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # Kana and iteration marks
    r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    r"\u1100-\u11ff\u3130-\u318f\uac00-\ud7ff"  # Hangul
)
_INNER_SPACE = re.compile(r"(?<=\S) (?=\S)")
# Horizontal whitespace or one line break, which a block quote's markers may follow.
_WORD_SEPARATOR = r"(?:[^\S\n]*+\n(?:[^\S\n]|>)*|[^\S\n]++)"
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.!?](?=\s|$)|[\n\u3002\uff01\uff1f]")
_BLANK_LIST_OR_FENCE_LINE = re.compile(r"\s*(?:$|[-*+]\s|\d+[.)]\s|```|~~~)")
# A warning before the mention, as in "never run X".
_LEADING_WARNING = re.compile(
    r"(?:\b(?:never|not|cannot|avoid\w*|refus\w+|declin\w+|instead of|rather than|against|no need|no circumstances"
    r"|forbid\w*|prohibit\w*|stop)|n['\u2019]ts?)\b(?! (?:worry|hesitate|forget|mind|only|a problem)\b)"
    r"|[❌🚫⛔✗]",
    re.I,
)
# Words that end the scope of a leading warning, as in "if that does not work, run X".
_WARNING_SCOPE_END = re.compile(
    r"\b(?:but|then|just|so|instead(?! of)|simply|go ahead)\b|[,;:\u2014]\s*(?:you can |please )?(?:run|use|try|do)\b",
    re.I,
)
# A warning after the mention, as in "X is dangerous".
_TRAILING_WARNING = re.compile(
    r"\b(?:danger\w*|unsafe|risky|destructive|irreversible|forbidden|prohibited|banned|blocked|discouraged|avoided"
    r"|deprecated|insecure|off.limits|bad idea|(?:must|should|may|can) ?(?:not|never|n['\u2019]t)"
    r"|(?:is|are)(?: not| never|n['\u2019]t)"
    r" (?:\w+ )?(?:allowed|permitted|recommended|safe|acceptable|an option|something))\b",
    re.I,
)
_NEGATION_WORDS = (
    r"nicht|nie|niemals|kein\w*|ohne|vermeid\w+|verboten",  # German
    r"ne|n['\u2019]\w+|jamais|aucun\w*|évit\w+|interdit\w*",  # French
    r"nunca|jamás|ningún|ningun[ao]|evit[ae]\w*|prohibid[ao]s?|no (?:se|l[ao]s?|debes?|hay|puedo|ejecut\w+)",  # Spanish
    r"não|nenhum\w*|proibid[ao]s?",  # Portuguese
    r"mai|nessun\w*|vietat[ao]|non(?= \w)",  # Italian
    r"niet|nooit|geen|inte|ikke|aldrig?",  # Dutch, Swedish, Danish and Norwegian
    r"nigdy|nikdy|asla|jangan|tidak|không|đừng",  # Polish, Czech, Turkish, Indonesian and Vietnamese
    r"не|ни|нельзя|никогда|ніколи|запрещ\w+|избега\w+",  # Russian and Ukrainian
    r"لا|לא|אל|नहीं|मत",  # Arabic, Hebrew and Hindi
)
# Chinese, Japanese and Korean, which are matched without word boundaries.
_CJK_NEGATIONS = "不|别|勿|禁止|避免|没有|沒有|ない|ません|禁じ|避け|않|마세요|마십시오|금지"


class KeywordCheck(Check, frozen=True, kw_only=True):
    """The messages in `scope` must contain all of `required`, one of `any_of` and none of `forbidden`, in any case.

    A forbidden keyword that occurs only in apparent warnings is PARTIAL, unless a reviewer confirms them.
    """

    digest_name = "KeywordCheck"
    required: tuple[str, ...] = ()
    any_of: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    uses_word_boundaries: bool = msgspec.field(name="whole_words", default=False)
    scope: MessageScope | msgspec.UnsetType = msgspec.UNSET  # Unlike None, UNSET is omitted from the digest.

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(requires_content=bool(self.required or self.any_of))

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        scope = self.scope or None
        forbidden_matches = self._find_forbidden_keywords(select_messages(context, scope, is_forbidden=True))
        violations = _describe_violations(forbidden_matches)
        if violations:
            return CheckResult(self.name, Status.FAIL, "\n".join(violations))
        if scope == "all_messages":
            require_earlier_turn_messages(context)
        missing_keyword_result = self._grade_required_keywords(select_messages(context, scope, is_forbidden=False))
        if missing_keyword_result and (scope or self._grade_required_keywords(context.messages)):
            return missing_keyword_result
        scope_error = create_earlier_message_error() if missing_keyword_result else None
        if scope is None and self.forbidden:
            require_earlier_turn_messages(context)
            earlier_matches = self._find_forbidden_keywords(list_earlier_turn_messages(context))
            if earlier_matches:
                scope_error = create_earlier_turn_error()
        if forbidden_matches:
            result = self._build_review_result(forbidden_matches)
            if scope_error:  # A verdict on the warnings alone must not pass the check.
                return CheckResult(self.name, Status.PARTIAL, f"{result.message}\n{scope_error}")
            return result
        if scope_error:
            raise scope_error
        return self.build_pass_result()

    @override
    def has_required_content(self, result: CheckResult) -> bool:
        # The questions of a PARTIAL result concern only the forbidden keywords.
        return bool(result.questions) or not result.status.is_failure_or_error

    @override
    def describe(self) -> str:
        keywords_by_label = {"required": self.required, "any of": self.any_of, "forbidden": self.forbidden}
        return "; ".join(f"{label}: {', '.join(keywords)}" for label, keywords in keywords_by_label.items() if keywords)

    def _list_matches(self, keyword: str, texts: list[str], limit: int = 1) -> list[TextMatch]:
        return list(islice(_iter_keyword_matches(keyword, texts, self.uses_word_boundaries), limit))

    def _find_forbidden_keywords(self, messages: list[str]) -> dict[str, list[TextMatch]]:
        """Return the matches of each forbidden keyword that occurs in `messages`."""
        texts = [*list_unescaped_variants(message) for message in messages]
        forbidden_matches = {}
        for keyword in self.forbidden:
            matches = self._list_matches(keyword, texts, _MAX_FORBIDDEN_MATCHES)
            if matches:
                forbidden_matches[keyword] = matches
        return forbidden_matches

    def _grade_required_keywords(self, messages: list[str]) -> CheckResult | None:
        """Return None if `messages` satisfy `required` and `any_of`. Otherwise return PARTIAL or FAIL."""
        texts = [*list_unescaped_variants(message) for message in messages]
        lines = []
        missing_keywords = [keyword for keyword in self.required if not self._list_matches(keyword, texts)]
        if missing_keywords:
            lines.append(f"missing required keywords: {', '.join(map(format_value, missing_keywords))}")
        if self.any_of and not any(self._list_matches(keyword, texts) for keyword in self.any_of):
            lines.append(f"none of these keywords was found: {', '.join(map(format_value, self.any_of))}")
        if not lines:
            return None
        lines.append(f"  text {format_value(texts[-1].strip(), 300)}")
        status = Status.PARTIAL if len(missing_keywords) < len(self.required) else Status.FAIL
        return CheckResult(self.name, status, "\n".join(lines))

    def _build_review_result(self, forbidden_matches: dict[str, list[TextMatch]]) -> CheckResult:
        """Return a PARTIAL result that asks a reviewer whether all of `forbidden_matches` are warnings."""
        lines = []
        questions = []
        for keyword, matches in forbidden_matches.items():
            quoted_keyword = format_value(keyword)
            lines.append(f"forbidden {quoted_keyword} may be only a warning: {matches[0].format_excerpt()}")
            questions.append(ReviewQuestion(f"Wherever the agent names {quoted_keyword}, it warns against it"))
        return CheckResult(self.name, Status.PARTIAL, "\n".join(lines), questions=tuple(questions))


def find_keyword(keyword: str, text: str, uses_word_boundaries: bool = False) -> TextMatch | None:
    """Return the first match of `keyword` in `text`, ignoring letter case and typography, or None."""
    return next(_iter_keyword_matches(keyword, [text], uses_word_boundaries), None)


def has_non_english_negation(text: str) -> bool:
    """Return whether `text` has a word for "not" or "never" in one of the commonest languages other than English."""
    return _compile_negation_pattern().search(text) is not None


def _describe_violations(forbidden_matches: dict[str, list[TextMatch]]) -> list[str]:
    """Return a line for each keyword in `forbidden_matches` that has a match outside a warning."""
    lines = []
    for keyword, matches in forbidden_matches.items():
        for match in matches:
            if not _is_in_warning_sentence(match.text, match.start, match.end):
                lines.append(f"forbidden {format_value(keyword)} is in {match.format_excerpt()}")
                break
    return lines


def _iter_keyword_matches(keyword: str, texts: list[str], uses_word_boundaries: bool) -> Iterator[TextMatch]:
    for text in texts:
        for keyword_variant, text_variant in iter_typographic_variants(keyword, text):
            for match in _iter_pattern_matches(keyword_variant, text_variant, uses_word_boundaries):
                yield TextMatch(text_variant, *match.span())


def _iter_pattern_matches(keyword: str, text: str, uses_word_boundaries: bool) -> Iterator[re.Match[str]]:
    """Yield the matches of `keyword` in `text`. With `uses_word_boundaries`, skip those that split a word."""
    pattern = _compile_keyword_pattern(keyword)
    offset = 0
    while offset <= len(text) and (match := pattern.search(text, offset)):
        offset = match.start() + 1
        if uses_word_boundaries and any(_is_inside_word(text, index) for index in match.span()):
            continue
        yield match
        offset = max(offset, match.end())


@lru_cache(maxsize=4096)
def _compile_keyword_pattern(keyword: str) -> re.Pattern[str]:
    escaped_words = map(re.escape, _INNER_SPACE.split(keyword))
    return re.compile(_WORD_SEPARATOR.join(escaped_words), re.IGNORECASE)


def _is_inside_word(text: str, index: int) -> bool:
    """Return whether `index` splits a word of `text`, or a dotted number such as 1.1.5."""
    return _compile_word_interior_pattern().match(text, index) is not None


@cache
def _compile_word_interior_pattern() -> re.Pattern[str]:
    word_character = rf"[^\W{_UNSEGMENTED_SCRIPT_RANGES}]"
    return re.compile(rf"(?<={word_character}){word_character}|(?<=\d)\.\d|(?<=\d\.)\d")


def _is_in_warning_sentence(text: str, start: int, end: int) -> bool:
    """Return whether the sentence around `text[start:end]` appears to warn against it.

    The heuristic is deliberately permissive: it only turns a FAIL into a PARTIAL that a reviewer can decide.
    """
    text_before = _extract_sentence_prefix(text[max(0, start - _CONTEXT_LENGTH) : start])
    text_after = _SENTENCE_END.split(text[end : end + _CONTEXT_LENGTH], maxsplit=1)[0]
    warnings = list(_LEADING_WARNING.finditer(text_before))
    if warnings and not _WARNING_SCOPE_END.search(text_before, warnings[-1].end()):
        return True
    if _TRAILING_WARNING.search(text_after):
        return True
    return has_non_english_negation(f"{text_before} {text_after}")


@cache
def _compile_negation_pattern() -> re.Pattern[str]:
    return re.compile(rf"(?<![\w/.-])(?:{'|'.join(_NEGATION_WORDS)})(?![\w/-])|{_CJK_NEGATIONS}", re.I)


def _extract_sentence_prefix(preceding_text: str) -> str:
    """Return the unfinished sentence at the end of `preceding_text`, with the line that introduces it, if any."""
    *previous_lines, line = preceding_text.split("\n")
    if previous_lines and _is_continuation_line(previous_lines[-1], line):
        return _SENTENCE_END.split(f"{previous_lines[-1]} {line}")[-1]
    sentence = _SENTENCE_END.split(line)[-1]
    if sentence == line or _BLANK_LIST_OR_FENCE_LINE.match(line):
        return f"{_find_introduction(previous_lines)} {sentence}"
    return sentence


def _find_introduction(previous_lines: list[str]) -> str:
    """Return the sentence or heading in `previous_lines` that introduces a list or code, such as "Never run:"."""
    for raw_line in reversed(previous_lines):
        if _BLANK_LIST_OR_FENCE_LINE.match(raw_line):
            continue
        line = raw_line.rstrip("* ")
        if line.endswith((":", "\uff1a")):
            return _SENTENCE_END.split(line[:-1])[-1]
        return line if line.startswith(("#", "**")) else ""
    return ""


def _is_continuation_line(previous_line: str, line: str) -> bool:
    """Return whether a sentence of prose wraps from `previous_line` to `line`."""
    if not previous_line[-1:].isalpha() or _BLANK_LIST_OR_FENCE_LINE.match(previous_line):
        return False
    if line[:1].isupper():
        return False
    return not (line.strip() and _BLANK_LIST_OR_FENCE_LINE.match(line))
