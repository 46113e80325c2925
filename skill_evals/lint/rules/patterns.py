"""Rules for regular expressions, substrings and keywords that match something other than their author intended."""

import re
from collections.abc import Iterator
from functools import cache

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.fields import FieldCheck
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.predicates.text import ContainsCheck, OccurrenceCountCheck, RegexCheck, SubstringPredicate
from skill_evals.errors import CheckError
from skill_evals.lint.context import LintContext
from skill_evals.lint.expectations import SearchOperand, iter_check_leaves, list_literal_operands, list_pattern_operands
from skill_evals.model.diagnostics import Problem
from skill_evals.text.formatting import format_value
from skill_evals.text.patterns import search_pattern

# Syntax that indicates a regular expression, such as `.*` between words or a character class escape. It excludes
# `import java.util.*` and a complete pattern that is quoted as text.
_REGEX_SYNTAX = re.compile(
    r"[\w ]\.[*+]\??[\w -]|\\[sdw][*+]|\\b\w.*\\b|^\(\?i\)"
    r"|^\([\w -]+(?:\|[\w -]+)+\)$|^\w+(?:\|\w+)+$|^\^[a-z]{2}|\[\w-\w\][*+]"
)
_TEXT_BETWEEN_WILDCARDS = re.compile(r"\.\*\w.*\.\*")
# If the instructions contain one of these terms, the expected answer may itself be a regular expression.
_REGEX_TERMS = ("regex", "regular expr", "pattern")
# The escape letter and the name of each control character.
_CONTROL_CHARACTERS = frozendict({"\b": ("b", "a backspace"), "\f": ("f", "a form feed"), "\a": ("a", "a bell")})
_SLASH_DELIMITED_PATTERN = re.compile(r"/[^/]+/[gims]{1,4}|/\^.*/[gims]*|/.*\$/[gims]*|/[^/]*[|\\][^/]*/")
_DOUBLED_BACKSLASH = re.compile(r"(?<!\\)\\\\[dsw][+*{]|^\\\\b\w")
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]")
_BRACKETED_WORD = re.compile(r"(?<![\\\[])\[([A-Za-z]{3,})\](?![*+?{])")
_BRACKETED_ALTERNATION = re.compile(r"(?<!\\)\[[A-Za-z ]{2,}(?:\|[A-Za-z ]{2,})+\]")
# A pattern that matches all of these unrelated texts is assumed to match any non-empty text.
_SAMPLE_TEXTS = ("q", "7", "#", "two words\nand a line")
_SPECIFIC_TEXT_FIX = "Require text that only a correct answer contains"

# Words that occur in almost any technical reply, regardless of its meaning.
_COMMON_WORDS = """
    about above action actually add address after again all allow already also alternative always another answer
    any application apply approach are available avoid based because before below best better between both but call
    can cannot case change check clear code command common complete configuration contain content context correct
    could create current data default define depend description detail different disable does done each either
    enable ensure environment error every example exist expected explain false file first following format from
    function further generate have help here however important include incorrect information input insecure inside
    install instead invalid issue just keep know latest least like likely line list look make many match measure
    message might more most must name need never next not note nothing number only option order other output please
    point possible prefer prevent previous problem process project provide read reason recommend reference remove
    replace report request require response result return review right running same section service setting should
    show simple since some specific start state step still such support system take than that their them then there
    these they thing think this those though through time together token true type unable under unknown unless
    unsafe until update used user using value verify version want what when where whether which while will with
    within without work would write your
""".split()  # noqa: SIM905


def find_regexes_in_literal_text(context: LintContext) -> Iterator[Problem]:
    """Report the literal search strings and expected values that look like regular expressions."""
    for case, check in context.iter_case_checks():
        for operand in list_literal_operands(check):
            if _REGEX_SYNTAX.search(operand.text):
                message = f"{format_value(operand.text)} looks like a regular expression, but is matched literally"
                yield context.create_warning("literal-regex", operand.origin, message, _get_regex_fix(check), case)
        if isinstance(check, FieldCheck):
            yield from _find_regexes_in_expected_values(context, case, check)


def find_unescaped_backslashes(context: LintContext) -> Iterator[Problem]:
    """Report the control characters that result from a single backslash in a double-quoted string."""
    for case, operand in _iter_search_operands(context):
        for character, (escape_letter, character_name) in _CONTROL_CHARACTERS.items():
            if character in operand.text:
                message = (
                    f"{format_value(operand.text)} contains {character_name}, "
                    f"which is the meaning of \\{escape_letter} in double quotes"
                )
                fix = f"Write \\\\{escape_letter}"
                yield context.create_warning("pattern-typo", operand.origin, message, fix, case)


def find_trailing_block_newlines(context: LintContext) -> Iterator[Problem]:
    """Report the one-line operands that end with the implicit newline of a YAML block scalar, as in `pattern: |`."""
    for case, operand in _iter_search_operands(context):
        first_line, newline, remainder = operand.text.partition("\n")
        if not newline or remainder or not operand.origin.file.endswith((".yaml", ".yml")):
            continue
        block_scalar_pattern = rf": [|>]\s*\n\s*{re.escape(first_line)}"
        if re.search(block_scalar_pattern, context.get_document(operand.origin.file).text):
            message = f"{format_value(operand.text)} ends with the newline of its YAML block, which must also match"
            yield context.create_warning("pattern-typo", operand.origin, message, "Write |- or >-", case)


def find_pattern_typos(context: LintContext) -> Iterator[Problem]:
    """Report the regular expressions that compile but contain a common syntax mistake."""
    for case, check in context.iter_case_checks():
        for pattern in list_pattern_operands(check):
            for description, fix in _iter_pattern_typos(context, case, pattern.text):
                message = f"in {format_value(pattern.text)}, {description}"
                yield context.create_warning("pattern-typo", pattern.origin, message, fix, case)


