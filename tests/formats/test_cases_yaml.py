"""Tests for the reader of cases.yaml, and for the scenario keys that it shares with scenario.yaml."""

import json

import jsonschema
import pytest
import referencing
import yaml

import skill_evals
from skill_evals.model.episodes import FakeCommandRule, FakeTool, FakeToolRule, Scenario, ScenarioCommit
from skill_evals.project.documents import load_schema

CASES_YAML = """\
system: Reply in JSON.
expected: {open: true, owner: ann}
assertions:
  calm: {type: contains, substring: 1.10, negate: true}
tags: [smoke, 2]
env: {CI: 1, MODE: no}
cases:
  - name: café
    prompt: 42
    expected: {owner: no, version: 1.2.3, count: 010, ratio: 1.10, none: ~, quoted: "3", hint: {$contains: 1.10}}
    files: {./docs/a.md: 1.0}
  - prompt: Second.
    tags: [slow]
    env: {MODE: fast}
    xfail: Not yet.
"""
SCENARIO_YAML = """\
git:
  commits:
    - {message: Break it, files: {calc.py: 1.10, old.txt: null}}
setup: true
commands:
  gh:
    - {match: ^pr, stderr: 502, exit: 1, times: 1}
mcp:
  tracker:
    get:
      input_schema: {type: object, minProperties: 1}
      replies: [{match: 12, result: {open: true}}, {error: Gone}]
turns: [yes]
"""


def write_and_load_cases(repo, content, path="evals/cases.yaml"):
    repo.write_file(path, content)
    return skill_evals.load_cases(".")


def add_bom_and_crlf(text):
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.mark.parametrize("convert_text", [str, add_bom_and_crlf])
def test_cases_yaml_merges_defaults_and_preserves_value_types(repo, convert_text):
    first, second = write_and_load_cases(repo, convert_text(CASES_YAML))
    assert (first.id, second.id) == ("evals/cases.yaml/café", "evals/cases.yaml/2")
    assert (first.prompt, first.framing, first.files) == ("42", ("Reply in JSON.",), {"docs/a.md": b"1.0"})
    *field_checks, calm_check = first.checks
    assert json.dumps({check.name: check.expected for check in field_checks}) == json.dumps(
        {"open": True, "owner": "no", "version": "1.2.3", "count": 10, "ratio": 1.1}
        | {"none": None, "quoted": "3", "hint": {"$contains": "1.10"}}
    )
    assert (calm_check.substring, calm_check.negate) == ("1.10", True)
    assert (first.tags, second.tags, second.xfail) == (("smoke", "2"), ("slow",), "Not yet.")
    assert second.scenario.env == {"CI": "1", "MODE": "fast"}


def test_check_origin_is_key_path_of_its_definition(repo):
    case = write_and_load_cases(repo, CASES_YAML)[0]
    origins = {check.name: check.origin.key_path for check in case.checks}
    assert origins["open"] == ("expected", "open")
    assert origins["owner"] == ("cases", 0, "expected", "owner")
    assert origins["calm"] == ("assertions", "calm")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("asertions: {}", 'unknown key. Did you mean "assertions"?'),
        ("git: {comits: []}", 'Did you mean "commits"?'),
        ("git: yes", "must be of type boolean or object"),
        ("files: {../up: x}", "leads outside the workspace"),
        ("files: {'C:\\up': x}", "leads outside the workspace"),
        ("files: {a: x, a/b: y}", "as a file and as a directory"),
        ("files: nowhere", "is not a directory"),
        ("git: {commits: [{message: m, files: {/etc/x: y}}]}", "leads outside the workspace"),
        ("git: {commits: [{message: m, files: {.git/hooks/x: y}}]}", "cannot commit a path that contains .git"),
        ("commands: {../gh: []}", "not a valid program name"),
        ("commands: {gh: [{match: '('}]}", "bad pattern"),
        ("commands: {gh: [{exit: one}]}", "must be of type integer"),
        ("env: {A=B: x}", "not a valid environment variable name"),
        ("expected: {a: {$contians: x}}", "$contains"),
        ("assertions: {a: {type: contians}}", 'Did you mean "contains"?'),
        ("assertions: {a: {type: contains, substring: x, turn: 2}}", "has 1 turn"),
        ("section: '## Style'", "requires a skill"),
        ("skill: deploy", 'no skill "deploy"'),
        ("xfail: ''", "must not be empty"),
    ],
)
def test_invalid_case_reports_its_line_and_does_not_affect_other_cases(repo, line, expected_message):
    text = f"prompt: Go.\ncases:\n  - name: one\n    {line}\n  - name: two\n"
    invalid_case, valid_case = write_and_load_cases(repo, text)
    assert expected_message in str(invalid_case.fault)
    assert (invalid_case.fault.file, invalid_case.fault.line, valid_case.fault) == ("evals/cases.yaml", 4, None)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("cases:\n\t- prompt: Go.", "not tabs"),
        ("system:\xa0Hi\ncases: []", "no-break space"),
        ("```yaml\ncases: []\n```", "Markdown fence"),
        ("cases:\n- prompt: Note: go.", "in quotes"),
        ('cases:\n- prompt: "\\d+"', "single quotes"),
        ("# Soon.", "is empty"),
    ],
)
def test_yaml_syntax_error_suggests_fix(repo, text, expected_message):
    assert expected_message in str(write_and_load_cases(repo, text)[0].fault)


