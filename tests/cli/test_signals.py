"""A run writes its reports and returns its exit status after a signal or a closed standard output."""

import signal

from repo import SHIP_REPLY, posix_only, wait_until


def test_run_completes_when_stdout_is_closed(repo):
    repo.write_cases(3)
    process = repo.start_cli("--cli", repo.create_stub_agent(SHIP_REPLY), "--markdown", "report.md")
    process.stdout.close()
    assert process.wait(60) == 0
    assert "3 passed" in (repo.root / "report.md").read_text(encoding="utf-8")


@posix_only
def test_run_writes_reports_when_interrupted_repeatedly(repo):
    repo.write_cases(2)
    hang_and_ignore_sigterm = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); note(1); time.sleep(60)"
    agent = repo.create_agent(f"if '1' in prompt: {hang_and_ignore_sigterm}\nsay({SHIP_REPLY})")
    process = repo.start_cli("--cli", agent, "-j", 1, "--markdown", "report.md")
    wait_until(lambda: repo.agent_log)
    wait_until(lambda: process.send_signal(signal.SIGINT) or (repo.root / "report.md").exists())
    process.communicate(timeout=30)
    assert process.returncode == 130
    assert "1 passed" in (repo.root / "report.md").read_text(encoding="utf-8")
