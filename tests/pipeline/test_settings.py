"""Settings that come from a config file or the environment."""

import os

import pytest
from repo import SHIP_REPLY


@pytest.mark.parametrize(
    ("filename", "table_header"), [("skill-eval.toml", ""), ("pyproject.toml", "[tool.skill-eval]\r\n")]
)
def test_config_sets_defaults_that_command_line_overrides(repo, filename, table_header):
    repo.write_case()
    repo.write_file(filename, f"\ufeff{table_header}repeat = 2\r\n")
    agent = repo.create_stub_agent(SHIP_REPLY)
    assert repo.run_with_agent(agent).agent_call_count == 2
    assert repo.run_with_agent(agent, "--repeat", 1).agent_call_count == 1


@pytest.mark.parametrize(
    ("config_line", "expected_message"),
    [
        ('cli = "git"', "cannot name a program"),
        ('grader_cli = "git"', "cannot name a program"),
        ('html = "../out.html"', "is outside the project"),
        ('markdown = "evals/s/case-1/prompt.md"', "would overwrite it"),
        ("timeot = 3", 'Did you mean "timeout"'),
        ("jobs = ", "invalid TOML"),
    ],
)
def test_config_rejects_unsafe_and_invalid_entries(repo, config_line, expected_message):
    repo.write_case()
    repo.write_file("skill-eval.toml", config_line)
    result = repo.run_cli("evals")
    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_environment_variable_sets_agent(repo):
    repo.write_case()
    environment = {**os.environ, "SKILL_EVAL_CLI": repo.create_stub_agent(SHIP_REPLY)}
    assert repo.run_cli("--json", env=environment).statuses == ["PASS"]
