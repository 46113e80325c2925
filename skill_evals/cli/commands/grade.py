"""The `grade` command."""

from typing import Annotated

import typer

from skill_evals import api
from skill_evals.cli.option_groups import OutputOptions, SingleAgentOptions
from skill_evals.cli.options import ExcludedFields, PathsArgument
from skill_evals.cli.output import run_and_report
from skill_evals.model.runs import Run
from skill_evals.pipeline.job import Listener
from skill_evals.pipeline.settings import Selection, Settings

_EXECUTION_FIELDS = ("allow_exec", "sandbox", "pass_env", "allow_read", "allow_host", "keep_workspaces")
_AGENT_FIELDS = ExcludedFields(("cli", "cli_cwd", "deliver", "timeout", "save_outputs", *_EXECUTION_FIELDS, "no_tools"))


def execute_grade(
    *,
    paths: PathsArgument = None,
    outputs: Annotated[
        str,
        typer.Option(metavar="DIR", help="A directory of replies named after their cases; for one case, a file or -."),
    ],
    commands: Annotated[SingleAgentOptions, _AGENT_FIELDS],
    settings: Annotated[Settings, _AGENT_FIELDS],
    selection: Selection,
    output: OutputOptions,
) -> int:
    """Grade captured replies. Starts no agent.

    \b
    skill-eval grade evals/ --outputs out/
    skill-eval grade evals/triage/case-1-spam --outputs reply.txt
    """

    def grade_outputs(listener: Listener) -> Run:
        return api.grade_outputs(
            paths or ".", outputs, judge=commands.grader_cli, selection=selection, settings=settings, listener=listener
        )

    return run_and_report(output, grade_outputs).exit_status
