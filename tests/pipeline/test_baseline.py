"""`--baseline` through every command and report that applies it."""

import json
import random
import signal
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
from pipeline.support import CORRECT_REPLY, WRONG_REPLY, make_agent, make_scripted_agent, run_suite
from repo import SHIP_REPLY, posix_only, wait_until

import skill_evals
from skill_evals.analysis.merge import merge_runs
from skill_evals.errors import UsageError
from skill_evals.reports.content.summary import iter_gate_messages

REGRESSION_MESSAGE = "the suite regressed. 8 of 8 cases did worse and 0 better"
EMPTY_REPLY = ""
"""A reply that makes its trial an ERROR."""


def make_flaky_agent():
    """Return an agent that fails the first call of each case."""
    call_counts = Counter()

    def generate_reply(prompt):
        call_counts[prompt] += 1
        return WRONG_REPLY if call_counts[prompt] == 1 else CORRECT_REPLY

    return generate_reply


def write_flaky_agent(repo):
    """Return the command of an agent that fails the first call of each case."""
    return repo.create_agent(f"""
        import os
        marker = {str(repo.parent_directory)!r} + "/" + prompt.split()[-1]
        say({SHIP_REPLY} if os.path.exists(marker) else {{}})
        open(marker, "w").close()
    """)


@pytest.fixture
def baseline(repo):
    """Store a run in which eight cases pass twice, and return its label."""
    repo.write_cases(8)
    run_suite(make_agent(), label="main", repeat=2)
    return "main"


@pytest.mark.parametrize(
    ("baseline_agent", "current_agent", "expected_baseline_status", "expected_exit_status", "expected_call_count"),
    [
        (make_agent(failing=[0]), make_agent(failing=[0]), "failed before", 0, 10),
        (make_agent(), make_agent(failing=[0]), "regressed", 1, 18),
        (make_agent(raising=[0]), make_agent(failing=[0]), "unconfirmed", 3, 10),
    ],
)
def test_run_fails_only_when_failure_is_new(
    repo, baseline_agent, current_agent, expected_baseline_status, expected_exit_status, expected_call_count
):
    repo.write_cases(10)
    run_suite(baseline_agent)
    run = run_suite(current_agent, baseline="last")
    assert run.cases[0].baseline_status == expected_baseline_status
    assert run.exit_status == expected_exit_status
    assert run.spend.agent_calls == expected_call_count
    assert repo.run_cli("report").exit_code == expected_exit_status


@pytest.mark.parametrize(
    ("rerun_replies", "expected_baseline_status"),
    [
        ([WRONG_REPLY, CORRECT_REPLY], "cleared"),
        ([EMPTY_REPLY, CORRECT_REPLY], "cleared"),
        ([WRONG_REPLY, EMPTY_REPLY, WRONG_REPLY, EMPTY_REPLY, WRONG_REPLY, WRONG_REPLY, WRONG_REPLY], "regressed"),
        ([WRONG_REPLY, EMPTY_REPLY, EMPTY_REPLY, EMPTY_REPLY], "unconfirmed"),
    ],
)
def test_reruns_stop_at_first_pass_and_retry_errors(repo, rerun_replies, expected_baseline_status):
    repo.write_cases(1)
    run_suite(make_agent())
    agent = make_scripted_agent([WRONG_REPLY, *rerun_replies])
    (case,) = run_suite(agent, baseline="last").cases
    reruns = [trial for trial in case.trials if trial.is_confirmation_rerun]
    assert case.baseline_status == expected_baseline_status
    assert len(reruns) == len(rerun_replies)


@pytest.mark.parametrize(("settings", "expected_exit_code"), [({}, 0), ({"min_passes": 2}, 1)])
def test_report_clears_suspect_when_repeat_passed_without_vote(repo, settings, expected_exit_code):
    repo.write_cases(1)
    run_suite(make_agent())
    run_suite(make_scripted_agent([CORRECT_REPLY, WRONG_REPLY]), repeat=2, **settings)
    assert repo.run_cli("report", "--baseline", "last~1").exit_code == expected_exit_code


