"""The removal of Markdown emphasis before a text search."""

import pytest
from graded import grade_reply

from skill_evals.checks.predicates.text import ContainsCheck


@pytest.mark.parametrize(
    ("reply", "expected_status"), [("2*3*4", "FAIL"), ("2**3**4", "FAIL"), ("It is **23**4.", "PASS")]
)
def test_contains_keeps_asterisk_between_digits(reply, expected_status):
    assert grade_reply(ContainsCheck(substring="234"), reply).status == expected_status
