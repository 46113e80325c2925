"""A journal stays readable after a full disk, concurrent runs and damaged lines."""

import json
lazy import resource

import jsonschema
import pytest
from repo import SHIP_REPLY, posix_only

import skill_evals
from skill_evals.model.serialization import encode_json
from skill_evals.project.documents import load_schema
from skill_evals.store.store import RunStore


@posix_only
def test_run_stops_and_stays_resumable_when_disk_is_full(repo):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    repo.write_cases(30)
    agent = repo.create_agent(f"say({SHIP_REPLY})")
    result = repo.run_with_agent(agent, "-j", 1, preexec_fn=limit_file_size)
    assert result.exit_code == 3
    assert "cannot be written" in result.stderr
    assert 0 < len(result.statuses) == result.agent_call_count < 30

    remaining_call_count = 30 - result.agent_call_count
    # The reply whose write failed may have to be requested again.
    assert repo.run_with_agent(agent, "--resume").agent_call_count in (remaining_call_count, remaining_call_count + 1)


def test_concurrent_runs_are_both_stored_completely(repo):
    repo.write_cases(10)
    agent = repo.create_stub_agent(SHIP_REPLY)
    processes = [repo.start_cli("--cli", agent) for _ in range(2)]
    for process in processes:
        process.communicate()
    for reference in ("last", "last~1"):
        assert repo.run_cli("report", reference, "--json").statuses == ["PASS"] * 10


@pytest.mark.parametrize("padding_length", [10, 200_000])
def test_buffered_results_are_complete_in_memory_and_on_disk(repo, padding_length):
    repo.write_cases(30)
    replies_by_name = {}
    for number in range(30):
        reply = f"{'x' * padding_length} {number} {json.dumps(SHIP_REPLY)}"
        repo.write_file(f"out/case-{number}.txt", reply)
        replies_by_name[f"case-{number}"] = reply
    graded_run = skill_evals.grade_outputs("evals", "out")
    for run in (graded_run, RunStore().load_run()):
        assert {case.id.rpartition("/")[2]: case.trials[0].capture.text for case in run.cases} == replies_by_name


def test_damaged_line_loses_only_its_own_record(repo, list_journals):
    repo.write_cases(3)
    agent = repo.create_agent(f"say({{**{SHIP_REPLY}, 'about': prompt}})")
    original_cases = repo.run_with_agent(agent, "-j", 1).cases
    (journal,) = list_journals()
    lines = journal.read_bytes().splitlines(keepends=True)
    for index, line in enumerate(lines):
        damaged_lines = lines.copy()
        damaged_lines[index] = b"\xff" + line[9:]
        journal.write_bytes(b"".join(damaged_lines))

        run = RunStore().load_run()
        loaded_cases = json.loads(encode_json(run.cases))
        lost_cases = [case for case in original_cases if case not in loaded_cases]
        record_type = json.loads(line)["record"]
        assert len(lost_cases) == (1 if record_type in ("blob", "result") else 0), record_type
        assert run.exit_status == (3 if record_type in ("start", "result", "end") else 0)


def test_report_names_format_version_when_it_is_unsupported(repo):
    repo.write_file("next.json", {"schema_version": 3})
    assert "format version 3" in repo.run_cli("report", "next.json").stderr


def test_journal_and_report_match_their_schemas(two_step_repo, list_journals):
    agent = two_step_repo.create_agent(f"say({SHIP_REPLY} if 'first' in prompt else {{}})")
    result = two_step_repo.run_cli("bench", "--cli", agent, "--ablate", "--json")
    jsonschema.validate(result.json, load_schema("report"))
    validator = jsonschema.Draft202012Validator(load_schema("journal"))
    for line in list_journals()[0].read_bytes().splitlines():
        validator.validate(json.loads(line))
