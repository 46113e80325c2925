"""The index is only an optimization: every query works when it is missing or damaged."""

import os

import pytest
from repo import SHIP_REPLY

from skill_evals.store.store import RunStore


def test_cache_and_pruning_work_when_index_cannot_be_written(repo, list_journals):
    repo.write_case()
    repo.write_file(".skill-eval/index", "not a directory")
    agent = repo.create_stub_agent(SHIP_REPLY)
    assert repo.run_with_agent(agent, "--cache", "--keep-runs", 1).agent_call_count == 1
    assert repo.run_with_agent(agent, "--cache", "--keep-runs", 1).agent_call_count == 0
    assert len(list_journals()) == 1


@pytest.mark.parametrize(
    "damage_file",
    [os.remove, lambda path: os.truncate(path, 25), lambda path: path.write_text("?")],
    ids=["removed", "truncated", "overwritten"],
)
def test_index_is_rebuilt_when_damaged(repo, damage_file):
    repo.write_cases(2)
    agent = repo.create_agent(f"say({SHIP_REPLY} if 'action 0' in prompt else {{}})")
    repo.run_with_agent(agent)
    for path in list((repo.root / ".skill-eval/index").iterdir()):
        damage_file(path)
    assert RunStore().find_last_failed_case_ids(["evals/s/case-0", "evals/s/case-1"]) == {"evals/s/case-1"}
    assert [summary.pass_rate for summary in RunStore().list_summaries()] == [0.5]
    assert repo.run_with_agent(agent, "--cache").agent_call_count == 0
