"""The `pattern` of a `command` check on truncated output."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.model.evidence import EndCommand, EndCommandResult


@pytest.mark.parametrize(
    ("pattern", "expected_status"), [("^ok", "ERROR"), ("(?m)^done", "PASS"), ("ok", "PASS"), ("done$", "PASS")]
)
def test_command_pattern_cannot_anchor_at_truncation(pattern, expected_status):
    result = EndCommandResult(EndCommand("make"), 0, "ok\ndone", is_truncated=True)
    trial = grade_reply(make_predicate("command", run="make", pattern=pattern), end_command_results=(result,))
    assert trial.status == expected_status
    assert expected_status == "PASS" or "has truncated output" in trial.message
