"""Interpretation of tool calls across agent CLIs: which calls a tool name denotes, their input, and their skill."""

import json
import re
from contextlib import suppress
from typing import Any, get_args

from skill_evals.checks.base import CheckContext
from skill_evals.checks.text_search import list_searchable_texts
from skill_evals.errors import CheckError
from skill_evals.model.evidence import Evidence, ToolCall, ToolKind, get_tool_kind, normalize_tool_name
from skill_evals.text.formatting import format_suggestion, format_value, normalize_unicode
from skill_evals.text.strict_json import iter_json_values

BLOCKED_CALL_NOTE = "a tool call was blocked because it requires --allow-exec"
"""The note of a capture with such a call. Stored captures contain this text, and the grader compares it."""

ANY_TOOL_NAME = "*"

_TOOL_KINDS = tuple(kind for kind in get_args(ToolKind) if kind != "other")
# If one CLI has several tools of a kind, the name of one of them does not match the others.
_CLAUDE_TOOLS = frozenset({"Write", "Edit", "MultiEdit", "NotebookEdit", "Glob", "Grep", "LS", "WebFetch", "WebSearch"})
_GEMINI_TOOLS = frozenset(
    {
        "write_file",
        "replace",
        "read_file",
        "read_many_files",
        "glob",
        "grep_search",
        "list_directory",
        "search_file_content",
        "web_fetch",
        "google_web_search",
    }
)
_OPENCODE_TOOLS = frozenset(
    {"write", "edit", "multiedit", "patch", "glob", "grep", "list", "webfetch", "websearch", "codesearch"}
)
_PATH_ARGUMENT_NAMES = ("file_path", "path", "filePath", "absolute_path")
_TRUNCATION_MARKER = re.compile(r"\.\.\.\n\[[\d,]+ characters cut\]\n\.\.\.")
_CODEX_SHELL_TOOL = "command_execution"
_DECORATED_SKILL_NAME = re.compile(r"[/$]?(?:[\w-]+[:/])*([\w.-]*\w)\.?")
"""A skill's name, optionally written as a command, after a plugin or directory name, or with a final period."""


def get_tool_call_kind(call: ToolCall) -> ToolKind:
    """Return the recorded kind of `call`, or else the kind that its name implies."""
    return get_tool_kind(call.name) if call.kind == "other" else call.kind


def matches_tool_name(expected_name: str, actual_name: str, actual_kind: ToolKind) -> bool:
    """Return whether `expected_name` in a check denotes the agent's tool `actual_name`. `A|B` denotes either."""
    if expected_name == ANY_TOOL_NAME:
        return True
    if "|" in expected_name:
        alternatives = expected_name.split("|")
        return any(matches_tool_name(alternative, actual_name, actual_kind) for alternative in alternatives)
    if expected_name in _TOOL_KINDS:
        return expected_name == actual_kind
    normalized_expected = normalize_tool_name(expected_name).casefold()
    normalized_actual = normalize_tool_name(actual_name).casefold()
    if normalized_expected == normalized_actual or normalized_actual.endswith(f"/{normalized_expected}"):
        return True
    if actual_kind in ("mcp", "other") or get_tool_kind(expected_name) != actual_kind:
        return False
    tools_by_cli = (_CLAUDE_TOOLS, _GEMINI_TOOLS, _OPENCODE_TOOLS)
    return not any(expected_name in tools and actual_name in tools for tools in tools_by_cli)


def require_known_tool(name: str, context: CheckContext) -> None:
    """Raise CheckError if `context` shows that the agent cannot have the tool `name`.

    A negated check on such a tool would always pass.
    """
    evidence = context.evidence
    if name == ANY_TOOL_NAME or not evidence.has_all_tool_calls:
        return
    known_tools = _collect_known_tools(evidence)
    if any(matches_tool_name(name, tool, kind) for tool, kind in known_tools):
        return
    expected_kind = get_tool_kind(name.partition("|")[0])
    if expected_kind in ("read", "search") and (_CODEX_SHELL_TOOL, "shell") in known_tools:
        raise CheckError(f"this agent has no tool equivalent to {format_value(name)}: it uses its shell instead")
    known_names = sorted(tool for tool, _ in known_tools)
    if evidence.available_tools is not None:
        suggestion = format_suggestion(name, known_names or _TOOL_KINDS)
        raise CheckError(f"the agent had no tool {format_value(name)}. {suggestion}")
    if expected_kind in ("mcp", "other"):
        suggestion = format_suggestion(
            name, dict.fromkeys([*_TOOL_KINDS, *known_names, "Bash", *sorted(_CLAUDE_TOOLS)])
        )
        raise CheckError(f"the agent is not known to have a tool {format_value(name)}. {suggestion}")


