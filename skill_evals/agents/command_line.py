"""Parsing and validation of an agent's command line, and substitution of its paths and placeholders."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from skill_evals.errors import UsageError

PROMPT_PLACEHOLDER = "{prompt}"
PROMPT_FILE_PLACEHOLDER = "{prompt_file}"

# Programs that run the command in their remaining arguments.
_LAUNCHER_PROGRAMS = ("env", "timeout", "nice", "nohup", "time", "stdbuf")
# An option, a number or duration, or a variable assignment.
_LAUNCHER_ARGUMENT_PATTERN = r"-|\d+[smh]?$|\w+="


def split_command_line(command: str) -> list[str]:
    """Split `command` into arguments as a POSIX shell would, and expand `~`.

    Raise UsageError if `command` is empty or malformed, or has `{prompt}` inside a longer argument.
    """
    if os.name == "nt":
        command = command.replace("\\", "\\\\")  # On Windows a backslash is a path separator and not an escape.
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot split the command into arguments: {str(error).lower()}") from None
    if not argv:
        raise UsageError("the command is empty")
    for argument in argv:
        if PROMPT_PLACEHOLDER in argument and not _is_prompt_argument(argument):
            raise UsageError(
                f"{PROMPT_PLACEHOLDER} must be an argument of its own, or a prompt could run as code."
                f" Try {PROMPT_FILE_PLACEHOLDER}"
            )
    return [os.path.expanduser(argument) for argument in argv]


def split_flag_prefix(argument: str) -> tuple[str, str]:
    """Split an `argument` of the form `--flag=VALUE` into `--flag=` and VALUE. Any other has an empty prefix."""
    flag, separator, value = argument.partition("=")
    if separator and argument.startswith("-"):
        return flag + separator, value
    return "", argument


def get_program_argument(argv: Sequence[str]) -> str:
    """Return the program in `argv`, after any launcher such as `env NAME=value` or `timeout 60`, or an empty string."""
    for argument in argv:
        if re.match(_LAUNCHER_ARGUMENT_PATTERN, argument):
            continue
        if Path(argument).stem.lower() not in _LAUNCHER_PROGRAMS:
            return argument
    return ""


def get_program_name(argv: Sequence[str]) -> str:
    """Return the lower-case name of the program in `argv`, without its directory and extension."""
    return Path(get_program_argument(argv)).stem.lower()


def find_program(argv: Sequence[str]) -> str:
    """Return the absolute path of the executable `argv[0]`. Raise UsageError if it cannot be run, or not safely."""
    executable = shutil.which(argv[0])
    if executable:
        is_batch_file = executable.lower().endswith((".cmd", ".bat"))
        if is_batch_file and any(map(_is_prompt_argument, argv)):
            raise UsageError(
                f"{executable} would pass {PROMPT_PLACEHOLDER} through cmd.exe."
                f" Use standard input or {PROMPT_FILE_PLACEHOLDER}"
            )
        return os.path.abspath(executable)
    if os.path.isfile(argv[0]):
        raise UsageError(f"cannot execute {argv[0]}: make it executable and give its path, or name its interpreter")
    if "=" in argv[0]:
        raise UsageError(
            "the command starts with a variable assignment, but runs without a shell."
            " Set the variable before starting skill-eval, or prefix the command with `env`"
        )
    raise UsageError(f"command not found: {argv[0]}")


def make_path_arguments_absolute(argv: Sequence[str], *, has_subcommands: bool) -> list[str]:
    """Return `argv` with an absolute path in each argument that names an existing file or directory.

    An argument without a path separator is unchanged if it names a directory. If `has_subcommands`, it is also
    unchanged if it has no dot, because it may be a subcommand, as in `opencode run`.
    """
    program = argv[0]
    if os.path.dirname(program):
        program = _make_argument_absolute(program, may_be_subcommand=True)
    arguments = [_make_argument_absolute(argument, may_be_subcommand=has_subcommands) for argument in argv[1:]]
    return [program, *arguments]


def substitute_prompt(argv: Sequence[str], prompt: str, write_prompt_file: Callable[[], str]) -> tuple[list[str], str]:
    """Return `argv` with its placeholders replaced, and the text for standard input.

    That text is `prompt` if `argv` has no placeholder, and otherwise empty. `write_prompt_file` is called only for
    `{prompt_file}`, and returns the path of a file that contains `prompt`.
    """
    arguments: list[str] = []
    for argument in argv:
        if argument == PROMPT_PLACEHOLDER:
            # A skill's text starts with `---`, which a program would parse as an option.
            looks_like_option = prompt.startswith("-") and "--" not in arguments
            arguments.append(f"\n{prompt}" if looks_like_option else prompt)
        elif _is_prompt_argument(argument):
            arguments.append(argument.removesuffix(PROMPT_PLACEHOLDER) + prompt)
        elif PROMPT_FILE_PLACEHOLDER in argument:
            arguments.append(argument.replace(PROMPT_FILE_PLACEHOLDER, write_prompt_file()))
        else:
            arguments.append(argument)
    stdin_text = prompt if arguments == list(argv) else ""
    return arguments, stdin_text


def _is_prompt_argument(argument: str) -> bool:
    """Return whether `argument` is `{prompt}` or `--flag={prompt}`."""
    _, value = split_flag_prefix(argument)
    return value == PROMPT_PLACEHOLDER


def _make_argument_absolute(argument: str, *, may_be_subcommand: bool) -> str:
    flag_prefix, value = split_flag_prefix(argument)
    if "/" in value or os.sep in value:
        is_path = os.path.exists(value)
    elif may_be_subcommand and "." not in value:
        is_path = False
    else:
        is_path = os.path.isfile(value)
    if not is_path:
        return argument
    return flag_prefix + os.path.join(os.getcwd(), value)
