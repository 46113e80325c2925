"""Detection of output that is a conversation log or an event stream in a format that no adapter parses."""

import json
import re
from contextlib import suppress
from typing import Any

from skill_evals.text.formatting import strip_ansi_escapes
from skill_evals.text.strict_json import get_json_children

_CONTENT_KEYS = ("content", "parts", "message", "text", "data")
_EVENT_TYPE_PATTERN = (
    r"(?:\w+[._-])?(?:tool|function)[._-]?(?:call|use|result|execution).*|.+[._-]delta|message_start"
    r"|(?:assistant|agent)[._-]message|session_meta|response_item|event_msg"
)
_MAX_ENVELOPE_DEPTH = 5


def is_conversation_log(output: str) -> bool:
    """Return whether `output` consists of the messages or events of a conversation, or is a model API's response.

    `output` may be one JSON document, JSON Lines or server-sent events. JSON in a code block is never a log.
    """
    text = strip_ansi_escapes(output).removeprefix("\ufeff")
    with suppress(ValueError, RecursionError):
        document = json.loads(text)
        is_event_list = isinstance(document, list) and len(document) > 1 and any(map(_is_agent_event, document))
        return is_event_list or _has_agent_message(document)
    records = _parse_records(text)
    return len(records) > 1 and (any(map(_is_agent_event, records)) or _has_agent_message(records))


def _parse_records(text: str) -> list[Any]:
    """Return the JSON object on each line of `text` that is outside a code block."""
    records = []
    is_fenced = False
    for raw_line in text.split("\n"):
        line = raw_line.removeprefix("data:").lstrip()
        if line.startswith(("```", "~~~")):
            is_fenced = not is_fenced
        elif line.startswith('{"') and not is_fenced:
            with suppress(ValueError, RecursionError):
                records.append(json.loads(line))
    return records


def _is_agent_event(record: Any) -> bool:
    match record:
        case {"type": str(event_type)} | {"event": str(event_type)}:
            return re.fullmatch(_EVENT_TYPE_PATTERN, event_type, re.I) is not None
        case {"object": "chat.completion.chunk"} | {"model": _, "response": _, "done": _}:
            return True
    return False


def _has_agent_message(value: Any, depth: int = 0) -> bool:
    """Return whether `value`, which is at `depth` in a document, is or contains a message of the agent."""
    match value:
        case {"schema_version": str(version), "steps": list()} if version.startswith("ATIF"):
            return True
        case {"role": "assistant" | "model"} if not value.keys().isdisjoint(_CONTENT_KEYS):
            return True
        # At the top level, `type` is more likely a field of the answer.
        case {"type": "assistant" | "gemini" | "ai"} if depth and not value.keys().isdisjoint(_CONTENT_KEYS):
            return True
    if depth == _MAX_ENVELOPE_DEPTH:
        return False
    return any(_has_agent_message(child, depth + 1) for child in get_json_children(value))