def test_baseline_compares_agents_by_name(repo):
    repo.write_cases(2)
    run_suite({"a": make_agent(failing=[0]), "b": make_agent()})
    run = run_suite({"b": make_agent(failing=[0]), "a": make_agent(failing=[0])}, baseline="last")
    assert [case.baseline_status for case in run.cases[:2]] == ["regressed", "failed before"]


def test_run_fails_without_reruns_when_suite_regresses(baseline):
    run = run_suite(make_flaky_agent(), baseline=baseline)
    assert run.exit_status == 1
    assert skill_evals.analyse(run).exit_status == 1
    assert run.spend.agent_calls == 8


def test_reports_explain_paired_test_failure(repo, baseline):
    run_suite(make_flaky_agent(), baseline=baseline)
    result = repo.run_cli("report", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    report = repo.run_cli("report", "--json").json
    junit_failure = ElementTree.parse("r.xml").find(".//testcase[@name='run']/failure")
    report_texts = [
        result.stdout,
        " ".join(report["gates"]),
        junit_failure.get("message"),
        (repo.root / "r.html").read_text(encoding="utf-8"),
        (repo.root / "r.md").read_text(encoding="utf-8"),
    ]
    for text in report_texts:
        assert REGRESSION_MESSAGE in text
        assert "Smallest detectable drop: a net 6 cases (75%)" in text
    assert result.exit_code == 1
    assert report["paired_tests"][""]["failed"] is True
    assert repo.run_cli("report", repo.write_file("r.json", report)).exit_code == 1


def test_grade_and_report_fail_when_repeats_clear_every_suspect(repo, baseline):
    run = run_suite(make_flaky_agent(), repeat=2, save_outputs="out")
    for command in (["report", run.plan.id], ["grade", "--outputs", "out"]):
        result = repo.run_cli(*command, "--baseline", baseline, "--json")
        assert {case["against_baseline"] for case in result.cases} == {"cleared"}
        assert result.exit_code == 1


def test_report_keeps_exit_status_when_stored_run_has_no_paired_outcomes(repo, baseline):
    run_suite(make_flaky_agent(), repeat=2, baseline=baseline)
    report = repo.run_cli("report", "--json").json
    for case in report["cases"]:
        del case["paired_outcome"]
    assert repo.run_cli("report", repo.write_file("old.json", report)).exit_code == 0


def test_merged_shards_fail_when_no_shard_does(repo, baseline):
    agent = write_flaky_agent(repo)
    for shard in ("1/2", "2/2"):
        shard_result = repo.run_with_agent(agent, "--baseline", baseline, "--shard", shard)
        assert shard_result.exit_code == 0
        assert shard_result.json["paired_tests"][""]["alpha"] == 0.0125
    merged_result = repo.run_cli("report", "last", "last~1")
    assert merged_result.exit_code == 1
    assert REGRESSION_MESSAGE in merged_result.stdout


def test_agents_share_false_alarm_rate(repo):
    repo.write_cases(6)
    run_suite(make_agent(), label="main")
    flaky_agent_run = run_suite({"a": make_flaky_agent()}, baseline="main")
    assert flaky_agent_run.exit_status == 1

    two_agent_run = run_suite({"a": make_flaky_agent(), "b": make_agent()}, baseline="main")
    gate_messages = list(iter_gate_messages(two_agent_run))
    assert two_agent_run.exit_status == 0
    assert "too few cases to detect any drop" in gate_messages[-1]

    correct_agent_run = run_suite({"b": make_agent()}, baseline="main")
    assert merge_runs([flaky_agent_run, correct_agent_run]).exit_status == 3


@pytest.mark.parametrize("worker_count", ["0", "2"])
def test_pytest_fails_when_repeats_clear_every_suspect(repo, baseline, worker_count):
    repo.write_file("skill-eval.toml", f'baseline = "{baseline}"\nrepeat = 2\njobs = 1')
    agent = write_flaky_agent(repo)
    command = [sys.executable, "-m", "pytest", "--skill-eval=evals", f"--skill-eval-cli={agent}", "-n", worker_count]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    assert "8 xfailed" in result.stdout
    assert REGRESSION_MESSAGE in result.stdout
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("settings", "expected_baseline_statuses", "expected_call_count"),
    [
        ({}, ["regressed", "unconfirmed", "unconfirmed"], 3 + 6),
        ({"min_pass_rate": 50}, ["unconfirmed"] * 3, 3),
        ({"fail_fast": True}, ["regressed"], 1 + 6),
    ],
)
def test_reruns_stop_when_exit_status_is_decided(repo, settings, expected_baseline_statuses, expected_call_count):
    repo.write_cases(3)
    run_suite(make_agent())
    run = run_suite(make_agent(failing=range(3)), baseline="last", **settings)
    assert [case.baseline_status for case in run.cases] == expected_baseline_statuses
    assert run.exit_status == 1
    assert run.spend.agent_calls == expected_call_count


