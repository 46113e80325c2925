"""Find out whether your agent skills work."""

lazy from skill_evals.analysis.findings import analyse, compare
lazy from skill_evals.api import (
    bench,
    check,
    grade,
    grade_outputs,
    improve,
    list_runs,
    load_cases,
    load_run,
    pin,
    report,
    run,
)
lazy from skill_evals.benchmark.settings import BenchSettings
lazy from skill_evals.case import Case
lazy from skill_evals.errors import SkillEvalError
lazy from skill_evals.model.results import CaseResult, Status
lazy from skill_evals.model.runs import Run
lazy from skill_evals.pipeline.job import Listener
lazy from skill_evals.pipeline.settings import Selection, Settings

__version__ = "0.3.0"
__all__ = [
    "BenchSettings",
    "Case",
    "CaseResult",
    "Listener",
    "Run",
    "Selection",
    "Settings",
    "SkillEvalError",
    "Status",
    "analyse",
    "bench",
    "check",
    "compare",
    "grade",
    "grade_outputs",
    "improve",
    "list_runs",
    "load_cases",
    "load_run",
    "pin",
    "report",
    "run",
]
