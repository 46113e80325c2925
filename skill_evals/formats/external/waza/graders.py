"""Translation of waza's graders, and of a task's `expected`, to checks."""

import re
from collections.abc import Iterator
from typing import Any, Literal, override

from msgspec import Struct

from skill_evals.checks.base import Check, NonEmptyText
from skill_evals.formats.common.input_files import resolve_declared_path
from skill_evals.formats.common.leftovers import read_non_null_members
from skill_evals.formats.common.specs import NonEmptyStrings, StrictSpec
from skill_evals.formats.common.suite_file import load_referenced_target
from skill_evals.formats.external.records import list_record_keys
from skill_evals.formats.external.regex_dialects import translate_go_regex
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
from skill_evals.formats.external.waza.code_assertions import translate_code_assertion
from skill_evals.formats.external.waza.programs import translate_program_grader
from skill_evals.formats.external.waza.tool_graders import (
    MatchingMode,
    WazaActionSequenceGrader,
    WazaBehaviorGrader,
    WazaToolCallsGrader,
    WazaToolConstraintGrader,
)
from skill_evals.formats.external.waza.turns import bind_spec_to_turns
from skill_evals.project.documents import Document
from skill_evals.project.yaml_parser import coerce_scalars_to_json
from skill_evals.text.paths import get_parent_path, join_path


class _WazaGraderHeader(Struct, frozen=True):
    type: NonEmptyText = "code"
    name: str = ""
    config: dict[str, Any] = {}


class _WazaTextGrader(ExternalGrader, frozen=True, kw_only=True):
    contains: NonEmptyStrings = ()
    not_contains: NonEmptyStrings = ()
    contains_cs: NonEmptyStrings = ()
    not_contains_cs: NonEmptyStrings = ()
    regex_match: NonEmptyStrings = ()
    regex_not_match: NonEmptyStrings = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for phrase in self.contains:
            yield build_contains_spec(phrase, ignore_case=True)
        for phrase in self.not_contains:
            yield build_contains_spec(phrase, ignore_case=True, negate=True)
        for phrase in self.contains_cs:
            yield build_contains_spec(phrase, ignore_case=False)
        for phrase in self.not_contains_cs:
            yield build_contains_spec(phrase, ignore_case=False, negate=True)
        regex_grader = _WazaRegexGrader(must_match=self.regex_match, must_not_match=self.regex_not_match)
        yield from regex_grader.to_predicate_specs(context)


class _WazaRegexGrader(ExternalGrader, frozen=True, kw_only=True, forbid_unknown_fields=True):
    must_match: NonEmptyStrings = ()
    must_not_match: NonEmptyStrings = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for pattern in self.must_match:
            yield build_regex_spec(translate_go_regex(pattern))
        for pattern in self.must_not_match:
            yield build_regex_spec(translate_go_regex(pattern), negate=True)


class _WazaKeywordGrader(ExternalGrader, frozen=True, kw_only=True):
    must_contain: NonEmptyStrings = ()
    must_not_contain: NonEmptyStrings = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        text_grader = _WazaTextGrader(contains=self.must_contain, not_contains=self.must_not_contain)
        return text_grader.to_predicate_specs(context)


class _WazaCodeGrader(ExternalGrader, frozen=True, kw_only=True):
    assertions: NonEmptyStrings = ()
    language: Literal["python", "javascript"] = "python"

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for expression in self.assertions:
            try:
                yield from translate_code_assertion(expression, self.language)
            except UntranslatableGraderError:
                options = {"language": self.language, "assertion": expression, "output": "the reply"}
                yield build_fallback_judge_spec("code", options)


class _WazaFileContentGrader(_WazaRegexGrader, frozen=True, kw_only=True):
    path: NonEmptyText


class _WazaFileGrader(ExternalGrader, frozen=True, kw_only=True):
    must_exist: NonEmptyStrings = ()
    must_not_exist: NonEmptyStrings = ()
    content_patterns: tuple[_WazaFileContentGrader, ...] = ()

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for path in self.must_exist:
            yield {"type": "file_exists", "path": path}
        for path in self.must_not_exist:
            yield {"type": "file_exists", "path": path, "negate": True}
        for content_grader in self.content_patterns:
            for spec in content_grader.to_predicate_specs(context):
                yield spec | {"file": content_grader.path}


class _WazaExpectedFileSpec(StrictSpec, frozen=True, kw_only=True):
    path: NonEmptyText
    snapshot: str = ""
    contains: NonEmptyStrings = ()


