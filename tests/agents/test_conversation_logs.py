"""Output that is a conversation log or an event stream instead of a reply."""

import json

import pytest

from skill_evals.agents.output import parse_saved_output

MESSAGES = [{"role": "user", "content": "Deploy."}, {"role": "assistant", "content": "Deployed."}]


def format_json_lines(records, prefix=""):
    """Return each of `records` as a line of JSON after `prefix`."""
    return "".join(f"{prefix}{json.dumps(record)}\n" for record in records)


def format_rollout(*turns):
    """Return a codex session log with the agent's messages in each of `turns`."""
    records = [{"type": "session_meta", "payload": {"id": "1"}}]
    for texts in turns:
        records.append({"type": "event_msg", "payload": {"type": "task_started"}})
        records.append({"type": "response_item", "payload": {"type": "function_call_output", "output": "region"}})
        for text in texts:
            message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
            records.append({"type": "response_item", "payload": message})
        records.append({"type": "event_msg", "payload": {"type": "task_complete", "last_agent_message": texts[-1]}})
    return format_json_lines(records)


@pytest.mark.parametrize("adapter_name", [None, "codex", "claude"])
def test_parse_saved_output_reads_messages_of_codex_session_log(adapter_name):
    capture = parse_saved_output(format_rollout(["Checking.", "Ready."], ["Deployed."]), adapter_name)
    assert capture.get_agent_messages(1) == ["Checking.", "Ready."]
    assert capture.get_agent_messages(2) == ["Deployed."]
    assert not capture.has_all_tool_calls


@pytest.mark.parametrize(
    "output",
    [
        format_rollout(["Deployed."])[:-10],
        format_rollout(["Checking."]).replace("task_complete", "turn_aborted"),
        format_rollout(["Deployed."]).partition("\n")[2],
        json.dumps(MESSAGES),
        json.dumps({"messages": MESSAGES}, indent=2),
        json.dumps({"choices": [{"message": MESSAGES[1]}]}),
        json.dumps({"schema_version": "ATIF-v1.4", "steps": []}),
        "Starting.\n" + format_json_lines(MESSAGES),
        format_json_lines([{"type": "content_block_delta"}, {"type": "message_stop"}], prefix="data: "),
    ],
)
def test_parse_saved_output_fails_when_log_is_incomplete_or_unsupported(output):
    capture = parse_saved_output(output, None)
    assert capture.error
    assert not capture.is_suspected_error


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{format_json_lines(MESSAGES)}```",
        '{"name": "Ada", "role": "assistant"}',
        format_json_lines([{"type": "bug", "message": "Crash"}, {"type": "docs", "message": "Typo"}]),
    ],
)
def test_parse_saved_output_keeps_json_reply(reply):
    capture = parse_saved_output(reply, None)
    assert (capture.text, capture.error) == (reply, None)


def test_plain_command_reply_is_last_message_when_it_forwards_event_stream(host):
    events = [
        {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "Deployed."}},
        {"type": "turn.completed", "usage": {}},
    ]
    assert host.run_single_turn("wrapper", (format_json_lines(events), "", 0)).text == "Deployed."
