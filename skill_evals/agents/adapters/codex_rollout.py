"""Conversion of a saved codex session log (`rollout-*.jsonl`) to a capture of its messages."""

from skill_evals.agents.adapters.output_parser import extract_content_text, parse_json_events
from skill_evals.agents.error_detection import require_reply, to_failed_capture
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import ConversationMessage


def parse_rollout(log_text: str) -> Capture | None:
    """Return the agent's messages in `log_text`, or None if it is not a session log. Tool calls remain unknown."""
    records = parse_json_events(log_text)
    if not records or records[0].get("type") != "session_meta":
        return None
    line_count = sum(1 for line in log_text.split("\n") if line.strip())
    if len(records) != line_count:
        return _build_error_capture("has a line that is not a JSON object")
    messages: list[ConversationMessage] = []
    started_count = 0
    completed_count = 0
    for record in records:
        match record.get("payload"):
            case {"type": "task_started"}:
                started_count += 1
                if started_count > 1:  # `Capture.turn_count` is the turn of the last step.
                    messages.append(ConversationMessage("", "user", started_count))
            case {"type": "task_complete", "last_agent_message": str()}:
                completed_count += 1
            case {"type": "message", "role": "assistant", "content": list(content)}:
                messages.append(ConversationMessage(extract_content_text(content), turn=max(started_count, 1)))
    if completed_count != started_count or not completed_count or not messages or messages[-1].role != "agent":
        return _build_error_capture("has a turn that did not end with a reply")
    return require_reply(Capture(messages[-1].text, steps=tuple(messages[:-1])))


def _build_error_capture(reason: str) -> Capture:
    return to_failed_capture(Capture(), f"the codex session log {reason}", FailureKind.OTHER)
