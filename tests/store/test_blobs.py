"""Evidence is stored once on disk, and a large run does not keep it in memory."""

import copy
import json
import pickle
import shutil
import tracemalloc

import pytest
from repo import SHIP_REPLY

import skill_evals
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import SETUP_TURN, FileChange
from skill_evals.store import blobs
from skill_evals.store.store import RunStore


def read_all_store_bytes(repo):
    paths = (repo.root / ".skill-eval").rglob("*")
    return b"".join(path.read_bytes() for path in paths if path.is_file())


def generate_long_reply(prompt):
    return f"{prompt * 25_000} {json.dumps(SHIP_REPLY)}"


def test_store_writes_identical_replies_once(repo):
    repo.write_case()
    agent = repo.create_agent(f"print('un' + 'usual'); say({SHIP_REPLY})")
    repo.run_with_agent(agent, "--repeat", 3)
    assert read_all_store_bytes(repo).count(b"unusual") == 1


def test_store_writes_input_file_once_and_only_when_case_needs_reviewer(repo):
    repo.write_skill()
    shared_file = {"path": "in.txt", "content": "shared input"}
    entries = []
    for number in range(3):
        case_file = {"path": f"{number}.txt", "content": "case input"}
        entries.append({"files": [shared_file, case_file], "assertions": ["It is polite."]})
    unreviewed_file = {"path": "in.txt", "content": "unreviewed input"}
    entries.append({"files": [unreviewed_file], "assertions": [{"type": "contains", "value": "ok"}]})
    repo.write_evals_json(*entries)
    repo.run_with_agent(repo.create_stub_agent("ok"), "--repeat", 2)

    store_bytes = read_all_store_bytes(repo)
    assert store_bytes.count(b"shared input") == 1
    assert store_bytes.count(b"unreviewed input") == 0
    run = RunStore().load_run()
    assert run.inputs[run.cases[1].inputs] == {"in.txt": "shared input", "1.txt": "case input"}


def test_split_capture_shares_setup_blobs_when_one_file_differs():
    shared_changes = [FileChange(f"{number}.csv", "added", "row" * number, turn=SETUP_TURN) for number in range(200)]

    def make_capture(text):
        trial_changes = (FileChange("stamp", "added", text, turn=SETUP_TURN), FileChange("out", "added", text))
        return Capture(text, changes=(*shared_changes, *trial_changes), cost=0.1)

    metadata, first_blobs = blobs.split_capture(make_capture("a"))
    _, second_blobs = blobs.split_capture(make_capture("b"))
    unshared_bytes = sum(len(blob.value) for blob in second_blobs if blob not in first_blobs)
    assert unshared_bytes < 300
    values_by_id = {blob.id: blob.value for blob in first_blobs}
    assert blobs.try_assemble_capture(metadata, blobs.get_blob_ids(first_blobs), values_by_id.get) == make_capture("a")


def test_peak_memory_is_bounded_when_run_is_large(repo):
    repo.write_cases(100)
    tracemalloc.start()
    try:
        run = skill_evals.run("evals", generate_long_reply, settings=skill_evals.Settings(jobs=2))
        loaded_run = RunStore().load_run()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 25e6  # The replies alone take 43 MB, and the run was both executed and loaded.
    assert run.cases == loaded_run.cases

    shutil.rmtree(".skill-eval", ignore_errors=True)
    assert all(case.trials[0].capture.text == generate_long_reply(case.prompt) for case in run.cases)
    lazy_capture = run.cases[-1].trials[0].capture
    assert pickle.loads(pickle.dumps(lazy_capture)) == copy.deepcopy(lazy_capture) == lazy_capture


@pytest.mark.parametrize("command", [["run"], ["bench", "--repeat", 1, "--no-gate"]])
def test_reports_load_evidence_that_was_left_on_disk(repo, command):
    repo.write_skill()
    entries = [{"assertions": ["It is polite.", {"type": "contains", "value": value}]} for value in ("end", "x") * 2]
    repo.write_evals_json(*entries)
    agent = repo.create_agent("print(prompt[-3:] * 600_000, 'the end')")
    report_options = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", "--json"]
    result = repo.run_cli(*command, "--cli", agent, "--save-outputs", "out", *report_options)
    assert result.statuses == ["MANUAL", "FAIL"] * 2
    trials = [*case["trials"] for case in result.cases]
    assert all(trial["capture"]["text"].endswith("the end\n") for trial in trials)
    assert repo.run_cli("report", *report_options).cases == result.cases
    assert repo.run_cli("report", "-v").exit_code == result.exit_code
    assert repo.run_cli("compare", "last", "last").exit_code == 0
