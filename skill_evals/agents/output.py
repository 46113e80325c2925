"""Conversion of an agent's output, from a process or from a saved file, to a capture."""

import json
import math
import re

import msgspec
from msgspec.structs import replace

from skill_evals.agents.error_detection import (
    classify_failure,
    detect_error_reply,
    get_output_tail,
    require_reply,
    to_failed_capture,
)
from skill_evals.model import limits
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.processes.process import ProcessResult, ProcessStopReason
from skill_evals.text.formatting import format_exception, format_value
lazy from skill_evals.agents.adapters.base import AgentAdapter
lazy from skill_evals.agents.adapters.codex_rollout import parse_rollout
lazy from skill_evals.agents.adapters.output_parser import TRUNCATED_OUTPUT_MESSAGE, EventStreamParser, OutputParser
lazy from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS, get_adapter, is_builtin_adapter
lazy from skill_evals.agents.conversation_logs import is_conversation_log

# Output without any of these keys is not passed to the built-in parsers.
_STRUCTURED_OUTPUT_KEYS = ('"type"', '"stats"', '"response"')
# Output without any of these strings is not a conversation log.
_CONVERSATION_LOG_MARKERS = ('"type"', '"role"', '"event"', '"done"', '"ATIF', '"chat.completion')
_CONVERSATION_LOG_MESSAGE = (
    "the output is a conversation log or an event stream in an unsupported format. "
    "Pass only the agent's reply. If this JSON is the reply, it must be in a code block"
)
_JSON_OBJECT_START = re.compile(r'\{\s*"')
_REPLY_TOO_LARGE_MESSAGE = f"the reply is over the limit of {limits.MAX_REPLY_BYTES >> 20} MB"
# A note is part of the evidence digest, so changing this text would invalidate stored marks.
_ORPHANED_WRITER_NOTE = (
    "the command left a process running, which was ended: the reply lacks whatever that had yet to print"
)
# With --allow-exec, a background process may run until the trial ends.
_RUNNING_WRITER_NOTE = "the command left a process running: the reply lacks any later output of that process"
_ERROR_BY_STOP_REASON = frozendict(
    {
        ProcessStopReason.CANCELLED: "the call was interrupted",
        ProcessStopReason.DRAIN_TIMEOUT: "the command exited, but a background process continued to write the reply",
    }
)


def parse_saved_output(output: str, adapter_name: str | None) -> Capture:
    """Return the capture for `output`, which is a plain reply or the structured output of a CLI.

    Parse it with the adapter `adapter_name`, or if that is None, with the first built-in adapter that recognizes it.
    """
    adapter = get_adapter(adapter_name) if adapter_name else None
    capture = _parse_with_adapter(adapter, output) if adapter else _parse_with_builtins(output)
    if capture is not None:
        return _require_parsed_reply(capture, adapter)
    reply = adapter.parser.clean_plain_output(output) if adapter else output
    return _detect_unparsed_json(_parse_plain_output(Capture(reply)), adapter)


def parse_process_result(
    result: ProcessResult,
    adapter: AgentAdapter,
    timeout_seconds: float,
    session_log: str = "",
    *,
    allow_exec: bool = False,
) -> Capture:
    """Return the capture for `result`, a run of the CLI of `adapter` that was limited to `timeout_seconds`.

    `session_log` is the text that the CLI logged separately from its output. `allow_exec` is the value of --allow-exec.
    """
    if result.stop_reason is ProcessStopReason.OUTPUT_LIMIT:
        return to_failed_capture(Capture(result.stdout), _REPLY_TOO_LARGE_MESSAGE, FailureKind.OTHER)
    parsed_capture = _parse_with_adapter(adapter, result.stdout, session_log)
    capture = parsed_capture or _build_plain_capture(result, adapter, allow_exec)
    if result.stop_reason in _ERROR_BY_STOP_REASON:
        return to_failed_capture(capture, _ERROR_BY_STOP_REASON[result.stop_reason], FailureKind.OTHER)
    if result.stop_reason is ProcessStopReason.TIMEOUT:
        return _to_timeout_capture(capture, timeout_seconds)
    stderr_tail = get_output_tail(result.stderr, adapter.patterns.ignored_stderr_prefixes)
    if result.exit_code and capture.error in (None, TRUNCATED_OUTPUT_MESSAGE):
        return to_failed_capture(capture, _format_exit_error(result.exit_code, capture.text, stderr_tail))
    if not capture.error and not capture.text.strip() and stderr_tail:
        return to_failed_capture(capture, f"the agent printed no reply, but wrote to stderr: {stderr_tail}")
    if parsed_capture is not None:
        return _require_parsed_reply(capture, adapter)
    error_prefix = adapter.patterns.stderr_error_prefix
    last_stderr_line = stderr_tail.rpartition("\n")[2]
    if error_prefix and last_stderr_line.startswith(error_prefix):
        return to_failed_capture(capture, stderr_tail)
    return _detect_unparsed_json(_parse_plain_output(capture), adapter)


def _detect_unparsed_json(capture: Capture, adapter: AgentAdapter | None) -> Capture:
    """Return the plain reply `capture` as a suspected error if it has JSON that the plugin `adapter` did not parse.

    `parse_output` also returns None if it lacks a `return`, and the JSON may then be the CLI's report of a failure.
    The object may be truncated, or follow a prefix such as a BOM, which is why the parser did not recognize it.
    """
    if capture.error or adapter is None or is_builtin_adapter(adapter.name):
        return capture
    has_parser = type(adapter.parser).parse_output is not OutputParser.parse_output
    if not has_parser or not _JSON_OBJECT_START.search(capture.text):
        return capture
    message = f"parse_output() of the adapter {adapter.name} returned None for JSON: {format_value(capture.text)}"
    # A stream in which no event parses is certainly not a reply, so no check may clear that error.
    is_stream = isinstance(adapter.parser, EventStreamParser) and adapter.parser.has_malformed_event(capture.text)
    return replace(to_failed_capture(capture, message, FailureKind.OTHER), is_suspected_error=not is_stream)


