"""Recording with the tracer: the agent's runs in a process tree become commands and file reads."""

import posixpath
import signal
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from skill_evals.model.evidence import CommandGap, CommandRun, FileRead, ToolCall
from skill_evals.text.programs import is_wrapper
from skill_evals.workspace.fakes.installer import FakeInstaller
from skill_evals.workspace.recording.command_log import CommandLog, CommandNode, build_stdin_gap
from skill_evals.workspace.recording.git_reads import is_git_without_content
from skill_evals.workspace.recording.paths import TrialPaths
from skill_evals.workspace.recording.process_tree import ProcessRun, ProcessTree, RunRole
from skill_evals.workspace.recording.shell_activity import ShellRecorder, append_named_scripts
from skill_evals.workspace.recording.shell_argv import is_tool_shell, list_tool_commands


class TraceConverter:
    """Adds the agent's runs in `tree` to `log`, with the responses of `fakes`. `tool_calls` are those of the CLI."""

    def __init__(
        self,
        tree: ProcessTree,
        fakes: FakeInstaller,
        tool_calls: Sequence[ToolCall],
        paths: TrialPaths,
        log: CommandLog,
    ) -> None:
        self._tree = tree
        self._tool_calls = tool_calls
        self._paths = paths
        self._log = log
        self._relocation_root = fakes.relocation_root
        self._shim_calls = {(call.pid, call.run.argv[1:]): call for call in fakes.recorder.shim_calls}
        self._signaled_pids: set[int] = set()
        for run in tree.runs:
            if run.role is RunRole.COMMAND or is_plain_agent(run):
                self._signaled_pids.update(abs(event.target_pid) for _, event in run.signals)

    def record_commands(self) -> None:
        """Add each command of the agent, and the activity of its shells."""
        nodes: dict[ProcessRun | None, CommandNode] = {}
        for run in self._tree.runs:
            tool_commands: list[str] = []
            if run.role is RunRole.COMMAND:
                command = self._build_command(run)
                if self._is_tool_shell(run):
                    command = replace(command, kind="tool shell")
                    tool_commands = list_tool_commands(self._tool_calls, run.turn.number)
                nodes[run] = self._log.add_command(command, run.event_index, nodes.get(run.parent))
                self._record_unfinished_wrapper(run)
            elif not is_plain_agent(run):
                continue
            invocation = run.shell_invocation
            if invocation:
                recorder = ShellRecorder(run, invocation, nodes.get(run), tool_commands, self._paths, self._log)
                recorder.record_activity(was_interrupted=self._was_interrupted(run))

    def iter_file_reads(self, *, includes_agent_program: bool) -> Iterator[FileRead]:
        """Yield the workspace files that commands read, and those of a plain agent if `includes_agent_program`."""
        for run in self._tree.runs:
            if run.role is RunRole.COMMAND or (includes_agent_program and is_plain_agent(run)):
                paths = [*(event.path, event.resolved_path or event.path) for _, event in run.opens]
                if is_git_without_content(run.shim_argv or run.event.argv):
                    continue
                for path in filter(self._paths.is_in_workspace, paths):
                    yield FileRead(self._paths.make_relative(path), run.turn.number)

    def _record_unfinished_wrapper(self, run: ProcessRun) -> None:
        """Add a gap if `run` is a wrapper such as `nohup` that had not started its command when the agent ended."""
        event = run.event
        if run.children or not is_wrapper(event.executable) or not (run.is_running or self._was_interrupted(run)):
            return
        text = append_named_scripts(" ".join(event.argv), event.working_directory, self._paths)
        reason = f"{posixpath.basename(event.executable)} was still running when the agent ended"
        self._log.add_gap(CommandGap(reason, "named programs", text, run.turn.number))

    def _build_command(self, run: ProcessRun) -> CommandRun:
        event = run.event
        if run.shim_argv:
            command = self._build_shim_command(run, run.shim_argv)
        else:
            argv = tuple(argument.removeprefix(self._relocation_root) for argument in event.argv)
            command = CommandRun(argv or (event.executable,), run.exit_code)
            if posixpath.basename(event.executable) != posixpath.basename(command.argv[0]):
                command = replace(command, executable=event.executable.removeprefix(self._relocation_root))
        working_directory = self._paths.make_relative(event.working_directory)
        return replace(command, turn=run.turn.number, working_directory=working_directory)

    def _build_shim_command(self, run: ProcessRun, argv: tuple[str, ...]) -> CommandRun:
        """Return the command for `run`, in which a shim replaced `argv`."""
        call = self._shim_calls.get((run.event.pid, argv[1:]))
        if call is None:  # The shim did not reach the recorder.
            return CommandRun(argv, run.exit_code)
        if run.has_inherited_stdin:  # It is the prompt or the CLI's idle pipe, which the agent did not send.
            return replace(call.run, exit_code=run.exit_code, stdin="")
        if not call.is_stdin_complete:
            self._log.add_gap(build_stdin_gap(argv[0], run.turn.number))
        return replace(call.run, exit_code=run.exit_code)

    def _is_tool_shell(self, run: ProcessRun) -> bool:
        if not run.is_top_level or run.shim_argv or not run.shell_invocation:
            return False
        if run.turn.tool_shell_variable:
            return run.shell_invocation.source != "file"
        return is_tool_shell(run.event.argv, list_tool_commands(self._tool_calls, run.turn.number))

    def _was_interrupted(self, run: ProcessRun) -> bool:
        """Return whether a signal that the agent did not send ended the command `run`, as when a CLI exits."""
        if run.role is not RunRole.COMMAND or run.event.pid in self._signaled_pids:
            return False
        if any(child.event.pid == run.event.pid for child in run.children):  # The shell executed its last command.
            return False
        return run.exit_code in (-signal.SIGHUP, -signal.SIGINT, -signal.SIGKILL, -signal.SIGTERM)


def is_plain_agent(run: ProcessRun) -> bool:
    """Return whether `run` is an agent program whose own activity cannot be told from that of its tools."""
    return run.role is RunRole.AGENT_PROGRAM and run.turn.tool_shell_variable is None
