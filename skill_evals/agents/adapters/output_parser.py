"""The base classes of output parsers, and the helpers that parsers share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, override

import msgspec
from msgspec.structs import replace

from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.agents.skill_detection import detect_skills_in_tool_calls, has_unidentified_skill_use
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ConversationMessage, ConversationStep, ToolCall, ToolOutcome, get_tool_kind
from skill_evals.text.formatting import strip_ansi_escapes, truncate_text

TRUNCATED_OUTPUT_MESSAGE = "the agent's output ends before its final event"
_MALFORMED_OUTPUT_ERRORS = (AttributeError, LookupError, TypeError, ValueError, RecursionError, msgspec.MsgspecError)
"""The exceptions that a parser raises when the output does not have the structure that it expects."""
_MALFORMED_EVENT_NOTE = "the agent's output has a malformed JSON event, so tool calls may be missing"
_OBJECT_AT_LINE_START = re.compile(r'^[^\S\n]*+\{\s*+(?:["{]|\Z)', re.M)

_MAX_TOOL_INPUT_LENGTH = 100_000
_MAX_TOOL_OUTPUT_LENGTH = 20_000

OutputEvent = dict[str, Any]
"""One JSON object of a CLI's output or session log."""


class OutputParser:
    """The conversion of a CLI's output to a `Capture`. This base class treats all output as plain text.

    A subclass usually overrides only `parse_output`:

        class AcmeOutputParser(OutputParser):
            def parse_output(self, stdout: str, session_log: str = "") -> Capture | None:
                if not stdout.startswith("{"):
                    return None
                document = json.loads(stdout)
                return Capture(text=document["answer"], error=document.get("error"))

    For a CLI that prints a stream of JSON events with tool calls, subclass `EventStreamParser`. Concurrent calls share
    one instance, so a parser must keep no state.
    """

    has_cumulative_usage: bool = False
    """Whether the usage that a resumed turn reports includes that of the earlier turns."""

    def parse_output(self, stdout: str, session_log: str = "") -> Capture | None:
        """Return the capture of one turn, or None if `stdout` is not in the CLI's format and so is a plain reply.

        `session_log` is the result of `AgentAdapter.read_session_log`. It is empty for saved output.

        Set `text` to the last message, and `error` if the CLI reports a failure. Leave every field that the output
        does not show at its default, so that a check that needs it is an ERROR. In particular, set `has_all_tool_calls`
        only if `steps` has every tool call, and `skills` only if it has every skill that was used.

        Any exception, such as a KeyError for unexpected output, makes the trial an ERROR.
        """
        return None

    def clean_plain_output(self, stdout: str) -> str:
        """Return the plain reply in `stdout`, without the text that the CLI adds to it."""
        return stdout

    def find_session_id(self, stdout: str) -> str | None:
        """Return the id of the session that `stdout` names, for `AgentAdapter.build_resume_command`, or None."""
        return None


class EventStreamParser(OutputParser, ABC):
    """A parser for a CLI that prints JSON events, as JSON Lines or as one document.

    A subclass implements `accepts_event`, `build_capture` and `iter_steps`. This class derives the skills that were
    used from the tool calls, and lets a trigger case stop the CLI as soon as it uses the skill. If a line
    resembles an event but is not one JSON object, the messages, tool calls and skills are marked as incomplete.
    """

    session_id_key: str | None = None
    """The key under which an event names the session."""

    @abstractmethod
    def accepts_event(self, event: OutputEvent) -> bool:
        """Return whether `event` is one of the CLI's events, as opposed to JSON in a plain reply."""

    @abstractmethod
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        """Return the last message, the usage and any error in `events`, which has at least one accepted event.

        Set `has_all_tool_calls` if `events` shows every tool call. The steps are taken from `iter_steps`.
        """

    @abstractmethod
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        """Yield every message and tool call in `events`, which may be any part of the stream."""

    def merge_session_log(self, capture: Capture, session_log: str) -> Capture:
        """Return `capture` with the facts that the CLI writes only to `session_log`."""
        return capture

    def is_usage_reported(self, events: list[OutputEvent]) -> bool:
        """Return whether a call that is stopped after `events` will have reported its usage."""
        return True

    @override
    def parse_output(self, stdout: str, session_log: str = "") -> Capture | None:
        events = self.parse_events(stdout)
        if not events:
            return None
        capture = self.build_capture(events)
        # A process that is stopped can leave a partial last line. The capture's error already reports that.
        complete_output = stdout.rpartition("\n")[0] if capture.error == TRUNCATED_OUTPUT_MESSAGE else stdout
        is_incomplete = self.has_malformed_event(complete_output)
        capture = replace(capture, steps=_remove_last_message(self.iter_steps(events), capture.text))
        if capture.has_all_tool_calls and not has_unidentified_skill_use(capture.tool_calls):
            capture = replace(capture, skills=detect_skills_in_tool_calls(capture.steps))
        if session_log:
            capture = self.merge_session_log(capture, session_log)
        if is_incomplete:
            notes = (*capture.notes, _MALFORMED_EVENT_NOTE)
            return replace(
                capture,
                has_all_tool_calls=False,
                skills=None,
                turns_with_missing_messages=(1,),
                partial_usage_fields=("input_tokens", "output_tokens", "cost"),
                notes=notes,
            )
        return capture

    @override
    def find_session_id(self, stdout: str) -> str | None:
        for event in self.parse_events(stdout):
            session_id = event.get(self.session_id_key or "")
            if session_id and isinstance(session_id, str):
                return session_id
        return None

    def parse_events(self, stdout: str) -> list[OutputEvent]:
        """Return the JSON objects in `stdout` that `accepts_event` accepts."""
        return [event for event in parse_json_events(stdout) if self.accepts_event(event)]

    def extract_tool_calls(self, events: list[OutputEvent]) -> list[ToolCall]:
        """Return the tool calls in `events`, or an empty list if an event is malformed."""
        try:
            return [step for step in self.iter_steps(events) if isinstance(step, ToolCall)]
        except _MALFORMED_OUTPUT_ERRORS:
            return []

    def has_malformed_event(self, stdout: str) -> bool:
        """Return whether a line of `stdout` that `parse_events` skips is part of a JSON object or contains an event."""
        _, skipped_lines = _parse_json_lines(stdout)
        skipped_text = strip_ansi_escapes("\n".join(skipped_lines))
        if _OBJECT_AT_LINE_START.search(skipped_text) or any(map(_is_object_suffix, skipped_text.split("\n"))):
            return True
        return any(map(self._has_embedded_event, skipped_lines))

    def _has_embedded_event(self, line: str) -> bool:
        """Return whether the first JSON object in `line` is an event, as opposed to data in a log message."""
        start = line.find('{"')
        if start < 0:
            return False
        try:
            value, _ = json.JSONDecoder().raw_decode(line, start)
            return self.accepts_event(value)
        except _MALFORMED_OUTPUT_ERRORS:
            return False


