"""The decision of what a trial reaches at each host and port."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from skill_evals.workspace.network.hosts import (
    LOCALHOST,
    LOOPBACK_ADDRESS,
    HostPattern,
    is_loopback_host,
    parse_address,
    parse_host_pattern,
)


class Route(NamedTuple):
    """How the connections to one endpoint are served. `fake_host` is the fake's name as its case spells it."""

    kind: Literal["allowed", "model", "fake"]
    fake_host: str = ""


class NetworkPolicy:
    """The hosts that a trial can reach. A fake takes precedence over an allowed host, and that over a model host."""

    def __init__(self, allowed_hosts: Iterable[str], model_hosts: Iterable[str], fake_hosts: Iterable[str]) -> None:
        self._rules: list[tuple[HostPattern, Route]] = []
        for host in model_hosts:
            with suppress(ValueError):  # A malformed base URL is for the agent's CLI to report.
                self._rules.append((parse_host_pattern(host), Route("model")))
        self._rules += [(parse_host_pattern(host), Route("allowed")) for host in allowed_hosts]
        self._rules += [(parse_host_pattern(host), Route("fake", host)) for host in fake_hosts]

    def get_routes(self, host: str) -> dict[int, Route]:
        """Return the routes of `host` by port. The result is empty if `host` is blocked."""
        routes: dict[int, Route] = {}
        for pattern, route in self._rules:
            if not pattern.matches_host(host):
                continue
            routes |= dict.fromkeys(pattern.ports, route)
            if route.kind == "fake" and pattern.port is None:
                routes = dict.fromkeys(routes, route)
        return routes

    def list_static_hosts(self) -> list[str]:
        """Return the hosts that may have routes, and to which a client connects without a DNS query."""
        hosts = [pattern.host for pattern, _ in self._rules if not pattern.is_glob]
        static_hosts = [host for host in hosts if is_loopback_host(host) or parse_address(host) is not None]
        return list(dict.fromkeys([*static_hosts, LOOPBACK_ADDRESS, LOCALHOST]))
