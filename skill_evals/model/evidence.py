"""The record of what an agent said and did, which checks, the judge, `review`, marks and reports all read.

Turns are numbered from 1. Evidence that could not be observed is None, which differs from an empty collection.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

SETUP_TURN = 0
"""The turn number of the changes that the scenario made before the agent started."""

ToolKind = Literal["shell", "read", "write", "search", "web", "skill", "mcp", "other"]
ToolOutcome = Literal["ok", "failed", "refused", "unknown"]

# The current and former tool names of claude, codex, gemini, opencode and copilot. Through this table, a case that was
# written for one CLI has the same meaning on the others.
_TOOL_NAMES_BY_KIND: Mapping[ToolKind, str] = {
    "shell": "bash powershell command_execution exec_command shell_command local_shell run_shell_command"
    " run_in_terminal",
    "read": "read notebookread view_image read_file read_many_files view",
    "write": "write edit multiedit notebookedit file_change apply_patch write_file replace patch create"
    " create_file str_replace str_replace_editor",
    "search": "glob grep ls grep_search search_file_content list_directory list rg file_search",
    "web": "webfetch websearch web_fetch web_search google_web_search codesearch",
    "skill": "skill activate_skill",
}
_KIND_BY_TOOL_NAME = {name: kind for kind, names in _TOOL_NAMES_BY_KIND.items() for name in (kind, *names.split())}


class ConversationMessage(Struct, frozen=True, omit_defaults=True, tag="message"):
    """A message from the agent or the user."""

    text: str
    role: Literal["agent", "user"] = "agent"
    turn: int = 1


class ToolCall(Struct, frozen=True, omit_defaults=True, tag="tool"):
    """A call of a tool. `name` is the CLI's name for it, or `SERVER/TOOL` for an MCP tool. `input` is JSON text."""

    name: str
    input: str
    kind: ToolKind = "other"
    outcome: ToolOutcome = "unknown"
    output: str = ""
    command: str = ""
    """The command line of a shell call, without the wrapper that the CLI added."""
    is_truncated: bool = field(name="cut", default=False)
    """Whether `input` or `command` was too long to store in full."""
    turn: int = 1


ConversationStep = ConversationMessage | ToolCall


class SkillUse(Struct, frozen=True, omit_defaults=True):
    """The invocation of a skill by the agent, or a read of its text."""

    name: str
    turn: int = 1


class CommandRun(Struct, frozen=True, omit_defaults=True):
    """A command that the agent caused. `argv` is as the process received it, so `argv[0]` may be a path."""

    argv: tuple[str, ...]
    exit_code: int | None = None
    """None if the command did not exit, or if its status cannot be observed, as for a sourced script."""
    handled_by: Literal["program", "rule", "no rule", "stub"] = field(name="answered_by", default="program")
    """Whether the real program ran, a rule of a fake responded, a fake had no matching rule, or it is not installed."""
    output: str = ""
    """The output of a fake. It is empty for a real program."""
    turn: int = 1
    kind: Literal["process", "script", "signal", "tool shell"] = "process"
    """How the command ran.

    A "script" was sourced or read by a shell, and `argv` is its path. A "signal" was sent by a shell's builtin, and
    `argv` is the equivalent `kill` command. A "tool shell" is the shell that the CLI started for one of its tool calls.
    """
    working_directory: str = ""
    """Relative to the workspace, or absolute if it is outside. The empty string is the workspace itself."""
    executable: str = ""
    """The resolved path of the executed file, if its base name differs from that of `argv[0]`."""
    parent_index: int | None = None
    """The index in `Evidence.commands` of the command that started this one."""
    stdin: str = ""
    """The standard input of a fake."""


class CommandGap(Struct, frozen=True, omit_defaults=True):
    """A reason why `Evidence.commands` may lack some commands of a turn."""

    reason: str
    scope: Literal["all", "named programs", "scripts and builtins"] = "all"
    command_text: str = ""
    """For "named programs", the shell text that names them."""
    turn: int = 1


class FileRead(Struct, frozen=True, omit_defaults=True):
    """A file that a command of the agent opened for reading. `path` is relative to the workspace."""

    path: str
    turn: int = 1


class HttpRequest(Struct, frozen=True, omit_defaults=True):
    """A request that the agent sent to a fake host, and the status of the response."""

    host: str
    method: str
    path: str
    query: str = ""
    body: str = ""
    status: int = 200
    has_matching_rule: bool = True
    is_truncated: bool = False
    """Whether `body` was too long to store in full."""
    turn: int = 1


class BlockedConnection(Struct, frozen=True, omit_defaults=True):
    """A connection that the sandbox refused, and the command that attempted it."""

    host: str
    port: int
    command: str = ""
    has_command_failed: bool = False
    turn: int = 1


