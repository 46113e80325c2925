"""Verdicts of built-in checks when messages or usage are missing from some turns."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.agents.base import run_turns
from skill_evals.checks.base import CheckContext
from skill_evals.checks.predicates.text import ContainsCheck
from skill_evals.checks.predicates.tools import BudgetCheck
from skill_evals.errors import CheckError
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandRun


def merge_turns(captures, **options):
    follow_up_messages = ["Continue."] * (len(captures) - 1)
    return run_turns("Go.", follow_up_messages, lambda turn: captures[turn.number - 1], **options)


def grade_token_budget(token_counts, is_cumulative):
    captures = [Capture("ok", input_tokens=count, output_tokens=count) for count in token_counts]
    capture = merge_turns(captures, has_cumulative_usage=is_cumulative)
    return BudgetCheck(tokens=100).grade(CheckContext(capture, {}, None, False))


@pytest.mark.parametrize(
    ("token_counts", "is_cumulative"),
    [((5, None), False), ((None, 5), False), ((5, None, 5), False), ((5, None), True)],
)
def test_budget_is_error_when_turn_has_no_usage(token_counts, is_cumulative):
    with pytest.raises(CheckError, match="tokens of this call were not recorded"):
        grade_token_budget(token_counts, is_cumulative)


@pytest.mark.parametrize(
    ("token_counts", "is_cumulative", "expected_status"),
    [((5, 5), False, "PASS"), ((5, None, 9), True, "PASS"), ((60, None), False, "FAIL")],
)
def test_budget_is_graded_when_usage_is_conclusive(token_counts, is_cumulative, expected_status):
    assert grade_token_budget(token_counts, is_cumulative).status == expected_status


def test_run_turns_renumbers_turns_with_missing_messages():
    captures = [Capture("a"), Capture("b", turns_with_missing_messages=(1,)), Capture("c")]
    assert merge_turns(captures).turns_with_missing_messages == (2,)


@pytest.mark.parametrize(
    ("reply", "negate", "expected_status"),
    [("yes", False, "ERROR"), ("yes", True, "FAIL"), ("no", False, "ERROR"), ("no", True, "ERROR")],
)
def test_search_is_graded_only_on_forbidden_match_when_message_is_missing(reply, negate, expected_status):
    check = ContainsCheck(substring="yes", negate=negate)
    assert grade_reply(check, reply, turns_with_missing_messages=(1,)).status == expected_status


@pytest.mark.parametrize(("exit_code", "expected_status"), [(None, "MANUAL"), (6, "PASS")])
def test_negated_http_request_is_manual_when_client_is_still_running(exit_code, expected_status):
    check = make_predicate("http_request", host="api.test", negate=True)
    commands = (CommandRun(("curl", "https://api.test/a"), exit_code),)
    assert grade_reply(check, faked_hosts=("api.test",), commands=commands, is_traced=True).status == expected_status
