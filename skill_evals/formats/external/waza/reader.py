"""The reader for a waza eval file with `tasks`, or for one of its task files."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.keys import get_header
from skill_evals.formats.common.leftovers import LeftoverTracker
from skill_evals.formats.common.suite_file import SuiteFile, TargetSpec, get_declared_name
from skill_evals.formats.external.records import (
    iter_strings_by_key,
    open_document_with_keys,
    reject_unsupported_fields,
)
from skill_evals.formats.external.waza.graders import find_snapshot_file
from skill_evals.formats.external.waza.programs import find_referenced_scripts
from skill_evals.formats.external.waza.project_config import read_project_config
from skill_evals.formats.external.waza.specs import WazaEvalSpec
from skill_evals.formats.external.waza.tasks import WazaTaskReader
from skill_evals.formats.filenames import EVAL_YAML_FILENAME_PATTERN
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text import globs
from skill_evals.text.formatting import format_value, get_natural_sort_key
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path
from skill_evals.text.strict_json import iter_json_values


def open_document(project: Project, file: str, is_explicit: bool) -> Document | None:
    """Return the document in `file` if it is an eval file, or a task file that `is_explicit`. Otherwise return None."""
    eval_document = _open_eval_document(project, file)
    if eval_document:
        return eval_document
    if is_explicit and _find_eval_document(project, file):
        return Document(project, file, infer_types=True)
    return None


def list_protected_paths(document: Document) -> set[str]:
    """Return the golden paths of `document`, and the schemas and scripts that it or its task files refer to."""
    return list_golden_paths(document) | _collect_referenced_paths(document, _iter_schema_and_script_paths)


def list_golden_paths(document: Document) -> set[str]:
    """Return the task files of `document`, and the snapshots and mocks that it or they refer to."""
    iter_paths = partial(_iter_snapshot_and_mock_paths, document)
    return set(_list_task_files(document)) | _collect_referenced_paths(document, iter_paths)


def load_cases(load_context: LoadContext, document: Document) -> Iterator[Case]:
    """Yield a case for each task of the eval file `document`, or only one case if `document` is a task file."""
    selected_file = None
    if not _is_eval_document(document):
        selected_file = document.file
        document = _find_eval_document(load_context.project, selected_file) or document
    leftover_tracker = LeftoverTracker()
    eval_spec = leftover_tracker.read_record(document, (), document.data, WazaEvalSpec)
    reject_unsupported_fields(document, (), eval_spec, tasks_from="write each row as a task")
    if not eval_spec.tasks:
        raise document.create_error("schema", ("tasks",), "is empty", "List the task files, as in tasks/*.yaml")

    project_config = read_project_config(document, eval_spec.skill, leftover_tracker)
    target_spec = TargetSpec(path=project_config.skill_directory or None, name=eval_spec.skill or None)
    suite_file = SuiteFile(load_context, document, target_spec)
    reader = WazaTaskReader(suite_file, eval_spec, leftover_tracker, project_config.timeout_seconds)
    seen_files: set[str] = set()
    for index, entry in enumerate(eval_spec.tasks):
        key_path = ("tasks", index)
        task_files = _expand_task_glob(document, entry) if isinstance(entry, str) else []
        for task_file in task_files:
            if task_file not in seen_files and selected_file in (None, task_file):
                yield _load_task_file(reader, key_path, task_file)
        seen_files.update(task_files)
        if not task_files and selected_file is None:
            name = get_declared_name(entry, "id") or str(index + 1)
            yield suite_file.create_case(name, "waza", key_path, partial(_populate_inline_case, reader, entry))
    load_context.consumed_paths.update(seen_files)


def _load_task_file(reader: WazaTaskReader, key_path: KeyPath, task_file: str) -> Case:
    """Return the case for `task_file`. A parse error becomes the `fault` of that case."""
    suite_file = reader.suite_file
    stem = posixpath.splitext(posixpath.basename(task_file))[0]
    try:
        document = Document(suite_file.document.project, task_file, infer_types=True)
    except InputError as error:
        return suite_file.create_case(stem, "waza", key_path, partial(replace, fault=error.problem))
    name = get_declared_name(document.data, "id") or stem
    return suite_file.create_case(name, "waza", key_path, partial(reader.populate_case, document, (), document.data))


def _populate_inline_case(reader: WazaTaskReader, entry: Any, case: Case) -> Case:
    """Return `case` populated from the inline task `entry`. Raise InputError if `entry` is a glob without matches."""
    document = reader.suite_file.document
    key_path = case.origin.key_path
    if isinstance(entry, str):
        message = f"{format_value(entry)} matches no file"
        raise document.create_error("missing-file", key_path, message, "Correct the pattern, or add the task files")
    return reader.populate_case(document, key_path, entry, case)


def _is_eval_document(document: Document) -> bool:
    """Return whether `document` is a waza eval file. Many other tools also use the key `tasks`."""
    root_mapping = get_header(document)
    if "tasks" not in root_mapping and "tasks_from" not in root_mapping:
        return False
    if "skill" in root_mapping:
        return True
    config = root_mapping.get("config")
    return isinstance(config, dict) and ("trials_per_task" in config or "executor" in config)


def _open_eval_document(project: Project, file: str) -> Document | None:
    document = open_document_with_keys(project, file, "tasks|tasks_from", "skill|config")
    if document and _is_eval_document(document):
        return document
    return None


def _find_eval_document(project: Project, task_file: str) -> Document | None:
    """Return the nearest eval file whose `tasks` include `task_file`, or None."""
    for directory in iter_ancestors(get_parent_path(task_file)):
        eval_filenames = filter(EVAL_YAML_FILENAME_PATTERN.fullmatch, project.list_directory(directory).files)
        for filename in sorted(eval_filenames):
            document = _open_eval_document(project, join_path(directory, filename))
            if document and task_file in _list_task_files(document):
                return document
    return None


def _list_task_files(document: Document) -> list[str]:
    """Return the files that the globs under `tasks` match. `document` does not have to be valid."""
    entries = document.data.get("tasks")
    if not isinstance(entries, list):
        return []
    task_files = []
    for entry in entries:
        if isinstance(entry, str):
            task_files += _expand_task_glob(document, entry)
    return task_files


def _expand_task_glob(document: Document, pattern: str) -> list[str]:
    """Return the files that `pattern` matches relative to `document`, in natural order and without `document`."""
    project = document.project
    glob = globs.normalize_workspace_path(join_path(get_parent_path(document.file), pattern))
    try:
        globs.validate_workspace_glob(glob)
    except ValueError:
        return []
    base_directory = get_parent_path(glob)
    while globs.is_glob(base_directory):
        base_directory = get_parent_path(base_directory)
    if not (project.is_directory(base_directory) and project.contains_path(base_directory)):
        return []
    task_files = []
    for listing in project.walk(base_directory):
        for filename in listing.files:
            path = join_path(listing.path, filename)
            if path != document.file and globs.matches_glob(glob, globs.normalize_workspace_path(path)):
                task_files.append(path)
    return sorted(task_files, key=get_natural_sort_key)


def _collect_referenced_paths(document: Document, iter_paths: Callable[[Document], Iterator[str | None]]) -> set[str]:
    """Return the paths that `iter_paths` yields for `document` and its task files, except its own ancestors."""
    documents = [document]
    for task_file in _list_task_files(document):
        with suppress(InputError):
            documents.append(Document(document.project, task_file))
    paths: set[str | None] = set()
    for referring_document in documents:
        with suppress(InputError):
            paths.update(iter_paths(referring_document))
    return {path for path in paths if path and not is_within(document.file, path)}


def _iter_snapshot_and_mock_paths(eval_document: Document, document: Document) -> Iterator[str | None]:
    """Yield the path of each snapshot and mock fixture of `document`, or None for one that does not exist.

    The fixture of a command mock is relative to `eval_document`.
    """
    sections = _list_grader_sections(document)
    context_directories = {"fixtures", *iter_strings_by_key(sections, "context_dir")}
    for declared_path in iter_strings_by_key(sections, "snapshot"):
        for context_directory in context_directories:
            yield find_snapshot_file(document, context_directory, declared_path)
    for declared_path in iter_strings_by_key(get_header(document).get("mcp_mocks"), "fixtures"):
        yield document.project.find_path(declared_path, get_parent_path(document.file))
    for section in iter_json_values(document.data):
        if isinstance(section, dict):
            for declared_path in iter_strings_by_key(section.get("command_mocks"), "fixture"):
                yield document.project.find_path(declared_path, get_parent_path(eval_document.file))


def _iter_schema_and_script_paths(document: Document) -> Iterator[str | None]:
    """Yield the path of each schema and script of the graders of `document`, or None for one that does not exist."""
    sections = _list_grader_sections(document)
    for declared_path in iter_strings_by_key(sections, "schema_file"):
        yield find_snapshot_file(document, "fixtures", declared_path)
    arguments = [*iter_strings_by_key(sections, "command"), *iter_strings_by_key(sections, "args")]
    yield from find_referenced_scripts(document, arguments).values()


def _list_grader_sections(document: Document) -> list[Any]:
    root_mapping = get_header(document)
    return [root_mapping.get(key) for key in ("graders", "checkpoints", "tasks")]
