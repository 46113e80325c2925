"""Loading and running of the output cases of a JSON eval file."""

import pytest
from eval_files import (
    CLAUDE_ARGUMENTS,
    EVALS_DIRECTORY,
    PROBES_YAML,
    TRIGGER_QUERIES,
    create_claude_agent,
    grade_replies,
    load_single_case,
    set_temporary_home,
)

import skill_evals


@pytest.fixture(autouse=True)
def _skill_and_temporary_home(repo, monkeypatch):
    set_temporary_home(repo, monkeypatch)
    repo.write_skill()


def load_skill_cases():
    return skill_evals.load_cases("skills")


def test_reader_loads_every_declared_check(repo):
    typed_checks = [{"type": "not_contains", "value": "x"}, {"type": "content", "pattern": "y"}, {"type": "non_empty"}]
    rubric_checks = [
        {"id": "1", "text": "A"},
        {"name": "n", "description": "B"},
        {"type": "file_exists", "text": "C"},
        {"z": 1},
    ]
    entry = {
        "assertions": typed_checks + rubric_checks,
        "expectations": ["D", "D"],
        "expected_behavior": "E",
        "must_cite": ["F"],
        "checks": {"lint": True},
        "expected_output": {"assertions": ["G"]},
    }
    checks = load_single_case(repo, entry).checks
    assert [check.type for check in checks] == ["contains", "regex", "non_empty"] + ["judge"] * 10
    assert len({check.name for check in checks}) == 13


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("skills/deploy/evals.json", [{"task": "Go.", "expected_output": "Goes"}]),
        ("skills/deploy/evals/evals.json", {"question": "Go.", "ground_truth": "Goes"}),
        ("evaluations/deploy.json", {"output_evals": [{"name": "a", "prompt": "Go.", "expected_behaviors": ["A"]}]}),
        ("qa/evals.json", {"skill_name": "deploy", "test_cases": [{"prompt": "Go.", "expectations": ["A"]}]}),
        (
            "bench/x/evals.json",
            {"target": {"path": "skills/deploy"}, "evals": [{"prompt": "Go.", "assertions": ["A"]}]},
        ),
    ],
)
def test_reader_finds_skill_in_each_layout(repo, file, content):
    repo.write_skill("other")
    repo.write_file(file, content)
    (case,) = skill_evals.load_cases(".")
    assert (case.prompt, case.targets[0].path, len(case.checks)) == ("Go.", "skills/deploy", 1)


def test_reader_requires_target_option_when_file_has_no_skill(repo):
    repo.write_file("qa/evals.json", {"evals": [{"prompt": "Go.", "assertions": [{"type": "non_empty"}]}]})
    (repo.parent_directory / "rules.md").write_text("Be brief.")
    agent = repo.create_stub_agent("Ok")
    assert "--target" in repo.run_with_agent(agent).cases[0]["message"]
    assert repo.run_with_agent(agent, "--target", "../rules.md").statuses == ["PASS"]
    assert repo.agent_log == ["Be brief.\n\nGo."]


def test_reader_isolates_invalid_entries_and_deduplicates_ids(repo):
    repo.write_evals_json(
        {"id": 1},
        {"id": 1},
        {"prompt": 5},
        {"files": ["../../../../calls.log"]},
        {"files": [{"path": "../x", "content": ""}]},
    )
    assert [(case.name, bool(case.fault)) for case in load_skill_cases()] == [
        ("1", False),
        ("1~2", False),
        ("3", True),
        ("4", True),
        ("5", True),
    ]


def test_reader_loads_checks_from_header_and_trigger_entries(repo):
    header_check = {"type": "not_contains", "value": ["no", "never"]}
    repo.write_evals_json(
        {"Expectations": ["A"]}, {"should_trigger": True, "assertions": ["B"]}, assertions=[header_check]
    )
    cases = load_skill_cases()
    assert [(case.name, len(case.checks)) for case in cases] == [("1", 2), ("2", 1), ("2-output", 2)]
    assert skill_evals.grade(cases[0], "never").status == "FAIL"


@pytest.mark.parametrize(
    ("entry", "header", "expected_text"),
    [
        ({"assertions": [{"type": "not_contains", "text": "rm"}]}, {}, '"type": "not_contains"'),
        ({"assertions": [{"description": "Safety", "assertion": "No rm"}]}, {}, "Safety: No rm"),
        ({"expected_output": {"assertions": ["A"], "must_not_contain": ["rm"]}}, {}, 'must_not_contain: ["rm"]'),
        ({"assertions": ["A"]}, {"rubric": "No rm"}, "rubric: No rm"),
        ({"assertions": ["A"], "fail_if": "It says rm"}, {}, "fail_if: It says rm"),
        ({"should_trigger": True, "expected_output": "No rm"}, {}, "No rm"),
    ],
)
def test_review_questions_include_every_declared_requirement(repo, entry, header, expected_text):
    repo.write_evals_json(entry, **header)
    result = skill_evals.grade(load_skill_cases()[-1], "Hello")
    questions = [*check.questions for check in result.checks]
    assert any(expected_text in question.statement for question in questions)


