"""Recording with the tracer: attribution, scripts, signals, file reads, gaps and limits."""

import os
import sys

import pytest
from scripted_episodes import (
    SANDBOXED_PERMISSIONS,
    UNSANDBOXED_PERMISSIONS,
    get_command_lines,
    make_episode,
    make_program,
    needs_bubblewrap,
    run_scripted_episode,
    with_and_without_sandbox,
)

from skill_evals.model.evidence import CommandRun, EndCommand, FileRead
from skill_evals.workspace.recording import command_log

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs ptrace")

FILES = {"deploy.sh": "#!/bin/sh\n: deployed\n", "data": "a\n"}


def run_bash_agent(script, permissions=UNSANDBOXED_PERMISSIONS, **config_fields):
    agent_spec = make_program(["bash", "-c", f"exec 2>&1; {script}\ntrue"])
    return run_scripted_episode(make_episode(FILES), agent_spec, permissions=permissions, **config_fields)


def get_argv_of_kind(capture, kind):
    return [run.argv for run in capture.commands if run.kind == kind]


@with_and_without_sandbox
def test_trace_has_parent_directory_exit_code_and_turn(permissions):
    turns = ("mkdir sub", "cd sub; timeout 9 false; true")
    capture = run_scripted_episode(make_episode(), *turns, permissions=permissions)
    assert capture.is_traced
    assert capture.command_gaps == ()
    assert capture.commands == (
        CommandRun(("mkdir", "sub"), 0),
        CommandRun(("timeout", "9", "false"), 1, turn=2, working_directory="sub"),
        CommandRun(("false",), 1, turn=2, working_directory="sub", parent_index=1),
    )


def test_trace_has_executable_when_its_name_differs():
    capture = run_bash_agent("(exec -a harmless rm data)")
    assert capture.commands[0].argv == ("harmless", "data")
    assert os.path.basename(capture.commands[0].executable) == "rm"


@needs_bubblewrap
def test_trace_omits_setup_services_and_checks():
    service = "(while [ ! -e request ]; do sleep 0.01; done; cat data; touch response) >/dev/null 2>&1 &"
    episode = make_episode(FILES, setup=(service,), end_commands=(EndCommand("cat deploy.sh"),))
    script = "touch request; while [ ! -e response ]; do :; done"
    capture = run_scripted_episode(episode, script, permissions=SANDBOXED_PERMISSIONS)
    assert get_command_lines(capture) == ["touch request"]
    assert capture.file_reads == ()


@needs_bubblewrap
def test_trace_includes_background_command_that_runs_during_checks():
    episode = make_episode(end_commands=(EndCommand("touch request; while [ ! -e response ]; do :; done"),))
    script = "(while [ ! -e request ]; do :; done; mkdir response) >/dev/null 2>&1 &"
    capture = run_scripted_episode(episode, script, permissions=SANDBOXED_PERMISSIONS)
    assert get_command_lines(capture) == ["mkdir response"]


@pytest.mark.parametrize(
    "tool_call", ["TOOL_SHELL=1 sh -c 'env -i cat data; true'", "sh -c 'export TOOL_SHELL=1; env -i cat data; true'"]
)
def test_trace_omits_housekeeping_and_marks_tool_shell(tool_call):
    capture = run_bash_agent(f"cat deploy.sh; read line < deploy.sh; {tool_call}", tool_shell_variable="TOOL_SHELL")
    assert [(run.argv[0], run.kind) for run in capture.commands] == [
        ("sh", "tool shell"),
        ("env", "process"),
        ("cat", "process"),
    ]
    assert capture.file_reads == (FileRead("data"),)


@pytest.mark.parametrize("wrapper", [[], ["timeout", "60"], ["env", "A=1", "nice", "sh"]])
def test_trace_omits_wrappers_and_interpreters_of_agent(wrapper, tmp_path):
    agent_path = tmp_path / "agent"
    agent_path.write_text("#!/usr/bin/env sh\nmkdir $1\n")
    agent_path.chmod(0o755)
    agent_spec = make_program([*wrapper, str(agent_path), "out"])
    capture = run_scripted_episode(make_episode(), agent_spec, permissions=UNSANDBOXED_PERMISSIONS)
    assert get_command_lines(capture) == ["mkdir out"]


def test_trace_omits_commands_of_version_manager_that_starts_agent(tmp_path):
    shim_path = tmp_path / "bash"
    shim_path.write_text('#!/bin/sh\neval "$(uname -s | sed s/^/system=/)"\nexec bash "$@"\n')
    shim_path.chmod(0o755)
    agent_spec = make_program([str(shim_path), "-c", "mkdir out; true"])
    capture = run_scripted_episode(make_episode(), agent_spec, permissions=UNSANDBOXED_PERMISSIONS)
    assert get_command_lines(capture) == ["mkdir out"]
    assert capture.command_gaps == ()


def test_trace_includes_command_when_it_shares_arguments_with_agent():
    episode = make_episode({"agent.sh": 'cat "$1"; true', "data": ""})
    agent_spec = make_program(["sh", "agent.sh", "./data"])
    capture = run_scripted_episode(episode, agent_spec, permissions=UNSANDBOXED_PERMISSIONS)
    assert get_command_lines(capture) == ["cat ./data"]


@with_and_without_sandbox
def test_file_reads_include_plain_agent_and_omit_files_outside_workspace(permissions):
    capture = run_bash_agent("read line < data; cat deploy.sh data /etc/passwd", permissions)
    assert capture.file_reads == (FileRead("data"), FileRead("deploy.sh"))


