"""The HTTP/1.1 server of a fake host, with or without TLS."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote_from_bytes

import h11

from skill_evals.workspace.fakes.http import HttpResponse
from skill_evals.workspace.network.certificates import get_server_context

_CHUNK_SIZE = 64 * 1024
_MAX_BODY_SIZE = 16 * 1024 * 1024
_KEEP_ALIVE_TIMEOUT_SECONDS = 5
_TLS_HANDSHAKE_RECORD = b"\x16"
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_BODILESS_STATUSES = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
_REASON_PHRASES = {status.value: status.phrase for status in HTTPStatus}

type RequestHandler = Callable[[str, str, bytes], HttpResponse]
"""Returns the response for a method, a request target and a body."""


async def serve_fake_connection(
    client: socket.socket, host: str, handle_request: RequestHandler, body_tasks: set[asyncio.Task[None]]
) -> None:
    """Respond to the requests on `client` until it closes. In a TLS handshake, authenticate as `host`.

    `handle_request` receives every request, even if its headers or its body are malformed or incomplete. The
    current task is in `body_tasks` while it waits for a body, and cancelling it then submits the partial request.
    """
    is_tls = await _peek_byte(client) == _TLS_HANDSHAKE_RECORD
    context = get_server_context(host) if is_tls else None
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=_MAX_BODY_SIZE)
    transport, protocol = await loop.connect_accepted_socket(
        lambda: asyncio.StreamReaderProtocol(reader), client, ssl=context
    )
    writer = asyncio.StreamWriter(transport, protocol, reader, loop)
    try:
        await _HttpConnection(reader, writer, body_tasks).serve_requests(handle_request)
        writer.close()
        await writer.wait_closed()
    finally:
        transport.abort()


async def _peek_byte(client: socket.socket) -> bytes:
    """Wait for the first byte of `client`, and return it without consuming it."""
    loop = asyncio.get_running_loop()
    is_readable = asyncio.Event()
    loop.add_reader(client, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(client)
    return client.recv(1, socket.MSG_PEEK)


def _encode_non_ascii(line: bytes) -> bytes:
    return quote_from_bytes(line, safe=bytes(range(128))).encode()


class _HttpConnection:
    """The server side of one HTTP connection."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, body_tasks: set[asyncio.Task[None]]
    ) -> None:
        self._body_tasks = body_tasks
        self._reader = reader
        self._writer = writer
        self._protocol = h11.Connection(h11.SERVER)

    async def serve_requests(self, handle_request: RequestHandler) -> None:
        """Pass each request to `handle_request`, until the connection cannot be reused."""
        idle_timeout_seconds = None
        while request_line := await self._read_request_line(idle_timeout_seconds):
            try:
                request = await self._read_event()
            except h11.RemoteProtocolError as error:
                method, _, remainder = request_line.decode().partition(" ")
                handle_request(method, remainder.rpartition(" HTTP/")[0], b"")
                with suppress(h11.LocalProtocolError):
                    await self._send_response(HttpResponse(error.error_status_hint, {}, b""), is_head=False)
                return
            assert isinstance(request, h11.Request)  # A request line is followed by a request or a protocol error.
            await self._serve_request(request, handle_request)
            if self._protocol.our_state is not h11.DONE or self._protocol.their_state is not h11.DONE:
                return
            self._protocol.start_next_cycle()
            idle_timeout_seconds = _KEEP_ALIVE_TIMEOUT_SECONDS

    async def _serve_request(self, request: h11.Request, handle_request: RequestHandler) -> None:
        method = request.method.decode()
        body = bytearray()
        try:
            await self._read_body(body)
        finally:
            response = handle_request(method, request.target.decode(), bytes(body))
        await self._send_response(response, is_head=method == "HEAD")

    async def _read_request_line(self, timeout_seconds: float | None) -> bytes:
        """Pass the next request line to the protocol and return it, or return nothing at the end or after a timeout.

        Bytes outside ASCII are percent-encoded, because curl sends them in a query and h11 rejects them.
        """
        pipelined_data, _ = self._protocol.trailing_data
        if pipelined_data:
            return _encode_non_ascii(pipelined_data.partition(b"\n")[0] + b"\n")
        try:
            line = _encode_non_ascii(await asyncio.wait_for(self._reader.readline(), timeout_seconds))
        except TimeoutError:
            return b""
        self._protocol.receive_data(line)
        return line

    async def _read_event(self) -> object:
        while (event := self._protocol.next_event()) is h11.NEED_DATA:
            self._protocol.receive_data(await self._reader.read(_CHUNK_SIZE))
        return event

    async def _read_body(self, body: bytearray) -> None:
        """Consume the request's body up to any framing error, and append its first `_MAX_BODY_SIZE` bytes to `body`."""
        if self._protocol.they_are_waiting_for_100_continue:
            await self._send_event(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        task = asyncio.current_task()
        assert task is not None
        self._body_tasks.add(task)
        try:
            with suppress(h11.RemoteProtocolError):
                while isinstance(event := await self._read_event(), h11.Data):
                    body += event.data[: _MAX_BODY_SIZE - len(body)]
        finally:
            self._body_tasks.discard(task)

    async def _send_response(self, response: HttpResponse, *, is_head: bool) -> None:
        headers = [
            (name.encode(), value.strip().encode())
            for name, value in response.headers.items()
            if name.lower() not in _FRAMING_HEADERS
        ]
        has_body = response.status not in _BODILESS_STATUSES
        if has_body:
            headers.append((b"Content-Length", b"%d" % len(response.body)))
        reason = _REASON_PHRASES.get(response.status, "")
        await self._send_event(h11.Response(status_code=response.status, headers=headers, reason=reason))
        if has_body and not is_head:
            await self._send_event(h11.Data(response.body))
        await self._send_event(h11.EndOfMessage())

    async def _send_event(self, event: h11.Event) -> None:
        self._writer.write(self._protocol.send(event) or b"")
        await self._writer.drain()
