"""The executor's process, and the socket over which it receives requests."""

import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from skill_evals.processes.executor.program import channel
from skill_evals.processes.handles import NEW_PROCESS_GROUP_OPTIONS

RESPONSE_TIMEOUT_SECONDS = 60.0

_EXIT_TIMEOUT_SECONDS = 10.0
_MAX_STDERR_BYTES = 8000
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class ExecutorConnection:
    """The executor that `argv` starts. Any thread may send requests."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._lock = threading.RLock()
        self._failure_message: str | None = None
        self._socket, executor_socket = socket.socketpair()
        self._socket.settimeout(RESPONSE_TIMEOUT_SECONDS)
        env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        with executor_socket:
            try:
                self._process = subprocess.Popen(
                    argv,
                    cwd="/",
                    env=env,
                    stdin=executor_socket.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    **NEW_PROCESS_GROUP_OPTIONS,
                )
            except BaseException:
                self._socket.close()
                raise

    def send_request(self, *request: object, descriptors: Sequence[int] = ()) -> Any:
        """Send `request` with `descriptors`, and return its result. Raise OSError if it or the executor fails."""
        result, _ = self.exchange_messages(request, descriptors)
        return result

    def exchange_messages(self, request: object, descriptors: Sequence[int] = ()) -> tuple[Any, list[int]]:
        """Send `request` with `descriptors`, and return the result and the descriptors of the response."""
        with self._lock:
            try:
                channel.send_message(self._socket, request, descriptors)
                (error_number, result), received_descriptors = channel.receive_message(self._socket)
            except (EOFError, OSError) as error:
                raise self.build_failure_error() from error
        if error_number:
            raise OSError(error_number, os.strerror(error_number))
        return result, received_descriptors

    def build_failure_error(self) -> OSError:
        """Stop the executor, which has failed, and return an error with its exit code and its stderr."""
        with self._lock:
            if self._failure_message is None:
                exit_code = self._stop_process()
                summary = f"the process that runs the trial's commands exited with status {exit_code}"
                stderr = self._read_stderr()
                self._failure_message = f"{summary}: {stderr}" if stderr else summary
            return OSError(self._failure_message)

    def close(self) -> None:
        """Disconnect, and wait until the executor has killed its descendants and exited."""
        with self._lock:
            self._failure_message = self._failure_message or "the executor is closed"
            self._stop_process()
            self._socket.close()
            if self._process.stderr:
                self._process.stderr.close()

    def _stop_process(self) -> int:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # `wait` with a timeout polls at growing intervals, which would delay the end of every trial.
        kill_timer = threading.Timer(_EXIT_TIMEOUT_SECONDS, self._process.kill)
        kill_timer.daemon = True
        kill_timer.start()
        try:
            return self._process.wait()
        finally:
            kill_timer.cancel()

    def _read_stderr(self) -> str:
        if self._process.stderr:
            descriptor = self._process.stderr.fileno()
            os.set_blocking(descriptor, False)
            with suppress(BlockingIOError):
                return os.read(descriptor, _MAX_STDERR_BYTES).decode(errors="replace").strip()
        return ""
