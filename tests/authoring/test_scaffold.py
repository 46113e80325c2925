"""Tests for `init`, which creates a suite or drafts expected answers from a run."""

import json

import pytest
from repo import SHIP_REPLY

SUITE_PATH = "evals/s"
CASE_PATH = f"{SUITE_PATH}/case-1"


def test_init_creates_runnable_placeholder_suite_without_overwriting(repo):
    repo.write_skill("fresh")
    assert repo.run_cli("init", "skills/fresh").exit_code == 0
    assert repo.run_cli("check", "skills/fresh", "--strict").exit_code == 0
    expected_file = repo.root / "skills/fresh/evals/basics/case-1-typical/expected.json"
    assert (
        repo.run_with_agent(repo.create_stub_agent(expected_file.read_text()), "skills/fresh").statuses
        == ["MANUAL"] * 2
    )
    expected_file.write_text('{"decision": "mine"}')
    repo.run_cli("init", "skills/fresh")
    agent = repo.create_stub_agent({"decision": "mine"})
    assert repo.run_with_agent(agent, "skills/fresh").statuses == ["PASS", "MANUAL"]


def test_init_drafts_expected_answer_from_stored_reply(repo):
    for number in (1, 2, 3):
        repo.write_case(f"case-{number}", prompt=f"Choose action {number}.")
    agent = repo.create_stub_agent('So: {"action": "wait"}')
    repo.run_with_agent(agent)
    repo.run_cli("init", "--from-run", CASE_PATH)
    assert json.loads((repo.root / CASE_PATH / "expected.draft.json").read_text()) == {"action": "wait"}
    assert json.loads((repo.root / CASE_PATH / "expected.json").read_text()) == SHIP_REPLY
    repo.write_file(f"{SUITE_PATH}/case-2/files/in.csv", b"\xff")
    repo.run_cli("init", "--from-run", "-k", "case-2", "--to", f"{SUITE_PATH}/case-7")
    assert (repo.root / SUITE_PATH / "case-7/files/in.csv").read_bytes() == b"\xff"
    assert repo.run_with_agent(agent, "--cache").statuses == ["FAIL", "FAIL", "FAIL", "PASS"]


@pytest.mark.parametrize(
    ("target_path", "suite_path"),
    [("skills/fresh", "skills/fresh/evals/cases.yaml"), ("AGENTS.md", "evals/agents.cases.yaml")],
)
def test_init_writes_single_file_when_yaml_is_set(repo, target_path, suite_path):
    repo.write_skill("fresh", "Say CANARY.")
    repo.write_file("AGENTS.md", "Say CANARY.")
    assert repo.run_cli("init", target_path, "--yaml").exit_code == 0
    assert repo.run_cli("check", suite_path, "--strict").exit_code == 0
    agent = repo.create_stub_agent({"decision": "mine"})
    assert repo.run_with_agent(agent, suite_path).statuses == ["MANUAL"] * 2
    assert all("CANARY" in prompt for prompt in repo.agent_log)
    repo.write_file(
        suite_path, (repo.root / suite_path).read_text().replace("<fill in: the right decision>", "mine", 1)
    )
    assert "kept" in repo.run_cli("init", target_path, "--yaml").stdout
    assert repo.run_with_agent(agent, suite_path).statuses == ["PASS", "MANUAL"]


def test_init_requires_to_option_when_case_has_no_directory(repo):
    repo.write_file("evals/cases.yaml", "cases:\n- {name: a, prompt: Choose an action., expected: {action: ship}}\n")
    repo.run_with_agent(repo.create_stub_agent({"action": "wait"}))
    result = repo.run_cli("init", "--from-run")
    assert result.exit_code == 2
    assert "--to" in result.stderr
    repo.run_cli("init", "--from-run", "--to", CASE_PATH)
    assert repo.run_with_agent(repo.create_stub_agent({"action": "wait"}), SUITE_PATH).statuses == ["PASS"]
