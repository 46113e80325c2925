"""The handle of a process that skill-eval starts directly."""

import os
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress

lazy import psutil

from skill_evals.processes.handles import (
    EXIT_POLL_INTERVAL_SECONDS,
    GRACE_PERIOD_SECONDS,
    KILL_SIGNAL,
    NEW_PROCESS_GROUP_OPTIONS,
    StandardStreams,
)
from skill_evals.processes.process import ProcessSpec


class ChildProcess:
    """The `ProcessHandle` of a child of this process. The constructor starts it."""

    keeps_descendants = False

    def __init__(self, spec: ProcessSpec, streams: StandardStreams) -> None:
        self._process = subprocess.Popen(
            spec.argv,
            cwd=spec.cwd,
            env=spec.env,
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            **NEW_PROCESS_GROUP_OPTIONS,
        )

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def poll(self) -> int | None:
        """Return the exit code, or None if the process is running."""
        return self._process.poll()

    def wait(self) -> int:
        """Wait for the process to exit, and return its exit code."""
        return self._process.wait()

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the process and its descendants."""
        self._send_signal_to_detached_descendants(signal_number)
        self._send_signal_to_group(signal_number)

    def release(self, open_pipes: Collection[int], *, was_terminated: bool) -> None:
        """Kill the rest of the process group, and wait for it if `open_pipes` shows that it had a member."""
        self._send_signal_to_group(KILL_SIGNAL)
        if open_pipes:
            self._wait_for_group_exit()

    def _send_signal_to_detached_descendants(self, signal_number: int) -> None:
        """Send `signal_number` to the descendants that a signal to the process group would miss."""
        with suppress(psutil.Error):
            for descendant in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.Error, OSError):
                    if sys.platform == "win32":
                        descendant.kill()
                    elif os.getpgid(descendant.pid) != self._process.pid:
                        descendant.send_signal(signal_number)

    def _send_signal_to_group(self, signal_number: int) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal_number)

    def _wait_for_group_exit(self) -> None:
        """Wait for the killed processes of the group to exit, so that none modifies the workspace during its scan."""
        if sys.platform == "win32":
            return
        deadline = time.monotonic() + GRACE_PERIOD_SECONDS
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                while os.getpgid(pid) == self._process.pid and time.monotonic() < deadline:
                    if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                        break
                    time.sleep(EXIT_POLL_INTERVAL_SECONDS)
