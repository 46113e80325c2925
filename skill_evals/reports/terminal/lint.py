"""The terminal output of `check`."""

from skill_evals.lint.linter import LintReport
from skill_evals.lint.rules.coverage import SectionCoverage
from skill_evals.model.diagnostics import Problem, ProblemLocation
from skill_evals.reports.content.tables import TableRow, TextTable, format_percent
from skill_evals.reports.terminal.console import Console, TextStyle
from skill_evals.text.formatting import format_count, format_list, truncate_text


def print_lint_report(console: Console, report: LintReport, verbosity: int) -> None:
    """Print the problems, section coverage and totals of `report`.

    A negative `verbosity` omits the warnings and the coverage.
    """
    is_quiet = verbosity < 0
    is_verbose = verbosity > 0
    for problem in report.problems:
        if problem.severity == "error" or not is_quiet:
            _print_problem(console, problem, is_verbose=is_verbose)
    if not is_quiet:
        header = ("instructions", "sections sent", "not sent by any case")
        rows = [_build_coverage_row(coverage, is_verbose=is_verbose) for coverage in report.coverage]
        console.print_table(TextTable(header, rows, numeric_column_indexes=(1,)))
        console.print_line()
    _print_lint_totals(console, report)


def _print_problem(console: Console, problem: Problem, *, is_verbose: bool) -> None:
    severity_style: TextStyle = "red" if problem.severity == "error" else "yellow"
    console.print_line(
        f"{problem.file}:{problem.line}: ",
        (problem.severity, severity_style),
        f": {problem.message}{_format_case_suffix(problem)} ",
        (f"[{problem.rule}]", "dim"),
    )
    if problem.fix:
        console.print_block(problem.fix)
    if problem.other_locations:
        locations = [_format_location(location) for location in problem.other_locations]
        max_locations = len(locations) if is_verbose else 3
        console.print_block(f"Also at {format_list(locations, max_locations)}", style="dim")


def _format_location(location: ProblemLocation) -> str:
    return f"{location.file}:{location.line}{_format_case_suffix(location)}"


def _format_case_suffix(location: ProblemLocation | Problem) -> str:
    """Return the name of the case at `location` in parentheses, or "" for a case directory, which the path names."""
    file_prefix = f"{location.file}/"
    if location.case_id and location.case_id.startswith(file_prefix):
        return f" ({location.case_id.removeprefix(file_prefix)})"
    return ""


def _build_coverage_row(coverage: SectionCoverage, *, is_verbose: bool) -> TableRow:
    if is_verbose:
        unsent_headings = ", ".join(coverage.unsent_headings)
    else:
        short_headings = [truncate_text(heading, 30) for heading in coverage.unsent_headings]
        unsent_headings = format_list(short_headings, 2)
    return coverage.file, f"{coverage.sent_count}/{coverage.section_count}", unsent_headings


def _print_lint_totals(console: Console, report: LintReport) -> None:
    error_count = sum(1 for problem in report.problems if problem.severity == "error")
    warning_count = len(report.problems) - error_count
    style: TextStyle = "green"
    if error_count:
        style = "red"
    elif warning_count:
        style = "yellow"
    totals = f"{format_count(error_count, 'error')}, {format_count(warning_count, 'warning')}"
    details = f" in {format_count(report.case_count, 'case')}."
    judge_dependent_count = report.judge_dependent_case_count
    if judge_dependent_count:
        percentage = format_percent(judge_dependent_count / report.case_count)
        details += f" {judge_dependent_count:,} of them ({percentage}) may need a judge."
    if report.draft_count:
        details += f" {format_count(report.draft_count, 'case')} still to fill in."
    console.print_line((totals, style), details)
