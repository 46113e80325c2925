"""The files that each release stored still load without loss. The samples are in `stored/`."""

import json
import shutil
from pathlib import Path

import pytest
import store_samples as samples

from skill_evals.store.store import RunStore

SAMPLES_DIRECTORY = Path(__file__).with_name("stored")
SAVE_OUTPUTS_ARGUMENTS = ("notes", "--cli", "echo fresh", "--save-outputs", "out")
MIGRATED_KEYS = ("schema_version", "tools", "skills", "files")


@pytest.fixture(params=sorted(path.name for path in SAMPLES_DIRECTORY.iterdir()))
def sample_directory(repo, request):
    """The directory of one format's sample. The sample's project and store are copied to `repo`."""
    directory = SAMPLES_DIRECTORY / request.param
    samples.write_sample_project(repo.root)
    shutil.copytree(directory / "store", repo.root / ".skill-eval")
    return directory


def assert_preserves(actual, stored):
    """Assert that the JSON value `actual` has all the data in `stored`. It may omit a key whose value is empty."""
    if isinstance(stored, dict):
        for key in stored.keys() - MIGRATED_KEYS:
            if key in actual:
                assert_preserves(actual[key], stored[key])
            else:
                assert not stored[key], key
    elif isinstance(stored, list):
        for actual_item, stored_item in zip(actual, stored, strict=True):
            assert_preserves(actual_item, stored_item)
    else:
        assert actual == stored


@pytest.mark.parametrize(("run_reference", "report_name"), [("last", "run.json"), ("last~1", "bench.json")])
def test_report_preserves_data_of_stored_journal_and_report(repo, sample_directory, run_reference, report_name):
    report_path = sample_directory / report_name
    stored_report = json.loads(report_path.read_text(encoding="utf-8"))
    for reference in (run_reference, report_path):
        actual_report = repo.run_cli("report", reference, "--json").json
        for key in ("summary", "cases", "plan", "spend", "ending", "instructions"):
            assert_preserves(actual_report[key], stored_report[key])


@pytest.mark.parametrize(
    "report_path", sorted(SAMPLES_DIRECTORY.glob("*/acting.json")), ids=lambda path: path.parent.name
)
def test_report_preserves_data_when_run_has_scenarios_and_several_agents(repo, report_path):
    stored_report = json.loads(report_path.read_text(encoding="utf-8"))
    journal_path = report_path.with_suffix(".jsonl")
    for path in (report_path, journal_path):
        actual_report = repo.run_cli("report", path, "--json").json
        for key in ("summary", "cases", "plan", "inputs", "set_up_texts"):
            assert_preserves(actual_report[key], stored_report[key])
        assert path.read_bytes().count(b"299\\n300") == 1  # The file that the setup created is stored once.
    assert RunStore().load_run(str(report_path)) == RunStore().load_run(str(journal_path))


def test_load_run_restores_tool_calls_skills_files_and_marks(sample_directory):
    for reference in ("last", str(sample_directory / "run.json")):
        run = RunStore().load_run(reference)
        results_by_name = {result.id.rpartition("/")[2]: result for result in run.cases}
        capture = results_by_name["files"].trials[0].capture
        assert [(call.kind, call.command) for call in capture.tool_calls] == [("skill", ""), ("shell", "git status")]
        assert [skill.name for skill in capture.skills] == ["notes"]
        assert ("made.md", "new\n") in [(change.path, change.text) for change in capture.changes]
        marked_result = results_by_name["prose"]
        assert (marked_result.status, marked_result.mark.note) == ("PASS", "A model-written sample mark.")


@pytest.mark.parametrize(("prefix", "is_damage"), [(b"\xef\xbb\xbf", False), (b"junk", True)], ids=["bom", "damage"])
def test_load_run_keeps_evidence_when_first_line_has_prefix(sample_directory, prefix, is_damage):
    original_run = RunStore().load_run()
    journal_path = RunStore().list_journal_paths()[-1]
    journal_path.write_bytes(prefix + journal_path.read_bytes())
    run = RunStore().load_run()
    assert run.cases == original_run.cases
    assert bool(run.termination.stop_reason) is is_damage


