"""The isolation and the permissions of copilot."""

import json

import pytest
from agents.stubs import UNSANDBOXED_PERMISSIONS

from skill_evals.checks.tool_calls import BLOCKED_CALL_NOTE
from skill_evals.model.episodes import RESTRICTED_PERMISSIONS


def test_copilot_keeps_only_account_and_model(host):
    config_text = '// Managed\n{"lastLoggedInUser": {"login": "me"}, "trustedFolders": ["/"]}'
    host.write_home_file(".copilot/config.json", config_text)
    host.write_home_file(".copilot/settings.json", {"model": "mine", "hooks": {}})
    host.write_home_file(".copilot/mcp-config.json", {})
    copilot_home = host.capture_invocation("copilot")["homes"]["COPILOT_HOME"]
    settings_by_file = {filename: json.loads(text) for filename, text in copilot_home.items()}
    assert settings_by_file == {
        "config.json": {"lastLoggedInUser": {"login": "me"}},
        "settings.json": {"model": "mine"},
    }


@pytest.mark.parametrize("cwd", [None, "bin"])
def test_copilot_denies_shell_unless_exec_is_allowed(host, monkeypatch, cwd):
    monkeypatch.setenv("COPILOT_ALLOW_ALL", "true")
    restricted = host.capture_invocation("copilot", cwd=cwd)
    assert "--deny-tool=shell" in restricted["argv"]
    assert "COPILOT_ALLOW_ALL" not in restricted["env"]
    unrestricted = host.capture_invocation("copilot", cwd=cwd, permissions=UNSANDBOXED_PERMISSIONS)
    assert "--deny-tool=shell" not in unrestricted["argv"]
    assert any(argument.startswith("--excluded-tools=bash,") for argument in restricted["argv"])
    assert not any(argument.startswith("--excluded-tools") for argument in unrestricted["argv"])


@pytest.mark.parametrize(
    ("message", "permissions", "expected_outcome", "expected_notes"),
    [
        ("Parent directory does not exist", RESTRICTED_PERMISSIONS, "refused", (BLOCKED_CALL_NOTE,)),
        ("Parent directory does not exist", UNSANDBOXED_PERMISSIONS, "failed", ()),
        ("Path already exists", RESTRICTED_PERMISSIONS, "failed", ()),
    ],
)
def test_copilot_create_is_refused_when_it_needs_mkdir(host, message, permissions, expected_outcome, expected_notes):
    request = {"toolCallId": "1", "toolName": "create", "arguments": {"path": "out/a.txt"}}
    result = {"toolCallId": "1", "success": False, "error": {"message": message}}
    events = [
        {"type": "tool.execution_start", "data": request},
        {"type": "tool.execution_complete", "data": result},
        {"type": "assistant.message", "data": {"content": "done"}},
        {"type": "result", "exitCode": 0, "sessionId": "session"},
    ]
    reply = ("\n".join(map(json.dumps, events)), "", 0)
    capture = host.run_single_turn("copilot", reply, permissions=permissions)
    assert [call.outcome for call in capture.tool_calls] == [expected_outcome]
    assert capture.notes == expected_notes
