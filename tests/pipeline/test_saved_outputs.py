"""`--save-outputs`, and grading of the files that it writes."""

import json
from pathlib import Path

import pytest
from repo import SHIP_REPLY, posix_only

import skill_evals
from skill_evals.model.episodes import Capture
from skill_evals.store.outputs import save_case_outputs

USER_FILE_CONTENT = "flask"


def run_and_save(repo, agent, *arguments):
    """Run `agent` with `arguments`, and save its replies in the directory `out`."""
    return repo.run_with_agent(agent, "--save-outputs", "out", *arguments)


def grade_outputs(repo, output_directory="out"):
    return repo.run_cli("grade", "--outputs", output_directory, "--json")


@pytest.mark.parametrize("filename", ["case-1.txt", "case-1.txt.capture"])
def test_save_outputs_fails_before_any_call_when_user_file_exists(repo, filename):
    repo.write_cases(2)
    user_file = repo.write_file(f"out/evals/s/{filename}", USER_FILE_CONTENT)
    result = run_and_save(repo, repo.create_stub_agent(SHIP_REPLY))
    assert result.exit_code == 2
    assert filename in result.stderr
    assert repo.agent_log == []
    assert user_file.read_text() == USER_FILE_CONTENT


def test_bench_fails_before_any_call_when_user_file_exists_in_variant_directory(repo):
    repo.write_skill()
    repo.write_evals_json({"id": "one", "assertions": [{"type": "contains", "value": "canary"}]})
    case_id = skill_evals.load_cases(".")[0].id
    user_file = repo.write_file(f"out/without/{case_id}.txt", USER_FILE_CONTENT)
    result = repo.run_cli("bench", "--cli", repo.create_agent("note(1)"), "--save-outputs", "out")
    assert result.exit_code == 2
    assert "would replace" in result.stderr
    assert repo.agent_log == []
    assert user_file.read_text() == USER_FILE_CONTENT


def test_save_outputs_keeps_user_file_when_capture_file_has_no_digest(repo):
    repo.write_case()
    user_file = repo.write_file("out/evals/s/case-1.txt", USER_FILE_CONTENT)
    repo.write_file("out/evals/s/case-1.txt.capture", {})
    assert run_and_save(repo, repo.create_stub_agent(SHIP_REPLY)).exit_code == 2
    assert user_file.read_text() == USER_FILE_CONTENT


def test_save_outputs_keeps_reply_when_its_capture_file_is_missing(repo):
    repo.write_case()
    run_and_save(repo, repo.create_stub_agent(SHIP_REPLY))
    reply_file = repo.root / "out/evals/s/case-1.txt"
    saved_reply = reply_file.read_text()
    reply_file.with_suffix(".txt.capture").unlink()
    assert run_and_save(repo, repo.create_stub_agent("other")).exit_code == 2
    assert reply_file.read_text() == saved_reply


def test_save_outputs_replaces_saved_files_only_when_unmodified(repo):
    repo.write_cases(2)
    agent = repo.create_stub_agent(SHIP_REPLY)
    assert run_and_save(repo, agent, "--repeat", 3).exit_code == 0
    assert run_and_save(repo, agent, "--repeat", 1).exit_code == 0
    assert [len(case["trials"]) for case in grade_outputs(repo).cases] == [1, 1]

    repo.write_file("out/evals/s/case-1.txt", "{}")
    assert run_and_save(repo, agent).exit_code == 2
    assert grade_outputs(repo).statuses == ["PASS", "FAIL"]


@posix_only
def test_save_outputs_does_not_follow_symlink(repo):
    repo.write_case()
    outside_directory = repo.parent_directory / "outside"
    outside_directory.mkdir()
    (repo.root / "out").mkdir()
    (repo.root / "out/evals").symlink_to(outside_directory)
    assert run_and_save(repo, repo.create_stub_agent(SHIP_REPLY)).exit_code == 2
    assert not list(outside_directory.iterdir())


def test_save_outputs_removes_stale_replies_when_run_stops_early(repo):
    repo.write_cases(3)
    run_and_save(repo, repo.create_stub_agent(SHIP_REPLY))
    run_and_save(repo, repo.create_stub_agent({}), "--fail-fast", "-j", 1)
    assert grade_outputs(repo).statuses == ["FAIL", "ERROR", "ERROR"]


def test_save_outputs_creates_directory_for_each_agent(repo):
    repo.write_case()
    good_agent = repo.create_stub_agent(SHIP_REPLY)
    bad_agent = repo.create_stub_agent({})
    run_and_save(repo, f"good={good_agent}", "--cli", f"bad={bad_agent}")
    assert grade_outputs(repo, "out/good").statuses == ["PASS"]
    assert grade_outputs(repo, "out/bad").statuses == ["FAIL"]
    assert "a directory for each agent" in grade_outputs(repo).cases[0]["message"]


