"""Detection of the skills that an agent used, by invoking them or by reading their text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from skill_evals.checks.skill_requests import list_skills_read
from skill_evals.model.evidence import ConversationStep, SkillUse, ToolCall
from skill_evals.model.targets import Target
from skill_evals.text.markdown import split_front_matter

_MAX_DISTINCTIVE_LINE_COUNT = 20
_MIN_DISTINCTIVE_LINE_LENGTH = 9


def detect_skills_in_tool_calls(steps: Iterable[ConversationStep]) -> tuple[SkillUse, ...]:
    """Return the skills that the tool calls in `steps` invoke or read, as their names and arguments show."""
    skill_uses: list[SkillUse] = []
    for step in steps:
        if isinstance(step, ToolCall) and step.outcome != "refused":
            skill_uses.extend(map(SkillUse, _list_skill_names(step)))
    return tuple(dict.fromkeys(skill_uses))


def has_unidentified_skill_use(calls: Iterable[ToolCall]) -> bool:
    """Return whether one of `calls` may have invoked or read a skill that its recorded input does not name."""
    for call in calls:
        may_use_skill = call.kind == "skill" or (call.kind == "read" and call.is_truncated)
        if may_use_skill and call.outcome not in ("failed", "refused") and not _list_skill_names(call):
            return True
    return False


def detect_skills_in_tool_output(calls: Sequence[ToolCall], installed_targets: Iterable[Target]) -> Iterator[SkillUse]:
    """Yield the skills in `installed_targets` whose text is in the output of one of `calls`, whatever printed it."""
    outputs = [call.output for call in calls if call.output and call.kind in ("shell", "read", "search")]
    if not outputs:
        return
    for target in installed_targets:
        if target.kind != "skill":
            continue
        _, body = split_front_matter(target.text)
        distinctive_lines = _select_distinctive_lines(body)
        if any(_contains_most_lines(output, distinctive_lines) for output in outputs):
            yield SkillUse(target.name)


def _select_distinctive_lines(body: str) -> list[str]:
    """Return the first lines of `body` that are too long to occur by chance. If there are none, return `body`."""
    lines = [line for line in map(str.strip, body.splitlines()) if len(line) >= _MIN_DISTINCTIVE_LINE_LENGTH]
    if not lines and len(body.strip()) >= _MIN_DISTINCTIVE_LINE_LENGTH:
        return [body.strip()]
    return lines[:_MAX_DISTINCTIVE_LINE_COUNT]


def _contains_most_lines(output: str, lines: list[str]) -> bool:
    matching_lines = [line for line in lines if line in output]
    return len(matching_lines) > len(lines) / 2


def _list_skill_names(call: ToolCall) -> list[str]:
    """Return the names of the skills that `call` invokes or reads."""
    if call.kind == "shell":
        # The outcome is ignored, because a script can fail after it has read the skill.
        return [] if "SKILL.md: No such file" in call.output else list_skills_read(call)
    if call.outcome == "failed":
        return []
    if call.kind == "skill":
        return _list_invoked_skills(call.input)
    return list_skills_read(call)


def _list_invoked_skills(arguments_json: str) -> list[str]:
    with suppress(ValueError):
        match json.loads(arguments_json):
            case {"skill": str(name)} | {"skill_name": str(name)} | {"name": str(name)} | {"command": str(name)}:
                qualified_name = name.strip().removeprefix("/")
                return [qualified_name.rpartition(":")[2]]  # A plugin's skill is PLUGIN:NAME.
    return []
