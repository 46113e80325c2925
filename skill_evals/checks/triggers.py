"""The check of which skill a query triggers. It is observed if the agent can invoke skills, and otherwise simulated."""

import json
import re
from collections.abc import Iterable
from typing import override

import msgspec

from skill_evals.checks.base import Check, CheckContext, CheckRequirements, EvidenceKind
from skill_evals.checks.skill_requests import list_requested_skills, require_no_possible_skill_read
from skill_evals.checks.tool_calls import is_same_skill, normalize_skill_name
from skill_evals.errors import CheckError
from skill_evals.model.results import CheckResult, Status
from skill_evals.model.targets import Target
from skill_evals.text.formatting import find_closest_match, format_value

NO_SKILL = "no skill"
"""The `actual` of a result if no skill was triggered."""
_ANSWER_FORMAT = '{"skill": "NAME"} for the one skill to load, or {"skill": null} if none applies'
_MIN_NAME_SIMILARITY = 0.85


class TriggerCheck(Check, frozen=True, kw_only=True):
    """The query must trigger `skill`, or must not, according to `should_trigger`. None denotes any skill."""

    digest_name = "TriggerCheck"
    skill: str | None
    should_trigger: bool
    distractors: tuple[str, ...] = msgspec.field(name="rivals", default=())

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.SKILLS}), answer_key="skill", answer_keys=("skill",))

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        invoked_skills = self._list_invoked_skills(context)
        matching_skills = [name for name in invoked_skills if self.skill is None or is_same_skill(name, self.skill)]
        # The grader reports the refusal if `has_forbidden_action` is false.
        if not matching_skills and context.evidence.skills is not None and self.has_forbidden_action(context):
            require_no_possible_skill_read(context.evidence.refused_tool_calls, [self.skill] if self.skill else [])
        triggered_skill = (matching_skills or invoked_skills or [NO_SKILL])[0]
        if bool(matching_skills) == self.should_trigger:
            return CheckResult(self.name, Status.PASS, "", actual=triggered_skill)
        if self.should_trigger:
            message = f"{self.skill} should trigger, but {triggered_skill} was selected"
        else:
            message = f"{triggered_skill} should not trigger"
        return CheckResult(self.name, Status.FAIL, message, actual=triggered_skill)

    @override
    def has_forbidden_action(self, context: CheckContext) -> bool:
        # Only a refused request for a skill can prevent a skill from triggering.
        return not (self.should_trigger and list_requested_skills(context.evidence.refused_tool_calls))

    @override
    def describe(self) -> str:
        expectation = "should trigger" if self.should_trigger else "should not trigger"
        return f"{self.skill or 'any skill'} {expectation}"

    def _list_invoked_skills(self, context: CheckContext) -> list[str]:
        """Return the skills that were used or selected. A refused request counts if the skill must not trigger."""
        evidence = context.evidence
        if evidence.skills is None:
            return self._parse_simulated_selection(context)
        skill_names = [skill_use.name for skill_use in evidence.skills]
        if not self.should_trigger:
            skill_names += list_requested_skills(evidence.refused_tool_calls)
        return skill_names

    def _parse_simulated_selection(self, context: CheckContext) -> list[str]:
        """Return the skill that the reply selects, if any. Raise CheckError if the reply has the wrong format."""
        # An echo of the instructions contains both sample answers, and is not an answer.
        if _ANSWER_FORMAT not in context.text:
            match context.answer.value:
                case {"skill": None | "none" | "null"}:
                    return []
                case {"skill": str(name)} if name.strip() not in ("", "NAME"):
                    return [self._resolve_skill_name(name)]
        reply = format_value(context.text.strip())
        raise CheckError(f'the reply is not {{"skill": "NAME"}} or {{"skill": null}}: {reply}')

    def _resolve_skill_name(self, name: str) -> str:
        """Return the available skill that `name` denotes. A misspelling must not count as selecting no skill."""
        available_skills = (*self.distractors, self.skill)
        if name in available_skills:
            return name
        skills_by_key = {_to_comparison_key(skill): skill for skill in available_skills if skill}
        closest_key = find_closest_match(_to_comparison_key(name), skills_by_key, cutoff=_MIN_NAME_SIMILARITY)
        if closest_key:
            return skills_by_key[closest_key]
        raise CheckError(f"the reply selected {format_value(name)}, which is not one of the available skills")


def build_routing_instructions(skills: Iterable[Target]) -> str:
    """Build the prompt that asks a model to select one of `skills`. Its text is part of a cache key.

    It lists only names and descriptions, sorted by name, so that nothing identifies the skill under test.
    """
    catalog = sorted((skill.name, skill.description) for skill in skills if skill.is_model_invocable)
    skill_lines = [
        json.dumps({"name": name, "description": description}, ensure_ascii=False) for name, description in catalog
    ]
    return "\n".join(
        [
            "You decide whether an assistant should load one of its skills for a user's message.",
            f"Do not answer the message. Reply with JSON only: {_ANSWER_FORMAT}.",
            "",
            "The skills:",
            *skill_lines,
            "",
            "The user's message:",
        ]
    )


def _to_comparison_key(skill_name: str) -> str:
    """Convert `skill_name` to its case-folded letters and digits."""
    return re.sub(r"[\W_]", "", normalize_skill_name(skill_name)).casefold()
