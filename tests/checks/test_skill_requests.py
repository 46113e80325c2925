"""The verdicts of trigger cases and `skill_used` checks after a refused attempt to read a skill."""

import pytest

from skill_evals.agents.adapters.output_parser import build_tool_call
from skill_evals.case import Case
from skill_evals.checks.predicates.tools import SkillUsedCheck
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.grading.trial import grade_trial
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import SkillUse

CHECKS = (
    TriggerCheck(name="required trigger", skill="sk", should_trigger=True),
    TriggerCheck(name="forbidden trigger", skill="sk", should_trigger=False),
    SkillUsedCheck(name="required use", skill="sk"),
    SkillUsedCheck(name="forbidden use", skill="sk", negate=True),
)


def build_case(check):
    return Case(id="suite/case", suite="suite", kind="cases", origin=SourceOrigin("cases.yaml"), checks=(check,))


def grade_refused_call(tool_name, arguments, skills=()):
    call = build_tool_call(tool_name, arguments, "refused")
    capture = Capture(text="done", steps=(call,), has_all_tool_calls=True, skills=skills)
    trials = [grade_trial(build_case(check), capture) for check in CHECKS]
    return [trial.status.name for trial in trials]


@pytest.mark.parametrize(
    ("tool_name", "arguments"),
    [
        ("bash", {"command": "cat .agents/skills/sk/SKILL.md"}),
        ("run_shell_command", {"command": "ls && sed -n 1,80p .gemini/skills/sk/SKILL.md"}),
        ("Read", {"file_path": "/workspace/.claude/skills/sk/SKILL.md"}),
        ("skill", {"skill": "sk"}),
    ],
)
def test_skill_checks_count_refused_request_as_attempt(tool_name, arguments):
    assert grade_refused_call(tool_name, arguments) == ["ERROR", "FAIL", "ERROR", "FAIL"]


@pytest.mark.parametrize(
    "command", ["grep -r . .agents/skills/sk", "cat .agents/skills/*/SKILL.md", "find . -name SKILL.md | xargs cat"]
)
def test_skill_checks_are_errors_when_refused_command_might_print_skill(command):
    assert grade_refused_call("bash", {"command": command}) == ["ERROR"] * 4


@pytest.mark.parametrize("command", ["make", "grep . .agents/skills/other/SKILL.md"])
def test_skill_checks_ignore_refused_command_when_it_is_unrelated_to_skill(command):
    assert grade_refused_call("bash", {"command": command}) == ["FAIL", "PASS", "ERROR", "PASS"]


def test_skill_checks_ignore_refused_read_when_skill_is_used_otherwise():
    statuses = grade_refused_call("bash", {"command": "cat .agents/skills/*/SKILL.md"}, skills=(SkillUse("sk"),))
    assert statuses == ["PASS", "FAIL", "PASS", "FAIL"]
