"""The Markdown report. Its lists are truncated, so that it fits in a pull request comment for a run of any size."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from skill_evals.analysis.findings import Findings
from skill_evals.analysis.paired import PairedComparison
from skill_evals.analysis.paired_checks import CheckQuadrant
from skill_evals.analysis.run_diff import RunDiff
from skill_evals.model.results import CaseResult, Status, get_status_rank
from skill_evals.model.runs import Run, RunPlan
from skill_evals.reports.content import benchmark, messages, next_steps, summary, summary_tables
from skill_evals.reports.content.tables import TableRow, TextTable
from skill_evals.text.formatting import (
    escape_unprintable,
    format_count,
    format_single_line,
    strip_ansi_escapes,
    truncate_text,
)

_MAX_LISTED_ITEMS = 20
_MAX_SCORE_ROWS = 100
_SPECIAL_CHARACTER_PATTERN = re.compile(r"[\\`*_\[\]<>|&~]")


def render_markdown(findings: Findings) -> bytes:
    """Render `findings` as GitHub Flavored Markdown, in UTF-8."""
    blocks = [
        *_iter_summary_blocks(findings),
        *_iter_benchmark_blocks(findings),
        *_iter_case_list_blocks(findings.run),
        *_iter_footer_blocks(findings.run),
    ]
    document = "\n\n".join(filter(None, blocks))
    return document.encode(errors="replace") + b"\n"


def _iter_summary_blocks(findings: Findings) -> Iterator[str]:
    run = findings.run
    yield f"## skill-eval: {messages.format_run_totals(run)}"
    verdict = benchmark.format_benchmark_verdict(findings)
    if verdict:
        yield f"**{_escape_markdown(verdict)}**"
    if run.termination.stop_reason:
        yield f"**Stopped**\n\n{_format_code_block(run.termination.stop_reason, max_length=500)}"
    if findings.before:
        old_agents = _format_agents(findings.before.plan)
        old_totals = messages.format_run_totals(findings.before)
        yield f"Old: {old_agents}, {old_totals}. New: {_format_agents(run.plan)}"
    elif run.plan.mode != "preview":
        yield f"{_format_agents(run.plan)}: {messages.format_run_usage(run)}"
    matrix = summary_tables.build_report_matrix(run)
    yield _format_lines([*summary.iter_run_conclusions(findings, matrix), *summary.iter_run_warnings(run)])
    if findings.changes:
        yield from _iter_run_diff_blocks(findings.changes)
    if matrix:
        yield _format_table(summary_tables.build_agents_table(matrix))
        yield _format_table(summary_tables.build_disagreements_table(matrix))
    yield _format_table(summary_tables.build_causes_table(run))
    if matrix and any(agent.skills for agent in matrix.agents):
        scores_table = _format_table(summary_tables.build_scores_table(matrix), max_rows=_MAX_SCORE_ROWS)
        yield f"<details><summary>By skill</summary>\n\n{scores_table}\n\n</details>"


def _format_agents(plan: RunPlan) -> str:
    labels = []
    for name, command in plan.commands_by_agent.items():
        if command:
            label = f"{name}={command}" if name else command
            labels.append(_format_inline_code(label))
    return ", ".join(labels) or "captured replies"


def _iter_run_diff_blocks(run_diff: RunDiff) -> Iterator[str]:
    yield from benchmark.list_run_diff_notes(run_diff)
    for title, case_ids in benchmark.group_changed_cases(run_diff).items():
        header = (f"{title}: {len(case_ids):,}",)
        rows: list[TableRow] = [(case_id,) for case_id in case_ids]
        yield _format_table(TextTable(header, rows))


def _iter_benchmark_blocks(findings: Findings) -> Iterator[str]:
    side_names = benchmark.get_side_names(findings.run.plan)
    subject = benchmark.get_verdict_subject(findings)
    for agent, comparison in findings.benches.items():
        if len(findings.benches) > 1:
            yield f"### {_format_inline_code(agent)}"
            yield _escape_markdown(benchmark.format_comparison_verdict(comparison, subject))
        yield _format_lines(benchmark.list_effect_summaries(comparison, subject), max_length=10_000)
        yield _format_lines(benchmark.list_comparison_notes(comparison))
        yield _format_table(benchmark.build_side_metrics_table(comparison, side_names))
        yield _format_quadrant_list(comparison, findings.run.plan)
        cases_worst_first = sorted(comparison.cases, key=lambda case: case.delta)
        yield _format_table(benchmark.build_case_comparison_table(cases_worst_first, side_names))
    yield _format_table(benchmark.build_section_effects_table(findings))


def _format_quadrant_list(comparison: PairedComparison, plan: RunPlan) -> str:
    check_counts = Counter(check.quadrant for check in comparison.checks)
    lines = []
    for quadrant in CheckQuadrant:
        if check_counts[quadrant]:
            advice = benchmark.format_quadrant_advice(quadrant, comparison, plan)
            lines.append(f"- **{quadrant.title()}: {check_counts[quadrant]}** ({advice})")
    return "\n".join(lines)


def _iter_case_list_blocks(run: Run) -> Iterator[str]:
    """Yield the cases of `run` that did not pass, worst first, then those that passed with a warning."""
    non_passing_cases = []
    cases_with_warnings = []
    for case in sorted(run.cases, key=lambda case: -get_status_rank(case.status)):
        if case.status is not Status.PASS:
            non_passing_cases.append(case)
        elif messages.list_case_warnings(case):
            cases_with_warnings.append(case)
    yield from _iter_case_group_blocks(non_passing_cases, "did not pass")
    yield from _iter_case_group_blocks(cases_with_warnings, "passed with a warning")


def _iter_case_group_blocks(cases: list[CaseResult], description: str) -> Iterator[str]:
    for case in cases[:_MAX_LISTED_ITEMS]:
        yield _format_case_title(case)
        yield _format_case_details(case)
    omitted_count = len(cases) - _MAX_LISTED_ITEMS
    if omitted_count > 0:
        yield f"And {format_count(omitted_count, 'more case')} that {description}."


def _format_case_title(case: CaseResult) -> str:
    title = f"**{case.status}** {_format_inline_code(case.id)}"
    if case.agent:
        title += f" on {_format_inline_code(case.agent)}"
    badges = ", ".join(messages.list_case_badges(case))
    if badges:
        title += f" {_format_inline_code(badges)}"
    return title


def _format_case_details(case: CaseResult) -> str:
    lines = []
    if case.status not in (Status.PASS, Status.MANUAL):
        lines.append(truncate_text(case.message, 500))
    lines += messages.list_case_warnings(case)
    return _format_lines(lines, max_length=900)


def _iter_footer_blocks(run: Run) -> Iterator[str]:
    marked_count = sum(1 for case in run.cases if case.mark)
    if marked_count:
        yield f"{format_count(marked_count, 'verdict')} given by a person."
    checks = (*case.checks for case in run.cases)
    judged_count = sum(1 for check in checks if check.judged)
    if judged_count:
        yield f"{format_count(judged_count, 'check')} decided by a judge."
    yield _format_lines(next_steps.list_next_steps(run))


def _format_table(table: TextTable, max_rows: int = _MAX_LISTED_ITEMS) -> str:
    """Format the first `max_rows` rows of `table`, and count the others. Return "" if it has no rows."""
    if not table.rows:
        return ""
    numeric_flags = [index in table.numeric_column_indexes for index in range(len(table.header))]
    lines = [
        _format_table_line(map(_escape_markdown, table.header)),
        _format_table_line("--:" if is_numeric else "---" for is_numeric in numeric_flags),
    ]
    for row in table.rows[:max_rows]:
        cells = map(_format_cell, row, numeric_flags, strict=True)
        lines.append(_format_table_line(cells))
    omitted_count = len(table.rows) - max_rows
    if omitted_count > 0:
        lines += ["", f"And {omitted_count:,} more."]
    return "\n".join(lines)


def _format_table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_cell(text: str, is_numeric: bool) -> str:
    """Format `text` as inline code, unless it is numeric: only the numbers that this package formats are trusted."""
    if text and not is_numeric:
        text = _format_inline_code(text)
    return text.replace("|", "\\|")


def _escape_markdown(text: str) -> str:
    """Escape the Markdown syntax in `text`, a message of this package that can contain the name of an agent."""
    line = escape_unprintable(format_single_line(text, 1000))
    return _SPECIAL_CHARACTER_PATTERN.sub(r"\\\g<0>", line)


def _format_inline_code(text: str) -> str:
    """Format `text` as a code span, in which links, mentions and HTML are not interpreted."""
    text = truncate_text(escape_unprintable(format_single_line(text)))
    if "`" not in text:
        return f"`{text}`"
    delimiter = _build_code_delimiter(text, min_length=1)
    return f"{delimiter} {text} {delimiter}"


def _format_lines(lines: Iterable[str], max_length: int = 4000) -> str:
    """Format the non-empty `lines` as a code block. Return "" if there are none."""
    text = "\n".join(filter(None, lines))
    if not text:
        return ""
    return _format_code_block(text, max_length)


def _format_code_block(text: str, max_length: int) -> str:
    """Format `text` as a fenced code block, truncated to `max_length` characters."""
    text = strip_ansi_escapes(text)[: max_length + 1]
    text = truncate_text(escape_unprintable(text), max_length)
    fence = _build_code_delimiter(text, min_length=3)
    return f"{fence}text\n{text}\n{fence}"


def _build_code_delimiter(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than any sequence of backticks in `text`."""
    longest_sequence = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest_sequence + 1)
