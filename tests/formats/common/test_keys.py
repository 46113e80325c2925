"""Classification of unknown and unsupported keys as checks, errors or metadata."""

import pytest
from eval_files import (
    RUBRIC_ASSERTIONS,
    VALID_ENTRY,
    load_single_case,
    load_valid_case,
)

import skill_evals


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    ("entry", "header", "expected_message"),
    [
        ({"history": ["Hi"]}, {}, "history: is not supported"),
        ({"mockResponses": "a"}, {}, "mockResponses: is not supported"),
        ({"world": {"a": 1}}, {}, "world: is not supported"),
        ({"setpu": "make"}, {}, 'Did you mean "setup"?'),
        ({}, {"follow_up": "More."}, "follow_up: is not supported"),
        ({"turns": [{"role": "assistant", "content": "Hi"}]}, {}, "only user turns"),
        ({"assertions": [{"type": "contians", "value": "a"}]}, {}, 'Did you mean "contains"?'),
        ({"assertions": [{"type": "regex", "patern": "a"}]}, {}, 'Did you mean "pattern"?'),
        ({"scaffold": "starter"}, {}, '"starter" is not found'),
        ({"prompt": "Read /workspace/input/a.csv"}, {}, "not among the input files"),
        ({"prompt": "Read evals/files/a.csv"}, {}, "not among the input files"),
        ({"expected_skill": "reveiw"}, {}, 'Did you mean "review"?'),
    ],
)
def test_entry_is_invalid_when_declaration_cannot_be_applied(repo, entry, header, expected_message):
    case = load_single_case(repo, RUBRIC_ASSERTIONS | entry, **header)
    assert expected_message in str(case.fault)


@pytest.mark.parametrize(("entry", "header"), [({"input": "a"}, {}), ({}, {"defaults": {"cwd": "app"}})])
def test_entry_is_invalid_when_agent_input_would_be_dropped(repo, entry, header):
    repo.write_evals_json(VALID_ENTRY | entry, **header)
    assert "could change the prompt" in str(skill_evals.load_cases(".")[0].fault)


def test_metadata_keys_are_accepted(repo):
    metadata = {"setup_notes": "a", "difficulty": 3, "metadata": {"a": 1}, "mock_scripts": None, "covers": ["C1"]}
    header = {"version": "1", "how_to_run": "a", "source_repo": "b", "scoring": {"a": 1}}
    assert load_single_case(repo, RUBRIC_ASSERTIONS | metadata, **header).fault is None


def test_runner_limits_and_metadata_add_no_checks(repo):
    members = {"max_turns": 5, "runs": 3, "target_step": "3", "related_files": ["a"], "verified_by": "a model"}
    header = {"prompt_style": "terse", "total_prompts": 1, "defaults": {"runs": 3, "model": "big"}}
    case = load_valid_case(repo, VALID_ENTRY | members, **header)
    assert len(case.checks) == 1


@pytest.mark.parametrize("key", ["red_flags", "excludes", "negative_signals", "key_points"])
def test_unknown_check_key_adds_check(repo, key):
    case = load_valid_case(repo, VALID_ENTRY | {key: ["a"]})
    assert [check.name for check in case.checks[1:]] == [key]
