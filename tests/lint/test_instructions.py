"""Extraction of choices from the text of instructions."""

import pytest

from skill_evals.lint.instructions import SearchableText


@pytest.mark.parametrize(
    ("output_spec", "expected_choices"),
    [
        ('{"size": "big" | "small", "n": 1}', ["big", "small"]),
        ('"size": "<one of: big | small>",', ["big", "small"]),
        ('"size": "big | small"', ["big", "small"]),
        ("Give `size` (big, mid or small).", ["big", "mid", "small"]),
        ("- `size` is one of `big`,\n  `small`, or `null` when unknown.", ["big", "small", "null"]),
        ('"size": "<bytes or unknown>"', []),
        ("The size is big or small enough to fit.", []),
        ("| size | big | small |", []),
        ("`resize`: big or small", []),
    ],
)
def test_get_choices_parses_lists_and_ignores_prose(output_spec, expected_choices):
    assert SearchableText(output_spec).get_choices("size") == expected_choices
