"""The rerun command that is printed for a failing case."""

import shlex

from reports.records import make_failed_case_result, make_findings
from reports.rendering import render_terminal_text


def run_and_get_rerun_arguments(repo, *arguments):
    """Run the CLI with `arguments`, and return the arguments of the only rerun command that it prints."""
    output = repo.run_cli(*arguments).stdout
    (rerun_line,) = [line for line in output.splitlines() if "rerun: " in line]
    return shlex.split(rerun_line)[2:]


def test_rerun_command_sends_both_variants_of_benchmark(repo):
    repo.write_skill()
    repo.write_case()
    agent = repo.create_stub_agent({})
    arguments = ["bench", "evals", "--target", "skills/deploy", "--cli", agent, "--repeat", 1]
    rerun_arguments = run_and_get_rerun_arguments(repo, *arguments)
    previous_call_count = len(repo.agent_log)
    assert repo.run_cli(*rerun_arguments, "--json").cases
    rerun_prompts = repo.agent_log[previous_call_count:]
    assert {"canary" in prompt for prompt in rerun_prompts} == {False, True}


def test_rerun_command_selects_one_case_of_file_and_one_agent(repo):
    repo.write_skill()
    case_requiring_a = {"assertions": [{"type": "contains", "value": "a"}]}
    case_requiring_b = {"assertions": [{"type": "contains", "value": "b"}]}
    repo.write_evals_json(case_requiring_b, *[case_requiring_a] * 10)
    passing_agent = repo.create_stub_agent("a b")
    failing_agent = repo.create_stub_agent("a")
    arguments = ["--cli", f"good={passing_agent}", "--cli", f"bad={failing_agent}", "--cache", "--timeout", 50]
    rerun_arguments = run_and_get_rerun_arguments(repo, *arguments)
    assert rerun_arguments[-4:] == ["--cli", failing_agent, "--timeout", "50"]
    cases = repo.run_cli(*rerun_arguments, "--json").cases
    assert [(case["id"], case["status"]) for case in cases] == [("skills/deploy/evals/evals.json/1", "FAIL")]


def test_rerun_command_uses_full_id_when_case_is_in_group():
    case = make_failed_case_result("group/1", suite="e.json", path="e.json", in_file=True)
    assert "rerun: skill-eval e.json -k e.json/group/1 " in render_terminal_text(make_findings(case))


def test_rerun_command_keeps_only_options_that_affect_verdict():
    options = {"allow_exec": True, "sandbox": False, "pass_env": ("A", "B"), "max_cost": 2.0}
    output = render_terminal_text(make_findings(make_failed_case_result("c"), options=options))
    assert "rerun: skill-eval evals/s/c --cli llm --allow-exec --no-sandbox --pass-env A --pass-env B\n" in output


def test_rerun_command_is_omitted_when_agent_is_function():
    findings = make_findings(
        make_failed_case_result("c", agent="function"),
        make_failed_case_result("c", agent="cli"),
        agents={"function": "answer", "cli": "llm"},
        function_labels=("answer",),
    )
    rerun_lines = [line for line in render_terminal_text(findings).splitlines() if "rerun:" in line]
    assert [line.split()[-1] for line in rerun_lines] == ["llm"]
