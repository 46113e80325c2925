"""Locating the real programs that fakes replace, and deciding which programs need a stub."""

import os
import posixpath
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from skill_evals.model.episodes import Capture, Episode
from skill_evals.model.input_files import has_executable_header
from skill_evals.text.paths import iter_ancestors
from skill_evals.workspace.files import INTERPRETERS_BY_EXTENSION

_SYSTEM_PROGRAM_DIRECTORIES = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# The builtins that have no equivalent program.
_SHELL_BUILTINS = frozenset(
    {
        *(".", ":", "alias", "bg", "builtin", "cd", "command", "declare", "disown", "eval", "exec", "exit", "export"),
        *("fg", "hash", "history", "jobs", "local", "popd", "pushd", "read", "readonly", "return", "set", "shift"),
        *("shopt", "source", "trap", "type", "ulimit", "umask", "unalias", "unset", "wait"),
    }
)


def iter_program_paths(name: str) -> Iterator[str]:
    """Yield the real path of every program called `name` on PATH or in a system directory."""
    for directory in filter(os.path.isabs, (*os.get_exec_path(), *_SYSTEM_PROGRAM_DIRECTORIES)):
        path = os.path.join(directory, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            yield os.path.realpath(path)


def iter_case_files(episode: Episode, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each input file or skill file of `episode` whose base name is among `names`."""
    for files in (episode.files, episode.references, *(target.references for target in episode.installs)):
        for path in files:
            if posixpath.basename(path) in names:
                yield path, files[path]


def list_stubbable_programs(episode: Episode) -> list[str]:
    """Return the watched programs of `episode` that a shell looks up on PATH, and that have no fake."""
    excluded_names = {*_SHELL_BUILTINS, *episode.scenario.commands}
    for path, content in iter_case_files(episode, episode.watched_programs):
        if is_script(path, content):
            excluded_names.add(posixpath.basename(path))
    return [name for name in episode.watched_programs if name not in excluded_names]


def covers_watched_programs(capture: Capture, episode: Episode) -> bool:
    """Return whether `capture` would show each attempt to run a watched program of `episode`.

    A shell makes no `execve` for a program that is not installed, so such a program needs to have had a stub.
    """
    search_path = episode.scenario.env.get("PATH")
    unstubbed_names = set(list_stubbable_programs(episode)).difference(capture.watched_programs)
    return capture.is_traced and all(shutil.which(name, path=search_path) for name in unstubbed_names)


def is_script(path: str, content: bytes) -> bool:
    """Return whether the file at `path` with `content` is a program, judging by its header or its extension."""
    _, extension = posixpath.splitext(path)
    return has_executable_header(content) or extension in INTERPRETERS_BY_EXTENSION


def create_mount_points(root: str, program_paths: Collection[str], is_visible: Callable[[str], bool]) -> None:
    """Create an empty file under `root` for each of the absolute `program_paths`.

    A program may locate its libraries relative to its own file. So each ancestor directory that `is_visible` gets a
    symlink to each of its other entries.
    """
    directories: set[str] = set()
    for path in program_paths:
        mount_point = Path(root + path)
        mount_point.parent.mkdir(parents=True, exist_ok=True)
        mount_point.touch()
        directories.update(iter_ancestors(os.path.dirname(path)))
    for directory in directories:
        if is_visible(directory) and os.access(directory, os.R_OK):
            for name in set(os.listdir(directory)).difference(os.listdir(root + directory)):
                target = os.path.join(directory, name)
                os.symlink(target, root + target)
