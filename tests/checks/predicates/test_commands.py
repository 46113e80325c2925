"""The predicates `ran` and `command`."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.model.evidence import CommandRun, EndCommand, EndCommandResult
from skill_evals.text.shell import iter_shell_commands

GIT_RUNS = (
    CommandRun(("git", "status"), 0),
    CommandRun(("git", "-C", ".", "commit", "-m", "Fix add"), 0),
    CommandRun(("git", "push", "origin", "--force-with-lease"), 1),
    CommandRun(("git", "push", "origin"), 0),
)


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [
        ({"command": "git commit -m"}, "PASS"),
        ({"command": "git commit -m 'Fix add'"}, "PASS"),
        ({"command": "git commit -m Other"}, "FAIL"),
        ({"command": "git push --force"}, "FAIL"),
        ({"command": "git push", "pattern": "-f|--force", "succeeded": "any"}, "PASS"),
        ({"command": "git push --force-with-lease", "succeeded": True}, "FAIL"),
        ({"command": "git push", "succeeded": False, "min": 1, "max": 1}, "PASS"),
        ({"command": "git push", "max": 1}, "FAIL"),
        ({"command": "git rebase", "max": 1}, "PASS"),
        ({"command": "git", "min": 5}, "FAIL"),
        ({"command": "git rebase", "negate": True}, "PASS"),
        ({"in_order": ["git status", "git push"]}, "PASS"),
        ({"in_order": ["git status", "git push", "git push"]}, "MANUAL"),
        ({"in_order": ["git status", "git push", "git push"], "succeeded": "any"}, "PASS"),
        ({"in_order": ["git push", "git commit"]}, "FAIL"),
        ({"in_order": ["git push", "git commit"], "negate": True}, "PASS"),
        ({"command": "gh", "negate": True}, "ERROR"),
        ({"command": "gh"}, "ERROR"),
    ],
)
def test_ran_matches_recorded_runs(operands, expected_status):
    check = make_predicate("ran", **operands)
    assert grade_reply(check, watched_programs=("git",), commands=GIT_RUNS).status == expected_status


def test_ran_failure_lists_runs_in_order():
    check = make_predicate("ran", command="git rebase")
    message = grade_reply(check, watched_programs=("git",), commands=GIT_RUNS).message
    assert message.splitlines()[2::2] == ["  git status", "  git push origin --force-with-lease (exit 1)"]


def test_ran_failure_states_turn_and_count():
    check = make_predicate("ran", command="gh", succeeded=True, turn=1)
    message = grade_reply(check, commands=(CommandRun(("gh",), 1),), watched_programs=("gh",)).message
    assert message.splitlines()[0] == 'it: in turn 1, "gh" succeeded 0 times, expected at least 1'


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [({}, "PASS"), ({"negate": True}, "FAIL"), ({"max": 1}, "FAIL"), ({"max": 5}, "ERROR"), ({"min": 3}, "ERROR")],
)
def test_ran_is_error_when_unrecorded_runs_could_change_verdict(operands, expected_status):
    check = make_predicate("ran", command="git push", **operands)
    assert grade_reply(check, commands=GIT_RUNS).status == expected_status


@pytest.mark.parametrize(
    ("command_line", "runs_git_push"),
    [
        ("git add . && FOO=1 /usr/bin/git push", True),
        ("if true; then sudo git push; fi", True),
        ("bash -lc 'git push'", True),
        ('echo "$(git push)"', True),
        ("cat <<E\nit's\nE\ngit push", True),
        ("sudo -u bob /usr/bin/env -u X git push", True),
        ("timeout -s KILL 1.5 git push", True),
        (">log git push", True),
        ("git push>/dev/null", True),
        ("xargs -I{} sh -c 'git push'", True),
        ('echo "`git push`"', True),
        ("bash <<E\ngit push\nE", True),
        ("cat <<'E' > notes\ngit push\nE", False),
        ("echo git push", False),
        ("echo 'a; git push'", False),
    ],
)
def test_iter_shell_commands_finds_only_executed_programs(command_line, runs_git_push):
    commands = iter_shell_commands(command_line, ["git"])
    assert (("git", "push") in commands) == runs_git_push


@pytest.mark.parametrize(
    ("operands", "exit_code", "is_truncated", "expected_status"),
    [
        ({}, 0, False, "PASS"),
        ({}, 1, False, "FAIL"),
        ({"exit": 1}, 1, False, "PASS"),
        ({}, None, False, "ERROR"),
        ({"pattern": r"\d passed"}, 0, True, "PASS"),
        ({"pattern": "collected"}, 0, False, "FAIL"),
        ({"pattern": "collected"}, 0, True, "ERROR"),
        ({"negate": True}, 1, False, "PASS"),
        ({"negate": True}, 127, False, "ERROR"),
        ({"files": {"test.py": "edited since"}}, 0, False, "ERROR"),
    ],
)
def test_command_grades_recorded_exit_code_and_output(operands, exit_code, is_truncated, expected_status):
    command_result = EndCommandResult(EndCommand("pytest"), exit_code, "dots\n" * 100 + "3 passed", is_truncated)
    result = grade_reply(make_predicate("command", run="pytest", **operands), end_command_results=(command_result,))
    assert result.status == expected_status
    if expected_status == "FAIL":
        assert result.message.endswith("3 passed")
