"""The executor's event loop. It serves the requests that arrive on its standard input, which is a Unix socket.

A request is a tuple of a name and arguments, and gets one response: an errno, which is 0 on success, and a result.
"""

import errno
import os
import select
import signal
import socket
import sys
lazy from collections.abc import Sequence
lazy from typing import Any

from . import channel, launcher, linux
from .event_log import EventLog
from .tracer import FORK_EVENT_TIMEOUT_SECONDS, Tracer

_CHUNK_BYTES = 65536
_IS_LINUX = sys.platform == "linux"
_WAIT_OPTIONS = linux.WAIT_ALL if _IS_LINUX else 0


class Server:
    """The parent of the commands of one trial, and the reaper of their orphans."""

    def __init__(self, connection: socket.socket, log: EventLog, tracer: Tracer | None) -> None:
        self._connection = connection
        self._log = log
        self._tracer = tracer
        self._process_groups_by_call_id: dict[int, int] = {}
        self._calls_by_pid: dict[int, tuple[int, socket.socket]] = {}
        """The id of each running call, and the socket that receives its exit code."""
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        self._poller.register(wakeup_reader, select.POLLIN)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve_requests(self) -> None:
        """Serve requests and child processes. Raise EOFError or ConnectionError when the client disconnects."""
        while True:
            has_early_stops = self._tracer and self._tracer.has_early_stops
            timeout_milliseconds = FORK_EVENT_TIMEOUT_SECONDS * 1000 if has_early_stops else None
            for descriptor, _ in self._poller.poll(timeout_milliseconds):
                if descriptor == self._connection.fileno():
                    self._serve_request()
                elif not os.read(descriptor, _CHUNK_BYTES):  # The wakeup pipe, or output to discard.
                    self._poller.unregister(descriptor)
                    os.close(descriptor)
            self._handle_wait_statuses()

    def kill_descendants(self) -> None:
        """Kill all descendants, and wait for them. Without a subreaper, as on macOS, kill the calls' process groups."""
        if not _IS_LINUX:
            for call_id in self._process_groups_by_call_id:
                self._signal_call(call_id, signal.SIGKILL)
            return
        if os.getpid() == 1:
            return  # When PID 1 exits, the kernel kills the rest of its namespace and waits for it.
        while _has_children():
            # The children of a killed process become children of this one, so each iteration kills a generation.
            kill_results = [_send_signal(pid, signal.SIGKILL) for pid in linux.list_child_pids()]
            if not any(kill_results):
                return
            self._handle_wait_status(*os.waitpid(-1, _WAIT_OPTIONS))
            self._handle_wait_statuses()

    def _serve_request(self) -> None:
        request, descriptors = channel.receive_message(self._connection)
        try:
            response = (0, self._dispatch_request(request, descriptors))
        except OSError as error:
            response = (error.errno or errno.EIO, None)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        channel.send_message(self._connection, response)

    def _dispatch_request(self, request: tuple[Any, ...], descriptors: Sequence[int]) -> object:
        match request:
            case ("start_call", call_id, command_fields):
                self._start_call(call_id, launcher.Command(*command_fields), descriptors)
            case ("signal_call", call_id, signal_number):
                return self._signal_call(call_id, signal_number)
            case ("discard_output",):
                for descriptor in descriptors:
                    self._poller.register(os.dup(descriptor), select.POLLIN)
            case ("suspend_namespace",):
                return _signal_namespace(signal.SIGSTOP) and linux.has_running_thread()
            case ("resume_namespace",):
                _signal_namespace(signal.SIGCONT)
            case ("pop_events",):
                active_run_ids = self._tracer.list_active_run_ids() if self._tracer else []
                return self._log.pop_events(), active_run_ids
            case _:
                raise ValueError(f"unknown request {request[0]!r}")
        return None

    def _start_call(self, call_id: int, command: launcher.Command, descriptors: Sequence[int]) -> None:
        """Start `command`. The last of `descriptors` is the socket that will receive its exit code."""
        *child_descriptors, exit_descriptor = descriptors
        pid = launcher.start_command(command, child_descriptors, call_id, self._tracer)
        self._process_groups_by_call_id[call_id] = pid
        self._calls_by_pid[pid] = (call_id, socket.socket(fileno=os.dup(exit_descriptor)))

    def _signal_call(self, call_id: int, signal_number: int) -> bool:
        """Send `signal_number` once to each known process of the call `call_id`. Return whether there was any."""
        process_group = self._process_groups_by_call_id.get(call_id)
        target_pids = [-process_group] if process_group else []
        if self._tracer:
            for thread_id in self._tracer.list_thread_ids(call_id):
                if _is_process_outside_group(thread_id, process_group):
                    target_pids.append(thread_id)
        results = [_send_signal(pid, signal_number) for pid in target_pids]
        return any(results)

    def _handle_wait_statuses(self) -> None:
        # All statuses are collected before any thread is resumed, so that a busy thread cannot starve the others.
        for pid, status in _collect_wait_statuses():
            self._handle_wait_status(pid, status)
        if self._tracer and self._tracer.has_early_stops:
            self._tracer.resume_orphans()

    def _handle_wait_status(self, pid: int, status: int) -> None:
        if self._tracer:
            self._tracer.handle_wait_status(pid, status)
        if pid in self._calls_by_pid and not os.WIFSTOPPED(status):
            self._finish_call(pid, os.waitstatus_to_exitcode(status))

    def _finish_call(self, pid: int, exit_code: int) -> None:
        """Report `exit_code` for the call whose first process was `pid`."""
        call_id, exit_socket = self._calls_by_pid.pop(pid)
        if not _send_signal(-pid, 0):  # The id of an empty group may be reused by an unrelated process.
            del self._process_groups_by_call_id[call_id]
        with exit_socket:
            try:
                channel.send_message(exit_socket, exit_code)
            except ConnectionError:
                return  # The client has abandoned the call.


