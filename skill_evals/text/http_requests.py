"""Matching of HTTP requests, which the rules of a fake host and the `http_request` check share.

Equivalent encodings of a path, a query or a body match alike.
"""

import json
import posixpath
import re
from functools import lru_cache
from http import HTTPMethod
lazy from urllib.parse import unquote, unquote_plus

from skill_evals.model.evidence import BlockedConnection, HttpRequest
from skill_evals.text import globs
from skill_evals.text.formatting import find_closest_match, format_value, normalize_unicode
from skill_evals.text.strict_json import iter_json_values

_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_LOOPBACK_NAME_OR_ADDRESS = re.compile(r"(?:.*\.)?localhost|[\d.]+")
_REQUEST_OPERAND = re.compile(r"(?:(?P<method>[A-Za-z][A-Za-z-]*|\*)(?:\s+|$))?(?P<path>/\S*)?")
_PATH_PARAMETER = re.compile(r"\{\w+\}|(?<=/):\w+")
_REGEX_SYNTAX = re.compile(r"(?<=/)\.\*|[.\])]\+|\\[dDsSwW]|\([^()]*\|[^()]*\)|\(\.\*\)|\$$")
_WILDCARD_METHOD_NAMES = ("ANY", "ALL")
_PERCENT_ESCAPES = re.compile(r"(?:%[0-9A-Fa-f]{2})+")
_GLOB_METACHARACTER = re.compile(r"[*?\[\]{}\\]")
_ENCODED_SLASH = "%2F"
_EXTENSION_METHODS = ("PROPPATCH", "PURGE", "QUERY", "REPORT", "SEARCH", "LIST", "UPDATE")
"""Methods of WebDAV, caches and APIs that must not be mistaken for a misspelling of a standard method."""
_KNOWN_METHODS = frozenset({*HTTPMethod.__members__, *_EXTENSION_METHODS})
_MIN_METHOD_SIMILARITY = 0.65


def normalize_host_name(host: str) -> str:
    """Return `host` in lower case, without a trailing dot."""
    return host.lower().removesuffix(".")


def validate_host_name(host: str) -> None:
    """Raise ValueError unless `host` is a name that a scenario can fake."""
    name = normalize_host_name(host)
    if not _HOST_NAME.fullmatch(name):
        raise ValueError(
            f"{format_value(host)} must be an ASCII host name such as api.example.test,"
            " without a scheme, port, path or wildcard"
        )
    if _LOOPBACK_NAME_OR_ADDRESS.fullmatch(name):
        raise ValueError(f"{format_value(host)} is not resolved through DNS, so it cannot be faked")


@lru_cache(maxsize=1024)
def parse_request_operand(request: str) -> tuple[str, str]:
    """Return the method and the path glob of `request`, such as "GET /items/*". An omitted part is empty.

    Raise ValueError if `request` is malformed.
    """
    match = _REQUEST_OPERAND.fullmatch(request.strip())
    if match is None or not match[0]:
        raise ValueError(f'{format_value(request)} must be a method and a path, such as "GET /items/*"')
    method = (match["method"] or "").upper().replace("*", "")
    _validate_method(method)
    path_glob = match["path"] or ""
    regex_syntax = _REGEX_SYNTAX.search(path_glob)
    if regex_syntax:
        raise ValueError(
            f"{regex_syntax[0]} is regex syntax, but the path is a glob; write * for one segment, ** for several,"
            " {a,b} for alternatives, and a literal character in brackets, such as [.]"
        )
    if "?" in path_glob or "#" in path_glob:
        raise ValueError(f"the path {format_value(path_glob)} must not have a query or a fragment")
    parameter = _PATH_PARAMETER.search(path_glob)
    if parameter:
        raise ValueError(f"{parameter[0]} is not a wildcard; write * to match any path segment")
    _matches_path(path_glob, "/")  # This raises ValueError if the glob is too large.
    return method, path_glob


