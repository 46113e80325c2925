"""The predicates `tool_called`, `skill_used` and `budget`."""

import pytest
from graded import grade_reply, make_predicate, make_shell_call

from skill_evals.model.evidence import SkillUse, ToolCall

TOOL_CALLS = (
    ToolCall("Read", '{"file_path": "a.py"}', "read"),
    ToolCall("Edit", '{"file_path": "a.py", "new_string": "say \\"hi\\""}', "write"),
    ToolCall("Bash", '{"command": "true", "description": "Skip pytest"}'),
    ToolCall("tracker/get_issue", '{"number": 12}', "mcp"),
)


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [
        ({"name": "write", "pattern": 'say "hi"'}, "PASS"),
        ({"name": "Write"}, "FAIL"),
        ({"name": "write_file"}, "PASS"),
        ({"name": "command_execution", "pattern": "^true$"}, "PASS"),
        ({"name": "bash", "pattern": "pytest"}, "FAIL"),
        ({"name": "web", "negate": True}, "PASS"),
        ({"name": "mcp__tracker__get_issue", "pattern": '"number": 12', "max": 1}, "PASS"),
        ({"name": "read", "min": 2}, "FAIL"),
        ({"in_order": ["read", {"name": "Edit", "pattern": "a.py"}, "shell"]}, "PASS"),
        ({"in_order": ["shell", "read"]}, "FAIL"),
        ({"name": "Bsh", "negate": True}, "ERROR"),
        ({"name": "tracker/close_isue", "negate": True}, "ERROR"),
    ],
)
def test_tool_called_matches_recorded_calls(operands, expected_status):
    check = make_predicate("tool_called", **operands)
    assert grade_reply(check, steps=TOOL_CALLS, has_all_tool_calls=True).status == expected_status


@pytest.mark.parametrize(
    ("name", "evidence", "expected_status"),
    [
        ("Bash", {"has_all_tool_calls": True, "steps": (make_shell_call("ls", name="command_execution"),)}, "FAIL"),
        ("Read", {"has_all_tool_calls": True, "steps": (make_shell_call("cat a", name="command_execution"),)}, "ERROR"),
        ("WebFetch", {"has_all_tool_calls": True, "available_tools": ("Read",)}, "ERROR"),
        ("Agent", {"has_all_tool_calls": True, "available_tools": ("Agent",)}, "PASS"),
        ("tracker/close", {"faked_tools": ("tracker/close",)}, "PASS"),
        ("shell", {"faked_tools": ("tracker/close",)}, "ERROR"),
    ],
)
def test_negated_tool_called_requires_observable_tool(name, evidence, expected_status):
    check = make_predicate("tool_called", name=name, negate=True)
    assert grade_reply(check, **evidence).status == expected_status


def test_tool_called_can_match_but_not_exclude_truncated_call():
    evidence = {"steps": (make_shell_call("make && ...", is_truncated=True),), "has_all_tool_calls": True}
    negated_check = make_predicate("tool_called", name="shell", pattern="rm", negate=True)
    assert grade_reply(negated_check, **evidence).status == "ERROR"
    assert grade_reply(make_predicate("tool_called", name="shell", pattern="make"), **evidence).status == "PASS"


@pytest.mark.parametrize("pattern", ['"number":12', '"number": 12'])
@pytest.mark.parametrize("tool_input", ['{"number":12}', '{"number": 12}'])
def test_tool_called_pattern_ignores_json_spacing(pattern, tool_input):
    check = make_predicate("tool_called", name="tracker/get", pattern=pattern)
    steps = (ToolCall("tracker/get", tool_input, "mcp", "ok"),)
    assert grade_reply(check, steps=steps, has_all_tool_calls=True).status == "PASS"


@pytest.mark.parametrize(("name", "expected_status"), [("deploy", "PASS"), ("other", "FAIL")])
def test_skill_used_matches_name_without_plugin_prefix(name, expected_status):
    check = make_predicate("skill_used", name=name)
    assert grade_reply(check, skills=(SkillUse("plugin:deploy"),)).status == expected_status


@pytest.mark.parametrize(("negate", "expected_status"), [(False, "ERROR"), (True, "FAIL")])
def test_skill_used_does_not_pass_when_skill_was_refused(negate, expected_status):
    check = make_predicate("skill_used", name="deploy", negate=negate)
    steps = (ToolCall("Skill", '{"skill": "deploy"}', "skill", "refused"),)
    assert grade_reply(check, skills=(), steps=steps).status == expected_status


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [({"tool_calls": 4}, "PASS"), ({"tool_calls": 3}, "FAIL"), ({"seconds": 2}, "FAIL"), ({"tokens": 9}, "ERROR")],
)
def test_budget_compares_recorded_usage_with_limits(operands, expected_status):
    check = make_predicate("budget", **operands)
    assert grade_reply(check, steps=TOOL_CALLS, has_all_tool_calls=True, duration_seconds=2.5).status == expected_status
