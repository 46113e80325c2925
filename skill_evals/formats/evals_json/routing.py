"""Reading of an entry's routing keys, which specify the skills that its prompt must and must not trigger.

An entry that has routing keys and no other check is a trigger case.
"""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.formats.common.checks import read_predicate
from skill_evals.formats.common.keys import (
    BOOLEAN_TRIGGER_KEYS,
    RECOGNIZED_ENTRY_KEYS,
    ROUTING_KEYS,
    TRIGGER_KEYS,
    consume_entry_keys,
    get_key_aliases,
    is_blank_value,
    is_check_key,
    is_metadata_key,
    list_declared_keys,
    to_list,
)
from skill_evals.formats.common.leftovers import LeftoverTracker
from skill_evals.formats.common.suite_file import SuiteFile
from skill_evals.formats.filenames import ROUTING_NAME_PATTERN
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.text.formatting import find_closest_match, format_value
from skill_evals.text.paths import get_parent_path

# These keys are ambiguous. They refer to skills only in a file whose name matches `ROUTING_NAME_PATTERN`.
_AMBIGUOUS_POSITIVE_KEYS = frozenset({"expected", "expect", "polarity", "trigger"})
_AMBIGUOUS_NEGATIVE_KEYS = frozenset({"excluded", "forbidden", "avoid", "not"})

_NEGATIVE_KEYS = get_key_aliases("should not trigger", "forbidden skills") | _AMBIGUOUS_NEGATIVE_KEYS
_ACCEPTABLE_SKILL_KEYS = get_key_aliases("acceptable skills")
_PRIMARY_ROUTING_KEYS = TRIGGER_KEYS | get_key_aliases("expected skill")

_TRUE_FLAG_PATTERN = re.compile(r"true|yes|positive|(?:should[-_ ])?(?:trigger|activate|fire)(?:e?d)?", re.I)
_FALSE_FLAG_PATTERN = re.compile(
    r"false|no|negative|(?:should[-_ ])?(?:no|not|non)[-_ ]?(?:trigger|activate|fire)(?:e?d)?", re.I
)
_SKILL_NAME_PATTERN = re.compile(r"[\w:-]+")


class DeclaredSkillName(Struct, frozen=True):
    """The name of a skill, and the key of the entry that declares it."""

    key: str
    name: str


class SkillRouting(Struct, frozen=True):
    """The routing keys of an entry and their parsed values."""

    declared_keys: list[str]
    trigger_flags: set[bool] = set()
    """The declared values of whether the skill under test should trigger. Two values are a contradiction."""
    expected_skills: list[DeclaredSkillName] = []
    acceptable_skills: list[DeclaredSkillName] = []
    """The skills that are accepted instead of an expected skill."""
    forbidden_skills: list[DeclaredSkillName] = []

    @property
    def needs_full_episode(self) -> bool:
        """Whether a trigger call is insufficient, because it ends at the first skill use and tests only one skill."""
        return len(self.expected_skills) > 1 or bool(self.acceptable_skills)

    @property
    def is_trigger_expected(self) -> bool:
        if self.trigger_flags:
            return any(self.trigger_flags)
        return bool(self.expected_skills)


def read_skill_routing(suite_file: SuiteFile, entry: dict[str, Any]) -> SkillRouting:
    """Return the routing that `entry` declares. A value that is both a flag and a skill's name counts as the name."""
    routing = SkillRouting(find_routing_keys(suite_file.document, entry))
    for key in routing.declared_keys:
        value = entry[key]
        if _is_flag(value) and not (isinstance(value, str) and suite_file.has_skill(value)):
            is_true = bool(_TRUE_FLAG_PATTERN.fullmatch(str(value)))
            routing.trigger_flags.add(not is_true if key in _NEGATIVE_KEYS else is_true)
            continue
        names = [DeclaredSkillName(key, str(name)) for name in to_list(value) if not _is_null_name(suite_file, name)]
        if key in _NEGATIVE_KEYS:
            routing.forbidden_skills.extend(names)
        elif key in _ACCEPTABLE_SKILL_KEYS:
            routing.acceptable_skills.extend(names)
        else:
            routing.expected_skills.extend(names)
    return routing