def matches_request(expected_method: str, path_glob: str, method: str, path: str) -> bool:
    """Return whether `method` is `expected_method` and `path` matches `path_glob`. An empty expectation matches all."""
    if expected_method and expected_method != method.upper():
        return False
    if not path_glob:
        return True
    # Some servers treat an encoded slash as a separator, and others as part of a segment.
    decoded_paths = {unquote(path), _PERCENT_ESCAPES.sub(_decode_path_escapes, path)}
    return any(_matches_path(path_glob, decoded_path) for decoded_path in decoded_paths)


def list_request_texts(query: str, body: str) -> list[str]:
    """Return the texts that a regex searches: `query` and `body`, each as sent and as decoded."""
    texts = [query, *_list_decoded_texts(query), body, *_list_decoded_texts(body)]
    distinct_texts = dict.fromkeys(normalize_unicode(text) for text in texts if text)
    return list(distinct_texts) or [""]


def format_request_line(request: HttpRequest) -> str:
    """Return the method of `request` and its URL without the scheme."""
    query = f"?{request.query}" if request.query else ""
    return f"{request.method} {request.host}{request.path}{query}"


def format_connection_address(connection: BlockedConnection) -> str:
    """Return the host and the port of `connection`. Port 0 means that only the name lookup was observed."""
    if not connection.port:
        return connection.host
    host = f"[{connection.host}]" if ":" in connection.host else connection.host
    return f"{host}:{connection.port}"


def _validate_method(method: str) -> None:
    """Raise ValueError if `method` is a misspelled method, or a word that stands for any method."""
    if method in _KNOWN_METHODS:
        return
    if method in _WILDCARD_METHOD_NAMES:
        raise ValueError(f"{method} is not an HTTP method; write only the path to match any method")
    closest_method = find_closest_match(method, HTTPMethod.__members__, _MIN_METHOD_SIMILARITY)
    if closest_method:
        raise ValueError(f"{method} is not an HTTP method; did you mean {closest_method}?")


def _list_decoded_texts(text: str) -> list[str]:
    """Return `text` decoded as JSON, or else as a form, with the JSON in each of its fields and lines decoded too."""
    json_texts = _list_json_texts(text)
    if json_texts:
        return json_texts
    texts = [unquote(text), unquote_plus(text)]
    field_values = [unquote_plus(field.partition("=")[2]) for field in text.split("&")]
    for part in dict.fromkeys([*field_values, *text.split("\n")]):
        if part.lstrip().startswith(("{", "[", '"')):
            texts += _list_json_texts(part)
    return texts


def _list_json_texts(text: str) -> list[str]:
    """Return the JSON `text` in spaced and compact form with each of its strings, or nothing if it is not JSON."""
    try:
        value = json.loads(text)
        spaced_json = json.dumps(value, ensure_ascii=False)
        compact_json = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except ValueError, RecursionError:
        return []
    texts = [spaced_json, compact_json]
    for member in iter_json_values(value):
        if not isinstance(member, str):
            continue
        texts.append(member)
        if member.startswith(("{", "[")):  # A string may contain serialized JSON.
            texts += _list_json_texts(member)
    return texts


def _matches_path(path_glob: str, decoded_path: str) -> bool:
    """Return whether `path_glob` matches the whole of `decoded_path`."""
    decoded_glob = _PERCENT_ESCAPES.sub(_decode_glob_escapes, path_glob)
    # A glob that ends in a literal name would also match every path below it, so both get a terminator segment.
    terminated_glob = posixpath.join(_normalize_path(decoded_glob), "[$]")
    terminated_path = posixpath.join(_normalize_path(decoded_path), "$")
    return globs.matches_glob(terminated_glob, terminated_path)


def _decode_path_escapes(escapes: re.Match[str]) -> str:
    """Decode the percent-encoded `escapes`, except for slashes."""
    return unquote(escapes[0]).replace("/", _ENCODED_SLASH)


def _decode_glob_escapes(escapes: re.Match[str]) -> str:
    """Decode the percent-encoded `escapes` into literal characters of a glob."""
    return _GLOB_METACHARACTER.sub(r"\\\g<0>", _decode_path_escapes(escapes))


def _normalize_path(path: str) -> str:
    """Return `path` without dot segments, repeated slashes and a trailing slash."""
    return normalize_unicode(posixpath.normpath("/" + path.lstrip("/")))
