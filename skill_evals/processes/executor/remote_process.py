"""The handle of a process that the executor starts."""

import os
import select
import signal
import socket
from collections.abc import Collection
from contextlib import ExitStack, suppress

from skill_evals.processes import reaper
from skill_evals.processes.executor.connection import RESPONSE_TIMEOUT_SECONDS, ExecutorConnection
from skill_evals.processes.executor.program import channel
from skill_evals.processes.handles import StandardStreams, wait_while
from skill_evals.processes.process import ProcessSpec

_MAX_START_ERROR_BYTES = 64


class RemoteProcess:
    """The `ProcessHandle` of the executor's call `call_id`. The constructor starts `spec`, as `Popen` does."""

    keeps_descendants = True

    def __init__(
        self, connection: ExecutorConnection, call_id: int, is_traced: bool, spec: ProcessSpec, streams: StandardStreams
    ) -> None:
        self.exit_code: int | None = None
        self._connection = connection
        self._call_id = call_id
        self._is_traced = is_traced
        self._marker = spec.env[reaper.PROCESS_MARKER_VARIABLE]
        command_fields = _encode_command(spec)
        with ExitStack() as close_on_failure:
            self._exit_socket, remote_exit_socket = socket.socketpair()
            close_on_failure.enter_context(self._exit_socket)
            error_socket, remote_error_socket = socket.socketpair()
            with error_socket:
                with remote_exit_socket, remote_error_socket:
                    descriptors = [*streams, remote_error_socket.fileno(), remote_exit_socket.fileno()]
                    connection.send_request("start_call", call_id, command_fields, descriptors=descriptors)
                _raise_start_error(error_socket, spec)
            close_on_failure.pop_all()

    def poll(self) -> int | None:
        """Return the exit code, or None if the process is running. Raise OSError if the executor has failed."""
        poller = select.poll()
        poller.register(self._exit_socket, select.POLLIN)
        return self.wait() if poller.poll(0) else self.exit_code

    def wait(self) -> int:
        """Wait for the process to exit, and return its exit code. Raise OSError if the executor fails."""
        if self.exit_code is None:
            try:
                self.exit_code, _ = channel.receive_message(self._exit_socket)
            except (EOFError, OSError) as error:
                raise self._connection.build_failure_error() from error
        return self.exit_code

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the process and its descendants."""
        self._signal_call(signal_number)

    def release(self, open_pipes: Collection[int], *, was_terminated: bool) -> None:
        """Kill the descendants if the call `was_terminated`. Otherwise let them keep writing to `open_pipes`."""
        self._exit_socket.close()
        if was_terminated or self.exit_code is None:
            wait_while(lambda: self._signal_call(signal.SIGKILL))
        elif open_pipes:
            self._connection.send_request("discard_output", descriptors=list(open_pipes))

    def _signal_call(self, signal_number: int) -> bool:
        """Send `signal_number` to the processes of the call, and return whether the executor found any."""
        if signal_number == signal.SIGKILL and not self._is_traced:
            # Without a tracer, only the marker identifies a process that has left the process group.
            reaper.kill_marked_processes(self._marker)
        with suppress(OSError):  # `wait` reports a failure of the executor.
            return bool(self._connection.send_request("signal_call", self._call_id, int(signal_number)))
        return False


def _encode_command(spec: ProcessSpec) -> tuple[object, ...]:
    """Return the arguments of `launcher.Command` for `spec`. Raise ValueError for a value that `execve` rejects."""
    argv = [os.fsencode(argument) for argument in spec.argv]
    cwd = os.fsencode(spec.cwd)
    env = {os.fsencode(name): os.fsencode(value) for name, value in spec.env.items()}
    if any(b"\0" in value for value in (*argv, cwd, *env, *env.values())):
        raise ValueError("embedded null byte")
    if any(b"=" in name for name in env):
        raise ValueError("illegal environment variable name")
    if os.path.dirname(argv[0]):
        executable_paths = [argv[0]]
    else:
        directories = map(os.fsencode, os.get_exec_path(spec.env))
        executable_paths = [os.path.join(directory, argv[0]) for directory in directories]
    return executable_paths, argv, cwd, env


def _raise_start_error(error_socket: socket.socket, spec: ProcessSpec) -> None:
    """Wait for the `execve` of `spec`, and raise the error that its process writes to `error_socket`, if any."""
    error_socket.settimeout(RESPONSE_TIMEOUT_SECONDS)
    report = error_socket.recv(_MAX_START_ERROR_BYTES)
    if report:
        step, error_text = report.split()
        error_number = int(error_text)
        path = spec.cwd if step == b"chdir" else spec.argv[0]
        raise OSError(error_number, os.strerror(error_number), path)
