"""The variants of a case: without its target, with an old version of it, or with sections removed."""

import posixpath
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import override

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.benchmark.target_copies import FileRevision, list_file_revisions, update_target_copies
from skill_evals.case import Case
from skill_evals.checks.base import Check, CheckContext
from skill_evals.checks.predicates.tools import SkillUsedCheck
from skill_evals.checks.tool_calls import is_same_skill
from skill_evals.errors import InputError, UsageError
from skill_evals.formats.protected_paths import create_target_loader
from skill_evals.model.results import CheckResult, Status
from skill_evals.model.targets import InstructionExcerpt, Target
from skill_evals.project.files import SKILL_FILENAME, Project
from skill_evals.project.targets import TargetLoader, extract_excerpt, iter_referenced_paths
from skill_evals.text.paths import get_parent_path, is_within, join_path


class TargetVersionLoader(Struct, frozen=True):
    """The functions that load another version of a target and of a project file."""

    load_target: Callable[[Target], Target]
    read_text: Callable[[str], str]


class _AbsentSkillCheck(Check, frozen=True, kw_only=True):
    """Replaces a check that forbids the use of a skill, in the variant that does not have that skill."""

    @override
    def describe(self) -> str:
        return "the skill is not used"

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        return CheckResult(self.name, Status.PASS, "the skill is not installed in this variant")


def find_target_path(case: Case, target_loader: TargetLoader) -> str | None:
    """Return the path of the skill or rules file that `case` tests, or None if it tests none."""
    if case.targets:
        return case.targets[0].path
    if not case.excerpts:
        return None
    file = case.excerpts[0].file
    if _is_suite_prompt(file):
        return file
    skill_directory = target_loader.find_enclosing_skill_directory(file)
    return file if skill_directory is None else skill_directory


def ensure_case_target(case: Case, target: Target) -> Case:
    """Return `case` with `target`, which replaces a skill of the same name.

    Raise UsageError if `target` is a rules file that is a part of one of the case's targets.
    """
    if any(case_target.path == target.path for case_target in case.targets) or get_target_excerpts(case, target.path):
        return case
    other_targets = []
    for case_target in case.targets:
        if target.kind == "rules" and _is_part_of_target(target.path, case_target):
            raise UsageError(
                f"{target.path} is a part of {case_target.path}. Benchmark that target with --against or --ablate"
            )
        if case_target.name != target.name:
            other_targets.append(case_target)
    distractors = tuple(distractor for distractor in case.distractors if distractor.name != target.name)
    return replace(case, targets=(target, *other_targets), distractors=distractors)


def list_instruction_files(target: Target) -> list[str]:
    """Return the project paths of the files that contain the instructions of `target`."""
    files = [target.file, *(part.file for part in target.parts)]
    if target.kind == "skill":
        skill_directory = get_parent_path(target.file)
        files += [join_path(skill_directory, path) for path in target.references if path.endswith(".md")]
    return files


def get_target_excerpts(case: Case, target_path: str) -> list[InstructionExcerpt]:
    """Return the excerpts of `case` that come from the target at `target_path`."""
    return [excerpt for excerpt in case.excerpts if _is_target_file(excerpt.file, target_path)]


def build_variant_without_target(case: Case, target_path: str) -> Case:
    """Return `case` without the target at `target_path`.

    The checks that require the use of that skill are removed too, because they would show a gain for any skill.
    Those that forbid its use pass, so that a skill that loads when it should not is a regression.
    """
    skill_names = _get_skill_names(case, target_path)
    distractors = []
    for distractor in case.distractors:
        if distractor.name not in skill_names and distractor.path != target_path:
            distractors.append(distractor)
    checks: list[Check] = []
    for check in case.checks:
        if _forbids_skill_use(check, skill_names):
            checks.append(_AbsentSkillCheck(name=check.name, origin=check.origin))
        elif not _requires_skill_use(check, skill_names):
            checks.append(check)
    variant = _transform_case(case, target_path, transform_target=lambda _: None, transform_excerpt=lambda _: None)
    return replace(variant, distractors=tuple(distractors), checks=tuple(checks))


def is_negative_control(case: Case, target_path: str) -> bool:
    """Return whether `case` expects the agent not to use the skill at `target_path`."""
    skill_names = _get_skill_names(case, target_path)
    if any(_requires_skill_use(check, skill_names) for check in case.checks):
        return False
    return any(_forbids_skill_use(check, skill_names) for check in case.checks)


def build_old_version_variant(case: Case, target_path: str, version_loader: TargetVersionLoader) -> Case:
    """Return `case` with the target that `version_loader` loads, or with `fault` set if loading fails."""

    def load_old_target(target: Target) -> Target:
        old_target = version_loader.load_target(target)
        return replace(old_target, name=target.name, path=target.path, file=target.file, parts=target.parts)

    def load_old_excerpt(excerpt: InstructionExcerpt) -> InstructionExcerpt:
        text = version_loader.read_text(excerpt.file)
        return extract_excerpt(excerpt.file, text, excerpt.heading, strip=excerpt is not case.excerpts[0])

    try:
        return _transform_case(case, target_path, load_old_target, load_old_excerpt)
    except InputError as error:
        load_error = replace(error.problem, message=f"in the old version, {error.problem.message}")
        return replace(case, fault=load_error)


