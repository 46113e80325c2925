"""The record types of a run's journal.

This is a stored format. Add fields with defaults, or increment `SCHEMA_VERSION` and write a migration.
"""

import msgspec
from msgspec import Raw, Struct

from skill_evals.model.episodes import AgentRole, Capture
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import RunPlan, RunTermination

BlobIds = tuple[str, ...]
"""The blobs of one capture: first its evidence, then any chunks of the file changes that the setup made."""


class _BaseJournalRecord(Struct, frozen=True, omit_defaults=True, tag_field="record"):
    """One line of a journal. Each subclass declares the `tag` that its lines are stored under."""


class StartRecord(_BaseJournalRecord, frozen=True, tag="start"):
    """The first record of a journal. `fingerprint` identifies the run's agents."""

    schema_version: int
    plan: RunPlan
    fingerprint: str = ""


class BlobRecord(_BaseJournalRecord, frozen=True, tag="blob"):
    """Evidence or a file's text, written once however many records refer to it. `id` is the digest of `value`."""

    id: str
    value: Raw


class ReplyRecord(_BaseJournalRecord, frozen=True, tag="reply"):
    """One call of an agent or a judge. `key` is its cache key. A reply with no key is never reused."""

    key: str | None
    case_id: str = msgspec.field(name="case")
    role: AgentRole
    is_reused: bool = msgspec.field(name="reused")
    capture: Capture
    blob_ids: BlobIds = msgspec.field(name="evidence", default=())


class InstructionsRecord(_BaseJournalRecord, frozen=True, tag="instructions"):
    """One distinct instruction text. Trials refer to it by `key`."""

    key: str
    text: str


class InputsRecord(_BaseJournalRecord, frozen=True, tag="inputs"):
    """One set of input files: the blob id for each path, or null if the file's text was not stored."""

    key: str
    blob_ids_by_path: dict[str, str | None] = msgspec.field(name="files")


class ResultRecord(_BaseJournalRecord, frozen=True, tag="result"):
    """The result of one case, with the blob ids of each trial. It replaces an earlier result at the same `position`."""

    position: int
    case_result: CaseResult = msgspec.field(name="case")
    trial_blob_ids: tuple[BlobIds, ...] = msgspec.field(name="evidence", default=())


class EndRecord(_BaseJournalRecord, frozen=True, tag="end"):
    """The last record of a journal. It is missing if the run was killed or is still in progress."""

    termination: RunTermination = msgspec.field(name="ending")


JournalRecord = StartRecord | BlobRecord | ReplyRecord | InstructionsRecord | InputsRecord | ResultRecord | EndRecord
