"""Tests for the discovery of case directories."""

from repo import SHIP_REPLY

import skill_evals


def test_discovery_includes_incomplete_cases_and_ignores_unrelated_files(repo):
    repo.write_case("case-2")
    repo.write_file("evals/s/case-10/prompt.md", "No checks.")
    repo.write_file("evals/s/odd/expected.json", SHIP_REPLY)
    repo.write_case(suite="node_modules/x")
    repo.write_case(suite="env/lib")
    repo.write_file("env/pyvenv.cfg", "")
    for name in ("docs/report.md", "tests/data/expected.json", ".github/workflows/tests.yaml", "eval-config.json"):
        repo.write_file(name, '{"tests": [{"name": "x"}], "cases": [{"query": "select 1"}]}')
    repo.write_file("data/retrieval.json", "{ not json")
    has_error_by_id = {case.id: bool(case.fault) for case in skill_evals.load_cases(".")}
    assert list(has_error_by_id.items()) == [
        ("evals/s/case-2", False),
        ("evals/s/case-10", True),
        ("evals/s/odd", True),
    ]


def test_discovery_finds_cases_when_files_are_misplaced_or_misnamed(repo):
    repo.write_case()
    repo.write_file("evals/s/prompt.md", "Misplaced.")
    repo.write_file("evals/s/assertions.json", {})
    repo.write_file("evals/s/spam/assertions.json", {})
    repo.write_file("evals/t/spam/Expected.json", SHIP_REPLY)
    has_error_by_id = {case.id: bool(case.fault) for case in skill_evals.load_cases(".")}
    assert has_error_by_id == {"evals/s/case-1": False, "evals/s/spam": True, "evals/t/spam": True}
