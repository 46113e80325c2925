"""Proposes matchers for the prose that cases expect, and writes them into the case files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.authoring.fact_selection import (
    PinGroups,
    ReferenceTexts,
    SiblingAnswerIndex,
    build_group_pattern,
    choose_pin,
    find_shared_facts,
    to_reference_texts,
)
from skill_evals.authoring.source_edits import EditableCaseFile, MemberSpan, PinFileEdit, PinMatcher
from skill_evals.case import Case
from skill_evals.errors import UsageError
from skill_evals.formats.loader import load_project_cases
from skill_evals.lint.context import grade_synthetic_reply, is_draft_case
from skill_evals.lint.expectations import ExpectedLeaf, iter_case_leaves
from skill_evals.lint.instructions import CaseInstructions, SearchableText
from skill_evals.model.diagnostics import Problem
from skill_evals.model.results import Status
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.project.files import Project
from skill_evals.store.edits import write_file_atomically
from skill_evals.text.formatting import format_key_path, normalize_unicode
from skill_evals.text.paths import get_parent_path


class PinSkipReason(StrEnum):
    """The reason why a prose value is not pinned."""

    TOO_FEW_FACTS = "few-facts"
    MATCHES_SIBLING = "sibling-passes"
    STRUCTURED_VALUE = "structured"
    SHARED_VALUE = "shared"
    UNSUPPORTED_LAYOUT = "layout"


class PinDecision(Struct, frozen=True):
    """The decision for one prose value: either the `matcher` that pins it, or a `skip_reason`."""

    file: str
    field: str
    case_ids: tuple[str, ...] = msgspec.field(name="cases")
    matcher: PinMatcher | None = None
    skip_reason: PinSkipReason | None = msgspec.field(name="reason", default=None)


class PinReport(Struct, frozen=True):
    """The decisions for all selected cases, and the file edits that implement them."""

    root: str
    pinned: list[PinDecision]
    skipped: list[PinDecision] = msgspec.field(name="left")
    edits: list[PinFileEdit]
    load_errors: list[Problem] = msgspec.field(name="faults")
    """The errors of the cases that failed to load."""


class _ProseOccurrence(Struct, frozen=True):
    """The use of a prose value by one case."""

    case: Case
    leaf: ExpectedLeaf


class _SuiteProseIndex:
    """The prose that the cases of each suite expect, whether or not it is already pinned."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.get_searchable_text = cache(SearchableText)
        self._invalid_files = {case.origin.file for case in cases if case.fault}
        references_by_key = defaultdict(list)
        for case in cases:
            for leaf in iter_case_leaves(case):
                value = leaf.value.get("$like") if leaf.is_matcher else leaf.value
                if value and (reference := to_reference_texts(value)):
                    references_by_key[case.suite, leaf.answer_keys].append(reference)
        self._sibling_indexes = {key: SiblingAnswerIndex(references) for key, references in references_by_key.items()}

    def has_matching_sibling(
        self, pin: PinGroups, reference: ReferenceTexts, occurrences: Sequence[_ProseOccurrence]
    ) -> bool:
        """Return whether `pin` matches a value other than `reference` in the suite and field of any occurrence."""
        keys = {(occurrence.case.suite, occurrence.leaf.answer_keys) for occurrence in occurrences}
        return any(self._sibling_indexes[key].has_matching_sibling(pin, reference) for key in keys)

    def can_affect_invalid_case(self, occurrence: _ProseOccurrence) -> bool:
        """Return whether `occurrence` is a default in a file with an invalid case, whose prompt is unknown."""
        case_origin = occurrence.case.origin
        key_path_prefix = occurrence.leaf.origin.key_path[: len(case_origin.key_path)]
        is_default = key_path_prefix != case_origin.key_path
        return is_default and case_origin.file in self._invalid_files


