"""The adapter, environment and timeout of a command, and the handling of a plain command's reply."""

import shlex
import subprocess

import pytest
from repo import posix_only

from skill_evals.agents.command_agent import CommandAgent
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Episode

pytestmark = posix_only

CONTAINS_DONE = {"done": {"type": "contains", "substring": "done"}}


def write_single_case(repo, assertions=CONTAINS_DONE, **keys):
    repo.write_file("evals/cases.yaml", {"cases": [{"name": "one", "prompt": "Go.", "assertions": assertions, **keys}]})


def test_agent_detects_cli_behind_launchers(host):
    codex = shlex.quote(host.create_agent("codex").argv[0])
    agent = CommandAgent(f"env A=1 nice -n 5 {codex} exec", "agent", timeout_seconds=30)
    assert "--json" in agent.validate_command()


def test_agent_rejects_assignment_that_would_undo_isolation(host):
    codex = shlex.quote(host.create_agent("codex").argv[0])
    agent = CommandAgent(f"env CODEX_HOME=mine {codex} exec", "agent", timeout_seconds=30)
    with pytest.raises(UsageError, match="the command sets CODEX_HOME"):
        agent.validate_command()


def test_agent_prefers_named_adapter_to_program_name(host):
    assert host.capture_invocation("wrapper")["argv"] == []
    assert "--json" in host.capture_invocation("wrapper", adapter_name="codex")["argv"]
    assert host.capture_invocation("claude", adapter_name="plain")["argv"] == []


def test_agent_uses_timeout_of_episode(host):
    capture = host.run_single_turn("wrapper", ("", "", None), Episode("Go.", timeout=0.2))
    assert capture.error == "timed out after 0.2 s"


def test_agent_hides_user_repository_from_git(repo, monkeypatch):
    write_single_case(repo)
    subprocess.run(["git", "init", "-q"], cwd=repo.root, check=True)
    monkeypatch.setenv("TMPDIR", str(repo.write_file("tmp/keep", "").parent))
    monkeypatch.setenv("GIT_DIR", str(repo.root / ".git"))
    assert repo.run_with_agent("sh -c 'git status || echo done'", "evals").statuses == ["PASS"]


def test_agent_masks_passed_key_with_any_name(repo, monkeypatch):
    write_single_case(repo)
    monkeypatch.setenv("VENDOR", "dummy-0123456789abcdef")
    result = repo.run_with_agent(
        "sh -c 'echo $VENDOR'", "evals", "--allow-exec", "--no-sandbox", "--pass-env", "VENDOR"
    )
    assert result.statuses == ["FAIL"]
    assert "0123456789" not in result.stdout


@pytest.mark.parametrize(("checked_turn", "expected_status"), [(1, "PASS"), (2, "ERROR")])
def test_suspected_error_is_cleared_only_by_check_on_same_turn(repo, checked_turn, expected_status):
    turn_check = {"type": "contains", "substring": "test", "turn": checked_turn}
    write_single_case(repo, {**CONTAINS_DONE, "says": turn_check}, turns=["Again."])
    agent = repo.create_agent("print('test done' if 'Again' in prompt else 'Error: the test fails')")
    assert repo.run_with_agent(agent, "evals", "--save-outputs", "out").statuses == [expected_status]
    write_single_case(repo, turns=["Again."])
    assert repo.run_cli("grade", "evals", "--outputs", "out", "--json").statuses == ["ERROR"]
