"""The calls that codex did not start, which only its session log describes."""

import json

import pytest

from skill_evals.agents.adapters.codex import CodexOutputParser

PATCH = "*** Begin Patch\n*** Add File: new.txt\n+x\n*** End Patch\n"
PATCH_INPUT = {"changes": [{"path": "new.txt", "kind": "add"}]}
PATCH_REJECTION = "patch rejected: writing outside of the project"
COMMAND_REJECTION = "exec_command failed: CreateProcess { message: Rejected }"
SCRIPT_ERROR = "Script failed\nOutput:\nScript error:\n"
LS_ITEM = {"type": "command_execution", "command": "ls", "exit_code": 0, "status": "completed"}


def parse_request(tool, tool_input, output, *items, has_session_log=True):
    """Parse a turn with a placeholder for one call of `tool`, followed by `items`."""
    all_items = [{"type": "tool_call", "tool": tool}, *items]
    events = [{"type": "item.completed", "item": item} for item in all_items]
    stdout = "\n".join(map(json.dumps, [*events, {"type": "turn.completed"}]))
    payloads = [
        {"type": "custom_tool_call", "call_id": "1", "name": tool, "input": tool_input},
        {"type": "custom_tool_call_output", "call_id": "1", "output": output},
    ]
    session_log = "\n".join(json.dumps({"payload": payload}) for payload in payloads)
    return CodexOutputParser().parse_output(stdout, session_log if has_session_log else "")


def list_refused_calls(capture):
    return [(call.kind, json.loads(call.input)) for call in capture.tool_calls if call.outcome == "refused"]


@pytest.mark.parametrize(
    ("tool", "tool_input", "output", "expected_call"),
    [
        ("apply_patch", PATCH, PATCH_REJECTION, ("write", PATCH_INPUT)),
        ("exec_command", json.dumps({"cmd": f"apply_patch <<E\n{PATCH}E"}), PATCH_REJECTION, ("write", PATCH_INPUT)),
        ("exec_command", '{"cmd": "rm -f a"}', COMMAND_REJECTION, ("shell", {"command": "rm -f a"})),
        ("read_file", '{"path": "a"}', "unsupported call: read_file", ("read", {"path": "a"})),
        ("shell", '{"command": ["ls"]}', "unsupported call: shell", ("shell", {"command": ["ls"]})),
    ],
)
def test_codex_parser_replaces_placeholder_with_refused_call(tool, tool_input, output, expected_call):
    capture = parse_request(tool, tool_input, output)
    assert list_refused_calls(capture) == [expected_call]
    assert len(capture.tool_calls) == 1
    assert capture.has_all_tool_calls


@pytest.mark.parametrize(
    ("script", "error", "expected_call"),
    [
        ('tools.exec_command({cmd: "rm -f a"})', COMMAND_REJECTION, ("shell", {"command": "rm -f a"})),
        ("""tools.exec_command({cmd: 'rm "a"'})""", "approval policy is Never", ("shell", {"command": 'rm "a"'})),
        ('tools.exec_command({cmd: "rm -f " + name})', COMMAND_REJECTION, ("shell", {})),
        ("tools.exec_command({cmd: `rm -f ${name}`})", COMMAND_REJECTION, ("shell", {})),
        (f"tools.apply_patch(`{PATCH}`)", PATCH_REJECTION, ("write", PATCH_INPUT)),
        ("tools.apply_patch(patch)", PATCH_REJECTION, ("write", {})),
        ("tools.read_file({})", "TypeError: tools.read_file is not a function", ("read", {})),
    ],
)
def test_codex_parser_records_refused_call_in_script(script, error, expected_call):
    source = f'await tools.exec_command({{cmd: "ls"}}); await {script}'
    capture = parse_request("exec", source, SCRIPT_ERROR + error, LS_ITEM)
    assert list_refused_calls(capture) == [expected_call]
    assert capture.has_all_tool_calls


@pytest.mark.parametrize(("argument", "is_complete"), [('"ls"', True), ('"rm -f a"', False), ("command", False)])
def test_codex_capture_is_incomplete_when_script_can_discard_rejection(argument, is_complete):
    source = f"try {{ await tools.exec_command({{cmd: {argument}}}) }} catch {{}}"
    capture = parse_request("exec", source, "Script completed", LS_ITEM)
    assert capture.has_all_tool_calls == is_complete
    assert (capture.skills is not None) == is_complete


@pytest.mark.parametrize(("tool", "is_complete"), [("exec", False), ("apply_patch", False), ("update_plan", True)])
def test_codex_capture_is_incomplete_when_session_log_is_missing(tool, is_complete):
    assert parse_request(tool, "", "", has_session_log=False).has_all_tool_calls == is_complete