def _parse_with_adapter(adapter: AgentAdapter, stdout: str, session_log: str = "") -> Capture | None:
    """Return the capture that the parser of `adapter` builds from `stdout`, or None if it is not in that format."""
    try:
        capture = adapter.parser.parse_output(stdout, session_log)
        if capture is None:
            return None
        # A parser copies values from JSON without checking them, so validate the type of each field.
        capture = msgspec.convert(msgspec.to_builtins(capture), Capture)
        if capture.cost is not None and not math.isfinite(capture.cost):
            raise ValueError(f"cost is {capture.cost}")
        if not is_builtin_adapter(adapter.name):
            _validate_plugin_capture(capture)
    except (Exception, SystemExit) as error:  # The parser may be a plugin's, which can raise anything.
        reason = format_exception(error)
        message = f"the agent's output has an unexpected structure for the adapter {adapter.name} ({reason})"
        return to_failed_capture(Capture(stdout), message, FailureKind.OTHER)
    # A plugin's parser may set only one of the two fields that describe a failure.
    if capture.error and capture.failure_kind is None:
        return to_failed_capture(capture, capture.error)
    if capture.failure_kind is not None and not capture.error:
        return to_failed_capture(capture, f"the agent failed: {capture.failure_kind}", capture.failure_kind)
    return capture


def _require_parsed_reply(capture: Capture, adapter: AgentAdapter | None) -> Capture:
    """Return `capture`, with an error if it has no reply. A plugin's reply is also screened for an error message.

    The built-in parsers are known to report their CLI's failures. A plugin's may pass one on as the reply.
    """
    if adapter is None or is_builtin_adapter(adapter.name):
        return require_reply(capture)
    return detect_error_reply(capture)


def _validate_plugin_capture(capture: Capture) -> None:
    """Raise ValueError if `capture` has a value that would hide a failure, usage or the arguments of a tool call."""
    if capture.error == "" and capture.failure_kind is None:
        raise ValueError("Capture.error is empty: expected a message, or None for a success")
    token_counts = (capture.input_tokens, capture.output_tokens)
    if token_counts != (None, None) and any(count is None or count < 0 for count in token_counts):
        raise ValueError(f"input_tokens and output_tokens must both be None or both be 0 or more, got {token_counts}")
    for call in capture.tool_calls:
        if call.is_truncated:
            continue
        try:
            json.loads(call.input)
        except ValueError:
            raise ValueError(f"ToolCall.input of {call.name} is not JSON: {format_value(call.input)}") from None


def _parse_with_builtins(output: str) -> Capture | None:
    """Return the capture from the first built-in adapter that recognizes `output`, or None."""
    if not any(key in output for key in _STRUCTURED_OUTPUT_KEYS):
        return None
    for adapter in BUILTIN_ADAPTERS.values():
        capture = _parse_with_adapter(adapter, output)
        if capture is not None:
            return capture
    return None


def _build_plain_capture(result: ProcessResult, adapter: AgentAdapter, allow_exec: bool) -> Capture:
    capture = Capture(adapter.parser.clean_plain_output(result.stdout))
    if result.has_orphaned_writer:
        note = _RUNNING_WRITER_NOTE if allow_exec else _ORPHANED_WRITER_NOTE
        return replace(capture, notes=(note,))
    return capture


def _to_timeout_capture(capture: Capture, timeout_seconds: float) -> Capture:
    """Return `capture` as a timeout. If its output shows a cause, such as a rate limit, that is the failure kind."""
    message = f"timed out after {timeout_seconds:g} s"
    failure_kind = classify_failure(capture.error or "")
    if failure_kind is FailureKind.OTHER:
        return to_failed_capture(capture, message, FailureKind.TIMEOUT)
    return to_failed_capture(capture, f"{message}, {capture.error}", failure_kind)


def _format_exit_error(exit_code: int, reply: str, stderr_tail: str) -> str:
    message = f"the command exited with status {exit_code}" if exit_code > 0 else "the command was killed by a signal"
    details = "\n".join(filter(None, [get_output_tail(reply), stderr_tail]))
    return f"{message}: {details}" if details else message


def _parse_plain_output(capture: Capture) -> Capture:
    """Return `capture`, whose text its adapter did not parse, with only the agent's messages or as a failure."""
    # An unknown wrapper may forward the structured output of a built-in CLI. It may have left out tool calls.
    forwarded_capture = _parse_with_builtins(capture.text)
    if forwarded_capture is None and '"session_meta"' in capture.text:
        forwarded_capture = parse_rollout(capture.text)
    if forwarded_capture is not None:
        error_message = require_reply(forwarded_capture).error
        if error_message:
            return to_failed_capture(capture, error_message)
        return replace(
            capture,
            text=forwarded_capture.text,
            steps=forwarded_capture.steps,
            turns_with_missing_messages=forwarded_capture.turns_with_missing_messages,
        )
    if any(marker in capture.text for marker in _CONVERSATION_LOG_MARKERS) and is_conversation_log(capture.text):
        return to_failed_capture(capture, _CONVERSATION_LOG_MESSAGE, FailureKind.OTHER)
    return detect_error_reply(capture)
