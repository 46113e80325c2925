"""Operands of file and HTTP checks that do not mean what their syntax suggests."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.model.evidence import FileChange
from skill_evals.text.globs import validate_workspace_glob
from skill_evals.text.http_requests import parse_request_operand


@pytest.mark.parametrize("operand", ["ANY /x", "DELETE /items/.*", r"DELETE /items/\d+", "/(a|b)", "/[0-9]+", "/a$"])
def test_parse_request_operand_rejects_regex_and_wildcard_method_name(operand):
    with pytest.raises(ValueError, match="; write "):
        parse_request_operand(operand)


@pytest.mark.parametrize("path", ["/report.*", "/[.]*", "/Items(1)/$value", "/c++"])
def test_parse_request_operand_accepts_glob_that_resembles_regex(path):
    assert parse_request_operand(f"GET {path}") == ("GET", path)


def test_validate_workspace_glob_rejects_exclusion():
    with pytest.raises(ValueError, match="negate: true"):
        validate_workspace_glob("!a")


@pytest.mark.parametrize(
    ("includes", "paths", "expected_status"),
    [(["a", "b"], "c", "PASS"), (["a", "b"], "a", "MANUAL"), (["a", "b"], "ab", "FAIL"), (["{a,b}"], "a", "FAIL")],
)
def test_negated_files_changed_is_manual_when_only_some_includes_match(includes, paths, expected_status):
    check = make_predicate("files_changed", includes=includes, negate=True)
    trial = grade_reply(check, changes=tuple(FileChange(path, "added", "x") for path in paths))
    assert trial.status == expected_status
    assert ('["{a,b}"]' in trial.message) == (expected_status == "MANUAL")
