"""The formatting of table cells."""

import pytest

from skill_evals.reports.content.tables import format_percent


@pytest.mark.parametrize(
    ("fraction", "expected_text"), [(0, "0%"), (0.004, "<1%"), (0.5, "50%"), (0.996, ">99%"), (1, "100%"), (None, "-")]
)
def test_format_percent_reserves_0_and_100_for_exact_values(fraction, expected_text):
    assert format_percent(fraction) == expected_text
