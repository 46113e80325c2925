"""Reconciliation of the recorded calls with the tool calls that a CLI reports."""

from skill_evals.model.evidence import ConversationMessage, ToolCall
from skill_evals.workspace.recording.tool_calls import merge_recorded_tool_calls


def test_merge_recorded_tool_calls_adds_only_unreported_calls():
    unreported_call = ToolCall("s/t", '{"n": 1}')
    reformatted_call = ToolCall("s/t", '{"n": 2}')
    truncated_call = ToolCall("s/t", "{}", turn=2)
    steps = (ToolCall("s/t", '{"n":2}'), ConversationMessage("Yes.", "user", turn=2), ToolCall("s/t", "cut", turn=2))
    merged_steps = merge_recorded_tool_calls(steps, [unreported_call, reformatted_call, truncated_call])
    assert merged_steps == (steps[0], unreported_call, *steps[1:])
