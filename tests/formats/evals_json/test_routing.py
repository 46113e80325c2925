"""Reading of the keys that specify which skills a prompt must and must not trigger."""

import pytest
from eval_files import (
    EVALS_DIRECTORY,
    PROMPT_ENTRY,
    RUBRIC_ASSERTIONS,
    grade_replies,
    load_single_case,
    load_valid_case,
    load_valid_cases,
)

import skill_evals

DEPLOY_EXPECTED = ("deploy", True)
DEPLOY_FORBIDDEN = ("deploy", False)


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    ("file", "content", "expected_triggers"),
    [
        ("evals/routing.json", [PROMPT_ENTRY | {"skill": "deploy", "polarity": "negative"}], [DEPLOY_FORBIDDEN]),
        ("evals/routing.json", [PROMPT_ENTRY | {"skill": "deploy"}], [DEPLOY_EXPECTED]),
        (
            "evals/routing.json",
            [PROMPT_ENTRY | {"expected": ["deploy"], "excluded": ["review"]}],
            [DEPLOY_EXPECTED, ("review", False)],
        ),
        (
            "evals/a.json",
            [PROMPT_ENTRY | {"expectedSkill": "review", "unexpectedSkills": ["deploy"]}],
            [("review", True), DEPLOY_FORBIDDEN],
        ),
        (
            "evals/a.json",
            [PROMPT_ENTRY | {"expected_skills": ["deploy"], "forbidden_skills": ["from-afar"]}],
            [DEPLOY_EXPECTED],
        ),
        ("evals/a.json", [PROMPT_ENTRY | {"expected_skills": []}], [(None, False)]),
        (
            f"{EVALS_DIRECTORY}/a.json",
            [PROMPT_ENTRY | {"shouldTrigger": False}, PROMPT_ENTRY | {"should_activate": True}],
            [DEPLOY_FORBIDDEN, DEPLOY_EXPECTED],
        ),
        (f"{EVALS_DIRECTORY}/a.json", [PROMPT_ENTRY | {"should_trigger": "false"}], [DEPLOY_FORBIDDEN]),
        (
            f"{EVALS_DIRECTORY}/a.json",
            [PROMPT_ENTRY | {"should_trigger": False, "expected_skill": "from-afar"}],
            [DEPLOY_FORBIDDEN],
        ),
        (
            f"{EVALS_DIRECTORY}/triggers.json",
            [PROMPT_ENTRY | {"expected": "trigger"}, PROMPT_ENTRY | {"expected": "no_trigger"}],
            [DEPLOY_EXPECTED, DEPLOY_FORBIDDEN],
        ),
        (
            f"{EVALS_DIRECTORY}/triggers.json",
            {"negative": ["Stop."], "positive": ["Go."]},
            [DEPLOY_EXPECTED, DEPLOY_FORBIDDEN],
        ),
        (
            "evals/cases/deploy.json",
            {"trigger": {"positive": [PROMPT_ENTRY], "negative": [PROMPT_ENTRY]}},
            [DEPLOY_EXPECTED, DEPLOY_FORBIDDEN],
        ),
    ],
)
def test_routing_aliases_create_trigger_checks(repo, file, content, expected_triggers):
    checks = [*case.checks for case in load_valid_cases(repo, file, content)]
    assert [(check.skill, check.should_trigger) for check in checks] == expected_triggers


@pytest.mark.parametrize(
    ("members", "expected_names"),
    [
        ({"expected_skill": "deploy", "acceptable_skills": ["review"]}, [("deploy", "review")]),
        ({"expected_skills": ["deploy", "review"]}, [("deploy",), ("review",)]),
    ],
)
def test_routing_creates_output_case_when_several_skills_are_accepted(repo, members, expected_names):
    case = load_valid_case(repo, PROMPT_ENTRY | members)
    assert [check.skill_names for check in case.checks] == expected_names
    assert [skill.name for skill in (*case.targets, *case.distractors)] == ["deploy", "review"]


def test_routing_rejects_misspelled_forbidden_skill(repo):
    repo.write_evals_json({"expected_skill": "deploy", "forbidden_skills": ["reveiw"]})
    assert 'Did you mean "review"?' in str(skill_evals.load_cases(".")[0].fault)


