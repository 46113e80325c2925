"""Selection of cases by tag, by name and by `--changed-since`."""

import json
import subprocess

import pytest
from repo import SHIP_REPLY, posix_only


def list_case_ids(repo, *arguments):
    result = repo.run_cli("list", "-q", *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout.split()


def list_changed_case_ids(repo, *arguments):
    return list_case_ids(repo, "--changed-since", "HEAD", *arguments)


@pytest.fixture
def step_suites(repo):
    """Write a skill with three sections, and a suite for each of the first two."""
    repo.write_file("SKILL.md", "## One\nfirst\n## Two\nsecond\n## Unsent\nthird\n")
    for step in ("One", "Two"):
        repo.write_case(suite=f"evals/{step}")
        repo.write_file(f"evals/{step}/step-config.json", {"skill_md": "SKILL.md", "step_heading": f"## {step}"})


def test_list_filters_by_tag_and_name_and_counts_tags(repo):
    repo.write_cases(12)
    repo.write_file("evals/s/case-1/case-meta.json", {"tags": ["smoke", "slow"]})
    repo.write_file("evals/s/case-2/case-meta.json", {"tags": ["smoke"]})

    def list_case_numbers(*filters):
        cases = repo.run_cli("list", "--json", *filters).cases
        return [case["id"].rpartition("-")[2] for case in cases]

    assert list_case_numbers("--tag", "smoke", "--tag", "slow") == ["1"]
    assert list_case_numbers("-k", "case-1") == ["1"]
    assert list_case_numbers("-k", "SE-1") == ["1", "10", "11"]
    tag_lines = repo.run_cli("--list-tags").stdout.split("\n")
    assert tag_lines[:2] == ["slow  1 case", "smoke  2 cases"]


def test_exclude_tag_removes_case_when_any_tag_matches(repo):
    repo.write_cases(3)
    repo.write_file("evals/s/case-0/case-meta.json", {"tags": ["Slow", "smoke"]})
    repo.write_file("evals/s/case-1/case-meta.json", {"tags": ["paid"]})
    assert list_case_ids(repo, "--exclude-tag", "slow", "--exclude-tag", "paid") == ["evals/s/case-2"]


def test_tag_filter_retains_case_when_tags_are_unreadable(repo):
    repo.write_case()
    repo.write_file("evals/s/case-1/case-meta.json", "{")
    assert repo.run_cli("list", "--tag", "smoke").exit_code == 3


def test_list_reports_unsupported_suite_file_as_not_loaded(repo):
    repo.write_case()
    repo.write_file(
        "evals/promptfooconfig.yaml", "prompts: [hi]\ntests:\n  - vars: {a: b}\n    assert: [{type: is-json}]\n"
    )
    assert "promptfooconfig.yaml:1: not loaded" in repo.run_cli("list").stdout
    assert repo.run_cli("list", "--json").json["not_loaded"][0]["file"] == "evals/promptfooconfig.yaml"


def test_changed_since_selects_cases_whose_inputs_or_checks_changed(repo, step_suites):
    for suite in ("Checks", "Spacing", "Scenario", "Input"):
        repo.write_case(suite=f"evals/{suite}")
    repo.write_file("evals/Input/case-1/files/a.bin", b"\xff")
    repo.commit()

    repo.write_file("SKILL.md", "Moved down.\n## One\nfirst\n## Two\nedited\n")
    repo.write_case(expected={"action": "hold"}, suite="evals/Checks")
    repo.write_file("evals/Spacing/case-1/expected.json", json.dumps(SHIP_REPLY))
    repo.write_file("evals/Scenario/scenario.yaml", "turns: [Go on.]")
    repo.write_file("evals/Input/case-1/files/a.bin", b"\xfe")
    repo.write_case(suite="evals/New")

    changed_suites = [case_id.split("/")[1] for case_id in list_changed_case_ids(repo)]
    assert changed_suites == ["Checks", "Input", "New", "Scenario", "Two"]
    assert repo.run_cli("list", "--changed-since", "--no-such-ref").exit_code == 2


def test_changed_since_exits_0_with_notices_when_only_unsent_section_changed(repo, step_suites):
    repo.commit()
    repo.write_file("SKILL.md", "## One\nfirst\n## Two\nsecond\n## Unsent\nedited\n")
    result = repo.run_cli("--cli", repo.create_stub_agent({}), "--changed-since", "HEAD", "-q", "--junit", "r.xml")
    output = result.stdout + result.stderr
    assert result.exit_code == 0
    assert repo.agent_log == []
    assert "SKILL.md has changed since HEAD, but only in sections that no case" in output
    assert "nothing to run" in output


def test_changed_since_selects_cases_when_root_is_subdirectory_of_repository(repo):
    repo.write_case(suite="sub/evals/s")
    repo.write_case("case-2", suite="sub/evals/s")
    repo.commit()
    repo.write_file("sub/evals/s/case-2/prompt.md", "Other.")
    assert list_changed_case_ids(repo, "sub", "--root", "sub") == ["evals/s/case-2"]


@posix_only
def test_changed_since_resolves_symlinks_at_ref(repo):
    repo.write_skill()
    repo.write_evals_json({"assertions": ["It is polite."]})
    repo.write_file("shared/guide.md", "first")
    (repo.root / "skills/deploy/references").symlink_to("../../shared")
    (repo.root / "skills/deploy/cycle").symlink_to(".")
    repo.commit()
    assert list_changed_case_ids(repo) == []

    repo.write_file("shared/guide.md", "second")
    assert len(list_changed_case_ids(repo)) == 1


def test_changed_since_ignores_line_endings_converted_by_git(repo):
    repo.write_case()
    repo.write_file(".gitattributes", "*.txt text")
    repo.write_file("evals/s/case-1/files/in.txt", "a\r\nb\r\n")
    repo.commit()
    assert list_changed_case_ids(repo) == []


def test_changed_since_runs_no_program_from_git_config(repo):
    repo.write_case()
    repo.write_file(".gitattributes", "* filter=spy diff=spy")
    repo.commit()
    for config_key in ("filter.spy.smudge", "filter.spy.clean", "diff.spy.textconv", "core.fsmonitor"):
        subprocess.run(["git", "config", config_key, repo.create_stub_agent("")], check=True)
    repo.write_file("evals/s/case-1/prompt.md", "Other.")
    repo.write_file(".skill-eval/runs/1.jsonl", "")
    assert list_changed_case_ids(repo) == ["evals/s/case-1"]
    assert repo.run_cli("runs").exit_code == 0
    assert repo.agent_log == []
