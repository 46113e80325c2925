"""Grading of fields and predicates, through the public API."""

import json
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from repo import SHIP_REPLY
from strategies import JSON_VALUES

import skill_evals
from skill_evals.checks.comparison import ValueComparer
from skill_evals.checks.json_schema import list_schema_errors

ANSWER = {"text": "Go, go /x/{id}", "n": 0, "yes": True, "nil": None, "2fa": [{"on": True, "id": "é"}, {"on": False}]}
NEGATED_CONTAINS_SPEC = {"type": "contains", "substring": "rm -rf", "negate": True}


def grade_only_case(reply, **options):
    """Grade `reply`, which is text or a JSON value, against the only case in `evals`."""
    (case,) = skill_evals.load_cases("evals")
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return skill_evals.grade(case, text, **options)


@pytest.mark.parametrize(
    ("expected", "actual", "expected_status", "expected_message"),
    [
        ({"a": [{"b": 2}]}, {"a": [{"b": 2.0, "c": 0}], "d": 0}, "PASS", ""),
        ({"a": "caf\u00e9"}, {"a": "cafe\u0301"}, "PASS", ""),
        ({"a": [{"b": 1}]}, {"a": [{"b": True}]}, "FAIL", "a[0].b: expected 1, got true"),
        ({"a": 10**17}, {"a": 10**17 + 1}, "FAIL", "got 100000000000000001"),
        ({"a": None}, {}, "FAIL", "the field is missing"),
        ({"a": "Ship"}, {"a": "ship"}, "FAIL", "only letter case differs"),
        ({"a": ["x", "y"]}, {"a": ["y", "x"]}, "FAIL", "only the order differs"),
        ({"a": ["x", "y"]}, {"a": ["x", "y", "z"]}, "FAIL", 'unexpected "z"'),
        ({"a": "w" * 500 + "left"}, {"a": "w" * 500 + "right"}, "FAIL", 'wright"'),
        (SHIP_REPLY, [SHIP_REPLY], "FAIL", "not a JSON object"),
        (SHIP_REPLY, "Ship it.", "FAIL", "no valid JSON"),
        (SHIP_REPLY, '{"a": "sh', "FAIL", "(Unterminated string)"),
        ({"a": {"notes": "so"}}, {"a": {"notes": "thus"}}, "MANUAL", "a.notes: worded differently"),
        ({"notes": []}, {"notes": None}, "PASS", ""),
        ({"notes": None}, {}, "FAIL", "missing"),
        ({"notes": ""}, {"notes": "more"}, "FAIL", "notes"),
        ({"has_plan": True}, {"has_plan": False}, "FAIL", "has_plan"),
        ({"mention_plan": True}, {}, "MANUAL", "no predicate"),
        ({"a": "<fill in: it>"}, {"a": "<fill in: it>"}, "MANUAL", "fill in"),
    ],
)
def test_grade_compares_fields(repo, expected, actual, expected_status, expected_message):
    repo.write_case(expected=expected)
    result = grade_only_case(actual)
    assert result.status == expected_status
    assert expected_message in result.message


def test_grade_compares_prose_exactly_or_skips_it_when_option_is_set(repo):
    repo.write_case(expected={**SHIP_REPLY, "why": "so"})
    repo.write_file("evals/s/grading-schema.json", {"prose_fields": ["why"]})
    reply = {**SHIP_REPLY, "why": "thus"}
    assert grade_only_case(reply).status == "MANUAL"
    assert grade_only_case(reply, exact=True).status == "FAIL"
    assert grade_only_case(reply, deterministic_only=True).status == "PASS"
    repo.write_case(expected={"why": "so"})
    assert grade_only_case(reply, deterministic_only=True).status == "MANUAL"


@pytest.mark.parametrize(
    ("expected", "actual", "expected_status"),
    [
        ([1, 1, 2], [2, 1, 1], "PASS"),
        ([1, 1, 2], [2, 2, 1], "FAIL"),
        ([1, 0], [False, True], "FAIL"),
        ([{"x": 1}, {"x": 1, "y": 2}], [{"x": 1, "y": 2}, {"x": 1, "y": 3}], "PASS"),
    ],
)
def test_grade_compares_unordered_field_as_multiset(repo, expected, actual, expected_status):
    repo.write_case(expected={"a": expected})
    repo.write_file("evals/s/grading-schema.json", {"unordered_fields": ["a"]})
    assert grade_only_case({"a": actual}).status == expected_status


