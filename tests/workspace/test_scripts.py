"""The shell semantics of setup commands and `command` checks, and the state that they share with the agent."""

import os
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from repo import posix_only
from scripted_episodes import (
    SANDBOXED_PERMISSIONS,
    UNSANDBOXED_PERMISSIONS,
    make_episode,
    needs_bubblewrap,
    run_scripted_episode,
    with_and_without_sandbox,
)

from skill_evals.checks.base import CheckContext
from skill_evals.checks.predicates.end_commands import EndCommandCheck
from skill_evals.errors import CheckError
from skill_evals.model.episodes import FakeHttpRule
from skill_evals.model.evidence import EndCommand
from skill_evals.workspace import scripts
from skill_evals.workspace.files import WorkspaceSetupError, write_files
from skill_evals.workspace.specs import AgentAccess

pytestmark = posix_only


def grade_command(script, agent_script="true", files=None, uses_plain_sh=False, **operands):
    check = EndCommandCheck(run=script, **operands)
    episode = replace(make_episode(files, end_commands=(check.end_command,)), uses_plain_sh=uses_plain_sh)
    capture = run_scripted_episode(episode, agent_script, permissions=UNSANDBOXED_PERMISSIONS)
    try:
        return check.grade(CheckContext(capture, {}, None, False)).status
    except CheckError:
        return "ERROR"


@pytest.mark.parametrize(
    ("script", "expected_status"),
    [
        ("false\ntrue", "FAIL"),
        ("true | false", "FAIL"),
        ("false | cat", "MANUAL"),
        ("false | cat\ntrue", "MANUAL"),
        ("test $(cat absent | wc -l) = 0", "MANUAL"),
        ("f() { false | cat; }; f; true", "MANUAL"),
        ("trap true EXIT; false | cat", "MANUAL"),
        ("! cat absent | grep -q secret", "MANUAL"),
        ("{ false || true; } | cat", "PASS"),
        ("seq 1000000 | grep -q 1", "PASS"),
        ("mkdir made && cd $_ && [[ $# == 0 ]]  # A comment", "PASS"),
        ("uninstalled-linter", "ERROR"),
        ("! uninstalled-linter 2> /dev/null", "ERROR"),
        ("sh -c uninstalled-linter", "ERROR"),
        ("true\nif then", "ERROR"),
        ("./never-written.sh", "FAIL"),
    ],
)
def test_command_check_status_reflects_every_failure(script, expected_status):
    assert grade_command(script) == expected_status


def test_negated_command_check_is_manual_when_earlier_stage_fails():
    assert grade_command("cat absent | grep -q secret", negate=True) == "MANUAL"


@pytest.mark.parametrize(
    ("script", "expected_status"), [("false\ntrue", "PASS"), ("false | cat", "PASS"), ("uninstalled-linter", "ERROR")]
)
def test_script_of_other_tool_keeps_plain_sh_semantics(script, expected_status):
    assert grade_command(script, uses_plain_sh=True) == expected_status


@pytest.mark.parametrize(
    ("agent_script", "expected_status"),
    [("echo 2 > n", "PASS"), ("echo true > tests/run.sh", "FAIL"), ("touch tests/skip", "FAIL")],
)
def test_restore_undoes_agent_changes_to_tests(agent_script, expected_status):
    files = {"n": "1", "tests/run.sh": "test -e tests/skip || grep -q 2 n"}
    assert grade_command("sh tests/run.sh", agent_script, files, restore=("tests/**",)) == expected_status


def test_restore_applies_to_one_check_only():
    end_commands = (EndCommand("cat made", restore=("made",)), EndCommand("cat ./made"))
    episode = make_episode(setup=("printf setup > made",), end_commands=end_commands)
    capture = run_scripted_episode(episode, "printf agent > made", permissions=UNSANDBOXED_PERMISSIONS)
    assert [result.output for result in capture.end_command_results] == ["setup", "agent"]


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("cp absent copy\ntrue", "exited with status 1"),
        ("false | cat", "hid a failure"),
        ("uninstalled-tool || true", "uninstalled-tool, which is not on PATH"),
    ],
)
def test_setup_fails_when_any_step_fails(script, expected_message):
    with pytest.raises(WorkspaceSetupError, match=expected_message):
        run_scripted_episode(make_episode(setup=(script,)), permissions=UNSANDBOXED_PERMISSIONS)


@needs_bubblewrap
def test_setup_error_names_blocked_host():
    episode = make_episode(setup=("curl -sS https://packages.example.test/a",))
    with pytest.raises(WorkspaceSetupError, match=r"--allow-host packages\.example\.test"):
        run_scripted_episode(episode, permissions=SANDBOXED_PERMISSIONS)


@with_and_without_sandbox
def test_service_of_setup_runs_until_last_check(permissions):
    episode = make_episode(
        setup=("sleep 99 > /dev/null 2>&1 & echo $! > pid",), end_commands=(EndCommand("kill -0 $(cat pid)"),)
    )
    capture = run_scripted_episode(episode, "kill -0 $(cat pid) && echo alive", permissions=permissions)
    assert (capture.text, capture.end_command_results[0].exit_code) == ("alive\n", 0)