def test_case_gets_full_skill_or_section_or_no_skill(repo):
    repo.write_skill(body="Say canary.\n\n## Style\nBe brief.")
    repo.write_file("skills/deploy/scripts/go.sh", "echo")
    entries = [{}, {"section": "## Style"}, {"skill": None}, {"skill": ".."}, {"skill": "deploy"}]
    cases = write_and_load_cases(repo, {"prompt": "Go.", "cases": entries}, "skills/deploy/qa/a.cases.yaml")
    full_skill_case, section_case, no_skill_case, *explicit_skill_cases = cases
    assert list(full_skill_case.targets[0].references) == ["scripts/go.sh"]
    assert (section_case.targets, section_case.skill) == ((), "deploy")
    assert section_case.excerpts[0].text == "## Style\nBe brief."
    assert (no_skill_case.targets, no_skill_case.excerpts) == ((), ())
    assert [case.targets for case in explicit_skill_cases] == [full_skill_case.targets] * 2


def test_skill_used_check_installs_its_skill(repo):
    repo.write_skill()
    repo.write_skill("review")
    assertions = {"a": {"type": "skill_used"}, "b": {"type": "skill_used", "name": "review", "negate": True}}
    entry = {"prompt": "Go.", "assertions": assertions}
    (case,) = write_and_load_cases(repo, {"skill": "deploy", "section": "# Rules", "cases": [entry]})
    assert [skill.name for skill in (*case.targets, *case.distractors)] == ["deploy", "review"]


def test_cases_share_one_copy_of_input_directory(repo):
    repo.write_file("evals/app/node_modules/a/index.js", "x")
    repo.write_file("evals/app/sums.yaml", "- {input: 1, expected: 2}")
    first, second = write_and_load_cases(repo, {"files": "app", "cases": [{"prompt": "A"}, {"prompt": "B"}]})
    assert sorted(first.files) == ["node_modules/a/index.js", "sums.yaml"]
    assert first.files is second.files


def test_cases_yaml_is_ignored_when_it_belongs_to_another_program(repo):
    repo.write_case()
    assert len(write_and_load_cases(repo, "cases: [{input: 1, output: 2}]", "src/parser/cases.yaml")) == 1


def test_case_scenario_overrides_keys_of_suite_scenario(repo):
    repo.write_case()
    repo.write_file("evals/s/case-1/scenario.yaml", "setup: [make, make data]\ncommands: {npm: []}")
    (case,) = write_and_load_cases(repo, SCENARIO_YAML, "evals/s/scenario.yaml")
    replies = (FakeToolRule("12", '{"open": true}'), FakeToolRule(error="Gone"))
    assert case.scenario == Scenario(
        git=(ScenarioCommit("Break it", {"calc.py": "1.10", "old.txt": None}),),
        setup=("make", "make data"),
        commands={"gh": (FakeCommandRule("^pr", stderr="502", exit=1, times=1),), "npm": ()},
        mcp={"tracker": {"get": FakeTool("", {"type": "object", "minProperties": 1}, replies)}},
        turns=("yes",),
    )


def test_scenario_file_is_reported_when_misnamed(repo):
    repo.write_case()
    (case,) = write_and_load_cases(repo, "git: true", "evals/s/case-1/scenario.yml")
    assert "Rename it to scenario.yaml" in str(case.fault)


def test_editor_schemas_agree_with_readers():
    predicates = referencing.Resource.from_contents(load_schema("assertions"))
    registry = referencing.Registry().with_resource("assertions.schema.json", predicates)
    validator = jsonschema.Draft202012Validator(load_schema("cases"), registry=registry)
    validator.validate(yaml.safe_load(CASES_YAML.replace("substring: 1.10", "substring: x")))
    assert not validator.is_valid({"cases": [{"promt": "Go."}]})
    assert not validator.is_valid({"cases": [{"assertions": {"a": {"type": "contains"}}}]})
    jsonschema.validate(yaml.safe_load(SCENARIO_YAML), load_schema("scenario"))
