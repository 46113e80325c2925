"""A subprocess that runs in its own process group, with a timeout and a limit on its output."""

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from enum import Enum, auto
from typing import IO

from msgspec import Struct

from skill_evals.model import limits
from skill_evals.processes import streams
from skill_evals.processes.handles import GRACE_PERIOD_SECONDS, KILL_SIGNAL, ProcessHandle, StandardStreams

POLL_INTERVAL_SECONDS = 0.05
DRAIN_TIMEOUT_SECONDS = 10.0
"""How long a descendant may keep writing to the output pipes after the process has exited."""

_IDLE_TIMEOUT_SECONDS = 1.0
_EXCERPT_BYTES = 8000


class ProcessStopReason(Enum):
    """The reason why skill-eval terminated a process."""

    TIMEOUT = auto()
    OUTPUT_LIMIT = auto()
    STOP_CONDITION = auto()
    CANCELLED = auto()
    DRAIN_TIMEOUT = auto()  # The process exited, but a descendant kept writing to its output.


class ProcessResult(Struct, frozen=True):
    """The exit code and output of a process. `stop_reason` is None unless skill-eval terminated it."""

    exit_code: int
    stdout: str
    stderr: str
    stop_reason: ProcessStopReason | None
    has_orphaned_writer: bool = False
    """Whether a descendant could still have written to `stdout`. It was killed, or its output is discarded."""