def test_commands_accept_stored_runs(repo, sample_directory):
    summaries = repo.run_cli("runs", "--json").json["runs"]
    assert [summary["pass_rate"] for summary in summaries] == [0.75, 0.5, 1]
    assert repo.run_cli("list", "-q", "--last-failed").stdout.split() == ["notes/evals/evals.json/missed"]
    assert repo.run_cli("report", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md").exit_code == 1
    assert "evals.json -k missed --cli" in repo.run_cli("report").stdout
    assert repo.run_cli("compare", "last", sample_directory / "run.json").exit_code == 0


def test_grade_accepts_stored_outputs(repo, sample_directory):
    cases = repo.run_cli("grade", "notes", "--outputs", sample_directory / "outputs", "--json").cases
    assert [case["checks"][0]["status"] for case in cases] == ["PASS", "FAIL", "MANUAL", "PASS"]
    changes = cases[3]["trials"][0]["capture"]["changes"]
    kinds_by_path = {change["path"]: change["kind"] for change in changes}
    assert kinds_by_path == {"edited.md": "changed", "made.md": "added", "gone.md": "deleted"}


@pytest.mark.parametrize("sample_directory", ["v2"], indirect=True)
def test_save_outputs_replaces_stored_outputs_unless_edited(repo, sample_directory):
    output_directory = shutil.copytree(sample_directory / "outputs", repo.root / "out")
    output_path = output_directory / "notes/evals/evals.json/reply.txt"
    original_text = output_path.read_text()

    output_path.write_text("hello, edited")
    assert repo.run_cli(*SAVE_OUTPUTS_ARGUMENTS).exit_code == 2
    assert output_path.read_text() == "hello, edited"

    output_path.write_text(original_text)
    assert repo.run_cli(*SAVE_OUTPUTS_ARGUMENTS).exit_code == 1
    assert output_path.read_text().strip() == "fresh"


@pytest.mark.parametrize("sample_directory", ["v1"], indirect=True)
def test_save_outputs_changes_nothing_when_outputs_are_format_1(repo, sample_directory):
    output_directory = shutil.copytree(sample_directory / "outputs", repo.root / "out")
    original_contents = {path: path.read_bytes() for path in output_directory.rglob("*.txt*")}
    result = repo.run_cli(*SAVE_OUTPUTS_ARGUMENTS)
    assert result.exit_code == 2
    assert "--save-outputs would replace" in result.stderr
    assert {path: path.read_bytes() for path in output_directory.rglob("*.txt*")} == original_contents


@pytest.mark.parametrize(
    ("sample_directory", "expected_call_count"), [("v1", 2), ("v2", 0)], indirect=["sample_directory"]
)
@pytest.mark.parametrize("option", ["cache", "resume"])
def test_new_run_reuses_marks_of_any_format_and_replies_of_format_2(sample_directory, expected_call_count, option):
    script_globals = {}
    exec(samples.FUNCTION_AGENT_SCRIPT, script_globals)
    run = script_globals["run"](**{option: True})
    assert (run.spend.agent_calls, run.spend.reused_calls) == (expected_call_count, 2 - expected_call_count)
    assert [(result.status, bool(result.mark)) for result in run.cases] == [("PASS", False), ("PASS", True)]


def test_improve_accepts_stored_plan_and_undo_record(repo, sample_directory):
    assert "farewell" in repo.run_cli("improve", "--plan", sample_directory / "plan.json").stdout
    skill_path = repo.write_file("notes/SKILL.md", samples.SKILL_TEXT + "Be brief.\n")
    assert repo.run_cli("improve", "--undo").exit_code == 0
    assert skill_path.read_text() == samples.SKILL_TEXT