def find_routing_keys(document: Document, entry: dict[str, Any]) -> list[str]:
    """Return the keys of `entry` that refer to skills. Ambiguous keys are interpreted by the name of `document`."""
    explicit_keys = [key for key, value in entry.items() if _is_explicit_routing_key(key, value)]
    if not ROUTING_NAME_PATTERN.search(document.project.get_basename(document.file)):
        if explicit_keys and isinstance(entry.get("expected"), bool):
            return [*explicit_keys, "expected"]
        return explicit_keys
    ambiguous_keys = [key for key, value in entry.items() if _is_ambiguous_routing_key(key, value)]
    if not _PRIMARY_ROUTING_KEYS.isdisjoint(explicit_keys):
        ambiguous_keys = [
            key for key in ambiguous_keys if key in _AMBIGUOUS_NEGATIVE_KEYS or isinstance(entry[key], bool)
        ]
    if explicit_keys or ambiguous_keys:
        return explicit_keys + ambiguous_keys
    if any(map(is_check_key, entry)):
        return []
    return list_declared_keys(entry, "skill")


def is_trigger_case(routing: SkillRouting, other_members: dict[str, Any], has_output_checks: bool) -> bool:
    """Return whether an entry with `routing` and the non-routing `other_members` is a trigger case.

    If the entry also has other checks, `expected_skill` is not a trigger case but one more check on the same reply.
    """
    if not routing.declared_keys or routing.needs_full_episode:
        return False
    has_trigger_key = not TRIGGER_KEYS.isdisjoint(routing.declared_keys)
    has_only_ambiguous_keys = ROUTING_KEYS.isdisjoint(routing.declared_keys)
    if routing.trigger_flags or has_trigger_key or has_only_ambiguous_keys:
        return True
    return not has_output_checks and not any(value and is_check_key(key) for key, value in other_members.items())


def populate_trigger_case(
    suite_file: SuiteFile, routing: SkillRouting, other_members: dict[str, Any], case: Case
) -> Case:
    """Return `case` with the trigger checks, target and distractors of `routing`.

    `other_members` are the non-routing members of the entry, which are only validated.
    """
    document, key_path = suite_file.document, case.origin.key_path
    tracker = LeftoverTracker()
    consume_entry_keys(tracker, document, key_path, other_members, RECOGNIZED_ENTRY_KEYS)
    case = tracker.attach_unapplied_settings(case)
    if case.scenario.turns:
        message = f"a trigger case must have 1 turn, not {len(case.scenario.turns) + 1}"
        raise document.create_error("schema", key_path, message, "Use the check skill_used instead")
    expected_skills, forbidden_skills = _resolve_routing(suite_file, routing, case)
    if expected_skills or forbidden_skills:
        return _add_trigger_checks(suite_file, case, expected_skills, forbidden_skills)
    skills = _list_project_skills(suite_file, key_path)
    names = tuple(skill.name for skill in skills)
    check = TriggerCheck(name="trigger", origin=case.origin, skill=None, should_trigger=False, distractors=names)
    return replace(case, checks=(check,), targets=(), distractors=skills)


def warn_ungraded_keys(document: Document, key_path: KeyPath, other_members: dict[str, Any]) -> None:
    """Warn about each check key in the `other_members` of a trigger case that has no accompanying output case."""
    for key, value in other_members.items():
        if is_check_key(key) and not is_metadata_key(key) and not is_blank_value(value):
            message = f"{format_value(key)} is not graded: a trigger case checks only which skill the query triggers"
            document.report_problem("unknown-key", (*key_path, key), message, 'Move it under "assertions"')