class FileChange(Struct, frozen=True, omit_defaults=True):
    """The change of one file in one turn. An empty directory counts as a file, and unchanged inputs are not listed.

    `text` and `previous_text` are None for a symbolic link, and for content that is too large or not UTF-8.
    """

    path: str
    kind: Literal["added", "changed", "deleted"]
    text: str | None = None
    previous_text: str | None = field(name="before", default=None)
    digest: str = ""
    """The digest of the content, if `text` does not contain it. For a link, it is `link:TARGET`.

    In `Evidence.committed_changes`, it is the id of a branch tip that has the change, or empty if there is none.
    """
    is_incidental: bool = field(name="incidental", default=False)
    """Whether the file is under `.git`, in a cache such as `__pycache__`, or generated by the CLI for its own use."""
    turn: int = 1


class EndCommand(Struct, frozen=True, omit_defaults=True):
    """A shell command to run in the workspace after the agent's last turn. `files` are written first."""

    run: str
    files: dict[str, str] = {}
    restore: tuple[str, ...] = ()
    """Globs for the paths that are reset to the initial state before `run`, for this command only."""


class EndCommandResult(Struct, frozen=True, omit_defaults=True):
    """The outcome of an `EndCommand`. `exit_code` is None after a timeout.

    `output` combines standard output and standard error. If `is_truncated`, its start or its end is missing.
    """

    command: EndCommand
    exit_code: int | None
    output: str = ""
    is_truncated: bool = field(name="cut", default=False)
    failed_stage: str = ""
    """A description of a pipeline in which a stage before the last failed."""
    fault: str = ""
    """The reason why the command could not test anything, such as a program that is not on PATH."""
    blocked_connections: tuple[BlockedConnection, ...] = ()
    integrity_warning: str = ""
    """The reason why the `files` or the `restore` of `command` may not have protected the tests from the agent."""


class Evidence(Struct, frozen=True, gc=False, omit_defaults=True):
    """The messages, tool calls, commands and file changes of one episode."""

    text: str = ""
    """The agent's last message."""
    steps: tuple[ConversationStep, ...] = ()
    """The messages and tool calls between the prompt and `text`, in order, with the user's later messages."""
    has_all_tool_calls: bool = field(name="shows_tools", default=False)
    """Whether `steps` contains every tool call."""
    available_tools: tuple[str, ...] | None = field(name="tools_offered", default=None)
    """The names of the tools that the agent could call, if its CLI reports them."""
    faked_tools: tuple[str, ...] = ()
    """The `SERVER/TOOL` names whose calls are all in `steps`, even without `has_all_tool_calls`."""
    skills: tuple[SkillUse, ...] | None = None
    watched_programs: tuple[str, ...] = field(name="watched", default=())
    """Without `is_traced`, the programs whose runs are all in `commands`."""
    commands: tuple[CommandRun, ...] = ()
    changes: tuple[FileChange, ...] | None = None
    unlisted_directories: tuple[str, ...] = field(name="unlisted", default=())
    """The directories, such as a large `node_modules`, whose contents `changes` omits."""
    end_command_results: tuple[EndCommandResult, ...] = field(name="end_results", default=())
    notes: tuple[str, ...] = ()
    """The ways in which the episode deviated from its case, such as a skill's hooks that were disabled."""
    is_traced: bool = False
    """Whether `commands` has the runs of all programs, except for `command_gaps`."""
    command_gaps: tuple[CommandGap, ...] = ()
    workspace_path: str = ""
    """The absolute path of the workspace as the agent saw it, if commands were recorded."""
    file_reads: tuple[FileRead, ...] | None = None
    faked_hosts: tuple[str, ...] = ()
    """The hosts whose requests are all in `http_requests`."""
    http_requests: tuple[HttpRequest, ...] = ()
    blocked_connections: tuple[BlockedConnection, ...] = ()
    committed_changes: tuple[FileChange, ...] = ()
    """The paths that the agent's commits changed, on any branch or in a stash. They have no text."""
    unlisted_setup_directories: tuple[str, ...] = ()
    """The directories in which `changes` omits some of the setup's changes, but none of the agent's."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [step for step in self.steps if isinstance(step, ToolCall)]

    @property
    def refused_tool_calls(self) -> list[ToolCall]:
        return [call for call in self.tool_calls if call.outcome == "refused"]

    @property
    def turn_count(self) -> int:
        return self.steps[-1].turn if self.steps else 1

    def get_agent_messages(self, turn: int) -> list[str]:
        """Return the texts of the agent's messages in `turn`, in order."""
        messages = [step for step in self.steps if isinstance(step, ConversationMessage)]
        texts = [message.text for message in messages if message.role == "agent" and message.turn == turn]
        if turn == self.turn_count:
            texts.append(self.text)
        return texts


def get_tool_kind(name: str) -> ToolKind:
    """Return the kind of the tool called `name`, ignoring letter case. The name of a kind maps to that kind."""
    if "/" in name or name.startswith("mcp__"):
        return "mcp"
    return _KIND_BY_TOOL_NAME.get(name.lower(), "other")


def normalize_tool_name(name: str) -> str:
    """Convert claude's `mcp__SERVER__TOOL` to `SERVER/TOOL`. Return any other `name` unchanged."""
    if not name.startswith("mcp__"):
        return name
    return name.removeprefix("mcp__").replace("__", "/", 1)
