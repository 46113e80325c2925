"""The isolation and the tool policy of gemini."""

import json
import tomllib

import pytest
from agents.stubs import UNSANDBOXED_PERMISSIONS, get_flag_file_text

APPROVAL_MODES = ["default", "autoEdit", "plan", "yolo"]
ALLOWED_TOOLS_PRIORITY = 300


def find_policy_rule(invocation, tool_name, mode):
    """Return the rule in the policy of the logged `invocation` that applies to `tool_name` in approval mode `mode`."""
    matching_rules = []
    for rule in tomllib.loads(get_flag_file_text(invocation, "--policy"))["rule"]:
        tool_names = rule["toolName"] if isinstance(rule["toolName"], list) else [rule["toolName"]]
        if {"*", tool_name} & set(tool_names) and mode in rule.get("modes", APPROVAL_MODES):
            matching_rules.append(rule)
    return max(matching_rules, key=lambda rule: rule["priority"])


def test_gemini_gets_scratch_home_with_linked_login(host):
    settings_text = '{"model": {"name": "mine"}, // A comment\n "mcpServers": {"global": {}}}'
    host.write_home_file(".gemini/settings.json", settings_text)
    host.write_home_file(".gemini/GEMINI.md", "Global rules")
    login_path = host.write_home_file(".gemini/oauth_creds.json", "token")
    gemini_home = host.capture_invocation("gemini")["homes"]["GEMINI_CLI_HOME"]
    settings = json.loads(gemini_home.pop(".gemini/settings.json"))
    assert gemini_home == {".gemini/oauth_creds.json": f"-> {login_path}"}
    assert settings["model"] == {"name": "mine"}
    assert "mcpServers" not in settings


@pytest.mark.parametrize(("command", "cwd"), [("gemini", None), ("gemini --yolo", None), ("gemini", "bin")])
def test_gemini_denies_shell_and_unlisted_tools_in_every_mode(host, command, cwd):
    invocation = host.capture_invocation(command, cwd=cwd)
    for mode in APPROVAL_MODES:
        for tool_name in ("run_shell_command", "enter_plan_mode", "exit_plan_mode", "future_tool"):
            assert find_policy_rule(invocation, tool_name, mode)["decision"] == "deny"
        assert find_policy_rule(invocation, "read_file", mode)["decision"] == "allow"


@pytest.mark.parametrize("role", ["agent", "judge"])
def test_gemini_shell_denial_overrides_user_settings(host, role):
    invocation = host.capture_invocation("gemini --allowed-tools run_shell_command", role=role, isolate=False)
    rule = find_policy_rule(invocation, "run_shell_command", "autoEdit")
    assert rule["decision"] == "deny"
    assert rule["priority"] > ALLOWED_TOOLS_PRIORITY


def test_gemini_allows_edits_only_in_modes_that_approve_them(host):
    invocation = host.capture_invocation("gemini")
    decisions = [find_policy_rule(invocation, "write_file", mode)["decision"] for mode in APPROVAL_MODES]
    assert decisions == ["deny", "allow", "deny", "allow"]


def test_gemini_loads_user_policies_only_when_not_isolated(host):
    policy_directory = str(host.write_home_file(".gemini/policies/mine.toml", "").parent)
    assert policy_directory in host.capture_invocation("gemini", isolate=False)["argv"]
    assert policy_directory not in host.capture_invocation("gemini")["argv"]


def test_gemini_policy_denies_nothing_when_exec_is_allowed(host):
    invocation = host.capture_invocation("gemini", permissions=UNSANDBOXED_PERMISSIONS)
    assert "deny" not in get_flag_file_text(invocation, "--policy")
