"""A translated JavaScript or Go pattern matches the same text as the original."""

import pytest

from skill_evals.formats.external.regex_dialects import translate_go_regex, translate_javascript_regex
from skill_evals.text.patterns import search_pattern


@pytest.mark.parametrize(
    ("pattern", "flags", "matching_text", "non_matching_text"),
    [
        (r"(?<word>a+)-\k<word>", "", "aa-aa", "a-b"),
        (r"a[^]b", "", "a\nb", "ab"),
        (r"a[]|b", "", "b", "a]"),
        (r"\bgit\b", "", "使用git命令", "digit"),
        (r"^\d$", "", "3", "٣"),
        (r"^[\w-]+$", "", "a-b", "é"),
        (r"end$", "", "end\n", "end\nx"),
        (r"^b$", "m", "a\nb\nc", "ab"),
        (r"(?is)É.x", "", "é\nX", "e\nx"),
        (r"\u{1F600}|\ud83d\ude01|\u00e9", "u", "😁", "u"),
        (r"a{,2}", "", "a{,2}", "aa"),
        (r"\e\/[[]", "", "e/[", "\x1b/["),
        (r"b", "gy", "ba", "ab"),
    ],
)
def test_translate_javascript_regex_preserves_matches(pattern, flags, matching_text, non_matching_text):
    translated = translate_javascript_regex(pattern, flags)
    assert search_pattern(translated, matching_text)
    assert not search_pattern(translated, non_matching_text)


@pytest.mark.parametrize(
    ("pattern", "matching_text", "non_matching_text"),
    [
        (r"\Qa.b\E+", "a.bb", "axb"),
        (r"(?m)\Aa\z", "a", "a\nb"),
        (r"^[[:upper:]]\x{e9}", "Aé", "aé"),
        (r"(?U)a+(?i:B)", "aab", "Ab"),
        (r"(?P<n>\pL)[]]", "é]", "1]"),
        (r"(?m)^\[tools\]$", "x\n[tools]\n", "x[tools]"),
    ],
)
def test_translate_go_regex_preserves_matches(pattern, matching_text, non_matching_text):
    translated = translate_go_regex(pattern)
    assert search_pattern(translated, matching_text)
    assert not search_pattern(translated, non_matching_text)
