"""The captures that are derived from saved output, and from a process's exit status, timeout and standard error."""

import pytest
from agents.stubs import load_recorded_output, load_recorded_stdout

from skill_evals.agents.adapters.base import AgentAdapter
from skill_evals.agents.adapters.model_clis import LlmOutputParser
from skill_evals.agents.adapters.output_parser import OutputParser
from skill_evals.agents.output import parse_saved_output
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ToolCall


def test_timeout_is_rate_limit_when_cli_is_retrying(host):
    capture = host.run_single_turn("codex exec", load_recorded_output("codex", "json-429-long"), timeout_seconds=1)
    assert capture.failure_kind is FailureKind.RATE_LIMIT


def test_empty_reply_error_omits_routine_warnings(host):
    capture = host.run_single_turn("codex exec", load_recorded_output("codex", "json-empty"))
    assert capture.error == "the agent printed no reply"


def test_exit_error_omits_spinner(host):
    capture = host.run_single_turn("ollama run small", ("", "⠙ ⠹ ⠸ Error: the runner has terminated", 1))
    assert capture.error == "the command exited with status 1: Error: the runner has terminated"


def test_plain_command_fails_when_it_forwards_structured_error(host):
    reply = (load_recorded_stdout("claude", "stream-429"), "", 0)
    assert host.run_single_turn("wrapper", reply).failure_kind is FailureKind.RATE_LIMIT


@pytest.mark.parametrize(
    ("adapter_name", "stdout"),
    [("ollama", "Thinking...\nIt may be 5.\n...done thinking.\n\n4\n"), ("llama-completion", "4 [end of text]\n")],
)
def test_saved_plain_output_is_cleaned_only_when_adapter_is_named(host, adapter_name, stdout):
    saved_reply = parse_saved_output(stdout, adapter_name).text
    assert saved_reply.strip() == "4"
    assert saved_reply == host.run_single_turn(adapter_name, (stdout, "", 0)).text
    assert parse_saved_output(stdout, None).text == stdout


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"error": ""}, "Capture.error is empty"),
        ({"steps": (ToolCall("write", "{'path': 'x'}"),)}, "ToolCall.input of write is not JSON"),
        ({"steps": (ToolCall("write", '{"path": "x"}'),)}, None),
        ({"steps": (ToolCall("write", '{"path": "x', is_truncated=True),)}, None),
    ],
)
def test_plugin_capture_is_error_only_when_field_is_invalid(monkeypatch, fields, expected_message):
    class CustomParser(OutputParser):
        def parse_output(self, stdout, session_log=""):
            return Capture(text=stdout, **fields)

    class CustomAdapter(AgentAdapter):
        name = "custom"
        parser = CustomParser()

    monkeypatch.setattr("skill_evals.agents.output.get_adapter", lambda name: CustomAdapter())
    capture = parse_saved_output("done", "custom")
    if expected_message is None:
        assert capture.error is None
    else:
        assert expected_message in capture.error


@pytest.mark.parametrize(
    ("stdout", "is_suspected_error"),
    [
        ('{"status": "aborted"}', True),
        ('{"status": "abor', True),
        ('\ufeff{"status": "aborted"}', True),
        ('INFO {"status": "aborted"}', True),
        ('Update available\n{\n  "status": "aborted"\n}', True),
        ("done {name}", False),
    ],
)
def test_json_is_suspected_error_when_plugin_parser_returns_none(monkeypatch, stdout, is_suspected_error):
    class CustomParser(OutputParser):
        def parse_output(self, stdout, session_log=""):
            Capture(text=stdout)

    class CustomAdapter(AgentAdapter):
        name = "custom"
        parser = CustomParser()

    monkeypatch.setattr("skill_evals.agents.output.get_adapter", lambda name: CustomAdapter())
    capture = parse_saved_output(stdout, "custom")
    assert capture.is_suspected_error == is_suspected_error
    assert ("returned None" in str(capture.error)) == is_suspected_error


def test_stream_is_certain_error_when_no_event_parses(monkeypatch):
    class CustomAdapter(AgentAdapter):
        name = "custom"
        parser = LlmOutputParser()

    monkeypatch.setattr("skill_evals.agents.output.get_adapter", lambda name: CustomAdapter())
    capture = parse_saved_output('data: {"response": "done", "model": "m", "input_tokens": 1}', "custom")
    assert "returned None" in capture.error
    assert not capture.is_suspected_error
