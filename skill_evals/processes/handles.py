"""The interface to a started process, which is a child either of skill-eval or of an executor."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

GRACE_PERIOD_SECONDS = 1.0
EXIT_POLL_INTERVAL_SECONDS = 0.002

NEW_PROCESS_GROUP_OPTIONS: Mapping[str, Any]
"""Arguments of `Popen` that keep the terminal's Ctrl-C from the child, so that skill-eval decides how it stops."""
if sys.platform == "win32":
    NEW_PROCESS_GROUP_OPTIONS = frozendict(
        creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    )
    KILL_SIGNAL = signal.SIGTERM
else:
    NEW_PROCESS_GROUP_OPTIONS = frozendict(start_new_session=True)
    KILL_SIGNAL = signal.SIGKILL


def wait_while(condition: Callable[[], bool]) -> None:
    """Call `condition` until it returns False, for at most `GRACE_PERIOD_SECONDS`."""
    deadline = time.monotonic() + GRACE_PERIOD_SECONDS
    while condition() and time.monotonic() < deadline:
        time.sleep(EXIT_POLL_INTERVAL_SECONDS)


class StandardStreams(NamedTuple):
    """The file descriptors that a new process gets."""

    stdin: int
    stdout: int
    stderr: int


class ProcessHandle(Protocol):
    """A process that leads its own process group."""

    keeps_descendants: bool
    """Whether its descendants may keep running after it has exited."""

    @property
    def exit_code(self) -> int | None:
        """The exit code, once `poll` or `wait` has returned it."""

    def poll(self) -> int | None:
        """Return the exit code, or None if the process is running."""

    def wait(self) -> int:
        """Wait for the process to exit, and return its exit code."""

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the process and its descendants. Any thread may call this."""

    def release(self, open_pipes: Collection[int], *, was_terminated: bool) -> None:
        """End the call. `open_pipes` are the output pipes that descendants still hold; the caller closes them next."""
