"""The adapter and the output parser of OpenAI's Codex CLI."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path, PureWindowsPath
from typing import Any, override
lazy import tomllib

from msgspec.structs import replace
lazy import tomli_w

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.base import (
    TOOL_SHELL_VARIABLE,
    AgentAdapter,
    AgentCapabilities,
    AgentPaths,
    AgentPatterns,
    list_directories_to_git_root,
)
from skill_evals.agents.adapters.codex_denials import is_blocked_by_profile
from skill_evals.agents.adapters.codex_permissions import (
    SANDBOX_FLAGS,
    build_confinement_settings,
    list_skill_directories,
    pop_sandbox_mode,
)
from skill_evals.agents.adapters.codex_session_log import PATCH_TOOL, SHELL_TOOL, add_refused_calls
from skill_evals.agents.adapters.invocation import (
    AgentSettings,
    AuthRequirements,
    Invocation,
    create_isolation_error,
    get_option_value,
    merge_settings,
)
from skill_evals.agents.adapters.output_parser import (
    EventStreamParser,
    OutputEvent,
    build_tool_call,
    extract_content_text,
    filter_events_by_type,
    find_last_event_index,
    parse_json_events,
    to_truncated_capture,
)
from skill_evals.agents.adapters.user_config import (
    add_link_targets,
    get_cloud_requirements,
    get_config_directory,
    read_dotenv,
    read_log_tail,
    read_settings_file,
    select_keys,
    select_variables,
)
from skill_evals.agents.command_line import PROMPT_PLACEHOLDER
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ConversationMessage, ConversationStep, ToolCall, ToolOutcome

_SHELL_PROGRAMS = ("sh", "bash", "zsh", "dash", "pwsh", "powershell")
_NON_TOOL_ITEM_TYPES = ("reasoning", "error", "todo_list")
_OUTCOME_BY_STATUS: frozendict[str, ToolOutcome] = frozendict(completed="ok", failed="failed", declined="refused")
_REFUSED_MCP_CALL_PATTERN = (
    r"\AMCP tool call (?:cancelled|rejected|blocked)|\Auser (?:cancelled|rejected)|requires approval"
)
_HIDDEN_EXECUTABLE_PATTERN = re.compile(r"bwrap: execvp (.*/codex[^/]*): No such file or directory\s*")

_RETAINED_SETTINGS = (
    *("model", "model_provider", "model_providers", "model_reasoning_effort", "model_reasoning_summary"),
    *("model_verbosity", "model_context_window", "model_catalog_json", "service_tier", "oss_provider"),
    *("openai_base_url", "chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id"),
    *("shell_environment_policy", "allow_login_shell", "sandbox_workspace_write", "windows"),
    *("analytics", "check_for_update_on_startup"),
)
_CONFIG_FILE = "config.toml"
_LOGIN_FILES = ("auth.json", ".env")
_USER_CONFIG_GLOBS = ("*.toml", "AGENTS*.md", "skills", "rules", "prompts", "plugins", "hooks.json")
_TOOL_FEATURES = ("shell_tool", "multi_agent", "view_image", "goals", "sleep_tool", "image_generation", "apps")


class CodexOutputParser(EventStreamParser):
    """The parser of `codex exec --json`. Only the session log has the model and the refused calls."""

    session_id_key = "thread_id"
    has_cumulative_usage = True

    @override
    def parse_output(self, stdout: str, session_log: str = "") -> Capture | None:
        capture = super().parse_output(stdout, session_log)
        if capture is None or session_log:
            return capture
        return add_refused_calls(capture, [])

    @override
    def accepts_event(self, event: OutputEvent) -> bool:
        event_type = str(event.get("type"))
        if event_type == "error":
            return str(event.get("message")).startswith("Reconnecting...")
        if event_type.startswith("item."):
            return "item" in event
        return event_type in ("thread.started", "turn.completed", "turn.failed")

    @override
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        messages = filter_events_by_type(_list_items(events), "agent_message")
        capture = Capture(text=messages[-1]["text"] if messages else "", has_all_tool_calls=True)
        completed_turns = filter_events_by_type(events, "turn.completed")
        if completed_turns:
            capture = _add_token_counts(capture, completed_turns[-1].get("usage") or {})
        failed_turns = filter_events_by_type(events, "turn.failed")
        if failed_turns:
            return to_failed_capture(capture, failed_turns[-1]["error"]["message"])
        if events[-1]["type"] == "error":
            return to_failed_capture(capture, f"still retrying after: {events[-1]['message']}")
        executable = _find_hidden_executable(events)
        if executable:
            message = f"codex cannot run commands: its sandbox hides {executable}. Name that file in --cli"
            return to_failed_capture(capture, message, FailureKind.OTHER)
        if not completed_turns:
            return to_truncated_capture(capture)
        return capture

    @override
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        for item in _list_items(events):
            if item["type"] == "agent_message":
                yield ConversationMessage(item["text"])
            elif item["type"] not in _NON_TOOL_ITEM_TYPES:
                yield _parse_tool_call(item)

    @override
    def merge_session_log(self, capture: Capture, session_log: str) -> Capture:
        entries = parse_json_events(session_log)
        turn_contexts = filter_events_by_type(entries, "turn_context")
        if turn_contexts:
            capture = replace(capture, model=turn_contexts[-1]["payload"].get("model"))
        payloads = [entry["payload"] for entry in entries if isinstance(entry.get("payload"), dict)]
        token_counts = [payload for payload in filter_events_by_type(payloads, "token_count") if payload.get("info")]
        if token_counts and capture.input_tokens is None:
            capture = _add_token_counts(capture, token_counts[-1]["info"]["total_token_usage"])
        turn_start = find_last_event_index(payloads, "task_started")
        return add_refused_calls(capture, payloads[turn_start:])


class CodexAdapter(AgentAdapter):
    """The adapter of `codex exec`."""

    name = "codex"
    parser = CodexOutputParser()
    capabilities = AgentCapabilities(
        supports_resume=True,
        supports_mcp_servers=True,
        blocks_inline_commands=True,
        memory_per_call_mb=190,
        tool_shell_variable=TOOL_SHELL_VARIABLE,
    )
    paths = AgentPaths(
        skills_directory=".agents/skills",
        inherited_paths=(".git",),  # codex searches ancestor directories only inside a repository.
        home_config_paths=(".agents/skills", ".codex/skills", "AGENTS.md"),
    )
    patterns = AgentPatterns(
        skill_mention=r"\$([\w-]+)",
        startup_file=r"\.codex/(?!skills/).*|\.agents/plugins/.*",
        model_variables=("OPENAI_*", "CODEX_OSS_*"),
        ignored_stderr_prefixes=(
            *("Reading prompt from stdin", "WARNING: proceeding, even though", "WARNING: This thread is configured"),
            *("- To review requests", "- To change the thread", "- To disable approval"),
        ),
    )
    login_hint = "Run `codex login`"

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        settings = _merge_config_files(invocation.user_settings)
        provider_name = _get_config_override(invocation, "model_provider") or settings.get("model_provider", "openai")
        provider = settings.get("model_providers", {}).get(provider_name, {})
        key_override = _get_config_override(invocation, f"model_providers.{provider_name}.env_key")
        key_variable = key_override or provider.get("env_key") or "OPENAI_*"
        variables = ["CODEX_*", key_variable, *provider.get("env_http_headers", {}).values()]
        dotenv_path = _get_codex_directory() / ".env"
        readable_paths = [dotenv_path]
        if "model_catalog_json" in settings:
            readable_paths.append(Path(settings["model_catalog_json"]))
        if not invocation.options.is_isolated:
            readable_paths += add_link_targets([*_list_user_config_paths(), Path.home() / ".agents/skills"])
        environment = invocation.variables | read_dotenv(dotenv_path)
        hosts: list[str] = []
        if "base_url" not in provider or provider.get("requires_openai_auth"):
            hosts += [*endpoints.OPENAI_HOSTS, *endpoints.CHATGPT_HOSTS, *endpoints.OPENAI_LOGIN_HOSTS]
        base_urls = select_keys(settings, ["openai_base_url", "chatgpt_base_url"])
        hosts += endpoints.iter_configured_hosts([provider, base_urls, select_variables(environment, variables)])
        if invocation.has_flag("--oss") or provider_name in ("ollama", "lmstudio"):
            hosts += _list_local_model_hosts(environment)
        login_paths = [_get_codex_directory() / "auth.json"]
        requirements = AuthRequirements(variables, login_paths, readable_paths, hosts, secret_files=[dotenv_path])
        if "bedrock" in provider_name:
            return requirements | get_cloud_requirements("aws", environment, provider.get("aws"))
        return requirements

    @override
    def configure(self, invocation: Invocation) -> None:
        options = invocation.options
        invocation.argv = _split_short_options(invocation.argv)
        invocation.add_default_flag("--json")
        invocation.add_default_flag("--skip-git-repo-check")
        # The session log is evidence of denied commands, so keep it if it goes to a scratch directory.
        has_scratch_home = options.is_isolated or options.permissions.is_sandboxed
        if options.is_multi_turn:
            invocation.remove_arguments("--ephemeral")
        elif not (options.allows_tools and has_scratch_home):
            invocation.add_default_flag("--ephemeral")
        _disable_features(invocation, "unbounded_connection_retries")

    @override
    def disable_tools(self, invocation: Invocation) -> None:
        # No setting removes the tools that come with the model, such as apply_patch. codex's sandbox confines those.
        if invocation.options.permissions.allow_exec:
            invocation.add_default_flag("--sandbox", "read-only", unless_present=SANDBOX_FLAGS)
        else:
            self.restrict_execution(invocation)
        invocation.update_settings(
            web_search="disabled", agents={"enabled": False}, skills={"include_instructions": False}
        )
        _disable_features(invocation, *_TOOL_FEATURES)

    @override
    def allow_skills_and_edits(self, invocation: Invocation) -> None:
        _disable_features(invocation, "omit_skill_descriptions")

    @override
    def allow_shell(self, invocation: Invocation) -> None:
        # codex's sandbox cannot start inside skill-eval's, and would prevent the agent from writing to `.git`.
        if invocation.options.permissions.is_sandboxed:
            for flag in ("--sandbox", "-s"):
                invocation.remove_arguments(flag, "workspace-write")
            invocation.remove_arguments("--full-auto")
        invocation.add_default_flag("--sandbox", "danger-full-access", unless_present=SANDBOX_FLAGS)

    @override
    def mark_tool_shell(self, invocation: Invocation) -> None:
        # A login shell resets PATH, which removes the fake programs.
        invocation.update_settings(allow_login_shell=False)
        invocation.update_settings(shell_environment_policy={"set": {TOOL_SHELL_VARIABLE: "1"}})
        # codex applies this filter after `set`.
        user_policy = _merge_config_files(invocation.user_settings).get("shell_environment_policy", {})
        if user_policy.get("include_only"):
            included_names = [*user_policy["include_only"], TOOL_SHELL_VARIABLE]
            invocation.update_settings(shell_environment_policy={"include_only": included_names})

    @override
    def restrict_execution(self, invocation: Invocation) -> None:
        """Replace the sandbox mode of `invocation` with a permission profile."""
        sandbox_mode = pop_sandbox_mode(invocation) or _get_default_sandbox_mode(invocation)
        is_writable = invocation.options.allows_tools and sandbox_mode != "read-only"
        # The shared temporary directory contains the workspaces of other trials.
        invocation.env["TMPDIR"] = invocation.create_directory("tmp")
        skill_directories = list_skill_directories(invocation, _get_codex_directory())
        settings = build_confinement_settings(invocation, skill_directories, is_writable=is_writable)
        for key, value in settings.items():
            # The last -c overrides the earlier ones and all files.
            invocation.add_arguments("-c", f"{key}={_format_toml(value)}")
        # A command that a rule allows would run outside the sandbox.
        invocation.add_default_flag("--ignore-rules")
        _disable_features(invocation, "shell_snapshot", "skill_mcp_dependency_install")

    @override
    def is_blocked_by_restriction(self, call: ToolCall, invocation: Invocation, workspace_directory: str) -> bool:
        if call.name != SHELL_TOOL:
            return call.name == PATCH_TOOL and call.outcome == "refused"
        return call.outcome == "refused" or is_blocked_by_profile(call, invocation, workspace_directory)

    @override
    def add_mcp_servers(self, invocation: Invocation) -> None:
        for name, argv in invocation.options.mcp_servers.items():
            server = {"command": argv[0], "args": argv[1:], "required": True, "default_tools_approval_mode": "approve"}
            invocation.update_settings(mcp_servers={name: server})

    @override
    def isolate_user_config(self, invocation: Invocation) -> None:
        # Apps are the MCP servers of the user's account.
        invocation.update_settings(features={"apps": False})
        # codex rejects an unknown feature on the command line, but ignores one in a file.
        for filename, settings in invocation.user_settings.items():
            invocation.write_file(f"codex/{filename}", tomli_w.dumps(merge_settings(settings, invocation.settings)))
        invocation.replace_home_directory(exclude=(".codex", ".agents"))
        _use_scratch_home(invocation, [])

    @override
    def redirect_state_files(self, invocation: Invocation) -> None:
        _use_scratch_home(invocation, _list_user_config_paths())

    @override
    def apply_settings(self, invocation: Invocation) -> None:
        if invocation.options.is_isolated:
            return
        for key, value in _flatten_settings(invocation.settings):
            if not invocation.has_flag(key):
                invocation.add_arguments("-c", f"{key}={_format_toml(value)}")

    @override
    def load_user_settings(self, argv: Sequence[str]) -> AgentSettings:
        """Return the retained settings of each configuration file that `argv` uses, by filename."""
        settings_by_file = _read_config_files(argv)
        uses_keyring = settings_by_file[_CONFIG_FILE].get("cli_auth_credentials_store") in ("keyring", "auto")
        if uses_keyring and not (_get_codex_directory() / "auth.json").exists():
            raise create_isolation_error(
                "codex stores its login in the system keyring, which a scratch CODEX_HOME cannot use"
            )
        return {filename: _select_retained_settings(settings) for filename, settings in settings_by_file.items()}

    @override
    def build_resume_command(self, argv: Sequence[str], session_id: str) -> list[str]:
        arguments = [argument for argument in argv if argument not in (PROMPT_PLACEHOLDER, "-", "--")]
        return [*arguments, "resume", session_id, "-"]

    @override
    def read_session_log(self, invocation: Invocation, session_id: str | None) -> str:
        if not session_id or invocation.has_flag("--ephemeral"):
            return ""
        sessions_directory = Path(invocation.env.get("CODEX_HOME") or _get_codex_directory(), "sessions")
        for path in sessions_directory.glob("*/*/*/*.jsonl"):
            if path.stem.endswith(session_id):
                return read_log_tail(path)
        return ""

    @override
    def get_requested_model(self, invocation: Invocation) -> str | None:
        return (
            get_option_value(invocation.argv, "-m", "--model")
            or _get_config_override(invocation, "model")
            or _merge_config_files(invocation.user_settings).get("model")
        )


def _list_items(events: list[OutputEvent]) -> list[OutputEvent]:
    """Return each item in `events` once, in its latest state."""
    items = [event["item"] for event in events if "item" in event]
    items_by_id = {item.get("id", index): item for index, item in enumerate(items)}
    return list(items_by_id.values())


def _find_hidden_executable(events: list[OutputEvent]) -> str | None:
    """Return the path of codex's executable if a command in `events` failed because the sandbox did not expose it."""
    for item in filter_events_by_type(_list_items(events), SHELL_TOOL):
        match = _HIDDEN_EXECUTABLE_PATTERN.fullmatch(item.get("aggregated_output") or "")
        if match:
            return match[1]
    return None


