"""Tests for the choice of the project root."""

from skill_evals.project.files import open_project


def test_open_project_ignores_empty_git_directory(repo):
    repo.write_case()
    repo.commit()
    (repo.root / "evals/.git").mkdir()
    assert open_project(["evals/s"]).root == str(repo.root.resolve())
