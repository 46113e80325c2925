"""The record of the connections that a trial's gateway did not serve."""

import threading

from skill_evals.workspace.network.hosts import Endpoint


class ConnectionLog:
    """The refused endpoints, and the failures to reach allowed ones, each without duplicates. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._refusals: dict[Endpoint, None] = {}
        self._new_refusals: dict[Endpoint, None] = {}
        self._refusals_by_call_id: dict[int, list[Endpoint]] = {}
        self._errors_by_endpoint: dict[Endpoint, str] = {}

    def record_refusal(self, endpoint: Endpoint) -> None:
        """Record that the policy did not allow `endpoint`."""
        with self._lock:
            self._refusals[endpoint] = None
            self._new_refusals[endpoint] = None

    def record_error(self, endpoint: Endpoint, error: OSError) -> None:
        """Record that `error` prevented a connection to the allowed `endpoint`."""
        with self._lock:
            self._errors_by_endpoint[endpoint] = f"cannot connect to {endpoint.format_authority()}: {error}"

    def list_refusals(self) -> list[Endpoint]:
        """Return all refused endpoints, in the order of their first refusal."""
        with self._lock:
            return list(self._refusals)

    def get_call_refusals(self, call_id: int) -> list[Endpoint]:
        """Return the refused endpoints of `call_id`. A new `call_id` gets those that belong to no earlier call."""
        with self._lock:
            if call_id not in self._refusals_by_call_id:
                self._refusals_by_call_id[call_id] = list(self._new_refusals)
                self._new_refusals.clear()
            return self._refusals_by_call_id[call_id]

    def list_errors(self) -> list[str]:
        """Return the message of the last error for each endpoint."""
        with self._lock:
            return list(self._errors_by_endpoint.values())
