"""The `run` command."""

from typing import Annotated

import typer

from skill_evals import api
from skill_evals.cli.option_groups import ListOptions, MultiAgentOptions, OutputOptions
from skill_evals.cli.options import PathsArgument
from skill_evals.cli.output import run_and_report
from skill_evals.errors import UsageError
from skill_evals.model.runs import Run
from skill_evals.pipeline.job import Listener, RunJob
from skill_evals.pipeline.selection import select_cases
from skill_evals.pipeline.settings import Selection, Settings
from skill_evals.store.store import RunStore
lazy from skill_evals.cli.commands.list import execute_list
lazy from skill_evals.cli.watch import run_watch_loop

_WATCH_OPTION = typer.Option(
    "--watch", help="Rerun the cases that each saved file affects.", rich_help_panel="Choosing cases"
)


def execute_run(
    *,
    paths: PathsArgument = None,
    commands: MultiAgentOptions,
    settings: Settings,
    selection: Selection,
    watch: Annotated[bool, _WATCH_OPTION] = False,
    listing: ListOptions,
    output: OutputOptions,
) -> int:
    """Run cases through an agent and grade what it says and does.

    Without --cli, print each prompt and expectation and report MANUAL.

    \b
    skill-eval --cli "claude -p" evals/
    skill-eval --cli "codex exec" evals/triage --repeat 3 --cache
    skill-eval --cli "claude -p" --cli "codex exec" skills/ --html report.html
    skill-eval --cli "claude -p" evals/fix-and-ship --allow-exec
    """
    if listing.is_requested:
        return execute_list(paths=paths, selection=selection, listing=listing, output=output)
    agents = commands.agents
    judge = commands.grader_cli
    if watch:
        if agents is None:
            raise UsageError('--watch needs an agent: --cli "claude -p"')
        selection_result = select_cases(paths or ["."], selection, load_full_skills=settings.is_install_delivery)
        job = RunJob(selection_result, settings, agents, judge, Listener(), RunStore(), output.report_paths)
        return run_watch_loop(job, output)

    def run_cases(listener: Listener) -> Run:
        return api.run(
            paths or ".",
            agents,
            judge=judge,
            selection=selection,
            settings=settings,
            listener=listener,
            hide=output.report_paths,
        )

    return run_and_report(output, run_cases).exit_status
