"""The scenario keys `http` and `trace`, and the states and `passthrough` of rules."""

import pytest

import skill_evals
from skill_evals.model.episodes import FakeCommandRule, FakeHttpRule

SCENARIO = {
    "trace": False,
    "commands": {"git": [{"passthrough": True, "if_state": "closed"}]},
    "http": {"API.example.test": [{"request": "post /close", "json": {"id": 7}, "set_state": "closed"}]},
}
ASSERTIONS = {"closes": {"type": "http_request", "host": "api.example.test"}}


def load_case(repo, line):
    repo.write_file("evals/cases.yaml", f"cases:\n  - prompt: Go.\n    {line}\n")
    return skill_evals.load_cases(".")[0]


def test_scenario_keys_load_alike_in_every_format(repo):
    repo.write_file("evals/cases.yaml", {"cases": [{"prompt": "Go.", "assertions": ASSERTIONS, **SCENARIO}]})
    repo.write_case(**ASSERTIONS)
    repo.write_file("evals/s/scenario.yaml", {"commands": SCENARIO["commands"], "trace": False})
    repo.write_file("evals/s/case-1/scenario.yaml", {"http": SCENARIO["http"]})
    repo.write_skill()
    repo.write_evals_json({"assertions": list(ASSERTIONS.values()), **SCENARIO})
    cases = skill_evals.load_cases(".")
    assert [case.fault for case in cases] == [None] * 3
    http_rule = FakeHttpRule(
        "POST", "/close", headers={"Content-Type": "application/json"}, body='{"id": 7}', set_state="closed"
    )
    for case in cases:
        assert case.scenario.http == {"api.example.test": (http_rule,)}
        assert case.scenario.commands == {"git": (FakeCommandRule(passthrough=True, if_state="closed"),)}
        assert not case.scenario.trace
        assert "http_request" in [getattr(check, "type", "") for check in case.checks]


@pytest.mark.parametrize(
    ("rule", "expected_body"),
    [("{json: null}", "null"), ("{json: [1, true, no, '2']}", '[1, true, "no", "2"]'), ("{body: 1.10}", "1.10")],
)
def test_http_rule_preserves_yaml_value_types(repo, rule, expected_body):
    assert load_case(repo, f"http: {{a.test: [{rule}]}}").scenario.http["a.test"][0].body == expected_body


def test_http_rule_keeps_declared_content_type(repo):
    case = load_case(repo, "http: {a.test: [{json: {}, headers: {content-type: text/json, Retry-After: 1}}]}")
    assert case.scenario.http["a.test"][0].headers == {"content-type": "text/json", "Retry-After": "1"}


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("http: {'https://a.test': []}", "without a scheme, port"),
        ("http: {'a.test:8080': []}", "without a scheme, port"),
        ("http: {localhost: []}", "cannot be faked"),
        ("http: {a.test: [], A.test: []}", "declared twice"),
        ("http: {a.test: [{request: GET items}]}", "must be a method and a path"),
        ("http: {a.test: [{request: 'GET /items?page=2'}]}", "must not have a query"),
        ("http: {a.test: [{request: 'GET /items/{id}'}]}", "{id} is not a wildcard"),
        ("http: {a.test: [{match: '('}]}", "bad pattern"),
        ("http: {a.test: [{body: a, json: b}]}", "mutually exclusive"),
        ("http: {a.test: [{status: 204, body: a}]}", "cannot have a body"),
        ("http: {a.test: [{status: 42}]}", "200"),
        ('http: {a.test: [{headers: {A: "b\\r\\nC: d"}}]}', "must be one line"),
        ("http: {a.test: [{headers: {'A: b': c}}]}", "not a valid header name"),
        ("http: {a.test: [{headers: {Content-Length: 1}}]}", "is set by the server"),
        ("http: {a.test: [{if_state: closd}, {set_state: closed}]}", 'no rule sets the state "closd"'),
        ("mcp: {tracker: {get: {replies: [{if_state: open}]}}}", "no rule sets the state"),
        ("commands: {git: [{passthrough: true, stdout: a}]}", "mutually exclusive"),
        ("assertions: {a: {type: http_request, host: a.test, negate: true}}", "is not a fake host of this case"),
        ("assertions: {a: {type: http_request, host: a.test, request: GET items}}", "bad request"),
        ("assertions: {a: {type: http_request, host: a.test, request: DELTE /t}}", "did you mean DELETE?"),
        ("http: {a.test: [{request: GTE /items}]}", "did you mean GET?"),
        ("assertions: {a: {type: file_read, path: ../a}}", "outside the workspace"),
    ],
)
def test_loader_reports_invalid_fake_with_its_line(repo, line, expected_message):
    fault = load_case(repo, line).fault
    assert expected_message in fault.message
    assert fault.line == 3
