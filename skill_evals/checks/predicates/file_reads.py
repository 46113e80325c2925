"""The predicate on the files that the agent read, with a command or with a tool of its CLI."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from functools import partial
from typing import Annotated, override

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from skill_evals.checks.base import CheckContext, CheckRequirements, EvidenceKind, Predicate, validate_operand
from skill_evals.checks.predicates import indirect_reads
from skill_evals.checks.predicates.actions import ActionPredicate, ObservedAction
from skill_evals.checks.tool_calls import (
    get_tool_call_kind,
    has_incomplete_input,
    is_same_skill,
    list_tool_argument_texts,
)
from skill_evals.errors import CheckError, InconclusiveError
from skill_evals.model.evidence import ToolCall
from skill_evals.text import globs
from skill_evals.text.formatting import format_single_line, format_value

_INSTALLED_SKILL_PATH = re.compile(r"(?:^|/)\.[\w-]+/skills/(?P<name>[^/]+)(?:/(?P<path>.+))?$")
_TEMPORARY_WORKSPACE_PATH = re.compile(r"/skill-eval-[0-9a-f]{12}-[0-9a-f]+(?:/(?P<path>.+))?$")
_ABSOLUTE_PATH = re.compile(r"/|\w:/")
_LISTING_TOOL_NAMES = ("glob", "ls", "list", "list_directory", "file_search")
"""The search tools that read only the names of files."""


class _ObservedRead(Struct, frozen=True):
    """A file that was read, or a tool call that may have read one. `is_match` is None if that cannot be decided."""

    description: str
    is_match: bool | None
    is_refused: bool = False


class FileReadCheck(ActionPredicate, frozen=True, kw_only=True):
    """Passes if the agent read a file that matches `path`. `min` and `max` count distinct files."""

    type = "file_read"
    path: Annotated[str, Meta(min_length=1, description="A path or glob in the workspace or the installed skill.")]
    skill: str = field(default="", name="$skill")
    """The skill under test, which the loader sets. If it is empty, `path` applies to every installed skill."""

    @property
    def glob(self) -> str:
        return globs.normalize_workspace_path(self.path)

    @property
    @override
    def expected_steps(self) -> list[str]:
        return [format_value(self.path)]

    @property
    @override
    def action_verb(self) -> str:
        return "was read"

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.FILE_READS}), turn=self.turn)

    @override
    def validate(self) -> None:
        super().validate()
        validate_operand(globs.validate_workspace_glob, self.path, ("path",), "bad path")

    @override
    def bind_skill(self, skill: str) -> Predicate:
        return replace(self, skill=skill)

    @override
    def collect_actions(self, context: CheckContext) -> list[ObservedAction]:
        actions = []
        reads = [*self._iter_reads(context), *self._iter_git_reads(context), *self._iter_aliased_reads(context)]
        for read in dict.fromkeys(reads):
            actions.append(ObservedAction((read.is_match,), read.is_refused, partial(str, read.description)))
        return actions

    @override
    def create_uncertainty_error(self, actions: list[ObservedAction]) -> CheckError:
        descriptions = [action.describe() for action in actions if None in action.step_matches]
        return InconclusiveError(f"`{format_single_line(descriptions[0])}` may have read {format_value(self.path)}")

    def _iter_git_reads(self, context: CheckContext) -> Iterator[_ObservedRead]:
        """Yield the commands in `context` that may have printed a matching file from git objects."""
        evidence = context.evidence
        known_files = {file_read.path for file_read in evidence.file_reads or ()}
        for run in context.filter_in_turn(evidence.commands):
            paths = indirect_reads.iter_git_object_paths(run, known_files)
            if any(self._can_cover_match(path, evidence.workspace_path) for path in paths):
                yield _ObservedRead(shlex.join(run.argv), None)

    def _iter_aliased_reads(self, context: CheckContext) -> Iterator[_ObservedRead]:
        """Yield the possible reads in `context` of a matching file that was renamed or hard-linked, in any turn."""
        evidence = context.evidence
        workspace_path = evidence.workspace_path
        aliases = []
        for run in evidence.commands:
            for alias in indirect_reads.iter_path_aliases(run):
                source = _to_relative_path(alias.source, workspace_path)
                destination = _to_relative_path(alias.destination, workspace_path)
                aliases.append(indirect_reads.PathAlias(source, destination))
        if not aliases:
            return
        for path in self._list_read_paths(context):
            original_paths = indirect_reads.list_original_paths(path, aliases)
            has_match = any(self._match_path(original, workspace_path).is_match for original in original_paths)
            if has_match and not self._match_path(path, workspace_path).is_match:
                yield _ObservedRead(f"open {path}", None)
        # Reads outside the workspace are not recorded.
        for alias in aliases:
            if _is_inside_workspace(alias.destination):
                continue
            original_paths = indirect_reads.list_original_paths(alias.destination, aliases)
            if any(self._can_cover_match(path, workspace_path) for path in original_paths):
                yield _ObservedRead(f"open {alias.destination}", None)

    def _list_read_paths(self, context: CheckContext) -> list[str]:
        """Return the paths that the commands and the read tools in `context` opened."""
        evidence = context.evidence
        paths = [file_read.path for file_read in context.filter_in_turn(evidence.file_reads or ())]
        for call in context.filter_in_turn(evidence.tool_calls):
            if get_tool_call_kind(call) == "read":
                paths += list_tool_argument_texts(call, "path")
        return [_to_relative_path(path, evidence.workspace_path) for path in paths]

    def _can_cover_match(self, raw_path: str, workspace_path: str) -> bool:
        """Return whether `raw_path` matches the operand `path`, or could be a directory that contains a match."""
        path = _to_relative_path(raw_path, workspace_path)
        if path == "." or self._match_path(path, workspace_path).is_match:
            return True
        return _is_inside_workspace(path) and globs.can_match_in_directory(self.glob, path)

    def _iter_reads(self, context: CheckContext) -> Iterator[_ObservedRead]:
        evidence = context.evidence
        for file_read in context.filter_in_turn(evidence.file_reads or ()):
            yield self._match_path(file_read.path, evidence.workspace_path)
        for call in context.filter_in_turn(evidence.tool_calls):
            yield from self._iter_tool_reads(call, evidence.workspace_path)
        for skill_use in context.filter_in_turn(evidence.skills or ()):
            if self._is_tested_skill(skill_use.name):
                yield self._match_skill_file("SKILL.md")

    def _iter_tool_reads(self, call: ToolCall, workspace_path: str) -> Iterator[_ObservedRead]:
        """Yield what `call` read, if it is a call of a tool that reads files or searches their contents."""
        kind = get_tool_call_kind(call)
        is_content_search = kind == "search" and call.name.lower() not in _LISTING_TOOL_NAMES
        if call.outcome == "failed" or not (kind == "read" or is_content_search):
            return
        is_refused = call.outcome == "refused"
        possible_read = _ObservedRead(f"{call.name} {call.input}", None, is_refused)
        paths = list_tool_argument_texts(call, "path")
        if has_incomplete_input(call) or not paths:
            yield possible_read
        for path in paths:
            read = replace(self._match_path(path, workspace_path), is_refused=is_refused)
            if read.is_match:
                is_undecided = call.outcome == "unknown"
            else:
                is_undecided = is_content_search and self._can_contain_match(path, workspace_path)
            yield possible_read if is_undecided else read

    def _match_path(self, raw_path: str, workspace_path: str) -> _ObservedRead:
        """Compare `raw_path`, which is absolute or relative to `workspace_path`, with the operand `path`."""
        path = _to_relative_path(raw_path, workspace_path)
        is_absolute = _ABSOLUTE_PATH.match(path) is not None
        is_match = _is_inside_workspace(path) and globs.matches_glob(self.glob, path)
        skill_path = self._get_path_in_skill(path)
        if skill_path is not None:
            skill_read = self._match_skill_file(skill_path)
            return replace(skill_read, is_match=is_match or skill_read.is_match)
        if is_absolute and not workspace_path and self._matches_any_suffix(path):
            return _ObservedRead(path, None)
        return _ObservedRead(path, is_match)

    def _match_skill_file(self, skill_path: str) -> _ObservedRead:
        return _ObservedRead(f"the skill's {skill_path}", globs.matches_glob(self.glob, skill_path))

    def _matches_any_suffix(self, absolute_path: str) -> bool:
        """Return whether `absolute_path` would match if one of its ancestors were the workspace."""
        components = absolute_path.split("/")
        suffixes = ["/".join(components[index:]) for index in range(1, len(components))]
        return any(globs.matches_glob(self.glob, suffix) for suffix in suffixes)

    def _can_contain_match(self, raw_directory: str, workspace_path: str) -> bool:
        """Return whether a recursive search of `raw_directory` could read a file that matches the operand `path`."""
        directory = _to_relative_path(raw_directory, workspace_path)
        directory = self._get_path_in_skill(directory) or directory
        # This covers the workspace, its ancestors, and the hidden directories in which skills are installed.
        if directory.startswith(".") or _ABSOLUTE_PATH.match(directory):
            return True
        return globs.can_match_in_directory(self.glob, directory)

    def _get_path_in_skill(self, path: str) -> str | None:
        """Return `path` relative to the installed skill under test, or None if it is outside."""
        match = _INSTALLED_SKILL_PATH.search(path)
        if match is None or not self._is_tested_skill(match["name"]):
            return None
        return match["path"] or "."

    def _is_tested_skill(self, name: str) -> bool:
        return not self.skill or is_same_skill(name, self.skill)


def _is_inside_workspace(path: str) -> bool:
    """Return whether `path`, a result of `_to_relative_path`, is in the workspace."""
    return not _ABSOLUTE_PATH.match(path) and not path.startswith("../")


def _to_relative_path(raw_path: str, workspace_path: str) -> str:
    """Return `raw_path` relative to the workspace if it is known to be inside, and otherwise only normalized.

    `workspace_path` is empty without --allow-exec. A temporary workspace is then recognized by its name.
    """
    path = globs.normalize_workspace_path(posixpath.join(workspace_path, raw_path))
    if workspace_path and f"{path}/".startswith(f"{workspace_path}/"):
        return posixpath.relpath(path, workspace_path)
    match = _TEMPORARY_WORKSPACE_PATH.search(path)
    if match is None:
        return path
    return match["path"] or "."
