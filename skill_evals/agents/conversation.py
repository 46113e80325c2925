"""The turns of one episode with an agent CLI in its workspace."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from skill_evals.agents.adapters.base import AgentAdapter
from skill_evals.agents.adapters.invocation import Invocation
from skill_evals.agents.adapters.output_parser import EventStreamParser
from skill_evals.agents.base import TurnRequest, run_turns
from skill_evals.agents.command_line import substitute_prompt
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.agents.output import parse_process_result
from skill_evals.agents.skill_detection import detect_skills_in_tool_output
from skill_evals.agents.skill_installation import find_written_startup_file
from skill_evals.agents.triggers import SkillUseDetector, to_trigger_capture
from skill_evals.checks.tool_calls import BLOCKED_CALL_NOTE
from skill_evals.model.episodes import Capture, Episode, FailureKind
from skill_evals.model.evidence import SkillUse, ToolCall
from skill_evals.processes.process import ProcessResult
from skill_evals.workspace.specs import AgentProcessSpec
from skill_evals.workspace.workspace import Workspace

_SANDBOX_PLACEHOLDER = "{sandbox}"
_NO_SESSION_ID_MESSAGE = (
    "cannot resume the session: the agent's output has no session id. Remove the command's output format option"
)


class AgentConversation:
    """The run of `invocation` in `workspace`, once for each turn of `episode`. `timeout_seconds` applies to a turn."""

    def __init__(
        self,
        episode: Episode,
        workspace: Workspace,
        adapter: AgentAdapter,
        invocation: Invocation,
        timeout_seconds: float,
        on_process_exit: Callable[[], None],
    ) -> None:
        self._on_process_exit = on_process_exit
        self._episode = episode
        self._workspace = workspace
        self._adapter = adapter
        self._invocation = invocation
        self._timeout_seconds = timeout_seconds
        self._session_id: str | None = None

    def run(self) -> Capture:
        """Run the turns until one fails, and return their merged capture."""
        episode = self._episode
        follow_up_messages = [self._substitute_workspace_path(message) for message in episode.scenario.turns]
        capture = run_turns(
            self._prepare_first_prompt(),
            follow_up_messages,
            self._run_turn,
            has_cumulative_usage=self._adapter.parser.has_cumulative_usage,
        )
        capture = _restore_fake_tool_names(capture, episode)
        capture = self._mark_blocked_calls(capture)
        has_available_skills = episode.installs or any(path.endswith("SKILL.md") for path in episode.files)
        if not (has_available_skills or capture.skills):
            capture = replace(capture, skills=None)
        return replace(capture, model=capture.model or self._adapter.get_requested_model(self._invocation))

    def _mark_blocked_calls(self, capture: Capture) -> Capture:
        """Return `capture` with the outcome "refused" in each call that was blocked for lack of --allow-exec."""
        options = self._invocation.options
        if options.permissions.allow_exec or not options.allows_tools:
            return capture
        steps = list(capture.steps)
        notes = capture.notes
        for index, step in enumerate(steps):
            if not isinstance(step, ToolCall):
                continue
            if self._adapter.is_blocked_by_restriction(step, self._invocation, self._workspace.directory):
                steps[index] = replace(step, outcome="refused")
                notes = (*capture.notes, BLOCKED_CALL_NOTE)
        return replace(capture, steps=tuple(steps), notes=notes)

    def _prepare_first_prompt(self) -> str:
        """Return the first prompt. It includes the system text, unless the adapter passes that text separately."""
        episode = replace(self._episode, prompt=self._substitute_workspace_path(self._episode.prompt))
        can_separate_system_text = episode.system and not episode.allows_tools
        if can_separate_system_text and self._adapter.try_set_system_prompt(self._invocation, episode):
            return episode.prompt
        return episode.full_prompt

    def _substitute_workspace_path(self, message: str) -> str:
        if not self._episode.names_sandbox:
            return message
        return message.replace(_SANDBOX_PLACEHOLDER, self._workspace.agent_directory)

    def _run_turn(self, turn: TurnRequest) -> Capture:
        if turn.number == 1 or not self._adapter.capabilities.supports_resume:
            result = self._run_process(self._invocation.argv, turn.transcript)
        else:
            resume_error = self._get_resume_error()
            if resume_error:
                return to_failed_capture(Capture(), resume_error, FailureKind.OTHER)
            argv = self._adapter.build_resume_command(self._invocation.argv, str(self._session_id))
            result = self._run_process(argv, turn.message)
        if self._adapter.capabilities.supports_resume:
            self._session_id = self._adapter.parser.find_session_id(result.stdout)
        capture = self._add_implicit_skill_uses(self._parse_result(result), turn.message)
        if self._episode.stop_at_skill is not None:
            return to_trigger_capture(capture, self._episode.stop_at_skill, result.stop_reason)
        if capture.is_suspected_error or not capture.error:
            self._workspace.end_turn(turn.number)
        return capture

    def _get_resume_error(self) -> str | None:
        """Return the reason why the session cannot be resumed, or None if it can."""
        if self._session_id is None:
            return _NO_SESSION_ID_MESSAGE
        if self._invocation.options.permissions.allow_exec:
            return None
        path = find_written_startup_file(self._workspace.directory, self._workspace.written_paths, self._adapter)
        if path:
            return f"the agent wrote {path}, which could start a program in this turn. Pass --allow-exec to continue"
        return None

    def _run_process(self, argv: list[str], prompt: str) -> ProcessResult:
        invocation = self._invocation
        capabilities = self._adapter.capabilities
        argv, stdin_text = substitute_prompt(argv, prompt, lambda: invocation.write_file("prompt.md", prompt))
        process_spec = AgentProcessSpec(
            argv=argv,
            env=invocation.env,
            stdin=stdin_text.encode(errors="replace"),
            timeout_seconds=self._timeout_seconds,
            should_stop=self._create_stop_condition(),
            stop_with_sigint=capabilities.reports_usage_on_sigint,
            needs_output_file=capabilities.truncates_piped_output,
        )
        try:
            return self._workspace.run_agent(process_spec)
        finally:
            self._on_process_exit()

    def _create_stop_condition(self) -> SkillUseDetector | None:
        """Return the stop condition of a trigger call. It requires a parser that accepts part of a stream."""
        parser = self._adapter.parser
        if self._episode.stop_at_skill and isinstance(parser, EventStreamParser):
            return SkillUseDetector(self._episode.stop_at_skill, parser)
        return None

    def _parse_result(self, result: ProcessResult) -> Capture:
        adapter = self._adapter
        session_log = adapter.read_session_log(self._invocation, self._session_id)
        allow_exec = self._invocation.options.permissions.allow_exec
        capture = parse_process_result(result, adapter, self._timeout_seconds, session_log, allow_exec=allow_exec)
        if not capture.has_all_tool_calls and adapter.is_known_to_have_no_tool_calls(self._invocation, result.stdout):
            return replace(capture, has_all_tool_calls=True, skills=())
        return capture

    def _add_implicit_skill_uses(self, capture: Capture, message: str) -> Capture:
        """Return `capture` with the skills that no tool call names.

        Those are the skills that `message` mentions, which the CLI loads itself, and those that a tool printed.
        """
        if capture.skills is None:
            return capture
        mentioned_skills = [] if capture.error else self._find_mentioned_skills(message)
        printed_skills = detect_skills_in_tool_output(capture.tool_calls, self._episode.installs)
        return replace(capture, skills=tuple(dict.fromkeys([*mentioned_skills, *capture.skills, *printed_skills])))

    def _find_mentioned_skills(self, message: str) -> list[SkillUse]:
        mention_pattern = self._adapter.patterns.skill_mention
        if not mention_pattern:
            return []
        mentioned_names = re.findall(mention_pattern, message)
        skill_names = [target.name for target in self._episode.installs if target.kind == "skill"]
        return [SkillUse(name) for name in skill_names if name in mentioned_names]


def _restore_fake_tool_names(capture: Capture, episode: Episode) -> Capture:
    """Return `capture` with the name `SERVER/TOOL` in each call of a fake MCP tool of `episode`.

    Each CLI joins and rewrites the two names irreversibly, so they are matched by their letters and digits.
    """
    fake_names: list[str] = []
    for server_name, tools in episode.scenario.mcp.items():
        fake_names += [f"{server_name}/{tool_name}" for tool_name in tools]
    if not fake_names:
        return capture
    fake_names_by_key = {_strip_punctuation(name): name for name in fake_names}
    steps = []
    for step in capture.steps:
        if isinstance(step, ToolCall) and step.kind in ("mcp", "other") and step.name not in fake_names:
            fake_name = fake_names_by_key.get(_strip_punctuation(step.name))
            if fake_name:
                step = replace(step, name=fake_name, kind="mcp")
        steps.append(step)
    available_tools = capture.available_tools
    if available_tools:
        available_tools = tuple(dict.fromkeys([*available_tools, *fake_names]))
    return replace(capture, steps=tuple(steps), available_tools=available_tools)


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
