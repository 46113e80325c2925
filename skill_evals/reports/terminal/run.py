"""Terminal output for a run: each case as it finishes, and the summary.

The modules for benchmarks and the progress bar are imported lazily, because start-up is most of a short run.
"""

from typing import override

from skill_evals.analysis.findings import Findings
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import ExitStatus, RunPlan
from skill_evals.pipeline.job import Listener
from skill_evals.reports.content import messages, next_steps, summary, summary_tables
from skill_evals.reports.content.rerun import build_rerun_command
from skill_evals.reports.content.tables import truncate_table
from skill_evals.reports.terminal.console import STATUS_STYLES, Console, TextStyle
from skill_evals.reports.terminal.conversation import (
    DETAIL_INDENT,
    print_conversations,
    print_expectations,
    print_section,
)
from skill_evals.text.formatting import truncate_text
lazy from skill_evals.reports.content.benchmark import format_benchmark_verdict
lazy from skill_evals.reports.terminal.comparison import print_benchmark
lazy from skill_evals.reports.terminal.progress import ProgressBar

VERBOSITY_QUIET = -1
VERBOSITY_NORMAL = 0
VERBOSITY_VERBOSE = 1
_MAX_DISAGREEMENT_ROWS = 20


class NoticeListener(Listener):
    """A listener that prints only notices, for use when standard output is reserved for machine-readable output."""

    def __init__(self, console: Console, verbosity: int) -> None:
        self.console = console
        self.verbosity = verbosity

    @override
    def notice(self, text: str, *, detail: bool = False) -> None:
        if detail and self.verbosity != VERBOSITY_VERBOSE:
            return
        style: TextStyle = "dim" if detail else "yellow"
        self.console.print_line((text, style))
        self.console.stream.flush()

    def close(self) -> None:
        """Write any buffered output. This class buffers none."""


class TerminalReporter(NoticeListener):
    """A listener that prints each agent's cases in planned order, whatever order they finish in.

    A case without trials is printed immediately. If `is_live` is true and the run calls an agent or a judge, the output
    is flushed after each case, and a terminal shows a progress bar.
    """

    def __init__(self, console: Console, verbosity: int, *, is_live: bool = True) -> None:
        super().__init__(console, verbosity)
        self._is_live = is_live
        self._progress_bar: ProgressBar | None = None
        # Finished cases that wait for an earlier one, by position. The value is None if the case is already printed.
        self._buffered_cases: dict[int, CaseResult | None] = {}

    @override
    def began(self, plan: RunPlan, instructions: dict[str, str]) -> None:
        self._plan = plan
        self._instructions = instructions
        # Positions are assigned to the agents round-robin. Tracking the next position of each agent separately keeps a
        # slow agent from delaying the output of the others.
        self._next_positions = list(range(len(plan.commands_by_agent)))
        if not (plan.agent or plan.agents or plan.judge):
            self._is_live = False
        if self._is_live and self.console.is_terminal:
            self._progress_bar = ProgressBar(self.console, plan.planned_result_count)

    @override
    def progressed(self, done: int, expected: int) -> None:
        if self._progress_bar:
            self._progress_bar.update_trial_progress(done, expected)

    @override
    def finished(self, position: int, case: CaseResult) -> None:
        if self._progress_bar:
            self._progress_bar.advance(case.status)
        if case.trials:
            self._buffered_cases[position] = case
        else:
            self._print_case(case)
            self._buffered_cases[position] = None
        agent_count = len(self._next_positions)
        agent_index = position % agent_count
        while self._next_positions[agent_index] in self._buffered_cases:
            self._flush_case(self._next_positions[agent_index])
            self._next_positions[agent_index] += agent_count
        if self._is_live:
            self.console.stream.flush()

    @override
    def close(self) -> None:
        for position in sorted(self._buffered_cases):
            self._flush_case(position)
        if self._progress_bar:
            self._progress_bar.close()
            self._progress_bar = None

    def _flush_case(self, position: int) -> None:
        """Remove the case at `position` from the buffer, and print it unless it is already printed."""
        case = self._buffered_cases.pop(position)
        if case:
            self._print_case(case)

    def _print_case(self, case: CaseResult) -> None:
        is_preview = self._plan.mode == "preview"
        if self.verbosity == VERBOSITY_QUIET and not is_preview and not _needs_attention(case):
            return
        _print_case_line(self.console, case)
        if case.trials and is_preview:
            self._print_preview(case)
            return
        if case.trials and self.verbosity == VERBOSITY_VERBOSE:
            print_conversations(self.console, self._plan, case, self._instructions)
            self.console.print_line("    ", ("result: ", "bold"), (case.status, STATUS_STYLES[case.status]))
        self._print_explanation(case)

    def _print_preview(self, case: CaseResult) -> None:
        if self.verbosity != VERBOSITY_QUIET:
            print_conversations(self.console, self._plan, case, self._instructions)
            print_expectations(self.console, case)
        if case.mark:
            print_section(self.console, "result", case.message)

    def _print_explanation(self, case: CaseResult) -> None:
        """Print the message and the warnings of `case`, and for a failure its trigger query and rerun command."""
        if case.trigger and case.status.is_failure_or_error and case.prompt:
            self.console.print_block(f"query: {truncate_text(case.prompt)}", DETAIL_INDENT)
        if case.message:
            self.console.print_block(truncate_text(case.message, 4000), DETAIL_INDENT)
        for warning in messages.list_case_warnings(case):
            self.console.print_block(warning, DETAIL_INDENT, "yellow")
        if case.status.is_failure_or_error and case.trials:
            command = build_rerun_command(self._plan, case)
            if command:
                self.console.print_block(f"rerun: {command}", DETAIL_INDENT, "dim")


