"""What the sandboxes of Linux and macOS share: a trial's path rules, home directory and variables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import override

from skill_evals.workspace.sandbox import environment
from skill_evals.workspace.sandbox.file_policy import FilePolicy
from skill_evals.workspace.sandbox.home_links import create_home_links, remove_home_links
from skill_evals.workspace.sandbox.interface import TrialSandbox
from skill_evals.workspace.sandbox.path_rules import PathAccess, PathRules
from skill_evals.workspace.specs import AgentAccess, TrialDirectories, WorkspaceConfig


class ConfinedSandbox(TrialSandbox):
    """A sandbox that exposes only the trial's `directories` and what `policy` lists."""

    def __init__(self, directories: TrialDirectories, config: WorkspaceConfig, policy: FilePolicy) -> None:
        super().__init__(directories, config)
        self.home_path = directories.home
        self._version_manager_variables = policy.variables
        self._rules = policy.rules.copy()
        self._rules.allow_path([directories.support])
        self._rules.allow_path([directories.scratch], PathAccess.READ_WRITE)
        self._login_paths: list[str] = []
        create_home_links(directories.home, policy.home_files)

    @override
    def is_visible(self, host_path: str) -> bool:
        return self._rules.is_reachable(host_path)

    @override
    @contextmanager
    def expose_login(self) -> Iterator[None]:
        linked_paths = create_home_links(self._directories.home, self._login_paths)
        try:
            yield
        finally:
            remove_home_links(self._directories.home, linked_paths)

    @override
    def _filter_variables(self, env: Mapping[str, str], auth_patterns: Sequence[str]) -> dict[str, str]:
        pass_env = self._permissions.pass_env
        env = super()._filter_variables(env, auth_patterns)
        if self.has_closed_network:
            env = environment.remove_proxy_variables(env, pass_env)
        # A directory on PATH may be invisible although its programs are visible.
        return environment.remove_invisible_paths(env, ("PATH", *pass_env, *auth_patterns), self.is_visible)

    @override
    def _build_overrides(self, env: Mapping[str, str]) -> dict[str, str]:
        return environment.build_home_variables(self.home_path, env) | self._version_manager_variables

    def _build_login_rules(self, access: AgentAccess) -> PathRules:
        """Return the rules for the paths of `access`, and for the files that its variables name."""
        rules = PathRules()
        rules.allow_path(
            [*access.readable_paths, *environment.list_files_in_variables(os.environ, access.env_patterns)]
        )
        rules.allow_path(access.writable_paths, PathAccess.READ_WRITE)
        return rules
