"""A store that may be part of a cloned repository affects no result and redirects no write."""

import os
import subprocess

import pytest
from repo import SHIP_REPLY, posix_only

from skill_evals.model.results import Status
from skill_evals.store.store import RunStore


def test_store_tracked_by_git_is_ignored_unless_explicit(repo):
    repo.write_case(expected={"reason": "so"})
    agent = repo.create_stub_agent({"reason": "thus"})
    repo.run_with_agent(agent)
    RunStore().marks.add(RunStore().load_run().cases[0], Status.PASS, "")
    repo.commit()
    assert repo.run_cli("report", "--json").statuses == ["PASS"]

    subprocess.run(["git", "add", "--force", ".skill-eval"], check=True)
    assert "tracked by git" in repo.run_cli("report").stderr
    default_result = repo.run_with_agent(agent, "--cache")
    assert (default_result.statuses, default_result.agent_call_count) == (["MANUAL"], 1)

    explicit_result = repo.run_with_agent(agent, "--cache", env=os.environ | {"SKILL_EVAL_STORE": ".skill-eval"})
    assert (explicit_result.statuses, explicit_result.agent_call_count) == (["PASS"], 0)


@posix_only
@pytest.mark.parametrize("link", [".skill-eval", ".skill-eval/runs", ".skill-eval/index", ".skill-eval/marks.jsonl"])
def test_run_writes_nothing_when_store_has_symlink(repo, link):
    repo.write_case()
    target_directory = repo.parent_directory / "target"
    target_directory.mkdir()
    (repo.root / link).parent.mkdir(exist_ok=True)
    (repo.root / link).symlink_to(target_directory)
    result = repo.run_with_agent(repo.create_stub_agent(SHIP_REPLY))
    assert result.exit_code == 2
    assert f"{link} is a symbolic link" in result.stderr
    assert repo.agent_log == []
    assert list(target_directory.iterdir()) == []
