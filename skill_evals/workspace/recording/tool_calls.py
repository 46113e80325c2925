"""Reconciliation of the recorded calls of fake MCP tools with the calls that a CLI reports."""

from collections import Counter
from collections.abc import Sequence

from skill_evals.model.evidence import ConversationStep, ToolCall


def merge_recorded_tool_calls(
    steps: Sequence[ConversationStep], recorded_calls: Sequence[ToolCall]
) -> tuple[ConversationStep, ...]:
    """Return `steps`, with the `recorded_calls` that the CLI did not report added at the end of their turns.

    A CLI may reformat or truncate a call's input. So the calls of each tool in each turn are paired by count, starting
    with those whose inputs are equal.
    """
    reported_calls = [step for step in steps if isinstance(step, ToolCall) and step.outcome != "refused"]
    unpaired_counts = Counter((call.turn, call.name) for call in reported_calls)
    reported_keys = set(map(_get_call_key, reported_calls))
    equal_input_indexes = []
    other_indexes = []
    for index, call in enumerate(recorded_calls):
        if _get_call_key(call) in reported_keys:
            equal_input_indexes.append(index)
        else:
            other_indexes.append(index)
    unreported_indexes = []
    for index in equal_input_indexes + other_indexes:
        call = recorded_calls[index]
        if unpaired_counts[call.turn, call.name] > 0:
            unpaired_counts[call.turn, call.name] -= 1
        else:
            unreported_indexes.append(index)
    unreported_calls = [recorded_calls[index] for index in sorted(unreported_indexes)]
    return tuple(sorted([*steps, *unreported_calls], key=lambda step: step.turn))


def _get_call_key(call: ToolCall) -> tuple[int, str, str]:
    """Return the turn and name of `call`, and its input without whitespace."""
    return call.turn, call.name, "".join(call.input.split())
