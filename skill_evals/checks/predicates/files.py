"""Predicates on the files in the workspace and on the agent's changes to them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import Annotated, override

from msgspec import Meta

from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    NonEmptyText,
    NonEmptyTexts,
    OperandError,
    TurnPredicate,
    validate_operand,
)
from skill_evals.checks.file_changes import WorkspaceFiles, apply_file_changes, format_unified_diff
from skill_evals.checks.predicates.base import (
    FileScope,
    get_workspace_files,
    require_complete_listing,
    resolve_file_pattern,
)
from skill_evals.checks.refused_writes import (
    WriteScope,
    iter_raw_write_paths,
    iter_write_paths,
    list_possible_workspace_paths,
)
from skill_evals.errors import InconclusiveError
from skill_evals.model.evidence import SETUP_TURN, FileChange
from skill_evals.model.results import CheckResult, Status
from skill_evals.text import globs
from skill_evals.text.formatting import format_list, format_value, truncate_text

_INCIDENTAL_PATH_GLOB = re.compile(r"(?:^|/)(?:\.\w|__\w|node_modules)|\.pyc$")
"""Matches a glob that explicitly names a location of incidental changes, such as `.git` or a cache."""
_MAX_LISTED_CHANGES = 5
_MAX_DIFF_LINES = 20


class FileExistsCheck(TurnPredicate, frozen=True, kw_only=True):
    """Passes if the workspace contains `path`. Unless negated, a glob matches only files that the agent wrote."""

    type = "file_exists"
    digest_name = "FileExists"
    path: Annotated[str, Meta(min_length=1, description="A path or glob in the workspace.")]
    file_scope: FileScope | None = None

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.FILES}), turn=self.turn)

    @override
    def validate(self) -> None:
        validate_operand(globs.validate_workspace_glob, self.path, ("path",), "bad path")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        matching_paths = resolve_file_pattern(self.path, context, is_negated=self.negate, scope=self.file_scope)
        if matching_paths:
            return self.build_result(True, lambda: f"the agent left {format_list(matching_paths)}")
        if self.has_forbidden_action(context):
            quoted_path = format_value(self.path)
            return self.build_result(True, lambda: f"the agent tried to write {quoted_path}, and was refused")
        return self.build_result(False, lambda: self._describe_missing_file(context))

    @override
    def has_forbidden_action(self, context: CheckContext) -> bool:
        if not self.negate:
            return False
        pattern = globs.normalize_workspace_path(self.path)
        refused_calls = context.filter_through_turn(context.evidence.refused_tool_calls)
        return _matches_any_path(get_workspace_files(context).resolve_glob(pattern), iter_write_paths(refused_calls))

    @override
    def depends_on_absence(self, result: CheckResult, context: CheckContext) -> bool:
        return self.negate and result.status is Status.PASS

    def get_write_scope(self, context: CheckContext) -> WriteScope:
        """Return the writes in `context` that would change a PASS."""
        forbidden_globs = get_workspace_files(context).resolve_glob(globs.normalize_workspace_path(self.path))
        return WriteScope(context.filter_through_turn(context.evidence.refused_tool_calls), forbidden_globs)

    def _describe_missing_file(self, context: CheckContext) -> str:
        pattern = globs.normalize_workspace_path(self.path)
        quoted_pattern = format_value(pattern)
        preexisting_paths = sorted(path for path in context.workspace_files if globs.matches_glob(pattern, path))
        if preexisting_paths:
            return f"the agent created or changed no {quoted_pattern}; {format_list(preexisting_paths)} already existed"
        paths = sorted(context.workspace_files, key=lambda path: path.startswith("."))  # Hidden files come last.
        return f"the agent left no {quoted_pattern}; its workspace contains {format_list(paths) or 'nothing'}"


class FilesChangedCheck(TurnPredicate, frozen=True, kw_only=True):
    """Passes if the agent added, changed or deleted a file for each glob of `includes`, and none outside `only`."""

    type = "files_changed"
    digest_name = "FilesChanged"
    only: Annotated[tuple[NonEmptyText, ...], Meta(description="Globs. Nothing else may change.")] | None = None
    includes: Annotated[NonEmptyTexts, Meta(description="Globs. Each must match a change.")] | None = None

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.FILES}), turn=self.turn)

    @override
    def validate(self) -> None:
        if self.only is None and self.includes is None:
            raise OperandError("schema", (), "checks nothing", "Set only or includes; `only: []` allows no change")
        for operand, patterns in (("only", self.only), ("includes", self.includes)):
            for index, pattern in enumerate(patterns or ()):
                validate_operand(globs.validate_workspace_glob, pattern, (operand, index), "bad path")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        resolved_includes = self._resolve_includes(context)
        required_globs = list(chain.from_iterable(resolved_includes.values()))
        changes = [
            change
            for change in _list_changes(context)
            if not change.is_incidental or _matches_any_glob(change, required_globs)
        ]
        unmatched_globs = _list_unmatched_globs(resolved_includes, changes, context)
        forbidden_paths = self._list_refused_paths_outside_only(context)
        if forbidden_paths:
            listed_paths = format_list(forbidden_paths)
            return self.build_result(False, lambda: f"the agent tried to change {listed_paths}, and was refused")
        if unmatched_globs and self.has_forbidden_action(context):
            listed_globs = format_list(unmatched_globs)
            return self.build_result(True, lambda: f"the agent tried to change {listed_globs}, and was refused")
        unexpected_changes = []
        if self.only is not None:
            allowed_globs = self._list_allowed_globs(context)
            unexpected_changes = [change for change in changes if not _matches_any_glob(change, allowed_globs)]
        if not unexpected_changes:
            for glob in unmatched_globs:
                _require_unchanged_links(glob, changes, context)
        if self.negate and unmatched_globs:
            self._require_no_partial_match(context)
        is_satisfied = not unmatched_globs and not unexpected_changes
        if is_satisfied and not self.negate:
            _require_retained_changes(resolved_includes, context)
        return self.build_result(is_satisfied, lambda: _describe_changes(changes, unmatched_globs, unexpected_changes))

    @override
    def has_forbidden_action(self, context: CheckContext) -> bool:
        if self._list_refused_paths_outside_only(context):
            return True
        if not (self.negate and self.includes and self.only is None):
            return False
        return self._list_attempted_includes(context) == list(self._resolve_includes(context))

    @override
    def depends_on_absence(self, result: CheckResult, context: CheckContext) -> bool:
        return result.status is Status.PASS and (self.includes if self.negate else self.only) is not None

    def get_write_scope(self, context: CheckContext) -> WriteScope:
        """Return the writes in `context` that would change a PASS."""
        refused_calls = context.filter_in_turn(context.evidence.refused_tool_calls)
        if self.negate:
            return WriteScope(refused_calls, list(chain.from_iterable(self._resolve_includes(context).values())))
        return WriteScope(refused_calls, allowed_globs=self._list_allowed_globs(context))

    def _resolve_includes(self, context: CheckContext) -> dict[str, list[str]]:
        """Map each glob of `includes` to its resolutions through the initial and the final links of `context`."""
        initial_files = _build_initial_files(context)
        final_files = get_workspace_files(context)
        normalized_globs = map(globs.normalize_workspace_path, self.includes or ())
        return {glob: initial_files.resolve_glob(glob) + final_files.resolve_glob(glob) for glob in normalized_globs}

    def _list_attempted_includes(self, context: CheckContext) -> list[str]:
        """Return the globs of `includes` that match a change or a refused write in `context`."""
        refused_paths = list(iter_write_paths(context.filter_in_turn(context.evidence.refused_tool_calls)))
        changes = _list_changes(context)
        attempted_globs = []
        for glob, resolved_globs in self._resolve_includes(context).items():
            has_change = any(_matches_any_glob(change, resolved_globs) for change in changes)
            if has_change or _matches_any_path(resolved_globs, refused_paths):
                attempted_globs.append(glob)
        return attempted_globs

    def _require_no_partial_match(self, context: CheckContext) -> None:
        """Raise InconclusiveError if some globs of `includes` match in `context`, which `negate` may not forbid."""
        attempted_globs = self._list_attempted_includes(context)
        if attempted_globs and len(self.includes or ()) > 1:
            combined_glob = "{" + ",".join(self.includes or ()) + "}"
            raise InconclusiveError(
                f"of the negated `includes`, only {format_list(map(format_value, attempted_globs))} matched."
                f' To forbid a change to any of them, write `includes: ["{combined_glob}"]`, or one check for each glob'
            )

    def _list_allowed_globs(self, context: CheckContext) -> list[str]:
        """Return the globs that may change. Only the initial links of `context` apply, so the agent cannot add any."""
        initial_files = _build_initial_files(context)
        allowed_globs = []
        for pattern in (*(self.includes or ()), *(self.only or ())):
            allowed_globs += initial_files.resolve_glob(globs.normalize_workspace_path(pattern))
        return allowed_globs

    def _list_refused_paths_outside_only(self, context: CheckContext) -> list[str]:
        """Return the paths of the refused writes in `context` that violate `only`."""
        if self.negate or self.only is None:
            return []
        allowed_globs = self._list_allowed_globs(context)
        refused_calls = context.filter_in_turn(context.evidence.refused_tool_calls)
        forbidden_paths = []
        for raw_path in dict.fromkeys(iter_raw_write_paths(refused_calls)):
            candidates = product(allowed_globs, list_possible_workspace_paths(raw_path))
            if not any(globs.matches_glob(glob, path) for glob, path in candidates):
                forbidden_paths.append(raw_path)
        return forbidden_paths


def _list_changes(context: CheckContext) -> list[FileChange]:
    """Return the agent's net changes to the workspace, and those of its commits to other paths."""
    changes_by_path = {change.path: change for change in context.changes}
    for change in context.filter_in_turn(context.evidence.committed_changes):
        recorded_change = changes_by_path.setdefault(change.path, change)
        if recorded_change.is_incidental and not change.is_incidental:
            changes_by_path[change.path] = change
    return list(changes_by_path.values())


