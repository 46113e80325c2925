"""The messages and turns that a text check searches."""

import pytest
from graded import grade_reply, make_predicate
from msgspec import UNSET

from skill_evals.checks.base import OperandError
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.model.episodes import Scenario
from skill_evals.model.evidence import ConversationMessage

SCOPES = (None, "last_message", "all_messages")
TWO_TURNS = {"scenario": Scenario(turns=("Go on.",))}
OPERANDS_BY_TYPE = {
    "contains": {"substring": "8080"},
    "contains_all": {"substrings": ["8080"]},
    "contains_any": {"substrings": ["8080", "8081"]},
    "regex": {"pattern": "80+80"},
}


def make_text_check(check_type, scope, is_forbidden):
    """Return a check of `check_type` that requires or forbids the text 8080 in `scope`."""
    if check_type == "keywords":
        return KeywordCheck(scope=scope or UNSET, **{"forbidden" if is_forbidden else "required": ("8080",)})
    if check_type == "count":
        return make_predicate("count", substring="8080", count=0 if is_forbidden else 1, scope=scope)
    return make_predicate(check_type, negate=is_forbidden, scope=scope, **OPERANDS_BY_TYPE[check_type])


def grade_conversation(check, messages, **evidence):
    """Return the status of `check` on three `messages`: one in turn 1 and two in turn 2."""
    steps = (
        ConversationMessage(messages[0]),
        ConversationMessage("Go on.", "user", 2),
        ConversationMessage(messages[1], turn=2),
    )
    return grade_reply(check, messages[2], case=TWO_TURNS, steps=steps, **evidence).status


@pytest.mark.parametrize("check_type", [*OPERANDS_BY_TYPE, "count", "keywords"])
@pytest.mark.parametrize(
    ("is_forbidden", "message_index", "expected_statuses"),
    [
        (False, 0, ["FAIL", "FAIL", "PASS"]),
        (False, 1, ["MANUAL", "FAIL", "PASS"]),
        (False, 2, ["PASS", "PASS", "PASS"]),
        (True, 0, ["MANUAL", "PASS", "FAIL"]),
        (True, 1, ["FAIL", "PASS", "FAIL"]),
        (True, 2, ["FAIL", "FAIL", "FAIL"]),
    ],
)
def test_text_check_searches_messages_in_scope(check_type, is_forbidden, message_index, expected_statuses):
    messages = ["The port is 3000."] * 3
    messages[message_index] = "The port is 8080."
    checks = [make_text_check(check_type, scope, is_forbidden) for scope in SCOPES]
    assert [grade_conversation(check, messages) for check in checks] == expected_statuses


@pytest.mark.parametrize("scope", SCOPES)
def test_forbidden_text_ignores_other_turns_when_turn_is_set(scope):
    check = make_predicate("contains", substring="8080", negate=True, turn=2, scope=scope)
    assert grade_conversation(check, ["8080", "Checking.", "3000"]) == "PASS"


@pytest.mark.parametrize("check_type", ["contains", "count", "keywords"])
def test_forbidden_text_is_error_when_earlier_turn_is_incomplete(check_type):
    checks = [make_text_check(check_type, scope, is_forbidden=True) for scope in SCOPES]
    statuses = [grade_conversation(check, ["Done."] * 3, turns_with_missing_messages=(1,)) for check in checks]
    assert statuses == ["ERROR", "PASS", "ERROR"]


def test_validate_rejects_scope_when_field_is_set():
    with pytest.raises(OperandError):
        make_predicate("contains", substring="x", field="comment", scope="all_messages")


def test_max_length_sums_messages_when_scope_is_all_messages():
    checks = [make_predicate("max_length", max=5, scope=scope) for scope in SCOPES]
    assert [grade_conversation(check, ["ab", "cd", "ef"]) for check in checks] == ["PASS", "PASS", "FAIL"]
