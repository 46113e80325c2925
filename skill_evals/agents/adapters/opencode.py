"""The adapter and the output parser of opencode."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override

from skill_evals.agents.adapters.base import (
    TOOL_SHELL_VARIABLE,
    AgentAdapter,
    AgentCapabilities,
    AgentPaths,
    AgentPatterns,
    list_directories_to_git_root,
)
from skill_evals.agents.adapters.invocation import (
    AgentSettings,
    AuthRequirements,
    Invocation,
    create_isolation_error,
    get_option_value,
    insert_options,
    merge_settings,
)
from skill_evals.agents.adapters.opencode_providers import get_provider_requirements
from skill_evals.agents.adapters.output_parser import (
    EventStreamParser,
    OutputEvent,
    build_tool_call,
    filter_events_by_type,
    find_last_event_index,
    to_truncated_capture,
)
from skill_evals.agents.adapters.user_config import (
    add_link_targets,
    get_config_directory,
    parse_jsonc,
    read_settings_file,
    select_keys,
)
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ConversationMessage, ConversationStep, ToolCall, ToolOutcome

_REFUSAL_PREFIXES = ("The user has specified a rule", "The user rejected permission")
_UNAVAILABLE_TOOL_PREFIX = "Model tried to call unavailable tool"

_RETAINED_SETTINGS = (
    *("model", "small_model", "provider", "enabled_providers", "disabled_providers"),
    *("permission", "autoupdate"),
)
_CONFIG_FILES = ("config.json", "opencode.json", "opencode.jsonc")
_PROJECT_CONFIG_PATHS = ("AGENTS.md", "CLAUDE.md", ".opencode", ".claude/skills", ".agents/skills", "opencode.json")
_XDG_DEFAULTS = frozendict(XDG_DATA_HOME=".local/share", XDG_STATE_HOME=".local/state", XDG_CACHE_HOME=".cache")
_INLINE_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_PERMISSION_VARIABLE = "OPENCODE_PERMISSION"
_LOGIN_PLUGIN_PATTERN = re.compile("auth|login", re.I)
_COMMON_PROVIDERS = ("anthropic", "openai", "google", "openrouter", "opencode")
_DISABLED_SHELL_MESSAGE = "skill-eval disables the shell without --allow-exec"


class OpencodeOutputParser(EventStreamParser):
    """The parser of `opencode run --format json`."""

    session_id_key = "sessionID"

    @override
    def accepts_event(self, event: OutputEvent) -> bool:
        event_type = event.get("type")
        if event_type == "error":
            return "sessionID" in event
        return event_type in ("step_start", "text", "tool_use", "step_finish") and "part" in event

    @override
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        last_step_index = find_last_event_index(events, "step_start")
        text_events = filter_events_by_type(events[last_step_index:], "text")
        finished_steps = [event["part"] for event in filter_events_by_type(events, "step_finish")]
        usages = [step["tokens"] for step in finished_steps if "tokens" in step]
        capture = Capture(
            text="\n".join(event["part"]["text"] for event in text_events),
            has_all_tool_calls=True,
            input_tokens=sum(usage["input"] + sum(usage.get("cache", {}).values()) for usage in usages),
            cached_tokens=sum(usage.get("cache", {}).get("read", 0) for usage in usages),
            output_tokens=sum(usage["output"] + usage.get("reasoning", 0) for usage in usages),
            # opencode reports 0 for a model whose prices it does not know.
            cost=sum(step.get("cost", 0) for step in finished_steps) or None,
        )
        return _add_stream_error(capture, events)

    @override
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        # opencode prints a part when it ends, so the text that precedes a call may be printed after it.
        texts: list[str] = []
        calls: list[ToolCall] = []
        for event in events:
            if event["type"] == "step_start":
                yield ConversationMessage("\n".join(texts))
                yield from calls
                texts, calls = [], []
            elif event["type"] == "text":
                texts.append(event["part"]["text"])
            elif event["type"] == "tool_use":
                calls.append(_parse_tool_call(event["part"]["tool"], event["part"]["state"]))
        yield ConversationMessage("\n".join(texts))
        yield from calls

    @override
    def is_usage_reported(self, events: list[OutputEvent]) -> bool:
        return bool(filter_events_by_type(events, "step_finish")) and events[-1]["type"] != "tool_use"


class OpencodeAdapter(AgentAdapter):
    """The adapter of `opencode run`."""

    name = "opencode"
    parser = OpencodeOutputParser()
    capabilities = AgentCapabilities(
        supports_resume=True,
        supports_mcp_servers=True,
        blocks_inline_commands=True,
        reports_cost=True,
        truncates_piped_output=True,
        memory_per_call_mb=550,
        tool_shell_variable=TOOL_SHELL_VARIABLE,
    )
    paths = AgentPaths(
        skills_directory=".agents/skills",
        inherited_paths=_PROJECT_CONFIG_PATHS,
        home_config_paths=_PROJECT_CONFIG_PATHS,
        generated_paths=(".opencode/.gitignore",),
    )
    patterns = AgentPatterns(
        startup_file=r"opencode\.jsonc?|\.opencode/(?!skills?/|\.gitignore$).*",
        model_variables=(_INLINE_CONFIG_VARIABLE, _PERMISSION_VARIABLE, "*_BASE_URL"),
    )
    login_hint = "Run `opencode auth login`"

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        cache_directory = _get_xdg_directory("XDG_CACHE_HOME")
        readable_paths = [cache_directory, _get_xdg_directory("XDG_STATE_HOME") / "model.json"]
        if invocation.options.is_isolated:
            readable_paths += _list_login_plugins()
        else:
            config_directory = _get_opencode_config_directory()
            home_paths = [Path.home() / path for path in (".claude/CLAUDE.md", ".claude/skills", ".agents/skills")]
            readable_paths += add_link_targets([config_directory, config_directory / "skills", *home_paths])
        requirements = AuthRequirements(["OPENCODE_*"], [_get_login_path()], readable_paths)
        provider_settings = invocation.user_settings.get("provider", {})
        for provider in self._list_providers(invocation):
            settings = provider_settings.get(provider, {})
            catalog_path = cache_directory / "models.json"
            requirements |= get_provider_requirements(provider, settings, invocation.variables, catalog_path)
        return requirements

    @override
    def configure(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--format", "json")
        # Without a title, opencode makes an extra model call to generate one.
        invocation.add_default_flag("--title", "skill-eval")
        if invocation.options.is_multi_turn:
            invocation.env["OPENCODE_DB"] = str(invocation.scratch_directory / "opencode.db")
        invocation.env.setdefault("OPENCODE_DB", ":memory:")
        if invocation.options.has_workspace:
            # Snapshots, which let opencode undo edits, run git dozens of times.
            invocation.update_settings(snapshot=False)

    @override
    def disable_tools(self, invocation: Invocation) -> None:
        invocation.env[_PERMISSION_VARIABLE] = '{"*": "deny"}'

    @override
    def allow_shell(self, invocation: Invocation) -> None:
        default_rules = {"bash": "allow", "external_directory": "allow"}
        user_rules = _read_permission_rules(invocation)
        invocation.env[_PERMISSION_VARIABLE] = json.dumps(_append_rules(default_rules, user_rules))

    @override
    def mark_tool_shell(self, invocation: Invocation) -> None:
        shell = shlex.quote(shutil.which("bash") or "/bin/sh")
        _replace_shell(invocation, f'{TOOL_SHELL_VARIABLE}=1 exec {shell} "$@"')

    @override
    def restrict_execution(self, invocation: Invocation) -> None:
        # If a permission is "ask", opencode exits without an answer. If it is "deny", opencode continues.
        rules: AgentSettings = {"bash": "deny", "external_directory": "deny"}
        # opencode runs git, and `.git/config` can make git start a program.
        git_rules = {"*.git": "deny", "*.git/*": "deny"}
        user_rules = _read_permission_rules(invocation)
        user_edit_rules = user_rules.get("edit", {})
        if isinstance(user_edit_rules, str):
            user_edit_rules = {"*": user_edit_rules}
        rules["edit"] = _append_rules(user_edit_rules, git_rules)
        invocation.env[_PERMISSION_VARIABLE] = json.dumps(_append_rules(user_rules, rules))
        # The rules of an agent in the user's configuration override those, and so does a later wildcard.
        _replace_shell(invocation, f"echo '{_DISABLED_SHELL_MESSAGE}' >&2; exit 126")
        # Formatters and language servers use the workspace's own programs and settings.
        invocation.update_settings(formatter=False, lsp=False)

    @override
    def is_blocked_by_restriction(self, call: ToolCall, invocation: Invocation, workspace_directory: str) -> bool:
        return call.kind == "shell" and _DISABLED_SHELL_MESSAGE in call.output

    @override
    def add_mcp_servers(self, invocation: Invocation) -> None:
        for name, argv in invocation.options.mcp_servers.items():
            invocation.update_settings(mcp={name: {"type": "local", "command": argv}})

    @override
    def isolate_user_config(self, invocation: Invocation) -> None:
        config_directory = _get_opencode_config_directory()
        if invocation.options.permissions.is_sandboxed:
            _use_scratch_state_directories(invocation)
        else:
            # These directories contain the login, the last model used and the downloaded providers.
            for variable, default in _XDG_DEFAULTS.items():
                invocation.env[variable] = str(get_config_directory(variable, default))
            invocation.replace_home_directory(exclude=(".config", ".claude", ".agents", ".opencode"))
            invocation.mirror_directory(config_directory.parent, "home/.config", exclude=["opencode"])
        invocation.env["XDG_CONFIG_HOME"] = invocation.create_directory("home/.config")
        for plugin_path in _list_login_plugins():
            relative_path = plugin_path.relative_to(config_directory).as_posix()
            invocation.create_link(plugin_path, f"home/.config/opencode/{relative_path}")
        invocation.settings = merge_settings(invocation.user_settings, invocation.settings)
        for variable in ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"):
            invocation.env.pop(variable, None)

    @override
    def redirect_state_files(self, invocation: Invocation) -> None:
        _use_scratch_state_directories(invocation)
        config_directory = _get_opencode_config_directory()
        invocation.mirror_directory(config_directory, "config/opencode", exclude=[".gitignore"])
        invocation.env["XDG_CONFIG_HOME"] = invocation.create_directory("config")

    @override
    def apply_settings(self, invocation: Invocation) -> None:
        inline_settings = {} if invocation.options.is_isolated else _read_inline_settings()
        invocation.env[_INLINE_CONFIG_VARIABLE] = json.dumps(merge_settings(inline_settings, invocation.settings))

    @override
    def load_user_settings(self, argv: Sequence[str]) -> AgentSettings:
        config_paths = [_get_opencode_config_directory() / filename for filename in _CONFIG_FILES]
        if os.environ.get("OPENCODE_CONFIG"):
            config_paths.append(Path(os.environ["OPENCODE_CONFIG"]).absolute())
        stored_settings: AgentSettings = {}
        for path in config_paths:
            file_settings = _make_paths_absolute(read_settings_file(path, parse_jsonc), path.parent)
            stored_settings = merge_settings(stored_settings, file_settings)
        stored_settings = merge_settings(stored_settings, _read_inline_settings())
        settings = select_keys(stored_settings, _RETAINED_SETTINGS)
        plugins = stored_settings.get("plugin", ())
        login_plugins = [plugin for plugin in plugins if _LOGIN_PLUGIN_PATTERN.search(str(plugin))]
        if login_plugins:
            settings["plugin"] = login_plugins
        return settings

    @override
    def build_resume_command(self, argv: Sequence[str], session_id: str) -> list[str]:
        return insert_options(argv, "--session", session_id)

    @override
    def get_requested_model(self, invocation: Invocation) -> str | None:
        return get_option_value(invocation.argv, "-m", "--model") or invocation.user_settings.get("model")

    @override
    def list_model_config_files(self) -> list[Path]:
        return [_get_xdg_directory("XDG_STATE_HOME") / "model.json"]

    @override
    def list_search_directories(self, working_directory: Path) -> list[Path]:
        return list_directories_to_git_root(working_directory) or [working_directory, *working_directory.parents]

    def _list_providers(self, invocation: Invocation) -> list[str]:
        """Return the providers that `invocation` may call: those of its models, or else all that the user set up."""
        settings = invocation.user_settings
        model = self.get_requested_model(invocation)
        if model:
            models = [model, settings.get("small_model") or model]
            return list(dict.fromkeys(name.partition("/")[0] for name in models))
        logins = read_settings_file(_get_login_path(), json.loads)
        return list(dict.fromkeys([*settings.get("provider", ()), *logins, *_COMMON_PROVIDERS]))


def _add_stream_error(capture: Capture, events: list[OutputEvent]) -> Capture:
    """Return `capture` as a failure if `events` have an error or end before the answer, and otherwise unchanged."""
    error_events = filter_events_by_type(events, "error")
    if error_events:
        error = error_events[-1]["error"]
        details = error.get("data", {})
        message = f"{error.get('name')}: {details.get('message')}"
        if "statusCode" in details:
            message += f" (HTTP {details['statusCode']})"
        return to_failed_capture(capture, message)
    if events[-1]["type"] != "step_finish":
        return to_truncated_capture(capture)
    reason = events[-1]["part"].get("reason")
    if reason == "stop":
        return capture
    if reason == "tool-calls":
        reason = "a tool call was refused"
    return to_failed_capture(capture, f"opencode stopped before its answer: {reason}", FailureKind.OTHER)


def _parse_tool_call(name: str, state: OutputEvent) -> ToolCall:
    outcome: ToolOutcome
    if name == "invalid":
        # This tool replaces a call that opencode could not make. The arguments of that call are lost.
        error_message = state["input"].get("error", "")
        outcome = "refused" if error_message.startswith(_UNAVAILABLE_TOOL_PREFIX) else "failed"
        return build_tool_call(state["input"].get("tool", name), {}, outcome, error_message)
    if state.get("status") == "error":
        error_message = state.get("error", "")
        outcome = "refused" if error_message.startswith(_REFUSAL_PREFIXES) else "failed"
        return build_tool_call(name, state.get("input"), outcome, error_message)
    exit_code = state.get("metadata", {}).get("exit", 0)
    outcome = "ok" if exit_code == 0 else "failed"
    return build_tool_call(name, state.get("input"), outcome, state.get("output", ""))


def _get_opencode_config_directory() -> Path:
    return get_config_directory("XDG_CONFIG_HOME", ".config") / "opencode"


def _get_xdg_directory(variable: str) -> Path:
    """Return opencode's subdirectory of the XDG base directory that `variable` selects."""
    return get_config_directory(variable, _XDG_DEFAULTS[variable]) / "opencode"


