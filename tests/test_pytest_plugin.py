"""Tests of the pytest plugin, which collects cases as pytest items."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from repo import SHIP_REPLY

DELAYED_WORKER_CONFTEST = """
import glob, os, time, pytest
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol():
    while os.environ["PYTEST_XDIST_WORKER"] == "gw1" and not glob.glob("out/evals/s/*.txt"):
        time.sleep(0.01)
"""


def run_pytest(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, env=os.environ | environment)


@pytest.fixture
def agent_option(repo):
    """Write four cases that pass, fail, error and need a reviewer, and return the option that sets their agent."""
    repo.write_cases(3)
    repo.write_case("case-3", {"has_plan": True})
    repo.write_file("evals/s/case-0/case-meta.json", {"tags": ["local-smoke", "skip"]})
    command = repo.create_agent(
        f"note(1); say({{}} if 'action 1' in prompt else {SHIP_REPLY}); sys.exit('action 2' in prompt)"
    )
    return f"--skill-eval-cli={command}"


def test_plugin_collects_nothing_until_enabled(repo, agent_option):
    assert run_pytest().returncode == 5
    assert "has no cases to run" in run_pytest(agent_option).stderr
    repo.write_file("pytest.ini", "[pytest]\nskill_eval_paths = evals")
    repo.write_file("tests/test_unit.py", "def test_unit(): assert 1 + 1 == 2")
    assert "4 skipped" in run_pytest().stdout
    assert "4 skipped" in run_pytest(".").stdout
    assert "4 skipped" not in run_pytest("tests").stdout


@pytest.mark.parametrize("worker_count", ["0", "2"])
def test_plugin_reports_each_case_as_item(repo, agent_option, worker_count):
    result = run_pytest(agent_option, "--skill-eval=evals", "-n", worker_count)
    assert "1 failed, 1 passed, 1 skipped, 1 error" in result.stdout
    assert 'action: expected "ship", but the field is missing' in result.stdout
    assert len(repo.agent_log) == 4


def test_plugin_preserves_saved_outputs_when_worker_starts_late(repo):
    repo.write_cases(4)
    repo.write_file("skill-eval.toml", 'save-outputs = "out"')
    repo.write_file("conftest.py", DELAYED_WORKER_CONFTEST)
    result = run_pytest(f"--skill-eval-cli={repo.create_stub_agent(SHIP_REPLY)}", "--skill-eval=evals", "-n", "2")
    assert "4 passed" in result.stdout
    assert repo.run_cli("grade", "--outputs", "out", "--json").statuses == ["PASS"] * 4


def test_plugin_calls_agent_only_for_selected_items(repo, agent_option):
    for dry_run_option in ("--setup-plan", "--setup-only", "--collect-only"):
        assert run_pytest(agent_option, "--skill-eval=evals", dry_run_option).returncode == 0
    assert "1 passed, 3 deselected" in run_pytest(agent_option, "--skill-eval=evals", "-m", "local-smoke").stdout
    assert len(repo.agent_log) == 1


def test_plugin_runs_neither_case_input_files_nor_skipped_items(repo, agent_option):
    repo.write_file("evals/s/case-0/files/test_input.py", "def test_input(): assert False")
    conftest = "def pytest_collection_modifyitems(items):\n    for item in items[1:]: item.add_marker('skip')"
    repo.write_file("conftest.py", conftest)
    assert "1 passed, 3 skipped in" in run_pytest(agent_option, "--skill-eval=evals").stdout
    assert len(repo.agent_log) == 1


def test_plugin_accepts_printed_node_ids(repo, monkeypatch):
    repo.write_file("pytest.ini", "")
    repo.write_case(suite="sub/evals/a suite")
    entries = [f"- {{name: {name}, prompt: q, expected: {{a: 1}}}}\n" for name in "xy"]
    repo.write_file("sub/evals/cases.yaml", "cases:\n" + "".join(entries))
    monkeypatch.chdir("sub")
    agent_option = f"--skill-eval-cli={repo.create_stub_agent({})}"
    output = run_pytest(agent_option, "--skill-eval=evals").stdout
    node_ids = re.findall(r"^FAILED (.*?)(?: - .*)?$", output, re.M)
    assert sorted(node_ids) == ["evals/a suite::case-1", "evals/cases.yaml::x", "evals/cases.yaml::y"]
    assert "3 failed" in run_pytest(agent_option, *node_ids).stdout
    assert "1 failed in" in run_pytest(agent_option, "--skill-eval=evals", "evals/cases.yaml::y").stdout
    assert "not found" in run_pytest(agent_option, "evals/cases.yaml::z").stderr


def test_plugin_maps_xfail_and_skip_to_pytest_outcomes(repo):
    repo.write_cases(3)
    for index, metadata in enumerate([{"xfail": "No rule yet."}, {"xfail": "Fixed."}, {"skip": "Too slow."}]):
        repo.write_file(f"evals/s/case-{index}/case-meta.json", metadata)
    agent = repo.create_agent(f"note(1); say({{}} if 'action 0' in prompt else {SHIP_REPLY})")
    agent_option = f"--skill-eval-cli={agent}"
    result = run_pytest(agent_option, "--skill-eval=evals", "-ra")
    assert (result.returncode, len(repo.agent_log)) == (0, 2)
    assert "1 skipped, 1 xfailed, 1 xpassed" in result.stdout
    assert "Too slow." in result.stdout
    repo.write_file("skill-eval.toml", "strict = true")
    assert "1 failed, 1 skipped, 1 xfailed" in run_pytest(agent_option, "--skill-eval=evals").stdout


def test_plugin_creates_one_item_per_agent(repo):
    repo.write_case()
    agent_options = [
        f"--skill-eval-cli=good={repo.create_stub_agent(SHIP_REPLY)}",
        f"--skill-eval-cli=bad={repo.create_stub_agent({})}",
    ]
    output = run_pytest(*agent_options, "--skill-eval=evals").stdout
    assert "FAILED evals/s::case-1[bad]" in output
    assert "1 failed, 1 passed" in output


@pytest.mark.parametrize(
    ("file_arguments", "addopts", "command_line_arguments"),
    [
        (["--skill-eval-cli", "AGENT"], "ARGUMENTS", []),
        (["--skill-eval-cli=AGENT"], "@args.txt", []),
        (["--skill-eval-grader-cli=AGENT"], "", ["@args.txt"]),
        (["--skill-eval-allow-exec"], "@args.txt", []),
        (["--skill-eval-no-sandbox"], "ARGUMENTS", []),
        (["--skill-eval-pass-env=HOME"], "ARGUMENTS", ["--skill-eval-pass-env=LANG"]),
    ],
)
def test_plugin_rejects_execution_options_from_project_files(repo, file_arguments, addopts, command_line_arguments):
    repo.write_case()
    agent = repo.create_stub_agent(SHIP_REPLY)
    file_arguments = [argument.replace("AGENT", agent) for argument in file_arguments]
    addopts = addopts.replace("ARGUMENTS", shlex.join(file_arguments))
    repo.write_file("args.txt", "\n".join(file_arguments))
    repo.write_file("pytest.ini", f"[pytest]\naddopts = {addopts}")
    result = run_pytest("--skill-eval=evals", *command_line_arguments)
    assert (result.returncode, repo.agent_log) == (4, [])
    assert "comes from the command line or the environment" in result.stderr


@pytest.mark.parametrize("worker_count", ["0", "1"])
def test_plugin_reads_environment_variable_only_when_set_at_startup(repo, worker_count):
    repo.write_case()
    agent = repo.create_stub_agent(SHIP_REPLY)
    repo.write_file("conftest.py", f"import os; os.environ['SKILL_EVAL_CLI'] = {agent!r}")
    assert "1 skipped" in run_pytest("--skill-eval=evals", "-n", worker_count).stdout
    assert "1 passed" in run_pytest("--skill-eval=evals", "-n", worker_count, SKILL_EVAL_CLI=agent).stdout
