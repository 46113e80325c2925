"""A Dask cluster as the executor of a run's calls. Grading and storage stay in the calling process."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

from skill_evals.errors import UsageError
from skill_evals.text.formatting import format_single_line


class DaskCluster:
    """A connection to a Dask scheduler."""

    def __init__(self, address: str) -> None:
        """Connect to the scheduler at `address`.

        Raise UsageError if Dask is not installed, the connection fails, or the scheduler has no workers.
        """
        try:
            import dask
            import distributed
        except ImportError:
            raise UsageError('--scheduler requires the dask extra: run pip install ".[dask]" in the clone') from None
        client_class: Any = distributed.Client
        try:
            self._client = client_class(address, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"cannot use the scheduler at {address}: {format_single_line(str(error))}") from None
        self.thread_count: int = sum(self._client.nthreads().values())
        if not self.thread_count:
            self.close()
            raise UsageError(f"the scheduler at {address} has no workers")
        # By default, Dask computes identical submissions once, so all repeats of a case would share one reply.
        self.executor: Executor = self._client.get_executor(pure=False)
        connect_timeout = dask.config.get("distributed.comm.timeouts.connect")
        self._worker_timeout_seconds = dask.utils.parse_timedelta(connect_timeout)
        self._workers_lost_time: float | None = None

    def get_outage_reason(self) -> str | None:
        """Return a message if the scheduler is disconnected, or has had no workers for Dask's connect timeout.

        Dask itself would wait indefinitely in both situations.
        """
        if self._client.status != "running":
            return "lost the connection to the cluster's scheduler. Finish the run with --resume"
        with suppress(OSError):
            if self._client.nthreads():
                self._workers_lost_time = None
                return None
        if self._workers_lost_time is None:
            self._workers_lost_time = time.monotonic()
        if time.monotonic() - self._workers_lost_time > self._worker_timeout_seconds:
            return "the cluster has no workers left. Finish the run with --resume"
        return None

    def run_on_workers(self, function: Callable[[], None]) -> None:
        """Call `function` on every reachable worker, and ignore its errors."""
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(function, on_error="ignore")

    def close(self) -> None:
        """Close the connection to the scheduler."""
        self._client.close()
