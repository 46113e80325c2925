"""Translation of other tools' graders to checks. A grader without an equivalent predicate is left to a reviewer.

Check names and rubrics, here and in each tool's graders, are part of a case's digest. To reword one changes the digest.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import replace

from skill_evals.checks.base import Check
from skill_evals.checks.registry import get_predicate_types
from skill_evals.errors import CheckError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.checks import read_predicate
from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker, read_non_null_members
from skill_evals.formats.common.suite_file import create_missing_skill_error
from skill_evals.formats.external.records import list_record_keys
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import FakeTool
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.project.yaml_parser import coerce_scalars_to_json
from skill_evals.text import patterns
from skill_evals.text.formatting import format_value

PredicateSpec = dict[str, Any]
"""A predicate in the syntax of a cases.yaml."""
FakeToolsByServer = dict[str, dict[str, FakeTool]]

NON_EMPTY_REPLY_SPEC: PredicateSpec = {"type": "non_empty"}


class UntranslatableGraderError(Exception):
    """The grader is valid, but no predicate is equivalent to it."""


class GraderContext(Struct, frozen=True):
    """The location of a grader, and the skills and tools that its case provides to the agent."""

    load_context: LoadContext
    document: Document
    key_path: KeyPath = ()
    skills: tuple[Target, ...] = ()
    mcp_servers: FakeToolsByServer = {}
    plugin_names: tuple[str, ...] = ()
    """The names that can prefix the name of a skill or of a server."""
    grading_files: dict[str, str] = {}
    """The files that are written to the workspace before a grader's command runs."""
    leftover_tracker: LeftoverTracker = field(default_factory=LeftoverTracker)
    """The tracker of the grader's case."""

    def with_child_keys(self, *keys: str | int) -> Self:
        """Return a copy whose key path is extended by `keys`."""
        return replace(self, key_path=(*self.key_path, *keys))

    def read_options[R: Struct](self, options: dict[str, Any], record_type: type[R]) -> R:
        """Convert `options` to `record_type`, and record those that it declares as unapplied.

        Raise UntranslatableGraderError for an unknown option, since it could change the meaning of the grader.
        """
        unapplied_keys = record_type.unapplied_keys if issubclass(record_type, ExternalRecord) else ()
        if not options.keys() <= {*list_record_keys(record_type), *unapplied_keys}:
            raise UntranslatableGraderError
        for key in options.keys() & set(unapplied_keys):
            self.leftover_tracker.add_unapplied_setting(f"grader {key}")
        return self.document.convert_value(options, self.key_path, record_type)

    def build_skill_used_spec(self, skill_name: str, *, negate: bool = False) -> PredicateSpec:
        """Return a `skill_used` predicate for `skill_name`.

        Raise InputError if the skill is expected to be used but is neither in the case nor in the project.
        """
        if not negate and all(skill.name != skill_name for skill in self.skills):
            target_loader = self.load_context.target_loader
            skill_directory = target_loader.find_skill_by_name(skill_name, self.document.file)
            if skill_directory is None:
                raise create_missing_skill_error(target_loader, self.document, self.key_path, skill_name)
            skill_name = target_loader.load_target(skill_directory).name
        return {"type": "skill_used", "name": skill_name, "negate": negate}


class ExternalGrader(ExternalRecord, frozen=True, kw_only=True):
    """The options of one type of grader. The fields of a subclass are named after the other tool's keys."""

    def to_predicate_specs(self, context: GraderContext) -> Iterable[PredicateSpec]:
        """Return the predicates that together equal this grader, or raise UntranslatableGraderError."""
        raise NotImplementedError


def build_judge_spec(rubric: str) -> PredicateSpec:
    """Return a `judge` predicate for `rubric`."""
    return {"type": "judge", "rubric": rubric}


def build_fallback_judge_spec(grader_type: str, options: Any) -> PredicateSpec:
    """Return a `judge` predicate that presents the `options` of an untranslatable grader to a reviewer."""
    options_json = json.dumps(coerce_scalars_to_json(options), ensure_ascii=False)
    return build_judge_spec(
        f"The run meets another tool's {grader_type} grader, which was not run. "
        f"It is unknown unless the evidence and these options settle it: {options_json}"
    )


def build_contains_spec(substring: str, *, ignore_case: bool, negate: bool = False) -> PredicateSpec:
    """Return a `contains` predicate for `substring`."""
    flags = "i" if ignore_case else ""
    return {"type": "contains", "substring": substring, "flags": flags, "negate": negate}


def build_regex_spec(pattern: str, *, negate: bool = False) -> PredicateSpec:
    """Return a `regex` predicate for `pattern`."""
    return {"type": "regex", "pattern": pattern, "negate": negate}


def translate_grader(
    context: GraderContext, grader_type: str, options: Any, grader_classes: Mapping[str, type[ExternalGrader]]
) -> list[PredicateSpec]:
    """Return the predicates for a grader of `grader_type` with `options`.

    A grader that is untranslatable, or whose type is not in `grader_classes`, becomes one `judge` predicate. Raise
    InputError if the options are invalid or produce no predicate.
    """
    members = read_non_null_members(context.document, context.key_path, options)
    if grader_type not in grader_classes:
        return [build_fallback_judge_spec(grader_type, members)]
    try:
        grader = context.read_options(members, grader_classes[grader_type])
        specs = list(grader.to_predicate_specs(context))
    except UntranslatableGraderError:
        return [build_fallback_judge_spec(grader_type, members)]
    if not specs:
        message = f"this {grader_type} grader checks nothing"
        raise context.document.create_error("schema", context.key_path, message, "Set at least one option")
    return specs


def build_checks_from_specs(
    context: GraderContext, name: str, specs: Iterable[PredicateSpec], turn: int | None = None
) -> Iterator[Check]:
    """Yield a check called `name` for each of `specs`, whose operands are omitted where they are None.

    If `turn` is set, the checks apply to that turn, and a predicate without a `turn` operand is left to a reviewer.
    """
    for spec in specs:
        operands = {key: value for key, value in spec.items() if value is not None}
        if turn is not None:
            predicate_type = get_predicate_types()[spec["type"]]
            if "turn" not in predicate_type.get_operands():
                operands = build_fallback_judge_spec(name, operands)
            operands["turn"] = turn
        yield read_predicate(context.document, context.key_path, name, operands)


def find_matching_names(context: GraderContext, pattern: str, names_by_text: Mapping[str, str]) -> list[str]:
    """Return the distinct values of `names_by_text` whose keys contain a match of `pattern`.

    Raise InputError if `pattern` is invalid or the search fails.
    """
    names = []
    try:
        for text, name in names_by_text.items():
            if patterns.search_pattern(pattern, text):
                names.append(name)
    except (ValueError, CheckError) as error:
        message = f"bad pattern {format_value(pattern)}: {error}"
        raise context.document.create_error("bad-pattern", context.key_path, message) from None
    return list(dict.fromkeys(names))
