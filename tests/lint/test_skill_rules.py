"""The rules of `check` on linked skills, front matter, listed values and the two sides of trigger queries."""

import pytest
from repo import posix_only


def list_problems(repo, rule):
    return [problem for problem in repo.run_cli("check", "--json").json["problems"] if problem["rule"] == rule]


@posix_only
def test_check_treats_skill_as_valid_and_tested_when_referenced_through_link(repo):
    repo.write_skill(body="Give an action.", directory="plugins/release/skills")
    (repo.root / "skills").mkdir()
    (repo.root / "skills/release-deploy").symlink_to("../plugins/release/skills/deploy")
    step_config = {"skill_md": "skills/release-deploy/SKILL.md", "step_heading": "# Rules"}
    repo.write_file("evals/s/step-config.json", step_config)
    repo.write_case()
    assert repo.run_cli("check", "--json").json["problems"] == []


@pytest.mark.parametrize(
    ("line", "expected_count"),
    [
        ("metadata: {version: 1.0}\nlicense: MIT\nallowed-tools: [Read, Bash]\nargument-hint: x", 0),
        ("metadata: text", 1),
        ("metadata: {tags: [a]}", 1),
        ("license: [MIT]", 1),
        ("allowed-tools: {Read: true}", 1),
        ("allowed_tools: Read", 1),
    ],
)
def test_check_warns_about_optional_front_matter_fields(repo, line, expected_count):
    repo.write_file("skills/deploy/SKILL.md", f"---\nname: deploy\ndescription: d\n{line}\n---\nBody")
    locations = [(problem["severity"], problem["line"]) for problem in list_problems(repo, "skill-spec")]
    assert locations == [("warning", 4)] * expected_count


@pytest.mark.parametrize(
    ("output_spec", "expected_count"),
    [
        ('{"backend": "<git | svn | hg, or null>"}', 0),
        ('{"backend": "git / svn (if detected)"}', 0),
        ("- `backend`: the system in use, which is\n  `git` by default and `svn` in old projects", 0),
        ('{"backend": "git" | "hg", "fallback": "svn"}', 1),
    ],
)
def test_check_accepts_value_when_output_spec_lists_it_for_key(repo, output_spec, expected_count):
    repo.write_file("evals/s/system-prompt.md", "Run this step when `backend` is unset or `TODO`.")
    repo.write_file("evals/s/output-spec.md", output_spec)
    repo.write_case(expected={"backend": "svn"})
    assert len(list_problems(repo, "unoffered-value")) == expected_count


@pytest.mark.parametrize(("should_trigger", "expected_count"), [(False, 0), (True, 1)])
def test_check_counts_expected_skill_as_positive_trigger(repo, should_trigger, expected_count):
    repo.write_skill()
    output_case = {"expected_skill": "deploy", "assertions": ["Gives the steps"]}
    repo.write_evals_json(output_case, {"should_trigger": should_trigger})
    assert len(list_problems(repo, "one-sided-triggers")) == expected_count
