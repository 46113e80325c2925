"""The public Python API. The command line is a thin layer over these functions."""

import os
from collections.abc import Collection, Iterable

from skill_evals.benchmark.settings import BenchSettings
from skill_evals.case import Case
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import Run
from skill_evals.pipeline.job import AgentSpec, AgentSpecs, Listener, RunJob
from skill_evals.pipeline.selection import select_cases
from skill_evals.pipeline.settings import Selection, Settings
from skill_evals.store.store import RunStore
lazy from skill_evals.agents.output import parse_saved_output
lazy from skill_evals.analysis.findings import Findings, analyse
lazy from skill_evals.analysis.merge import merge_runs
lazy from skill_evals.authoring.pin import PinReport, propose_pins, write_pins
lazy from skill_evals.benchmark.runner import run_benchmark
lazy from skill_evals.grading.aggregation import aggregate_trials, build_ungraded_result
lazy from skill_evals.grading.trial import grade_trial
lazy from skill_evals.improvement.rounds import ImprovementResult, run_improvement_rounds
lazy from skill_evals.improvement.session import ImprovementSession, merge_run_settings
lazy from skill_evals.lint.linter import LintReport, lint_cases
lazy from skill_evals.pipeline import offline_grading
lazy from skill_evals.pipeline.runner import build_preview_run, run_cases
lazy from skill_evals.reports.render import ReportFormat, render_report
lazy from skill_evals.store.summaries import RunSummary

StrPath = str | os.PathLike[str]
PathOrPaths = StrPath | Iterable[StrPath]

_ALL_CASES = Selection()
_DEFAULT_SETTINGS = Settings()
_DEFAULT_BENCH_SETTINGS = BenchSettings()
_SILENT_LISTENER = Listener()


def load_cases(paths: PathOrPaths, selection: Selection = _ALL_CASES) -> list[Case]:
    """Load the cases under `paths` that match `selection`. An invalid case is included, with its `fault` set."""
    return select_cases(_to_path_list(paths), selection).cases


def grade(case: Case, reply: str, *, exact: bool = False, deterministic_only: bool = False) -> CaseResult:
    """Grade `reply` against the checks of `case`. No agent or judge is called, and nothing is stored.

    `reply` is plain text or the structured output of a supported CLI.
    """
    if case.fault or case.skip:
        return build_ungraded_result(case)
    capture = parse_saved_output(reply, None)
    trial = grade_trial(case, capture, exact=exact, deterministic_only=deterministic_only)
    return aggregate_trials(case, [trial])


def run(
    paths: PathOrPaths,
    agent: AgentSpecs | None,
    *,
    judge: AgentSpec | None = None,
    selection: Selection = _ALL_CASES,
    settings: Settings = _DEFAULT_SETTINGS,
    listener: Listener = _SILENT_LISTENER,
    hide: PathOrPaths = (),
) -> Run:
    """Send each case under `paths` to `agent`, grade the replies and store the run.

    `agent` and `judge` are each a command line, or a thread-safe function from prompt to reply.
    `agent` may also be a mapping from names to such agents, which then run concurrently.
    If `agent` is None, the run is a preview: every runnable case is MANUAL, and nothing is stored.
    `hide` lists additional paths that the sandbox hides from the agent.
    """
    job = _create_job(paths, selection, settings, agent, judge, listener, hide)
    if agent is None:
        return build_preview_run(job)
    return run_cases(job)


def grade_outputs(
    paths: PathOrPaths,
    outputs: StrPath,
    *,
    judge: AgentSpec | None = None,
    selection: Selection = _ALL_CASES,
    settings: Settings = _DEFAULT_SETTINGS,
    listener: Listener = _SILENT_LISTENER,
) -> Run:
    """Grade the cases under `paths` on the saved replies in the directory `outputs`, and store the run."""
    job = _create_job(paths, selection, settings, None, judge, listener)
    return offline_grading.grade_saved_outputs(job, os.fspath(outputs))


def bench(
    paths: PathOrPaths,
    agent: AgentSpecs,
    *,
    judge: AgentSpec | None = None,
    variants: BenchSettings = _DEFAULT_BENCH_SETTINGS,
    selection: Selection = _ALL_CASES,
    settings: Settings = _DEFAULT_SETTINGS,
    listener: Listener = _SILENT_LISTENER,
    hide: PathOrPaths = (),
) -> Run:
    """Run each case under `paths` with its target, and without it or with an older version, as `variants` specifies.

    `analyse(run).bench` compares the variants. The other parameters are those of `run`.
    """
    job = _create_job(paths, selection, settings, agent, judge, listener, hide)
    return run_benchmark(job, variants)


def improve(
    run: Run,
    editor: AgentSpec,
    agent: AgentSpecs,
    *,
    judge: AgentSpec | None = None,
    rounds: int = 1,
    limit: int = 10,
    settings: Settings = _DEFAULT_SETTINGS,
    listener: Listener = _SILENT_LISTENER,
) -> ImprovementResult:
    """Request edits to the target of the benchmark `run` from `editor`, for up to `rounds` rounds.

    An edit is kept only if it improves the results of `agent` on held-out cases, which `editor` has not seen.
    """
    merged_settings = merge_run_settings(run, settings)
    session = ImprovementSession(run, editor, agent, judge, merged_settings, listener, RunStore())
    return run_improvement_rounds(session, rounds, limit)


def check(paths: PathOrPaths, selection: Selection = _ALL_CASES, *, ignore: Collection[str] = ()) -> LintReport:
    """Find the cases under `paths` that are invalid, cannot pass or cannot fail. No agent is called.

    `ignore` lists the ids of the lint rules to skip.
    """
    selection_result = select_cases(_to_path_list(paths), selection, allow_empty=True)
    return lint_cases(selection_result, ignore)


def pin(paths: PathOrPaths, selection: Selection = _ALL_CASES, *, write: bool = False) -> PinReport:
    """Propose matchers for the expected prose of the cases under `paths`. No agent is called.

    If `write` is true, also write the matchers to the case files.
    """
    selection_result = select_cases(_to_path_list(paths), selection)
    pin_report = propose_pins(selection_result)
    if write:
        write_pins(pin_report)
    return pin_report


def load_run(*references: StrPath) -> Run:
    """Load the runs that `references` name, and merge them if there are several.

    A reference is `last` (the default), `last~N`, a run id, a label, or the path of a JSON report.
    """
    store = RunStore()
    runs = [store.load_run(os.fspath(reference)) for reference in references or ["last"]]
    return merge_runs(runs)


def list_runs() -> list[RunSummary]:
    """Return a summary of each stored run, newest first."""
    return RunStore().list_summaries()


def report(run: Run | Findings, form: ReportFormat) -> bytes:
    """Render `run`, which may be the result of `compare`, in the format `form`: json, junit, html or markdown."""
    findings = analyse(run) if isinstance(run, Run) else run
    return render_report(findings, form)


def _create_job(
    paths: PathOrPaths,
    selection: Selection,
    settings: Settings,
    agents: AgentSpecs | None,
    judge: AgentSpec | None,
    listener: Listener,
    hidden_paths: PathOrPaths = (),
) -> RunJob:
    selection_result = select_cases(_to_path_list(paths), selection, load_full_skills=settings.is_install_delivery)
    return RunJob(selection_result, settings, agents, judge, listener, RunStore(), _to_path_list(hidden_paths))


def _to_path_list(paths: PathOrPaths) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]
