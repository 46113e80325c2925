"""The `run` command, end to end."""

import json
import shlex
import shutil

import pytest
from repo import CHECKOUT_ROOT, DEMO_AGENT_COMMAND, SHIP_REPLY, posix_only, run_in_terminal

from skill_evals import api

EXAMPLE_SUITES = ("evals/release-prepare", "evals/triage")


def test_examples_pass_with_demo_agent(repo):
    shutil.copytree(CHECKOUT_ROOT / "evals", repo.root / "evals")
    assert repo.run_with_agent(DEMO_AGENT_COMMAND, *EXAMPLE_SUITES).statuses == ["PASS"] * 14


@pytest.mark.parametrize("agent_code", ["say({})", "print('I cannot help.')", "print(prompt)"])
def test_examples_do_not_pass_with_trivial_agent(repo, agent_code):
    shutil.copytree(CHECKOUT_ROOT / "evals", repo.root / "evals")
    agent = repo.create_agent(agent_code)
    assert "PASS" not in repo.run_with_agent(agent, *EXAMPLE_SUITES).statuses


def test_run_prints_explanation_and_rerun_command_when_case_fails(repo):
    repo.write_cases(2)
    repo.write_case("case-2", {"action": "hold"})
    repo.write_file("evals/s/case-3/expected.json", "{")
    result = repo.run_cli("evals", "--cli", repo.create_stub_agent(SHIP_REPLY))
    lines = result.stdout.splitlines()
    printed_statuses = [line.split()[0] for line in lines if line[:1].isupper()]
    assert printed_statuses == ["ERROR", "PASS", "PASS", "FAIL"]
    assert 'action: expected "hold", got "ship"' in result.stdout
    assert lines[-1].startswith("2 passed, 1 failed, 1 error")
    assert "\x1b" not in result.stdout
    assert result.exit_code == 1

    _, _, text_after_program = result.stdout.partition("rerun: skill-eval")
    rerun_arguments = shlex.split(text_after_program.splitlines()[0])
    rerun_result = repo.run_cli(*rerun_arguments, "--json")
    assert rerun_result.exit_code == 1
    assert rerun_result.statuses == ["FAIL"]


def test_run_prints_rerun_command_when_cli_cwd_is_set(repo):
    repo.write_case()
    result = repo.run_cli("--cli", repo.create_stub_agent({}), "--cli-cwd", "evals")
    assert "rerun: skill-eval" in result.stdout


def test_run_previews_and_stores_nothing_when_agent_is_missing(repo):
    repo.write_case(prompt="The question.")
    result = repo.run_cli("evals")
    assert result.exit_code == 0
    assert "The question." in result.stdout
    assert 'action: "ship"' in result.stdout
    assert result.stdout.splitlines()[-1].startswith("Nothing was graded")
    assert not (repo.root / ".skill-eval").exists()


def test_run_exit_code_reflects_manual_and_error_results(repo):
    expected_reply = {**SHIP_REPLY, "reason": "Tests pass."}
    repo.write_case(expected=expected_reply)
    paraphrasing_agent = repo.create_stub_agent({**SHIP_REPLY, "reason": "All green."})
    assert repo.run_with_agent(paraphrasing_agent).exit_code == 0
    assert repo.run_with_agent(paraphrasing_agent, "--strict").exit_code == 1

    crashing_agent = repo.create_agent(f"say({expected_reply}); sys.exit(4)")
    assert repo.run_with_agent(crashing_agent).exit_code == 3

    repo.write_case(expected={"reason": "Tests pass."})
    assert repo.run_with_agent(paraphrasing_agent).exit_code == 3


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--cli", "no-such-agent"], "command not found: no-such-agent"),
        (["--cli", "'open"], "cannot split"),
        (["--cli", "sh -c 'echo {prompt}'"], "an argument of its own"),
        (["--cli", "git", "--agent", "cluade"], 'Did you mean "claude"'),
        (["--cli", "git", "--max-cost", "1"], "does not report cost"),
        (["--cli", "git", "--html", "evals"], "not a writable file"),
        (["--jobs", "0"], "--jobs must be more than 0"),
        (["--shard", "3/2"], "expected I/N"),
        (["--tag", "none"], "none of the 1 case found is selected"),
        (["missing"], "no such file or directory"),
        (["report"], "no run is stored"),
    ],
)
def test_cli_exits_2_when_usage_is_invalid(repo, arguments, expected_message):
    repo.write_case()
    result = repo.run_cli(*arguments)
    assert result.exit_code == 2
    assert result.stdout == ""
    assert expected_message in result.stderr


def test_fail_fast_leaves_remaining_cases_unrun(repo):
    repo.write_cases(5)
    result = repo.run_with_agent(repo.create_stub_agent({}), "--fail-fast", "-j", 1)
    summary = result.json["summary"]
    assert (summary["fail"], summary["not_run"], summary["agent_calls"]) == (1, 4, 1)


def test_repeat_reports_pass_rates(repo):
    repo.write_cases(2)
    agent = repo.create_agent(f"note(1); say({{}} if noted() == 2 else {SHIP_REPLY})")
    result = repo.run_with_agent(agent, "--repeat", 3, "-j", 1)
    repeats = result.json["repeats"]
    assert result.statuses == ["FAIL", "PASS"]
    assert [(case["passed"], case["flaky"]) for case in repeats["cases"]] == [(2, True), (3, False)]
    assert repeats["pass_at_k"]["value"] == 1
    assert repeats["pass_all_k"]["value"] == 0.5


@posix_only
@pytest.mark.parametrize(("no_color", "expects_color"), [("", True), ("1", False)])
def test_run_prints_progress_bar_and_color_when_output_is_terminal(repo, monkeypatch, no_color, expects_color):
    monkeypatch.setenv("NO_COLOR", no_color)
    repo.write_cases(3)
    output = run_in_terminal(["--cli", repo.create_stub_agent(SHIP_REPLY)])
    has_color = "\x1b[32m" in output
    assert "3/3" in output
    assert output.count("evals/s/case-") == 3
    assert has_color == expects_color


def test_run_plan_records_function_labels_and_tool_requirement(repo):
    repo.write_case()
    plan = api.run(".", json.dumps).plan
    assert plan.function_labels == ("dumps",)
    assert plan.always_allows_tools is False

    repo.write_file("evals/s/case-1/files/notes.md", "An input file.")
    plan = api.run(".", repo.create_stub_agent({})).plan
    assert plan.function_labels == ()
    assert plan.always_allows_tools is True
