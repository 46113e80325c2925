"""Commands through which the content of a file can be read without opening its path: renames, links and git objects."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from skill_evals.checks.commands.invocations import list_invocations
from skill_evals.checks.commands.parser import ParsedCommand
from skill_evals.model.evidence import CommandRun
from skill_evals.text import globs
from skill_evals.text.paths import is_within

_PATCH_OPTIONS = frozenset(
    {"-p", "-u", "-U", "-L", "--patch", "--unified", "--cc", "--word-diff", "--color-words", "--patch-with-stat"}
)
_SUMMARY_OPTIONS = frozenset(
    {"-s", "--no-patch", "--quiet", "--stat", "--numstat", "--shortstat", "--name-only", "--name-status", "--check"}
)
_GREP_SUMMARY_OPTIONS = frozenset(
    {"-l", "-L", "-c", "-q", "--files-with-matches", "--files-without-match", "--name-only", "--count", "--quiet"}
)
"""With these, `git grep` reveals only whether a file matches, and the recording omits its reads."""
_REMOTE_URL = re.compile(r"(?!file:)[^/]+:")


class PathAlias(Struct, frozen=True):
    """A rename or a hard link, which makes the content at `source` available at `destination`."""

    source: str
    destination: str


def iter_path_aliases(run: CommandRun) -> Iterator[PathAlias]:
    """Yield the aliases that `run` may have created. The paths are absolute, or relative to the workspace."""
    for command in _list_commands(run):
        if not _creates_alias(command):
            continue
        paths = [_resolve_path(command, operand) for operand in command.operands]
        for option in command.options:
            if option.spelling not in ("-t", "--target-directory"):
                continue
            if option.value:
                paths.append(_resolve_path(command, option.value))
            elif option.next_operand_index is not None:
                paths.append(paths.pop(option.next_operand_index))
        if len(paths) == 1:  # `ln TARGET` creates the link in the working directory.
            paths.append(_resolve_path(command, "."))
        for source in paths[:-1]:
            # The trace does not show whether the last operand was an existing directory.
            yield PathAlias(source, paths[-1])
            yield PathAlias(source, _resolve_child(paths[-1], posixpath.basename(source)))


def list_original_paths(path: str, aliases: Sequence[PathAlias]) -> set[str]:
    """Return the other paths that the file at `path` may have had, given `aliases` in the order of their creation."""
    paths = {path}
    for alias in reversed(aliases):
        for aliased_path in [candidate for candidate in paths if is_within(candidate, alias.destination)]:
            paths.add(alias.source + aliased_path.removeprefix(alias.destination))
    return paths - {path}


def iter_git_object_paths(run: CommandRun, known_files: Collection[str]) -> Iterator[str]:
    """Yield the files and directories whose content `run` may have read from git objects.

    "." stands for any file. An operand before `--` may be a revision, unless it is in `known_files`.
    """
    for command in _list_commands(run):
        if _creates_checkout(command):
            yield "."
        if not _prints_git_objects(command):
            continue
        subcommand = command.definition.path[1]
        if subcommand in ("show", "cat-file"):
            blob_operands = [operand for operand in command.operands if ":" in operand and ":/" not in operand]
            for operand in blob_operands:
                yield from _iter_repository_paths(command, operand.rpartition(":")[2])
            revisions = set(command.operands) - {"blob", *blob_operands}
            if blob_operands and not revisions:
                continue
        is_summary = _has_option(command, _SUMMARY_OPTIONS) and not _has_option(command, _PATCH_OPTIONS)
        if is_summary and subcommand != "grep":
            continue
        pathspecs = _list_pathspecs(command)
        if not pathspecs and subcommand != "grep":
            pathspecs = [operand for operand in command.operands if _resolve_path(command, operand) in known_files]
        if not pathspecs or any(globs.is_glob(pathspec) or pathspec.startswith(":") for pathspec in pathspecs):
            yield "."
        else:
            yield from (_resolve_path(command, pathspec) for pathspec in pathspecs)


def _list_commands(run: CommandRun) -> list[ParsedCommand]:
    if run.handled_by != "program":
        return []
    return [invocation.command for invocation in list_invocations(run.argv, run.working_directory, run.executable)]


def _creates_alias(command: ParsedCommand) -> bool:
    match command.definition.path:
        case ("mv",) | ("link",) | ("git", "mv"):
            return True
        case ("ln",):  # The tracer resolves symbolic links.
            return not _has_option(command, {"-s", "--symbolic"})
        case ("cp",):
            return _has_option(command, {"-l", "--link"})
    return False


def _creates_checkout(command: ParsedCommand) -> bool:
    """Return whether `command` can copy the files of a local repository to another directory."""
    match (*command.definition.path, *command.operands):
        case ("git", "worktree", "add", *_) | ("git", "checkout-index", *_):
            return True
        case ("git", "clone", *operands):
            return not any(map(_REMOTE_URL.match, operands))
    return False


def _prints_git_objects(command: ParsedCommand) -> bool:
    """Return whether `command` can print file contents from the object database, unless an option suppresses them."""
    match command.definition.path:
        case ("git", "show" | "diff" | "blame" | "annotate" | "archive" | "format-patch" | "fast-export"):
            return True
        case ("git", "log" | "reflog" | "whatchanged" | "diff-tree" | "diff-index" | "diff-files" | "stash", *_):
            return _has_option(command, _PATCH_OPTIONS)
        case ("git", "cat-file"):
            return not _has_option(command, {"-e", "-t", "-s"})
        case ("git", "grep"):  # Without a revision it opens the working tree's files, which the tracer records.
            pattern_and_revision_count = len(command.operands) - len(_list_pathspecs(command))
            return pattern_and_revision_count > 1 or _has_option(command, {"--cached", *_GREP_SUMMARY_OPTIONS})
    return False


def _has_option(command: ParsedCommand, spellings: Collection[str]) -> bool:
    return any(option.spelling in spellings or option.name in spellings for option in command.options)


def _list_pathspecs(command: ParsedCommand) -> list[str]:
    """Return the arguments of `command` after `--`."""
    if "--" not in command.arguments:
        return []
    return list(command.arguments[command.arguments.index("--") + 1 :])


def _iter_repository_paths(command: ParsedCommand, path: str) -> Iterator[str]:
    """Yield `path` relative to each possible repository root: the working directory of `command` and its ancestors."""
    components = _resolve_path(command, ".").split("/")
    for length in range(len(components) + 1):
        yield _resolve_child("/".join(components[:length]), path)


def _resolve_path(command: ParsedCommand, path: str) -> str:
    return _resolve_child(command.working_directory, path)


def _resolve_child(directory: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(directory, path))
