"""Finding the files that the agent's commits changed, on any branch, on the remote or in a stash.

The agent controls the repository's configuration and hooks. Git therefore runs in an empty repository that borrows
only its object directories, and the refs are read as plain files.
"""

import hashlib
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from skill_evals.model import limits
from skill_evals.workspace.files import write_files
from skill_evals.workspace.git_repository import REMOTE_DIRECTORY_NAME, build_isolated_git_environment

_GIT_TIMEOUT_SECONDS = 120
_SHA1_ID_LENGTH = 40
_SHA256_ID_LENGTH = 64
_CONFIG_TEMPLATE = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = %b\n"
_OBJECT_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_REF_PATTERN = re.compile(rb"^(%b)\b" % _OBJECT_ID, re.MULTILINE)
_PACKED_BRANCH_PATTERN = re.compile(rb"^(%b) (refs/heads/.+)$" % _OBJECT_ID, re.MULTILINE)
_COMMIT_LINE_PATTERN = re.compile(rb"^(%b) commit " % _OBJECT_ID, re.MULTILINE)
_REFLOG_PATTERN = re.compile(rb"^%b (%b) " % (_OBJECT_ID, _OBJECT_ID), re.MULTILINE)
# A merge has one colon, mode and id for each parent. The last mode and id are those of the result.
_RAW_DIFF_PATTERN = re.compile(rb":+(?:\d{6} )*(\d{6}) (?:[0-9a-f]+ )*([0-9a-f]+) ([AMTD]+)\0([^\0]+)\0")
_KIND_BY_STATUS: frozendict[bytes, Literal["added", "changed", "deleted"]] = frozendict(
    {b"A": "added", b"M": "changed", b"T": "changed", b"D": "deleted"}
)


class CommittedFile(Struct, frozen=True):
    """The version of the file `path`, relative to the work tree, that a commit introduced."""

    path: str
    kind: Literal["added", "changed", "deleted"]
    mode: int
    object_id: str


