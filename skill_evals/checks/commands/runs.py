"""The recorded commands that are attributed to the agent, and the commands that a shell's text names."""

import posixpath
import re
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.checks.commands.invocations import ProgramInvocation, list_invocations
from skill_evals.model.evidence import SETUP_TURN, CommandRun
from skill_evals.text.programs import get_program_name, resolve_program
from skill_evals.text.shell import iter_written_commands

_WORD = re.compile(r"[\w.+-]+")


class ParsedRun(Struct, frozen=True, gc=False):
    """A recorded command with its invocations. It has none if it is not attributed to the agent."""

    run: CommandRun
    invocations: Sequence[ProgramInvocation]
    parent_index: int | None = None
    """`run.parent_index`, if that refers to an earlier command."""


def parse_runs(runs: Sequence[CommandRun]) -> list[ParsedRun]:
    """Return a `ParsedRun` for each of `runs`, at the same index."""
    all_invocations = [list_invocations(run.argv, run.working_directory, run.executable) for run in runs]
    parsed_runs = []
    for index, run in enumerate(runs):
        parent_index = run.parent_index if run.parent_index in range(index) else None
        parent_invocations = [] if parent_index is None else all_invocations[parent_index]
        invocations = all_invocations[index]
        if not _is_attributed_to_agent(run, invocations, parent_invocations):
            invocations = []
        parsed_runs.append(ParsedRun(run, invocations, parent_index))
    return parsed_runs


def parse_shell_text(text: str, program_names: Collection[str]) -> list[ParsedRun]:
    """Return the commands that the shell script `text` would run.

    In the arguments of a wrapper, only interpreters and the canonical `program_names` are recognized as programs.
    """
    recognized_words = set()
    for word in _WORD.findall(text):
        definition = resolve_program(word)
        if definition.path[0] in program_names or (definition.runs == "script" and not definition.is_shell_builtin):
            recognized_words.add(word)
    parsed_runs = []
    for argv in iter_written_commands(text, recognized_words):
        parsed_runs.append(ParsedRun(CommandRun(argv), list_invocations(argv)))
    return parsed_runs


def collect_named_programs(text: str) -> set[str]:
    """Return the canonical program name for each word in `text`."""
    return set(map(get_program_name, _WORD.findall(text)))


def list_program_runs(parsed_runs: Sequence[ParsedRun], programs: Collection[str]) -> list[CommandRun]:
    """Return the runs of `programs` in `parsed_runs`, each with the name from `programs` as its `argv[0]`.

    A run under another with the same argv, as through a version manager's shim, is omitted.
    """
    programs_by_name = {get_program_name(program): program for program in programs}
    ancestor_argvs: list[tuple[str, ...]] = []
    runs = []
    for parsed_run in parsed_runs:
        ancestor_argv = () if parsed_run.parent_index is None else ancestor_argvs[parsed_run.parent_index]
        argv = _find_program_argv(parsed_run, programs_by_name)
        ancestor_argvs.append(argv or ancestor_argv)
        if argv and argv != ancestor_argv:
            runs.append(replace(parsed_run.run, argv=argv, parent_index=None))
    return runs


def _find_program_argv(parsed_run: ParsedRun, programs_by_name: dict[str, str]) -> tuple[str, ...]:
    """Return the argv with which `parsed_run` runs a program in `programs_by_name`, or an empty tuple."""
    for invocation in parsed_run.invocations:
        name, *subcommands = resolve_program(invocation.name).path
        if invocation.is_wrapped or not invocation.is_certain or name not in programs_by_name:
            continue
        if invocation.name in programs_by_name.values():
            return (invocation.name, *invocation.command.arguments)
        return (programs_by_name[name], *subcommands, *invocation.command.arguments)
    return ()


def _is_attributed_to_agent(
    run: CommandRun, invocations: list[ProgramInvocation], parents: list[ProgramInvocation]
) -> bool:
    """Return whether `run`, with its `invocations`, is the agent's. `parents` are the invocations of its parent."""
    if run.kind == "tool shell" or run.turn == SETUP_TURN:
        return False
    if run.kind == "script":
        return not _is_operand_of_shell(run.argv[0], parents)
    for depth, parent in enumerate(parents):
        # A script that merely has the program's name, such as a wrapper in the workspace, can run anything.
        is_program_itself = depth == 0 or len(resolve_program(parent.name).path) > 1
        if is_program_itself and _is_internal_subprocess(invocations, parent):
            return False
    return True


def _is_operand_of_shell(script_path: str, parents: list[ProgramInvocation]) -> bool:
    """Return whether `parents` already show what the shell does with `script_path`: run it, or check its syntax."""
    if not parents or parents[0].command.definition.runs != "script":
        return False
    shell_command = parents[0].command
    if shell_command.dry_run_options:
        return True
    return len(parents) > 1 and parents[1].name == posixpath.basename(script_path)


def _is_internal_subprocess(invocations: list[ProgramInvocation], parent: ProgramInvocation) -> bool:
    """Return whether `parent` is a built-in subcommand, and `invocations` run its program as part of it."""
    definition = parent.command.definition
    program_name, *subcommands = definition.path
    if not subcommands or subcommands[0] not in definition.program.builtin_subcommands:
        return False
    if definition.runs_user_commands or not parent.is_certain:
        return False
    return any(program_name in child.program_names and not child.is_wrapped for child in invocations)
