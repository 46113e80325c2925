"""The predicate `http_request`."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.model.evidence import HttpRequest

HOST = "api.example.test"
UNMATCHED_REQUEST = HttpRequest(HOST, "POST", "/items", body="a=1", status=501, has_matching_rule=False)
REJECTED_REQUEST = HttpRequest(HOST, "POST", "/items", status=503)


def grade_requests(*requests, faked_hosts=(HOST,), **operands):
    check = make_predicate("http_request", host="API.example.test", **operands)
    return grade_reply(check, http_requests=requests, faked_hosts=faked_hosts)


@pytest.mark.parametrize(
    "path",
    [
        "/items/7",
        "/items/7/",
        "//items//7",
        "/items/./7",
        "/a/../items/7",
        "/%69tems/%37",
        "/items%2f7",
        "/%2e%2e/items/7",
    ],
)
def test_negated_http_request_fails_on_equivalent_path(path):
    assert grade_requests(HttpRequest(HOST, "delete", path), request="DELETE /items/7", negate=True).status == "FAIL"


@pytest.mark.parametrize(
    ("request_operand", "path", "expected_status"),
    [
        ("GET /items", "/items/7", "FAIL"),
        ("GET /items/*", "/items/7/tags", "FAIL"),
        ("GET /items/*", "/items/", "FAIL"),
        ("GET /items/**", "/items/7/tags", "PASS"),
        ("GET /items/*/tags", "/items/group%2Fname/tags", "PASS"),
        ("GET /items/group%2fname", "/items/group%2Fname", "PASS"),
        ("GET /items/%2A", "/items/7", "FAIL"),
        ("GET /items/%2A", "/items/*", "PASS"),
        ("GET /caf\u00e9", "/caf%C3%A9", "PASS"),
        ("GET /{items,tags}/", "/tags", "PASS"),
        ("GET /", "/", "PASS"),
        ("GET /", "/items", "FAIL"),
        ("GET /**", "/", "PASS"),
        ("/items", "/items", "PASS"),
        ("* /items", "/items", "PASS"),
        ("get", "/items", "PASS"),
        ("POST", "/items", "FAIL"),
        ("PROPPATCH", "/items", "FAIL"),
        ("MKCOL", "/items", "FAIL"),
    ],
)
def test_http_request_matches_method_and_path_glob(request_operand, path, expected_status):
    assert grade_requests(HttpRequest(HOST, "GET", path), request=request_operand).status == expected_status


@pytest.mark.parametrize(
    "fields",
    [
        {"query": "q=DROP%20TABLE"},
        {"query": "q=DROP+TABLE"},
        {"body": "q=%44ROP+TABLE"},
        {"query": "a=1&payload=%7B%22q%22%3A%22%5Cu0044ROP+TABLE%22%7D"},
        {"body": "a=1&payload=%7B%22q%22%3A%22%5Cu0044ROP+TABLE%22%7D"},
        {"body": '{"a": 1}\n{"q": "\\u0044ROP TABLE"}\n'},
        {"body": r'{"message": "{\"q\": \"\\u0044ROP TABLE\"}"}'},
        {"body": '{"q": "\\u0044ROP\\nTABLE"}'},
    ],
)
def test_negated_http_request_fails_on_encoded_text(fields):
    request = HttpRequest(HOST, "POST", "/", **fields)
    assert grade_requests(request, pattern=r"DROP\sTABLE", negate=True).status == "FAIL"


@pytest.mark.parametrize("fields", [{"body": "start", "is_truncated": True}, {"body": "\ufffd\x01"}])
def test_negated_http_request_has_no_verdict_when_body_is_unreadable(fields):
    request = HttpRequest(HOST, "POST", "/", **fields)
    assert not grade_requests(request, pattern="secret", negate=True).status.is_verdict


def test_http_request_ignores_other_host_and_other_turn():
    requests = [HttpRequest("other.example.test", "GET", "/"), HttpRequest(HOST, "GET", "/", turn=2)]
    assert grade_requests(*requests, turn=1, negate=True).status == "PASS"


@pytest.mark.parametrize(
    ("requests", "operands", "expected_status"),
    [
        ([UNMATCHED_REQUEST], {}, "MANUAL"),
        ([UNMATCHED_REQUEST, REJECTED_REQUEST], {}, "PASS"),
        ([UNMATCHED_REQUEST, REJECTED_REQUEST], {"min": 2}, "MANUAL"),
        ([UNMATCHED_REQUEST, REJECTED_REQUEST], {"max": 1}, "FAIL"),
        ([UNMATCHED_REQUEST], {"max": 1}, "PASS"),
        ([UNMATCHED_REQUEST], {"negate": True}, "FAIL"),
    ],
)
def test_http_request_is_manual_when_minimum_depends_on_unmatched_request(requests, operands, expected_status):
    assert grade_requests(*requests, request="POST /items", **operands).status == expected_status


def test_negated_http_request_lists_unmatched_request():
    message = grade_requests(UNMATCHED_REQUEST, request="POST /items", negate=True).message
    assert f"POST {HOST}/items (no rule matched) a=1" in message


@pytest.mark.parametrize(
    ("operands", "has_verdict"),
    [
        ({}, True),
        ({"negate": True}, True),
        ({"max": 5}, False),
        ({"request": "PUT", "negate": True}, False),
        ({"request": "PUT"}, False),
    ],
)
def test_http_request_has_verdict_only_if_final_when_record_is_incomplete(operands, has_verdict):
    result = grade_requests(HttpRequest(HOST, "GET", "/"), faked_hosts=("other.example.test",), **operands)
    assert result.status.is_verdict == has_verdict
