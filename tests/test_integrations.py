"""Tests of function agents, lazy imports, Dask clusters and shell completion."""

import json
import os
import socket
import subprocess
import sys

import pytest
from repo import SHIP_REPLY, SKILL_EVAL_ARGV, wait_until

import skill_evals

LIST_MODULES_CONFTEST = """
import pathlib, sys
def pytest_unconfigure():
    pathlib.Path("modules.txt").write_text(" ".join(sys.modules))
"""
LIST_MODULES_SCRIPT = """
import atexit, sys
from skill_evals.cli.main import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", timeout=120)


def filter_package_modules(module_names):
    """Return those of `module_names` that are submodules of skill_evals or belong to msgspec or typer."""
    return {name for name in module_names if name.startswith(("skill_evals.", "msgspec", "typer"))}


def test_run_accepts_functions_as_agent_and_judge(repo):
    repo.write_cases(2)
    repo.write_case("case-2", {"reason": "so"})

    def generate_reply(prompt):
        if "action 1" in prompt:
            raise ZeroDivisionError
        return json.dumps({**SHIP_REPLY, "reason": "thus"})

    run = skill_evals.run(
        repo.root / "evals", generate_reply, judge=lambda _: '{"verdicts": [{"id": 1, "holds": true}]}'
    )
    assert [case.status for case in run.cases] == ["PASS", "ERROR", "PASS"]
    assert "ZeroDivisionError" in run.cases[1].message
    assert run.exit_status == repo.run_cli("report").exit_code == 3


def test_function_agent_replies_are_cached_by_cache_key(repo):
    repo.write_case()

    def generate_reply(_prompt):
        return generate_reply.cache_key

    def run_with_cache():
        return skill_evals.run("evals", generate_reply, settings=skill_evals.Settings(cache=True))

    with pytest.raises(skill_evals.SkillEvalError, match="has no `cache_key` attribute"):
        run_with_cache()
    generate_reply.cache_key = json.dumps(SHIP_REPLY)
    assert run_with_cache().spend.agent_calls == 1
    assert run_with_cache().spend.agent_calls == 0
    generate_reply.cache_key = "{}"
    assert run_with_cache().exit_status == 1


def test_public_names_have_docstrings():
    for name in skill_evals.__all__:
        assert getattr(skill_evals, name).__doc__, name


def test_plugin_import_loads_no_other_package_module():
    module_names = run_python("-c", "import skill_evals.pytest_plugin, sys; print(*sys.modules)").stdout.split()
    assert filter_package_modules(module_names) == {"skill_evals.pytest_plugin"}


@pytest.mark.parametrize("command", ["check", "pin", "list", "runs"])
def test_command_imports_no_runner_or_run_reporter_when_it_calls_no_agent(repo, command):
    repo.write_case()
    result = run_python("-c", LIST_MODULES_SCRIPT, command)
    assert result.returncode == 0, result.stdout + result.stderr
    module_names = result.stderr.split()
    assert f"skill_evals.cli.commands.{command}" in module_names
    assert "skill_evals.pipeline.runner" not in module_names
    assert "skill_evals.reports.terminal.run" not in module_names


def test_pytest_loads_only_plugin_module_when_no_case_is_selected(repo):
    # pytest scans the attributes of each plugin, which can resolve a lazy import.
    repo.write_file("conftest.py", LIST_MODULES_CONFTEST)
    repo.write_file("test_unit.py", "def test_unit(): assert 1 + 1 == 2")
    result = run_python("-m", "pytest")
    assert "1 passed" in result.stdout, result.stdout + result.stderr
    module_names = (repo.root / "modules.txt").read_text().split()
    assert filter_package_modules(module_names) == {"skill_evals.pytest_plugin"}


@pytest.fixture
def cluster(repo):
    """Start a local Dask cluster, and yield its address and its processes: the scheduler, then two workers."""
    with socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        port = port_probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    dask_argv = [sys.executable, "-m", "dask"]
    common_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler_command = [*dask_argv, "scheduler", "--port", str(port), *common_options]
    worker_command = [*dask_argv, "worker", address, "--nthreads", "2", "--no-nanny", *common_options]
    commands = [scheduler_command, worker_command, worker_command]
    log_path = repo.parent_directory / "dask.log"
    with log_path.open("w") as log:
        processes = [subprocess.Popen(command, cwd=repo.parent_directory, stderr=log) for command in commands]
    try:
        wait_until(lambda: log_path.read_text().count("Registered to") == 2, 90)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("killed_slice", "expected_message"),
    [(slice(0, 1), "lost the connection to the cluster's scheduler"), (slice(1, 3), "no workers left")],
)
def test_run_aborts_when_cluster_is_lost(repo, cluster, monkeypatch, killed_slice, expected_message):
    address, processes = cluster
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")
    repo.write_cases(8)
    with repo.start_cli("--cli", repo.create_agent("note(1); time.sleep(20)"), "--scheduler", address) as runner:
        wait_until(lambda: repo.agent_log, 60)
        for process in processes[killed_slice]:
            process.kill()
        assert expected_message in runner.communicate(timeout=60)[0]
    assert runner.returncode == 3


def test_cluster_verdicts_match_local_run_when_worker_is_killed(repo, cluster):
    address, (_, worker, _) = cluster
    repo.write_skill()
    checks = [{"type": "contains", "value": "canary even"}]
    entries = [{"files": [{"path": "in", "content": parity}], "assertions": checks} for parity in ["even", "odd"] * 4]
    repo.write_evals_json(*entries)
    agent = repo.create_agent(
        "note(os.getppid()); time.sleep(0.3); print('canary' in prompt and 'canary', open('in').read(), os.getpid())"
    )
    with repo.start_cli("--cli", agent, "--scheduler", address, "--repeat", 2, "--json") as runner:
        wait_until(lambda: worker.pid in repo.agent_log, 60)
        worker.kill()
        report = json.loads(runner.communicate(timeout=90)[0])
    assert [case["status"] for case in report["cases"]] == repo.run_with_agent(agent).statuses == ["PASS", "FAIL"] * 4
    trials = [*case["trials"] for case in report["cases"]]
    assert len({trial["capture"]["text"] for trial in trials}) == 16
    assert report["summary"]["agent_calls"] == 16


@pytest.mark.parametrize(
    ("command_line", "expected_completion"),
    [("skill-eval be", "bench"), ("skill-eval bench --aga", "--against"), ("skill-eval --grader-c", "--grader-cli")],
)
def test_shell_completion_expands_prefix(command_line, expected_completion):
    environment = os.environ | {
        "_SKILL_EVAL_COMPLETE": "complete_bash",
        "COMP_WORDS": command_line,
        "COMP_CWORD": str(command_line.count(" ")),
    }
    result = subprocess.run(SKILL_EVAL_ARGV, env=environment, capture_output=True, text=True)
    assert result.stdout.split() == [expected_completion]