class _WazaDiffGrader(ExternalGrader, frozen=True, kw_only=True):
    expected_files: tuple[_WazaExpectedFileSpec, ...] = ()
    context_dir: str = "fixtures"
    update_snapshots: Literal[False] = False

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for file in self.expected_files:
            if file.snapshot:
                snapshot_text = self._read_snapshot(context, file.snapshot)
                yield build_regex_spec(rf"\A{re.escape(snapshot_text)}\Z") | {"file": file.path}
            for fragment in file.contains:
                substring = fragment[1:] if fragment.startswith(("+", "-")) else fragment
                is_forbidden = fragment.startswith("-")
                yield build_contains_spec(substring, ignore_case=False, negate=is_forbidden) | {"file": file.path}
            if not (file.snapshot or file.contains):
                yield {"type": "file_exists", "path": file.path}

    def _read_snapshot(self, context: GraderContext, declared_path: str) -> str:
        document = context.document
        path = find_snapshot_file(document, self.context_dir, declared_path)
        if path is None:
            path = resolve_declared_path(document, context.key_path, declared_path)
        return document.project.read_text(path)


class _WazaSkillInvocationGrader(ExternalGrader, frozen=True, kw_only=True):
    required_skills: NonEmptyStrings = ()
    forbidden_skills: NonEmptyStrings = ()
    mode: MatchingMode = "any_order"
    allow_extra: bool = True

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        for skill_name in dict.fromkeys(self.required_skills):
            yield context.build_skill_used_spec(skill_name)
        for skill_name in self.forbidden_skills:
            yield context.build_skill_used_spec(skill_name, negate=True)
        if self.required_skills and (self.mode == "exact_match" or not self.allow_extra):
            for skill in context.skills:
                if skill.name not in self.required_skills:
                    yield context.build_skill_used_spec(skill.name, negate=True)
        if len(self.required_skills) > 1 and not self.mode.startswith("any_order"):
            yield build_judge_spec(f"The agent used these skills in this order: {', '.join(self.required_skills)}.")


class _WazaTriggerGrader(ExternalGrader, frozen=True, kw_only=True):
    """Checks whether the agent used the skill. waza instead compares the words of the prompt and of the skill."""

    skill_path: NonEmptyText
    mode: Literal["positive", "negative"]
    threshold: Any = None

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        key_path = (*context.key_path, "skill_path")
        skill = load_referenced_target(context.load_context, context.document, key_path, self.skill_path)
        yield context.build_skill_used_spec(skill.name, negate=self.mode == "negative")


class _WazaPromptGrader(ExternalGrader, frozen=True, kw_only=True):
    prompt: str = ""
    rubric: str = ""
    model: Any = None
    continue_session: Any = None
    mode: Literal["independent", "pairwise"] = "independent"

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        if self.mode == "pairwise":
            raise UntranslatableGraderError
        if self.rubric and " " not in self.rubric:
            raise UntranslatableGraderError  # This is the name or the path of a rubric, not its text.
        instructions = "\n".join(filter(None, [self.prompt, self.rubric]))
        if instructions:
            yield build_judge_spec(
                f"The run passes by these instructions, written for a grader with other tools: {instructions}"
            )


class _WazaJsonSchemaGrader(ExternalGrader, frozen=True, kw_only=True):
    schema: dict[str, Any] | None = None
    schema_file: str = ""

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        if self.schema is not None:
            yield {"type": "json_schema", "schema": coerce_scalars_to_json(self.schema)}
        elif self.schema_file:
            schema_path = resolve_declared_path(context.document, context.key_path, self.schema_file)
            schema_document = Document(context.load_context.project, schema_path, infer_types=True)
            yield {"type": "json_schema", "schema": coerce_scalars_to_json(schema_document.data)}


class _WazaProgramGrader(ExternalGrader, frozen=True, kw_only=True):
    command: NonEmptyText
    args: tuple[str, ...] = ()
    timeout: Any = None

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        yield translate_program_grader(context.document, [self.command, *self.args])


