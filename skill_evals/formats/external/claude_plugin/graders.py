"""Translation of the graders of `claude plugin eval` to checks."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, override

from msgspec import Meta, Struct

from skill_evals.checks.base import Check, NonEmptyText, NonNegativeInt
from skill_evals.formats.common.input_files import resolve_declared_path
from skill_evals.formats.common.leftovers import read_non_null_members
from skill_evals.formats.common.specs import StrictSpec
from skill_evals.formats.external.case_assembly import create_unmocked_server_error
from skill_evals.formats.external.regex_dialects import build_min_count_pattern, translate_javascript_regex
from skill_evals.formats.external.translation import (
    ExternalGrader,
    GraderContext,
    PredicateSpec,
    UntranslatableGraderError,
    build_checks_from_specs,
    build_judge_spec,
    build_regex_spec,
    find_matching_names,
    translate_grader,
)

# The keys that identify a grader or control its scoring. All other keys are its options.
_METADATA_KEYS = ("type", "name", "weight", "arm", "description")
# The option that the body of a grader's Markdown file supplies, by grader type.
_BODY_OPTION_NAMES = frozendict(regex="pattern", llm="criteria", baseline="criteria")
_FOCUS_DESCRIPTIONS = frozendict(
    last_message="the agent's last message",
    trace="all that the agent said and did",
    files="the names of the files that the agent made",
    mock_calls="the agent's calls of MCP tools",
)


class _ClaudePluginGraderHeader(Struct, frozen=True):
    type: NonEmptyText
    name: str = ""


class _ClaudePluginFileSubject(StrictSpec, frozen=True, kw_only=True):
    source: Literal["file"]
    path: NonEmptyText


_GraderSubject = Literal["last_message", "trace", "files", "mock_calls"] | _ClaudePluginFileSubject


class _ClaudePluginRegexGrader(ExternalGrader, frozen=True, kw_only=True):
    pattern: NonEmptyText
    flags: Annotated[str, Meta(pattern="^[dgimsuvy]*$")] = ""
    target: _GraderSubject = "last_message"
    match: Annotated[str, Meta(pattern=r"^(contains|not_contains|count:\d{1,4})$")] = "contains"

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        subject_operands = {}
        if isinstance(self.target, _ClaudePluginFileSubject):
            subject_operands["file"] = self.target.path
        elif self.target == "last_message":
            subject_operands["scope"] = "last_message"
        else:
            raise UntranslatableGraderError
        pattern = translate_javascript_regex(self.pattern, self.flags)
        if not self.match.startswith("count:"):
            yield build_regex_spec(pattern, negate=self.match == "not_contains") | subject_operands
            return
        expected_count = int(self.match.removeprefix("count:"))
        if expected_count:
            yield build_regex_spec(build_min_count_pattern(pattern, expected_count)) | subject_operands
        yield build_regex_spec(build_min_count_pattern(pattern, expected_count + 1), negate=True) | subject_operands


class _ClaudePluginToolCallSpec(StrictSpec, frozen=True, kw_only=True):
    tool: NonEmptyText
    input_match: str = ""

    def to_tool_call_step(self, context: GraderContext) -> PredicateSpec:
        """Return the operands with which a `tool_called` check selects this call."""
        if self.tool == "Skill" and self.input_match:
            alternatives = "|".join(map(re.escape, self.find_matching_skills(context)))
            return {"name": "Skill", "pattern": rf"\A(?:[\w-]+:)?(?:{alternatives})\Z"}
        step = {"name": translate_claude_tool_name(context, self.tool)}
        if self.input_match:
            step["input"] = translate_javascript_regex(self.input_match)
        return step

    def find_matching_skills(self, context: GraderContext) -> list[str]:
        """Return the names of the skills that Claude would call with an input that matches `input_match`.

        The pattern is resolved to names because each other CLI encodes that call differently. Report a problem and
        raise UntranslatableGraderError if no skill matches.
        """
        prefixes = ["", *(f"{plugin_name}:" for plugin_name in context.plugin_names)]
        names_by_input = {}
        for skill in context.skills:
            for prefix in prefixes:
                tool_input = json.dumps({"skill": prefix + skill.name}, ensure_ascii=False, separators=(",", ":"))
                names_by_input[tool_input] = skill.name
        skill_names = find_matching_names(context, translate_javascript_regex(self.input_match), names_by_input)
        if skill_names:
            return skill_names
        # The message omits the pattern, so that `check` groups all such warnings into one finding.
        message = "input_match matches no skill of the plugin by name alone, so this grader needs a reviewer"
        context.document.report_problem("no-target", context.key_path, message, "Check the skill's name")
        raise UntranslatableGraderError


class _ClaudePluginToolUsedGrader(ExternalGrader, frozen=True, kw_only=True):
    tool: NonEmptyText
    input_match: str = ""
    min: NonNegativeInt | None = None
    max: NonNegativeInt | None = None

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        call = _ClaudePluginToolCallSpec(tool=self.tool, input_match=self.input_match)
        min_count = self.min
        if min_count is None:
            min_count = 0 if self.max == 0 else 1
        is_required = min_count == 1 and self.max is None
        is_forbidden = min_count == 0 and self.max == 0
        if self.tool != "Skill" or not (is_required or is_forbidden):
            yield {"type": "tool_called", "min": min_count, "max": self.max} | call.to_tool_call_step(context)
            return
        skill_names = call.find_matching_skills(context)
        if len(skill_names) == 1:
            yield {"type": "skill_used", "negate": is_forbidden, "name": skill_names[0]}
        else:
            yield {"type": "skill_used", "negate": is_forbidden, "any_of": skill_names}


class _ClaudePluginToolOrderGrader(ExternalGrader, frozen=True, kw_only=True):
    before: NonEmptyText | _ClaudePluginToolCallSpec
    after: NonEmptyText | _ClaudePluginToolCallSpec

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        steps = []
        for entry in (self.before, self.after):
            call = _ClaudePluginToolCallSpec(tool=entry) if isinstance(entry, str) else entry
            steps.append(call.to_tool_call_step(context))
        yield {"type": "tool_called", "in_order": steps, "first_calls": True}


class _ClaudePluginFileExistsGrader(ExternalGrader, frozen=True, kw_only=True):
    path: NonEmptyText
    exists: bool = True

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield {"type": "file_exists", "path": self.path, "negate": not self.exists, "file_scope": "written"}


class _ClaudePluginLlmGrader(ExternalGrader, frozen=True, kw_only=True):
    criteria: NonEmptyText
    focus: _GraderSubject = "last_message"

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        if isinstance(self.focus, _ClaudePluginFileSubject):
            yield build_judge_spec(f"It passes by these criteria: {self.criteria}") | {"file": self.focus.path}
        else:
            focus_description = _FOCUS_DESCRIPTIONS[self.focus]
            yield build_judge_spec(f"Going by {focus_description}, the run passes by these criteria: {self.criteria}")


class _ClaudePluginBaselineGrader(ExternalGrader, frozen=True, kw_only=True):
    baseline_file: NonEmptyText
    criteria: NonEmptyText

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        baseline_path = resolve_declared_path(context.document, context.key_path, self.baseline_file)
        baseline_text = context.load_context.project.read_text(baseline_path)
        yield build_judge_spec(
            f"The run is no worse than a stored one by these criteria: {self.criteria}\nStored:\n{baseline_text}"
        )


_GRADER_CLASSES: frozendict[str, type[ExternalGrader]] = frozendict(
    regex=_ClaudePluginRegexGrader,
    tool_used=_ClaudePluginToolUsedGrader,
    tool_order=_ClaudePluginToolOrderGrader,
    file_exists=_ClaudePluginFileExistsGrader,
    llm=_ClaudePluginLlmGrader,
    baseline=_ClaudePluginBaselineGrader,
)


def read_claude_plugin_grader(
    context: GraderContext, entry: Any, default_name: str = "", body: str = ""
) -> Iterator[Check]:
    """Return the checks of the grader `entry`.

    For a grader in a Markdown file, `default_name` is the stem of the file and `body` is the text after its front
    matter.
    """
    members = read_non_null_members(context.document, context.key_path, entry)
    header = context.document.convert_value(members, context.key_path, _ClaudePluginGraderHeader)
    options = {key: value for key, value in members.items() if key not in _METADATA_KEYS}
    for key in members.keys() & {"weight", "arm"}:
        context.leftover_tracker.add_unapplied_setting(f"grader {key}")
    if body and header.type in _BODY_OPTION_NAMES:
        options.setdefault(_BODY_OPTION_NAMES[header.type], body)
    elif body and header.type not in _GRADER_CLASSES:
        options.setdefault("body", body)
    specs = translate_grader(context, header.type, options, _GRADER_CLASSES)
    return build_checks_from_specs(context, header.name or default_name or header.type, specs)


def translate_claude_tool_name(context: GraderContext, name: str) -> str:
    """Return `SERVER/TOOL` if `name` is Claude's `mcp__plugin_PLUGIN_SERVER__TOOL`, and a built-in name unchanged.

    Raise InputError if the server is not mocked.
    """
    if not name.startswith("mcp__"):
        return name
    server_name, _, tool_name = name.removeprefix("mcp__").partition("__")
    for plugin_name in context.plugin_names:
        server_name = server_name.removeprefix(f"plugin_{plugin_name}_")
    if server_name not in context.mcp_servers:
        raise create_unmocked_server_error(context.document, context.key_path, server_name)
    return f"{server_name}/{tool_name}"
