"""A host with a home directory and a project, and trials that run in a real sandbox on it."""

import os
import subprocess
import tempfile
from contextlib import ExitStack

import pytest

from skill_evals.model.episodes import EpisodePermissions
from skill_evals.processes.executor import open_executor
from skill_evals.processes.process import ProcessSpec
from skill_evals.processes.supervisor import get_supervisor
from skill_evals.workspace.sandbox.trial_sandbox import create_sandbox
from skill_evals.workspace.specs import AgentAccess, TrialDirectories, WorkspaceConfig


class SandboxedTrial:
    """A running sandbox for `config`, which lasts until `exit_stack` is closed."""

    def __init__(self, config, access, mounts, exit_stack):
        supervisor = get_supervisor(config.base_directory)
        workspace = config.user_directory or exit_stack.enter_context(supervisor.open_temp_directory())
        self.directories = TrialDirectories(workspace, exit_stack.enter_context(supervisor.open_temp_directory()))
        self.directories.create_subdirectories()
        self.sandbox = create_sandbox(self.directories, config)
        self._access = access
        executor = open_executor(supervisor, "test", lambda argv: self.sandbox.wrap_executor(argv, access, mounts))
        self._executor = exit_stack.enter_context(executor)
        self.sandbox.hide_login()

    def run_script(self, script, access=None):
        """Run the shell `script` with `access`, and return its stdout."""
        argv = self.sandbox.wrap_command(["/bin/sh", "-c", script], access)
        env = self.sandbox.build_environment(os.environ, access)
        return self._executor.run(ProcessSpec(argv, self.sandbox.workspace_path, env, 60)).stdout

    def run_turn(self, script):
        """Run the shell `script` as a turn of the agent, and return its stdout."""
        with self.sandbox.expose_login():
            return self.run_script(script, self._access)


class SandboxHost:
    """The directories `home` and `project` in `root`. Paths that are passed to its methods are relative to `root`."""

    def __init__(self, root, monkeypatch, exit_stack):
        self.root = root
        self.home = root / "home"
        self.project = root / "project"
        self.home.mkdir()
        self.project.mkdir()
        self._monkeypatch = monkeypatch
        self._exit_stack = exit_stack
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("PATH", "/usr/bin:/bin:/usr/local/bin")

    def write_files(self, *paths, content="content\n"):
        """Write `content` to each of `paths`, and return the absolute path of the last. A script is executable."""
        for relative_path in paths:
            path = self.root / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
            path.chmod(0o755 if content.startswith("#!") else 0o644)
        return path

    def prepend_search_directory(self, path):
        self._monkeypatch.setenv("PATH", str(self.root / path), prepend=os.pathsep)

    def create_repository(self, path="project"):
        subprocess.run(["git", "init", "--quiet", self.root / path], check=True)

    def build_config(self, agent_argv=(), user_directory=None, hidden_paths=(), readable_paths=(), **permission_fields):
        permissions = EpisodePermissions(
            **{"allow_exec": True, "project_root": str(self.project), **permission_fields},
            hidden_paths=tuple(str(self.root / path) for path in hidden_paths),
            readable_paths=tuple(str(self.root / path) for path in readable_paths),
        )
        base_directory = os.path.realpath(tempfile.gettempdir())
        argv = list(map(str, agent_argv))
        return WorkspaceConfig(base_directory, "test", permissions, user_directory=user_directory, agent_argv=argv)

    def start_trial(self, access=None, mounts=None, **config_fields):
        config = self.build_config(**config_fields)
        return SandboxedTrial(config, access or AgentAccess(), mounts or {}, self._exit_stack)

    def list_readable_files(self, **config_fields):
        """Return the relative paths of the regular files in `root` that a trial with `config_fields` can read."""
        files = [path for path in self.root.rglob("*") if path.is_file() and not path.is_symlink()]
        relative_paths = "\n".join(str(path.relative_to(self.root)) for path in files)
        script = f'echo \'{relative_paths}\' | while read -r p; do read -r line < "{self.root}/$p" && echo "$p"; done'
        return set(self.start_trial(**config_fields).run_script(script).splitlines())


@pytest.fixture
def sandbox_host(tmp_path, monkeypatch):
    with ExitStack() as exit_stack:
        yield SandboxHost(tmp_path.resolve(), monkeypatch, exit_stack)
