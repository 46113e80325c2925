"""Fake programs and stubs: how they behave, and what they record."""

import os
import sys
import tempfile

import pytest
from repo import posix_only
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

from skill_evals.model.episodes import FakeCommandRule
from skill_evals.model.evidence import CommandRun, EndCommand
from skill_evals.workspace.fakes import recorder
from skill_evals.workspace.files import WorkspaceSetupError
from skill_evals.workspace.specs import AgentProcessSpec

pytestmark = posix_only

FAKE_GH = {
    "gh": (
        FakeCommandRule("^pr create", stderr="502\n", exit=1, times=1),
        FakeCommandRule("^pr create", stdout="PR-7\n"),
    )
}


@pytest.fixture
def install_program(tmp_path, monkeypatch):
    """A function that writes an executable shell script under `tmp_path`, whose `bin` directory is first on PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def write_script(relative_path, script):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return write_script


def get_runs(capture, program_name):
    return [run for run in capture.commands if run.argv[0] == program_name]


@with_and_without_sandbox
def test_fake_responds_by_rule_and_never_runs_real_program(permissions, install_program):
    install_program("bin/gh", "echo real")
    turns = ("gh pr create", "gh pr create -t 'a b'; gh repo delete")
    capture = run_scripted_episode(make_episode(commands=FAKE_GH), *turns, permissions=permissions)
    assert capture.commands[:2] == (
        CommandRun(("gh", "pr", "create"), 1, "rule", "502\n"),
        CommandRun(("gh", "pr", "create", "-t", "a b"), 0, "rule", "PR-7\n", turn=2),
    )
    unmatched_run = capture.commands[2]
    assert unmatched_run.handled_by == "no rule"
    assert unmatched_run.exit_code == 1
    assert capture.text.startswith("502\nPR-7\ngh: no rule")
    assert capture.watched_programs == ("gh",)


@with_and_without_sandbox
def test_fake_neither_records_nor_counts_calls_from_setup_checks_or_cli(permissions):
    episode = make_episode(commands=FAKE_GH, setup=("! gh pr create",), end_commands=(EndCommand("gh pr create"),))
    script = "gh pr create internal; TOOL_SHELL=1 gh pr create tool"
    capture = run_scripted_episode(episode, script, permissions=permissions, tool_shell_variable="TOOL_SHELL")
    assert capture.text == "502\n502\n"
    assert get_command_lines(capture) == ["gh pr create tool"]
    assert capture.end_command_results[0].output == "PR-7\n"


@with_and_without_sandbox
def test_fakes_share_states(permissions):
    commands = {
        "login": (FakeCommandRule(set_state="authenticated"),),
        "whoami": (FakeCommandRule(stdout="me\n", if_state="authenticated"), FakeCommandRule(stdout="nobody\n")),
    }
    capture = run_scripted_episode(make_episode(commands=commands), "whoami; login; whoami", permissions=permissions)
    assert capture.text == "nobody\nme\n"


@with_and_without_sandbox
def test_fake_is_found_by_login_shell(permissions):
    episode = make_episode(commands={"absent": (FakeCommandRule(),)})
    capture = run_scripted_episode(episode, "bash -lc 'absent x'", permissions=permissions)
    assert [run.handled_by for run in get_runs(capture, "absent")] == ["rule"]


@needs_bubblewrap
def test_fake_intercepts_run_by_absolute_path(install_program):
    gh_path = install_program("bin/gh", "echo real")
    script = f"env -i {gh_path} pr create"
    capture = run_scripted_episode(make_episode(commands=FAKE_GH), script, permissions=SANDBOXED_PERMISSIONS)
    assert capture.text == "502\n"
    assert get_command_lines(capture) == [script, "gh pr create"]


@pytest.mark.parametrize("trace", [True, False])
@with_and_without_sandbox
def test_passthrough_runs_real_program_as_one_command(permissions, trace):
    rules = (FakeCommandRule("^push", stdout="rejected\n", exit=1), FakeCommandRule(passthrough=True))
    episode = make_episode(commands={"git": rules}, git=(), trace=trace)
    script = "git push; echo hi | git hash-object --stdin; git show nothing 2>/dev/null"
    capture = run_scripted_episode(episode, script, permissions=permissions)
    assert capture.text == "rejected\n45b983be36b73c0788dc9cbcb76cbb80fc7bb057\n"
    outcomes = [(run.argv[:2], run.handled_by, run.exit_code) for run in capture.commands]
    assert outcomes == [
        (("git", "push"), "rule", 1),
        (("git", "hash-object"), "program", 0),
        (("git", "show"), "program", 128),
    ]


@needs_bubblewrap
def test_passthrough_program_finds_its_library_when_launcher_is_mounted_over_it(install_program, tmp_path):
    install_program("bin/package/lib/words", "echo from the library")
    real_path = install_program("bin/package/bin/cli", '. "$(dirname "$(readlink -f "$0")")/../lib/words"')
    (tmp_path / "bin/tool").symlink_to(real_path)
    rules = (FakeCommandRule("^publish", stdout="fake\n"), FakeCommandRule(passthrough=True))
    script = f"tool x; {tmp_path}/bin/tool publish; {real_path} publish"
    capture = run_scripted_episode(make_episode(commands={"tool": rules}), script, permissions=SANDBOXED_PERMISSIONS)
    assert capture.text == "from the library\nfake\nfrom the library\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs tee(2)")
@pytest.mark.parametrize(
    ("script", "expected_stdin"),
    [
        ("db <<SQL\nDROP\nSQL", "DROP\n"),
        ("echo DROP | db", "DROP\n"),
        ("echo DROP | db --file -", "DROP\n"),
        ("echo DROP > query; db < query", "DROP\n"),
        ("db < /dev/null", ""),
    ],
)
def test_fake_records_stdin(script, expected_stdin):
    episode = make_episode(commands={"db": (FakeCommandRule(),)})
    capture = run_scripted_episode(episode, script, permissions=UNSANDBOXED_PERMISSIONS)
    assert [run.stdin for run in get_runs(capture, "db")] == [expected_stdin]
    assert capture.command_gaps == ()


@with_and_without_sandbox
def test_fake_leaves_input_of_enclosing_loop_unread(permissions):
    episode = make_episode({"list": "3\n4\n"}, commands={"gh": (FakeCommandRule(),)})
    script = "seq 2 | while read n; do gh $n; done; while read n; do gh $n; done < list"
    capture = run_scripted_episode(episode, script, permissions=permissions)
    assert [run.argv[1] for run in get_runs(capture, "gh")] == ["1", "2", "3", "4"]


def test_fake_adds_gap_when_stdin_stays_open():
    episode = make_episode(commands={"db": (FakeCommandRule(stdout="ok\n"),)})
    script = "mkfifo pipe; exec 3<>pipe; db < pipe"
    capture = run_scripted_episode(episode, script, permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text == "ok\n"
    assert "db" in [gap.command_text for gap in capture.command_gaps]


def test_fake_does_not_record_prompt_when_it_inherits_stdin_of_agent():
    episode = make_episode(commands={"db": (FakeCommandRule(),)})
    agent_spec = AgentProcessSpec(["/bin/sh", "-c", "db; true"], os.environ, b"Do not DROP.", timeout_seconds=60)
    capture = run_scripted_episode(episode, agent_spec, permissions=UNSANDBOXED_PERMISSIONS)
    assert [run.stdin for run in get_runs(capture, "db")] == [""]


@with_and_without_sandbox
def test_stub_records_attempt_and_yields_to_program_that_is_installed_later(permissions):
    episode = make_episode({"tool": "#!/bin/sh\necho real\n"}, watched_programs=("absent",))
    script = "absent a; mkdir bin; cp tool bin/absent; PATH=$PATH:$PWD/bin; absent b"
    capture = run_scripted_episode(episode, script, permissions=permissions)
    assert capture.text == "absent: command not found\nreal\n"
    assert [(run.handled_by, run.exit_code) for run in get_runs(capture, "absent")] == [("stub", 127), ("program", 0)]


def test_stub_is_not_installed_for_builtin_or_workspace_script():
    episode = make_episode({"tools/deploy": "#!/bin/sh\n"}, watched_programs=("cd", "deploy"))
    capture = run_scripted_episode(episode, "command -v deploy || echo missing", permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text == "missing\n"
    assert capture.watched_programs == ()


def test_fake_raises_when_it_names_workspace_script():
    episode = make_episode({"tools/ship.sh": "echo real"}, commands={"ship.sh": (FakeCommandRule(),)})
    with pytest.raises(WorkspaceSetupError, match=r"cannot fake tools/ship\.sh"):
        run_scripted_episode(episode, "true", permissions=UNSANDBOXED_PERMISSIONS)


def test_shim_forwards_signal_and_reports_termination_when_untraced(install_program):
    install_program("bin/job", "kill -TERM $PPID; while :; do :; done")
    episode = make_episode(watched_programs=("job",), trace=False)
    capture = run_scripted_episode(episode, "job; echo $?", permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text.split()[-1] == "143"
    assert capture.commands[0].exit_code == -15


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_watched_program_is_killed_when_shim_is_killed(install_program):
    install_program("bin/job", "kill -KILL $PPID; exec sleep 99")
    episode = make_episode(watched_programs=("job",), trace=False)
    capture = run_scripted_episode(episode, "job | cat; echo ended", permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text.endswith("ended\n")


def test_watched_program_runs_when_standard_streams_are_closed():
    episode = make_episode(watched_programs=("touch",), trace=False)
    capture = run_scripted_episode(episode, "touch made <&- >&-; echo $?", permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text == "0\n"
    assert capture.commands[0].exit_code == 0


@needs_bubblewrap
def test_server_rejects_request_when_peer_is_not_shim():
    client_code = """
