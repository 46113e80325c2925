"""Loading of all cases below a set of paths, in any format."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.predicates.tools import SkillUsedCheck
from skill_evals.checks.tool_calls import is_same_skill
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.checks import bind_case_checks
from skill_evals.formats.discovery import (
    DiscoveredCaseDirectory,
    DiscoveredFile,
    DiscoveredSource,
    discover_case_sources,
    is_instruction_file,
)
from skill_evals.formats.protected_paths import create_target_loader, is_claimed_by_format, is_protected_path
from skill_evals.formats.registry import find_claim, find_explicit_claim
from skill_evals.formats.unsupported_suites import (
    NOT_LOADED_RULE,
    get_unsupported_suite_reason,
    is_unsupported_suite_candidate,
)
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.model.targets import Target
from skill_evals.project.exclusions import find_excluded_directories
from skill_evals.project.files import Project
from skill_evals.project.targets import TargetLoader
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors

_UNSUPPORTED_FORMAT_FIX = "Write its cases as cases.yaml or evals.json"


def load_project_cases(project: Project, paths: Iterable[str], target: Target | None = None) -> list[Case]:
    """Return the cases at or below the project paths `paths`, without duplicates.

    A SKILL.md or a rules file in `paths` selects the cases that send it. `target` is used for suite files that have no
    skill of their own. An invalid case is returned with its `fault` set. Raise UsageError if a plugin is broken.
    """
    context = LoadContext(
        project,
        create_target_loader(project),
        target,
        is_claimed_by_format=partial(is_claimed_by_format, project),
        is_protected_path=partial(is_protected_path, project),
    )
    cases_by_key: dict[tuple[str, str], Case] = {}
    with _suspend_garbage_collection():
        for path in paths:
            if is_instruction_file(project, path):
                cases = _select_cases_for_instructions(_load_path(context, ""), path)
            else:
                cases = _load_path(context, path)
            for case in cases:
                cases_by_key.setdefault((case.origin.file, case.id), case)
    return list(cases_by_key.values())


def attach_full_skills(project: Project, cases: Iterable[Case]) -> list[Case]:
    """Return `cases` for `--deliver install`: one that sends a skill's text gets the skill, with all of its files."""
    target_loader = create_target_loader(project)
    return [_attach_full_skill(target_loader, case) for case in cases]


def list_not_loaded_warnings(project: Project) -> list[Problem]:
    """Return the warnings from all loads of `project` about files that appear to contain cases but were not loaded."""
    warnings = [problem for problem in project.load_problems if problem.rule == NOT_LOADED_RULE]
    return list(dict.fromkeys(warnings))


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would spend a third of a load on scanning objects that all stay alive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load_path(context: LoadContext, path: str) -> list[Case]:
    cases = []
    unclaimed_files = []
    for source in _discover_included_sources(context.project, path):
        if isinstance(source, DiscoveredCaseDirectory):
            source_cases = source.directory_format.load_cases(context, source.listing)
        else:
            file_cases = _load_file(context, source)
            if file_cases is None:
                unclaimed_files.append(source)
                continue
            source_cases = file_cases
        cases += [_finalize_case(context, case) for case in source_cases]
    # These warnings come last, because a suite that is loaded later can consume one of the files.
    for file in unclaimed_files:
        _report_unsupported_suite(context, file)
    return cases


def _discover_included_sources(project: Project, path: str) -> list[DiscoveredSource]:
    """Return the sources below `path` that are not in an excluded directory. Warn if all of them are."""
    sources = discover_case_sources(project, path)
    directories = {source.listing.path for source in sources}
    case_directories = [source.listing.path for source in sources if isinstance(source, DiscoveredCaseDirectory)]
    excluded_directories = find_excluded_directories(project, directories, path, case_directories)
    included_sources = [source for source in sources if source.listing.path not in excluded_directories]
    if excluded_directories and not included_sources:
        message = "not loaded: it is ignored by git, or is in test data or in another work tree"
        _report_not_loaded(project, min(excluded_directories), message, "Pass its path explicitly to run it")
    return included_sources


