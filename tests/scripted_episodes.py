"""Helpers that run an episode in a real workspace, with a shell script as the agent of each turn."""

import os
import tempfile

import pytest

from skill_evals.errors import UsageError
from skill_evals.model.episodes import RESTRICTED_PERMISSIONS, Capture, Episode, EpisodePermissions, Scenario
from skill_evals.workspace.sandbox.self_test import require_sandbox
from skill_evals.workspace.specs import AgentAccess, AgentProcessSpec, WorkspaceConfig
from skill_evals.workspace.workspace import open_workspace

SANDBOXED_PERMISSIONS = EpisodePermissions(allow_exec=True)
UNSANDBOXED_PERMISSIONS = EpisodePermissions(allow_exec=True, sandbox=False)


def _get_sandbox_unavailable_reason():
    try:
        require_sandbox(SANDBOXED_PERMISSIONS)
    except UsageError as error:
        return str(error)
    return ""


SANDBOX_UNAVAILABLE_REASON = _get_sandbox_unavailable_reason()
needs_sandbox = pytest.mark.skipif(bool(SANDBOX_UNAVAILABLE_REASON), reason=SANDBOX_UNAVAILABLE_REASON)
needs_bubblewrap = pytest.mark.skipif(
    bool(SANDBOX_UNAVAILABLE_REASON) or not os.path.isdir("/proc"), reason="needs bubblewrap"
)
with_and_without_sandbox = pytest.mark.parametrize(
    "permissions",
    [
        pytest.param(SANDBOXED_PERMISSIONS, marks=needs_sandbox, id="sandbox"),
        pytest.param(UNSANDBOXED_PERMISSIONS, id="none"),
    ],
)


def make_episode(files=None, watched_programs=(), end_commands=(), **scenario_fields):
    """Return an episode whose input files are `files`, which maps each path to its text."""
    input_files = {path: text.encode() for path, text in (files or {}).items()}
    return Episode(
        "Go.",
        files=input_files,
        scenario=Scenario(**scenario_fields),
        watched_programs=watched_programs,
        end_commands=end_commands,
    )


def make_workspace_config(permissions=RESTRICTED_PERMISSIONS, **config_fields):
    """Return a config with `permissions` for workspaces in the system's temporary directory."""
    return WorkspaceConfig(os.path.realpath(tempfile.gettempdir()), "test", permissions, **config_fields)


def make_shell_program(script, **spec_fields):
    """Return the spec of an agent that runs `script`, with stderr redirected to stdout."""
    return make_program(["/bin/sh", "-c", f"exec 2>&1; {script}"], **spec_fields)


def make_program(argv, env=os.environ, **spec_fields):
    """Return the spec of an agent that runs `argv` with `env` and no input."""
    return AgentProcessSpec(argv, env, stdin=b"", timeout_seconds=60, **spec_fields)


def run_scripted_episode(
    episode, *turns, permissions=RESTRICTED_PERMISSIONS, installed_files=None, access=None, **config_fields
):
    """Run `episode`, and return a capture whose text is the output of all `turns`.

    A turn is a shell script or an `AgentProcessSpec`.
    """
    config = make_workspace_config(permissions, **config_fields)
    output = ""
    with open_workspace(episode, installed_files or {}, config) as workspace:
        workspace.set_up(access or AgentAccess())
        for turn_number, turn in enumerate(turns, 1):
            agent_spec = make_shell_program(turn) if isinstance(turn, str) else turn
            result = workspace.run_agent(agent_spec)
            assert result.stop_reason is None
            assert result.stderr == ""
            output += result.stdout
            workspace.end_turn(turn_number)
        return workspace.finalize_capture(Capture(output))


def get_command_lines(capture):
    """Return the recorded commands of `capture`, each as one string."""
    return [" ".join(run.argv) for run in capture.commands]