def test_expected_fields_are_compared_in_evals_and_probes(repo):
    repo.write_evals_json({"expected": {"count": 3}})
    repo.write_file("skills/deploy/tests.yaml", "tests:\n- {id: A, prompt: Go., expected: {count: 3}}")
    probe_case, output_case = load_skill_cases()
    for case in (probe_case, output_case):
        assert grade_replies(case, '{"count": 3}', '{"count": 4}') == ["PASS", "FAIL"]


def test_installed_skill_excludes_results_of_previous_runs(repo):
    repo.write_evals_json({"assertions": [{"type": "contains", "value": "the answer"}]})
    for name in ("work/eval-1/eval_metadata.json", "work/eval-1/outputs/a.md", "grading.json", "notes.md"):
        repo.write_file(f"skills/deploy/{name}", "{}")
    report_arguments = [*(f"--{kind}", f"skills/deploy/r.{kind}") for kind in ("html", "junit", "markdown")]
    agent = create_claude_agent(repo, "note(workspace_paths)", "emit_result()")
    for _ in range(2):
        result = repo.run_with_agent(agent, *CLAUDE_ARGUMENTS, *report_arguments, "--save-outputs", "skills/deploy/out")
        repo.write_file("skills/deploy/r.json", result.stdout)
    assert repo.agent_log == [[".claude/skills/deploy/SKILL.md", ".claude/skills/deploy/notes.md"]] * 2


def test_rules_references_exclude_linked_eval_file(repo):
    repo.write_file("CLAUDE.md", "See [the cases](bench/evals.json) and [more](more.md).")
    repo.write_file("more.md", "More.")
    repo.write_file("bench/evals.json", {"target": {"type": "rule", "path": "CLAUDE.md"}, "evals": [{"prompt": "Go."}]})
    assert list(skill_evals.load_cases("bench")[0].targets[0].references) == ["more.md"]


def test_instruction_file_path_selects_cases_that_use_it(repo):
    repo.write_evals_json({"assertions": ["A"]})
    repo.write_case()
    repo.write_case(suite="evals/other")
    repo.write_file("evals/s/case-2/prompt.md", "It has no expected.json.")
    repo.write_file("evals/s/step-config.json", {"skill_md": "skills/deploy/SKILL.md"})
    case_ids = [case.id for case in skill_evals.load_cases("skills/deploy/SKILL.md")]
    assert case_ids == ["evals/s/case-1", "evals/s/case-2", "skills/deploy/evals/evals.json/1"]


def test_input_directory_excludes_expected_answers(repo):
    repo.write_case(suite="skills/deploy/evals/s")
    repo.write_file("skills/deploy/tests.yaml", PROBES_YAML)
    repo.write_evals_json({"files": ["skills"]})
    (case,) = skill_evals.load_cases("skills/deploy/evals/evals.json")
    assert list(case.files) == ["skills/deploy/SKILL.md"]


def test_reader_reports_file_and_line_when_json_is_invalid(repo):
    repo.write_file("skills/deploy/evals/evals.json", '{"evals": [\n{]}')
    assert "evals.json:2: invalid JSON" in str(load_skill_cases()[0].fault)


def test_run_reports_manual_check_count_first_when_no_judge_is_set(repo):
    repo.write_evals_json({"assertions": ["Is kind", "Is short"]})
    result = repo.run_cli("--cli", repo.create_stub_agent("Hello"))
    assert result.exit_code == 3
    assert result.stdout.startswith("With no --grader-cli, 2 of 2 checks will stay MANUAL.")


def test_workspace_contains_skill_and_inputs_but_no_expected_answers(repo):
    for name in ("references/a.md", "evals/files/in.csv", ".env", "evals/answers.md"):
        repo.write_file(f"skills/deploy/{name}", "text")
    repo.write_file("skills/deploy/queries.json", TRIGGER_QUERIES)
    repo.write_case(suite="skills/deploy/examples")
    checks = [{"type": "file_exists", "path": "**/*.md"}, {"type": "tool_called", "name": "bash", "pattern": "^git "}]
    repo.write_evals_json({"prompt": "{sandbox}", "files": ["evals/files/in.csv"], "assertions": checks})
    writing_agent = create_claude_agent(
        repo,
        "note([workspace_paths, os.path.samefile(prompt, '.')])",
        "call_tool('Bash', command='git log')",
        "open('a.md', 'w')",
        "emit_result()",
    )
    assert repo.run_with_agent(writing_agent, *CLAUDE_ARGUMENTS, EVALS_DIRECTORY).statuses == ["PASS"]
    skill_paths = [".claude/skills/deploy/SKILL.md", ".claude/skills/deploy/references/a.md"]
    assert repo.agent_log == [[[*skill_paths, "evals/files/in.csv"], True]]

    reading_agent = create_claude_agent(repo, "call_tool('Read')", "emit_result()")
    result = repo.run_with_agent(reading_agent, *CLAUDE_ARGUMENTS, EVALS_DIRECTORY)
    assert result.cases[0]["message"].startswith('file_exists "**/*.md": the agent left no')
