"""The git repository of a scenario and its remote: built once, with reproducible commit ids, and then copied."""

import atexit
import os
import re
import shutil
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from skill_evals.model import limits
from skill_evals.model.episodes import ScenarioCommit
from skill_evals.model.input_files import InputFile, InputFiles
from skill_evals.model.serialization import compute_digest
from skill_evals.processes.process import ProcessSpec
from skill_evals.processes.supervisor import ProcessSupervisor
from skill_evals.text.paths import is_within
from skill_evals.workspace.content_spool import ContentSpool
from skill_evals.workspace.files import WorkspaceSetupError, clear_destination, write_files, write_input_files
from skill_evals.workspace.requirements import is_in_git_directory

REMOTE_DIRECTORY_NAME = "origin.git"
"""The bare repository in `.git` that is the remote `origin`."""
BASE_GIT_CONFIG = b"""\
[user]
\tname = Developer
\temail = developer@example.test
[init]
\tdefaultBranch = main
\tdefaultRefFormat = files
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""

_BARE_GIT_CONFIG = b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n[receive]\n\tautogc = false\n"
_INHERITED_VARIABLES = ("PATH", "SYSTEMROOT", "DEVELOPER_DIR")
_FIXED_VARIABLES = frozendict(
    GIT_CONFIG_NOSYSTEM="1",
    GIT_ATTR_NOSYSTEM="1",
    GIT_LITERAL_PATHSPECS="1",
    # These two are pinned, because a later version of git may have other defaults.
    GIT_DEFAULT_HASH="sha1",
    GIT_DEFAULT_REF_FORMAT="files",
)
_COMMIT_ARGUMENTS = ("commit", "--quiet", "--allow-empty", "--allow-empty-message", "--file=-")
_FIRST_COMMIT_TIMESTAMP = 1_704_110_400  # 2024-01-01 12:00 UTC.
_COMMIT_INTERVAL_SECONDS = 3600
_GIT_TIMEOUT_SECONDS = 120
_MAX_CACHE_BYTES = 1024 * limits.MB
_MAX_CACHED_REPOSITORIES = 16


class _CachedRepository:
    """A copy of the files in `git_directory`, which stays on disk if it is large."""

    def __init__(self, git_directory: Path) -> None:
        self.spool = ContentSpool()
        self._contents_by_path = {}
        for path in git_directory.rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    self._contents_by_path[path.relative_to(git_directory).as_posix()] = self.spool.append(file)

    def write_with_remote(self, directory: str, extra_config: bytes) -> None:
        """Create `.git` in `directory` with `extra_config`, and a bare remote to which all commits have been pushed."""
        remote_path = f".git/{REMOTE_DIRECTORY_NAME}"
        for path, content in self._contents_by_path.items():
            destinations = [f".git/{path}"]
            if path.startswith(("HEAD", "objects/", "refs/")):
                destinations.append(f"{remote_path}/{path}")
            for destination in destinations:
                with open(clear_destination(directory, destination), "xb") as file:
                    self.spool.copy_content(content, file)
        generated_files = {
            ".git/config": self.spool.read_bytes(self._contents_by_path["config"]) + extra_config,
            ".git/refs/remotes/origin/main": self.spool.read_bytes(self._contents_by_path["refs/heads/main"]),
            ".git/refs/remotes/origin/HEAD": b"ref: refs/remotes/origin/main\n",
            f"{remote_path}/config": _BARE_GIT_CONFIG,
        }
        write_files(directory, generated_files)


_repository_cache: dict[str, _CachedRepository] = {}
_repository_cache_lock = threading.Lock()


class _IsolatedGitRunner:
    """Runs git in `directory`, without the configuration, hooks or templates of the user, the system or the suite."""

    def __init__(self, directory: str, supervisor: ProcessSupervisor, cancellation_group: str) -> None:
        self._directory = directory
        self._supervisor = supervisor
        self._cancellation_group = cancellation_group
        git_path = shutil.which("git")
        if not git_path:
            raise WorkspaceSetupError("the case has a `git` repository, but git is not installed")
        self._git_path = os.path.abspath(git_path)

    def run(self, *arguments: str, paths: Collection[str] = (), message: str = "", commit_index: int = 0) -> None:
        """Run git with `arguments`, and with `message` and the NUL-terminated `paths` on its standard input.

        `commit_index` determines the author and committer dates. Raise WorkspaceSetupError if git fails.
        """
        date = f"@{_FIRST_COMMIT_TIMESTAMP + _COMMIT_INTERVAL_SECONDS * commit_index} +0000"
        env = build_isolated_git_environment() | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        stdin = message.encode() + b"".join(os.fsencode(path) + b"\0" for path in paths)
        spec = ProcessSpec([self._git_path, *arguments], self._directory, env, _GIT_TIMEOUT_SECONDS, stdin)
        result = self._supervisor.run(spec, self._cancellation_group)
        if result.exit_code or result.stop_reason:
            raise WorkspaceSetupError(f"cannot create the repository: git {arguments[0]}: {result.stderr.strip()}")


def build_isolated_git_environment() -> dict[str, str]:
    """Return an environment in which git reads no configuration of the user or the system."""
    env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    env.update(_FIXED_VARIABLES)
    return env


def format_remote_url(workspace_path: str) -> bytes:
    """Return the URL of the remote of the workspace at `workspace_path`, quoted as in a git config file."""
    remote_path = Path(workspace_path, ".git", REMOTE_DIRECTORY_NAME).absolute()
    escaped_url = re.sub(r'["\\]', r"\\\g<0>", remote_path.as_posix())
    return os.fsencode(f'"{escaped_url}"')


def create_repository(
    directory: str,
    input_files: Mapping[str, bytes],
    commits: Sequence[ScenarioCommit],
    ignored_paths: Collection[str],
    supervisor: ProcessSupervisor,
    cancellation_group: str,
    agent_directory: str,
) -> None:
    """Create a repository and its working tree in `directory`: one commit of `input_files`, followed by `commits`.

    Git reports no change to `ignored_paths`, even if they are tracked. `agent_directory` is the path at which the
    trial's programs see `directory`.
    """
    input_files = InputFiles.wrap(input_files)
    final_files = _apply_commits(input_files, commits)
    write_input_files(directory, _exclude_git_files(final_files))
    with _repository_cache_lock:
        repository = _get_repository(input_files, commits, supervisor, cancellation_group)
        repository.write_with_remote(directory, _format_remote_config(agent_directory))
    exclude_lines = "".join(map(_format_exclude_line, ignored_paths))
    write_files(directory, {".git/info/exclude": exclude_lines.encode(), ".git/hooks/": b""})
    git = _IsolatedGitRunner(directory, supervisor, cancellation_group)
    # Without a refresh, `git diff-index` reports every copied file as changed to the scripts that call it.
    git.run("update-index", "-q", "--refresh")
    overwritten_paths = [path for path in ignored_paths if path in final_files]
    if overwritten_paths:
        git.run("update-index", "--skip-worktree", "-z", "--stdin", paths=overwritten_paths)
    # The case's own files under `.git` are written last, so that none of the git commands above is affected by them.
    write_files(directory, final_files.filter_paths(is_in_git_directory))


def _apply_commits(files: InputFiles, commits: Sequence[ScenarioCommit]) -> InputFiles:
    """Return `files` as they are after `commits`. A commit may delete an entire directory."""
    entries = dict(files.entries)
    for commit in commits:
        for changed_path, text in commit.files.items():
            if text is None:
                entries = {path: entry for path, entry in entries.items() if not is_within(path, changed_path)}
            else:
                entries[changed_path] = InputFile(text.encode())
    return InputFiles(entries)


def _get_repository(
    input_files: InputFiles, commits: Sequence[ScenarioCommit], supervisor: ProcessSupervisor, cancellation_group: str
) -> _CachedRepository:
    """Return the repository for `input_files` and `commits`, building it unless it is cached. Hold the cache's lock."""
    cache_key = compute_digest(input_files.digest, commits)
    if cache_key not in _repository_cache:
        _evict_repositories(_MAX_CACHED_REPOSITORIES - 1)
        with supervisor.open_temp_directory() as directory:
            git = _IsolatedGitRunner(directory, supervisor, cancellation_group)
            _build_repository(directory, input_files, commits, git)
            _repository_cache[cache_key] = _CachedRepository(Path(directory, ".git"))
    return _repository_cache[cache_key]


