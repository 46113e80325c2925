"""Marks: the verdicts of a person. A mark applies only to the task, expectations and evidence that were reviewed."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from skill_evals.errors import UsageError
from skill_evals.model.results import CaseResult, Mark, Status
from skill_evals.model.runs import Run
from skill_evals.model.serialization import compute_digest, encode_json
from skill_evals.store import migration_v1
from skill_evals.store.index import IndexedJournalReader
from skill_evals.store.reader import restore_case_result
from skill_evals.store.trust import format_untrusted_file_message
lazy from skill_evals.checks.transcript import compute_evidence_digest

REVIEWABLE_STATUSES = (Status.MANUAL, Status.PARTIAL)


class MarkStore:
    """The append-only file of marks at `path`. It is treated as empty unless `is_trusted` accepts that path."""

    def __init__(self, path: Path, is_trusted: Callable[[Path], bool]) -> None:
        self._path = path
        self._is_trusted = is_trusted

    @property
    def size_bytes(self) -> int:
        """The size of the file. It grows with each mark, so it serves as a version number."""
        return len(self._content)

    def add(self, result: CaseResult, status: Status, note: str) -> None:
        """Store `status` and `note` as the mark on `result`. Raise UsageError if the file is untrusted or read-only."""
        if self._path.exists() and not self._is_trusted(self._path):
            raise UsageError(format_untrusted_file_message(self._path))
        created_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        mark = Mark(result.id, _compute_subject_digest(result), status, note, created_at)
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(b"\n" + encode_json(mark))  # The leading newline terminates an incomplete last line.
        except OSError as error:
            raise UsageError(f"{self._path} cannot be written: {error.strerror}") from None
        for cached_property_name in ("_content", "_marks_by_case_id"):
            vars(self).pop(cached_property_name, None)

    def apply_to_case(self, result: CaseResult) -> CaseResult:
        """Return `result` with the status of its mark, or unchanged if no mark applies."""
        if not self._can_have_mark(result):
            return result
        marks_by_subject = self._marks_by_case_id[result.id]
        mark = marks_by_subject.get(_compute_subject_digest(result))
        if mark is None:
            mark = marks_by_subject.get(migration_v1.compute_v1_mark_subject(result) or "")
        if mark is None:
            return result
        message = f"marked {mark.status} by a person"
        if mark.note:
            message += f": {mark.note}"
        return replace(result, message=message, mark=mark).with_status(mark.status)

    def apply_to_run(self, run: Run) -> Run:
        """Return `run` with the marks applied to its results."""
        return replace(run, cases=[self.apply_to_case(result) for result in run.cases])

    def iter_marked_results(self, journal: IndexedJournalReader, case_ids: Collection[str]) -> Iterator[CaseResult]:
        """Yield the results of `case_ids` in `journal`, with the marks applied.

        The evidence of a result is loaded only if a mark might apply to it.
        """
        for record in journal.find_results(case_ids):
            if self._can_have_mark(record.case_result):
                yield self.apply_to_case(restore_case_result(record, journal.read_blob))
            else:
                yield record.case_result

    def get_case_ids_marked_since(self, previous_size_bytes: int) -> set[str]:
        """Return the ids of the cases that were marked after the file had the size `previous_size_bytes`."""
        return {mark.case_id for mark in _decode_marks(self._content[previous_size_bytes:])}

    @cached_property
    def _content(self) -> bytes:
        if self._path.is_file() and self._is_trusted(self._path):
            return self._path.read_bytes()
        return b""

    @cached_property
    def _marks_by_case_id(self) -> dict[str, dict[str, Mark]]:
        """The newest mark for each case id and subject digest."""
        marks: dict[str, dict[str, Mark]] = {}
        for mark in _decode_marks(self._content):
            marks.setdefault(mark.case_id, {})[mark.subject_digest] = mark
        return marks

    def _can_have_mark(self, result: CaseResult) -> bool:
        return result.status in REVIEWABLE_STATUSES and result.id in self._marks_by_case_id


def _compute_subject_digest(result: CaseResult) -> str:
    """Return a digest of everything that a reviewer of `result` sees."""
    trial_digests = []
    for trial in result.get_trials():
        evidence_digest = compute_evidence_digest(trial.capture) if trial.capture else None
        trial_digests.append((trial.instructions_digest, evidence_digest))
    expectations = [(check.name, check.expected, check.questions) for check in result.checks]
    return compute_digest(result.task, result.prompt, result.inputs, result.guidance, expectations, trial_digests)


def _decode_marks(content: bytes) -> Iterator[Mark]:
    """Yield the marks in `content`. Skip blank lines, and lines that a kill left incomplete."""
    for line in content.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield msgspec.json.decode(line, type=Mark)
