"""Host names, IP addresses and the `HOST[:PORT]` patterns that select them."""

import ipaddress
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from skill_evals.errors import UsageError

HTTP_PORT = 80
DEFAULT_PORTS = (HTTP_PORT, 443)
UNKNOWN_PORT = 0
LOCALHOST = "localhost"
LOOPBACK_ADDRESS = "127.0.0.1"

_MAX_PORT = 65535
_HOST_AND_PORT_PATTERN = r"(?P<host>\[[^\]]*\]|[^:]*)(?::(?P<port>.*))?"
_NAME_GLOB_PATTERN = r"(?:[a-z0-9_*?-]+\.)*[a-z0-9_*?-]+"
# The last label is not a number, because `getaddrinfo` parses a name such as `127.1` as an address.
_NAME_PATTERN = r"(?:[a-z0-9_-]+\.)*(?![0-9]+$|0x[0-9a-f]*$)[a-z0-9_-]+"

type IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


class Endpoint(NamedTuple):
    """A host name or an IP address, and a TCP port."""

    host: str
    port: int

    def format_authority(self) -> str:
        """Return `HOST:PORT`, with an IPv6 address in brackets."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"

    def format_pattern(self) -> str:
        """Return the shortest value of --allow-host that allows this endpoint."""
        if self.port == UNKNOWN_PORT or self.port in DEFAULT_PORTS:
            return self.host
        return self.format_authority()


class HostPattern(NamedTuple):
    """A parsed `HOST[:PORT]`. `host` is a normalized IP address, or a name that may contain `*` and `?`."""

    host: str
    port: int | None

    @property
    def ports(self) -> tuple[int, ...]:
        return DEFAULT_PORTS if self.port is None else (self.port,)

    @property
    def is_glob(self) -> bool:
        return "*" in self.host or "?" in self.host

    def matches_host(self, host: str) -> bool:
        """Return whether the pattern selects `host`. A glob selects no address but loopback, and that needs a port."""
        if not self.is_glob:
            return host == self.host
        if is_loopback_host(host):
            return self.port is not None and fnmatchcase(host, self.host)
        return is_host_name(host) and fnmatchcase(host, self.host)


def validate_allowed_host(value: str) -> None:
    """Raise UsageError unless `value` is valid for --allow-host."""
    try:
        parse_host_pattern(value)
    except ValueError as error:
        raise UsageError(f"--allow-host {value!r}: {error}") from None


def parse_host_pattern(value: str) -> HostPattern:
    """Parse `value` as `HOST[:PORT]`. Raise ValueError with the reason if it is malformed."""
    if "/" in value:
        raise ValueError("expected HOST[:PORT], without a scheme, a path or a prefix length")
    match = re.fullmatch(_HOST_AND_PORT_PATTERN, value, re.DOTALL)
    if match is None or parse_address(value) is not None:
        return HostPattern(_normalize_host(value), None)
    return HostPattern(_normalize_host(match["host"]), _parse_port(match["port"]))


def parse_address(host: str) -> IpAddress | None:
    """Return `host` as an IP address, or None if it is not one. An IPv4-mapped address becomes an IPv4 address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address):
        return address.ipv4_mapped or address
    return address


def is_host_name(host: str) -> bool:
    """Return whether `host` is a well-formed host name in lower case."""
    return re.fullmatch(_NAME_PATTERN, host) is not None


def is_loopback_host(host: str) -> bool:
    """Return whether the name or address `host` refers to the local machine."""
    address = parse_address(host)
    if address is None:
        return host == LOCALHOST or host.endswith(f".{LOCALHOST}")
    return address.is_loopback or address.is_unspecified


def _normalize_host(host: str) -> str:
    """Return `host` as `HostPattern.host`. Raise ValueError if it is neither an address nor a name or a glob."""
    address = parse_address(host.removeprefix("[").removesuffix("]"))
    if address is not None:
        if address.is_multicast or (address.version == 6 and address.is_link_local):
            raise ValueError("multicast addresses and link-local IPv6 addresses are not supported")
        return LOOPBACK_ADDRESS if address.is_unspecified else str(address)
    name = host.lower().removesuffix(".")
    if not re.fullmatch(_NAME_GLOB_PATTERN, name):
        raise ValueError("expected one ASCII host name, glob or IP address, such as example.com or *.example.com:8443")
    if re.fullmatch(r"[0-9.*?]+", name) and not fnmatchcase(LOOPBACK_ADDRESS, name) and re.search(r"[0-9]", name):
        raise ValueError("expected a complete IP address; a glob can only match host names")
    return name


def _parse_port(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 1 <= int(text) <= _MAX_PORT:
        raise ValueError(f"expected a port from 1 to {_MAX_PORT}, got {text!r}")
    return int(text)
