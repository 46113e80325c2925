"""Detection of the files and directories that contain expectations, in any format. No agent may see them.

A suite's auxiliary paths are those of its expectations that lie outside the file or directory of its cases: tasks,
mocks, scripts and golden files.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from skill_evals.errors import InputError
from skill_evals.formats.builtin_formats import BUILTIN_FILE_FORMATS, DIRECTORY_FORMATS, BuiltinFileFormat
from skill_evals.formats.filenames import CHECK_FILENAMES, PROMPT_FILENAMES, RESERVED_FILENAMES
from skill_evals.formats.registry import (
    FILE_FORMAT_REGISTRY,
    detect_directory_format,
    find_first_claim,
    find_plugin_claim,
    list_builtin_candidates,
)
from skill_evals.formats.unsupported_suites import (
    get_unsupported_suite_reason,
    is_unsupported_suite_candidate,
    list_harbor_protected_paths,
)
from skill_evals.project.documents import Document
from skill_evals.project.files import (
    KEPT_WORKSPACE_MARKER,
    SKILL_FILENAME,
    DirectoryListing,
    Project,
    is_in_eval_directory,
)
from skill_evals.project.input_files import CAPTURE_FILE_SUFFIX, SKILL_CREATOR_RESULT_FILENAMES, is_project_report_file
from skill_evals.project.targets import TargetLoader
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

_REPORT_SUFFIXES = (".json", ".jsonl", ".html", ".htm", ".md", ".xml")
_SHARED_SUITE_FILENAMES = RESERVED_FILENAMES.difference(PROMPT_FILENAMES)


def create_target_loader(project: Project) -> TargetLoader:
    """Return a loader for the skills and rules of `project` that omits any expectations among their files."""
    return TargetLoader(project, is_protected_path)


def is_protected_path(project: Project, path: str) -> bool:
    """Return whether `path` is part of a suite in any format, or looks like a suite in an unsupported one."""
    return (
        is_claimed_by_format(project, path)
        or _is_unsupported_suite(project, path)
        or path in _list_harbor_paths(project, get_parent_path(path))
        or _is_golden_path(project, path)
        or _is_shared_suite_file(project, path)
    )


def is_claimed_by_format(project: Project, path: str) -> bool:
    """Return whether a built-in format or a plugin would read the file or directory `path`."""
    return _is_claimed_by_builtin(project, path) or _is_claimed_by_plugin(project, path)


def find_protected_paths(project: Project) -> list[str]:
    """Return a short list of paths that covers all suites of `project`, selected or not, and all earlier results."""
    return _collect_protected_paths(project, "")


def _collect_protected_paths(project: Project, directory: str) -> list[str]:
    try:
        listing = project.list_directory(directory)
    except InputError:
        return []
    if directory and detect_directory_format(project, listing):
        return [directory]
    if directory and not listing.files and project.exists(join_path(directory, KEPT_WORKSPACE_MARKER)):
        return [directory]
    nested_paths = []
    for name in sorted(listing.directories - listing.links):
        nested_paths += _collect_protected_paths(project, join_path(directory, name))
    protected_filenames = _SHARED_SUITE_FILENAMES if nested_paths else CHECK_FILENAMES
    files = []
    for name in sorted(listing.files):
        is_protected = name in protected_filenames or _is_protected_file(project, listing, name)
        if is_protected:
            files.append(join_path(directory, name))
    suite_paths = _list_auxiliary_paths(project, directory) | _list_plugin_paths(project, listing)
    suite_paths |= _list_harbor_paths(project, directory)
    paths = list(dict.fromkeys([*files, *nested_paths, *sorted(suite_paths)]))
    if directory and paths and _can_hide_directory(project, directory, set(paths)):
        outside_paths = [path for path in paths if not is_within(path, directory)]
        return [directory, *outside_paths]
    return paths


def _can_hide_directory(project: Project, directory: str, protected_paths: set[str]) -> bool:
    """Return whether `directory` has only `protected_paths` and READMEs.

    Anything else, such as a script or a virtual environment, may be needed by the agent.
    """
    listing = project.list_directory(directory, include_all=True)
    for name in listing.files | listing.directories:
        if join_path(directory, name) not in protected_paths and not name.upper().startswith("README"):
            return False
    return True


def _is_protected_file(project: Project, listing: DirectoryListing, filename: str) -> bool:
    return (
        _is_run_result(project, listing, filename)
        or _has_builtin_claim(project, listing, filename)
        or _is_unsupported_suite(project, join_path(listing.path, filename))
    )


def _is_run_result(project: Project, listing: DirectoryListing, filename: str) -> bool:
    """Return whether `filename` is a report or a saved output, which quotes the expectations or a passing reply."""
    if filename.endswith(CAPTURE_FILE_SUFFIX) or filename + CAPTURE_FILE_SUFFIX in listing.files:
        return True
    if filename in SKILL_CREATOR_RESULT_FILENAMES:
        return True
    return filename.endswith(_REPORT_SUFFIXES) and is_project_report_file(project, join_path(listing.path, filename))


def _is_unsupported_suite(project: Project, path: str) -> bool:
    return (
        is_unsupported_suite_candidate(get_parent_path(path), project.get_basename(path))
        and project.is_file(path)
        and get_unsupported_suite_reason(project, path) is not None
    )


@lru_cache(maxsize=256)
def _list_harbor_paths(project: Project, directory: str) -> frozenset[str]:
    try:
        return frozenset(list_harbor_protected_paths(project, project.list_directory(directory)))
    except InputError:
        return frozenset()


def _is_shared_suite_file(project: Project, path: str) -> bool:
    """Return whether `path` is a file such as assertions.json that applies to the case directories below it."""
    directory = get_parent_path(path)
    if project.get_basename(path) not in _SHARED_SUITE_FILENAMES:
        return False
    is_suite_location = is_in_eval_directory(directory, include_test_directories=True)
    for listing in project.walk(directory):
        is_candidate = is_suite_location or get_parent_path(listing.path) == directory
        if is_candidate and detect_directory_format(project, listing):
            return True
    return False


def _is_claimed_by_builtin(project: Project, path: str) -> bool:
    parent_path = get_parent_path(path)
    if any(path in _list_auxiliary_paths(project, directory) for directory in iter_ancestors(parent_path)):
        return True
    if project.is_directory(path):
        return detect_directory_format(project, project.list_directory(path)) is not None
    # Treat the file as if it were next to a skill, so that its content decides regardless of its location.
    skill_listing = DirectoryListing(parent_path, ())
    skill_listing.files.add(SKILL_FILENAME)
    return _has_builtin_claim(project, skill_listing, project.get_basename(path))


def _has_builtin_claim(project: Project, listing: DirectoryListing, filename: str) -> bool:
    candidates = list_builtin_candidates(listing, filename)
    return find_first_claim(candidates, project, join_path(listing.path, filename)) is not None


@lru_cache(maxsize=256)
def _list_auxiliary_paths(project: Project, directory: str) -> frozenset[str]:
    """Return the auxiliary paths of the suites in `directory` that have a built-in format."""
    try:
        listing = project.list_directory(directory)
        return frozenset([*_iter_file_format_paths(project, listing), *_iter_directory_format_paths(project, listing)])
    except InputError:
        return frozenset()


def _is_golden_path(project: Project, path: str) -> bool:
    golden_paths = _find_all_golden_paths(project)
    return bool(golden_paths) and project.resolve_links(path) in golden_paths


@lru_cache(maxsize=8)
def _find_all_golden_paths(project: Project) -> frozenset[str]:
    """Return the real golden paths of the built-in suites in `project`. A suite can refer to any directory."""
    paths: set[str] = set()
    for listing in project.walk(""):
        for file_format, document in _iter_suites_with_protected_paths(project, listing):
            with suppress(InputError):  # Loading the file reports the error.
                paths.update(file_format.list_golden_paths(document))
    return frozenset(map(project.resolve_links, paths))


def _iter_file_format_paths(project: Project, listing: DirectoryListing) -> Iterator[str]:
    for file_format, document in _iter_suites_with_protected_paths(project, listing):
        with suppress(InputError):  # Loading the file reports the error.
            yield from file_format.list_protected_paths(document)


def _iter_suites_with_protected_paths(
    project: Project, listing: DirectoryListing
) -> Iterator[tuple[BuiltinFileFormat, Document]]:
    """Yield the format and the document of each suite file in `listing` whose built-in format has protected paths."""
    for file_format in BUILTIN_FILE_FORMATS:
        if not file_format.has_protected_paths:
            continue
        for filename in listing.files:
            if not file_format.matches_filename(listing, filename):
                continue
            with suppress(InputError):  # Loading the file reports the error.
                document = file_format.open_document(project, join_path(listing.path, filename), is_explicit=False)
                if document is not None:
                    yield file_format, document


def _iter_directory_format_paths(project: Project, listing: DirectoryListing) -> Iterator[str]:
    """Yield paths only from a directory of cases, or of groups of cases: a root can have unrelated `mocks`."""
    if not listing.path or ".claude-plugin" in listing.directories:
        return
    for directory_format in DIRECTORY_FORMATS:
        names = listing.directories.intersection(directory_format.protected_directory_names)
        if not names:
            continue
        descendants = project.walk(listing.path)
        if any(detect_directory_format(project, descendant) is directory_format for descendant in descendants):
            for name in names:
                yield join_path(listing.path, name)


def _is_claimed_by_plugin(project: Project, path: str) -> bool:
    if not FILE_FORMAT_REGISTRY.load_plugins():
        return False
    # The walk of the project skips links and dependency directories, so the path's own directory is searched too.
    if path in _find_sibling_plugin_paths(project, get_parent_path(path)):
        return True
    return not _find_all_plugin_paths(project).isdisjoint(iter_ancestors(project.resolve_links(path)))


@lru_cache(maxsize=256)
def _find_sibling_plugin_paths(project: Project, directory: str) -> frozenset[str]:
    try:
        listing = project.list_directory(directory, include_all=True)
    except InputError:
        return frozenset()
    return _list_plugin_paths(project, listing)


@lru_cache(maxsize=8)
def _find_all_plugin_paths(project: Project) -> frozenset[str]:
    """Return the real paths that plugins protect anywhere in `project`. A suite can refer to any directory."""
    paths: set[str] = set()
    for listing in project.walk(""):
        paths.update(_list_plugin_paths(project, listing))
    return frozenset(map(project.resolve_links, paths))


def _list_plugin_paths(project: Project, listing: DirectoryListing) -> frozenset[str]:
    """Return the files in `listing` that a plugin claims, and their auxiliary paths."""
    paths = set()
    for filename in sorted(listing.files):
        claim = find_plugin_claim(project, listing, filename)
        if claim is None:
            continue
        paths.add(join_path(listing.path, filename))
        if isinstance(claim.result, Document):
            paths.update(claim.file_format.list_protected_paths(claim.result))
    return frozenset(paths)
