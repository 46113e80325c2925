"""Parameters, overrides, leftovers and unapplied settings in the suites of other tools."""

import pytest

from skill_evals.formats.loader import load_project_cases
from skill_evals.project.files import Project

EVAL_FILE = "skills/deploy/evals/eval.yaml"
PARAMETERS_FILE = "skills/deploy/evals/eval.params.yaml"


def load_cases(repo):
    return load_project_cases(Project(repo.root), [""])


def write_stimuli(repo, *stimuli, **header):
    repo.write_skill()
    defaults = {"name": "ship", "prompt": "Ship it.", "graders": [{"type": "completed"}]}
    repo.write_file(EVAL_FILE, header | {"stimuli": [defaults | stimulus for stimulus in stimuli]})


def test_vally_parameters_apply_in_order_of_precedence(repo):
    write_stimuli(repo, {"prompt": "${A=default} ${B=default} ${C=default} $${D}", "runs": "${RUNS=3}"})
    repo.write_file(".vally.yaml", {"params": {"A": "project", "B": "project"}})
    repo.write_file(PARAMETERS_FILE, {"params": {"A": "file", "UNUSED": ["x", "y"]}})
    (case,) = load_cases(repo)
    assert (case.prompt, case.repeat) == ("file project default ${D}", 3)


@pytest.mark.parametrize(("tag", "expected"), [("", ["a1", "a2", "b1", "b2"]), ("!zip", ["a1", "b2"])])
def test_vally_parameters_expand_to_one_case_per_combination(repo, tag, expected):
    write_stimuli(repo, {"prompt": "${A}${B}"})
    repo.write_file(PARAMETERS_FILE, f"params:\n  A: {tag} [a, b]\n  B: {tag} [1, 2]\n")
    cases = load_cases(repo)
    assert [case.prompt for case in cases] == expected
    assert cases[0].name == "ship [A=a, B=1]"


@pytest.mark.parametrize("members", [{"prompt": "${MISSING}"}, {"prompt": "${A-B=1}"}, {"tone": "rude"}])
def test_vally_reader_rejects_only_affected_case_when_placeholder_or_key_is_left_over(repo, members):
    write_stimuli(repo, {"name": "invalid"} | members, {"name": "valid", "x-owner": "me"})
    assert {case.name: case.fault is None for case in load_cases(repo)} == {"invalid": False, "valid": True}


def test_vally_stimulus_overrides_default_runs(repo):
    write_stimuli(repo, {"name": "a", "runs": 2}, {"name": "b", "config": {"runs": 3}}, {}, defaults={"runs": 5})
    assert [case.repeat for case in load_cases(repo)] == [2, 3, 5]


def test_vally_legacy_scenario_keeps_its_skills_when_it_requires_another(repo):
    for name in ("deploy", "audit"):
        repo.write_skill(name)
    scenario = {"prompt": "Ship.", "rubric": ["Ships."], "setup": {"additional_required_skills": ["audit", "deploy"]}}
    repo.write_file(EVAL_FILE, {"scenarios": [scenario]})
    (case,) = load_cases(repo)
    assert [skill.name for skill in (*case.targets, *case.distractors)] == ["deploy", "audit"]


def test_run_names_each_unapplied_setting_once(repo):
    write_stimuli(repo, {"name": "a", "constraints": {"max_turns": 2}}, {"name": "b"}, scoring={"threshold": 0.5})
    result = repo.run_cli(EVAL_FILE, "--cli", "echo done")
    assert (result.stdout + result.stderr).count("not applied: max_turns, scoring.threshold.") == 1


def test_plugin_eval_reader_records_unapplied_settings(repo):
    repo.write_skill()
    repo.write_file(".claude-plugin/plugin.json", {"name": "kit"})
    repo.write_file("evals/ship/prompt.md", "---\nmax_turns: 2\n---\nShip it.\n")
    repo.write_file("evals/ship/graders/a.md", "---\ntype: regex\npattern: ok\nweight: 2\n---\n")
    (case,) = load_cases(repo)
    assert case.unapplied_settings == ("grader weight", "max_turns")
    assert case.checks[0].scope == "last_message"


def test_scaffold_is_found_in_another_skill_unless_it_is_ambiguous(repo):
    for name in ("deploy", "web", "mobile"):
        repo.write_skill(name)
    repo.write_evals_json({"id": 1, "prompt": "Ship it.", "scaffold": "starter", "assertions": ["It ships."]})
    repo.write_file("skills/web/templates/starter/app.txt", "web")
    assert dict(load_cases(repo)[0].files) == {"app.txt": b"web"}
    repo.write_file("skills/mobile/templates/starter/app.txt", "mobile")
    assert "ambiguous" in str(load_cases(repo)[0].fault)


def test_vally_file_grader_matches_input_file_when_path_is_glob(repo):
    graders = [
        {"type": "file-exists", "config": {"path": "*.txt"}},
        {"type": "file-contains", "config": {"path": "*.txt", "value": "kept"}},
    ]
    write_stimuli(repo, {"graders": graders, "attachments": ["input.txt"]})
    repo.write_file("skills/deploy/evals/input.txt", "kept")
    assert repo.run_with_agent(repo.create_stub_agent("done")).statuses == ["PASS"]


@pytest.mark.parametrize(("exists", "expected"), [(True, "FAIL"), (False, "PASS")])
def test_plugin_eval_file_exists_ignores_input_file(repo, exists, expected):
    repo.write_skill()
    repo.write_file(".claude-plugin/plugin.json", {"name": "kit"})
    repo.write_file("evals/ship/data/a.txt", "input")
    grader = {"type": "file_exists", "path": "data/a.txt", "exists": exists}
    repo.write_file("evals/ship/case.yaml", {"prompt": "Ship.", "context": {"add_dirs": ["data"]}, "graders": [grader]})
    assert repo.run_with_agent(repo.create_stub_agent("done")).statuses == [expected]
