"""The names of a run's agents."""

import pytest
from pipeline.support import make_agent, run_suite

from skill_evals.errors import UsageError
from skill_evals.pipeline.job import parse_agent_options


@pytest.mark.parametrize(
    ("values", "expected_names"),
    [
        (["claude -p", "claude -p", "codex exec -m GPT-5.5"], ["claude", "claude-2", "codex-gpt-5.5"]),
        (["claude -p", "claude=llm", "env A=b llm"], ["claude-2", "claude", "llm"]),
        (["fast=llm"], ["fast"]),
    ],
)
def test_parse_agent_options_derives_names_from_program_and_model(values, expected_names):
    assert list(parse_agent_options(values)) == expected_names


def test_parse_agent_options_rejects_duplicate_name():
    with pytest.raises(UsageError, match="duplicate agent name 'a'"):
        parse_agent_options(["a=llm", "a=claude"])


def test_run_rejects_agent_name_when_unsafe_as_directory_name(repo):
    repo.write_cases(1)
    with pytest.raises(UsageError, match="invalid agent name"):
        run_suite({"../up": make_agent()})
