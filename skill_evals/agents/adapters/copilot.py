"""The adapter and the output parser of GitHub's Copilot CLI."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import override
lazy import uuid

from msgspec.structs import replace

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.base import AgentAdapter, AgentCapabilities, AgentPaths, AgentPatterns
from skill_evals.agents.adapters.invocation import AgentSettings, AuthRequirements, Invocation, get_option_value
from skill_evals.agents.adapters.output_parser import (
    EventStreamParser,
    OutputEvent,
    build_tool_call,
    filter_events_by_type,
    parse_json_events,
    to_early_stop_capture,
    to_truncated_capture,
)
from skill_evals.agents.adapters.user_config import (
    add_link_targets,
    get_config_directory,
    parse_jsonc,
    read_log_tail,
    read_settings_file,
    select_keys,
)
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ConversationMessage, ConversationStep, ToolCall, ToolOutcome

_DATA_EVENT_TYPES = ("assistant.message", "tool.execution_start", "tool.execution_complete", "session.error")
_UNAVAILABLE_TOOL_PATTERN = r"Tool '[^']*' does not exist"
_MISSING_PARENT_MESSAGE = "Parent directory does not exist"
_SHELL_TOOLS = (
    *("bash", "read_bash", "stop_bash", "list_bash"),
    *("powershell", "read_powershell", "stop_powershell", "list_powershell"),
)
_ALLOW_ALL_FLAGS = ("--yolo", "--allow-all")

_RETAINED_SETTINGS = ("model", "effortLevel", "reasoning_effort", "contextTier", "deniedUrls")
_ACCOUNT_KEYS = (
    *("loggedInUsers", "lastLoggedInUser", "copilotTokens", "storeTokenPlaintext"),
    *("logged_in_users", "last_logged_in_user", "copilot_tokens", "store_token_plaintext"),
)
_TOKEN_VARIABLES = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
_STATE_FILE_GLOBS = ("logs", "session-*", "*.lock", "config.json")


class CopilotOutputParser(EventStreamParser):
    """The parser of `copilot --output-format json`. Only the session log has the usage and the finish reasons."""

    session_id_key = "sessionId"
    has_cumulative_usage = True

    @override
    def accepts_event(self, event: OutputEvent) -> bool:
        if event.get("type") == "result":
            return "exitCode" in event and "sessionId" in event
        return event.get("type") in _DATA_EVENT_TYPES and isinstance(event.get("data"), dict)

    @override
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        messages = [event["data"] for event in events if _is_main_agent_message(event)]
        last_message = messages[-1] if messages else {}
        capture = Capture(last_message.get("content") or "", has_all_tool_calls=True, model=last_message.get("model"))
        results = filter_events_by_type(events, "result")
        if results and results[-1]["exitCode"] == 0:
            return capture
        errors = filter_events_by_type(events, "session.error")
        if errors:
            error = errors[-1]["data"]
            message = error["message"]
            if error.get("statusCode"):
                message += f" (HTTP {error['statusCode']})"
            return to_failed_capture(capture, message)
        if results:
            return to_failed_capture(capture, "copilot reported an error", FailureKind.OTHER)
        return to_truncated_capture(capture)

    @override
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        results_by_id = {}
        for event in filter_events_by_type(events, "tool.execution_complete"):
            results_by_id[event["data"]["toolCallId"]] = event["data"]
        for event in events:
            if _is_main_agent_message(event):
                yield ConversationMessage(event["data"].get("content") or "")
            elif event["type"] == "tool.execution_start":
                request = event["data"]
                yield _parse_tool_call(request, results_by_id.get(request["toolCallId"], {}))

    @override
    def merge_session_log(self, capture: Capture, session_log: str) -> Capture:
        usage_records = filter_events_by_type(parse_json_events(session_log), "session.usage_record")
        usages = [record["data"]["usage"] for record in usage_records]
        if not usages:
            return capture
        capture = replace(
            capture,
            model=", ".join(dict.fromkeys(usage["model"] for usage in usages)),
            input_tokens=sum(usage.get("inputTokens", 0) for usage in usages),
            cached_tokens=sum(usage.get("cacheReadTokens", 0) for usage in usages),
            output_tokens=sum(usage.get("outputTokens", 0) for usage in usages),
        )
        if capture.error:
            return capture
        # After a truncated response copilot asks the model to continue, so the last message is only the remainder.
        for usage in reversed(usages[-2:]):
            if usage.get("finishReason") in ("length", "content_filter"):
                return to_early_stop_capture(capture, usage["finishReason"])
        return capture


class CopilotAdapter(AgentAdapter):
    """The adapter of `copilot`."""

    name = "copilot"
    parser = CopilotOutputParser()
    capabilities = AgentCapabilities(
        supports_resume=True,
        supports_mcp_servers=True,
        blocks_inline_commands=True,
        truncates_piped_output=True,
        memory_per_call_mb=380,
        tool_shell_variable="COPILOT_CLI",
    )
    paths = AgentPaths(
        skills_directory=".agents/skills",
        inherited_paths=(".git", ".github/skills", ".agents/skills", ".claude/skills"),
        home_config_paths=(".agents/skills", ".claude/skills", ".github/skills", "AGENTS.md"),
    )
    patterns = AgentPatterns(
        startup_file=r"\.github/(?:(?:hooks|extensions|plugin)/.*|copilot/settings.*\.json|(?:mcp|lsp)\.json)",
        model_variables=("COPILOT_MODEL", "COPILOT_AUTO_TIER", "COPILOT_PROVIDER_*", "*GH_HOST"),
    )
    login_hint = "Run `copilot login`, or set COPILOT_GITHUB_TOKEN"

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        requirements = AuthRequirements(["COPILOT_*", "GH_HOST"])
        if not invocation.options.is_isolated:
            directory = _get_copilot_directory()
            config_paths = [path for path in directory.glob("*") if not any(map(path.match, _STATE_FILE_GLOBS))]
            readable_paths = add_link_targets([*config_paths, _get_shared_skills_directory()])
            requirements |= AuthRequirements(readable_paths=readable_paths)
        if invocation.variables.get("COPILOT_PROVIDER_BASE_URL"):
            return requirements
        requirements |= AuthRequirements(model_hosts=_list_github_hosts(invocation.variables))
        token = _find_github_token(invocation)
        if token:
            invocation.env["COPILOT_GITHUB_TOKEN"] = token  # `gh` does not use a token under this name.
        elif not _read_account():
            gh_directory = get_config_directory("GH_CONFIG_DIR", ".config/gh")
            requirements |= AuthRequirements(
                ["GH_CONFIG_DIR"], readable_paths=[gh_directory], secret_files=[gh_directory / "hosts.yml"]
            )
        return requirements

    @override
    def configure(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--output-format", "json")
        invocation.add_default_flag("--no-auto-update")
        invocation.add_default_flag("--no-ask-user")
        invocation.add_default_flag("--session-id", str(uuid.uuid4()), unless_present=["-r", "--resume", "--continue"])
        if not invocation.options.permissions.allow_exec:
            # This variable would allow the shell and trust the workspace's hooks.
            invocation.env.pop("COPILOT_ALLOW_ALL", None)

    @override
    def disable_tools(self, invocation: Invocation) -> None:
        # An empty list would mean all tools.
        invocation.add_default_flag("--available-tools=none", unless_present=["--available-tools"])
        invocation.add_default_flag("--disable-builtin-mcps")

    @override
    def allow_skills_and_edits(self, invocation: Invocation) -> None:
        invocation.add_arguments("--allow-tool=write")

    @override
    def allow_shell(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--allow-all-tools")
        invocation.add_default_flag("--allow-all-paths")
        invocation.add_default_flag("--allow-all-urls")
        # Unlike --trust-folder, this variable also applies to a resumed session.
        invocation.env["COPILOT_ALLOW_ALL"] = "true"

    @override
    def restrict_execution(self, invocation: Invocation) -> None:
        # Retain what these flags allow, except for paths outside the workspace.
        if invocation.has_flag(*_ALLOW_ALL_FLAGS):
            invocation.add_default_flag("--allow-all-tools")
            invocation.add_default_flag("--allow-all-urls")
        path_flags = (*_ALLOW_ALL_FLAGS, "--allow-all-paths")
        invocation.argv = [argument for argument in invocation.argv if argument not in path_flags]
        invocation.add_arguments(f"--excluded-tools={','.join(_SHELL_TOOLS)}")
        # `--available-tools` can override that exclusion, and copilot approves `printenv NAME` as a read-only command.
        invocation.add_arguments("--deny-tool=shell")
        # The temporary directory contains the workspaces of other trials.
        invocation.add_default_flag("--disallow-temp-dir")
        # copilot runs git, and this file can make git start a program.
        invocation.add_arguments("--deny-tool=write(.git/config)")

    @override
    def is_blocked_by_restriction(self, call: ToolCall, invocation: Invocation, workspace_directory: str) -> bool:
        if call.kind == "shell":
            return call.outcome == "refused"
        # `create` needs an existing directory, and the denial of the shell overrides any rule that allows `mkdir`.
        return call.kind == "write" and call.output.startswith(_MISSING_PARENT_MESSAGE)

    @override
    def add_mcp_servers(self, invocation: Invocation) -> None:
        servers = {}
        for name, argv in invocation.options.mcp_servers.items():
            servers[name] = {"command": argv[0], "args": argv[1:], "tools": ["*"]}
        config_path = invocation.write_file("mcp.json", json.dumps({"mcpServers": servers}))
        invocation.add_arguments(f"--additional-mcp-config=@{config_path}")
        for name in servers:
            invocation.add_arguments(f"--allow-tool={name}")

    @override
    def isolate_user_config(self, invocation: Invocation) -> None:
        # The built-in MCP servers act on GitHub as the user.
        invocation.add_default_flag("--disable-builtin-mcps")
        invocation.write_file("copilot/settings.json", json.dumps(invocation.user_settings))
        _use_scratch_config_directory(invocation, _read_account())
        invocation.replace_home_directory(exclude=(".copilot", ".agents", ".claude"))
        invocation.env.pop("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", None)

    @override
    def redirect_state_files(self, invocation: Invocation) -> None:
        if "COPILOT_HOME" not in invocation.env:
            # copilot does not search this directory once COPILOT_HOME is set.
            invocation.env.setdefault("COPILOT_SKILLS_DIRS", str(_get_shared_skills_directory()))
        invocation.mirror_directory(_get_copilot_directory(), "copilot", exclude=_STATE_FILE_GLOBS)
        _use_scratch_config_directory(invocation, _read_config_file("config.json"))

    @override
    def load_user_settings(self, argv: Sequence[str]) -> AgentSettings:
        # Older versions keep the settings in config.json.
        stored_settings = _read_config_file("config.json") | _read_config_file("settings.json")
        return select_keys(stored_settings, _RETAINED_SETTINGS)

    @override
    def build_resume_command(self, argv: Sequence[str], session_id: str) -> list[str]:
        return list(argv)  # --session-id resumes the session if it exists.

    @override
    def read_session_log(self, invocation: Invocation, session_id: str | None) -> str:
        requested_session_id = get_option_value(invocation.argv, "--session-id")
        if not requested_session_id:
            return ""
        config_directory = Path(invocation.env.get("COPILOT_HOME") or _get_copilot_directory())
        return read_log_tail(config_directory / "session-state" / requested_session_id / "events.jsonl")

    @override
    def get_requested_model(self, invocation: Invocation) -> str | None:
        return (
            get_option_value(invocation.argv, "--model")
            or invocation.env.get("COPILOT_MODEL")
            or invocation.user_settings.get("model")
        )


def _is_main_agent_message(event: OutputEvent) -> bool:
    """Return whether `event` is a message to the user. A subagent's messages are addressed to its parent."""
    if event["type"] != "assistant.message":
        return False
    return not (event.get("agentId") or event["data"].get("parentToolCallId"))


