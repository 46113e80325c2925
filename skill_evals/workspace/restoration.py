"""The `restore` operand of a `command` check, which resets paths to their state after the setup for one command."""

import os
import posixpath
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from skill_evals.model.serialization import hash_file
from skill_evals.text import globs
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.paths import get_parent_path, is_within, join_path
from skill_evals.workspace.files import clear_destination, make_directory_writable, preserve_paths

_MAX_SYMLINK_DEPTH = 10


class PathSnapshot:
    """A copy, in `backup_directory`, of the paths in `workspace_directory` that match any of `patterns`.

    Both directories must be on one file system, and the agent must have no access to `backup_directory`.
    `agent_directory` is the path at which the trial's programs see `workspace_directory`.
    """

    def __init__(
        self, workspace_directory: str, patterns: Collection[str], backup_directory: str, agent_directory: str
    ) -> None:
        self._agent_directory = agent_directory
        self._workspace_directory = workspace_directory
        self._backup_directory = backup_directory
        self._initial_directory = tempfile.mkdtemp(dir=backup_directory)
        expanded_patterns = self._add_link_targets(workspace_directory, patterns)
        for path in _list_matching_paths(workspace_directory, expanded_patterns):
            _copy_entry(workspace_directory, self._initial_directory, path, preserve_mtime=True)

    def list_current_paths(self, patterns: Collection[str]) -> list[str]:
        """Return the paths in the workspace to which `restore` applies for `patterns`."""
        expanded_patterns = self._add_link_targets(self._initial_directory, patterns)
        return _list_matching_paths(self._workspace_directory, expanded_patterns)

    @contextmanager
    def restore(self, patterns: Collection[str]) -> Iterator[bool]:
        """Reset the paths that match `patterns` to the snapshot, and put the agent's state back on exit.

        Matching paths that the snapshot lacks are removed, and so is the bytecode of the restored Python files.
        Yield whether `patterns` match any path, in the snapshot or in the workspace.
        """
        expanded_patterns = self._add_link_targets(self._initial_directory, patterns)
        initial_paths = _list_matching_paths(self._initial_directory, expanded_patterns)
        current_paths = set(_list_matching_paths(self._workspace_directory, expanded_patterns))
        unmodified_paths = set(filter(self._is_unmodified, current_paths.intersection(initial_paths)))
        replaced_paths = current_paths.union(initial_paths)
        for path in initial_paths:
            if path.endswith(".py"):
                replaced_paths.add(join_path(get_parent_path(path), "__pycache__"))
        agent_state_directory = tempfile.mkdtemp(dir=self._backup_directory)
        with preserve_paths(self._workspace_directory, replaced_paths, agent_state_directory):
            for path in initial_paths:
                # A modified file gets a new mtime, so that make rebuilds its dependents.
                preserve_mtime = path in unmodified_paths
                _copy_entry(self._initial_directory, self._workspace_directory, path, preserve_mtime=preserve_mtime)
            yield bool(replaced_paths)

    def _is_unmodified(self, path: str) -> bool:
        """Return whether `path` has the same mode, mtime and content in the workspace as in the snapshot."""
        initial_path = os.path.join(self._initial_directory, path)
        current_path = os.path.join(self._workspace_directory, path)
        return _read_entry_state(initial_path) == _read_entry_state(current_path)

    def _add_link_targets(self, root: str, patterns: Collection[str]) -> set[str]:
        """Return `patterns`, with globs for what they match through the symlinks in `root`."""
        all_globs = {globs.normalize_workspace_path(pattern) for pattern in patterns}
        pending_globs = set(all_globs)
        for _ in range(_MAX_SYMLINK_DEPTH):
            target_globs: set[str] = set()
            for path in _list_matching_paths(root, pending_globs):
                target = self._read_link_target(root, path)
                if target:
                    target_globs.update(_iter_target_globs(pending_globs, path, target))
            pending_globs = target_globs - all_globs
            all_globs |= pending_globs
        return all_globs

    def _read_link_target(self, root: str, path: str) -> str | None:
        """Return the target of the symlink `path` in `root`, relative to the workspace.

        Return None if `path` is not a symlink, or if the target is outside the workspace or is an ancestor of `path`.
        """
        link_path = os.path.join(root, path)
        if not os.path.islink(link_path):
            return None
        workspace_path = self._agent_directory.replace(os.sep, "/")
        link_text = os.readlink(link_path).replace(os.sep, "/")
        absolute_target = posixpath.normpath(posixpath.join(workspace_path, get_parent_path(path), link_text))
        target = absolute_target.removeprefix(f"{workspace_path}/")
        if target == absolute_target or is_within(path, target):
            return None
        return normalize_unicode(target)


