"""The adapters by name: the built-in ones, and those that plugins provide."""

from collections.abc import Sequence

from skill_evals.agents.adapters.base import AgentAdapter, PlainAdapter
from skill_evals.agents.adapters.claude import ClaudeAdapter
from skill_evals.agents.adapters.codex import CodexAdapter
from skill_evals.agents.adapters.copilot import CopilotAdapter
from skill_evals.agents.adapters.gemini import GeminiAdapter
from skill_evals.agents.adapters.invocation import Invocation
from skill_evals.agents.adapters.model_clis import LlamaCppAdapter, LlmAdapter, OllamaAdapter
from skill_evals.agents.adapters.opencode import OpencodeAdapter
from skill_evals.agents.adapters.output_parser import OutputParser
from skill_evals.agents.command_line import get_program_name
from skill_evals.errors import UsageError
from skill_evals.registry import Registry
from skill_evals.text.formatting import format_exception, format_suggestion

PLAIN_ADAPTER = PlainAdapter()
BUILTIN_ADAPTERS: frozendict[str, AgentAdapter] = frozendict(
    (adapter.name, adapter)
    for adapter in (
        ClaudeAdapter(),
        CodexAdapter(),
        GeminiAdapter(),
        OpencodeAdapter(),
        CopilotAdapter(),
        LlmAdapter(),
        OllamaAdapter(),
        LlamaCppAdapter(),
        PLAIN_ADAPTER,
    )
)


def _instantiate_plugin(name: str, adapter_class: object) -> AgentAdapter:
    """Return an instance of `adapter_class`, the object of the entry point `name`. Raise if it is no valid adapter."""
    if not (isinstance(adapter_class, type) and issubclass(adapter_class, AgentAdapter)):
        raise TypeError(f"expected a subclass of AgentAdapter, got {adapter_class!r}")
    adapter = adapter_class()
    declared_name = getattr(adapter, "name", None)
    if declared_name != name:
        raise ValueError(f"{adapter_class.__name__}.name must be {name!r}, got {declared_name!r}")
    if not isinstance(adapter.parser, OutputParser):
        raise TypeError(f"{adapter_class.__name__}.parser must be an instance of OutputParser, got {adapter.parser!r}")
    return adapter


ADAPTER_REGISTRY = Registry("skill_evals.agents", BUILTIN_ADAPTERS, _instantiate_plugin)


def is_builtin_adapter(name: str) -> bool:
    """Return whether `name` is a built-in adapter, without scanning entry points."""
    return name in BUILTIN_ADAPTERS


def get_adapter(name: str) -> AgentAdapter:
    """Return the built-in or plugin adapter `name`. Raise UsageError if there is none, or if it cannot be loaded."""
    adapter = ADAPTER_REGISTRY.get(name)
    if adapter is None:
        raise UsageError(f"unknown --agent {name}. {format_suggestion(name, ADAPTER_REGISTRY.list_names())}")
    return adapter


def detect_adapter(argv: Sequence[str]) -> AgentAdapter:
    """Return the built-in adapter for the program in `argv`, or the plain adapter.

    A plugin is never detected, so its code runs only when the user names it.
    """
    return BUILTIN_ADAPTERS.get(get_program_name(argv), PLAIN_ADAPTER)


def apply_adapter(adapter: AgentAdapter, invocation: Invocation) -> None:
    """Let `adapter` configure `invocation`. Raise UsageError, naming its distribution, if a plugin is defective."""
    provider = ADAPTER_REGISTRY.get_provider(adapter.name)
    if provider is None:
        adapter.configure_invocation(invocation)
        return
    try:
        adapter.configure_invocation(invocation)
        for value in (*invocation.argv, *invocation.env.values()):
            if not isinstance(value, str):
                raise TypeError(f"arguments and variables must be strings, got {value!r}")
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # Third-party code can raise anything.
        reason = format_exception(error)
        raise UsageError(
            f"the adapter {adapter.name} from {provider} cannot configure the command: {reason}"
        ) from error