@atexit.register
def _evict_repositories(max_count: int = 0) -> None:
    """Remove the oldest repositories until the cache has at most `max_count`, and at most `_MAX_CACHE_BYTES`."""
    while len(_repository_cache) > max_count or _measure_cache_bytes() > _MAX_CACHE_BYTES:
        oldest_key = next(iter(_repository_cache))
        _repository_cache.pop(oldest_key).spool.close()


def _measure_cache_bytes() -> int:
    return sum(repository.spool.size for repository in _repository_cache.values())


def _build_repository(
    directory: str, input_files: InputFiles, commits: Sequence[ScenarioCommit], git: _IsolatedGitRunner
) -> None:
    git.run("init", "--quiet", "--template=", "--initial-branch=main")
    with open(os.path.join(directory, ".git/config"), "ab") as config_file:
        config_file.write(BASE_GIT_CONFIG)
    write_files(directory, _exclude_git_files(input_files))
    git.run("add", "--all")
    git.run(*_COMMIT_ARGUMENTS, message="Initial commit")
    for commit_index, commit in enumerate(commits, 1):
        _stage_commit(directory, commit, git)
        git.run(*_COMMIT_ARGUMENTS, message=commit.message, commit_index=commit_index)
    git.run("repack", "-a", "-d", "-n", "-q")


def _stage_commit(directory: str, commit: ScenarioCommit, git: _IsolatedGitRunner) -> None:
    """Apply the deletions and then the writes of `commit` to `directory`, and add them to the index."""
    written_files = {}
    for path, text in commit.files.items():
        if is_in_git_directory(path):
            continue
        if text is None:
            clear_destination(directory, path)
        else:
            written_files[path] = text.encode()
    write_files(directory, written_files)
    git.run("add", "--update")
    # Unlike `git add`, this also stages the files that .gitignore matches.
    git.run("update-index", "--add", "--replace", "-z", "--stdin", paths=written_files)


def _format_remote_config(workspace_path: str) -> bytes:
    """Return the config sections that define the remote `origin` in `workspace_path`, as the upstream of `main`."""
    return (
        b'[remote "origin"]\n\turl = %b\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'
        b'[branch "main"]\n\tremote = origin\n\tmerge = refs/heads/main\n'
    ) % format_remote_url(workspace_path)


def _format_exclude_line(path: str) -> str:
    """Return the line of `.git/info/exclude` that matches `path` literally."""
    escaped_path = re.sub(r"[][*?\\ ]", r"\\\g<0>", path)
    return f"/{escaped_path}\n"


def _exclude_git_files(files: InputFiles) -> InputFiles:
    return files.filter_paths(lambda path: not is_in_git_directory(path))
