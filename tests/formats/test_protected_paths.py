"""Tests for the list of paths that are hidden from an agent."""

from skill_evals.formats.protected_paths import create_target_loader, find_protected_paths
from skill_evals.project.files import Project


def test_find_protected_paths_lists_only_expectations_and_results(repo):
    repo.write_cases(3)
    repo.write_skill()
    repo.write_evals_json({"prompt": "Go.", "assertions": ["It goes."]})
    repo.write_file("evals/s/output-spec.md", "JSON.")
    repo.write_file("evals/agent.sh", "echo")
    repo.write_file("evals/cases.yaml", {"cases": [{"prompt": "Go."}]})
    repo.run_with_agent(repo.create_stub_agent("{}"), "evals/s", "--html", "report.html", "--save-outputs", "out")
    expected_paths = ["report.html", "evals/cases.yaml", "evals/s", "out", "skills/deploy/evals"]
    assert find_protected_paths(Project(repo.root)) == expected_paths


def test_harbor_tests_and_solution_are_hidden_and_not_installed(repo):
    repo.write_skill()
    task_directory = "skills/deploy/tasks/sum"
    repo.write_file(f"{task_directory}/task.toml", "[verifier]\ntimeout_sec = 60\n")
    for path in ("tests/test.sh", "solution/solve.sh", "environment/data.txt"):
        repo.write_file(f"{task_directory}/{path}", "6\n")
    project = Project(repo.root)
    expected_paths = {f"{task_directory}/{name}" for name in ("task.toml", "tests", "solution")}
    assert set(find_protected_paths(project)) == expected_paths
    skill = create_target_loader(project).load_target("skills/deploy")
    assert [path for path in skill.references if path.startswith("tasks/")] == ["tasks/sum/environment/data.txt"]
