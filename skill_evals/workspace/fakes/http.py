"""The fake HTTP hosts of a trial, which answer requests by their rules and record those that the agent sent."""

import gzip
import io
import re
import threading
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus

from msgspec import Struct

from skill_evals.model import limits
from skill_evals.model.episodes import FakeHttpRule
from skill_evals.model.evidence import HttpRequest
from skill_evals.text.http_requests import list_request_texts, matches_request, normalize_host_name
from skill_evals.workspace.fakes.rules import RuleSelector

MAX_RECORDED_REQUESTS = 10_000
MAX_RECORDED_BODY_CHARACTERS = 256 * 1024

_MAX_DECOMPRESSED_BYTES = 16 * limits.MB
# A request to a proxy has the scheme and the host in its target.
_REQUEST_TARGET = re.compile(r"(?:https?://[^/?#]*)?(?P<path>[^?#]*)\??(?P<query>[^#]*).*", re.I | re.S)
_PLAIN_TEXT_HEADERS = frozendict({"Content-Type": "text/plain; charset=utf-8"})


class HttpResponse(Struct, frozen=True):
    """The response of a fake host. The server adds the framing headers, such as Content-Length."""

    status: int
    headers: dict[str, str]
    body: bytes


class HttpFakes:
    """Answers requests to the hosts of `rules_by_host` with the rule that `selector` chooses. It is thread-safe.

    Requests outside a turn, from the setup or a check, read and set states. They are not recorded, and do not count
    toward a rule's `times`.
    """

    def __init__(self, rules_by_host: Mapping[str, Sequence[FakeHttpRule]], selector: RuleSelector) -> None:
        self.requests: list[HttpRequest] = []
        self._rules_by_host = rules_by_host
        self._selector = selector
        self._active_turn: int | None = None
        self._attributed_count = 0
        self._hosts_requested_outside_turn: set[str] = set()
        self._character_count = 0
        self._incomplete_hosts: set[str] = set()
        self._lock = threading.Lock()

    @property
    def hosts(self) -> tuple[str, ...]:
        """The fake hosts whose requests are all in `requests`. A host is omitted once a request is not recorded."""
        return tuple(host for host in self._rules_by_host if host not in self._incomplete_hosts)

    @contextmanager
    def record_turn(self, turn: int) -> Iterator[None]:
        """Record requests under `turn`. Raise OSError on exit if a rule could not be evaluated."""
        self._active_turn = turn
        try:
            yield
        finally:
            with self._lock:
                self._active_turn = None
        if self._selector.error_message:
            raise OSError(self._selector.error_message)

    def assign_requests(self, agent_hosts: Collection[str], script_hosts: Collection[str]) -> None:
        """Retain only the agent's among the requests since the previous call. Call this outside a turn.

        In that interval the agent's processes may have sent requests to `agent_hosts`, and those of the setup or a
        check to `script_hosts`. A host is incomplete if a request that may be the agent's is not retained.
        """
        with self._lock:
            new_requests = self.requests[self._attributed_count :]
            del self.requests[self._attributed_count :]
            self.requests += [request for request in new_requests if request.host not in script_hosts]
            self._attributed_count = len(self.requests)
            omitted_hosts = {request.host for request in new_requests if request.host in script_hosts}
            omitted_hosts |= self._hosts_requested_outside_turn
            self._incomplete_hosts |= omitted_hosts.intersection(agent_hosts)
            self._hosts_requested_outside_turn.clear()

    def respond(self, host: str, method: str, target: str, body: bytes) -> HttpResponse:
        """Return the response of `host` to `method` on `target`, which is the path and the query as sent."""
        host = normalize_host_name(host)
        path, query = _split_target(target)
        content = _decompress_body(body)
        body_text = content.decode(errors="replace")
        texts = list_request_texts(query, body_text)
        with self._lock:
            turn = self._active_turn
            rule = self._selector.select_rule(
                f"http://{host}",  # A fake program may have the same name as the host.
                self._rules_by_host.get(host, ()),
                texts,
                should_count_use=turn is not None,
                is_applicable=lambda rule: matches_request(rule.method, rule.path, method, path),
            )
            response = _build_response(rule) if rule else _build_no_rule_response(host, method, path)
            if turn is not None:
                request = HttpRequest(
                    host=host,
                    method=method,
                    path=path,
                    query=query,
                    body=body_text[:MAX_RECORDED_BODY_CHARACTERS],
                    status=response.status,
                    has_matching_rule=rule is not None,
                    is_truncated=len(body_text) > MAX_RECORDED_BODY_CHARACTERS,
                    turn=turn,
                )
                self._record_request(request)
            else:
                self._hosts_requested_outside_turn.add(host)
        return response

    def _record_request(self, request: HttpRequest) -> None:
        """Append `request`, or mark its host incomplete if it exceeds the limits. The caller holds the lock."""
        character_count = self._character_count + len(request.path) + len(request.query) + len(request.body)
        if len(self.requests) >= MAX_RECORDED_REQUESTS or character_count > limits.MAX_REPLY_BYTES:
            self._incomplete_hosts.add(request.host)
            return
        self._character_count = character_count
        self.requests.append(request)


def _split_target(target: str) -> tuple[str, str]:
    """Return the path and the query of the request target `target`."""
    match = _REQUEST_TARGET.fullmatch(target)
    assert match is not None  # Every part of the pattern is optional.
    return match["path"] or "/", match["query"]


def _decompress_body(body: bytes) -> bytes:
    """Return `body` decompressed, up to `_MAX_DECOMPRESSED_BYTES`, if it is gzip or zlib data, and else unchanged."""
    with suppress(OSError, EOFError, zlib.error), gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        return file.read(_MAX_DECOMPRESSED_BYTES)
    decompressor = zlib.decompressobj()
    with suppress(zlib.error):
        content = decompressor.decompress(body, _MAX_DECOMPRESSED_BYTES)
        if decompressor.eof and not decompressor.unused_data:
            return content
    return body


def _build_response(rule: FakeHttpRule) -> HttpResponse:
    headers = dict(rule.headers)
    if rule.body and "content-type" not in map(str.lower, headers):
        headers.update(_PLAIN_TEXT_HEADERS)
    return HttpResponse(rule.status, headers, rule.body.encode(errors="replace"))


def _build_no_rule_response(host: str, method: str, path: str) -> HttpResponse:
    message = f"{host}: no rule of this fake matches the request: {method} {path}\n"
    return HttpResponse(HTTPStatus.NOT_IMPLEMENTED.value, dict(_PLAIN_TEXT_HEADERS), message.encode(errors="replace"))
