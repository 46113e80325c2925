"""Tests of the Python API that the examples in `docs/python.md` do not cover."""

import json

import pytest
from repo import SHIP_REPLY

import skill_evals


def test_package_exports_every_public_name():
    for name in skill_evals.__all__:
        assert getattr(skill_evals, name).__name__ == name


def test_pin_edits_files_only_when_write_is_true(repo):
    repo.write_case(expected={"reason": "4.2.1 is not in trains.md."}, prompt="Prepare 4.2.1. See trains.md.")
    expected_path = repo.root / "evals/s/case-1/expected.json"
    assert skill_evals.pin("evals").edits
    assert "$like" not in expected_path.read_text(encoding="utf-8")
    skill_evals.pin("evals", write=True)
    assert "$like" in expected_path.read_text(encoding="utf-8")


def test_load_run_round_trips_json_report(repo):
    repo.write_cases(2)
    run = skill_evals.run("evals", lambda _: json.dumps(SHIP_REPLY))
    report_path = repo.write_file("run.json", skill_evals.report(run, "json"))
    assert skill_evals.load_run(report_path).cases == run.cases
    with pytest.raises(skill_evals.SkillEvalError, match="html"):
        skill_evals.report(run, "htm")
