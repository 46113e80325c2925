"""The journal of a run: an append-only file with one JSON record per line.

Each line is decoded independently, so a kill, a full disk or a bad sector loses only the affected lines.
Each run has its own file, so concurrent runs need no lock.
"""

import threading
import weakref
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec

from skill_evals.errors import UsageError
from skill_evals.model.runs import SCHEMA_VERSION
from skill_evals.model.serialization import encode_json, hash_bytes
from skill_evals.store import migration_v1
from skill_evals.store.records import BlobRecord, JournalRecord, StartRecord

_RECORD_DECODER = msgspec.json.Decoder(JournalRecord)
_DECODE_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)
_MAX_BUFFER_BYTES = 64 * 1024


class JournalWriter:
    """Appends records to a new journal. It is not thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size_bytes = 0
        self.write_error: str | None = None
        """Set when a write fails. Nothing is appended after that, because the last line may be incomplete."""
        self._file = path.open("xb", buffering=0)
        self._buffer = bytearray()

    def append(self, *records: JournalRecord, defer_flush: bool = False) -> list[int]:
        """Append `records` and return their byte offsets, or an empty list if they could not be written.

        With `defer_flush`, the records stay in the buffer until it is full or a later call flushes it.
        """
        if self.write_error or self._file.closed:
            return []
        offsets = []
        for record in records:
            offsets.append(self.size_bytes + len(self._buffer))
            self._buffer += encode_json(record)
            self._buffer += b"\n"
        if defer_flush and len(self._buffer) < _MAX_BUFFER_BYTES:
            return offsets
        return offsets if self.flush() else []

    def flush(self) -> bool:
        """Write the buffer, and return whether every appended record is in the file."""
        unwritten = memoryview(self._buffer)
        self._buffer = bytearray()
        try:
            while unwritten:
                byte_count = self._file.write(unwritten)
                self.size_bytes += byte_count
                unwritten = unwritten[byte_count:]
        except OSError as error:
            self.write_error = f"{self.path} cannot be written: {error.strerror}"
        return not self.write_error

    def close(self) -> None:
        """Flush the buffer and close the file."""
        self.flush()
        self._file.close()


class _JournalHeader(msgspec.Struct):
    """The part of the first record that every format version has."""

    schema_version: object


class JournalReader:
    """Reads a journal of any supported format version as current records. A damaged line is read as None."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open_file: BinaryIO | None = None
        self._lock = threading.Lock()

    @cached_property
    def schema_version(self) -> object:
        """The format version that the first line declares. It is inferred if that line is damaged."""
        with suppress(*_DECODE_ERRORS):
            first_line = self._read_line(0).removeprefix(BOM_UTF8)
            return msgspec.json.decode(first_line, type=_JournalHeader).schema_version
        with suppress(OSError), self.path.open("rb") as file:
            has_blobs = any(line.startswith(b'{"record":"blob"') for line in file)
            if not has_blobs:  # Format 1 had no blobs.
                return 1
        return SCHEMA_VERSION

    @cached_property
    def start_record(self) -> StartRecord | None:
        """The first record, or None if it is damaged or missing."""
        record = self.read_record(0)
        return record if isinstance(record, StartRecord) else None

    def iter_records(self) -> Iterator[tuple[int, JournalRecord | None]]:
        """Yield the byte offset and the record of each line."""
        offset = 0
        with self.path.open("rb") as file:
            for line in file:
                yield offset, self._decode_line(line)
                offset += len(line)

    def read_record(self, offset: int) -> JournalRecord | None:
        """Return the record of the line that starts at byte `offset`."""
        return self._decode_line(self._read_line(offset))

    def keep_open(self) -> None:
        """Keep the file open for the lifetime of this reader, so that it stays readable if it is pruned."""
        with self._lock:
            if self._open_file is None:
                self._open_file = self.path.open("rb")
                weakref.finalize(self, self._open_file.close)

    def _read_line(self, offset: int) -> bytes:
        try:
            if self._open_file:
                with self._lock:
                    self._open_file.seek(offset)
                    return self._open_file.readline()
            with self.path.open("rb") as file:
                file.seek(offset)
                return file.readline()
        except OSError:  # A concurrent run has pruned the journal.
            return b""

    def _decode_line(self, line: bytes) -> JournalRecord | None:
        record: JournalRecord
        line = line.removeprefix(BOM_UTF8)
        try:
            if self.schema_version == SCHEMA_VERSION:
                record = _RECORD_DECODER.decode(line)
            elif self.schema_version == 1:
                record = migration_v1.decode_v1_record(line)
            else:
                return None
        except _DECODE_ERRORS:
            return None
        if isinstance(record, BlobRecord) and record.id != hash_bytes(record.value):
            return None
        return record


def validate_schema_version(version: object, path: Path) -> None:
    """Raise UsageError if this release cannot read `version`, the format version of the file at `path`."""
    if version not in range(1, SCHEMA_VERSION + 1):
        raise UsageError(
            f"{path} has format version {version!r}, but this release supports versions 1 to {SCHEMA_VERSION}. "
            "Upgrade skill-eval"
        )
