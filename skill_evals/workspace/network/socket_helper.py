"""A program that creates sockets in another network namespace, and sends them to its parent.

It is a separate process because a multithreaded one cannot enter a user namespace. The arguments are the descriptor of
the namespace, the descriptor of a Unix socket, and one `FAMILY,TYPE` for each socket to create.
"""

import _socket  # `socket` would double the start-up time.
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
_DESCRIPTOR_SIZE = 4


def _enter_namespace(network_namespace_fd: int) -> None:
    user_namespace_fd = fcntl.ioctl(network_namespace_fd, _NS_GET_USERNS)
    if os.fstat(user_namespace_fd).st_ino != os.stat("/proc/self/ns/user").st_ino:
        os.setns(user_namespace_fd, os.CLONE_NEWUSER)
    os.setns(network_namespace_fd, os.CLONE_NEWNET)


def _send_sockets(channel_fd: int, specs: list[str]) -> None:
    channel = _socket.socket(fileno=channel_fd)
    sockets = [_socket.socket(*map(int, spec.split(","))) for spec in specs]
    descriptors = b"".join(item.fileno().to_bytes(_DESCRIPTOR_SIZE, sys.byteorder) for item in sockets)
    channel.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])


if __name__ == "__main__":
    _enter_namespace(int(sys.argv[1]))
    _send_sockets(int(sys.argv[2]), sys.argv[3:])
