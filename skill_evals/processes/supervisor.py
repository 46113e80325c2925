"""Supervision of subprocesses, so that none can block the run, exceed the output limit or outlive its call."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import replace

from skill_evals.processes import reaper
from skill_evals.processes.child_process import ChildProcess
from skill_evals.processes.handles import NEW_PROCESS_GROUP_OPTIONS
from skill_evals.processes.process import (
    POLL_INTERVAL_SECONDS,
    ManagedProcess,
    ProcessResult,
    ProcessSpec,
    ProcessStarter,
    ProcessStopReason,
)

FILE_DESCRIPTORS_PER_CALL = 10
"""The file descriptors to reserve per concurrent call: eight while it starts, then three plus one per running fake."""

_ORPHAN_SCAN_INTERVAL_SECONDS = 1.0

_CANCELLED_RESULT = ProcessResult(-signal.SIGTERM, "", "", ProcessStopReason.CANCELLED)

_cancelled_groups: set[str] = set()
"""Shared by all supervisors, so that a cancellation also applies to one that is created later."""
_supervisors: dict[str, ProcessSupervisor] = {}
_supervisors_lock = threading.Lock()


class ProcessSupervisor:
    """The owner of the subprocesses and temporary directories under `base_directory`.

    A call is one execution of `run`. A single thread monitors all calls, so that each caller only has to wait.
    """

    def __init__(self, base_directory: str) -> None:
        self._base_directory = base_directory
        self._owner_id = os.urandom(6).hex()
        self._call_counter = itertools.count()
        self._active_scope_ids: set[str] = set()
        self._groups_by_process: dict[ManagedProcess, str] = {}
        self._lock = threading.Lock()
        self._busy_event = threading.Event()
        self._reaper_process = subprocess.Popen(
            [sys.executable, "-P", reaper.__file__, self._owner_id, base_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=base_directory,
            **NEW_PROCESS_GROUP_OPTIONS,
        )
        threading.Thread(target=self._watch_processes, name="skill-eval supervisor", daemon=True).start()

    def create_directory(self) -> str:
        """Create a private, empty directory, which the reaper removes however this process exits."""
        name = reaper.get_directory_prefix(self._owner_id) + os.urandom(6).hex()
        directory = os.path.join(self._base_directory, name)
        os.mkdir(directory, 0o700)
        return directory

    def remove_directory(self, directory: str) -> None:
        """Remove `directory`. If that fails, kill the orphaned processes and retry once."""
        if not reaper.remove_tree(directory):  # An orphan is writing to it or, on Windows, holds it open.
            self._kill_orphans()
            reaper.remove_tree(directory)

    @contextmanager
    def open_temp_directory(self) -> Iterator[str]:
        """Yield a private, empty directory, and remove it on exit."""
        directory = self.create_directory()
        try:
            yield directory
        finally:
            self.remove_directory(directory)

    @contextmanager
    def open_scope(self) -> Iterator[str]:
        """Yield the id of a new scope. The processes of its calls do not count as orphans until the scope exits."""
        scope_id = f"{self._owner_id}-{next(self._call_counter)}"
        self._active_scope_ids.add(scope_id)
        try:
            yield scope_id
        finally:
            self._active_scope_ids.remove(scope_id)

    def run(
        self,
        spec: ProcessSpec,
        cancellation_group: str,
        *,
        scope_id: str | None = None,
        start_process: ProcessStarter = ChildProcess,
    ) -> ProcessResult:
        """Start `spec` with `start_process`, and wait until it exits or is terminated.

        `cancel(cancellation_group)` terminates it. The call belongs to the scope `scope_id`, or else to its own.
        """
        if cancellation_group in _cancelled_groups:
            return _CANCELLED_RESULT
        with ExitStack() as exit_stack:
            scope_id = scope_id or exit_stack.enter_context(self.open_scope())
            call_id = f"{scope_id}{reaper.SCOPE_SEPARATOR}{next(self._call_counter)}"
            marked_spec = replace(spec, env={**spec.env, "PWD": spec.cwd, reaper.PROCESS_MARKER_VARIABLE: call_id})
            output_file = None
            if spec.needs_output_file:
                output_file = exit_stack.enter_context(tempfile.TemporaryFile(dir=self._base_directory))
            process = ManagedProcess(marked_spec, output_file, start_process)
            self._wait_for_process(process, cancellation_group)
            return process.get_result()

    def cancel(self, cancellation_group: str) -> None:
        """Terminate the running processes of `cancellation_group`, and refuse its later calls."""
        with self._lock:
            _cancelled_groups.add(cancellation_group)
            for process, process_group in self._groups_by_process.copy().items():
                if process_group == cancellation_group and not process.stop_reason:
                    process.terminate(ProcessStopReason.CANCELLED)

    def _wait_for_process(self, process: ManagedProcess, cancellation_group: str) -> None:
        self._groups_by_process[process] = cancellation_group
        try:
            if cancellation_group in _cancelled_groups:  # The group was cancelled while the process was starting.
                self.cancel(cancellation_group)
            if not self._busy_event.is_set():
                self._busy_event.set()
            process.wait()
        finally:
            with self._lock:
                del self._groups_by_process[process]

    def _kill_orphans(self) -> None:
        reaper.kill_orphans(self._owner_id, lambda call_id: reaper.get_scope_id(call_id) in self._active_scope_ids)

    def _watch_processes(self) -> None:
        """Enforce the stop conditions and kill orphans periodically. Block while no call is running."""
        last_scan_time = time.monotonic()
        while self._busy_event.wait():
            time.sleep(POLL_INTERVAL_SECONDS)
            self._check_stop_conditions()
            if time.monotonic() - last_scan_time > _ORPHAN_SCAN_INTERVAL_SECONDS:
                self._busy_event.clear()
                if self._groups_by_process:
                    self._busy_event.set()
                self._kill_orphans()
                last_scan_time = time.monotonic()

    def _check_stop_conditions(self) -> None:
        with self._lock:
            for process in list(self._groups_by_process):
                # The process may truncate its output file, or print a line on which `should_stop` raises. An exception
                # would end this thread, which enforces the timeouts of all calls.
                with suppress(Exception):
                    process.check_stop_conditions()


def get_supervisor(base_directory: str) -> ProcessSupervisor:
    """Return the supervisor of the calls that run under `base_directory`, creating it on first use."""
    with _supervisors_lock:
        if base_directory not in _supervisors:
            _supervisors[base_directory] = ProcessSupervisor(base_directory)
        return _supervisors[base_directory]


def cancel_processes(cancellation_group: str) -> None:
    """Terminate the running processes of `cancellation_group` in every supervisor, and refuse its later calls."""
    _cancelled_groups.add(cancellation_group)
    for supervisor in list(_supervisors.values()):
        supervisor.cancel(cancellation_group)
