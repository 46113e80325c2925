"""The store directory, `.skill-eval` by default: adding, finding, querying and pruning its runs."""

import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from skill_evals.errors import UsageError
from skill_evals.model.runs import Run, RunPlan
from skill_evals.store import trust
from skill_evals.store.index import IndexedJournalReader, remove_derived_files
from skill_evals.store.journal import JournalReader
from skill_evals.store.marks import MarkStore
from skill_evals.store.reader import read_run
from skill_evals.store.records import InstructionsRecord, StartRecord
from skill_evals.store.resume import select_resumable_run_ids, select_unfinished_run_ids
from skill_evals.store.summaries import MeanCallUsage, RunSummary, RunSummaryCache
from skill_evals.store.writer import RunWriter
from skill_evals.text.formatting import format_list

_JOURNAL_FILENAME = re.compile(r"[0-9].*\.jsonl")
_RELATIVE_REFERENCE = re.compile(r"(?:last|latest)(?:~([0-9]{1,9}))?")
_REPORT_SIGNATURE = rb'"summary":\s*\{\s*"total"'
_REPORT_HEAD_BYTES = 4096
_RUN_ID_RANDOM_DIGITS = 4
_SECONDS_PER_DAY = 24 * 3600
_MAX_RESUMABLE_AGE_DAYS = 30


