"""Runs with several agents, and the comparison of their scores."""

from collections import Counter
from itertools import cycle

import pytest
from pipeline.support import CORRECT_REPLY, WRONG_REPLY, make_agent, make_scripted_agent, run_suite
from repo import SHIP_REPLY

from skill_evals.analysis.merge import merge_runs
from skill_evals.analysis.scores import build_score_matrix
from skill_evals.reports.content.summary import format_agent_lead


def test_run_completes_healthy_agent_when_other_agent_keeps_failing(repo):
    repo.write_cases(12)
    healthy_agent = repo.create_stub_agent(SHIP_REPLY)
    crashing_agent = repo.create_agent("sys.exit(1)")
    result = repo.run_cli("--cli", f"healthy={healthy_agent}", "--cli", f"crashing={crashing_agent}", "--json", "-j", 2)
    status_counts = Counter((case["agent"], case["status"]) for case in result.cases)
    assert status_counts["healthy", "PASS"] == 12
    assert status_counts["crashing", "ERROR"] < 12
    assert result.exit_code == 3
    assert result.json["ending"]["stopped"].startswith("crashing: ")


def test_cache_keeps_separate_replies_when_one_command_has_two_names(repo):
    repo.write_cases(2)
    agent = repo.create_stub_agent(SHIP_REPLY)
    arguments = ("--cli", f"a={agent}", "--cli", f"b={agent}", "--cache", "--json")
    assert repo.run_with_agent(agent).agent_call_count == 2
    assert repo.run_cli(*arguments).agent_call_count == 2
    assert repo.run_cli(*arguments).agent_call_count == 0


@pytest.mark.parametrize(
    ("best_agent", "second_agent", "expected_prefix"),
    [
        (make_agent(), make_agent(failing=range(6)), "best is ahead of second: 6 cases won, 0 lost, p = 0.031."),
        (make_agent(), make_agent(failing=range(5)), "Cannot tell whether"),
        (make_agent(), make_agent(failing=[1], raising=range(2, 9)), "Cannot tell whether"),
        (make_agent(raising=[11]), make_agent(failing=range(6)), "Cannot tell whether"),
    ],
)
def test_score_matrix_reports_lead_only_when_significant(repo, best_agent, second_agent, expected_prefix):
    repo.write_cases(12)
    run = run_suite({"second": second_agent, "best": best_agent})
    matrix = build_score_matrix(run)
    assert format_agent_lead(matrix).startswith(expected_prefix)
    for disagreement in matrix.disagreements:
        assert set(disagreement.status_by_agent.values()) == {"PASS", "FAIL"}


def test_score_matrix_does_not_penalize_agent_with_more_repeats(repo):
    repo.write_cases(8)
    alternating_agent = make_scripted_agent(cycle([CORRECT_REPLY, WRONG_REPLY]))
    single_trial_run = run_suite({"once": make_agent()})
    repeated_run = run_suite({"twice": alternating_agent}, repeat=2)
    merged_run = merge_runs([single_trial_run, repeated_run])
    assert not build_score_matrix(merged_run).lead.is_significant
