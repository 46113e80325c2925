"""Read-only access to a git repository whose configuration is not trusted."""

import hashlib
import os
import posixpath
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any, cast, override

from msgspec import Struct

from skill_evals.errors import InputError, UsageError
from skill_evals.model import limits
from skill_evals.model.input_files import InputFile
from skill_evals.project.files import DirectoryListing, Project, create_outside_root_error, create_size_limit_error
from skill_evals.text.paths import get_parent_path, join_path

# Reading objects and the index runs no filter or hook. It can still start a file system monitor, disabled here, and
# the transport through which a partial clone fetches missing objects, disabled by `build_git_environment`.
GIT_COMMAND = ("git", "-c", "core.fsmonitor=false")

_DIRECTORY_MODE = b"40000"
_EXECUTABLE_MODE = b"100755"
_LINK_MODE = b"120000"
_SUBMODULE_MODE = b"160000"
_MAX_LINK_DEPTH = 40
_LFS_POINTER_PATTERN = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\n")


def build_git_environment() -> dict[str, str]:
    """Return an environment in which git fetches nothing and takes no optional lock."""
    return {**os.environ, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}


def run_git(directory: str | os.PathLike[str], *arguments: str) -> str:
    """Run git with `arguments` in `directory` and return its output. Raise OSError with git's message if it fails."""
    result = subprocess.run(
        [*GIT_COMMAND, *arguments],
        cwd=directory,
        env=build_git_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if result.returncode:
        raise OSError(os.fsdecode(result.stderr).strip())
    return os.fsdecode(result.stdout).removesuffix("\n")


@contextmanager
def open_project_at_ref(project: Project, ref: str) -> Iterator[Project]:
    """Yield `project` as it was at `ref`. Files are read from git's objects on demand, and nothing is checked out.

    Raise UsageError if git cannot resolve `ref`.
    """
    try:
        root_prefix = run_git(project.root, "rev-parse", "--show-prefix")
        tree_id = run_git(project.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}")
    except OSError as error:
        raise UsageError(f"git cannot read {ref}: {error}") from None
    # The process exits when its input closes, which the operating system guarantees however this process ends.
    with subprocess.Popen(
        [*GIT_COMMAND, "cat-file", "--batch"],
        cwd=project.root,
        env=build_git_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        reader = _GitObjectReader(cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout), ref)
        root_entry = _GitTreeEntry(_DIRECTORY_MODE, tree_id)
        for name in filter(None, root_prefix.split("/")):
            root_entry = reader.list_children(root_entry).get(name, _EMPTY_DIRECTORY_ENTRY)
        yield _GitRefProject(project, reader, root_entry)


class _GitTreeEntry(Struct, frozen=True):
    mode: bytes
    object_id: str

    @property
    def is_directory(self) -> bool:
        return self.mode in (_DIRECTORY_MODE, _SUBMODULE_MODE)


# A submodule is treated as a directory without children.
_EMPTY_DIRECTORY_ENTRY = _GitTreeEntry(_SUBMODULE_MODE, "")


class _GitObjectReader:
    """A client of `git cat-file --batch`."""

    def __init__(self, requests: IO[bytes], responses: IO[bytes], ref: str) -> None:
        self._requests = requests
        self._responses = responses
        self._ref = ref
        self.list_children = cache(self._read_children)

    def read_object(self, entry: _GitTreeEntry, max_bytes: int | None = None) -> bytes:
        """Return the content of `entry`, truncated to `max_bytes`. Raise UsageError if the object is missing."""
        content, _ = self._request_object(entry, max_bytes)
        return content

    def read_size(self, entry: _GitTreeEntry) -> int:
        """Return the size of `entry` in bytes. Raise UsageError if the object is missing."""
        _, size = self._request_object(entry, 0)
        return size

    def _request_object(self, entry: _GitTreeEntry, max_bytes: int | None) -> tuple[bytes, int]:
        self._requests.write(f"{entry.object_id}\n".encode())
        self._requests.flush()
        size_field = self._responses.readline().rpartition(b" ")[2].strip()
        if not size_field.isdigit():
            raise UsageError(f"git cannot read {self._ref}: objects are missing from this clone. Fetch all its objects")
        size = int(size_field)
        content = self._responses.read(size if max_bytes is None else min(size, max_bytes))
        # Discard the rest of the object and the newline that follows it.
        for remaining_bytes in range(size - len(content) + 1, 0, -limits.MB):
            self._responses.read(min(remaining_bytes, limits.MB))
        return content, size

    def _read_children(self, directory: _GitTreeEntry) -> dict[str, _GitTreeEntry]:
        if directory.mode != _DIRECTORY_MODE:
            return {}
        id_byte_count = len(directory.object_id) // 2
        entries = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % id_byte_count, self.read_object(directory))
        return {os.fsdecode(name): _GitTreeEntry(mode, object_id.hex()) for mode, name, object_id in entries}


class _DirEntryAdapter(Struct, frozen=True):
    """The part of `os.DirEntry` that `DirectoryListing` uses."""

    name: str
    is_link: bool
    is_directory: bool

    def is_symlink(self) -> bool:
        return self.is_link

    def is_dir(self) -> bool:
        return self.is_directory


