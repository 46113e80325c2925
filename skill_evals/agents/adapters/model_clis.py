"""The adapters of llm, ollama and llama.cpp, which only pass a prompt to a model.

They load no skills or rules, so there is nothing to isolate.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import override

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.base import AgentAdapter, AgentCapabilities, AgentPatterns
from skill_evals.agents.adapters.invocation import AgentSettings, AuthRequirements, Invocation
from skill_evals.agents.adapters.output_parser import (
    EventStreamParser,
    OutputEvent,
    OutputParser,
    build_tool_call,
    to_early_stop_capture,
)
from skill_evals.agents.adapters.user_config import get_config_directory, parse_assignments, read_settings_file
from skill_evals.agents.command_line import PROMPT_FILE_PLACEHOLDER
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ConversationMessage, ConversationStep

_LLM_LOG_GLOB = "logs.db*"
_LLM_MODEL_CONFIG_FILES = ("default_model.txt", "aliases.json", "model_options.json", "extra-openai-models.yaml")


class LlmOutputParser(EventStreamParser):
    """The parser of `llm --json`, which prints one object for each response of the model."""

    @override
    def accepts_event(self, event: OutputEvent) -> bool:
        return {"response", "model", "input_tokens"} <= event.keys()

    @override
    def build_capture(self, events: list[OutputEvent]) -> Capture:
        last_event = events[-1]
        capture = Capture(
            text=last_event["response"] or "",
            has_all_tool_calls="tool_calls" in last_event,
            model=last_event["model"],
            input_tokens=sum(event["input_tokens"] or 0 for event in events),
            cached_tokens=sum(map(_get_cached_token_count, events)),
            output_tokens=sum(event.get("output_tokens") or 0 for event in events),
        )
        match last_event.get("response_json"):
            case (
                {"finish_reason": "length" | "content_filter" as reason}
                | {"choices": [{"finish_reason": "length" | "content_filter" as reason}]}
                | {"stop_reason": "max_tokens" | "refusal" as reason}
                | {"status": "incomplete" | "failed" | "in_progress" as reason}
            ):
                return to_early_stop_capture(capture, reason)
        return capture

    @override
    def iter_steps(self, events: list[OutputEvent]) -> Iterator[ConversationStep]:
        for event in events:
            yield ConversationMessage(event["response"] or "")
            for call in event.get("tool_calls", ()):
                yield build_tool_call(call["name"], call.get("arguments"))


class LlmAdapter(AgentAdapter):
    """The adapter of `llm`."""

    name = "llm"
    parser = LlmOutputParser()
    capabilities = AgentCapabilities(memory_per_call_mb=80)
    patterns = AgentPatterns(model_variables=("LLM_MODEL", "OPENAI_BASE_URL"))
    login_hint = "Run `llm keys set` for your provider"

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        directory = _get_llm_directory()
        # llm's plugins can call any provider.
        hosts = [*endpoints.INFERENCE_HOSTS, *endpoints.list_ollama_hosts(invocation.variables)]
        custom_models = read_settings_file(directory / "extra-openai-models.yaml", _parse_custom_models)
        return AuthRequirements(
            env_patterns=["LLM_*", "OPENAI_*", "ANTHROPIC_API_KEY", "OLLAMA_HOST"],
            readable_paths=[path for path in directory.glob("*") if not path.match(_LLM_LOG_GLOB)],
            model_hosts=[*hosts, *endpoints.iter_configured_hosts(custom_models)],
            secret_files=[directory / "keys.json"],
        )

    @override
    def configure(self, invocation: Invocation) -> None:
        if not invocation.has_flag("-x", "--extract", "--xl", "--extract-last"):
            invocation.add_default_flag("--json")
        invocation.add_default_flag("--no-log", unless_present=["-n", "--log"])
        # Concurrent calls race on the shared database even when they log nothing.
        database_path = invocation.scratch_directory / "logs.db"
        invocation.add_default_flag("--database", str(database_path), unless_present=["-d", "--log"])
        if invocation.options.permissions.is_sandboxed:
            # llm writes to its directory on every start, and the user's is read-only in the sandbox.
            user_path = invocation.mirror_directory(_get_llm_directory(), "llm", exclude=[_LLM_LOG_GLOB])
            invocation.env["LLM_USER_PATH"] = user_path

    @override
    def list_model_config_files(self) -> list[Path]:
        return [_get_llm_directory() / filename for filename in _LLM_MODEL_CONFIG_FILES]


class OllamaOutputParser(OutputParser):
    """The parser of `ollama run`, which prints the model's reasoning before its reply."""

    @override
    def clean_plain_output(self, stdout: str) -> str:
        if stdout.startswith("Thinking..."):
            return stdout.partition("...done thinking.")[2]
        return stdout


class OllamaAdapter(AgentAdapter):
    """The adapter of `ollama run`."""

    name = "ollama"
    parser = OllamaOutputParser()
    capabilities = AgentCapabilities(is_local_model=True)
    patterns = AgentPatterns(model_variables=("OLLAMA_HOST",))

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        return AuthRequirements(["OLLAMA_*"], model_hosts=endpoints.list_ollama_hosts(invocation.variables))

    @override
    def configure(self, invocation: Invocation) -> None:
        # With word wrapping, ollama prints cursor movements and repeats each wrapped word.
        invocation.add_default_flag("--nowordwrap")


class LlamaCppOutputParser(OutputParser):
    """The parser of `llama-completion`, which prints an end marker after the reply."""

    @override
    def clean_plain_output(self, stdout: str) -> str:
        return stdout.rstrip().removesuffix("[end of text]").rstrip()


class LlamaCppAdapter(AgentAdapter):
    """The adapter of llama.cpp's `llama-completion`."""

    name = "llama-completion"
    parser = LlamaCppOutputParser()
    capabilities = AgentCapabilities(is_local_model=True)
    patterns = AgentPatterns(model_variables=("LLAMA_ARG_*",))

    @override
    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        model_path = invocation.variables.get("LLAMA_ARG_MODEL")
        return AuthRequirements(["LLAMA_*"], readable_paths=[Path(model_path)] if model_path else [])

    @override
    def configure(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--single-turn", unless_present=["-st", "-no-cnv"])
        invocation.add_default_flag("--no-display-prompt")
        invocation.add_default_flag("--file", PROMPT_FILE_PLACEHOLDER, unless_present=["-f", "-p", "--prompt"])


def _get_cached_token_count(event: OutputEvent) -> int:
    match event.get("token_details"):
        case {"prompt_tokens_details": {"cached_tokens": int(token_count)}}:
            return token_count
        case {"input_tokens_details": {"cached_tokens": int(token_count)}}:
            return token_count
    return 0


def _parse_custom_models(text: str) -> AgentSettings:
    """Return the entries of `text`, the content of `extra-openai-models.yaml`, as a list of one-key dicts."""
    return {"entries": [{name: value} for name, value in parse_assignments(text)]}


def _get_llm_directory() -> Path:
    """Return the directory in which llm keeps its keys, settings and logs."""
    configured_path = os.environ.get("LLM_USER_PATH")
    if configured_path:
        return Path(configured_path)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/io.datasette.llm"
    variable = "APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME"
    return get_config_directory(variable, ".config") / "io.datasette.llm"
