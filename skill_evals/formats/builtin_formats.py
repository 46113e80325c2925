"""The built-in formats. Each recognizes its files by name and delegates to a reader module.

The readers are imported lazily, when a name matches, so a run does not pay for a format that it does not use.
A protected path is a file that the agent must not see, such as one with expected answers.
"""

from collections.abc import Iterable
from typing import override

from skill_evals.case import Case
from skill_evals.formats import filenames
from skill_evals.formats.base import DirectoryFormat, FileFormat, LoadContext
from skill_evals.project.documents import Document
from skill_evals.project.files import PROBE_FILENAMES, SKILL_FILENAME, DirectoryListing, Project, is_in_eval_directory
lazy from skill_evals.formats import case_directory, cases_yaml, probes
lazy from skill_evals.formats.evals_json import reader as evals_json_reader
lazy from skill_evals.formats.external.claude_plugin import reader as claude_plugin_reader
lazy from skill_evals.formats.external.vally import reader as vally_reader
lazy from skill_evals.formats.external.waza import reader as waza_reader
lazy from skill_evals.formats.external.waza import triggers as waza_trigger_reader


class BuiltinFileFormat(FileFormat):
    """A file format that ships with skill-eval."""

    explicit_suffixes: tuple[str, ...] = filenames.YAML_SUFFIXES
    """A file that the user names is offered to the format if it has one of these suffixes, whatever its name."""
    has_protected_paths = False
    """Whether the format overrides `list_protected_paths`. If not, its files are not opened to list those paths."""

    def list_golden_paths(self, document: Document) -> Iterable[str]:
        """Return the golden files (expected results) of `document`, which no installed skill may include.

        Other protected paths are excluded only below the directory of `document`, because a grader can reuse a script
        or a schema that the skill itself needs. The default is all protected paths.
        """
        return self.list_protected_paths(document)


class _CasesYamlFormat(BuiltinFileFormat):
    kind = "cases"

    @override
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        return bool(filenames.CASES_FILENAME_PATTERN.fullmatch(filename))

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        document = cases_yaml.open_document(project, path, is_explicit=is_explicit)
        if document is None or cases_yaml.has_only_native_keys(document):
            return document
        is_trigger_set = evals_json_reader.open_document(project, path, is_explicit=False) is not None
        return None if is_trigger_set else document

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        return cases_yaml.load_cases(context, document)


class _EvalYamlFormat(BuiltinFileFormat):
    """The base of the formats that share the name `eval.yaml` and differ in content."""

    has_protected_paths = True

    @override
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        if not filename.endswith(filenames.YAML_SUFFIXES) or filename in (filenames.SCENARIO_FILENAME, "case.yaml"):
            return False
        return bool(filenames.EVAL_YAML_FILENAME_PATTERN.fullmatch(filename)) or is_in_eval_directory(listing.path)


class _VallyFormat(_EvalYamlFormat):
    kind = "vally"

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        return vally_reader.open_document(project, path, is_explicit=is_explicit)

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        return vally_reader.load_cases(context, document)

    @override
    def list_protected_paths(self, document: Document) -> Iterable[str]:
        return vally_reader.list_protected_paths(document)


class _WazaFormat(_EvalYamlFormat):
    kind = "waza"

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        return waza_reader.open_document(project, path, is_explicit=is_explicit)

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        return waza_reader.load_cases(context, document)

    @override
    def list_protected_paths(self, document: Document) -> Iterable[str]:
        return waza_reader.list_protected_paths(document)

    @override
    def list_golden_paths(self, document: Document) -> Iterable[str]:
        return waza_reader.list_golden_paths(document)


class _WazaTriggerFormat(BuiltinFileFormat):
    kind = "trigger"

    @override
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        return bool(filenames.TRIGGER_TESTS_FILENAME_PATTERN.fullmatch(filename))

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        return waza_trigger_reader.open_document(project, path, is_explicit=is_explicit)

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        return waza_trigger_reader.load_cases(context, document)


class _ProbeFormat(BuiltinFileFormat):
    kind = "probe"

    @override
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        return filename in PROBE_FILENAMES

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        return probes.open_document(project, path, is_explicit=is_explicit)

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        return probes.load_cases(context, document)


class _EvalsJsonFormat(BuiltinFileFormat):
    kind = "output"
    explicit_suffixes = (".json", *filenames.YAML_SUFFIXES)

    @override
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        is_reserved = filename in filenames.RESERVED_FILENAMES or filename == "case.yaml"
        if is_reserved or not filename.endswith(self.explicit_suffixes):
            return False
        return (
            SKILL_FILENAME in listing.files
            or bool(filenames.CASES_FILENAME_PATTERN.fullmatch(filename))
            or bool(filenames.EVAL_NAME_PATTERN.search(filename))
            or is_in_eval_directory(listing.path, include_test_directories=True)
        )

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        return evals_json_reader.open_document(project, path, is_explicit=is_explicit)

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        return evals_json_reader.load_cases(context, document)


class _CaseDirectoryFormat(DirectoryFormat):
    @override
    def matches_directory(self, project: Project, listing: DirectoryListing) -> bool:
        return filenames.is_complete_case_directory(listing)

    @override
    def load_cases(self, context: LoadContext, listing: DirectoryListing) -> Iterable[Case]:
        return case_directory.load_cases(context, listing)


class _ClaudePluginFormat(DirectoryFormat):
    protected_directory_names = ("mocks", "results")

    @override
    def matches_directory(self, project: Project, listing: DirectoryListing) -> bool:
        has_prompt_and_graders = "graders" in listing.directories and "prompt.md" in listing.files
        if "case.yaml" not in listing.files and not has_prompt_and_graders:
            return False
        return claude_plugin_reader.matches_content(project, listing)

    @override
    def load_cases(self, context: LoadContext, listing: DirectoryListing) -> Iterable[Case]:
        return claude_plugin_reader.load_cases(context, listing)


CASE_DIRECTORY_FORMAT: DirectoryFormat = _CaseDirectoryFormat()

# These are in order of precedence: the first format that claims a file or a directory reads it.
DIRECTORY_FORMATS = (CASE_DIRECTORY_FORMAT, _ClaudePluginFormat())
BUILTIN_FILE_FORMATS = (
    _CasesYamlFormat(),
    _VallyFormat(),
    _WazaFormat(),
    _WazaTriggerFormat(),
    _ProbeFormat(),
    _EvalsJsonFormat(),
)
