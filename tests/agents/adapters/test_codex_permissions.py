"""The permission profile that confines codex without --allow-exec."""

import json
import os
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest
from agents.stubs import UNSANDBOXED_PERMISSIONS

from skill_evals.agents.adapters.codex import CodexAdapter
from skill_evals.case import Case
from skill_evals.checks.predicates.files import FileExistsCheck
from skill_evals.grading.trial import grade_trial
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.episodes import Episode, Scenario
from skill_evals.model.results import Status


def parse_config_overrides(invocation):
    """Return the settings that the `-c` options of the logged `invocation` give to codex."""
    overrides = [value for flag, value in pairwise(invocation["argv"]) if flag == "-c"]
    return tomllib.loads("\n".join(overrides))


def get_filesystem_rules(invocation):
    """Return the file system rules of the permission profile that the logged `invocation` selects."""
    settings = parse_config_overrides(invocation)
    return settings["permissions"][settings["default_permissions"]]["filesystem"]


def build_reply(*items):
    """Return the stdout, stderr and exit code of a codex turn that completes `items`."""
    events = [{"type": "thread.started", "thread_id": "thread"}]
    events += [{"type": "item.completed", "item": item} for item in items]
    events.append({"type": "turn.completed"})
    return "\n".join(map(json.dumps, events)), "", 0


def test_codex_exposes_only_workspace_system_installation_and_skills(host, monkeypatch):
    monkeypatch.setenv("PATH", str(host.home))
    invocation = host.capture_invocation("codex exec")
    assert get_filesystem_rules(invocation) == {
        ":minimal": "read",
        ":workspace_roots": {".": "write", ".git": "read", ".codex": "read", ".agents": "read"},
        os.path.realpath(host.create_agent("codex").argv[0]): "read",
        os.path.realpath(Path(invocation["env"]["CODEX_HOME"], "skills")): "read",
        invocation["env"]["TMPDIR"]: "write",
    }


@pytest.mark.parametrize("isolate", [True, False])
def test_codex_overrides_permissive_user_config(host, isolate):
    host.write_home_file(".codex/config.toml", 'allow_login_shell = true\napproval_policy = "on-request"')
    invocation = host.capture_invocation("codex exec", isolate=isolate)
    settings = parse_config_overrides(invocation)
    assert settings["allow_login_shell"] is False
    assert settings["approval_policy"] == "never"
    variable_patterns = settings["shell_environment_policy"]["include_only"]
    assert "PATH" in variable_patterns
    assert "*" not in "".join(variable_patterns)
    assert "--ignore-rules" in invocation["argv"]


@pytest.mark.parametrize(
    ("options", "expected_access"),
    [
        ("--yolo", "write"),
        ("--approve-for-me", "write"),
        ("--sandbox danger-full-access", "write"),
        ("--sandbox=workspace-write", "write"),
        ("-sread-only", "read"),
        ("-c 'sandbox_mode=\"read-only\"'", "read"),
        ("--config=sandbox_mode=danger-full-access", "write"),
    ],
)
def test_codex_replaces_sandbox_options_with_profile(host, options, expected_access):
    invocation = host.capture_invocation(f"codex exec {options} -m mine")
    assert invocation["argv"][:3] == ["exec", "-m", "mine"]
    assert get_filesystem_rules(invocation)[":workspace_roots"]["."] == expected_access


@pytest.mark.parametrize(
    ("config", "options", "expected_access"),
    [
        ("", {"role": "judge"}, "read"),
        ('sandbox_mode = "workspace-write"', {"cwd": "bin"}, "read"),
        ("", {"cwd": "bin", "isolate": False}, "read"),
        ('sandbox_mode = "danger-full-access"', {"cwd": "bin", "isolate": False}, "write"),
        ('projects."CWD".trust_level = "trusted"', {"cwd": "bin", "isolate": False}, "write"),
    ],
)
def test_codex_confines_judge_and_cli_cwd(host, config, options, expected_access):
    host.write_home_file(".codex/config.toml", config.replace("CWD", os.path.realpath("bin")))
    rules = get_filesystem_rules(host.capture_invocation("codex exec", **options))
    assert rules[":workspace_roots"]["."] == expected_access


def test_codex_keeps_profile_when_resumed(host):
    reply = build_reply({"type": "agent_message", "text": "Done."})
    host.run_conversation("codex exec", [reply, reply], Episode("Go.", scenario=Scenario(turns=("Again.",))))
    first_invocation, second_invocation = host.invocations
    assert "resume" in second_invocation["argv"]
    assert get_filesystem_rules(second_invocation) == get_filesystem_rules(first_invocation)


def test_codex_exposes_user_skills_but_not_login_when_not_isolated(host):
    login_path = host.write_home_file(".codex/auth.json", "token").resolve()
    skill_directory = host.write_home_file("source/linked/SKILL.md", "A skill").resolve().parent
    (host.home / ".codex/skills").mkdir()
    (host.home / ".codex/skills/linked").symlink_to(skill_directory)
    rules = get_filesystem_rules(host.capture_invocation("codex exec", isolate=False))
    assert rules[str(skill_directory)] == "read"
    assert rules[str(login_path.parent / "skills")] == "read"
    assert [path for path in rules if login_path.is_relative_to(path)] == []