def main() -> None:
    """Run the executor until the client disconnects, then kill all descendants."""
    # A command such as `pkill python` must not end the trial. PID 1 is also immune to SIGKILL from its own namespace.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    connection = socket.socket(fileno=0)
    (should_trace, reported_variables), _ = channel.receive_message(connection)
    log = EventLog()
    tracer = None
    namespace_descriptors = []
    if _IS_LINUX:
        namespace_descriptors.append(os.open("/proc/self/ns/net", os.O_RDONLY))
        linux.call_prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        linux.call_prctl(linux.PR_SET_DUMPABLE, 0)  # Denies ptrace, and access to its descriptors through /proc.
        if should_trace:
            tracer = _create_tracer(log, reported_variables)
    server = Server(connection, log, tracer)
    try:
        channel.send_message(connection, (0, tracer is not None), namespace_descriptors)
        server.serve_requests()
    except EOFError, ConnectionError:
        pass
    finally:
        server.kill_descendants()
    os._exit(0)  # Skips the finalization of the interpreter, which has nothing to flush.


def _create_tracer(log: EventLog, reported_variables: Sequence[str]) -> Tracer | None:
    """Return a tracer that writes to `log`, or None if this system does not permit tracing."""
    try:
        tracer = Tracer(log, reported_variables)
    except OSError:
        return None
    return tracer if launcher.is_tracing_available(tracer) else None


def _collect_wait_statuses() -> list[tuple[int, int]]:
    """Return the id and the wait status of each child or traced thread that has changed state."""
    statuses: list[tuple[int, int]] = []
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG | _WAIT_OPTIONS)
        except ChildProcessError:
            return statuses
        if not pid:
            return statuses
        statuses.append((pid, status))


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | _WAIT_OPTIONS)
    except ChildProcessError:
        return False
    return True


def _is_process_outside_group(thread_id: int, process_group: int | None) -> bool:
    """Return whether `thread_id` is the main thread of a process that is not in `process_group`."""
    try:
        if os.getpgid(thread_id) == process_group:
            return False
        return linux.read_proc_field(thread_id, "status", b"Tgid") == thread_id
    except OSError:
        return False


def _signal_namespace(signal_number: int) -> bool:
    """If this is PID 1, send `signal_number` to the rest of its namespace. Return whether any process received it."""
    return os.getpid() == 1 and _send_signal(-1, signal_number)


def _send_signal(pid: int, signal_number: int) -> bool:
    """Send `signal_number` to `pid`, which is negative for a process group, and return whether that succeeded."""
    try:
        os.kill(pid, signal_number)
    except OSError:
        return False
    return True