def propose_pins(selection_result: SelectionResult) -> PinReport:
    """Find matchers for the prose of the cases in `selection_result`. No file is written and no agent is called."""
    project = selection_result.project
    cases = _load_cases_with_siblings(selection_result)
    prose_index = _SuiteProseIndex(cases)
    selected_ids = {case.id for case in selection_result.cases}
    decisions: list[PinDecision] = []
    edits: list[PinFileEdit] = []
    for path, occurrences in _group_occurrences_by_file(project, cases).items():
        if not _has_selected_case(occurrences, selected_ids):
            continue
        file = EditableCaseFile(project, path)
        file_decisions, edit = _propose_file_pins(file, occurrences, prose_index, selected_ids)
        decisions.extend(file_decisions)
        if edit:
            edits.append(edit)
    load_errors = [case.fault for case in selection_result.cases if case.fault]
    return PinReport(
        root=project.root,
        pinned=[decision for decision in decisions if decision.matcher],
        skipped=[decision for decision in decisions if not decision.matcher],
        edits=edits,
        load_errors=list(dict.fromkeys(load_errors)),
    )


def write_pins(report: PinReport) -> None:
    """Apply the edits of `report`, replacing each file atomically.

    Raise UsageError, and write nothing, if any file has changed since the pins were proposed.
    """
    for edit in report.edits:
        if Path(report.root, edit.file).read_bytes() != edit.before.encode():
            raise UsageError(f"{edit.file} has changed since it was read, so nothing was written")
    for edit in report.edits:
        write_file_atomically(Path(report.root, edit.file), edit.after.encode())


def _load_cases_with_siblings(selection_result: SelectionResult) -> list[Case]:
    """Return the discovered cases and the other cases of their suites, since a path may name one case directory."""
    project = selection_result.project
    cases = list(selection_result.discovered_cases)
    explicit_paths = {project.to_relative_path(path) for path in selection_result.paths}
    suite_directories = set()
    for case in cases:
        if case.origin.file in explicit_paths and not case.origin.key_path:
            suite_directories.add(get_parent_path(case.origin.file))
    discovered_ids = {case.id for case in cases}
    for case in load_project_cases(project, sorted(suite_directories), selection_result.target):
        if case.id not in discovered_ids:
            cases.append(case)
    return cases


def _has_selected_case(occurrences: Sequence[_ProseOccurrence], selected_ids: set[str]) -> bool:
    return any(occurrence.case.id in selected_ids for occurrence in occurrences)


def _group_occurrences_by_file(project: Project, cases: Sequence[Case]) -> dict[str, list[_ProseOccurrence]]:
    """Group the prose of `cases` by resolved path, so that a file with several symlinks to it is edited once."""
    occurrences_by_origin = defaultdict(list)
    for case in cases:
        for leaf in iter_case_leaves(case):
            if leaf.is_prose and not is_draft_case(case):
                occurrences_by_origin[leaf.origin.file].append(_ProseOccurrence(case, leaf))
    occurrences_by_path: dict[str, list[_ProseOccurrence]] = defaultdict(list)
    for file, occurrences in occurrences_by_origin.items():
        if file in project.preparsed_files:  # It is never edited, and is registered under its unresolved path.
            path = file
        else:
            path = project.to_relative_path(project.to_absolute_path(file))
        occurrences_by_path[path].extend(occurrences)
    return occurrences_by_path


def _propose_file_pins(
    file: EditableCaseFile, occurrences: list[_ProseOccurrence], prose_index: _SuiteProseIndex, selected_ids: set[str]
) -> tuple[list[PinDecision], PinFileEdit | None]:
    """Return a decision for each prose value in `file` that a selected case uses, and the edit of `file`, if any."""
    decisions = []
    pins = []
    for span, span_occurrences in _group_occurrences_by_span(file, occurrences):
        if not _has_selected_case(span_occurrences, selected_ids):
            continue
        decision = _decide_pin(file.path, span, span_occurrences, prose_index)
        decisions.append(decision)
        if span and decision.matcher:
            pins.append((span, decision.matcher))
    if not pins:
        return decisions, None
    edit = file.build_edit(pins)
    if edit is None:
        for index, decision in enumerate(decisions):
            if decision.matcher:
                decisions[index] = replace(decision, matcher=None, skip_reason=PinSkipReason.UNSUPPORTED_LAYOUT)
    return decisions, edit


