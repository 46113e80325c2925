"""Without --allow-exec, no flag or setting of the user's gives a CLI an unconfined shell."""

import json

import pytest
from agents.stubs import UNSANDBOXED_PERMISSIONS, get_flag_file_text

from skill_evals.agents.adapters.invocation import get_option_value


def read_ask_rules(invocation):
    settings = json.loads(get_flag_file_text(invocation, "--settings"))
    return settings.get("permissions", {}).get("ask", [])


@pytest.mark.parametrize(
    ("options", "is_revoked"),
    [
        ("--allowedTools Read 'Bash(git *)'", True),
        ("--allowed-tools=Read,Bash", True),
        ("""--settings '{"permissions": {"allow": ["Bash"]}}'""", True),
        ("--allowedTools Read --tools Bash,Read", False),
    ],
)
def test_claude_revokes_shell_grant_in_command(host, options, is_revoked):
    assert ("Bash" in read_ask_rules(host.capture_invocation(f"claude {options}"))) == is_revoked


def test_claude_revokes_shell_grant_in_settings_only_when_they_load(host):
    host.write_home_file(".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
    assert "Bash" in read_ask_rules(host.capture_invocation("claude", isolate=False))
    assert not read_ask_rules(host.capture_invocation("claude"))


@pytest.mark.parametrize("options", ["--dangerously-skip-permissions", "--permission-mode=bypassPermissions"])
def test_claude_replaces_mode_that_approves_every_command(host, options):
    argv = host.capture_invocation(f"claude {options}")["argv"]
    assert get_option_value(argv, "--permission-mode") == "acceptEdits"
    assert "--dangerously-skip-permissions" not in argv


def test_opencode_puts_its_rules_after_those_of_user(host, monkeypatch):
    monkeypatch.setenv("OPENCODE_PERMISSION", '{"bash": "allow", "edit": "deny", "*": "allow"}')
    rules = json.loads(host.capture_invocation("opencode run")["env"]["OPENCODE_PERMISSION"])
    assert list(rules.items())[:2] == [("*", "allow"), ("bash", "deny")]
    assert rules["edit"]["*"] == "deny"


def test_copilot_keeps_file_tools_in_workspace(host):
    argv = host.capture_invocation("copilot --yolo --allow-all-paths")["argv"]
    assert {"--yolo", "--allow-all-paths"}.isdisjoint(argv)
    assert "--allow-all-tools" in argv


def test_claude_marks_shell_without_granting_it_when_cwd_is_set(host):
    invocation = host.capture_invocation("claude", cwd="bin", permissions=UNSANDBOXED_PERMISSIONS)
    assert "CLAUDE_ENV_FILE" in invocation["env"]
    assert "Bash" not in invocation["argv"]