def read_file_signatures(directory: str, paths: Collection[str]) -> dict[str, object]:
    """Return a value for each existing one of `paths` in `directory`, which changes if it is written or replaced."""
    signatures: dict[str, object] = {}
    for path in paths:
        absolute_path = os.path.normpath(os.path.join(os.path.realpath(directory), path))
        parent_directory = os.path.dirname(absolute_path)
        if os.path.realpath(parent_directory) != parent_directory or not os.path.lexists(absolute_path):
            continue
        status = os.lstat(absolute_path)
        if not stat.S_ISDIR(status.st_mode):
            # The content is included because two writes within one clock tick have the same ctime.
            signatures[path] = (status.st_ino, status.st_ctime_ns, _read_entry_state(absolute_path))
    return signatures


def _read_entry_state(path: str) -> tuple[int, int, str]:
    """Return the mode and the mtime of `path`, and its digest if it is a readable regular file."""
    status = os.lstat(path)
    digest = ""
    if stat.S_ISREG(status.st_mode):
        with suppress(PermissionError), open(path, "rb") as file:
            digest = hash_file(file)
    return status.st_mode, status.st_mtime_ns, digest


def _iter_target_globs(normalized_globs: Collection[str], link_path: str, target: str) -> Iterator[str]:
    """Yield globs for the real paths of what `normalized_globs` match through `link_path`, a symlink to `target`."""
    link_depth = link_path.count("/") + 1
    for glob in normalized_globs:
        if _matches_any_glob([glob], link_path):
            yield target
        elif not glob.startswith("**") and _can_contain_match([glob], link_path):
            segments = glob.split("/")
            suffix_index = segments.index("**") if "**" in segments[:link_depth] else link_depth
            yield "/".join([target, *segments[suffix_index:]])


def _list_matching_paths(root: str, patterns: Collection[str]) -> list[str]:
    """Return the files, symlinks and empty directories below `root` that match `patterns`. No symlink is followed."""
    normalized_globs = [globs.normalize_workspace_path(pattern) for pattern in patterns]
    matching_paths = []
    pending_directories = [""] if normalized_globs else []
    while pending_directories:
        directory = pending_directories.pop()
        absolute_directory = os.path.join(root, directory)
        make_directory_writable(absolute_directory)
        with os.scandir(absolute_directory) as iterator:
            entries = list(iterator)
        if directory and not entries and _matches_any_glob(normalized_globs, directory):
            matching_paths.append(directory)
        for entry in entries:
            path = posixpath.join(directory, entry.name)
            is_match = _matches_any_glob(normalized_globs, path)
            if entry.is_dir(follow_symlinks=False):
                if is_match or _can_contain_match(normalized_globs, path):
                    pending_directories.append(path)
            elif is_match or _is_link_to_matches(normalized_globs, path, entry):
                matching_paths.append(path)
    return matching_paths


def _matches_any_glob(normalized_globs: Collection[str], path: str) -> bool:
    return any(globs.matches_glob(glob, normalize_unicode(path)) for glob in normalized_globs)


def _can_contain_match(normalized_globs: Collection[str], directory: str) -> bool:
    return any(globs.can_match_in_directory(glob, normalize_unicode(directory)) for glob in normalized_globs)


def _is_link_to_matches(normalized_globs: Collection[str], path: str, entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a symlink through which files could appear under `path` that match a glob.

    A glob that starts with `**` is ignored, because it also matches those files at their real paths.
    """
    if not entry.is_symlink() or os.path.isfile(entry.path):
        return False
    rooted_globs = [glob for glob in normalized_globs if not glob.startswith("**")]
    return _can_contain_match(rooted_globs, path)


def _copy_entry(source_root: str, destination_root: str, path: str, *, preserve_mtime: bool) -> None:
    """Copy the file, symlink or empty directory at `path` from `source_root` to `destination_root`."""
    source = os.path.join(source_root, path)
    destination = clear_destination(destination_root, path)
    if os.path.islink(source) or os.path.isfile(source):
        copy_file = shutil.copy2 if preserve_mtime else shutil.copy
        copy_file(source, destination, follow_symlinks=False)
    elif os.path.isdir(source):
        os.mkdir(destination)
