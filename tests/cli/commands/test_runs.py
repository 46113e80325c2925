"""The `runs` command and its history page."""

import os
import re

from repo import SHIP_REPLY

from skill_evals import Status
from skill_evals.store.store import RunStore


def test_runs_lists_store_or_reports_newest_first(repo):
    assert "No run is stored" in repo.run_cli("runs").stdout
    repo.write_cases(2)
    repo.commit()
    for label, reply in (("good", SHIP_REPLY), ("bad", {})):
        result = repo.run_with_agent(repo.create_stub_agent(reply), "--label", label)
        repo.write_file(f"reports/{label}/report.json", result.stdout)
    repo.write_file("reports/other.json", {})
    runs = repo.run_cli("runs", "--json").json["runs"]
    assert [(run["label"], run["pass_rate"], len(run["commit"])) for run in runs] == [("bad", 0, 40), ("good", 1, 40)]
    assert repo.run_cli("runs", "reports", "reports/good/report.json", "--json").json["runs"] == runs
    assert re.search(r"bad .* 0/2 +0%\n.* good .* 2/2 +100%", repo.run_cli("runs").stdout)
    assert "other.json is not a JSON report" in repo.run_cli("runs", "reports/other.json").stderr
    assert repo.run_cli("runs", "reports", "--html", "reports/bad/report.json").exit_code == 2


def test_history_page_plots_each_skill_and_agent_and_escapes_text(repo):
    for skill in ("deploy", "review"):
        repo.write_skill(skill)
        repo.write_evals_json({"assertions": [{"type": "contains", "value": "yes"}]}, skill=skill)
    agents = ["--cli", f"good={repo.create_stub_agent('yes')}", "--cli", f"bad={repo.create_stub_agent('no')}"]
    for _ in range(2):
        repo.run_cli(*agents, "--label", "<img src=x>")
    assert repo.run_cli("runs", "--html", "pages/history.html").exit_code == 0
    page = (repo.root / "pages/history.html").read_text(encoding="utf-8")
    assert re.findall(r"<h2>(\w+)", page) == ["deploy", "review", "Runs"]
    markers = re.findall(r'<circle cx="([\d.]+)%" cy="([\d.]+)%".*?<title>(\w+)', page)
    assert markers == [(x, y, name) for name, y in (("bad", "100.0"), ("good", "0.0")) for x in ("0.0", "100.0")] * 2
    assert not re.search(r"<img|<script|https?:", page)


def test_runs_reuses_stored_summary_until_mark_invalidates_it(repo):
    repo.write_case(expected={"reason": "It is ready to be shipped."})
    repo.run_with_agent(repo.create_stub_agent({"reason": "All is well."}))
    assert "0/1" in repo.run_cli("runs").stdout
    store = RunStore()
    (journal,) = store.list_journal_paths()
    journal_status = journal.stat()
    journal_content = journal.read_bytes()

    # With the same size and modification time, only a listing that reads the journal can notice the damage.
    journal.write_bytes(b"x" * len(journal_content))
    os.utime(journal, ns=(journal_status.st_atime_ns, journal_status.st_mtime_ns))
    assert "0/1" in repo.run_cli("runs").stdout
    journal.write_bytes(journal_content)

    store.marks.add(store.load_run().cases[0], Status.PASS, "")
    assert "1/1" in repo.run_cli("runs").stdout
