"""Rules and statistics for what no case tests: skills, sections and trigger outcomes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import msgspec
from msgspec import Struct

from skill_evals.case import Case
from skill_evals.checks.predicates.tools import SkillUsedCheck
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.errors import InputError
from skill_evals.formats.loader import load_project_cases
from skill_evals.lint.context import LintContext
from skill_evals.model.diagnostics import Problem
from skill_evals.project.files import SKILL_FILENAME, Project
from skill_evals.text import markdown
from skill_evals.text.paths import join_path


class SectionCoverage(Struct, frozen=True):
    """How many sections of one instruction file are sent to the agent by at least one case."""

    file: str
    section_count: int = msgspec.field(name="sections")
    sent_count: int = msgspec.field(name="sent")
    unsent_headings: list[str] = msgspec.field(name="unsent")


def find_cases_without_checks(context: LintContext) -> Iterator[Problem]:
    """Report the cases that have no checks."""
    for case in context.valid_cases:
        if not case.checks:
            message = "the case has no checks, so it stays MANUAL"
            yield context.create_warning("no-checks", case, message, "Add a check")


def find_skills_without_evals(context: LintContext) -> Iterator[Problem]:
    """Report the selected skills that no case in the project tests."""
    untested_directories = context.selected_skill_directories - context.tested_skill_directories
    cases = context.all_cases
    # The cases of a skill may be outside the selected paths.
    if untested_directories and not context.is_path_selected(""):
        cases = load_project_cases(Project(context.project.root), [""])
        untested_directories -= context.collect_skill_directories(cases)

    possible_skill_names = _collect_possible_skill_names(cases)
    invalid_file_texts = _read_invalid_files(context.project, cases)
    for directory in sorted(untested_directories):
        if context.project.get_basename(directory) in possible_skill_names:
            continue
        if any(directory in text for text in invalid_file_texts):
            continue
        skill_file = join_path(directory, SKILL_FILENAME)
        fix = "Create a suite with `skill-eval init`"
        yield Problem("no-evals", skill_file, 1, "no case tests this skill", fix, "warning")


def find_one_sided_triggers(context: LintContext) -> Iterator[Problem]:
    """Report the skills that have trigger cases, if all cases expect the same outcome of the skill's selection."""
    # A query that must trigger no skill is a negative case for every skill in its suite.
    routing_suites = {case.suite for case in context.all_cases if case.trigger and not case.targets}
    resolve_links = cache(context.project.resolve_links)
    outcomes_by_skill: dict[str, set[bool]] = {}
    first_trigger_cases: dict[str, Case] = {}
    for case in context.valid_cases:
        skill_paths = {skill.name: skill.path for skill in (*case.distractors, *case.targets)}
        for skill_name, should_trigger in _iter_trigger_expectations(case):
            if skill_name not in skill_paths:
                continue
            skill_path = resolve_links(skill_paths[skill_name])
            outcomes_by_skill.setdefault(skill_path, set()).add(should_trigger)
            if case.trigger and case.suite not in routing_suites:
                first_trigger_cases.setdefault(skill_path, case)

    for skill_path, case in first_trigger_cases.items():
        if len(outcomes_by_skill[skill_path]) == 1:
            should_trigger = outcomes_by_skill[skill_path].pop()
            frequency = "always" if should_trigger else "never"
            message = f"a skill that {frequency} triggers would pass every query"
            fix = "Add queries that expect the opposite outcome"
            yield context.create_warning("one-sided-triggers", case, message, fix)


def find_untriggerable_skills(context: LintContext) -> Iterator[Problem]:
    """Report the trigger cases of skills that the model is not allowed to invoke."""
    for case in context.valid_cases:
        if case.trigger and case.targets and not case.targets[0].is_model_invocable:
            message = f"{case.targets[0].name} sets disable-model-invocation, so no query can trigger it"
            fix = "Remove that key, or remove the skill's trigger cases"
            yield context.create_warning("never-triggers", case, message, fix)


def compute_section_coverage(context: LintContext) -> list[SectionCoverage]:
    """Return the coverage of each file from which a case of `context` sends an excerpt, sorted by path."""
    sent_ranges_by_file: dict[str, set[range]] = {}
    fully_sent_files: set[str] = set()
    resolve_links = cache(context.project.resolve_links)
    for case in context.all_cases:
        for excerpt in case.excerpts:
            sent_ranges_by_file.setdefault(resolve_links(excerpt.file), set()).add(excerpt.line_range)
        if not case.trigger:
            fully_sent_files.update(resolve_links(target.file) for target in case.targets)

    coverage = []
    for file, sent_ranges in sorted(sent_ranges_by_file.items()):
        sections = markdown.list_nonempty_sections(context.targets.read_text(file))
        if not sections or file.endswith("system-prompt.md"):
            continue
        unsent_headings = [] if file in fully_sent_files else _list_unsent_headings(sections, sent_ranges)
        sent_count = len(sections) - len(unsent_headings)
        coverage.append(SectionCoverage(file, len(sections), sent_count, unsent_headings))
    return coverage


def _iter_trigger_expectations(case: Case) -> Iterator[tuple[str, bool]]:
    """Yield the name of each skill whose selection `case` checks, and whether it must be selected."""
    for check in case.checks:
        if isinstance(check, TriggerCheck) and check.skill:
            yield check.skill, check.should_trigger
        elif isinstance(check, SkillUsedCheck):
            for skill_name in check.skill_names:
                yield skill_name, not check.negate


def _collect_possible_skill_names(cases: Sequence[Case]) -> set[str]:
    """Return the names of the skills that `cases` may test without a resolved reference to them.

    Only the name links a suite to its skill if the suite has a load error or its own copy of the instructions.
    """
    names: set[str] = set()
    for case in cases:
        if case.fault or not case.skill:
            names.update(case.suite.split("/"))
        if case.fault:
            names.add(case.skill)
    return names


def _read_invalid_files(project: Project, cases: Sequence[Case]) -> list[str]:
    """Return the text of each readable file in which one of `cases` has a load error."""
    invalid_files = {case.fault.file for case in cases if case.fault}
    texts = []
    for file in invalid_files:
        with suppress(InputError):
            texts.append(project.read_text(file))
    return texts


def _list_unsent_headings(sections: list[markdown.MarkdownSection], sent_ranges: set[range]) -> list[str]:
    headings = []
    for section in sections:
        if not any(section.line_range.start in sent_range for sent_range in sent_ranges):
            headings.append(section.heading)
    return headings
