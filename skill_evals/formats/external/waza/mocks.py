"""Translation of waza's `mcp_mocks` to fake MCP tools."""

from typing import Any

from msgspec import field

from skill_evals.checks.base import NonEmptyText, NonNegativeInt
from skill_evals.formats.common.input_files import resolve_declared_path
from skill_evals.formats.common.keys import stringify_value
from skill_evals.formats.common.specs import StrictSpec
from skill_evals.formats.external.records import reject_unsupported_fields
from skill_evals.formats.external.regex_dialects import (
    JSON_STRING_ANCHORS,
    build_all_of_pattern,
    build_json_member_pattern,
    build_json_string_pattern,
    build_json_value_pattern,
    translate_go_regex,
)
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document, read_struct_file
from skill_evals.project.yaml_parser import coerce_scalars_to_json
from skill_evals.text.paths import join_path


class _WazaMockOutputSpec(StrictSpec, frozen=True, kw_only=True):
    result: Any = field(default="", name="return")
    error: str = ""


class _WazaMockStepSpec(_WazaMockOutputSpec, frozen=True, kw_only=True):
    delay_ms: NonNegativeInt = 0


class _WazaMockResponseSpec(_WazaMockOutputSpec, frozen=True, kw_only=True):
    match: dict[str, Any] = {}  # noqa: RUF012
    match_regex: dict[str, str] = {}  # noqa: RUF012
    match_schema: Any = None
    sequence: tuple[_WazaMockStepSpec, ...] = ()


class _WazaMockToolSpec(StrictSpec, frozen=True, kw_only=True):
    description: str = ""
    input_schema: dict[str, Any] = {}  # noqa: RUF012
    responses: tuple[_WazaMockResponseSpec, ...] = ()


class WazaMockServerSpec(StrictSpec, frozen=True, kw_only=True):
    """An entry of `mcp_mocks`."""

    name: NonEmptyText
    fixtures: str = ""
    tools: dict[str, _WazaMockToolSpec] = {}  # noqa: RUF012


def read_waza_mock_servers(
    document: Document, key_path: KeyPath, servers: tuple[WazaMockServerSpec, ...]
) -> dict[str, Any]:
    """Return `servers` in the syntax of the key `mcp` of a scenario.yaml. An inline tool overrides a fixture."""
    fake_servers = {}
    for index, server in enumerate(servers):
        server_key_path = (*key_path, "mcp_mocks", index)
        tools = _read_fixture_tools(document, server_key_path, server.fixtures) | server.tools
        fake_tools = {}
        for tool_name, tool in tools.items():
            fake_tools[tool_name] = _translate_tool(document, (*server_key_path, "tools", tool_name), tool)
        fake_servers[server.name] = fake_tools
    return fake_servers


def _read_fixture_tools(document: Document, key_path: KeyPath, declared_path: str) -> dict[str, _WazaMockToolSpec]:
    """Read the directory `declared_path`, which has one JSON file for each tool."""
    if not declared_path:
        return {}
    project = document.project
    listing = project.list_directory(resolve_declared_path(document, (*key_path, "fixtures"), declared_path))
    tool_names = [filename.removesuffix(".json") for filename in listing.files if filename.endswith(".json")]
    tools = {}
    for tool_name in sorted(tool_names):
        tools[tool_name] = read_struct_file(project, join_path(listing.path, f"{tool_name}.json"), _WazaMockToolSpec)
    return tools


def _translate_tool(document: Document, key_path: KeyPath, tool: _WazaMockToolSpec) -> dict[str, Any]:
    replies = []
    for index, response in enumerate(tool.responses):
        response_key_path = (*key_path, "responses", index)
        reject_unsupported_fields(document, response_key_path, response, match_schema="use match or match_regex")
        condition = {"match": _build_input_pattern(response)}
        replies += [condition | reply for reply in _list_replies(document, response_key_path, response)]
    return {"description": tool.description, "input_schema": tool.input_schema, "replies": replies}


def _list_replies(document: Document, key_path: KeyPath, response: _WazaMockResponseSpec) -> list[dict[str, Any]]:
    """Return one reply for `response`, or one for each step of its `sequence` and an error for any later call."""
    if not response.sequence:
        return [_translate_output(response)]
    if response.result or response.error:
        raise document.create_error("schema", key_path, "sequence excludes return and error")
    replies = []
    for index, step in enumerate(response.sequence):
        step_key_path = (*key_path, "sequence", index)
        reject_unsupported_fields(document, step_key_path, step, delay_ms="a fake responds immediately")
        replies.append(_translate_output(step) | {"times": 1})
    return [*replies, {"error": "the sequence of this mock is exhausted"}]


def _build_input_pattern(response: _WazaMockResponseSpec) -> str:
    member_patterns = []
    for argument_name, value in response.match.items():
        value_pattern = build_json_value_pattern(coerce_scalars_to_json(value))
        member_patterns.append(build_json_member_pattern(argument_name, value_pattern))
    for argument_name, pattern in response.match_regex.items():
        value_pattern = build_json_string_pattern(translate_go_regex(pattern, anchors=JSON_STRING_ANCHORS))
        member_patterns.append(build_json_member_pattern(argument_name, value_pattern))
    return build_all_of_pattern(member_patterns)


def _translate_output(output: _WazaMockOutputSpec) -> dict[str, Any]:
    if output.error:
        return {"error": output.error}
    return {"result": stringify_value(coerce_scalars_to_json(output.result))}
