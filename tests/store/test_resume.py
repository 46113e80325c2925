"""`--resume` finds the unfinished run of its command, and makes only the missing calls."""

import os

from repo import SHIP_REPLY, wait_until

SECONDS_PER_DAY = 24 * 3600


def test_killed_run_loads_as_incomplete_and_resumes(repo, list_journals):
    repo.write_cases(6)
    agent = repo.create_agent(f"note(1)\nif noted() == 5: time.sleep(99)\nsay({SHIP_REPLY})")
    with repo.start_cli("--cli", agent, "-j", 1) as process:
        wait_until(lambda: len(repo.agent_log) == 5)
        process.kill()
    with list_journals()[0].open("ab") as journal:
        journal.write(b'{"record":"reply","key":"incomplete')

    report = repo.run_cli("report", "--json")
    assert (report.exit_code, report.statuses, report.json["summary"]["not_run"]) == (3, ["PASS"] * 4, 2)
    resumed_result = repo.run_with_agent(agent, "--resume")
    assert (resumed_result.statuses, resumed_result.agent_call_count) == (["PASS"] * 6, 2)


def test_resume_finds_unfinished_run_after_other_runs_and_pruning(repo, list_journals):
    repo.write_cases(4)
    agent = repo.create_stub_agent({})
    fail_fast_options = ("--repeat", 2, "-j", 1, "--fail-fast")
    assert repo.run_with_agent(agent, *fail_fast_options, "-k", "case").agent_call_count == 2
    assert repo.run_with_agent(agent, *fail_fast_options, "-k", "case-0", "-k", "case-1").agent_call_count == 2
    for _ in range(2):
        assert repo.run_with_agent(agent, "--keep-runs", 1).agent_call_count == 4
    for journal in list_journals():
        os.utime(journal, (0, journal.stat().st_mtime - 3 * SECONDS_PER_DAY))
    repo.run_with_agent(agent, "--keep-runs", 1)

    assert repo.run_with_agent(agent, "--repeat", 2, "--resume", "--keep-runs", 1).agent_call_count == 6
    # The unfinished run of the other command is still retained, but the resumed run is now pruned.
    assert len(list_journals()) == 2
