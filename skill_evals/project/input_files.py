"""Reading of the files that an agent receives, and the filter that withholds expectations, results and secrets."""

import os
import posixpath
import re
from collections.abc import Callable, Collection

from msgspec import Struct

from skill_evals.errors import InputError
from skill_evals.model import limits
from skill_evals.model.input_files import InputFile, InputFiles
from skill_evals.project.files import KEPT_WORKSPACE_MARKER, Project
from skill_evals.project.own_output import is_redirected_output
from skill_evals.project.secret_files import is_environment_filename
from skill_evals.text.paths import get_parent_path, is_within, join_path

SKILL_CREATOR_RESULT_FILENAMES = ("eval_metadata.json", "grading.json")
CAPTURE_FILE_SUFFIX = ".capture"
"""Appended to the name of a saved reply to name the file with the rest of its evidence."""

_OUTSIDE_WORKSPACE_PATTERN = re.compile(r"/|\.\.(?:/|$)|\w:")
# Installing a skill would replace a link at such a path, and lose the files behind it.
_SKILL_PARENT_PATTERN = re.compile(r"\.[^/]+(?:/skills)?")
_REPORT_HEAD_BYTES = 1000
_REPORT_SIGNATURE_PATTERN = re.compile(
    rb'\A## skill-eval:|<title>skill-eval:|<testsuites name="skill-eval"'
    rb'|\A\{"record":"start"|\A\{\s*"schema_version":\s*\d+,\s*"(?:summary|before|run)"'
)


class _TreeListing(Struct):
    """The entries of a directory tree, by relative path."""

    source_paths: dict[str, str] = {}
    """The project path of each regular file."""
    other_entries: dict[str, InputFile] = {}
    """The symbolic links and the empty directories."""


