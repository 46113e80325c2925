"""Without the tracer, a capture lists a program as watched only if the CLI's log shows no way around its shim."""

import shutil

import pytest
from repo import posix_only
from scripted_episodes import (
    UNSANDBOXED_PERMISSIONS,
    get_command_lines,
    make_episode,
    make_shell_program,
    make_workspace_config,
    run_scripted_episode,
)

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ToolCall
from skill_evals.workspace.specs import AgentAccess
from skill_evals.workspace.workspace import open_workspace

pytestmark = posix_only


def run_shell_tool_call(command, watched_programs=("git",), has_all_tool_calls=True):
    """Run an agent that executes `command` and reports it as a tool call, as the supported CLIs do."""
    episode = make_episode({"run.sh": "#!/bin/sh\n"}, watched_programs=watched_programs, trace=False)
    steps = (ToolCall("Bash", "{}", "shell", command=command),)
    with open_workspace(episode, {}, make_workspace_config(UNSANDBOXED_PERMISSIONS)) as workspace:
        workspace.set_up(AgentAccess())
        workspace.run_agent(make_shell_program(command))
        return workspace.finalize_capture(Capture("Done.", steps=steps, has_all_tool_calls=has_all_tool_calls))


@pytest.mark.parametrize(
    "command_template",
    [
        "{git} version",
        "true && timeout 9 {git} version",
        "sh -c '{git} version'",
        "PATH=/usr/bin git version",
        "env -i git version",
        "./run.sh",
        "sh run.sh",
        ". ./run.sh",
        "cat run.sh | sh",
        "python3 -c pass",
    ],
)
def test_program_is_not_watched_when_call_may_bypass_launcher(command_template):
    capture = run_shell_tool_call(command_template.format(git=shutil.which("git")))
    assert capture.watched_programs == ()
    assert [gap.scope for gap in capture.command_gaps] == ["all"]


@pytest.mark.parametrize("command", ["git version 2>&1", "ls /usr/bin/git && sh -c 'git version'"])
def test_program_is_watched_when_no_call_bypasses_launcher(command):
    capture = run_shell_tool_call(command)
    assert not capture.is_traced
    assert capture.watched_programs == ("git",)
    assert capture.command_gaps == ()
    assert get_command_lines(capture) == ["git version"]


def test_runs_are_recorded_with_gap_when_log_is_incomplete():
    capture = run_shell_tool_call("git version", has_all_tool_calls=False)
    assert get_command_lines(capture) == ["git version"]
    assert capture.watched_programs == ()
    assert [gap.scope for gap in capture.command_gaps] == ["all"]


def test_program_is_not_watched_when_builtin_replaces_it():
    assert run_shell_tool_call("kill -0 $$", watched_programs=("kill",)).watched_programs == ()


def test_gap_names_workspace_script():
    capture = run_shell_tool_call("true", watched_programs=("git", "run.sh"))
    assert capture.watched_programs == ("git",)
    assert [gap.command_text for gap in capture.command_gaps] == ["run.sh"]


def test_gap_has_command_text_when_call_starts_background_job():
    command = "true && git version & wait"
    assert [gap.command_text for gap in run_shell_tool_call(command).command_gaps] == [command]


def test_run_belongs_to_starting_turn_when_background_job_runs_in_later_turn():
    episode = make_episode(watched_programs=("git",), trace=False, setup=("mkfifo started finished",))
    first_turn = "(read line < started; git version; echo > finished) > /dev/null 2>&1 &"
    second_turn = "echo > started; read line < finished; git --version"
    capture = run_scripted_episode(episode, first_turn, second_turn, permissions=UNSANDBOXED_PERMISSIONS)
    assert [(run.argv[1], run.turn) for run in capture.commands] == [("version", 1), ("--version", 2)]
