"""The only path between a trial's network namespace and anything outside it."""

import os
import socket
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from skill_evals.model.evidence import BlockedConnection
from skill_evals.processes.trace_events import ConnectEvent, ExecEvent, TraceEvent
from skill_evals.workspace.network.attribution import assign_connections
from skill_evals.workspace.network.client_config import ClientConfig
from skill_evals.workspace.network.connection_log import ConnectionLog
from skill_evals.workspace.network.event_loop import EventLoopThread
from skill_evals.workspace.network.hosts import Endpoint, is_loopback_host, parse_address
from skill_evals.workspace.network.names import DNS_PORT, NameTable
from skill_evals.workspace.network.namespace import NetworkNamespace
from skill_evals.workspace.network.policy import NetworkPolicy
from skill_evals.workspace.network.server import FakeResponder, GatewayServer
lazy from skill_evals.workspace.network.certificates import get_authority_pem


class NetworkGateway:
    """Gives one trial its fake hosts, its allowed hosts and its model hosts, and reports what else it attempted.

    The sandbox must apply `mounts`, which maps paths inside it to files in `support_directory`, and `variables`.
    """

    def __init__(
        self,
        support_directory: str,
        allowed_hosts: Sequence[str],
        model_hosts: Sequence[str],
        fake_hosts: Collection[str],
        respond: FakeResponder,
    ) -> None:
        self._policy = NetworkPolicy(allowed_hosts, model_hosts, fake_hosts)
        self._respond = respond
        self._names = NameTable()
        self._log = ConnectionLog()
        self._loop_thread = EventLoopThread()
        self._server: GatewayServer | None = None
        config = ClientConfig(os.path.join(support_directory, "network"))
        machine_name = socket.gethostname().lower()
        config.configure_resolver([] if self._policy.get_routes(machine_name) else [machine_name])
        config.configure_certificates(get_authority_pem() if fake_hosts else b"", os.environ)
        self.mounts = config.mounts
        self.variables = config.variables

    @contextmanager
    def serve(self, network_namespace_fd: int) -> Iterator[None]:
        """Serve the namespace `network_namespace_fd` in this context. Raise OSError if it cannot be entered."""
        namespace = NetworkNamespace(network_namespace_fd)
        server = GatewayServer(self._policy, self._names, self._log, self._respond, os.environ, namespace)
        with self._loop_thread:
            try:
                self._loop_thread.run_coroutine(server.start())
                self._server = server
                yield
            finally:
                self._server = None
                self._loop_thread.run_coroutine(server.stop())

    @contextmanager
    def allow_model_hosts(self) -> Iterator[None]:
        """Relay connections to the model hosts in this context, and reset those that are still open at its end.

        At its end, also submit each request to a fake host whose body is incomplete, and close its connection.
        """
        self._set_model_access(True)
        try:
            yield
        finally:
            self._set_model_access(False)

    def find_blocked_connections(
        self, events: Sequence[TraceEvent], call_id: int, run_ids: Collection[int] | None, turn: int
    ) -> list[BlockedConnection]:
        """Return the blocked connections of the call `call_id`. First call this before the next call starts.

        Only the runs in `run_ids` count, or all runs of the call if it is None. If `events` has no run of the call,
        the result has each host that was refused during the call, without a command and assumed to have failed it.
        """
        refusals = self._log.get_call_refusals(call_id)
        runs = [event for event in events if isinstance(event, ExecEvent) and event.call_id == call_id]
        if not runs:
            return [BlockedConnection(host, port, has_command_failed=True, turn=turn) for host, port in refusals]
        runs_by_id = {run.run_id: run for run in runs if run_ids is None or run.run_id in run_ids}
        return assign_connections(events, runs_by_id, partial(self._find_blocked_endpoint, set(refusals)), turn)

    def find_fake_host(self, event: ConnectEvent) -> str | None:
        """Return the fake host that serves the destination of `event`, if any."""
        address = parse_address(event.address)
        name = self._names.get_name(address) if address else None
        route = self._policy.get_routes(name).get(event.port) if name else None
        return route.fake_host if route and route.kind == "fake" else None

    def list_refused_hosts(self) -> list[str]:
        """Return the refused host names, including those of the CLI's own requests, as values for --allow-host."""
        return list(dict.fromkeys(endpoint.format_pattern() for endpoint in self._log.list_refusals()))

    def list_connection_errors(self) -> list[str]:
        """Return a message for each allowed endpoint that could not be reached, such as a proxy's refusal."""
        return self._log.list_errors()

    def _set_model_access(self, has_model_access: bool) -> None:
        if self._server is not None:
            self._loop_thread.run_coroutine(self._server.set_model_access(has_model_access))

    def _find_blocked_endpoint(self, refusals: Collection[Endpoint], event: ConnectEvent) -> Endpoint | None:
        """Return the destination of `event` if it has no route, or if it is a model endpoint in `refusals`."""
        address = parse_address(event.address)
        if address is None or event.port == DNS_PORT:
            return None
        endpoint = Endpoint(self._names.get_name(address) or str(address), event.port)
        if endpoint in refusals:
            return endpoint
        if is_loopback_host(endpoint.host) or endpoint.port in self._policy.get_routes(endpoint.host):
            return None
        return endpoint
