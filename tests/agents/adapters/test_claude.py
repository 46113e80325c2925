"""The invocation of claude, and the parsing that is specific to it."""

import json
import shlex

import pytest
from agents.stubs import ANSWER_TEXT, configure_sandboxed_invocation, get_flag_file_text, load_recorded_stdout
from scripted_episodes import SANDBOXED_PERMISSIONS, needs_sandbox

from skill_evals.agents.adapters.invocation import get_option_value
from skill_evals.agents.command_agent import CommandAgent
from skill_evals.agents.output import parse_saved_output
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Episode


@pytest.mark.parametrize("is_file", [False, True])
def test_claude_keeps_model_and_settings_option(host, is_file):
    host.write_home_file(".claude/settings.json", {"model": "mine", "env": {"A": "1"}, "hooks": {"SessionStart": []}})
    option_value = json.dumps({"env": {"B": "2"}, "claudeMdExcludes": ["vendor/**"]})
    if is_file:
        option_value = str(host.write_home_file("option.json", option_value))
    invocation = host.capture_invocation(f"claude --settings {shlex.quote(option_value)}")
    settings = json.loads(get_flag_file_text(invocation, "--settings"))
    assert settings["model"] == "mine"
    assert settings["env"] == {"A": "1", "B": "2"}
    assert "hooks" not in settings
    assert {"vendor/**", f"{host.home.resolve()}/.claude/**"} <= set(settings["claudeMdExcludes"])
    assert get_option_value(invocation["argv"], "--setting-sources") == "project"
    assert "--strict-mcp-config" in invocation["argv"]
    assert invocation["env"]["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] == "1"


def test_claude_rejects_missing_settings_file(host):
    with pytest.raises(UsageError, match="neither a file nor a JSON object"):
        host.create_agent("claude --settings missing.json").validate_command()


def test_claude_appends_system_text_to_system_prompt_only_without_tools(host):
    without_tools = host.capture_invocation("claude", episode=Episode("Decide.", "The rules.", allows_tools=False))
    assert get_flag_file_text(without_tools, "--append-system-prompt-file") == "The rules."
    assert without_tools["stdin"] == "Decide."
    assert get_option_value(without_tools["argv"], "--tools") == ""
    with_tools = host.capture_invocation("claude", episode=Episode("Decide.", "The rules."))
    assert with_tools["stdin"] == "The rules.\n\nDecide."


def test_claude_keeps_only_required_credentials_when_sandboxed(host, tmp_path):
    variables = {"ANTHROPIC_API_KEY": "dummy", "GH_TOKEN": "other", "COLOUR": "red"}
    host.write_home_file(".claude/settings.json", {"env": variables})
    invocation = configure_sandboxed_invocation(tmp_path, "claude")
    assert list(invocation.settings["env"]) == ["ANTHROPIC_API_KEY", "COLOUR"]
    assert "AWS_*" not in invocation.auth_requirements.env_patterns

    host.write_home_file(".claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}})
    invocation = configure_sandboxed_invocation(tmp_path, "claude")
    assert host.home / ".aws" in invocation.auth_requirements.readable_paths


@needs_sandbox
def test_claude_removes_unrelated_secrets_from_user_settings_when_sandboxed(host):
    variables = {"GH_TOKEN": "other", "ANTHROPIC_API_KEY": "dummy"}
    host.write_home_file(".claude/settings.json", {"theme": "dark", "env": variables})
    script = '#!/bin/sh\ncat "$CLAUDE_CONFIG_DIR/settings.json" ~/.claude/settings.json\n'
    command = shlex.quote(str(host.write_home_executable("claude", script)))
    agent = CommandAgent(command, "agent", timeout_seconds=30, isolate=False, permissions=SANDBOXED_PERMISSIONS)
    assert json.loads(agent.run_episode(Episode("Go.")).text) == {
        "theme": "dark",
        "env": {"ANTHROPIC_API_KEY": "dummy"},
    }


def test_claude_call_fails_when_prompt_is_local_command(host):
    result = json.loads(load_recorded_stdout("claude", "json-ok"))
    result |= {"num_turns": 0, "result": "Estimated cost: $0.0000"}
    capture = host.run_single_turn("claude", (json.dumps(result), "", 0))
    assert "did not call a model" in capture.error


def test_claude_parser_counts_subagent_tokens_but_not_subagent_messages():
    capture = parse_saved_output(load_recorded_stdout("claude", "stream-tools"), "claude")
    assert (capture.input_tokens, capture.cached_tokens, capture.output_tokens) == (1200, 200, 70)
    assert capture.get_agent_messages(1).count(ANSWER_TEXT) == 2  # The third one is the subagent's.
    assert {"Bash", "tracker/get_issue"} <= set(capture.available_tools)


def test_get_option_value_returns_last_value_when_flag_is_repeated():
    assert get_option_value(["claude", "--settings", "first", "--settings=last", "-p"], "--settings") == "last"


def test_claude_parser_joins_consecutive_text_blocks_of_one_message():
    blocks = [
        ("first", {"type": "text", "text": "Reading."}),
        ("first", {"type": "tool_use", "id": "call", "name": "Read", "input": {"file_path": "a"}}),
        ("first", {"type": "text", "text": "Read."}),
        ("second", {"type": "text", "text": "Paris is "}),
        ("second", {"type": "text", "text": "big."}),
    ]
    events = [{"type": "assistant", "message": {"id": message_id, "content": [block]}} for message_id, block in blocks]
    events.append({"type": "result", "is_error": False, "result": "big."})
    capture = parse_saved_output("\n".join(map(json.dumps, events)), "claude")
    assert capture.text == "Paris is big."
    assert list(capture.get_agent_messages(1)) == ["Reading.", "Read.", "Paris is big."]
