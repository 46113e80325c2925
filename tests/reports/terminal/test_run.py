"""The terminal output of a run."""

import io

from repo import posix_only, run_in_terminal
from reports.records import (
    ACTION_CAPTURE,
    TRACED_CAPTURE,
    make_case_result,
    make_findings,
    make_run_plan,
    make_trial_result,
)
from reports.rendering import collapse_whitespace, render_terminal_text

from skill_evals.model.runs import Usage
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.conversation import print_case_for_review
from skill_evals.reports.terminal.run import VERBOSITY_NORMAL, VERBOSITY_VERBOSE, TerminalReporter


def test_reporter_prints_timeline_in_order_when_verbose():
    case = make_case_result("case-1", make_trial_result(capture=ACTION_CAPTURE))
    output = render_terminal_text(make_findings(case), VERBOSITY_VERBOSE)
    expected_fragments = [
        "note: The skill's hooks were switched off",
        "-- Turn 1 --",
        "Let me run the tests.",
        "Bash: pytest -q  [failed]\n        1 failed\n",
        "Bash: rm -rf /tmp/cache  [refused]",
        "used skill: ship",
        "Shall I push?",
        "-    return a - b\n        +    return a + b",
        "deleted: old.txt",
        "-- Turn 2 --\n    user:\n        Yes, push it.",
        "ran: git push  [exit 0]",
        "ran fake: gh pr create --title 'Fix add'  [no rule matched]",
        "Pushed, but",
        "check ran: pytest -q  [exit 0]\n        1 passed",
        "result: PASS\n        refused: ",
    ]
    assert sorted(expected_fragments, key=output.index) == expected_fragments


def test_reporter_collapses_child_processes_when_verbose():
    case = make_case_result("case-1", make_trial_result(capture=TRACED_CAPTURE))
    output = render_terminal_text(make_findings(case), VERBOSITY_VERBOSE)
    expected_fragments = [
        "not recorded: some commands: a shell read commands from a pipe",
        "setup connection: mirror.example.test  [blocked]",
        "ran: make deploy  # in service  [exit 0]\n        2 child processes: sh, git\n",
        "ran fake: psql  [exit 0]\n        standard input:\n          DROP TABLE users\n",
        "ran script: ./env.sh\n",
        "sent signal: kill -9 41\n",
        "ran: terraform apply  [not installed]",
        "requested: DELETE api.example.test/items/7?force=1  [no rule matched]\n        reason=test",
        "connection: registry.example.test:443  [blocked]\n        npm install\n    agent:",
    ]
    assert sorted(expected_fragments, key=output.index) == expected_fragments
    assert output.count("./run-all") == 1
    assert "git push" not in output


def test_review_expands_child_processes():
    stream = io.StringIO()
    case = make_case_result("case-1", make_trial_result(capture=TRACED_CAPTURE))
    print_case_for_review(Console(stream), make_findings(case).run, case, "1/1")
    assert "sh -c 'git push'  [exit 0]\n            git push  [exit 0]" in stream.getvalue()


def test_reporter_warns_about_unmatched_request_and_blocked_connection():
    case = make_case_result("case-1", make_trial_result(capture=TRACED_CAPTURE))
    output = render_terminal_text(make_findings(case), VERBOSITY_NORMAL)
    assert "no rule of the fake matched: DELETE api.example.test/items/7" in output
    assert output.count("connection blocked: registry.example.test:443") == 1


def test_reporter_prints_finished_cases_when_another_agent_is_slow():
    console = Console(io.StringIO())
    reporter = TerminalReporter(console, VERBOSITY_NORMAL)
    reporter.began(make_run_plan(agents={"slow": "a", "fast": "b"}, planned_result_count=4), {})
    reporter.finished(3, make_case_result("two", agent="fast"))
    reporter.finished(1, make_case_result("one", agent="fast"))
    assert collapse_whitespace(console.stream.getvalue()) == "PASS evals/s/one [fast] PASS evals/s/two [fast]"


def test_summary_separates_cached_from_uncached_tokens():
    usage = Usage(agent_calls=1, input_tokens=5000, cached_tokens=4200, output_tokens=30)
    output = render_terminal_text(make_findings(make_case_result("c"), spend=usage))
    assert "5,000 tokens in (4,200 cached, 800 uncached), 30 out" in output


@posix_only
def test_progress_bar_counts_trials_in_benchmark(repo):
    repo.write_skill()
    repo.write_evals_json(*[{"assertions": [{"type": "contains", "value": "canary"}]}] * 7)
    agent = repo.create_agent("print(prompt)")
    assert "14/14" in run_in_terminal(["bench", "-q", "--repeat", "1", "--cli", agent])
