"""The tree of the runs in the agent's turns, and the attribution of each run to the agent or to its CLI."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from skill_evals.processes.trace_events import ExecEvent, ExitEvent, OpenEvent, RunningEvent, SignalEvent, TraceEvent
from skill_evals.workspace.recording.shell_argv import ShellInvocation, parse_shell_argv
from skill_evals.workspace.recording.turns import TracedTurn


class RunRole(Enum):
    """Who caused a run."""

    AGENT_PROGRAM = auto()
    """The agent itself, with its wrappers and interpreters."""
    HOUSEKEEPING = auto()
    """A command that the CLI ran for its own purposes."""
    COMMAND = auto()
    """A command that the agent caused."""


@dataclass(eq=False)
class ProcessRun:
    """A run and its activity. `event_index` and the indexes in `opens` and `signals` are positions in the trace."""

    event: ExecEvent
    event_index: int
    turn: TracedTurn
    parent: ProcessRun | None
    role: RunRole
    shim_argv: tuple[str, ...] | None = None
    """The program name and arguments, if a shim intercepted the run. `event` is then the process's last exec."""
    exit_code: int | None = None
    is_running: bool = False
    """Whether the process or a subshell of it was alive at the end."""
    children: list[ProcessRun] = field(default_factory=list)
    opens: list[tuple[int, OpenEvent]] = field(default_factory=list)
    signals: list[tuple[int, SignalEvent]] = field(default_factory=list)

    @property
    def shell_invocation(self) -> ShellInvocation | None:
        return parse_shell_argv(self.event.argv, self.event.executable)

    @property
    def is_top_level(self) -> bool:
        """Whether the agent's program or its CLI started this run, as opposed to another command."""
        return self.parent is None or self.parent.role is not RunRole.COMMAND

    @property
    def has_inherited_stdin(self) -> bool:
        """Whether the standard input is the one that the CLI or the agent's program received or gave to its shell."""
        ancestor = self.parent
        while ancestor:
            is_cli_stream = ancestor.parent is None or (ancestor.is_top_level and ancestor.turn.tool_shell_variable)
            if is_cli_stream and ancestor.event.stdin_target == self.event.stdin_target:
                return True
            ancestor = ancestor.parent
        return False

    def mark_as_housekeeping(self) -> None:
        """Attribute this run and its descendants so far to the CLI."""
        self.role = RunRole.HOUSEKEEPING
        for child in self.children:
            child.mark_as_housekeeping()


class ProcessTree:
    """The runs among `events` that descend from `turns`.

    A launcher, the shim that it starts as `shim_argv`, and the real program that the shim executes form one run.
    """

    def __init__(self, events: Sequence[TraceEvent], turns: Sequence[TracedTurn], shim_argv: tuple[str, ...]) -> None:
        self.runs: list[ProcessRun] = []
        self.runs_by_id: dict[int, ProcessRun] = {}
        self._turns_by_call_id = {turn.call_id: turn for turn in turns}
        self._shim_argv = shim_argv
        for event_index, event in enumerate(events):
            match event:
                case ExecEvent() if event.call_id in self._turns_by_call_id:
                    self._add_exec(event, event_index)
                case ExitEvent() if event.run_id in self.runs_by_id:
                    self.runs_by_id[event.run_id].exit_code = event.exit_code
                case RunningEvent() if event.run_id in self.runs_by_id:
                    self.runs_by_id[event.run_id].is_running = True
                case OpenEvent() if event.run_id in self.runs_by_id:
                    self.runs_by_id[event.run_id].opens.append((event_index, event))
                case SignalEvent() if event.run_id in self.runs_by_id:
                    self.runs_by_id[event.run_id].signals.append((event_index, event))

    def _add_exec(self, event: ExecEvent, event_index: int) -> None:
        parent = None
        if event.parent_run_id is not None:
            parent = self.runs_by_id.get(event.parent_run_id)
        if parent and parent.event.pid == event.pid and self._merge_shim_exec(parent, event):
            self.runs_by_id[event.run_id] = parent
            return
        turn = self._turns_by_call_id[event.call_id]
        role = self._classify_exec(event, parent, turn)
        is_agent_process = parent and parent.role is RunRole.AGENT_PROGRAM and parent.event.pid == event.pid
        if parent and is_agent_process and turn.is_relaunch(event.argv):
            role = RunRole.AGENT_PROGRAM
            parent.mark_as_housekeeping()  # It only located the agent, as a version manager's shim does.
        run = ProcessRun(event, event_index, turn, parent, role)
        self.runs.append(run)
        self.runs_by_id[event.run_id] = run
        if parent:
            parent.children.append(run)

    def _merge_shim_exec(self, run: ProcessRun, event: ExecEvent) -> bool:
        """Merge `event` into `run` if it starts the shim, or if `run` is the shim. Return whether it was merged."""
        match self._get_shim_arguments(event):
            case ["run", invoked_path, *arguments] if invoked_path in run.event.argv:
                run.shim_argv = (posixpath.basename(invoked_path), *arguments)
            case _ if not self._get_shim_arguments(run.event):
                return False
        run.event = event
        run.opens.clear()
        return True

    def _get_shim_arguments(self, event: ExecEvent) -> tuple[str, ...]:
        """Return the arguments with which `event` starts the shim, or an empty tuple if it starts another program."""
        prefix_length = len(self._shim_argv)
        if event.argv[:prefix_length] != self._shim_argv:
            return ()
        return event.argv[prefix_length:]

    def _classify_exec(self, event: ExecEvent, parent: ProcessRun | None, turn: TracedTurn) -> RunRole:
        if event.parent_run_id is None:
            return RunRole.AGENT_PROGRAM
        if parent is None or parent.role is RunRole.COMMAND:
            return RunRole.COMMAND
        if self._get_shim_arguments(event)[:1] == ("mcp",):
            return RunRole.HOUSEKEEPING
        if parent.role is RunRole.AGENT_PROGRAM and turn.is_agent_program(event.argv):
            return RunRole.AGENT_PROGRAM
        if turn.tool_shell_variable is None or _has_marker(event, turn.tool_shell_variable):
            return RunRole.COMMAND
        return RunRole.HOUSEKEEPING


def _has_marker(event: ExecEvent, variable: str) -> bool:
    """Return whether `event` has `variable` in its environment, or starts a shell that exports it, as claude's does."""
    if variable in event.variable_names:
        return True
    invocation = parse_shell_argv(event.argv)
    return invocation is not None and f"export {variable}=" in invocation.operand
