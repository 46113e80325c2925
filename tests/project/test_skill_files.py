"""Which files of a skill's directory are installed with it."""

import subprocess

import pytest
from repo import posix_only

from skill_evals.formats.protected_paths import create_target_loader, find_protected_paths
from skill_evals.project import ignored_paths
from skill_evals.project.files import Project
from skill_evals.project.git import open_project_at_ref, run_git
from skill_evals.store.store import RunStore
from skill_evals.workspace.kept_workspaces import create_kept_workspace_directory

SKILL_DIRECTORY = "skills/deploy"
CASES_YAML = "cases:\n- {name: a, prompt: q, expected: {a: 1}}\n"


def write_skill_files(repo, *paths, content="text"):
    for path in paths:
        repo.write_file(f"{SKILL_DIRECTORY}/{path}", content)


def list_installed_files(repo, directory=SKILL_DIRECTORY):
    return set(create_target_loader(Project(repo.root)).load_target(directory).references)


def test_load_target_installs_dotfiles_and_tests(repo):
    paths = {".editorconfig", "assets/.env.example", ".github/ci.yml", "tests/smoke.sh", "benchmarks/a.py", ".npmrc"}
    repo.write_skill()
    write_skill_files(repo, *paths)
    assert list_installed_files(repo) == paths


def test_load_target_omits_secrets_even_when_mentioned(repo):
    paths = (".env", ".env.local", "config/prod.env", ".envrc", ".netrc", ".ssh/config", "credentials.json")
    paths += (".env2", ".s3cfg", ".bash_history", ".docker/config.json", ".config/gh/hosts.yml")
    repo.write_skill(body=" ".join(paths))
    write_skill_files(repo, *paths, "ca.pem", ".git", ".skill-eval/runs/1")
    write_skill_files(repo, "server.pem", content="-----BEGIN PRIVATE KEY-----")
    write_skill_files(repo, ".npmrc", content="//example.test/:_authToken=abc")
    assert list_installed_files(repo) == {"ca.pem"}


@posix_only
def test_load_target_omits_link_when_its_target_is_withheld(repo):
    skill_directory = repo.write_skill().parent
    repo.write_file(".gitignore", "private/")
    write_skill_files(repo, ".env", "private/notes.txt")
    (skill_directory / "settings").symlink_to(".env")
    (skill_directory / "notes").symlink_to("private/notes.txt")
    repo.commit()
    assert list_installed_files(repo) == set()


@posix_only
def test_load_target_resolves_link_from_real_directory_when_skill_is_linked(repo):
    repo.write_skill(body="See [the policy](../../policy.md).", directory="plugin/skills")
    repo.write_file("plugin/policy.md", "text")
    (repo.root / "skills").mkdir()
    (repo.root / SKILL_DIRECTORY).symlink_to("../plugin/skills/deploy")
    skill = create_target_loader(Project(repo.root)).load_target(SKILL_DIRECTORY)
    assert [linked_file.path for linked_file in skill.linked_files] == ["plugin/policy.md"]


def test_load_target_omits_suite_files_in_tests_directory(repo):
    repo.write_skill()
    suite_text = "cases:\n- {name: a, prompt: q, files: [fixtures/in.txt], expected: {a: 1}}\n"
    write_skill_files(repo, "tests/cases.yaml", content=suite_text)
    write_skill_files(repo, "tests/smoke.sh", "tests/fixtures/in.txt", "tests/step/output-spec.md")
    write_skill_files(repo, "tests/step/assertions.json", content="{}")
    repo.write_case(suite=f"{SKILL_DIRECTORY}/tests/step")
    assert list_installed_files(repo) == {"tests/smoke.sh"}


def test_load_target_omits_editor_files_and_backups_of_suites(repo):
    repo.write_skill()
    suite_copies = ("tests/.cases.yaml.swp", "tests/cases.yaml~", "tests/#cases.yaml#", "tests/cases.yaml.orig")
    write_skill_files(repo, "tests/cases.yaml", *suite_copies, content=CASES_YAML)
    write_skill_files(repo, ".SKILL.md.swp", "assets/a.conf", "assets/a.conf.orig")
    assert list_installed_files(repo) == {"assets/a.conf", "assets/a.conf.orig"}


def test_load_target_installs_eval_directory_only_when_mentioned_and_without_suite(repo):
    repo.write_skill(body="Run eval/score.py. See evals/answers.txt.")
    write_skill_files(repo, "eval/score.py", "evals/answers.txt", "evaluations/answers.txt")
    write_skill_files(repo, "evals/cases.yaml", content=CASES_YAML)
    assert list_installed_files(repo) == {"eval/score.py"}


