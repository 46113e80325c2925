"""The agent that calls a Python function."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from skill_evals.agents.adapters.base import AgentAdapter
from skill_evals.agents.adapters.registry import PLAIN_ADAPTER
from skill_evals.agents.base import TurnRequest, run_turns
from skill_evals.agents.error_detection import detect_error_reply, to_failed_capture
from skill_evals.errors import UsageError
from skill_evals.model.episodes import AgentRole, Capture, Episode
from skill_evals.model.serialization import compute_digest
from skill_evals.workspace.requirements import describe_exec_requirements, needs_workspace


class FunctionAgent:
    """An `Agent` that calls `function` with the prompt. It runs in a thread, with no workspace and no timeout.

    If `requires_cache_key`, because replies will be reused, `function` must have a `cache_key` attribute.
    """

    adapter: AgentAdapter = PLAIN_ADAPTER
    has_workspace = False

    def __init__(self, function: Callable[[str], str], role: AgentRole, *, requires_cache_key: bool) -> None:
        if not callable(function):
            raise UsageError(f"the {role} must be a command line or a function, not {type(function).__name__}")
        self.role = role
        self.label = getattr(function, "__qualname__", type(function).__qualname__)
        self._function = function
        # A reply may depend on any global variable, so only the function's author can define its identity.
        cache_key = getattr(function, "cache_key", None)
        if requires_cache_key and cache_key is None:
            raise UsageError(
                f"cannot reuse the replies of {self.label}: it has no `cache_key` attribute."
                " Set one, for example to the model's name"
            )
        self.fingerprint = compute_digest(role, self.label, repr(cache_key))

    def get_unsupported_reason(self, episode: Episode) -> str | None:
        """Return the reason why a function cannot run `episode`, or None if it can."""
        if needs_workspace(episode) or describe_exec_requirements(episode) or episode.scenario.mcp:
            return "the case needs a workspace for its input files, scenario or checks. Use a command as the agent"
        return None

    def run_episode(self, episode: Episode) -> Capture:
        """Run `episode` and return its capture. An exception of the function is returned in the capture."""
        start_time = time.monotonic()
        capture = run_turns(episode.full_prompt, episode.scenario.turns, self._run_turn)
        return replace(capture, duration_seconds=round(time.monotonic() - start_time, 3))

    def cancel(self) -> None:
        """Ignore the request, because a thread cannot be terminated from outside."""

    def _run_turn(self, turn: TurnRequest) -> Capture:
        try:
            reply = self._function(turn.transcript)
            if not isinstance(reply, str):
                raise TypeError(f"the return value must be str, not {type(reply).__name__}")
        except Exception as error:
            return to_failed_capture(Capture(), f"the function raised {type(error).__name__}: {error}")
        return detect_error_reply(Capture(reply))
