"""The handling of termination signals, and of standard streams that are closed early."""

import errno
import io
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO, override

INTERRUPTED_EXIT_STATUS = 130
_SHUTDOWN_TIMEOUT_SECONDS = 10.0
# The errors of a write to a closed pipe, a closed terminal, and a closed pipe on Windows.
_CLOSED_STREAM_ERRNOS = (errno.EPIPE, errno.EIO, errno.EINVAL)


class _InterruptHandler:
    """A signal handler that raises KeyboardInterrupt once.

    It ignores later signals so that the reports get written, until `_SHUTDOWN_TIMEOUT_SECONDS` have passed.
    """

    def __init__(self) -> None:
        self.is_deferring = False
        self._first_signal_time: float | None = None

    def __call__(self, *_: object) -> None:
        if self._first_signal_time is None:
            self._first_signal_time = time.monotonic()
            if not self.is_deferring:
                raise KeyboardInterrupt
        elif time.monotonic() - self._first_signal_time > _SHUTDOWN_TIMEOUT_SECONDS:
            os._exit(INTERRUPTED_EXIT_STATUS)

    @property
    def has_received_signal(self) -> bool:
        return self._first_signal_time is not None


interrupt_handler = _InterruptHandler()


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Redirect termination signals to `interrupt_handler` in the block, and ignore them afterwards.

    After the block the exit status is final, and a signal during interpreter shutdown would replace it.
    """
    signal_numbers = [signal.SIGINT]
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        signal_number = getattr(signal, name, None)
        # A signal that the parent process ignores, as `nohup` does, stays ignored.
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal_numbers.append(signal_number)
    for signal_number in signal_numbers:
        signal.signal(signal_number, interrupt_handler)
    try:
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_IGN)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Disable KeyboardInterrupt in the block. A signal only sets `interrupt_handler.has_received_signal`."""
    interrupt_handler.is_deferring = True
    try:
        yield
    finally:
        interrupt_handler.is_deferring = False


class _BrokenPipeSafeWriter(io.RawIOBase):
    """A stream that discards data once its reader has exited, so that `| head` changes no result or exit status."""

    def __init__(self, raw_stream: Any) -> None:
        self._raw_stream = raw_stream

    @override
    def write(self, data: Any) -> int | None:
        try:
            byte_count: int | None = self._raw_stream.write(data)
        except OSError as error:
            if error.errno not in _CLOSED_STREAM_ERRNOS:
                raise
            return len(data)
        return byte_count

    @override
    def writable(self) -> bool:
        return True

    @override
    def isatty(self) -> bool:
        return bool(self._raw_stream.isatty())

    @override
    def fileno(self) -> int:
        return int(self._raw_stream.fileno())


def configure_standard_streams() -> None:
    """Reopen standard output and standard error as UTF-8 streams that tolerate a closed pipe."""
    sys.stdout = _reopen_stream(sys.stdout, line_buffering=False)
    sys.stderr = _reopen_stream(sys.stderr, line_buffering=True)


def _reopen_stream(stream: TextIO | None, *, line_buffering: bool) -> TextIO:
    if stream is None:
        raw_stream: Any = io.FileIO(os.devnull, "w")
    else:
        raw_stream = getattr(stream.buffer, "raw", stream.buffer)  # Under `python -u` the buffer is the raw stream.
    buffer = io.BufferedWriter(_BrokenPipeSafeWriter(raw_stream))
    return io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=line_buffering or buffer.isatty())
