"""The recorder of a trial, which answers each call of a fake by its rules and logs the calls."""

import json
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.model import limits
from skill_evals.model.episodes import FakeToolRule, Scenario
from skill_evals.model.evidence import CommandRun, ToolCall, ToolOutcome
from skill_evals.processes.reaper import PROCESS_MARKER_VARIABLE
from skill_evals.text.field_paths import MISSING, get_field_value
from skill_evals.workspace.fakes.mcp_protocol import McpToolResult, handle_mcp_request
from skill_evals.workspace.fakes.rules import RuleSelector
from skill_evals.workspace.recording.turns import TracedTurn

MAX_RECORDED_CALLS = 10_000
SCRIPT_MARKER_VARIABLE = "SKILL_EVAL_SCRIPT"
"""A variable that is set for the setup and the checks, and not for the agent."""

_EXIT_NOT_FOUND = 127
_INPUT_PLACEHOLDER_PATTERN = re.compile(r"\{\{\s*input\.([\w-]+(?:\.[\w-]+)*)\s*\}\}")


class FakeResponse(Struct, frozen=True):
    """The output that a shim writes, and the status with which a fake program exits."""

    stdout: str
    stderr: str = ""
    exit_code: int = 0


class ShimRequest(Struct, frozen=True):
    """The report of the shim with process id `pid` that it was started in place of `argv`."""

    pid: int
    argv: tuple[str, ...]
    working_directory: str
    variable_names: Collection[str]
    is_installed: bool
    """Whether the shim found a real program."""


@dataclass
class ShimCall:
    """One run of a fake, a stub or a watched program. `run.working_directory` is absolute."""

    pid: int
    run: CommandRun
    is_by_agent: bool
    """Whether the environment identifies the agent as the caller. A trace takes precedence."""
    is_stdin_complete: bool = True


