"""The input files of a case: a mapping to bytes that leaves the content of a large fixture on disk."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, override

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.model import limits
from skill_evals.model.serialization import compute_bytes_digest, compute_digest, hash_bytes, hash_file

_EXECUTABLE_HEADERS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")  # A script, a Linux binary and a macOS binary.
_MAX_LINK_DEPTH = 40
_DEPENDENCY_PATH_PATTERN = re.compile(r"(?:^|/)(?:node_modules|site-packages)/")
_MAX_REVIEWABLE_DEPENDENCY_FILES = 200
_MAX_REVIEWABLE_BYTES = 64 * limits.MB


class FileReference(Struct, frozen=True, gc=False):
    """The content of the file at the absolute `path`, as it was when the case was loaded."""

    path: str
    size: int
    modification_time_ns: int
    digest: str
    has_executable_header: bool

    def require_unchanged(self) -> None:
        """Raise OSError if the file no longer has the content that `digest` identifies."""
        status = os.stat(self.path)
        if (status.st_size, status.st_mtime_ns) == (self.size, self.modification_time_ns):
            return
        with open(self.path, "rb") as file:
            if hash_file(file) != self.digest:
                raise OSError(f"the input file {self.path} has changed since the case was loaded")


class InputFile(Struct, frozen=True, gc=False):
    """A regular file with the content `source`, or a symbolic link if `link_target` is set."""

    source: bytes | FileReference = b""
    has_executable_mode: bool = False
    link_target: str = ""

    @property
    def size(self) -> int:
        return len(self.source) if isinstance(self.source, bytes) else self.source.size

    @property
    def is_executable(self) -> bool:
        return self.has_executable_mode or self._has_executable_header

    @property
    def content_digest(self) -> str:
        """The digest of the content, or of the target of a link."""
        if self.link_target:
            return compute_link_digest(self.link_target)
        return compute_bytes_digest(self.source) if isinstance(self.source, bytes) else self.source.digest

    @property
    def digest(self) -> str:
        """`content_digest`, combined with the mode if the content does not imply it."""
        if self.has_executable_mode and not self._has_executable_header:
            return compute_digest(self.content_digest, "executable")
        return self.content_digest

    def read_bytes(self) -> bytes:
        """Return the content. Raise OSError if it is on disk and has changed."""
        if isinstance(self.source, bytes):
            return self.source
        self.source.require_unchanged()
        with open(self.source.path, "rb") as file:
            return file.read()

    @property
    def _has_executable_header(self) -> bool:
        if isinstance(self.source, bytes):
            return has_executable_header(self.source)
        return self.source.has_executable_header


class InputFiles(Mapping[str, bytes]):
    """The content of `entries` by workspace path, read on access. A path that ends in `/` is an empty directory.

    A link has the content of its target, or no content if that is not a file. `|` merges without reading.
    """

    def __init__(self, entries: Mapping[str, InputFile] = frozendict()) -> None:
        self.entries = entries

    @classmethod
    def wrap(cls, files: Mapping[str, bytes]) -> InputFiles:
        """Return `files` as an instance of this class, without copying any content."""
        if isinstance(files, InputFiles):
            return files
        return cls({path: InputFile(content) for path, content in files.items()})

    @property
    def digests_by_path(self) -> dict[str, str]:
        return {path: entry.digest for path, entry in self.entries.items()}

    @cached_property
    def digest(self) -> str:
        """The digest of the paths and the contents, or the empty string if there are no files."""
        return compute_digest(self.digests_by_path) if self.entries else ""

    def filter_paths(self, is_included: Callable[[str], bool]) -> InputFiles:
        """Return the entries whose paths `is_included` accepts."""
        return InputFiles({path: entry for path, entry in self.entries.items() if is_included(path)})

    def map_paths(self, get_new_path: Callable[[str], str]) -> InputFiles:
        """Return the same entries, each at the path that `get_new_path` returns for its current one."""
        return InputFiles({get_new_path(path): entry for path, entry in self.entries.items()})

    def get_target_entry(self, path: str) -> InputFile:
        """Return the file that `path` resolves to, or the entry of `path` if it is a link to no file."""
        entry = self.entries[path]
        if not entry.link_target:
            return entry
        return self.entries.get(resolve_links(path, self._link_targets), entry)

    def iter_reachable_files(self) -> Iterator[tuple[str, InputFile]]:
        """Yield every path with its file, including the paths that lead through a link to a directory.

        The links that a package manager creates in `node_modules` are not followed, because there can be thousands.
        """
        for path in self.entries:
            yield path, self.get_target_entry(path)
        for path in self._link_targets:
            if path.startswith(".") or "node_modules/" not in path:
                yield from self._iter_linked_files(path, path, frozenset())

    def __or__(self, other: Mapping[str, bytes]) -> InputFiles:
        if not other:
            return self
        other_files = InputFiles.wrap(other)
        if not self:
            return other_files  # It is not copied, so that the cases which declare it share one mapping.
        return InputFiles({**self.entries, **other_files.entries})

    @override
    def __getitem__(self, path: str) -> bytes:
        return self.get_target_entry(path).read_bytes()

    @override
    def __contains__(self, path: object) -> bool:
        return path in self.entries

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    @override
    def __len__(self) -> int:
        return len(self.entries)

    @override
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(self) == len(other) and self.digest == InputFiles.wrap(other).digest

    @override
    def __hash__(self) -> int:
        return hash(self.digest)

    @override
    def __repr__(self) -> str:
        return f"InputFiles({list(self.entries)})"

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the contents instead of the references, because a cluster's worker does not have the project."""
        entries = {path: replace(entry, source=entry.read_bytes()) for path, entry in self.entries.items()}
        return InputFiles, (entries,)

    @cached_property
    def _link_targets(self) -> dict[str, str]:
        return {path: entry.link_target for path, entry in self.entries.items() if entry.link_target}

    def _iter_linked_files(
        self, alias: str, link_path: str, followed_links: frozenset[str]
    ) -> Iterator[tuple[str, InputFile]]:
        """Yield the files in the directory that `link_path` resolves to, with their paths below `alias`."""
        directory = resolve_links(link_path, self._link_targets)
        if link_path in followed_links or directory in self.entries:
            return
        prefix = f"{directory}/" if directory else ""
        for path, entry in self.entries.items():
            if not path.startswith(prefix):
                continue
            aliased_path = f"{alias}/{path.removeprefix(prefix)}"
            yield aliased_path, self.get_target_entry(path)
            # Links that all lead to an ancestor would multiply the paths, so only a dot directory follows them.
            if entry.link_target and (alias.startswith(".") or not link_path.startswith(prefix)):
                yield from self._iter_linked_files(aliased_path, path, followed_links | {link_path})


