"""Symlinks that make files in the user's home directory appear at the same relative paths in a trial's.

A running trial can replace any directory in its home with a symlink, so these functions follow none.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def create_home_links(trial_home: str, paths: Iterable[str]) -> list[Path]:
    """Create a symlink in `trial_home` to each of `paths` that exists in the user's home, and return those paths.

    An entry that the trial has created at the same relative path takes precedence.
    """
    linked_paths = []
    for path in sorted(map(Path, paths)):
        if Path.home() in path.parents and os.pardir not in path.parts and os.path.exists(path):
            with suppress(OSError), _open_parent_directory(trial_home, path) as directory_fd:
                os.symlink(path, path.name, dir_fd=directory_fd)
                linked_paths.append(path)
    return linked_paths


def remove_home_links(trial_home: str, linked_paths: Iterable[Path]) -> None:
    """Remove the symlinks to `linked_paths` from `trial_home`, except those that the trial has replaced."""
    for path in linked_paths:
        with suppress(OSError), _open_parent_directory(trial_home, path) as directory_fd:
            if os.readlink(path.name, dir_fd=directory_fd) == str(path):
                os.unlink(path.name, dir_fd=directory_fd)


@contextmanager
def _open_parent_directory(trial_home: str, path: Path) -> Iterator[int]:
    """Create the directory in `trial_home` that corresponds to the parent of `path`, and yield its descriptor."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as exit_stack:
        directory_fd = os.open(trial_home, flags)
        exit_stack.callback(os.close, directory_fd)
        for name in path.parent.relative_to(Path.home()).parts:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=directory_fd)
            directory_fd = os.open(name, flags, dir_fd=directory_fd)
            exit_stack.callback(os.close, directory_fd)
        yield directory_fd
