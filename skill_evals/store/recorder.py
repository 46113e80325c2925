"""Recording a run while it executes. The pipeline writes a run to the store only through this module."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.model.episodes import AgentRole, Capture, Episode
from skill_evals.model.input_files import InputFiles, list_reviewable_paths
from skill_evals.model.limits import MB
from skill_evals.model.results import CaseResult, TrialResult
from skill_evals.model.runs import Run, RunPlan, RunTermination, Usage
from skill_evals.model.serialization import compute_digest
from skill_evals.store.blobs import materialize_capture
from skill_evals.store.cache import ReplyCache
from skill_evals.store.cache_keys import compute_cache_key
from skill_evals.store.marks import REVIEWABLE_STATUSES
from skill_evals.store.records import InstructionsRecord
from skill_evals.store.store import RunStore

_MAX_STORED_INPUT_BYTES = 1 * MB
"""The limit for each set of input files. They are stored only for a reviewer, who will not read more."""


class SupportsSecretMasking(Protocol):
    def mask_secrets[T: Struct](self, record: T) -> T:
        """Return a copy of `record` with its secrets masked, or the same object if it contains none."""


class _InputTexts(Struct):
    """Wraps the texts of input files for `mask_secrets`, which takes a struct."""

    files: dict[str, str | None]


class RunRecorder:
    """Masks the secrets in a run's calls and results, writes them to the store, and assembles the `Run`."""

    def __init__(
        self,
        store: RunStore,
        plan: RunPlan,
        fingerprints: Mapping[str, str],
        secrets: SupportsSecretMasking,
        *,
        use_cache: bool,
        resume: bool,
    ) -> None:
        """Create the journal for `plan` in `store`. `fingerprints` maps each agent's name to its fingerprint.

        With `use_cache`, replies are reused from all stored runs. With only `resume`, they come from the resumed runs.
        """
        run_fingerprint = "+".join(sorted(fingerprints.values()))
        resumed_run_ids = store.find_resumable_run_ids(plan, run_fingerprint) if resume else ()
        if use_cache:
            journal_paths = store.list_journal_paths()
        else:
            journal_paths = [store.get_journal_path(run_id) for run_id in resumed_run_ids]
        self.plan = replace(plan, resumed_run_ids=resumed_run_ids)
        self.usage = Usage()
        self.instructions: dict[str, str] = {}
        self._store = store
        self._secrets = secrets
        self._reply_cache = ReplyCache(journal_paths, share_across_cases=use_cache) if journal_paths else None
        self._writer = store.create_run_writer(self.plan, run_fingerprint)
        self._results_by_position: dict[int, CaseResult] = {}
        self._inputs: dict[str, dict[str, str | None]] = {}
        self._instruction_keys_by_text: dict[str, str] = {}
        self._termination = RunTermination()
        self._usage_lock = threading.Lock()

    @property
    def write_error(self) -> str | None:
        """The error that stopped all further writes, if any."""
        return self._writer.write_error

    @property
    def run(self) -> Run:
        """The run as recorded so far."""
        results = [self._results_by_position[position] for position in sorted(self._results_by_position)]
        return Run(self.plan, results, self.instructions, self.usage, self._termination, self._inputs)

    def reuse_cached_reply(
        self,
        fingerprint: str,
        episode: Episode,
        attempt: tuple[int, ...],
        case_id: str,
        role: AgentRole,
        is_sufficient: Callable[[Capture], bool] | None = None,
    ) -> Capture | None:
        """Return the reply of an earlier run for `fingerprint`, `episode` and `attempt`, or None on a cache miss.

        A reply that `is_sufficient` rejects is a miss. Any other is copied to this run's journal, so that each journal
        is self-contained.
        """
        if self._reply_cache is None:
            return None
        cache_key = compute_cache_key(fingerprint, episode, attempt)
        capture = self._reply_cache.find_reply(cache_key, case_id)
        if capture is None or (is_sufficient and not is_sufficient(capture)):
            return None
        self._record_reply(cache_key, case_id, role, capture, is_reused=True)
        return capture

    def add_call(self, cache_key: str | None, case_id: str, role: AgentRole, capture: Capture) -> None:
        """Record the `capture` of a new call, from any thread. With no `cache_key`, the reply is never reused."""
        masked_capture = self._secrets.mask_secrets(capture)
        if masked_capture is not capture:
            cache_key = None  # The masked reply differs from the graded one, so it could get another verdict.
        self._record_reply(cache_key, case_id, role, masked_capture, is_reused=False)

    def add_instructions(self, text: str) -> str | None:
        """Store the instructions `text` once, and return its key. Return None if `text` is empty."""
        if not text:
            return None
        if text not in self._instruction_keys_by_text:
            record = self._secrets.mask_secrets(InstructionsRecord(compute_digest(text), text))
            self._instruction_keys_by_text[text] = record.key
            self.instructions[record.key] = record.text
            self._writer.write_instructions(record)
        return self._instruction_keys_by_text[text]

    def offload_evidence(self, trial: TrialResult) -> TrialResult:
        """Return `trial` with its evidence left on disk if the run is large.

        Use it for a trial that is retained for a long time before its case has a result.
        """
        return self._writer.offload_evidence(trial)

    def add_result(self, position: int, case: Case, result: CaseResult) -> CaseResult:
        """Store `result` of `case` at `position`, and return it with secrets masked and any mark applied.

        The caller must retain and display only the returned result.
        """
        result = self._mask_result(case, _materialize_captures(result))
        if result.inputs and result.status in REVIEWABLE_STATUSES and result.inputs not in self._inputs:
            self._record_inputs(result.inputs, case.files)
        result = self._writer.write_result(position, result)
        result = self._store.marks.apply_to_case(result)
        self._results_by_position[position] = result
        return result

    def finish_run(self, termination: RunTermination, keep_runs: int) -> None:
        """Record `termination`, close the journal, save the summary, and prune the store to `keep_runs` runs."""
        termination = self._secrets.mask_secrets(termination)
        self._writer.finish_run(termination)
        self._termination = replace(termination, stop_reason=self.write_error or termination.stop_reason)
        if not self.write_error:
            self._store.save_summary(self.run)
        self._store.prune_runs(keep_runs)

    def _record_reply(
        self, cache_key: str | None, case_id: str, role: AgentRole, capture: Capture, *, is_reused: bool
    ) -> None:
        self._writer.write_reply(cache_key, case_id, role, capture, is_reused=is_reused)
        with self._usage_lock:
            self.usage.record_call(capture, role, is_reused)

    def _record_inputs(self, inputs_digest: str, files: Mapping[str, bytes]) -> None:
        input_texts = _InputTexts(_select_input_texts(files))
        masked_texts = self._secrets.mask_secrets(input_texts).files
        self._inputs[inputs_digest] = masked_texts
        self._writer.write_inputs(inputs_digest, masked_texts)

    def _mask_result(self, case: Case, result: CaseResult) -> CaseResult:
        """Mask the secrets in `result`, except in the fields that later lookups identify it by."""
        masked_result = self._secrets.mask_secrets(result)
        if masked_result is result:
            return result
        return replace(masked_result, id=case.id, suite=case.suite, path=result.path, agent=result.agent)


def _materialize_captures(result: CaseResult) -> CaseResult:
    trials = []
    for trial in result.trials:
        if trial.capture is not None:
            trial = replace(trial, capture=materialize_capture(trial.capture))
        trials.append(trial)
    return replace(result, trials=tuple(trials))


def _select_input_texts(files: Mapping[str, bytes]) -> dict[str, str | None]:
    """Decode `files`, smallest first, up to `_MAX_STORED_INPUT_BYTES`. The rest, and non-UTF-8 files, map to None."""
    input_files = InputFiles.wrap(files)
    entries = {path: input_files.get_target_entry(path) for path in list_reviewable_paths(input_files)}
    texts: dict[str, str | None] = dict.fromkeys(entries)
    remaining_bytes = _MAX_STORED_INPUT_BYTES
    for path, entry in sorted(entries.items(), key=lambda item: item[1].size):
        if entry.size > remaining_bytes:
            break
        with suppress(UnicodeDecodeError, OSError):
            texts[path] = entry.read_bytes().decode()
            remaining_bytes -= entry.size
    return texts
