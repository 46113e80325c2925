"""Sockets that belong to a trial's network namespace, and are served from outside it.

A socket stays in the namespace in which it was created. This process owns the sandbox's user namespace, so it may bind
such a socket to a privileged port, and add routes through it.
"""

import errno
import os
import socket
import struct
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence

from skill_evals.workspace.network.hosts import IpAddress

_HELPER_PATH = os.path.join(os.path.dirname(__file__), "socket_helper.py")
_TCP_BATCH_SIZE = 8
_LISTEN_BACKLOG = 1024

# From linux/in.h, linux/netlink.h and linux/rtnetlink.h.
_IP_FREEBIND = 15
_AF_NETLINK = 16
_RTM_NEWROUTE = 24
_NLM_REQUEST_ACK_CREATE = 0x405
_RT_TABLE_LOCAL = 255
_RTPROT_STATIC = 4
_RT_SCOPE_HOST = 254
_RTN_LOCAL = 2
_RTA_DST = 1
_RTA_OIF = 4
_LOOPBACK_INTERFACE_INDEX = 1
_NETLINK_HEADER = struct.Struct("=IHHII")

type _SocketSpec = tuple[int, int]
"""An address family and a socket type."""

_TCP4 = (socket.AF_INET, socket.SOCK_STREAM)
_TCP6 = (socket.AF_INET6, socket.SOCK_STREAM)
_UDP4 = (socket.AF_INET, socket.SOCK_DGRAM)
_NETLINK = (_AF_NETLINK, socket.SOCK_RAW)


class NetworkNamespace:
    """Creates non-blocking sockets in the namespace `namespace_fd`. The caller closes those that it receives."""

    def __init__(self, namespace_fd: int) -> None:
        self._namespace_fd = namespace_fd
        self._spare_sockets: defaultdict[_SocketSpec, list[socket.socket]] = defaultdict(list)

    def bind_udp(self, address: IpAddress, port: int) -> socket.socket:
        """Return a UDP socket that is bound to the IPv4 `address` and `port`."""
        return self._bind_socket(_UDP4, address, port)

    def listen_tcp(self, address: IpAddress, port: int) -> socket.socket:
        """Return a TCP socket that listens at `address` and `port`, and make `address` reachable."""
        if not address.is_loopback:
            self._add_local_route(address)
        listener = self._bind_socket(_TCP4 if address.version == 4 else _TCP6, address, port)
        listener.listen(_LISTEN_BACKLOG)
        return listener

    def close(self) -> None:
        """Close the sockets that were not handed out."""
        for sockets in self._spare_sockets.values():
            while sockets:
                sockets.pop().close()

    def _bind_socket(self, spec: _SocketSpec, address: IpAddress, port: int) -> socket.socket:
        bound_socket = self._take_socket(spec)
        try:
            bound_socket.setblocking(False)
            bound_socket.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
            bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, spec != _UDP4)
            bound_socket.bind((str(address), port))
        except OSError:
            bound_socket.close()
            raise
        return bound_socket

    def _add_local_route(self, address: IpAddress) -> None:
        """Do the equivalent of `ip route add local ADDRESS dev lo`.

        An interface address would also work, but it changes the address families that `AI_ADDRCONFIG` resolves.
        """
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        route_fields = (_RT_TABLE_LOCAL, _RTPROT_STATIC, _RT_SCOPE_HOST, _RTN_LOCAL)
        payload = struct.pack("=8BI", family, address.max_prefixlen, 0, 0, *route_fields, 0)
        payload += _pack_route_attribute(_RTA_DST, address.packed)
        payload += _pack_route_attribute(_RTA_OIF, struct.pack("=I", _LOOPBACK_INTERFACE_INDEX))
        header = _NETLINK_HEADER.pack(_NETLINK_HEADER.size + len(payload), _RTM_NEWROUTE, _NLM_REQUEST_ACK_CREATE, 1, 0)
        with self._take_socket(_NETLINK) as netlink_socket:
            netlink_socket.send(header + payload)
            acknowledgement = netlink_socket.recv(4096)
        (status,) = struct.unpack_from("=i", acknowledgement, _NETLINK_HEADER.size)
        if status not in (0, -errno.EEXIST):
            raise OSError(-status, f"cannot add a route to {address}: {os.strerror(-status)}")

    def _take_socket(self, spec: _SocketSpec) -> socket.socket:
        """Return an unused socket of `spec`. TCP sockets are created in advance, since each batch costs a process."""
        if not self._spare_sockets[spec]:
            missing_tcp_count = _TCP_BATCH_SIZE - len(self._spare_sockets[_TCP4])
            self._create_sockets([spec, *[_TCP4] * missing_tcp_count])
        return self._spare_sockets[spec].pop()

    def _create_sockets(self, specs: Sequence[_SocketSpec]) -> None:
        """Add one spare socket for each of `specs`. Raise OSError if the helper process fails."""
        receiver, sender = socket.socketpair()
        with receiver, sender:
            inherited_fds = (self._namespace_fd, sender.fileno())
            argv = [sys.executable, "-I", "-S", _HELPER_PATH, *map(str, inherited_fds)]
            argv += [f"{family:d},{socket_type:d}" for family, socket_type in specs]
            result = subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, pass_fds=inherited_fds, check=False
            )
            if result.returncode != 0:
                reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
                raise OSError(f"cannot create a socket in the sandbox's network namespace: {reason}")
            _, descriptors, _, _ = socket.recv_fds(receiver, 1, len(specs))
        for spec, descriptor in zip(specs, descriptors, strict=False):
            os.set_inheritable(descriptor, False)
            self._spare_sockets[spec].append(socket.socket(fileno=descriptor))
        if len(descriptors) < len(specs):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def _pack_route_attribute(attribute_type: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), attribute_type) + value