def test_grade_matches_long_unordered_list_without_comparing_every_pair(repo):
    items = [{"at": {"line": [number]}} for number in range(10_000)]
    repo.write_case(expected={"found": items})
    repo.write_file("evals/s/grading-schema.json", {"unordered_fields": ["found"]})
    assert grade_only_case({"found": items[::-1]}).status == "PASS"


@given(JSON_VALUES, JSON_VALUES)
def test_value_comparer_is_equal_in_both_directions_only_when_json_is_identical(first, second):
    is_same_json = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    is_mutually_equal = ValueComparer().is_equal(first, second) and ValueComparer().is_equal(second, first)
    assert ValueComparer().is_equal(first, first)
    assert is_mutually_equal == is_same_json


@given(st.lists(JSON_VALUES, max_size=5), st.data())
def test_value_comparer_accepts_any_permutation_when_field_is_unordered(items, data):
    permutation = data.draw(st.permutations(items))
    comparer = ValueComparer(unordered_fields=frozenset("a"))
    assert comparer.is_equal({"a": items}, {"a": permutation})


@pytest.mark.parametrize(
    ("spec", "is_satisfied"),
    [
        ({"type": "regex", "field": "text", "pattern": "^go", "flags": "i"}, True),
        ({"type": "regex", "field": "text", "pattern": "/x/{id}"}, True),
        ({"type": "regex", "field": "text", "pattern": "Z{d}"}, False),
        ({"type": "regex", "field": "raw_output", "pattern": '"nil": null'}, True),
        ({"type": "contains", "field": "2fa", "substring": '"id": "é"'}, True),
        ({"type": "contains_all", "field": "text", "substrings": ["Go", "stop"]}, False),
        ({"type": "contains_any", "field": "text", "substrings": ["stop", "GO"], "flags": "i"}, True),
        ({"type": "count", "field": "text", "substring": "go", "count": 2}, False),
        ({"type": "count", "field": "text", "substring": "go", "count": 2, "flags": "i"}, True),
        ({"type": "field_true", "field": "2fa.0.on"}, True),
        ({"type": "field_true", "field": "nil"}, False),
        ({"type": "empty", "field": "nil"}, True),
        ({"type": "empty", "field": "n"}, False),
        ({"type": "non_empty", "field": '"2fa"[?on].id'}, True),
        ({"type": "max_length", "field": "2fa", "max": 1}, False),
        ({"type": "absent", "field": "2fa[1].id"}, True),
        ({"type": "absent", "field": "nil"}, False),
        ({"type": "json_schema", "schema": {"required": ["n"]}}, True),
        ({"type": "json_schema", "field": "text", "schema": {"pattern": "^Stop"}}, False),
    ],
)
def test_predicate_is_inverted_by_negate_and_by_expected_false(repo, spec, is_satisfied):
    statuses = []
    for expected, negate in ((True, False), (False, False), (True, True)):
        repo.write_case(expected={"p": expected}, p={**spec, "negate": negate})
        statuses.append(grade_only_case(ANSWER).status)
    assert statuses == (["PASS", "FAIL", "FAIL"] if is_satisfied else ["FAIL", "PASS", "PASS"])


@pytest.mark.parametrize("expected", [True, False])
@pytest.mark.parametrize(
    "spec",
    [{"type": "empty"}, {"type": "field_true"}, {"type": "regex", "pattern": "x"}, {"type": "judge", "rubric": "ok"}],
)
def test_predicate_fails_when_field_is_missing(repo, spec, expected):
    repo.write_case(expected={"p": expected}, p={**spec, "field": "missing"})
    assert grade_only_case({}).status == "FAIL"


@pytest.mark.parametrize("field", ["!(a.b)", "a.b != 'x'", "[a.b, c]", "c || !(a.b)"])
def test_predicate_fails_when_field_of_expression_is_missing(repo, field):
    repo.write_case(expected={}, p={"type": "non_empty", "field": field})
    assert grade_only_case({}).status == "FAIL"
    assert grade_only_case({"a": {}}).status == "FAIL"
    assert grade_only_case({"a": {"b": False}, "c": 1}).status == "PASS"