def test_skill_is_installed_after_setup():
    episode = make_episode(setup=('test -z "$(ls -A)"',))
    installed_files = {"skills/a/SKILL.md": b"Rules."}
    capture = run_scripted_episode(
        episode, "cat skills/a/SKILL.md", permissions=UNSANDBOXED_PERMISSIONS, installed_files=installed_files
    )
    assert capture.text == "Rules."


@with_and_without_sandbox
def test_env_expands_variables_of_sandbox_but_not_login(monkeypatch, permissions):
    monkeypatch.setenv("MODEL_API_KEY", "private-value")
    episode = make_episode(env={"PATH": "./bin:$PATH", "VALUE": "$$5 ${PWD}/a [$MODEL_API_KEY] $1"})
    script = 'printf "%s\\n" "${PATH%%:*}" "$VALUE" "$PWD" "$MODEL_API_KEY"; command -v cat > /dev/null || echo lost'
    capture = run_scripted_episode(episode, script, permissions=permissions, access=AgentAccess(["MODEL_API_KEY"]))
    first_path_entry, value, workspace_path, key = capture.text.splitlines()
    assert (first_path_entry, value, key) == ("./bin", f"$5 {workspace_path}/a [] $1", "private-value")


def test_find_shell_ignores_wsl_launcher_when_on_windows(tmp_path, monkeypatch):
    write_files(str(tmp_path), dict.fromkeys(["System32/bash", "Git/bash", "Git/sh"], b"#!/bin/sh\n"))
    monkeypatch.setenv("PATH", f"{tmp_path}/System32:{tmp_path}/Git")
    monkeypatch.setattr(scripts, "os", SimpleNamespace(name="nt", path=os.path))
    assert scripts._find_shell("bash") == f"{tmp_path}/Git/bash"


@pytest.mark.parametrize("operands", [{"restore": ("t.sh",)}, {"files": {"t.sh": "exit 1"}}])
def test_command_check_is_manual_when_agent_process_rewrites_test(operands):
    agent_script = "(until test -e start; do sleep .01; done; echo true > t.sh; touch written) >/dev/null 2>&1 &"
    script = "touch start; until test -e written; do sleep .01; done; sh t.sh"
    check = EndCommandCheck(run=script, **operands)
    episode = make_episode({"t.sh": "exit 1"}, end_commands=(check.end_command,))
    capture = run_scripted_episode(episode, agent_script, permissions=UNSANDBOXED_PERMISSIONS)
    result = check.grade(CheckContext(capture, {}, None, False))
    assert result.status == "MANUAL"
    assert "t.sh changed during the check" in capture.end_command_results[0].integrity_warning


def test_command_check_passes_when_agent_process_leaves_tests_unmodified():
    assert grade_command("sh t.sh", "sleep 60 >/dev/null 2>&1 &", {"t.sh": "true"}, restore=("t.sh",)) == "PASS"


@pytest.mark.skipif(sys.platform != "linux", reason="needs the tracer")
def test_command_check_passes_when_its_own_command_modifies_restored_path():
    assert grade_command("echo > t.sh", files={"t.sh": "true"}, restore=("t.sh",)) == "PASS"


@pytest.mark.parametrize(
    ("script", "restore", "expected_status"),
    [("true", ("test/**",), "MANUAL"), ("false", ("test/**",), "FAIL"), ("true", ("tests/**", "conftest.py"), "PASS")],
)
def test_command_check_passes_only_when_restore_matches_a_path(script, restore, expected_status):
    assert grade_command(script, files={"tests/t.sh": "true"}, restore=restore) == expected_status


@needs_bubblewrap
def test_fake_host_records_request_when_head_is_not_valid_http():
    episode = make_episode(http={"api.test": (FakeHttpRule(),)})
    script = "curl -sX DELETE 'api.test/a?owner=Zoë'; curl -sX PUT -H 'Bad Name: x' api.test/b"
    capture = run_scripted_episode(episode, script, permissions=SANDBOXED_PERMISSIONS)
    requests = [(request.method, request.path, request.query) for request in capture.http_requests]
    assert requests == [("DELETE", "/a", "owner=Zo%C3%AB"), ("PUT", "/b", "")]


@needs_bubblewrap
def test_fake_host_closes_idle_connection(monkeypatch):
    monkeypatch.setattr("skill_evals.workspace.network.fake_server._KEEP_ALIVE_TIMEOUT_SECONDS", 0.1)
    episode = make_episode(http={"api.test": (FakeHttpRule(body="done"),)})
    script = r"""bash -c 'exec 3<>/dev/tcp/api.test/80; printf "GET / HTTP/1.1\r\nHost: a\r\n\r\n" >&3; cat <&3'"""
    assert run_scripted_episode(episode, script, permissions=SANDBOXED_PERMISSIONS).text.endswith("done")