def apply_skill_routing(suite_file: SuiteFile, routing: SkillRouting, case: Case) -> tuple[Case, list[Check]]:
    """Return the output `case` with the skills of `routing` installed, and the `skill_used` checks for them."""
    key_path = case.origin.key_path
    expected_skills, forbidden_skills = _resolve_routing(suite_file, routing, case)
    acceptable_skills = _resolve_available_skills(suite_file, key_path, routing.acceptable_skills)
    acceptable_names = [skill.name for skill in acceptable_skills]
    if not expected_skills and not forbidden_skills and not case.targets:
        other_skills = [
            skill for skill in _list_project_skills(suite_file, key_path) if skill.name not in acceptable_names
        ]
        forbidden_skills = [suite_file.target_loader.load_target(skill.path) for skill in other_skills]
    check_key_path = (*key_path, routing.declared_keys[0])
    specs = _build_skill_used_specs(expected_skills, acceptable_names, forbidden_skills)
    checks: list[Check] = [
        read_predicate(suite_file.document, check_key_path, "expected_skill", spec) for spec in specs
    ]
    targets = case.targets or tuple(expected_skills or forbidden_skills)
    referenced_skills = (*expected_skills, *acceptable_skills, *forbidden_skills)
    distractors_by_name = {skill.name: skill for skill in referenced_skills if skill not in targets}
    return replace(case, targets=targets, distractors=tuple(distractors_by_name.values())), checks


def _build_skill_used_specs(
    expected_skills: list[Target], acceptable_names: list[str], forbidden_skills: list[Target]
) -> list[dict[str, Any]]:
    specs: list[dict[str, Any]] = []
    for skill in expected_skills:
        if acceptable_names:
            specs.append({"type": "skill_used", "any_of": [skill.name, *acceptable_names]})
        else:
            specs.append({"type": "skill_used", "name": skill.name})
    specs.extend({"type": "skill_used", "name": skill.name, "negate": True} for skill in forbidden_skills)
    return specs


def _resolve_routing(suite_file: SuiteFile, routing: SkillRouting, case: Case) -> tuple[list[Target], list[Target]]:
    """Return the skills that must trigger and those that must not. If both are empty, no skill may trigger."""
    key_path = case.origin.key_path
    if len(routing.trigger_flags) > 1:
        message = "declares both that the skill should trigger and that it should not"
        raise suite_file.document.create_error("schema", key_path, message)
    if routing.trigger_flags == {False} and case.targets:
        # The case tests that its own skill does not trigger, so the skill that would be suitable need not exist.
        expected_skills = _resolve_available_skills(suite_file, key_path, routing.expected_skills)
    else:
        expected_skills = _resolve_required_skills(suite_file, key_path, routing.expected_skills)
    if not routing.trigger_flags and _NEGATIVE_KEYS.issuperset(routing.declared_keys):
        # The case checks nothing but the forbidden skills, so each of them must exist.
        return [], _resolve_required_skills(suite_file, key_path, routing.forbidden_skills)
    forbidden_skills = _resolve_available_skills(suite_file, key_path, routing.forbidden_skills)
    if routing.is_trigger_expected:
        return expected_skills or list(case.targets[:1]) or [suite_file.required_target], forbidden_skills
    if routing.trigger_flags:
        # The target of the case must not trigger. If it has none, the flag refers to the skills that it names.
        tested_skills = case.targets[:1] or expected_skills or forbidden_skills or [suite_file.required_target]
    elif case.targets:
        tested_skills = case.targets
    else:
        return [], []
    other_forbidden_skills = [skill for skill in forbidden_skills if skill not in tested_skills]
    forbidden_skills = [*tested_skills, *other_forbidden_skills]
    return [skill for skill in expected_skills if skill not in forbidden_skills], forbidden_skills


def _resolve_required_skills(
    suite_file: SuiteFile, key_path: KeyPath, declarations: list[DeclaredSkillName]
) -> list[Target]:
    return [suite_file.resolve_skill(declaration.name, (*key_path, declaration.key)) for declaration in declarations]


def _resolve_available_skills(
    suite_file: SuiteFile, key_path: KeyPath, declarations: list[DeclaredSkillName]
) -> list[Target]:
    """Return the skills of `declarations` that the project has. Raise InputError for a probable misspelling.

    A skill from another project cannot trigger here, so it is skipped with a warning.
    """
    skills = []
    for declaration in declarations:
        name, name_key_path = declaration.name, (*key_path, declaration.key)
        if suite_file.has_skill(name) or _has_similar_skill(suite_file, name):
            skills.append(suite_file.resolve_skill(name, name_key_path))
        else:
            message = f"the project has no skill {format_value(name)}, so it is not available to the agent"
            fix = "Remove it, or pass a wider --root"
            suite_file.document.report_problem("unknown-key", name_key_path, message, fix)
    return skills


