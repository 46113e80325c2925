"""The recording of a trial: everything that the tracer and the fakes observed, as fields of a capture."""

from collections.abc import Sequence
from itertools import product

from msgspec.structs import replace

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandGap
from skill_evals.processes.trace_events import GapEvent, TraceEvent
from skill_evals.workspace.fakes.installer import FakeInstaller
from skill_evals.workspace.recording import untraced
from skill_evals.workspace.recording.command_log import CommandLog
from skill_evals.workspace.recording.paths import TrialPaths
from skill_evals.workspace.recording.process_tree import ProcessTree, RunRole
from skill_evals.workspace.recording.tool_calls import merge_recorded_tool_calls
from skill_evals.workspace.recording.traced import TraceConverter, is_plain_agent
from skill_evals.workspace.recording.turns import TracedTurn


class TrialRecording:
    """The observations of `turns`: the tracer's `events`, or None without a tracer, and the calls of `fakes`."""

    def __init__(
        self,
        events: Sequence[TraceEvent] | None,
        turns: Sequence[TracedTurn],
        fakes: FakeInstaller,
        paths: TrialPaths,
    ) -> None:
        self._events = events
        self._turns = turns
        self._fakes = fakes
        self._paths = paths
        self._tree = ProcessTree(events or (), turns, fakes.shim_argv)

    @property
    def agent_run_ids(self) -> set[int]:
        """The ids of the runs that the agent caused, including a plain command's own program."""
        runs = self._tree.runs_by_id.items()
        return {run_id for run_id, run in runs if run.role is RunRole.COMMAND or is_plain_agent(run)}

    def add_to(self, capture: Capture) -> Capture:
        """Return `capture` with the recorded commands, file reads, gaps and calls of fake MCP tools."""
        capture = self._add_tool_calls(capture)
        episode = self._fakes.episode
        if self._events is None and not episode.watched_programs and not episode.scenario.commands:
            return capture
        log = CommandLog()
        if self._fakes.recorder.has_dropped_shim_calls:
            self._add_gap_to_all_turns(log, CommandGap("the calls of fakes are over the limit"))
        if self._events is None:
            capture = self._record_shim_calls(capture, log)
        else:
            capture = self._record_trace(capture, self._events, log)
        commands = log.select_commands()
        return replace(capture, commands=commands, command_gaps=log.gaps, workspace_path=self._paths.workspace_path)

    def _add_tool_calls(self, capture: Capture) -> Capture:
        faked_tools = []
        for server_name, tools in self._fakes.episode.scenario.mcp.items():
            faked_tools += [f"{server_name}/{tool_name}" for tool_name in tools]
        steps = merge_recorded_tool_calls(capture.steps, self._fakes.recorder.tool_calls)
        return replace(capture, steps=steps, faked_tools=tuple(faked_tools))

    def _record_trace(self, capture: Capture, events: Sequence[TraceEvent], log: CommandLog) -> Capture:
        """Add the commands among `events` to `log`, and return `capture` with the file reads."""
        converter = TraceConverter(self._tree, self._fakes, capture.tool_calls, self._paths, log)
        converter.record_commands()
        gap_events = [event for event in events if isinstance(event, GapEvent)]
        for event, turn in product(gap_events, self._turns):
            if event.call_id in (None, turn.call_id):
                log.add_gap(CommandGap(event.reason, turn=turn.number))
        # A program that reports its tool calls also reads files for its own purposes, such as to list the skills.
        reads = converter.iter_file_reads(includes_agent_program=not capture.has_all_tool_calls)
        file_reads = log.select_file_reads(list(reads))
        watched_programs = tuple(self._fakes.program_names)
        return replace(capture, is_traced=True, file_reads=file_reads, watched_programs=watched_programs)

    def _record_shim_calls(self, capture: Capture, log: CommandLog) -> Capture:
        """Add the calls of the shims to `log`, and return `capture` with the programs whose runs are all among them."""
        program_names = self._fakes.program_names
        calls = self._fakes.recorder.shim_calls
        untraced.record_shim_calls(calls, self._turns, capture.tool_calls, self._paths, log)
        if not capture.has_all_tool_calls:
            reason = "commands were not traced, and the agent does not report its shell calls"
            self._add_gap_to_all_turns(log, CommandGap(reason))
        for gap in untraced.iter_bypass_gaps(capture.tool_calls, program_names):
            log.add_gap(gap)
        for name in self._fakes.episode.watched_programs:
            if name not in program_names:
                reason = f"commands were not traced, and {name} is a script or a shell builtin"
                self._add_gap_to_all_turns(log, CommandGap(reason, "named programs", name))
        if any(gap.scope == "all" for gap in log.gaps):
            return capture
        return replace(capture, watched_programs=tuple(program_names))

    def _add_gap_to_all_turns(self, log: CommandLog, gap: CommandGap) -> None:
        for turn in self._turns:
            log.add_gap(replace(gap, turn=turn.number))
