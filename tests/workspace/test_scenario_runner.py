"""The setup commands, and the end commands that check the final state of the workspace."""

import sys

import pytest
from msgspec.structs import replace
from repo import posix_only
from scripted_episodes import (
    UNSANDBOXED_PERMISSIONS,
    make_episode,
    make_shell_program,
    make_workspace_config,
    run_scripted_episode,
    with_and_without_sandbox,
)

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import EndCommand
from skill_evals.processes import process
from skill_evals.workspace.files import WorkspaceSetupError
from skill_evals.workspace.scenario_runner import MAX_END_COMMAND_OUTPUT_CHARACTERS
from skill_evals.workspace.specs import AgentAccess
from skill_evals.workspace.workspace import open_workspace

pytestmark = posix_only


@with_and_without_sandbox
def test_setup_agent_and_end_commands_share_workspace_and_env(permissions):
    end_command = EndCommand("echo $STAGE >> log; cat log; echo oops >&2; exit 3")
    episode = make_episode(setup=("echo $STAGE > log",), env={"STAGE": "a b"}, end_commands=(end_command,))
    capture = run_scripted_episode(episode, "echo $STAGE >> log", permissions=permissions)
    (result,) = capture.end_command_results
    assert result.exit_code == 3
    assert result.output == "a b\n" * 3 + "oops\n"
    assert capture.changes[-1].text == "a b\n" * 2


@pytest.mark.parametrize(
    ("script", "timeout_seconds", "expected_message"),
    [("echo broken >&2; exit 4", 60, "exited with status 4: broken"), ("sleep 99", 0.2, "timed out")],
)
def test_setup_error_states_cause(script, timeout_seconds, expected_message):
    episode = make_episode(setup=(script,))
    with pytest.raises(WorkspaceSetupError, match=expected_message):
        run_scripted_episode(episode, permissions=UNSANDBOXED_PERMISSIONS, timeout_seconds=timeout_seconds)


@pytest.mark.parametrize(
    "script_template",
    [
        "ln -s {outside} tests",
        "mkdir tests; ln -s {outside}/t tests/t",
        "mkdir tests; ln {outside}/t tests/t",
        "mkdir tests; mkfifo tests/t",
        "mkdir -p tests/t/u; chmod -R a-w .",
        "touch tests",
    ],
)
def test_end_command_files_replace_conflicting_entries_of_agent(tmp_path, script_template):
    outside_file = tmp_path / "t"
    outside_file.write_text("the user's")
    episode = make_episode(end_commands=(EndCommand("cat tests/t", {"tests/t": "the check's"}),))
    script = script_template.format(outside=tmp_path)
    capture = run_scripted_episode(episode, script, permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.end_command_results[0].output == "the check's"
    assert outside_file.read_text() == "the user's"


def test_end_command_output_is_truncated_when_too_long():
    episode = make_episode(end_commands=(EndCommand("seq 200000"),))
    (result,) = run_scripted_episode(episode, permissions=UNSANDBOXED_PERMISSIONS).end_command_results
    assert result.is_truncated is True
    assert len(result.output) == MAX_END_COMMAND_OUTPUT_CHARACTERS
    assert result.output.endswith("00000\n")


@with_and_without_sandbox
def test_end_command_output_is_truncated_when_descendant_keeps_writing(monkeypatch, permissions):
    monkeypatch.setattr(process, "DRAIN_TIMEOUT_SECONDS", 0.1)
    end_command = EndCommand("while :; do echo tick; sleep 0.01; done & exit 3")
    episode = make_episode(end_commands=(end_command,))
    (result,) = run_scripted_episode(episode, permissions=permissions).end_command_results
    assert result.is_truncated is True
    assert result.exit_code == 3


def test_end_command_has_no_exit_code_when_it_times_out():
    episode = replace(make_episode(end_commands=(EndCommand("sleep 99"),)), timeout=0.2)
    capture = run_scripted_episode(episode, permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.end_command_results[0].exit_code is None


@pytest.mark.parametrize("is_suspected_error", [False, True])
def test_end_commands_run_after_error_only_when_error_is_suspected(is_suspected_error):
    episode = make_episode(end_commands=(EndCommand("true"),))
    with open_workspace(episode, {}, make_workspace_config(UNSANDBOXED_PERMISSIONS)) as workspace:
        workspace.set_up(AgentAccess())
        workspace.run_agent(make_shell_program("touch made"))
        capture = workspace.finalize_capture(Capture(error="it failed", is_suspected_error=is_suspected_error))
    assert bool(capture.end_command_results) == is_suspected_error
    assert (capture.changes is not None) == is_suspected_error


@with_and_without_sandbox
def test_end_command_does_not_see_files_of_other_end_command(permissions):
    first_command = EndCommand("cat kept new/t was-file/t", {"kept": "1", "new/t": "2", "was-file/t": "3"})
    second_command = EndCommand("cat kept was-file; ls")
    episode = make_episode({"kept": "a", "was-file": "b"}, end_commands=(first_command, second_command))
    results = run_scripted_episode(episode, "true", permissions=permissions).end_command_results
    assert [result.output for result in results] == ["123", "abkept\nwas-file\n"]


def test_python_runs_no_stale_bytecode_when_source_is_edited_within_one_second():
    print_command = f"{sys.executable} -ES -c 'import calc; print(calc.x)'"
    episode = make_episode({"calc.py": "x=1\n"}, end_commands=(EndCommand(print_command),))
    edit_with_same_mtime = "cp -p calc.py old; echo x=3 > calc.py; touch -r old calc.py"
    script = f"{print_command}; echo x=2 > calc.py; {print_command}; {edit_with_same_mtime}"
    capture = run_scripted_episode(episode, script, permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text == "1\n2\n"
    assert capture.end_command_results[0].output == "3\n"


def test_non_executable_script_runs_only_when_case_provides_it():
    end_commands = (EndCommand("./test.sh made", {"test.sh": "cat $1"}), EndCommand("./agents.sh"))
    episode = make_episode({"make.sh": "printf $1 > made"}, setup=("./make.sh data",), end_commands=end_commands)
    capture = run_scripted_episode(episode, "echo true > agents.sh", permissions=UNSANDBOXED_PERMISSIONS)
    case_script_result, agent_script_result = capture.end_command_results
    assert case_script_result.output == "data"
    assert agent_script_result.exit_code == 126
