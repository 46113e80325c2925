"""The suggestions that a report prints after the summary of a run."""

from skill_evals.analysis.causes import count_prose_mismatches
from skill_evals.model.results import Status
from skill_evals.model.runs import Run
from skill_evals.text.formatting import format_list
lazy from skill_evals.checks.fields import PLACEHOLDER_PREFIX


def list_next_steps(run: Run) -> list[str]:
    """Return the suggestions that apply to `run`."""
    suggestions = (suggest_grading_step(run), _suggest_pin(run), _suggest_no_tools(run))
    return list(filter(None, suggestions))


def suggest_grading_step(run: Run) -> str | None:
    """Suggest one way to grade the cases of `run` that need a reviewer. Return None if there are no such cases."""
    if run.plan.mode == "preview" and not any(case.mark for case in run.cases):
        return 'Nothing was graded. To grade, name an agent: --cli "claude -p"'
    if not run.counts_by_status[Status.MANUAL]:
        return None
    suggestion = f"To grade the MANUAL cases, {_describe_grading_action(run)}"
    if run.has_no_verdicts:
        return f"No expectation was verified. {suggestion}"
    return suggestion


def _describe_grading_action(run: Run) -> str:
    checks = [*case.checks for case in run.cases if case.status is Status.MANUAL]
    for check in checks:
        if check.expected and check.expected.startswith(PLACEHOLDER_PREFIX):
            return f"replace each {PLACEHOLDER_PREFIX} ...> in their expected values"
    has_questions = any(check.questions for check in checks)
    if has_questions and not run.plan.judge:
        resume_option = "" if run.plan.mode == "grade" else " --resume"
        return f'mark them in skill-eval view, or add a judge: --grader-cli "claude -p"{resume_option}'
    return "give them predicates in assertions.json, or run: skill-eval review"


def _suggest_pin(run: Run) -> str | None:
    mismatch_counts = count_prose_mismatches(run.cases)
    if not mismatch_counts:
        return None
    fields = [f"{field_path} ({case_count:,})" for field_path, case_count in mismatch_counts]
    return f"Prose that needs a reviewer: {format_list(fields, 3)}. To check it with no judge, run: skill-eval pin"


def _suggest_no_tools(run: Run) -> str | None:
    """Suggest `--no-tools` if `run` paid for tools that no call used."""
    if run.plan.options.get("no_tools") or run.plan.always_allows_tools or not run.spend.agent_calls:
        return None
    if not _is_known_to_use_no_tools(run):
        return None
    return "No call used a tool. With --no-tools the agent is sent none, for fewer tokens"


def _is_known_to_use_no_tools(run: Run) -> bool:
    """Return whether `run` has a successful call, and complete evidence that no successful call used a tool."""
    has_successful_call = False
    for case in run.cases:
        if case.trigger:
            # A trigger case keeps its tools, and is stopped before it can use one.
            continue
        for trial in case.trials:
            capture = trial.capture
            if not capture or capture.error:
                continue
            if not capture.has_all_tool_calls or capture.tool_calls:
                return False
            has_successful_call = True
    return has_successful_call
