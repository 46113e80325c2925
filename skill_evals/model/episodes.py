"""The episode, which is the unit of scheduling: its inputs, its permissions, and the capture that it produces."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from skill_evals.model.evidence import EndCommand, Evidence
from skill_evals.model.targets import Target

AgentRole = Literal["agent", "judge"]


class ScenarioCommit(Struct, frozen=True):
    """A commit in the repository of a scenario. It deletes each path in `files` that maps to None."""

    message: str
    files: dict[str, str | None] = {}


class FakeCommandRule(Struct, frozen=True):
    """The response of a fake program when the regex `match` occurs in its joined arguments, at most `times` times.

    An UNSET field is not encoded, so it leaves `Case.task_digest` unchanged.
    """

    match: str = ""
    stdout: str = ""
    stderr: str = ""
    exit: int = 0
    times: int | None = None
    passthrough: Literal[True] | UnsetType = UNSET
    """Whether the real program runs instead."""
    if_state: str | UnsetType = UNSET
    """A state that an earlier rule of any fake in the trial must have set."""
    set_state: str | UnsetType = UNSET
    argument_patterns: tuple[str, ...] | UnsetType = UNSET
    """A regex for each argument. If it is set, the rule applies only to a call with that number of arguments."""


class FakeHttpRule(Struct, frozen=True):
    """The response of a fake host to `method` on a path that matches the glob `path`. An empty value matches all."""

    method: str = ""
    path: str = ""
    match: str = ""
    """A regex that must occur in the query or the body."""
    status: int = 200
    headers: dict[str, str] = {}
    body: str = ""
    times: int | None = None
    if_state: str | UnsetType = UNSET
    set_state: str | UnsetType = UNSET


class FakeToolRule(Struct, frozen=True):
    """The response of a fake MCP tool when the regex `match` occurs in its JSON arguments, at most `times` times."""

    match: str = ""
    result: str = ""
    error: str | None = None
    times: int | None = None
    interpolates_input: bool = field(name="fills_input", default=False)
    """Whether a placeholder such as `{{input.a.b}}` in the response is replaced by that argument."""
    if_state: str | UnsetType = UNSET
    set_state: str | UnsetType = UNSET


class FakeTool(Struct, frozen=True):
    """A tool of a fake MCP server. The first matching rule in `replies` responds."""

    description: str = ""
    input_schema: dict[str, Any] = {}
    replies: tuple[FakeToolRule, ...] = ()


class Scenario(Struct, frozen=True, omit_defaults=True):
    """The environment of an acting case: its repository, setup commands, variables, fakes and further turns."""

    git: tuple[ScenarioCommit, ...] | None = None
    """The commits that follow the initial commit of the input files. None means no repository."""
    setup: tuple[str, ...] = ()
    env: dict[str, str] = {}
    commands: dict[str, tuple[FakeCommandRule, ...]] = {}
    mcp: dict[str, dict[str, FakeTool]] = {}
    """The fake MCP tools, by server name and then by tool name."""
    turns: tuple[str, ...] = ()
    """The user's messages after the prompt."""
    http: dict[str, tuple[FakeHttpRule, ...]] = {}
    """The rules of the fake hosts, by host name."""
    trace: bool = True
    """False disables the tracer, for a case that runs a debugger."""


EMPTY_SCENARIO = Scenario()


class Episode(Struct, frozen=True):
    """The inputs of one agent conversation in a fresh workspace.

    An episode is self-contained, so that another machine can run it.
    """

    prompt: str
    system: str = ""
    files: Mapping[str, bytes] = {}
    installs: tuple[Target, ...] = ()
    """The skills and rules files to install in the workspace."""
    references: dict[str, bytes] = {}
    """The files of a skill that is sent as text. They are installed in the workspace, and `files` take precedence."""
    scenario: Scenario = EMPTY_SCENARIO
    watched_programs: tuple[str, ...] = field(name="watched", default=())
    """The programs whose runs must be recorded for the checks."""
    end_commands: tuple[EndCommand, ...] = ()
    stop_at_skill: str | None = None
    """The skill whose use ends the episode early. The empty string means any skill."""
    names_sandbox: bool = False
    """Whether `{sandbox}` in the prompt is replaced by the path of the workspace."""
    allows_tools: bool = field(name="tools", default=True)
    """False disables all tools that the CLI can disable."""
    timeout: float | None = None
    """The timeout of each turn in seconds. It overrides the agent's timeout."""
    name: str = ""
    """The name of the workspace under `--keep-workspaces`. It does not affect the reply."""
    uses_plain_sh: bool = False
    """Whether the setup and the end commands run in sh with no options, as the scripts of other tools' suites do."""

    @property
    def full_prompt(self) -> str:
        """The system text and the prompt as one message."""
        return f"{self.system}\n\n{self.prompt}" if self.system else self.prompt


class FailureKind(StrEnum):
    """The reason why an agent call failed."""

    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    LOGIN = "login"
    CONNECTION = "connection"
    TIMEOUT = "timeout"
    SETUP = "setup"
    OTHER = "other"


class Capture(Evidence, frozen=True, omit_defaults=True):
    """The evidence of an episode, with its usage and its error, if any."""

    error: str | None = None
    failure_kind: FailureKind | None = field(name="failure", default=None)
    is_suspected_error: bool = field(name="doubtful", default=False)
    """Whether `error` was inferred from the plain output of a command that exited 0. Grading may clear it."""
    suspected_error_turns: tuple[int, ...] = field(name="doubted_turns", default=())
    """The turns of a multi-turn conversation whose reply is a suspected error."""
    model: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from the provider's cache."""
    output_tokens: int | None = None
    cost: float | None = None
    duration_seconds: float = field(name="seconds", default=0.0)
    retained_workspace_path: str | None = field(name="kept_in", default=None)
    """The directory in which `--keep-workspaces` saved the workspace."""
    partial_usage_fields: tuple[str, ...] = ()
    """The names of the usage fields that some turns did not report. Their values are lower bounds."""
    turns_with_missing_messages: tuple[int, ...] = ()
    """The turns in which a message may be missing, because the agent's output has a malformed event."""
    refused_hosts: tuple[str, ...] = ()
    """The hosts that the sandbox refused, including those of the CLI's own requests."""

    @property
    def has_all_tokens(self) -> bool:
        """Whether `tokens` was reported for every turn."""
        return bool(self.tokens) and {"input_tokens", "output_tokens"}.isdisjoint(self.partial_usage_fields)

    def with_error_cleared(self) -> Capture:
        """Return a copy without the error, so that the text is graded as a reply."""
        return replace(self, error=None, failure_kind=None, is_suspected_error=False, suspected_error_turns=())

    @property
    def tokens(self) -> int:
        """The sum of input and output tokens. An unknown count adds 0."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class EpisodePermissions(Struct, frozen=True):
    """What the user allows episodes to do. The command line or the environment sets this, never a project file."""

    allow_exec: bool = False
    sandbox: bool = True
    pass_env: tuple[str, ...] = ()
    hidden_paths: tuple[str, ...] = field(name="hidden", default=())
    """The absolute paths of expectations and results, which the sandbox hides from the agent."""
    readable_paths: tuple[str, ...] = ()
    """The absolute paths that --allow-read exposes."""
    allowed_hosts: tuple[str, ...] = ()
    """The `HOST[:PORT]` globs of --allow-host."""
    project_root: str = ""
    """The absolute path of the project, which is visible only if the agent's command names a file in it."""

    @property
    def is_sandboxed(self) -> bool:
        return self.allow_exec and self.sandbox


RESTRICTED_PERMISSIONS = EpisodePermissions()