def _has_similar_skill(suite_file: SuiteFile, name: str) -> bool:
    skill_names = [skill.name for skill in suite_file.target_loader.all_skills]
    return bool(find_closest_match(name, skill_names, 0.8))


def _list_project_skills(suite_file: SuiteFile, key_path: KeyPath) -> tuple[Target, ...]:
    """Return one skill of the project for each skill name. Raise InputError if there is none."""
    skills_by_name = {skill.name: skill for skill in suite_file.target_loader.all_skills}
    if not skills_by_name:
        message = "the project has no skills, so this query cannot trigger any"
        raise suite_file.document.create_error("no-target", key_path, message)
    return tuple(skills_by_name.values())


def _add_trigger_checks(
    suite_file: SuiteFile, case: Case, expected_skills: list[Target], forbidden_skills: list[Target]
) -> Case:
    """Return `case` with a trigger check for each skill. The first skill is the target and the rest are distractors."""
    checked_skills = [*expected_skills, *forbidden_skills]
    target = checked_skills[0]
    if target.kind != "skill":
        message = f"only a skill can be triggered, and {target.path} is not a skill"
        raise suite_file.document.create_error("no-target", (), message)
    available_skills = (*_list_sibling_skills(suite_file, target), *case.targets, *checked_skills)
    skills_by_name = {skill.name: skill for skill in available_skills}
    checks = []
    for index, skill in enumerate(checked_skills):
        check = TriggerCheck(
            name=f"trigger {skill.name}" if index else "trigger",
            origin=case.origin,
            skill=skill.name,
            should_trigger=index < len(expected_skills),
            distractors=tuple(name for name in skills_by_name if name != skill.name),
        )
        checks.append(check)
    del skills_by_name[target.name]
    distractors = tuple(skill for skill in skills_by_name.values() if skill.kind == "skill")
    return replace(case, checks=tuple(checks), targets=(target,), distractors=distractors, skill=target.name)


def _list_sibling_skills(suite_file: SuiteFile, skill: Target) -> Sequence[Target]:
    """Return the skills in the parent directory of `skill`, or none if that directory is outside the project."""
    if not skill.path or not suite_file.document.project.contains_path(skill.path):
        return ()
    return suite_file.target_loader.list_child_skills(get_parent_path(skill.path))


def _is_explicit_routing_key(key: str, value: Any) -> bool:
    return key in ROUTING_KEYS and (key not in BOOLEAN_TRIGGER_KEYS or _is_flag(value))


def _is_ambiguous_routing_key(key: str, value: Any) -> bool:
    if key in _AMBIGUOUS_POSITIVE_KEYS:
        return _is_flag(value) or _is_skill_name_list(value)
    return key in _AMBIGUOUS_NEGATIVE_KEYS and _is_skill_name_list(value)


def _is_skill_name_list(value: Any) -> bool:
    """Return whether `value` is None, a string with the syntax of a skill name, or a list of such strings."""
    if value is None:
        return True
    return all(isinstance(name, str) and _SKILL_NAME_PATTERN.fullmatch(name) for name in to_list(value))


def _is_flag(value: Any) -> bool:
    """Return whether `value` is a boolean or a string that means one, such as "yes" or "no_trigger"."""
    if not isinstance(value, bool | str):
        return False
    return bool(_TRUE_FLAG_PATTERN.fullmatch(str(value)) or _FALSE_FLAG_PATTERN.fullmatch(str(value)))


def _is_null_name(suite_file: SuiteFile, name: Any) -> bool:
    """Return whether `name` means "no skill": it is empty, or it is "none" or "null" and no skill has that name."""
    if isinstance(name, str) and name.lower() in ("none", "null"):
        return not suite_file.has_skill(name)
    return not name
