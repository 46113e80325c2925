"""The transport between the executor and its client, which both run on the same Python version."""

import marshal
import os
import socket
import struct
lazy from collections.abc import Sequence
lazy from typing import Any

_HEADER = struct.Struct("I")
_MAX_DESCRIPTORS = 8


def send_message(connection: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    """Send `message`, which consists of built-in types, and duplicates of `descriptors` over `connection`."""
    payload = marshal.dumps(message)
    header = _HEADER.pack(len(payload))
    if descriptors:
        socket.send_fds(connection, [header], descriptors)
        connection.sendall(payload)
    else:
        connection.sendall(header + payload)


def receive_message(connection: socket.socket) -> tuple[Any, list[int]]:
    """Return the next message of `connection` and its descriptors. Raise EOFError if the peer has closed it."""
    header, descriptors, _, _ = socket.recv_fds(connection, _HEADER.size, _MAX_DESCRIPTORS)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    header += _receive_bytes(connection, _HEADER.size - len(header))
    (payload_size,) = _HEADER.unpack(header)
    payload = _receive_bytes(connection, payload_size)
    return marshal.loads(payload), descriptors


def _receive_bytes(connection: socket.socket, size_bytes: int) -> bytearray:
    content = bytearray()
    while len(content) < size_bytes:
        chunk = connection.recv(size_bytes - len(content))
        if not chunk:
            raise EOFError("the peer closed the connection")
        content += chunk
    return content
