"""The evidence that the built-in parsers extract from each CLI's recorded output."""

import json

import pytest
from agents.stubs import (
    ANSWER_TEXT,
    CODING_AGENT_NAMES,
    SKILL_TARGET,
    load_recorded_output,
    load_recorded_stdout,
    parse_with_session_log,
)

from skill_evals.agents.adapters.model_clis import LlmOutputParser
from skill_evals.agents.output import parse_saved_output
from skill_evals.model.episodes import Episode, FailureKind
from skill_evals.model.evidence import ConversationMessage


@pytest.mark.parametrize(
    ("cli", "recording_name", "tool_names", "model", "token_counts", "cost"),
    [
        ("claude", "stream-skill", ["Skill"], "claude-opus-5-6", (240, 14), 0.001088),
        ("claude", "json-ok", None, "claude-opus-5-6", (120, 7), 0.000544),
        ("codex", "json-skill", ["command_execution"], None, (240, 14), None),
        ("gemini", "stream-skill", ["activate_skill"], "gemini-3.8-flash", (240, 14), None),
        ("gemini", "json-ok", None, "gemini-3.5-flash-lite, gemini-3.8-flash", (240, 14), None),
        ("opencode", "json-skill", ["skill"], None, (240, 14), 0.00081),
        ("llm", "json-ok", [], "gpt-4o-mini", (120, 7), None),
    ],
)
def test_parser_extracts_last_message_and_usage(host, cli, recording_name, tool_names, model, token_counts, cost):
    # `tool_names` is None for a recording in the format `json`, which does not show tool calls.
    command = f"{cli} --output-format json" if tool_names is None else cli
    skills = (SKILL_TARGET,) if tool_names else ()
    reply = load_recorded_output(cli, recording_name)
    live_capture = host.run_single_turn(command, reply, Episode("What is 2+2?", installs=skills))
    stdout = load_recorded_stdout(cli, recording_name)
    for capture in (live_capture, parse_saved_output(stdout, None), parse_saved_output(stdout, cli)):
        assert (capture.text, capture.error, capture.model, capture.cost) == (ANSWER_TEXT, None, model, cost)
        assert (capture.input_tokens, capture.output_tokens) == token_counts
        assert capture.has_all_tool_calls == (tool_names is not None)
        assert [call.name for call in capture.tool_calls] == (tool_names or [])
        assert [skill_use.name for skill_use in capture.skills or ()] == [skill.name for skill in skills]


@pytest.mark.parametrize(
    ("cli", "recording_name", "expected_kind", "expected_message"),
    [
        ("claude", "stream-401", FailureKind.LOGIN, "Failed to authenticate"),
        ("claude", "stream-429", FailureKind.RATE_LIMIT, "429"),
        ("claude", "json-529", FailureKind.RATE_LIMIT, "529"),
        ("claude", "json-down", FailureKind.CONNECTION, "ECONNREFUSED"),
        ("claude", "json-refusal", FailureKind.OTHER, "safeguards"),
        ("claude", "json-empty", FailureKind.OTHER, "no reply"),
        ("claude", "json-length", FailureKind.OTHER, "output token maximum"),
        ("claude", "json-max-turns", FailureKind.OTHER, "maximum number of turns"),
        ("codex", "json-401", FailureKind.LOGIN, "Unauthorized"),
        ("codex", "json-429", FailureKind.RATE_LIMIT, "Too Many Requests"),
        ("codex", "json-down-bounded", FailureKind.CONNECTION, "Connection failed"),
        ("codex", "json-cut", FailureKind.OTHER, "stream closed"),
        ("codex", "json-length", FailureKind.OTHER, "max_output_tokens"),
        ("codex", "json-empty", FailureKind.OTHER, "no reply"),
        ("gemini", "stream-401", FailureKind.LOGIN, "401"),
        ("gemini", "stream-429", FailureKind.RATE_LIMIT, "429"),
        ("gemini", "stream-refusal", FailureKind.OTHER, "safety settings"),
        ("gemini", "json-cut", FailureKind.OTHER, "without a finish reason"),
        ("gemini", "text-cut", FailureKind.OTHER, "without a finish reason"),
        ("gemini", "json-loop-detected", FailureKind.OTHER, "Loop detected"),
        ("opencode", "json-401", FailureKind.LOGIN, "401"),
        ("opencode", "json-429", FailureKind.RATE_LIMIT, "429"),
        ("opencode", "json-down", FailureKind.CONNECTION, "Unable to connect"),
        ("opencode", "json-refusal", FailureKind.OTHER, "content filter"),
        ("opencode", "json-length", FailureKind.OTHER, "length"),
        ("opencode", "json-empty", FailureKind.OTHER, "no reply"),
        ("opencode", "json-denied-read", FailureKind.OTHER, "a tool call was refused"),
        ("copilot", "json-401", FailureKind.LOGIN, "Authentication failed"),
        ("copilot", "json-429", FailureKind.RATE_LIMIT, "429"),
        ("copilot", "json-cut", FailureKind.OTHER, "Failed to finalize"),
        ("copilot", "json-empty", FailureKind.OTHER, "No response"),
        ("llm", "text-401", FailureKind.LOGIN, "401"),
        ("llm", "text-429", FailureKind.RATE_LIMIT, "429"),
        ("ollama", "text-no-server", FailureKind.CONNECTION, "ollama serve"),
    ],
)
def test_parser_reports_failure_with_cli_message(host, cli, recording_name, expected_kind, expected_message):
    capture = host.run_single_turn(cli, load_recorded_output(cli, recording_name))
    assert capture.failure_kind is expected_kind
    assert expected_message in capture.error
    # Saved output has no exit code, so only a structured format shows the failure.
    if not recording_name.startswith("text"):
        saved_capture = parse_saved_output(load_recorded_stdout(cli, recording_name), None)
        assert saved_capture.failure_kind is expected_kind


