"""The `compare` command."""

from typing import Annotated

import typer
from msgspec.structs import fields

from skill_evals.analysis.findings import compare
from skill_evals.cli.option_groups import OutputOptions
from skill_evals.cli.options import ExcludedFields
from skill_evals.cli.output import ensure_inputs_not_overwritten, print_json, write_report_files
from skill_evals.model.runs import SCHEMA_VERSION
from skill_evals.reports.terminal.comparison import print_run_diff
from skill_evals.reports.terminal.console import Console
from skill_evals.store.store import RunStore


def execute_compare(
    *,
    before: Annotated[
        str,
        typer.Argument(metavar="BEFORE", help="last, last~1, a run's id, or a --json report."),
    ] = "last~1",
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later run, in the same forms.")] = "last",
    output: Annotated[OutputOptions, ExcludedFields(("quiet", "verbose"))],
) -> int:
    """Show what changed between two stored runs.

    \b
    skill-eval compare
    skill-eval compare main.json branch.json --markdown changes.md
    """
    ensure_inputs_not_overwritten(output, [before, after])
    store = RunStore()
    old_run = store.load_run(before)
    new_run = store.load_run(after)
    findings = compare(old_run, new_run)
    assert findings.changes is not None
    if output.json:
        changes = {field.encode_name: getattr(findings.changes, field.name) for field in fields(findings.changes)}
        print_json({"schema_version": SCHEMA_VERSION, **changes})
    else:
        print_run_diff(Console(), findings.changes, old_run.plan, new_run.plan)
    write_report_files(output, findings)
    return findings.exit_status
