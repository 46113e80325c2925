"""Access to a project's files by POSIX path relative to its root. Nothing outside the root is ever read."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skill_evals.errors import InputError, UsageError
from skill_evals.model import limits
from skill_evals.model.diagnostics import KeyPath, Problem
from skill_evals.model.input_files import FileReference, InputFile, has_executable_header
from skill_evals.model.serialization import hash_file
from skill_evals.text.paths import get_parent_path, iter_ancestors, join_path

SKILL_FILENAME = "SKILL.md"
PROBE_FILENAMES = ("tests.yaml", "tests.yml")
EVAL_DIRECTORY_NAMES = frozenset({"evals", "eval", "evaluations"})
TEST_DIRECTORY_NAMES = frozenset({"test", "tests", "testing", "benchmark", "benchmarks", "evaluation"})
SKIPPED_DIRECTORY_NAMES = frozenset(
    {".git", ".hg", ".svn", ".skill-eval", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"}
)
VIRTUAL_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
KEPT_WORKSPACE_MARKER = ".skill-eval-workspace"
"""The name of the file that identifies a directory as a workspace that --keep-workspaces saved."""

_DATA_DIRECTORY_NAMES = frozenset({"files", "fixtures", "inputs", "outputs", "results", "runs"})
_GENERATED_DIRECTORY_MARKERS = VIRTUAL_ENVIRONMENT_MARKERS | {KEPT_WORKSPACE_MARKER}
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class DirectoryListing:
    """The names in the directory `path`: `files`, `directories`, and which of either are symbolic `links`.

    Unless `include_all` is true, dependency directories are omitted, and a virtual environment or a kept workspace
    is listed as empty.
    """

    __slots__ = ("directories", "files", "links", "path")

    def __init__(self, path: str, entries: Iterable[os.DirEntry[str]], include_all: bool = False) -> None:
        self.path = path
        self.files: set[str] = set()
        self.directories: set[str] = set()
        self.links: set[str] = set()
        for entry in entries:
            if entry.name in _GENERATED_DIRECTORY_MARKERS and not include_all:
                self.files.clear()
                self.directories.clear()
                self.links.clear()
                return
            if entry.is_symlink():
                self.links.add(entry.name)
            if not _is_directory_entry(entry):
                self.files.add(entry.name)
            elif include_all or entry.name not in SKIPPED_DIRECTORY_NAMES:
                self.directories.add(entry.name)


class Project:
    """The files below `root`. Methods take project paths: POSIX, relative to `root`, and empty for `root` itself."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = os.path.realpath(root)
        self.work_tree = self
        """The project as it is on disk, which differs from this one if this one is read from a git ref."""
        self.load_problems: list[Problem] = []
        """The problems found during loading that do not prevent a case from running."""
        self.validated_predicate_specs: set[str] = set()
        self.preparsed_files: dict[str, tuple[Any, dict[KeyPath, int]]] = {}
        """The data and line numbers passed to `Document.from_data`, by path, so that the file can be reopened."""
        self._root_prefix = os.path.join(self.root, "")
        self._is_inside_by_directory = {"": True}

    def to_absolute_path(self, path: str) -> str:
        return self._root_prefix + path

    def to_relative_path(self, path: str | os.PathLike[str]) -> str:
        """Return the project path of the file system path `path`. It starts with `..` if `path` is outside the root."""
        try:
            relative_path = Path(os.path.relpath(os.path.realpath(path), self.root)).as_posix()
        except ValueError:
            raise UsageError(f"{path} is not on the same drive as the project root {self.root}") from None
        return "" if relative_path == "." else relative_path

    def resolve_links(self, path: str) -> str:
        """Return the project path `path` with its symbolic links resolved."""
        return self.to_relative_path(self.to_absolute_path(path))

    def get_basename(self, path: str) -> str:
        """Return the last component of `path`, or the name of the root directory if `path` is empty."""
        return posixpath.basename(path) or os.path.basename(self.root)

    def contains_path(self, path: str) -> bool:
        """Return whether `path` is inside the root after symbolic links are resolved."""
        real_path = os.path.realpath(self.to_absolute_path(path))
        return os.path.join(real_path, "").startswith(self._root_prefix)

    def exists(self, path: str) -> bool:
        return os.path.exists(self.to_absolute_path(path))

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.to_absolute_path(path))

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(self.to_absolute_path(path))

    def find_path(self, name: str, directory: str) -> str | None:
        """Resolve the path `name` against `directory` and then each of its ancestors.

        Return the first result that exists inside the root, or None.
        """
        if "\0" in name:
            return None
        if os.path.isabs(name):
            candidates = [self.to_relative_path(name)]
        else:
            posix_name = name.replace("\\", "/")
            candidates = [posixpath.normpath(join_path(ancestor, posix_name)) for ancestor in iter_ancestors(directory)]
        for path in candidates:
            if self.exists(path) and self.contains_path(path):
                return "" if path == "." else path
        return None

    def list_directory(self, directory: str, *, include_all: bool = False) -> DirectoryListing:
        """Return the listing of `directory`. Raise InputError if it cannot be read."""
        try:
            with os.scandir(self.to_absolute_path(directory)) as entries:
                listing = DirectoryListing(directory, entries, include_all)
        except OSError as error:
            raise _create_unreadable_error(directory, error) from None
        if listing.directories and os.name == "posix" and self._contains_directory(directory):
            for name in listing.directories - listing.links:
                self._is_inside_by_directory[join_path(directory, name)] = True
        return listing

    def walk(self, directory: str, skipped_names: frozenset[str] = frozenset()) -> Iterator[DirectoryListing]:
        """Yield the listing of `directory` and of each readable directory below it.

        Symbolic links and directories named in `skipped_names` are not entered.
        """
        listing = self.list_directory(directory)
        yield listing
        for name in sorted(listing.directories - listing.links - skipped_names):
            with suppress(InputError):
                yield from self.walk(join_path(directory, name), skipped_names)

    def read_bytes(self, path: str) -> bytes:
        """Return the content of `path`.

        Raise InputError if it is outside the root, is not a readable regular file, or exceeds the size limit.
        """
        try:
            status = self._stat_regular_file(path)
            if status.st_size > limits.MAX_INPUT_FILE_BYTES:
                raise create_size_limit_error(path)
            # Creating a file object would double the cost of reading a small file.
            descriptor = os.open(self.to_absolute_path(path), _READ_FLAGS)
            try:
                return os.read(descriptor, status.st_size)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise _create_unreadable_error(path, error) from None

    def get_file_size(self, path: str) -> int:
        """Return the size of `path`. Raise InputError if it is outside the root or is not a regular file."""
        try:
            return self._stat_regular_file(path).st_size
        except OSError as error:
            raise _create_unreadable_error(path, error) from None

    def read_input_file(self, path: str, max_resident_bytes: int) -> InputFile:
        """Return `path` with its mode, and with its content if that is at most `max_resident_bytes`.

        A larger file is only hashed. Raise InputError if `path` is outside the root or is not a readable regular file.
        """
        absolute_path = self.to_absolute_path(path)
        try:
            status = self._stat_regular_file(path)
            is_executable = bool(status.st_mode & stat.S_IXUSR) and os.name == "posix"
            with open(absolute_path, "rb") as file:
                if status.st_size <= max_resident_bytes:
                    return InputFile(file.read(), is_executable)
                has_header = has_executable_header(file.peek())
                digest = hash_file(file)
        except OSError as error:
            raise _create_unreadable_error(path, error) from None
        reference = FileReference(absolute_path, status.st_size, status.st_mtime_ns, digest, has_header)
        return InputFile(reference, is_executable)

    def read_link(self, path: str) -> str:
        """Return the target of the symbolic link `path`. Raise InputError if it cannot be read."""
        try:
            return os.readlink(self.to_absolute_path(path))
        except OSError as error:
            raise _create_unreadable_error(path, error) from None

    def read_head(self, path: str, size: int) -> bytes:
        """Return the first `size` bytes of a file of any length. The caller checks that `path` is inside the root."""
        try:
            with open(self.to_absolute_path(path), "rb", buffering=0) as file:
                return file.read(size)
        except OSError as error:
            raise _create_unreadable_error(path, error) from None

    def read_text(self, path: str) -> str:
        """Return the text of `path`, without a byte order mark and with its line endings normalized.

        Raise InputError as `read_bytes` does, or if the content is not UTF-8 or contains a NUL character.
        """
        content = self.read_bytes(path)
        try:
            text = content.decode().removeprefix("\ufeff")
            if "\0" not in text:
                return text.replace("\r\n", "\n").replace("\r", "\n")
            error_offset = content.index(0)
        except UnicodeDecodeError as error:
            error_offset = error.start
        line_number = content.count(b"\n", 0, error_offset) + 1
        raise InputError("unreadable", path, "is not UTF-8 text", "Save it as UTF-8", line_number)

    def _stat_regular_file(self, path: str) -> os.stat_result:
        """Return the status of the target of `path`. Raise InputError if it is outside the root or not a file."""
        absolute_path = self.to_absolute_path(path)
        status = os.lstat(absolute_path)
        is_link = stat.S_ISLNK(status.st_mode)
        is_inside = self.contains_path(path) if is_link else self._contains_directory(get_parent_path(path))
        if not is_inside:
            raise create_outside_root_error(path)
        if is_link:
            status = os.stat(absolute_path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError("unreadable", path, "is not a file")
        return status

    def _contains_directory(self, directory: str) -> bool:
        """Return `contains_path(directory)` with one system call per directory, which matters in large suites."""
        if directory not in self._is_inside_by_directory:
            is_plain_child = (
                os.name == "posix"
                and not directory.endswith("..")
                and not os.path.islink(self.to_absolute_path(directory))
            )
            is_inside_by_parent = is_plain_child and self._contains_directory(get_parent_path(directory))
            self._is_inside_by_directory[directory] = is_inside_by_parent or self.contains_path(directory)
        return self._is_inside_by_directory[directory]


def open_project(paths: Sequence[str], root: str | None = None) -> Project:
    """Return the project that contains `paths`. Its root is `root`, else their work tree, else the current directory.

    Raise UsageError if a path does not exist or is outside that root.
    """
    required_paths = [*paths, root] if root else paths
    for path in required_paths:
        if not os.path.exists(path):
            raise UsageError(f"{path}: no such file or directory")
    roots = {Path(root)} if root else {_infer_root(Path(path).resolve()) for path in paths}
    project = Project(roots.pop() if len(roots) == 1 else ".")
    for path in paths:
        if not project.contains_path(project.to_relative_path(path)):
            raise UsageError(f"{path} is outside the project root {project.root}. Pass a --root that contains it")
    return project


def find_git_root(path: Path) -> Path | None:
    """Return the root of the innermost git work tree that contains `path`, or None."""
    for directory in (path, *path.parents):
        if _is_work_tree_root(directory):
            return directory
    return None


def is_in_eval_directory(path: str, *, include_test_directories: bool = False) -> bool:
    """Return whether the directory `path` is a location for evals, as opposed to their inputs or results.

    With `include_test_directories`, a directory such as `tests` counts as well.
    """
    for name in reversed(path.split("/")):
        if name in EVAL_DIRECTORY_NAMES or (include_test_directories and name in TEST_DIRECTORY_NAMES):
            return True
        # Saved outputs are stored by case id, so their directories are named after suite files.
        if name in _DATA_DIRECTORY_NAMES or name.endswith((".json", ".yaml")):
            return False
    return False


def create_outside_root_error(path: str) -> InputError:
    fix = "Move it inside the root, or pass a wider --root"
    return InputError("outside-root", path, "resolves to a path outside the project root", fix)


def create_size_limit_error(path: str) -> InputError:
    return InputError("unreadable", path, f"is over the limit of {limits.MAX_INPUT_FILE_BYTES >> 20} MB")


def _create_unreadable_error(path: str, error: OSError) -> InputError:
    return InputError("unreadable", path, f"cannot be read: {error.strerror}")


def _is_directory_entry(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # The entry is part of a symbolic link loop.
        return False


def _is_work_tree_root(directory: Path) -> bool:
    """Apply git's rule: an empty `.git` directory does not count, and a `.git` file points to the repository."""
    return os.path.isfile(directory / ".git") or os.path.exists(directory / ".git" / "HEAD")


def _infer_root(path: Path) -> Path:
    """Return the work tree of `path`. Without one, include at least a case's suite, and the skill next to its evals."""
    git_root = find_git_root(path)
    if git_root is not None:
        return git_root
    directory = path if path.is_dir() else path.parent
    if (directory / "expected.json").exists() or (directory / "prompt.md").exists():
        directory = directory.parent
    current_directory = Path.cwd().resolve()
    if directory.is_relative_to(current_directory):
        return current_directory
    for ancestor in (directory, *directory.parents):
        if ancestor.name in EVAL_DIRECTORY_NAMES or ancestor.name == ".claude":
            return ancestor.parent
    return directory
