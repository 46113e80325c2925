"""The steps of assembling a case that all external formats share: its scenario, skills and checks."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.predicates.tools import SkillUsedCheck
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.scenarios import build_scenario, read_scenario_values
from skill_evals.formats.common.specs import ScenarioSpec
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import Scenario
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.text.formatting import format_value


def build_validated_scenario(document: Document, key_path: KeyPath, **members: Any) -> Scenario:
    """Build a scenario from `members`, which have the keys of a scenario.yaml and are validated by its rules."""
    non_empty_members = {key: value for key, value in members.items() if value}
    spec = document.convert_value(non_empty_members, key_path, ScenarioSpec)
    return build_scenario(read_scenario_values(document, key_path, spec))


def load_skills_from_path(load_context: LoadContext, path: str) -> list[Target]:
    """Load the skill at `path`, or the skills in it if it is a directory of skills."""
    target_loader = load_context.target_loader
    if target_loader.is_skill_directory(path) or load_context.project.is_file(path):
        return [target_loader.load_target(path)]
    return [target_loader.load_target(directory) for directory in target_loader.list_skill_directories(path)]


def attach_checks_and_skills(case: Case, checks: Iterable[Check], skills: Iterable[Target]) -> Case:
    """Return `case` with `checks`, and with all of `skills` installed.

    The skills that a check expects to be used are the targets (the skills under test). The rest are distractors,
    installed so that the agent has a choice. If the checks expect none of `skills`, all of them are targets.
    """
    named_checks = _deduplicate_check_names(checks)
    expected_names: set[str] = set()
    for check in named_checks:
        if isinstance(check, SkillUsedCheck) and not check.negate:
            expected_names.update(check.skill_names)

    skills_by_name = {skill.name: skill for skill in skills}
    targets = []
    distractors = []
    for skill in skills_by_name.values():
        if skill.name in expected_names:
            targets.append(skill)
        else:
            distractors.append(skill)
    if not targets:
        targets, distractors = distractors, []
    skill_name = targets[0].name if targets else ""
    return replace(
        case,
        checks=named_checks,
        targets=tuple(targets),
        distractors=tuple(distractors),
        skill=skill_name,
        is_from_other_tool=True,
    )


def create_unmocked_server_error(document: Document, key_path: KeyPath, server_name: str) -> InputError:
    """Return the error for a case that uses the MCP server `server_name` without mocking it."""
    message = f"requires the real MCP server {format_value(server_name)}, but real servers are never started"
    return document.create_error("schema", key_path, message, "Mock the tools that the case uses")


def create_exposed_graders_error(document: Document, key_path: KeyPath, declared_path: str) -> InputError:
    """Return the error for the input `declared_path`, which contains the graders (the other tool's checks)."""
    message = f"{format_value(declared_path)} would expose the graders to the agent"
    return document.create_error("schema", key_path, message)


def _deduplicate_check_names(checks: Iterable[Check]) -> tuple[Check, ...]:
    """Return `checks` with a number appended to each repeated name.

    Names repeat because a grader can produce several checks, and because grader names are optional.
    """
    name_counts: Counter[str] = Counter()
    named_checks = []
    for check in checks:
        name_counts[check.name] += 1
        occurrence = name_counts[check.name]
        if occurrence == 1:
            named_checks.append(check)
        else:
            named_checks.append(replace(check, name=f"{check.name} #{occurrence}"))
    return tuple(named_checks)
