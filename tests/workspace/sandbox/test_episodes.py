"""Complete episodes in the sandbox."""

import os
import signal
import sys

import pytest
from repo import posix_only
from scripted_episodes import (
    SANDBOXED_PERMISSIONS,
    make_episode,
    make_shell_program,
    make_workspace_config,
    needs_bubblewrap,
    needs_sandbox,
    run_scripted_episode,
)

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import EndCommand
from skill_evals.processes.process import ProcessStopReason
from skill_evals.workspace.specs import AgentAccess
from skill_evals.workspace.workspace import open_workspace

pytestmark = posix_only


@pytest.fixture
def _sigint_handler():
    """Handle SIGINT, as the command line does. A background job inherits an ignored SIGINT, which sh cannot trap."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@needs_sandbox
def test_sandbox_grants_login_to_agent_but_not_to_setup_or_checks(sandbox_host):
    token_path = sandbox_host.write_files("home/.codex/auth.json")
    script = f"cat {token_path} ~/.codex/auth.json 2> /dev/null || true"
    episode = make_episode(setup=(f"({script}) > setup-output",), end_commands=(EndCommand(script),))
    with open_workspace(episode, {}, make_workspace_config(SANDBOXED_PERMISSIONS)) as workspace:
        workspace.set_up(AgentAccess(writable_paths=[str(token_path)]))
        result = workspace.run_agent(make_shell_program(f"{script}; cat setup-output"))
        capture = workspace.finalize_capture(Capture(result.stdout))
    assert capture.text == "content\n" * 2
    assert capture.end_command_results[0].output == ""


@needs_bubblewrap
def test_sandbox_runs_pytest_in_check_when_skill_eval_is_installed():
    command = EndCommand(f"{sys.executable} -m pytest -q")
    episode = make_episode({"test_example.py": "def test_example(): pass\n"}, end_commands=(command,))
    capture = run_scripted_episode(episode, "true", permissions=SANDBOXED_PERMISSIONS)
    assert "1 passed" in capture.end_command_results[0].output


@needs_sandbox
def test_sandbox_hides_other_trials_and_kept_workspaces(repo):
    repo.write_file("kept/earlier/answer", "SECRET")
    kept_workspaces_directory = str(repo.root / "kept")
    with open_workspace(make_episode({"answer": "SECRET"}), {}, make_workspace_config()) as other_workspace:
        capture = run_scripted_episode(
            make_episode(),
            f"grep -rs SECRET {other_workspace.directory} {kept_workspaces_directory}",
            permissions=SANDBOXED_PERMISSIONS,
            kept_workspaces_directory=kept_workspaces_directory,
        )
    assert capture.text == ""


@needs_bubblewrap
def test_sandbox_drops_capabilities_and_keeps_private_tmp_across_turns():
    first_turn = "grep CapEff /proc/self/status; echo draft > /tmp/skill-eval-test-draft"
    second_turn = "cat /tmp/skill-eval-test-draft"
    capture = run_scripted_episode(make_episode(), first_turn, second_turn, permissions=SANDBOXED_PERMISSIONS)
    assert capture.text.split() == ["CapEff:", "0" * 16, "draft"]
    assert not os.path.exists("/tmp/skill-eval-test-draft")


@needs_sandbox
def test_sandbox_delivers_output_that_descendant_writes_after_exit():
    script = "(sleep 0.2; echo late) & echo early"
    capture = run_scripted_episode(make_episode(), script, permissions=SANDBOXED_PERMISSIONS)
    assert capture.text == "early\nlate\n"


@needs_sandbox
@pytest.mark.usefixtures("_sigint_handler")
def test_sandbox_delivers_output_that_agent_writes_after_sigint():
    script = "trap 'echo cost; exit' INT; echo seen; while :; do sleep 0.05; done"
    with open_workspace(make_episode(), {}, make_workspace_config(SANDBOXED_PERMISSIONS)) as workspace:
        workspace.set_up(AgentAccess())
        result = workspace.run_agent(make_shell_program(script, should_stop=bool, stop_with_sigint=True))
    assert result.stdout == "seen\ncost\n"
    assert result.stop_reason is ProcessStopReason.STOP_CONDITION
