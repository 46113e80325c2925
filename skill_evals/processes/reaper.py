"""Cleanup of the processes and temporary directories that calls leave behind, even if skill-eval is killed.

The environment of every call contains `PROCESS_MARKER_VARIABLE`. Run as a script, this module waits for the end of its
standard input, which the operating system closes however the parent exits, and then cleans up. It must therefore import
nothing from the package.

    reaper.py OWNER_ID BASE_DIRECTORY
"""

import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import suppress

lazy import psutil

PROCESS_MARKER_VARIABLE = "SKILL_EVAL_CALL"
"""The environment variable that holds a call's id, which starts with the id of the supervisor that owns the call."""
SCOPE_SEPARATOR = "."
TEMP_DIRECTORY_PREFIX = "skill-eval-"


def get_directory_prefix(owner_id: str) -> str:
    """Return the prefix of the names of the temporary directories that belong to `owner_id`."""
    return f"{TEMP_DIRECTORY_PREFIX}{owner_id}-"


def get_scope_id(call_id: str) -> str:
    """Return the id of the scope of the call `call_id`. A call outside any scope is its own scope."""
    return call_id.partition(SCOPE_SEPARATOR)[0]


def kill_orphans(owner_id: str, is_call_active: Callable[[str], bool] = lambda _: False) -> None:
    """Kill the processes of the finished calls of `owner_id`, including those that left their process group.

    `is_call_active` receives a call id. By default, every call counts as finished.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if _is_orphan(process, owner_id, is_call_active):
                _kill_process_tree(process)


def kill_marked_processes(call_id: str) -> None:
    """Kill the processes of the call `call_id`, or of all calls in the scope with that id, and their descendants."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            marker = process.environ().get(PROCESS_MARKER_VARIABLE, "")
            if call_id in (marker, get_scope_id(marker)):
                _kill_process_tree(process)


def remove_tree(path: str) -> bool:
    """Remove `path` whatever its depth and permissions, and return whether it no longer exists. Follow no symlink."""
    # `unlink` precedes `rmtree`, which would block forever on opening a named pipe that has replaced the directory.
    for remove in (os.rmdir, os.unlink, shutil.rmtree, _force_remove_tree):
        with suppress(OSError, RecursionError):
            remove(path)
            return True
    return not os.path.lexists(path)


def main(owner_id: str, base_directory: str) -> None:
    """Wait for the end of stdin, then remove the processes of `owner_id` and its directories in `base_directory`."""
    sys.stdin.buffer.read()
    kill_orphans(owner_id)
    for name in os.listdir(base_directory):
        if name.startswith(get_directory_prefix(owner_id)):
            remove_tree(os.path.join(base_directory, name))
    # The second pass finds processes that forked during the first, or that only their removed directory identifies.
    kill_orphans(owner_id)


def _is_orphan(process: psutil.Process, owner_id: str, is_call_active: Callable[[str], bool]) -> bool:
    call_id = process.environ().get(PROCESS_MARKER_VARIABLE, "")
    if call_id.startswith(f"{owner_id}-"):
        return not is_call_active(call_id)
    return _is_daemon_in_removed_directory(process, owner_id)


def _is_daemon_in_removed_directory(process: psutil.Process, owner_id: str) -> bool:
    """Return whether the working directory of `process` is a removed temporary directory of `owner_id`.

    This identifies a daemon that lacks the marker variable. A process with a terminal is excluded, because it may be
    the user's shell.
    """
    if sys.platform == "win32":
        return False
    working_directory = process.cwd()
    if get_directory_prefix(owner_id) not in working_directory:
        return False
    return not os.path.isdir(working_directory) and not process.terminal()


def _kill_process_tree(root_process: psutil.Process) -> None:
    for process in (*root_process.children(recursive=True), root_process):
        with suppress(psutil.Error):
            process.kill()


def _force_remove_tree(root: str) -> None:
    """Remove the directory `root`. Move each subdirectory up to `root` first, so that no path exceeds PATH_MAX."""
    if os.path.islink(root):
        raise NotADirectoryError(root)
    os.chmod(root, stat.S_IRWXU)
    pending_directories = _clear_directory(root, root)
    while pending_directories:
        directory = pending_directories.pop()
        pending_directories += _clear_directory(directory, root)
        os.rmdir(directory)
    os.rmdir(root)


def _clear_directory(directory: str, root: str) -> list[str]:
    """Remove the files of `directory`, move its subdirectories to `root`, and return their new paths."""
    moved_directories = []
    for name in os.listdir(directory):
        path = os.path.join(directory, name)
        status = os.lstat(path)
        is_link = stat.S_ISLNK(status.st_mode) or bool(getattr(status, "st_reparse_tag", 0))
        is_directory = stat.S_ISDIR(status.st_mode) and not is_link
        if is_directory or (os.name == "nt" and not is_link):  # Windows cannot remove a read-only file.
            os.chmod(path, stat.S_IRWXU)
        if is_directory:
            destination = os.path.join(root, os.urandom(8).hex())
            os.rename(path, destination)
            moved_directories.append(destination)
        else:
            os.unlink(path)
    return moved_directories


if __name__ == "__main__":
    main(*sys.argv[1:])