def _add_token_counts(capture: Capture, usage: OutputEvent) -> Capture:
    return replace(
        capture,
        input_tokens=usage.get("input_tokens"),
        cached_tokens=usage.get("cached_input_tokens"),
        output_tokens=usage.get("output_tokens"),
    )


def _parse_tool_call(item: OutputEvent) -> ToolCall:
    outcome = _OUTCOME_BY_STATUS.get(item.get("status", ""), "unknown")
    if item["type"] == SHELL_TOOL:
        if outcome == "failed" and item.get("exit_code") is None:  # The command never started.
            outcome = "refused"
        command = _unwrap_shell_command(item["command"])
        return build_tool_call(SHELL_TOOL, {"command": command}, outcome, item.get("aggregated_output") or "")
    if item["type"] == "mcp_tool_call":
        error_message = (item.get("error") or {}).get("message", "")
        if re.search(_REFUSED_MCP_CALL_PATTERN, error_message, re.I):
            outcome = "refused"
        result = item.get("result") or {}
        output = error_message or extract_content_text(result.get("content"))
        return build_tool_call(f"{item.get('server')}/{item['tool']}", item.get("arguments"), outcome, output)
    arguments = {key: value for key, value in item.items() if key not in ("id", "type", "status")}
    return build_tool_call(item["type"], arguments, outcome)