class CommitTracker:
    """The commits that are added to the repository in `work_tree` after this object is created.

    `ignore_file_paths` are its initial `.gitignore` files, relative to `work_tree`.
    """

    def __init__(self, work_tree: str, ignore_file_paths: Iterable[str]) -> None:
        self._work_tree = Path(os.path.realpath(work_tree))
        self._git_directory = self._work_tree / ".git"
        self._remote_directory = self._git_directory / REMOTE_DIRECTORY_NAME
        self._remote_object_paths: set[Path] = set()
        self._remote_commit_ids: set[bytes] = set()
        self._known_tips = self._read_tips()
        self._initial_tips = frozenset(self._known_tips)
        self._initial_ignore_files = {path: _read_regular_file(self._work_tree / path) for path in ignore_file_paths}
        self._initial_excludes = _read_regular_file(self._git_directory / "info/exclude")
        self._head_ids = self._read_head_ids()

    def collect_new_files(self) -> list[CommittedFile]:
        """Return the files of the commits since the previous call. Raise OSError if git cannot read them.

        A version that a rebase merely carried over from the checked-out branch is omitted.
        """
        new_tips = self._read_tips() - self._known_tips
        new_files = []
        if new_tips:
            repositories = (self._git_directory, self._remote_directory)
            with self._open_borrowing_repository(repositories, id_length=max(map(len, new_tips))) as directory:
                new_files = _list_committed_files(directory, new_tips, self._known_tips)
                rewritten_files = set(_list_committed_files(directory, self._head_ids, new_tips))
            new_files = [file for file in new_files if file not in rewritten_files]
        self._known_tips |= new_tips
        self._head_ids = self._read_head_ids()
        return new_files

    def select_ignored_paths(self, paths: Collection[str]) -> set[str]:
        """Return those of `paths` that the initial ignore rules match, even if the agent has edited the rules."""
        if not paths:
            return set()
        stdin = b"".join(os.fsencode(f"./{path}\0") for path in paths)  # The prefix disables pathspec magic.
        with self._open_borrowing_repository((), _SHA1_ID_LENGTH) as directory:
            files = {f"work/{path}": content for path, content in self._initial_ignore_files.items()}
            write_files(directory, files | {"work/": b"", "info/exclude": self._initial_excludes})
            global_options = ["-C", "work", "--work-tree=.", "--no-literal-pathspecs"]
            arguments = [*global_options, "check-ignore", "--no-index", "--stdin", "-z"]
            output = _run_git(directory, arguments, stdin, success_codes=(0, 1))
        return {path.removeprefix("./") for path in _split_paths(output)}

    def map_changed_paths_to_tips(self) -> dict[str, str]:
        """Map each path that the new commits leave changed at a branch tip or a detached head to that commit's id."""
        tips = _find_object_ids(_REF_PATTERN, self._list_head_files())
        for repository in (self._git_directory, self._remote_directory):
            tips |= _find_object_ids(_REF_PATTERN, repository.glob("refs/heads/**/*"))
            for object_id, ref_name in _PACKED_BRANCH_PATTERN.findall(_read_regular_file(repository / "packed-refs")):
                if not os.path.isfile(repository / os.fsdecode(ref_name)):  # A loose ref takes precedence.
                    tips.add(object_id)
        tips_by_path: dict[str, str] = {}
        for tip in sorted(tips - self._initial_tips):
            with self._open_borrowing_repository((self._git_directory, self._remote_directory), len(tip)) as directory:
                paths = _list_net_changed_paths(directory, tip, self._initial_tips)
            tips_by_path |= dict.fromkeys(paths, tip.decode())
        return tips_by_path

    def is_in_work_tree(self, file: CommittedFile) -> bool:
        """Return whether the work tree has exactly the version `file`."""
        path = self._work_tree / file.path
        if not os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
            return file.kind == "deleted"
        status = path.lstat()
        if stat.S_IFMT(status.st_mode) != stat.S_IFMT(file.mode):
            return file.kind == "deleted" and stat.S_ISDIR(status.st_mode)
        algorithm = _get_hash_algorithm(len(file.object_id))
        blob_hash = hashlib.new(algorithm, b"blob %d\0" % status.st_size, usedforsecurity=False)
        if stat.S_ISLNK(status.st_mode):
            blob_hash.update(os.fsencode(os.readlink(path)))
        elif (status.st_mode ^ file.mode) & stat.S_IXUSR and os.name == "posix":
            return False
        else:
            with path.open("rb") as content:
                hashlib.file_digest(content, lambda: blob_hash)
        return blob_hash.hexdigest() == file.object_id

    def _list_head_files(self) -> list[Path]:
        return [self._git_directory / "HEAD", *self._git_directory.glob("worktrees/*/HEAD")]

    def _read_tips(self) -> set[bytes]:
        """Return the ids of all refs, detached heads and stashes, and of everything that was pushed."""
        ref_files = self._list_head_files()
        for directory in (self._git_directory, self._remote_directory):
            ref_files += [directory / "packed-refs", *directory.glob("refs/**/*")]
        reflog_files = [self._git_directory / "logs/refs/stash", *self._git_directory.glob("logs/refs/remotes/**/*")]
        tips = _find_object_ids(_REF_PATTERN, ref_files) | _find_object_ids(_REFLOG_PATTERN, reflog_files)
        return tips | self._read_remote_commit_ids(id_length=max(map(len, tips), default=_SHA1_ID_LENGTH))

    def _read_remote_commit_ids(self, id_length: int) -> set[bytes]:
        """Return the ids, of `id_length` digits, of all commits in the remote, including the unreachable ones."""
        object_paths = set(self._remote_directory.glob("objects/*/*"))
        if object_paths != self._remote_object_paths:
            with self._open_borrowing_repository([self._remote_directory], id_length) as directory:
                object_list = _run_git(directory, ["cat-file", "--batch-all-objects", "--batch-check"], b"")
            self._remote_commit_ids = set(_COMMIT_LINE_PATTERN.findall(object_list))
            self._remote_object_paths = object_paths
        return self._remote_commit_ids

    def _read_head_ids(self) -> set[bytes]:
        """Return the id of the checked-out commit, or nothing if there is none."""
        head = _read_regular_file(self._git_directory / "HEAD").strip()
        if not head.startswith(b"ref: refs/"):
            return set(_REF_PATTERN.findall(head))
        ref_name = head.removeprefix(b"ref: ").replace(b"\0", b"")
        loose_ids = _find_object_ids(_REF_PATTERN, [self._git_directory / os.fsdecode(ref_name)])
        packed_pattern = re.compile(rb"^(%b) %b$" % (_OBJECT_ID, re.escape(ref_name)), re.MULTILINE)
        return loose_ids or _find_object_ids(packed_pattern, [self._git_directory / "packed-refs"])

    @contextmanager
    def _open_borrowing_repository(self, repositories: Iterable[Path], id_length: int) -> Iterator[str]:
        """Yield an empty bare repository that can read the objects of `repositories`."""
        alternates = b""
        for repository in repositories:
            object_directory = repository / "objects"
            if object_directory.exists():
                _require_self_contained(object_directory)
                alternates += os.fsencode(object_directory) + b"\n"
        object_format = _get_hash_algorithm(id_length).encode()
        files = {
            "HEAD": b"ref: refs/heads/main\n",
            "config": _CONFIG_TEMPLATE % object_format,
            "refs/": b"",
            "objects/info/alternates": alternates,
            "shallow": _read_regular_file(self._git_directory / "shallow"),
        }
        with tempfile.TemporaryDirectory() as directory:
            write_files(directory, files)
            yield directory


