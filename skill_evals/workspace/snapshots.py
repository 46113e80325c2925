"""Snapshots of the paths in a workspace, which detect a change without keeping any content in memory."""

import io
import os
import stat
import time
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.model import limits
from skill_evals.model.input_files import InputFile, compute_link_digest
from skill_evals.model.serialization import hash_bytes, hash_file
from skill_evals.workspace.content_spool import ContentSpool, SpooledContent

_MAX_HASHED_BYTES = 2 * limits.MAX_WORKSPACE_BYTES
_MAX_HASHED_NEW_FILE_BYTES = 1024 * limits.MB
# This is keyed by `is_incidental`.
_MAX_RETAINED_BYTES = frozendict({False: 64 * limits.MB, True: limits.MB // 4})
_SECOND_NS = 10**9
_COARSE_TIMESTAMP_RESOLUTION_NS = 2 * _SECOND_NS
_FINE_TIMESTAMP_RESOLUTION_NS = _SECOND_NS // 20


class FileSnapshot(Struct, frozen=True, gc=False):
    """The state of a file, a symlink or an empty directory."""

    kind: Literal["file", "executable", "symlink", "directory"]
    digest: str = ""
    content: InputFile | SpooledContent | None = None
    """Where the content can be read, if it was retained."""
    stat_signature: int | None = None
    """The file is not read again while this is unchanged. None if it changed too recently to trust its timestamps."""
    link_target: str = ""

    def has_same_state(self, other: FileSnapshot) -> bool:
        return self.kind == other.kind and self.digest == other.digest


class SnapshotReader:
    """Takes the snapshots of the files in `directory`, and retains the contents of the small ones until `close`."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._spool = ContentSpool()
        self.reset_budgets()

    def reset_budgets(self) -> None:
        """Reset the byte counts that one scan may hash and retain."""
        self._remaining_hash_bytes = _MAX_HASHED_BYTES
        self._remaining_retained_bytes = dict(_MAX_RETAINED_BYTES)

    def take_snapshot(
        self, path: str, status: os.stat_result, previous: FileSnapshot | None, *, is_incidental: bool
    ) -> FileSnapshot:
        """Return the current snapshot of `path`, which is `previous` if `status` shows that it is unchanged."""
        if stat.S_ISDIR(status.st_mode):
            return FileSnapshot("directory")
        absolute_path = os.path.join(self._directory, path)
        if stat.S_ISLNK(status.st_mode):
            link_target = os.readlink(absolute_path)
            return FileSnapshot("symlink", compute_link_digest(link_target), link_target=link_target)
        signature = hash((status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        if previous and previous.stat_signature == signature:
            return previous
        is_executable = status.st_mode & stat.S_IXUSR and os.name != "nt"
        # If the content is unavailable, any change to the file's metadata counts as a change to the file.
        snapshot = FileSnapshot("executable" if is_executable else "file", f"{signature:x}", stat_signature=signature)
        max_size = self._remaining_hash_bytes if previous else _MAX_HASHED_NEW_FILE_BYTES
        if not stat.S_ISREG(status.st_mode) or status.st_size > min(max_size, self._remaining_hash_bytes):
            return snapshot
        self._remaining_hash_bytes -= status.st_size
        trusted_signature = signature if _has_settled_timestamp(status) else None
        with suppress(PermissionError), open(absolute_path, "rb") as file:
            digest, content = self._read_file(file, status.st_size, previous, is_incidental)
            return replace(snapshot, digest=digest, content=content, stat_signature=trusted_signature)
        return snapshot

    def read_text(self, snapshot: FileSnapshot | None, max_bytes: int) -> str | None:
        """Return the content of `snapshot`, or None if it was not retained, exceeds `max_bytes` or is not UTF-8."""
        content = snapshot.content if snapshot else None
        if content is None or content.size > min(max_bytes, limits.MAX_CAPTURED_FILE_BYTES):
            return None
        try:
            if isinstance(content, InputFile):
                return content.read_bytes().decode()
            return self._spool.read_bytes(content).decode()
        except UnicodeDecodeError:
            return None

    def close(self) -> None:
        self._spool.close()

    def _read_file(
        self, file: io.BufferedReader, size: int, previous: FileSnapshot | None, is_incidental: bool
    ) -> tuple[str, InputFile | SpooledContent | None]:
        """Return the digest of `file`, which has `size` bytes, and the location of its content if that is retained."""
        content = file.read(size) if size <= limits.MAX_CAPTURED_FILE_BYTES else None
        digest = hash_file(file) if content is None else hash_bytes(content)
        if previous and previous.digest == digest:
            return previous.digest, previous.content
        if content is None or size > self._remaining_retained_bytes[is_incidental]:
            return digest, None
        self._remaining_retained_bytes[is_incidental] -= size
        return digest, self._spool.append(io.BytesIO(content))


def create_input_snapshot(path: str, input_file: InputFile) -> FileSnapshot:
    """Return the snapshot of what `write_files` creates for `path` and `input_file`."""
    if path.endswith("/"):
        return FileSnapshot("directory")
    if input_file.link_target:
        return FileSnapshot("symlink", input_file.content_digest, link_target=input_file.link_target)
    is_executable = input_file.is_executable and os.name != "nt"
    return FileSnapshot("executable" if is_executable else "file", input_file.content_digest, input_file)


def _has_settled_timestamp(status: os.stat_result) -> bool:
    """Return whether a further change to the file of `status` would get a later timestamp."""
    is_coarse = status.st_ctime_ns % _SECOND_NS == 0 or os.name == "nt"
    resolution_ns = _COARSE_TIMESTAMP_RESOLUTION_NS if is_coarse else _FINE_TIMESTAMP_RESOLUTION_NS
    return time.time_ns() - status.st_ctime_ns > resolution_ns
