"""The JSON report."""

import json

from reports.records import make_case_result, make_findings, make_trial_result
from reports.rendering import render_json_document

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import FileChange
from skill_evals.store.store import RunStore


def test_json_report_stores_setup_text_once_and_round_trips(repo):
    setup_change = FileChange("data.csv", "added", "a,row\n" * 20_000, turn=0)
    trial = make_trial_result(capture=Capture(text="Hi", changes=(setup_change,)))
    cases = [make_case_result(name, trial) for name in "abc"]
    document = render_json_document(make_findings(*cases))
    assert json.dumps(document).count("a,row") == 20_000
    report_path = repo.write_file("r.json", document)
    loaded_run = RunStore().load_run(str(report_path))
    assert [case.trials[0].capture.changes[0].text for case in loaded_run.cases] == [setup_change.text] * 3


def test_json_report_preserves_agent_order_of_stored_run(repo):
    repo.write_case()
    agent = repo.create_stub_agent({})
    repo.write_file("r.json", repo.run_with_agent(f"zeta={agent}", "--cli", f"alpha={agent}").stdout)
    for reference in ("last", "r.json"):
        agent_scores = repo.run_cli("report", reference, "--json").json["agents"]
        assert [score["name"] for score in agent_scores] == ["zeta", "alpha"]
