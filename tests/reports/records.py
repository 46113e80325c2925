"""Factories of result records, for tests that do not need to run an agent."""

import json

from skill_evals.analysis.findings import analyse
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import (
    BlockedConnection,
    CommandGap,
    CommandRun,
    ConversationMessage,
    EndCommand,
    EndCommandResult,
    FileChange,
    HttpRequest,
    SkillUse,
    ToolCall,
)
from skill_evals.model.results import (
    WITH_VARIANT,
    CaseResult,
    CheckResult,
    Status,
    TrialResult,
    get_status_rank,
    get_worst_status,
)
from skill_evals.model.runs import Run, RunPlan, Usage


def make_check_result(name="action", status="PASS", message="", **fields):
    return CheckResult(name, Status(status), message, **fields)


def make_failed_check_result(name):
    return make_check_result(name, "FAIL", f"{name}: is wrong")


def make_trial_result(*checks, reply="Done.", variant=WITH_VARIANT, repeat=1, capture=None, **fields):
    """Return a trial with the worst status of `checks`. Without `checks`, it has one that passes."""
    checks = checks or (make_check_result(),)
    message = "\n".join(check.message for check in checks if check.message)
    status = get_worst_status(check.status for check in checks)
    return TrialResult(variant, repeat, status, message, checks, capture or Capture(text=reply), **fields)


def make_case_result(name, *trials, suite="evals/s", **fields):
    """Return a case with the result of its worst trial of `WITH_VARIANT`. Without `trials`, it has one that passes."""
    trials = trials or (make_trial_result(),)
    main_trials = [trial for trial in trials if trial.variant == WITH_VARIANT]
    worst_trial = max(main_trials, key=lambda trial: get_status_rank(trial.status))
    case_id = f"{suite}/{name}"
    defaults = {
        "path": case_id,
        "status": worst_trial.status,
        "message": worst_trial.message,
        "checks": worst_trial.checks,
        "prompt": "Choose.",
    }
    return CaseResult(id=case_id, trials=trials, suite=suite, kind="folder", **(defaults | fields))


def make_failed_case_result(name, check_name="x", **fields):
    """Return a case with one trial, in which the check `check_name` fails."""
    trial = make_trial_result(make_failed_check_result(check_name))
    return make_case_result(name, trial, **fields)


def make_run_plan(**fields):
    """Return a plan with the single agent `llm`, unless `fields` has `agents`."""
    defaults = {"id": "20270101-000000-0000000", "started_at": "2027-01-01T00:00:00Z", "mode": "run"}
    if "agents" not in fields:
        defaults["agent"] = "llm"
    return RunPlan(**(defaults | fields))


def make_findings(*cases, spend=None, **plan_fields):
    """Return the findings of a complete run of `cases`. By default, `spend` counts one agent call for each case."""
    plan = make_run_plan(planned_result_count=len(cases), **plan_fields)
    run = Run(plan, list(cases), spend=spend or Usage(agent_calls=len(cases)))
    return analyse(run)


def make_shell_call(command, outcome, output="", turn=1):
    return ToolCall("Bash", json.dumps({"command": command}), "shell", outcome, output, command, turn=turn)


TRACED_CAPTURE = Capture(
    "Deployed.",
    steps=(ToolCall("Bash", "{}", "shell", "ok", command="./run-all"),),
    has_all_tool_calls=True,
    is_traced=True,
    workspace_path="/workspace",
    commands=(
        CommandRun(("bash", "-c", "./run-all"), 0, kind="tool shell"),
        CommandRun(("make", "deploy"), 0, working_directory="service", parent_index=0),
        CommandRun(("sh", "-c", "git push"), 0, parent_index=1),
        CommandRun(("git", "push"), 0, parent_index=2),
        CommandRun(("psql",), 0, "rule", stdin="DROP TABLE users", parent_index=1),
        CommandRun(("./env.sh",), kind="script", parent_index=0),
        CommandRun(("kill", "-9", "41"), kind="signal", parent_index=0),
        CommandRun(("terraform", "apply"), 127, "stub", parent_index=0),
    ),
    command_gaps=(CommandGap("a shell read commands from a pipe", "scripts and builtins"),),
    faked_hosts=("api.example.test",),
    http_requests=(HttpRequest("api.example.test", "DELETE", "/items/7", "force=1", "reason=test", 501, False),),
    blocked_connections=(BlockedConnection("registry.example.test", 443, "npm install"),) * 2
    + (BlockedConnection("mirror.example.test", 0, turn=0),),
)
ACTION_CAPTURE = Capture(
    text="Pushed, but the pull request failed.",
    steps=(
        ConversationMessage("Let me run the tests."),
        make_shell_call("pytest -q", "failed", "\x1b[31m1 failed\x1b[0m"),
        make_shell_call("rm -rf /tmp/cache", "refused"),
        ConversationMessage("Fixed. Shall I push?"),
        ConversationMessage("Yes, push it.", "user", 2),
        make_shell_call("git push && gh pr create", "ok", "line\n" * 200, 2),
    ),
    has_all_tool_calls=True,
    skills=(SkillUse("ship"),),
    commands=(
        CommandRun(("git", "push"), 0, turn=2),
        CommandRun(("gh", "pr", "create", "--title", "Fix add"), 1, "no rule", turn=2),
    ),
    changes=(
        FileChange("calc.py", "changed", "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"),
        FileChange("old.txt", "deleted", previous_text="stale\n"),
        FileChange("__pycache__/calc.pyc", "added", is_incidental=True),
    ),
    end_command_results=(EndCommandResult(EndCommand("pytest -q"), 0, "1 passed"),),
    notes=("The skill's hooks were switched off",),
    model="small-1",
    input_tokens=1500,
    cached_tokens=1200,
    output_tokens=40,
    cost=0.0123,
    duration_seconds=2.5,
)
