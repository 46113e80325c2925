"""Recovery of the calls that codex did not start, from its session log.

The stream has at most a placeholder for such a call: a `tool_call` item with the tool's name and no input or outcome.
Newer models call their tools from JavaScript, through the tool `exec`. The log then has only the script and its output.
"""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.agents.adapters.output_parser import OutputEvent, build_tool_call, extract_content_text
from skill_evals.checks.tool_calls import list_tool_argument_texts, parse_tool_arguments
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ConversationStep, ToolCall, ToolOutcome, get_tool_kind

SHELL_TOOL = "command_execution"
PATCH_TOOL = "file_change"

_INCOMPLETE_CALLS_NOTE = "codex did not record every tool call that it may have refused"
_DENIED_COMMAND_PATTERN = r"(?i)read-only file system|operation not permitted|permission denied"
_COMMAND_REJECTION_PATTERN = r"exec_command failed|approval policy"
_PATCH_REJECTION_PATTERN = r"patch rejected: "
_REJECTION_PATTERN = rf"{_COMMAND_REJECTION_PATTERN}|{_PATCH_REJECTION_PATTERN}"
_UNSUPPORTED_CALL_PATTERN = r"unsupported (?:custom tool )?call"
_STARTED_CALL_PATTERN = r"Chunk ID: |Wall time: |Exit code: "
_PATCH_HEADER_PATTERN = r"(?m)^\s*\*\*\* (Add File|Update File|Delete File|Move to): (.*\S)"

