"""Parsing of a shell's arguments, to find where it takes its commands from."""

import posixpath
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from skill_evals.model.evidence import ToolCall
lazy from skill_evals.text.programs import is_shell, resolve_program

_STDIN_PATHS = ("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


class ShellInvocation(Struct, frozen=True):
    """The `source` of a shell's commands. `operand` is the text after `-c`, or the path of the file."""

    source: Literal["argument", "file", "stdin"]
    operand: str = ""
    arguments: tuple[str, ...] = ()
    """The positional parameters."""


def parse_shell_argv(argv: Sequence[str], executable: str = "") -> ShellInvocation | None:
    """Return the invocation that `argv` describes, or None unless it is a shell that executes commands.

    `executable` is the executed file, which identifies a shell that was started under another name.
    """
    names = {posixpath.basename(path).removeprefix("-") for path in (*argv[:1], executable)}
    if not any(map(is_shell, names)):
        return None
    options, operands = _split_options(argv[1:])
    if not options.isdisjoint(resolve_program("sh").dry_runs):
        return None
    if "-c" in options:
        return ShellInvocation("argument", "".join(operands[:1]), tuple(operands[1:]))
    if "-s" in options or not operands:
        return ShellInvocation("stdin", arguments=tuple(operands))
    if operands[0] in _STDIN_PATHS:
        return ShellInvocation("stdin", arguments=tuple(operands[1:]))
    return ShellInvocation("file", operands[0], tuple(operands[1:]))


def list_tool_commands(tool_calls: Sequence[ToolCall], turn: int) -> list[str]:
    """Return the command lines of the shell calls among `tool_calls` that the CLI executed in `turn`."""
    executed_calls = [call for call in tool_calls if call.turn == turn and call.outcome != "refused"]
    return [call.command.strip() for call in executed_calls if call.command.strip()]


def is_tool_shell(argv: Sequence[str], tool_commands: Sequence[str]) -> bool:
    """Return whether `argv` is `SHELL -c SCRIPT` with a script that contains one of `tool_commands`."""
    invocation = parse_shell_argv(argv)
    if invocation is None or invocation.source != "argument":
        return False
    return any(command in invocation.operand for command in tool_commands)


def _requires_value(option: str) -> bool:
    """Return whether a shell's `option` takes the next argument. `+o` does if `-o` does."""
    definition = resolve_program("sh").find_option("-" + option[1:])
    return definition is not None and definition.value_mode == "required"


def _split_options(arguments: Sequence[str]) -> tuple[set[str], list[str]]:
    """Return the options in a shell's `arguments`, with `-ec` as `-e` and `-c`, and the operands that follow them."""
    options = set()
    operands = list(arguments)
    while operands and operands[0].startswith(("-", "+")):
        argument = operands.pop(0)
        if argument in ("-", "--"):
            break
        group = {argument}
        if not argument.startswith("--"):
            group = {argument[0] + letter for letter in argument[1:]}
        if any(map(_requires_value, group)):
            del operands[:1]
        options |= group
    return options, operands
