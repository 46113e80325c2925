"""The spans of a diff between an expected and an actual value."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skill_evals.reports.content.diff_spans import compute_diff_spans


def list_different_texts(spans):
    return [span.text for span in spans if span.is_different]


def join_spans(spans):
    return "".join(span.text for span in spans)


@pytest.mark.parametrize(
    ("expected", "actual", "expected_highlights", "actual_highlights"),
    [
        ("ship it on Monday, not later", "hold it on Friday, not later", ["ship", "Monday"], ["hold", "Friday"]),
        ("a very safe change", "a quite risky change", ["very safe"], ["quite risky"]),
        ("1", 1, ['"', '"'], []),
        ("a\nb", "a\tb", ["\\n"], ["\\t"]),
    ],
)
def test_diff_spans_highlight_only_changed_tokens(expected, actual, expected_highlights, actual_highlights):
    expected_spans, actual_spans = compute_diff_spans(json.dumps(expected), json.dumps(actual))
    assert list_different_texts(expected_spans) == expected_highlights
    assert list_different_texts(actual_spans) == actual_highlights


@given(st.text("ab \n[", max_size=30), st.text("ab \n[", max_size=30))
def test_diff_spans_preserve_text_and_highlight_any_difference(expected, actual):
    expected_spans, actual_spans = compute_diff_spans(expected, actual)
    assert join_spans(expected_spans) == expected
    assert join_spans(actual_spans) == actual
    has_highlight = any(span.is_different for span in expected_spans + actual_spans)
    assert has_highlight == (expected != actual)
