"""The agents, the judge and the executor of a run, created and validated before the first call."""

import os
from collections.abc import Collection, Mapping
lazy from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait

from skill_evals.agents.base import Agent
from skill_evals.agents.command_agent import CommandAgent
from skill_evals.agents.fingerprint import MAX_SOURCE_FILE_COUNT
from skill_evals.agents.function_agent import FunctionAgent
from skill_evals.agents.secrets import SecretMasker
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Capture, Episode, EpisodePermissions
from skill_evals.pipeline.concurrency import compute_default_concurrency, get_max_concurrent_calls
from skill_evals.pipeline.job import AgentSpec
from skill_evals.pipeline.settings import DEFAULT_TIMEOUT_SECONDS, Settings
lazy from skill_evals.pipeline.cluster import DaskCluster

_CANCEL_TIMEOUT_SECONDS = 3.0


class UncacheableAgentError(UsageError):
    """Replies are to be reused, but the fingerprint of an agent cannot cover the files that it may read."""


class AgentPool:
    """Owns the members of a run, which are its agents and its judge, and the executor that runs their calls.

    With no member, as in most offline grading, it creates no executor and so triggers none of its lazy imports.
    """

    def __init__(
        self,
        agent_specs: Mapping[str, AgentSpec],
        judge_spec: AgentSpec | None,
        settings: Settings,
        permissions: EpisodePermissions,
        store_directory: str | None = None,
    ) -> None:
        """Create the members from `agent_specs` and `judge_spec`. Raise UsageError if one cannot be used."""
        self.agents = {
            name: _create_agent(spec, settings, permissions, store_directory) for name, spec in agent_specs.items()
        }
        self.judge: Agent | None = None
        if judge_spec is not None and not settings.deterministic_only:
            self.judge = _create_judge(judge_spec, settings)

        self._members = list(self.agents.values())
        if self.judge:
            self._members.append(self.judge)
        for member in self._members:
            _validate_capabilities(member, settings)

        self._command_agents = [member for member in self._members if isinstance(member, CommandAgent)]
        local_agents = [] if settings.scheduler else self._command_agents
        self.command_lines = [f"{agent.role}: {agent.validate_command()}" for agent in local_agents]
        """The role and the validated command line of each member that runs on this machine."""
        secret_values = [*agent.secret_values for agent in local_agents]
        self.secrets = SecretMasker([agent.argv for agent in self._command_agents], os.environ, secret_values)

        self.concurrency_by_agent = dict.fromkeys(agent_specs or [""], 1)
        """The limit of each agent's queue. A run with no agent still needs one queue, for the judge."""
        self._cluster: DaskCluster | None = None
        self._executor: Executor | None = None
        if not self._members:
            return
        if settings.scheduler:
            self._connect_to_cluster(settings.scheduler, settings.jobs)
        else:
            self._start_thread_pool(settings.jobs, allow_exec=permissions.allow_exec)

    @property
    def function_agents(self) -> list[Agent]:
        """The members that are Python functions."""
        return [member for member in self._members if member not in self._command_agents]

    def submit(self, agent: Agent, episode: Episode) -> Future[Capture]:
        """Start a call that runs `episode` on `agent`."""
        assert self._executor is not None
        if isinstance(agent, CommandAgent) and self._cluster is None:
            return self._executor.submit(self._run_local_episode, agent, episode)
        return self._executor.submit(agent.run_episode, episode)

    def get_outage_reason(self) -> str | None:
        """Return why the executor will never complete its calls, or None if it still can."""
        if self._cluster is None:
            return None
        return self._cluster.get_outage_reason()

    def shutdown(self, running_futures: Collection[Future[Capture]]) -> None:
        """Cancel the calls behind `running_futures` and release the executor."""
        try:
            self._cancel_calls(running_futures)
        finally:
            if self._cluster:
                self._cluster.close()
            elif self._executor:
                self._executor.shutdown(wait=False, cancel_futures=True)

    def _run_local_episode(self, agent: CommandAgent, episode: Episode) -> Capture:
        """Run `episode` on `agent`, and add any refreshed token to `secrets` before the capture is returned."""
        capture = agent.run_episode(episode)
        self.secrets.add_secrets(agent.observed_login_secrets)
        return capture

    def _connect_to_cluster(self, address: str, jobs: int | None) -> None:
        """Use the Dask cluster at `address`. If `jobs` is None, divide its threads equally between the queues."""
        self._cluster = DaskCluster(address)
        threads_per_queue = max(1, self._cluster.thread_count // len(self.concurrency_by_agent))
        self.concurrency_by_agent = dict.fromkeys(self.concurrency_by_agent, jobs or threads_per_queue)
        self._executor = self._cluster.executor

    def _start_thread_pool(self, jobs: int | None, *, allow_exec: bool) -> None:
        """Use local threads: `jobs` for each queue, or a default, capped by the limit on open files."""
        queue_count = len(self.concurrency_by_agent)
        for agent_name in self.concurrency_by_agent:
            concurrency = jobs or self._get_default_concurrency(agent_name)
            if self._command_agents:
                max_calls_per_queue = max(1, get_max_concurrent_calls(allow_exec=allow_exec) // queue_count)
                concurrency = min(concurrency, max_calls_per_queue)
            self.concurrency_by_agent[agent_name] = concurrency
        thread_count = sum(self.concurrency_by_agent.values())
        self._executor = ThreadPoolExecutor(thread_count, "skill-eval")

    def _get_default_concurrency(self, agent_name: str) -> int:
        """Return 1 if the queue of `agent_name` calls a local model, and otherwise the number that fits in memory."""
        for member in (self.agents.get(agent_name), self.judge):
            if isinstance(member, CommandAgent) and member.is_local_model:
                return 1
        judge_memory_mb = self.judge.adapter.memory_per_call_mb if self.judge else 0
        # A call in an agent's queue goes either to that agent or to the judge.
        memory_per_call_mb = [max(agent.adapter.memory_per_call_mb, judge_memory_mb) for agent in self.agents.values()]
        return compute_default_concurrency(memory_per_call_mb or [judge_memory_mb])

    def _cancel_calls(self, running_futures: Collection[Future[Capture]]) -> None:
        """Cancel the members' calls, and wait for `running_futures` for at most `_CANCEL_TIMEOUT_SECONDS`."""
        if not running_futures:
            return
        for member in self._members:
            if self._cluster:
                self._cluster.run_on_workers(member.cancel)
            else:
                member.cancel()
        wait(running_futures, timeout=_CANCEL_TIMEOUT_SECONDS)


def _create_agent(
    spec: AgentSpec, settings: Settings, permissions: EpisodePermissions, store_directory: str | None
) -> Agent:
    if not isinstance(spec, str):
        return FunctionAgent(spec, "agent", requires_cache_key=settings.cache or settings.resume)
    return CommandAgent(
        spec,
        "agent",
        timeout_seconds=settings.timeout or DEFAULT_TIMEOUT_SECONDS,
        adapter_name=settings.agent,
        cwd=settings.cli_cwd,
        isolate=settings.isolate_global,
        permissions=permissions,
        kept_workspaces_directory=settings.keep_workspaces,
        store_directory=store_directory,
    )


def _create_judge(spec: AgentSpec, settings: Settings) -> Agent:
    """Create the judge for `spec`, isolated from the user's configuration whenever that is possible.

    `--no-isolate-global` asks to measure the agent with that configuration. It applies to the judge only if the
    isolated command fails validation.
    """
    if not isinstance(spec, str):
        return FunctionAgent(spec, "judge", requires_cache_key=settings.cache or settings.resume)
    isolated_judge = CommandAgent(spec, "judge", timeout_seconds=settings.grader_timeout)
    if settings.isolate_global:
        return isolated_judge
    try:
        isolated_judge.validate_command()
    except UsageError:
        return CommandAgent(spec, "judge", timeout_seconds=settings.grader_timeout, isolate=False)
    return isolated_judge


def _validate_capabilities(member: Agent, settings: Settings) -> None:
    """Raise UsageError if `member` lacks a capability that `settings` requires."""
    if (settings.cache or settings.resume) and isinstance(member, CommandAgent) and not member.is_cacheable:
        raise UncacheableAgentError(
            f"cannot reuse the replies of `{member.label}`: --cli-cwd and the code beside its scripts have more than "
            f"{MAX_SOURCE_FILE_COUNT:,} files to compare. Use a smaller directory, or remove --cache and --resume"
        )
    if settings.max_cost is not None and not member.adapter.reports_cost and not settings.price:
        raise UsageError(
            f"cannot enforce --max-cost {settings.max_cost:g}: {member.role} `{member.label}` does not report cost. "
            "If it reports tokens, set --price MODEL=IN,OUT"
        )
    if member.role == "agent" and settings.is_install_delivery:
        if member.adapter.skills_directory is None:
            raise UsageError(
                f"--deliver install requires an agent that loads skills, got `{member.label}`. "
                "Name its CLI with --agent"
            )
        if not member.has_workspace:
            raise UsageError(
                "--deliver install and --cli-cwd are mutually exclusive: "
                "the skill would be written into the --cli-cwd directory"
            )
