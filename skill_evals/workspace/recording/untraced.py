"""Recording without the tracer: the shims report the runs, and the CLI's log shows whether one could bypass them."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from skill_evals.model.evidence import CommandGap, ToolCall
from skill_evals.text.formatting import format_single_line
from skill_evals.text.shell import iter_written_commands
from skill_evals.workspace.fakes.recorder import ShimCall
from skill_evals.workspace.recording.command_log import CommandLog, build_stdin_gap
from skill_evals.workspace.recording.paths import TrialPaths
from skill_evals.workspace.recording.shell_argv import is_tool_shell, list_tool_commands, parse_shell_argv
from skill_evals.workspace.recording.turns import TracedTurn

_PATH_CHANGE = re.compile(
    r"\bPATH\+?=|\bunset +PATH\b|\benv +(-i|-|--ignore-environment|-u ?PATH)\s|\b(command|hash) +-p\b"
    r"|\b(ba|da|z|k)?sh +(-\w*l|--login)"
)
_BACKGROUND_OPERATOR = re.compile(r"(?<![&<>|])&(?![&>])")
_BUILTINS_WITH_PROGRAM = ("kill", "echo", "printf", "pwd", "test", "[", "true", "false")
_SCRIPT_RUNNERS = re.compile(r"source|\.|eval|python[\d.]*|node|deno|bun|ruby|perl|php")


def record_shim_calls(
    calls: Sequence[ShimCall],
    turns: Sequence[TracedTurn],
    tool_calls: Sequence[ToolCall],
    paths: TrialPaths,
    log: CommandLog,
) -> None:
    """Add the agent's `calls` during `turns` to `log`. `tool_calls` identify the CLI's tool shells."""
    prompts = {turn.stdin_text for turn in turns}
    for sequence_number, call in enumerate(calls):
        if not call.is_by_agent:
            continue
        run = replace(call.run, working_directory=paths.make_relative(call.run.working_directory))
        if run.stdin in prompts:  # The command inherited the agent's own standard input.
            run = replace(run, stdin="")
        if is_tool_shell(run.argv, list_tool_commands(tool_calls, run.turn)):
            run = replace(run, kind="tool shell")
        if not call.is_stdin_complete:
            log.add_gap(build_stdin_gap(run.argv[0], run.turn))
        log.add_command(run, sequence_number)


def iter_bypass_gaps(tool_calls: Sequence[ToolCall], program_names: Collection[str]) -> Iterator[CommandGap]:
    """Yield a gap for each of `tool_calls` that could have run one of `program_names` without its launcher."""
    for call in tool_calls:
        if call.outcome == "refused" or call.kind != "shell":
            continue
        bypass = _describe_bypass(call, program_names)
        if bypass:
            reason = f"commands were not traced, and `{format_single_line(call.command)}` {bypass}"
            yield CommandGap(reason, turn=call.turn)
        elif _BACKGROUND_OPERATOR.search(call.command):
            reason = f"commands were not traced, and `{format_single_line(call.command)}` may still have been running"
            yield CommandGap(reason, "named programs", call.command, call.turn)


def _describe_bypass(call: ToolCall, program_names: Collection[str]) -> str | None:
    """Return how the shell `call` could bypass the launchers of `program_names`, or None if it cannot."""
    if call.is_truncated or not call.command.strip():
        return "is not shown in full"
    if _PATH_CHANGE.search(call.command):
        return "changes PATH"
    for argv in iter_written_commands(call.command, program_names):
        program = argv[0]
        if "/" in program or "$" in program:
            return "starts a program by a path or a variable"
        if program in _BUILTINS_WITH_PROGRAM and program in program_names:
            return f"uses the shell's builtin {program}"
        invocation = parse_shell_argv(argv)
        is_shell_script = invocation is not None and invocation.source != "argument"
        if is_shell_script or _SCRIPT_RUNNERS.fullmatch(posixpath.basename(program)):
            return "runs a script"
    return None
