"""The git commands that open files in the work tree without printing their content."""

import posixpath
import re
from collections.abc import Sequence
from itertools import takewhile

_GLOBAL_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree")
_INDEXING_SUBCOMMANDS = frozenset({
    "add", "checkout", "cherry-pick", "commit", "describe", "hash-object", "ls-files", "merge", "mv", "pull", "rebase",
    "reset", "restore", "revert", "rm", "stash", "status", "switch", "update-index",
})  # fmt: skip
_CONTENT_OPTION = re.compile(r"-[a-zA-Z]*[eipv][a-zA-Z]*|--(patch|interactive|edit|verbose)")
"""An option with which an indexing subcommand may print a diff."""
_DIFF_SUMMARY_OPTION = re.compile(
    r"-s|--(stat|numstat|shortstat|dirstat|summary|compact-summary|raw|name-only|name-status|quiet|no-patch)(=.*)?"
)
_DIFF_CONTENT_OPTION = re.compile(
    r"-[a-zA-Z]*[puUcL].*|--(patch.*|unified.*|binary|check|cc|word-diff.*|color-words.*)"
)
_GREP_SUMMARY_OPTION = re.compile(
    r"-[inwEFI]*[lLcq][inwEFI]*|--(files-with-matches|files-without-match|name-only|count|quiet)"
)


def is_git_without_content(argv: Sequence[str]) -> bool:
    """Return whether `argv` is a git command that prints at most the names, hashes or counts of the files it opens."""
    if not argv or posixpath.basename(argv[0]) != "git":
        return False
    arguments = iter(argv[1:])
    for argument in arguments:
        if argument in _GLOBAL_OPTIONS_WITH_VALUE:
            next(arguments, None)
        elif not argument.startswith("-"):
            return _omits_content(argument, list(takewhile("--".__ne__, arguments)))
    return False


def _omits_content(subcommand: str, arguments: Sequence[str]) -> bool:
    """Return whether `subcommand` prints no file content, given its `arguments` before `--`."""
    match subcommand:
        case "diff" | "show":
            return _has_option(arguments, _DIFF_SUMMARY_OPTION) and not _has_option(arguments, _DIFF_CONTENT_OPTION)
        case "diff-files" | "diff-index":
            return not _has_option(arguments, _DIFF_CONTENT_OPTION)
        case "grep":
            return _has_option(arguments, _GREP_SUMMARY_OPTION)
    return subcommand in _INDEXING_SUBCOMMANDS and not _has_option(arguments, _CONTENT_OPTION)


def _has_option(arguments: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, arguments))
