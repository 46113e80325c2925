"""The steps of a scenario around the agent's turns: the setup before them, and the `command` checks after them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from skill_evals.model.episodes import Episode
from skill_evals.model.evidence import EndCommand, EndCommandResult
from skill_evals.processes.process import ProcessResult, ProcessStopReason
from skill_evals.processes.supervisor import get_supervisor
from skill_evals.text.formatting import format_list, format_single_line
from skill_evals.workspace import git_repository
from skill_evals.workspace.files import (
    WorkspaceSetupError,
    preserve_paths,
    remove_bytecode,
    require_free_space,
    write_files,
    write_input_files,
)
from skill_evals.workspace.restoration import PathSnapshot, read_file_signatures
from skill_evals.workspace.scripts import ScriptRunner
from skill_evals.workspace.specs import TrialDirectories, WorkspaceConfig
from skill_evals.workspace.trial_runtime import TrialRuntime
lazy from skill_evals.workspace.network.remedy import describe_blocked_connections

MAX_END_COMMAND_OUTPUT_CHARACTERS = 1_000_000

_MAX_ERROR_OUTPUT_CHARACTERS = 2000
_MAX_LISTED_PATHS = 5


class ScenarioRunner:
    """Creates the initial state of `episode` in `directories`, and runs its scripts in `runtime`."""

    def __init__(
        self, episode: Episode, directories: TrialDirectories, config: WorkspaceConfig, runtime: TrialRuntime
    ) -> None:
        self._episode = episode
        self._directories = directories
        self._directory = directories.workspace
        self._config = config
        self._runtime = runtime
        self._supervisor = get_supervisor(config.base_directory)
        self._script_runner = ScriptRunner(runtime.run_script, directories, uses_plain_sh=episode.uses_plain_sh)
        self._initial_state: PathSnapshot | None = None

    def run_setup(self, installed_files: Mapping[str, bytes]) -> None:
        """Write the input files or the repository, run the setup commands, and write `installed_files`.

        Raise WorkspaceSetupError if a command fails.
        """
        self._write_input_files(installed_files)
        for script in self._episode.scenario.setup:
            self._run_setup_script(script)
        write_files(self._directory, installed_files)
        restored_globs = [*command.restore for command in self._episode.end_commands]
        if restored_globs:
            backup_directory = self._directories.create_private_directory()
            self._initial_state = PathSnapshot(
                self._directory, restored_globs, backup_directory, self._runtime.workspace_path
            )

    def run_end_commands(self, written_paths: Sequence[str]) -> tuple[EndCommandResult, ...]:
        """Run the commands of the `command` checks, so that none sees the `files` or the `restore` of another.

        `written_paths` are the paths that the agent added or changed.
        """
        commands = self._episode.end_commands
        modified_paths = [*written_paths]
        for command in commands:
            modified_paths.extend(command.files)
        has_live_agent_process = bool(commands) and self._runtime.has_live_agent_process
        results = []
        for command in commands:
            with ExitStack() as exit_stack:
                is_restore_effective = True
                if self._initial_state and command.restore:
                    is_restore_effective = exit_stack.enter_context(self._initial_state.restore(command.restore))
                if command is not commands[-1]:
                    backup_directory = self._directories.create_private_directory()
                    exit_stack.enter_context(preserve_paths(self._directory, command.files, backup_directory))
                remove_bytecode(self._directory, modified_paths)
                write_files(self._directory, {path: text.encode() for path, text in command.files.items()})
                if has_live_agent_process:
                    result = self._run_monitored_end_command(command)
                else:
                    result = self._run_end_command(command)
            if not is_restore_effective:
                warning = f"no path matches `restore` ({format_list(command.restore)}). Add the paths of the tests"
                result = replace(result, integrity_warning=warning)
            results.append(result)
        return tuple(results)

    def _write_input_files(self, installed_files: Mapping[str, bytes]) -> None:
        commits = self._episode.scenario.git
        if commits is None:
            write_input_files(self._directory, self._episode.files)
            return
        git_repository.create_repository(
            self._directory,
            self._episode.files,
            commits,
            ignored_paths=installed_files,
            supervisor=self._supervisor,
            cancellation_group=self._config.cancellation_group,
            agent_directory=self._runtime.workspace_path,
        )

    def _run_setup_script(self, script: str) -> None:
        """Run `script`. Raise WorkspaceSetupError, with the cause and the end of the output, if it fails."""
        result = self._script_runner.run_script(script, self._episode.files)
        process = result.process
        # A service that the script started may keep its output open.
        was_stopped = process.stop_reason not in (None, ProcessStopReason.DRAIN_TIMEOUT)
        if process.exit_code or was_stopped:
            failure = self._format_exit_status(process)
        elif result.masked_stage:
            failure = f"hid a failure: {result.masked_stage}"
        else:
            failure = result.fault
        if not failure:
            return
        message = f"the setup command `{format_single_line(script)}` {failure}"
        output_tail = process.stdout.strip()[-_MAX_ERROR_OUTPUT_CHARACTERS:]
        if output_tail:
            message += f": {output_tail}"
        lines = [message, *self._runtime.list_connection_errors()]
        blocked_connections = [connection for connection in result.blocked_connections if connection.has_command_failed]
        if blocked_connections:
            lines.append(describe_blocked_connections(blocked_connections))
        raise WorkspaceSetupError("\n".join(lines))

    def _run_monitored_end_command(self, command: EndCommand) -> EndCommandResult:
        """Run `command`, and set `integrity_warning` if its `files` or its `restore` paths change meanwhile."""
        initial_signatures = self._read_protected_signatures(command)
        result = self._run_end_command(command)
        final_signatures = self._read_protected_signatures(command)
        modified_paths = {path for path, _ in initial_signatures.items() ^ final_signatures.items()}
        if not modified_paths:
            return result
        path_list = format_list(sorted(modified_paths), _MAX_LISTED_PATHS)
        warning = f"{path_list} changed during the check, possibly by a process that the agent left running"
        return replace(result, integrity_warning=warning)

    def _read_protected_signatures(self, command: EndCommand) -> dict[str, object]:
        """Return the signatures of the `files` and the `restore` paths of `command`, except for Python's bytecode."""
        paths = [*command.files]
        if self._initial_state:
            restored_paths = self._initial_state.list_current_paths(command.restore)
            paths += [path for path in restored_paths if "__pycache__" not in path.split("/")]
        return read_file_signatures(self._directory, paths)

    def _run_end_command(self, command: EndCommand) -> EndCommandResult:
        """Run `command`. Raise OSError if it is cancelled or exceeds the output limit."""
        result = self._script_runner.run_script(command.run, command.files)
        require_free_space(self._directory)
        process = result.process
        if process.stop_reason in (ProcessStopReason.CANCELLED, ProcessStopReason.OUTPUT_LIMIT):
            status = self._format_exit_status(process)
            raise OSError(f"the check's command `{format_single_line(command.run)}` {status}")
        exit_code = None if process.stop_reason is ProcessStopReason.TIMEOUT else process.exit_code
        output = process.stdout[-MAX_END_COMMAND_OUTPUT_CHARACTERS:]
        # The exit code is valid even if the output lacks what a descendant had yet to write.
        has_pending_output = process.has_orphaned_writer or process.stop_reason is ProcessStopReason.DRAIN_TIMEOUT
        return EndCommandResult(
            command,
            exit_code,
            output,
            is_truncated=has_pending_output or len(output) < len(process.stdout),
            failed_stage=result.failed_stage,
            fault=result.fault,
            blocked_connections=result.blocked_connections,
        )

    def _format_exit_status(self, result: ProcessResult) -> str:
        match result.stop_reason:
            case None | ProcessStopReason.DRAIN_TIMEOUT:
                return f"exited with status {result.exit_code}"
            case ProcessStopReason.TIMEOUT:
                return f"timed out after {self._config.get_timeout_seconds(self._episode):g} s"
            case ProcessStopReason.CANCELLED:
                return "was interrupted"
            case _:
                return "did not stop writing output"
