"""The recorded commands of an episode, grouped for display: each command of the agent, with its child processes."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from skill_evals.model.evidence import CommandRun, Evidence
from skill_evals.text.formatting import format_list


class DescendantRun(Struct, frozen=True):
    """A process below a command. `depth` is 0 for a direct child."""

    run: CommandRun
    depth: int


class CommandGroup(Struct, frozen=True):
    """A command, and its descendants in depth-first order."""

    run: CommandRun
    descendants: list[DescendantRun]


def group_commands(evidence: Evidence) -> list[CommandGroup]:
    """Return a group for each top-level command in `evidence`, in order.

    A tool shell is omitted, because its tool call shows the same command line. A run of a fake or a stub is top-level
    whichever process started it, so that it is never collapsed.
    """
    runs = evidence.commands
    turns_with_shell_calls = {call.turn for call in evidence.tool_calls if call.kind == "shell"}
    omitted_indexes = set()
    root_indexes = []
    child_indexes = defaultdict(list)
    for index, run in enumerate(runs):
        parent_index = run.parent_index
        if run.kind == "tool shell" and run.turn in turns_with_shell_calls:
            omitted_indexes.add(index)
        elif parent_index is None or parent_index in omitted_indexes or not _is_collapsible(run, runs[parent_index]):
            root_indexes.append(index)
        else:
            child_indexes[parent_index].append(index)
    return [CommandGroup(runs[index], list(_iter_descendants(index, runs, child_indexes))) for index in root_indexes]


def format_command_line(run: CommandRun) -> str:
    """Return the arguments of `run` as shell text, with its executable and working directory if they are recorded."""
    details = []
    if run.executable:
        details.append(f"executes {run.executable}")
    if run.working_directory:
        details.append(f"in {run.working_directory}")
    command_line = shlex.join(run.argv)
    return f"{command_line}  # {', '.join(details)}" if details else command_line


def list_recording_gaps(evidence: Evidence) -> list[str]:
    """Return a description of each set of commands or HTTP requests that may be missing from `evidence`."""
    descriptions = []
    if evidence.workspace_path and not evidence.is_traced:
        exception = f" other than {format_list(evidence.watched_programs, 20)}" if evidence.watched_programs else ""
        descriptions.append(f"commands{exception}, because there was no tracer")
    for gap in evidence.command_gaps:
        turn_suffix = f" of turn {gap.turn}" if evidence.turn_count > 1 else ""
        descriptions.append(f"some commands{turn_suffix}: {gap.reason}")
    for request in evidence.http_requests:
        if request.host not in evidence.faked_hosts:
            descriptions.append(f"the requests to {request.host} that were over the limit")
    return list(dict.fromkeys(descriptions))


def _is_collapsible(run: CommandRun, parent: CommandRun) -> bool:
    """Return whether `run` may be listed under `parent`: it is a real program, and both are in the same turn."""
    return run.handled_by == "program" and run.turn == parent.turn


def _iter_descendants(
    root_index: int, runs: Sequence[CommandRun], child_indexes: Mapping[int, list[int]]
) -> Iterator[DescendantRun]:
    """Yield the descendants of `runs[root_index]`. It uses a stack, because a chain of `exec` can have any length."""
    stack = [(root_index, -1)]
    while stack:
        index, depth = stack.pop()
        if index != root_index:
            yield DescendantRun(runs[index], depth)
        stack += [(child_index, depth + 1) for child_index in reversed(child_indexes.get(index, []))]
