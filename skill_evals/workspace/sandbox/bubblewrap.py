"""The sandbox on Linux: one bubblewrap process for each trial."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import override

from skill_evals.workspace.sandbox.confined_sandbox import ConfinedSandbox
from skill_evals.workspace.sandbox.file_policy import FilePolicy
from skill_evals.workspace.sandbox.login_gate import GATE_PATH, LoginGate
from skill_evals.workspace.sandbox.path_rules import PathAccess, PathRules
from skill_evals.workspace.sandbox.program import find_sandbox_program
from skill_evals.workspace.specs import AgentAccess, TrialDirectories, WorkspaceConfig

WORKSPACE_PATH = "/sandbox/workspace"
HOME_PATH = "/sandbox/home"

_ISOLATION_OPTIONS = ("--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL")
_BIND_OPTIONS = {PathAccess.READ_ONLY: "--ro-bind", PathAccess.READ_WRITE: "--bind"}


class BubblewrapSandbox(ConfinedSandbox):
    """Confines the executor, and with it every program of the trial."""

    has_closed_network = True

    def __init__(self, directories: TrialDirectories, config: WorkspaceConfig, policy: FilePolicy) -> None:
        super().__init__(directories, config, policy)
        self.workspace_path = config.user_directory or WORKSPACE_PATH
        self.home_path = HOME_PATH
        self.temp_path = "/tmp"
        self._login_gate = LoginGate(directories.root)

    @override
    def wrap_executor(self, argv: Sequence[str], access: AgentAccess, mounts: Mapping[str, str]) -> list[str]:
        directories = self._directories
        self._login_paths += [*access.readable_paths, *access.writable_paths]
        rules = self._rules.copy()
        sources_by_mount_point = {rules.follow_symlinks(target): source for target, source in mounts.items()}
        login_mounts = self._login_gate.add_login(self._build_login_rules(access), rules)
        plan = _MountPlan(empty_file_path=os.path.join(directories.root, "empty"))
        plan.add_bind(directories.temp, os.path.realpath(self.temp_path), PathAccess.READ_WRITE)
        plan.add_rules(rules)
        plan.add_bind(directories.home, HOME_PATH, PathAccess.READ_WRITE)
        if self.workspace_path == WORKSPACE_PATH:
            plan.add_bind(directories.workspace, WORKSPACE_PATH, PathAccess.READ_WRITE)
        plan.add_bind(self._login_gate.directory, GATE_PATH, PathAccess.READ_ONLY)
        for source, target, login_access in login_mounts:
            plan.add_bind(source, target, login_access)
        for mount_point, source in sources_by_mount_point.items():
            plan.add_bind(source, mount_point, PathAccess.READ_ONLY)
        options = [*_ISOLATION_OPTIONS, *plan.build_options(), "--chdir", self.workspace_path]
        return [find_sandbox_program(), *options, "--", *argv]

    @override
    def hide_login(self) -> None:
        self._login_gate.close()

    @override
    @contextmanager
    def expose_login(self) -> Iterator[None]:
        self._login_gate.open()
        try:
            with super().expose_login():
                yield
        finally:
            self.hide_login()


class _MountPlan:
    """The options that create each path in the sandbox. `empty_file_path` is mounted over each hidden file."""

    def __init__(self, empty_file_path: str) -> None:
        self._empty_file_path = empty_file_path
        with open(empty_file_path, "wb"):
            pass
        self._options_by_path = {"/dev": ["--dev"], "/proc": ["--proc"], "/var/tmp": ["--tmpfs"]}
        self._hidden_directories = ["/"]

    def add_bind(self, source: str, target: str, access: PathAccess) -> None:
        """Mount the host path `source` at `target` with `access`, in place of any earlier entry for `target`."""
        self._options_by_path[target] = [_BIND_OPTIONS[access], source]

    def add_rules(self, rules: PathRules) -> None:
        """Add the mounts and symlinks that enforce `rules`."""
        for path, access in rules.list_effective_rules():
            if not os.path.exists(path):
                continue
            if access is not PathAccess.HIDDEN:
                # Another process may delete the path before bubblewrap mounts it.
                self._options_by_path[path] = [f"{_BIND_OPTIONS[access]}-try", path]
            elif not os.path.isdir(path):
                self.add_bind(self._empty_file_path, path, PathAccess.READ_ONLY)
            elif path not in self._options_by_path:
                self._options_by_path[path] = ["--tmpfs"]
                self._hidden_directories.append(path)
        for path, target in rules.symlinks.items():
            if not rules.is_exposed(path):
                self._options_by_path[path] = ["--symlink", target]

    def build_options(self) -> list[str]:
        """Return the options for bubblewrap, with each path after its ancestors."""
        options = []
        for path, path_options in sorted(self._options_by_path.items()):
            options += [*path_options, path]
        for directory in self._hidden_directories:
            options += ["--remount-ro", directory]
        return options