class ProcessSpec(Struct, frozen=True):
    """A command to run, with its input and the conditions that stop it."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    timeout_seconds: float
    stdin: bytes = b""
    should_stop: Callable[[str], bool] | None = None
    """Called with each new batch of complete stdout lines. The process is terminated when it returns True."""
    stop_with_sigint: bool = False
    """Whether to terminate with SIGINT instead of SIGTERM. Some programs still report their usage on SIGINT."""
    needs_output_file: bool = False
    """Whether stdout is a file, for a program that truncates what it writes to a pipe.

    A pipe is safer for any other program, because a file can be truncated or fill the disk.
    """
    merge_stderr: bool = False
    """Whether stderr is redirected to stdout."""
    waits_for_filters: bool = True
    """Whether to wait for a descendant that holds stdout and has received all its input, such as a slow `tee`.

    A service that was started with a here-document meets that condition too.
    """


type ProcessStarter = Callable[[ProcessSpec, StandardStreams], ProcessHandle]


class ManagedProcess:
    """A running process, which the constructor starts with `start_process`.

    The thread that created it calls `wait`. Another thread calls `check_stop_conditions` periodically, and may call
    `terminate`.
    """

    def __init__(self, spec: ProcessSpec, output_file: IO[bytes] | None, start_process: ProcessStarter) -> None:
        self.stop_reason: ProcessStopReason | None = None
        self._should_stop = spec.should_stop
        self._stop_signal = signal.SIGINT if spec.stop_with_sigint else signal.SIGTERM
        self._waits_for_filters = spec.waits_for_filters
        self._inspected_bytes = 0
        self._has_orphaned_writer = False
        self._stdout = streams.FileBuffer(output_file) if output_file else streams.HeadBuffer()
        self._stderr = streams.TailBuffer(_EXCERPT_BYTES)
        self._start(spec, start_process)
        self._deadline = time.monotonic() + spec.timeout_seconds

    def wait(self) -> int:
        """Serve the pipes until the process exits, release its descendants, and return the exit code."""
        try:
            while self._pipes.has_open_pipes:
                self._pipes.poll(POLL_INTERVAL_SECONDS)
                if self._pipes.has_open_pipes and self._process.poll() is not None:
                    self._drain_pipes()
                    break
            return self._process.wait()
        finally:
            with closing(self._pipes):
                self._process.release(self._pipes.list_open_outputs(), was_terminated=self.stop_reason is not None)

    def get_result(self) -> ProcessResult:
        """Return the result after `wait`. If stdout exceeds `MAX_REPLY_BYTES`, only its start is included."""
        if self._stdout.size_bytes > limits.MAX_REPLY_BYTES:
            stdout = self._stdout.read(0, _EXCERPT_BYTES)
            stop_reason: ProcessStopReason | None = ProcessStopReason.OUTPUT_LIMIT
        else:
            stdout = self._stdout.read(0, limits.MAX_REPLY_BYTES)
            stop_reason = self.stop_reason
        return ProcessResult(
            exit_code=self._process.wait(),
            stdout=stdout.decode(errors="replace"),
            stderr=self._stderr.content.decode(errors="replace"),
            stop_reason=stop_reason,
            has_orphaned_writer=self._has_orphaned_writer,
        )

    def check_stop_conditions(self) -> None:
        """Terminate the process if it is past its deadline or the output limit, or if `should_stop` returns True."""
        if time.monotonic() > self._deadline and self._process.exit_code is None:
            self.terminate(ProcessStopReason.TIMEOUT)
        elif self.stop_reason:
            return
        elif max(self._stdout.size_bytes, self._stderr.size_bytes) > limits.MAX_REPLY_BYTES:
            self.terminate(ProcessStopReason.OUTPUT_LIMIT, graceful=False)
        elif self._should_stop:
            new_lines = self._read_new_lines()
            if new_lines and self._should_stop(new_lines):
                self.terminate(ProcessStopReason.STOP_CONDITION)

    def terminate(self, reason: ProcessStopReason, *, graceful: bool = True) -> None:
        """Stop the process and its descendants, and record `reason` unless an earlier call recorded one.

        A first call with `graceful` sends a signal that can be handled, so that a wrapper script can stop its
        container. Any other call kills the processes.
        """
        is_first_attempt = self.stop_reason is None
        signal_number = self._stop_signal if graceful and is_first_attempt else KILL_SIGNAL
        self.stop_reason = self.stop_reason or reason
        self._deadline = time.monotonic() + GRACE_PERIOD_SECONDS
        self._process.send_signal(signal_number)

    def _start(self, spec: ProcessSpec, start_process: ProcessStarter) -> None:
        """Create the pipes and start the process of `spec`. If that fails, no file descriptor stays open."""
        with ExitStack() as close_always, ExitStack() as close_on_failure:

            def create_pipe(*, is_input: bool = False) -> tuple[int, int]:
                """Return the parent's end and the child's end of a new pipe. The parent writes if `is_input`."""
                if is_input:
                    child_end, parent_end = os.pipe()
                else:
                    parent_end, child_end = os.pipe()
                close_on_failure.callback(os.close, parent_end)
                close_always.callback(os.close, child_end)
                return parent_end, child_end

            stdin_pipe, child_stdin = create_pipe(is_input=True)
            self._stderr_pipe, child_stderr = create_pipe()
            sinks: dict[int, streams.ChunkSink] = {self._stderr_pipe: self._stderr.append}
            if isinstance(self._stdout, streams.FileBuffer):
                self._stdout_pipe = None
                child_stdout = self._stdout.file.fileno()
            else:
                self._stdout_pipe, child_stdout = create_pipe()
                sinks[self._stdout_pipe] = self._stdout.append
            if spec.merge_stderr:
                child_stderr = child_stdout
            self._process = start_process(spec, StandardStreams(child_stdin, child_stdout, child_stderr))
            close_on_failure.pop_all()
        self._stdin_inode = os.fstat(stdin_pipe).st_ino
        self._pipes = streams.Pipes(stdin_pipe, spec.stdin, sinks)

    def _drain_pipes(self) -> None:
        """Read the output that arrives after the process has exited.

        A descendant may still hold the pipes: a `tee` with more output to forward, which is waited for, or an idle
        daemon, which is not. The stderr pipe is waited for only if the process failed. If descendants may keep
        running, a daemon that writes counts as idle, because it may never stop.
        """
        required_pipes = [self._stdout_pipe]
        if self._process.exit_code:
            required_pipes.append(self._stderr_pipe)
        exit_time = time.monotonic()
        idle_start_time = exit_time
        self._pipes.poll(0)
        while any(map(self._is_pipe_open, required_pipes)):
            previous_size = self._stdout.size_bytes
            self._pipes.poll(POLL_INTERVAL_SECONDS)
            now = time.monotonic()
            if self._stdout.size_bytes > previous_size and not self._process.keeps_descendants:
                idle_start_time = now
            if now - exit_time > DRAIN_TIMEOUT_SECONDS and not self.stop_reason:
                if self._process.keeps_descendants:
                    self._has_orphaned_writer = True
                    return
                self.terminate(ProcessStopReason.DRAIN_TIMEOUT, graceful=False)
            if self.stop_reason and now > self._deadline:
                return
            if now - idle_start_time > _IDLE_TIMEOUT_SECONDS:
                if not self._should_wait_for_filter():
                    return
                idle_start_time = now

    def _should_wait_for_filter(self) -> bool:
        """Return whether a filter still has output to forward to stdout. Record any other writer as an orphan."""
        if self.stop_reason or self._stdout_pipe is None or not self._pipes.is_open(self._stdout_pipe):
            return False
        has_filter = self._waits_for_filters and streams.has_pending_filter_writer(self._stdout_pipe, self._stdin_inode)
        self._has_orphaned_writer = not has_filter
        return has_filter

    def _is_pipe_open(self, pipe: int | None) -> bool:
        return pipe is not None and self._pipes.is_open(pipe)

    def _read_new_lines(self) -> str:
        """Return the complete lines of stdout that no earlier call has returned."""
        new_output = self._stdout.read(self._inspected_bytes, limits.MAX_REPLY_BYTES)
        lines, newline, _ = new_output.rpartition(b"\n")
        self._inspected_bytes += len(lines) + len(newline)
        return (lines + newline).decode(errors="replace")