def has_executable_header(content: bytes) -> bool:
    """Return whether `content` starts like a script or a compiled program, which is executable whatever its mode."""
    return content.startswith(_EXECUTABLE_HEADERS)


def compute_files_digest(files: Mapping[str, bytes]) -> str:
    """Return the digest of the paths and contents in `files`, or the empty string if there are none."""
    return InputFiles.wrap(files).digest if files else ""


def list_reviewable_paths(paths: Collection[str]) -> list[str]:
    """Return `paths` without those of installed dependencies, if these are too many for a person or a judge to read."""
    own_paths = [path for path in paths if not _DEPENDENCY_PATH_PATTERN.search(path)]
    if len(paths) - len(own_paths) > _MAX_REVIEWABLE_DEPENDENCY_FILES:
        return own_paths
    return list(paths)


def select_reviewable_files(files: Mapping[str, bytes]) -> InputFiles:
    """Return the `files` at reviewable paths, smallest first, up to a total of `_MAX_REVIEWABLE_BYTES`."""
    entries = InputFiles.wrap(files).entries
    selected_entries = {}
    remaining_bytes = _MAX_REVIEWABLE_BYTES
    for path in sorted(list_reviewable_paths(entries), key=lambda path: entries[path].size):
        remaining_bytes -= entries[path].size
        if remaining_bytes < 0:
            break
        selected_entries[path] = entries[path]
    return InputFiles(selected_entries)


def compute_link_digest(target: str) -> str:
    """Return the digest of a symbolic link to `target`."""
    return hash_bytes(b"link:" + os.fsencode(target))


def resolve_links(path: str, link_targets: Mapping[str, str]) -> str:
    """Return `path` with each component that is a key of `link_targets` replaced. The root is the empty string."""
    resolved_path = ""
    pending_names = path.split("/")
    link_count = 0
    while pending_names and link_count <= _MAX_LINK_DEPTH:
        name = pending_names.pop(0)
        if name == "..":
            resolved_path = posixpath.dirname(resolved_path)
        elif name not in ("", "."):
            candidate = posixpath.join(resolved_path, name)
            if candidate in link_targets:
                pending_names[:0] = link_targets[candidate].split("/")
                link_count += 1
            else:
                resolved_path = candidate
    return path if pending_names else resolved_path