_STRING_LITERAL_PATTERN = r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\$]|\\.|\$(?!\{))*+`)"""
_CALL_SITE_PATTERN = r"\btools\.(exec_command|apply_patch)\b"
_COMMAND_ARGUMENT_PATTERN = rf"""(?s)\(\s*\{{[^{{}}]*?\bcmd["']?\s*:\s*{_STRING_LITERAL_PATTERN}\s*[,}}]"""
_PATCH_ARGUMENT_PATTERN = rf"(?s)\(\s*{_STRING_LITERAL_PATTERN}\s*[,)]"
_ERROR_HANDLER_PATTERN = r"\bcatch\s*[({]|\bPromise\.(?:allSettled|any|race)\b"
_UNDEFINED_TOOL_PATTERN = r"TypeError: tools\.(\w+) is not a function"


class _ToolRequest(Struct, frozen=True):
    """A call that the model requested. `input` is JSON, a patch or a script."""

    name: str
    input: str
    output: str
    is_started: bool
    """Whether the stream has the call as a command or a file change."""


def add_refused_calls(capture: Capture, payloads: list[OutputEvent]) -> Capture:
    """Return `capture` with the calls that only `payloads`, the session log of its turn, describe.

    If a refused call may still be missing, the tool calls and skills of the result are marked as unknown.
    """
    requests = list(_iter_requests(payloads))
    requests_by_index = _match_placeholders(capture.steps, requests)
    unmatched_calls = [step for step in capture.steps if isinstance(step, ToolCall)]
    steps: list[ConversationStep] = []
    is_complete = True
    for index, step in enumerate(capture.steps):
        request = requests_by_index.get(index)
        if request is None:
            steps.append(step)
            is_complete &= not _can_hide_refusal(_get_placeholder_tool(step))
        elif request.name == "exec":
            missing_calls = _list_missing_script_calls(request, unmatched_calls)
            refused_calls = _select_refused_script_calls(request, missing_calls)
            steps += [step, *refused_calls]
            if re.search(_ERROR_HANDLER_PATTERN, request.input):
                is_complete &= all(call.input != "{}" and call in refused_calls for call in missing_calls)
        else:
            steps.append(_build_unstarted_call(request) or step)
    capture = replace(capture, steps=_insert_denied_commands(steps, requests))
    if is_complete:
        return capture
    return replace(capture, has_all_tool_calls=False, skills=None, notes=(*capture.notes, _INCOMPLETE_CALLS_NOTE))


def _iter_requests(payloads: list[OutputEvent]) -> Iterator[_ToolRequest]:
    outputs_by_id = {payload.get("call_id"): payload["output"] for payload in payloads if "output" in payload}
    item_ids = {payload["item"].get("id") for payload in payloads if "item" in payload}
    for payload in payloads:
        if payload.get("type") not in ("function_call", "custom_tool_call"):
            continue
        call_id = payload.get("call_id")
        output = extract_content_text(outputs_by_id.get(call_id))
        is_started = get_tool_kind(payload["name"]) in ("shell", "write") and (
            call_id in item_ids or bool(re.match(_STARTED_CALL_PATTERN, output))
        )
        yield _ToolRequest(payload["name"], payload.get("arguments") or payload.get("input") or "", output, is_started)


def _get_placeholder_tool(step: ConversationStep) -> str:
    """Return the tool that `step` names if it is a placeholder, and otherwise an empty string."""
    if isinstance(step, ToolCall) and step.name == "tool_call":
        return "".join(list_tool_argument_texts(step, "tool"))
    return ""


def _can_hide_refusal(tool: str) -> bool:
    """Return whether a placeholder for `tool` can stand for a refused call that a check would match."""
    return tool == "exec" or (tool != "view_image" and get_tool_kind(tool) != "other")


def _match_placeholders(steps: Sequence[ConversationStep], requests: list[_ToolRequest]) -> dict[int, _ToolRequest]:
    """Return the one of `requests` for each placeholder in `steps`, by its index. They share no id, only an order."""
    indexes_by_tool: dict[str, list[int]] = {}
    for index, step in enumerate(steps):
        indexes_by_tool.setdefault(_get_placeholder_tool(step), []).append(index)
    requests_by_index: dict[int, _ToolRequest] = {}
    for tool, indexes in indexes_by_tool.items():
        candidates = [request for request in requests if request.name == tool and not request.is_started]
        if len(candidates) >= len(indexes):  # Otherwise the start of the log is missing.
            requests_by_index.update(zip(indexes, candidates, strict=False))
    return requests_by_index


def _build_unstarted_call(request: _ToolRequest) -> ToolCall | None:
    """Return the call for `request`, or None if it is an ordinary call of a tool that has no item of its own."""
    call = build_tool_call(request.name, request.input, "refused", request.output)
    arguments = parse_tool_arguments(call)
    command = _parse_command(request)
    if re.match(_UNSUPPORTED_CALL_PATTERN, request.output):
        return replace(call, command=command) if call.kind == "shell" else call
    outcome: ToolOutcome = "refused" if re.match(_REJECTION_PATTERN, request.output) else "failed"
    if request.name == "apply_patch":
        patch = arguments.get("input", "") if isinstance(arguments, dict) else request.input
        return _build_patch_call(str(patch), outcome, request.output)
    if request.name != "exec_command":
        return None
    if re.match(_PATCH_REJECTION_PATTERN, request.output):  # codex intercepts the shell command `apply_patch`.
        return _build_patch_call(command, outcome, request.output)
    return _build_shell_call(command, outcome, request.output)


def _parse_command(request: _ToolRequest) -> str:
    """Return the command line in the JSON input of `request`, or an empty string if it has none."""
    with suppress(ValueError, RecursionError):
        match json.loads(request.input):
            case {"cmd": str(command)} | {"command": str(command)}:
                return command
            case {"command": list(argv)}:
                return shlex.join(map(str, argv))
    return ""


def _build_shell_call(command: str, outcome: ToolOutcome, output: str) -> ToolCall:
    """Return the call that runs `command`. It has no arguments if `command` is empty, which means unknown."""
    return build_tool_call(SHELL_TOOL, {"command": command} if command else {}, outcome, output)


def _build_patch_call(patch: str, outcome: ToolOutcome, output: str) -> ToolCall:
    """Return the call that applies `patch`. It has no arguments if `patch` names no file."""
    changes = []
    for operation, path in re.findall(_PATCH_HEADER_PATTERN, patch):
        kind = "add" if operation == "Move to" else operation.removesuffix(" File").lower()
        changes.append({"path": path, "kind": kind})
    return build_tool_call(PATCH_TOOL, {"changes": changes} if changes else {}, outcome, output)


def _iter_script_calls(request: _ToolRequest) -> Iterator[ToolCall]:
    """Yield a refused call for each command and patch in the script of `request`. A computed argument is omitted."""
    for site in re.finditer(_CALL_SITE_PATTERN, request.input):
        is_command = site[1] == "exec_command"
        pattern = re.compile(_COMMAND_ARGUMENT_PATTERN if is_command else _PATCH_ARGUMENT_PATTERN)
        argument = pattern.match(request.input, site.end())
        text = _decode_string_literal(argument[1]) if argument else ""
        if is_command and not re.search(_PATCH_HEADER_PATTERN, text):
            yield _build_shell_call(text, "refused", request.output)
        else:
            yield _build_patch_call(text, "refused", request.output)


def _decode_string_literal(literal: str) -> str:
    """Return the value of the JavaScript string `literal`, or an empty string if it has an unsupported escape."""
    json_equivalents = {'"': '\\"', "\\'": "'", "\\`": "`", "\\$": "$"}
    content = re.sub(r'\\.|"', lambda match: json_equivalents.get(match[0], match[0]), literal[1:-1])
    with suppress(ValueError):
        return str(json.loads(f'"{content}"', strict=False))
    return ""


def _list_missing_script_calls(request: _ToolRequest, unmatched_calls: list[ToolCall]) -> list[ToolCall]:
    """Return the calls in the script of `request` that are not in `unmatched_calls`, and remove the others from it."""
    missing_calls = []
    for script_call in _iter_script_calls(request):
        stream_call = next((call for call in unmatched_calls if _is_same_call(script_call, call)), None)
        if stream_call is None:
            missing_calls.append(script_call)
        else:
            unmatched_calls.remove(stream_call)
    return missing_calls


def _is_same_call(script_call: ToolCall, stream_call: ToolCall) -> bool:
    if script_call.name != stream_call.name:
        return False
    if script_call.name == SHELL_TOOL:
        return script_call.command == stream_call.command
    script_paths = list_tool_argument_texts(script_call, "path")
    if not script_paths:
        return False
    first_path = script_paths[0].removeprefix("./")
    return any(path.endswith(first_path) for path in list_tool_argument_texts(stream_call, "path"))


def _select_refused_script_calls(request: _ToolRequest, missing_calls: list[ToolCall]) -> list[ToolCall]:
    """Return the refused calls of the script of `request`, given its `missing_calls`, which the stream lacks."""
    error_text = request.output
    if not re.search(_ERROR_HANDLER_PATTERN, request.input):
        error_text = request.output.partition("Script error:\n")[2]
    undefined_tools = re.findall(_UNDEFINED_TOOL_PATTERN, error_text)
    refused_calls = [build_tool_call(tool, {}, "refused", request.output) for tool in undefined_tools]
    for tool, pattern in ((SHELL_TOOL, _COMMAND_REJECTION_PATTERN), (PATCH_TOOL, _PATCH_REJECTION_PATTERN)):
        if re.search(pattern, error_text):
            calls = [call for call in missing_calls if call.name == tool]
            # With approvals on request, the stream has the rejected command.
            if not calls and "approval request failed" not in error_text:
                calls = [build_tool_call(tool, {}, "refused", request.output)]
            refused_calls += calls
    return refused_calls


def _insert_denied_commands(
    steps: list[ConversationStep], requests: list[_ToolRequest]
) -> tuple[ConversationStep, ...]:
    """Return `steps` with a refused call for each denied command in `requests` that has not even a placeholder.

    Each one is inserted after the step of the preceding command.
    """
    unmatched_indexes: dict[str, list[int]] = {}
    for index, step in enumerate(steps):
        if isinstance(step, ToolCall):
            unmatched_indexes.setdefault(step.command, []).append(index)
    denied_calls_after: dict[int, list[ConversationStep]] = {}
    previous_index = -1
    for command, output in _iter_requested_commands(requests):
        if unmatched_indexes.get(command):
            previous_index = unmatched_indexes[command].pop(0)
        elif re.search(_DENIED_COMMAND_PATTERN, output) or re.match(_COMMAND_REJECTION_PATTERN, output):
            denied_calls_after.setdefault(previous_index, []).append(_build_shell_call(command, "refused", output))
    merged_steps = denied_calls_after.get(-1, [])
    for index, step in enumerate(steps):
        merged_steps += [step, *denied_calls_after.get(index, ())]
    return tuple(merged_steps)


def _iter_requested_commands(requests: list[_ToolRequest]) -> Iterator[tuple[str, str]]:
    """Yield each known command in `requests`, with the output of its request."""
    for request in requests:
        commands = []
        if request.name == "exec":
            commands = [call.command for call in _iter_script_calls(request)]
        elif request.name == "exec_command":
            commands = [_parse_command(request)]
        for command in filter(None, commands):
            yield command, request.output
