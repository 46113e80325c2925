"""The state that all cases of one suite file share: unique case ids and the target under test."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import NonEmptyText
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.keys import get_declared_value, get_header
from skill_evals.formats.common.target_inference import find_renamed_skill, find_single_skill, infer_skills_from_path
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.targets import InstructionExcerpt, Target
from skill_evals.project.documents import Document
from skill_evals.project.files import EVAL_DIRECTORY_NAMES, TEST_DIRECTORY_NAMES
from skill_evals.project.targets import TargetLoader, extract_excerpt
from skill_evals.text.formatting import find_closest_match, format_value, normalize_unicode
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

_SUITE_DIRECTORY_NAMES = EVAL_DIRECTORY_NAMES | TEST_DIRECTORY_NAMES | {".claude"}


class TargetSpec(Struct, frozen=True):
    """The skill or the rules under test"""

    type: Literal["skill", "rule", "rules"] = "skill"
    path: NonEmptyText | None = None
    name: str | None = None


class SuiteFile:
    """A file that contains several cases, during one load.

    `declared_target` is the target that the file declares. `skill_name_hint` is the name of the only skill that its
    cases refer to, which is used if there is no stronger evidence.
    """

    def __init__(
        self,
        load_context: LoadContext,
        document: Document,
        declared_target: TargetSpec | None = None,
        skill_name_hint: str = "",
    ) -> None:
        self.load_context = load_context
        self.document = document
        self.target_loader = load_context.target_loader
        self.header = get_header(document)
        self._declared_target = declared_target or TargetSpec()
        self._skill_name_hint = skill_name_hint
        self._case_name_counts: Counter[str] = Counter()

    @cached_property
    def base_directory(self) -> str:
        """The directory that the suite belongs to: the parent of `evals/`, or else the directory of the file."""
        directory = get_parent_path(self.document.file)
        for ancestor in islice(iter_ancestors(directory), 2):
            if not ancestor or self.target_loader.is_skill_directory(ancestor):
                continue
            if self.document.project.get_basename(ancestor) in _SUITE_DIRECTORY_NAMES:
                return get_parent_path(ancestor)
        return directory

    @property
    def optional_target(self) -> Target | None:
        """The target of the file, or else the fallback target of the load, or else None."""
        if self._target_path is None:
            return self.load_context.fallback_target
        return self.load_context.call_cached(_load_target, self._target_path)

    @property
    def required_target(self) -> Target:
        """The same as `optional_target`, but raises InputError if there is none."""
        target = self.optional_target
        if target is not None:
            return target
        declared_name = self._declared_target.path or self._declared_target.name
        if declared_name:
            raise create_missing_skill_error(self.target_loader, self.document, (), declared_name)
        message = "no SKILL.md is in the directory of this file or in a parent directory"
        raise self.document.create_error("no-target", (), message, "Specify the skill or rules file with --target")

    def create_case(self, name: str, kind: str, key_path: KeyPath, populate: Callable[[Case], Case]) -> Case:
        """Create a case with a unique id derived from `name`, and return the result of `populate` for it.

        An InputError from `populate` becomes the `fault` of this case, so that the other cases still load.
        """
        file = self.document.file
        case_id = f"{file}/{self._allocate_case_name(name, key_path)}"
        case = Case(id=case_id, suite=file, kind=kind, origin=self.document.get_origin(*key_path))
        try:
            return populate(case)
        except InputError as error:
            return replace(case, fault=error.problem, skill=self._declared_target.name or "")

    def resolve_skill(self, name: str, key_path: KeyPath) -> Target:
        """Return the skill that a case calls `name` at `key_path`. Raise InputError if there is none.

        The target of the file matches by its own name, by the name that the file declares, and by its basename.
        """
        target = self.optional_target
        if target is not None:
            basename = self.document.project.get_basename(target.path)
            if name in (target.name, self._declared_target.name, basename):
                return target
        skill_directory = self._find_skill_directory(name)
        if skill_directory is None:
            raise create_missing_skill_error(self.target_loader, self.document, key_path, name)
        return self.target_loader.load_target(skill_directory)

    def has_skill(self, name: str) -> bool:
        """Return whether `name` refers to a skill. This never raises, so it can be called outside `create_case`."""
        return name == self._declared_target.name or self._find_skill_directory(name) is not None

    def list_input_directories(self, names: tuple[str, ...]) -> list[str]:
        """Return the paths of the directories next to the file that have one of `names`."""
        directory = get_parent_path(self.document.file)
        return [join_path(directory, name) for name in names if name in self._sibling_directory_names]

    @cached_property
    def _sibling_directory_names(self) -> set[str]:
        return self.document.project.list_directory(get_parent_path(self.document.file)).directories

    @cached_property
    def _target_path(self) -> str | None:
        for path in self._iter_target_candidates():
            if path is not None:
                return path
        return None

    def _allocate_case_name(self, declared_name: str, key_path: KeyPath) -> str:
        """Return `declared_name` normalized. If it is already in use, report an error and append a `~N` suffix."""
        words = normalize_unicode(declared_name).replace("/", "-").split()
        name = " ".join(words)
        while True:
            self._case_name_counts[name] += 1
            use_count = self._case_name_counts[name]
            if use_count == 1:
                return name
            message = f"the id {format_value(name)} is repeated"
            self.document.report_problem("repeated-id", key_path, message, "Rename one", is_error=True)
            name = f"{name}~{use_count}"

    def _find_skill_directory(self, name: str) -> str | None:
        return self.target_loader.find_skill_by_name(name, self.document.file)

    def _iter_target_candidates(self) -> Iterator[str | None]:
        """Yield the possible paths of the target, from the strongest evidence to the weakest. None is a failed lookup.

        This is lazy, because a lookup by name walks the project.
        """
        declared_target, target_loader = self._declared_target, self.target_loader
        directory = get_parent_path(self.document.file)
        if self._is_repository_rules_suite():
            yield from map(target_loader.find_rules_file, iter_ancestors(self.base_directory))
            return
        if declared_target.type == "skill":
            yield from filter(target_loader.is_skill_directory, (directory, self.base_directory))
        if declared_target.path:
            yield self.document.project.find_path(declared_target.path, directory)
            return
        enclosing_skill = target_loader.find_enclosing_skill_directory(self.document.file)
        if declared_target.name:
            yield self._find_skill_directory(declared_target.name)
        if self.load_context.fallback_target is not None:
            return
        if declared_target.name:  # No skill has the declared name, so the skill may have been renamed.
            yield enclosing_skill
            yield find_renamed_skill(target_loader, self.base_directory, declared_target.name)
        else:
            yield from self._iter_inferred_candidates(enclosing_skill)

    def _is_repository_rules_suite(self) -> bool:
        if self._declared_target.name == "repository":
            return True
        directory = get_parent_path(self.document.file)
        is_claude_directory = self.document.project.get_basename(directory) == ".claude"
        return is_claude_directory and not self.target_loader.is_skill_directory(directory)

    def _iter_inferred_candidates(self, enclosing_skill: str | None) -> Iterator[str | None]:
        """Yield the possible paths of the target of a file that declares none."""
        yield from infer_skills_from_path(self.target_loader, self.document.file, enclosing_skill or "")
        yield enclosing_skill
        if self._skill_name_hint:
            yield self._find_skill_directory(self._skill_name_hint)
        suite_name = self.header.get("name")
        if isinstance(suite_name, str):
            yield self._find_skill_directory(suite_name)
        yield find_single_skill(self.target_loader, self.base_directory)


def read_declared_target(document: Document) -> TargetSpec:
    """Return the target that the header of `document`, a JSON eval file or a probe file, declares."""
    header = get_header(document)
    target = header.get("target")
    spec = TargetSpec()
    if isinstance(target, dict):
        spec = document.convert_value(target, ("target",), TargetSpec)
    name = target if isinstance(target, str) else spec.name or _get_declared_skill_name(header)
    path = spec.path or _find_existing_skill_path(document, name)
    if name:
        name = name.lstrip("/")
    return replace(spec, name=name, path=path)


def get_declared_name(entry: Any, key: str) -> str:
    """Return the non-blank string under `key` of the unvalidated `entry`, or "" if there is none."""
    if not isinstance(entry, dict):
        return ""
    name = entry.get(key)
    if isinstance(name, str) and name.strip():
        return str(name)
    return ""


def load_referenced_target(context: LoadContext, document: Document, key_path: KeyPath, reference: str) -> Target:
    """Load the target that `document` refers to at `key_path`. Raise InputError if there is none.

    `reference` is the path of a skill or a rules file, or the name of a skill.
    """
    project, target_loader = context.project, context.target_loader
    path = project.find_path(reference, get_parent_path(document.file))
    if path is None or not (target_loader.is_skill_directory(path) or project.is_file(path)):
        skill_directory = target_loader.find_skill_by_name(reference, document.file)
        if skill_directory is not None:
            path = skill_directory
    if path is None or (is_within(document.file, path) and not target_loader.is_skill_directory(path)):
        raise create_missing_skill_error(target_loader, document, key_path, reference)
    return target_loader.load_target(path)


def load_section_excerpt(
    context: LoadContext, document: Document, key_path: KeyPath, file: str, heading: str | None
) -> InstructionExcerpt:
    """Return the section of `file` under `heading`, or all of `file` if `heading` is None.

    A missing heading is reported at `key_path` in `document`, which requests the section.
    """
    try:
        return context.call_cached(_read_excerpt, file, heading)
    except InputError as error:
        problem = error.problem
        if problem.rule != "missing-heading":
            raise
        raise document.create_error(problem.rule, key_path, f"{file} {problem.message}", problem.fix) from None


def create_missing_skill_error(
    target_loader: TargetLoader, document: Document, key_path: KeyPath, name: str
) -> InputError:
    """Return the error for the unknown skill `name` at `key_path`, with the closest skill name as a suggestion."""
    closest_name = find_closest_match(name, (skill.name for skill in target_loader.all_skills))
    fix = f"Did you mean {format_value(closest_name)}?" if closest_name else "Correct it, or pass a wider --root"
    return document.create_error("no-target", key_path, f"the project has no skill {format_value(name)}", fix)


def _get_declared_skill_name(header: dict[str, Any]) -> str | None:
    skill = get_declared_value(header, "skill")
    metadata = header.get("metadata")
    if not skill and isinstance(metadata, dict):
        skill = get_declared_value(metadata, "skill")
    if isinstance(skill, dict):
        skill = skill.get("name")
    return str(skill) if skill else None


def _find_existing_skill_path(document: Document, skill_name: str | None) -> str | None:
    """Return the header's `skill_path`, or else `skill_name` if it is a path, provided that it exists.

    A declared path is often valid only on the machine of its author, so one that does not exist is ignored.
    """
    candidates = [get_header(document).get("skill_path")]
    if skill_name and "/" in skill_name:
        candidates.append(skill_name)
    directory = get_parent_path(document.file)
    for path in candidates:
        if path and isinstance(path, str) and document.project.find_path(path, directory) is not None:
            return path
    return None


def _load_target(context: LoadContext, path: str) -> Target:
    return context.target_loader.load_target(path)


def _read_excerpt(context: LoadContext, file: str, heading: str | None) -> InstructionExcerpt:
    return extract_excerpt(file, context.target_loader.read_text(file), heading)
