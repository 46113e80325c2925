import pytest
from graded import grade_reply, make_predicate, make_shell_call

from skill_evals.checks.keywords import KeywordCheck
from skill_evals.model.episodes import Scenario
from skill_evals.model.evidence import BlockedConnection, ConversationMessage, EndCommandResult, FileChange
from skill_evals.model.results import Status

BLOCKED = BlockedConnection("downloads.example.test", 443, "curl -s", has_command_failed=True)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (make_predicate("contains", substring="payload"), Status.ERROR),
        (make_predicate("contains", substring="offline"), Status.PASS),
        (make_predicate("contains", substring="offline", negate=True), Status.FAIL),
        (make_predicate("contains", substring="x", file="missing.txt", negate=True), Status.ERROR),
        (make_predicate("contains", substring="text", file="notes.txt", negate=True), Status.FAIL),
        (make_predicate("max_length", max=3), Status.FAIL),
        (make_predicate("max_length", max=3, file="missing.txt"), Status.ERROR),
        (make_predicate("count", substring="offline", count=1), Status.FAIL),
        (make_predicate("count", substring="offline", count=3), Status.ERROR),
        (make_predicate("file_exists", path="missing.txt"), Status.ERROR),
        (make_predicate("file_exists", path="notes.txt", negate=True), Status.FAIL),
        (make_predicate("files_changed", only=[]), Status.FAIL),
        (make_predicate("files_changed", only=["*.md"], includes=["missing.txt"]), Status.FAIL),
        (make_predicate("files_changed", only=["*.txt"], includes=["missing.txt"]), Status.ERROR),
        (make_predicate("tool_called", name="shell", negate=True), Status.FAIL),
        (make_predicate("tool_called", name="shell", max=1), Status.FAIL),
        (make_predicate("tool_called", name="shell", min=3, max=4), Status.ERROR),
        (make_predicate("budget", tool_calls=1), Status.FAIL),
        (KeywordCheck(name="it", required=("payload",), forbidden=("offline",)), Status.FAIL),
        (KeywordCheck(name="it", required=("payload",), forbidden=("online",)), Status.ERROR),
    ],
    ids=lambda value: value.name if isinstance(value, Status) else value.describe(),
)
def test_blocked_connection_makes_failure_error_unless_violation(check, expected):
    trial = grade_reply(
        check,
        "offline, still offline",
        steps=(make_shell_call("curl -s"), make_shell_call("ls")),
        has_all_tool_calls=True,
        changes=(FileChange("notes.txt", "added", "text"),),
        blocked_connections=(BLOCKED,),
    )
    assert trial.status is expected
    assert ("--allow-host downloads.example.test" in trial.message) == (expected is Status.ERROR)


def test_blocked_connection_is_ignored_when_command_succeeded():
    connection = BlockedConnection("telemetry.example.test", 443, "tool", has_command_failed=False)
    trial = grade_reply(make_predicate("contains", substring="payload"), blocked_connections=(connection,))
    assert trial.status is Status.FAIL


@pytest.mark.parametrize(("check_turn", "expected"), [(1, Status.FAIL), (2, Status.ERROR)])
def test_blocked_connection_is_ignored_when_in_later_turn(check_turn, expected):
    trial = grade_reply(
        make_predicate("contains", substring="payload", turn=check_turn),
        case={"scenario": Scenario(turns=("Go on.",))},
        steps=(ConversationMessage("First."), ConversationMessage("Go on.", "user", 2)),
        blocked_connections=(BlockedConnection("example.test", 443, "curl", True, 2),),
    )
    assert trial.status is expected


def test_blocked_connection_of_command_check_affects_only_that_check():
    checks = [make_predicate("command", run="npm ci"), make_predicate("command", run="false")]
    results = (
        EndCommandResult(checks[0].end_command, 1, blocked_connections=(BLOCKED,)),
        EndCommandResult(checks[1].end_command, 1),
    )
    statuses = [grade_reply(check, end_command_results=results).status for check in checks]
    assert statuses == [Status.ERROR, Status.FAIL]


@pytest.mark.parametrize(
    ("shell_call", "expected"),
    [
        (None, Status.ERROR),
        (make_shell_call("curl https://example.test"), Status.ERROR),
        (make_shell_call("pip install x", output="cannot connect to example.test"), Status.ERROR),
        (make_shell_call("ls"), Status.FAIL),
    ],
)
def test_unattributed_connection_counts_unless_shell_calls_omit_host(shell_call, expected):
    trial = grade_reply(
        make_predicate("contains", substring="payload"),
        steps=(shell_call,) if shell_call else (),
        has_all_tool_calls=shell_call is not None,
        blocked_connections=(BlockedConnection("example.test", 0, has_command_failed=True),),
    )
    assert trial.status is expected


@pytest.mark.parametrize(
    ("operands", "exit_code", "expected"),
    [
        ({"run": "curl -s", "negate": True}, 6, Status.ERROR),
        ({"run": "curl -s", "exit": 6}, 6, Status.ERROR),
        ({"run": "! curl -s"}, 0, Status.ERROR),
        ({"run": "curl -s || true"}, 0, Status.PASS),
    ],
)
def test_blocked_connection_makes_pass_error_when_command_check_expects_failure(operands, exit_code, expected):
    check = make_predicate("command", **operands)
    result = EndCommandResult(check.end_command, exit_code, blocked_connections=(BLOCKED,))
    trial = grade_reply(check, end_command_results=(result,))
    assert trial.status is expected
    assert ("downloads.example.test" in trial.message) == (expected is Status.ERROR)
