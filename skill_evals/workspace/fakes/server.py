"""The socket server through which the shims of one trial reach its recorder."""

import marshal
import os
import selectors
import socket
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from skill_evals.model import limits
from skill_evals.workspace.fakes.recorder import FakeCallRecorder, FakeResponse, ShimCall, ShimRequest

_SOCKET_NAME = "recorder.socket"
_MAX_REQUEST_BYTES = 8 * limits.MB
_LENGTH_PREFIX_BYTES = 4
_PEER_CREDENTIALS_FORMAT = "3i"  # The pid, uid and gid of `struct ucred`.

type SocketAddress = str | tuple[str, int]


class _ShimRequestHandler:
    """Forwards the requests of one shim process to `recorder`. `ShimConnection` describes the protocol."""

    def __init__(self, recorder: FakeCallRecorder, token: str, shim_argv: Sequence[str]) -> None:
        self._recorder = recorder
        self._token = token
        self._shim_argv = shim_argv
        self._call: ShimCall | None = None

    def serve_connection(self, connection: socket.socket) -> None:
        """Respond to the requests on `connection` until it ends or one is invalid, then close it."""
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as request_stream:
            while True:
                size_bytes = int.from_bytes(request_stream.read(_LENGTH_PREFIX_BYTES))
                if not 0 < size_bytes <= _MAX_REQUEST_BYTES:
                    return
                request = request_stream.read(size_bytes).decode(errors="replace")
                token, request_type, *fields = request.split("\0")
                if token != self._token or not self._is_peer_shim(connection):
                    return
                response = self._dispatch_request(request_type, fields)
                connection.sendall(_encode_response(response))

    def _dispatch_request(self, request_type: str, fields: list[str]) -> FakeResponse | None:
        match request_type, fields:
            case "mcp", [server_name, *fragments]:
                return self._recorder.handle_mcp_message(server_name, "\0".join(fragments))
            case "run", [pid, working_directory, variable_names, program_path, *argv]:
                is_installed = bool(program_path)
                request = ShimRequest(int(pid), tuple(argv), working_directory, variable_names.split(), is_installed)
                self._call, response = self._recorder.start_call(request)
                return response
            case "stdin", [completeness, *fragments] if self._call:
                self._recorder.record_stdin(self._call, "\0".join(fragments), is_complete=completeness == "complete")
            case "exit", [exit_code] if self._call:
                self._recorder.record_exit(self._call, int(exit_code))
        return None

    def _is_peer_shim(self, connection: socket.socket) -> bool:
        """Return whether the process at the other end of `connection` runs the shim.

        The agent can read the token, so the token does not prove that the peer is a shim. On Linux the kernel
        identifies the peer. On other systems, every peer is accepted.
        """
        if sys.platform != "linux":
            return True
        credentials_size = struct.calcsize(_PEER_CREDENTIALS_FORMAT)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials_size)
        peer_pid, _, _ = struct.unpack(_PEER_CREDENTIALS_FORMAT, credentials)
        expected_prefix = b"".join(os.fsencode(argument) + b"\0" for argument in self._shim_argv)
        with open(f"/proc/{peer_pid}/cmdline", "rb") as cmdline_file:
            return cmdline_file.read(len(expected_prefix)) == expected_prefix


@contextmanager
def serve_recorder(
    recorder: FakeCallRecorder, support_directory: str, shim_argv: Sequence[str]
) -> Iterator[tuple[SocketAddress, str]]:
    """Yield the address and the token with which processes that run `shim_argv` can reach `recorder` until exit."""
    token = os.urandom(16).hex()
    listener, address = _create_listener(support_directory)
    stop_receiver, stop_sender = socket.socketpair()

    def accept_connections() -> None:
        with listener, stop_receiver, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            selector.register(stop_receiver, selectors.EVENT_READ)
            while all(key.fileobj is listener for key, _ in selector.select()):
                with suppress(ConnectionError):
                    connection, _ = listener.accept()
                    handler = _ShimRequestHandler(recorder, token, shim_argv)
                    threading.Thread(target=handler.serve_connection, args=(connection,), daemon=True).start()

    threading.Thread(target=accept_connections, name="skill-eval shim server", daemon=True).start()
    with stop_sender:
        yield address, token


def _create_listener(support_directory: str) -> tuple[socket.socket, SocketAddress]:
    """Return a listening socket and its address.

    On Linux it is a file in `support_directory`, which is reachable from another network namespace. On other systems it
    is a loopback port.
    """
    if sys.platform != "linux":
        listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        return listener, listener.getsockname()
    # A socket's path is limited to 108 bytes, so its directory is addressed through a descriptor.
    descriptor = os.open(support_directory, os.O_PATH)
    try:
        short_path = f"/proc/self/fd/{descriptor}/{_SOCKET_NAME}"
        listener = socket.create_server(short_path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    finally:
        os.close(descriptor)
    return listener, os.path.join(support_directory, _SOCKET_NAME)


def _encode_response(response: FakeResponse | None) -> bytes:
    if response is None:
        return marshal.dumps(None)
    stdout = response.stdout.encode(errors="replace")
    stderr = response.stderr.encode(errors="replace")
    return marshal.dumps((stdout, stderr, response.exit_code))
