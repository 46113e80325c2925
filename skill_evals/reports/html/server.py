"""The HTTP server of `skill-eval view`. It serves the reports of stored runs and saves marks, and starts no process."""

import secrets
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from skill_evals.errors import SkillEvalError
from skill_evals.model.serialization import encode_json
from skill_evals.reports.html.viewer import MarkRequest, RunViewer

_LOOPBACK_ADDRESS = "127.0.0.1"
_TOKEN_BYTES = 24
_MAX_REQUEST_BYTES = 64 * 1024
_SECURITY_HEADERS = frozendict(
    {
        "Cache-Control": "no-store",
        "Content-Security-Policy": "frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
)

type _QueryParameters = dict[str, str]


class ViewerServer(ThreadingHTTPServer):
    """A server for `viewer` on the loopback interface. If `port` is 0, the operating system chooses a free one."""

    def __init__(self, viewer: RunViewer, port: int = 0) -> None:
        super().__init__((_LOOPBACK_ADDRESS, port), _ViewerRequestHandler)
        self.viewer = viewer
        self.lock = threading.Lock()
        self.access_token = secrets.token_urlsafe(_TOKEN_BYTES)
        self.one_time_token: str | None = None

    @property
    def url(self) -> str:
        """The absolute URL of the initial run's page, with the access token."""
        return f"http://{_LOOPBACK_ADDRESS}:{self.server_port}{self.build_relative_url()}"

    def build_relative_url(self, run_id: str = "") -> str:
        """Return the path and query of the page of `run_id`, or of the initial run if it is empty."""
        parameters = {"token": self.access_token}
        if run_id:
            parameters["run"] = run_id
        return f"/?{urlencode(parameters)}"

    def create_one_time_url(self) -> str:
        """Return a URL that redirects to `url` once. It is for a browser's command line, which other users can read."""
        self.one_time_token = secrets.token_urlsafe(_TOKEN_BYTES)
        return f"http://{_LOOPBACK_ADDRESS}:{self.server_port}/open?token={self.one_time_token}"


class _RequestRejectedError(Exception):
    """A request to answer with the error `status`, and with `reason` as the body."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _ViewerRequestHandler(BaseHTTPRequestHandler):
    server: ViewerServer
    timeout = 30

    def do_GET(self) -> None:
        self._dispatch_request({"/": self._serve_page, "/open": self._consume_one_time_token})

    def do_POST(self) -> None:
        self._dispatch_request({"/marks": self._save_mark})

    @override
    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, because the request line contains the access token."""

    def _dispatch_request(self, handlers_by_path: dict[str, Callable[[_QueryParameters], None]]) -> None:
        """Validate the origin and the token of the request, then call the handler of its path."""
        try:
            self._validate_origin()
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            expected_token = self.server.one_time_token if url.path == "/open" else self.server.access_token
            _validate_token(query, expected_token)
            if url.path not in handlers_by_path:
                raise _RequestRejectedError(HTTPStatus.NOT_FOUND, "There is no such page.")
            handlers_by_path[url.path](query)
        except _RequestRejectedError as error:
            self._send_body(error.status, "text/plain", str(error).encode())
        except (SkillEvalError, msgspec.DecodeError, ValueError) as error:
            self._send_body(HTTPStatus.BAD_REQUEST, "text/plain", str(error).encode(errors="replace"))

    def _validate_origin(self) -> None:
        """Raise `_RequestRejectedError` if the request names another host or comes from another origin."""
        host = self.headers.get("Host", "")
        # Any other host name indicates DNS rebinding. The port is not compared, because it can be forwarded.
        if host.partition(":")[0] not in (_LOOPBACK_ADDRESS, "localhost"):
            raise _RequestRejectedError(HTTPStatus.FORBIDDEN, "The Host header must be 127.0.0.1 or localhost.")
        expected_origin = f"http://{host}"
        has_other_origin = self.headers.get("Origin", expected_origin) != expected_origin
        is_cross_origin_fetch = self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        # A navigation is allowed from any site, because the linking page cannot read the response.
        is_navigation = self.command == "GET" and self.headers.get("Sec-Fetch-Dest") == "document"
        if has_other_origin or (is_cross_origin_fetch and not is_navigation):
            raise _RequestRejectedError(HTTPStatus.FORBIDDEN, "Cross-origin requests are not allowed.")

    def _consume_one_time_token(self, query: _QueryParameters) -> None:
        with self.server.lock:
            # The token is validated again under the lock, so that concurrent requests cannot both use it.
            _validate_token(query, self.server.one_time_token)
            self.server.one_time_token = None
        self._send_body(HTTPStatus.SEE_OTHER, "text/plain", b"", Location=self.server.build_relative_url())

    def _serve_page(self, query: _QueryParameters) -> None:
        with self.server.lock:
            page = self.server.viewer.render_page(query.get("run"), self.server.build_relative_url)
        self._send_body(HTTPStatus.OK, "text/html", page)

    def _save_mark(self, query: _QueryParameters) -> None:
        content_length = int(self.headers.get("Content-Length", 0))
        if not 0 <= content_length <= _MAX_REQUEST_BYTES:
            reason = f"The note is too long: Content-Length is {content_length}, and the limit is {_MAX_REQUEST_BYTES}."
            raise _RequestRejectedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
        request = msgspec.json.decode(self.rfile.read(content_length), type=MarkRequest)
        with self.server.lock:
            response = self.server.viewer.save_mark(request)
        self._send_body(HTTPStatus.OK, "application/json", encode_json(response))

    def _send_body(self, status: HTTPStatus, content_type: str, body: bytes, **extra_headers: str) -> None:
        """Send a complete response with `status`, the security headers, `extra_headers` and `body`."""
        headers = {
            **extra_headers,
            **_SECURITY_HEADERS,
            "Content-Type": f"{content_type}; charset=utf-8",
            "Content-Length": str(len(body)),
        }
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        try:
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            # The browser has navigated to another page.
            self.close_connection = True


def _validate_token(query: _QueryParameters, expected_token: str | None) -> None:
    """Raise `_RequestRejectedError` unless the `token` in `query` equals `expected_token`. None matches no token."""
    actual_token = query.get("token", "")
    if expected_token is None or not secrets.compare_digest(actual_token.encode(), expected_token.encode()):
        reason = "The token is missing or invalid. Open the full URL that `skill-eval view` printed."
        raise _RequestRejectedError(HTTPStatus.FORBIDDEN, reason)
