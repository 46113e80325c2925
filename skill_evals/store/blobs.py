"""Content-addressed storage of evidence, separate from the records that refer to it.

A capture is split into metadata (its usage and error) and evidence. A journal stores the evidence as blobs, which a
large run leaves on disk until they are accessed. A JSON report likewise stores each long setup file once, by digest.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast, override

import msgspec
from msgspec.structs import astuple, replace

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import SETUP_TURN, Evidence, FileChange
from skill_evals.model.limits import MB
from skill_evals.model.results import CaseResult
from skill_evals.model.serialization import compute_digest, encode_json, hash_bytes
from skill_evals.store.journal import JournalReader
from skill_evals.store.records import BlobIds, BlobRecord
from skill_evals.store.text_deltas import TextDelta, decode_change_texts, encode_change_texts

MAX_RESIDENT_BYTES = 4 * MB
"""The total size of the evidence that a run keeps in memory."""
_SMALL_BLOB_BYTES = 500
"""Evidence up to this size always stays in memory, because it is smaller than its own result."""
_MISSING_EVIDENCE_MESSAGE = "the evidence of this trial was on a damaged line of the stored run"


class _StoredEvidence(Evidence, frozen=True, omit_defaults=True):
    """The value of an evidence blob. `text_deltas` has the texts that `encode_change_texts` removed from `changes`."""

    text_deltas: dict[str, TextDelta] = msgspec.field(default_factory=dict)


_MEAN_FILES_PER_CHUNK = 32
# The leading fields of `Capture` are those of `Evidence`. Access by position is several times faster than by name.
_EMPTY_EVIDENCE_VALUES = astuple(Evidence())
_EVIDENCE_FIELD_COUNT = len(_EMPTY_EVIDENCE_VALUES)
_METADATA_ATTRIBUTES = frozenset({*Capture.__struct_fields__[_EVIDENCE_FIELD_COUNT:], "tokens"})
_EVIDENCE_DECODER = msgspec.json.Decoder(_StoredEvidence)
_CHUNK_DECODER = msgspec.json.Decoder(tuple[FileChange, ...])

type BlobLookup = Callable[[str], msgspec.Raw | None]
"""Returns the value for a blob id, or None if the blob is missing."""


class BlobStore:
    """The blobs of one journal. It decides which captures stay in memory, and loads the others on demand."""

    def __init__(self, journal: JournalReader) -> None:
        self._journal = journal
        self._offset_and_size_by_id: dict[str, tuple[int, int]] = {}
        self._total_evidence_bytes = 0
        # One entry is enough: callers read several attributes of one capture before they move to the next.
        self.load_capture = lru_cache(maxsize=1)(self._read_capture)

    def __contains__(self, blob_id: str) -> bool:
        return blob_id in self._offset_and_size_by_id

    def register_blob(self, blob: BlobRecord, offset: int) -> None:
        """Record that `blob` is stored at byte `offset` of the journal."""
        self._offset_and_size_by_id[blob.id] = offset, len(blob.value)

    def read_blob(self, blob_id: str) -> msgspec.Raw | None:
        """Return the value of the blob `blob_id`, or None if it is not registered or is damaged."""
        if blob_id not in self._offset_and_size_by_id:
            return None
        offset, _ = self._offset_and_size_by_id[blob_id]
        record = self._journal.read_record(offset)
        return record.value if isinstance(record, BlobRecord) else None

    def create_lazy_capture(self, metadata: Capture, blob_ids: BlobIds) -> Capture | None:
        """Return a proxy that loads `blob_ids` on access, or None if the capture should stay in memory.

        It stays if it is small, if the evidence so far fits in `MAX_RESIDENT_BYTES`, or if it could not be reloaded.
        """
        evidence_bytes = 0
        for blob_id in blob_ids:
            if blob_id not in self._offset_and_size_by_id:
                return None
            _, blob_bytes = self._offset_and_size_by_id[blob_id]
            evidence_bytes += blob_bytes
        self._total_evidence_bytes += evidence_bytes
        if evidence_bytes <= _SMALL_BLOB_BYTES or self._total_evidence_bytes <= MAX_RESIDENT_BYTES:
            return None
        try:
            self._journal.keep_open()
        except OSError:  # The store has been deleted.
            return None
        return cast(Capture, LazyCapture(metadata, blob_ids, self))

    def _read_capture(self, metadata: Capture, blob_ids: BlobIds) -> Capture:
        return assemble_capture(metadata, blob_ids, self.read_blob)


class LazyCapture:
    """A proxy for a `Capture` that keeps only the metadata in memory, and loads the evidence on access."""

    __slots__ = ("_blob_ids", "_blob_store", "_metadata")

    def __init__(self, metadata: Capture, blob_ids: BlobIds, blob_store: BlobStore) -> None:
        self._metadata = metadata
        self._blob_ids = blob_ids
        self._blob_store = blob_store

    def load(self) -> Capture:
        """Return the complete capture."""
        return self._blob_store.load_capture(self._metadata, self._blob_ids)

    def __getattr__(self, name: str) -> Any:
        if name in _METADATA_ATTRIBUTES:
            return getattr(self._metadata, name)
        return getattr(self.load(), name)

    @override
    def __eq__(self, other: object) -> bool:
        return self.load() == other

    @override
    def __hash__(self) -> int:
        return hash(self.load())

    @override
    def __repr__(self) -> str:
        return repr(self.load())

    @override
    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.load().__reduce__()


def materialize_capture(capture: Capture) -> Capture:
    """Return `capture` as a real `Capture`, loading it if it is a `LazyCapture`."""
    return capture if isinstance(capture, Capture) else capture.load()


def create_blob(value: object) -> BlobRecord:
    """Encode `value` as JSON in a blob whose id is the digest of that JSON."""
    content = encode_json(value)
    return BlobRecord(hash_bytes(content), msgspec.Raw(content))


def get_blob_ids(blobs: Sequence[BlobRecord]) -> BlobIds:
    return tuple([blob.id for blob in blobs])


def split_capture(capture: Capture) -> tuple[Capture, list[BlobRecord]]:
    """Split `capture` into its metadata and the blobs of its evidence.

    The file changes of the setup go in separate blobs, so that trials with the same setup share them.
    """
    values = astuple(materialize_capture(capture))
    evidence = _StoredEvidence(*values[:_EVIDENCE_FIELD_COUNT])
    metadata = Capture(*_EMPTY_EVIDENCE_VALUES, *values[_EVIDENCE_FIELD_COUNT:])
    changes = evidence.changes
    if not changes:
        return metadata, [create_blob(evidence)]
    setup_change_count = _count_leading_setup_changes(changes)
    agent_changes, text_deltas = encode_change_texts(changes[setup_change_count:])
    agent_evidence = replace(evidence, changes=agent_changes, text_deltas=text_deltas)
    return metadata, [create_blob(agent_evidence), *_iter_chunk_blobs(changes[:setup_change_count])]


def try_assemble_capture(metadata: Capture, blob_ids: BlobIds, read_blob: BlobLookup) -> Capture | None:
    """Reverse `split_capture` for `metadata` and `blob_ids`. Return None if a blob is missing or invalid."""
    if not blob_ids:
        return metadata
    evidence_json, *chunks = map(read_blob, blob_ids)
    try:
        # A missing blob is decoded as empty input, which raises DecodeError.
        evidence = _EVIDENCE_DECODER.decode(evidence_json or b"")
        if evidence.text_deltas:
            evidence = replace(evidence, changes=decode_change_texts(evidence.changes or (), evidence.text_deltas))
        if chunks:
            changes: list[FileChange] = []
            for chunk in chunks:
                changes += _CHUNK_DECODER.decode(chunk or b"")
            changes += evidence.changes or ()
            evidence = replace(evidence, changes=tuple(changes))
    except msgspec.DecodeError:
        return None
    return Capture(*astuple(evidence)[:_EVIDENCE_FIELD_COUNT], *astuple(metadata)[_EVIDENCE_FIELD_COUNT:])


def assemble_capture(metadata: Capture, blob_ids: BlobIds, read_blob: BlobLookup) -> Capture:
    """Return the result of `try_assemble_capture`, or else `metadata` with a note that its evidence is missing."""
    capture = try_assemble_capture(metadata, blob_ids, read_blob)
    if capture is None:
        return replace(metadata, notes=(_MISSING_EVIDENCE_MESSAGE,))
    return capture


def extract_setup_texts(result: CaseResult, texts_by_digest: dict[str, str]) -> CaseResult:
    """Return `result` with the text of each long setup file replaced by its digest and added to `texts_by_digest`."""

    def extract_text(change: FileChange) -> FileChange:
        if change.text is None or len(change.text) <= _SMALL_BLOB_BYTES or change.digest:
            return change
        digest = compute_digest(change.text)
        texts_by_digest.setdefault(digest, change.text)
        return replace(change, text=None, digest=digest)

    return _map_setup_changes(result, extract_text)


def restore_setup_texts(result: CaseResult, texts_by_digest: Mapping[str, str]) -> CaseResult:
    """Return `result` with the texts that `extract_setup_texts` moved to `texts_by_digest` put back."""

    def restore_text(change: FileChange) -> FileChange:
        if change.digest not in texts_by_digest:
            return change
        return replace(change, text=texts_by_digest[change.digest], digest="")

    return _map_setup_changes(result, restore_text)


def _count_leading_setup_changes(changes: Sequence[FileChange]) -> int:
    for index, change in enumerate(changes):
        if change.turn != SETUP_TURN:
            return index
    return len(changes)


def _iter_chunk_blobs(setup_changes: Sequence[FileChange]) -> Iterator[BlobRecord]:
    """Yield `setup_changes` in chunks, with each large file in a chunk of its own.

    The boundaries depend on the paths, so they are the same in every trial. A file that differs between trials, such
    as a log, then prevents the sharing of only one small chunk.
    """
    chunk: list[FileChange] = []
    for change in setup_changes:
        is_large = len(change.text or "") > _SMALL_BLOB_BYTES
        if chunk and (is_large or _is_chunk_boundary(change.path)):
            yield create_blob(chunk)
            chunk = []
        if is_large:
            yield create_blob([change])
        else:
            chunk.append(change)
    if chunk:
        yield create_blob(chunk)


def _is_chunk_boundary(path: str) -> bool:
    return zlib.crc32(path.encode(errors="replace")) % _MEAN_FILES_PER_CHUNK == 0


def _map_setup_changes(result: CaseResult, transform: Callable[[FileChange], FileChange]) -> CaseResult:
    """Return `result` with `transform` applied to each file change of the setup, in every trial."""
    trials = []
    for trial in result.trials:
        if trial.capture and trial.capture.changes:
            capture = materialize_capture(trial.capture)
            changes = list(trial.capture.changes)
            for index, change in enumerate(changes):
                if change.turn == SETUP_TURN:
                    changes[index] = transform(change)
            trial = replace(trial, capture=replace(capture, changes=tuple(changes)))
        trials.append(trial)
    return replace(result, trials=tuple(trials))
