"""The permissions and the kind of workspace that an episode requires."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from skill_evals.model.episodes import Episode
from skill_evals.model.input_files import InputFile, InputFiles

# Some file systems ignore case, trailing dots and spaces, and zero-width characters, or have a short name for `.git`.
_ZERO_WIDTH_PATTERN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT_DIRECTORY_PATTERN = re.compile(r"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:$|[/\\:])", re.IGNORECASE)
_GIT_CONFIG_PATTERN = re.compile(r"(?:^|/)(?:config|config\.worktree|commondir|hooks/.*)$", re.IGNORECASE)


def needs_workspace(episode: Episode) -> bool:
    """Return whether `episode` writes files, and so cannot run in a directory of the user's."""
    scenario = episode.scenario
    return bool(episode.files or scenario.git is not None or scenario.setup or episode.end_commands)


def describe_exec_requirements(episode: Episode) -> str | None:
    """Return a phrase that lists the parts of `episode` that need --allow-exec, or None if none does.

    This covers what applies to every agent. Each CLI has additional files that need the option.
    """
    scenario = episode.scenario
    input_paths = [path for path, _ in iter_input_files(episode)]
    repository_file = _find_repository_file(input_paths)
    values_by_description = {
        "its `setup`": scenario.setup,
        "its `env`": scenario.env,
        "its `commands`": scenario.commands,
        "its `http`": scenario.http,
        "its `ran` check": episode.watched_programs,
        "its `command` check": episode.end_commands,
        f"its input file {repository_file}": repository_file,
    }
    descriptions = [description for description, value in values_by_description.items() if value]
    return " and ".join(descriptions) or None


def is_in_git_directory(path: str) -> bool:
    """Return whether a component of `path` is `.git`, or a name that some file system treats as `.git`."""
    normalized_path = _ZERO_WIDTH_PATTERN.sub("", path)
    return bool(_GIT_DIRECTORY_PATTERN.search(normalized_path))


def is_git_config_path(path: str) -> bool:
    """Return whether a file at `path` could make git start a program."""
    if is_in_git_directory(posixpath.basename(path)):  # A file named `.git` points to a repository elsewhere.
        return True
    return is_in_git_directory(path) and bool(_GIT_CONFIG_PATTERN.search(path))


def iter_input_files(episode: Episode) -> Iterator[tuple[str, InputFile]]:
    """Yield the path and content of each input file of `episode`, and of each file that its commits write."""
    yield from InputFiles.wrap(episode.files).iter_reachable_files()
    for commit in episode.scenario.git or ():
        for path, text in commit.files.items():
            if text is not None:
                yield path, InputFile(text.encode(errors="replace"))


def _find_repository_file(paths: Sequence[str]) -> str | None:
    """Return one of `paths` that belongs to a repository, whose configuration git would apply.

    Git treats any directory that contains `HEAD` and either `refs` or `commondir` as a repository.
    """
    for path in paths:
        if is_in_git_directory(path):
            return path
    lowercase_paths = [path.lower() for path in paths]
    for path in paths:
        if posixpath.basename(path).lower() == "head":
            directory_prefix = path.lower().removesuffix("head")
            repository_prefixes = (f"{directory_prefix}refs/", f"{directory_prefix}commondir")
            if any(lowercase_path.startswith(repository_prefixes) for lowercase_path in lowercase_paths):
                return path
    return None
