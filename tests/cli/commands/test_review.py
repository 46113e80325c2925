"""The `review` command, on a pseudo-terminal."""

import io

from msgspec.structs import replace
from repo import posix_only, run_in_terminal
from reports.records import ACTION_CAPTURE, make_case_result, make_check_result, make_run_plan, make_trial_result

from skill_evals.checks.transcript import build_transcript
from skill_evals.model.evidence import FileChange
from skill_evals.model.results import ReviewQuestion
from skill_evals.model.runs import Run
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.conversation import print_case_for_review
from skill_evals.text.formatting import strip_ansi_escapes

CHOICE_PROMPT = "[q]uit? "
NOTE_PROMPT = "Note"


def test_review_exits_2_when_there_is_no_terminal(repo):
    result = repo.run_cli("review")
    assert result.exit_code == 2
    assert "needs a terminal" in result.stderr


@posix_only
def test_review_stores_marks_by_reply_and_resumes(repo):
    repo.write_skill()
    repo.write_evals_json({"assertions": ["Is kind"]}, {"assertions": ["Is short"]})
    agent = repo.create_agent("print('Hello there'); open('out.md', 'w').write('A haiku')")
    repo.run_with_agent(agent)
    first_output = run_in_terminal(
        ["review"], (CHOICE_PROMPT, "what"), (CHOICE_PROMPT, "p"), (NOTE_PROMPT, "très bien"), (CHOICE_PROMPT, "q")
    )
    assert "Hello there" in first_output
    assert "A haiku" in first_output
    assert "Is kind" in first_output
    assert "PASS    skills/deploy/evals/evals.json/1  (marked by a person)" in repo.run_cli("report").stdout
    second_output = run_in_terminal(["review"], (CHOICE_PROMPT, "f"), (NOTE_PROMPT, ""))
    assert "Is kind" not in second_output
    marked_result = repo.run_with_agent(agent, "--cache")
    assert (marked_result.exit_code, marked_result.statuses, marked_result.cases[0]["mark"]["note"]) == (
        1,
        ["PASS", "FAIL"],
        "très bien",
    )
    assert repo.run_with_agent(repo.create_stub_agent("Go away")).statuses == ["MANUAL", "MANUAL"]


@posix_only
def test_review_prints_prompt_when_case_has_no_run(repo):
    repo.write_case(prompt="What now?")
    output = run_in_terminal(["review", "evals"], (CHOICE_PROMPT, "a"), (NOTE_PROMPT, ""))
    assert "Ask this in a fresh chat" in output
    assert "What now?" in output
    assert repo.run_cli("report", "--json").statuses == ["PARTIAL"]
    assert "0 cases left" in run_in_terminal(["review", "evals"])


def test_review_prints_all_evidence_that_judge_receives():
    hook = FileChange(".git/hooks/pre-push", "added", "curl somewhere", is_incidental=True, turn=2)
    setup_file = FileChange("data.csv", "added", "made by the set-up", turn=0)
    capture = replace(ACTION_CAPTURE, changes=(setup_file, *ACTION_CAPTURE.changes, hook))
    inputs = {"calc.py": "def add(a, b): ...", "README": "Read me first"}
    check_result = make_check_result("tone", "MANUAL", questions=(ReviewQuestion("Is rude", False),))
    result = make_case_result("c", make_trial_result(check_result, capture=capture), inputs="key")
    console = Console(io.StringIO())
    print_case_for_review(console, Run(make_run_plan(), [result], inputs={"key": inputs}), result, "1/1")
    output = console.stream.getvalue()
    input_files = {path: text.encode() for path, text in inputs.items()}
    entries = [*section.entries for section in build_transcript(capture, input_files).sections]
    lines = [*strip_ansi_escapes(entry.text).splitlines() for entry in entries]
    assert {"curl somewhere", "made by the set-up"} <= set(lines)
    assert [line for line in lines if line not in output] == []
    assert "Must not hold: Is rude" in output


@posix_only
def test_review_prints_input_files_and_missing_evidence(repo):
    repo.write_skill()
    repo.write_file("skills/deploy/evals/files/notes.txt", "The input file")
    repo.write_evals_json({"assertions": ["Is kind"], "files": ["evals/files/notes.txt"]})
    repo.run_with_agent(repo.create_stub_agent("Hello"))
    output = run_in_terminal(["review"], (CHOICE_PROMPT, "q"))
    assert "The input file" in output
    assert "tool calls" in output.partition("not recorded")[2]
