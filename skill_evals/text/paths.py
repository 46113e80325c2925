"""Operations on paths as strings. A project path is POSIX and relative to the project root, which is the empty path."""

import os
from collections.abc import Iterator


def join_path(directory: str, name: str) -> str:
    """Return the project path of `name` in `directory`."""
    return f"{directory}/{name}" if directory else name


def get_parent_path(path: str) -> str:
    """Return the directory that contains the project path `path`."""
    return path.rpartition("/")[0]


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` and then each directory above it, up to the root. `path` is a project path or an absolute path."""
    while True:
        yield path
        parent = os.path.dirname(path)
        if parent == path:
            return
        path = parent


def is_within(path: str, directory: str) -> bool:
    """Return whether the project path `path` equals `directory` or lies below it."""
    if not directory:
        return not path.startswith("../")
    return path == directory or path.startswith(f"{directory}/")
