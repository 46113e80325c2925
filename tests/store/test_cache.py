"""`--cache` reuses a reply only while nothing that could affect it has changed."""

import json
import shlex
import sys

import pytest
from repo import SHIP_REPLY

import skill_evals
from skill_evals.agents import fingerprint
from skill_evals.errors import UsageError


def test_cache_calls_agent_only_for_changed_episodes(two_step_repo):
    repo = two_step_repo
    agent = repo.create_stub_agent(SHIP_REPLY)
    assert repo.run_with_agent(agent).agent_call_count == 2

    repo.write_case(expected={"action": "hold"}, suite="evals/One")
    regraded_result = repo.run_with_agent(agent, "--cache")
    assert regraded_result.agent_call_count == 0
    assert regraded_result.statuses == ["FAIL", "PASS"]
    assert regraded_result.json["spend"]["calls_saved"] == 2

    repo.write_file("SKILL.md", "## One\nfirst\n## Two\nedited\n")
    assert repo.run_with_agent(agent, "--cache").agent_call_count == 1
    assert repo.run_with_agent(agent, "--cache", "--repeat", 2).agent_call_count == 2

    repo.write_file("evals/One/case-1/files/input.txt", "new")
    assert repo.run_with_agent(agent, "--cache").agent_call_count == 1

    with open(shlex.split(agent)[-1], "a") as script:
        script.write("\n# edited")
    assert repo.run_with_agent(agent, "--cache").agent_call_count == 2


def test_cache_reuses_judge_verdicts_but_not_errors(repo):
    repo.write_case(expected={"reason": "so"})
    agent = repo.create_agent("note(1); say({'reason': 'thus'}); sys.exit(noted() == 1)")
    judge = repo.create_stub_judge(True)
    for status, agent_call_count, judge_call_count in (("ERROR", 1, 0), ("PASS", 1, 1), ("PASS", 0, 0)):
        result = repo.run_with_agent(agent, "--cache", "--grader-cli", judge)
        assert result.statuses == [status]
        assert result.agent_call_count == agent_call_count
        assert result.json["spend"]["judge_calls"] == judge_call_count


@pytest.mark.parametrize(("script_path", "argument"), [("a/run.py", "run.py"), ("a/pkg/__main__.py", "pkg")])
def test_cache_misses_when_script_in_agent_directory_changes(repo, script_path, argument):
    repo.write_case()
    command = shlex.join([sys.executable, "-B", argument])
    for reply, status in ((SHIP_REPLY, "PASS"), ({}, "FAIL")):
        repo.write_file(script_path, f"print({json.dumps(reply)!r})")
        assert repo.run_with_agent(command, "--cli-cwd", "a", "--cache").statuses == [status]


def test_cache_misses_when_stored_reply_was_modified(repo, list_journals):
    repo.write_case()
    agent = repo.create_stub_agent({"action": "hold"})
    repo.run_with_agent(agent)
    (journal,) = list_journals()
    journal.write_bytes(journal.read_bytes().replace(b"hold", b"ship"))
    result = repo.run_with_agent(agent, "--cache")
    assert (result.statuses, result.agent_call_count) == (["FAIL"], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ptrace")
@pytest.mark.parametrize(
    ("trace", "program", "expected_call_count"), [(True, "mkdir", 0), (True, "absent", 1), (False, "mkdir", 1)]
)
def test_cache_is_reused_for_added_ran_check_only_when_program_was_recorded(repo, trace, program, expected_call_count):
    def run_case(check):
        cases = {"trace": trace, "cases": [{"name": "a", "prompt": "Go.", "assertions": {"x": check}}]}
        repo.write_file("evals/cases.yaml", json.dumps(cases))
        agent = "sh -c 'mkdir out; absent 2>/dev/null; echo Done.'"
        return repo.run_with_agent(agent, "evals", "--allow-exec", "--no-sandbox", "--cache")

    assert run_case({"type": "contains", "substring": "Done"}).statuses == ["PASS"]
    ban = {"type": "ran", "command": program, "negate": True}
    for call_count in (expected_call_count, 0):
        result = run_case(ban)
        assert (result.statuses, result.agent_call_count) == (["FAIL"], call_count)


@pytest.mark.parametrize(
    ("changed_path", "expected_call_count"),
    [("rules.py", 1), ("new.py", 1), ("lib/deep/util.py", 1), ("config.json", 1), ("calls.log", 0), ("other/a.py", 0)],
)
def test_cache_covers_code_beside_script(repo, changed_path, expected_call_count):
    repo.write_case()
    for path in ("rules.py", "lib/deep/util.py", "config.json", "calls.log", "other/a.py"):
        repo.write_file(f"bot/{path}", "# Loads lib.deep.util and config.json, and writes calls.log.")
    repo.write_file("bot/main.py", "import rules; print('{}')")
    agent = shlex.join([sys.executable, "bot/main.py"])
    repo.run_with_agent(agent)
    repo.write_file(f"bot/{changed_path}", "# Changed.")
    assert repo.run_with_agent(agent, "--cache").agent_call_count == expected_call_count


@pytest.mark.parametrize(
    ("code", "changed_path", "expected_call_count"),
    [
        ("open('rules.txt')", "rules.txt", 1),
        ("open('examples.jsonl', 'r')", "examples.jsonl", 1),
        ("cat data/labels/en.csv", "data/labels/en.csv", 1),
        ("cat prompts/*.txt", "prompts/first.txt", 1),
        ("import lib", "lib/table.tsv", 1),
        ("open('memory.txt', 'a'); open('memory.txt')", "memory.txt", 1),
        ("open('calls.jsonl', 'a')", "calls.jsonl", 0),
        ("echo 1 >> calls.txt", "calls.txt", 0),
        ("open('rules.txt')", "notes.txt", 0),
    ],
)
def test_cache_covers_data_files_that_script_reads(repo, code, changed_path, expected_call_count):
    repo.write_case()
    repo.write_file("bot/main.py", f"print('{{}}')  # {code}")
    repo.write_file("bot/lib/loader.py", "open('table.tsv')")
    repo.write_file(f"bot/{changed_path}", "Old.")
    agent = shlex.join([sys.executable, "bot/main.py"])
    repo.run_with_agent(agent)
    repo.write_file(f"bot/{changed_path}", "New.")
    assert repo.run_with_agent(agent, "--cache").agent_call_count == expected_call_count


def test_cache_covers_working_directory_except_own_output(repo):
    repo.write_case()
    repo.write_file("docs/rules.txt", "Old.")
    arguments = (repo.create_stub_agent({}), "--cli-cwd", ".", "--cache", "--html", "r.html", "--save-outputs", "out")
    assert [repo.run_with_agent(*arguments).agent_call_count for _ in range(2)] == [1, 0]
    repo.write_file("docs/rules.txt", "New.")
    assert repo.run_with_agent(*arguments).agent_call_count == 1


def test_cache_is_refused_when_working_directory_has_too_many_files(repo, monkeypatch):
    monkeypatch.setattr(fingerprint, "MAX_SOURCE_FILE_COUNT", 1)
    repo.write_case()
    with pytest.raises(UsageError, match="cannot reuse the replies"):
        skill_evals.run("evals", repo.create_stub_agent({}), settings=skill_evals.Settings(cache=True, cli_cwd="."))
    assert repo.agent_log == []