class _WazaExpectedGrader(ExternalGrader, frozen=True, kw_only=True):
    output_contains: NonEmptyStrings = ()
    output_not_contains: NonEmptyStrings = ()
    output_contains_any: NonEmptyStrings = ()
    should_trigger: bool | None = None
    outcomes: tuple[Any, ...] = ()
    behavior: Any = None

    @override
    def to_predicate_specs(self, context: GraderContext) -> Iterator[PredicateSpec]:
        text_grader = _WazaTextGrader(contains=self.output_contains, not_contains=self.output_not_contains)
        yield from text_grader.to_predicate_specs(context)
        if self.output_contains_any:
            yield {"type": "contains_any", "substrings": self.output_contains_any, "flags": "i"}
        if self.should_trigger is not None:
            yield {"type": "skill_used", "negate": not self.should_trigger}
        for outcome in self.outcomes:
            if outcome == {"type": "task_completed"}:
                yield NON_EMPTY_REPLY_SPEC
            else:
                yield build_fallback_judge_spec("outcome", outcome)
        if self.behavior:
            yield from translate_grader(context, "behavior", self.behavior, _GRADER_CLASSES)


_GRADER_CLASSES: frozendict[str, type[ExternalGrader]] = frozendict(
    text=_WazaTextGrader,
    regex=_WazaRegexGrader,
    keyword=_WazaKeywordGrader,
    code=_WazaCodeGrader,
    file=_WazaFileGrader,
    diff=_WazaDiffGrader,
    behavior=WazaBehaviorGrader,
    action_sequence=WazaActionSequenceGrader,
    skill_invocation=_WazaSkillInvocationGrader,
    tool_constraint=WazaToolConstraintGrader,
    tool_calls=WazaToolCallsGrader,
    trigger=_WazaTriggerGrader,
    prompt=_WazaPromptGrader,
    json_schema=_WazaJsonSchemaGrader,
    program=_WazaProgramGrader,
)
_NON_OPTION_KEYS = (*list_record_keys(_WazaGraderHeader), "weight", "description", "model")
_UNAPPLIED_OPTION_KEYS = ("weight", "model", "threshold", "timeout", "continue_session", "max_iterations")


def read_waza_graders(context: GraderContext, entries: tuple[Any, ...], turn: int, turn_count: int) -> Iterator[Check]:
    """Yield the checks of the graders `entries`, which apply after `turn` of `turn_count` turns.

    A grader's options can be in its `config` or at the same level.
    """
    for index, entry in enumerate(entries):
        grader_context = context.with_child_keys("graders", index)
        members = read_non_null_members(context.document, grader_context.key_path, entry)
        header = context.document.convert_value(members, grader_context.key_path, _WazaGraderHeader)
        inline_options = {key: value for key, value in members.items() if key not in _NON_OPTION_KEYS}
        specs = translate_grader(grader_context, header.type, inline_options | header.config, _GRADER_CLASSES)
        yield from _build_checks(grader_context, header.name or header.type, specs, turn, turn_count)


def read_waza_expected_checks(context: GraderContext, expected: Any, turn_count: int) -> Iterator[Check]:
    """Yield the checks of the `expected` of a task with `turn_count` turns.

    Each key is translated separately, so that a key that needs a reviewer does not affect the other keys.
    """
    expected_context = context.with_child_keys("expected")
    for key, value in read_non_null_members(context.document, expected_context.key_path, expected).items():
        is_unapplied = key == "behavior" and isinstance(value, dict) and value.keys() == {"max_iterations"}
        if value not in ([], {}) and not is_unapplied:
            specs = translate_grader(expected_context, "expected", {key: value}, {"expected": _WazaExpectedGrader})
            yield from _build_checks(expected_context, key, specs, turn_count, turn_count)


def iter_unapplied_grader_settings(entries: list[Any], expected: Any) -> Iterator[str]:
    """Yield the name of each unapplied limit or score option of the graders `entries` and of `expected`."""
    option_mappings = entries + [entry.get("config") for entry in entries if isinstance(entry, dict)]
    if isinstance(expected, dict):
        option_mappings.append(expected.get("behavior"))
    for options in option_mappings:
        if isinstance(options, dict):
            yield from (f"graders.{key}" for key in _UNAPPLIED_OPTION_KEYS if key in options)


def find_snapshot_file(document: Document, context_directory: str, declared_path: str) -> str | None:
    """Return the project path of `declared_path`, searched with the prefix `context_directory` first, or None."""
    for candidate in (join_path(context_directory, declared_path), declared_path):
        path = document.project.find_path(candidate, get_parent_path(document.file))
        if path:
            return path
    return None


def _build_checks(
    context: GraderContext, name: str, specs: list[PredicateSpec], turn: int, turn_count: int
) -> Iterator[Check]:
    """Yield the checks called `name` that evaluate `specs` after `turn` of `turn_count` turns."""
    for spec in specs:
        for bound_spec, turn_operand in bind_spec_to_turns(spec, turn, turn_count):
            yield from build_checks_from_specs(context, name, [bound_spec], turn_operand)
