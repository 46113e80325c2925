"""The files that a shell command could write, derived from its text. Any program that is not listed can write all."""

import re

from skill_evals.text.shell import iter_shell_commands

READ_ONLY_PROGRAMS = frozenset(
    {
        *("cat", "head", "tail", "nl", "wc", "cut", "tr", "diff", "cmp", "grep", "rg", "jq", "ls", "stat", "du"),
        *("echo", "printf", "pwd", "cd", "which", "test", "[", "true", "false", "sleep", "date", "whoami", "uname"),
    }
)
_READ_ONLY_GIT_SUBCOMMANDS = ("status", "log", "diff", "show", "blame", "grep", "ls-files", "rev-parse", "push")
"""The subcommands that leave the working tree unchanged."""
_OPERAND_WRITERS = ("touch", "mkdir", "rm", "rmdir", "tee", "cp", "mv")
"""The programs that write only to their operands."""
_REDIRECTION_TARGET = re.compile(r">[>|]?+(?!&[\d-])&?\s*([^\s;&|<>()]*)")
_LITERAL_PATH = re.compile(r"(?!.*\.\.)[\w./@+ -]*\w[\w./@+ -]*")
_COMMAND_SUBSTITUTION = re.compile(r"[$<>]\(|`")


def list_written_paths(script: str) -> list[str] | None:
    """Return the files and directories that the shell `script` could write, or None if it could write any."""
    if _COMMAND_SUBSTITUTION.search(script):
        return None
    paths = [target for target in _REDIRECTION_TARGET.findall(script) if not target.startswith("/dev/")]
    changes_directory = False
    for program, *arguments in iter_shell_commands(script, ()):
        changes_directory |= program == "cd"
        if program in _OPERAND_WRITERS:
            paths += [argument for argument in arguments if not re.fullmatch(r"-[a-z-]{1,12}", argument)]
        elif not _is_read_only(program, arguments):
            return None
    if paths and changes_directory:
        return None
    return paths if all(map(_LITERAL_PATH.fullmatch, paths)) else None


def _is_read_only(program: str, arguments: list[str]) -> bool:
    if program != "git":
        return program in READ_ONLY_PROGRAMS
    has_output_file = any(argument.startswith("--output") for argument in arguments)
    return bool(arguments) and arguments[0] in _READ_ONLY_GIT_SUBCOMMANDS and not has_output_file
