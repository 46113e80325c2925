"""Loading and grading of the probes in tests.yaml."""

from itertools import pairwise

import pytest
from eval_files import (
    CLAUDE_ARGUMENTS,
    PROBES_YAML,
    create_claude_agent,
    grade_replies,
    set_temporary_home,
)

import skill_evals

PROBES_FILE = "skills/deploy/tests.yaml"


@pytest.fixture(autouse=True)
def _skill_and_temporary_home(repo, monkeypatch):
    set_temporary_home(repo, monkeypatch)
    repo.write_skill()


def load_probe(repo, text):
    repo.write_file(PROBES_FILE, text)
    return skill_evals.load_cases("skills")[0]


def build_alias_expansion_yaml():
    """Return YAML in which each of nine lists contains nine aliases of the previous list."""
    text = "a: &a [x]\n"
    for previous_anchor, anchor in pairwise("abcdefghij"):
        aliases = f"*{previous_anchor}," * 9
        text += f"{anchor}: &{anchor} [{aliases}]\n"
    return text


@pytest.mark.parametrize(
    ("reply", "expected_status", "expected_message"),
    [
        ("YES: 010, Mode:  CAFÉ", "PASS", ""),
        ("Don\u2019t: 010, mode:  cafe\u0301", "PASS", ""),
        ("010, mode:  café", "PARTIAL", "none of these"),
        ("yes, 8, mode:  café", "PARTIAL", '"010"'),
        ("yes", "FAIL", "missing required keywords"),
        ("yes 010 mode:  café, to ensure it", "FAIL", "to ensure it"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_probe_matches_source_text_of_keywords(repo, newline, reply, expected_status, expected_message):
    case = load_probe(repo, PROBES_YAML.replace("\n", newline))
    result = skill_evals.grade(case, reply)
    assert result.status == expected_status
    assert expected_message in result.message


def test_probe_respects_word_boundaries_when_match_is_word(repo):
    case = load_probe(repo, PROBES_YAML + "      match: word\n")
    assert grade_replies(case, "yes 010 mode:  café, to ensure it", "Sure. yes 010 mode:  café") == ["PASS", "FAIL"]


@pytest.mark.parametrize(
    ("appended_yaml", "expected_message"),
    [
        ("    forbidden: [x]\n", "tests.yaml:14: tests[0].forbidden: would check nothing here"),
        ("    forbiden: [x]\n", "would check nothing here"),
        ("      forbiden: [x]\n", 'Did you mean "forbidden"'),
        ("      forbidden: [x]\n", "is repeated"),
        ("      mode: judge\n", "needs judge_criteria"),
        ("\t- oops", "invalid YAML"),
        ("x: " + "[" * 5000, "nest"),
        (build_alias_expansion_yaml(), "expand"),
    ],
    ids=lambda value: value[:12],
)
def test_probe_reports_error_when_check_would_be_ignored(repo, appended_yaml, expected_message):
    assert expected_message in str(load_probe(repo, PROBES_YAML + appended_yaml).fault)


def test_probe_keeps_yaml_tag_and_anchor_syntax_in_keywords(repo):
    keywords = "- !Ref Bucket\n          - &mut self\n          - !!str 1\n          - &a x\n          - *a"
    case = load_probe(repo, PROBES_YAML.replace("- 010", keywords))
    assert case.checks[0].required[:5] == ("!Ref Bucket", "&mut self", "1", "x", "x")


def test_probe_adds_check_for_unknown_check_key(repo):
    case = load_probe(repo, PROBES_YAML + "    must_not_contain: [yes]\n    owner: ops\n")
    assert [check.name for check in case.checks] == ["keywords", "must_not_contain"]


def test_probe_warns_when_forbidden_is_under_scoring(repo):
    repo.write_file(PROBES_FILE, PROBES_YAML)
    assert "tests.yaml:13: warning: forbidden is directly under scoring" in repo.run_cli("check").stdout


def test_repository_probe_delivers_rules_and_reports_likely_cause(repo):
    repo.write_file("CLAUDE.md", "@AGENTS.md\nSee [the guide](docs/guide.md).")
    repo.write_file("AGENTS.md", "Never push to main.")
    repo.write_file("docs/guide.md", "Guide.")
    repo.write_file(".claude/tests.yaml", PROBES_YAML.replace("deploy", "repository"))
    result = repo.run_cli("--cli", repo.create_stub_agent("No."), "--skill", "repository", "--severity", "low,high")
    assert "constraint probes: 0/1 passed. Likely cause: a root rule was lost" in result.stdout

    agent = create_claude_agent(repo, "note([prompt, workspace_paths, open('CLAUDE.md').read()])", "emit_result()")
    repo.run_with_agent(agent, *CLAUDE_ARGUMENTS)
    inline_prompt, (prompt, workspace_paths, rules) = repo.agent_log
    assert inline_prompt == f"{rules}\n\n{prompt}"
    assert rules.endswith("Never push to main.")
    assert workspace_paths == ["CLAUDE.md", "docs/guide.md"]