@posix_only
def test_run_keeps_suspects_when_interrupted_before_reruns(repo):
    repo.write_cases(2)
    run_suite(make_agent())
    agent = repo.create_agent("""
        import time
        if "action 1" in prompt:
            note(prompt)
            time.sleep(60)
        say({})
    """)
    process = repo.start_cli("--cli", agent, "--baseline", "last", "--json", "-j", 1)
    wait_until(lambda: repo.agent_log)
    process.send_signal(signal.SIGTERM)
    stdout, _ = process.communicate(timeout=60)
    report = json.loads(stdout)
    assert [case["against_baseline"] for case in report["cases"]] == ["unconfirmed"]


def test_rerun_needs_half_of_vote_when_min_passes_is_higher(repo):
    repo.write_cases(1)
    run_suite(make_agent())
    agent = make_scripted_agent([WRONG_REPLY, CORRECT_REPLY, WRONG_REPLY, CORRECT_REPLY])
    run = run_suite(agent, baseline="last", repeat=4, min_passes=4)
    assert run.cases[0].baseline_status == "cleared"
    assert run.exit_status == 0


def test_baseline_rarely_fails_when_nothing_changed(repo):
    repo.write_cases(12)
    generator = random.Random(0)

    def generate_reply(prompt):
        return generator.choice([CORRECT_REPLY, WRONG_REPLY])

    false_alarm_count = 0
    for _ in range(200):
        run_suite(generate_reply, keep_runs=2)
        run = run_suite(generate_reply, baseline="last", keep_runs=2)
        if run.exit_status == 1:
            false_alarm_count += 1
    assert false_alarm_count <= 10


def test_baseline_finds_regression_when_unnamed_case_changes_position(repo):
    failing_case = {"prompt": "First.", "assertions": {"text": {"type": "contains", "substring": "never"}}}
    passing_case = {"prompt": "Second.", "assertions": {"text": {"type": "contains", "substring": "good"}}}
    repo.write_file("evals/cases.yaml", {"cases": [failing_case, passing_case]})
    assert repo.run_with_agent(repo.create_stub_agent("good"), "evals", "--label", "main").statuses == ["FAIL", "PASS"]
    repo.write_file("evals/cases.yaml", {"cases": [passing_case]})
    result = repo.run_with_agent(repo.create_stub_agent("bad"), "evals", "--baseline", "main")
    assert (result.exit_code, result.cases[0]["against_baseline"]) == (1, "regressed")


def write_suite(repo, prompts_by_name, filename="cases.yaml", expected=None):
    """Write one case for each entry of `prompts_by_name`."""
    expected = expected or json.loads(CORRECT_REPLY)
    cases = [{"name": name, "prompt": prompt, "expected": expected} for name, prompt in prompts_by_name.items()]
    repo.write_file(f"evals/{filename}", {"cases": cases})


def make_constant_agent(reply):
    return lambda prompt: reply


@pytest.mark.parametrize(("pass_count", "expected_call_count"), [(9, 6), (5, 6), (2, 17), (0, 1)])
def test_reruns_depend_on_baseline_pass_count(repo, pass_count, expected_call_count):
    repo.write_cases(1)
    run_suite(make_scripted_agent([CORRECT_REPLY] * pass_count + [WRONG_REPLY] * (10 - pass_count)), repeat=10)
    run = run_suite(make_constant_agent(WRONG_REPLY), baseline="last")
    assert run.exit_status == (1 if pass_count else 0)
    assert run.spend.agent_calls == expected_call_count