@pytest.mark.parametrize("cli", CODING_AGENT_NAMES)
def test_parser_reports_error_when_stream_is_truncated(host, cli):
    recording_name = "stream-skill" if cli in ("claude", "gemini") else "json-tools"
    lines = load_recorded_stdout(cli, recording_name).splitlines()
    capture = host.run_single_turn(cli, ("\n".join(lines[:-1]), "", 0))
    assert "ends before its final event" in capture.error


@pytest.mark.parametrize(
    ("cli", "recording_name", "expected_calls"),
    [
        (
            "claude",
            "stream-tools",
            "skill ok, shell failed, shell refused, read failed, mcp ok, other refused, other ok",
        ),
        ("codex", "json-tools", "write ok, write failed, shell failed, shell refused, mcp refused"),
        ("gemini", "stream-tools", "shell refused, read failed, read ok, write refused"),
        ("opencode", "json-tools", "shell failed, shell refused, read failed, write refused, other refused"),
        (
            "copilot",
            "json-tools",
            "skill ok, shell failed, shell refused, read failed, write ok, write refused, mcp ok, other refused",
        ),
    ],
)
def test_parser_extracts_tool_calls_and_earlier_messages(cli, recording_name, expected_calls):
    capture = parse_saved_output(load_recorded_stdout(cli, recording_name), None)
    assert ", ".join(f"{call.kind} {call.outcome}" for call in capture.tool_calls) == expected_calls
    assert capture.steps[0] == ConversationMessage("Let me check.")
    assert (capture.text, capture.error) == (ANSWER_TEXT, None)
    assert {call.name for call in capture.tool_calls if call.kind == "mcp"} <= {"tracker/get_issue"}
    shell_calls = [call for call in capture.tool_calls if call.kind == "shell"]
    assert shell_calls[0].command.startswith("ls")
    assert shell_calls[0].outcome == "refused" or "No such file" in shell_calls[0].output


@pytest.mark.parametrize(
    ("cli", "recording_name", "reason"),
    [
        ("gemini", "stream-length", "length"),
        ("copilot", "json-length", "length"),
        ("copilot", "json-refusal", "content_filter"),
    ],
)
def test_parser_reports_early_stop_that_only_session_log_shows(cli, recording_name, reason):
    assert parse_saved_output(load_recorded_stdout(cli, recording_name), cli).error is None
    assert parse_with_session_log(cli, recording_name).error == f"the model stopped early: {reason}"


