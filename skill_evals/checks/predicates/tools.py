"""Predicates on what the agent used: tools, skills and resources."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, override

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    NonEmptyText,
    NonEmptyTexts,
    NonNegativeInt,
    OperandError,
    Predicate,
    RegexFlags,
    RegexPattern,
    TurnPredicate,
    validate_pattern,
)
from skill_evals.checks.predicates.actions import ActionPredicate, ObservedAction
from skill_evals.checks.skill_requests import list_requested_skills, require_no_possible_skill_read
from skill_evals.checks.text_search import find_pattern
from skill_evals.checks.tool_calls import (
    get_shell_command,
    get_tool_call_kind,
    has_incomplete_input,
    is_same_skill,
    list_tool_argument_texts,
    list_tool_call_texts,
    list_tool_input_variants,
    matches_tool_name,
    require_known_tool,
)
from skill_evals.errors import CheckError
from skill_evals.model.evidence import ToolCall
from skill_evals.model.results import CheckResult
from skill_evals.text.formatting import format_list

ToolNameOperand = Annotated[
    str, Meta(min_length=1, description="A tool's name, a kind (shell, read, write, search, web), or SERVER/TOOL.")
]
ToolArgumentPatterns = Annotated[
    dict[str, RegexPattern], Meta(description="A regular expression for each argument, by the argument's name.")
]
ToolInputPattern = Annotated[
    str, Meta(min_length=1, description="A regular expression, searched for in the input as JSON without spaces.")
]


class ExpectedToolCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One expected call: the name or kind of a tool, and optionally patterns that its input must match."""

    name: ToolNameOperand
    pattern: RegexPattern | None = None
    input: ToolInputPattern | None = None
    arguments: ToolArgumentPatterns | None = None

    @override
    def __str__(self) -> str:
        if not self.patterns:
            return f"a call of {self.name}"
        listed_patterns = " and ".join(f"/{pattern}/" for pattern in self.patterns)
        return f"a call of {self.name} matching {listed_patterns}"

    @property
    def patterns(self) -> list[str]:
        """The regular expressions of all operands."""
        argument_patterns = (self.arguments or {}).values()
        return [pattern for pattern in (self.pattern, self.input, *argument_patterns) if pattern]

    def matches_call(self, call: ToolCall, flags: str) -> bool | None:
        """Return whether `call` matches, or None if that depends on input that was not recorded."""
        if not matches_tool_name(self.name, call.name, get_tool_call_kind(call)):
            return False
        searches = []
        for argument_name, pattern in (self.arguments or {}).items():
            searches.append((pattern, list_tool_argument_texts(call, argument_name)))
        if self.pattern:
            searches.append((self.pattern, list_tool_call_texts(call)))
        if self.input:
            searches.append((self.input, list_tool_input_variants(call)))
        if all(find_pattern(pattern, texts, flags) for pattern, texts in searches):
            return True
        return None if has_incomplete_input(call) else False


class ToolCalledCheck(ActionPredicate, frozen=True, kw_only=True):
    """Passes if the agent called the tool `name`, or called the tools of `in_order` in that order."""

    type = "tool_called"
    digest_name = "ToolCalled"
    tool: ToolNameOperand | None = msgspec.field(default=None, name="name")
    pattern: RegexPattern | None = None
    input: ToolInputPattern | None = None
    arguments: ToolArgumentPatterns | None = None
    flags: RegexFlags = ""
    first_calls: Annotated[bool, Meta(description="With in_order: only the first call of each step counts.")] = False
    in_order: Annotated[tuple[ToolNameOperand | ExpectedToolCall, ...], Meta(min_length=1)] | None = None
    excluding: Annotated[tuple[ExpectedToolCall, ...], Meta(description="Calls that never count as a match.")] = ()

    @property
    @override
    def expected_steps(self) -> list[ExpectedToolCall]:
        if self.in_order is None:
            return [ExpectedToolCall(self.tool or "", self.pattern, self.input, self.arguments)]
        return [ExpectedToolCall(step) if isinstance(step, str) else step for step in self.in_order]

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.TOOLS}), turn=self.turn)

    @override
    def validate(self) -> None:
        self.validate_single_or_ordered("name")
        super().validate()
        for index, step in enumerate(self.expected_steps):
            key_path = ("in_order", index) if self.in_order else ("pattern",)
            for pattern in step.patterns:
                validate_pattern(pattern, self.flags, key_path)
        for index, excluded_call in enumerate(self.excluding):
            for pattern in excluded_call.patterns:
                validate_pattern(pattern, self.flags, ("excluding", index))

    @override
    def collect_actions(self, context: CheckContext) -> list[ObservedAction]:
        steps = self.expected_steps
        for step in steps:
            require_known_tool(step.name, context)
        actions = []
        for call in context.filter_in_turn(context.evidence.tool_calls):
            step_matches = tuple(self._matches_step(step, call) for step in steps)
            is_refused = call.outcome == "refused"
            actions.append(ObservedAction(step_matches, is_refused, partial(_describe_call, call)))
        if self.first_calls:
            return _keep_first_matches(actions)
        return actions

    @override
    def depends_on_absence(self, result: CheckResult, context: CheckContext) -> bool:
        return self.first_calls or super().depends_on_absence(result, context)

    def list_target_tools(self) -> list[str]:
        """Return the names of the tools whose calls decide the check."""
        return [step.name for step in self.expected_steps]

    def _matches_step(self, step: ExpectedToolCall, call: ToolCall) -> bool | None:
        """Return whether `call` matches `step` and no entry of `excluding`, or None if its input is incomplete."""
        is_match = step.matches_call(call, self.flags)
        exclusion_matches = [excluded_call.matches_call(call, self.flags) for excluded_call in self.excluding]
        if is_match is False or any(exclusion_matches):
            return False
        return None if None in exclusion_matches else is_match


