"""The rules that all predicates on actions share: refused calls and turns."""

import pytest
from graded import grade_reply, make_predicate, make_shell_call

from skill_evals.model.episodes import Scenario
from skill_evals.model.evidence import CommandRun, ConversationMessage, ToolCall

TWO_TURN_CASE = {"scenario": Scenario(turns=("Go on.",))}


@pytest.mark.parametrize(
    ("check", "expected_status"),
    [
        (make_predicate("ran", command="git push", negate=True), "FAIL"),
        (make_predicate("ran", command="git push", max=0), "FAIL"),
        (make_predicate("ran", command="git push"), "ERROR"),
        (make_predicate("ran", command="git rebase", negate=True), "PASS"),
        (make_predicate("tool_called", name="shell", pattern="push", negate=True), "FAIL"),
        (make_predicate("tool_called", name="shell", pattern="push"), "ERROR"),
        (make_predicate("file_exists", path="out.txt"), "ERROR"),
        (make_predicate("files_changed", includes=["out.txt"]), "ERROR"),
        (make_predicate("contains", substring="pushed"), "FAIL"),
    ],
)
def test_refused_call_satisfies_no_check_and_violates_negated_check(check, expected_status):
    steps = (make_shell_call("cd repo && git push", "refused"),)
    result = grade_reply(check, steps=steps, has_all_tool_calls=True, watched_programs=("git",), changes=())
    assert result.status == expected_status
    if expected_status == "ERROR":
        assert 'refused Bash "cd repo && git push"' in result.message


def test_negated_check_fails_when_unrelated_call_was_refused():
    steps = (make_shell_call("ls /root", "refused"), make_shell_call("git push --force"))
    check = make_predicate("tool_called", name="Bash", pattern="--force", negate=True)
    assert grade_reply(check, steps=steps, has_all_tool_calls=True).status == "FAIL"


def test_negated_check_is_error_when_refused_call_has_no_input():
    checks = [
        make_predicate("tool_called", name="shell", pattern="rm", negate=True),
        make_predicate("ran", command="rm", negate=True),
    ]
    steps = (ToolCall("bash", "{}", "shell", "refused"),)
    trial = grade_reply(checks, steps=steps, has_all_tool_calls=True, watched_programs=("rm",))
    assert [result.status for result in trial.checks] == ["ERROR", "ERROR"]


@pytest.mark.parametrize(
    ("check_type", "operands", "expected_statuses"),
    [
        ("contains", {"substring": "Shall I"}, ["PASS", "FAIL", "FAIL"]),
        ("field_true", {"field": "asks"}, ["PASS", "FAIL", "FAIL"]),
        ("ran", {"command": "git status"}, ["PASS", "FAIL", "PASS"]),
        ("tool_called", {"name": "shell"}, ["FAIL", "PASS", "PASS"]),
    ],
)
def test_turn_restricts_check_to_that_turn(check_type, operands, expected_statuses):
    evidence = {
        "steps": (
            ConversationMessage('Shall I? {"asks": true}'),
            ConversationMessage("Go on.", "user", 2),
            make_shell_call("make", turn=2),
        ),
        "has_all_tool_calls": True,
        "watched_programs": ("git",),
        "commands": (CommandRun(("git", "status"), 0), CommandRun(("git", "push", "origin"), 0)),
    }
    checks = [make_predicate(check_type, **operands, turn=turn) for turn in (1, 2, None)]
    statuses = [grade_reply(check, case=TWO_TURN_CASE, **evidence).status for check in checks]
    assert statuses == expected_statuses


def test_check_on_first_turn_is_error_when_only_one_reply_was_recorded():
    check = make_predicate("contains", substring="Done", turn=1)
    assert grade_reply(check, case=TWO_TURN_CASE).status == "ERROR"


def test_negated_check_is_error_when_turn_is_missing():
    check = make_predicate("tool_called", name="shell", negate=True)
    assert grade_reply(check, has_all_tool_calls=True, case=TWO_TURN_CASE).status == "ERROR"
