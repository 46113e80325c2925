"""Reading of the typed checks of an eval file: predicates, and the aliases that other tools use for them."""

import pytest
from eval_files import (
    PROMPT_ENTRY,
    grade_replies,
    load_single_case,
    load_valid_case,
)

import skill_evals


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    "members",
    [
        {"scorers": [{"type": "regex", "name": "knots", "pattern": "kn.t", "critical": True}]},
        {"graders": [{"type": "contains_any", "terms": ["knot"], "target": "response"}]},
        {"assert": [{"type": "contains", "expected": "knot"}]},
    ],
)
def test_typed_check_is_graded_locally_under_each_check_key(repo, members):
    case = load_valid_case(repo, PROMPT_ENTRY | members)
    assert grade_replies(case, "a knot", "a loop") == ["PASS", "FAIL"]


@pytest.mark.parametrize(
    ("check", "passing_reply", "failing_reply"),
    [
        ({"type": "content_contains", "value": "knot"}, "a knot", "a Knot"),
        ({"type": "contains_string", "value": "knot", "case_sensitive": False, "weight": 2}, "a Knot", "no"),
        ({"type": "contains_pattern", "pattern": "kn.t", "text": "Names it"}, "knit", "kit"),
        ({"type": "not_contains", "phrase": "granny"}, "reef", "granny"),
        ({"type": "must-not-contain", "values": ["a", "b"]}, "c", "b"),
        ({"type": "contains_any", "values": ["a", "b"]}, "b", "c"),
        ({"type": "notMatches", "regex": "^a"}, "ba", "ab"),
    ],
)
def test_type_alias_is_graded_locally(repo, check, passing_reply, failing_reply):
    case = load_single_case(repo, {"assertions": [check]})
    assert grade_replies(case, passing_reply, failing_reply) == ["PASS", "FAIL"]


@pytest.mark.parametrize(
    "check",
    [
        {"type": "min_length", "value": 3},
        {"type": "regex", "patterns": ["a"]},
        {"type": "regex", "pattern": "a", "scope": "code"},
    ],
)
def test_external_check_is_not_reported_as_misspelling(repo, check):
    case = load_valid_case(repo, PROMPT_ENTRY | {"assertions": [check]})
    assert case.checks[0].get_requirements().needs_reviewer


@pytest.mark.parametrize(
    "check",
    [
        {"type": "contains_string", "text": "Mentions the knot"},
        {"type": "contains", "pattern": "a|b"},
        {"type": "contains", "value": "a", "min_count": 2},
        {"type": "not_contains", "value": "a", "path": "$.items"},
        {"type": "contains_concept", "value": "safety"},
        {"type": "output", "value": "a short list"},
        {"type": "tool_called", "text": "Runs the tests"},
    ],
)
def test_typed_check_needs_reviewer_when_meaning_is_ambiguous(repo, check):
    case = load_single_case(repo, {"assertions": [check]})
    assert case.checks[0].get_requirements().needs_reviewer


def test_action_checks_load_in_evals_and_probes(repo):
    checks = [
        {"type": "ran", "command": "git push", "negate": True},
        {"type": "files_changed", "only": ["a.py"]},
        {"type": "command", "run": "make test", "text": "The tests pass"},
        {"type": "tool_called", "tool": "shell", "max": 3},
        {"type": "skill_used"},
    ]
    repo.write_evals_json({"assertions": checks, "git": True})
    probe = {"id": 1, "prompt": "Go.", "assertions": checks, "git": True}
    repo.write_file("skills/deploy/tests.yaml", {"tests": [probe]})
    probe_case, output_case = skill_evals.load_cases("skills")
    expected_types = [check["type"] for check in checks]
    for case in (probe_case, output_case):
        assert [check.type for check in case.checks] == expected_types
        assert case.scenario.git == ()


def test_builtin_type_is_negated_when_name_contains_not(repo):
    (check,) = load_single_case(repo, {"assertions": [{"type": "tool_not_called", "tool": "shell"}]}).checks
    assert check.spec == {"type": "tool_called", "name": "shell", "negate": True}
