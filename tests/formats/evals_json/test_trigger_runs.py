"""Running of trigger cases, with simulated routing and with an agent that reports its skill use."""

import pytest
from eval_files import (
    CLAUDE_ARGUMENTS,
    EVALS_DIRECTORY,
    TRIGGER_QUERIES,
    create_claude_agent,
    set_temporary_home,
)

QUERIES_FILE = f"{EVALS_DIRECTORY}/trigger-evals.json"


@pytest.fixture(autouse=True)
def _trigger_suite(repo, monkeypatch):
    set_temporary_home(repo, monkeypatch)
    repo.write_skill()
    repo.write_skill("deploy-extra")
    repo.write_file(QUERIES_FILE, TRIGGER_QUERIES)


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_simulated_routing_sends_descriptions_without_skill_bodies(repo):
    result = repo.run_with_agent(repo.create_stub_agent({"skill": "deploy-extra"}))
    assert (result.statuses, result.agent_call_count) == (["FAIL", "PASS"], 4)
    assert all("Helps with deploy work." in prompt and "canary" not in prompt for prompt in repo.agent_log)
    scores = result.json["triggers"]
    assert (scores["recall"], scores["precision"], scores["simulated"]) == (0, None, True)
    assert scores["taken_by"] == {"deploy-extra": 1}


@pytest.mark.parametrize("name", ["deploy.", "/deploy", "skills:deploy", "skills/deploy", "Deploy"])
def test_simulated_routing_normalizes_skill_name(repo, name):
    assert repo.run_with_agent(repo.create_stub_agent({"skill": name})).statuses == ["PASS", "FAIL"]


def test_simulated_routing_accepts_distractor_name_with_space(repo):
    repo.write_skill("PDF Tools")
    assert repo.run_with_agent(repo.create_stub_agent({"skill": "PDF Tools"})).statuses == ["FAIL", "PASS"]


def test_skill_triggers_when_shell_command_reads_it(repo):
    agent = create_claude_agent(
        repo, "call_tool('Bash', command='cat .claude/skills/deploy/SKILL.md')", "emit_result()"
    )
    assert repo.run_with_agent(agent, *CLAUDE_ARGUMENTS).statuses == ["PASS", "FAIL"]


def test_slash_command_triggers_skill_when_agent_succeeds(repo):
    queries = [{"query": query, "should_trigger": True} for query in ("/deploy now", "See /deploy", "/other")]
    repo.write_file(QUERIES_FILE, queries)
    successful_agent = create_claude_agent(repo, "call_tool('Glob')", "emit_result()")
    failing_agent = create_claude_agent(repo, "call_tool('Glob')", "sys.exit(1)")
    assert repo.run_with_agent(successful_agent, *CLAUDE_ARGUMENTS).statuses == ["PASS", "FAIL", "FAIL"]
    assert repo.run_with_agent(failing_agent, *CLAUDE_ARGUMENTS).statuses == ["ERROR"] * 3


def test_trigger_case_runs_third_trial_only_when_first_two_disagree(repo):
    agent = repo.create_agent("note(1); say({'skill': None if noted() == 1 else 'deploy'})")
    result = repo.run_with_agent(agent, "-j", 1)
    assert (result.statuses, result.agent_call_count) == (["PASS", "FAIL"], 5)


@pytest.mark.parametrize(
    "code", ["sys.exit(1)", "say({})", "say({'skill': 'I cannot say'})", "print('None of them.')", "print(prompt)"]
)
def test_trigger_case_is_error_when_reply_is_invalid(repo, code):
    result = repo.run_with_agent(repo.create_agent(code))
    assert (result.exit_code, result.statuses) == (3, ["ERROR", "ERROR"])


@pytest.mark.parametrize("job_count", [1, 10])
def test_skill_invocation_counts_at_any_step_and_terminates_call(repo, job_count):
    agent = create_claude_agent(
        repo,
        "note([prompt, workspace_paths])",
        "call_tool('Bash')",
        "call_tool('Skill', skill='deploy-extra')",
        "if 'Roll' in prompt: call_tool('Skill', skill='deploy'); time.sleep(99)",
        "emit_result()",
    )
    result = repo.run_with_agent(agent, *CLAUDE_ARGUMENTS, "-j", job_count, "--triggers-only")
    assert result.statuses == ["PASS", "PASS"]
    assert [case["trigger"]["taken_by"] for case in result.cases] == ["deploy", "deploy-extra"]
    skill_paths = [".claude/skills/deploy-extra/SKILL.md", ".claude/skills/deploy/SKILL.md"]
    expected_calls = [[query["query"], skill_paths] for query in TRIGGER_QUERIES]
    assert sorted(repo.agent_log) == sorted(expected_calls * 2)


def test_trigger_case_is_error_when_agent_times_out(repo):
    agent = create_claude_agent(repo, "call_tool('Bash')", "time.sleep(99)")
    assert repo.run_with_agent(agent, *CLAUDE_ARGUMENTS, "--timeout", 1, "--repeat", 1).statuses == ["ERROR", "ERROR"]


def test_trigger_run_hides_user_skill_and_does_not_modify_home(repo):
    home_directory = repo.parent_directory / "home"
    user_skill_file = repo.write_skill(directory="../home/.claude/skills")
    initial_times = get_modification_times(home_directory)
    agent = create_claude_agent(repo, "note(sys.argv)", "call_tool('Bash')", "emit_result()")
    repo.run_with_agent(agent, *CLAUDE_ARGUMENTS, "--repeat", 1)
    assert all(argv[argv.index("--setting-sources") + 1] == "project" for argv in repo.agent_log)
    assert len(repo.agent_log) == 2
    assert user_skill_file.resolve() in initial_times
    assert get_modification_times(home_directory) == initial_times
