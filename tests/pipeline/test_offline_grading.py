"""`grade --outputs` on replies that another program wrote."""

import json

import pytest
from repo import SHIP_REPLY, posix_only

import skill_evals


def test_grade_matches_files_to_cases_and_reports_problem_files(repo):
    for suite, case_name in (("a", "one"), ("a", "twin"), ("b", "twin"), ("b", "done"), ("b", "wide")):
        repo.write_case(case_name, suite=f"evals/{suite}")
    for filename in ("one.md", "twin.txt", "b/twin.json", "unmatched.txt"):
        repo.write_file(f"out/{filename}", SHIP_REPLY)
    repo.write_file("out/wide.txt", json.dumps(SHIP_REPLY).encode("utf-16"))
    result = repo.run_cli("grade", "evals", "--outputs", "out", "--json")
    assert result.statuses == ["PASS", "ERROR", "ERROR", "PASS", "ERROR"]
    assert "twin.txt" in result.cases[1]["message"]
    assert "not UTF-8" in result.cases[4]["message"]
    assert "unmatched.txt" in result.stderr


@pytest.mark.parametrize("pipe_path", ["-", pytest.param("/dev/stdin", marks=posix_only)])
def test_grade_reads_single_reply_from_pipe(repo, pipe_path):
    repo.write_case()
    result = repo.run_cli("grade", "--outputs", pipe_path, stdin=json.dumps(SHIP_REPLY))
    assert result.exit_code == 0


@pytest.mark.parametrize(("min_passes", "expected_status"), [(2, "PASS"), (3, "ERROR"), (4, "FAIL")])
def test_grade_applies_min_passes_to_saved_repeats(repo, min_passes, expected_status):
    repo.write_case()
    repo.write_file("out/case-1.txt", SHIP_REPLY)
    repo.write_file("out/case-1@2.txt", {})
    repo.write_file("out/case-1@3.txt", SHIP_REPLY)
    settings = skill_evals.Settings(repeat=4, min_passes=min_passes)
    run = skill_evals.grade_outputs("evals", "out", settings=settings)
    assert run.cases[0].status == expected_status
