"""An allow list of host paths, with exceptions."""

import os
from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct

from skill_evals.text.paths import iter_ancestors

_MAX_SYMLINK_COUNT = 40


class PathAccess(Enum):
    HIDDEN = auto()
    READ_ONLY = auto()
    READ_WRITE = auto()


class PathRules(Struct):
    """The access to each host path. The rule of the innermost ancestor applies, and a path without one is hidden."""

    access_by_path: dict[str, PathAccess] = {}
    """The rules, by real path."""
    symlinks: dict[str, str] = {}
    """The target of each symlink through which an exposed path is reached."""

    def copy(self) -> PathRules:
        """Return rules that can be changed without affecting these."""
        return PathRules(dict(self.access_by_path), dict(self.symlinks))

    def allow_path(self, paths: Iterable[str], access: PathAccess = PathAccess.READ_ONLY) -> None:
        """Grant `access` to those of the absolute `paths` that exist, and retain the symlinks that lead to them."""
        for path in filter(os.path.exists, paths):
            self.access_by_path[self.follow_symlinks(path)] = access

    def hide(self, paths: Iterable[str]) -> None:
        """Hide the absolute `paths`, which need not exist yet."""
        for path in paths:
            self.access_by_path[os.path.realpath(path)] = PathAccess.HIDDEN

    def follow_symlinks(self, path: str) -> str:
        """Return the real path of the absolute `path`, and add each symlink on the way to `symlinks`."""
        real_path, symlinks = trace_symlinks(path)
        self.symlinks |= symlinks
        return real_path

    def get_access(self, real_path: str) -> PathAccess:
        """Return the access to `real_path`, which must contain no symlink."""
        for ancestor in iter_ancestors(real_path):
            if ancestor in self.access_by_path:
                return self.access_by_path[ancestor]
        return PathAccess.HIDDEN

    def is_exposed(self, real_path: str) -> bool:
        """Return whether `real_path`, which must contain no symlink, can be read."""
        return self.get_access(real_path) is not PathAccess.HIDDEN

    def is_reachable(self, path: str) -> bool:
        """Return whether the absolute `path` can be read under that name, which needs each symlink on the way."""
        real_path, symlinks = trace_symlinks(path)
        has_symlinks = all(link in self.symlinks or self.is_exposed(link) for link in symlinks)
        return has_symlinks and self.is_exposed(real_path)

    def list_effective_rules(self) -> list[tuple[str, PathAccess]]:
        """Return the rules that differ from the access to their parent directory, each after those of its ancestors."""
        rules = []
        for path, access in sorted(self.access_by_path.items()):
            parent_access = PathAccess.HIDDEN if path == "/" else self.get_access(os.path.dirname(path))
            if access is not parent_access:
                rules.append((path, access))
        return rules


def trace_symlinks(path: str) -> tuple[str, dict[str, str]]:
    """Return the real path of the absolute `path`, and the target of each symlink that its resolution follows."""
    symlinks = {}
    real_path = "/"
    pending_names = path.split("/")
    followed_count = 0
    while pending_names:
        candidate = os.path.normpath(os.path.join(real_path, pending_names.pop(0)))
        if followed_count < _MAX_SYMLINK_COUNT and os.path.islink(candidate):
            followed_count += 1
            target = symlinks[candidate] = os.readlink(candidate)
            pending_names[:0] = target.split("/")
            if os.path.isabs(target):
                real_path = "/"
        else:
            real_path = candidate
    return real_path, symlinks


def is_within_any(path: str, directories: Iterable[str]) -> bool:
    """Return whether the absolute `path` equals one of `directories` or lies below one."""
    return not set(iter_ancestors(path)).isdisjoint(directories)


def list_entries(directory: str) -> list[str]:
    """Return the paths of the entries in `directory`, or none if it cannot be listed."""
    try:
        return [os.path.join(directory, name) for name in os.listdir(directory)]
    except OSError:
        return []
