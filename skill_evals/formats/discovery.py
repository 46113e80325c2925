"""Discovery of the directories that are cases, and of the files that can contain cases."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from skill_evals.errors import InputError
from skill_evals.formats.base import DirectoryFormat
from skill_evals.formats.builtin_formats import CASE_DIRECTORY_FORMAT
from skill_evals.formats.filenames import (
    CASE_FILENAMES,
    RESERVED_FILENAMES,
    SUITE_FILENAMES,
    is_complete_case_directory,
)
from skill_evals.formats.registry import (
    detect_directory_format,
    find_plugin_claim,
    list_builtin_candidates,
    list_plugin_candidates,
)
from skill_evals.formats.unsupported_suites import is_unsupported_suite_candidate
from skill_evals.project.files import DirectoryListing, Project
from skill_evals.text.formatting import get_natural_sort_key
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

_SUITE_FILENAME_PATTERN = re.compile("eval|trigger|cases|tests", re.IGNORECASE)
_CASE_DIRECTORY_NAME_PATTERN = re.compile(r"case(?:[-_ ]|\d)", re.IGNORECASE)


class DiscoveredCaseDirectory(Struct, frozen=True):
    """A directory that is one case, which can be incomplete."""

    listing: DirectoryListing
    directory_format: DirectoryFormat


class DiscoveredFile(Struct, frozen=True):
    """A file in the directory `listing` that a format may claim, or that may be a suite in an unsupported format."""

    listing: DirectoryListing
    filename: str
    is_explicit: bool = False

    @property
    def path(self) -> str:
        return join_path(self.listing.path, self.filename)


type DiscoveredSource = DiscoveredCaseDirectory | DiscoveredFile


def discover_case_sources(project: Project, path: str) -> list[DiscoveredSource]:
    """Return the sources of cases at or below the file or directory `path`, in a stable order."""
    if not project.is_directory(path):
        filename = project.get_basename(path)
        if filename not in RESERVED_FILENAMES:
            return [_discover_explicit_file(project, path)]
        path = get_parent_path(path)
    listing = project.list_directory(path)
    sources = _DiscoveryWalker(project, path).walk_directory(listing)
    if not sources and (_has_case_files(listing) or _has_case_name(listing)):
        return [DiscoveredCaseDirectory(listing, CASE_DIRECTORY_FORMAT)]
    return sources


def is_instruction_file(project: Project, path: str) -> bool:
    """Return whether `path` is a SKILL.md or a rules file, as opposed to a suite or a part of a case."""
    filename = project.get_basename(path)
    if not path.endswith(".md") or filename in RESERVED_FILENAMES or not project.is_file(path):
        return False
    if _find_enclosing_case(project, path) is not None:
        return False
    return find_plugin_claim(project, project.list_directory(get_parent_path(path)), filename) is None


class _DiscoveryWalker:
    """One traversal of the tree below `root_directory`."""

    def __init__(self, project: Project, root_directory: str) -> None:
        self._project = project
        self._visited_roots = [root_directory]

    def walk_directory(self, listing: DirectoryListing) -> list[DiscoveredSource]:
        """Return the sources at or below the directory `listing`."""
        directory_format = detect_directory_format(self._project, listing)
        if directory_format is None:
            return list(self._iter_nested_sources(listing))
        if directory_format is not CASE_DIRECTORY_FORMAT or listing.directories <= {"files"}:
            return [DiscoveredCaseDirectory(listing, directory_format)]
        # An accidental prompt.md next to a suite's assertions.json must not hide the suite's cases.
        child_cases = [child for child in self._list_children(listing) if is_complete_case_directory(child)]
        if child_cases and "expected.json" not in listing.files:
            return list(self._iter_nested_sources(listing))
        return [DiscoveredCaseDirectory(case_listing, directory_format) for case_listing in (listing, *child_cases)]

    def _iter_nested_sources(self, listing: DirectoryListing) -> Iterator[DiscoveredSource]:
        for filename in sorted(listing.files):
            if _is_candidate_file(listing, filename):
                yield DiscoveredFile(listing, filename)
        children = self._list_children(listing)
        is_suite = bool(listing.files & SUITE_FILENAMES) or any(map(is_complete_case_directory, children))
        for child in children:
            is_link = _get_directory_name(child) in listing.links
            sources = []
            if not is_link or detect_directory_format(self._project, child) or self._try_enter_link(child.path):
                sources = self.walk_directory(child)
            if _is_probable_case(child, is_in_suite=is_suite) and not any(map(self._is_certain_source, sources)):
                yield DiscoveredCaseDirectory(child, CASE_DIRECTORY_FORMAT)
            else:
                yield from sources

    def _list_children(self, listing: DirectoryListing) -> list[DirectoryListing]:
        children = []
        for name in sorted(listing.directories, key=get_natural_sort_key):
            path = join_path(listing.path, name)
            try:
                children.append(self._project.list_directory(path))
            except InputError:
                # An unreadable directory is reported as an invalid case if its name indicates that it is a case.
                children.append(DirectoryListing(path, ()))
        return children

    def _try_enter_link(self, link: str) -> bool:
        """Mark the target of `link` as visited. Return False if it is outside the project or is reached anyway."""
        target = self._project.resolve_links(link)
        is_reached = any(is_within(target, root) or is_within(root, target) for root in self._visited_roots)
        if is_reached or not self._project.contains_path(link):
            return False
        self._visited_roots.append(target)
        return True

    def _is_certain_source(self, source: DiscoveredSource) -> bool:
        """Return whether `source` certainly contains cases.

        A matching built-in format is not sufficient: any JSON file in an eval directory matches, including a misnamed
        `expected.json`.
        """
        if isinstance(source, DiscoveredCaseDirectory):
            return True
        if _SUITE_FILENAME_PATTERN.search(source.filename) and list_builtin_candidates(source.listing, source.filename):
            return True
        return find_plugin_claim(self._project, source.listing, source.filename) is not None


def _discover_explicit_file(project: Project, path: str) -> DiscoveredSource:
    listing = project.list_directory(get_parent_path(path))
    filename = project.get_basename(path)
    if not list_builtin_candidates(listing, filename):
        enclosing_case = _find_enclosing_case(project, path)
        if enclosing_case is not None:
            return enclosing_case
    return DiscoveredFile(listing, filename, is_explicit=True)


def _find_enclosing_case(project: Project, file: str) -> DiscoveredCaseDirectory | None:
    """Return the case that contains `file`, either directly or in a subdirectory such as `graders`, or None."""
    for directory in islice(iter_ancestors(get_parent_path(file)), 2):
        if not directory:
            break
        listing = project.list_directory(directory)
        directory_format = detect_directory_format(project, listing)
        if directory_format is not None:
            return DiscoveredCaseDirectory(listing, directory_format)
    return None


def _is_candidate_file(listing: DirectoryListing, filename: str) -> bool:
    # Plugins come last, so that a file which matches a built-in format causes no scan of the entry points.
    return bool(
        list_builtin_candidates(listing, filename)
        or is_unsupported_suite_candidate(listing.path, filename)
        or list_plugin_candidates(listing, filename)
    )


def _is_probable_case(listing: DirectoryListing, *, is_in_suite: bool) -> bool:
    """Return whether the directory `listing` was intended as a case, even if it is incomplete.

    One `report.md` is not sufficient. A second indication is required, such as the directory's name or its siblings.
    """
    if not _has_case_files(listing):
        return is_in_suite and _has_case_name(listing)
    if is_in_suite or _has_case_name(listing):
        return True
    path_names = listing.path.split("/")
    is_below_evals = "evals" in path_names[:-1] and "files" not in path_names
    return is_below_evals and any(filename.lower() in ("prompt.md", "expected.json") for filename in listing.files)


def _has_case_name(listing: DirectoryListing) -> bool:
    return bool(_CASE_DIRECTORY_NAME_PATTERN.match(_get_directory_name(listing)))


def _has_case_files(listing: DirectoryListing) -> bool:
    return any(filename.lower() in CASE_FILENAMES for filename in listing.files)


def _get_directory_name(listing: DirectoryListing) -> str:
    return listing.path.rpartition("/")[2]