def print_run_summary(console: Console, findings: Findings) -> None:
    """Print the tables, conclusions, warnings, totals and next steps of `findings`."""
    run = findings.run
    matrix = summary_tables.build_report_matrix(run)
    if matrix:
        disagreements_table = summary_tables.build_disagreements_table(matrix)
        console.print_table(truncate_table(disagreements_table, _MAX_DISAGREEMENT_ROWS))
        console.print_table(summary_tables.build_scores_table(matrix))
    if findings.benches:
        print_benchmark(console, findings)
    else:
        console.print_table(summary_tables.build_causes_table(run))
    console.print_line()
    for conclusion in summary.iter_run_conclusions(findings, matrix):
        console.print_line(conclusion)
    for warning in summary.iter_run_warnings(run):
        console.print_line((warning, "yellow"))
    if run.termination.stop_reason:
        console.print_block(f"Stopped: {run.termination.stop_reason}", indent=0, style="yellow")
    _print_totals(console, findings)
    if findings.benches:
        _print_benchmark_verdict(console, findings)
    for suggestion in next_steps.list_next_steps(run):
        console.print_line(suggestion)


def _needs_attention(case: CaseResult) -> bool:
    return case.status.is_failure_or_error or case.is_unexpected_pass


def _print_case_line(console: Console, case: CaseResult) -> None:
    badges = ", ".join(messages.list_case_badges(case))
    badge_suffix = f"  ({badges})" if badges else ""
    console.print_line(
        (f"{case.status:<7}", STATUS_STYLES[case.status]),
        f" {messages.format_case_label(case)}",
        (badge_suffix, "dim"),
    )


def _print_totals(console: Console, findings: Findings) -> None:
    run = findings.run
    totals = messages.format_run_totals(run)
    if run.plan.mode == "preview":
        console.print_line((totals, "bold"))
        return
    style: TextStyle = "green" if findings.exit_status is ExitStatus.OK else "red"
    console.print_line((totals, style), (f"  ({messages.format_run_usage(run)})", "dim"))


def _print_benchmark_verdict(console: Console, findings: Findings) -> None:
    verdict = format_benchmark_verdict(findings)
    if verdict:
        console.print_line((verdict, "bold"))
