"""The skills that a tool call requests, by invoking them or by reading their `SKILL.md`, whatever its outcome."""

import re
from collections.abc import Iterable, Sequence

from skill_evals.checks.text_search import list_searchable_texts
from skill_evals.checks.tool_calls import (
    get_shell_command,
    get_tool_call_kind,
    has_incomplete_input,
    is_same_skill,
    normalize_skill_name,
    parse_tool_arguments,
)
from skill_evals.errors import CheckError
from skill_evals.model.evidence import ToolCall
from skill_evals.text.formatting import format_value

_SKILL_PATH_PATTERN = re.compile(r"""skills[/\\]+([^/\\'"*]+)[/\\]+SKILL\.md(?![\w~]|\.\w)""")
_OUTPUT_REDIRECTION_PATTERN = re.compile(r">\s*\S*")
_COMMAND_SEPARATOR_PATTERN = re.compile(r"[;&|\n()`]")
_PRINT_COMMAND_PATTERN = re.compile(
    r"""\W*(?:(?:do|then|else|command|\w+=\S*)\s+)*(?:\S*/)?"""
    r"(?:cat|bat|head|tail|less|more|nl|awk|sed(?! -i)|type|gc|get-content)\s",
    re.I,
)
# A path in a skills directory, with the skill's name unless that is a glob or a variable, or else a bare `SKILL.md`.
_SKILL_REFERENCE_PATTERN = re.compile(r"""\bskills[/\\]+(?:([\w.-]++)(?![*?\[{$]))?[^\s;&|]*|SKILL\.md""")


def list_skills_read(call: ToolCall) -> list[str]:
    """Return the names of the skills whose `SKILL.md` the arguments of `call` read."""
    command = get_shell_command(call)
    if command is not None:
        return _list_skills_read_by_script(command)
    if get_tool_call_kind(call) == "read":
        return _SKILL_PATH_PATTERN.findall(call.input)
    return []


def list_requested_skills(calls: Iterable[ToolCall]) -> list[str]:
    """Return the name of each skill that one of `calls` invokes or reads."""
    skill_names = []
    for call in calls:
        invoked_skill = _get_requested_skill(call)
        skill_names += [invoked_skill] if invoked_skill else list_skills_read(call)
    return skill_names


def require_no_possible_skill_read(refused_calls: Iterable[ToolCall], skill_names: Sequence[str]) -> None:
    """Raise CheckError if one of `refused_calls` might have printed one of `skill_names`, or any skill if it is empty.

    A call such as `grep -r . .agents/skills/NAME` is recognized as a use only by its output, which a refusal withholds.
    """
    for call in refused_calls:
        if _can_read_skill(call, skill_names):
            call_input = format_value(get_shell_command(call) or call.input)
            raise CheckError(f"cannot tell whether the refused call {call.name} {call_input} would have read the skill")


def _can_read_skill(call: ToolCall, skill_names: Sequence[str]) -> bool:
    kind = get_tool_call_kind(call)
    if kind == "skill":
        return has_incomplete_input(call)
    if kind not in ("shell", "read", "search"):
        return False
    if has_incomplete_input(call):
        return True
    for referenced_name in _SKILL_REFERENCE_PATTERN.findall(get_shell_command(call) or call.input):
        if not (referenced_name and skill_names):
            return True
        if any(is_same_skill(referenced_name, name) for name in skill_names):
            return True
    return False


def _get_requested_skill(call: ToolCall) -> str | None:
    """Return the skill that `call` requests, which is the first string in its input, or None for any other tool."""
    if get_tool_call_kind(call) != "skill":
        return None
    full_input, *strings = list_searchable_texts(parse_tool_arguments(call))
    return normalize_skill_name(strings[0] if strings else full_input)


def _list_skills_read_by_script(script: str) -> list[str]:
    skill_names = []
    for command in _COMMAND_SEPARATOR_PATTERN.split(script):
        if "SKILL.md" in command and _PRINT_COMMAND_PATTERN.match(command):
            input_arguments = _OUTPUT_REDIRECTION_PATTERN.sub("", command)
            skill_names += _SKILL_PATH_PATTERN.findall(input_arguments)
    return skill_names
