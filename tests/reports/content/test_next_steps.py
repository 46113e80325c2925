"""The suggestions that follow the summary of a run."""

import json

import pytest
from reports.records import ACTION_CAPTURE, make_case_result, make_findings, make_trial_result
from reports.rendering import render_terminal_text

from skill_evals import api
from skill_evals.analysis.findings import analyse
from skill_evals.model.episodes import Capture

NO_TOOL_CALLS_CAPTURE = Capture(text="a", has_all_tool_calls=True)


def test_pin_suggestion_ranks_fields_by_manual_case_count(repo):
    for index, rationale in enumerate(["Thus", "So", "So"]):
        repo.write_case(f"case-{index}", {"reason": "It is safe", "items": [{"rationale": rationale}] * 2})
    reply = json.dumps({"reason": "No risk", "items": [{"rationale": "Thus"}] * 2})
    run = api.run(".", lambda prompt: reply)
    output = render_terminal_text(analyse(run))
    assert "reason (3), items[].rationale (2). To check it with no judge, run: skill-eval pin" in output


@pytest.mark.parametrize(
    ("captures", "options", "is_suggested"),
    [
        ([NO_TOOL_CALLS_CAPTURE], {}, True),
        ([NO_TOOL_CALLS_CAPTURE], {"no_tools": True}, False),
        ([Capture(text="a")], {}, False),
        ([NO_TOOL_CALLS_CAPTURE, ACTION_CAPTURE], {}, False),
        ([Capture(error="timed out", has_all_tool_calls=True)], {}, False),
    ],
)
def test_no_tools_is_suggested_only_when_no_call_used_tool(captures, options, is_suggested):
    trials = [make_trial_result(capture=capture) for capture in captures]
    cases = [make_case_result(f"c{index}", trial) for index, trial in enumerate(trials)]
    output = render_terminal_text(make_findings(*cases, options=options))
    assert ("--no-tools" in output) == is_suggested


def test_no_tools_is_not_suggested_when_every_case_keeps_its_tools():
    case = make_case_result("c", make_trial_result(capture=NO_TOOL_CALLS_CAPTURE))
    assert "--no-tools" not in render_terminal_text(make_findings(case, always_allows_tools=True))
