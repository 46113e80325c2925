"""Translation of the paths that a trial's programs see."""

import os
import posixpath
from contextlib import suppress

from skill_evals.model import limits
from skill_evals.text.paths import is_within
from skill_evals.workspace.sandbox.interface import TrialSandbox
from skill_evals.workspace.specs import TrialDirectories


class TrialPaths:
    """Maps the absolute paths in `sandbox` to the workspace, and to the host's `directories`."""

    def __init__(self, directories: TrialDirectories, sandbox: TrialSandbox) -> None:
        self.workspace_path = sandbox.workspace_path
        self._sandbox = sandbox
        self._host_directories = {self.workspace_path: directories.workspace, sandbox.temp_path: directories.temp}

    def is_in_workspace(self, path: str) -> bool:
        """Return whether the absolute `path` is the workspace or lies below it."""
        return is_within(path, self.workspace_path)

    def is_in_trial(self, path: str) -> bool:
        """Return whether the absolute `path` is in the workspace or in the trial's temporary directory."""
        return any(is_within(path, directory) for directory in self._host_directories)

    def make_relative(self, path: str) -> str:
        """Return the absolute `path` relative to the workspace, or unchanged if it is outside."""
        if not self.is_in_workspace(path):
            return path
        return path.removeprefix(self.workspace_path).removeprefix("/")

    def read_script(self, path: str) -> str | None:
        """Return the current text of the file at the absolute `path`, or None if it is missing or too large."""
        host_path = self._find_host_file(path)
        if host_path is None:
            return None
        with suppress(OSError), open(host_path, "rb") as file:
            content = file.read(limits.MAX_CAPTURED_FILE_BYTES + 1)
            if len(content) <= limits.MAX_CAPTURED_FILE_BYTES:
                return content.decode(errors="replace")
        return None

    def _find_host_file(self, path: str) -> str | None:
        """Return the host path of the regular file `path`. A symlink cannot lead to a file that the sandbox hides."""
        for directory, host_directory in self._host_directories.items():
            if is_within(path, directory):
                host_path = os.path.realpath(os.path.join(host_directory, posixpath.relpath(path, directory)))
                if is_within(host_path, os.path.realpath(host_directory)) and os.path.isfile(host_path):
                    return host_path
        host_path = os.path.realpath(path)
        is_virtual = host_path.startswith(("/dev/", "/proc/", "/sys/"))
        if os.path.isfile(host_path) and not is_virtual and self._sandbox.is_visible(host_path):
            return host_path
        return None
