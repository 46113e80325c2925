"""The `report` command."""

from functools import partial
from typing import Annotated

import typer
from msgspec.structs import replace

from skill_evals.analysis.merge import merge_runs
from skill_evals.cli.option_groups import OutputOptions
from skill_evals.cli.options import include_only_fields
from skill_evals.cli.output import ensure_inputs_not_overwritten, replay_run, run_and_report
from skill_evals.errors import UsageError
from skill_evals.grading.baseline import BaselineClassifier
from skill_evals.model.runs import Run
from skill_evals.pipeline.settings import Settings
from skill_evals.store.store import RunStore

_GATE_FIELDS = ("strict", "min_pass_rate", "baseline")


def execute_report(
    *,
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN", help="last, last~1, a run's id or label, or a --json report.", show_default=False
        ),
    ] = None,
    gates: Annotated[Settings, include_only_fields(Settings, *_GATE_FIELDS)],
    output: OutputOptions,
) -> int:
    """Show a stored run again, or merge several. Runs of different agents are shown side by side. Starts no agent.

    \b
    skill-eval report --html report.html
    skill-eval report shard-1.json shard-2.json --min-pass-rate 90 --junit junit.xml
    skill-eval report haiku.json sonnet.json
    """
    ensure_inputs_not_overwritten(output, [*(runs or ()), gates.baseline or ""])
    store = RunStore()
    loaded_runs = [store.load_run(reference) for reference in runs or ["last"]]
    run = merge_runs(loaded_runs)
    if gates.baseline and gates.baseline != run.plan.options.get("baseline"):
        baseline_run = store.load_baseline_run(gates.baseline)
        if any(loaded_run.plan.id == baseline_run.plan.id for loaded_run in loaded_runs):
            raise UsageError(f"--baseline {gates.baseline} is the run that is reported, so it could show no regression")
        run = _apply_baseline(run, baseline_run)
    run = _apply_gate_options(run, gates)
    return run_and_report(output, partial(replay_run, run), is_live=False).exit_status


def _apply_baseline(run: Run, baseline_run: Run) -> Run:
    """Classify the failures of `run` against `baseline_run`, with no reruns. A case that a rerun cleared stays so."""
    classifier = BaselineClassifier(baseline_run, run.plan)
    plan = replace(run.plan, missing_baseline_case_ids=())  # They refer to the run's original baseline.
    return replace(run, plan=plan, cases=[classifier.annotate_result(result) for result in run.cases])


def _apply_gate_options(run: Run, gates: Settings) -> Run:
    """Return a copy of `run` in which the gates that the user set in `gates` replace its stored options."""
    options = dict(run.plan.options)
    for name in _GATE_FIELDS:
        value = getattr(gates, name)
        if value is not None and value is not False:  # `--min-pass-rate 0` is a gate too.
            options[name] = value
    return replace(run, plan=replace(run.plan, options=options))
