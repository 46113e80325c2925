"""Reading of an entry's prompt, turns and scenario."""

import pytest
from eval_files import (
    EVALS_DIRECTORY,
    RUBRIC_ASSERTIONS,
    load_single_case,
    load_valid_case,
)

import skill_evals


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    "entry",
    [
        {"follow_up": "More."},
        {"turns": [{"role": "user", "content": "More."}]},
        {"turns": ["Task 1.", "More."]},
        {"follow_up_prompts": ["More."]},
    ],
)
def test_turn_aliases_add_turns_after_prompt(repo, entry):
    case = load_single_case(repo, RUBRIC_ASSERTIONS | entry)
    assert (case.prompt, case.scenario.turns) == ("Task 1.", ("More.",))


def test_turn_checks_apply_to_their_turn(repo):
    turns = [{"user": "A", "assertions": [{"type": "contains", "value": "a"}]}, {"user": "B", **RUBRIC_ASSERTIONS}]
    repo.write_file(f"{EVALS_DIRECTORY}/evals.json", [{"turns": turns}])
    (case,) = skill_evals.load_cases("skills")
    assert (case.prompt, case.scenario.turns) == ("A", ("B",))
    assert [check.turn for check in case.checks] == [1, 2]


def test_header_provides_defaults_for_entry(repo):
    entry = {"env": {"B": "2"}, "system_prompt": "Be brief.", "skip": True}
    case = load_single_case(repo, entry, setup="make", env={"A": "1"})
    assert (case.scenario.setup, case.scenario.env) == (("make",), {"A": "1", "B": "2"})
    assert (case.framing, case.skip) == (("Be brief.",), "marked skip")


def test_prompt_file_provides_prompt(repo):
    repo.write_file(f"{EVALS_DIRECTORY}/ask.txt", "Go.")
    assert load_valid_case(repo, {"prompt_file": "ask.txt", "assertions": ["It goes."]}).prompt == "Go."