def _unwrap_shell_command(command: str) -> str:
    """Return SCRIPT if `command` has the form `/bin/bash -lc SCRIPT`, and otherwise `command`."""
    with suppress(ValueError):
        match shlex.split(command):
            case [shell, *_, "-c" | "-lc" | "-Command", script] if PureWindowsPath(shell).stem in _SHELL_PROGRAMS:
                return script
    return command


def _get_codex_directory() -> Path:
    return get_config_directory("CODEX_HOME", ".codex")


def _list_local_model_hosts(variables: Mapping[str, str]) -> list[str]:
    """Return the hosts of the local providers: on the port that `variables` select, or else on their default ports."""
    configured_port = variables.get("CODEX_OSS_PORT", "")
    ports = [int(configured_port)] if configured_port.isdecimal() else [endpoints.OLLAMA_PORT, endpoints.LM_STUDIO_PORT]
    return [*endpoints.list_loopback_hosts(port) for port in ports]


def _list_user_config_paths() -> list[Path]:
    return [*_get_codex_directory().glob(pattern) for pattern in _USER_CONFIG_GLOBS]


def _use_scratch_home(invocation: Invocation, shared_paths: Sequence[Path]) -> None:
    """Set `CODEX_HOME` of `invocation` to a scratch directory with links to `shared_paths` and the login files."""
    login_paths = [_get_codex_directory() / filename for filename in _LOGIN_FILES]
    for path in (*shared_paths, *login_paths):
        invocation.create_link(path, f"codex/{path.name}")
    invocation.env["CODEX_HOME"] = invocation.create_directory("codex")