def _parse_tool_call(request: OutputEvent, result: OutputEvent) -> ToolCall:
    name = f"{request['mcpServerName']}/{request['mcpToolName']}" if "mcpServerName" in request else request["toolName"]
    output = result.get("error", {}).get("message") or result.get("result", {}).get("content", "")
    return build_tool_call(name, request.get("arguments"), _get_tool_outcome(result, output), output)


def _get_tool_outcome(result: OutputEvent, output: str) -> ToolOutcome:
    if not result:
        return "unknown"
    if result["success"]:
        exit_code = result.get("shellExecution", {}).get("exitCode")
        return "failed" if exit_code else "ok"
    is_denied = result.get("error", {}).get("code") in ("denied", "rejected")
    if is_denied or re.match(_UNAVAILABLE_TOOL_PATTERN, output):
        return "refused"
    return "failed"


def _find_github_token(invocation: Invocation) -> str | None:
    for variable in _TOKEN_VARIABLES:
        if invocation.env.get(variable):
            return invocation.env[variable]
    return None


def _list_github_hosts(variables: Mapping[str, str]) -> list[str]:
    """Return copilot's hosts, including those of the GHE.com tenant that `variables` or the stored account select."""
    hosts = [*endpoints.COPILOT_HOSTS, *endpoints.COPILOT_LOGIN_HOSTS]
    host_settings = [variables.get("COPILOT_GH_HOST"), variables.get("GH_HOST"), _read_account()]
    for tenant in re.findall(r"[\w-]+\.ghe\.com", json.dumps(host_settings)):
        hosts += [tenant, f"*.{tenant}"]
    return hosts


