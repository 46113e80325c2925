"""The `check` command on case directories, probes and skills: locations, exit codes and path selection."""

import pytest
from repo import SHIP_REPLY, posix_only

SUITE_DIRECTORY = "evals/s"
CASE_DIRECTORY = f"{SUITE_DIRECTORY}/case-1"
SKILL_PATH = "skills/deploy/SKILL.md"
PROBES_PATH = "skills/deploy/tests.yaml"


def build_probe_files(keywords, prompt="Roll it out."):
    return {PROBES_PATH: f"tests:\n- id: A\n  prompt: {prompt}\n  scoring:\n    keywords: {keywords}\n"}


def build_predicate_files(**predicates):
    return {f"{CASE_DIRECTORY}/expected.json": {}, f"{CASE_DIRECTORY}/assertions.json": predicates}


@pytest.fixture(autouse=True)
def _valid_suite(repo):
    repo.write_skill(body="Give an action. See [more](more.md), `[not](one.md)`.\n## Extra\nUnsent.\n# Other\nText.")
    repo.write_file("skills/deploy/more.md", "More.")
    repo.write_file(f"{SUITE_DIRECTORY}/step-config.json", {"skill_md": SKILL_PATH, "step_heading": "# Rules"})
    repo.write_file(f"{SUITE_DIRECTORY}/user-prompt-template.md", 'GET /items/{id} gives {{"a": 1}}\n{report}')
    repo.write_case()
    repo.write_case("case-2", {"action": "hold"}, prompt="The tests are red.")
    repo.write_case("case-3", {"action": "hold"}, prompt="It is Friday.")


def test_check_reports_only_coverage_when_suite_is_valid(repo):
    result = repo.run_cli("check", "--json", "--strict")
    assert (result.exit_code, result.json["problems"]) == (0, [])
    assert result.json["coverage"] == [{"file": SKILL_PATH, "sections": 3, "sent": 2, "unsent": ["# Other"]}]


# Each row has a rule id, the files that violate only that rule, and the expected location.
VIOLATIONS = [
    (
        "missing-heading",
        {f"{SUITE_DIRECTORY}/step-config.json": {"skill_md": SKILL_PATH, "step_heading": "# Rule"}},
        "step-config.json:3",
    ),
    ("unfilled-slot", {f"{SUITE_DIRECTORY}/user-prompt-template.md": "{report}\n{ticket}"}, "template.md:2"),
    ("unknown-key", {f"{CASE_DIRECTORY}/case-meta.json": {"tag": ["x"]}}, "case-meta.json:2"),
    ("skill-spec", {SKILL_PATH: "---\ndescription: d\nname: Deploy_It\n---\n# Rules\naction"}, "SKILL.md:3"),
    ("dead-link", {SKILL_PATH: "---\nname: deploy\ndescription: d\n---\n# Rules\n[action](gone.md)"}, "SKILL.md:6"),
    (
        "repeated-id",
        {"skills/deploy/evals.json": [{"id": 1, "prompt": prompt, "assertions": ["b"]} for prompt in "xy"]},
        "evals.json:9",
    ),
    ("unasked-key", {f"{CASE_DIRECTORY}/expected.json": {**SHIP_REPLY, "risk": 1}}, "expected.json:3"),
    ("undefined-claim", {f"{CASE_DIRECTORY}/expected.json": {**SHIP_REPLY, "has_plan": True}}, "expected.json:3"),
    ("contradiction", build_probe_files("{required: [helm upgrade], forbidden: [helm]}"), "tests.yaml:5"),
    (
        "schema-conflict",
        {f"{SUITE_DIRECTORY}/output-schema.json": {"required": ["give"], "properties": {"action": {"const": "hold"}}}},
        "expected.json:1",
    ),
    ("literal-regex", build_probe_files("{required: [helm.*upgrade]}"), "tests.yaml:5"),
    ("cheat", build_probe_files("{required: [canary]}", prompt="Is it a canary?"), "tests.yaml:2"),
    ("cheat", build_predicate_files(p={"type": "non_empty", "field": "action"}), "expected.json:1"),
    (
        "spoiled-value",
        {
            f"{SUITE_DIRECTORY}/output-spec.md": "`reason`: late or red",
            f"{CASE_DIRECTORY}/expected.json": {"reason": "red"},
        },
        "expected.json:2",
    ),
    (
        "idle-passes",
        {f"{CASE_DIRECTORY}/files/a.md": "", **build_predicate_files(p={"type": "file_exists", "path": "a.md"})},
        "expected.json:1",
    ),
    ("only-negative", build_probe_files("{forbidden: [kubectl]}"), "tests.yaml:2"),
    ("forbidden-in-prompt", build_probe_files("{required: [canary], forbidden: [roll it]}"), "tests.yaml:5"),
    (
        "matches-anything",
        {f"{CASE_DIRECTORY}/assertions.json": {"p": {"type": "regex", "pattern": "yes|"}}},
        "assertions.json:2",
    ),
    ("same-answer", {f"{CASE_DIRECTORY}/expected.json": {"action": "hold"}}, "expected.json:1"),
    ("unused-predicate", {f"{SUITE_DIRECTORY}/assertions.json": {"p": {"type": "empty"}}}, "assertions.json:2"),
    ("hidden-keyword", build_probe_files("{required: [canary], forbidden: [sure]}"), "tests.yaml:5"),
    ("no-checks", {f"{CASE_DIRECTORY}/expected.json": {}}, "expected.json:1"),
    ("no-evals", {"skills/idle/SKILL.md": "---\nname: idle\ndescription: d\n---\n"}, "SKILL.md:1"),
    (
        "one-sided-triggers",
        {"skills/deploy/triggers.json": [{"query": "q", "should_trigger": True}]},
        "triggers.json:2",
    ),
]