def parse_tool_arguments(call: ToolCall) -> Any:
    """Return the input of `call` parsed as JSON, or unchanged if it is not valid JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(call.input)
    return call.input


def get_shell_command(call: ToolCall) -> str | None:
    """Return the command line of `call`, or None if it is not a shell call."""
    if get_tool_call_kind(call) != "shell":
        return None
    if call.command:
        return call.command
    arguments = parse_tool_arguments(call)
    command = arguments.get("command") if isinstance(arguments, dict) else None
    return command if isinstance(command, str) else call.input


def has_incomplete_input(call: ToolCall) -> bool:
    """Return whether the input of `call` was truncated, or the CLI refused the call and recorded no input."""
    if call.is_truncated:
        return True
    return call.outcome == "refused" and not call.command and not parse_tool_arguments(call)


def has_truncated_output(call: ToolCall) -> bool:
    """Return whether the middle of the output of `call` was replaced by a truncation marker."""
    return _TRUNCATION_MARKER.search(call.output) is not None


def list_tool_call_texts(call: ToolCall) -> list[str]:
    """Return the texts of `call` that the operand `pattern` searches.

    For a shell call that is its command. Otherwise it is the input as recorded, as compact and as spaced JSON, and
    each string in it.
    """
    command = get_shell_command(call)
    if command is not None:
        return [normalize_unicode(command)]
    arguments = parse_tool_arguments(call)
    texts = [normalize_unicode(call.input), _to_compact_json(arguments), *list_searchable_texts(arguments)]
    return list(dict.fromkeys(texts))


def list_tool_input_variants(call: ToolCall) -> list[str]:
    """Return the texts of `call` that the operand `input` searches: its input as compact JSON.

    A shell call's description is omitted. A file's path is given once under each CLI's name for that argument.
    """
    arguments = parse_tool_arguments(call)
    command = get_shell_command(call)
    if command is not None:
        return [_to_compact_json(_normalize_shell_arguments(command, arguments))]
    variants = [arguments]
    if get_tool_call_kind(call) in ("read", "write") and isinstance(arguments, dict):
        for path in list_tool_argument_texts(call, "path"):
            variants += [{name: path} | arguments for name in _PATH_ARGUMENT_NAMES]
    return list(map(_to_compact_json, variants))


def list_tool_argument_texts(call: ToolCall, name: str) -> list[str]:
    """Return the value of each argument called `name` in `call`, at any depth, as text."""
    if name == "command":
        command = get_shell_command(call)
        if command is not None:
            return [normalize_unicode(command)]
    is_path_argument = name in _PATH_ARGUMENT_NAMES and get_tool_call_kind(call) != "mcp"
    aliases = _PATH_ARGUMENT_NAMES if is_path_argument else (name,)
    texts = []
    for member in iter_json_values(parse_tool_arguments(call)):
        if isinstance(member, dict):
            texts += [list_searchable_texts(member[alias])[0] for alias in aliases if alias in member]
    return texts


def normalize_skill_name(name: str) -> str:
    """Return `name` without a command prefix, a plugin or directory name, or a final period."""
    stripped_name = name.strip()
    match = _DECORATED_SKILL_NAME.fullmatch(stripped_name)
    return match[1] if match else stripped_name


def is_same_skill(first_name: str, second_name: str) -> bool:
    """Return whether `first_name` and `second_name` are equal after normalization, ignoring letter case."""
    return normalize_skill_name(first_name).casefold() == normalize_skill_name(second_name).casefold()


def _collect_known_tools(evidence: Evidence) -> set[tuple[str, ToolKind]]:
    """Return the name and kind of each tool that was called, faked or listed as available in `evidence`."""
    known_tools = {(call.name, get_tool_call_kind(call)) for call in evidence.tool_calls}
    for name in (*evidence.faked_tools, *(evidence.available_tools or ())):
        known_tools.add((name, get_tool_kind(name)))
    return known_tools


def _normalize_shell_arguments(command: str, arguments: Any) -> dict[str, Any]:
    """Return the `arguments` of a shell call with `command` first and without the description."""
    if not isinstance(arguments, dict):
        return {"command": command}
    other_arguments = {name: value for name, value in arguments.items() if name not in ("command", "description")}
    return {"command": command} | other_arguments


def _to_compact_json(value: Any) -> str:
    return normalize_unicode(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
