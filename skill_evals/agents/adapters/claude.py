"""The adapter and the output parser of Claude Code."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import override

from msgspec.structs import replace

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.base import (
    TOOL_SHELL_VARIABLE,
    AgentAdapter,
    AgentCapabilities,
    AgentPaths,
    AgentPatterns,
    list_directories_to_git_root,
)
from skill_evals.agents.adapters.claude_permissions import revoke_shell_grants
from skill_evals.agents.adapters.invocation import (
    AgentSettings,
    AuthRequirements,
    Invocation,
    create_isolation_error,
    get_option_value,
    insert_options,
    merge_settings,
)
from skill_evals.agents.adapters.output_parser import (
    EventStreamParser,
    OutputEvent,
    build_tool_call,
    extract_content_text,
    filter_events_by_type,
    to_early_stop_capture,
    to_truncated_capture,
)
from skill_evals.agents.adapters.user_config import (
    CloudProvider,
    add_link_targets,
    get_cloud_requirements,
    get_config_directory,
    read_settings_file,
    select_keys,
    select_variables,
)
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.agents.secrets import is_secret_name
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Capture, Episode, FailureKind
from skill_evals.model.evidence import ConversationMessage, ConversationStep, ToolCall, ToolOutcome, normalize_tool_name

_UNAVAILABLE_TOOL_MESSAGE = "No such tool available"
# The key of each token count in `modelUsage`, by its key in the API's `usage`.
_MODEL_USAGE_KEYS = frozendict(
    input_tokens="inputTokens",
    cache_read_input_tokens="cacheReadInputTokens",
    cache_creation_input_tokens="cacheCreationInputTokens",
    output_tokens="outputTokens",
)

_RETAINED_SETTINGS = (
    *("model", "modelOverrides", "effortLevel", "alwaysThinkingEnabled", "env", "sandbox"),
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "proxyAuthHelper"),
    *("forceLoginMethod", "forceLoginOrgUUID"),
)
_LOGIN_FILE = ".credentials.json"
_ACCOUNT_KEYS = ("oauthAccount", "primaryApiKey", "customApiKeyResponses", "userID", "hasCompletedOnboarding")
_AUTH_VARIABLES = ("ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "MAX_THINKING_TOKENS", "API_TIMEOUT_MS", "BASH_*_MS")
_USER_CONFIG_ENTRIES = ("CLAUDE.md", "rules", "skills", "agents", "commands", "plugins", "output-styles")
_RULES_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
_CLOUD_BY_VARIABLE: frozendict[str, CloudProvider] = frozendict(
    CLAUDE_CODE_USE_BEDROCK="aws",
    CLAUDE_CODE_USE_MANTLE="aws",
    CLAUDE_CODE_USE_ANTHROPIC_AWS="aws",
    CLAUDE_CODE_USE_VERTEX="google",
    CLAUDE_CODE_USE_FOUNDRY="azure",
)
_SYSTEM_PROMPT_FLAGS = (
    "--system-prompt",
    "--system-prompt-file",
    "--append-system-prompt",
    "--append-system-prompt-file",
)
# claude's shell functions and the user's aliases would bypass a fake program.
_SHELL_STARTUP_SCRIPT = (
    f"export {TOOL_SHELL_VARIABLE}=1\nunset -f grep find rg 2>/dev/null\nunalias -a 2>/dev/null\ntrue\n"
)


class ClaudeOutputParser(EventStreamParser):
    """The parser of `claude -p` with the output format `json` or `stream-json`."""

    session_id_key = "session_id"
    has_cumulative_usage = True

    @override
    def accepts_event(self, event: OutputEvent) -> bool:
        event_type = event.get("type")
        if event_type == "result":
            return "is_error" in event
        if event_type in ("assistant", "user"):
            return isinstance(event.get("message"), dict)
        return event_type == "system" and "subtype" in event

    @override
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        results = filter_events_by_type(events, "result")
        is_stream = len(events) > len(results)
        capture = Capture(has_all_tool_calls=is_stream, available_tools=_list_available_tools(events))
        if not results:
            return _to_unfinished_capture(capture, events)
        result = results[-1]
        capture = _add_token_counts(capture, _list_usages(result))
        capture = replace(
            capture,
            text=_get_result_text(result, events),
            model=", ".join(result.get("modelUsage") or ()) or _find_model(events),
            cost=result.get("total_cost_usd"),
        )
        if not is_stream:
            # Even a result without its stream lists the refused calls.
            denials = result.get("permission_denials") or ()
            capture = replace(capture, steps=tuple(map(_build_refused_call, denials)))
        return _add_result_error(capture, result)

    @override
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        results_by_id = {}
        for _, block in _iter_content_blocks(events, "user"):
            if "tool_use_id" in block:
                results_by_id[block["tool_use_id"]] = block
        refused_ids = _collect_refused_ids(events)
        for blocks in _group_assistant_blocks(events):
            block = blocks[0]
            if block["type"] == "text":
                yield ConversationMessage(_join_text_blocks(blocks))
            else:
                result = results_by_id.get(block.get("id"), {})
                output = extract_content_text(result.get("content"))
                outcome = "refused" if block.get("id") in refused_ids else _get_tool_outcome(result, output)
                yield build_tool_call(normalize_tool_name(block["name"]), block["input"], outcome, output)


class ClaudeAdapter(AgentAdapter):
    """The adapter of `claude`."""

    name = "claude"
    parser: ClaudeOutputParser = ClaudeOutputParser()
    capabilities = AgentCapabilities(
        supports_resume=True,
        supports_mcp_servers=True,
        blocks_inline_commands=True,
        reports_cost=True,
        reports_usage_on_sigint=True,
        memory_per_call_mb=140,
        tool_shell_variable=TOOL_SHELL_VARIABLE,
    )
    paths = AgentPaths(
        skills_directory=".claude/skills",
        rules_filename="CLAUDE.md",
        inherited_paths=(*_RULES_FILES, ".claude/CLAUDE.md", ".claude/rules", ".claude/skills"),
        home_config_paths=(
            *(".claude/settings.json", ".claude/skills", ".claude/rules", ".claude/CLAUDE.md"),
            *_RULES_FILES,
        ),
        generated_paths=(".claude/worktrees", ".claude/scheduled_tasks.lock"),
    )
    patterns = AgentPatterns(
        skill_mention=r"\A/(\S+)",
        startup_file=r"\.claude/settings(?:\.local)?\.json|\.(?:mcp|lsp)\.json|\.claude/.*\.claude-plugin/.*",
        model_variables=(
            *("ANTHROPIC_*", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_*MODEL*", "CLAUDE_CODE_*EFFORT*"),
            *("CLAUDE_CODE_*THINKING*", "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_EXTRA_BODY"),
            "MAX_THINKING_TOKENS",
        ),
    )
    login_hint = "Run `claude` and type /login, or set ANTHROPIC_API_KEY"

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        config_directory = _get_claude_directory()
        readable_paths = []
        if not invocation.options.is_isolated:
            readable_paths = add_link_targets(config_directory / name for name in _USER_CONFIG_ENTRIES)
        settings_variables = invocation.user_settings.get("env", {})
        hosts = [*endpoints.ANTHROPIC_HOSTS, *endpoints.ANTHROPIC_LOGIN_HOSTS]
        hosts += endpoints.iter_configured_hosts(select_variables(settings_variables, ["ANTHROPIC_*"]))
        requirements = AuthRequirements(_AUTH_VARIABLES, [_get_login_path()], readable_paths, hosts)
        environment = invocation.variables | settings_variables
        for variable, provider in _CLOUD_BY_VARIABLE.items():
            if str(environment.get(variable, "")).lower() in ("1", "true"):
                requirements |= get_cloud_requirements(provider, environment)
        return requirements

    @override
    def configure(self, invocation: Invocation) -> None:
        invocation.add_default_flag("-p", unless_present=["--print"])
        invocation.add_default_flag("--output-format", "stream-json")
        if get_option_value(invocation.argv, "--output-format") == "stream-json":
            invocation.add_default_flag("--verbose")
        if invocation.options.is_multi_turn:
            invocation.remove_arguments("--no-session-persistence")
        else:
            invocation.add_default_flag("--no-session-persistence")
        # A killed call would leave its files in the shared temporary directory.
        invocation.env.setdefault("CLAUDE_CODE_TMPDIR", invocation.create_directory("tmp"))
        # Some versions refuse to start inside another session.
        invocation.env.pop("CLAUDECODE", None)
        # The default of ten retries takes three minutes with an invalid key.
        invocation.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "2")

    @override
    def disable_tools(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--tools", "")
        invocation.add_default_flag("--strict-mcp-config")
        if invocation.options.is_judge:
            system_prompt = "You are a careful grader."
            invocation.add_default_flag("--system-prompt", system_prompt, unless_present=["--system-prompt-file"])

    @override
    def allow_skills_and_edits(self, invocation: Invocation) -> None:
        invocation.add_default_flag(
            "--permission-mode", "acceptEdits", unless_present=["--dangerously-skip-permissions"]
        )
        invocation.add_arguments("--allowedTools", "Skill")

    @override
    def allow_shell(self, invocation: Invocation) -> None:
        invocation.add_arguments("--allowedTools", "Bash")
        invocation.update_settings(sandbox={"enabled": False})

    @override
    def mark_tool_shell(self, invocation: Invocation) -> None:
        invocation.env["CLAUDE_ENV_FILE"] = invocation.write_file("shell.sh", _SHELL_STARTUP_SCRIPT)

    @override
    def restrict_execution(self, invocation: Invocation) -> None:
        revoke_shell_grants(invocation, _read_loaded_settings(invocation))
        invocation.update_settings(disableSkillShellExecution=True)
        has_explicit_hooks = "hooks" in _read_settings_option(invocation.argv) or invocation.has_flag("--plugin-dir")
        if invocation.options.is_isolated and not has_explicit_hooks:
            invocation.update_settings(disableAllHooks=True)

    @override
    def add_mcp_servers(self, invocation: Invocation) -> None:
        servers = {}
        for name, argv in invocation.options.mcp_servers.items():
            servers[name] = {"command": argv[0], "args": argv[1:]}
        config_path = invocation.write_file("mcp.json", json.dumps({"mcpServers": servers}))
        invocation.add_arguments("--mcp-config", config_path)
        invocation.add_arguments("--allowedTools", *(f"mcp__{name}" for name in servers))

    @override
    def isolate_user_config(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--setting-sources", "project")
        invocation.add_default_flag("--strict-mcp-config")
        invocation.settings = merge_settings(invocation.user_settings, invocation.settings)
        invocation.env["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"
        is_sandboxed = invocation.options.permissions.is_sandboxed
        if is_sandboxed:
            invocation.settings["env"] = _remove_unrelated_secrets(invocation.user_settings.get("env", {}), invocation)
        if invocation.options.is_multi_turn or is_sandboxed:
            _use_scratch_config_directory(invocation, _ACCOUNT_KEYS)

    @override
    def redirect_state_files(self, invocation: Invocation) -> None:
        for name in _USER_CONFIG_ENTRIES:
            invocation.create_link(_get_claude_directory() / name, f"claude/{name}")
        stored_settings = _read_stored_settings()
        variables = _remove_unrelated_secrets(stored_settings.get("env", {}), invocation)
        invocation.write_file("claude/settings.json", json.dumps(stored_settings | {"env": variables}))
        _use_scratch_config_directory(invocation, (*_ACCOUNT_KEYS, "mcpServers"))

    @override
    def apply_settings(self, invocation: Invocation) -> None:
        if not invocation.settings:
            return
        # claude reads only its last --settings, so this one must include the user's. Isolation has merged it already.
        if not invocation.options.is_isolated:
            invocation.settings = merge_settings(_read_settings_option(invocation.argv), invocation.settings)
        settings_path = invocation.write_file("settings.json", json.dumps(invocation.settings))
        invocation.add_arguments("--settings", settings_path)

    @override
    def load_user_settings(self, argv: Sequence[str]) -> AgentSettings:
        if "user" in (get_option_value(argv, "--setting-sources") or ""):
            raise create_isolation_error("--setting-sources includes the user's settings")
        stored_settings = _read_stored_settings()
        retained_settings = select_keys(stored_settings, _RETAINED_SETTINGS)
        retained_settings["permissions"] = select_keys(stored_settings.get("permissions"), ["deny"])
        settings: AgentSettings = merge_settings(retained_settings, _read_settings_option(argv))
        # The home directory may be an ancestor of --cli-cwd, and its rules would then load as the project's.
        home_directory = Path.home().resolve()
        home_rules = [(home_directory / name).as_posix() for name in (".claude/**", *_RULES_FILES)]
        settings["claudeMdExcludes"] = [*settings.get("claudeMdExcludes", ()), *home_rules]
        return settings

    @override
    def try_set_system_prompt(self, invocation: Invocation, episode: Episode) -> bool:
        # One cached prefix ends with the system prompt. The next includes the workspace's path, which may differ.
        prompt = episode.prompt.strip()
        if invocation.has_flag(*_SYSTEM_PROMPT_FLAGS) or not prompt or prompt.startswith("/"):
            return False
        invocation.add_arguments("--append-system-prompt-file", invocation.write_file("system.md", episode.system))
        return True

    @override
    def build_resume_command(self, argv: Sequence[str], session_id: str) -> list[str]:
        return insert_options(argv, "--resume", session_id)

    @override
    def is_known_to_have_no_tool_calls(self, invocation: Invocation, stdout: str) -> bool:
        # A wrapper may print only the result of a stream. `num_turns` then exceeds 1 if there were tool calls.
        events = self.parser.parse_events(stdout)
        is_stream = get_option_value(invocation.argv, "--output-format") == "stream-json"
        return is_stream and len(events) == 1 and events[0].get("num_turns", 1) == 1


def _iter_content_blocks(events: list[OutputEvent], role: str) -> Iterator[tuple[OutputEvent, OutputEvent]]:
    """Yield the event and the content block, for each block in the messages of `role` in `events`."""
    for event in filter_events_by_type(events, role):
        content = event["message"].get("content")
        if isinstance(content, list):
            for block in content:
                yield event, block


def _group_assistant_blocks(events: list[OutputEvent]) -> list[list[OutputEvent]]:
    """Group the blocks in `events`: each tool call by itself, and consecutive text blocks with the same message id."""
    groups: list[list[OutputEvent]] = []
    current_message_id = None
    for event, block in _iter_content_blocks(events, "assistant"):
        if block["type"] == "tool_use":
            groups.append([block])
            current_message_id = None
        # A subagent's text is addressed to its parent, so it is not a message to the user.
        elif block["type"] == "text" and not event.get("parent_tool_use_id"):
            message_id = event["message"].get("id")
            if message_id is None or message_id != current_message_id:
                groups.append([])
            groups[-1].append(block)
            current_message_id = message_id
    return groups


def _join_text_blocks(blocks: list[OutputEvent]) -> str:
    return "".join(block["text"] for block in blocks)


def _collect_refused_ids(events: list[OutputEvent]) -> set[str]:
    denials = []
    for event in events:
        if event.get("subtype") == "permission_denied":
            denials.append(event)
        denials.extend(event.get("permission_denials") or ())
    return {denial["tool_use_id"] for denial in denials if "tool_use_id" in denial}


def _get_tool_outcome(result: OutputEvent, output: str) -> ToolOutcome:
    if not result:
        return "unknown"
    if not result.get("is_error"):
        return "ok"
    if output.startswith("<tool_use_error>") and _UNAVAILABLE_TOOL_MESSAGE in output:
        return "refused"
    return "failed"


def _build_refused_call(denial: OutputEvent) -> ToolCall:
    return build_tool_call(normalize_tool_name(denial["tool_name"]), denial.get("tool_input", {}), "refused")


def _list_available_tools(events: list[OutputEvent]) -> tuple[str, ...] | None:
    """Return the tools that the `init` events in `events` list, or None if no event lists any."""
    init_events = [event for event in events if event.get("subtype") == "init" and "tools" in event]
    if not init_events:
        return None
    names = [*map(normalize_tool_name, event["tools"]) for event in init_events]
    if "Task" in names:  # claude lists the subagent tool under its former name.
        names.append("Agent")
    return tuple(dict.fromkeys(names))


def _find_model(events: list[OutputEvent]) -> str | None:
    for event in events:
        if event["type"] == "assistant" or event.get("subtype") == "init":
            model: str | None = event.get("model") or event.get("message", {}).get("model")
            if model:
                return model
    return None


def _get_result_text(result: OutputEvent, events: list[OutputEvent]) -> str:
    """Return the reply in `result`. If that is only the last block of a message in `events`, return the message."""
    structured_output = result.get("structured_output")
    if structured_output is not None:
        return json.dumps(structured_output)
    text: str = result.get("result") or ""
    text_groups = [blocks for blocks in _group_assistant_blocks(events) if blocks[0]["type"] == "text"]
    last_blocks = text_groups[-1] if text_groups else []
    if len(last_blocks) > 1 and last_blocks[-1]["text"].strip() == text.strip():
        return _join_text_blocks(last_blocks)
    return text


def _list_usages(result: OutputEvent) -> list[OutputEvent]:
    """Return the token counts in `result`. Prefer `modelUsage`, because `usage` omits subagents."""
    usages = []
    for model_usage in (result.get("modelUsage") or {}).values():
        if "outputTokens" in model_usage:
            usage = {api_key: model_usage.get(key) for api_key, key in _MODEL_USAGE_KEYS.items()}
            usages.append(usage)
    if not usages and result.get("usage"):
        return [result["usage"]]
    return usages


def _add_token_counts(capture: Capture, usages: list[OutputEvent]) -> Capture:
    if not usages:
        return capture

    def sum_tokens(key: str) -> int:
        return sum(usage.get(key) or 0 for usage in usages)

    cached_tokens = sum_tokens("cache_read_input_tokens")
    input_tokens = sum_tokens("input_tokens") + cached_tokens + sum_tokens("cache_creation_input_tokens")
    return replace(
        capture, input_tokens=input_tokens, cached_tokens=cached_tokens, output_tokens=sum_tokens("output_tokens")
    )


def _to_unfinished_capture(capture: Capture, events: list[OutputEvent]) -> Capture:
    """Return `capture` as a failure, with the usage so far, for `events` that have no result."""
    # Each block of a message is a separate event, and each repeats the usage of the complete message.
    messages = [event["message"] for event in filter_events_by_type(events, "assistant")]
    messages_by_id = {message.get("id"): message for message in messages}
    usages = [message["usage"] for message in messages_by_id.values() if message.get("usage")]
    capture = replace(_add_token_counts(capture, usages), model=_find_model(events))
    retries = [event for event in events if event.get("subtype") == "api_retry"]
    if retries:
        return to_failed_capture(capture, f"still retrying after: {retries[-1].get('error')}")
    return to_truncated_capture(capture)


def _add_result_error(capture: Capture, result: OutputEvent) -> Capture:
    """Return `capture` as a failure if `result` reports one, and otherwise unchanged."""
    if result["is_error"] or result.get("subtype", "success") != "success":
        message = capture.text or "; ".join(result.get("errors") or [result["subtype"]])
        if result.get("api_error_status"):
            message += f" (HTTP {result['api_error_status']})"
        return to_failed_capture(capture, message)
    if result.get("stop_reason") in ("refusal", "max_tokens"):
        return to_early_stop_capture(capture, result["stop_reason"])
    if result.get("num_turns") == 0:
        message = "claude ran the prompt as a local command and did not call a model"
        return to_failed_capture(capture, message, FailureKind.OTHER)
    return capture


def _get_claude_directory() -> Path:
    return get_config_directory("CLAUDE_CONFIG_DIR", ".claude")


def _get_login_path() -> Path:
    directory = os.environ.get("CLAUDE_SECURESTORAGE_CONFIG_DIR") or _get_claude_directory()
    return Path(directory, _LOGIN_FILE).absolute()


def _read_stored_settings() -> AgentSettings:
    return read_settings_file(_get_claude_directory() / "settings.json", json.loads)


def _read_settings_option(argv: Sequence[str]) -> AgentSettings:
    """Return the settings that --settings gives in `argv`. Raise UsageError if its value is invalid."""
    value = get_option_value(argv, "--settings") or "{}"
    if os.path.isfile(value):
        return read_settings_file(Path(value), json.loads)
    try:
        return dict(json.loads(value))
    except ValueError, TypeError:
        # The message omits the value, which may contain a secret.
        raise UsageError("the value of claude's --settings is neither a file nor a JSON object") from None


def _read_loaded_settings(invocation: Invocation) -> list[AgentSettings]:
    """Return the settings from which claude may take the permissions of `invocation`, other than the case's."""
    paths = []
    if not invocation.options.is_isolated:
        paths.append(_get_claude_directory() / "settings.json")
    cwd = invocation.options.cwd
    if cwd:
        for directory in list_directories_to_git_root(cwd) or [cwd]:
            paths += directory.glob(".claude/settings*.json")
    loaded_settings = [_read_settings_option(invocation.argv)]
    for path in paths:
        with suppress(UsageError):  # claude ignores a file that it cannot parse.
            loaded_settings.append(read_settings_file(path, json.loads))
    return loaded_settings


