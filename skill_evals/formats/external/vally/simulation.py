"""Translation of Vally's `simulation.tool_overrides` to fake programs and fake MCP tools."""

import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from skill_evals.formats.common.specs import StrictSpec
from skill_evals.formats.external.regex_dialects import (
    JSON_STRING_ANCHORS,
    build_all_of_pattern,
    build_json_member_pattern,
    build_json_string_pattern,
    translate_javascript_regex,
)
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document

_SHELL_TOOL_NAMES = ("bash", "shell", "powershell")
# Splits a `match` into the name of a program and the pattern for its arguments.
_PROGRAM_PATTERN = re.compile(r"(?:\(\?i\))?(?:\^|\\b)?(\w[\w-]*+)(?:(?: |\\s)[+*]?(.*)|\\b|)", re.DOTALL)
# Matches an escape, a character class or a group. A `|` inside one of these is not a top-level alternation.
_NESTED_CONSTRUCT_PATTERN = re.compile(r"\\.|\[[^\]]*\]|\((?:[^()\\]|\\.)*\)")


class _VallyToolReplySpec(StrictSpec, frozen=True, kw_only=True):
    output: str = ""
    is_error: bool = False
    structured_output: Any = None


class _VallyOverrideRuleSpec(_VallyToolReplySpec, frozen=True, kw_only=True):
    match: str = ""
    args: dict[str, str] = {}  # noqa: RUF012
    pattern: str = ""


class _VallyToolOverrideSpec(_VallyToolReplySpec, frozen=True, kw_only=True):
    patterns: tuple[_VallyOverrideRuleSpec, ...] = ()
    default: str | _VallyToolReplySpec | None = None

    def list_rules(self) -> list[_VallyOverrideRuleSpec]:
        """Return `patterns`, and then an unconditional rule for `default`.

        An override with neither `patterns` nor `default` is itself the unconditional reply.
        """
        rules = list(self.patterns)
        if isinstance(self.default, str):
            rules.append(_VallyOverrideRuleSpec(output=self.default))
        elif self.default is not None:
            rules.append(_VallyOverrideRuleSpec(output=self.default.output, is_error=self.default.is_error))
        elif not self.patterns:
            rules.append(_VallyOverrideRuleSpec(output=self.output, is_error=self.is_error))
        return rules


class VallySimulationSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """The `simulation` of a stimulus."""

    tool_overrides: dict[str, str | _VallyToolOverrideSpec] = {}
    max_iterations: Any = None


class VallyFakes(Struct, frozen=True):
    """Fake programs and fake MCP tools, in the syntax of a scenario.yaml."""

    commands: dict[str, list[dict[str, Any]]]
    mcp: dict[str, dict[str, Any]]


def read_vally_fakes(
    document: Document, key_path: KeyPath, simulation: VallySimulationSpec, server_names: Collection[str]
) -> VallyFakes:
    """Return the fakes for the overrides in `simulation`.

    Raise InputError for a tool that is neither a shell nor `SERVER-TOOL` for one of `server_names`.
    """
    fakes = VallyFakes(commands={}, mcp={})
    for tool_name, entry in simulation.tool_overrides.items():
        override_key_path = (*key_path, "tool_overrides", tool_name)
        override_spec = _VallyToolOverrideSpec(output=entry) if isinstance(entry, str) else entry
        rules = override_spec.list_rules()
        if tool_name in _SHELL_TOOL_NAMES:
            for rule in rules:
                program, command_rule = _translate_shell_rule(document, override_key_path, rule)
                fakes.commands.setdefault(program, []).append(command_rule)
            continue
        matching_servers = [name for name in server_names if tool_name.startswith(f"{name}-")]
        server_name = max(matching_servers, key=len, default=None)
        if not server_name:
            message = "is not supported: only programs and MCP tools can be faked"
            raise document.create_error("schema", override_key_path, message)
        replies = [_translate_mcp_rule(rule) for rule in rules]
        server_tools = fakes.mcp.setdefault(server_name, {})
        server_tools[tool_name.removeprefix(f"{server_name}-")] = {"replies": replies}
    return fakes


def _translate_shell_rule(
    document: Document, key_path: KeyPath, rule: _VallyOverrideRuleSpec
) -> tuple[str, dict[str, Any]]:
    """Return the program that `rule` overrides, and the equivalent rule of a fake program.

    A fake replaces one program, so raise InputError unless `rule.match` starts with the name of one program.
    """
    program_match = _PROGRAM_PATTERN.fullmatch(rule.match)
    if not program_match or rule.args or rule.pattern or _has_top_level_alternation(rule.match):
        message = "is not supported: a fake replaces exactly one program"
        fix = "Start each match with the name of one program, and remove default"
        raise document.create_error("schema", key_path, message, fix)
    program = program_match[1]
    arguments_pattern = "^" + translate_javascript_regex(program_match[2] or "", "i")
    if rule.is_error:
        return program, {"match": arguments_pattern, "stderr": rule.output, "exit": 1}
    return program, {"match": arguments_pattern, "stdout": rule.output}


def _has_top_level_alternation(pattern: str) -> bool:
    return "|" in _NESTED_CONSTRUCT_PATTERN.sub("", pattern)


def _translate_mcp_rule(rule: _VallyOverrideRuleSpec) -> dict[str, Any]:
    """Return the rule of a fake MCP tool that is equivalent to `rule`."""
    argument_patterns = dict(rule.args)
    if rule.match:
        argument_patterns["command"] = rule.match
    input_patterns = []
    for argument_name, pattern in argument_patterns.items():
        value_pattern = translate_javascript_regex(pattern, anchors=JSON_STRING_ANCHORS)
        input_patterns.append(build_json_member_pattern(argument_name, build_json_string_pattern(value_pattern)))
    if rule.pattern:
        input_patterns.append(translate_javascript_regex(rule.pattern))
    reply_key = "error" if rule.is_error else "result"
    return {"match": build_all_of_pattern(input_patterns), reply_key: rule.output}