def build_ablated_variant(case: Case, target_path: str, line_indexes_by_file: Mapping[str, Collection[int]]) -> Case:
    """Return `case` with the lines in `line_indexes_by_file` removed from the target at `target_path`."""

    def remove_lines(file: str, text: str, start_index: int) -> str:
        removed_indexes = line_indexes_by_file.get(file, ())
        numbered_lines = enumerate(text.split("\n"), start_index)
        return "\n".join(line for index, line in numbered_lines if index not in removed_indexes)

    def build_ablated_target(target: Target) -> Target:
        return replace(target, text=remove_lines(target.file, target.text, 0))

    def build_ablated_excerpt(excerpt: InstructionExcerpt) -> InstructionExcerpt:
        return replace(excerpt, text=remove_lines(excerpt.file, excerpt.text, excerpt.line_range.start))

    return _transform_case(case, target_path, build_ablated_target, build_ablated_excerpt)


def create_checkout_loader(project: Project) -> TargetVersionLoader:
    """Return a loader that reads the same paths from `project`, which is another checkout."""
    target_loader = create_target_loader(project)
    return TargetVersionLoader(lambda target: target_loader.load_target(target.path), target_loader.read_text)


def create_path_loader(path: str, target_path: str, current_project: Project) -> TargetVersionLoader:
    """Return a loader that reads the old version of the target at `target_path` from `path`.

    A directory replaces the target's directory, and a file replaces its main file.
    """
    old_path = Path(path).resolve()
    if old_path.name == SKILL_FILENAME:
        old_path = old_path.parent
    old_root = old_path if old_path.is_dir() else old_path.parent
    old_loader = create_target_loader(Project(old_root))

    def get_old_file(file: str) -> str:
        if old_path.is_file():
            return old_path.name
        if file == target_path:
            return posixpath.basename(file)
        return file.removeprefix(join_path(target_path, ""))

    def load_old_rules(target: Target) -> Target:
        is_single_file = target.file == target_path or old_path.is_file()
        old_target = old_loader.load_target(get_old_file(target.file) if is_single_file else "")
        # If the file was copied without its imports, the comparison would measure their absence.
        reference = _find_missing_reference(old_target.file, old_loader, target.file, current_project)
        if reference is not None:
            raise UsageError(f"--against {path}: referenced file {reference} is missing. Copy it, or pass a git ref")
        return old_target

    def load_old_target(target: Target) -> Target:
        if target.kind == "rules":
            return load_old_rules(target)
        if old_path.is_file():
            old_target = old_loader.load_skill_without_references("", old_path.name)
            return replace(old_target, references=target.references)
        # This raises if the directory is not a skill, whereas `load_target` would load it as rules.
        old_loader.read_text(SKILL_FILENAME)
        return old_loader.load_target("")

    return TargetVersionLoader(load_old_target, lambda file: old_loader.read_text(get_old_file(file)))


def _find_missing_reference(
    old_file: str, old_loader: TargetLoader, current_file: str, current_project: Project
) -> str | None:
    """Return the first reference in `old_file` that resolves in `current_project` and not in the old version."""
    for reference in iter_referenced_paths(old_loader.read_text(old_file)):
        current_path = create_target_loader(current_project).resolve_reference(current_file, reference)
        if current_path and not old_loader.resolve_reference(old_file, reference):
            return reference
    return None


def _is_suite_prompt(file: str) -> bool:
    return posixpath.basename(file) == "system-prompt.md"


def _is_target_file(file: str, target_path: str) -> bool:
    return file == target_path or (is_within(file, target_path) and not _is_suite_prompt(file))


def _is_part_of_target(file: str, target: Target) -> bool:
    """Return whether `target` references or imports `file`."""
    relative_path = file.removeprefix(join_path(get_parent_path(target.file), ""))
    return relative_path in target.references or any(part.file == file for part in target.parts)


def _get_skill_names(case: Case, target_path: str) -> set[str]:
    return {target.name for target in case.targets if target.path == target_path and target.kind == "skill"}


def _forbids_skill_use(check: Check, skill_names: Collection[str]) -> bool:
    """Return whether `check` forbids the use of one of `skill_names`, and of no other skill."""
    if not (isinstance(check, SkillUsedCheck) and check.negate and check.skill_names):
        return False
    for forbidden_name in check.skill_names:
        if not any(is_same_skill(forbidden_name, name) for name in skill_names):
            return False
    return True


def _requires_skill_use(check: Check, skill_names: Collection[str]) -> bool:
    if not isinstance(check, SkillUsedCheck) or check.negate:
        return False
    return any(is_same_skill(check.skill or name, name) for name in skill_names)


def _transform_case(
    case: Case,
    target_path: str,
    transform_target: Callable[[Target], Target | None],
    transform_excerpt: Callable[[InstructionExcerpt], InstructionExcerpt | None],
) -> Case:
    """Transform the target at `target_path`, its excerpts and its copies in `case`. A result of None removes one."""
    excerpts = []
    excerpt_revisions = []
    for excerpt in case.excerpts:
        new_excerpt = transform_excerpt(excerpt) if _is_target_file(excerpt.file, target_path) else excerpt
        if new_excerpt is not None:
            excerpts.append(new_excerpt)
        if new_excerpt != excerpt:
            new_content = new_excerpt.text.encode() if new_excerpt else None
            excerpt_revisions.append(FileRevision(posixpath.basename(excerpt.file), excerpt.text.encode(), new_content))

    targets = []
    target_revisions = []
    for target in case.targets:
        new_target = transform_target(target) if target.path == target_path else target
        if new_target is not None:
            targets.append(new_target)
        target_revisions += list_file_revisions(target, new_target)

    variant = replace(case, excerpts=tuple(excerpts), targets=tuple(targets))
    return update_target_copies(variant, target_revisions + excerpt_revisions)
