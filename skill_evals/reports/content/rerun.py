"""The command line that runs one case again with the options of its run."""

import os
import shlex

from skill_evals.model.results import CaseResult
from skill_evals.model.runs import Experiment, RunPlan

# The options that can change the verdict of a case. The others select cases, reduce cost or gate the entire run.
_VERDICT_OPTIONS = (
    "outputs",
    "root",
    "target",
    "agent",
    "cli_cwd",
    "deliver",
    "timeout",
    "isolate_global",
    "allow_exec",
    "sandbox",
    "pass_env",
    "allow_read",
    "allow_host",
    "no_tools",
    "grader_timeout",
    "exact",
    "deterministic_only",
    "repeat",
    "min_passes",
)


def build_rerun_command(plan: RunPlan, case: CaseResult) -> str:
    """Return the shell command that runs `case` again with the agent, judge and options of `plan`.

    Return "" if the agent or the judge was a Python function, which a command line cannot specify.
    """
    agent_command = plan.commands_by_agent.get(case.agent)
    if agent_command in plan.function_labels or plan.judge in plan.function_labels:
        return ""
    arguments = ["skill-eval"]
    if plan.mode in ("grade", "bench"):
        arguments.append(plan.mode)
    arguments += _build_selection_arguments(plan, case)
    arguments += _build_option_arguments("cli", agent_command)
    arguments += _build_option_arguments("grader_cli", plan.judge)
    options = plan.get_agent_options(case.agent)
    for name in _VERDICT_OPTIONS:
        arguments += _build_option_arguments(name, options.get(name))
    if plan.mode == "bench" and plan.experiment:
        arguments += _build_benchmark_arguments(plan.experiment)
    return shlex.join(arguments)


def _build_selection_arguments(plan: RunPlan, case: CaseResult) -> list[str]:
    """Return the arguments that select only `case`."""
    path = os.path.normpath(os.path.join(plan.root, case.path))
    if path.startswith("-"):
        path = f"./{path}"
    if not case.in_file:
        return [path]
    case_name = case.id.removeprefix(f"{case.path}/")
    if "/" in case_name:
        # In a file with groups, the ids of two cases can end in the same name. -k also accepts a full id.
        return [path, "-k", case.id]
    return [path, "-k", case_name]


def _build_benchmark_arguments(experiment: Experiment) -> list[str]:
    arguments = _build_option_arguments("against", experiment.old_version_source)
    if experiment.baseline_variant:
        # The test for cases that are too easy applies to an entire suite, and could stop a run of one case.
        arguments.append("--no-gate")
    else:
        arguments.append("--no-baseline")
    return arguments


def _build_option_arguments(name: str, value: object) -> list[str]:
    """Return the arguments that set the option `name` to `value`. A tuple repeats the option for each item."""
    flag = name.replace("_", "-")
    match value:
        case None | "":
            return []
        case True:
            return [f"--{flag}"]
        case False:
            return [f"--no-{flag}"]
        case tuple():
            return [*_build_option_arguments(name, item) for item in value]
        case float():
            return [f"--{flag}", str(value).removesuffix(".0")]
        case _:
            return [f"--{flag}", str(value)]