def _load_file(context: LoadContext, file: DiscoveredFile) -> list[Case] | None:
    """Return the cases in `file`, or None if no format claims it and the user did not name it."""
    if file.is_explicit:
        claim = find_explicit_claim(context.project, file.listing, file.filename)
    else:
        claim = find_claim(context.project, file.listing, file.filename)
    if claim is None:
        if not file.is_explicit:
            return None
        reason = get_unsupported_suite_reason(context.project, file.path) or "it contains no cases in a known format"
        problem = Problem("schema", file.path, 1, f"not loaded: {reason}", _UNSUPPORTED_FORMAT_FIX)
        return [_create_invalid_file_case(file.path, "file", problem)]
    if isinstance(claim.result, InputError):
        return [_create_invalid_file_case(file.path, claim.file_format.kind, claim.result.problem)]
    try:
        return list(claim.file_format.load_cases(context, claim.result))
    except InputError as error:
        return [_create_invalid_file_case(file.path, claim.file_format.kind, error.problem)]


def _create_invalid_file_case(file: str, kind: str, problem: Problem) -> Case:
    return Case(id=file, suite=file, kind=kind, origin=SourceOrigin(file), fault=problem)


def _report_unsupported_suite(context: LoadContext, file: DiscoveredFile) -> None:
    """Warn about the unclaimed `file` if it appears to contain cases and is not part of another suite."""
    is_consumed = not context.consumed_paths.isdisjoint(iter_ancestors(file.path))
    if is_consumed or not is_unsupported_suite_candidate(file.listing.path, file.filename):
        return
    reason = get_unsupported_suite_reason(context.project, file.path)
    if reason:
        _report_not_loaded(context.project, file.path, f"not loaded: {reason}", _UNSUPPORTED_FORMAT_FIX)


def _report_not_loaded(project: Project, path: str, message: str, fix: str) -> None:
    project.load_problems.append(Problem(NOT_LOADED_RULE, path, 1, message, fix, severity="warning"))


def _finalize_case(context: LoadContext, case: Case) -> Case:
    """Apply the steps that are the same for every format to `case`."""
    if case.fault:
        return case
    try:
        return _attach_checked_skills(context, bind_case_checks(context.project, case))
    except InputError as error:
        return replace(case, fault=error.problem)


def _attach_checked_skills(context: LoadContext, case: Case) -> Case:
    """Install the skills that the `skill_used` checks of `case` name, or those checks would have a fixed result."""
    skill_names: list[str] = []
    for check in case.checks:
        if isinstance(check, SkillUsedCheck):
            skill_names += check.skill_names
    for name in skill_names:
        if any(is_same_skill(skill.name, name) for skill in (*case.targets, *case.distractors)):
            continue
        directory = context.target_loader.find_skill_by_name(name, case.origin.file)
        if directory is None:
            continue
        skill = context.target_loader.load_target(directory)
        if any(is_within(excerpt.file, directory) for excerpt in case.excerpts):
            case = _add_target(case, skill)
        else:
            case = replace(case, distractors=(*case.distractors, skill))
    return case


def _attach_full_skill(target_loader: TargetLoader, case: Case) -> Case:
    if case.fault or case.targets or case.trigger:
        return case
    excerpt_files = [excerpt.file for excerpt in case.excerpts]
    for file in (*excerpt_files, case.origin.file):
        directory = target_loader.find_enclosing_skill_directory(file)
        if directory is None:
            continue
        try:
            return _add_target(case, target_loader.load_target(directory))
        except InputError as error:
            return replace(case, fault=error.problem)
    fix = "Specify the skill that it tests, or remove the option"
    return replace(case, fault=Problem("no-target", case.origin.file, 1, "has no skill for --deliver install", fix))


def _add_target(case: Case, skill: Target) -> Case:
    # The agent now loads the complete skill file itself. A section is kept, since it identifies the step under test.
    excerpts = tuple(excerpt for excerpt in case.excerpts if excerpt.heading or excerpt.file != skill.file)
    return replace(case, targets=(*case.targets, skill), excerpts=excerpts)


def _select_cases_for_instructions(cases: list[Case], instruction_file: str) -> list[Case]:
    """Return those of `cases` that send `instruction_file`, and the invalid ones near them, which might send it."""
    suites = {case.suite for case in cases if _has_instruction_file(case, instruction_file)}
    instruction_directory = get_parent_path(instruction_file)
    selected_cases = []
    for case in cases:
        is_nearby = case.suite in suites or is_within(case.origin.file, instruction_directory)
        if _has_instruction_file(case, instruction_file) or (case.fault and is_nearby):
            selected_cases.append(case)
    return selected_cases


def _has_instruction_file(case: Case, file: str) -> bool:
    sent_files = [excerpt.file for excerpt in case.excerpts]
    for target in case.targets:
        sent_files.append(target.file)
        sent_files += [part.file for part in target.parts]
    return file in sent_files
