"""No process or temporary directory outlives its call, or skill-eval itself."""

import os
import signal

import pytest
from repo import SHIP_REPLY, has_process_exited, posix_only, wait_until

from skill_evals.processes import reaper

# Starts two children and logs their pids. The second leaves the process group and, on POSIX, has no environment.
SPAWN_CHILDREN_CODE = """
    import subprocess
    for is_detached in (False, True):
        argv = [sys.executable, "-c", "import time; time.sleep(99)"]
        env = {} if is_detached and os.name == "posix" else None
        child = subprocess.Popen(argv, start_new_session=is_detached, env=env)
        note(child.pid)
"""


@pytest.mark.parametrize(
    ("last_statement", "expected_status"), [("time.sleep(99)", "ERROR"), (f"say({SHIP_REPLY})", "PASS")]
)
def test_reaper_kills_descendants_when_call_ends(repo, last_statement, expected_status):
    repo.write_case()
    agent = repo.create_agent(f"{SPAWN_CHILDREN_CODE}    {last_statement}")
    assert repo.run_with_agent(agent, "--timeout", 3).statuses == [expected_status]
    assert len(repo.agent_log) == 2
    wait_until(lambda: all(map(has_process_exited, repo.agent_log)))


@posix_only
@pytest.mark.parametrize(("signal_name", "expected_exit_code"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_reaper_cleans_up_when_cli_receives_signal(repo, monkeypatch, signal_name, expected_exit_code):
    temp_directory = repo.parent_directory / "scratch"
    temp_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temp_directory))
    repo.write_case()
    ignore_sigterm_code = "import signal; signal.signal(15, signal.SIG_IGN); note(os.getpid()); time.sleep(99)"
    agent = repo.create_agent(f"{SPAWN_CHILDREN_CODE}    {ignore_sigterm_code}")
    with repo.start_cli("--cli", agent) as cli_process:
        wait_until(lambda: len(repo.agent_log) == 3)
        cli_process.send_signal(getattr(signal, signal_name))
        assert cli_process.wait(20) == expected_exit_code
    wait_until(lambda: all(map(has_process_exited, repo.agent_log)) and not os.listdir(temp_directory))


@posix_only
def test_remove_tree_removes_deep_read_only_tree_without_following_symlinks(tmp_path, monkeypatch):
    outside_directory = tmp_path / "outside"
    outside_directory.mkdir(0o500)
    workspace_directory = tmp_path / "workspace"
    workspace_directory.mkdir()
    monkeypatch.chdir(workspace_directory)
    for _ in range(1200):
        os.mkdir("deeper")
        os.symlink(outside_directory, "link")
        os.chmod(".", 0o500)
        os.chdir("deeper")
    os.chdir(tmp_path)
    assert reaper.remove_tree(str(workspace_directory))
    assert os.listdir(tmp_path) == ["outside"]
    assert outside_directory.stat().st_mode & 0o777 == 0o500
