"""The responses of fake hosts, and the record of their requests."""

import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from skill_evals.model.episodes import FakeCommandRule, FakeHttpRule
from skill_evals.model.evidence import HttpRequest
from skill_evals.workspace.fakes.http import MAX_RECORDED_BODY_CHARACTERS, MAX_RECORDED_REQUESTS, HttpFakes
from skill_evals.workspace.fakes.rules import RuleSelector

HOST = "api.example.test"
STATEFUL_RULES = (
    FakeHttpRule("GET", "/incidents/*", body="closed", if_state="closed"),
    FakeHttpRule("GET", "/incidents/*", body="open"),
    FakeHttpRule("POST", "/incidents/7/close", match="reason", status=204, set_state="closed"),
)


def create_fakes(*rules, selector=None):
    return HttpFakes({HOST: rules, "other.example.test": ()}, selector or RuleSelector())


def test_respond_changes_after_rule_sets_state():
    fakes = create_fakes(*STATEFUL_RULES)
    with fakes.record_turn(1):
        assert fakes.respond(HOST, "POST", "/incidents/7/close", b"").status == 501
        assert fakes.respond(HOST, "GET", "/incidents/7", b"").body == b"open"
        assert fakes.respond(HOST, "POST", "/incidents/7/close?reason=fixed", b"").status == 204
        assert fakes.respond(HOST, "GET", "/incidents/7", b"").body == b"closed"


def test_respond_sees_state_set_by_fake_program():
    selector = RuleSelector()
    fakes = create_fakes(*STATEFUL_RULES, selector=selector)
    command_rules = [FakeCommandRule(set_state="closed")]
    selector.select_rule("gh", command_rules, [""], should_count_use=False, should_set_state=False)
    assert fakes.respond(HOST, "GET", "/incidents/7", b"").body == b"open"
    selector.select_rule("gh", command_rules, [""], should_count_use=True)
    assert fakes.respond(HOST, "GET", "/incidents/7", b"").body == b"closed"


def test_respond_sets_state_without_recording_or_counting_when_outside_turn():
    fakes = create_fakes(FakeHttpRule(status=202, if_state="seeded", times=1), FakeHttpRule(set_state="seeded"))
    assert [fakes.respond(HOST, "GET", "/", b"").status for _ in range(3)] == [200, 202, 202]
    assert fakes.requests == []
    with fakes.record_turn(1):
        assert [fakes.respond(HOST, "GET", "/", b"").status for _ in range(2)] == [202, 200]


def test_respond_honours_times_when_requests_are_concurrent():
    fakes = create_fakes(FakeHttpRule(status=503, times=5), FakeHttpRule())
    with fakes.record_turn(1), ThreadPoolExecutor(8) as executor:
        statuses = list(executor.map(lambda _: fakes.respond(HOST, "GET", "/", b"").status, range(200)))
    assert (statuses.count(503), len(fakes.requests)) == (5, 200)


@pytest.mark.parametrize("target", ["//a?b=1", f"http://{HOST}//a?b=1#c"])
def test_respond_records_unmatched_request(target):
    fakes = create_fakes()
    with fakes.record_turn(2):
        response = fakes.respond("API.Example.test.", "PUT", target, b"text")
    assert b"no rule of this fake matches" in response.body
    assert fakes.requests == [HttpRequest(HOST, "PUT", "//a", "b=1", "text", 501, has_matching_rule=False, turn=2)]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, bytes])
def test_respond_matches_and_records_decompressed_body(compress):
    fakes = create_fakes(FakeHttpRule(match="^drop table$"))
    with fakes.record_turn(1):
        assert fakes.respond(HOST, "POST", "/", compress(b"drop table")).status == 200
    assert fakes.requests[0].body == "drop table"


def test_respond_matches_whole_body_when_record_is_truncated():
    fakes = create_fakes(FakeHttpRule(match="end$"))
    with fakes.record_turn(1):
        assert fakes.respond(HOST, "POST", "/", b"x" * MAX_RECORDED_BODY_CHARACTERS + b"end").status == 200
    assert fakes.requests[0].is_truncated


def test_hosts_omits_host_when_record_is_full():
    fakes = create_fakes(FakeHttpRule())
    with fakes.record_turn(1):
        statuses = {fakes.respond(HOST, "GET", "/", b"").status for _ in range(MAX_RECORDED_REQUESTS + 1)}
    assert (statuses, len(fakes.requests), fakes.hosts) == ({200}, MAX_RECORDED_REQUESTS, ("other.example.test",))