def _list_committed_files(
    repository: str, tips: Collection[bytes], excluded_tips: Collection[bytes]
) -> list[CommittedFile]:
    """Return the files that the ancestors of `tips` changed, except for the ancestors of `excluded_tips`."""
    commit_ids = _run_rev_list(repository, tips, excluded_tips)
    if not commit_ids:
        return []
    diff_arguments = ["diff-tree", "--stdin", "--no-commit-id", "--root", "-r", "-c", "--raw", "-z"]
    files = []
    for mode, object_id, status, path in _RAW_DIFF_PATTERN.findall(_run_git(repository, diff_arguments, commit_ids)):
        kind = _KIND_BY_STATUS[status[:1]]
        files.append(CommittedFile(os.fsdecode(path), kind, int(mode, 8), object_id.decode()))
    return files


def _list_net_changed_paths(repository: str, tip: bytes, excluded_tips: Collection[bytes]) -> list[str]:
    """Return the paths that differ between `tip` and the commit at which it forks from `excluded_tips`."""
    commit_lines = _run_rev_list(repository, [tip], excluded_tips, "--first-parent", "--parents").splitlines()
    if not commit_lines:
        return []
    _, *parent_ids = commit_lines[-1].decode().split()
    subcommand = "diff-tree" if parent_ids else "ls-tree"
    arguments = [subcommand, "-r", "--name-only", "-z", *parent_ids[:1], tip.decode()]
    return _split_paths(_run_git(repository, arguments, b""))


def _run_rev_list(repository: str, tips: Collection[bytes], excluded_tips: Collection[bytes], *options: str) -> bytes:
    """Return the output of `git rev-list` with `options` for the ancestors of `tips` but not of `excluded_tips`."""
    revisions = [*sorted(tips), *(b"^" + tip for tip in excluded_tips)]
    return _run_git(repository, ["rev-list", *options, "--ignore-missing", "--stdin"], b"\n".join(revisions) + b"\n")


def _split_paths(output: bytes) -> list[str]:
    """Return the NUL-terminated paths in `output`."""
    return os.fsdecode(output).split("\0")[:-1]


def _run_git(repository: str, arguments: list[str], stdin: bytes, success_codes: Collection[int] = (0,)) -> bytes:
    """Run git with `arguments` and `stdin` in `repository`, and return its output.

    Raise OSError unless its exit code is in `success_codes`.
    """
    env = build_isolated_git_environment() | {"GIT_DIR": repository}
    try:
        result = subprocess.run(
            ["git", *arguments], cwd=repository, env=env, input=stdin, capture_output=True, timeout=_GIT_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"cannot read the agent's commits: git timed out after {_GIT_TIMEOUT_SECONDS} s") from None
    if result.returncode not in success_codes:
        raise OSError(f"cannot read the agent's commits: {os.fsdecode(result.stderr).strip()}")
    return result.stdout


def _get_hash_algorithm(id_length: int) -> str:
    return "sha256" if id_length == _SHA256_ID_LENGTH else "sha1"


def _require_self_contained(object_directory: Path) -> None:
    """Raise OSError if reading `object_directory` could lead git to objects outside the workspace."""
    has_link = object_directory.resolve() != object_directory or any(map(Path.is_symlink, object_directory.rglob("*")))
    if has_link or (object_directory / "info/alternates").exists():
        raise OSError("cannot read the agent's commits: .git/objects has a symbolic link or an alternates file")


def _find_object_ids(pattern: re.Pattern[bytes], paths: Iterable[Path]) -> set[bytes]:
    object_ids: set[bytes] = set()
    for path in paths:
        object_ids.update(pattern.findall(_read_regular_file(path)))
    return object_ids


def _read_regular_file(path: Path) -> bytes:
    """Return the start of the file `path`, or nothing if it is not a regular file or leads through a symlink."""
    if not os.path.isfile(path) or os.path.realpath(path) != str(path):
        return b""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, limits.MAX_INPUT_FILE_BYTES))
