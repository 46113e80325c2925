"""The subset of the Model Context Protocol that a server of fake tools must implement."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from skill_evals.model.episodes import FakeTool

_PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

# The error codes of JSON-RPC.
_PARSE_ERROR = -32700
_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602


class McpToolResult(Struct, frozen=True):
    """The result of one call of a fake tool."""

    text: str
    is_error: bool


type McpToolHandler = Callable[[str, Any], McpToolResult]
"""A function that receives the name and the arguments of a tool call."""


def handle_mcp_request(
    line: str, server_name: str, tools: Mapping[str, FakeTool], call_tool: McpToolHandler
) -> str | None:
    """Return the response to the JSON-RPC message in `line`, or None if it needs none.

    The server reports itself as `server_name`, lists `tools`, and passes each call of one to `call_tool`.
    """
    if not line.strip():
        return None
    try:
        message = json.loads(line)
    except ValueError, RecursionError:
        return _encode_response(None, _build_error(_PARSE_ERROR, "Parse error"))
    if not isinstance(message, dict):
        return _encode_response(None, _build_error(_INVALID_REQUEST, "Invalid request"))
    parameters = message.get("params") or {}
    if not isinstance(parameters, dict):
        return _encode_response(None, _build_error(_INVALID_REQUEST, "Invalid request"))
    if "id" not in message or "method" not in message:
        return None
    body = _dispatch_method(message["method"], parameters, server_name, tools, call_tool)
    return _encode_response(message["id"], body)


def _dispatch_method(
    method: object,
    parameters: dict[str, Any],
    server_name: str,
    tools: Mapping[str, FakeTool],
    call_tool: McpToolHandler,
) -> dict[str, Any]:
    """Return the `result` or `error` member of the response to `method`."""
    match method:
        case "initialize":
            version = parameters.get("protocolVersion")
            if version not in _PROTOCOL_VERSIONS:
                version = _PROTOCOL_VERSIONS[0]
            server_info = {"name": server_name, "version": "1.0.0"}
            return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server_info}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            definitions = [_build_tool_definition(name, tool) for name, tool in tools.items()]
            return {"result": {"tools": definitions}}
        case "tools/call":
            tool_name = str(parameters.get("name"))
            if tool_name not in tools:
                return _build_error(_INVALID_PARAMS, f"Unknown tool: {tool_name}")
            result = call_tool(tool_name, parameters.get("arguments") or {})
            return {"result": {"content": [{"type": "text", "text": result.text}], "isError": result.is_error}}
    return _build_error(_METHOD_NOT_FOUND, "Method not found")


def _build_tool_definition(name: str, tool: FakeTool) -> dict[str, Any]:
    input_schema = {"type": "object", "properties": {}, **tool.input_schema}
    return {"name": name, "description": tool.description, "inputSchema": input_schema}


def _build_error(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


def _encode_response(request_id: object, body: dict[str, Any]) -> str:
    return json.dumps({"jsonrpc": "2.0", "id": request_id, **body})
