"""The adapter and the output parser of Google's Gemini CLI."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import override

from msgspec.structs import replace

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.base import AgentAdapter, AgentCapabilities, AgentPaths, AgentPatterns
from skill_evals.agents.adapters.invocation import (
    AgentSettings,
    AuthRequirements,
    Invocation,
    get_option_value,
    insert_options,
    merge_settings,
)
from skill_evals.agents.adapters.output_parser import (
    EventStreamParser,
    OutputEvent,
    build_tool_call,
    filter_events_by_type,
    find_last_event_index,
    to_early_stop_capture,
    to_truncated_capture,
)
from skill_evals.agents.adapters.user_config import (
    add_link_targets,
    get_cloud_requirements,
    get_config_directory,
    parse_jsonc,
    read_dotenv,
    read_log_tail,
    read_settings_file,
    select_keys,
    select_variables,
)
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ConversationMessage, ConversationStep, ToolCall, ToolOutcome

_REQUIRED_KEY_BY_EVENT_TYPE = frozendict(init="session_id", message="role", tool_use="tool_name", tool_result="tool_id")
_REFUSAL_ERROR_TYPES = ("policy_violation", "tool_not_registered", "path_not_in_workspace")
_OUTSIDE_WORKSPACE_MESSAGE = "Path not in workspace"
_LOOP_MESSAGE = "Loop detected"

_RETAINED_SETTINGS = ("model", "modelConfigs", "privacy", "selectedAuthType")
_RETAINED_GENERAL_SETTINGS = ("enableAutoUpdate", "enableAutoUpdateNotification", "maxAttempts", "previewFeatures")
# gemini's ten attempts exceed the timeout, which would hide a rate limit or a refused host.
_DEFAULT_SETTINGS = {"general": {"maxAttempts": 3}}
_AUTH_VARIABLES = (
    "GEMINI_*",
    "GOOGLE_GEMINI_*",
    "GOOGLE_GENAI_*",
    "GOOGLE_CLOUD_*",
    "GOOGLE_API_KEY",
    "GOOGLE_VERTEX_BASE_URL",
    "CODE_ASSIST_*",
)
_LOGIN_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json")
_USER_CONFIG_ENTRIES = ("GEMINI.md", "skills", "commands", "agents", "extensions", "policies")
_TELEMETRY_FILE = "telemetry.json"
# These tools start no command that the model chooses. The same policy applies to a subagent's calls.
_READ_ONLY_TOOLS = (
    *("read_file", "list_directory", "glob", "grep_search", "google_web_search"),
    *("invoke_agent", "complete_task", "get_internal_docs", "update_topic"),
    *("list_mcp_resources", "read_mcp_resource"),
)
_AUTO_EDIT_TOOLS = ("write_file", "replace", "web_fetch")
# Every rule of a --policy file overrides gemini's built-in rules. The user's settings have priorities of 100 to 900.
_FALLBACK_PRIORITY = 0
_DEFAULT_PRIORITY = 100
_OVERRIDE_PRIORITY = 999


class GeminiOutputParser(EventStreamParser):
    """The parser of `gemini` with the output format `json` or `stream-json`. The session log is its telemetry."""

    session_id_key = "session_id"

    @override
    def accepts_event(self, event: OutputEvent) -> bool:
        match event:
            case {"type": "result", "status": _, "stats": _} | {"type": "error", "severity": _}:
                return True
            case {"type": str(event_type)}:
                return _REQUIRED_KEY_BY_EVENT_TYPE.get(event_type) in event and "timestamp" in event
        return "session_id" in event and ("stats" in event or "error" in event)

    @override
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        if "type" in events[-1]:
            return _build_stream_capture(events)
        return _build_document_capture(events[-1])

    @override
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        results_by_id = {event["tool_id"]: event for event in filter_events_by_type(events, "tool_result")}
        for is_message, consecutive_events in groupby(events, _is_message_chunk):
            if is_message:
                yield ConversationMessage("".join(event["content"] for event in consecutive_events))
                continue
            for request in filter_events_by_type(consecutive_events, "tool_use"):
                yield _parse_tool_call(request, results_by_id.get(request["tool_id"], {}))

    @override
    def merge_session_log(self, capture: Capture, session_log: str) -> Capture:
        responses = list(_iter_api_responses(session_log))
        if responses and capture.input_tokens is None:
            capture = _add_telemetry_usage(capture, responses)
        main_responses = [response for response in responses if response.get("role", "main") == "main"]
        if not main_responses:
            return capture
        for reason in main_responses[-1].get("finish_reasons", ()):
            if reason in ("length", "content_filter") and not capture.error:
                return to_early_stop_capture(capture, reason)
        return capture


class GeminiAdapter(AgentAdapter):
    """The adapter of `gemini`."""

    name = "gemini"
    parser = GeminiOutputParser()
    capabilities = AgentCapabilities(
        supports_resume=True,
        supports_mcp_servers=True,
        blocks_inline_commands=True,
        truncates_piped_output=True,
        loads_dotenv=True,
        memory_per_call_mb=415,
        tool_shell_variable="GEMINI_CLI",
    )
    paths = AgentPaths(
        skills_directory=".agents/skills",
        rules_filename="GEMINI.md",
        inherited_paths=(".git",),  # gemini searches ancestor directories only inside a repository.
        home_config_paths=(".gemini/settings.json", ".gemini/skills", ".agents/skills", "GEMINI.md"),
    )
    patterns = AgentPatterns(
        startup_file=r"\.gemini/(?!skills/|[^/]*\.md$).*",
        model_variables=("GEMINI_*MODEL*", "GOOGLE_*_BASE_URL", "GOOGLE_GENAI_*", "GOOGLE_CLOUD_LOCATION"),
        ignored_stderr_prefixes=("Warning: 256-color", "Warning: True color", "Ripgrep is not available"),
        stderr_error_prefix="[ERROR]",
    )
    login_hint = "Run `gemini` and sign in, or set GEMINI_API_KEY"

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        config_directory = _get_gemini_directory()
        login_paths = [config_directory / filename for filename in _LOGIN_FILES]
        dotenv_path = config_directory / ".env"
        readable_paths = [dotenv_path]
        if not invocation.options.is_isolated:
            config_paths = [config_directory / name for name in _USER_CONFIG_ENTRIES]
            readable_paths += add_link_targets([*config_paths, config_directory.parent / ".agents/skills"])
        environment = read_dotenv(dotenv_path) | invocation.variables
        hosts = [*endpoints.GEMINI_HOSTS, *endpoints.CODE_ASSIST_HOSTS, *endpoints.GOOGLE_LOGIN_HOSTS]
        hosts += endpoints.iter_configured_hosts(select_variables(environment, _AUTH_VARIABLES))
        requirements = AuthRequirements(_AUTH_VARIABLES, login_paths, readable_paths, hosts, secret_files=[dotenv_path])
        auth_type = invocation.user_settings.get("security", {}).get("auth", {}).get("selectedType")
        if auth_type in ("vertex-ai", "compute-default-credentials") or "GOOGLE_GENAI_USE_VERTEXAI" in environment:
            return requirements | get_cloud_requirements("google", environment)
        return requirements

    @override
    def configure(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--output-format", "stream-json", unless_present=["-o"])
        if invocation.options.has_workspace:
            invocation.add_default_flag("--skip-trust")
        # Only the telemetry shows that a reply was truncated. It is written to this file and sent nowhere.
        invocation.env |= {
            "GEMINI_TELEMETRY_ENABLED": "true",
            "GEMINI_TELEMETRY_TARGET": "local",
            "GEMINI_TELEMETRY_LOG_PROMPTS": "false",
            "GEMINI_TELEMETRY_OUTFILE": str(invocation.scratch_directory / _TELEMETRY_FILE),
        }

    @override
    def disable_tools(self, invocation: Invocation) -> None:
        _add_policy_rule(invocation, "deny", _OVERRIDE_PRIORITY, toolName="*")

    @override
    def allow_skills_and_edits(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--approval-mode", "auto_edit", unless_present=["-y", "--yolo"])
        _add_policy_rule(invocation, "allow", toolName="activate_skill")

    @override
    def allow_shell(self, invocation: Invocation) -> None:
        _add_policy_rule(invocation, "allow", toolName="run_shell_command")

    @override
    def restrict_execution(self, invocation: Invocation) -> None:
        """Restrict `invocation` to an allow list of tools that applies in every approval mode.

        The mode is not a security boundary: in a headless run, `exit_plan_mode` switches to the mode that allows every
        tool.
        """
        _add_policy_rule(invocation, "deny", _FALLBACK_PRIORITY, toolName="*")
        _add_policy_rule(invocation, "allow", toolName=_READ_ONLY_TOOLS)
        _add_policy_rule(invocation, "allow", toolName=_AUTO_EDIT_TOOLS, modes=["autoEdit", "yolo"])
        # The user's settings and flags can extend the allow list, but not with the shell.
        _add_policy_rule(invocation, "deny", _OVERRIDE_PRIORITY, toolName="run_shell_command")
        # Any --policy replaces this default directory.
        policies_directory = _get_gemini_directory() / "policies"
        if not invocation.options.is_isolated and policies_directory.is_dir():
            invocation.add_arguments("--policy", str(policies_directory))

    @override
    def add_mcp_servers(self, invocation: Invocation) -> None:
        for name, argv in invocation.options.mcp_servers.items():
            invocation.update_settings(mcpServers={name: {"command": argv[0], "args": argv[1:], "trust": True}})
            _add_policy_rule(invocation, "allow", toolName="*", mcpName=name)

    @override
    def isolate_user_config(self, invocation: Invocation) -> None:
        _use_scratch_home(invocation, invocation.user_settings)
        invocation.env.pop("GEMINI_SYSTEM_MD", None)

    @override
    def apply_settings(self, invocation: Invocation) -> None:
        # gemini reads settings only from a home directory, so without isolation it gets a copy of the user's.
        needs_scratch_home = invocation.settings or invocation.options.permissions.is_sandboxed
        if invocation.options.is_isolated or not needs_scratch_home:
            return
        _use_scratch_home(invocation, merge_settings(_DEFAULT_SETTINGS, _read_stored_settings()))
        config_directory = _get_gemini_directory()
        for name in _USER_CONFIG_ENTRIES:
            invocation.create_link(config_directory / name, f"home/.gemini/{name}")
        invocation.create_link(config_directory.parent / ".agents/skills", "home/.agents/skills")

    @override
    def load_user_settings(self, argv: Sequence[str]) -> AgentSettings:
        stored_settings = _read_stored_settings()
        settings = select_keys(stored_settings, _RETAINED_SETTINGS)
        settings["security"] = select_keys(stored_settings.get("security"), ["auth"])
        general_settings = select_keys(stored_settings.get("general"), _RETAINED_GENERAL_SETTINGS)
        settings["general"] = _DEFAULT_SETTINGS["general"] | general_settings
        return settings

    @override
    def build_resume_command(self, argv: Sequence[str], session_id: str) -> list[str]:
        return insert_options(argv, "--resume", session_id)

    @override
    def read_session_log(self, invocation: Invocation, session_id: str | None) -> str:
        telemetry_path = invocation.scratch_directory / _TELEMETRY_FILE
        telemetry = read_log_tail(telemetry_path)
        telemetry_path.unlink(missing_ok=True)  # The next turn would append to it.
        return telemetry

    @override
    def get_requested_model(self, invocation: Invocation) -> str | None:
        return get_option_value(invocation.argv, "-m", "--model")

    @override
    def list_model_config_files(self) -> list[Path]:
        config_directory = _get_gemini_directory()
        return [config_directory / ".env", config_directory.parent / ".env"]


def _is_message_chunk(event: OutputEvent) -> bool:
    """Return whether `event` is a chunk of an assistant message. Consecutive chunks form one message."""
    return event.get("role") == "assistant"


def _build_stream_capture(events: list[OutputEvent]) -> Capture:
    """Return the capture for `events` in the format `stream-json`."""
    last_tool_index = find_last_event_index(events, "tool_result")
    text = "".join(event["content"] for event in events[last_tool_index:] if _is_message_chunk(event))
    capture = Capture(text, has_all_tool_calls=True)
    results = filter_events_by_type(events, "result")
    if not results:
        return to_truncated_capture(capture)
    result = results[-1]
    stats = result.get("stats") or {}
    capture = replace(
        capture,
        model=", ".join(stats.get("models", ())) or None,
        input_tokens=stats.get("input_tokens"),
        cached_tokens=stats.get("cached"),
        output_tokens=_count_output_tokens(stats),
    )
    error_messages = [event["message"] for event in events if _is_error_event(event)]
    if error_messages or result["status"] != "success":
        message = result.get("error", {}).get("message") or "; ".join(error_messages)
        return to_failed_capture(capture, message or "gemini reported an error")
    return capture


def _is_error_event(event: OutputEvent) -> bool:
    return event.get("severity") == "error" or _LOOP_MESSAGE in event.get("message", "")


def _count_output_tokens(stats: OutputEvent) -> int | None:
    """Return the output tokens in `stats`. Thinking tokens are billed as output, but appear only in the total."""
    if "total_tokens" in stats and "input_tokens" in stats:
        return int(max(stats["total_tokens"] - stats["input_tokens"], stats.get("output_tokens", 0)))
    return stats.get("output_tokens")


def _build_document_capture(document: OutputEvent) -> Capture:
    """Return the capture for `document` in the format `json`."""
    stats_by_model = document.get("stats", {}).get("models", {})
    usages = [stats["tokens"] for stats in stats_by_model.values()]
    capture = Capture(
        text=document.get("response") or "",
        model=", ".join(stats_by_model) or None,
        input_tokens=sum(usage["prompt"] for usage in usages),
        cached_tokens=sum(usage.get("cached", 0) for usage in usages),
        output_tokens=sum(usage["candidates"] + usage.get("thoughts", 0) for usage in usages),
    )
    if document.get("error"):
        return to_failed_capture(capture, document["error"]["message"])
    for warning in document.get("warnings", ()):
        if _LOOP_MESSAGE in warning:
            return to_failed_capture(capture, warning)
    return capture


def _parse_tool_call(request: OutputEvent, result: OutputEvent) -> ToolCall:
    # gemini parses its own tool names in this way: the server's name ends at its first underscore.
    name = re.sub(r"\Amcp_([^_]+)_", r"\1/", request["tool_name"])
    output = result.get("output") or result.get("error", {}).get("message", "")
    call = build_tool_call(name, request.get("parameters"), _get_tool_outcome(result), output)
    if call.kind == "shell" and call.outcome == "ok":
        # gemini reports success for any command that it could start, and omits the exit status.
        return replace(call, outcome="unknown")
    return call


def _get_tool_outcome(result: OutputEvent) -> ToolOutcome:
    if not result:
        return "unknown"
    if result["status"] == "success":
        return "ok"
    error = result.get("error", {})
    if error.get("type") in _REFUSAL_ERROR_TYPES or error.get("message", "").startswith(_OUTSIDE_WORKSPACE_MESSAGE):
        return "refused"
    return "failed"


def _iter_api_responses(telemetry: str) -> Iterator[OutputEvent]:
    """Yield the attributes of each API response in `telemetry`.

    The text is a sequence of indented JSON objects, of which the last may be incomplete.
    """
    for entry in re.split(r"(?<=\n\})\n", telemetry):
        if '"gemini_cli.api_response"' in entry:
            with suppress(ValueError):
                attributes = json.loads(entry).get("attributes", {})
                if attributes.get("event.name") == "gemini_cli.api_response":
                    yield attributes


def _add_telemetry_usage(capture: Capture, responses: list[OutputEvent]) -> Capture:
    return replace(
        capture,
        model=", ".join(dict.fromkeys(response["model"] for response in responses)),
        input_tokens=sum(response["input_token_count"] for response in responses),
        cached_tokens=sum(response["cached_content_token_count"] for response in responses),
        output_tokens=sum(response["output_token_count"] + response["thoughts_token_count"] for response in responses),
    )


def _get_gemini_directory() -> Path:
    return get_config_directory("GEMINI_CLI_HOME", "") / ".gemini"


def _read_stored_settings() -> AgentSettings:
    return read_settings_file(_get_gemini_directory() / "settings.json", parse_jsonc)


def _use_scratch_home(invocation: Invocation, base_settings: AgentSettings) -> None:
    """Set `GEMINI_CLI_HOME` to a scratch directory with the login, and `invocation.settings` over `base_settings`."""
    settings = merge_settings(base_settings, invocation.settings)
    invocation.write_file("home/.gemini/settings.json", json.dumps(settings))
    config_directory = _get_gemini_directory()
    for filename in (*_LOGIN_FILES, ".env"):
        invocation.create_link(config_directory / filename, f"home/.gemini/{filename}")
    invocation.create_link(config_directory.parent / ".env", "home/.env")
    invocation.env["GEMINI_CLI_HOME"] = invocation.create_directory("home")


def _add_policy_rule(
    invocation: Invocation, decision: str, priority: int = _DEFAULT_PRIORITY, **conditions: Sequence[str]
) -> None:
    """Append a rule to the policy file of `invocation`. The first rule also adds the --policy option."""
    policy_path = invocation.scratch_directory / "policy.toml"
    if not policy_path.exists():
        invocation.add_arguments("--policy", str(policy_path))
    rule = {**conditions, "decision": decision, "priority": priority}
    with policy_path.open("a", encoding="utf-8") as file:
        file.write("[[rule]]\n")
        for key, value in rule.items():
            file.write(f"{key} = {json.dumps(value)}\n")
