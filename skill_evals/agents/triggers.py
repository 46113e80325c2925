"""Trigger calls, which only test whether the agent uses a skill, and so can stop as soon as it does."""

from msgspec.structs import replace

from skill_evals.agents.adapters.output_parser import EventStreamParser, OutputEvent
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.agents.skill_detection import detect_skills_in_tool_calls
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import SkillUse, ToolCall
from skill_evals.processes.process import ProcessStopReason

_NO_SKILL_EVIDENCE_MESSAGE = "the agent's output does not show skill calls. Remove the command's output format option"


class SkillUseDetector:
    """The stop condition of a trigger call for the skill `skill_name`."""

    def __init__(self, skill_name: str, parser: EventStreamParser) -> None:
        self._expected_use = SkillUse(skill_name)
        self._parser = parser
        self._pending_events: list[OutputEvent] = []

    def __call__(self, new_lines: str) -> bool:
        """Return whether, after `new_lines` of output, the skill has been used and the CLI can report its usage."""
        events = [*self._pending_events, *self._parser.parse_events(new_lines)]
        skill_calls = list(filter(self._uses_skill, self._parser.extract_tool_calls(events)))
        self._pending_events = events if skill_calls else []
        return any(map(_is_conclusive, skill_calls)) and self._parser.is_usage_reported(events)

    def _uses_skill(self, call: ToolCall) -> bool:
        return self._expected_use in detect_skills_in_tool_calls([call])


def to_trigger_capture(capture: Capture, skill_name: str, stop_reason: ProcessStopReason | None) -> Capture:
    """Return `capture` as the result of a trigger call for `skill_name` that ended with `stop_reason`."""
    expected_use = SkillUse(skill_name)
    skills = capture.skills or ()
    if stop_reason is ProcessStopReason.STOP_CONDITION:
        # Stopping the CLI may have made the call of the skill fail.
        skills = tuple(dict.fromkeys([*skills, expected_use]))
    if expected_use in skills and stop_reason is not ProcessStopReason.TIMEOUT:
        # An error after the use of the skill does not affect the result.
        return replace(capture, skills=skills, error=None, failure_kind=None)
    if capture.skills is None and not capture.error:
        return to_failed_capture(capture, _NO_SKILL_EVIDENCE_MESSAGE, FailureKind.OTHER)
    return capture


def _is_conclusive(call: ToolCall) -> bool:
    """Return whether `call` certainly uses its skill. A read that has no result yet may be refused or find no file."""
    return call.kind == "skill" or call.outcome != "unknown" or bool(call.output)
