"""The results that reports display, computed once for a run or for a comparison of two runs."""

# Struct evaluates annotations, which would otherwise trigger the lazy imports.
from __future__ import annotations

from msgspec import Struct

from skill_evals.analysis.scores import (
    AgentMetrics,
    CategoryScore,
    RepeatMetrics,
    ScoreMatrix,
    TriggerMetrics,
    build_score_matrix,
    compute_agent_metrics,
)
from skill_evals.model.runs import ExitStatus, Run
lazy from skill_evals.analysis.benchmark import (
    SectionEffect,
    compare_variants_by_agent,
    compute_benchmark_exit_status,
    measure_section_effects,
)
lazy from skill_evals.analysis.paired import PairedComparison
lazy from skill_evals.analysis.run_diff import RunDiff, diff_runs, to_benchmark_run


class Findings(Struct, frozen=True):
    """The analysis of a run.

    `scores` and `benches` are keyed by agent name. `bench`, `repeats`, `triggers` and `categories` are shortcuts for
    a run with exactly one agent, and are None or empty otherwise.
    """

    run: Run
    exit_status: ExitStatus
    scores: dict[str, AgentMetrics]
    benches: dict[str, PairedComparison]
    sections: list[SectionEffect]
    changes: RunDiff | None = None
    before: Run | None = None
    """The earlier of two compared runs. It is set together with `changes`."""

    @property
    def matrix(self) -> ScoreMatrix:
        return build_score_matrix(self.run)

    @property
    def bench(self) -> PairedComparison | None:
        if len(self.benches) != 1:
            return None
        (comparison,) = self.benches.values()
        return comparison

    @property
    def repeats(self) -> RepeatMetrics | None:
        return self._single_agent_metrics.repeats

    @property
    def triggers(self) -> TriggerMetrics | None:
        return self._single_agent_metrics.triggers

    @property
    def categories(self) -> list[CategoryScore]:
        return self._single_agent_metrics.categories

    @property
    def _single_agent_metrics(self) -> AgentMetrics:
        if len(self.scores) != 1:
            return AgentMetrics()
        (metrics,) = self.scores.values()
        return metrics


def analyse(run: Run) -> Findings:
    """Compute the repeat, trigger and category metrics of `run`, and compare its variants if it is a benchmark."""
    metrics_by_agent = _compute_metrics_by_agent(run)
    experiment = run.plan.experiment
    if experiment is None:
        return Findings(run, run.exit_status, metrics_by_agent, benches={}, sections=[])
    comparisons = compare_variants_by_agent(run, experiment)
    exit_status = compute_benchmark_exit_status(run, comparisons) if experiment.baseline_variant else run.exit_status
    return Findings(run, exit_status, metrics_by_agent, comparisons, measure_section_effects(run, experiment))


def compare(before: Run, after: Run) -> Findings:
    """Analyse `after` as a benchmark with `before` as its baseline. `changes` lists the cases whose status changed."""
    run_diff = diff_runs(before, after)
    run = to_benchmark_run(before, after)
    return Findings(
        run,
        run_diff.exit_status,
        _compute_metrics_by_agent(run),
        run_diff.benches,
        sections=[],
        changes=run_diff,
        before=before,
    )


def _compute_metrics_by_agent(run: Run) -> dict[str, AgentMetrics]:
    if run.plan.mode == "preview":
        return {}
    uses_voting = "min_passes" in run.plan.options
    metrics_by_agent = {}
    for agent, cases in run.group_results_by_agent().items():
        metrics_by_agent[agent] = compute_agent_metrics(cases, uses_voting=uses_voting)
    return metrics_by_agent
