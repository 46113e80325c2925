"""The `check` command."""

from typing import Annotated

import typer

from skill_evals import api
from skill_evals.cli.option_groups import OutputOptions
from skill_evals.cli.options import PathsArgument, include_only_fields
from skill_evals.cli.output import print_json
from skill_evals.model.runs import ExitStatus
from skill_evals.pipeline.settings import Selection
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.lint import print_lint_report


def execute_check(
    *,
    paths: PathsArgument = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    ignore: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Skip this rule.")] = None,
    selection: Annotated[Selection, include_only_fields(Selection, "root", "target")],
    output: Annotated[OutputOptions, include_only_fields(OutputOptions, "quiet", "verbose", "json")],
) -> int:
    """Find evals that are broken, cannot pass or cannot fail, and what is not tested. Calls no agent.

    \b
    skill-eval check .
    skill-eval check evals/ --strict --ignore same-answer
    """
    report = api.check(paths or ".", selection, ignore=ignore or ())
    if output.json:
        print_json(report)
    else:
        print_lint_report(Console(), report, output.verbosity)
    has_failed = any(strict or problem.severity == "error" for problem in report.problems)
    return ExitStatus.FAILED if has_failed else ExitStatus.OK
