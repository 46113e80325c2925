"""Lookup of the paths that git ignores."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
lazy import tempfile

from skill_evals.project.files import SKILL_FILENAME, Project, find_git_root
from skill_evals.project.git import run_git
from skill_evals.text.paths import iter_ancestors, join_path

_LIST_IGNORED_ARGUMENTS = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


class IgnoredPathIndex:
    """The paths of `project` that git ignores. Each repository is queried once, on first use."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._list_repository_paths = cache(self._query_repository)

    def list_skill_paths(self, directory: str) -> frozenset[str] | None:
        """Return the ignored project paths that apply to the skill at the real path `directory`.

        If the skill is outside a repository or is itself ignored, only its own `.gitignore` applies. Return None if it
        has none. The contents of an ignored directory are not listed.
        """
        if self._project.work_tree is not self._project:
            return frozenset()  # Every file of a commit is tracked.
        skill_paths = set(iter_ancestors(join_path(directory, SKILL_FILENAME)))
        absolute_path = os.path.normpath(self._project.to_absolute_path(directory))
        git_root = find_git_root(Path(absolute_path))
        if git_root is not None:
            query_root = str(git_root) if git_root.is_relative_to(self._project.root) else self._project.root
            paths = self._list_repository_paths(query_root)
            if paths is not None and paths.isdisjoint(skill_paths):
                return paths
        if not self._project.is_file(join_path(directory, ".gitignore")):
            return None
        paths = self._to_project_paths(list_ignored_paths_outside_git(absolute_path))
        return paths if paths.isdisjoint(skill_paths) else None

    def _query_repository(self, root: str) -> frozenset[str] | None:
        absolute_paths = list_ignored_paths(root, "-c", "safe.bareRepository=explicit")
        return None if absolute_paths is None else self._to_project_paths(absolute_paths)

    def _to_project_paths(self, absolute_paths: set[str]) -> frozenset[str]:
        root_prefix = self._project.to_absolute_path("")
        return frozenset(path.removeprefix(root_prefix).replace(os.sep, "/") for path in absolute_paths)


def list_ignored_paths(root: str, *git_options: str) -> set[str] | None:
    """Return the paths under `root` that git ignores, or None if no repository covers `root`."""
    try:
        output = run_git(root, *git_options, *_LIST_IGNORED_ARGUMENTS)
    except OSError:
        return None
    paths = {os.path.normpath(os.path.join(root, path)) for path in output.split("\0") if path}
    return None if root in paths else paths


def list_ignored_paths_outside_git(root: str) -> set[str]:
    """Return the paths that the `.gitignore` files under `root` match, or none if git is not installed."""
    with suppress(OSError), tempfile.TemporaryDirectory() as git_directory:
        git_options = (f"--git-dir={git_directory}", f"--work-tree={root}")
        run_git(root, *git_options, "init", "--template=")
        return list_ignored_paths(root, *git_options) or set()
    return set()
