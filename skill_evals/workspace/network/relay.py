"""Copying of bytes between a trial's connection and an allowed host."""

import asyncio
import socket
import struct
from contextlib import suppress

from skill_evals.workspace.network.upstream import Streams

_CHUNK_SIZE = 64 * 1024
_LINGER_RESET = struct.pack("ii", 1, 0)


async def relay_streams(client: Streams, upstream: Streams) -> None:
    """Copy both directions until each has ended, then close both connections. Any failure resets both."""
    writers = (client[1], upstream[1])
    try:
        with suppress(OSError):
            async with asyncio.TaskGroup() as group:
                group.create_task(_copy_stream(client[0], upstream[1]))
                group.create_task(_copy_stream(upstream[0], client[1]))
            for writer in writers:
                writer.close()
                await writer.wait_closed()
    finally:
        for writer in writers:
            reset_connection(writer)


def reset_connection(writer: asyncio.StreamWriter) -> None:
    """Close the connection of `writer` with a TCP reset, so that its peer cannot mistake that for the end of data."""
    if not writer.is_closing():
        with suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER_RESET)
    writer.transport.abort()


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy `reader` to `writer` as the data arrives, and then half-close `writer`."""
    while chunk := await reader.read(_CHUNK_SIZE):
        writer.write(chunk)
        await writer.drain()
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()  # A TLS connection to a proxy cannot be half-closed.