@pytest.mark.parametrize(
    ("body", "expected_paths"),
    [
        ("Load the data. Skip `node_modules` and node_modules/. See my-notes.txt.", set()),
        ("Read notes.txt.", {"notes.txt"}),
        ("Read ${CLAUDE_SKILL_DIR}/data/a.csv.", {"data/a.csv"}),
        ("Read a.csv.", {"data/a.csv"}),
        ("Read data/*.csv.", {"data/a.csv", "data/b.csv"}),
        ("Read the files in `data`.", {"data/a.csv", "data/b.csv"}),
        ("Run node_modules/tool/cli.js.", {"node_modules/tool/cli.js"}),
    ],
)
def test_load_target_installs_ignored_files_only_when_mentioned(repo, body, expected_paths):
    repo.write_skill(body=body)
    repo.write_file(".gitignore", "data/\nnotes.txt\nnode_modules\n")
    write_skill_files(repo, "notes.txt", "data/a.csv", "data/b.csv", "node_modules/tool/cli.js")
    repo.commit()
    assert list_installed_files(repo) == expected_paths


@pytest.mark.parametrize("pattern", ["skills/", "deploy", "skills/**", "*"])
def test_load_target_installs_skill_when_its_directory_is_ignored(repo, pattern):
    repo.write_skill()
    repo.write_file(".gitignore", pattern)
    write_skill_files(repo, "references/a.md")
    subprocess.run(["git", "init", "-q"], cwd=repo.root, check=True)
    assert list_installed_files(repo) == {"references/a.md"}
    skill = create_target_loader(Project(repo.root / SKILL_DIRECTORY)).load_target("")
    assert set(skill.references) == {"references/a.md"}


@pytest.mark.parametrize("is_repository", [False, True])
def test_load_target_applies_own_gitignore_when_repository_does_not_cover_skill(repo, is_repository):
    repo.write_skill()
    repo.write_file(".gitignore", "skills/")
    write_skill_files(repo, "notes.txt", "a.md")
    write_skill_files(repo, ".gitignore", content="notes.txt")
    if is_repository:
        repo.commit()
    assert list_installed_files(repo) == {".gitignore", "a.md"}


def test_load_target_applies_same_rules_at_git_ref(repo):
    repo.write_skill(body="Read model.bin.")
    repo.write_file(".gitignore", "*.bin")
    write_skill_files(repo, ".editorconfig", "tests/smoke.sh", ".env", "model.bin", "other.bin", "node_modules/a.js")
    write_skill_files(repo, "tests/cases.yaml", content=CASES_YAML)
    repo.commit()
    expected_paths = {".editorconfig", "tests/smoke.sh", "model.bin", "node_modules/a.js"}
    assert list_installed_files(repo) == expected_paths
    write_skill_files(repo, "new.txt")
    with open_project_at_ref(Project(repo.root), "HEAD") as old_project:
        assert set(create_target_loader(old_project).load_target(SKILL_DIRECTORY).references) == expected_paths


def test_load_target_runs_git_once_for_all_skills(repo, monkeypatch):
    for name in "abc":
        repo.write_skill(name)
        repo.write_file(f"skills/{name}/notes.txt", "text")
    repo.commit()
    git_calls = []

    def record_git_call(*arguments):
        git_calls.append(arguments)
        return run_git(*arguments)

    monkeypatch.setattr(ignored_paths, "run_git", record_git_call)
    loader = create_target_loader(Project(repo.root))
    assert all(loader.load_target(f"skills/{name}").references for name in "abc")
    assert len(git_calls) == 1


def test_load_target_omits_store_when_it_has_another_name(repo):
    repo.write_skill(body="See history/.")
    RunStore(repo.root / SKILL_DIRECTORY / "history").ensure_directory()
    write_skill_files(repo, "history/marks.jsonl")
    assert list_installed_files(repo) == set()


def test_kept_workspace_is_neither_installed_nor_discovered(repo):
    repo.write_skill(body="See references/.")
    write_skill_files(repo, "references/a.md")
    kept_directory = create_kept_workspace_directory(str(repo.root / SKILL_DIRECTORY / "references"), "case")
    project = Project(repo.root)
    kept_path = project.to_relative_path(kept_directory)
    repo.write_file(f"{kept_path}/solution.txt", "solved")
    repo.write_skill(directory=f"{kept_path}/.claude/skills")
    assert list_installed_files(repo) == {"references/a.md"}
    assert create_target_loader(project).list_skill_directories("") == [SKILL_DIRECTORY]
    assert find_protected_paths(project) == [kept_path]


@pytest.mark.parametrize(
    ("front_matter", "expected_description"),
    [
        ("description: Ships.", "Ships."),
        ("description: Ships.\nwhen_to_use: >\n  On\n  release.", "Ships. - On release."),
        ("description: Ships: fast.\nwhen_to_use: On release.", "Ships: fast. - On release."),
    ],
)
def test_load_target_appends_when_to_use_to_description(repo, front_matter, expected_description):
    write_skill_files(repo, "SKILL.md", content=f"---\n{front_matter}\n---\nBody")
    assert create_target_loader(Project(repo.root)).load_target(SKILL_DIRECTORY).description == expected_description
