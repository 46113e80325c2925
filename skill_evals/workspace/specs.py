"""What an agent passes to a workspace: its configuration, and the process to run in it."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from skill_evals.model.episodes import Episode, EpisodePermissions
from skill_evals.processes.process import ProcessSpec


class WorkspaceConfig(Struct, frozen=True):
    """The settings for the workspaces of one agent."""

    base_directory: str
    """The temporary directory that contains the workspaces."""
    cancellation_group: str
    """The name by which the agent's processes are cancelled."""
    permissions: EpisodePermissions
    user_directory: str | None = None
    """A directory of the user's that replaces the workspace. Nothing is written to it, and no changes are tracked."""
    kept_workspaces_directory: str | None = None
    """The directory to which each workspace is copied when its episode ends."""
    generated_paths: tuple[str, ...] = ()
    """The paths in the workspace that the CLI writes for itself."""
    agent_argv: Sequence[str] = ()
    """The agent's command as the user provided it. The files that it names stay visible in the sandbox."""
    timeout_seconds: float = 300.0
    """The timeout of each setup command and each `command` check."""
    list_secrets: Callable[[], Sequence[str]] = tuple
    """Returns the values to mask in a kept workspace. It is called after the trial, which may refresh a token."""
    tool_shell_variable: str | None = None
    """A variable that is set only in the shell of the agent's tools.

    It distinguishes the agent's commands from the CLI's internal ones. If it is None, all commands are recorded.
    """

    def get_timeout_seconds(self, episode: Episode) -> float:
        """Return the timeout of each script of `episode`."""
        return episode.timeout or self.timeout_seconds


class TrialDirectories(Struct, frozen=True):
    """The host directories of one trial: its `workspace`, and the private directory `root` that contains the others."""

    workspace: str
    root: str

    @property
    def home(self) -> str:
        return os.path.join(self.root, "home")

    @property
    def temp(self) -> str:
        return os.path.join(self.root, "tmp")

    @property
    def scratch(self) -> str:
        """The writable directory for the files that skill-eval exchanges with the trial's programs."""
        return os.path.join(self.root, "scratch")

    @property
    def agent_files(self) -> str:
        """The directory in `scratch` for the CLI's settings and state, which only the agent's turns can see."""
        return os.path.join(self.scratch, "agent")

    @property
    def support(self) -> str:
        """The directory of skill-eval's own files, which the trial's programs can read but not modify."""
        return os.path.join(self.root, "support")

    def create_subdirectories(self) -> None:
        """Create the directories inside `root`."""
        for directory in (self.home, self.temp, self.scratch, self.agent_files, self.support):
            os.mkdir(directory)

    def create_private_directory(self) -> str:
        """Create and return an empty directory that the sandbox does not expose."""
        return tempfile.mkdtemp(dir=self.root)


class AgentAccess(Struct, frozen=True):
    """What the agent's turns get in the sandbox, and the setup and the checks do not: the login and the model."""

    env_patterns: Sequence[str] = ()
    """Glob patterns for the names of the secret variables that the agent inherits."""
    writable_paths: Sequence[str] = ()
    """The files that the CLI updates, such as a token that it refreshes."""
    readable_paths: Sequence[str] = ()
    model_hosts: Sequence[str] = ()
    """The model's endpoints, as `HOST[:PORT]` globs."""


class AgentProcessSpec(Struct, frozen=True):
    """One invocation of the agent's program."""

    argv: Sequence[str]
    env: Mapping[str, str]
    stdin: bytes
    timeout_seconds: float
    should_stop: Callable[[str], bool] | None = None
    """Called with each new batch of complete stdout lines. The process is terminated when it returns True."""
    needs_output_file: bool = False
    """Whether stdout is a file, for a CLI that truncates what it writes to a pipe."""
    stop_with_sigint: bool = False
    """Whether to terminate with SIGINT instead of SIGTERM. Some CLIs still report their usage on SIGINT."""

    def to_process_spec(self, working_directory: str) -> ProcessSpec:
        """Return the spec that runs this invocation in `working_directory`, without a sandbox."""
        return ProcessSpec(
            argv=self.argv,
            cwd=working_directory,
            env=self.env,
            timeout_seconds=self.timeout_seconds,
            stdin=self.stdin,
            should_stop=self.should_stop,
            stop_with_sigint=self.stop_with_sigint,
            needs_output_file=self.needs_output_file,
        )
