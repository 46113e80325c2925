"""The `Agent` protocol, and the loop over the turns of a conversation that all agents share."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.model.episodes import AgentRole, Capture, Episode
from skill_evals.model.evidence import ConversationMessage
lazy from skill_evals.agents.adapters.base import AgentAdapter

_USAGE_FIELDS = ("input_tokens", "cached_tokens", "output_tokens", "cost")


class Agent(Protocol):
    """A command or a function that replies to episodes."""

    role: AgentRole
    label: str
    """The name of the agent in reports, with secrets masked."""
    has_workspace: bool

    @property
    def adapter(self) -> AgentAdapter:
        """The adapter of the agent's CLI, or the plain adapter."""

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever the same episode might get a different kind of reply."""

    def get_unsupported_reason(self, episode: Episode) -> str | None:
        """Return the reason why this agent cannot run `episode`, if that is known without making a call."""

    def run_episode(self, episode: Episode) -> Capture:
        """Run `episode` and return its capture. A failure of the agent is returned in the capture, never raised."""

    def cancel(self) -> None:
        """Terminate this agent's calls in this process."""


class TurnRequest(Struct, frozen=True):
    """The user's side of one turn."""

    number: int
    message: str
    transcript: str
    """The conversation so far, ending with `message`, for an agent that keeps no session."""


def run_turns(
    prompt: str,
    follow_up_messages: Sequence[str],
    run_turn: Callable[[TurnRequest], Capture],
    *,
    has_cumulative_usage: bool = False,
) -> Capture:
    """Call `run_turn` for `prompt` and for each of `follow_up_messages`, and return the merged capture.

    Stop at the first turn that fails. If `has_cumulative_usage`, each turn's usage includes that of the earlier turns.
    """
    transcript = prompt
    merged_capture = run_turn(TurnRequest(1, prompt, transcript))
    if follow_up_messages:
        merged_capture = _add_turn_to_error(merged_capture, 1)
    for turn_number, message in enumerate(follow_up_messages, 2):
        # The checks on a turn decide whether its suspected error is real, so the conversation continues.
        if merged_capture.error and not merged_capture.is_suspected_error:
            return merged_capture
        transcript += f"\n\n[assistant]\n{merged_capture.text.strip()}\n\n[user]\n{message}"
        turn_capture = run_turn(TurnRequest(turn_number, message, transcript))
        turn_capture = _add_turn_to_error(turn_capture, turn_number)
        user_message = ConversationMessage(message, "user", turn_number)
        merged_capture = _merge_captures(merged_capture, user_message, turn_capture, has_cumulative_usage)
    return merged_capture


def _add_turn_to_error(capture: Capture, turn_number: int) -> Capture:
    if not capture.error:
        return capture
    return replace(
        capture,
        error=f"turn {turn_number}: {capture.error}",
        suspected_error_turns=(turn_number,) if capture.is_suspected_error else (),
    )


def _merge_captures(
    previous: Capture, user_message: ConversationMessage, current: Capture, has_cumulative_usage: bool
) -> Capture:
    """Return the capture of the turns in `previous`, followed by `user_message` and its reply `current`."""
    turn_number = user_message.turn
    previous_reply = ConversationMessage(previous.text, turn=turn_number - 1)
    current_steps = [replace(step, turn=turn_number) for step in current.steps]
    skills = None
    if previous.skills is not None and current.skills is not None:
        current_skills = [replace(skill_use, turn=turn_number) for skill_use in current.skills]
        skills = (*previous.skills, *current_skills)
    usage = {}
    for field in _USAGE_FIELDS:
        usage[field] = _merge_usage(getattr(previous, field), getattr(current, field), has_cumulative_usage)
    partial_fields = [field for field in _USAGE_FIELDS if _is_partial(field, previous, current, has_cumulative_usage)]
    incomplete_turns = (turn_number,) if current.turns_with_missing_messages else ()
    # A suspected error of an earlier turn is retained for the checks to resolve.
    error_source = current if current.error else previous
    return replace(
        current,
        steps=(*previous.steps, previous_reply, user_message, *current_steps),
        has_all_tool_calls=previous.has_all_tool_calls and current.has_all_tool_calls,
        skills=skills,
        notes=tuple(dict.fromkeys([*previous.notes, *current.notes])),
        model=current.model or previous.model,
        error=error_source.error,
        failure_kind=error_source.failure_kind,
        is_suspected_error=error_source.is_suspected_error,
        suspected_error_turns=(*previous.suspected_error_turns, *current.suspected_error_turns),
        partial_usage_fields=tuple(partial_fields),
        turns_with_missing_messages=(*previous.turns_with_missing_messages, *incomplete_turns),
        **usage,
    )


def _is_partial(field: str, previous: Capture, current: Capture, is_cumulative: bool) -> bool:
    """Return whether the merged value of the usage `field` covers only some turns of `previous` and `current`."""
    is_previous_known = getattr(previous, field) is not None
    if getattr(current, field) is None:
        return is_previous_known
    if field in current.partial_usage_fields:
        return True
    return not is_cumulative and (not is_previous_known or field in previous.partial_usage_fields)


def _merge_usage(previous: float | None, current: float | None, is_cumulative: bool) -> float | None:
    if previous is None:
        return current
    if current is None:
        return previous
    return max(previous, current) if is_cumulative else previous + current