def _get_default_sandbox_mode(invocation: Invocation) -> str:
    """Return the sandbox mode for an `invocation` that selects none. With --cli-cwd it is codex's own default."""
    cwd = invocation.options.cwd
    if cwd is None:
        return "workspace-write"
    if invocation.options.is_isolated:
        return "read-only"
    settings = _merge_config_files(_read_config_files(invocation.argv))
    project_paths = [str(path) for path in (cwd, *list_directories_to_git_root(cwd))]
    projects = select_keys(settings.get("projects"), project_paths)
    is_trusted = any(project.get("trust_level") == "trusted" for project in projects.values())
    default_mode = "workspace-write" if is_trusted else "read-only"
    return str(settings.get("sandbox_mode", default_mode))


def _split_short_options(argv: Sequence[str]) -> list[str]:
    """Return `argv` with each option such as `-pNAME` split into `-p NAME`. codex accepts both forms."""
    arguments: list[str] = []
    for argument in argv:
        match = re.fullmatch(r"(-[cmps])=?(\S.*)", argument)
        if match:
            arguments.extend(match.groups())
        else:
            arguments.append(argument)
    return arguments


def _get_config_override(invocation: Invocation, key: str) -> str | None:
    """Return the unquoted value of the last `-c KEY=VALUE` for `key` in `invocation`, which codex uses, or None."""
    for argument in reversed(_split_short_options(invocation.argv)):
        name, separator, value = argument.removeprefix("--config=").partition("=")
        if separator and name == key:
            return value.strip("\"'")
    return None