@pytest.mark.parametrize(
    ("rule", "files", "expected_location"), VIOLATIONS, ids=[violation[0] for violation in VIOLATIONS]
)
def test_check_reports_violation_once_with_location_and_fix(repo, rule, files, expected_location):
    for path, content in files.items():
        repo.write_file(path, content)
    result = repo.run_cli("check", "--json")
    (problem,) = result.json["problems"]
    assert problem["rule"] == rule
    assert f"{problem['file']}:{problem['line']}".endswith(expected_location)
    assert problem["fix"]
    expected_exit_code = 1 if problem["severity"] == "error" else 0
    assert result.exit_code == expected_exit_code


def test_check_reports_duplicate_prompts_when_template_omits_report_slot(repo):
    repo.write_file(f"{SUITE_DIRECTORY}/user-prompt-template.md", "No slot.")
    rules = {problem["rule"] for problem in repo.run_cli("check", "--json").json["problems"]}
    assert rules == {"unfilled-slot", "opposite-answers", "repeated-case"}


def test_check_merges_problems_by_cause_and_omits_ignored_rules(repo):
    for name in ("case-4", "case-5"):
        repo.write_case(name, {})
    result = repo.run_cli("check", "--strict", "--json")
    (problem,) = result.json["problems"]
    assert result.exit_code == 1
    assert len(problem["also"]) == 1
    repo.write_file("skill-eval.toml", 'ignore = ["no-checks"]')
    assert repo.run_cli("check", "--strict").exit_code == 0
    assert 'Did you mean "cheat"' in repo.run_cli("check", "--ignore", "cheats").stderr


def test_check_reports_no_missing_usage_when_selection_is_partial(repo):
    repo.write_file(f"{SUITE_DIRECTORY}/assertions.json", {"p": {"type": "non_empty", "field": "action"}})
    repo.write_case("case-2", {"action": "hold", "p": True})
    for path in (CASE_DIRECTORY, "skills"):
        assert repo.run_cli("check", path, "--json").json["problems"] == []


def test_check_reports_suite_file_in_parent_directory(repo):
    repo.write_case(suite="evals/other/fixtures", prompt="Choose an action.")
    repo.write_file("evals/other/output-schema.json", {"required": ["why"]})
    assert "output-schema.json:1: warning: no case below reads this file" in repo.run_cli("check").stdout


def test_check_reports_unsatisfiable_trigger_cases(repo):
    queries = [{"query": "Ship it.", "should_trigger": should_trigger} for should_trigger in (True, False)]
    repo.write_file("skills/deploy/triggers.json", queries)
    repo.write_file(
        SKILL_PATH, "---\nname: deploy\ndescription: d\ndisable-model-invocation: true\n---\n# Rules\naction"
    )
    rules = [problem["rule"] for problem in repo.run_cli("check", "--json").json["problems"]]
    assert rules == ["opposite-answers", "never-triggers"]


@posix_only
def test_check_accepts_symlink_name_for_skill_and_skips_testdata(repo):
    repo.write_file(SKILL_PATH, "---\nname: crew-deploy\ndescription: d\n---\n# Rules\naction")
    repo.write_file("cmd/testdata/broken/SKILL.md", "No front matter.")
    assert repo.run_cli("check").exit_code == 1
    (repo.root / ".claude/skills").mkdir(parents=True)
    (repo.root / ".claude/skills/crew-deploy").symlink_to("../../skills/deploy")
    assert repo.run_cli("check", "--json").json["problems"] == []


def test_check_reports_unsupported_suite_file(repo):
    repo.write_file("other/evals/promptfooconfig.yaml", "prompts: [a]\nproviders: [b]\ntests:\n- vars: {a: b}\n")
    for path in (".", "other"):
        (problem,) = repo.run_cli("check", path, "--json").json["problems"]
        assert (problem["rule"], problem["file"]) == ("not-loaded", "other/evals/promptfooconfig.yaml")


def test_check_reports_unreachable_suite_fake_once_at_its_definition(repo):
    repo.write_file(f"{SUITE_DIRECTORY}/scenario.yaml", "commands:\n  gh:\n  - {stdout: a}\n  - {match: pr}\n")
    repo.write_case(prompt="Choose an action with gh.")
    (problem,) = repo.run_cli("check", "--json").json["problems"]
    assert (problem["file"], problem["line"], problem["also"]) == (f"{SUITE_DIRECTORY}/scenario.yaml", 4, [])
