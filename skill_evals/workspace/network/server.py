"""The event loop that serves a trial's DNS queries and connections."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address

from skill_evals.workspace.network.connection_log import ConnectionLog
from skill_evals.workspace.network.hosts import (
    LOOPBACK_ADDRESS,
    UNKNOWN_PORT,
    Endpoint,
    IpAddress,
    is_host_name,
    is_loopback_host,
    parse_address,
)
from skill_evals.workspace.network.names import DNS_ADDRESS, DNS_PORT, NameTable
from skill_evals.workspace.network.namespace import NetworkNamespace
from skill_evals.workspace.network.policy import NetworkPolicy, Route
from skill_evals.workspace.network.relay import relay_streams, reset_connection
from skill_evals.workspace.network.upstream import connect_upstream
lazy from skill_evals.workspace.fakes.http import HttpResponse
lazy from skill_evals.workspace.network.dns_responder import build_dns_response
lazy from skill_evals.workspace.network.fake_server import serve_fake_connection

_MAX_CONNECTION_COUNT = 256
_MAX_LISTENER_COUNT = 512
_MAX_DNS_PACKET_SIZE = 4096
_ACCEPT_RETRY_SECONDS = 0.1

type FakeResponder = Callable[[str, str, str, bytes], HttpResponse]
"""Returns the response for a fake host, a method, a request target and a body."""


class GatewayServer:
    """Listens in a trial's network namespace, at the endpoints that `policy` allows.

    A name gets its listeners when it is first resolved. A blocked endpoint has none, so the kernel refuses it.
    All methods run in the thread of one event loop.
    """

    def __init__(
        self,
        policy: NetworkPolicy,
        names: NameTable,
        log: ConnectionLog,
        respond: FakeResponder,
        user_env: Mapping[str, str],
        namespace: NetworkNamespace,
    ) -> None:
        self._policy = policy
        self._names = names
        self._log = log
        self._respond = respond
        self._user_env = user_env
        self._namespace = namespace
        self._sockets = ExitStack()
        self._listening_addresses: set[tuple[IpAddress, int]] = set()
        self._connection_slots = asyncio.Semaphore(_MAX_CONNECTION_COUNT)
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn_tasks: set[asyncio.Task[None]] = set()
        """The tasks that end with a turn: those that relay to a model host, or wait for a request body."""
        self._has_model_access = False

    async def start(self) -> None:
        """Start the DNS server, and the listeners of the hosts that need no DNS query. Raise OSError on failure."""
        dns_socket = self._sockets.enter_context(self._namespace.bind_udp(DNS_ADDRESS, DNS_PORT))
        self._start_task(self._answer_queries(dns_socket))
        for host in self._policy.list_static_hosts():
            for port, route in self._policy.get_routes(host).items():
                self._listen_statically(Endpoint(host, port), route)

    async def stop(self) -> None:
        """Close all connections and listeners."""
        await _cancel_tasks(self._tasks)
        self._sockets.close()
        self._namespace.close()

    async def set_model_access(self, has_model_access: bool) -> None:
        """Allow or refuse connections to the model hosts. Refusing also cancels `_turn_tasks`."""
        self._has_model_access = has_model_access
        if not has_model_access:
            await _cancel_tasks(self._turn_tasks)

    def _start_task(self, coroutine: Coroutine[None, None, None]) -> asyncio.Task[None]:
        # An eager task enters its `with` blocks before it can be cancelled, so it always releases its resources.
        task = asyncio.create_task(coroutine, eager_start=True)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _answer_queries(self, dns_socket: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            with suppress(OSError):
                packet, client_address = await loop.sock_recvfrom(dns_socket, _MAX_DNS_PACKET_SIZE)
                response = build_dns_response(packet, self._resolve_name)
                if response is not None:
                    await loop.sock_sendto(dns_socket, response, client_address)
            await asyncio.sleep(0)  # The calls above do not yield while queries are pending.

    def _resolve_name(self, name: str) -> IPv4Address | None:
        """Return the address of `name`, and listen at its allowed ports. Return None if `name` can have no address."""
        if is_loopback_host(name):
            return IPv4Address(LOOPBACK_ADDRESS)
        address = self._names.assign_address(name) if is_host_name(name) else None
        if address is None:
            return None
        routes = self._policy.get_routes(name)
        if not routes:
            self._log.record_refusal(Endpoint(name, UNKNOWN_PORT))
        for port, route in routes.items():
            endpoint = Endpoint(name, port)
            try:
                self._listen(address, endpoint, route)
            except OSError as error:
                self._log.record_error(endpoint, error)
        return address

    def _listen_statically(self, endpoint: Endpoint, route: Route) -> None:
        """Listen for `endpoint`, whose host is an IP address or a name for the loopback interface."""
        address = parse_address(endpoint.host)
        self._listen(address or IPv4Address(LOOPBACK_ADDRESS), endpoint, route)
        if address is None:
            with suppress(OSError):  # IPv6 may be disabled.
                self._listen(IPv6Address("::1"), endpoint, route)

    def _listen(self, address: IpAddress, endpoint: Endpoint, route: Route) -> None:
        """Serve `endpoint` at `address`, unless that already has a listener on the port."""
        if (address, endpoint.port) in self._listening_addresses:
            return
        if len(self._listening_addresses) >= _MAX_LISTENER_COUNT:
            raise OSError(f"the trial uses more than {_MAX_LISTENER_COUNT} endpoints")
        listener = self._sockets.enter_context(self._namespace.listen_tcp(address, endpoint.port))
        self._listening_addresses.add((address, endpoint.port))
        self._start_task(self._accept_connections(listener, endpoint, route))

    async def _accept_connections(self, listener: socket.socket, endpoint: Endpoint, route: Route) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError:  # Typically EMFILE. The connection stays in the backlog.
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            with ExitStack() as cleanup:
                cleanup.enter_context(client)
                await self._connection_slots.acquire()
                cleanup.pop_all()
            task = self._start_task(self._serve_connection(client, endpoint, route))
            task.add_done_callback(lambda _: self._connection_slots.release())
            if route.kind == "model":
                self._turn_tasks.add(task)
                task.add_done_callback(self._turn_tasks.discard)

    async def _serve_connection(self, client: socket.socket, endpoint: Endpoint, route: Route) -> None:
        with client, suppress(OSError):  # The client may disconnect at any time.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if route.kind == "fake":
                handle_request = partial(self._respond, route.fake_host)
                await serve_fake_connection(client, endpoint.host, handle_request, self._turn_tasks)
            elif route.kind == "allowed" or self._has_model_access:
                await self._relay_connection(client, endpoint)
            else:
                self._log.record_refusal(endpoint)

    async def _relay_connection(self, client: socket.socket, endpoint: Endpoint) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            upstream = await connect_upstream(endpoint, self._user_env)
            await relay_streams((reader, writer), upstream)
        except OSError as error:
            self._log.record_error(endpoint, error)
        finally:
            reset_connection(writer)


async def _cancel_tasks(tasks: set[asyncio.Task[None]]) -> None:
    """Cancel `tasks`, and wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
