"""Reading of the input files that an entry declares."""

import pytest
from eval_files import (
    VALID_ENTRY,
    load_valid_case,
    load_valid_cases,
)


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    ("members", "expected_paths"),
    [
        ({"files": "evals/files/a.csv"}, ["evals/files/a.csv"]),
        ({"files": ["none"]}, []),
        ({"files": ["evals/files/*.csv"]}, ["evals/files/a.csv"]),
        ({"files": [{"path": "a.csv", "description": "Sales"}]}, ["a.csv"]),
        ({"files": [{"source": "files/a.csv", "dest": "in/b.csv"}]}, ["in/b.csv"]),
        ({"files": [{"name": "b.txt", "content": "x"}]}, ["b.txt"]),
        ({"fixtures": ["a.csv"]}, ["a.csv"]),
        ({"fixture_dir": "evals/files"}, ["a.csv", "b.txt"]),
        ({"prompt": "Sum evals/data/c.csv as in examples/expected.csv"}, ["evals/data/c.csv"]),
    ],
)
def test_file_declarations_resolve_to_workspace_paths(repo, members, expected_paths):
    for name in ("evals/files/a.csv", "evals/files/b.txt", "evals/data/c.csv", "examples/expected.csv"):
        repo.write_file(f"skills/deploy/{name}", "x")
    assert sorted(load_valid_case(repo, VALID_ENTRY | members).files) == expected_paths


def test_input_path_resolves_to_fixture_when_skill_has_same_name(repo):
    repo.write_file("evals/fixtures/deploy/app.py", "x")
    (case,) = load_valid_cases(repo, "evals/cases/deploy.json", [VALID_ENTRY | {"files": ["deploy"]}])
    assert list(case.files) == ["deploy/app.py"]


@pytest.mark.parametrize(
    ("glob", "expected_paths"),
    [
        ("data/*.csv", ["data/a.csv"]),
        ("data/**/*.csv", ["data/a.csv", "data/old/c.csv"]),
        ("data/*.{csv,txt}", ["data/a.csv", "data/b.txt"]),
        ("data/*", ["data/a.csv", "data/b.txt", "data/old/c.csv"]),
    ],
)
def test_input_glob_has_workspace_glob_syntax(repo, glob, expected_paths):
    for path in ("a.csv", "b.txt", "old/c.csv"):
        repo.write_file(f"skills/deploy/evals/data/{path}", "1")
    assert sorted(load_valid_case(repo, VALID_ENTRY | {"files": [glob]}).files) == expected_paths
