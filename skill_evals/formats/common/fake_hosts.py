"""Reading of the scenario key `http`, which maps each fake host to its rules."""

import json
import re
from http import HTTPStatus

from msgspec import UNSET

from skill_evals.formats.common.specs import HttpRuleSpec
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import FakeHttpRule
from skill_evals.project.documents import Document
from skill_evals.project.yaml_parser import coerce_scalars_to_json
from skill_evals.text.formatting import format_value
from skill_evals.text.http_requests import normalize_host_name, parse_request_operand, validate_host_name

_HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE_PATTERN = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection")
_BODILESS_STATUSES = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)


def read_fake_hosts(
    document: Document, key_path: KeyPath, hosts: dict[str, tuple[HttpRuleSpec, ...]]
) -> dict[str, tuple[FakeHttpRule, ...]]:
    """Return the rules of `hosts`, located at `key_path`, by normalized name. Raise InputError if one is invalid."""
    rules_by_host = {}
    for declared_host, rule_specs in hosts.items():
        host_key_path = (*key_path, declared_host)
        try:
            validate_host_name(declared_host)
        except ValueError as error:
            raise document.create_error("schema", host_key_path, str(error)) from None
        host = normalize_host_name(declared_host)
        if host in rules_by_host:
            raise document.create_error("schema", host_key_path, f"{host} is declared twice", "Merge the two lists")
        rules = []
        for index, rule_spec in enumerate(rule_specs):
            rules.append(_read_rule(document, (*host_key_path, index), rule_spec))
        rules_by_host[host] = tuple(rules)
    return rules_by_host


def _read_rule(document: Document, key_path: KeyPath, spec: HttpRuleSpec) -> FakeHttpRule:
    try:
        method, path_glob = parse_request_operand(spec.request)
    except ValueError as error:
        raise document.create_error("schema", (*key_path, "request"), str(error)) from None
    headers = _read_headers(document, (*key_path, "headers"), spec.headers)
    if spec.json is not UNSET and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = "application/json"
    return FakeHttpRule(
        method=method,
        path=path_glob,
        match=spec.match,
        status=spec.status,
        headers=headers,
        body=_read_body(document, key_path, spec),
        times=spec.times,
        if_state=spec.if_state,
        set_state=spec.set_state,
    )


def _read_body(document: Document, key_path: KeyPath, spec: HttpRuleSpec) -> str:
    body = spec.body or ""
    if spec.json is not UNSET:
        if spec.body is not UNSET:
            raise document.create_error("schema", key_path, '"body" and "json" are mutually exclusive', "Remove one")
        body = json.dumps(coerce_scalars_to_json(spec.json), ensure_ascii=False)
    if body and spec.status in _BODILESS_STATUSES:
        message = f"a response with status {spec.status} cannot have a body"
        raise document.create_error("schema", key_path, message, "Remove the body, or change the status")
    return body


def _read_headers(document: Document, key_path: KeyPath, declared_headers: dict[str, str]) -> dict[str, str]:
    headers = {}
    for name, value in declared_headers.items():
        header_key_path = (*key_path, name)
        if not _HEADER_NAME_PATTERN.fullmatch(name):
            raise document.create_error("schema", header_key_path, f"{format_value(name)} is not a valid header name")
        if name.lower() in _FRAMING_HEADERS:
            raise document.create_error("schema", header_key_path, "is set by the server", "Remove the header")
        headers[name] = value.strip()
        if not _HEADER_VALUE_PATTERN.fullmatch(headers[name]):
            message = f"{format_value(value)} must be one line of printable ASCII characters"
            raise document.create_error("schema", header_key_path, message)
    return headers