def _get_copilot_directory() -> Path:
    return get_config_directory("COPILOT_HOME", ".copilot")


def _get_shared_skills_directory() -> Path:
    return Path.home() / ".agents/skills"


def _get_cache_directory() -> Path:
    configured_path = os.environ.get("COPILOT_CACHE_HOME")
    if configured_path:
        return Path(configured_path)
    if sys.platform == "darwin":
        return Path.home() / "Library/Caches/copilot"
    variable = "LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME"
    return get_config_directory(variable, ".cache") / "copilot"


def _read_config_file(filename: str) -> AgentSettings:
    return read_settings_file(_get_copilot_directory() / filename, parse_jsonc)


def _read_account() -> AgentSettings:
    return select_keys(_read_config_file("config.json"), _ACCOUNT_KEYS)


def _use_scratch_config_directory(invocation: Invocation, config: AgentSettings) -> None:
    """Set `COPILOT_HOME` of `invocation` to a scratch directory whose `config.json` is `config`."""
    config_path = invocation.write_file("copilot/config.json", json.dumps(config))
    invocation.auth_requirements |= AuthRequirements(secret_files=[Path(config_path)])
    invocation.env["COPILOT_HOME"] = invocation.create_directory("copilot")
    # copilot unpacks itself into its cache, which takes over a second. The sandbox can only read an existing cache.
    cache_directory = _get_cache_directory()
    if not invocation.options.permissions.is_sandboxed or (cache_directory / "pkg").is_dir():
        invocation.env["COPILOT_CACHE_HOME"] = str(cache_directory)
        invocation.auth_requirements |= AuthRequirements(readable_paths=[cache_directory])
