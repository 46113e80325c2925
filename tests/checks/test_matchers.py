"""`$mentions`, whose mismatch goes to a reviewer."""

import pytest
from graded import grade_reply, make_case, make_field_checks

from skill_evals.grading.judge import JudgeRequest, JudgeVerdict

MATCHER = {"$mentions": [r"4\.2", "trains"], "$like": "4.2 has no entry in trains.md"}


@pytest.mark.parametrize(
    ("expected", "actual", "expected_status"),
    [
        (MATCHER, "trains.md lacks 4.2", "PASS"),
        (MATCHER, "4.2 is not scheduled", "MANUAL"),
        (MATCHER, " ", "FAIL"),
        (MATCHER, None, "FAIL"),
        ({"$mentions": "trains"}, "not scheduled", "MANUAL"),
        (MATCHER | {"$contains": "4.2"}, "4.2 is not scheduled", "MANUAL"),
        (MATCHER | {"$contains": "4.2"}, "not scheduled", "FAIL"),
        ({"$any_of": ["none", MATCHER]}, "not scheduled", "MANUAL"),
        ({"$any_of": ["none", MATCHER]}, "none", "PASS"),
        ({"id": 1, "text": MATCHER}, {"id": 2, "text": "not scheduled"}, "FAIL"),
        ([MATCHER, "other"], ["other", "not scheduled"], "MANUAL"),
    ],
)
def test_mentions_mismatch_is_manual_unless_another_condition_fails(expected, actual, expected_status):
    checks = make_field_checks({"value": expected}, unordered=["value"])
    assert grade_reply(checks, {"value": actual}).status == expected_status


@pytest.mark.parametrize(("is_satisfied", "expected_status"), [(True, "PASS"), (False, "FAIL")])
def test_mentions_mismatch_is_judged_against_reference_wording(is_satisfied, expected_status):
    checks = make_field_checks({"reason": MATCHER})
    request = JudgeRequest(make_case(checks), grade_reply(checks, {"reason": "not scheduled"}))
    assert 'the same as "4.2 has no entry in trains.md"' in request.prompt
    assert request.apply_verdicts({1: JudgeVerdict(is_satisfied, "compared")}, "").status == expected_status
