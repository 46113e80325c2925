"""The `index` directory: files derived from a journal, which answer a query without reading the entire journal.

The header of a derived file has the journal's size and the file's own checksum. The file is ignored unless both match.

An index table is a sorted array of 64-bit entries, each with the hash of a lookup key in its high bits and the offset
of a line in its low bits. It is written once, when the run ends, and is rebuilt if it is missing or stale. Hashes can
collide, so every record that a lookup finds is compared with the query.
"""

import sys
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Raw

from skill_evals.store.journal import JournalReader
from skill_evals.store.records import BlobRecord, JournalRecord, ReplyRecord, ResultRecord

_INDEX_DIRECTORY_NAME = "index"
_DERIVED_FILE_EXTENSIONS = ("keys", "lines", "summary")
_OFFSET_BITS = 37
_HASH_BITS = 27
_HASH_MASK = (1 << _HASH_BITS) - 1

IndexTableName = Literal["keys", "lines"]
"""`keys` has only the cache keys, because a cache miss reads that table of every run. `lines` has all other entries."""


class JournalIndexBuilder:
    """Collects the index tables of one journal."""

    def __init__(self) -> None:
        self._tables: dict[IndexTableName, array[int]] = {"keys": array("Q"), "lines": array("Q")}

    def add(self, offset: int, record: JournalRecord | None) -> None:
        """Add the entries for `record`, whose line starts at byte `offset`."""
        match record:
            case BlobRecord():
                self._add_entry("lines", record.id, offset)
            case ResultRecord():
                self._add_entry("lines", record.case_result.id, offset)
            case ReplyRecord(key=str(cache_key)):
                self._add_entry("keys", cache_key, offset)
                self._add_entry("lines", cache_key + record.case_id, offset)

    def save(self, journal_path: Path, journal_size: int) -> dict[IndexTableName, bytes]:
        """Write the tables as derived files of the journal at `journal_path`, and return their contents."""
        contents = {}
        for table_name, entries in self._tables.items():
            content = array("Q", sorted(entries)).tobytes()
            write_derived_file(journal_path, table_name, journal_size, content)
            contents[table_name] = content
        return contents

    def _add_entry(self, table_name: IndexTableName, lookup_key: str, offset: int) -> None:
        self._tables[table_name].append(_compute_entry_prefix(lookup_key) | offset)


class IndexedJournalReader(JournalReader):
    """A journal reader that finds records through the index tables, which it loads on first use."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._tables: dict[IndexTableName, memoryview] = {}

    def iter_replies(self, cache_key: str, case_id: str | None = None) -> Iterator[ReplyRecord]:
        """Yield the replies with `cache_key` that belong to the case `case_id`, or to any case if that is None."""
        if case_id is None:
            candidates = self._iter_candidates("keys", cache_key)
        elif self._has_entry("keys", cache_key):
            candidates = self._iter_candidates("lines", cache_key + case_id)
        else:
            return
        for record in candidates:
            if isinstance(record, ReplyRecord) and record.key == cache_key and case_id in (None, record.case_id):
                yield record

    def find_results(self, case_ids: Collection[str]) -> list[ResultRecord]:
        """Return the final results of the cases in `case_ids`. A case has one result for each agent."""
        table = self._get_table("lines")
        offsets: list[int] = []
        for entry_prefix in set(map(_compute_entry_prefix, case_ids)):
            offsets += _iter_offsets(table, entry_prefix)
        results_by_position = {}
        for offset in sorted(offsets):
            record = self.read_record(offset)
            if isinstance(record, ResultRecord) and record.case_result.id in case_ids:
                results_by_position[record.position] = record
        return list(results_by_position.values())

    def read_blob(self, blob_id: str) -> Raw | None:
        """Return the value of the blob `blob_id`, or None if it is missing or damaged."""
        for record in self._iter_candidates("lines", blob_id):
            if isinstance(record, BlobRecord) and record.id == blob_id:
                return record.value
        return None

    def _has_entry(self, table_name: IndexTableName, lookup_key: str) -> bool:
        offsets = _iter_offsets(self._get_table(table_name), _compute_entry_prefix(lookup_key))
        return next(offsets, None) is not None

    def _iter_candidates(self, table_name: IndexTableName, lookup_key: str) -> Iterator[JournalRecord | None]:
        """Yield each record whose entry in `table_name` has the same hash as `lookup_key`."""
        offsets = _iter_offsets(self._get_table(table_name), _compute_entry_prefix(lookup_key))
        return map(self.read_record, offsets)

    def _get_table(self, table_name: IndexTableName) -> memoryview:
        if table_name not in self._tables:
            self._tables[table_name] = memoryview(self._load_table(table_name)).cast("Q")
        return self._tables[table_name]

    def _load_table(self, table_name: IndexTableName) -> bytes:
        """Read the table `table_name`, or rebuild the index if that table is missing or stale."""
        try:
            journal_size = self.path.stat().st_size
            content = read_derived_file(self.path, table_name, journal_size)
            if content is not None:
                return content
            builder = JournalIndexBuilder()
            for offset, record in self.iter_records():
                builder.add(offset, record)
            return builder.save(self.path, journal_size)[table_name]
        except OSError:  # A concurrent run has pruned the journal.
            return b""


def read_derived_file(journal_path: Path, extension: str, journal_size: int) -> bytes | None:
    """Return the content of the derived file with `extension`, or None if it is missing, damaged or stale."""
    with suppress(OSError), _get_derived_path(journal_path, extension).open("rb") as file:
        header = file.readline()
        content = file.read()
        if header == _build_header(journal_size, content):
            return content
    return None


def write_derived_file(journal_path: Path, extension: str, journal_size: int, content: bytes) -> None:
    """Write `content` to the derived file with `extension`. Ignore errors: a missing file only makes reads slower."""
    path = _get_derived_path(journal_path, extension)
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # Unlinking and creating exclusively never writes through a symbolic link.
        with path.open("xb") as file:
            file.write(_build_header(journal_size, content) + content)


def remove_derived_files(journal_path: Path) -> None:
    """Remove the derived files of the journal at `journal_path`."""
    for extension in _DERIVED_FILE_EXTENSIONS:
        # A file that is missing or cannot be removed must not prevent the removal of the journal.
        with suppress(OSError):
            _get_derived_path(journal_path, extension).unlink()


def _get_derived_path(journal_path: Path, extension: str) -> Path:
    return journal_path.parent.with_name(_INDEX_DIRECTORY_NAME) / f"{journal_path.stem}.{extension}"


def _build_header(journal_size: int, content: bytes) -> bytes:
    return f"{journal_size} {sys.byteorder} {zlib.crc32(content)}\n".encode()


def _compute_entry_prefix(lookup_key: str) -> int:
    """Return the table entry of `lookup_key` for offset 0, which is the lower bound of all its entries."""
    key_hash = zlib.crc32(lookup_key.encode(errors="replace")) & _HASH_MASK
    return key_hash << _OFFSET_BITS


def _iter_offsets(table: memoryview, entry_prefix: int) -> Iterator[int]:
    """Yield the offset in each entry of `table` that has the hash in `entry_prefix`."""
    start_index = bisect_left(table, entry_prefix)
    for entry in table[start_index:]:
        offset = entry - entry_prefix
        if offset >> _OFFSET_BITS:  # This entry and all later ones have a greater hash.
            return
        yield offset
