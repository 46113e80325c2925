"""Grading a key of `expected`: literal values, matchers and prose."""

import pytest
from graded import grade_reply, make_field_checks


@pytest.mark.parametrize(
    ("matcher", "passing_value", "failing_value"),
    [
        ({"$contains": ["2.1", "no train"]}, ["For 2.1", "**no** train"], "no train"),
        ({"$regex": ["^a", r"\w"]}, "ab", "ba"),
        ({"$regex": r"\w"}, "null", None),
        ({"$any_of": [0, None]}, None, False),
        ({"$any_of": ["so", {"n": {"$between": [1, 2]}}]}, {"n": 2}, "thus"),
        ({"$non_empty": True}, 0, {}),
        ({"$non_empty": False}, [], "x"),
        ({"$between": [0, 1.5]}, 1.5, True),
        ({"$contains": "a", "$regex": "z$", "$like": "other words"}, "a to z", "a to y"),
    ],
)
@pytest.mark.parametrize("key", ["value", "reason"])
def test_matcher_applies_at_any_depth(key, matcher, passing_value, failing_value):
    checks = make_field_checks({"details": [{key: matcher}], key: matcher})

    def collect_statuses(reply):
        return {result.status for result in grade_reply(checks, reply).checks}

    assert collect_statuses({"details": [{key: passing_value}], key: passing_value}) == {"PASS"}
    assert collect_statuses({"details": [{key: failing_value}], key: failing_value}) == {"FAIL"}
    assert collect_statuses({"details": [{}]}) == {"FAIL"}


@pytest.mark.parametrize(
    ("expected", "actual", "expected_status"),
    [
        ({"a": {}}, {"a": {"b": 1}}, "FAIL"),
        ({"a": [{}]}, {"a": [{}]}, "PASS"),
        ({"a": {"$$gt": 1}}, {"a": {"$gt": 1}}, "PASS"),
        ({"a": {"$between": [1, 2]}}, {"a": {"$between": [1, 2]}}, "FAIL"),
        ({"blockers": 0}, {"blockers": 3}, "FAIL"),
        ({"reason": "so"}, {"reason": True}, "FAIL"),
        ({"details": {"n": 1, "why": "so"}}, {"details": {"n": 2, "why": "so"}}, "FAIL"),
        ({"details": {"n": 1, "why": "so"}}, {"details": {"n": 1, "why": "thus"}}, "MANUAL"),
        ({"reasons": ["a", "b"]}, {"reasons": ["a and b"]}, "MANUAL"),
        ({"has_link": {"$any_of": [True]}}, {}, "FAIL"),
    ],
)
def test_field_check_needs_reviewer_only_when_prose_differs(expected, actual, expected_status):
    assert grade_reply(make_field_checks(expected), actual).status == expected_status


@pytest.mark.parametrize(
    ("expected", "actual"), [({}, []), ({}, ""), ({}, None), ("An advert", " "), ({"$non_empty": True}, "\n")]
)
def test_blank_value_matches_neither_prose_nor_empty_object(expected, actual):
    assert grade_reply(make_field_checks({"details": expected}), {"details": actual}).status == "FAIL"


def test_deterministic_only_lists_skipped_prose_fields():
    checks = make_field_checks({"a": {"n": 1, "reason": "so"}, "summary": "so"})
    trial = grade_reply(checks, {"a": {"n": 1, "reason": "thus"}, "summary": "thus"}, deterministic_only=True)
    assert (trial.status, trial.skipped_checks) == ("PASS", ("a.reason", "summary"))
