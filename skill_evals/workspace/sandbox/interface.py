"""The interface of a trial's sandbox, and its implementation for a trial that has none."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from skill_evals.workspace.sandbox import environment
from skill_evals.workspace.specs import AgentAccess, TrialDirectories, WorkspaceConfig


class TrialSandbox:
    """The file system and the environment of a trial's programs. This base class confines nothing."""

    has_closed_network = False

    def __init__(self, directories: TrialDirectories, config: WorkspaceConfig) -> None:
        self._directories = directories
        self._permissions = config.permissions
        self.workspace_path = directories.workspace
        """The workspace as the trial's programs see it."""
        self.temp_path = directories.temp
        self._git_variables = environment.create_git_environment(directories.scratch)

    def is_visible(self, host_path: str) -> bool:
        """Return whether all of the trial's programs can read the absolute `host_path` under that name."""
        return True

    def build_environment(self, requested_env: Mapping[str, str], access: AgentAccess | None) -> dict[str, str]:
        """Return `requested_env` without the user's git settings and, with --allow-exec, without the user's secrets.

        `access` is None for a setup command or a check.
        """
        pass_env = self._permissions.pass_env
        env = environment.remove_inherited_git_variables(requested_env, pass_env)
        if not self._permissions.allow_exec:
            return env | self._git_variables
        env = self._filter_variables(env, access.env_patterns if access else ())
        overrides = environment.build_temp_variables(self.temp_path, env) | self._build_overrides(env)
        return self._git_variables | env | overrides

    def wrap_executor(self, argv: Sequence[str], access: AgentAccess, mounts: Mapping[str, str]) -> list[str]:
        """Return the command that starts the executor `argv`, with the login of `access`.

        `mounts` maps a path in the sandbox to the host file to mount there, read-only. Call `hide_login` as soon as
        the executor runs.
        """
        return list(argv)

    def wrap_command(self, argv: Sequence[str], access: AgentAccess | None) -> list[str]:
        """Return the command with which the executor runs `argv`. `access` is None for a setup command or a check."""
        return list(argv)

    def hide_login(self) -> None:
        """Hide the agent's login files, which are visible while the executor starts."""

    def expose_login(self) -> AbstractContextManager[None]:
        """Return a context in which the agent's login files are visible."""
        return nullcontext()

    def _filter_variables(self, env: Mapping[str, str], auth_patterns: Sequence[str]) -> dict[str, str]:
        """Return the variables of `env` that a program with `auth_patterns` inherits."""
        return environment.remove_secret_variables(env, self._permissions.pass_env, auth_patterns)

    def _build_overrides(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`."""
        return {}
