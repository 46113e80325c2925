"""Detection of JSON eval files and of the cases in them."""

import pytest
from eval_files import (
    EVALS_DIRECTORY,
    PROMPT_ENTRY,
    VALID_ENTRY,
    load_valid_case,
    load_valid_cases,
)

from skill_evals.formats.loader import list_not_loaded_warnings, load_project_cases
from skill_evals.project.files import Project


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (f"{EVALS_DIRECTORY}/evals.json", {"tests": [PROMPT_ENTRY]}),
        (f"{EVALS_DIRECTORY}/evals.json", {"testCases": [{"input": "Go.", "expectedOutput": "It goes."}]}),
        (
            f"{EVALS_DIRECTORY}/more.json",
            {"scenarios": [{"user_input": "Go.", "must_mention": ["going"], "passed": None}]},
        ),
        ("skills/deploy/test-prompts.json", [PROMPT_ENTRY | {"expected": "It goes.", "name": 1, "tags": "quick"}]),
    ],
)
def test_detection_finds_cases_under_nonstandard_keys(repo, file, content):
    assert [case.prompt for case in load_valid_cases(repo, file, content)] == ["Go."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompts.json", [PROMPT_ENTRY, PROMPT_ENTRY]),
        ("queries.toml", 'should_trigger = ["Go."]'),
        ("sides.json", {"positive": ["Go."], "negative": ["Stop."]}),
        ("one.eval.md", "<prompt>Go.</prompt>\n<expectation>It goes.</expectation>"),
        ("one/criteria.json", {"checklist": []}),
    ],
)
def test_loader_warns_when_suite_format_is_unsupported(repo, name, content):
    repo.write_file(f"{EVALS_DIRECTORY}/one/task.md", "Go.")
    repo.write_file(f"{EVALS_DIRECTORY}/{name}", content)
    project = Project(repo.root)
    assert load_project_cases(project, [""]) == []
    assert [warning.file for warning in list_not_loaded_warnings(project)] == [f"{EVALS_DIRECTORY}/{name}"]


def test_nested_suite_appends_its_checks_to_each_case(repo):
    suite = {"name": "basics", "assertions": ["It is brief."], "cases": [VALID_ENTRY]}
    (case,) = load_valid_cases(repo, f"{EVALS_DIRECTORY}/evals.json", {"rubric_version": 2, "suites": [suite]})
    assert [check.name for check in case.checks] == ["It goes.", "It is brief."]


def test_loader_ignores_evals_of_skill_snapshot(repo):
    repo.write_skill("skill-snapshot", directory="skills/deploy-workspace")
    repo.write_file("skills/deploy-workspace/skill-snapshot/evals/evals.json", [VALID_ENTRY])
    assert load_valid_case(repo, VALID_ENTRY).skill == "deploy"
