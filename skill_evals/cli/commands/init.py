"""The `init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from skill_evals.authoring import scaffold
from skill_evals.errors import UsageError
from skill_evals.model.runs import ExitStatus
from skill_evals.reports.terminal.console import Console
from skill_evals.store.store import RunStore


def execute_init(
    *,
    path: Annotated[
        str | None,
        typer.Argument(
            metavar="SKILL", help="A skill directory or a rules file. With --from-run: a case directory or a run."
        ),
    ] = None,
    yaml: Annotated[bool, typer.Option("--yaml", help="Write one cases.yaml instead of case directories.")] = False,
    from_run: Annotated[bool, typer.Option("--from-run", help="Draft expected.json from a stored reply.")] = False,
    id_filter: Annotated[
        str | None, typer.Option("-k", metavar="TEXT", help="With --from-run: only cases with this in their id.")
    ] = None,
    case_directory: Annotated[
        str | None,
        typer.Option("--to", metavar="DIR", help="With --from-run: write the draft as a new case directory."),
    ] = None,
) -> int:
    """Start a suite for a skill, or draft a case from a stored reply. Never overwrites a file.

    \b
    skill-eval init skills/my-skill
    skill-eval init skills/my-skill --yaml
    skill-eval init --from-run skills/my-skill/evals/basics/case-1-typical
    skill-eval init --from-run -k spam --to evals/triage/case-4-more-spam
    """
    if from_run and yaml:
        raise UsageError("--from-run and --yaml are mutually exclusive: --from-run writes case directories")
    if (id_filter or case_directory) and not from_run:
        raise UsageError("-k and --to require --from-run")
    if from_run:
        _write_drafts(Console(), path, id_filter or "", case_directory)
    else:
        _write_scaffold(Console(), Path(path or "."), as_yaml=yaml)
    return ExitStatus.OK


def _write_scaffold(console: Console, path: Path, *, as_yaml: bool) -> None:
    instructions_file = scaffold.find_instructions_file(path)
    if as_yaml:
        suite_path, files = scaffold.build_yaml_scaffold(instructions_file)
        placeholders = "prompt and expected value"
    else:
        suite_path, files = scaffold.build_directory_scaffold(instructions_file)
        placeholders = "prompt.md and expected.json"
    _write_new_files(console, files)
    run_command = f'skill-eval --cli "claude -p" {shlex.quote(str(suite_path))}'
    console.print_line(f"Fill in each {placeholders}, then run: {run_command}")


def _write_drafts(console: Console, path: str | None, id_filter: str, case_directory: str | None) -> None:
    """Derive expectations from stored replies. `path` names a run, or the directory of cases in the last run."""
    store = RunStore()
    if path and store.is_run_reference(path):
        run = store.load_run(path)
        source_directory = None
    else:
        run = store.load_run("last")
        source_directory = Path(path) if path else None
    results = scaffold.filter_case_results(run, source_directory, id_filter)
    if case_directory:
        files = scaffold.build_new_case_draft(run, results, Path(case_directory))
    else:
        files = scaffold.build_expected_answer_drafts(run, results)
    _write_new_files(console, files)
    console.print_line(
        "A draft is the agent's own answer. Correct it, and remove the fields that should not be graded."
    )
    console.print_line("Only a file named expected.json is graded against.")


def _write_new_files(console: Console, files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        if scaffold.create_file_if_absent(path, content):
            console.print_line(("wrote ", "green"), str(path))
        else:
            console.print_line(("kept  ", "yellow"), str(path))
