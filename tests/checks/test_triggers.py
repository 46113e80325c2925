"""Observed and simulated triggering of skills."""

import pytest
from graded import grade_reply

from skill_evals.checks.triggers import TriggerCheck, build_routing_instructions
from skill_evals.model.evidence import SkillUse
from skill_evals.model.targets import Target


@pytest.mark.parametrize(
    ("selected_name", "expected_status"),
    [("pdf_tools", "FAIL"), ("PDF Tools", "FAIL"), ("pdf-tool", "FAIL"), ("/pdf-tool-2", "PASS"), ("pdf", "ERROR")],
)
def test_trigger_check_does_not_treat_misspelled_name_as_no_skill(selected_name, expected_status):
    check = TriggerCheck(skill="pdf-tools", should_trigger=False, distractors=("pdf-tool-2",))
    assert grade_reply(check, {"skill": selected_name}).status == expected_status


def test_trigger_check_needs_no_reply_when_skill_use_was_observed():
    checks = [TriggerCheck(skill="a", should_trigger=True), TriggerCheck(skill="b", should_trigger=False)]
    assert grade_reply(checks, "", skills=(SkillUse("a"),)).status == "PASS"


def test_routing_instructions_omit_skill_when_model_cannot_invoke_it():
    skill = Target("skill", "knots", "", "", "", "", is_model_invocable=False)
    assert "knots" not in build_routing_instructions([skill])
