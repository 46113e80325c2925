"""Writing and reading the standard streams of a running subprocess, in bounded memory."""

import mmap
import os
import select
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from skill_evals.model import limits

_CHUNK_BYTES = 65536

type ChunkSink = Callable[[bytes], None]


class HeadBuffer:
    """The start of a stream, up to `MAX_REPLY_BYTES`. `size_bytes` counts the entire stream."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._content = bytearray()

    def append(self, chunk: bytes) -> None:
        """Count `chunk`, and store it unless the stream already exceeds the limit."""
        if self.size_bytes <= limits.MAX_REPLY_BYTES:
            self._content += chunk
        self.size_bytes += len(chunk)

    def read(self, start: int, end: int) -> bytes:
        """Return the stored bytes from offset `start` up to offset `end`."""
        return bytes(self._content[start:end])


class FileBuffer:
    """A stream that the process writes directly to `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    @property
    def size_bytes(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self, start: int, end: int) -> bytes:
        """Return the bytes of the file from offset `start` up to offset `end`."""
        if self.size_bytes <= start:
            return b""
        # The writer shares the file position, and a memory map reads without moving it.
        with mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) as memory_map:
            return memory_map[start:end]


class TailBuffer:
    """The last `max_bytes` bytes of a stream. `size_bytes` counts the entire stream."""

    def __init__(self, max_bytes: int) -> None:
        self.size_bytes = 0
        self.content = b""
        self._max_bytes = max_bytes

    def append(self, chunk: bytes) -> None:
        """Count and store `chunk`, and discard the oldest bytes beyond the limit."""
        self.content = (self.content + chunk)[-self._max_bytes :]
        self.size_bytes += len(chunk)


class PolledPipes:
    """The pipes of a process, served by the thread that waits for it.

    Writes `input_bytes` to `stdin_pipe`, and passes the output of each pipe in `sinks` to its sink. Takes ownership of
    all these file descriptors.
    """

    def __init__(self, stdin_pipe: int, input_bytes: bytes, sinks: dict[int, ChunkSink]) -> None:
        self._poller = select.poll()
        self._sinks = dict(sinks)
        self._stdin_pipe: int | None = stdin_pipe
        self._pending_input = memoryview(input_bytes)
        for pipe in sinks:
            self._poller.register(pipe, select.POLLIN)
        self._poller.register(stdin_pipe, select.POLLOUT)
        os.set_blocking(stdin_pipe, False)
        self._write_input(stdin_pipe)

    @property
    def has_open_pipes(self) -> bool:
        return bool(self._sinks) or self._stdin_pipe is not None

    def is_open(self, pipe: int) -> bool:
        """Return whether the output pipe `pipe` has yet to reach end of file."""
        return pipe in self._sinks

    def list_open_outputs(self) -> list[int]:
        """Return the output pipes that have yet to reach end of file."""
        return list(self._sinks)

    def poll(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for any pipe to become ready, and serve those that are."""
        for pipe, _ in self._poller.poll(timeout_seconds * 1000):
            if pipe == self._stdin_pipe:
                self._write_input(pipe)
            else:
                self._read_output(pipe)

    def close(self) -> None:
        """Close the pipes that are still open."""
        for pipe in self._sinks:
            os.close(pipe)
        if self._stdin_pipe is not None:
            os.close(self._stdin_pipe)

    def _write_input(self, stdin_pipe: int) -> None:
        try:
            written_bytes = os.write(stdin_pipe, self._pending_input)
            self._pending_input = self._pending_input[written_bytes:]
        except BlockingIOError:
            return
        except BrokenPipeError:  # A process is not required to read its input.
            self._pending_input = memoryview(b"")
        if not self._pending_input:
            self._stdin_pipe = None
            self._close_pipe(stdin_pipe)

    def _read_output(self, pipe: int) -> None:
        chunk = os.read(pipe, _CHUNK_BYTES)
        if chunk:
            self._sinks[pipe](chunk)
        else:
            del self._sinks[pipe]
            self._close_pipe(pipe)

    def _close_pipe(self, pipe: int) -> None:
        self._poller.unregister(pipe)
        os.close(pipe)


class ThreadedPipes:
    """The interface of `PolledPipes` with one thread per pipe, because Windows cannot poll a pipe."""

    def __init__(self, stdin_pipe: int, input_bytes: bytes, sinks: dict[int, ChunkSink]) -> None:
        self._open_pipes = set(sinks)
        self._activity_event = threading.Event()
        threading.Thread(target=self._write_input, args=(stdin_pipe, input_bytes), daemon=True).start()
        for pipe, sink in sinks.items():
            threading.Thread(target=self._read_output, args=(pipe, sink), daemon=True).start()

    @property
    def has_open_pipes(self) -> bool:
        return bool(self._open_pipes)

    def is_open(self, pipe: int) -> bool:
        """Return whether the output pipe `pipe` has yet to reach end of file."""
        return pipe in self._open_pipes

    def list_open_outputs(self) -> list[int]:
        """Return the output pipes that have yet to reach end of file."""
        return list(self._open_pipes)

    def poll(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for any output pipe to deliver data or reach end of file."""
        self._activity_event.wait(timeout_seconds)
        self._activity_event.clear()

    def close(self) -> None:
        """Return at once, because each thread closes its own pipe when the last process that holds it exits."""

    @staticmethod
    def _write_input(stdin_pipe: int, input_bytes: bytes) -> None:
        with suppress(OSError), open(stdin_pipe, "wb") as stream:
            stream.write(input_bytes)

    def _read_output(self, pipe: int, sink: ChunkSink) -> None:
        with open(pipe, "rb", buffering=0) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                sink(chunk)
                self._activity_event.set()
        self._open_pipes.discard(pipe)
        self._activity_event.set()


if sys.platform == "win32":
    Pipes = ThreadedPipes
else:
    Pipes = PolledPipes


def has_pending_filter_writer(pipe: int, stdin_inode: int) -> bool:
    """Return whether a process that writes to `pipe` has received all its input, and so only has to forward it.

    `stdin_inode` identifies the pipe that carried the prompt. It does not count as a filter's input, because any
    descendant may have inherited it. Only Linux exposes this information; return False on other systems.
    """
    if sys.platform != "linux":
        return False
    pipe_name = os.readlink(f"/proc/self/fd/{pipe}")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            is_writer = os.readlink(f"/proc/{pid}/fd/1") == pipe_name
            if is_writer and _is_pipe_without_writer(f"/proc/{pid}/fd/0", stdin_inode):
                return True
    return False


def _is_pipe_without_writer(path: str, excluded_inode: int) -> bool:
    """Return whether `path` is a pipe, other than `excluded_inode`, whose write end is closed."""
    status = os.stat(path)
    if not stat.S_ISFIFO(status.st_mode) or status.st_ino == excluded_inode:
        return False
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with open(descriptor, "rb", buffering=0) as pipe:
        poller = select.poll()
        poller.register(pipe, select.POLLHUP)
        return bool(poller.poll(0))
