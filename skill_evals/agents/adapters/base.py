"""The base class of adapters, and the records with which an adapter describes its CLI."""

from collections.abc import Sequence
from pathlib import Path
from typing import final

from msgspec import Struct

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.invocation import AgentSettings, AuthRequirements, Invocation, create_isolation_error
from skill_evals.agents.adapters.output_parser import OutputParser
from skill_evals.agents.adapters.user_config import select_variables
from skill_evals.model.episodes import Episode
from skill_evals.model.evidence import ToolCall

TOOL_SHELL_VARIABLE = "SKILL_EVAL_TOOL_SHELL"
"""The value of `AgentCapabilities.tool_shell_variable` for a CLI that sets no such variable itself."""

_BASE_URL_VARIABLES = ("*_BASE_URL", "*_API_BASE", "AZURE_OPENAI_ENDPOINT", "OLLAMA_HOST")


class AgentCapabilities(Struct, frozen=True, kw_only=True):
    """What a CLI and its adapter can do. The defaults claim nothing, so declare only what the adapter implements."""

    supports_resume: bool = False
    """Whether the CLI can resume a session, through `build_resume_command` and `OutputParser.find_session_id`.

    If False, each later turn starts the CLI again with the transcript so far as its prompt.
    """
    supports_mcp_servers: bool = False
    """Whether the CLI can call fake MCP tools. If False, a case that has any is an ERROR.

    Either `add_mcp_servers` registers the servers, or the CLI reads the file that `SKILL_EVAL_MCP_CONFIG` names.
    """
    blocks_inline_commands: bool = False
    """Whether the inline commands of a skill cannot run without --allow-exec.

    Either the CLI has no such feature, or `restrict_execution` disables it. If False, a case that installs a skill
    with inline commands is an ERROR without --allow-exec.
    """
    reports_cost: bool = False
    """Whether the parser sets `Capture.cost`. If False, --max-cost requires --price."""
    reports_usage_on_sigint: bool = False
    """Whether the CLI prints its usage on SIGINT but not on SIGTERM."""
    truncates_piped_output: bool = False
    """Whether the CLI can lose output that it writes to a pipe. If True, its standard output is a file."""
    loads_dotenv: bool = False
    """Whether the CLI loads `.env` from its workspace. If True, such an input file requires --allow-exec."""
    is_local_model: bool = False
    """Whether the model runs on this machine. If True, -j defaults to 1."""
    memory_per_call_mb: int = 0
    """The peak memory of one call, which limits the default of -j. 0 if it is unknown."""
    tool_shell_variable: str | None = None
    """A variable that is set only in the shell of the agent's tools.

    It distinguishes the agent's commands from those that the CLI runs itself. If None, all count as the agent's.
    """


class AgentPaths(Struct, frozen=True, kw_only=True):
    """The files that a CLI reads and writes, as relative POSIX paths."""

    skills_directory: str | None = None
    """The directory of a workspace from which the CLI loads skills. If None, skills and rules go in the prompt."""
    rules_filename: str = "AGENTS.md"
    """The file of a workspace from which the CLI loads rules."""
    inherited_paths: tuple[str, ...] = ()
    """The paths that the CLI loads from the ancestors of its workspace. No ancestor of a workspace may have one."""
    home_config_paths: tuple[str, ...] = ()
    """The user's global files that the CLI would load as a project's files if it searched the home directory."""
    generated_paths: tuple[str, ...] = ()
    """The paths in a workspace that the CLI writes for itself. They do not count as the agent's changes."""


class AgentPatterns(Struct, frozen=True, kw_only=True):
    """The patterns that recognize a CLI's files, variables and messages."""

    skill_mention: str | None = None
    """A regex whose only group is the name of a skill in a prompt. The CLI loads that skill without a tool call."""
    startup_file: str | None = None
    """A regex for the lower-case workspace paths of the files from which the CLI would start a program.

    An input file that matches it in full requires --allow-exec.
    """
    model_variables: tuple[str, ...] = ("*MODEL*", "*_BASE_URL", "*_API_BASE")
    """Globs for the variables that select or tune the model. Their values are part of the agent's fingerprint.

    The default is broad because an unknown command may wrap any CLI or library.
    """
    ignored_stderr_prefixes: tuple[str, ...] = ()
    """The prefixes of the lines that the CLI prints on standard error even when it succeeds."""
    stderr_error_prefix: str | None = None
    """The prefix of a last line on standard error that makes a plain-text reply an error."""


