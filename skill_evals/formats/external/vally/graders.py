"""Translation of Vally's graders to checks."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, override

from msgspec import Meta, Struct

from skill_evals.checks.base import Check, NonEmptyText, NonNegativeInt
from skill_evals.formats.common.leftovers import ExternalRecord
from skill_evals.formats.external.copilot_tools import translate_copilot_tool_pattern
from skill_evals.formats.external.regex_dialects import build_all_of_pattern, translate_javascript_regex
from skill_evals.formats.external.translation import (
    NON_EMPTY_REPLY_SPEC,
    ExternalGrader,
    GraderContext,
    PredicateSpec,
    UntranslatableGraderError,
    build_checks_from_specs,
    build_contains_spec,
    build_fallback_judge_spec,
    build_judge_spec,
    build_regex_spec,
    translate_grader,
)
from skill_evals.formats.external.vally.durations import VallyDuration, parse_vally_duration
from skill_evals.formats.external.vally.file_checks import allow_missing_file

_DEFAULT_RUBRIC = "The agent did what it was asked, correctly and completely."


class _VallyGraderEntry(ExternalRecord, frozen=True):
    unapplied_keys = ("weight",)

    type: NonEmptyText
    name: str = ""
    turn: NonNegativeInt | None = None
    scope: Any = None
    config: dict[str, Any] = {}  # noqa: RUF012


class _VallyNegatableGrader(ExternalGrader, frozen=True, kw_only=True):
    negate: bool = False


class _VallyTextGrader(_VallyNegatableGrader, frozen=True, kw_only=True):
    text_scope: ClassVar[str] = "last_message"


class _VallyOutputContainsGrader(_VallyTextGrader, frozen=True, kw_only=True):
    substring: NonEmptyText
    case_sensitive: bool = False

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        spec = build_contains_spec(self.substring, ignore_case=not self.case_sensitive, negate=self.negate)
        yield spec | {"scope": self.text_scope}


class _VallyOutputMatchesGrader(_VallyTextGrader, frozen=True, kw_only=True):
    pattern: NonEmptyText

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield build_regex_spec(translate_javascript_regex(self.pattern), negate=self.negate) | {
            "scope": self.text_scope
        }


class _VallyTranscriptContainsGrader(_VallyOutputContainsGrader, frozen=True, kw_only=True):
    text_scope = "all_messages"


class _VallyTranscriptMatchesGrader(_VallyOutputMatchesGrader, frozen=True, kw_only=True):
    text_scope = "all_messages"


class _VallyFileExistsGrader(_VallyNegatableGrader, frozen=True, kw_only=True):
    path: NonEmptyText

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield {"type": "file_exists", "path": self.path, "negate": self.negate, "file_scope": "all"}


class _VallyFileContainsGrader(_VallyFileExistsGrader, frozen=True, kw_only=True):
    value: NonEmptyText

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield build_contains_spec(self.value, ignore_case=False, negate=self.negate) | {
            "file": self.path,
            "file_scope": "all",
        }


class _VallyFileMatchesGrader(_VallyFileExistsGrader, frozen=True, kw_only=True):
    pattern: NonEmptyText

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield build_regex_spec(translate_javascript_regex(self.pattern), negate=self.negate) | {
            "file": self.path,
            "file_scope": "all",
        }


class _VallyDiffEmptyGrader(ExternalGrader, frozen=True, kw_only=True):
    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield {"type": "files_changed", "only": []}


class _VallyCompletedGrader(ExternalGrader, frozen=True, kw_only=True):
    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield NON_EMPTY_REPLY_SPEC


class VallySkillInvocationGrader(ExternalGrader, frozen=True, kw_only=True):
    """The `skill-invocation` grader, which also implements the constraints on skills."""

    required: tuple[NonEmptyText, ...] = ()
    disallowed: tuple[NonEmptyText, ...] = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for skill_name in self.required:
            yield context.build_skill_used_spec(skill_name)
        for skill_name in self.disallowed:
            yield context.build_skill_used_spec(skill_name, negate=True)


class _VallyToolCallSpec(Struct, frozen=True):
    name: NonEmptyText
    command: str = ""
    path: str = ""
    args: dict[str, str] = {}
    pattern: str = ""
    min_count: NonNegativeInt | None = None

    def to_tool_call_step(self, context: GraderContext) -> PredicateSpec:
        """Return the operands with which a `tool_called` check selects this call."""
        tool_name = translate_copilot_tool_pattern(context, translate_javascript_regex(self.name))
        declared_patterns = {"command": self.command, "path": self.path} | self.args
        argument_patterns = {}
        for argument_name, pattern in declared_patterns.items():
            if pattern:
                argument_patterns[argument_name] = translate_javascript_regex(pattern)
        operands = {
            "name": tool_name,
            "arguments": argument_patterns,
            "input": translate_javascript_regex(self.pattern),
        }
        return {key: value for key, value in operands.items() if value}


class VallyToolCallsGrader(ExternalGrader, frozen=True, kw_only=True):
    """The `tool-calls` grader, which also implements the constraints on tools."""

    required: tuple[Any, ...] = ()
    disallowed: tuple[Any, ...] = ()
    sequence: tuple[Any, ...] = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for entry in self.required:
            yield _translate_tool_call(context, "required", entry)
        for entry in self.disallowed:
            yield _translate_tool_call(context, "disallowed", entry)
        if self.sequence:
            steps = [_read_tool_call(context, entry).to_tool_call_step(context) for entry in self.sequence]
            yield {"type": "tool_called", "in_order": steps}


class _VallyRunCommandGrader(ExternalGrader, frozen=True, kw_only=True):
    unapplied_keys = ("timeout",)

    command: NonEmptyText
    args: tuple[str, ...] | None = None
    expected_exit_code: Annotated[int, Meta(ge=0, le=255)] = 0
    stdout_contains: str = ""
    stdout_matches: str = ""
    sub_path: str = ""
    env: dict[str, str] = {}  # noqa: RUF012

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield {
            "type": "command",
            "run": self._build_script(),
            "exit": self.expected_exit_code,
            "pattern": self._build_stdout_pattern(),
            "files": context.grading_files,
        }

    def _build_script(self) -> str:
        lines = []
        if self.stdout_contains or self.stdout_matches:
            lines.append("exec 2>/dev/null")  # The pattern of a `command` check would also search stderr.
        for name, value in self.env.items():
            assignment = shlex.quote(f"{name}={value}")
            lines.append(f"export {assignment}")
        if self.sub_path:
            working_directory = shlex.quote(posixpath.join(".", self.sub_path))
            lines.append(f"cd {working_directory} || exit 127")
        if self.args is None:
            lines.append(self.command)
        else:
            lines.append(shlex.join([self.command, *self.args]))
        return "\n".join(lines)

    def _build_stdout_pattern(self) -> str | None:
        substring_pattern = re.escape(self.stdout_contains)
        regex_pattern = translate_javascript_regex(self.stdout_matches)
        if substring_pattern and regex_pattern:
            return build_all_of_pattern([substring_pattern, regex_pattern])
        return substring_pattern or regex_pattern or None


class _VallyPromptGrader(ExternalGrader, frozen=True, kw_only=True):
    """Judges only the grader's `prompt`, since each item of the stimulus's rubric is a separate check."""

    unapplied_keys = ("scoring", "threshold", "model", "models", "aggregation", "reasoning_effort", "evidence")

    prompt: str = ""

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        if self.prompt:
            yield build_judge_spec(f"The run passes by these instructions: {self.prompt}")
        else:
            yield build_judge_spec(_DEFAULT_RUBRIC)


class _VallyWallTimeGrader(ExternalGrader, frozen=True, kw_only=True):
    max: VallyDuration

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        max_seconds = parse_vally_duration(context.document, (*context.key_path, "max"), self.max)
        yield {"type": "budget", "seconds": max_seconds}


class _VallyToolCallCountGrader(ExternalGrader, frozen=True, kw_only=True):
    max: NonNegativeInt
    tools: tuple[NonEmptyText, ...] = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        if not self.tools:
            yield {"type": "budget", "tool_calls": self.max}
            return
        tool_patterns = map(translate_javascript_regex, self.tools)
        tool_names = [translate_copilot_tool_pattern(context, pattern) for pattern in tool_patterns]
        yield {"type": "tool_called", "name": "|".join(tool_names), "max": self.max}


class _VallyTokenBudgetGrader(ExternalGrader, frozen=True, kw_only=True):
    max: NonNegativeInt

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield {"type": "budget", "tokens": self.max}


_NEGATABLE_GRADER_CLASSES: frozendict[str, type[ExternalGrader]] = frozendict(
    {
        "output-contains": _VallyOutputContainsGrader,
        "output-matches": _VallyOutputMatchesGrader,
        "transcript-contains": _VallyTranscriptContainsGrader,
        "transcript-matches": _VallyTranscriptMatchesGrader,
        "file-exists": _VallyFileExistsGrader,
        "file-contains": _VallyFileContainsGrader,
        "file-matches": _VallyFileMatchesGrader,
    }
)
_NEGATED_GRADER_CLASSES = frozendict(
    {name.replace("-", "-not-"): grader_class for name, grader_class in _NEGATABLE_GRADER_CLASSES.items()}
)
_GRADER_CLASSES: frozendict[str, type[ExternalGrader]] = frozendict(
    {
        **_NEGATABLE_GRADER_CLASSES,
        **_NEGATED_GRADER_CLASSES,
        "diff-empty": _VallyDiffEmptyGrader,
        "completed": _VallyCompletedGrader,
        "exit-success": _VallyCompletedGrader,
        "skill-invocation": VallySkillInvocationGrader,
        "tool-calls": VallyToolCallsGrader,
        "run-command": _VallyRunCommandGrader,
        "prompt": _VallyPromptGrader,
        "panel": _VallyPromptGrader,
        "wall-time": _VallyWallTimeGrader,
        "tool-call-count": _VallyToolCallCountGrader,
        "token-budget": _VallyTokenBudgetGrader,
    }
)


def read_vally_grader(context: GraderContext, entry: Any, *, has_rubric: bool) -> Iterator[Check]:
    """Return the checks of the grader `entry`.

    If the stimulus `has_rubric`, a `prompt` grader without a prompt adds no check. A grader with a `scope` is left
    to a reviewer.
    """
    grader = context.leftover_tracker.read_record(context.document, context.key_path, entry, _VallyGraderEntry)
    options = grader.config
    if grader.type in _NEGATED_GRADER_CLASSES:
        options = {"negate": True} | options
    if grader.scope:
        specs = [build_fallback_judge_spec(grader.type, entry)]
    else:
        specs = translate_grader(context.with_child_keys("config"), grader.type, options, _GRADER_CLASSES)
    if has_rubric and specs == [build_judge_spec(_DEFAULT_RUBRIC)]:
        return iter(())
    # Vally numbers turns from 0, and checks number them from 1.
    turn = None if grader.turn is None else grader.turn + 1
    checks = build_checks_from_specs(context, grader.name or grader.type, specs, turn)
    return map(allow_missing_file, checks)


def _read_tool_call(context: GraderContext, entry: Any) -> _VallyToolCallSpec:
    options = entry if isinstance(entry, dict) else {"name": entry}
    return context.read_options(options, _VallyToolCallSpec)


def _translate_tool_call(context: GraderContext, list_key: str, entry: Any) -> PredicateSpec:
    """Translate `entry` of the list `list_key` of a `tool-calls` grader, or leave that one entry to a reviewer."""
    try:
        call = _read_tool_call(context, entry)
        step = call.to_tool_call_step(context)
    except UntranslatableGraderError:
        return build_fallback_judge_spec("tool-calls", {list_key: [entry]})
    return {"type": "tool_called", "min": call.min_count, "negate": list_key == "disallowed"} | step
