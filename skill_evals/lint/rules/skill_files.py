"""Rules for a SKILL.md: its front matter and its links."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from skill_evals.errors import InputError
from skill_evals.lint.context import LintContext
from skill_evals.model.diagnostics import Problem
from skill_evals.project.files import SKILL_FILENAME, Project
from skill_evals.project.targets import read_front_matter
from skill_evals.text import markdown
from skill_evals.text.formatting import find_closest_match, format_list, format_value, normalize_unicode
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path

_MAX_FIELD_LENGTHS = frozendict({"name": 64, "description": 1024, "compatibility": 500})
_REQUIRED_FIELDS = ("name", "description")
_SPECIFICATION_KEYS = (*_MAX_FIELD_LENGTHS, "license", "metadata", "allowed-tools")
_KNOWN_KEYS = (*_SPECIFICATION_KEYS, "when_to_use", "disable-model-invocation", "disallowed-tools")
_KEY_SIMILARITY_CUTOFF = 0.85
_PATH_SYNTAX = re.compile(r"[./]\w")
_PLACEHOLDER_SYNTAX = re.compile(r"[<>{}$*]|\.\.\.")

type _FieldViolation = tuple[str, str, str]
"""The key, the message and the fix of an invalid front matter field."""


def find_skill_file_errors(context: LintContext) -> Iterator[Problem]:
    """Report the dead links and the invalid front matter of each selected or tested skill."""
    for directory in sorted(context.selected_skill_directories | context.tested_skill_directories):
        path = join_path(directory, SKILL_FILENAME)
        if not context.project.contains_path(path):
            continue
        try:
            text = context.targets.read_text(path)
            yield from _lint_links(context.project, path, text)
            yield from _lint_front_matter(context.project, path, text)
        except InputError as error:
            if error.problem.rule == "syntax":
                yield replace(error.problem, rule="skill-spec")
            else:
                yield error.problem


def _lint_links(project: Project, path: str, text: str) -> Iterator[Problem]:
    directory = get_parent_path(path)
    line_numbers_by_link: dict[str, int] = {}
    for line_index, link in markdown.iter_relative_links(text):
        if _is_reference_link(link, directory) and project.find_path(link, directory) is None:
            line_numbers_by_link.setdefault(link, line_index + 1)
    if line_numbers_by_link:
        message = f"links to files that do not exist: {format_list(line_numbers_by_link, 20)}"
        first_line_number = min(line_numbers_by_link.values())
        yield Problem("dead-link", path, first_line_number, message, "Add the file, or correct the link")


def _is_reference_link(link: str, skill_directory: str) -> bool:
    """Return whether `link` is a concrete path inside `skill_directory`.

    A link that leaves the skill may be valid where the skill is installed, and one with a placeholder is a template.
    """
    target_path = posixpath.normpath(join_path(skill_directory, link))
    if not is_within(target_path, skill_directory):
        return False
    return bool(_PATH_SYNTAX.search(link)) and not _PLACEHOLDER_SYNTAX.search(link)


def _lint_front_matter(project: Project, path: str, text: str) -> Iterator[Problem]:
    front_matter, _ = markdown.split_front_matter(text)
    if front_matter is None:
        fix = "Start the file with name and description between --- lines"
        yield Problem("skill-spec", path, 1, "the front matter is missing", fix)
        return
    fields = read_front_matter(text, path)
    violations = [*_lint_text_fields(fields), *_lint_name(project, get_parent_path(path), fields.get("name"))]
    for key, message, fix in violations:
        yield Problem("skill-spec", path, _find_key_line_number(text, key), message, fix)
    # Agents load a skill despite these violations, so they are warnings.
    for key, message, fix in (*_lint_optional_fields(fields), *_lint_unknown_keys(fields)):
        yield Problem("skill-spec", path, _find_key_line_number(text, key), message, fix, "warning")


def _find_key_line_number(text: str, key: str) -> int:
    match = re.search(rf"^{re.escape(key)}\s*:", text, re.MULTILINE)
    if match is None:
        return 1
    return text.count("\n", 0, match.start()) + 1


def _lint_text_fields(fields: dict[str, Any]) -> Iterator[_FieldViolation]:
    for key, max_length in _MAX_FIELD_LENGTHS.items():
        value = fields.get(key)
        text = value.strip() if isinstance(value, str) else ""
        if not text and (key in _REQUIRED_FIELDS or key in fields):
            yield key, f"{key} is missing, empty or not a string", f"Set {key} to a non-empty string"
        elif len(text) > max_length:
            yield key, f"{key} is longer than {max_length:,} characters", "Shorten it"


def _lint_optional_fields(fields: dict[str, Any]) -> Iterator[_FieldViolation]:
    if isinstance(fields.get("license"), dict | list):
        yield "license", "license is not a string", "Give the name of a license or of a bundled license file"
    # The specification defines a string. Its reference validator and the agents also accept a list.
    allowed_tools = fields.get("allowed-tools") or []
    if isinstance(allowed_tools, dict) or _has_nested_value(allowed_tools):
        yield "allowed-tools", "allowed-tools is not a string or a list of strings", "Separate the tools with spaces"
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or _has_nested_value(metadata.values()):
        yield "metadata", "metadata is not a mapping from strings to strings", "Give each key one string value"


def _has_nested_value(values: Iterable[object]) -> bool:
    return any(isinstance(value, dict | list) for value in values)


def _lint_unknown_keys(fields: dict[str, Any]) -> Iterator[_FieldViolation]:
    """Report only the keys of `fields` that resemble a known key, because agents define further keys."""
    for key in fields:
        if key in _KNOWN_KEYS:
            continue
        closest_key = find_closest_match(key.lower(), _KNOWN_KEYS, _KEY_SIMILARITY_CUTOFF)
        if closest_key and closest_key not in fields:
            yield key, f"{format_value(key)} is not a front matter key", f"Did you mean {format_value(closest_key)}?"


def _lint_name(project: Project, skill_directory: str, name: Any) -> Iterator[_FieldViolation]:
    if not isinstance(name, str) or not name.strip():
        return
    segments = normalize_unicode(name).split("-")
    if name != name.lower() or not all(map(str.isalnum, segments)):
        yield "name", f"the name {format_value(name)} is not lowercase words joined by hyphens", "Rename it"
    elif not _has_directory_name(project, skill_directory, name):
        yield "name", "the name differs from the name of the skill's directory", "Rename one of them"


def _has_directory_name(project: Project, skill_directory: str, name: str) -> bool:
    """Return whether `skill_directory`, or a symbolic link to it such as `.claude/skills/NAME`, is named `name`."""
    # The skill is the project root, and a clone of the project can have any directory name.
    if not skill_directory:
        return True
    if normalize_unicode(name) == normalize_unicode(posixpath.basename(skill_directory)):
        return True
    for ancestor in iter_ancestors(get_parent_path(skill_directory)):
        for subdirectory in ("", *project.list_directory(ancestor).directories):
            link_path = posixpath.join(ancestor, subdirectory, "skills", name)
            if not project.is_directory(link_path):
                continue
            if project.to_relative_path(project.to_absolute_path(link_path)) == skill_directory:
                return True
    return False
