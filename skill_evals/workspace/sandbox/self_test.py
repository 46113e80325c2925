"""The self-test of --allow-exec, which runs before the first agent call."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from skill_evals.errors import UsageError
from skill_evals.model.episodes import EpisodePermissions
from skill_evals.workspace.specs import AgentAccess, TrialDirectories, WorkspaceConfig
lazy from skill_evals.workspace.sandbox.file_policy import FilePolicy, build_system_rules
lazy from skill_evals.workspace.sandbox.interface import TrialSandbox
lazy from skill_evals.workspace.sandbox.program import NO_SANDBOX_HINT, describe_start_remedy, find_sandbox_program
lazy from skill_evals.workspace.sandbox.trial_sandbox import create_confined_sandbox

_TIMEOUT_SECONDS = 60
# The arguments are the fake, a file that no rule exposes, and a hidden file in an exposed directory.
_PROBE_SCRIPT = """\
echo started
echo content > probe
"$1"
for path in "$2" "$3"; do read line < "$path" && echo "$line"; done 2> /dev/null
"""
_FAKE_OUTPUT = "executed"
_HIDDEN_CONTENT = "leaked"


def require_sandbox(permissions: EpisodePermissions, base_directory: str | None = None) -> None:
    """Raise UsageError, with the remedy, if trials with `permissions` cannot run in `base_directory`.

    `base_directory` defaults to the system's temporary directory.
    """
    if permissions.is_sandboxed:
        find_sandbox_program()
    if permissions.allow_exec and os.name == "posix":
        run_self_test(os.path.realpath(base_directory or tempfile.gettempdir()), permissions.is_sandboxed)


@cache
def run_self_test(base_directory: str, is_sandboxed: bool) -> None:
    """Verify that a trial in `base_directory` can write its workspace and execute a fake. Raise UsageError if not.

    If `is_sandboxed`, also verify that it cannot read a hidden file.
    """
    try:
        with tempfile.TemporaryDirectory(dir=base_directory) as root:
            directories = TrialDirectories(os.path.join(root, "workspace"), root)
            result = _run_probe(directories, is_sandboxed)
            has_written = os.path.exists(os.path.join(directories.workspace, "probe"))
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(
            f"the self-test of --allow-exec failed in {base_directory} ({error}). Set TMPDIR to another directory"
        ) from None
    output_lines = result.stdout.splitlines()
    reason = result.stderr.strip() or f"exit status {result.returncode}"
    if is_sandboxed and "started" not in output_lines:
        raise UsageError(
            f"--allow-exec needs a sandbox, which cannot start ({reason}). {describe_start_remedy()}\n{NO_SANDBOX_HINT}"
        )
    if not has_written:
        raise UsageError(
            f"--allow-exec cannot write a workspace in {base_directory} ({reason}). Set TMPDIR to another directory"
        )
    if _FAKE_OUTPUT not in output_lines:
        raise UsageError(
            f"--allow-exec cannot execute a fake program in {base_directory} ({reason}). "
            "Set TMPDIR to a directory on a file system that is not mounted with noexec"
        )
    if is_sandboxed and _HIDDEN_CONTENT in output_lines:
        raise UsageError(
            f"--allow-exec needs a sandbox, and {find_sandbox_program()} let a program read a hidden file. "
            f"Run skill-eval in a Linux virtual machine with bubblewrap. {NO_SANDBOX_HINT}"
        )


def _run_probe(directories: TrialDirectories, is_sandboxed: bool) -> subprocess.CompletedProcess[str]:
    """Create `directories` and the files for the probe script, and run the script as a trial's program."""
    directories.create_subdirectories()
    os.mkdir(directories.workspace)
    fake_path = Path(directories.support, "fake")
    fake_path.write_text(f"#!/bin/sh\necho {_FAKE_OUTPUT}\n", encoding="utf-8")
    fake_path.chmod(0o700)
    unlisted_path = os.path.join(directories.root, "unlisted")
    excluded_path = os.path.join(directories.support, "excluded")
    for path in (unlisted_path, excluded_path):
        Path(path).write_text(f"{_HIDDEN_CONTENT}\n", encoding="utf-8")
    argv = ["/bin/sh", "-c", _PROBE_SCRIPT, "sh", str(fake_path), unlisted_path, excluded_path]
    if is_sandboxed:
        sandbox = _create_probe_sandbox(directories, excluded_path)
        argv = sandbox.wrap_executor(sandbox.wrap_command(argv, None), AgentAccess(), {})
    return subprocess.run(
        argv,
        cwd=directories.workspace,
        env={},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
    )


def _create_probe_sandbox(directories: TrialDirectories, excluded_path: str) -> TrialSandbox:
    """Return a sandbox for `directories` that exposes only the system directories, and hides `excluded_path`."""
    rules = build_system_rules()
    rules.hide([excluded_path])
    config = WorkspaceConfig(os.path.dirname(directories.root), "self-test", EpisodePermissions(allow_exec=True))
    return create_confined_sandbox(directories, config, FilePolicy(rules))
