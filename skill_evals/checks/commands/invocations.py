"""The commands that one argv stands for: its program, and the scripts, modules and commands that the program runs."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from msgspec import Struct

from skill_evals.checks.commands.parser import ParsedCommand, parse_arguments
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.programs import get_program_name, resolve_program

_ASSIGNMENT = re.compile(r"\w+=")
_MAX_NESTING_DEPTH = 8


class ProgramInvocation(Struct, frozen=True, gc=False):
    """One program that an argv runs, with its parsed arguments."""

    name: str
    """The base name of the program, as written."""
    command: ParsedCommand
    module_filename: str = ""
    """For a module, the base name that it would have as a script."""
    is_wrapped: bool = False
    """Whether a wrapper such as `sudo` was asked to run it, which then takes a process of its own."""
    is_certain: bool = True
    """False if this reading assumes that an unlisted option takes a value."""

    @property
    def program_names(self) -> set[str]:
        """The canonical names that identify the program."""
        return {self.command.definition.path[0], self.module_filename} - {""}


def list_invocations(argv: Sequence[str], working_directory: str = "", executable: str = "") -> list[ProgramInvocation]:
    """Return the invocations in `argv`, outermost first. `executable` is the file that ran, if it has another name."""
    if not argv:
        return []
    words = [normalize_unicode(word) for word in argv]
    invocations = list(_iter_invocations(words, working_directory))
    if executable and get_program_name(executable) != get_program_name(words[0]):
        invocations += _iter_invocations([executable, *words[1:]], working_directory)
    return invocations


def list_inner_argv(command: ParsedCommand) -> list[str]:
    """Return the argv that the interpreter or wrapper `command` runs. It is empty if there is none."""
    definition = command.definition
    if not definition.runs or command.dry_run_options or command.has_option(*definition.inline_options):
        return []
    operands = command.operands[definition.leading_operand_count :]
    if definition.runs == "command":
        return list(dropwhile(_ASSIGNMENT.match, operands))
    return [] if operands[:1] == ("-",) else list(operands)


def _iter_invocations(
    argv: Sequence[str], working_directory: str, parent: ProgramInvocation | None = None, depth: int = 0
) -> Iterator[ProgramInvocation]:
    """Yield the invocation of `argv`, which `parent` runs, and those nested in it."""
    definition = resolve_program(argv[0])
    name = posixpath.basename(argv[0])
    is_wrapped = parent is not None and (parent.is_wrapped or parent.command.definition.runs == "command")
    is_certain = parent is None or parent.is_certain
    module_filename = _get_module_filename(name, parent.command) if parent else ""
    command = parse_arguments(definition, argv[1:], working_directory)
    readings = [ProgramInvocation(name, command, module_filename, is_wrapped, is_certain)]
    if command.is_ambiguous:
        greedy_command = parse_arguments(definition, argv[1:], working_directory, is_greedy=True)
        readings.append(ProgramInvocation(name, greedy_command, module_filename, is_wrapped, is_certain=False))
    for invocation in readings:
        yield invocation
        inner_argv = list_inner_argv(invocation.command)
        if inner_argv and depth < _MAX_NESTING_DEPTH:
            yield from _iter_invocations(inner_argv, invocation.command.working_directory, invocation, depth + 1)


def _get_module_filename(name: str, interpreter: ParsedCommand) -> str:
    """Return the filename of `name` if `interpreter` runs it as a module, and otherwise the empty string."""
    if interpreter.definition.resolves_script_path and name and "." not in name:
        return name + interpreter.definition.script_suffix
    if not interpreter.has_option(interpreter.definition.module_option):
        return ""
    return name.rpartition(".")[2] + interpreter.definition.script_suffix
