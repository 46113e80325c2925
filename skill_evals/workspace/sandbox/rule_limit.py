"""Reduction of the number of hidden paths, each of which costs a mount in every trial."""

import os
from collections import Counter

from skill_evals.text.paths import iter_ancestors
from skill_evals.workspace.sandbox.path_rules import PathAccess, PathRules, list_entries

MAX_HIDDEN_PATHS = 200
_MIN_INVERTED_ENTRY_COUNT = 25


def limit_hidden_paths(rules: PathRules) -> None:
    """Change `rules` to hide about `MAX_HIDDEN_PATHS` paths at most. This may hide more files, but exposes none."""
    _invert_directories(rules)
    required_directories: set[str] = set()
    for path, access in rules.access_by_path.items():
        if access is not PathAccess.HIDDEN:
            required_directories.update(iter_ancestors(path))
    hidden_paths = _list_hidden_paths(rules)
    max_depth = max((path.count("/") for path in hidden_paths), default=0)
    for depth in range(max_depth, 1, -1):
        if len(hidden_paths) <= MAX_HIDDEN_PATHS:
            return
        parent_directories = {os.path.dirname(path) for path in hidden_paths if path.count("/") == depth}
        rules.hide(parent_directories - required_directories)
        _invert_directories(rules)
        hidden_paths = _list_hidden_paths(rules)


def _invert_directories(rules: PathRules) -> None:
    """Hide each read-only directory in which most entries are hidden, and expose its other entries."""
    hidden_counts = Counter(map(os.path.dirname, _list_hidden_paths(rules)))
    for directory, hidden_count in hidden_counts.items():
        if hidden_count < _MIN_INVERTED_ENTRY_COUNT or rules.get_access(directory) is not PathAccess.READ_ONLY:
            continue
        exposed_entries = list(filter(rules.is_exposed, list_entries(directory)))
        if len(exposed_entries) >= hidden_count:
            continue
        rules.hide([directory])
        for path in exposed_entries:
            if os.path.islink(path):
                rules.symlinks[path] = os.readlink(path)
            else:
                rules.access_by_path.setdefault(path, PathAccess.READ_ONLY)


def _list_hidden_paths(rules: PathRules) -> list[str]:
    """Return the existing paths that `rules` hide inside an exposed directory."""
    paths = [path for path, access in rules.list_effective_rules() if access is PathAccess.HIDDEN]
    return list(filter(os.path.exists, paths))