def _read_config_files(argv: Sequence[str]) -> dict[str, AgentSettings]:
    """Return the settings of the main file and of the profile that `argv` selects, by filename."""
    filenames = [_CONFIG_FILE]
    profile = get_option_value(_split_short_options(argv), "-p", "--profile")
    if profile:
        filenames.append(f"{profile}.{_CONFIG_FILE}")
    return {filename: read_settings_file(_get_codex_directory() / filename, tomllib.loads) for filename in filenames}


def _merge_config_files(settings_by_file: AgentSettings) -> AgentSettings:
    """Return the effective settings of `settings_by_file`, in which a profile's file overrides the main file."""
    return reduce(merge_settings, settings_by_file.values(), {})


def _select_retained_settings(settings: AgentSettings) -> AgentSettings:
    retained_settings = select_keys(settings, _RETAINED_SETTINGS)
    # This path is relative to the original file or to the real home directory, and isolation replaces both.
    catalog_path = retained_settings.get("model_catalog_json")
    if isinstance(catalog_path, str):
        retained_settings["model_catalog_json"] = str(_get_codex_directory() / Path(catalog_path).expanduser())
    return retained_settings


def _disable_features(invocation: Invocation, *features: str) -> None:
    """Disable `features` in `invocation`, except those that its command names, as in `--enable FEATURE`."""
    invocation.update_settings(features={feature: False for feature in features if feature not in invocation.argv})


def _flatten_settings(settings: AgentSettings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `prefix` plus the dotted key, and the value, of each leaf in `settings`."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _format_toml(value: Any) -> str:
    """Format `value` as an inline TOML value. A dotted key cannot hold a path, because codex splits it at each dot."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)  # TOML writes these values as JSON does.
    entries = [f"{_format_toml(key)}={_format_toml(item)}" for key, item in value.items()]
    return "{" + ",".join(entries) + "}"