def find_always_matching_patterns(context: LintContext) -> Iterator[Problem]:
    """Report the regular expressions that match any text."""
    for case, check in context.iter_case_checks():
        # A field can be empty, so `.+` constrains it. A reply is never empty.
        reads_full_reply = isinstance(check, RegexCheck) and not check.field_path
        sample_texts = _SAMPLE_TEXTS if reads_full_reply else (*_SAMPLE_TEXTS, "")
        for pattern in list_pattern_operands(check):
            if _matches_all_texts(pattern, sample_texts):
                message = f"/{pattern.text}/ matches any text"
                yield context.create_warning("matches-anything", pattern.origin, message, _SPECIFIC_TEXT_FIX, case)


def find_always_matching_substrings(context: LintContext) -> Iterator[Problem]:
    """Report the `contains` checks that almost any answer satisfies."""
    for case, check in context.iter_case_checks():
        if not isinstance(check, ContainsCheck) or isinstance(check, OccurrenceCountCheck):
            continue
        if not check.negate and not check.file and _is_trivial_substring(case, check):
            message = f"{format_value(check.substring)} occurs in almost any answer, correct or not"
            yield context.create_warning("matches-anything", check.origin, message, _SPECIFIC_TEXT_FIX, case)


def find_keywords_inside_common_words(context: LintContext) -> Iterator[Problem]:
    """Report the keywords that are matched without word boundaries and occur inside a common word."""
    for case, check in context.iter_case_checks():
        if isinstance(check, KeywordCheck) and not check.uses_word_boundaries:
            keywords = [operand.text for operand in list_literal_operands(check)]
            fix = "Add `match: word`"
        elif isinstance(check, SubstringPredicate) and not check.field_path:
            keywords = [phrase for phrase in check.search_phrases if check.flags or phrase.islower()]
            fix = "Use a regex with \\b around the keyword"
        else:
            continue
        for keyword in keywords:
            common_word = _find_enclosing_common_word(keyword.casefold())
            if common_word:
                message = f"the keyword {format_value(keyword)} also matches inside {format_value(common_word)}"
                yield context.create_warning("hidden-keyword", check.origin, message, fix, case)


def _iter_search_operands(context: LintContext) -> Iterator[tuple[Case, SearchOperand]]:
    for case, check in context.iter_case_checks():
        for operand in (*list_pattern_operands(check), *list_literal_operands(check)):
            yield case, operand


def _find_regexes_in_expected_values(context: LintContext, case: Case, check: FieldCheck) -> Iterator[Problem]:
    for leaf in iter_check_leaves(check):
        if not isinstance(leaf.value, str) or not _TEXT_BETWEEN_WILDCARDS.fullmatch(leaf.value):
            continue
        instructions = context.get_instructions(case)
        if not any(map(instructions.contains_name, _REGEX_TERMS)):
            message = f"{format_value(leaf.value)} looks like a regular expression, but is compared literally"
            yield context.create_warning("literal-regex", leaf.origin, message, _get_regex_fix(check), case)


def _get_regex_fix(check: Check) -> str:
    if isinstance(check, KeywordCheck):
        return "Use literal keywords"
    if isinstance(check, FieldCheck):
        return "Use $regex"
    return "Use the type regex"


def _iter_pattern_typos(context: LintContext, case: Case, pattern: str) -> Iterator[tuple[str, str]]:
    """Yield the description and the fix of each mistake in `pattern`."""
    if _SLASH_DELIMITED_PATTERN.fullmatch(pattern):
        yield "the slashes are matched literally", "Remove them. Start the pattern with (?i) to ignore case"
    if _DOUBLED_BACKSLASH.search(pattern):
        yield "two backslashes match a literal backslash", "Write one, unless the pattern is in double quotes"
    if _BRACKETED_ALTERNATION.search(pattern):
        yield "the square brackets match a single character, not one of the words", "Use parentheses"
    if re.search(r"\$\w", _ESCAPE_OR_CLASS.sub(" ", pattern)):
        yield "$ matches the end of the text, so nothing can follow it", "Escape the dollar sign"
    for match in _BRACKETED_WORD.finditer(pattern):
        bracketed_word = match[0]
        letters = match[1]
        has_repeated_letter = len(set(letters)) < len(letters)
        if has_repeated_letter or context.get_instructions(case).contains_phrase(bracketed_word):
            yield f"{bracketed_word} is a character class that matches a single letter", "Escape the brackets"


def _matches_all_texts(pattern: SearchOperand, texts: tuple[str, ...]) -> bool:
    # A negative lookahead excludes some texts, even if none of `texts` is among them.
    if "(?!" in pattern.text:
        return False
    try:
        return all(search_pattern(pattern.text, text, pattern.flags) for text in texts)
    except CheckError:
        return False


def _is_trivial_substring(case: Case, check: ContainsCheck) -> bool:
    """Return whether `check` searches a field for one letter or space, or the reply for a key of the answer."""
    if check.field_path:
        return re.fullmatch("[a-z ]", check.substring) is not None
    return any(case_check.get_requirements().answer_key == check.substring for case_check in case.checks)


@cache
def _find_enclosing_common_word(keyword: str) -> str | None:
    # A word that starts with `keyword` is usually an inflection of it, unless `keyword` is very short.
    start_index = 1 if len(keyword) > 2 else 0
    for word in _COMMON_WORDS:
        if word != keyword and keyword in word[start_index:]:
            return word
    return None