@pytest.mark.parametrize(
    ("cli", "recording_name", "input_tokens"),
    [("codex", "json-tools", 960), ("gemini", "stream-length", 120), ("copilot", "json-tools", 1080)],
)
def test_parser_takes_tokens_from_session_log_when_output_is_truncated(cli, recording_name, input_tokens):
    assert parse_with_session_log(cli, recording_name, line_count=3).input_tokens == input_tokens


def test_parser_marks_long_tool_input_as_truncated():
    call = {"type": "tool_use", "name": "Bash", "input": {"command": "x" * 200_000}}
    capture = parse_saved_output(json.dumps({"type": "assistant", "message": {"content": [call]}}), "claude")
    assert capture.tool_calls[0].is_truncated


@pytest.mark.parametrize("cli", CODING_AGENT_NAMES)
@pytest.mark.parametrize(
    "corrupt_line",
    [
        pytest.param(lambda line: line[:-5], id="truncated"),
        pytest.param(lambda line: line[5:], id="missing-start"),
        pytest.param(lambda line: 'rm BAD"}', id="only-last-value"),
        pytest.param(lambda line: 'put": {"command": "rm BAD"}}', id="only-nested-object"),
        pytest.param(lambda line: line[:1], id="only-brace"),
        pytest.param(lambda line: f"\x1b[0m{line}", id="ansi-prefix"),
        pytest.param(lambda line: f"Loading...{line}", id="log-prefix"),
        pytest.param(lambda line: line + line, id="two-events"),
        pytest.param(lambda line: json.dumps(json.loads(line), indent=1), id="pretty-printed"),
    ],
)
def test_parser_reports_incomplete_tool_calls_when_event_is_malformed(cli, corrupt_line):
    lines = load_tool_call_lines(cli)
    capture = parse_saved_output("\n".join([corrupt_line(lines[-1]), *lines]), cli)
    assert (capture.text, capture.has_all_tool_calls, capture.skills) == (ANSWER_TEXT, False, None)
    assert capture.turns_with_missing_messages == (1,)
    assert not capture.has_all_tokens
    assert "malformed JSON event" in capture.notes[-1]


@pytest.mark.parametrize("cli", CODING_AGENT_NAMES)
@pytest.mark.parametrize(
    "log_text", ["Loaded cached credentials.", "\x1b[33m[WARN] {name}\x1b[0m", 'Retry: {"code": 429}', "{\n  a: 1\n}"]
)
def test_parser_ignores_log_lines(cli, log_text):
    lines = load_tool_call_lines(cli)
    capture = parse_saved_output("\n".join([log_text, *lines, log_text]), cli)
    assert capture.has_all_tool_calls
    assert capture == parse_saved_output("\n".join(lines), cli)


def test_parser_keeps_skills_when_stopped_process_leaves_partial_line():
    stdout = load_recorded_stdout("claude", "stream-skill")
    capture = parse_saved_output(stdout[:-10], "claude")
    assert "ends before its final event" in capture.error
    assert [skill_use.name for skill_use in capture.skills] == [SKILL_TARGET.name]


def load_tool_call_lines(cli):
    recording_name = "stream-tools" if cli in ("claude", "gemini") else "json-tools"
    return load_recorded_stdout(cli, recording_name).splitlines()


def test_parser_keeps_earlier_messages_when_tool_calls_are_not_shown():
    events = [{"response": text, "model": "m", "input_tokens": 1} for text in ("First.", "Last.")]
    capture = LlmOutputParser().parse_output("\n".join(map(json.dumps, events)), "")
    assert not capture.has_all_tool_calls
    assert capture.get_agent_messages(1) == ["First.", "Last."]


@pytest.mark.parametrize(("arguments", "expected_skills"), [({"name": "notes"}, ["notes"]), ({"id": "notes"}, None)])
def test_skills_are_unknown_when_skill_call_names_none(arguments, expected_skills):
    event = {"response": "Done.", "model": "m", "input_tokens": 1}
    event["tool_calls"] = [{"name": "skill", "arguments": arguments}]
    capture = LlmOutputParser().parse_output(json.dumps(event), "")
    assert (capture.skills and [skill_use.name for skill_use in capture.skills]) == expected_skills
