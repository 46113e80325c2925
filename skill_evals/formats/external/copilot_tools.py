"""Translation of Copilot's tool names, which Vally and waza use and often select by a pattern."""

import re

from skill_evals.formats.external.translation import GraderContext, UntranslatableGraderError, find_matching_names

_BUILTIN_TOOL_NAMES = (
    "bash",
    "powershell",
    "view",
    "create",
    "edit",
    "apply_patch",
    "grep",
    "rg",
    "glob",
    "web_fetch",
    "web_search",
    "skill",
    "task",
    "ask_user",
)
# A pattern that consists of one literal name, with optional anchors and an optional ignore-case group.
_LITERAL_NAME_PATTERN = re.compile(r"(?:\(\?i:)?\^?([\w-]+)\$?\)?")


def translate_copilot_tool_pattern(context: GraderContext, pattern: str) -> str:
    """Return the `name` operand of a `tool_called` check for the tools that `pattern` matches.

    Raise UntranslatableGraderError if `pattern` matches no built-in or mocked tool and is not a literal name.
    """
    tool_names = find_matching_names(context, pattern, _build_tool_name_map(context))
    if tool_names:
        return "|".join(tool_names)
    literal_match = _LITERAL_NAME_PATTERN.fullmatch(pattern)
    if literal_match:
        return literal_match[1]
    raise UntranslatableGraderError


def translate_copilot_tool_name(context: GraderContext, name: str) -> str:
    """Return `SERVER/TOOL` if `name` is `SERVER-TOOL` for a mocked tool, and `name` otherwise."""
    return _build_tool_name_map(context).get(name, name)


def _build_tool_name_map(context: GraderContext) -> dict[str, str]:
    """Map Copilot's name for each built-in or mocked tool to the name that a check uses."""
    name_map = {name: name for name in _BUILTIN_TOOL_NAMES}
    for server_name, tools in context.mcp_servers.items():
        for tool_name in tools:
            name_map[f"{server_name}-{tool_name}"] = f"{server_name}/{tool_name}"
    return name_map
