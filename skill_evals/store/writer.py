"""Writing a run's calls and results as journal records, blobs and index entries."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.model.episodes import AgentRole, Capture
from skill_evals.model.results import CaseResult, TrialResult
from skill_evals.model.runs import SCHEMA_VERSION, RunPlan, RunTermination
from skill_evals.store.blobs import BlobStore, create_blob, get_blob_ids, split_capture
from skill_evals.store.index import JournalIndexBuilder
from skill_evals.store.journal import JournalReader, JournalWriter
from skill_evals.store.records import (
    BlobIds,
    BlobRecord,
    EndRecord,
    InputsRecord,
    InstructionsRecord,
    JournalRecord,
    ReplyRecord,
    ResultRecord,
    StartRecord,
)


class RunWriter:
    """Writes one run to a new journal at `path`. It is thread-safe."""

    def __init__(self, path: Path, plan: RunPlan, fingerprint: str) -> None:
        self._journal = JournalWriter(path)
        self._blob_store = BlobStore(JournalReader(path))
        self._index_builder = JournalIndexBuilder()
        self._lock = threading.Lock()
        self._should_buffer_results = plan.mode == "grade"  # These results cost nothing to recompute.
        self._append_record(StartRecord(SCHEMA_VERSION, plan, fingerprint))

    @property
    def write_error(self) -> str | None:
        """The error that stopped all further writes, if any."""
        return self._journal.write_error

    def write_reply(
        self, cache_key: str | None, case_id: str, role: AgentRole, capture: Capture, *, is_reused: bool
    ) -> None:
        """Write the `capture` of one call. With no `cache_key`, the reply is never reused."""
        metadata, blobs = split_capture(capture)
        self._append_record(ReplyRecord(cache_key, case_id, role, is_reused, metadata, get_blob_ids(blobs)), blobs)

    def write_instructions(self, record: InstructionsRecord) -> None:
        self._append_record(record)

    def write_inputs(self, key: str, texts_by_path: Mapping[str, str | None]) -> None:
        """Write the set of input files whose digest is `key`. A file whose text is None is listed without content."""
        blob_ids_by_path: dict[str, str | None] = dict.fromkeys(texts_by_path)
        blobs = []
        for path, text in texts_by_path.items():
            if text is not None:
                blob = create_blob(text)
                blob_ids_by_path[path] = blob.id
                blobs.append(blob)
        self._append_record(InputsRecord(key, blob_ids_by_path), blobs)

    def write_result(self, position: int, result: CaseResult) -> CaseResult:
        """Write `result` at `position`, and return the version to retain: in a large run, its evidence is on disk."""
        stored_trials: list[TrialResult] = []
        trial_blob_ids: list[BlobIds] = []
        blobs: list[BlobRecord] = []
        for trial in result.trials:
            if trial.capture is None:
                stored_trials.append(trial)
                trial_blob_ids.append(())
                continue
            metadata, trial_blobs = split_capture(trial.capture)
            stored_trials.append(replace(trial, capture=metadata))
            trial_blob_ids.append(get_blob_ids(trial_blobs))
            blobs += trial_blobs
        stored_result = replace(result, trials=tuple(stored_trials))
        self._append_record(ResultRecord(position, stored_result, tuple(trial_blob_ids)), blobs)

        retained_trials = []
        for trial, stored_trial, blob_ids in zip(result.trials, stored_trials, trial_blob_ids, strict=True):
            retained_trials.append(self._try_offload_capture(trial, stored_trial.capture, blob_ids))
        return replace(result, trials=tuple(retained_trials))

    def offload_evidence(self, trial: TrialResult) -> TrialResult:
        """Return `trial` with its evidence left on disk, if the run is large and the reply is already written."""
        if trial.capture is None:
            return trial
        metadata, blobs = split_capture(trial.capture)
        return self._try_offload_capture(trial, metadata, get_blob_ids(blobs))

    def finish_run(self, termination: RunTermination) -> None:
        """Write `termination`, close the journal and save its index."""
        self._append_record(EndRecord(termination))
        with self._lock:
            self._journal.close()
            if not self.write_error:
                self._index_builder.save(self._journal.path, self._journal.size_bytes)

    def _try_offload_capture(self, trial: TrialResult, metadata: Capture | None, blob_ids: BlobIds) -> TrialResult:
        """Return `trial` with a lazy capture of `metadata` and `blob_ids`, or unchanged if it should stay in memory."""
        if metadata is None:
            return trial
        lazy_capture = self._blob_store.create_lazy_capture(metadata, blob_ids)
        if lazy_capture is None:
            return trial
        with self._lock:
            is_on_disk = self._journal.flush()
        if not is_on_disk:
            return trial
        return replace(trial, capture=lazy_capture)

    def _append_record(self, record: JournalRecord, blobs: Sequence[BlobRecord] = ()) -> None:
        """Append those of `blobs` that the journal does not contain yet, and then `record`."""
        defer_flush = self._should_buffer_results and isinstance(record, ResultRecord)
        with self._lock:
            new_blobs = {blob.id: blob for blob in blobs if blob.id not in self._blob_store}
            new_records = [*new_blobs.values(), record]
            offsets = self._journal.append(*new_records, defer_flush=defer_flush)
            for offset, new_record in zip(offsets, new_records, strict=False):  # A failed write returns no offsets.
                self._index_builder.add(offset, new_record)
                if isinstance(new_record, BlobRecord):
                    self._blob_store.register_blob(new_record, offset)
