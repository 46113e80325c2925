"""Installation of the files that connect a trial's fake programs, stubs and MCP servers to its recorder.

A launcher is a shell script that starts the shim. A fake's launcher is first on PATH. A stub's is last, so that any
real program takes precedence.
"""

import json
import marshal
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from skill_evals.model.episodes import Episode
from skill_evals.workspace.fakes import programs
from skill_evals.workspace.fakes.recorder import SCRIPT_MARKER_VARIABLE, FakeCallRecorder
from skill_evals.workspace.fakes.rules import RuleSelector
from skill_evals.workspace.files import WorkspaceSetupError, write_files
from skill_evals.workspace.sandbox.interface import TrialSandbox
from skill_evals.workspace.specs import TrialDirectories
lazy from skill_evals.workspace.fakes.server import serve_recorder

_MCP_CONFIG_VARIABLE = "SKILL_EVAL_MCP_CONFIG"
_LAUNCHER_SHELL = "/bin/sh"


class FakeInstaller:
    """Writes the shim, its settings and the launchers for `episode` to the support directory, on construction.

    The shims can reach `recorder` until `exit_stack` is closed. Nothing is written if the episode needs no shim.
    """

    def __init__(
        self,
        episode: Episode,
        directories: TrialDirectories,
        selector: RuleSelector,
        exit_stack: ExitStack,
        sandbox: TrialSandbox,
    ) -> None:
        _validate_programs(episode)
        self.episode = episode
        self.recorder = FakeCallRecorder(episode.scenario, selector)
        self._support_directory = os.path.realpath(directories.support)
        self._fake_directory = os.path.join(self._support_directory, "bin")
        self._stub_directory = os.path.join(self._support_directory, "stubs")
        self._watched_names = programs.list_stubbable_programs(episode)
        self.program_names = [*self._watched_names, *episode.scenario.commands]
        """The programs that have a launcher on PATH."""
        self.relocation_root = os.path.join(self._support_directory, "originals")
        """A program that a launcher is mounted over can still be run at its original path under this directory."""
        self.shim_argv = (os.path.realpath(sys.executable), "-IS", os.path.join(self._support_directory, "shim.py"))
        self.mcp_servers = {name: [*self.shim_argv, "mcp", name] for name in episode.scenario.mcp}
        self.mounts: dict[str, str] = {}
        """The host file to mount at each path in the sandbox."""
        self._relocated_paths: dict[str, str] = {}
        if not self.program_names and not self.mcp_servers:
            return
        server = serve_recorder(self.recorder, self._support_directory, self.shim_argv)
        self._address, self._token = exit_stack.enter_context(server)
        files = {
            "shim.py": Path(__file__).with_name("shim.py").read_bytes(),
            "mcp.json": _encode_mcp_config(self.mcp_servers),
            "bash_env": self._build_bash_env(),
        }
        write_files(self._support_directory, files)
        self._write_launchers(self._fake_directory, list(self.episode.scenario.commands))
        if sandbox.has_closed_network:  # Only bubblewrap can mount files.
            self._mount_launchers(sandbox)
        self._write_settings(is_traced=False)

    def watch_programs(self, *, is_traced: bool) -> None:
        """Install a stub for each program that a check names if `is_traced`, and otherwise a passthrough fake."""
        if self.program_names:
            self._write_launchers(self._stub_directory if is_traced else self._fake_directory, self._watched_names)
            self._write_settings(is_traced=is_traced)

    def build_env_overrides(self, search_path: str, *, is_agent_turn: bool) -> dict[str, str]:
        """Return the variables that activate the fakes in an environment whose PATH is `search_path`.

        `is_agent_turn` is False for the setup and the checks.
        """
        variables = {}
        if self.mcp_servers:
            variables[_MCP_CONFIG_VARIABLE] = os.path.join(self._support_directory, "mcp.json")
        if self.program_names:
            variables["PATH"] = os.pathsep.join([self._fake_directory, search_path, self._stub_directory])
            variables["BASH_ENV"] = os.path.join(self._support_directory, "bash_env")
            if not is_agent_turn:
                variables[SCRIPT_MARKER_VARIABLE] = "1"
        return variables

    def _build_bash_env(self) -> bytes:
        """Return the script that bash runs after its login profile, which may have removed the launchers from PATH."""
        search_path = f'{shlex.quote(self._fake_directory)}:"$PATH":{shlex.quote(self._stub_directory)}'
        script = f"if shopt -q login_shell; then PATH={search_path}; fi\n"
        if "BASH_ENV" in self.episode.scenario.env:
            script += f". {shlex.quote(self.episode.scenario.env['BASH_ENV'])}\n"
        return os.fsencode(script)

    def _write_launchers(self, directory: str, names: Sequence[str]) -> None:
        launcher = os.fsencode(f'#!{_LAUNCHER_SHELL}\nexec {shlex.join(self.shim_argv)} run "$0" "$@"\n')
        os.makedirs(directory, exist_ok=True)
        write_files(directory, dict.fromkeys(names, launcher))

    def _write_settings(self, *, is_traced: bool) -> None:
        fake_names = list(self.episode.scenario.commands)
        launcher_directories = [self._fake_directory, self._stub_directory]
        settings = (self._address, self._token, fake_names, launcher_directories, self._relocated_paths, is_traced)
        write_files(self._support_directory, {"settings": marshal.dumps(settings)})

    def _mount_launchers(self, sandbox: TrialSandbox) -> None:
        """Mount each fake's launcher over the real programs that `sandbox` exposes, to intercept runs by full path."""
        shim_dependencies = (self.shim_argv[0], os.path.realpath(_LAUNCHER_SHELL))
        for name, rules in self.episode.scenario.commands.items():
            has_passthrough = any(rule.passthrough for rule in rules)
            for path in programs.iter_program_paths(name):
                if path in shim_dependencies or not sandbox.is_visible(path):
                    continue
                self.mounts[path] = os.path.join(self._fake_directory, name)
                # A file with another name may implement other programs too, as rustup does.
                if has_passthrough or os.path.basename(path) != name:
                    self._relocated_paths[path] = self.relocation_root + path
                    self.mounts[self.relocation_root + path] = path
        programs.create_mount_points(self.relocation_root, self._relocated_paths, sandbox.is_visible)


def _validate_programs(episode: Episode) -> None:
    """Raise WorkspaceSetupError if a program of `episode` cannot be faked or watched."""
    names = [*episode.watched_programs, *episode.scenario.commands]
    if names and os.name != "posix":
        raise WorkspaceSetupError("fake programs and `ran` checks need Linux or macOS. On Windows, use WSL")
    for name in names:
        if "/" in name:
            raise WorkspaceSetupError(f"the name of a fake or watched program must not contain `/`, got {name!r}")
    for path, content in programs.iter_case_files(episode, episode.scenario.commands):
        if programs.is_script(path, content):
            raise WorkspaceSetupError(
                f"cannot fake {path}, because a script in the workspace is started by its path. "
                "Fake the programs that it runs, or replace its content in `files`"
            )


def _encode_mcp_config(argv_by_server: Mapping[str, Sequence[str]]) -> bytes:
    servers = {name: {"command": argv[0], "args": argv[1:]} for name, argv in argv_by_server.items()}
    return json.dumps({"mcpServers": servers}).encode()