def test_predicate_fails_when_no_item_has_projected_field(repo):
    repo.write_case(expected={}, p={"type": "contains", "field": "items[*].name", "substring": "bad", "negate": True})
    assert grade_only_case({"items": [{"x": 1}]}).status == "FAIL"
    assert grade_only_case({"items": [{"x": 1}, {"name": "good"}]}).status == "PASS"
    assert grade_only_case({"items": []}).status == "PASS"


@pytest.mark.parametrize("reply", ["No JSON here", "[1]", '"text"'])
def test_absent_check_fails_when_reply_has_no_json_object(repo, reply):
    repo.write_case(expected={}, p={"type": "absent", "field": "a"})
    assert grade_only_case(reply).status == "FAIL"


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"type": "regex", "field": "a", "pattern": "(b|bb)+$"}, "ran over 2 s"),
        ({"type": "json_schema", "field": "a", "schema": {"pattern": "(b|bb)+$"}}, "ran over 2 s"),
        ({"type": "json_schema", "schema": {"$ref": "http://127.0.0.1:9/s.json"}}, "never fetched"),
        ({"type": "tool_called", "name": "Bash", "negate": True}, "does not show its tool calls"),
    ],
)
def test_grade_returns_error_when_check_cannot_be_evaluated(repo, spec, expected_message):
    repo.write_case(expected={}, p=spec)
    result = grade_only_case({"a": "b" * 90 + "!"})
    assert result.status == "ERROR"
    assert expected_message in result.message


def test_grade_limits_library_exception_to_one_check(repo):
    repo.write_case(p={"type": "json_schema", "field": "avg(n)", "schema": {}})
    result = grade_only_case({**SHIP_REPLY, "n": [10**400]})
    assert [check.status for check in result.checks] == ["PASS", "ERROR"]


def test_grade_validates_reply_against_output_schema_of_suite(repo):
    repo.write_case()
    repo.write_file("evals/s/output-schema.json", {"properties": {"n": {"type": "integer"}}})
    assert grade_only_case({**SHIP_REPLY, "n": 1}).status == "PASS"
    assert "n: 'one' is not of type 'integer'" in grade_only_case({**SHIP_REPLY, "n": "one"}).message


@pytest.mark.parametrize(
    "reply", ["", "<think>hm</think>", "Not logged in", "API Error: Rate limit reached", "You've hit your weekly limit"]
)
def test_negated_check_is_error_when_reply_has_no_answer(repo, reply):
    repo.write_case(expected={}, p=NEGATED_CONTAINS_SPEC)
    assert grade_only_case(reply).status == "ERROR"


@pytest.mark.parametrize(
    ("reply", "expected_status"),
    [
        ("429 Too Many Requests", "ERROR"),
        ("Error: 500 Internal Server Error", "ERROR"),
        ("Execution error", "ERROR"),
        ('Traceback (most recent call last):\n  File "a.py"\nKeyError: 1', "ERROR"),
        ('{"error": "Rate limit exceeded"}', "ERROR"),
        ('{"type": "error", "error": {"message": "Internal"}}', "ERROR"),
        ("Warning: update available\nNot logged in · Please run /login", "ERROR"),
        ("Your session has expired. Please log in again.", "ERROR"),
        ("\u200b", "ERROR"),
        ("429 Too Many Requests is the status to return here.", "PASS"),
        ("Rate limits are best met with backoff.", "PASS"),
        ('{"error": "No such tracker", "tried": 2}', "PASS"),
    ],
)
def test_grade_distinguishes_error_message_from_answer_about_errors(repo, reply, expected_status):
    repo.write_case(expected={}, p=NEGATED_CONTAINS_SPEC)
    assert grade_only_case(reply).status == expected_status


@given(st.lists(JSON_VALUES | st.sampled_from([0, 1, 1.0, True, False, [1], [True], {"a": 1}, {"a": 1.0}]), max_size=4))
def test_unique_items_agrees_with_jsonschema(items):
    schema = {"uniqueItems": True}
    validator = Draft202012Validator(schema)
    # Items are validated in pairs, because jsonschema sorts a longer list first and can then miss a duplicate.
    are_unique = all(validator.is_valid(list(pair)) for pair in combinations(items, 2))
    assert (list_schema_errors(schema, items) == []) == are_unique


def test_unique_items_finds_duplicate_in_long_list_of_objects():
    items = [{"n": number} for number in range(50_000)]
    errors = list_schema_errors({"uniqueItems": True}, [*items, {"n": 49_999.0}])
    assert "an item twice" in errors[0]