def test_grade_reproduces_statuses_of_latest_live_run(repo):
    repo.write_skill()
    assertions = [{"type": "contains", "file": "out.md", "substring": "done"}]
    entries = [{"id": name, "prompt": name, "assertions": assertions} for name in ("write", "idle", "crash", "..")]
    repo.write_evals_json(*entries)
    agent = repo.create_agent("""
        if "idle" not in prompt:
            open("out.md", "w").write("done")
        print("ok")
        sys.exit("crash" in prompt)
    """)
    run_and_save(repo, agent, "--repeat", 3)
    live_result = run_and_save(repo, agent, "--repeat", 2)
    offline_result = grade_outputs(repo)
    assert live_result.statuses == ["PASS", "FAIL", "ERROR", "PASS"]
    assert offline_result.statuses == live_result.statuses
    assert [len(case["trials"]) for case in offline_result.cases] == [2] * 4


def test_grade_restores_complete_evidence(repo):
    repo.write_cases(2)
    repo.write_file("evals/s/case-0/files/old.txt", "old")
    agent = repo.create_agent(f"os.remove('old.txt'); open('new.txt', 'w').write('new'); say({SHIP_REPLY})")
    live_result = run_and_save(repo, agent)
    assert live_result.statuses == ["PASS", "ERROR"]
    assert grade_outputs(repo).cases == live_result.cases


def test_grade_keeps_outputs_when_settings_have_save_outputs(repo):
    repo.write_case()
    settings = skill_evals.Settings(save_outputs="out")
    skill_evals.run("evals", repo.create_stub_agent(SHIP_REPLY), settings=settings)
    run = skill_evals.grade_outputs("evals", "out", settings=settings)
    assert run.cases[0].status == "PASS"
    assert grade_outputs(repo).statuses == ["PASS"]


@posix_only
def test_grade_evaluates_action_checks_without_running_commands(repo):
    repo.write_case(
        pushed={"type": "ran", "command": "gh pr"},
        tidy={"type": "files_changed", "only": ["made.txt"]},
        built={"type": "command", "run": "test -f made.txt"},
    )
    repo.write_file("evals/s/scenario.yaml", {"setup": "echo rows > data.csv", "commands": {"gh": [{"stdout": "ok"}]}})
    agent = repo.create_agent(f"os.system('gh pr create > made.txt'); say({SHIP_REPLY})")
    live_result = run_and_save(repo, agent, "--allow-exec", "--no-sandbox")
    assert live_result.statuses == ["PASS"]
    assert grade_outputs(repo).cases == live_result.cases


def test_grade_detects_error_reply_when_checks_no_longer_expect_it(repo):
    repo.write_file("evals/s/case-1/prompt.md", "Quote the message.")
    repo.write_file("evals/s/case-1/assertions.json", {"quotes": {"type": "contains", "substring": "Not logged in"}})
    agent = repo.create_stub_agent("Not logged in. Please run /login")
    assert run_and_save(repo, agent).statuses == ["PASS"]
    assert grade_outputs(repo).statuses == ["PASS"]

    repo.write_file("evals/s/case-1/assertions.json", {"short": {"type": "max_length", "max": 99}})
    assert grade_outputs(repo).statuses == ["ERROR"]


@posix_only
@pytest.mark.parametrize(
    ("check", "has_task_digest", "expected_status"),
    [
        ({"type": "command", "run": "test -f old"}, True, "ERROR"),
        ({"type": "command", "run": "test -f old"}, False, "PASS"),
        ({"type": "contains", "substring": "ship"}, True, "PASS"),
    ],
)
def test_grade_rejects_only_actions_recorded_for_another_task(repo, check, has_task_digest, expected_status):
    repo.write_case(check=check)
    repo.write_file("evals/s/scenario.yaml", {"setup": "touch old"})
    assert run_and_save(repo, repo.create_stub_agent(SHIP_REPLY), "--allow-exec", "--no-sandbox").statuses == ["PASS"]
    if not has_task_digest:
        sidecar_path = "out/evals/s/case-1.txt.capture"
        sidecar = json.loads(Path(sidecar_path).read_text())
        del sidecar["task_digest"]
        repo.write_file(sidecar_path, sidecar)
    repo.write_file("evals/s/scenario.yaml", {"setup": "touch new"})
    assert grade_outputs(repo).statuses == [expected_status]


@pytest.mark.parametrize(
    ("new_text", "expected_status"),
    [("", "ERROR"), ('{"action": "ship"}', "ERROR"), ('{"action":"ship"} End.', "PASS"), ('{"action": 1}', "FAIL")],
)
def test_grade_rejects_output_only_when_truncated(repo, new_text, expected_status):
    repo.write_case(expected={"action": "ship"})
    run_and_save(repo, repo.create_stub_agent('{"action": "ship"}\nEnd.'))
    repo.write_file("out/evals/s/case-1.txt", new_text)
    assert [case["status"] for case in grade_outputs(repo).json["cases"]] == [expected_status]


@posix_only
def test_save_case_outputs_writes_no_repeat_when_one_write_fails(tmp_path):
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, original_limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_case_outputs(tmp_path, "case", [Capture("Short."), Capture("x" * 20_000)], "digest")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert list(tmp_path.iterdir()) == []
