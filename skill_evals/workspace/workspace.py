"""The lifecycle of an episode's workspace: set up before the agent starts, scanned after each turn, then removed."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from skill_evals.model.episodes import Capture, Episode
from skill_evals.model.evidence import SETUP_TURN
from skill_evals.model.input_files import InputFiles
from skill_evals.processes.process import ProcessResult
from skill_evals.processes.supervisor import get_supervisor
from skill_evals.workspace import files, requirements
from skill_evals.workspace.change_tracker import ChangeTracker
from skill_evals.workspace.files import WorkspaceSetupError
from skill_evals.workspace.specs import AgentAccess, AgentProcessSpec, TrialDirectories, WorkspaceConfig
lazy from skill_evals.workspace.kept_workspaces import copy_workspace, create_kept_workspace_directory
lazy from skill_evals.workspace.scenario_runner import ScenarioRunner
lazy from skill_evals.workspace.trial_runtime import TrialRuntime


class Workspace:
    """The directory in which one episode runs, and the evidence collected there. Create it with `open_workspace`."""

    def __init__(
        self, episode: Episode, installed_files: Mapping[str, bytes], config: WorkspaceConfig, exit_stack: ExitStack
    ) -> None:
        _validate_episode(episode, config)
        self._installed_files = installed_files
        self._config = config
        self._exit_stack = exit_stack
        self._supervisor = get_supervisor(config.base_directory)
        self._current_turn = 1
        self._is_turn_open = False
        self.directory = config.user_directory or exit_stack.enter_context(self._supervisor.open_temp_directory())
        """The path of the workspace on the host."""
        self._initial_files = InputFiles.wrap(episode.files) | installed_files
        self._change_tracker = ChangeTracker(self.directory, self._initial_files, config.generated_paths)
        exit_stack.callback(self._change_tracker.close)
        self._retained_path = None
        if config.kept_workspaces_directory and not config.user_directory:
            self._retained_path = create_kept_workspace_directory(config.kept_workspaces_directory, episode.name)
            exit_stack.callback(self._keep_workspace, self._retained_path)
        self._directories: TrialDirectories | None = None
        self._runtime: TrialRuntime | None = None
        self._runner: ScenarioRunner | None = None
        if config.permissions.allow_exec or episode.scenario.mcp or episode.scenario.git is not None:
            root_directory = exit_stack.enter_context(self._supervisor.open_temp_directory())
            self._directories = TrialDirectories(self.directory, root_directory)
            self._directories.create_subdirectories()
            self._runtime = TrialRuntime(episode, self._directories, config, exit_stack)
            self._runner = ScenarioRunner(episode, self._directories, config, self._runtime)

    @property
    def agent_directory(self) -> str:
        """The path of `directory` as the agent sees it."""
        return self._runtime.workspace_path if self._runtime else self.directory

    @property
    def mcp_servers(self) -> Mapping[str, list[str]]:
        """The command that starts each fake MCP server, by server name."""
        return self._runtime.mcp_servers if self._runtime else {}

    @property
    def refused_hosts(self) -> list[str]:
        """The hosts that the sandbox has refused, including those of the CLI's own requests."""
        return self._runtime.list_refused_hosts() if self._runtime else []

    @property
    def written_paths(self) -> list[str]:
        """The paths that the agent has added or changed in the turns so far."""
        changes = self._change_tracker.changes
        return [change.path for change in changes if change.turn > SETUP_TURN and change.kind != "deleted"]

    def create_scratch_directory(self) -> str:
        """Create a private directory outside the workspace, to which the agent may write until the episode ends."""
        if self._directories:
            return tempfile.mkdtemp(dir=self._directories.agent_files)
        return self._exit_stack.enter_context(self._supervisor.open_temp_directory())

    def set_up(self, access: AgentAccess) -> None:
        """Create the initial state, with `access` for the agent's turns. Raise WorkspaceSetupError if that fails."""
        if not (self._runtime and self._runner):
            files.write_input_files(self.directory, self._initial_files)
            return
        self._runtime.start(access)
        self._runner.run_setup(self._installed_files)
        if not self._config.user_directory:
            self._change_tracker.record_changes(SETUP_TURN)

    def run_agent(self, agent_spec: AgentProcessSpec) -> ProcessResult:
        """Run `agent_spec` in the workspace as part of the current turn."""
        self._is_turn_open = True
        if self._runtime:
            return self._runtime.run_agent(agent_spec, self._current_turn)
        return self._supervisor.run(agent_spec.to_process_spec(self.directory), self._config.cancellation_group)

    def end_turn(self, turn: int) -> None:
        """Record the file changes of `turn`, and advance to the next turn."""
        if not self._config.user_directory:
            self._change_tracker.record_changes(turn)
        self._current_turn = turn + 1
        self._is_turn_open = False

    def finalize_capture(self, capture: Capture) -> Capture:
        """Return `capture` with the workspace's evidence. If the agent replied, run the `command` checks now."""
        has_reply = not capture.error or capture.is_suspected_error
        if has_reply and self._is_turn_open:
            self.end_turn(self._current_turn)
        if not self._is_turn_open and not self._config.user_directory:
            capture = self._change_tracker.add_to(capture)
        if self._runner and has_reply:
            capture = replace(capture, end_command_results=self._runner.run_end_commands(self.written_paths))
        if self._runtime:  # The agent's background processes may have acted during the checks.
            capture = self._runtime.add_evidence(capture)
        if self._retained_path:
            capture = replace(capture, retained_workspace_path=self._retained_path)
        return capture

    def _keep_workspace(self, destination: str) -> None:
        copy_workspace(self.directory, destination, self.agent_directory, self._config.list_secrets())


@contextmanager
def open_workspace(
    episode: Episode, installed_files: Mapping[str, bytes], config: WorkspaceConfig
) -> Iterator[Workspace]:
    """Create an empty workspace for `episode`, yield it, and remove it on exit. The caller then calls `set_up`.

    `installed_files` are the files of the skills and rules, which the scenario's repository ignores. Raise
    WorkspaceSetupError if `config` does not permit the episode.
    """
    with ExitStack() as exit_stack:
        yield Workspace(episode, installed_files, config, exit_stack)


def _validate_episode(episode: Episode, config: WorkspaceConfig) -> None:
    """Raise WorkspaceSetupError if `config` does not permit `episode`.

    Agents check this before a run starts. Repeating the check here enforces it for every other caller.
    """
    if not config.permissions.allow_exec:
        exec_requirements = requirements.describe_exec_requirements(episode)
        if exec_requirements:
            raise WorkspaceSetupError(f"the case needs --allow-exec for {exec_requirements}")
    if config.user_directory and requirements.needs_workspace(episode):
        raise WorkspaceSetupError(
            f"the case needs a temporary workspace, and cannot run in {config.user_directory}. Remove --cli-cwd"
        )
