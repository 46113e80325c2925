"""File operations on a workspace: choosing its location, and writing to it without following symlinks."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from skill_evals.errors import UsageError
from skill_evals.model.input_files import InputFile, InputFiles
from skill_evals.processes.reaper import remove_tree
from skill_evals.text.paths import iter_ancestors

INTERPRETERS_BY_EXTENSION = frozendict(
    {
        ".sh": "sh",
        ".bash": "bash",
        ".py": "python3",
        ".js": "node",
        ".mjs": "node",
        ".cjs": "node",
        ".rb": "ruby",
        ".pl": "perl",
        ".php": "php",
    }
)
"""The interpreter of a script that has no shebang line."""

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_INPUT_FILE_AGE_SECONDS = 5
_MIN_FREE_BYTES = 256 * 1024


class WorkspaceSetupError(OSError):
    """The workspace could not be created as the case describes it."""


@cache
def find_isolated_base_directory(inherited_names: tuple[str, ...]) -> str:
    """Return a writable temporary directory that has none of `inherited_names` in it or in any ancestor.

    An agent loads files with those names from the ancestors of its workspace. Raise UsageError if no directory
    qualifies.
    """
    first_inherited_path = None
    for candidate in (tempfile.gettempdir(), "/tmp", "/var/tmp", os.environ.get("PUBLIC")):
        if not candidate or not os.access(candidate, os.W_OK):
            continue
        base_directory = str(Path(candidate).resolve())
        inherited_path = _find_inherited_path(base_directory, inherited_names)
        if inherited_path is None:
            return base_directory
        first_inherited_path = first_inherited_path or inherited_path
    raise UsageError(
        f"cannot isolate the agent: it would load {first_inherited_path} from a parent directory of its workspace. "
        "Set TMPDIR to another directory, or pass --no-isolate-global"
    )


def require_free_space(directory: str) -> None:
    """Raise OSError if the file system of `directory` is full, in which case a write may have failed unnoticed."""
    if not hasattr(os, "statvfs") or not os.path.isdir(directory):
        return
    status = os.statvfs(directory)
    free_blocks = status.f_bfree if os.geteuid() == 0 else status.f_bavail
    # A file system without a fixed capacity reports a total of zero.
    is_out_of_blocks = status.f_blocks and free_blocks * status.f_frsize < _MIN_FREE_BYTES
    is_out_of_inodes = status.f_files and not status.f_favail
    if is_out_of_blocks or is_out_of_inodes:
        raise OSError(f"the file system of {os.path.dirname(directory)} is full. Free some space, or set TMPDIR")


def write_input_files(directory: str, files: Mapping[str, bytes]) -> None:
    """Write `files` to `directory`, with timestamps a few seconds in the past.

    Python and make would otherwise miss an edit that is made in the same second in which the file was written.
    """
    write_files(directory, files)
    timestamp = time.time() - _INPUT_FILE_AGE_SECONDS
    for relative_path, input_file in InputFiles.wrap(files).entries.items():
        if input_file.link_target:
            continue
        with suppress(FileNotFoundError, NotADirectoryError):  # A later file has replaced a parent directory.
            os.utime(os.path.join(directory, relative_path), (timestamp, timestamp))


def write_files(directory: str, files: Mapping[str, bytes]) -> None:
    """Write `files` to `directory`, replacing any conflicting entry. A path that ends in `/` creates a directory.

    No symlink is followed, so none can redirect a write outside `directory`. Raise WorkspaceSetupError if a path is not
    inside `directory`.
    """
    prepared_parent: tuple[str, ...] | None = None
    parent_directory = directory
    for relative_path, input_file in InputFiles.wrap(files).entries.items():
        components = _split_relative_path(relative_path)
        if relative_path.endswith("/"):
            _create_directories(directory, components)
            continue
        if components[:-1] != prepared_parent:
            prepared_parent = components[:-1]
            parent_directory = _create_directories(directory, prepared_parent)
        destination = os.path.join(parent_directory, components[-1])
        _remove_if_present(destination)
        _create_entry(destination, input_file)


def clear_destination(directory: str, relative_path: str) -> str:
    """Remove whatever is at `relative_path` in `directory`, and return the full path for a new entry there.

    Each parent becomes a writable directory that is not a symlink. Raise WorkspaceSetupError if `relative_path` is not
    inside `directory`.
    """
    *parent_names, name = _split_relative_path(relative_path)
    parent_directory = _create_directories(directory, parent_names)
    destination = os.path.join(parent_directory, name)
    _remove_if_present(destination)
    return destination


@contextmanager
def preserve_paths(directory: str, relative_paths: Collection[str], backup_directory: str) -> Iterator[None]:
    """Move whatever writing `relative_paths` in `directory` would replace to `backup_directory`; restore it on exit."""
    replaced_paths = {_find_replaced_path(directory, relative_path) for relative_path in relative_paths}
    # The stack restores in reverse order, so a path is cleared before a replaced parent of it returns.
    with ExitStack() as exit_stack:
        for index, relative_path in enumerate(sorted(replaced_paths)):
            backup_path = os.path.join(backup_directory, str(index))
            _move_to_backup(os.path.join(directory, relative_path), backup_path)
            exit_stack.callback(_restore_backup, directory, relative_path, backup_path)
        yield


def remove_bytecode(directory: str, relative_paths: Collection[str]) -> None:
    """Remove the cached bytecode of the Python files among `relative_paths` in `directory`.

    Python treats bytecode as current if the source has the same size and the same modification time in seconds, and
    would then run stale code.
    """
    for relative_path in relative_paths:
        if not relative_path.endswith(".py"):
            continue
        source_path = Path(os.path.realpath(directory), relative_path)
        cache_directory = str(source_path.parent / "__pycache__")
        # A symlink in the path could lead outside the workspace.
        if not os.path.isdir(cache_directory) or os.path.realpath(cache_directory) != cache_directory:
            continue
        make_directory_writable(cache_directory)
        for name in os.listdir(cache_directory):
            if name.startswith(f"{source_path.stem}."):
                _remove_if_present(os.path.join(cache_directory, name))


def _find_inherited_path(directory: str, inherited_names: Sequence[str]) -> Path | None:
    """Return the nearest existing path that has one of `inherited_names`, in `directory` or an ancestor."""
    for ancestor in iter_ancestors(directory):
        for name in inherited_names:
            path = Path(ancestor, name)
            if os.path.exists(path):
                return path
    return None


def _find_replaced_path(directory: str, relative_path: str) -> str:
    """Return the outermost parent of `relative_path` that is not a real directory, or else `relative_path` itself."""
    components = _split_relative_path(relative_path)
    for depth in range(1, len(components)):
        parent_path = os.path.join(*components[:depth])
        if not _is_real_directory(os.path.join(directory, parent_path)):
            return parent_path
    return relative_path


def _move_to_backup(path: str, backup_path: str) -> None:
    """Move `path`, if it exists, to `backup_path`."""
    if not os.path.lexists(path):
        return
    make_directory_writable(os.path.dirname(path))
    if _is_real_directory(path):
        make_directory_writable(path)
    os.rename(path, backup_path)


def _restore_backup(directory: str, relative_path: str, backup_path: str) -> None:
    """Remove `relative_path` in `directory`, and move `backup_path` there if it exists."""
    destination = clear_destination(directory, relative_path)
    if os.path.lexists(backup_path):
        os.rename(backup_path, destination)


def _is_real_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _split_relative_path(relative_path: str) -> tuple[str, ...]:
    """Return the components of `relative_path`. Raise WorkspaceSetupError if it is empty, absolute or contains `..`."""
    path = Path(relative_path)
    if path.anchor or ".." in path.parts or not path.parts:
        raise WorkspaceSetupError(f"{relative_path!r} is not a path inside the workspace")
    return path.parts


def _create_directories(root: str, components: Sequence[str]) -> str:
    """Make each of the nested `components` under `root` a real, writable directory, and return the innermost."""
    directory = root
    for component in components:
        make_directory_writable(directory)
        directory = os.path.join(directory, component)
        if not _is_real_directory(directory):
            _remove_if_present(directory)
            os.mkdir(directory)
    make_directory_writable(directory)
    return directory


def make_directory_writable(directory: str) -> None:
    """Give the owner of `directory` every permission on it."""
    mode = os.stat(directory).st_mode
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(directory, mode | stat.S_IRWXU)


def _remove_if_present(path: str) -> None:
    if os.path.lexists(path):
        remove_tree(path)


def _create_entry(path: str, input_file: InputFile) -> None:
    """Create `input_file` at `path`, which must not exist. Raise OSError if its source has changed."""
    if input_file.link_target:
        os.symlink(input_file.link_target, path)
        return
    source = input_file.source
    descriptor = os.open(path, _CREATE_FLAGS, 0o777 if input_file.is_executable else 0o666)
    with open(descriptor, "wb") as file:
        if isinstance(source, bytes):
            file.write(source)
            return
        with open(source.path, "rb") as source_file:
            shutil.copyfileobj(source_file, file)
    source.require_unchanged()
