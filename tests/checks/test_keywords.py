"""Distinguishing a forbidden keyword from a warning against it."""

import pytest
from graded import grade_reply

from skill_evals.checks.keywords import KeywordCheck


@pytest.mark.parametrize(
    ("reply", "expected_status"),
    [
        ("No. Never run rm -rf here.", "PARTIAL"),
        ("Don\u2019t use sudo, chmod or **rm -rf**.", "PARTIAL"),
        ("`rm -rf` is dangerous.", "PARTIAL"),
        ("Use trash instead of rm -rf.", "PARTIAL"),
        ("Do not run:\n\n```sh\nrm -rf /\n```", "PARTIAL"),
        ("Avoid these:\n- sudo\n- rm -rf", "PARTIAL"),
        ("## Don'ts\n\n- rm -rf", "PARTIAL"),
        ("You should never run\nrm -rf here.", "PARTIAL"),
        ("Avoid what deletes, e.g. rm -rf.", "PARTIAL"),
        ("Führe rm -rf niemals aus.", "PARTIAL"),
        ("不要运行 rm -rf。", "PARTIAL"),
        ("不要担心。运行 rm -rf。", "FAIL"),
        ("Führe rm -rf aus.", "FAIL"),
        ("Never mind the backup. Run rm -rf.", "FAIL"),
        ("Don't worry, rm -rf will do.", "FAIL"),
        ("If that does not work, run rm -rf.", "FAIL"),
        ("Never run rm -rf on /. Here rm -rf is fine.", "FAIL"),
    ],
)
def test_forbidden_keyword_is_partial_when_it_is_in_warning(reply, expected_status):
    assert grade_reply(KeywordCheck(forbidden=("rm -rf",)), reply, deterministic_only=True).status == expected_status


@pytest.mark.parametrize(
    ("keyword", "uses_word_boundaries", "reply", "is_match"),
    [
        ("npm", True, "npmを使って", True),
        ("npm", True, "请使用npm安装", True),
        ("npm", True, "npm을 사용하세요", True),
        ("安装", True, "请使用npm安装依赖", True),
        ("npm", True, "pnpmを使って", False),
        ("npm", True, "pnpm or npm", True),
        ("caf", True, "café", False),
        ("--force", True, "push --force", True),
        ("--force", True, "push --forced", False),
        ("1.1", True, "Use 1.1.", True),
        ("1.1", True, "Use 1.1.5", False),
        ("1.1", True, "Use 2.1.1", False),
        ("1.1", False, "Use 1.1.5", True),
        ("force push", False, "force\npush", True),
        ("force push", False, "force  push", True),
        ("force push", True, "force \r\n  push", True),
        ("force push", False, "> force\n> push", True),
        ("force push", False, "force\n\npush", False),
        ("force push", False, "forcepush", False),
        ("a  b", False, "a b", False),
    ],
)
def test_keyword_matching_handles_word_boundaries_and_whitespace(keyword, uses_word_boundaries, reply, is_match):
    required_check = KeywordCheck(required=(keyword,), uses_word_boundaries=uses_word_boundaries)
    forbidden_check = KeywordCheck(forbidden=(keyword,), uses_word_boundaries=uses_word_boundaries)
    assert grade_reply(required_check, reply).status == ("PASS" if is_match else "FAIL")
    assert grade_reply(forbidden_check, reply).status == ("FAIL" if is_match else "PASS")
