"""Detection of directories that discovery skips: linked git work trees, git-ignored directories and test data."""

import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from skill_evals.errors import InputError
from skill_evals.project.files import Project, find_git_root
from skill_evals.project.git import GIT_COMMAND, build_git_environment
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

# skill-creator keeps a baseline copy of a skill in `skill-snapshot`.
_EXCLUDED_DIRECTORY_NAMES = ("testdata", "skill-snapshot")
_WORK_TREE_POINTER_PATTERN = re.compile(rb"gitdir: .*[/\\]worktrees[/\\][^/\\]+\s*\Z")


def find_excluded_directories(
    project: Project, directories: Collection[str], search_root: str, case_directories: Collection[str] = ()
) -> set[str]:
    """Return those of `directories` that are excluded or lie in an excluded directory below `search_root`.

    All `directories` are within `search_root`, which is never excluded itself, so a user can select an excluded
    directory by naming it. `case_directories` are assumed not to be repositories, since there can be thousands.
    """
    candidates = _collect_ancestors(directories, search_root)
    if not candidates:
        return set()
    excluded_roots = set()
    repositories = set()
    for directory in candidates:
        if directory.rpartition("/")[2] in _EXCLUDED_DIRECTORY_NAMES:
            excluded_roots.add(directory)
    for directory in candidates.difference(case_directories):
        if project.exists(join_path(directory, ".git")):
            repositories.add(directory)
            if _is_linked_work_tree(project, directory):
                excluded_roots.add(directory)
    queryable_directories = _select_queryable_directories(project, candidates, repositories)
    ignored_directories = _find_ignored_directories(project, [search_root or ".", *queryable_directories])
    if search_root not in ignored_directories:
        excluded_roots |= ignored_directories - {"."}
    if not excluded_roots:
        return set()
    return {directory for directory in directories if not excluded_roots.isdisjoint(iter_ancestors(directory))}


def _collect_ancestors(directories: Collection[str], search_root: str) -> set[str]:
    """Return `directories` and their ancestors, limited to those strictly below `search_root`."""
    ancestors: set[str] = set()
    for directory in directories:
        # `iter_ancestors` would be slower here, where the loop runs once for each case.
        while directory != search_root and directory not in ancestors and is_within(directory, search_root):
            ancestors.add(directory)
            directory = get_parent_path(directory)
    return ancestors


def _is_linked_work_tree(project: Project, directory: str) -> bool:
    """Return False for a submodule, which also has a `.git` file but is not a second copy of the project."""
    try:
        content = project.read_bytes(join_path(directory, ".git"))
    except InputError:
        return False
    return bool(_WORK_TREE_POINTER_PATTERN.match(content))


def _select_queryable_directories(project: Project, directories: set[str], repositories: set[str]) -> Collection[str]:
    """Drop `directories` below a symbolic link or one of `repositories`: one such path fails the entire git query."""
    boundaries = set(repositories)
    for parent in directories.intersection(map(get_parent_path, directories)):
        if os.path.islink(project.to_absolute_path(parent)):
            boundaries.add(parent)
    if not boundaries:
        return directories
    return [path for path in directories if boundaries.isdisjoint(iter_ancestors(get_parent_path(path)))]


def _find_ignored_directories(project: Project, directories: list[str]) -> set[str]:
    """Return the outermost of `directories` that git ignores. The first of `directories` is the search root."""
    if find_git_root(Path(project.root)) is None:
        return set()
    # A directory with tracked files is not ignored, but git scans its index once for each path to determine that.
    # The first query therefore skips the index, and the second one covers only the outermost matches.
    matches = _run_check_ignore(project, directories, "--no-index")
    outermost_matches = [path for path in matches if path == directories[0] or get_parent_path(path) not in matches]
    if not outermost_matches:
        return set()
    return _run_check_ignore(project, outermost_matches)


def _run_check_ignore(project: Project, directories: list[str], *options: str) -> set[str]:
    """Return those of `directories` that git ignores, or none if git is missing or refuses to read the repository."""
    command = [*GIT_COMMAND, "-c", "safe.bareRepository=explicit", "check-ignore", "--stdin", "-z", *options]
    query = os.fsencode("".join(f"./{directory}\0" for directory in directories))
    environment = build_git_environment()
    try:
        result = subprocess.run(command, input=query, cwd=project.root, env=environment, capture_output=True)
    except OSError:
        return set()
    return {path.removeprefix("./") for path in os.fsdecode(result.stdout).split("\0") if path}