class InputFileCache:
    """A reader that loads each file of `project` once, however many cases share it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._entries_by_path: dict[str, InputFile] = {}
        self._remaining_resident_bytes = limits.MAX_RESIDENT_INPUT_BYTES

    def read_input_file(self, path: str, destination: str) -> InputFiles:
        """Return the file `path` at the workspace path `destination`. Raise InputError if it cannot be an input."""
        _enforce_limits(self._project, path, [path], limits.MAX_WORKSPACE_BYTES, limits.MAX_WORKSPACE_FILES)
        return InputFiles({destination: self._read_entry(path)})

    def read_tree(
        self, directory: str, is_included: Callable[[str], bool] = lambda _: True, include_all: bool = True
    ) -> InputFiles:
        """Return the files below `directory` by relative path, with the relative links that stay inside it.

        `is_included` is called with the project path of each file and directory. `include_all` also reads the
        directories that discovery skips, such as `.git` and `node_modules`, and represents an empty directory as a
        path that ends in a slash. Raise InputError if a file is unreadable or the tree exceeds the workspace limits.
        """
        max_files = limits.MAX_WORKSPACE_FILES
        # Creating a link needs a privilege on Windows.
        preserves_links = os.name == "posix"
        tree = _list_tree(self._project, directory, is_included, max_files, include_all, preserves_links)
        _enforce_limits(self._project, directory, tree.source_paths.values(), limits.MAX_WORKSPACE_BYTES, max_files)
        entries = {path: self._read_entry(source_path) for path, source_path in tree.source_paths.items()}
        return InputFiles(entries | tree.other_entries)

    def _read_entry(self, path: str) -> InputFile:
        if path not in self._entries_by_path:
            max_resident_bytes = min(self._remaining_resident_bytes, limits.MAX_CAPTURED_FILE_BYTES)
            entry = self._project.read_input_file(path, max_resident_bytes)
            if entry.size <= max_resident_bytes:
                self._remaining_resident_bytes -= entry.size
            self._entries_by_path[path] = entry
        return self._entries_by_path[path]


class PrivacyFilter:
    """The rule for which files are withheld from a skill or from rules.

    `is_protected_path` comes from the formats, since only they know which files contain expectations.
    """

    def __init__(self, project: Project, is_protected_path: Callable[[str], bool]) -> None:
        self._project = project
        self.is_protected_path = is_protected_path

    def is_private(self, path: str) -> bool:
        """Return whether the file or directory `path` has secrets, results or expectations, or is outside the root."""
        name = self._project.get_basename(path)
        if (
            is_environment_filename(name)
            or name in SKILL_CREATOR_RESULT_FILENAMES
            or not self._project.contains_path(path)
        ):
            return True
        return self._is_run_result(path) or self.is_protected_path(path)

    def _is_run_result(self, path: str) -> bool:
        """Return whether `path` is the output of an earlier run, which can quote the expected answers."""
        project = self._project
        if not project.is_directory(path):
            return (
                path.endswith(CAPTURE_FILE_SUFFIX)
                or project.exists(path + CAPTURE_FILE_SUFFIX)
                or is_project_report_file(project, path)
                or is_redirected_output(project.to_absolute_path(path))
            )
        # Saved outputs are stored by case id, so their directories are named after suite files.
        if path.endswith((".json", ".yaml", ".yml")) or self._is_store(path):
            return True
        marker_filenames = (KEPT_WORKSPACE_MARKER, *SKILL_CREATOR_RESULT_FILENAMES)
        return any(project.exists(join_path(path, filename)) for filename in marker_filenames)

    def _is_store(self, directory: str) -> bool:
        """Return whether `directory` has the layout of a store, to which SKILL_EVAL_STORE can give any name."""
        if not self._project.is_directory(join_path(directory, "runs")):
            return False
        try:
            return self._project.read_text(join_path(directory, ".gitignore")) == "*\n"
        except InputError:
            return False


def read_directory_files(
    project: Project, directory: str, is_included: Callable[[str], bool] = lambda _: True, *, include_all: bool = False
) -> dict[str, bytes]:
    """Return the files below `directory` that `is_included` accepts.

    Unless `include_all` is true, the directories that discovery skips are omitted.
    """
    tree = _list_tree(project, directory, is_included, limits.MAX_SKILL_FILES, include_all, preserves_links=False)
    _enforce_limits(project, directory, tree.source_paths.values(), limits.MAX_SKILL_BYTES, limits.MAX_SKILL_FILES)
    return {path: project.read_bytes(source_path) for path, source_path in tree.source_paths.items()}


def to_safe_workspace_path(name: str) -> str | None:
    """Return the normalized form of the workspace path `name`, or None if it is outside the workspace."""
    path = posixpath.normpath(name.replace("\\", "/"))
    if _OUTSIDE_WORKSPACE_PATTERN.match(path) or "\0" in path:
        return None
    return path


def is_report_content(content: bytes) -> bool:
    """Return whether `content` starts like a report or a journal that skill-eval wrote."""
    head = content[:_REPORT_HEAD_BYTES]
    # The substring test is much faster than the pattern, which needs one of these two.
    is_candidate = head.startswith(b"{") or b"skill-eval" in head
    return is_candidate and bool(_REPORT_SIGNATURE_PATTERN.search(head))


def is_report_file(path: str) -> bool:
    """Return whether the file system path `path` is a report of skill-eval. Raise OSError if it cannot be read."""
    with open(path, "rb") as file:
        return is_report_content(file.read(_REPORT_HEAD_BYTES))


def is_project_report_file(project: Project, file: str) -> bool:
    """Return whether the project path `file` is a readable report of skill-eval."""
    try:
        return (
            project.is_file(file)
            and project.contains_path(file)
            and is_report_content(project.read_head(file, _REPORT_HEAD_BYTES))
        )
    except InputError:
        return False


def _list_tree(
    project: Project,
    directory: str,
    is_included: Callable[[str], bool],
    max_files: int,
    include_all: bool,
    preserves_links: bool,
) -> _TreeListing:
    """List `directory` without reading its files, and stop once more than `max_files` are found.

    A link is followed, unless `preserves_links` is true and the link stays inside `directory`.
    """
    tree = _TreeListing()
    # Each item has a relative path, and the real paths of that directory and its ancestors, outermost first.
    pending: list[tuple[str, tuple[str, ...]]] = [("", (project.resolve_links(directory),))]
    while pending and len(tree.source_paths) <= max_files:
        subdirectory, real_ancestors = pending.pop()
        listing = project.list_directory(join_path(directory, subdirectory).rstrip("/"), include_all=include_all)
        if include_all and subdirectory and not listing.files and not listing.directories:
            tree.other_entries[f"{subdirectory}/"] = InputFile()
        # Reading by real path lets cases whose `files` are links to one directory share the content too.
        real_directory = real_ancestors[-1]
        source_directory = real_directory if is_within(real_directory, "") else listing.path
        for name in sorted(listing.files | listing.directories):
            path = join_path(listing.path, name)
            relative_path = join_path(subdirectory, name)
            is_link = name in listing.links
            if not is_included(path):
                continue
            if is_link and preserves_links and _is_internal_link(project, directory, relative_path):
                tree.other_entries[relative_path] = InputFile(link_target=project.read_link(path))
            elif name in listing.files:
                tree.source_paths[relative_path] = join_path(source_directory, name)
            else:
                real_path = project.resolve_links(path) if is_link else join_path(real_directory, name)
                is_cycle = is_link and any(is_within(ancestor, real_path) for ancestor in real_ancestors)
                if not is_cycle:
                    pending.append((relative_path, (*real_ancestors, real_path)))
    return tree


def _is_internal_link(project: Project, directory: str, relative_path: str) -> bool:
    """Return whether the link `relative_path` in `directory` has a target that a copy of `directory` also contains."""
    path = join_path(directory, relative_path)
    target = project.read_link(path)
    target_path = posixpath.normpath(posixpath.join(get_parent_path(relative_path), target))
    if _OUTSIDE_WORKSPACE_PATTERN.match(target_path):
        return False
    if _SKILL_PARENT_PATTERN.fullmatch(relative_path) and project.is_directory(path):
        return False
    # The two differ if `..` follows another link in `target`.
    return project.resolve_links(path) == project.resolve_links(join_path(directory, target_path))


def _enforce_limits(project: Project, path: str, file_paths: Collection[str], max_bytes: int, max_files: int) -> None:
    """Raise InputError for `path` if its `file_paths` exceed `max_files` or a total of `max_bytes`."""
    if len(file_paths) > max_files or sum(map(project.get_file_size, file_paths)) > max_bytes:
        raise InputError(
            "unreadable", path or ".", f"exceeds the limit of {max_bytes >> 20:,} MB or {max_files:,} files"
        )
