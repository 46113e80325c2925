"""No agent is called for a case that can only be an ERROR."""

import pytest

import skill_evals

SKILL_CHECK = {"type": "skill_used", "name": "deploy"}


@pytest.mark.parametrize(
    ("checks", "expected_status", "expected_call_count"),
    [
        ([SKILL_CHECK], "ERROR", 0),
        ([{"type": "tool_called", "name": "shell", "negate": True}], "ERROR", 0),
        ([{"type": "budget", "tokens": 10}], "ERROR", 0),
        ([{"type": "file_exists", "path": "a.txt"}], "ERROR", 0),
        ([{"type": "budget", "seconds": 1e-9, "tokens": 10}, {"type": "contains", "substring": "other"}], "FAIL", 1),
        ([SKILL_CHECK, {"type": "contains", "substring": "other"}], "FAIL", 1),
        ([SKILL_CHECK, {"type": "judge", "rubric": "It is polite."}], "ERROR", 0),
    ],
)
def test_run_calls_agent_only_when_reply_can_change_status(repo, checks, expected_status, expected_call_count):
    assertions = {f"check_{index}": check for index, check in enumerate(checks)}
    repo.write_file("evals/cases.yaml", {"cases": [{"name": "a", "prompt": "Go.", "assertions": assertions}]})
    assert skill_evals.load_cases("evals")[0].fault is None
    run = skill_evals.run("evals", lambda _: "Done.")
    assert (run.cases[0].status, run.spend.agent_calls) == (expected_status, expected_call_count)
