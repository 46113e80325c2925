"""The agent that runs a command line."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skill_evals.agents.adapters.base import AgentAdapter
from skill_evals.agents.adapters.invocation import AgentSettings, Invocation, InvocationOptions, create_isolation_error
from skill_evals.agents.adapters.login_files import protect_login_file
from skill_evals.agents.adapters.registry import (
    ADAPTER_REGISTRY,
    PLAIN_ADAPTER,
    apply_adapter,
    detect_adapter,
    get_adapter,
    is_builtin_adapter,
)
from skill_evals.agents.command_line import (
    find_program,
    get_program_name,
    make_path_arguments_absolute,
    split_command_line,
)
from skill_evals.agents.conversation import AgentConversation
from skill_evals.agents.error_detection import to_failed_capture
from skill_evals.agents.fingerprint import (
    compute_file_digest,
    compute_source_digests,
    get_version_identifiers,
    iter_referenced_file_digests,
)
from skill_evals.agents.secrets import (
    SecretMasker,
    format_masked_command,
    is_secret_name,
    iter_file_secrets,
    iter_passed_env_secrets,
    iter_secret_values,
)
from skill_evals.agents.skill_installation import (
    build_installation,
    find_input_startup_file,
    find_skill_with_unblocked_commands,
)
from skill_evals.errors import UsageError
from skill_evals.model.episodes import (
    RESTRICTED_PERMISSIONS,
    AgentRole,
    Capture,
    Episode,
    EpisodePermissions,
    FailureKind,
)
from skill_evals.model.serialization import compute_digest
from skill_evals.processes.supervisor import cancel_processes, get_supervisor
from skill_evals.workspace.files import WorkspaceSetupError, find_isolated_base_directory
from skill_evals.workspace.requirements import describe_exec_requirements, needs_workspace
from skill_evals.workspace.sandbox.self_test import require_sandbox
from skill_evals.workspace.specs import AgentAccess, WorkspaceConfig
from skill_evals.workspace.workspace import open_workspace

_GIT_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_MACHINE_SPECIFIC_ATTRIBUTES = ("_executable", "_environment", "_user_settings", "_secret_masker", "_source_digests")


class CommandAgent:
    """An `Agent` that starts `command_line` for each turn. It can be pickled and sent to a cluster's worker.

    `adapter_name` is the value of --agent, `cwd` that of --cli-cwd, and `isolate` that of --isolate-global.
    `store_directory` is excluded from the fingerprint, like `kept_workspaces_directory`.
    """

    def __init__(
        self,
        command_line: str,
        role: AgentRole,
        *,
        timeout_seconds: float,
        adapter_name: str | None = None,
        cwd: str | None = None,
        isolate: bool = True,
        permissions: EpisodePermissions = RESTRICTED_PERMISSIONS,
        kept_workspaces_directory: str | None = None,
        store_directory: str | None = None,
    ) -> None:
        argv = split_command_line(command_line)
        if cwd and not os.path.isdir(cwd):
            raise UsageError(f"--cli-cwd {cwd}: no such directory")
        adapter = get_adapter(adapter_name) if adapter_name else detect_adapter(argv)
        self.role = role
        self.label = format_masked_command(argv)
        self.argv = make_path_arguments_absolute(argv, has_subcommands=_is_agent_cli(get_program_name(argv), adapter))
        self.has_workspace = cwd is None
        self._adapter_name = adapter.name
        self._cwd = cwd and os.path.abspath(cwd)
        self._timeout_seconds = timeout_seconds
        self._is_isolated = isolate
        self._permissions = permissions
        self._kept_workspaces_directory = kept_workspaces_directory and os.path.abspath(kept_workspaces_directory)
        self._store_directory = store_directory
        self._cancellation_group = os.urandom(4).hex()
        self._login_secrets: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Omit this machine's executable, environment and settings. A worker has its own, and must not get these."""
        state = {name: value for name, value in vars(self).items() if name not in _MACHINE_SPECIFIC_ATTRIBUTES}
        return state | {"_login_secrets": set()}

    @property
    def adapter(self) -> AgentAdapter:
        """The adapter. Only its name is pickled, so a worker without the plugin fails the call and not the run."""
        return get_adapter(self._adapter_name)

    @property
    def is_local_model(self) -> bool:
        """Whether the model runs on this machine."""
        if self.adapter.capabilities.is_local_model:
            return True
        return any(argument == "--oss" or argument.startswith(("ollama/", "lmstudio/")) for argument in self.argv)

    @property
    def is_cacheable(self) -> bool:
        """Whether `fingerprint` covers --cli-cwd and the code beside the scripts. If not, it is unique to this run."""
        return self._source_digests is not None

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the command, the files that it may read, the CLI's version, the model and the permissions."""
        adapter = self.adapter
        configuration = (
            self.role,
            adapter.name,
            self._cwd,
            self._is_isolated,
            repr(self._user_settings),
            self._list_model_selectors(),
        )
        file_digests = list(iter_referenced_file_digests(self.argv, self._cwd))
        parts: list[object] = [self.argv, file_digests, configuration]
        if adapter is not PLAIN_ADAPTER:
            parts.append(get_version_identifiers(self.argv, adapter.name, self._base_directory))
        permissions = self._permissions
        if permissions.allow_exec:
            grants = (permissions.pass_env, permissions.readable_paths, permissions.allowed_hosts)
            parts.append(("allow-exec-traced", permissions.sandbox, *map(sorted, grants)))
        provider = ADAPTER_REGISTRY.get_provider(adapter.name)
        if provider is not None:
            parts.append(("plugin", provider))
        if not self.is_cacheable:
            parts.append(os.urandom(16).hex())
        elif self._source_digests:
            parts.append(("sources", self._source_digests))
        return compute_digest(*parts)

    @property
    def secret_values(self) -> list[str]:
        """The secrets that no variable name reveals: those in the CLI's settings and login, and those of --pass-env."""
        passed_secrets = iter_passed_env_secrets(self._permissions.pass_env, os.environ)
        return [*iter_secret_values(self._user_settings), *passed_secrets, *self._read_login_secrets()]

    @property
    def observed_login_secrets(self) -> set[str]:
        """The secrets that the login files contained during this agent's calls so far, including refreshed tokens."""
        return self._login_secrets.copy()

    def list_model_hosts(self) -> list[str]:
        """Return the `HOST[:PORT]` globs that the sandbox lets the agent's turns reach, besides --allow-host."""
        with self._open_default_invocation() as invocation:
            return list(_build_agent_access(invocation).model_hosts)

    def validate_command(self) -> str:
        """Return the command as it will run, with secrets masked. Raise UsageError if every call would fail."""
        require_sandbox(self._permissions, self._base_directory)
        with self._open_default_invocation() as invocation:
            return format_masked_command(invocation.argv)

    def get_unsupported_reason(self, episode: Episode) -> str | None:
        """Return the reason why this agent cannot run `episode`, if that is known without making a call."""
        capabilities = self.adapter.capabilities
        if not self.has_workspace and needs_workspace(episode):
            return "the case needs a workspace for its input files, scenario or checks. Remove --cli-cwd"
        if episode.scenario.mcp and not capabilities.supports_mcp_servers:
            return f"the case has fake MCP tools, which {self.adapter.name} cannot call"
        if self._permissions.allow_exec:
            return self._get_http_fakes_reason() if episode.scenario.http else None
        exec_reason = self._get_exec_reason(episode)
        if exec_reason:
            return f"{exec_reason}. If you trust the case, pass --allow-exec"
        return None

    def run_episode(self, episode: Episode) -> Capture:
        """Run `episode` and return its capture. A failure of the agent is returned in the capture, never raised."""
        start_time = time.monotonic()
        try:
            capture = self._run_in_workspace(episode)
        except WorkspaceSetupError as error:
            capture = to_failed_capture(Capture(), str(error), FailureKind.SETUP)
        except (OSError, ValueError, UsageError) as error:
            capture = to_failed_capture(Capture(), f"cannot call the agent: {error}", FailureKind.OTHER)
        if capture.error:  # On a cluster's worker, only this process knows the secrets that an error may quote.
            self._secret_masker.add_secrets(self.observed_login_secrets)
            capture = self._secret_masker.mask_secrets(capture)
        return replace(capture, duration_seconds=round(time.monotonic() - start_time, 3))

    def cancel(self) -> None:
        """Terminate this agent's calls in this process."""
        cancel_processes(self._cancellation_group)

    @cached_property
    def _source_digests(self) -> list[tuple[str, str]] | None:
        output_directories = filter(None, (self._store_directory, self._kept_workspaces_directory))
        excluded_paths = [os.path.realpath(directory) for directory in output_directories]
        is_known_cli = _is_agent_cli(get_program_name(self.argv), self.adapter)
        return compute_source_digests(self.argv, self._cwd, excluded_paths, is_known_cli=is_known_cli)

    @cached_property
    def _executable(self) -> str:
        return find_program(self.argv)

    @cached_property
    def _environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        environment.pop("OLDPWD", None)  # It would reveal the directory that contains the expected answers.
        if self.has_workspace:
            # git must not find the user's repository: neither above the workspace, nor through a git hook's variables.
            for variable in _GIT_REPOSITORY_VARIABLES:
                environment.pop(variable, None)
            environment["GIT_CEILING_DIRECTORIES"] = self._base_directory
        return environment

    @cached_property
    def _user_settings(self) -> AgentSettings:
        try:
            return self.adapter.load_user_settings(self.argv)
        except UsageError:
            if self._is_isolated:
                raise
            # Without isolation the CLI reads its settings itself. Here they only identify its model and its secrets.
            return {}

    @cached_property
    def _secret_masker(self) -> SecretMasker:
        extra_secrets: list[str] = []
        with suppress(UsageError, OSError, ValueError):  # The error that is being masked may be this one.
            extra_secrets = self.secret_values
        return SecretMasker([self.argv], os.environ, extra_secrets)

    @property
    def _base_directory(self) -> str:
        """The temporary directory that contains the workspaces."""
        if self._is_isolated and self.has_workspace:
            return find_isolated_base_directory(self.adapter.paths.inherited_paths)
        return find_isolated_base_directory(())

    @property
    def _default_options(self) -> InvocationOptions:
        """The options that do not depend on the episode."""
        is_judge = self.role == "judge"
        return InvocationOptions(
            permissions=self._permissions,
            is_isolated=self._is_isolated,
            has_workspace=self.has_workspace,
            is_judge=is_judge,
            allows_tools=not is_judge,
            cwd=Path(self._cwd).resolve() if self._cwd else None,
        )

    def _list_model_selectors(self) -> list[str]:
        """Return the variables and the file digests that select the model. A new API key does not change them."""
        patterns = (*self.adapter.patterns.model_variables, *self._permissions.pass_env)
        selectors = []
        for name in sorted(os.environ):
            is_selector = any(fnmatchcase(name, pattern) for pattern in patterns)
            if is_selector and not is_secret_name(name):
                selectors.append(f"{name}={os.environ[name]}")
        config_files = filter(Path.is_file, self.adapter.list_model_config_files())
        return [*selectors, *map(compute_file_digest, config_files)]

    def _get_http_fakes_reason(self) -> str | None:
        """Return the reason why no request could be redirected to a fake host, or None if one can."""
        if sys.platform != "linux":
            return "the case has `http` fakes, which need the closed network of the Linux sandbox. Run it on Linux"
        if not self._permissions.sandbox:
            return "the case has `http` fakes, which need the sandbox's closed network. Remove --no-sandbox"
        return None

    def _read_login_secrets(self) -> list[str]:
        """Return the keys and tokens in the login files that the agent's commands can read."""
        if not self._permissions.allow_exec:
            return []
        with self._open_default_invocation() as invocation:
            return [*iter_file_secrets(path) for path in self._list_login_files(invocation)]

    def _list_login_files(self, invocation: Invocation) -> list[Path]:
        """Return the login files that the agent's commands can read under `invocation`."""
        if not self._permissions.allow_exec:
            return []
        requirements = invocation.auth_requirements
        return [*map(Path, requirements.writable_paths), *map(Path, requirements.secret_files)]

    def _record_login_secrets(self, login_files: Iterable[Path]) -> None:
        """Add the current secrets of `login_files` to `observed_login_secrets`."""
        self._login_secrets.update([*iter_file_secrets(path) for path in login_files])

    def _list_workspace_secrets(self) -> list[str]:
        """Return the texts to mask in a kept workspace. The login is read again, since a call may have refreshed it."""
        self._secret_masker.add_secrets([*self._read_login_secrets(), *self.observed_login_secrets])
        return self._secret_masker.secret_variants

    @contextmanager
    def _open_default_invocation(self) -> Iterator[Invocation]:
        """Yield the invocation for no particular episode, and remove its scratch files on exit."""
        with ExitStack() as exit_stack:

            def create_scratch_directory() -> str:
                return exit_stack.enter_context(get_supervisor(self._base_directory).open_temp_directory())

            yield self._create_invocation(self._default_options, create_scratch_directory)

    def _get_exec_reason(self, episode: Episode) -> str | None:
        """Return the reason why `episode` requires --allow-exec, or None if it does not."""
        requirements = describe_exec_requirements(episode)
        if requirements:
            return f"the case runs programs through {requirements}"
        startup_file = find_input_startup_file(episode, self.adapter)
        if startup_file:
            return f"the input file {startup_file} could make an agent start a program"
        skill_name = find_skill_with_unblocked_commands(episode, self.adapter)
        if skill_name is not None:
            return f"the skill {skill_name} has inline commands, which the adapter {self.adapter.name} does not block"
        return None

    def _create_invocation(self, options: InvocationOptions, create_scratch_directory: Callable[[], str]) -> Invocation:
        """Return the configured invocation for `options`. Raise UsageError if the command cannot be isolated."""
        if self._is_isolated and self._cwd:
            self.adapter.validate_working_directory(self._cwd)
        argv = [self._executable, *self.argv[1:]]
        invocation = Invocation(argv, self._environment, options, self._user_settings, create_scratch_directory)
        apply_adapter(self.adapter, invocation)
        if self._is_isolated:
            self._validate_variable_assignments(invocation)
        return invocation

    def _validate_variable_assignments(self, invocation: Invocation) -> None:
        """Raise UsageError if the command overrides, as `env NAME=value` does, a variable that `invocation` changes."""
        for argument in self.argv:
            name, separator, _ = argument.partition("=")
            if separator and invocation.env.get(name) != self._environment.get(name):
                raise create_isolation_error(f"the command sets {name}. Set it before starting skill-eval instead")

    def _run_in_workspace(self, episode: Episode) -> Capture:
        unsupported_reason = self.get_unsupported_reason(episode)
        if unsupported_reason:
            return to_failed_capture(Capture(), unsupported_reason, FailureKind.OTHER)
        timeout_seconds = episode.timeout or self._timeout_seconds
        workspace_config = WorkspaceConfig(
            base_directory=self._base_directory,
            cancellation_group=self._cancellation_group,
            permissions=self._permissions,
            user_directory=self._cwd,
            kept_workspaces_directory=self._kept_workspaces_directory,
            generated_paths=self.adapter.paths.generated_paths,
            agent_argv=[self._executable, *self.argv[1:]],
            timeout_seconds=timeout_seconds,
            tool_shell_variable=self.adapter.capabilities.tool_shell_variable,
            list_secrets=self._list_workspace_secrets,
        )
        installation = build_installation(episode, self.adapter, allow_exec=self._permissions.allow_exec)
        # login_stack exits last, when no background process of the trial can write a login file any more.
        with ExitStack() as login_stack, open_workspace(episode, installation.files, workspace_config) as workspace:
            default_options = self._default_options
            options = replace(
                default_options,
                allows_tools=default_options.allows_tools and episode.allows_tools,
                is_multi_turn=bool(episode.scenario.turns),
                mcp_servers=workspace.mcp_servers,
            )
            invocation = self._create_invocation(options, workspace.create_scratch_directory)
            for login_path in invocation.auth_requirements.writable_paths:
                login_stack.enter_context(protect_login_file(Path(login_path)))
            login_files = self._list_login_files(invocation)
            self._record_login_secrets(login_files)
            login_stack.callback(self._record_login_secrets, login_files)
            workspace.set_up(_build_agent_access(invocation))
            sync_logins = partial(self._sync_logins, invocation, login_files)
            conversation = AgentConversation(episode, workspace, self.adapter, invocation, timeout_seconds, sync_logins)
            capture = conversation.run()
            capture = replace(capture, notes=(*installation.notes, *capture.notes))
            capture = replace(capture, refused_hosts=tuple(workspace.refused_hosts))
            return workspace.finalize_capture(capture)

    def _sync_logins(self, invocation: Invocation, login_files: list[Path]) -> None:
        """Record the tokens that a turn of `invocation` left in `login_files` or their replacements, and save them."""
        self._record_login_secrets([*login_files, *invocation.list_replaced_login_links()])
        invocation.save_refreshed_logins()


def _build_agent_access(invocation: Invocation) -> AgentAccess:
    """Return what the turns of `invocation` need in the sandbox."""
    requirements = invocation.auth_requirements
    return AgentAccess(
        env_patterns=requirements.env_patterns,
        writable_paths=list(map(str, requirements.writable_paths)),
        readable_paths=list(map(str, requirements.readable_paths)),
        model_hosts=list(dict.fromkeys(requirements.model_hosts)),
    )


def _is_agent_cli(program_name: str, adapter: AgentAdapter) -> bool:
    """Return whether `program_name` is a built-in CLI or the CLI of `adapter`, as opposed to a wrapper or a script."""
    if program_name == PLAIN_ADAPTER.name:
        return False
    return is_builtin_adapter(program_name) or program_name == adapter.name