class RunStore:
    """The stored runs and marks.

    A directory that the user specifies is trusted entirely. The default one may be part of a cloned repository.
    """

    def __init__(
        self, directory: str | os.PathLike[str] | None = None, environment: Mapping[str, str] = os.environ
    ) -> None:
        """Use `directory`, or else `SKILL_EVAL_STORE` in `environment`, or else `.skill-eval`."""
        explicit_directory = directory or environment.get("SKILL_EVAL_STORE")
        self.directory = Path(explicit_directory or ".skill-eval")
        self._is_explicit = bool(explicit_directory)
        if not self._is_explicit:
            trust.reject_symlinks(self.directory)
        self._runs_directory = self.directory / "runs"
        self.retained_run_ids: set[str] = set()
        """The runs whose replies this process still needs, which it does not prune."""

    @cached_property
    def marks(self) -> MarkStore:
        return MarkStore(self.directory / "marks.jsonl", self.is_trusted)

    def is_trusted(self, path: Path) -> bool:
        """Return whether the file at `path` in the store may be used."""
        if self._is_explicit:
            return True
        if path.is_symlink():
            return False
        # git lists only the name of the store directory if that directory is a submodule.
        return self._git_tracked_paths.isdisjoint((path.as_posix().lower(), self.directory.name))

    def ensure_directory(self) -> None:
        """Create the store directory, its `runs` directory and its `.gitignore` if they are missing."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._runs_directory.mkdir(exist_ok=True)
        with suppress(FileExistsError), (self.directory / ".gitignore").open("x") as file:
            file.write("*\n")

    def get_journal_path(self, run_id: str) -> Path:
        """Return the path of the journal for `run_id`, whether or not it exists."""
        return self._runs_directory / f"{Path(run_id).name}.jsonl"

    def list_journal_paths(self) -> list[Path]:
        """Return the paths of the trusted journals, oldest first."""
        return list(filter(self.is_trusted, self._list_all_journal_paths()))

    def create_run_writer(self, plan: RunPlan, fingerprint: str) -> RunWriter:
        """Create the journal for `plan` and the agents' `fingerprint`. Raise UsageError if that is not possible."""
        try:
            self.ensure_directory()
            return RunWriter(self.get_journal_path(plan.id), plan, fingerprint)
        except OSError as error:
            raise UsageError(
                f"cannot store the run in {self.directory}: {error.strerror}. "
                "Set SKILL_EVAL_STORE to a writable directory"
            ) from None

    def save_run(self, run: Run) -> None:
        """Store `run`, which was built in memory without a recorder."""
        writer = self.create_run_writer(run.plan, "")
        for key, text in run.instructions.items():
            writer.write_instructions(InstructionsRecord(key, text))
        for key, texts_by_path in run.inputs.items():
            writer.write_inputs(key, texts_by_path)
        for position, result in enumerate(run.cases):
            writer.write_result(position, result)
        writer.finish_run(run.termination)

    def save_summary(self, run: Run) -> None:
        """Cache the summary of `run`. Its journal must be closed, and its marks must be applied."""
        self._summary_cache.add(self.get_journal_path(run.plan.id), run)

    def prune_runs(self, keep_count: int) -> None:
        """Remove all but the newest `keep_count` runs, except those that `_should_retain` accepts."""
        # Journals dated in the future are not counted, so that planted files cannot displace the user's runs.
        current_timestamp = _get_timestamp(generate_run_id())
        past_paths = [path for path in self._list_all_journal_paths() if _get_timestamp(path.stem) <= current_timestamp]
        get_start_records = cache(self.list_start_records)
        for journal_path in past_paths[:-keep_count]:
            with suppress(OSError):
                if not self._should_retain(journal_path, get_start_records):
                    remove_derived_files(journal_path)
                    journal_path.unlink()

    def list_start_records(self) -> list[StartRecord]:
        """Return the start record of each run that has one, newest first."""
        start_records = []
        for journal_path in reversed(self.list_journal_paths()):
            record = JournalReader(journal_path).start_record
            if record is not None:
                start_records.append(record)
        return start_records

    def list_summaries(self) -> list[RunSummary]:
        """Return the summary of each readable run, newest first."""
        summaries = []
        for journal_path in reversed(self.list_journal_paths()):
            summary = self._summary_cache.get_current_summary(journal_path)
            if summary is not None:
                summaries.append(summary)
        return summaries

    def find_mean_call_usage(self, command: str) -> MeanCallUsage | None:
        """Return the mean usage of a call of the agent `command` in its newest run, or None if there is none.

        The value serves only for an estimate, so this reads cached summaries and no journal.
        """
        for journal_path in reversed(self._list_all_journal_paths()):
            summary = self._summary_cache.get_cached_summary(journal_path)
            if summary is not None and command in summary.mean_call_usage:
                return summary.mean_call_usage[command]
        return None

    def is_run_reference(self, reference: str) -> bool:
        """Return whether the command-line argument `reference` refers to a run, as opposed to a path of cases."""
        if not os.path.isfile(reference):
            return not os.path.exists(reference)
        with open(reference, "rb") as file:
            if reference.endswith(".jsonl"):
                return True
            return re.search(_REPORT_SIGNATURE, file.read(_REPORT_HEAD_BYTES)) is not None

    def load_run(self, reference: str = "last", *, apply_marks: bool = True) -> Run:
        """Load a run. Raise UsageError unless `reference` identifies exactly one.

        `reference` is `last`, `last~N`, an id, a prefix of an id, a label, or the path of a journal or JSON report.
        """
        if os.path.isfile(reference) and not _RELATIVE_REFERENCE.fullmatch(reference):
            path = Path(reference)
        else:
            path = self._resolve_reference(reference)
        run = read_run(path)
        return self.marks.apply_to_run(run) if apply_marks else run

    def load_baseline_run(self, reference: str) -> Run:
        """Load the run that `reference` identifies as a baseline. A label skips the runs that failed their gate.

        Otherwise a retry of a failed run would accept its regressions. Raise UsageError if no run remains.
        """
        run = self.load_run(reference)
        if run.plan.label != reference or os.path.isfile(reference) or not run.has_failed_gate:
            return run
        for record in self.list_start_records():
            if record.plan.label == reference:
                run = self.load_run(record.plan.id)
                if not run.has_failed_gate:
                    return run
        raise UsageError(
            f"--baseline {reference}: every stored run with this label failed its gate. "
            f"To accept the failures, pass a run id, or run with --label {reference} and no gate"
        )

    def find_resumable_run_ids(self, plan: RunPlan, fingerprint: str) -> tuple[str, ...]:
        """Return the ids of the runs whose replies `--resume` reuses for `plan` and the agents' `fingerprint`."""
        return tuple(select_resumable_run_ids(plan, fingerprint, self.list_start_records(), self._is_complete))

    def find_last_failed_case_ids(self, case_ids: Collection[str]) -> set[str]:
        """Return those of `case_ids` that had a failure or an error, on any agent, when they were last graded."""
        remaining_ids = set(case_ids)
        failed_ids = set()
        for journal_path in reversed(self.list_journal_paths()):
            if not remaining_ids:
                break
            journal = IndexedJournalReader(journal_path)
            if journal.start_record is not None and journal.start_record.plan.mode == "preview":
                continue
            results = list(self.marks.iter_marked_results(journal, remaining_ids))
            for result in results:
                remaining_ids.discard(result.id)
                if result.status.is_failure_or_error:
                    failed_ids.add(result.id)
        return failed_ids

    @cached_property
    def _summary_cache(self) -> RunSummaryCache:
        return RunSummaryCache(self.marks)

    @cached_property
    def _git_tracked_paths(self) -> frozenset[str]:
        return trust.list_git_tracked_paths(self.directory)

    def _list_all_journal_paths(self) -> list[Path]:
        """Return the paths of all journals, including untrusted ones, oldest first."""
        try:
            filenames = os.listdir(self._runs_directory)
        except OSError:
            return []
        journal_filenames = filter(_JOURNAL_FILENAME.fullmatch, filenames)
        return [self._runs_directory / filename for filename in sorted(journal_filenames)]

    def _is_complete(self, plan: RunPlan) -> bool:
        summary = self._summary_cache.get_current_summary(self.get_journal_path(plan.id))
        return summary is not None and summary.is_complete

    def _should_retain(self, journal_path: Path, get_start_records: Callable[[], list[StartRecord]]) -> bool:
        """Return whether the run at `journal_path` is labelled, in use, possibly in progress, or resumable."""
        record = JournalReader(journal_path).start_record
        if journal_path.stem in self.retained_run_ids or (record and record.plan.label):
            return True
        age_days = (time.time() - journal_path.stat().st_mtime) / _SECONDS_PER_DAY
        if age_days >= _MAX_RESUMABLE_AGE_DAYS:
            return False
        summary = self._summary_cache.get_current_summary(journal_path)
        if summary is not None and summary.is_complete:
            return False
        has_ended = summary is not None and summary.duration_seconds != 0
        if age_days < 1 and not has_ended:
            return True
        if summary is None or record is None:
            return False
        run_ids = select_unfinished_run_ids(record.plan, record.fingerprint, get_start_records(), self._is_complete)
        return record.plan.id in run_ids

    def _resolve_reference(self, reference: str) -> Path:
        """Return the path of the only stored journal that `reference` matches, or raise UsageError."""
        journal_paths = self.list_journal_paths()
        matching_paths = self._match_reference(reference, journal_paths)
        if len(matching_paths) == 1:
            return matching_paths[0]
        if not journal_paths:
            untrusted_paths = self._list_all_journal_paths()
            if untrusted_paths:
                raise UsageError(trust.format_untrusted_file_message(untrusted_paths[-1]))
            raise UsageError(f"{reference}: no such file, and no run is stored in {self.directory} yet")
        run_ids = format_list(path.stem for path in reversed(matching_paths or journal_paths))
        if matching_paths:
            raise UsageError(f"{reference} matches several runs: {run_ids}")
        raise UsageError(f"{reference} matches no file or run. Stored runs: {run_ids}")

    def _match_reference(self, reference: str, journal_paths: list[Path]) -> list[Path]:
        """Return those of `journal_paths` that `reference` matches. A label matches only its newest run."""
        relative_match = _RELATIVE_REFERENCE.fullmatch(reference)
        if relative_match:
            newer_run_count = int(relative_match[1] or 0)
            if newer_run_count >= len(journal_paths):
                return []
            return [journal_paths[-1 - newer_run_count]]
        matching_paths = [path for path in journal_paths if path.name.startswith(reference)]
        if matching_paths:
            return matching_paths
        for record in self.list_start_records():
            if record.plan.label == reference:
                return [self.get_journal_path(record.plan.id)]
        return []


def generate_run_id() -> str:
    """Return a new id that sorts by time: the UTC time in milliseconds, followed by random hexadecimal digits."""
    now = time.time()
    date_and_time = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    milliseconds = int(now % 1 * 1000)
    random_digits = os.urandom(_RUN_ID_RANDOM_DIGITS // 2).hex()
    return f"{date_and_time}-{milliseconds:03}{random_digits}"


def _get_timestamp(run_id: str) -> str:
    return run_id[:-_RUN_ID_RANDOM_DIGITS]
