"""The reader of JSON eval files and YAML trigger sets, whose entries are output cases, trigger cases or both."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, NonEmptyText
from skill_evals.checks.fields import FieldCheck
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.case_setup import apply_case_setup
from skill_evals.formats.common.checks import build_checks, create_rubric_check, read_expected_fields
from skill_evals.formats.common.keys import (
    DEFINITE_CHECK_KEY_PATTERN,
    HEADER_KEYS,
    KEY_ALIASES,
    PROBABLE_CHECK_KEY_PATTERN,
    RECOGNIZED_ENTRY_KEYS,
    consume_entry_keys,
    consume_header_keys,
    find_prompt_key,
    get_declared_value,
    get_header,
    is_blank_value,
    is_check_key,
    is_metadata_key,
    read_unknown_key_checks,
    stringify_value,
)
from skill_evals.formats.common.leftovers import LeftoverTracker
from skill_evals.formats.common.mentioned_files import attach_mentioned_files
from skill_evals.formats.common.specs import NonEmptyStrings, TagList
from skill_evals.formats.common.suite_file import SuiteFile, TargetSpec, read_declared_target
from skill_evals.formats.evals_json.checks import read_check_collection, read_declared_checks
from skill_evals.formats.evals_json.detection import (
    LocatedEntry,
    find_case_group_keys,
    find_trigger_query_lists,
    iter_case_entries,
    open_evals_json,
    open_yaml_trigger_set,
)
from skill_evals.formats.evals_json.routing import (
    SkillRouting,
    apply_skill_routing,
    is_trigger_case,
    populate_trigger_case,
    read_skill_routing,
    warn_ungraded_keys,
)
from skill_evals.formats.filenames import YAML_SUFFIXES
from skill_evals.formats.unsupported_suites import NOT_LOADED_RULE, has_case_keys
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text.formatting import format_value

_HEADER_CHECK_KEY_PATTERN = re.compile(
    rf"{DEFINITE_CHECK_KEY_PATTERN.pattern}|^(?:expected(?:_output|_script)?|ground_truth)$", re.I
)
_REPLY_DESCRIPTION_KEY_PATTERN = re.compile(
    rf"{PROBABLE_CHECK_KEY_PATTERN.pattern}|mention|includ|exclud|avoid|keyword|behavio|output|response|skill|tool|trigger",
    re.I,
)

_TriggerField = Annotated[bool | NonEmptyText | NonEmptyStrings, Meta(description="Makes this a trigger case.")]
_ExpectedSkillField = Annotated[
    str | NonEmptyStrings | None, Meta(description="The skill that must be used, or null for none.")
]
_FilesField = Annotated[Any, Meta(description="Paths, globs, or objects with a path and its content or source.")]
_ChecksField = Annotated[Any, Meta(description="Statements for the judge, typed checks or predicates.")]


class EvalEntrySpec(Struct, frozen=True):
    """One case. The aliases that other tools use for these keys are also accepted"""

    id: str | float | None = None
    name: str | float | None = None
    prompt: NonEmptyText | UnsetType = UNSET
    query: NonEmptyText | UnsetType = UNSET
    question: NonEmptyText | UnsetType = UNSET
    task: NonEmptyText | UnsetType = UNSET
    should_trigger: _TriggerField | UnsetType = UNSET
    should_not_trigger: bool | NonEmptyText | NonEmptyStrings | None = None
    expected_skill: _ExpectedSkillField = None
    expected_output: Annotated[Any, Meta(description="Judged when there is no other check.")] = None
    assertions: _ChecksField = None
    expectations: _ChecksField = None
    files: _FilesField = None
    tags: TagList | str | None = None


class EvalsFileSpec(Struct, frozen=True):
    """evals.json: output evals and trigger sets"""

    skill_name: str | None = None
    target: str | TargetSpec | None = None
    evals: list[Any] = []


def open_document(project: Project, file: str, is_explicit: bool) -> Document | None:
    """Return the parsed `file` if it is an eval file, or None. `is_explicit` means that the user named it."""
    if file.endswith(YAML_SUFFIXES):
        return open_yaml_trigger_set(project, file)
    return open_evals_json(project, file, is_explicit)


def load_cases(context: LoadContext, document: Document) -> Iterator[Case]:
    """Return the cases of `document`. An invalid entry becomes a case with a `fault`."""
    entries = list(iter_case_entries(document))
    suite_file = SuiteFile(context, document, read_declared_target(document), _find_single_expected_skill(entries))
    return _EvalsJsonReader(suite_file).iter_cases(entries)


def read_header_checks(document: Document, known_keys: frozenset[str]) -> list[Check]:
    """Return the checks in the header of `document`, which apply to each of its cases.

    A check key that is not in `known_keys` becomes a rubric check, unless it is metadata such as `rubric_version`.
    """
    header = get_header(document)
    non_metadata_members = {key: value for key, value in header.items() if not is_metadata_key(key)}
    return [
        *read_declared_checks(document, (), header),
        *read_unknown_key_checks(document, (), non_metadata_members, known_keys, _HEADER_CHECK_KEY_PATTERN),
    ]


def read_expected_checks(document: Document, key_path: KeyPath, entry: dict[str, Any]) -> Iterable[Check]:
    """Return the checks that `entry` declares under `expected`.

    An object specifies the fields of the reply, as in a case directory, unless a key such as `should_mention` shows
    that it describes the reply. A list contains checks, and any other value becomes a rubric check.
    """
    expected = entry.get("expected")
    if is_blank_value(expected):
        return ()
    expected_key_path = (*key_path, "expected")
    if isinstance(expected, dict) and not any(map(_REPLY_DESCRIPTION_KEY_PATTERN.search, expected)):
        return build_checks([read_expected_fields(document, expected_key_path, expected)], {})
    if isinstance(expected, list):
        return read_check_collection(document, expected_key_path, expected)
    statement = f"The reply is as expected: {stringify_value(expected)}"
    return [create_rubric_check("expected", document.get_origin(*expected_key_path), statement)]


def deduplicate_check_names(checks: Iterable[Check]) -> tuple[Check, ...]:
    """Return `checks` with a suffix such as " (2)" on each repeated name.

    A field check is never renamed, because its name is the key that it reads.
    """
    renamed_checks = list(checks)
    name_counts = Counter(check.name for check in renamed_checks if isinstance(check, FieldCheck))
    for index, check in enumerate(renamed_checks):
        if isinstance(check, FieldCheck):
            continue
        name_counts[check.name] += 1
        if name_counts[check.name] > 1:
            renamed_checks[index] = replace(check, name=f"{check.name} ({name_counts[check.name]})")
    return tuple(renamed_checks)


class _EvalsJsonReader:
    """Converts the entries of one file to cases."""

    def __init__(self, suite_file: SuiteFile) -> None:
        self._suite_file = suite_file
        self._document = document = suite_file.document
        self._unnamed_case_counts: Counter[str] = Counter()
        query_lists = find_trigger_query_lists(suite_file.header, document.project.get_basename(document.file))
        self._header_keys = HEADER_KEYS.union(find_case_group_keys(document), query_lists)

    def iter_cases(self, entries: list[LocatedEntry]) -> Iterator[Case]:
        """Yield the cases of `entries`. The expected skill of the header is the default for each entry."""
        has_header = all(key_path for key_path, _ in entries)
        if has_header:
            self._warn_unloaded_groups()
        header = self._suite_file.header
        defaults = {key: header[key] for key in KEY_ALIASES["expected skill"] if key in header}
        for key_path, entry in entries:
            if isinstance(entry, dict) and entry.keys().isdisjoint(KEY_ALIASES["expected skill"]):
                entry = defaults | entry
            yield from self._iter_entry_cases(key_path, entry)

    def _iter_entry_cases(self, key_path: KeyPath, entry: Any) -> Iterator[Case]:
        create_case = self._suite_file.create_case
        members = entry if isinstance(entry, dict) else {}
        routing = read_skill_routing(self._suite_file, members)
        if not routing.declared_keys:
            populate = partial(self._populate_output_case, None, entry)
            yield create_case(self._choose_case_name(members, ""), "output", key_path, populate)
            return
        other_members = {key: value for key, value in members.items() if key not in routing.declared_keys}
        prompt_key = find_prompt_key(members)
        if prompt_key in KEY_ALIASES["trigger query"]:  # Without the routing keys, it is not recognized as the prompt.
            other_members["query"] = other_members.pop(prompt_key)
        has_output_checks = _has_output_checks(other_members)
        if not is_trigger_case(routing, other_members, has_output_checks):
            populate = partial(self._populate_output_case, routing, other_members)
            yield create_case(self._choose_case_name(members, ""), "output", key_path, populate)
            return
        prefix = "should-trigger-" if routing.is_trigger_expected else "should-not-trigger-"
        name = self._choose_case_name(members, prefix)
        yield create_case(
            name, "trigger", key_path, partial(self._populate_trigger_case, routing, entry, other_members)
        )
        if has_output_checks:  # A trigger call is terminated early, so the checks on the reply need a separate case.
            populate = partial(self._populate_output_case, None, other_members)
            yield create_case(f"{name}-output", "output", key_path, populate)
        else:
            warn_ungraded_keys(self._document, key_path, other_members)

    def _choose_case_name(self, entry: dict[str, Any], prefix: str) -> str:
        """Return the id of `entry`, or else `prefix` followed by the next number for that prefix."""
        declared_id = get_declared_value(entry, "id")
        if declared_id is not None:
            return str(declared_id)
        self._unnamed_case_counts[prefix] += 1
        return f"{prefix}{self._unnamed_case_counts[prefix]}"

    def _populate_trigger_case(
        self, routing: SkillRouting, entry: Any, other_members: dict[str, Any], case: Case
    ) -> Case:
        case = self._populate_common_fields(entry, case)
        return populate_trigger_case(self._suite_file, routing, other_members, case)

    def _populate_output_case(self, routing: SkillRouting | None, entry: Any, case: Case) -> Case:
        case = self._populate_common_fields(entry, case)
        header_checks = []
        if case.origin.key_path:
            header_checks = read_header_checks(self._document, self._header_keys)
        routing_checks: list[Check] = []
        if routing is not None:
            case, routing_checks = apply_skill_routing(self._suite_file, routing, case)
        summary = stringify_value(get_declared_value(entry, "summary"))
        key_path = case.origin.key_path
        known_keys = RECOGNIZED_ENTRY_KEYS if key_path else RECOGNIZED_ENTRY_KEYS | {"target"}
        tracker = LeftoverTracker()
        consume_entry_keys(tracker, self._document, key_path, entry, known_keys)
        case = tracker.attach_unapplied_settings(case)
        checks = _read_output_checks(self._document, entry, case, summary, header_checks)
        targets = case.targets or (self._suite_file.required_target,)
        case = replace(
            case,
            checks=deduplicate_check_names([*checks, *routing_checks]),
            targets=targets,
            skill=targets[0].name,
            guidance=summary,
        )
        return attach_mentioned_files(self._suite_file, case)

    def _populate_common_fields(self, entry: Any, case: Case) -> Case:
        """Validate `entry` and the header, and return `case` with the labels and setup that both kinds of case have."""
        spec = self._document.convert_value(entry, case.origin.key_path, EvalEntrySpec)
        if case.origin.key_path:
            tracker = LeftoverTracker()
            consume_header_keys(tracker, self._document, self._header_keys)
            case = tracker.attach_unapplied_settings(case)
        case = replace(
            case,
            title=_to_label(get_declared_value(entry, "title")),
            category=_to_label(entry.get("category")),
            severity=_to_label(entry.get("severity")),
            tags=_parse_tags(spec.tags),
            names_sandbox=True,
        )
        return apply_case_setup(self._suite_file, entry, case)

    def _warn_unloaded_groups(self) -> None:
        """Warn about each unknown header key whose value appears to contain cases."""
        for key, value in self._suite_file.header.items():
            if key in self._header_keys or not isinstance(value, list | dict):
                continue
            if has_case_keys(stringify_value(value)):
                message = f"not loaded: {format_value(key)} appears to contain cases in an unsupported format"
                self._document.report_problem(NOT_LOADED_RULE, (key,), message, 'List them under "evals"')


def _find_single_expected_skill(entries: list[LocatedEntry]) -> str:
    """Return the skill name that `entries` declare as expected, or "" unless there is exactly one such name."""
    names = set()
    for _, entry in entries:
        if not isinstance(entry, dict):
            continue
        name = get_declared_value(entry, "expected skill")
        if isinstance(name, str):
            names.add(name)
    return names.pop() if len(names) == 1 else ""


def _read_output_checks(
    document: Document, entry: dict[str, Any], case: Case, summary: str, header_checks: list[Check]
) -> list[Check]:
    """Return the checks of `case`, of `entry` and `header_checks`.

    `summary` becomes a rubric check if the entry declares no other check. Header checks do not count for this.
    """
    key_path = case.origin.key_path
    checks = list(case.checks)
    checks += read_declared_checks(document, key_path, entry)
    checks += read_expected_checks(document, key_path, entry)
    if summary and not checks:
        statement = f"The reply matches this description: {summary}"
        checks.append(create_rubric_check("expected_output", case.origin, statement))
    checks += header_checks
    checks += read_unknown_key_checks(document, key_path, entry, RECOGNIZED_ENTRY_KEYS, PROBABLE_CHECK_KEY_PATTERN)
    script = get_declared_value(entry, "expected script")
    if script:
        origin = document.get_origin(*key_path, "expected_script")
        statement = f"The agent used this script: {stringify_value(script)}"
        checks.append(create_rubric_check("expected_script", origin, statement))
    return checks


def _has_output_checks(entry: dict[str, Any]) -> bool:
    if any(get_declared_value(entry, canonical_key) for canonical_key in ("checks", "summary", "expected")):
        return True
    return any(value and is_check_key(key, DEFINITE_CHECK_KEY_PATTERN) for key, value in entry.items())


def _to_label(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _parse_tags(tags: tuple[str, ...] | str | None) -> tuple[str, ...]:
    """Return `tags` as a tuple. A string is split at commas and whitespace."""
    if isinstance(tags, str):
        return tuple(tags.replace(",", " ").split())
    return tags or ()