@pytest.mark.parametrize("members", [{"expected": "It asks first."}, {"should_load": ["references/a.md"]}])
def test_ambiguous_key_needs_reviewer_when_value_is_not_skill_name(repo, members):
    (case,) = load_valid_cases(repo, f"{EVALS_DIRECTORY}/routing.json", [PROMPT_ENTRY | members])
    assert [check.get_requirements().needs_reviewer for check in case.checks] == [True]


@pytest.mark.parametrize(
    ("declared_skill", "checked_skill", "is_negated"), [("review", "review", False), (None, "deploy", True)]
)
def test_expected_skill_adds_skill_used_check_when_entry_has_other_checks(
    repo, declared_skill, checked_skill, is_negated
):
    case = load_single_case(repo, RUBRIC_ASSERTIONS | {"expected_skill": declared_skill})
    check = case.checks[-1]
    assert (check.type, check.skill, check.negate) == ("skill_used", checked_skill, is_negated)
    assert checked_skill in [skill.name for skill in (*case.targets, *case.distractors)]


def test_expected_skill_creates_trigger_case_when_entry_has_no_other_checks(repo):
    case = load_single_case(repo, {"expected_skill": "review", "should_not_trigger": "deploy"})
    assert [(check.skill, check.should_trigger) for check in case.checks] == [("review", True), ("deploy", False)]
    assert grade_replies(case, '{"skill": "review"}', '{"skill": "deploy"}') == ["PASS", "FAIL"]


def test_lint_counts_forbidden_skill_as_negative_query(repo):
    entries = [
        {"prompt": "Please deploy.", "expected": "deploy", "excluded": "review"},
        {"prompt": "Please review.", "expected": "review", "excluded": "deploy"},
    ]
    repo.write_file("evals/routing.json", entries)
    assert "one-sided-triggers" not in [problem.rule for problem in skill_evals.check(".").problems]


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("cases.yaml", "should_trigger: [{prompt: Go., why: Main use.}]\nshould_not_trigger: [Stop.]"),
        ("cases.yaml", "cases: [{prompt: Go., should_trigger: true}, {prompt: Stop., should_trigger: false}]"),
        ("queries.yml", "- {query: Go., should_trigger: yes}\n- {text: Stop., should_trigger: false}"),
        ("triggers.yaml", "positive: [Go.]\nnegative: [Stop.]"),
        ("eval.yaml", "triggers:\n  should_trigger: [Go.]\n  should_not_trigger: [Stop.]"),
        ("set.json", {"should_trigger": [{"text": "Go."}], "should_not_trigger": [{"text": "Stop."}]}),
        ("set.json", {"prompts": [{"text": "Go.", "should_trigger": True}, {"input": "Stop.", "should_fire": False}]}),
    ],
)
def test_trigger_set_loads_from_yaml_and_with_any_query_key(repo, filename, content):
    cases = load_valid_cases(repo, f"{EVALS_DIRECTORY}/{filename}", content)
    assert [(case.prompt, case.trigger.should_trigger) for case in cases] == [("Go.", True), ("Stop.", False)]


def test_trigger_set_is_invalid_when_yaml_is_malformed(repo):
    repo.write_file(f"{EVALS_DIRECTORY}/triggers.yaml", "should_trigger: [Go.")
    assert [case.fault.rule for case in skill_evals.load_cases(".")] == ["syntax"]


def test_target_skills_selects_skills_in_shared_eval_directory(repo):
    entry = PROMPT_ENTRY | RUBRIC_ASSERTIONS | {"target_skills": ["review"]}
    (case,) = load_valid_cases(repo, "automation/evals/one.json", entry)
    assert [target.name for target in case.targets] == ["review"]


@pytest.mark.parametrize("members", [RUBRIC_ASSERTIONS, {"should_trigger": True}])
def test_reader_records_limits_and_thresholds_as_unapplied(repo, members):
    header = {"pass_threshold": 0.8, "config": {"runs": 3}, "allowed_tools": ["Read"], "total_cases": 1}
    case = load_valid_case(repo, PROMPT_ENTRY | members | {"max_turns": 5}, **header)
    assert case.unapplied_settings == ("allowed_tools", "config.runs", "max_turns", "pass_threshold")
