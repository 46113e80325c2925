"""Mounts of the agent's login files that can be hidden and exposed while the sandbox runs.

The mounts of a running sandbox cannot be changed. So the files are mounted below a subdirectory of the gate directory,
and their usual paths are symlinks to those mounts. When the host moves that subdirectory out of the gate directory, the
mounts move with it, and no path in the sandbox leads to them.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from skill_evals.text.paths import iter_ancestors
from skill_evals.workspace.sandbox.path_rules import PathAccess, PathRules, list_entries

GATE_PATH = "/sandbox/login"
_SUBDIRECTORY_NAME = "files"


class LoginGate:
    """The gate of one trial, whose host directories are in `root`. It is open until the first call of `close`."""

    def __init__(self, root: str) -> None:
        self.directory = os.path.join(root, "login")
        self._open_path = os.path.join(self.directory, _SUBDIRECTORY_NAME)
        self._closed_path = os.path.join(root, "hidden-login")
        os.makedirs(self._open_path)

    def add_login(self, login: PathRules, rules: PathRules) -> list[tuple[str, str, PathAccess]]:
        """Add symlinks for the paths of `login` to `rules`. Return each mount as its source, target and access."""
        rules.symlinks |= login.symlinks
        occupied_directories: set[str] = set()
        for path in (*rules.access_by_path, *rules.symlinks):
            occupied_directories.update(iter_ancestors(os.path.dirname(path)))
        mounts = []
        for login_path, access in login.list_effective_rules():
            if rules.is_exposed(login_path):
                if access is PathAccess.READ_WRITE:
                    rules.allow_path([login_path], access)
                continue
            for path in _split_directory(login_path, occupied_directories, rules):
                target = f"{GATE_PATH}/{_SUBDIRECTORY_NAME}{path}"
                if not any(ancestor in rules.symlinks for ancestor in iter_ancestors(path)):
                    rules.symlinks[path] = target
                self._create_mount_point(path)
                mounts.append((path, target, access))
        return mounts

    def open(self) -> None:
        """Make the login files reachable."""
        if os.path.isdir(self._closed_path):
            os.rename(self._closed_path, self._open_path)

    def close(self) -> None:
        """Make the login files unreachable."""
        if os.path.isdir(self._open_path):
            os.rename(self._open_path, self._closed_path)

    def _create_mount_point(self, path: str) -> None:
        mount_point = Path(self._open_path + path)
        mount_point.parent.mkdir(parents=True, exist_ok=True)
        if os.path.isdir(path):
            mount_point.mkdir(exist_ok=True)
        else:
            mount_point.touch()


def _split_directory(path: str, occupied_directories: set[str], rules: PathRules) -> Iterator[str]:
    """Yield `path`, or its entries if it is among `occupied_directories` and so cannot be replaced by a symlink.

    An entry that has its own rule in `rules` is omitted. An entry that is a symlink is added to `rules` instead.
    """
    if path not in occupied_directories:
        yield path
        return
    for entry in list_entries(path):
        if os.path.islink(entry):
            rules.symlinks[entry] = os.readlink(entry)
        elif entry not in rules.access_by_path:
            yield from _split_directory(entry, occupied_directories, rules)
