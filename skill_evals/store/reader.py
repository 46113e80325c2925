"""Reading a complete run from its journal or its JSON report."""

import codecs
from pathlib import Path

import msgspec
from msgspec.structs import replace

from skill_evals.errors import UsageError
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import SCHEMA_VERSION, Run, RunPlan, RunTermination, Usage
from skill_evals.store import migration_v1
from skill_evals.store.blobs import MAX_RESIDENT_BYTES, BlobLookup, BlobStore, assemble_capture, restore_setup_texts
from skill_evals.store.journal import JournalReader, validate_schema_version
from skill_evals.store.records import (
    BlobRecord,
    EndRecord,
    InputsRecord,
    InstructionsRecord,
    JournalRecord,
    ReplyRecord,
    ResultRecord,
)
from skill_evals.text.formatting import format_list

_UNFINISHED_TERMINATION = RunTermination(
    stop_reason="the run was terminated or is still in progress. Finish it with --resume"
)


class _JsonReportHeader(msgspec.Struct):
    """The fields of a JSON report that are not part of the run, but are needed to decode it."""

    schema_version: object = SCHEMA_VERSION
    setup_texts: dict[str, str] = msgspec.field(name="set_up_texts", default={})


class _JournalReplay:
    """The state of a run after the journal records that have been applied so far."""

    def __init__(self, journal: JournalReader) -> None:
        self.results_by_position: dict[int, CaseResult] = {}
        self.instructions: dict[str, str] = {}
        self.inputs: dict[str, dict[str, str | None]] = {}
        self.usage = Usage()
        self.termination = _UNFINISHED_TERMINATION
        self._blob_store = BlobStore(journal)
        self._resident_blobs: dict[str, msgspec.Raw] = {}
        self._input_texts_by_blob_id: dict[str, str | None] = {}

    def apply_record(self, offset: int, record: JournalRecord) -> None:
        """Update the state with `record`, whose line starts at byte `offset`."""
        match record:
            case BlobRecord():
                self._blob_store.register_blob(record, offset)
                if offset < MAX_RESIDENT_BYTES:
                    self._resident_blobs[record.id] = record.value
            case ReplyRecord():
                self.usage.record_call(record.capture, record.role, record.is_reused)
            case InstructionsRecord():
                self.instructions[record.key] = record.text
            case InputsRecord():
                blob_ids = record.blob_ids_by_path
                self.inputs[record.key] = {path: self._read_input_text(blob_id) for path, blob_id in blob_ids.items()}
            case ResultRecord():
                result = restore_case_result(record, self._read_blob, self._blob_store)
                self.results_by_position[record.position] = result
            case EndRecord():
                self.termination = record.termination

    def _read_blob(self, blob_id: str) -> msgspec.Raw | None:
        return self._resident_blobs.get(blob_id) or self._blob_store.read_blob(blob_id)

    def _read_input_text(self, blob_id: str | None) -> str | None:
        if blob_id is None:
            return None
        if blob_id not in self._input_texts_by_blob_id:
            value = msgspec.json.decode(self._read_blob(blob_id) or b"null")
            self._input_texts_by_blob_id[blob_id] = value if isinstance(value, str) else None
        return self._input_texts_by_blob_id[blob_id]


def read_run(path: Path) -> Run:
    """Read the journal (`.jsonl`) or JSON report at `path`. Raise UsageError if it is unreadable or has no run."""
    read_file = _read_journal if path.suffix == ".jsonl" else _read_report
    try:
        run = read_file(path)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    if len(run.plan.agents) > 1:
        return _restore_agent_order(run)
    return run


def restore_case_result(record: ResultRecord, read_blob: BlobLookup, blob_store: BlobStore | None = None) -> CaseResult:
    """Return the result in `record` with its evidence, which `read_blob` provides.

    With `blob_store`, evidence that exceeds the memory limit stays on disk and is loaded on access.
    """
    result = record.case_result
    if len(record.trial_blob_ids) != len(result.trials):  # Format 1 stored the evidence inline.
        return result
    trials = list(result.trials)
    for index, blob_ids in enumerate(record.trial_blob_ids):
        metadata = trials[index].capture
        if metadata is None:
            continue
        capture = None
        if blob_store is not None:
            capture = blob_store.create_lazy_capture(metadata, blob_ids)
        if capture is None:
            capture = assemble_capture(metadata, blob_ids, read_blob)
        trials[index] = replace(trials[index], capture=capture)
    return replace(result, trials=tuple(trials))


def _read_journal(path: Path) -> Run:
    journal = JournalReader(path)
    validate_schema_version(journal.schema_version, path)
    replay = _JournalReplay(journal)
    damaged_line_numbers = []
    for line_number, (offset, record) in enumerate(journal.iter_records(), 1):
        if record is None:
            damaged_line_numbers.append(str(line_number))
        else:
            replay.apply_record(offset, record)

    results = [replay.results_by_position[position] for position in sorted(replay.results_by_position)]
    if journal.start_record is not None:
        plan = journal.start_record.plan
    elif results:
        plan = RunPlan(id=path.stem, started_at="", mode="run", planned_result_count=len(results))
    else:
        raise UsageError(f"{path} contains no run")

    termination = replay.termination
    is_incomplete = journal.start_record is None or len(results) < plan.planned_result_count
    if damaged_line_numbers and is_incomplete and not termination.stop_reason:
        stop_reason = f"{path} is damaged at line {format_list(damaged_line_numbers)}"
        termination = replace(termination, stop_reason=stop_reason)
    return Run(plan, results, replay.instructions, replay.usage, termination, replay.inputs)


def _read_report(path: Path) -> Run:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{path} is encoded as UTF-16, which `>` produces in Windows PowerShell. Save it as UTF-8")
    try:
        header = msgspec.json.decode(content, type=_JsonReportHeader)
        validate_schema_version(header.schema_version, path)
        if header.schema_version != SCHEMA_VERSION:
            raw_run = msgspec.json.decode(content, type=dict)
            migration_v1.migrate_v1_cases(raw_run.get("cases", []))
            return msgspec.convert(raw_run, Run)
        run = msgspec.json.decode(content, type=Run)
        if not header.setup_texts:
            return run
        return replace(run, cases=[restore_setup_texts(result, header.setup_texts) for result in run.cases])
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a JSON report of a run: {error}") from None


def _restore_agent_order(run: Run) -> Run:
    """Return `run` with `plan.agents` in the user's order. JSON keys are stored sorted, but the results are not."""
    commands = run.plan.agents
    ordered_commands = {}
    for result in run.cases:
        if result.agent in commands:
            ordered_commands[result.agent] = commands[result.agent]
    return replace(run, plan=replace(run.plan, agents=ordered_commands | commands))