def _use_scratch_config_directory(invocation: Invocation, account_keys: Sequence[str]) -> None:
    """Store the sessions of `invocation` in a scratch directory that has `account_keys` of the user's `.claude.json`.

    The stored login stays in the user's directory.
    """
    account_path = get_config_directory("CLAUDE_CONFIG_DIR", "") / ".claude.json"
    account = read_settings_file(account_path, json.loads)
    account_copy = invocation.write_file("claude/.claude.json", json.dumps(select_keys(account, account_keys)))
    invocation.auth_requirements |= AuthRequirements(secret_files=[Path(account_copy)])
    config_directory = invocation.create_directory("claude")
    if invocation.options.permissions.is_sandboxed and sys.platform == "linux":
        # claude locks this directory to refresh its token, and the user's is read-only in the sandbox.
        invocation.create_link(_get_login_path(), f"claude/{_LOGIN_FILE}")
        invocation.env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = config_directory
    else:
        # An empty value selects `~/.claude`, and the default Keychain entry.
        invocation.env.setdefault("CLAUDE_SECURESTORAGE_CONFIG_DIR", invocation.env.get("CLAUDE_CONFIG_DIR", ""))
    invocation.env["CLAUDE_CONFIG_DIR"] = config_directory


def _remove_unrelated_secrets(variables: AgentSettings, invocation: Invocation) -> AgentSettings:
    """Return `variables` without the secrets that neither the login of `invocation` nor --pass-env requires."""
    allowed_patterns = (*invocation.auth_requirements.env_patterns, *invocation.options.permissions.pass_env)
    allowed_variables = select_variables(variables, allowed_patterns)
    return {name: value for name, value in variables.items() if name in allowed_variables or not is_secret_name(name)}
