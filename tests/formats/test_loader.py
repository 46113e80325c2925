"""Tests for the loader: which files are loaded, which get a warning, and which skill their cases test."""

import subprocess

import pytest

import skill_evals
from skill_evals.formats.loader import attach_full_skills, list_not_loaded_warnings, load_project_cases
from skill_evals.project.files import Project

EVAL_ENTRY = {"prompt": "Go.", "assertions": ["It goes."]}


def load_case_ids(path="."):
    return [case.id for case in skill_evals.load_cases(path)]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("skills/deploy/evals/one.json", EVAL_ENTRY),
        ("skills/deploy/eval/more.json", {"scenarios": [{"query": "Go.", "checks": ["It goes."]}]}),
        ("skills/deploy/evals/deep/er/by-id.json", {"cases": {"one": EVAL_ENTRY}}),
        ("skills/deploy/benchmark/evals.json", [EVAL_ENTRY]),
        ("skills/deploy/tests/api/smoke/evals.json", [EVAL_ENTRY]),
        ("tests/deploy/unit/evals.json", [EVAL_ENTRY]),
        ("evals/deploy-evals.json", [EVAL_ENTRY]),
        ("testing/deploy-workspace/trigger-eval.json", [{"query": "Go.", "should_trigger": True}]),
        ("testing/routes/a-or-b.json", {"test_cases": [{"prompt": "Go.", "expected_skill": "deploy"}]}),
        ("evals/one.json", {"skills": ["deploy"], **EVAL_ENTRY}),
        ("evals/evals.json", {"skill_name": "ops:Deploy", "evals": [EVAL_ENTRY]}),
    ],
)
def test_loader_finds_case_and_infers_its_skill(repo, file, content):
    repo.write_skill()
    for unrelated_skill in ("benchmark", "api", "testing"):
        repo.write_skill(unrelated_skill, directory=".claude/skills")
    repo.write_file(file, content)
    (case,) = skill_evals.load_cases(".")
    assert (case.fault, [skill.path for skill in case.targets]) == (None, ["skills/deploy"])


def test_loader_does_not_infer_installed_tool_as_skill(repo):
    repo.write_skill("benchmark", directory=".claude/skills")
    repo.write_file("benchmark/evals.json", [EVAL_ENTRY])
    assert skill_evals.load_cases(".")[0].fault.rule == "no-target"


def test_loader_warns_about_suites_in_unsupported_formats(repo):
    repo.write_skill()
    repo.write_evals_json(EVAL_ENTRY, later={"group": [EVAL_ENTRY]})
    unsupported_suites = {
        "promptfooconfig.yaml": "prompts: [a]",
        "skills/deploy/evals/more.jsonl": '{"input": "a", "ideal": "b"}',
        "skills/deploy/evals/more.csv": "question,__expected\na,b",
        "skills/deploy/evals/more.md": "## One\n**Prompt:** Go.\n\n### Expected behaviour\nIt goes.",
        "skills/deploy/evals/more.yaml": "- vars: {a: b}\n  assert: []",
    }
    unrelated_files = {
        "skills/deploy/evals/files/data.json": [{"input": 1, "expected": 2}],
        "skills/deploy/evals/config.yaml": "model: big",
        "skills/deploy/evals/last.json": {"results": [{"query": "a", "should_trigger": True, "trigger_rate": 1}]},
        "skills/deploy/evals/plan.md": "# Plan\nEach prompt, as expected, is run twice.",
        "tests/sql.json": [{"query": "SELECT 1", "expected_output": "1"}],
    }
    for name, content in (unsupported_suites | unrelated_files).items():
        repo.write_file(name, content)
    project = Project(repo.root)
    assert len(load_project_cases(project, [""])) == 1
    warned_files = {warning.file for warning in list_not_loaded_warnings(project)}
    assert warned_files == {*unsupported_suites, "skills/deploy/evals/evals.json"}


def test_loader_skips_copies_and_test_data_unless_path_is_explicit(repo):
    repo.write_case()
    repo.write_case(suite="out/kept")
    repo.write_case(suite="cmd/testdata/s")
    repo.commit()
    repo.write_file(".gitignore", "build/\nout/\n")
    repo.write_case(suite="build/evals/s")
    subprocess.run(["git", "worktree", "add", "-q", "trees/next"], check=True)
    assert load_case_ids() == ["evals/s/case-1", "out/kept/case-1"]
    assert load_case_ids("build") == ["build/evals/s/case-1"]
    assert load_case_ids("cmd/testdata") == ["cmd/testdata/s/case-1"]
    assert load_case_ids("trees/next") == ["evals/s/case-1", "out/kept/case-1"]


def test_loader_runs_no_program_from_git_config(repo):
    repo.write_case()
    repo.write_case(suite="build/s")
    repo.write_file(".gitignore", "build/\n")
    repo.commit()
    subprocess.run(["git", "config", "core.fsmonitor", "touch started; true"], check=True)
    assert load_case_ids() == ["evals/s/case-1"]
    assert not (repo.root / "started").exists()


def test_attach_full_skills_replaces_excerpt_with_skill(repo):
    repo.write_skill()
    repo.write_file("skills/deploy/scripts/go.sh", "echo")
    configs = {"a": {"skill": "skills/deploy"}, "b": {"skill_md": "skills/deploy/SKILL.md"}, "c": None}
    for suite, config in configs.items():
        repo.write_case(suite=f"evals/{suite}")
        if config:
            repo.write_file(f"evals/{suite}/step-config.json", config)
    project = Project(repo.root)
    cases = load_project_cases(project, ["evals"])
    assert [len(case.targets) for case in cases] == [1, 0, 0]
    full_skill_case, excerpt_case, no_skill_case = attach_full_skills(project, cases)
    assert list(full_skill_case.targets[0].references) == ["scripts/go.sh"]
    assert (excerpt_case.targets, excerpt_case.excerpts) == (full_skill_case.targets, ())
    assert "no skill for --deliver install" in no_skill_case.fault.message


def test_case_files_include_directories_that_discovery_skips(repo):
    repo.write_case()
    names = [".git/HEAD", "env/lib/a.py", "env/pyvenv.cfg", "node_modules/a.js"]
    for name in names:
        repo.write_file(f"evals/s/case-1/files/{name}", "x")
    (repo.root / "evals/s/case-1/files/refs").mkdir()
    assert sorted(skill_evals.load_cases("evals")[0].files) == [*names, "refs/"]


@pytest.mark.parametrize(
    ("file", "content", "expected_reason"),
    [
        ("tasks/sum/task.toml", "[verifier]\ntimeout_sec = 60", "Harbor task"),
        ("sum/eval.yaml", "tasks:\n  - {name: sum, instruction: Sum it., graders: []}", "skillgrade tasks"),
        ("evals/cases/sum.yaml", "id: sum\ninput: {prompt: Sum it.}", "skill-up cases"),
        ("evals/eval.yaml", "engine: {name: codex}\ncases: {files: [cases/sum.yaml]}", "skill-up cases"),
        ("evals/sum.yaml", "conversation: [Sum it.]\nassertions: [{type: text_contains}]", "no known format"),
    ],
)
def test_loader_names_suite_of_unsupported_tool(repo, file, content, expected_reason):
    repo.write_file(file, content)
    repo.write_file("build/task.toml", "[build]\ncommand = 'make'")
    project = Project(repo.root)
    assert load_project_cases(project, [""]) == []
    (warning,) = list_not_loaded_warnings(project)
    assert warning.file == file
    assert expected_reason in warning.message
