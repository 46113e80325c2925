"""Updating the copies of a target in a case's input files and commits.

An unchanged copy would give the original target to every variant.
"""

import codecs
import posixpath
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.model import limits
from skill_evals.model.episodes import ScenarioCommit
from skill_evals.model.input_files import InputFiles
from skill_evals.model.targets import Target


class FileRevision(Struct, frozen=True):
    """The change that a variant makes to a file whose path ends in `path_suffix`. `new_content` None removes it."""

    path_suffix: str
    old_content: bytes
    new_content: bytes | None
    is_main_file: bool = True
    """Whether to also match an exact copy under another name, and a version that shares most of its lines."""


def list_file_revisions(target: Target, revised_target: Target | None) -> list[FileRevision]:
    """Return the file changes from `target` to `revised_target`, which is None if the target is removed."""
    new_content = None
    new_references: Mapping[str, bytes] = {}
    if revised_target is not None:
        new_content = revised_target.text.encode()
        new_references = revised_target.references

    filenames = [posixpath.basename(target.file)]
    for part in target.parts:
        filenames.append(posixpath.basename(part.file))
    revisions = []
    for filename in dict.fromkeys(filenames):
        revisions.append(FileRevision(filename, target.text.encode(), new_content))
    for path, old_content in target.references.items():
        revisions.append(FileRevision(path, old_content, new_references.get(path), is_main_file=False))
    return [revision for revision in revisions if revision.old_content != revision.new_content]


def update_target_copies(case: Case, revisions: list[FileRevision]) -> Case:
    """Return `case` with `revisions` applied to its input files and to the files of its commits."""
    if not revisions or not (case.files or case.scenario.git):
        return case
    commits = case.scenario.git
    if commits:
        commits = tuple(_update_commit(commit, revisions) for commit in commits)
    return replace(case, files=_update_files(case.files, revisions), scenario=replace(case.scenario, git=commits))


def _update_commit(commit: ScenarioCommit, revisions: list[FileRevision]) -> ScenarioCommit:
    files: dict[str, str | None] = dict.fromkeys(commit.files)
    contents = {path: text.encode() for path, text in commit.files.items() if text is not None}
    for path, content in _update_files(contents, revisions).items():
        files[path] = content.decode(errors="replace")
    return replace(commit, files=files)


def _update_files(files: Mapping[str, bytes], revisions: list[FileRevision]) -> InputFiles:
    updated_entries = {}
    for path, entry in InputFiles.wrap(files).entries.items():
        if entry.link_target or entry.size > limits.MAX_INPUT_FILE_BYTES:
            updated_entries[path] = entry
            continue
        content = entry.read_bytes()
        new_content = _update_content(path, content, revisions)
        if new_content is content:
            updated_entries[path] = entry
        elif new_content is not None:
            updated_entries[path] = replace(entry, source=new_content)
    return InputFiles(updated_entries)


def _update_content(path: str, content: bytes, revisions: list[FileRevision]) -> bytes | None:
    """Apply the first of `revisions` that matches the file at `path`. Return None if it removes the file."""
    for revision in revisions:
        has_matching_path = f"/{path}".endswith(f"/{revision.path_suffix}")
        has_similar_size = 0 < len(content) <= 2 * len(revision.old_content) + len(codecs.BOM_UTF8)
        can_be_copy = has_matching_path or (revision.is_main_file and has_similar_size)
        if can_be_copy and _normalize_lines(content) == _normalize_lines(revision.old_content):
            return revision.new_content
        if has_matching_path and revision.is_main_file and _has_majority_overlap(content, revision.old_content):
            if revision.new_content is None:
                return None
            return _remove_deleted_lines(content, revision.old_content, revision.new_content)
    return content


def _normalize_lines(content: bytes) -> list[bytes]:
    """Return the non-blank lines of `content`, without a byte order mark or trailing whitespace."""
    return [line.rstrip() for line in content.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]


def _has_majority_overlap(first: bytes, second: bytes) -> bool:
    """Return whether most of the shorter text is in the longer one, as for an excerpt or an earlier draft."""
    line_sets = set(_normalize_lines(first)), set(_normalize_lines(second))
    shorter_lines, longer_lines = sorted(line_sets, key=len)
    shared_length = sum(map(len, shorter_lines & longer_lines))
    return 2 * shared_length > sum(map(len, shorter_lines))


def _remove_deleted_lines(content: bytes, old_content: bytes, new_content: bytes) -> bytes:
    """Return `content` without the lines that are in `old_content` and not in `new_content`."""
    deleted_lines = set(_normalize_lines(old_content)) - set(_normalize_lines(new_content))
    return b"".join(line for line in content.splitlines(keepends=True) if line.rstrip() not in deleted_lines)
