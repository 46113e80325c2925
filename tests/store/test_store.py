"""Pruning, finding and querying stored runs."""

from repo import SHIP_REPLY


def test_store_prunes_old_runs_and_is_ignored_by_git(repo, list_journals):
    repo.write_case()
    run_ids = []
    for _ in range(3):
        result = repo.run_with_agent(repo.create_stub_agent(SHIP_REPLY), "--keep-runs", 2)
        run_ids.append(result.json["plan"]["id"])
    assert [journal.stem for journal in list_journals()] == run_ids[1:]
    assert (repo.root / ".skill-eval/.gitignore").read_text() == "*\n"


def test_last_failed_uses_newest_result_of_each_case(repo):
    repo.write_cases(3)
    repo.run_with_agent(repo.create_agent(f"say({SHIP_REPLY} if 'action 0' in prompt else {{}})"))
    repo.run_with_agent(repo.create_stub_agent(SHIP_REPLY), "-k", "case-1")
    assert repo.run_cli("list", "-q", "--last-failed").stdout == "evals/s/case-2\n"


def test_label_refers_to_newest_run_with_that_label(repo):
    repo.write_case()
    for reply, label in ((SHIP_REPLY, "main"), ({}, "main"), (SHIP_REPLY, "other")):
        repo.run_with_agent(repo.create_stub_agent(reply), "--label", label)
    assert repo.run_cli("report", "main", "--json").statuses == ["FAIL"]


def test_prune_runs_retains_labelled_run(repo):
    repo.write_case()
    agent = repo.create_stub_agent(SHIP_REPLY)
    for arguments in (("--label", "main"), (), ()):
        repo.run_with_agent(agent, "--keep-runs", 1, *arguments)
    assert [run["label"] for run in repo.run_cli("runs", "--json").json["runs"]] == ["", "main"]
