"""The runtime that all processes of a trial share: its sandbox, executor, network gateway and fakes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from string import Template

from msgspec.structs import replace

from skill_evals.model.episodes import Capture, Episode
from skill_evals.model.evidence import SETUP_TURN, BlockedConnection
from skill_evals.processes.process import ProcessResult, ProcessSpec
from skill_evals.processes.supervisor import get_supervisor
from skill_evals.processes.trace_events import RunningEvent
from skill_evals.text.formatting import format_list
from skill_evals.workspace.fakes.http import HttpFakes
from skill_evals.workspace.fakes.installer import FakeInstaller
from skill_evals.workspace.fakes.rules import RuleSelector
from skill_evals.workspace.recording.paths import TrialPaths
from skill_evals.workspace.recording.trial_recording import TrialRecording
from skill_evals.workspace.recording.turns import TracedTurn
from skill_evals.workspace.sandbox.trial_sandbox import create_sandbox
from skill_evals.workspace.specs import AgentAccess, AgentProcessSpec, TrialDirectories, WorkspaceConfig
lazy from skill_evals.processes.executor import Executor, open_executor
lazy from skill_evals.workspace.network.fake_clients import FakeClientTracker
lazy from skill_evals.workspace.network.gateway import NetworkGateway


class TrialRuntime:
    """Runs the processes of `episode` in `directories`, and records what the agent's processes do.

    Call `start` first. Everything that the processes leave running lasts until `exit_stack` is closed.
    """

    def __init__(
        self, episode: Episode, directories: TrialDirectories, config: WorkspaceConfig, exit_stack: ExitStack
    ) -> None:
        self._episode = episode
        self._directories = directories
        self._config = config
        self._exit_stack = exit_stack
        self._supervisor = get_supervisor(config.base_directory)
        self._sandbox = create_sandbox(directories, config)
        self._rule_selector = RuleSelector()
        self._fakes = FakeInstaller(episode, directories, self._rule_selector, exit_stack, self._sandbox)
        self._http_fakes = HttpFakes(episode.scenario.http, self._rule_selector)
        self._access = AgentAccess()
        self._executor: Executor | None = None
        self._gateway: NetworkGateway | None = None
        self._fake_clients: FakeClientTracker | None = None
        self._suspension = ExitStack()
        self._turns: list[TracedTurn] = []
        self._blocked_connections: list[BlockedConnection] = []

    @property
    def workspace_path(self) -> str:
        """The workspace as the trial's programs see it."""
        return self._sandbox.workspace_path

    @property
    def mcp_servers(self) -> Mapping[str, list[str]]:
        """The command that starts each fake MCP server, by server name."""
        return self._fakes.mcp_servers

    @property
    def has_live_agent_process(self) -> bool:
        """Whether a process of the agent may have outlived its turn. Without the tracer, that cannot be ruled out."""
        if not self._executor:
            return False
        if not self._executor.is_traced:
            return True
        live_run_ids = {event.run_id for event in self._executor.read_events() if isinstance(event, RunningEvent)}
        return not live_run_ids.isdisjoint(self._build_recording().agent_run_ids)

    def start(self, access: AgentAccess) -> None:
        """Start the sandbox and its network, if the permissions call for them. `access` is for the agent's turns."""
        self._access = access
        permissions = self._config.permissions
        if self._sandbox.has_closed_network:
            self._gateway = NetworkGateway(
                self._directories.support,
                permissions.allowed_hosts,
                access.model_hosts,
                self._episode.scenario.http,
                self._http_fakes.respond,
            )
            if self._episode.scenario.http:
                self._fake_clients = FakeClientTracker(self._gateway.find_fake_host)
        if permissions.allow_exec and os.name == "posix":
            self._executor = self._start_executor()
        self._fakes.watch_programs(is_traced=bool(self._executor and self._executor.is_traced))

    def run_agent(self, agent_spec: AgentProcessSpec, turn_number: int) -> ProcessResult:
        """Run `agent_spec` with the login and the model's endpoints, and record its actions under `turn_number`."""
        turn = TracedTurn(
            turn_number, self._next_call_id, agent_spec.argv, self._config.tool_shell_variable, agent_spec.stdin
        )
        self._turns.append(turn)
        with ExitStack() as exit_stack:
            exit_stack.enter_context(self._fakes.recorder.record_turn(turn))
            exit_stack.enter_context(self._http_fakes.record_turn(turn_number))
            exit_stack.enter_context(self._sandbox.expose_login())
            if self._gateway:
                exit_stack.enter_context(self._gateway.allow_model_hosts())
            result = self._run_process(agent_spec.to_process_spec(self.workspace_path), self._access)
        if self._rule_selector.error_message:
            raise OSError(self._rule_selector.error_message)
        if self._gateway and self._executor:
            events = self._executor.read_events()
            agent_run_ids = self._build_recording().agent_run_ids
            self._blocked_connections += self._gateway.find_blocked_connections(
                events, turn.call_id, agent_run_ids, turn_number
            )
        self._assign_http_requests()
        return result

    def run_script(self, argv: Sequence[str]) -> tuple[ProcessResult, tuple[BlockedConnection, ...]]:
        """Run `argv` without the agent's access, and return its result and the connections that were blocked."""
        call_id = self._next_call_id
        timeout_seconds = self._config.get_timeout_seconds(self._episode)
        spec = ProcessSpec(
            argv, self.workspace_path, os.environ, timeout_seconds, merge_stderr=True, waits_for_filters=False
        )
        with self._hide_agent_files():
            result = self._run_process(spec, access=None)
        self._assign_http_requests()
        if not (self._gateway and self._executor):
            return result, ()
        connections = self._gateway.find_blocked_connections(self._executor.read_events(), call_id, None, SETUP_TURN)
        if not self._turns:  # A setup that ignores a failed download can make a check fail later.
            self._blocked_connections += connections
        return result, tuple(connections)

    def add_evidence(self, capture: Capture) -> Capture:
        """Return `capture` with the commands, calls of fakes and connections of all turns."""
        capture = self._build_recording().add_to(capture)
        if not self._gateway:
            return capture
        return replace(
            capture,
            faked_hosts=tuple(self._http_fakes.hosts),
            http_requests=tuple(self._http_fakes.requests),
            blocked_connections=tuple(self._blocked_connections),
            error=capture.error and self._append_network_failures(capture.error),
        )

    def list_refused_hosts(self) -> list[str]:
        """Return the hosts that the sandbox refused, including those of the CLI's own requests."""
        return self._gateway.list_refused_hosts() if self._gateway else []

    def list_connection_errors(self) -> list[str]:
        """Return a message for each allowed endpoint that could not be reached."""
        return self._gateway.list_connection_errors() if self._gateway else []

    @property
    def _next_call_id(self) -> int:
        return self._executor.call_count if self._executor else 0

    def _start_executor(self) -> Executor:
        mounts = dict(self._fakes.mounts)
        if self._gateway:
            mounts |= self._gateway.mounts
        marker_variable = self._config.tool_shell_variable
        executor_context = open_executor(
            self._supervisor,
            self._config.cancellation_group,
            wrap=partial(self._sandbox.wrap_executor, access=self._access, mounts=mounts),
            is_traced=self._episode.scenario.trace,
            reported_variables=[marker_variable] if marker_variable else [],
        )
        executor = self._exit_stack.enter_context(executor_context)
        self._exit_stack.enter_context(self._suspension)
        self._sandbox.hide_login()
        if self._gateway:
            self._exit_stack.enter_context(self._gateway.serve(executor.network_namespace_fd))
        return executor

    def _assign_http_requests(self) -> None:
        """Attribute the requests to fake hosts during the last call to the processes that connected to them."""
        if not (self._fake_clients and self._executor):
            return
        turn_call_ids = {turn.call_id for turn in self._turns}
        clients = self._fake_clients.find_clients(self._executor.read_events(), turn_call_ids)
        has_all_agent_connections = self._executor.is_traced and not clients.has_agent_gap
        agent_hosts = clients.agent_hosts
        if self._turns and not has_all_agent_connections:
            agent_hosts = set(self._episode.scenario.http)
        self._http_fakes.assign_requests(agent_hosts, clients.script_hosts)

    def _build_recording(self) -> TrialRecording:
        events = self._executor.read_events() if self._executor and self._executor.is_traced else None
        paths = TrialPaths(self._directories, self._sandbox)
        return TrialRecording(events, self._turns, self._fakes, paths)

    def _append_network_failures(self, error_message: str) -> str:
        """Return the agent's `error_message` with the failed connections, one of which may be to its model."""
        lines = [error_message, *self.list_connection_errors()]
        refused_hosts = self.list_refused_hosts()
        if refused_hosts:
            lines.append(
                f"The sandbox blocked {format_list(refused_hosts)}. If the agent needs one, pass --allow-host HOST"
            )
        return "\n".join(lines)

    @contextmanager
    def _hide_agent_files(self) -> Iterator[None]:
        """Move the CLI's settings, which may contain its login, out of the sandbox in this context."""
        hidden_directory = os.path.join(self._directories.root, "hidden")
        os.rename(self._directories.agent_files, hidden_directory)
        try:
            yield
        finally:
            os.rename(hidden_directory, self._directories.agent_files)

    def _run_process(self, spec: ProcessSpec, access: AgentAccess | None) -> ProcessResult:
        """Run `spec` in the trial's environment. `access` is None unless it is a turn of the agent."""
        env = self._build_base_environment(spec.env, access)
        env |= self._expand_scenario_variables()
        if access is not None:
            env[self._turns[-1].marker_variable] = "1"
        env |= self._fakes.build_env_overrides(env.get("PATH", os.defpath), is_agent_turn=access is not None)
        spec = replace(spec, argv=self._sandbox.wrap_command(spec.argv, access), env=env)
        if not self._executor:
            return self._supervisor.run(spec, self._config.cancellation_group)
        self._suspension.close()
        result = self._executor.run(spec)
        # Between calls skill-eval reads and writes the workspace, and no background process may race with that.
        self._suspension.enter_context(self._executor.suspend_descendants())
        return result

    def _build_base_environment(self, requested_env: Mapping[str, str], access: AgentAccess | None) -> dict[str, str]:
        """Return `requested_env`, isolated from the user's git settings and secrets where the episode requires it."""
        if not self._config.permissions.allow_exec and self._episode.scenario.git is None:
            return dict(requested_env)
        env = self._sandbox.build_environment(requested_env, access)
        if self._gateway:
            env |= self._gateway.variables
        return env

    def _expand_scenario_variables(self) -> dict[str, str]:
        """Return the scenario's `env`, with each `$NAME` replaced by its value in the sandbox, without the login."""
        variables = self._episode.scenario.env
        if not variables or self._episode.uses_plain_sh:
            return variables
        values = defaultdict(str, self._build_base_environment(os.environ, access=None), PWD=self.workspace_path)
        return {name: Template(value).safe_substitute(values) for name, value in variables.items()}