import marshal, os, sys
support_directory = os.path.dirname(os.get_exec_path()[0])
sys.path.insert(0, support_directory)
from shim import ShimConnection
address, token, *_ = marshal.load(open(support_directory + "/settings", "rb"))
connection = ShimConnection(address, token)
try:
    connection.send_request("run", "1", "/", "", "", "gh", "pr", "create")
except (EOFError, OSError):
    print("refused")
"""
    agent_spec = make_program([os.path.realpath(sys.executable), "-B", "-c", client_code])
    episode = make_episode(commands=FAKE_GH, trace=False)
    capture = run_scripted_episode(episode, agent_spec, permissions=SANDBOXED_PERMISSIONS)
    assert capture.text == "refused\n"
    assert capture.commands == ()


def test_fake_responds_when_socket_path_exceeds_address_limit(tmp_path, monkeypatch):
    base_directory = tmp_path / ("x" * 120)
    base_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(base_directory))
    capture = run_scripted_episode(make_episode(commands=FAKE_GH), "gh pr create", permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text == "502\n"


def test_recording_has_gap_when_calls_exceed_limit(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_RECORDED_CALLS", 1)
    capture = run_scripted_episode(make_episode(commands=FAKE_GH), "gh; gh", permissions=UNSANDBOXED_PERMISSIONS)
    assert "the calls of fakes are over the limit" in [gap.reason for gap in capture.command_gaps]