def _list_login_plugins() -> list[Path]:
    plugin_paths = _get_opencode_config_directory().glob("plugin*/*")
    return [path for path in plugin_paths if _LOGIN_PLUGIN_PATTERN.search(path.name)]


def _get_login_path() -> Path:
    return _get_xdg_directory("XDG_DATA_HOME") / "auth.json"


def _read_inline_settings() -> AgentSettings:
    """Return the settings in the user's `OPENCODE_CONFIG_CONTENT`. Raise UsageError if they cannot be parsed."""
    text = os.environ.get(_INLINE_CONFIG_VARIABLE)
    if not text:
        return {}
    try:
        return dict(parse_jsonc(text))
    except (ValueError, TypeError) as error:
        raise create_isolation_error(f"{_INLINE_CONFIG_VARIABLE} cannot be read ({error})") from None


def _read_permission_rules(invocation: Invocation) -> AgentSettings:
    """Return the rules in `OPENCODE_PERMISSION` of `invocation`, by tool name."""
    return dict(json.loads(invocation.env.get(_PERMISSION_VARIABLE) or "{}"))


def _append_rules(rules: AgentSettings, overriding_rules: AgentSettings) -> AgentSettings:
    """Return `rules` followed by `overriding_rules`. opencode applies the last rule that matches."""
    retained_rules = {pattern: rule for pattern, rule in rules.items() if pattern not in overriding_rules}
    return retained_rules | overriding_rules


