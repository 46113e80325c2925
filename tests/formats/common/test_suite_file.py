"""Resolution of the skill that a suite file tests."""

import pytest
from eval_files import (
    VALID_ENTRY,
    load_valid_cases,
)

import skill_evals


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    "content",
    [
        {"skill": "skills/review/SKILL.md", "evals": [VALID_ENTRY]},
        {"skill": {"name": "review", "version": "1"}, "evals": [VALID_ENTRY]},
        {"skill_name": "/review", "evals": [VALID_ENTRY]},
        {"name": "review", "evals": [{"_comment": "Basics"}, VALID_ENTRY]},
        {"metadata": {"skill": "review"}, "evals": {"smoke": [VALID_ENTRY]}},
        {"skill_name": "all", "evals": [VALID_ENTRY | {"target_skill": "review"}]},
        {"skills": [{"skill_name": "review", "evals": [VALID_ENTRY]}]},
        [{"skill_name": "review", "evals": [VALID_ENTRY]}],
    ],
)
def test_target_is_resolved_from_each_form_of_declaration(repo, content):
    (case,) = load_valid_cases(repo, "evals/evals.json", content)
    assert [skill.path for skill in case.targets] == ["skills/review"]


@pytest.mark.parametrize(
    ("declared_name", "expected_paths"), [(None, ["kit/skills/ship"]), ("ship-cli", ["kit/skills/ship"]), ("audit", [])]
)
def test_target_is_only_skill_of_plugin_when_declared_name_is_compatible(repo, declared_name, expected_paths):
    for directory in ("kit/skills", "kit/.claude/skills"):
        repo.write_skill("ship", directory=directory)
    repo.write_file("kit/evals/evals.json", {"skill_name": declared_name, "evals": [VALID_ENTRY]})
    (case,) = skill_evals.load_cases(".")
    assert [skill.path for skill in case.targets] == expected_paths