class AgentAdapter:
    """The description of one agent CLI: how to invoke it and how to parse its output.

    To support another CLI, subclass this class and declare the subclass as an entry point of the group
    `skill_evals.agents`. `--agent NAME` then selects it. Only `name` is required, and it must equal the name of the
    entry point. Most adapters also set `parser` and override `configure`:

        class AcmeAdapter(AgentAdapter):
            name = "acme"
            parser = AcmeOutputParser()

            def configure(self, invocation: Invocation) -> None:
                invocation.add_default_flag("--json")

    Every other step does nothing by default. A CLI therefore keeps the user's permissions and global configuration,
    as a plain command does, unless its adapter overrides `restrict_execution` and `isolate_user_config`.

    The class is instantiated once in each process, without arguments, and concurrent calls share the instance. Keep
    the state of a call in its `Invocation`.
    """

    name: str
    """The value of --agent that selects this adapter."""
    parser: OutputParser = OutputParser()
    capabilities: AgentCapabilities = AgentCapabilities()
    paths: AgentPaths = AgentPaths()
    patterns: AgentPatterns = AgentPatterns()
    login_hint: str = "Run the command by hand and log in"
    """The advice that is printed when repeated failures stop a run."""

    @final
    @property
    def skills_directory(self) -> str | None:
        return self.paths.skills_directory

    @final
    @property
    def reports_cost(self) -> bool:
        return self.capabilities.reports_cost

    @final
    @property
    def memory_per_call_mb(self) -> int:
        return self.capabilities.memory_per_call_mb

    def configure_invocation(self, invocation: Invocation) -> None:
        """Apply to `invocation` each step that its options require. Override the steps, not this method.

        This runs before each episode, and once before the first to validate the command.
        """
        options = invocation.options
        if options.permissions.allow_exec:
            invocation.auth_requirements = self.get_auth_requirements(invocation)
            invocation.auth_requirements |= AuthRequirements(model_hosts=_list_user_hosts(invocation))
        # If skill-eval runs in an agent's shell, the inherited variable would mark the CLI's own commands.
        invocation.env.pop(self.capabilities.tool_shell_variable or "", None)
        self.configure(invocation)
        if options.permissions.allow_exec:
            self.mark_tool_shell(invocation)
        if not options.allows_tools:
            self.disable_tools(invocation)
        elif options.has_workspace:
            self.allow_skills_and_edits(invocation)
            if options.permissions.allow_exec:
                self.allow_shell(invocation)
        if options.allows_tools and not options.permissions.allow_exec:
            self.restrict_execution(invocation)
        if options.mcp_servers:
            self.add_mcp_servers(invocation)
        if options.is_isolated:
            self.isolate_user_config(invocation)
        elif options.permissions.is_sandboxed:
            self.redirect_state_files(invocation)
        self.apply_settings(invocation)

    def get_auth_requirements(self, invocation: Invocation) -> AuthRequirements:
        """Return the variables, files and hosts that `invocation` needs inside the sandbox to reach its model.

        The default suits an unknown CLI: the user's base-URL variables, and the inference hosts of all adapters.
        """
        variables = invocation.variables
        base_urls = select_variables(variables, _BASE_URL_VARIABLES)
        # A URL that contains a password needs --pass-env, like any other secret.
        names = [name for name, url in base_urls.items() if "@" not in url]
        hosts = [*endpoints.INFERENCE_HOSTS, *endpoints.list_ollama_hosts(variables)]
        return AuthRequirements(names, model_hosts=[*hosts, *endpoints.iter_configured_hosts(base_urls)])

    def configure(self, invocation: Invocation) -> None:
        """Add to `invocation` the flags and variables that every call needs, such as the output format."""

    def disable_tools(self, invocation: Invocation) -> None:
        """Disable the tools of `invocation`. This applies to a judge, and with --no-tools."""

    def allow_skills_and_edits(self, invocation: Invocation) -> None:
        """Allow `invocation` to invoke skills and to edit its workspace."""

    def allow_shell(self, invocation: Invocation) -> None:
        """Allow `invocation` to use its shell, and disable the CLI's own sandbox. This applies with --allow-exec."""

    def mark_tool_shell(self, invocation: Invocation) -> None:
        """Set `capabilities.tool_shell_variable` in the shell of `invocation`, unless the CLI does so itself.

        This applies with --allow-exec. Unlike `allow_shell`, it also applies with --cli-cwd.
        """

    def restrict_execution(self, invocation: Invocation) -> None:
        """Ensure that no command of `invocation` sees the user's variables, or files outside the workspace.

        This applies without --allow-exec, when no sandbox surrounds the CLI.
        """

    def is_blocked_by_restriction(self, call: ToolCall, invocation: Invocation, workspace_directory: str) -> bool:
        """Return whether `restrict_execution` blocked `call`, which `invocation` made in `workspace_directory`.

        Such a call is recorded as refused, whatever outcome the CLI reported, and a resulting ERROR names --allow-exec.
        """
        return False

    def add_mcp_servers(self, invocation: Invocation) -> None:
        """Register the servers in `invocation.options.mcp_servers`, and allow their tools."""

    def isolate_user_config(self, invocation: Invocation) -> None:
        """Hide all of the user's global configuration except `invocation.user_settings`."""

    def redirect_state_files(self, invocation: Invocation) -> None:
        """Redirect the history and logs of `invocation`, and keep the user's configuration.

        This applies with --no-isolate-global in the sandbox, where the home directory is empty.
        """

    def apply_settings(self, invocation: Invocation) -> None:
        """Send `invocation.settings`, which the earlier steps collected, to the CLI."""

    def load_user_settings(self, argv: Sequence[str]) -> AgentSettings:
        """Return the user's settings that isolation retains for the command `argv`: login, provider and model.

        Their `repr` is part of the agent's fingerprint, and the secrets in them are masked in all output. Raise
        UsageError if the command cannot be isolated.
        """
        return {}

    def try_set_system_prompt(self, invocation: Invocation, episode: Episode) -> bool:
        """Add `episode.system` to `invocation` where the provider can cache it, and return whether that was possible.

        If not, the text is prepended to the prompt.
        """
        return False

    def build_resume_command(self, argv: Sequence[str], session_id: str) -> list[str]:
        """Return the command that resumes `session_id`, given the command `argv` of the first turn.

        This is required if `capabilities.supports_resume` is True.
        """
        raise NotImplementedError

    def read_session_log(self, invocation: Invocation, session_id: str | None) -> str:
        """Return the log that the CLI wrote about the latest turn. It is passed to `OutputParser.parse_output`."""
        return ""

    def is_known_to_have_no_tool_calls(self, invocation: Invocation, stdout: str) -> bool:
        """Return whether `stdout`, which lists no tool calls, would have listed them if there had been any."""
        return False

    def get_requested_model(self, invocation: Invocation) -> str | None:
        """Return the model that `invocation` requests. It is reported if the output names no model."""
        return None

    def list_model_config_files(self) -> list[Path]:
        """Return the files, other than the settings, that select the model. They are part of the fingerprint."""
        return []

    def list_search_directories(self, working_directory: Path) -> list[Path]:
        """Return the directories that the CLI searches for a project's files if it starts in `working_directory`."""
        return list_directories_to_git_root(working_directory) or [working_directory]

    def validate_working_directory(self, working_directory: str) -> None:
        """Raise UsageError if, from `working_directory`, the CLI would load the user's global files as a project's."""
        home_directory = Path.home().resolve()
        for relative_path in self.paths.home_config_paths:
            config_path = home_directory / relative_path
            if not config_path.exists():
                continue
            if home_directory in self.list_search_directories(Path(working_directory).resolve()):
                raise create_isolation_error(
                    f"from {working_directory}, {self.name} would load {config_path} as part of the project"
                )


class PlainAdapter(AgentAdapter):
    """The adapter of any command that reads a prompt and prints plain text."""

    name = "plain"
    capabilities = AgentCapabilities(supports_mcp_servers=True)


def list_directories_to_git_root(directory: Path) -> list[Path]:
    """Return `directory` and its ancestors up to the root of its git repository. Outside one, return an empty list."""
    directories = []
    for ancestor in (directory, *directory.parents):
        directories.append(ancestor)
        if (ancestor / ".git").exists():
            return directories
    return []


def _list_user_hosts(invocation: Invocation) -> list[str]:
    """Return the hosts of the URLs in the command of `invocation`, and of the base URLs in its login's variables."""
    variables = select_variables(invocation.variables, invocation.auth_requirements.env_patterns)
    return [*endpoints.iter_configured_hosts(variables), *endpoints.iter_argument_hosts(invocation.argv)]
