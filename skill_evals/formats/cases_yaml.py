"""The reader of `cases.yaml` and `NAME.cases.yaml`, which contain many cases and their defaults."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import NonEmptyText
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common import specs
from skill_evals.formats.common.checks import build_checks, read_assertions, read_expected_fields
from skill_evals.formats.common.input_files import read_input_directory, reject_path_conflicts
from skill_evals.formats.common.scenarios import (
    DeclaredValues,
    build_scenario,
    merge_declared_values,
    read_scenario_values,
    validate_workspace_file_path,
)
from skill_evals.formats.common.suite_file import (
    SuiteFile,
    get_declared_name,
    load_referenced_target,
    load_section_excerpt,
)
from skill_evals.formats.filenames import CASES_FILENAME_PATTERN
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.input_files import InputFiles
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.project.files import SKILL_FILENAME, Project, is_in_eval_directory
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, join_path
from skill_evals.text.strict_json import iter_json_values

_CASE_FIELD_KEYS = ("tags", "category", "severity", "xfail", "skip", "repeat", "timeout")
"""The keys that set the field of `Case` with the same name."""
_UNCONVERTED_KEYS = ("prompt", "system", "description", "prose_fields", "unordered_fields", *_CASE_FIELD_KEYS)

_SystemPrompt = Annotated[str, Meta(description="Sent in front of the prompt, with or without the skill.")]
_SkillReference = Annotated[
    NonEmptyText | None, Meta(description="The path or the name of the skill under test, or null for none.")
]
_InputFiles = Annotated[
    NonEmptyText | dict[str, str],
    Meta(description="A map from each path to its text, or the directory that becomes the workspace."),
]


class CaseDefaultsSpec(specs.ScenarioSpec, frozen=True, kw_only=True):
    """The keys that are valid in a case, and at the top level as defaults for all cases"""

    prompt: NonEmptyText | UnsetType = UNSET
    system: _SystemPrompt | UnsetType = UNSET
    skill: _SkillReference | UnsetType = UNSET
    section: specs.SectionHeading | UnsetType | None = UNSET
    files: _InputFiles | UnsetType = UNSET
    expected: Annotated[dict[str, Any], Meta(description="Fields of the reply's JSON.")] | UnsetType = UNSET
    assertions: Annotated[dict[str, Any], Meta(description="Predicates, by name.")] | UnsetType = UNSET
    prose_fields: specs.ProseFieldNames | UnsetType = UNSET
    unordered_fields: specs.UnorderedFieldNames | UnsetType = UNSET
    description: str | UnsetType = UNSET
    tags: specs.TagList | UnsetType = UNSET
    category: str | UnsetType = UNSET
    severity: str | UnsetType = UNSET
    xfail: specs.XFailReason | UnsetType | None = UNSET
    skip: specs.SkipReason | UnsetType | None = UNSET
    repeat: specs.PositiveInt | UnsetType = UNSET
    timeout: Annotated[float, Meta(gt=0, description="Seconds for each turn.")] | UnsetType = UNSET


class CaseSpec(CaseDefaultsSpec, frozen=True, kw_only=True):
    """One case"""

    name: NonEmptyText | UnsetType = UNSET


class CasesFileSpec(CaseDefaultsSpec, frozen=True, kw_only=True):
    """cases.yaml: many cases, and their defaults"""

    cases: Annotated[list[Any], Meta(min_length=1)]


_NATIVE_KEYS = frozenset({*CaseSpec.__struct_encode_fields__, *CasesFileSpec.__struct_encode_fields__})


def open_document(project: Project, path: str, *, is_explicit: bool) -> Document | None:
    """Return the document at `path` if it is a suite, and otherwise None.

    Other programs use the name `cases.yaml` too, so outside eval and skill directories the file must have a prompt.
    """
    directory = get_parent_path(path)
    is_in_suite_location = is_in_eval_directory(directory) or project.exists(join_path(directory, SKILL_FILENAME))
    if CASES_FILENAME_PATTERN.fullmatch(project.get_basename(path)) and (is_explicit or is_in_suite_location):
        return Document(project, path, infer_types=True)
    content = project.read_bytes(path)
    if b"cases" not in content or b"prompt" not in content:
        return None
    document = Document(project, path, infer_types=True)
    return document if _has_cases_with_prompt(document.data) else None


def has_only_native_keys(document: Document) -> bool:
    """Return whether `document` lists `cases`, and neither its top level nor a case has a key of another format."""
    data = document.data
    if not isinstance(data, dict) or not isinstance(data.get("cases"), list):
        return False
    mappings = [entry for entry in data["cases"] if isinstance(entry, dict)]
    return all(mapping.keys() <= _NATIVE_KEYS for mapping in (data, *mappings))


def load_cases(context: LoadContext, document: Document) -> Iterator[Case]:
    """Yield the cases in `document`. Raise InputError if its top level is invalid."""
    if document.data is None:
        raise document.create_error("schema", (), "is empty", "List its cases under the key cases")
    spec = document.convert_value(document.data, (), CasesFileSpec)
    yield from _CasesYamlReader(context, document, spec).iter_cases(spec.cases, ("cases",))


def build_cases(
    context: LoadContext, document: Document, entries: Iterable[dict[str, Any]], *, key_path: KeyPath = ()
) -> list[Case]:
    """Return a case of `document` for each of `entries`. This is how a plugin's `load_cases` usually ends.

    An entry has the keys of a case in `cases.yaml`, and only JSON values:

        {"name": "sum", "prompt": "Add 1 and 2.", "assertions": {"total": {"type": "contains", "substring": "3"}}}

    The cases get unique ids and, unless an entry sets `skill`, the skill that a `cases.yaml` in the same location would
    test. An invalid entry becomes a case with a `fault`. `key_path` is the location in `document.data` of the list
    that corresponds to `entries`, and determines the line numbers in errors.

    Raise TypeError if an entry contains a value that is not a JSON value, such as a tuple.
    """
    entry_list = list(entries)
    for value in iter_json_values(entry_list):
        if not isinstance(value, dict | list | str | int | float | None):
            raise TypeError(f"`entries` must contain only JSON values, got {value!r} of type {type(value).__name__}")
    return list(_CasesYamlReader(context, document, CaseDefaultsSpec()).iter_cases(entry_list, key_path))


class _LocatedReference(Struct, frozen=True):
    """The value of `skill` or `section`, with its location. It is resolved after the defaults have been merged."""

    value: str | None
    key_path: KeyPath


class _CasesYamlReader:
    """Converts the entries of `document` to cases, with the defaults in `defaults_spec`."""

    def __init__(self, context: LoadContext, document: Document, defaults_spec: CaseDefaultsSpec) -> None:
        self._context = context
        self._document = document
        self._suite_file = SuiteFile(context, document)
        self._defaults = self._read_declared_values((), defaults_spec)
        reject_path_conflicts(document, ("files",), self._defaults.get("files", {}))
        self._get_instruction_fields = cache(self._load_instruction_fields)

    def iter_cases(self, entries: list[Any], key_path: KeyPath) -> Iterator[Case]:
        """Yield a case for each of `entries`, which are located at `key_path`."""
        for index, entry in enumerate(entries):
            name = get_declared_name(entry, "name") or str(index + 1)
            yield self._suite_file.create_case(name, "cases", (*key_path, index), partial(self._populate_case, entry))

    def _populate_case(self, entry: Any, case: Case) -> Case:
        key_path = case.origin.key_path
        case_values = self._read_declared_values(key_path, self._document.convert_value(entry, key_path, CaseSpec))
        values = merge_declared_values(self._defaults, case_values)
        if not values.get("prompt", "").strip():
            raise self._document.create_error("schema", key_path, "has no prompt", "Add the key prompt")
        files = values.get("files", {})
        scenario = build_scenario(values)
        if isinstance(entry.get("files"), dict):
            reject_path_conflicts(self._document, (*key_path, "files"), files)
        expected_fields = [level["expected"] for level in (self._defaults, case_values) if "expected" in level]
        checks = build_checks(
            expected_fields,
            values.get("assertions", {}),
            prose_fields=values.get("prose_fields", ()),
            unordered_fields=values.get("unordered_fields", ()),
        )
        copied_fields = {key: values[key] for key in _CASE_FIELD_KEYS if values.get(key)}
        instruction_fields = self._get_instruction_fields(values.get("skill"), values.get("section"))
        return replace(
            case,
            prompt=values["prompt"],
            framing=(values["system"],) if values.get("system") else (),
            checks=checks,
            files=files,
            scenario=scenario,
            title=values.get("description", ""),
            **copied_fields,
            **instruction_fields,
        )

    def _read_declared_values(self, key_path: KeyPath, spec: CaseDefaultsSpec) -> DeclaredValues:
        document = self._document
        values = read_scenario_values(document, key_path, spec)
        for key in _UNCONVERTED_KEYS:
            value = getattr(spec, key)
            if value is not UNSET:
                values[key] = value
        if spec.skill is not UNSET:
            values["skill"] = _LocatedReference(spec.skill, (*key_path, "skill"))
        if spec.section is not UNSET:
            values["section"] = _LocatedReference(spec.section, (*key_path, "section"))
        if spec.expected is not UNSET:
            values["expected"] = read_expected_fields(document, (*key_path, "expected"), spec.expected)
        if spec.assertions is not UNSET:
            values["assertions"] = read_assertions(document, (*key_path, "assertions"), spec.assertions)
        if spec.files is not UNSET:
            values["files"] = self._read_input_files((*key_path, "files"), spec.files)
        return values

    def _read_input_files(self, key_path: KeyPath, declared_files: str | dict[str, str]) -> InputFiles:
        document = self._document
        if isinstance(declared_files, dict):
            files = {}
            for name, text in declared_files.items():
                path = validate_workspace_file_path(document, (*key_path, name), name)
                files[path] = text.encode()
            return InputFiles.wrap(files)
        directory = document.project.find_path(declared_files, get_parent_path(document.file))
        if directory is None or not document.project.is_directory(directory):
            message = f"{format_value(declared_files)} is not a directory between this one and the project root"
            fix = "Specify a directory, or map each path to its text"
            raise document.create_error("missing-file", key_path, message, fix)
        return read_input_directory(self._context, directory, document.file)

    def _load_instruction_fields(
        self, skill: _LocatedReference | None, section: _LocatedReference | None
    ) -> dict[str, Any]:
        """Return the fields of `Case` that contain the instructions under test."""
        target = self._resolve_target(skill)
        skill_name = target.name if target is not None and target.kind == "skill" else ""
        if section is not None and section.value:
            if target is None:
                message = "requires a skill, but the case has none"
                raise self._document.create_error("no-target", section.key_path, message, "Set the key skill")
            excerpt = load_section_excerpt(self._context, self._document, section.key_path, target.file, section.value)
            return {"skill": skill_name, "excerpts": (excerpt,)}
        if target is None:
            return {}
        return {"skill": skill_name, "targets": (target,)}

    def _resolve_target(self, skill: _LocatedReference | None) -> Target | None:
        if skill is None:
            return self._suite_file.optional_target
        if skill.value is None:
            return None
        return load_referenced_target(self._context, self._document, skill.key_path, skill.value)


def _has_cases_with_prompt(data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    entries = data.get("cases")
    if not isinstance(entries, list) or not entries:
        return False
    return "prompt" in data or any(isinstance(entry, dict) and "prompt" in entry for entry in entries)