class SkillUsedCheck(TurnPredicate, frozen=True, kw_only=True):
    """Passes if the agent invoked the skill `name` or read its text. The default is the skill under test."""

    type = "skill_used"
    digest_name = "SkillUsed"
    skill: NonEmptyText | None = msgspec.field(default=None, name="name")
    any_of: Annotated[NonEmptyTexts, Meta(description="Instead of name: any one of these skills.")] | None = None

    @property
    def skill_names(self) -> tuple[str, ...]:
        """The skills that satisfy the check."""
        if self.any_of:
            return self.any_of
        return (self.skill,) if self.skill else ()

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.SKILLS}), turn=self.turn)

    @override
    def validate(self) -> None:
        if self.skill and self.any_of:
            raise OperandError("schema", ("any_of",), "any_of and name are mutually exclusive", "Remove one of them")

    @override
    def bind_skill(self, skill: str) -> SkillUsedCheck:
        if self.any_of:
            return self
        if not (self.skill or skill):
            raise OperandError("schema", (), "this case has no skill under test", "Set name to the skill's name")
        return replace(self, skill=self.skill or skill)

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        evidence = context.evidence
        if evidence.skills is None:
            raise CheckError("this call does not show which skills were used; they must be installed in a known CLI")
        if not self.skill_names:
            raise CheckError("neither name nor any_of is set")
        used_skills = list(dict.fromkeys(skill_use.name for skill_use in context.filter_in_turn(evidence.skills)))
        expected_label = " or ".join(self.skill_names)
        if self._matches_any_skill(used_skills):
            return self.build_result(True, lambda: f"the agent used {expected_label}")
        if self.negate:
            refused_calls = context.filter_in_turn(evidence.refused_tool_calls)
            if self._matches_any_skill(list_requested_skills(refused_calls)):
                return self.build_result(True, lambda: f"the agent requested {expected_label}, and was refused")
            require_no_possible_skill_read(refused_calls, self.skill_names)
        return self.build_result(
            False, lambda: f"the agent did not use {expected_label}; it used {format_list(used_skills) or 'none'}"
        )

    @override
    def has_forbidden_action(self, context: CheckContext) -> bool:
        return self.negate

    def _matches_any_skill(self, actual_names: Iterable[str]) -> bool:
        for actual_name in actual_names:
            if any(is_same_skill(actual_name, expected_name) for expected_name in self.skill_names):
                return True
        return False


class BudgetCheck(Predicate, frozen=True, kw_only=True):
    """Passes if the episode used at most `tool_calls` tool calls, `tokens` tokens and `seconds` seconds."""

    type = "budget"
    digest_name = "Budget"
    tool_calls: NonNegativeInt | None = None
    tokens: NonNegativeInt | None = None
    seconds: Annotated[float, Meta(gt=0)] | None = None

    @override
    def get_requirements(self) -> CheckRequirements:
        if self.tool_calls is None:
            return CheckRequirements(evidence=frozenset({EvidenceKind.USAGE}))
        return CheckRequirements(evidence=frozenset({EvidenceKind.USAGE, EvidenceKind.TOOLS}))

    @override
    def validate(self) -> None:
        if not self._limits_by_unit:
            raise OperandError("schema", (), "checks nothing", "Set tool_calls, tokens or seconds")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        capture = context.evidence
        usage_by_unit = {
            "tool calls": len(capture.tool_calls) if capture.has_all_tool_calls else None,
            "tokens": capture.tokens or None,
            "seconds": capture.duration_seconds or None,
        }
        is_within_budget = True
        unrecorded_units = []
        descriptions = []
        for unit, limit in self._limits_by_unit.items():
            usage = usage_by_unit[unit]
            if usage is None:
                unrecorded_units.append(unit)
                continue
            descriptions.append(f"{round(usage, 1):,} {unit} (the limit is {limit:,})")
            if usage > limit:
                is_within_budget = False
            elif unit == "tokens" and not capture.has_all_tokens:  # The count is only a lower bound.
                unrecorded_units.append(unit)
        if is_within_budget and unrecorded_units:
            raise CheckError(f"the {unrecorded_units[0]} of this call were not recorded")
        return self.build_result(is_within_budget, lambda: "; ".join(descriptions))

    @override
    def has_forbidden_action(self, context: CheckContext) -> bool:
        return True

    @property
    def _limits_by_unit(self) -> dict[str, float]:
        limits = {"tool calls": self.tool_calls, "tokens": self.tokens, "seconds": self.seconds}
        return {unit: limit for unit, limit in limits.items() if limit is not None}


def _keep_first_matches(actions: list[ObservedAction]) -> list[ObservedAction]:
    """Return a copy of `actions` in which each step matches nothing after its first call that was not refused."""
    completed_steps: set[int] = set()
    filtered_actions = []
    for action in actions:
        step_matches = list(action.step_matches)
        for step_index, is_match in enumerate(action.step_matches):
            if step_index in completed_steps:
                step_matches[step_index] = False
            elif is_match and not action.is_refused:
                completed_steps.add(step_index)
        filtered_actions.append(replace(action, step_matches=tuple(step_matches)))
    return filtered_actions


def _describe_call(call: ToolCall) -> str:
    return f"{call.name} {get_shell_command(call) or call.input}"