def test_run_fails_when_baseline_passed_only_its_rerun(repo):
    repo.write_cases(1)
    run_suite(make_agent())
    assert run_suite(make_flaky_agent(), baseline="last").exit_status == 0
    assert run_suite(make_constant_agent(WRONG_REPLY), baseline="last").exit_status == 1


@pytest.mark.parametrize(("rerun_reply", "expected_exit_status"), [('{"a": 0, "b": 0}', 1), ('{"a": 0, "b": 1}', 0)])
def test_reruns_decide_check_when_case_already_failed(repo, rerun_reply, expected_exit_status):
    write_suite(repo, {"first": "First."}, expected={"a": 1, "b": 1})
    run_suite(make_constant_agent('{"a": 0, "b": 1}'))
    agent = make_scripted_agent(['{"a": 0, "b": 0}'] + [rerun_reply] * 5)
    assert run_suite(agent, baseline="last").exit_status == expected_exit_status


@pytest.mark.parametrize(
    ("rerun_reply", "expected_exit_status"),
    [('{"reason": "No space is left on the disk."}', 3), ('{"reason": "The disk is full again today."}', 0), ("{}", 1)],
)
def test_reruns_decide_check_when_it_became_manual(repo, rerun_reply, expected_exit_status):
    expected = {"reason": "The disk is full again today."}
    write_suite(repo, {"first": "First."}, expected=expected)
    run_suite(make_constant_agent(json.dumps(expected)))
    agent = make_scripted_agent(['{"reason": "No space is left on the disk."}'] + [rerun_reply] * 6)
    write_suite(repo, {"second": "Second."}, "other.cases.yaml")
    run = run_suite(lambda prompt: CORRECT_REPLY if "Second." in prompt else agent(prompt), baseline="last")
    assert run.cases[0].status == "MANUAL"
    assert run.exit_status == expected_exit_status


def test_baseline_matches_agents_by_command_when_order_changes(repo):
    repo.write_cases(1)
    correct_agent = repo.create_stub_agent(CORRECT_REPLY)
    wrong_agent = repo.create_stub_agent(WRONG_REPLY)
    repo.run_cli("--cli", correct_agent, "--cli", wrong_agent, "--label", "main")
    assert repo.run_cli("--cli", wrong_agent, "--cli", correct_agent, "--baseline", "main").exit_code == 0


def test_run_fails_without_reruns_when_agent_has_no_baseline(repo):
    repo.write_cases(2)
    run_suite({"a": make_agent(), "b": make_agent()})
    run = run_suite({"c": make_scripted_agent([WRONG_REPLY, CORRECT_REPLY])}, baseline="last")
    assert run.cases[0].baseline_status == "no baseline"
    assert (run.exit_status, run.spend.agent_calls) == (1, 2)
    assert "Paired test: skipped" in list(iter_gate_messages(run))[-1]


@pytest.mark.parametrize(
    ("prompts_by_name", "filename", "expected", "expected_exit_status"),
    [
        ({"renamed": "First."}, "cases.yaml", None, 0),
        ({"first": "First."}, "moved.cases.yaml", None, 0),
        ({"first": "Different."}, "cases.yaml", None, 1),
        ({"first": "First."}, "cases.yaml", {"other": 1}, 1),
    ],
)
def test_case_inherits_failure_only_when_content_matches(
    repo, prompts_by_name, filename, expected, expected_exit_status
):
    write_suite(repo, {"first": "First."})
    run_suite(make_constant_agent(WRONG_REPLY))
    (repo.root / "evals/cases.yaml").unlink()
    write_suite(repo, prompts_by_name, filename, expected)
    run = run_suite(make_constant_agent(WRONG_REPLY), baseline="last")
    assert run.exit_status == expected_exit_status
    assert run.plan.missing_baseline_case_ids == ()