def _group_occurrences_by_span(
    file: EditableCaseFile, occurrences: list[_ProseOccurrence]
) -> Iterator[tuple[MemberSpan | None, list[_ProseOccurrence]]]:
    """Yield each value's span in `file` with its occurrences. A default or a YAML anchor serves several cases."""
    occurrences_by_location: dict[object, list[_ProseOccurrence]] = defaultdict(list)
    for occurrence in occurrences:
        origin = occurrence.leaf.origin
        span = file.member_spans.get(origin.key_path)
        location = span.value_start if span else origin
        occurrences_by_location[location].append(occurrence)
    for group in occurrences_by_location.values():
        yield file.member_spans.get(group[0].leaf.origin.key_path), group


def _decide_pin(
    path: str, span: MemberSpan | None, occurrences: list[_ProseOccurrence], prose_index: _SuiteProseIndex
) -> PinDecision:
    """Return the decision for the value at `span` of the file `path`, which all `occurrences` share."""
    case = occurrences[0].case
    leaf = occurrences[0].leaf
    case_ids = dict.fromkeys(occurrence.case.id for occurrence in occurrences)
    decision = PinDecision(path, format_key_path(leaf.key_path), tuple(case_ids))
    reference = to_reference_texts(leaf.value)
    if reference is None or isinstance(leaf.key_path[-1], int):
        return replace(decision, skip_reason=PinSkipReason.STRUCTURED_VALUE)
    if span is None:
        return replace(decision, skip_reason=PinSkipReason.UNSUPPORTED_LAYOUT)
    prose_key_paths = {occurrence.leaf.origin.key_path for occurrence in occurrences}
    if set(span.key_paths) != prose_key_paths or any(map(prose_index.can_affect_invalid_case, occurrences)):
        return replace(decision, skip_reason=PinSkipReason.SHARED_VALUE)
    matcher_or_reason = _find_matcher(reference, occurrences, prose_index)
    if isinstance(matcher_or_reason, PinSkipReason):
        return replace(decision, skip_reason=matcher_or_reason)
    check = replace(leaf.check, name="value", expected=matcher_or_reason.wrap_reference(leaf.value))
    if grade_synthetic_reply(case, json.dumps({"value": leaf.value}), check) is not Status.PASS:
        return replace(decision, skip_reason=PinSkipReason.TOO_FEW_FACTS)
    return replace(decision, matcher=matcher_or_reason)


def _find_matcher(
    reference: ReferenceTexts, occurrences: list[_ProseOccurrence], prose_index: _SuiteProseIndex
) -> PinMatcher | PinSkipReason:
    """Return a matcher for `reference` that suits all `occurrences`, or the reason why there is none."""
    leaf = occurrences[0].leaf
    instructions = CaseInstructions(occurrences[0].case, prose_index.get_searchable_text)
    # One of the choices that the instructions enumerate has no paraphrase, so it is matched exactly.
    if len(reference) == 1 and reference[0] in instructions.get_choices(leaf.answer_keys[-1]):
        return PinMatcher("$any_of", [leaf.value])
    prompts = []
    for occurrence in occurrences:
        turns = (occurrence.case.prompt, *occurrence.case.scenario.turns)
        prompts.append(normalize_unicode("\n".join(turns)))
    facts_by_text = [find_shared_facts(text, prompts, instructions.shared_texts) for text in reference]

    def is_ambiguous(candidate: PinGroups) -> bool:
        return prose_index.has_matching_sibling(candidate, reference, occurrences)

    pin = choose_pin(facts_by_text, is_ambiguous)
    if pin:
        return PinMatcher("$mentions", [build_group_pattern(group) for group in pin])
    if choose_pin(facts_by_text, lambda _: False):
        return PinSkipReason.MATCHES_SIBLING
    return PinSkipReason.TOO_FEW_FACTS