def _replace_shell(invocation: Invocation, script: str) -> None:
    """Make the shell tool of `invocation` run the sh `script` with the shell's arguments. Do nothing on Windows."""
    if os.name != "posix":
        return
    wrapper_path = invocation.write_file("shell/bash", f"#!/bin/sh\n{script}\n")
    os.chmod(wrapper_path, 0o700)
    invocation.update_settings(shell=wrapper_path)


def _use_scratch_state_directories(invocation: Invocation) -> None:
    """Set the XDG data, state and cache directories of `invocation` to scratch directories with links to the user's."""
    invocation.create_link(_get_login_path(), "data/opencode/auth.json")
    invocation.create_link(_get_xdg_directory("XDG_STATE_HOME") / "model.json", "state/opencode/model.json")
    invocation.mirror_directory(_get_xdg_directory("XDG_CACHE_HOME"), "cache/opencode", exclude=["version"])
    invocation.env["XDG_DATA_HOME"] = invocation.create_directory("data")
    invocation.env["XDG_STATE_HOME"] = invocation.create_directory("state")
    invocation.env["XDG_CACHE_HOME"] = invocation.create_directory("cache")


def _make_paths_absolute(settings: AgentSettings, config_directory: Path) -> Any:
    """Return `settings`, which come from a file in `config_directory`, with absolute paths.

    A `{file:...}` reference or a plugin's path is relative to that directory or to the real home directory, and
    isolation replaces both.
    """

    def resolve_plugin(plugin: Any) -> Any:
        if str(plugin).startswith("."):
            return (config_directory / plugin).as_uri()
        return plugin

    def resolve_reference(reference: re.Match[str]) -> str:
        path = config_directory / os.path.expanduser(reference[1])
        return f"{{file:{path.as_posix()}}}"

    plugins = settings.get("plugin")
    if isinstance(plugins, list):
        settings = settings | {"plugin": list(map(resolve_plugin, plugins))}
    settings_json = json.dumps(settings, ensure_ascii=False)
    return json.loads(re.sub(r"\{file:([^}\"\\]+)\}", resolve_reference, settings_json))
