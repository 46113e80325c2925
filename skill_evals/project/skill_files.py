"""Selection of the files in a skill's directory that are installed with it."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from urllib.parse import unquote

from skill_evals.project.files import (
    EVAL_DIRECTORY_NAMES,
    PROBE_FILENAMES,
    SKILL_FILENAME,
    SKIPPED_DIRECTORY_NAMES,
    TEST_DIRECTORY_NAMES,
    VIRTUAL_ENVIRONMENT_MARKERS,
    Project,
)
from skill_evals.project.ignored_paths import IgnoredPathIndex
from skill_evals.project.input_files import PrivacyFilter
from skill_evals.project.secret_files import is_secret_path
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

_DEPENDENCY_DIRECTORY_NAMES = frozenset({"node_modules", "site-packages"})
# Version control, the store, caches, and environments that do not work at another path.
_EXCLUDED_NAMES = (SKIPPED_DIRECTORY_NAMES - _DEPENDENCY_DIRECTORY_NAMES) | {".pytest_cache", ".DS_Store"}
_EXCLUDED_ROOT_NAMES = frozenset({*PROBE_FILENAMES, "eval-results"})
# An editor's swap, backup and autosave files can be copies of a suite, or of another version of the skill.
_EDITOR_FILENAME_PATTERN = re.compile(r"\..+\.sw[a-p]|.+~|#.+#|\.#.+")
_BACKUP_SUFFIX_PATTERN = re.compile(r"\.(?:bak|old|orig|rej)$")
_PATH_START = r"(?<![\w.-])"
_PATH_END = r"(?![\w/-]|\.\w)"


class SkillFileFilter:
    """The rule for which paths are installed with the skill in `directory`, whose SKILL.md has `skill_text`."""

    def __init__(
        self,
        project: Project,
        directory: str,
        skill_text: str,
        privacy_filter: PrivacyFilter,
        ignored_path_index: IgnoredPathIndex,
    ) -> None:
        self._project = project
        self._directory = directory
        self._real_directory = project.resolve_links(directory)
        self._skill_text = unquote(skill_text).replace("\\", "/")
        self._privacy_filter = privacy_filter
        self._ignored_path_index = ignored_path_index
        self._read_suite_text = cache(self._read_suite_files)

    def is_installed(self, path: str) -> bool:
        """Return whether the file `path` is installed, or whether the directory `path` may have installed files."""
        relative_path = _to_relative_path(path, self._directory)
        # SKILL.md is always sent. Returning early avoids git and the scan for plugins if the skill has no other file.
        if relative_path == SKILL_FILENAME:
            return True
        if relative_path in _EXCLUDED_ROOT_NAMES or not self._project.contains_path(path):
            return False
        is_directory = self._project.is_directory(path)
        if is_directory and self._is_excluded_directory(path, relative_path):
            return False
        real_path = self._project.resolve_links(path)
        for candidate_path in dict.fromkeys((path, real_path, self._find_original_path(path))):
            if self._is_withheld(candidate_path):
                return False
        if not self.is_ignored(path) and not self._is_suite_input(relative_path):
            return True
        if not is_directory:
            return self._is_file_mentioned(relative_path)
        if self._project.get_basename(path) in _DEPENDENCY_DIRECTORY_NAMES:
            return self._has_path_below(relative_path)
        return True

    def is_ignored(self, path: str) -> bool:
        """Return whether git ignores `path` in the skill. Where git does not decide, dependencies count as ignored."""
        relative_path = _to_relative_path(path, self._directory)
        if self._ignored_paths is None:
            return not _DEPENDENCY_DIRECTORY_NAMES.isdisjoint(relative_path.split("/"))
        real_path = self._project.resolve_links(path)
        candidate_paths = (*iter_ancestors(join_path(self._real_directory, relative_path)), *iter_ancestors(real_path))
        return not self._ignored_paths.isdisjoint(candidate_paths)

    @cached_property
    def _ignored_paths(self) -> frozenset[str] | None:
        return self._ignored_path_index.list_skill_paths(self._real_directory)

    def _find_original_path(self, path: str) -> str:
        """Return the existing path of which `path` is a backup, such as `a` for `a.orig`, or else `path`."""
        original_path = _BACKUP_SUFFIX_PATTERN.sub("", path)
        return original_path if original_path != path and self._project.exists(original_path) else path

    def _is_withheld(self, path: str) -> bool:
        """Return whether `path` is excluded even if SKILL.md mentions it."""
        return (
            not _EXCLUDED_NAMES.isdisjoint(_to_relative_path(path, self._real_directory).split("/"))
            or _EDITOR_FILENAME_PATTERN.fullmatch(self._project.get_basename(path)) is not None
            or is_secret_path(self._project, path)
            or self._privacy_filter.is_private(path)
        )

    def _is_excluded_directory(self, directory: str, relative_path: str) -> bool:
        """Return whether `directory`, at `relative_path` in the skill, holds evals or is a virtual environment."""
        if self._is_eval_directory(directory):
            return not self._has_path_below(relative_path) or self._has_suite(directory)
        return any(self._project.exists(join_path(directory, name)) for name in VIRTUAL_ENVIRONMENT_MARKERS)

    def _is_eval_directory(self, directory: str) -> bool:
        """Return whether `directory` is the conventional location for the suites of this skill or a nested one."""
        if self._project.get_basename(directory) not in EVAL_DIRECTORY_NAMES:
            return False
        return self._project.exists(join_path(get_parent_path(directory), SKILL_FILENAME))

    def _has_suite(self, directory: str) -> bool:
        for listing in self._project.walk(directory):
            for name in listing.files | listing.directories:
                if self._privacy_filter.is_protected_path(join_path(listing.path, name)):
                    return True
        return False

    def _is_suite_input(self, relative_path: str) -> bool:
        """Return whether `relative_path` is in a directory such as `tests`, and a suite file there refers to it."""
        root_name, _, nested_path = relative_path.partition("/")
        if root_name not in TEST_DIRECTORY_NAMES or not nested_path:
            return False
        suite_text = self._read_suite_text(join_path(self._directory, root_name))
        if not suite_text:
            return False
        # A suite names a path relative to its own file, which can be at any depth.
        for name in nested_path.split("/"):
            if re.search(rf"{_PATH_START}{re.escape(name)}(?:/\**|/\*[^\s/]*)?(?=[\"',\]}}]|$)", suite_text, re.M):
                return True
        filename = self._project.get_basename(nested_path)
        return "." in filename and _has_path(suite_text, filename)

    def _read_suite_files(self, directory: str) -> str:
        """Return the concatenated text of the suite files below `directory`."""
        contents = map(self._project.read_bytes, self._iter_suite_files(directory))
        return b"\n".join(contents).decode(errors="replace").replace("\r", "")

    def _iter_suite_files(self, directory: str) -> Iterator[str]:
        for listing in self._project.walk(directory):
            for name in listing.files - listing.links:
                path = join_path(listing.path, name)
                if name.endswith((".json", ".yaml", ".yml")) and self._privacy_filter.is_protected_path(path):
                    yield path

    def _has_path_below(self, relative_directory: str) -> bool:
        """Return whether SKILL.md has a path that continues below `relative_directory`."""
        return bool(re.search(rf"{_PATH_START}{re.escape(relative_directory)}/[\w@.]", self._skill_text))

    def _is_file_mentioned(self, relative_path: str) -> bool:
        """Return whether SKILL.md names the file `relative_path`, or one of its directories as a whole."""
        if _has_path(self._skill_text, relative_path):
            return True
        filename = self._project.get_basename(relative_path)
        if self._has_bare_filename(filename, relative_path):
            return True
        for directory in filter(None, iter_ancestors(get_parent_path(relative_path))):
            if self._project.get_basename(directory) in _DEPENDENCY_DIRECTORY_NAMES:
                return False
            if _has_directory(self._skill_text, directory):
                return True
        return False

    def _has_bare_filename(self, filename: str, relative_path: str) -> bool:
        """Return whether SKILL.md has `filename` without a directory, and can only mean `relative_path` by it."""
        if "." not in filename or filename not in self._skill_text:
            return False
        if not _DEPENDENCY_DIRECTORY_NAMES.isdisjoint(relative_path.split("/")):
            return False
        if self._project.exists(join_path(self._directory, filename)):
            return False
        return bool(re.search(rf"(?<![\w./-]){re.escape(filename)}{_PATH_END}", self._skill_text))


def _to_relative_path(path: str, directory: str) -> str:
    """Return `path` relative to `directory`, or unchanged if it is outside `directory`."""
    return path[len(directory) :].lstrip("/") if is_within(path, directory) else path


def _has_path(text: str, path: str) -> bool:
    """Return whether `text` has a path that ends in `path`."""
    return path in text and bool(re.search(rf"{_PATH_START}{re.escape(path)}{_PATH_END}", text))


def _has_directory(text: str, directory: str) -> bool:
    """Return whether `text` names all of `directory`: `data/`, `data/*.csv`, or `data` as code, but not as a word."""
    if directory not in text:
        return False
    if f"`{directory}`" in text or f"({directory})" in text or _has_path(text, f"{directory}/"):
        return True
    return _has_path(text, directory if "/" in directory else f"./{directory}")
