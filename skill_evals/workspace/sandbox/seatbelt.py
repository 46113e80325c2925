"""The sandbox on macOS: each command of a trial runs under sandbox-exec."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import override

from skill_evals.text.paths import iter_ancestors
from skill_evals.workspace.sandbox.confined_sandbox import ConfinedSandbox
from skill_evals.workspace.sandbox.file_policy import FilePolicy
from skill_evals.workspace.sandbox.path_rules import PathAccess, PathRules
from skill_evals.workspace.sandbox.program import find_sandbox_program
from skill_evals.workspace.specs import AgentAccess, TrialDirectories, WorkspaceConfig

# A rule for a specific operation takes precedence over a rule for a wildcard, wherever it stands. So each `allow` names
# exactly the operations of the `deny` that it overrides. Among those, the last matching rule applies.
_READ_OPERATIONS = "file-read-data file-read-xattr process-exec"
_WRITE_OPERATIONS = "file-write* file-link"
_BASE_PROFILE = f"""\
(version 1)
(allow default)
(deny {_READ_OPERATIONS})
(deny {_WRITE_OPERATIONS})
(allow {_READ_OPERATIONS} {_WRITE_OPERATIONS} (regex #"^/dev/(null|zero|u?random|tty.*|ptmx|std(in|out|err)|fd/.*)$"))
(allow {_READ_OPERATIONS} {_WRITE_OPERATIONS} (literal "/dev/dtracehelper"))
(allow {_READ_OPERATIONS} (literal "/dev") (literal "/dev/fd") (literal "/dev/autofs_nowait"))
(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
(deny appleevent-send)
(deny lsopen)
(deny job-creation)
(deny signal)
(allow signal (target same-sandbox))"""
_USER_KEYCHAIN_DIRECTORY = "~/Library/Keychains"
_SYSTEM_KEYCHAIN_DIRECTORY = "/Library/Keychains"


class SeatbeltSandbox(ConfinedSandbox):
    """Confines each command separately. Paths are those of the host, and the network stays open."""

    def __init__(self, directories: TrialDirectories, config: WorkspaceConfig, policy: FilePolicy) -> None:
        super().__init__(directories, config, policy)
        self._rules.allow_path([directories.workspace, directories.home, directories.temp], PathAccess.READ_WRITE)
        self._rules.allow_path([_SYSTEM_KEYCHAIN_DIRECTORY])
        self._keychain_directory = os.path.expanduser(_USER_KEYCHAIN_DIRECTORY)
        # The Security framework finds the login keychain through HOME.
        self._login_paths.append(self._keychain_directory)

    @override
    def wrap_executor(self, argv: Sequence[str], access: AgentAccess, mounts: Mapping[str, str]) -> list[str]:
        self._login_paths += [*access.readable_paths, *access.writable_paths]
        # Nothing can be mounted. Hiding the paths at least prevents a faked program from running.
        self._rules.hide(mounts)
        return list(argv)

    @override
    def wrap_command(self, argv: Sequence[str], access: AgentAccess | None) -> list[str]:
        return [find_sandbox_program(), "-p", self.build_profile(access), *argv]

    def build_profile(self, access: AgentAccess | None) -> str:
        """Return the profile for a command with `access`, which is None for a setup command or a check."""
        rules = self._rules.copy()
        if access:
            rules.access_by_path |= self._build_login_rules(access).access_by_path
            rules.allow_path([self._keychain_directory], PathAccess.READ_WRITE)
        # The dynamic linker reads the root directory, and some runtimes open each ancestor of the working directory.
        ancestors = iter_ancestors(os.path.realpath(self.workspace_path))
        lines = [f"(allow {_READ_OPERATIONS} (literal {_quote_string(path)}))" for path in ancestors]
        return "\n".join([_BASE_PROFILE, *lines, *_format_rules(rules)])


def _format_rules(rules: PathRules) -> list[str]:
    """Return the lines of a profile that enforce `rules`, each after those of its ancestors."""
    lines = []
    for path, access in rules.list_effective_rules():
        path_filter = f"(subpath {_quote_string(path)})"
        read_action = "deny" if access is PathAccess.HIDDEN else "allow"
        write_action = "allow" if access is PathAccess.READ_WRITE else "deny"
        lines.append(f"({read_action} {_READ_OPERATIONS} {path_filter})")
        lines.append(f"({write_action} {_WRITE_OPERATIONS} {path_filter})")
        lines.append(f"({write_action} network-outbound (remote unix-socket {path_filter}))")
    return lines


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
