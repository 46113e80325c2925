"""Updates of the user's login files: a refreshed login is saved, and a corrupted one is restored."""

import json
import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from skill_evals.model import limits

_REREAD_DELAY_SECONDS = 0.2


class _Snapshot(Struct, frozen=True):
    """The content and the metadata of a login file."""

    content: bytes
    status: os.stat_result


# Parallel trials share one snapshot, so that none mistakes another's corruption for the user's content.
_LOCK = threading.RLock()
_valid_snapshots: dict[Path, _Snapshot] = {}
_trial_counts: Counter[Path] = Counter()


@contextmanager
def protect_login_file(login_path: Path) -> Iterator[None]:
    """Retain the last valid content of `login_path` during a trial, and restore it on exit if the file is invalid."""
    with _LOCK:
        if login_path not in _valid_snapshots:
            snapshot = _read_snapshot(login_path)
            if snapshot:
                _valid_snapshots[login_path] = snapshot
        restore_invalid_login(login_path)
        _trial_counts[login_path] += 1
    try:
        yield
    finally:
        with _LOCK:
            _trial_counts[login_path] -= 1
            restore_invalid_login(login_path)
            if not _trial_counts[login_path]:
                _valid_snapshots.pop(login_path, None)


def restore_invalid_login(login_path: Path) -> None:
    """Restore the protected `login_path` if it is invalid. A missing file is a logout, and is not recreated."""
    with _LOCK:
        if login_path not in _valid_snapshots or not login_path.is_file():
            return
        valid_snapshot = _valid_snapshots[login_path]
        if login_path.stat().st_mode != valid_snapshot.status.st_mode:
            login_path.chmod(stat.S_IMODE(valid_snapshot.status.st_mode))
        if _try_update_snapshot(login_path):
            return
        time.sleep(_REREAD_DELAY_SECONDS)  # Another CLI process may be between its truncation and its write.
        if login_path.is_file() and not _try_update_snapshot(login_path):
            _write_snapshot(login_path, valid_snapshot)


def save_refreshed_login(refreshed_path: Path, login_path: Path) -> None:
    """Copy `refreshed_path` to the user's `login_path`, unless it is invalid, or `login_path` is newer or missing."""
    refreshed = _read_snapshot(refreshed_path)
    with _LOCK:
        current = _read_snapshot(login_path)
        if refreshed is None or current is None or current.status.st_mtime_ns > refreshed.status.st_mtime_ns:
            return
        if _is_valid_replacement(refreshed.content, current.content):
            _write_snapshot(login_path, refreshed)
            if login_path in _valid_snapshots:
                _try_update_snapshot(login_path)


def _try_update_snapshot(login_path: Path) -> bool:
    """Return whether `login_path` is valid, and if so, retain it as the snapshot to restore."""
    snapshot = _read_snapshot(login_path)
    if snapshot is None or not _is_valid_replacement(snapshot.content, _valid_snapshots[login_path].content):
        return False
    _valid_snapshots[login_path] = snapshot
    return True


def _read_snapshot(path: Path) -> _Snapshot | None:
    """Return the snapshot of `path`, or None unless it is a readable regular file of at most 1 MB."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > limits.MB:
            return None
        return _Snapshot(path.read_bytes(), status)
    except OSError:
        return None


def _write_snapshot(login_path: Path, snapshot: _Snapshot) -> None:
    # Keep the inode, which running sandboxes have mounted, and truncate last, so that the file is never empty.
    with login_path.open("r+b") as file:
        file.write(snapshot.content)
        file.truncate()
    # Another trial compares its refresh time with this one, not with the time of the copy.
    os.utime(login_path, ns=(snapshot.status.st_atime_ns, snapshot.status.st_mtime_ns))


def _is_valid_replacement(content: bytes, current_content: bytes) -> bool:
    """Return whether `content` equals `current_content`, or is not blank and retains one of its non-empty JSON keys."""
    if content == current_content:
        return True
    current_keys = [key for key, value in _parse_json_object(current_content).items() if value]
    if current_keys:
        return any(map(_parse_json_object(content).get, current_keys))
    return bool(content.strip())


def _parse_json_object(content: bytes) -> dict[str, Any]:
    """Return the JSON object in `content`, or an empty dict if it is not one."""
    try:
        document = json.loads(content)
    except ValueError, RecursionError:
        return {}
    return document if isinstance(document, dict) else {}
