"""The `pin` command."""

from typing import Annotated

import typer

from skill_evals import api
from skill_evals.cli.option_groups import OutputOptions
from skill_evals.cli.options import PathsArgument, include_only_fields
from skill_evals.cli.output import print_json
from skill_evals.model.runs import ExitStatus
from skill_evals.pipeline.settings import Selection
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.pins import print_pin_report


def execute_pin(
    *,
    paths: PathsArgument = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the diff.")] = False,
    selection: Annotated[Selection, include_only_fields(Selection, "root", "k")],
    output: Annotated[OutputOptions, include_only_fields(OutputOptions, "quiet", "verbose", "json")],
) -> int:
    """Propose matchers for expected prose, so that its cases need no judge. Calls no agent.

    \b
    skill-eval pin evals/
    skill-eval pin evals/ -k missing-train --write
    """
    report = api.pin(paths or ".", selection, write=write)
    if output.json:
        print_json(report)
    else:
        print_pin_report(Console(), report, output.verbosity, was_written=write)
    return ExitStatus.FAILED if report.load_errors else ExitStatus.OK
