"""Operations on the recorded changes to a workspace: merging them over turns, applying them and diffing them."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import override
lazy import difflib

from msgspec.structs import replace

from skill_evals.errors import InconclusiveError
from skill_evals.model import limits
from skill_evals.model.evidence import SETUP_TURN, Evidence, FileChange
from skill_evals.model.input_files import InputFile, InputFiles, resolve_links
from skill_evals.model.link_digests import get_link_target
from skill_evals.text import globs
from skill_evals.text.formatting import format_value, normalize_unicode

_MAX_ALIGNED_LINES = 1000
_CONTEXT_LINES = 3
_ALWAYS_VISIBLE_PREFIXES = (".git/hooks/", ".git/config")

FileContents = Mapping[str, bytes | str | None]
"""The content of each file by path. It is None if it was not captured."""
DiffHunk = Sequence[tuple[str, int, int, int, int]]
"""A group of opcodes, as `difflib.SequenceMatcher` returns them."""


class WorkspaceFiles(Mapping[str, bytes | str | None]):
    """The contents of `entries`. An input file is read on access, and symbolic links are resolved.

    `uncaptured_paths` have neither a recorded text nor a recorded link target, so each may be a link.
    """

    def __init__(self, entries: Mapping[str, InputFile | str | None], uncaptured_paths: Collection[str]) -> None:
        self._entries = entries
        self._uncaptured_paths = uncaptured_paths
        self._link_targets: dict[str, str] = {}
        self._external_links: list[str] = []
        for path, entry in entries.items():
            if not isinstance(entry, InputFile) or not entry.link_target:
                continue
            target_path = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.link_target))
            if f"{target_path}/".startswith(("/", "../")):
                self._external_links.append(path)
            else:
                self._link_targets[path] = entry.link_target

    def resolve_glob(self, glob: str) -> list[str]:
        """Return `glob`, and a glob for its matches below the target of each symbolic link that it traverses."""
        resolved_globs = [glob]
        for pending_glob in resolved_globs:  # The loop also visits the globs that it appends.
            for link in self._link_targets:
                suffix = globs.remove_matching_prefix(pending_glob, link)
                if suffix is None:
                    continue
                target = self._resolve_path(link)
                if not suffix and pending_glob != link and target not in self._entries:
                    continue  # A trailing wildcard does not match the content of a directory.
                resolved_glob = posixpath.normpath(posixpath.join(target, suffix))
                if resolved_glob not in resolved_globs:
                    resolved_globs.append(resolved_glob)
        return resolved_globs

    def list_traversed_links(self, glob: str) -> list[str]:
        """Return the symbolic links to directories that `glob` traverses."""
        links = [link for link in self._link_targets if self._resolve_path(link) not in self._entries]
        return [link for link in links if globs.remove_matching_prefix(glob, link)]

    def require_recorded_targets(self, glob: str) -> None:
        """Raise InconclusiveError if `glob` may traverse a symbolic link whose target was not recorded."""
        for resolved_glob in self.resolve_glob(glob):
            links = [link for link in self._external_links if globs.remove_matching_prefix(resolved_glob, link)]
            links += [path for path in self._uncaptured_paths if resolved_glob.startswith(f"{path}/")]
            if links:
                raise InconclusiveError(
                    f"{format_value(glob)} traverses {links[0]}, which may be a symbolic link to a directory that"
                    " was not recorded. Use a `command` check"
                )

    @override
    def __getitem__(self, path: str) -> bytes | str | None:
        if path not in self:
            raise KeyError(path)
        entry = self._entries.get(self._resolve_path(path))
        if not isinstance(entry, InputFile):
            return entry
        if entry.link_target or entry.size > limits.MAX_INPUT_FILE_BYTES:
            return None
        try:
            return entry.read_bytes()
        except OSError:
            return None

    @override
    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and (path in self._entries or self._resolve_path(path) in self._entries)

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    @override
    def __len__(self) -> int:
        return len(self._entries)

    def _resolve_path(self, path: str) -> str:
        if not self._link_targets or path.endswith("/"):
            return path
        return resolve_links(path, self._link_targets)


def compute_net_changes(changes: Iterable[FileChange]) -> list[FileChange]:
    """Merge the agent's `changes` into one for each path. Omit the setup's, and those that a later turn reverted."""
    first_changes: dict[str, FileChange] = {}
    last_changes: dict[str, FileChange] = {}
    for change in changes:
        if change.turn != SETUP_TURN:
            first_changes.setdefault(change.path, change)
            last_changes[change.path] = change
    net_changes = []
    for path, first_change in first_changes.items():
        net_change = _merge_changes(first_change, last_changes[path])
        if net_change is not None:
            net_changes.append(net_change)
    return net_changes


def apply_file_changes(files: Mapping[str, bytes], changes: Iterable[FileChange]) -> WorkspaceFiles:
    """Return the input files `files` with `changes` applied in order."""
    entries: dict[str, InputFile | str | None] = {}
    for path, entry in InputFiles.wrap(files).entries.items():
        entries[normalize_unicode(path)] = entry
    uncaptured_paths: set[str] = set()
    for change in changes:
        uncaptured_paths.discard(change.path)
        link_target = get_link_target(change)
        if change.kind == "deleted":
            entries.pop(change.path, None)
        elif link_target:
            entries[change.path] = InputFile(link_target=link_target)
        else:
            entries[change.path] = change.text
            if change.text is None and change.digest:  # An empty directory has no digest.
                uncaptured_paths.add(change.path)
    return WorkspaceFiles(entries, sorted(uncaptured_paths))


def decode_file_content(content: bytes | str | None) -> str | None:
    """Return `content` as text, or None if it was not captured or is not UTF-8."""
    if not isinstance(content, bytes):
        return content
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def list_visible_changes(evidence: Evidence) -> list[FileChange]:
    """Return the agent's changes in each turn that a reviewer sees.

    Incidental changes by git and other tools are omitted, except those to git's hooks and configuration.
    """
    visible_changes = []
    for change in evidence.changes or ():
        if change.turn == SETUP_TURN:
            continue
        if not change.is_incidental or change.path.startswith(_ALWAYS_VISIBLE_PREFIXES):
            visible_changes.append(change)
    return visible_changes


def is_text_captured(change: FileChange) -> bool:
    """Return whether the content of the file after `change` is known."""
    return change.kind == "deleted" or change.text is not None


def format_unified_diff(change: FileChange) -> str:
    """Return the hunks of a unified diff for `change`, or an empty string if its text was not captured."""
    if not is_text_captured(change):
        return ""
    old_lines = (change.previous_text or "").splitlines()
    new_lines = (change.text or "").splitlines()
    prefix_length = _count_common_leading_lines(old_lines, new_lines)
    suffix_length = _count_common_leading_lines(old_lines[prefix_length:][::-1], new_lines[prefix_length:][::-1])
    skipped_at_start = max(0, prefix_length - _CONTEXT_LINES)
    skipped_at_end = max(0, suffix_length - _CONTEXT_LINES)
    old_lines = old_lines[skipped_at_start : len(old_lines) - skipped_at_end]
    new_lines = new_lines[skipped_at_start : len(new_lines) - skipped_at_end]
    diff_lines: list[str] = []
    for hunk in _compute_hunks(old_lines, new_lines):
        diff_lines += _iter_hunk_lines(hunk, old_lines, new_lines, skipped_at_start)
    return "\n".join(diff_lines)


def _merge_changes(first: FileChange, last: FileChange) -> FileChange | None:
    """Return the net effect of the `first` and `last` changes to one path, or None if they cancel out."""
    if first is last:
        return first
    if first.kind == "added":
        if last.kind == "deleted":
            return None
        return replace(last, kind="added", previous_text=None)
    if last.kind == "deleted":
        return replace(last, previous_text=first.previous_text)
    if last.text is not None and last.text == first.previous_text:
        return None
    return replace(last, kind="changed", previous_text=first.previous_text)


def _count_common_leading_lines(old_lines: list[str], new_lines: list[str]) -> int:
    for index, (old_line, new_line) in enumerate(zip(old_lines, new_lines, strict=False)):
        if old_line != new_line:
            return index
    return min(len(old_lines), len(new_lines))


def _compute_hunks(old_lines: list[str], new_lines: list[str]) -> Iterable[DiffHunk]:
    if min(len(old_lines), len(new_lines)) > _MAX_ALIGNED_LINES:  # Aligning lines takes quadratic time.
        return [[("replace", 0, len(old_lines), 0, len(new_lines))]]
    return difflib.SequenceMatcher(None, old_lines, new_lines).get_grouped_opcodes(_CONTEXT_LINES)


def _iter_hunk_lines(hunk: DiffHunk, old_lines: list[str], new_lines: list[str], line_offset: int) -> Iterator[str]:
    """Yield the header and the lines of `hunk`. `line_offset` is added to the line numbers in the header."""
    _, old_start, _, new_start, _ = hunk[0]
    _, _, old_end, _, new_end = hunk[-1]
    old_range = _format_line_range(line_offset + old_start, old_end - old_start)
    new_range = _format_line_range(line_offset + new_start, new_end - new_start)
    yield f"@@ -{old_range} +{new_range} @@"
    for tag, old_start, old_end, new_start, new_end in hunk:
        old_prefix = " " if tag == "equal" else "-"
        for line in old_lines[old_start:old_end]:
            yield old_prefix + line
        if tag != "equal":
            for line in new_lines[new_start:new_end]:
                yield "+" + line


def _format_line_range(start_index: int, length: int) -> str:
    """Format a range for a hunk header. Lines are counted from 1, and an empty range names the line before it."""
    line_number = start_index + 1 if length else start_index
    return f"{line_number},{length}"
