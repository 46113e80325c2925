"""Diagnosis of the sandbox, the tracer and the toolchains, with a shell in place of the agent."""

import shutil
import subprocess
import sys
from collections.abc import Iterator

from skill_evals.agents.command_agent import CommandAgent
from skill_evals.doctor.diagnosis import Diagnosis
from skill_evals.model.episodes import Capture, Episode, EpisodePermissions
from skill_evals.model.evidence import EndCommand, EndCommandResult
from skill_evals.text.formatting import format_single_line

_TIMEOUT_SECONDS = 60
_TRACED_PROGRAM = "uname"
_PROBE_COMMAND = f"sh -c '{_TRACED_PROGRAM}; echo finished'"
_TOOLCHAIN_COMMANDS = (
    *("git --version", "python3 --version", "uv --version", "node --version", "npm --version", "bun --version"),
    *("deno --version", "cargo --version", "go version", "ruby --version", "java -version", "dotnet --version"),
    *("php --version", "cc --version", "make --version"),
)


def check_sandbox(permissions: EpisodePermissions) -> Iterator[Diagnosis]:
    """Run one trial with `permissions` that calls no model, and yield a diagnosis of each part that it uses."""
    commands = [command for command in _TOOLCHAIN_COMMANDS if shutil.which(command.split()[0])]
    episode = Episode("", end_commands=tuple(map(EndCommand, commands)))
    agent = CommandAgent(_PROBE_COMMAND, "agent", timeout_seconds=_TIMEOUT_SECONDS, permissions=permissions)
    capture = agent.run_episode(episode)
    if capture.error:
        yield Diagnosis("sandbox", "failed", capture.error, "On a disposable machine, pass --no-sandbox")
        return
    yield Diagnosis("sandbox", "ok", _describe_sandbox(permissions))
    yield _check_tracer(capture)
    yield from map(_check_toolchain, capture.end_command_results)


def _describe_sandbox(permissions: EpisodePermissions) -> str:
    if not permissions.sandbox:
        return "disabled by --no-sandbox"
    if sys.platform == "linux":
        return "files and network are confined"
    return "files are confined, and the network is open"


def _check_tracer(capture: Capture) -> Diagnosis:
    if capture.is_traced and any(run.argv[0] == _TRACED_PROGRAM for run in capture.commands):
        return Diagnosis("tracer", "ok", "commands are recorded")
    consequence = "so a negated `ran` check may be MANUAL"
    if sys.platform != "linux":
        return Diagnosis("tracer", "warning", f"this system has none, {consequence}")
    remedy = "Allow ptrace: set kernel.yama.ptrace_scope to 0 or 1, and do not run under a debugger or a seccomp filter"
    return Diagnosis("tracer", "failed", f"commands are not recorded, {consequence}", remedy)


def _check_toolchain(result: EndCommandResult) -> Diagnosis:
    """Return the diagnosis of the toolchain whose version command had `result` in the sandbox."""
    argv = result.command.run.split()
    output = result.output.strip() or result.fault or "no output"
    if result.exit_code == 0:
        return Diagnosis(argv[0], "ok", output.splitlines()[0])
    if not _succeeds_on_host(argv):
        return Diagnosis(argv[0], "warning", f"fails outside the sandbox too: {format_single_line(output)}")
    remedy = "Pass --allow-read with the directory of its installation, and --pass-env for a variable that it needs"
    if result.blocked_connections:
        remedy = f"Pass --allow-host {result.blocked_connections[0].host}"
    return Diagnosis(argv[0], "failed", f"fails in the sandbox: {format_single_line(output)}", remedy)


def _succeeds_on_host(argv: list[str]) -> bool:
    try:
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
    except OSError, subprocess.SubprocessError:
        return False
    return True