class _GitRefProject(Project):
    """A project whose files come from the git tree `root_entry`."""

    def __init__(self, work_tree: Project, reader: _GitObjectReader, root_entry: _GitTreeEntry) -> None:
        super().__init__(work_tree.root)
        self.work_tree = work_tree
        self._reader = reader
        self._root_entry = root_entry
        self._resolve = cache(self._resolve_uncached)

    @override
    def to_relative_path(self, path: str | os.PathLike[str]) -> str:
        project_path = os.fspath(path).removeprefix(self.to_absolute_path(""))
        if project_path == os.fspath(path):
            return super().to_relative_path(path)
        real_path, _ = self._resolve(project_path)
        return real_path

    @override
    def contains_path(self, path: str) -> bool:
        real_path, _ = self._resolve(path)
        return not _is_outside_root(real_path)

    @override
    def exists(self, path: str) -> bool:
        _, entry = self._resolve(path)
        return entry is not None

    @override
    def is_file(self, path: str) -> bool:
        return self.exists(path) and not self.is_directory(path)

    @override
    def is_directory(self, path: str) -> bool:
        _, entry = self._resolve(path)
        return entry is not None and entry.is_directory

    @override
    def list_directory(self, directory: str, *, include_all: bool = False) -> DirectoryListing:
        return DirectoryListing(directory, cast(Any, self._iter_directory_entries(directory)), include_all)

    @override
    def read_head(self, path: str, size: int) -> bytes:
        entry = self._get_entry(path)
        if entry.is_directory:
            raise InputError("unreadable", path, "is not a file")
        return self._reader.read_object(entry, size)

    @override
    def read_bytes(self, path: str) -> bytes:
        stored_content = self.read_head(path, limits.MAX_INPUT_FILE_BYTES + 1)
        if len(stored_content) > limits.MAX_INPUT_FILE_BYTES:
            raise create_size_limit_error(path)
        with suppress(InputError):
            work_tree_content = self.work_tree.read_bytes(path)
            if _is_unchanged_checkout(stored_content, work_tree_content):
                return work_tree_content
        return stored_content

    @override
    def get_file_size(self, path: str) -> int:
        return self._reader.read_size(self._get_entry(path))

    @override
    def read_input_file(self, path: str, max_resident_bytes: int) -> InputFile:
        """Return `path` as in the work tree if it is unchanged there. Otherwise only memory can hold its content."""
        is_executable = self._get_entry(path).mode == _EXECUTABLE_MODE and os.name == "posix"
        stored_content = self.read_head(path, limits.MAX_WORKSPACE_BYTES)
        with suppress(InputError, OSError):
            work_tree_file = self.work_tree.read_input_file(path, max_resident_bytes)
            if _is_unchanged_checkout(stored_content, work_tree_file.read_bytes()):
                return InputFile(work_tree_file.source, is_executable)
        return InputFile(stored_content, is_executable)

    @override
    def read_link(self, path: str) -> str:
        siblings = self._reader.list_children(self._get_entry(get_parent_path(path)))
        return os.fsdecode(self._reader.read_object(siblings[posixpath.basename(path)]))

    def _iter_directory_entries(self, directory: str) -> Iterator[_DirEntryAdapter]:
        for name, entry in self._reader.list_children(self._get_entry(directory)).items():
            is_link = entry.mode == _LINK_MODE
            is_directory = self.is_directory(join_path(directory, name)) if is_link else entry.is_directory
            yield _DirEntryAdapter(name, is_link, is_directory)

    def _get_entry(self, path: str) -> _GitTreeEntry:
        real_path, entry = self._resolve(path)
        if _is_outside_root(real_path):
            raise create_outside_root_error(path)
        if entry is None:
            raise InputError("unreadable", path, "cannot be read: No such file or directory")
        return entry

    def _resolve_uncached(self, path: str, link_depth: int = 0) -> tuple[str, _GitTreeEntry | None]:
        """Return `path` with symbolic links resolved, and its entry if it exists.

        The returned path starts with `..` if `path` resolves to a location outside the root.
        """
        if not path:
            return "", self._root_entry
        parent_path, parent_entry = self._resolve(get_parent_path(path), link_depth)
        name = path.rpartition("/")[2]
        if name in ("", ".", ".."):
            real_path = posixpath.normpath(posixpath.join(parent_path, name))
            if _is_outside_root(real_path):
                return real_path, None
            return self._resolve("" if real_path == "." else real_path, link_depth)
        entry = None
        if parent_entry is not None:
            entry = self._reader.list_children(parent_entry).get(name)
        if entry is None or entry.mode != _LINK_MODE:
            return join_path(parent_path, name), entry
        link_target = os.fsdecode(self._reader.read_object(entry))
        if os.path.isabs(link_target) or link_depth > _MAX_LINK_DEPTH:
            return "..", None
        return self._resolve(join_path(parent_path, link_target), link_depth + 1)


def _is_outside_root(real_path: str) -> bool:
    return real_path.partition("/")[0] == ".."


def _is_unchanged_checkout(stored_content: bytes, work_tree_content: bytes) -> bool:
    """Return whether `work_tree_content` is `stored_content` after git's LFS filter or line ending conversion.

    git's filters are arbitrary programs and are never run. This covers the two common ones, for an unchanged file.
    """
    lfs_pointer = _LFS_POINTER_PATTERN.match(stored_content)
    if lfs_pointer:
        return lfs_pointer[1].decode() == hashlib.sha256(work_tree_content).hexdigest()
    return work_tree_content.replace(b"\r\n", b"\n") == stored_content
