"""`--min-pass-rate` and `--min-passes`."""

from itertools import product

import pytest
from pipeline.support import CORRECT_REPLY, WRONG_REPLY, make_agent, make_scripted_agent, run_suite

from skill_evals.grading.aggregation import VotingRule
from skill_evals.model.results import WITH_VARIANT, Status, TrialResult
from skill_evals.reports.content.summary import iter_gate_messages


@pytest.mark.parametrize(
    ("agent", "min_pass_rate", "expected_exit_status"),
    [
        (make_agent(failing=[0]), 90, 0),
        (make_agent(failing=[0]), 90.1, 1),
        (make_agent(failing=[0], raising=[1]), 90, 1),
        (make_agent(failing=[0], raising=[1]), 80, 3),
        (make_agent(raising=[1, 2]), 90, 3),
        ({"good": make_agent(), "poor": make_agent(failing=[0, 1])}, 90, 1),
    ],
)
def test_min_pass_rate_applies_to_each_agent(repo, agent, min_pass_rate, expected_exit_status):
    repo.write_cases(10)
    assert run_suite(agent, min_pass_rate=min_pass_rate).exit_status == expected_exit_status


def test_min_pass_rate_ignores_xfail_and_skip_in_live_and_stored_run(repo):
    repo.write_cases(6)
    repo.write_file("evals/s/case-0/case-meta.json", {"xfail": "known"})
    repo.write_file("evals/s/case-1/case-meta.json", {"skip": "later"})
    run = run_suite(make_agent(failing=[0, 1, 2]), min_pass_rate=75)
    assert list(iter_gate_messages(run)) == ["Pass rate: 75% (3/4), which meets the minimum of 75%."]
    assert run.exit_status == 0
    assert repo.run_cli("report").exit_code == 0


@pytest.mark.parametrize("required_pass_count", range(1, 6))
def test_voting_rule_stops_at_first_trial_that_decides_verdict(required_pass_count):
    voting_rule = VotingRule(required_pass_count, 5)
    for statuses in product([Status.PASS, Status.FAIL, Status.ERROR], repeat=5):
        all_trials = [TrialResult(WITH_VARIANT, 1, status, "", ()) for status in statuses]
        trial_count = 0
        while additional_count := voting_rule.count_additional_trials(all_trials[:trial_count]):
            trial_count += additional_count
        assert voting_rule.decide_status(all_trials[:trial_count]) is voting_rule.decide_status(all_trials)
        if Status.ERROR not in statuses:
            assert voting_rule.count_additional_trials(all_trials[: trial_count - 1])


def test_min_passes_passes_case_when_enough_trials_pass(repo):
    repo.write_cases(1)
    agent = make_scripted_agent([CORRECT_REPLY, WRONG_REPLY, CORRECT_REPLY, WRONG_REPLY, CORRECT_REPLY])
    run = run_suite(agent, repeat=7, min_passes=3)
    assert [case.status for case in run.cases] == ["PASS"]
    assert run.spend.agent_calls == 5