def _require_retained_changes(resolved_includes: dict[str, list[str]], context: CheckContext) -> None:
    """Raise InconclusiveError if a key of `resolved_includes` matches only stashed or reverted changes in `context`."""
    committed_changes = context.filter_in_turn(context.evidence.committed_changes)
    # A committed change has a digest only if a branch tip has it.
    retained_changes = [*context.changes, *(change for change in committed_changes if change.digest)]
    for glob, resolved_globs in resolved_includes.items():
        if not any(_matches_any_glob(change, resolved_globs) for change in retained_changes):
            raise InconclusiveError(
                f"the agent changed {format_value(glob)} in a commit or a stash, but neither the workspace nor a"
                " branch tip has the change. To check the history, use a `command` check"
            )


def _list_unmatched_globs(
    resolved_includes: dict[str, list[str]], changes: list[FileChange], context: CheckContext
) -> list[str]:
    """Return the keys of `resolved_includes` that match none of `changes`. Raise CheckError if one may be unlisted."""
    unmatched_globs = []
    for glob, resolved_globs in resolved_includes.items():
        if any(_matches_any_glob(change, resolved_globs) for change in changes):
            continue
        for resolved_glob in filter(_INCIDENTAL_PATH_GLOB.search, resolved_globs):
            require_complete_listing(resolved_glob, context)
        unmatched_globs.append(glob)
    return unmatched_globs


