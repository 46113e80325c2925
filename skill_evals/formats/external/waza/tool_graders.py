"""Translation of waza's graders on tool calls."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal, override

from msgspec import Struct

from skill_evals.checks.base import NonEmptyText, NonNegativeInt
from skill_evals.formats.common.keys import stringify_value
from skill_evals.formats.common.specs import NonEmptyStrings
from skill_evals.formats.external.copilot_tools import translate_copilot_tool_name, translate_copilot_tool_pattern
from skill_evals.formats.external.regex_dialects import build_all_of_pattern, translate_go_regex
from skill_evals.formats.external.translation import (
    ExternalGrader,
    GraderContext,
    PredicateSpec,
    UntranslatableGraderError,
    build_fallback_judge_spec,
)
from skill_evals.project.yaml_parser import coerce_scalars_to_json

MatchingMode = Literal["exact_match", "in_order", "any_order", "in_order_match", "any_order_match"]

ANY_TOOL_SPEC: PredicateSpec = {"type": "tool_called", "name": "*"}
_TOOL_SOURCE_PATTERN = re.compile(r"^(?:builtin|mcp|custom):", re.IGNORECASE)
_ALLOW_LIST_ALIASES = frozendict(
    readfile="read", fileread="read", writefile="write", filewrite="write", runcommand="bash", fetch="web_fetch"
)


class _WazaToolCallSpec(Struct, frozen=True):
    tool: NonEmptyText
    command_pattern: str = ""
    skill_pattern: str = ""
    path_pattern: str = ""
    args: dict[str, dict[str, Any]] = {}


class WazaBehaviorGrader(ExternalGrader, frozen=True, kw_only=True):
    """Limits on the agent's behaviour. A limit of 0 means no limit."""

    max_tool_calls: NonNegativeInt = 0
    max_tokens: NonNegativeInt = 0
    max_duration_ms: NonNegativeInt = 0
    max_response_time_ms: NonNegativeInt = 0
    max_iterations: NonNegativeInt = 0
    required_tools: NonEmptyStrings = ()
    forbidden_tools: NonEmptyStrings = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        max_seconds = (self.max_duration_ms or self.max_response_time_ms) / 1000
        limits = {"tool_calls": self.max_tool_calls, "tokens": self.max_tokens, "seconds": max_seconds}
        for operand, limit in limits.items():
            if limit:
                yield {"type": "budget", operand: limit}
        tool_grader = WazaToolCallsGrader(required_tools=self.required_tools, forbidden_tools=self.forbidden_tools)
        yield from tool_grader.to_predicate_specs(context)


class WazaToolCallsGrader(ExternalGrader, frozen=True, kw_only=True):
    """The tools that the agent calls, and bounds on the total call count. A `max_calls` of 0 forbids every call."""

    required_tools: NonEmptyStrings = ()
    forbidden_tools: NonEmptyStrings = ()
    min_calls: NonNegativeInt = 0
    max_calls: NonNegativeInt | None = None
    expect: tuple[Any, ...] = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for tool_name in self.required_tools:
            yield {"type": "tool_called", "name": translate_copilot_tool_name(context, tool_name), "negate": False}
        for tool_name in self.forbidden_tools:
            yield {"type": "tool_called", "name": translate_copilot_tool_name(context, tool_name), "negate": True}
        if self.min_calls or self.max_calls is not None:
            yield ANY_TOOL_SPEC | {"min": self.min_calls, "max": self.max_calls}
        for entry in self.expect:
            yield _translate_constraint(context, entry, negate=False)


class WazaToolConstraintGrader(ExternalGrader, frozen=True, kw_only=True):
    """Required, forbidden and allowed calls. An empty `allow_only` forbids every call."""

    expect_tools: tuple[Any, ...] = ()
    reject_tools: tuple[Any, ...] = ()
    allow_only: tuple[Any, ...] | None = None

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for entry in self.expect_tools:
            yield _translate_constraint(context, entry, negate=False)
        for entry in self.reject_tools:
            yield _translate_constraint(context, entry, negate=True)
        if self.allow_only is not None:
            allowed_calls = [_translate_call(context, entry, _translate_allowed_name) for entry in self.allow_only]
            yield ANY_TOOL_SPEC | {"excluding": allowed_calls, "negate": True}


