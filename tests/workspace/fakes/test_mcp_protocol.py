"""Fake MCP servers, used through real clients."""

import asyncio
import json
import shlex
import sys

import pytest
from repo import posix_only
from scripted_episodes import (
    SANDBOXED_PERMISSIONS,
    make_episode,
    make_workspace_config,
    needs_bubblewrap,
    run_scripted_episode,
)
lazy from mcp import ClientSession, StdioServerParameters
lazy from mcp.client.stdio import stdio_client

from skill_evals.model.episodes import RESTRICTED_PERMISSIONS, FakeTool, FakeToolRule
from skill_evals.workspace.workspace import open_workspace

pytestmark = posix_only

GET_ISSUE_RULES = (
    FakeToolRule('"number":12', "first", times=1),
    FakeToolRule('"number": 12', "again"),
    FakeToolRule("13", error="Gone"),
)
MCP_SERVERS = {"tracker": {"get_issue": FakeTool("Read an issue.", {"required": ["number"]}, GET_ISSUE_RULES)}}


async def run_client_session(server_argv, issue_numbers):
    """Call `get_issue` for each of `issue_numbers`, and return the server's tools and the results."""
    parameters = StdioServerParameters(command=server_argv[0], args=server_argv[1:])
    async with stdio_client(parameters, sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        results = [await session.call_tool("get_issue", {"number": number}) for number in issue_numbers]
        listing = await session.list_tools()
        return listing.tools, results


def test_fake_server_works_with_official_client():
    with open_workspace(make_episode(mcp=MCP_SERVERS), {}, make_workspace_config()) as workspace:
        tools, results = asyncio.run(run_client_session(workspace.mcp_servers["tracker"], [12, 13, 14]))
    (tool,) = tools
    assert tool.name == "get_issue"
    assert tool.description == "Read an issue."
    assert tool.input_schema["required"] == ["number"]
    assert [(result.content[0].text[:26], result.is_error) for result in results] == [
        ("first", False),
        ("Gone", True),
        ("tracker/get_issue: no rule", True),
    ]


@pytest.mark.parametrize(
    "permissions", [RESTRICTED_PERMISSIONS, pytest.param(SANDBOXED_PERMISSIONS, marks=needs_bubblewrap)]
)
def test_fake_server_records_calls_when_agent_finds_it_through_config_variable(permissions):
    client_code = """
import json, os, subprocess, sys
server = json.load(open(os.environ["SKILL_EVAL_MCP_CONFIG"]))["mcpServers"]["tracker"]
subprocess.run([server["command"], *server["args"]], input=sys.argv[1].encode())
"""
    request = {"id": 1, "method": "tools/call", "params": {"name": "get_issue", "arguments": {"number": 12}}}
    script = shlex.join([sys.executable, "-S", "-c", client_code, f"not json\n[]\n{json.dumps(request)}"])
    capture = run_scripted_episode(make_episode(mcp=MCP_SERVERS), script, script, permissions=permissions)
    responses = [json.loads(line) for line in capture.text.splitlines()]
    assert ["error" in response for response in responses] == [True, True, False] * 2
    assert [(call.turn, call.output) for call in capture.tool_calls] == [(1, "first"), (2, "again")]
    assert capture.faked_tools == ("tracker/get_issue",)