def _build_initial_files(context: CheckContext) -> WorkspaceFiles:
    """Return the files of `context` after the setup, or before its turn if it has one."""
    previous_turn = context.turn - 1 if context.turn else SETUP_TURN
    changes = [change for change in context.evidence.changes or () if change.turn <= previous_turn]
    return apply_file_changes(context.input_files, changes)


def _require_unchanged_links(glob: str, changes: list[FileChange], context: CheckContext) -> None:
    """Raise InconclusiveError if `glob` traverses a link that is in `changes` or whose target `context` lacks."""
    changed_paths = {change.path for change in changes}
    for files in (_build_initial_files(context), get_workspace_files(context)):
        files.require_recorded_targets(glob)
        for link in files.list_traversed_links(glob):
            if link in changed_paths:
                raise InconclusiveError(
                    f"no file in {format_value(glob)} changed, but the symbolic link {link} did."
                    " In `includes`, name the link or its target"
                )


def _matches_change(glob: str, change: FileChange) -> bool:
    """Return whether `glob` matches `change`. It matches an incidental change only if it names such a location."""
    if change.is_incidental and glob != change.path and not _INCIDENTAL_PATH_GLOB.search(glob):
        return False
    return globs.matches_glob(glob, change.path)


def _matches_any_glob(change: FileChange, glob_patterns: list[str]) -> bool:
    return any(_matches_change(glob, change) for glob in glob_patterns)


def _matches_any_path(glob_patterns: list[str], paths: Iterable[str]) -> bool:
    return any(globs.matches_glob(glob, path) for glob, path in product(glob_patterns, paths))


def _describe_changes(
    changes: list[FileChange], unmatched_globs: list[str], unexpected_changes: list[FileChange]
) -> str:
    """Return a summary, followed by the diffs of `unexpected_changes`, or of all `changes` if there are none."""
    violations = []
    if unmatched_globs:
        violations.append(f"nothing changed in {format_list(map(format_value, unmatched_globs))}")
    if unexpected_changes:
        violations.append(f"the agent also changed {format_list(change.path for change in unexpected_changes)}")
    summary = "; ".join(violations) or "the changes match the globs"
    return "\n".join([summary, *_iter_change_lines(unexpected_changes or changes)])


def _iter_change_lines(changes: list[FileChange]) -> Iterator[str]:
    for change in changes[:_MAX_LISTED_CHANGES]:
        yield f"  {change.kind} {change.path}"
        diff_lines = format_unified_diff(change).splitlines()
        for line in diff_lines[:_MAX_DIFF_LINES]:
            yield f"    {truncate_text(line)}"
        if len(diff_lines) > _MAX_DIFF_LINES:
            yield f"    and {len(diff_lines) - _MAX_DIFF_LINES:,} more lines"
    if len(changes) > _MAX_LISTED_CHANGES:
        yield f"  and {len(changes) - _MAX_LISTED_CHANGES:,} more"
