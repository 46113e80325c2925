"""Detection of store files that may be part of a cloned repository. Such files must not affect any result."""

import os
from contextlib import suppress
from pathlib import Path

from skill_evals.errors import UsageError
lazy from skill_evals.project.git import run_git

_OVERRIDE_HINT = "To trust this store, set SKILL_EVAL_STORE to its directory"


def reject_symlinks(directory: Path) -> None:
    """Raise UsageError if `directory` or one of its entries is a symbolic link, which could redirect any write."""
    symlink_paths = []
    if directory.is_symlink():
        symlink_paths.append(os.fspath(directory))
    with suppress(OSError), os.scandir(directory) as entries:
        symlink_paths += [entry.path for entry in entries if entry.is_symlink()]
    if symlink_paths:
        raise UsageError(
            f"{symlink_paths[0]} is a symbolic link, so the store is not used. Remove it. {_OVERRIDE_HINT}"
        )


def list_git_tracked_paths(directory: Path) -> frozenset[str]:
    """Return the paths in `directory` that git tracks, in lower case. A submodule is listed as `directory` itself."""
    is_in_repository = any((parent / ".git").exists() for parent in directory.absolute().parents)
    if not is_in_repository:
        return frozenset()
    pathspec = f":(icase){directory.name}"
    try:
        # In a container, another user often owns the checkout, and git refuses to read it without `safe.directory`.
        output = run_git(directory.parent, "-c", "safe.directory=*", "ls-files", "-z", "--", pathspec)
    except OSError:
        return frozenset()
    return frozenset(output.lower().split("\0"))


def format_untrusted_file_message(path: Path) -> str:
    """Return the error message for a command that needs the untrusted file at `path`."""
    return f"{path} is tracked by git, so it may have come with the repository. {_OVERRIDE_HINT}"