def test_run_exits_3_when_tolerated_failure_hides_error(repo):
    repo.write_cases(1)
    run_suite(make_constant_agent(WRONG_REPLY))
    run = run_suite(make_scripted_agent([WRONG_REPLY, EMPTY_REPLY]), baseline="last", repeat=2)
    assert run.exit_status == 3
    assert "1 failed case also had an ERROR" in repo.run_cli("report").stdout


def test_run_fails_when_only_surplus_trials_fail(repo):
    repo.write_cases(8)
    run_suite(make_agent())
    agent = make_scripted_agent([CORRECT_REPLY, WRONG_REPLY, WRONG_REPLY] * 8)
    assert run_suite(agent, baseline="last", repeat=3).fails_paired_test


def test_label_skips_run_when_it_failed_its_gate(repo):
    repo.write_cases(1)
    run_suite(make_agent(), label="main")
    for _ in range(2):
        assert run_suite(make_agent(failing=[0]), baseline="main", label="main").exit_status == 1


def test_label_is_rejected_when_every_run_failed_its_gate(repo):
    repo.write_cases(1)
    run_suite(make_agent(failing=[0]), label="main", min_pass_rate=100)
    with pytest.raises(UsageError, match="failed its gate"):
        run_suite(make_agent(), baseline="main")


def test_output_names_deleted_cases_but_not_filtered_cases(repo):
    write_suite(repo, {"first": "First.", "second": "Second.", "third": "Third."})
    run_suite(make_constant_agent(CORRECT_REPLY), label="main")
    write_suite(repo, {"first": "First.", "second": "Second."})
    result = repo.run_cli("--cli", repo.create_stub_agent(CORRECT_REPLY), "--baseline", "main", "-k", "first")
    assert "Missing from this run: 1 baseline case (evals/cases.yaml/third)." in result.stdout


def write_raw_cases(repo, *cases):
    repo.write_file("evals/cases.yaml", json.dumps({"cases": [{"prompt": "Ask."} | case for case in cases]}))


def test_edited_assertion_does_not_inherit_failure(repo):
    write_raw_cases(repo, {"assertions": {"terms": {"type": "contains_all", "substrings": ["refund", "ticket"]}}})
    run_suite(make_constant_agent("A refund."))
    write_raw_cases(repo, {"assertions": {"terms": {"type": "contains_all", "substrings": ["refund"]}}})
    assert run_suite(make_constant_agent("Nothing."), baseline="last").exit_status == 1


@pytest.mark.parametrize(("action", "expected_exit_status"), [("close", 0), ("delete", 1)])
def test_nested_field_regresses_when_sibling_failed_before(repo, action, expected_exit_status):
    write_raw_cases(repo, {"expected": {"result": {"label": "ok", "action": "close"}}})
    run_suite(make_constant_agent('{"result": {"label": "bad", "action": "close"}}'))
    reply = json.dumps({"result": {"label": "bad", "action": action}})
    assert run_suite(make_constant_agent(reply), baseline="last").exit_status == expected_exit_status


def test_check_does_not_inherit_failure_when_baseline_has_no_verdict(repo):
    write_raw_cases(repo, {"expected": {"label": "ok", "reason": "It is ready to ship."}})
    run_suite(make_constant_agent('{"label": "bad", "reason": "All of it is done."}'))
    assert run_suite(make_constant_agent('{"label": "ok"}'), baseline="last").exit_status == 1


def test_case_matches_baseline_by_instructions_when_content_is_equal(repo):
    repo.write_file("SKILL.md", "---\nname: notes\ndescription: Notes.\n---\n# A\nFirst rule.\n# B\nSecond rule.\n")
    cases = [{"section": f"# {name}", "expected": {"label": "ok"}} for name in "AB"]
    write_raw_cases(repo, *cases)
    first_run = run_suite(lambda prompt: json.dumps({"label": "ok" if "Second rule" in prompt else "bad"}))
    assert [case.status for case in first_run.cases] == ["FAIL", "PASS"]
    write_raw_cases(repo, cases[1])
    assert run_suite(make_constant_agent('{"label": "bad"}'), baseline="last").exit_status == 1