class WazaActionSequenceGrader(ExternalGrader, frozen=True, kw_only=True):
    """The names of the expected tool calls, and whether their order and other calls matter."""

    expected_actions: NonEmptyStrings = ()
    matching_mode: MatchingMode = "in_order_match"

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        tool_names = [translate_copilot_tool_name(context, action) for action in self.expected_actions]
        if self.matching_mode.startswith("any_order"):
            for tool_name, call_count in Counter(tool_names).items():
                yield {"type": "tool_called", "name": tool_name, "min": call_count}
        elif tool_names:
            yield {"type": "tool_called", "in_order": tool_names}
        if self.matching_mode == "exact_match":
            yield {"type": "budget", "tool_calls": len(tool_names)}


def _translate_constraint(context: GraderContext, entry: Any, *, negate: bool) -> PredicateSpec:
    """Return the `tool_called` predicate for `entry`, or a `judge` predicate if `entry` is untranslatable."""
    try:
        operands = _translate_call(context, entry, _translate_name_pattern)
    except UntranslatableGraderError:
        return build_fallback_judge_spec("tool_constraint", {"reject_tools" if negate else "expect_tools": [entry]})
    return {"type": "tool_called", "negate": negate or None} | operands


def _translate_call(
    context: GraderContext, entry: Any, translate_name: Callable[[GraderContext, str], str]
) -> dict[str, Any]:
    """Return the operands that select the calls of `entry`. `translate_name` converts its `tool`."""
    options = entry if isinstance(entry, dict) else {"tool": entry}
    call = context.read_options(options, _WazaToolCallSpec)
    argument_patterns = {name: _translate_matcher(context, matcher) for name, matcher in call.args.items()}
    for argument_name, pattern in (("command", call.command_pattern), ("path", call.path_pattern)):
        if not pattern:
            continue
        translated_pattern = translate_go_regex(pattern, "i")
        if argument_name in argument_patterns:
            translated_pattern = build_all_of_pattern([translated_pattern, argument_patterns[argument_name]])
        argument_patterns[argument_name] = translated_pattern
    operands: dict[str, Any] = {"name": translate_name(context, call.tool.strip())}
    if call.skill_pattern:
        operands["pattern"] = translate_go_regex(call.skill_pattern, "i")
    if argument_patterns:
        operands["arguments"] = argument_patterns
    return operands


def _translate_name_pattern(context: GraderContext, pattern: str) -> str:
    return translate_copilot_tool_pattern(context, translate_go_regex(pattern, "i"))


def _translate_allowed_name(context: GraderContext, name: str) -> str:
    """Return the `name` operand for an entry of `allow_only`, where `name` is literal and can be an alias."""
    bare_name = _TOOL_SOURCE_PATTERN.sub("", name)
    if "*" in bare_name or "|" in bare_name:  # `tool_called` would read these as operators.
        raise UntranslatableGraderError
    return translate_copilot_tool_name(context, _ALLOW_LIST_ALIASES.get(bare_name.lower(), bare_name))


def _translate_matcher(context: GraderContext, matcher: dict[str, Any]) -> str:
    """Return a pattern for the argument values that `matcher` accepts, or raise UntranslatableGraderError."""
    if len(matcher) != 1:
        message = f"an argument matcher requires exactly one key, but has {len(matcher)}"
        raise context.document.create_error("schema", context.key_path, message)
    match matcher:
        case {"regex": str(pattern)} if pattern:
            return translate_go_regex(pattern)
        case {"contains": str(substring)} if substring:
            return re.escape(substring)
        case {"equals": str() | int() | float() as value}:
            expected_text = stringify_value(coerce_scalars_to_json(value))
            return rf"\A{re.escape(expected_text)}\Z"
    raise UntranslatableGraderError
