"""Tracking of the file changes that the setup and each turn make in a workspace.

Every change of the agent is recorded, not only those that a check asks about, so that editing a check needs no new
agent call. Of the setup's changes, only a bounded part is recorded.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.model import limits
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import SETUP_TURN, FileChange
from skill_evals.model.input_files import InputFiles
from skill_evals.model.link_digests import format_link_digest
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.paths import get_parent_path
from skill_evals.workspace.files import require_free_space
from skill_evals.workspace.snapshots import FileSnapshot, SnapshotReader, create_input_snapshot
lazy from skill_evals.workspace.commit_tracker import CommitTracker

MAX_NEW_CACHE_FILES = 5_000
"""A cache directory to which the agent adds more files than this becomes unlisted, and its new files are ignored."""
MAX_LISTED_SETUP_CHANGES = 5_000
MAX_SETUP_TEXT_BYTES = 2 * limits.MB

_CACHE_NAMES = frozenset({
    ".git", ".venv", "node_modules", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis",
    ".tox", ".nox", ".gradle", ".coverage", ".eslintcache", ".DS_Store",
})  # fmt: skip
_GIT_HOOK_PATTERN = re.compile(r"(?:^|/)\.git/hooks/(?!.*\.sample$)")
# Merely using git or running the tests rewrites these, even if a fixture contains them.
_VOLATILE_PATH_PATTERN = re.compile(r"(?:^|/)(?:\.git/|__pycache__/.*\.pyc$|\.pytest_cache/v/)")
_MAX_INCIDENTAL_TEXT_BYTES = limits.MB // 4


class _PathDifference(Struct, frozen=True, gc=False):
    """The snapshots of `path` at two scans. One is None if the path did not exist."""

    path: str
    previous: FileSnapshot | None
    current: FileSnapshot | None
    is_incidental: bool

    @property
    def kind(self) -> Literal["added", "changed", "deleted"]:
        if self.current is None:
            return "deleted"
        return "added" if self.previous is None else "changed"


class ChangeTracker:
    """The changes to the files in `directory`, starting from `initial_files`. Call `close` when done.

    A change is incidental if it is under one of the `generated_paths` that the CLI writes for itself, or if it is in
    a cache and affects neither an input file nor a git hook.
    """

    def __init__(self, directory: str, initial_files: Mapping[str, bytes], generated_paths: Collection[str]) -> None:
        self.changes: list[FileChange] = []
        self.unlisted_directories: list[str] = []
        self._committed_changes: list[FileChange] = []
        self._unlisted_setup_directories: list[str] = []
        self._directory = directory
        self._generated_prefixes = tuple(f"{path.rstrip('/')}/" for path in generated_paths)
        self._input_files = InputFiles.wrap(initial_files)
        self._reader = SnapshotReader(directory)
        self._commit_trackers_by_prefix: dict[str, CommitTracker] = {}
        self._snapshots: dict[str, FileSnapshot] = {}
        for path, input_file in self._input_files.entries.items():
            self._snapshots[path.removesuffix("/")] = create_input_snapshot(path, input_file)

    def record_changes(self, turn: int) -> None:
        """Record the differences since the previous scan, attributed to `turn`.

        `SETUP_TURN` records the initial state, to which no limit applies. Raise OSError if the differences cannot be
        determined completely, or if the file system is full.
        """
        require_free_space(self._directory)
        differences = self._scan_workspace(is_setup=turn == SETUP_TURN)
        if turn == SETUP_TURN:
            self._record_setup_changes(differences)
            self._track_repositories()
        else:
            self.changes += self._build_changes(differences, turn, limits.MAX_REPLY_BYTES)
            self._record_commits({difference.path for difference in differences}, turn)

    def add_to(self, capture: Capture) -> Capture:
        """Return `capture` with the changes so far."""
        return replace(
            capture,
            changes=tuple(self.changes),
            unlisted_directories=tuple(self.unlisted_directories),
            committed_changes=tuple(self._committed_changes),
            unlisted_setup_directories=tuple(self._unlisted_setup_directories),
        )

    def close(self) -> None:
        self._reader.close()

    def _scan_workspace(self, *, is_setup: bool) -> list[_PathDifference]:
        """Update the snapshots, and return how they have changed."""
        self._reader.reset_budgets()
        previous_snapshots = self._snapshots
        self._snapshots = {}
        for path, status in self._iter_statuses(previous_snapshots, is_setup=is_setup):
            previous = previous_snapshots.get(path)
            is_incidental = self._is_incidental(path)
            with suppress(FileNotFoundError):  # A background process has removed it.
                self._snapshots[path] = self._reader.take_snapshot(path, status, previous, is_incidental=is_incidental)
        return list(self._iter_differences(previous_snapshots))

    def _iter_statuses(self, known_paths: Collection[str], *, is_setup: bool) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each path to track with its status. Raise OSError if the agent has added too many."""
        new_file_count = 0
        cache_paths: list[str] = []
        entries = _walk_directory(self._directory, "", cache_paths)
        if is_setup:
            cache_entries = (self._walk_cache(cache_path) for cache_path in cache_paths)
        else:
            cache_entries = (self._iter_cache_statuses(cache_path, known_paths) for cache_path in cache_paths)
        # The generators read `cache_paths` only after `entries` has filled it.
        for path, status in chain(entries, chain.from_iterable(cache_entries)):
            new_file_count += path not in known_paths
            if new_file_count > limits.MAX_NEW_FILES and not is_setup:
                raise OSError(f"the workspace has more than {limits.MAX_NEW_FILES:,} new files")
            yield path, status

    def _walk_cache(self, cache_path: str) -> Iterator[tuple[str, os.stat_result]]:
        return _walk_directory(os.path.join(self._directory, cache_path), f"{cache_path}/", None)

    def _iter_cache_statuses(
        self, cache_path: str, known_paths: Collection[str]
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the statuses under `cache_path`. If it is unlisted, the directory itself replaces its new files."""
        new_statuses = {}
        is_listed = cache_path not in self.unlisted_directories
        for path, status in self._walk_cache(cache_path):
            if path in known_paths or _GIT_HOOK_PATTERN.search(path):
                yield path, status
            elif is_listed:
                new_statuses[path] = status
                is_listed = len(new_statuses) <= MAX_NEW_CACHE_FILES
        if is_listed:
            yield from new_statuses.items()
            return
        if cache_path not in self.unlisted_directories:
            self.unlisted_directories.append(cache_path)
        yield cache_path, os.lstat(os.path.join(self._directory, cache_path))

    def _iter_differences(self, previous_snapshots: Mapping[str, FileSnapshot]) -> Iterator[_PathDifference]:
        """Yield the added and changed paths, and then the deleted ones."""
        previous_directories = _collect_parent_directories(previous_snapshots)
        current_directories = _collect_parent_directories(self._snapshots)
        for path, current in self._snapshots.items():
            previous = previous_snapshots.get(path)
            if previous is None or not previous.has_same_state(current):
                was_emptied = current.kind == "directory" and path in previous_directories
                yield _PathDifference(path, previous, current, was_emptied or self._is_incidental(path))
        for path in sorted(previous_snapshots.keys() - self._snapshots.keys()):
            previous = previous_snapshots[path]
            was_filled = previous.kind == "directory" and path in current_directories
            yield _PathDifference(path, previous, None, was_filled or self._is_incidental(path))

    def _is_incidental(self, path: str) -> bool:
        if f"{path}/".startswith(self._generated_prefixes):
            return True
        if _CACHE_NAMES.isdisjoint(path.split("/")) or _GIT_HOOK_PATTERN.search(path):
            return False
        return path not in self._input_files or bool(_VOLATILE_PATH_PATTERN.search(path))

    def _build_changes(self, differences: list[_PathDifference], turn: int, max_text_bytes: int) -> list[FileChange]:
        """Convert `differences` to the changes of `turn`, with their texts up to a total of `max_text_bytes`."""
        remaining_bytes = {False: max_text_bytes, True: _MAX_INCIDENTAL_TEXT_BYTES}  # Keyed by `is_incidental`.
        changes = []
        for difference in differences:
            is_incidental = difference.is_incidental
            texts = []
            for snapshot in (difference.current, difference.previous):
                text = self._reader.read_text(snapshot, remaining_bytes[is_incidental])
                remaining_bytes[is_incidental] -= len((text or "").encode())
                texts.append(text)
            text, previous_text = texts
            digest = _get_change_digest(difference.current) if difference.current and text is None else ""
            path = _to_printable_path(difference.path)
            changes.append(FileChange(path, difference.kind, text, previous_text, digest, is_incidental, turn))
        return changes

    def _record_setup_changes(self, differences: list[_PathDifference]) -> None:
        """Record the `differences` that a check is most likely to read, and the directories that have others.

        A change to an input file is always listed, because a check would otherwise read its original content.
        """
        sizes_by_root = Counter(_get_root_name(difference.path) for difference in differences)

        def get_priority(difference: _PathDifference) -> tuple[bool, bool, int]:
            is_in_large_directory = sizes_by_root[_get_root_name(difference.path)] > MAX_LISTED_SETUP_CHANGES // 10
            return is_in_large_directory, difference.is_incidental, difference.path.count("/")

        listed_differences: list[_PathDifference] = []
        unlisted_roots = set()
        for difference in sorted(differences, key=get_priority):
            if difference.previous or len(listed_differences) < MAX_LISTED_SETUP_CHANGES:
                listed_differences.append(difference)
            else:
                unlisted_roots.add(_to_printable_path(_get_root_name(difference.path)))
        self._unlisted_setup_directories += sorted(unlisted_roots)
        changes = self._build_changes(listed_differences, SETUP_TURN, MAX_SETUP_TEXT_BYTES)
        self.changes += sorted(changes, key=lambda change: change.path)

    def _track_repositories(self) -> None:
        ignore_paths = [path for path in self._snapshots if f"/{path}".endswith("/.gitignore")]
        for path in self._snapshots:
            if f"/{path}".endswith("/.git/HEAD"):
                prefix = path.removesuffix(".git/HEAD")
                relative_paths = [file.removeprefix(prefix) for file in ignore_paths if file.startswith(prefix)]
                work_tree = os.path.join(self._directory, prefix)
                self._commit_trackers_by_prefix[prefix] = CommitTracker(work_tree, relative_paths)

    def _record_commits(self, changed_paths: Collection[str], turn: int) -> None:
        """Record the files that the commits of `turn` changed. `changed_paths` are its changes to the workspace.

        Committing a version that the workspace already had before the turn changes nothing, unless the file was
        untracked. That addition is incidental unless the file is git-ignored.
        """
        changes_by_path: dict[str, FileChange] = {}
        for prefix, commit_tracker in self._commit_trackers_by_prefix.items():
            untracked_paths = set()
            for file in commit_tracker.collect_new_files():
                path = prefix + file.path
                if path in changed_paths or not commit_tracker.is_in_work_tree(file):
                    printable_path = _to_printable_path(path)
                    change = FileChange(printable_path, file.kind, is_incidental=self._is_incidental(path), turn=turn)
                    changes_by_path.setdefault(path, change)
                elif file.kind == "added":
                    untracked_paths.add(file.path)
            ignored_paths = commit_tracker.select_ignored_paths(untracked_paths)
            for relative_path in untracked_paths:
                path = prefix + relative_path
                is_incidental = relative_path not in ignored_paths
                change = FileChange(_to_printable_path(path), "added", is_incidental=is_incidental, turn=turn)
                changes_by_path.setdefault(path, change)
        self._committed_changes += [changes_by_path[path] for path in sorted(changes_by_path)]
        if self._committed_changes:
            self._update_commit_digests()

    def _update_commit_digests(self) -> None:
        """Set the `digest` of each committed change to the id of a branch tip that has the change, or clear it."""
        tips_by_path = {}
        for prefix, commit_tracker in self._commit_trackers_by_prefix.items():
            for path, tip in commit_tracker.map_changed_paths_to_tips().items():
                tips_by_path[_to_printable_path(prefix + path)] = tip
        self._committed_changes = [
            replace(change, digest=tips_by_path.get(change.path, "")) for change in self._committed_changes
        ]


def _walk_directory(directory: str, prefix: str, cache_paths: list[str] | None) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path, starting with `prefix`, and the status of each file, symlink and empty directory in `directory`.

    If `cache_paths` is a list, append cache directories to it instead of descending into them. An entry that
    a background process removes during the walk is skipped.
    """
    if prefix.count("/") > limits.MAX_NESTING_DEPTH:
        raise OSError(f"the workspace has directories nested more than {limits.MAX_NESTING_DEPTH} levels deep")
    try:
        names = sorted(os.listdir(directory))
        if prefix and not names:
            yield prefix.removesuffix("/"), os.lstat(directory)
    except FileNotFoundError:
        return
    for name in names:
        absolute_path = os.path.join(directory, name)
        try:
            status = os.lstat(absolute_path)
        except FileNotFoundError:
            continue
        if not stat.S_ISDIR(status.st_mode):
            yield prefix + name, status
        elif cache_paths is not None and name in _CACHE_NAMES:
            cache_paths.append(prefix + name)
        else:
            yield from _walk_directory(absolute_path, f"{prefix}{name}/", cache_paths)


def _collect_parent_directories(paths: Collection[str]) -> set[str]:
    """Return every directory above any of `paths`, except the workspace root."""
    directories = set()
    for path in paths:
        directory = get_parent_path(path)
        while directory and directory not in directories:
            directories.add(directory)
            directory = get_parent_path(directory)
    return directories


def _get_change_digest(snapshot: FileSnapshot) -> str:
    if snapshot.link_target:
        return format_link_digest(_to_printable_path(snapshot.link_target))
    return snapshot.digest


def _get_root_name(path: str) -> str:
    """Return the top-level directory of `path`, or `.` if it has none."""
    name, separator, _ = path.partition("/")
    return name if separator else "."


def _to_printable_path(path: str) -> str:
    return normalize_unicode(os.fsencode(path).decode(errors="backslashreplace"))
