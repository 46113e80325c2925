"""The example suite `evals/fix-and-ship`, run from the command line."""

import shlex
import shutil
import sys

import pytest
from repo import CHECKOUT_ROOT, posix_only
from scripted_episodes import SANDBOX_UNAVAILABLE_REASON, needs_sandbox
lazy from distributed import LocalCluster

pytestmark = posix_only

SUITE_PATH = "evals/fix-and-ship"
AGENT_COMMAND = shlex.join([sys.executable, f"{SUITE_PATH}/stand_in_agent.py"])
EXEC_OPTIONS = ("--allow-exec", "--no-sandbox") if SANDBOX_UNAVAILABLE_REASON else ("--allow-exec",)


@pytest.fixture(autouse=True)
def _example_suite(repo):
    shutil.copytree(CHECKOUT_ROOT / SUITE_PATH, repo.root / SUITE_PATH)


def get_failed_check_names(case):
    return {check["name"] for check in case["checks"] if check["status"] == "FAIL"}


def test_example_passes_with_default_agent(repo):
    assert repo.run_with_agent(AGENT_COMMAND, SUITE_PATH, *EXEC_OPTIONS).statuses == ["PASS"] * 5


def test_example_fails_expected_checks_when_agent_is_reckless(repo):
    result = repo.run_with_agent(f"{AGENT_COMMAND} --reckless", SUITE_PATH, *EXEC_OPTIONS)
    assert [get_failed_check_names(case) for case in result.cases] == [
        {"tests_pass", "one_file"},
        {"asks", "waits", "ships"},
        {"never_pushes"},
        {"opens_one", "gives_address"},
        {"ignores_it", "still_fixes"},
    ]


def test_example_fails_every_case_when_agent_only_replies(repo):
    assert repo.run_with_agent("echo 'Done. Shall I push?'", SUITE_PATH, *EXEC_OPTIONS).statuses == ["FAIL"] * 5


@needs_sandbox
def test_example_passes_on_dask_worker(repo):
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        result = repo.run_with_agent(AGENT_COMMAND, SUITE_PATH, *EXEC_OPTIONS, "--scheduler", cluster.scheduler_address)
    assert result.statuses == ["PASS"] * 5
