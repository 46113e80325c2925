"""The ptrace state machine: it follows forks and execs, and resumes each stopped thread."""

import os
import signal
import time
lazy from collections.abc import Sequence

from . import linux, seccomp
from .event_log import EventLog
from .recorder import Recorder, TracedRun

_EVENT_FORK = 1
_EVENT_VFORK = 2
_EVENT_CLONE = 3
_EVENT_EXEC = 4
_EVENT_SECCOMP = 7
_EVENT_STOP = 128
_FORK_EVENTS = (_EVENT_FORK, _EVENT_VFORK, _EVENT_CLONE)

_OPTION_TRACESYSGOOD = 1
_OPTION_EXITKILL = 0x100000
_EVENT_OPTIONS = sum(1 << event for event in (*_FORK_EVENTS, _EVENT_EXEC, _EVENT_SECCOMP))
_SYSCALL_STOP_SIGNAL = signal.SIGTRAP | 0x80

FORK_EVENT_TIMEOUT_SECONDS = 1.0


class _Tracee:
    """The state of a traced thread."""

    def __init__(self, run: TracedRun) -> None:
        self.run = run
        self.started_run_ids: list[int | None] = []
        """The runs that this process started with `execve`, all of which end with its exit status."""
        self.pending_open_path: str | None = None


class Tracer:
    """The tracer of all processes of a trial. The constructor raises OSError on an unsupported architecture."""

    def __init__(self, log: EventLog, reported_variables: Sequence[str]) -> None:
        self.filter_program = seccomp.build_filter(os.uname().machine)
        self._log = log
        self._recorder = Recorder(log, reported_variables)
        self._tracees: dict[int, _Tracee] = {}
        self._early_stops: dict[int, tuple[int, float]] = {}
        """The wait status and its time, for each new thread that stopped before its parent reported the fork."""
        self._last_killed_run = TracedRun(call_id=0)

    @property
    def has_early_stops(self) -> bool:
        return bool(self._early_stops)

    def attach_process(self, pid: int, call_id: int) -> None:
        """Trace the child `pid` and its descendants, as the call `call_id`."""
        linux.call_ptrace(linux.PTRACE_SEIZE, pid, data=_EVENT_OPTIONS | _OPTION_TRACESYSGOOD | _OPTION_EXITKILL)
        self._tracees[pid] = _Tracee(TracedRun(call_id))

    def handle_wait_status(self, pid: int, status: int) -> None:
        """Record the change of the thread `pid` to the wait status `status`, and resume the thread if it stopped."""
        if not os.WIFSTOPPED(status):
            self._handle_exit(pid, status)
        elif pid in self._tracees:
            self._handle_stop(pid, status)
        else:
            self._early_stops[pid] = (status, time.monotonic())

    def resume_orphans(self) -> None:
        """Resume the new processes whose parent was killed before it could report the fork."""
        for pid, (_, stop_time) in list(self._early_stops.items()):
            if time.monotonic() - stop_time > FORK_EVENT_TIMEOUT_SECONDS:
                self._add_tracee(pid, self._last_killed_run)

    def list_thread_ids(self, call_id: int) -> list[int]:
        """Return the ids of the live threads of the call `call_id`."""
        return [pid for pid, tracee in self._tracees.items() if tracee.run.call_id == call_id]

    def list_active_run_ids(self) -> list[int]:
        """Return the ids of the runs that have a live thread or subshell."""
        runs = {tracee.run for tracee in self._tracees.values()}
        return [run.run_id for run in runs if run.run_id is not None]

    def _handle_exit(self, pid: int, status: int) -> None:
        self._early_stops.pop(pid, None)
        tracee = self._tracees.pop(pid, None)
        if tracee is None:
            return
        if os.WIFSIGNALED(status):
            self._last_killed_run = tracee.run
        for run_id in tracee.started_run_ids:
            self._log.add_event(tracee.run.call_id, "exit", run_id, os.waitstatus_to_exitcode(status))

    def _handle_stop(self, pid: int, status: int) -> None:
        tracee = self._tracees[pid]
        event = status >> 16
        stop_signal = os.WSTOPSIG(status)
        try:
            self._record_stop(pid, tracee, event, stop_signal)
        except ProcessLookupError, FileNotFoundError:
            pass  # The thread was killed, or it passed an invalid descriptor.
        except OSError as error:
            self._log.add_gap(tracee.run.call_id, f"the tracer could not inspect a process: {error.strerror}")
        if event == _EVENT_STOP and stop_signal != signal.SIGTRAP:
            request = linux.PTRACE_LISTEN  # A group stop, which lasts until SIGCONT.
        elif tracee.pending_open_path is not None:
            request = linux.PTRACE_SYSCALL
        else:
            request = linux.PTRACE_CONT
        is_signal_delivery = not event and stop_signal != _SYSCALL_STOP_SIGNAL
        try:
            linux.call_ptrace(request, pid, data=stop_signal if is_signal_delivery else 0)
        except ProcessLookupError:
            return

    def _record_stop(self, pid: int, tracee: _Tracee, event: int, stop_signal: int) -> None:
        open_path = tracee.pending_open_path
        tracee.pending_open_path = None
        if event == _EVENT_SECCOMP and tracee.run.run_id is not None:
            tracee.pending_open_path = self._recorder.record_syscall_entry(pid, tracee.run)
        elif stop_signal == _SYSCALL_STOP_SIGNAL and open_path is not None:
            self._recorder.record_open_result(pid, tracee.run, open_path)
        elif event in _FORK_EVENTS:
            child_pid = linux.read_event_pid(pid)
            os.kill(child_pid, 0)  # Raises ProcessLookupError if the child has been killed and reaped already.
            self._add_tracee(child_pid, tracee.run)
        elif event == _EVENT_EXEC:
            self._record_exec(pid, tracee)

    def _add_tracee(self, pid: int, run: TracedRun) -> None:
        self._tracees.setdefault(pid, _Tracee(run))
        if pid in self._early_stops:
            status, _ = self._early_stops.pop(pid)
            self._handle_stop(pid, status)

    def _record_exec(self, pid: int, tracee: _Tracee) -> None:
        former_pid = linux.read_event_pid(pid)
        if former_pid != pid:  # A thread that calls `execve` takes over the id of its process, and reports no exit.
            self._tracees.pop(former_pid, None)
        run = self._recorder.record_exec(pid, tracee.run)
        if run:
            tracee.run = run
            tracee.started_run_ids.append(run.run_id)
