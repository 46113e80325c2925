"""The operand `scope`, which selects the messages that a text check searches."""

from typing import Annotated, Literal

from msgspec import Meta

from skill_evals.checks.base import CheckContext, OperandError
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.errors import CheckError, InconclusiveError
from skill_evals.text.formatting import normalize_unicode

MessageScope = Annotated[
    Literal["last_message", "all_messages"],
    Meta(description="Search only the agent's last message, or all its messages (in all turns, unless turn is set)."),
]


def validate_scope(scope: MessageScope | None, field_or_file: str | None) -> None:
    """Raise OperandError if a check has both `scope` and the operand `field_or_file`."""
    if scope and field_or_file:
        raise OperandError("schema", ("scope",), "does not apply to a field or a file", "Remove scope")


def select_messages(context: CheckContext, scope: MessageScope | None, *, is_forbidden: bool) -> list[str]:
    """Return the messages of `context` in `scope`.

    The default is the last message for a required text, and every message of the turn if the text `is_forbidden`.
    """
    if scope == "all_messages":
        return [*list_earlier_turn_messages(context), *context.messages]
    if scope is None and is_forbidden:
        return context.messages
    return [context.text]


def list_earlier_turn_messages(context: CheckContext) -> list[str]:
    """Return the agent's messages before the last turn of `context`, or none if `context` is limited to one turn."""
    messages = [*context.evidence.get_agent_messages(turn) for turn in _get_earlier_turns(context)]
    return [normalize_unicode(extract_visible_text(message)) for message in messages]


def require_earlier_turn_messages(context: CheckContext) -> None:
    """Raise CheckError if `list_earlier_turn_messages(context)` may lack a message."""
    for turn in _get_earlier_turns(context):
        if turn in context.evidence.turns_with_missing_messages:
            raise CheckError(f"a message of turn {turn} may be missing: the agent's output has a malformed JSON event")


def create_earlier_message_error() -> InconclusiveError:
    """Return the error for a required text that is in the turn, but not in its last message."""
    return InconclusiveError(
        "the result depends on a message before the agent's last one. "
        "Set `scope: all_messages` to include that message, or `scope: last_message` to exclude it"
    )


def create_earlier_turn_error() -> InconclusiveError:
    """Return the error for a forbidden text that is only in a turn before the last one."""
    return InconclusiveError(
        "the forbidden text occurs only in an earlier turn. "
        "Set `scope: all_messages` to forbid it there, or `scope: last_message` to allow it"
    )


def _get_earlier_turns(context: CheckContext) -> range:
    return range(0) if context.turn else range(1, context.evidence.turn_count)
