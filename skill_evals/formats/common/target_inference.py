"""Heuristics that infer the skill under test from the location of a suite file."""

import re
from collections.abc import Iterator

from skill_evals.formats.common.keys import split_identifier
from skill_evals.model.targets import Target
from skill_evals.project.files import EVAL_DIRECTORY_NAMES, TEST_DIRECTORY_NAMES
from skill_evals.project.targets import TargetLoader
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors

_GENERIC_DIRECTORY_NAMES = (
    EVAL_DIRECTORY_NAMES
    | TEST_DIRECTORY_NAMES
    | {"skills", "plugins", "cases", "triggers", "e2e", "src", "docs", "examples"}
)
"""Names that state the purpose of a directory. A skill with the same name is unrelated to that directory."""
_TOOL_SKILL_NAMES = _GENERIC_DIRECTORY_NAMES | {"skill-creator"}
_AFFIX = r"(?:evals?|evaluations?|tests?|triggers?|cases|queries|benchmarks?|workspace)"
_AFFIX_PATTERN = re.compile(rf"^(?:{_AFFIX}[-_.])+|(?:[-_.]{_AFFIX})+$")


def infer_skills_from_path(target_loader: TargetLoader, file: str, root_directory: str) -> Iterator[str]:
    """Yield the directories of the skills in `root_directory` that are named like `file` or one of its ancestors.

    The stem of `file` comes first. Each name is also tried without affixes such as `-evals`.
    """
    for path in iter_ancestors(file):
        name = path.rpartition("/")[2]
        if path == file:
            name = name.rpartition(".")[0]
        parent_name = get_parent_path(path).rpartition("/")[2]
        for candidate_name in dict.fromkeys((name, _AFFIX_PATTERN.sub("", name))):
            is_generic = candidate_name in _GENERIC_DIRECTORY_NAMES and parent_name not in EVAL_DIRECTORY_NAMES
            if not candidate_name or is_generic:
                continue
            skill_directory = target_loader.find_skill_by_name(candidate_name, file)
            if skill_directory is not None and is_within(skill_directory, root_directory):
                yield skill_directory


def find_single_skill(target_loader: TargetLoader, directory: str) -> str | None:
    """Return the directory of the only skill in `directory`, or None if there is not exactly one.

    Copies of a skill count as one. A skill that the project has installed as a tool, such as `benchmark`, is ignored.
    """
    nested_skills = [skill for skill in target_loader.all_skills if is_within(skill.path, directory)]
    skills = [skill for skill in nested_skills if not _is_installed_tool(skill)]
    if len({skill.name for skill in skills}) != 1:
        return None
    return min((skill.path for skill in skills), key=_rank_skill_copy)


def find_renamed_skill(target_loader: TargetLoader, directory: str, declared_name: str) -> str | None:
    """Return the directory of the only skill in `directory` if its name is a variant of `declared_name`.

    Two names are variants if the words of one are a subset of the words of the other.
    """
    skill_directory = find_single_skill(target_loader, directory)
    if skill_directory is None:
        return None
    skill = target_loader.load_skill_without_references(skill_directory)
    declared_words = set(split_identifier(declared_name))
    actual_words = set(split_identifier(skill.name))
    if not declared_words or not actual_words:
        return None
    if declared_words <= actual_words or actual_words <= declared_words:
        return skill_directory
    return None


def _is_installed_tool(skill: Target) -> bool:
    return skill.name in _TOOL_SKILL_NAMES and skill.path.startswith(".")


def _rank_skill_copy(path: str) -> tuple[bool, int, str]:
    """Return a sort key that prefers a `path` outside hidden directories, and then the shortest one."""
    is_hidden = "/." in f"/{path}"
    return is_hidden, len(path), path