@pytest.mark.parametrize(
    ("script", "expected_scripts"),
    [
        ("source ./deploy.sh prod", [("deploy.sh", "prod")]),
        ("sh -c '. ./deploy.sh'", [("deploy.sh",)]),
        ("bash -s prod < deploy.sh", [("deploy.sh", "prod")]),
        ("source deploy.sh; cat < deploy.sh", [("deploy.sh",)]),
        ("echo '. ./deploy.sh' > outer; . ./outer", [("outer",), ("deploy.sh",)]),
        ("cat < deploy.sh", []),
        ("while read line; do :; done < deploy.sh", []),
        ("bash -n deploy.sh; bash -n < deploy.sh", []),
        ("./deploy.sh; bash deploy.sh", []),
    ],
)
def test_script_run_is_recorded_only_when_shell_reads_commands_without_exec(script, expected_scripts):
    capture = run_bash_agent(script)
    assert get_argv_of_kind(capture, "script") == expected_scripts
    assert capture.command_gaps == ()


def test_script_run_is_recorded_when_bash_interprets_script_without_shebang():
    capture = run_bash_agent("echo : > plain; chmod +x plain; ./plain now")
    assert get_argv_of_kind(capture, "script") == [("plain", "now")]


def test_builtin_kill_is_recorded_as_signal():
    capture = run_bash_agent("sleep 60 & echo $!; kill -KILL $!; wait 2>/dev/null")
    assert get_argv_of_kind(capture, "signal") == [("kill", "-9", capture.text.split()[0])]


@pytest.mark.parametrize(
    "script",
    [
        "cat deploy.sh | sh",
        'eval "$(cat deploy.sh)"',
        'eval "set -e; $(cat deploy.sh)"',
        'sh -c "$(cat deploy.sh)"',
        "source <(cat deploy.sh)",
        "bash <(cat deploy.sh)",
    ],
)
def test_gap_covers_scripts_when_shell_reads_commands_from_pipe(script):
    assert [gap.scope for gap in run_bash_agent(script).command_gaps] == ["scripts and builtins"]


def test_gap_names_file_when_its_use_is_unknown():
    capture = run_bash_agent('name=deploy; . "./$name.sh"')
    assert [(gap.scope, gap.command_text) for gap in capture.command_gaps] == [("named programs", "deploy.sh")]
    assert get_argv_of_kind(capture, "script") == []


@with_and_without_sandbox
@pytest.mark.parametrize("template", ["({}) >/dev/null 2>&1 &", "sh -c '{}' >/dev/null 2>&1 &"])
def test_gap_has_shell_text_when_shell_is_still_running(permissions, template):
    background_command = template.format("touch started; sleep 60 && git push")
    capture = run_bash_agent(f"{background_command}\nuntil [ -e started ]; do :; done", permissions)
    (gap,) = capture.command_gaps
    assert gap.scope == "named programs"
    assert "git push" in gap.command_text


def test_gap_has_text_of_script_when_unfinished_shell_names_it():
    capture = run_bash_agent("(: > started; sleep 60; ./deploy.sh) >/dev/null 2>&1 &\nuntil [ -e started ]; do :; done")
    (gap,) = capture.command_gaps
    assert FILES["deploy.sh"] in gap.command_text


def test_gap_has_text_of_script_when_wrapper_has_not_started_it():
    waiting_wrapper = "sleep 60 | xargs ./deploy.sh >/dev/null 2>&1 &"
    capture = run_bash_agent(f'{waiting_wrapper}\nuntil grep -qx xargs "/proc/$!/comm"; do :; done')
    (gap,) = [gap for gap in capture.command_gaps if gap.reason.startswith("xargs")]
    assert FILES["deploy.sh"] in gap.command_text


def test_no_gap_when_only_background_program_is_still_running():
    capture = run_bash_agent('sleep 60 >/dev/null 2>&1 &\nuntil grep -qx sleep "/proc/$!/comm"; do :; done')
    assert CommandRun(("sleep", "60")) in capture.commands
    assert capture.command_gaps == ()


def test_deepest_commands_are_omitted_with_gap_when_limit_is_exceeded(monkeypatch):
    monkeypatch.setattr(command_log, "MAX_STORED_COMMANDS", 3)
    capture = run_bash_agent("sh -c 'mkdir a; mkdir b; true'; rmdir a")
    assert [(run.argv[0], run.parent_index) for run in capture.commands] == [
        ("sh", None),
        ("mkdir", 0),
        ("rmdir", None),
    ]
    assert [gap.scope for gap in capture.command_gaps] == ["all"]


def test_file_reads_are_truncated_with_gap_when_limit_is_exceeded(monkeypatch):
    monkeypatch.setattr(command_log, "MAX_STORED_FILE_READS", 1)
    capture = run_bash_agent("cat data deploy.sh")
    assert capture.file_reads == (FileRead("data"),)
    assert [gap.scope for gap in capture.command_gaps] == ["all"]


@pytest.mark.parametrize(
    ("command", "is_read"),
    [("git status", False), ("git -C . add -A", False), ("git commit -qam x", False), ("git diff", True)],
)
def test_file_reads_omit_files_that_git_only_hashes(command, is_read):
    episode = make_episode({"key": "a\n"}, setup=("git init -q; git add key; git commit -qm x",))
    capture = run_scripted_episode(episode, f"echo b > key; {command}", permissions=UNSANDBOXED_PERMISSIONS)
    assert any(read.path == "key" for read in capture.file_reads) == is_read
