"""The `bench` command."""

from typing import Annotated

from skill_evals import api
from skill_evals.benchmark.settings import BenchSettings
from skill_evals.cli.option_groups import ListOptions, MultiAgentOptions, OutputOptions
from skill_evals.cli.options import ExcludedFields, PathsArgument
from skill_evals.cli.output import run_and_report
from skill_evals.errors import UsageError
from skill_evals.model.runs import Run
from skill_evals.pipeline.job import Listener
from skill_evals.pipeline.settings import Selection, Settings
lazy from skill_evals.cli.commands.list import execute_list


def execute_bench(
    *,
    paths: PathsArgument = None,
    commands: MultiAgentOptions,
    variants: BenchSettings,
    settings: Annotated[Settings, ExcludedFields(("baseline", "min_pass_rate", "min_passes"))],
    selection: Selection,
    listing: ListOptions,
    output: OutputOptions,
) -> int:
    """Measure what a skill or rules file adds: with against without, or new against old.

    \b
    skill-eval bench skills/my-skill --cli "claude -p"
    skill-eval bench skills/my-skill --cli "claude -p" --against main
    skill-eval bench evals/ --cli "claude -p" --ablate
    skill-eval bench skills/my-skill --cli "claude -p" --cli "codex exec"
    """
    if listing.is_requested:
        return execute_list(paths=paths, selection=selection, listing=listing, output=output)
    agents = commands.agents
    if agents is None:
        raise UsageError('bench needs an agent: --cli "claude -p"')

    def run_benchmark(listener: Listener) -> Run:
        return api.bench(
            paths or ".",
            agents,
            judge=commands.grader_cli,
            variants=variants,
            selection=selection,
            settings=settings,
            listener=listener,
            hide=output.report_paths,
        )

    return run_and_report(output, run_benchmark).exit_status
