"""Reading of the input files that a suite file declares for a case."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

from skill_evals.case import Case
from skill_evals.checks.base import NonEmptyText
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.keys import to_list, validate_entry_keys
from skill_evals.formats.common.scenarios import validate_workspace_file_path
from skill_evals.formats.common.suite_file import SuiteFile
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.input_files import InputFile, InputFiles
from skill_evals.project.documents import Document
from skill_evals.project.input_files import PrivacyFilter, to_safe_workspace_path
from skill_evals.text import globs
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

_SCAFFOLD_SUBDIRECTORIES = ("", "scaffolds", "fixtures", "files", "templates", "assets/templates")
_INPUT_SUBDIRECTORIES = ("", "files", "fixtures")
_DESTINATION_KEYS = ("path", "dest", "destination", "target", "filename", "name")
_SOURCE_KEYS = ("source", "src", "from")

_FilesDeclaration: Any = NonEmptyText | list[NonEmptyText | dict[str, Any]] | dict[str, str]


def read_input_directory(context: LoadContext, directory: str, declaring_file: str) -> InputFiles:
    """Return the files in `directory` by relative path. The result is cached and shared, so do not modify it.

    A directory that contains `declaring_file` is part of the project, not a fixture. It is filtered more strictly,
    because its git history and stored runs contain the expected answers.
    """
    is_fixture = not is_within(declaring_file, directory)
    return context.call_cached(_read_directory_tree, directory, is_fixture)


def map_input_to_workspace(suite_file: SuiteFile, path: str, destination: str) -> InputFiles:
    """Return the content of the project file or directory `path`, keyed by its workspace paths at `destination`."""
    return suite_file.load_context.call_cached(_read_input_path, path, destination, suite_file.document.file)


def iter_declared_files(suite_file: SuiteFile, case: Case, key_path: KeyPath, declaration: Any) -> Iterator[InputFiles]:
    """Yield the files of each item of `declaration`, by workspace path.

    `declaration` is one path, a mapping from paths to text, or a list of paths, globs and file objects.
    """
    document = suite_file.document
    items = document.convert_value(declaration, key_path, _FilesDeclaration)
    if isinstance(items, dict):
        for path, content in items.items():
            yield _create_inline_file(document, (*key_path, path), path, content)
        return
    for index, item in enumerate(to_list(items)):
        item_key_path = (*key_path, index)
        if isinstance(item, dict):
            yield _read_file_object(suite_file, case, item_key_path, item)
        elif _is_glob(suite_file, case, item):
            yield _read_glob_matches(suite_file, case, item_key_path, item)
        elif item.lower() not in ("none", "n/a"):
            yield _read_declared_input(suite_file, case, item_key_path, item, to_safe_workspace_path(item))


def read_scaffold_files(suite_file: SuiteFile, case: Case, key_path: KeyPath, declaration: Any) -> InputFiles:
    """Return the files of the scaffold that `declaration` names, which is the project that the agent starts in."""
    document = suite_file.document
    name = document.convert_value(declaration, key_path, str)
    path = _find_input_path(suite_file, case, name, _SCAFFOLD_SUBDIRECTORIES)
    if path is None:
        path = _find_scaffold_in_other_skills(suite_file, key_path, name)
    if path is None:
        message = (
            f"{format_value(name)} is not found relative to this file or its skill, "
            "or in scaffolds/, fixtures/ or templates/"
        )
        raise document.create_error("missing-file", key_path, message, "Specify the path of the scaffold directory")
    destination = "." if document.project.is_directory(path) else posixpath.basename(path)
    return map_input_to_workspace(suite_file, path, destination)


def resolve_declared_path(document: Document, key_path: KeyPath, declared_path: str) -> str:
    """Return the project path of `declared_path`, searching upward from `document`. Raise InputError if none exists."""
    path = document.project.find_path(declared_path, get_parent_path(document.file))
    if path is None:
        raise _create_not_found_error(document, key_path, declared_path)
    return path


def reject_path_conflicts(document: Document, key_path: KeyPath, files: Mapping[str, bytes]) -> None:
    """Raise InputError if one path in `files` is an ancestor of another."""
    parent_paths = set(map(get_parent_path, files))
    directories = {*iter_ancestors(parent_path) for parent_path in parent_paths}
    conflicting_paths = directories.intersection(files)
    if conflicting_paths:
        message = f"{format_value(min(conflicting_paths))} is declared both as a file and as a directory"
        raise document.create_error("schema", key_path, message)


def _create_inline_file(document: Document, key_path: KeyPath, path: str, content: str) -> InputFiles:
    workspace_path = validate_workspace_file_path(document, key_path, path)
    return InputFiles.wrap({workspace_path: content.encode(errors="replace")})


def _read_file_object(suite_file: SuiteFile, case: Case, key_path: KeyPath, members: dict[str, Any]) -> InputFiles:
    """Return the files of the object `members`, which has a destination and either inline content or a source.

    If it has only one path, that path is both the source and the destination.
    """
    document = suite_file.document
    destinations = _read_string_values(document, key_path, members, _DESTINATION_KEYS)
    sources = _read_string_values(document, key_path, members, _SOURCE_KEYS)
    if not destinations and not sources:
        raise document.create_error("schema", key_path, '"path" is missing')
    declared_destination = (destinations or sources)[0]
    declared_source = (sources or destinations)[0]
    if "content" in members:
        content = document.convert_value(members["content"], (*key_path, "content"), str)
        return _create_inline_file(document, key_path, declared_destination, content)
    validate_entry_keys(document, key_path, members, (*_DESTINATION_KEYS, *_SOURCE_KEYS))
    destination: str | None
    if destinations and sources and declared_destination != ".":
        destination = validate_workspace_file_path(document, key_path, declared_destination)
    else:
        destination = to_safe_workspace_path(declared_destination)
    return _read_declared_input(suite_file, case, key_path, declared_source, destination)


def _read_string_values(
    document: Document, key_path: KeyPath, members: dict[str, Any], keys: tuple[str, ...]
) -> list[str]:
    return [document.convert_value(members[key], (*key_path, key), str) for key in keys if key in members]


def _read_declared_input(
    suite_file: SuiteFile, case: Case, key_path: KeyPath, declared_path: str, destination: str | None
) -> InputFiles:
    """Return the file or directory at `declared_path`, mapped to `destination`, or to its basename if that is None."""
    document = suite_file.document
    path = _find_input_path(suite_file, case, declared_path, _INPUT_SUBDIRECTORIES)
    if path is None:
        raise _create_not_found_error(document, key_path, declared_path)
    if path == document.file:
        message = f"{format_value(declared_path)} is this file, and would expose the expected answers to the agent"
        raise document.create_error("schema", key_path, message)
    if destination is None or (destination == "." and not document.project.is_directory(path)):
        destination = document.project.get_basename(path)
    return map_input_to_workspace(suite_file, path, destination)


def _is_glob(suite_file: SuiteFile, case: Case, declared_path: str) -> bool:
    """Return whether `declared_path` has a wildcard and is not the literal path of an existing input."""
    if not globs.is_glob(declared_path):
        return False
    return _find_input_path(suite_file, case, declared_path, _INPUT_SUBDIRECTORIES) is None


def _read_glob_matches(suite_file: SuiteFile, case: Case, key_path: KeyPath, glob: str) -> InputFiles:
    """Return the files that match `glob`. If it has no directory part, it is relative to `suite_file`."""
    directory = "/".join(takewhile(lambda segment: not globs.is_glob(segment), glob.split("/")))
    pattern = glob.removeprefix(f"{directory}/")
    try:
        globs.validate_workspace_glob(pattern)
    except ValueError as error:
        message = f"{format_value(glob)} is not a valid glob: {error}"
        raise suite_file.document.create_error("schema", key_path, message) from None
    if directory:
        candidates = _read_declared_input(suite_file, case, key_path, directory, ".")
        files = _select_files(candidates, partial(_matches_path_or_ancestor, pattern))
    else:
        files = _read_sibling_matches(suite_file, glob)
    if not files:
        raise _create_not_found_error(suite_file.document, key_path, glob)
    return files.map_paths(lambda path: to_safe_workspace_path(join_path(directory, path)) or path)


def _matches_path_or_ancestor(glob: str, path: str) -> bool:
    """Return whether `glob` matches `path` or a directory that contains it, so that `project/*` includes subtrees."""
    return any(globs.matches_glob(glob, ancestor) for ancestor in iter_ancestors(path) if ancestor)


def _read_sibling_matches(suite_file: SuiteFile, glob: str) -> InputFiles:
    """Return the matches of `glob` next to `suite_file`, or else in the first of its input directories that has any."""
    context = suite_file.load_context
    for subdirectory in _INPUT_SUBDIRECTORIES:
        directory = join_path(get_parent_path(suite_file.document.file), subdirectory).rstrip("/")
        if not context.project.is_directory(directory):
            continue
        entries: dict[str, InputFile] = {}
        for path in _iter_glob_matches(context, directory, glob):
            destination = path.removeprefix(f"{directory}/") if directory else path
            entries.update(context.input_file_cache.read_input_file(path, destination).entries)
        if entries:
            return InputFiles(entries)
    return InputFiles()


def _iter_glob_matches(context: LoadContext, directory: str, glob: str) -> Iterator[str]:
    """Yield the project path of each file below `directory` that matches `glob` and that the agent may see."""
    privacy_filter = PrivacyFilter(context.project, context.is_protected_path)
    pending_directories = [""]
    while pending_directories:
        subdirectory = pending_directories.pop()
        listing = context.project.list_directory(join_path(directory, subdirectory).rstrip("/"))
        for name in sorted(listing.files):
            path = join_path(listing.path, name)
            if globs.matches_glob(glob, join_path(subdirectory, name)) and not privacy_filter.is_private(path):
                yield path
        for name in sorted(listing.directories - listing.links):
            relative_path = join_path(subdirectory, name)
            can_match = globs.can_match_in_directory(glob, relative_path)
            if can_match and not privacy_filter.is_private(join_path(listing.path, name)):
                pending_directories.append(relative_path)


def _select_files(files: InputFiles, is_included: Callable[[str], bool]) -> InputFiles:
    """Return the `files` whose paths `is_included` accepts. A link becomes a copy, as its target may be left out."""
    entries = {path: entry for path, entry in files.iter_reachable_files() if is_included(path)}
    return InputFiles({path: entry for path, entry in entries.items() if not entry.link_target})


def _find_scaffold_in_other_skills(suite_file: SuiteFile, key_path: KeyPath, name: str) -> str | None:
    """Return the scaffold directory `name` of any skill in the project. Raise InputError if there are several."""
    project = suite_file.document.project
    paths = set()
    for skill in suite_file.target_loader.all_skills:
        for subdirectory in filter(None, _SCAFFOLD_SUBDIRECTORIES):
            path = posixpath.normpath(posixpath.join(skill.path, subdirectory, name))
            if is_within(path, skill.path) and project.is_directory(path) and project.contains_path(path):
                paths.add(path)
    if len(paths) > 1:
        message = f"{format_value(name)} is ambiguous: {', '.join(sorted(paths))}"
        raise suite_file.document.create_error("missing-file", key_path, message, "Specify the path of one")
    return paths.pop() if paths else None


def _find_input_path(
    suite_file: SuiteFile, case: Case, declared_path: str, subdirectories: tuple[str, ...]
) -> str | None:
    """Search `subdirectories` for `declared_path`, upward from `suite_file` and then from each target of `case`."""
    project = suite_file.document.project
    target_files = [target.file for target in case.targets if project.contains_path(target.path)]
    for start_file in (suite_file.document.file, *target_files):
        for subdirectory in subdirectories:
            path = project.find_path(join_path(subdirectory, declared_path), get_parent_path(start_file))
            if path is not None:
                return path
    return None


def _read_input_path(context: LoadContext, path: str, destination: str, declaring_file: str) -> InputFiles:
    if not context.project.is_directory(path):
        return context.input_file_cache.read_input_file(path, destination)
    files = read_input_directory(context, path, declaring_file)
    if destination == ".":
        return files
    return files.map_paths(partial(join_path, destination))


def _read_directory_tree(context: LoadContext, directory: str, is_fixture: bool) -> InputFiles:
    """Return the files in `directory` that the agent may see.

    In a fixture, a file that only resembles a suite is data, such as the test data of a program, so it is included.
    """
    is_excluded = context.is_claimed_by_format if is_fixture else context.is_protected_path
    if is_fixture:
        context.consumed_paths.add(directory)
    return context.input_file_cache.read_tree(directory, lambda path: not is_excluded(path), is_fixture)


def _create_not_found_error(document: Document, key_path: KeyPath, declared_path: str) -> InputError:
    message = f"{format_value(declared_path)} is not found between this directory and the project root"
    return document.create_error("missing-file", key_path, message, "Correct the path, or add the file")