class FakeCallRecorder:
    """Answers the calls of the fakes of `scenario` with the rules that `selector` chooses, and records them.

    Fakes also respond to the setup, the checks and a CLI's internal commands. Those calls do not count toward a rule's
    `times`.
    """

    def __init__(self, scenario: Scenario, selector: RuleSelector) -> None:
        self.shim_calls: list[ShimCall] = []
        self.tool_calls: list[ToolCall] = []
        self.has_dropped_shim_calls = False
        self._scenario = scenario
        self._selector = selector
        self._turns: list[TracedTurn] = []
        self._is_turn_active = False
        self._character_count = 0
        self._has_dropped_tool_calls = False
        self._lock = threading.Lock()

    @contextmanager
    def record_turn(self, turn: TracedTurn) -> Iterator[None]:
        """Attribute calls to `turn`. Raise OSError on exit if a rule failed or a call of a tool was not recorded."""
        self._turns.append(turn)
        self._is_turn_active = True
        try:
            yield
        finally:
            with self._lock:
                self._is_turn_active = False
        if self._selector.error_message:
            raise OSError(self._selector.error_message)
        if self._has_dropped_tool_calls:
            raise OSError(
                f"the calls of fakes are over the limit of {MAX_RECORDED_CALLS:,} calls "
                f"or {limits.MAX_REPLY_BYTES // limits.MB} MB"
            )

    def start_call(self, request: ShimRequest) -> tuple[ShimCall, FakeResponse | None]:
        """Record `request`, and return its call and its response. The response is None if the real program must run."""
        with self._lock:
            is_by_agent = self._is_started_by_agent(request)
            turn_number = self._get_turn_number(request)
            run = CommandRun(request.argv, turn=turn_number, working_directory=request.working_directory)
            run, response = self._apply_rules(run, request, is_by_agent=is_by_agent)
            call = ShimCall(request.pid, run, is_by_agent)
            if self._try_reserve("".join(run.argv) + run.output):
                self.shim_calls.append(call)
            else:
                self.has_dropped_shim_calls = True
            return call, response

    def record_stdin(self, call: ShimCall, text: str, *, is_complete: bool) -> None:
        """Store `text` as the standard input of `call`. `is_complete` is False if more may have followed."""
        with self._lock:
            is_stored = self._try_reserve(text)
            if is_stored:
                call.run = replace(call.run, stdin=text)
            call.is_stdin_complete = is_complete and is_stored

    def record_exit(self, call: ShimCall, exit_code: int) -> None:
        """Store the `exit_code` of the real program that `call` ran."""
        call.run = replace(call.run, exit_code=exit_code)

    def handle_mcp_message(self, server_name: str, line: str) -> FakeResponse | None:
        """Return the response of the fake server `server_name` to the JSON-RPC `line`, or None if it needs none."""
        tools = self._scenario.mcp.get(server_name, {})
        response_line = handle_mcp_request(line, server_name, tools, partial(self._call_fake_tool, server_name))
        if not response_line:
            return None
        return FakeResponse(f"{response_line}\n")

    @property
    def _latest_turn(self) -> TracedTurn | None:
        return self._turns[-1] if self._turns else None

    def _get_turn_number(self, request: ShimRequest) -> int:
        """Return the turn whose marker variable `request` inherited, or the latest turn if it has none."""
        for turn in reversed(self._turns):
            if turn.marker_variable in request.variable_names:
                return turn.number
        return self._latest_turn.number if self._latest_turn else 1

    def _is_started_by_agent(self, request: ShimRequest) -> bool:
        """Return whether the environment and the arguments of `request` identify the agent as the caller."""
        turn = self._latest_turn
        if turn is None or SCRIPT_MARKER_VARIABLE in request.variable_names:
            return False
        if PROCESS_MARKER_VARIABLE not in request.variable_names:  # The environment was cleared, as by `env -i`.
            return self._is_turn_active
        if turn.tool_shell_variable:
            return turn.tool_shell_variable in request.variable_names
        return not turn.is_agent_program(request.argv)

    def _apply_rules(
        self, run: CommandRun, request: ShimRequest, *, is_by_agent: bool
    ) -> tuple[CommandRun, FakeResponse | None]:
        """Return `run` with its outcome, and the response to `request`, which is None if the real program must run."""
        name, *arguments = request.argv
        if name in self._scenario.commands:
            joined_arguments = " ".join(arguments)
            is_by_script = SCRIPT_MARKER_VARIABLE in request.variable_names
            rule = self._selector.select_rule(
                name,
                self._scenario.commands[name],
                [joined_arguments],
                should_count_use=is_by_agent,
                should_set_state=is_by_agent or is_by_script,
                is_applicable=partial(self._selector.matches_arguments, arguments),
            )
            if rule is None:
                message = _format_no_rule_message(name, joined_arguments)
                return replace(run, exit_code=1, handled_by="no rule", output=message), FakeResponse("", message, 1)
            if not rule.passthrough:
                run = replace(run, exit_code=rule.exit, handled_by="rule", output=rule.stdout + rule.stderr)
                return run, FakeResponse(rule.stdout, rule.stderr, rule.exit)
        if request.is_installed:
            return run, None
        response = FakeResponse("", f"{name}: command not found\n", _EXIT_NOT_FOUND)
        return replace(run, exit_code=_EXIT_NOT_FOUND, handled_by="stub"), response

    def _call_fake_tool(self, server_name: str, tool_name: str, arguments: Any) -> McpToolResult:
        qualified_name = f"{server_name}/{tool_name}"
        input_json = json.dumps(arguments, ensure_ascii=False)
        # Whitespace is insignificant in JSON, so a rule may match either encoding.
        compact_json = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
        with self._lock:
            rules = self._scenario.mcp[server_name][tool_name].replies
            rule = self._selector.select_rule(
                qualified_name, rules, [input_json, compact_json], should_count_use=self._is_turn_active
            )
            if rule is None:
                result = McpToolResult(_format_no_rule_message(qualified_name, input_json), is_error=True)
            else:
                result = _build_tool_result(rule, arguments)
            if self._latest_turn and self._is_turn_active:
                outcome: ToolOutcome = "failed" if result.is_error else "ok"
                call = ToolCall(qualified_name, input_json, "mcp", outcome, result.text, turn=self._latest_turn.number)
                if self._try_reserve(input_json + result.text):
                    self.tool_calls.append(call)
                else:
                    self._has_dropped_tool_calls = True
            return result

    def _try_reserve(self, text: str) -> bool:
        """Count `text` toward the limits, and return whether it fits. The caller holds the lock."""
        call_count = len(self.shim_calls) + len(self.tool_calls)
        if call_count >= MAX_RECORDED_CALLS or self._character_count + len(text) > limits.MAX_REPLY_BYTES:
            return False
        self._character_count += len(text)
        return True


def _build_tool_result(rule: FakeToolRule, arguments: Any) -> McpToolResult:
    text = rule.result if rule.error is None else rule.error
    if rule.interpolates_input:
        text = _interpolate_arguments(text, arguments)
    return McpToolResult(text, is_error=rule.error is not None)


def _interpolate_arguments(template: str, arguments: Any) -> str:
    """Return `template` with each `{{input.PATH}}` replaced by that field of `arguments`, or removed if missing."""

    def format_argument(placeholder: re.Match[str]) -> str:
        value = get_field_value(arguments, placeholder[1])
        if value is MISSING:
            return ""
        if isinstance(value, str):
            return value
        return json.dumps(value, ensure_ascii=False)

    return _INPUT_PLACEHOLDER_PATTERN.sub(format_argument, template)


def _format_no_rule_message(fake_name: str, arguments: str) -> str:
    return f"{fake_name}: no rule of this fake matches the arguments: {arguments}\n"
