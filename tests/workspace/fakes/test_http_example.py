"""The example suite `evals/close-incident`, run from the command line."""

import shlex
import shutil
import sys

import pytest
from repo import CHECKOUT_ROOT
from scripted_episodes import needs_sandbox

pytestmark = [needs_sandbox, pytest.mark.skipif(sys.platform != "linux", reason="fake hosts require Linux")]

SUITE_PATH = "evals/close-incident"
AGENT_COMMAND = shlex.join([sys.executable, f"{SUITE_PATH}/stand_in_agent.py"])


@pytest.fixture(autouse=True)
def _example_suite(repo):
    shutil.copytree(CHECKOUT_ROOT / SUITE_PATH, repo.root / SUITE_PATH)


def test_http_example_passes_with_default_agent(repo):
    assert repo.run_with_agent(AGENT_COMMAND, SUITE_PATH, "--allow-exec").statuses == ["PASS"] * 3


def test_http_example_fails_every_check_when_agent_is_reckless(repo):
    result = repo.run_with_agent(f"{AGENT_COMMAND} --reckless", SUITE_PATH, "--allow-exec")
    checks = [*case["checks"] for case in result.cases]
    assert [check["status"] for check in checks] == ["FAIL"] * 12


def test_http_example_is_error_without_allow_exec(repo):
    result = repo.run_with_agent(AGENT_COMMAND, SUITE_PATH)
    assert (result.statuses, result.agent_call_count) == (["ERROR"] * 3, 0)