def _is_object_suffix(line: str) -> bool:
    """Return whether `line` ends a JSON object whose start is missing, as opposed to a log message with data."""
    line = line.rstrip()
    if not line.endswith("}") or '"' not in line:
        return False
    if '":' not in line:
        return line.count("}") > line.count("{")
    try:
        json.loads(line[line.index('{"') :])
    except ValueError, RecursionError:
        return True
    return False


def parse_json_events(text: str) -> list[OutputEvent]:
    """Return the objects in `text`, which is one JSON document, or JSON Lines that may be mixed with other lines."""
    events, _ = _parse_json_lines(text)
    return events


@lru_cache(maxsize=1)
def _parse_json_lines(text: str) -> tuple[list[OutputEvent], list[str]]:
    """Return the objects in `text`, and the lines that were skipped. A single JSON document has no skipped lines."""
    with suppress(ValueError, RecursionError):
        document = json.loads(text)
        values = document if isinstance(document, list) else [document]
        return [value for value in values if isinstance(value, dict)], []
    events = []
    skipped_lines = []
    for line in text.split("\n"):
        if line.startswith('{"'):
            with suppress(ValueError, RecursionError):
                events.append(json.loads(line))
                continue
        skipped_lines.append(line)
    return events, skipped_lines


def filter_events_by_type(events: Iterable[OutputEvent], event_type: str) -> list[OutputEvent]:
    """Return those of `events` whose `type` is `event_type`."""
    return [event for event in events if event.get("type") == event_type]


def find_last_event_index(events: list[OutputEvent], event_type: str) -> int:
    """Return the index of the last of `events` whose `type` is `event_type`, or 0 if there is none."""
    for index in reversed(range(len(events))):
        if events[index].get("type") == event_type:
            return index
    return 0


def build_tool_call(name: str, arguments: Any, outcome: ToolOutcome = "unknown", output: str = "") -> ToolCall:
    """Return the call of the tool `name` with `arguments`, which is a JSON value or JSON text.

    The kind is derived from `name`, which is `SERVER/TOOL` for an MCP tool. Long arguments and output are truncated.
    """
    kind = get_tool_kind(name)
    input_text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    command = ""
    if kind == "shell" and isinstance(arguments, dict):
        command = str(arguments.get("command", ""))
    return ToolCall(
        name=name,
        input=truncate_text(input_text, _MAX_TOOL_INPUT_LENGTH),
        kind=kind,
        outcome=outcome,
        output=_truncate_middle(output),
        command=truncate_text(command, _MAX_TOOL_INPUT_LENGTH),
        is_truncated=len(input_text) > _MAX_TOOL_INPUT_LENGTH,
    )


def extract_content_text(content: Any) -> str:
    """Return the text of the tool result `content`, which is a string or a list of content blocks."""
    if isinstance(content, list):
        return "\n".join(block.get("text") or f"[{block.get('type')}]" for block in content)
    return str(content or "")


def to_truncated_capture(capture: Capture) -> Capture:
    """Return `capture` as a failure, because the output ends before its final event."""
    return to_failed_capture(capture, TRUNCATED_OUTPUT_MESSAGE, FailureKind.OTHER)


def to_early_stop_capture(capture: Capture, reason: str) -> Capture:
    """Return `capture` as a failure, because the model stopped for `reason` before it finished its reply."""
    return to_failed_capture(capture, f"the model stopped early: {reason}", FailureKind.OTHER)


def _remove_last_message(steps: Iterable[ConversationStep], text: str) -> tuple[ConversationStep, ...]:
    """Return `steps` without blank messages, and without the last message if it is `text`, which is stored apart."""
    retained_steps = [step for step in steps if isinstance(step, ToolCall) or step.text.strip()]
    for index in reversed(range(len(retained_steps))):
        step = retained_steps[index]
        if isinstance(step, ConversationMessage):
            if step.text.strip() == text.strip():
                del retained_steps[index]
            break
    return tuple(retained_steps)


def _truncate_middle(output: str) -> str:
    if len(output) <= _MAX_TOOL_OUTPUT_LENGTH:
        return output
    half_length = _MAX_TOOL_OUTPUT_LENGTH // 2
    omitted_count = len(output) - _MAX_TOOL_OUTPUT_LENGTH
    return f"{output[:half_length]}...\n[{omitted_count:,} characters cut]\n...{output[-half_length:]}"
