"""What an agent's process receives, and how a run handles its output and its failures, from the command line."""

import os
import shlex
import sys

import pytest
from repo import SHIP_REPLY


def test_agent_receives_full_prompt_in_directory_with_only_input_files(repo):
    prompt = "'a' \"b\" $HOME %PATH% 你好 🙂 {sandbox}\n" * 7000
    repo.write_case(prompt=prompt)
    repo.write_file("evals/s/case-1/files/data/in.txt", "input")
    agent = repo.create_agent("note([prompt, os.listdir(), os.path.samefile('.', os.environ['PWD']), os.getcwd()])")
    repo.run_with_agent(agent)
    (log_entry,) = repo.agent_log
    received_prompt, entry_names, is_pwd_set, working_directory = log_entry
    assert received_prompt == prompt
    assert entry_names == ["data"]
    assert is_pwd_set is True
    assert not os.path.exists(working_directory)


@pytest.mark.parametrize(
    ("placeholder", "read_expression"), [("{prompt}", "sys.argv[1]"), ("{prompt_file}", "open(sys.argv[1]).read()")]
)
def test_agent_receives_prompt_through_argument_when_command_has_placeholder(repo, placeholder, read_expression):
    repo.write_case(prompt="a; $(b)\nc")
    agent = repo.create_agent(f"note([prompt, {read_expression}, os.listdir()])")
    repo.run_with_agent(f"{agent} {placeholder}")
    assert repo.agent_log == [["", "a; $(b)\nc", []]]


def test_prompt_argument_cannot_be_parsed_as_option(repo):
    repo.write_case(prompt="--yolo")
    repo.run_with_agent(repo.create_agent("note(sys.argv[1])") + " {prompt}")
    assert repo.agent_log == ["\n--yolo"]


def test_agent_command_supports_relative_paths_and_cli_cwd(repo):
    repo.write_case()
    repo.write_file("bin/agent.py", "import sys; print(open(sys.argv[1].partition('=')[2]).read())")
    repo.write_file("reply.json", SHIP_REPLY)
    assert repo.run_with_agent(f"{shlex.quote(sys.executable)} bin/agent.py --from=reply.json").statuses == ["PASS"]
    repo.run_with_agent(repo.create_agent("note(os.listdir())"), "--cli-cwd", "bin")
    assert repo.agent_log == [["agent.py"]]


def test_run_makes_eight_concurrent_calls_and_reports_them_in_order(repo):
    repo.write_cases(8)
    agent = repo.create_agent(f"note(1)\nwhile noted() < 8: time.sleep(0.01)\nsay({SHIP_REPLY})")
    result = repo.run_with_agent(agent, "--timeout", 30)
    assert [case["id"] for case in result.cases] == [f"evals/s/case-{index}" for index in range(8)]
    assert result.statuses == ["PASS"] * 8


def test_agent_is_stopped_when_output_exceeds_limit(repo):
    repo.write_case()
    result = repo.run_with_agent(repo.create_agent("while True: print('x' * 1_000_000)"))
    assert "over the limit of 32 MB" in result.cases[0]["message"]


def test_reply_is_graded_and_stored_when_unicode_is_invalid(repo):
    repo.write_case()
    agent = repo.create_agent(r"""sys.stdout.buffer.write(b'\xff {"action": "\\ud83d"}')""")
    assert repo.run_with_agent(agent).statuses == ["FAIL"]
    assert repo.run_cli("report", "--json").statuses == ["FAIL"]


def test_rate_limit_is_retried_and_never_fails_case(repo):
    repo.write_case()
    agent = repo.create_agent(f"note(1)\nif noted() < 3: sys.exit('429 Too Many Requests')\nsay({SHIP_REPLY})")
    assert repo.run_with_agent(agent, "--retries", 0).statuses == ["ERROR"]
    result = repo.run_with_agent(agent)
    assert result.statuses == ["PASS"]
    assert result.agent_call_count == 2


def test_run_stops_and_quotes_agent_error_when_every_call_fails(repo):
    repo.write_cases(60)
    result = repo.run_cli("--cli", repo.create_agent("note(1); sys.exit('Session expired. Please run /login')"))
    assert result.exit_code == 3
    assert len(repo.agent_log) < 16
    assert "failed: the command exited with status 1: Session expired" in result.stdout
    assert "log in" in result.stdout.splitlines()[-2]


def test_run_continues_when_agent_crashes_after_successful_call(repo):
    repo.write_cases(12)
    agent = repo.create_agent(f"say({SHIP_REPLY}); sys.exit('action 0.' not in prompt)")
    assert repo.run_with_agent(agent, "-j", 1).statuses == ["PASS"] + ["ERROR"] * 11


def test_run_starts_no_call_when_max_cost_is_reached(repo):
    repo.write_cases(5)
    agent = repo.create_agent(
        f"say(dict(type='result', is_error=False, result=json.dumps({SHIP_REPLY}), total_cost_usd=0.6))"
    )
    result = repo.run_with_agent(agent, "--agent", "claude", "--no-isolate-global", "--max-cost", 1, "-j", 1)
    assert result.exit_code == 3
    assert result.statuses == ["PASS", "PASS"]
    assert result.json["spend"]["cost"] == 1.2


def test_run_is_rejected_when_cli_cwd_would_load_user_config(repo, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(repo.parent_directory))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    repo.write_case()
    repo.write_skill(directory="../.claude/skills")
    agent = repo.create_stub_agent(SHIP_REPLY)
    result = repo.run_with_agent(agent, "--agent", "claude", "--cli-cwd", repo.parent_directory)
    assert result.exit_code == 2
    assert repo.agent_log == []
    assert "cannot isolate" in result.stderr