@pytest.mark.parametrize(
    ("executable", "other_file", "expected_paths"),
    [
        ("npm/codex/bin/codex.js", "npm/codex-linux-x64/package.json", {"npm/codex", "npm/codex-linux-x64"}),
        ("release/bin/codex", "release/codex-package.json", {"release"}),
        ("downloads/codex-x86_64", "downloads/private.txt", {"downloads/codex-x86_64"}),
    ],
)
def test_codex_exposes_installation_behind_symlink(host, monkeypatch, executable, other_file, expected_paths):
    host.write_home_executable(executable, "")
    host.write_home_file(other_file, "")
    (host.home / "codex").symlink_to(executable)
    monkeypatch.setenv("PATH", str(host.home))
    rules = get_filesystem_rules(host.capture_invocation("wrapper exec", adapter_name="codex"))
    home_prefix = f"{host.home.resolve()}/"
    assert {path.removeprefix(home_prefix) for path in rules if path.startswith(home_prefix)} == expected_paths


def test_codex_call_fails_when_sandbox_hides_executable(host):
    output = "bwrap: execvp /tools/bin/codex: No such file or directory\n"
    command = {"type": "command_execution", "command": "ls", "aggregated_output": output, "exit_code": 1}
    reply = build_reply(command, {"type": "agent_message", "text": "Done."})
    assert "hides /tools/bin/codex" in host.run_single_turn("codex exec", reply).error


def test_codex_gets_no_profile_when_exec_is_allowed(host):
    argv = host.capture_invocation("codex exec --yolo", permissions=UNSANDBOXED_PERMISSIONS)["argv"]
    assert "--yolo" in argv
    assert "-c" not in argv


def grade_missing_file(host, monkeypatch, command, output, exit_code, **options):
    """Grade `file_exists` after a codex turn that runs `command`, with the program `mytool` in the home directory."""
    program = host.write_home_file("bin/mytool", "#!/bin/sh")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    item = {
        "type": "command_execution",
        "command": command,
        "aggregated_output": output.format(home=host.home),
        "exit_code": exit_code,
        "status": "failed" if exit_code else "completed",
    }
    reply = build_reply(item, {"type": "agent_message", "text": "done"})
    check = FileExistsCheck(name="output", path="out.txt")
    case = Case(id="suite/case", suite="suite", kind="cases", origin=SourceOrigin("cases.yaml"), checks=(check,))
    return grade_trial(case, host.run_single_turn("codex exec", reply, **options))


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("mytool", "/bin/bash: line 1: mytool: command not found", 127),
        ("mytool 2>&1 | tail", "sh: 1: mytool: not found", 0),
        ("command -v mytool", "", 1),
        ("./run.sh", "/bin/bash: line 1: {home}/bin/mytool: No such file or directory", 127),
        ("./run.sh", "touch: cannot touch '{home}/new.txt': No such file or directory", 1),
        ("git checkout -b fix", "fatal: Unable to create '.git/refs/heads/fix.lock': Read-only file system", 128),
        ("echo a > /tmp/a", "Command denied by sandbox", 1),
        ("./fetch.sh", "curl: (6) Could not resolve host: example.test", 6),
    ],
)
def test_codex_trial_is_error_when_profile_blocks_command(host, monkeypatch, command, output, exit_code):
    trial = grade_missing_file(host, monkeypatch, command, output, exit_code)
    assert trial.status is Status.ERROR
    assert "--allow-exec" in trial.message
    unconfined = grade_missing_file(host, monkeypatch, command, output, exit_code, permissions=UNSANDBOXED_PERMISSIONS)
    assert unconfined.status is Status.FAIL


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("cat data/missing", "cat: data/missing: No such file or directory", 1),
        ("./missing.sh", "/bin/bash: line 1: ./missing.sh: No such file or directory", 127),
        ("cat /etc/missing", "cat: /etc/missing: No such file or directory", 1),
        ("misspelled", "/bin/bash: line 1: misspelled: command not found", 127),
        ("grep x in.txt", "", 1),
        ("pytest", "FAILED test_api.py - GET /users: 404 Not Found", 1),
        ("cat server.log", "Read-only file system", 0),
    ],
)
def test_codex_trial_fails_when_command_failure_is_ordinary(host, monkeypatch, command, output, exit_code):
    assert grade_missing_file(host, monkeypatch, command, output, exit_code).status is Status.FAIL


@pytest.mark.parametrize(
    ("output", "expected_outcome"),
    [("patch rejected: writing outside of the project", "refused"), ("apply_patch verification failed", "failed")],
)
def test_codex_patch_is_refused_when_session_log_has_rejection(host, monkeypatch, output, expected_outcome):
    payloads = [
        {"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": "*** Add File: a.txt"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": output},
    ]
    session_log = "\n".join(json.dumps({"payload": payload}) for payload in payloads)
    monkeypatch.setattr(CodexAdapter, "read_session_log", lambda *_: session_log)
    reply = build_reply({"type": "tool_call", "tool": "apply_patch"}, {"type": "agent_message", "text": "done"})
    capture = host.run_single_turn("codex exec", reply)
    assert [call.outcome for call in capture.tool_calls] == [expected_outcome]
    assert any("--allow-exec" in note for note in capture.notes) == (expected_outcome == "refused")
