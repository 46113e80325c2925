"""Connections from the host's network to an allowed endpoint, through the user's proxy if one applies."""

import asyncio
import base64
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

lazy import h11

from skill_evals.workspace.network.hosts import HTTP_PORT, Endpoint, is_loopback_host, parse_address

_CONNECT_TIMEOUT_SECONDS = 30
_HAPPY_EYEBALLS_DELAY_SECONDS = 0.25
_PROXY_PORTS_BY_SCHEME = {"http": 80, "https": 443}

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def connect_upstream(endpoint: Endpoint, user_env: Mapping[str, str]) -> Streams:
    """Connect to `endpoint`, according to the proxy variables in `user_env`. Raise OSError on any failure."""
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            proxy_url = _select_proxy(endpoint, user_env)
            if proxy_url is None:
                return await asyncio.open_connection(*endpoint, happy_eyeballs_delay=_HAPPY_EYEBALLS_DELAY_SECONDS)
            return await _connect_through_proxy(endpoint, proxy_url)
    except TimeoutError:
        raise TimeoutError(f"no connection within {_CONNECT_TIMEOUT_SECONDS} seconds") from None
    except ValueError:  # Its message could quote the proxy's password.
        raise OSError("the host name or the proxy's URL is malformed") from None


def _select_proxy(endpoint: Endpoint, user_env: Mapping[str, str]) -> SplitResult | None:
    """Return the URL of the proxy for `endpoint`, or None for a direct connection."""
    variable_name = "http_proxy" if endpoint.port == HTTP_PORT else "https_proxy"
    url = _get_variable(variable_name, user_env) or _get_variable("all_proxy", user_env)
    if not url or is_loopback_host(endpoint.host):
        return None
    exclusions = _get_variable("no_proxy", user_env).lower().replace(",", " ").split()
    if any(_matches_exclusion(endpoint, exclusion) for exclusion in exclusions):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


def _get_variable(name: str, user_env: Mapping[str, str]) -> str:
    return user_env.get(name) or user_env.get(name.upper(), "")


def _matches_exclusion(endpoint: Endpoint, exclusion: str) -> bool:
    """Return whether `exclusion`, an item of NO_PROXY, covers `endpoint`: as `*`, a CIDR range or a domain."""
    address = parse_address(endpoint.host)
    if address is not None:
        with suppress(ValueError):
            return address in ipaddress.ip_network(exclusion, strict=False)
    suffix = "." + exclusion.lstrip("*.")
    return exclusion == "*" or any(f".{name}".endswith(suffix) for name in (endpoint.host, endpoint.format_authority()))


async def _connect_through_proxy(endpoint: Endpoint, proxy_url: SplitResult) -> Streams:
    if proxy_url.scheme not in _PROXY_PORTS_BY_SCHEME or not proxy_url.hostname:
        raise OSError("the proxy's URL must be http://HOST[:PORT] or https://HOST[:PORT]")
    port = proxy_url.port or _PROXY_PORTS_BY_SCHEME[proxy_url.scheme]
    reader, writer = await asyncio.open_connection(proxy_url.hostname, port, ssl=proxy_url.scheme == "https")
    try:
        await _request_tunnel((reader, writer), endpoint, proxy_url)
    except BaseException:
        writer.transport.abort()
        raise
    return reader, writer


async def _request_tunnel(streams: Streams, endpoint: Endpoint, proxy_url: SplitResult) -> None:
    """Send CONNECT for `endpoint` on `streams`, and consume the response's head. Raise OSError unless it is 2xx."""
    reader, writer = streams
    authority = endpoint.format_authority()
    headers = [("Host", authority)]
    if proxy_url.username is not None:
        credentials = unquote(f"{proxy_url.username}:{proxy_url.password or ''}")
        headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}"))
    connection = h11.Connection(h11.CLIENT)
    writer.write(connection.send(h11.Request(method="CONNECT", target=authority, headers=headers)))
    try:
        # Reading by line leaves the first bytes of the tunnel in `reader`.
        while not isinstance(response := connection.next_event(), h11.Response):
            if response is h11.NEED_DATA:
                connection.receive_data(await reader.readline())
    except h11.RemoteProtocolError:
        raise OSError("the proxy sent no valid response to CONNECT") from None
    if response.status_code // 100 != 2:
        raise OSError(f"the proxy responded to CONNECT with status {response.status_code}")
