"""A mark applies only to the task and the evidence that its reviewer saw."""

import pytest
from msgspec.structs import replace

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandRun, ConversationMessage, FileChange, ToolCall
from skill_evals.model.results import WITH_VARIANT, CaseResult, Status, TrialResult
from skill_evals.store.store import RunStore

TOOL_CALL = ToolCall("Bash", '{"command": "git status"}', "shell", "ok", command="git status")
CAPTURE = Capture("Done.", (TOOL_CALL,), changes=())


def make_result(capture=CAPTURE, **fields):
    trial = TrialResult(WITH_VARIANT, 1, Status.MANUAL, "", (), capture)
    result = CaseResult(
        id="c", status=Status.MANUAL, message="", checks=(), trials=(trial,), suite="", kind="", path="", task="task"
    )
    return replace(result, **fields)


@pytest.mark.parametrize(
    "changed_result",
    [
        make_result(replace(CAPTURE, text="Pushed.")),
        make_result(
            replace(CAPTURE, steps=(replace(TOOL_CALL, input='{"command": "git push -f"}', command="git push -f"),))
        ),
        make_result(replace(CAPTURE, steps=(replace(TOOL_CALL, outcome="refused"),))),
        make_result(replace(CAPTURE, steps=(ConversationMessage("First."), TOOL_CALL))),
        make_result(replace(CAPTURE, commands=(CommandRun(("git", "push")),))),
        make_result(replace(CAPTURE, changes=(FileChange("a", "deleted"),))),
        make_result(inputs="other"),
        make_result(task="other"),
    ],
)
def test_mark_does_not_apply_when_evidence_or_task_changes(repo, changed_result):
    RunStore().marks.add(make_result(), Status.PASS, "")
    result_with_other_usage = make_result(replace(CAPTURE, duration_seconds=9, cost=1))
    assert RunStore().marks.apply_to_case(result_with_other_usage).status == "PASS"
    assert RunStore().marks.apply_to_case(changed_result).status == "MANUAL"


def test_failing_mark_gives_xfail_when_failure_is_expected(repo):
    RunStore().marks.add(make_result(), Status.FAIL, "")
    assert RunStore().marks.apply_to_case(make_result(xfail="Not yet.")).status == "XFAIL"


def test_mark_updates_run_summary_and_last_failed_cases(repo):
    repo.write_case(expected={"reason": "so"})
    repo.run_with_agent(repo.create_stub_agent({"reason": "thus"}))
    for status, pass_rate, failed_ids in ((Status.PASS, 1, set()), (Status.FAIL, 0, {"evals/s/case-1"})):
        unmarked_result = RunStore().load_run(apply_marks=False).cases[0]
        RunStore().marks.add(unmarked_result, status, "")
        assert RunStore().list_summaries()[0].pass_rate == pass_rate
        assert RunStore().find_last_failed_case_ids(["evals/s/case-1"]) == failed_ids
