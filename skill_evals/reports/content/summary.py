"""The conclusions and warnings that every report prints with the totals of a run."""

from collections import Counter
from collections.abc import Iterator

from skill_evals.analysis.findings import Findings
from skill_evals.analysis.scores import AgentMetrics, RateEstimate, ScoreMatrix, TriggerMetrics
from skill_evals.model.results import Status
from skill_evals.model.runs import Run, StatusCounts
from skill_evals.reports.content.messages import count_refused_tool_calls, list_omitted_checks
from skill_evals.reports.content.paired_test_text import describe_paired_test
from skill_evals.reports.content.tables import format_p_value, format_percent
from skill_evals.text.formatting import format_count, format_list, format_single_line

_MAX_NOTES = 10


def iter_run_conclusions(findings: Findings, matrix: ScoreMatrix | None) -> Iterator[str]:
    """Yield the metrics of each agent in `findings`, the leading agent of `matrix`, and the result of each gate."""
    for agent, metrics in findings.scores.items():
        prefix = f"{agent}: " if len(findings.scores) > 1 else ""
        for line in _iter_metric_lines(metrics):
            yield prefix + line
    if matrix:
        lead_message = format_agent_lead(matrix)
        if lead_message:
            yield lead_message
    yield from iter_gate_messages(findings.run)


def format_agent_lead(matrix: ScoreMatrix) -> str | None:
    """Describe the lead of the best agent of `matrix` over the second. Return None if `matrix.lead` is None."""
    lead = matrix.lead
    if lead is None:
        return None
    if not lead.win_count and not lead.loss_count:
        return f"Cannot tell {lead.best_agent} from {lead.second_agent}: they agree on every case that both answered."
    statistics = f"{format_count(lead.win_count, 'case')} won, {lead.loss_count:,} lost, {format_p_value(lead.p_value)}"
    if lead.is_significant:
        return f"{lead.best_agent} is ahead of {lead.second_agent}: {statistics}."
    return f"Cannot tell whether {lead.best_agent} is really ahead of {lead.second_agent}: {statistics}."


def iter_gate_messages(run: Run) -> Iterator[str]:
    """Yield the result of each gate of `run`. These explain why a run with a FAIL can exit with status 0."""
    options = run.plan.options
    if run.plan.experiment and run.plan.experiment.baseline_variant:
        if "min_pass_rate" in options or "baseline" in options:
            yield "--min-pass-rate and --baseline do not apply to a benchmark, which is judged by its verdict."
        return
    min_percent = options.get("min_pass_rate")
    if isinstance(min_percent, int | float):
        for agent, counts in run.count_statuses_by_agent().items():
            yield _describe_pass_rate_gate(agent, counts, min_percent)
    if "baseline" in options:
        yield _describe_baseline_gate(run)
        missing_ids = run.plan.missing_baseline_case_ids
        if missing_ids:
            case_total = format_count(len(missing_ids), "baseline case")
            yield f"Missing from this run: {case_total} ({format_list(missing_ids, 3)})."
        paired_tests = run.compute_paired_tests()
        if not paired_tests:
            yield "Paired test: skipped, because no case has a verdict in both this run and the baseline."
        for agent, test in paired_tests.items():
            yield describe_paired_test(agent, test)


def iter_run_warnings(run: Run) -> Iterator[str]:
    """Yield what the totals of `run` do not show: unexpected passes, omitted checks, refusals and capture notes."""
    unexpected_pass_ids = [case.id for case in run.cases if case.is_unexpected_pass]
    if unexpected_pass_ids:
        distinct_ids = dict.fromkeys(unexpected_pass_ids)
        yield f"{format_count(len(unexpected_pass_ids), 'case')} passed despite xfail: {format_list(distinct_ids, 3)}"
    hidden_error_ids = [case.id for case in run.cases if case.has_hidden_error]
    if hidden_error_ids:
        case_total = format_count(len(hidden_error_ids), "failed case")
        yield f"{case_total} also had an ERROR: {format_list(dict.fromkeys(hidden_error_ids), 3)}"
    omitted_checks_per_case = list(filter(None, map(list_omitted_checks, run.cases)))
    if omitted_checks_per_case:
        check_total = format_count(sum(map(len, omitted_checks_per_case)), "check")
        case_total = format_count(len(omitted_checks_per_case), "case")
        yield f"--deterministic-only left out {check_total} of {case_total}"
    cases_with_refusals = [case for case in run.cases if count_refused_tool_calls(case)]
    if cases_with_refusals:
        yield f"A tool call was refused in {format_count(len(cases_with_refusals), 'case')}"
    yield from _iter_capture_notes(run)


def _iter_metric_lines(metrics: AgentMetrics) -> Iterator[str]:
    repeats = metrics.repeats
    if repeats and repeats.pass_at_k and repeats.pass_all_k:
        pass_at_k = f"pass@{repeats.k} {_format_rate(repeats.pass_at_k)}"
        pass_all_k = f"pass^{repeats.k} {_format_rate(repeats.pass_all_k)}"
        yield f"{pass_at_k}, {pass_all_k}, over {format_count(repeats.complete_case_count, 'case')}"
    if metrics.triggers:
        yield _format_trigger_metrics(metrics.triggers)
    for category in metrics.categories:
        line = f"{category.name} probes: {category.pass_count}/{category.case_count} passed"
        if category.likely_cause:
            line += f". Likely cause: {category.likely_cause}"
        yield line


def _format_rate(rate: RateEstimate) -> str:
    lower_bound, upper_bound = rate.interval
    return f"{format_percent(rate.value)} (95% interval {format_percent(lower_bound)} to {format_percent(upper_bound)})"


def _format_trigger_metrics(triggers: TriggerMetrics) -> str:
    title = "Triggers (simulated)" if triggers.is_simulated else "Triggers"
    positive_count = triggers.true_positive_count + triggers.false_negative_count
    negative_count = triggers.true_negative_count + triggers.false_positive_count
    line = (
        f"{title}: should trigger {triggers.true_positive_count}/{positive_count}, "
        f"should not {triggers.true_negative_count}/{negative_count}, "
        f"precision {format_percent(triggers.precision)}, recall {format_percent(triggers.recall)}"
    )
    if triggers.error_count:
        line += f", {triggers.error_count:,} with no verdict"
    distractors = [f"{name} ({count})" for name, count in triggers.distractor_counts.items()]
    if distractors:
        line += f". Taken instead by {format_list(distractors)}"
    return line


def _describe_pass_rate_gate(agent: str, counts: StatusCounts, min_percent: float) -> str:
    subject = f"Pass rate of {agent}" if agent else "Pass rate"
    rate = "none"
    if counts.pass_rate is not None:
        rate = f"{round(counts.pass_rate * 100, 2):g}%"
    fraction = f"{counts.passed_count:,}/{counts.total_count:,}"
    relation = "below" if counts.is_pass_rate_below(min_percent) else "which meets"
    return f"{subject}: {rate} ({fraction}), {relation} the minimum of {min_percent:g}%."


def _describe_baseline_gate(run: Run) -> str:
    parts = []
    if run.fails_paired_test:
        parts.append("the paired test failed")
    regressed_labels = []
    for case in run.cases:
        if case.baseline_status == "regressed":
            label = f"{case.id} on {case.agent}" if case.agent else case.id
            regressed_labels.append(label)
    if regressed_labels:
        parts.append(f"{format_count(len(regressed_labels), 'regression')} ({format_list(regressed_labels, 3)})")
    status_counts = Counter(case.baseline_status for case in run.cases if case.status.is_failure)
    if status_counts["no baseline"]:
        parts.append(
            f"{format_count(status_counts['no baseline'], 'case')} failed with no matching case or agent there"
        )
    if not parts:
        parts.append("no regression")
    manual_cases = [case for case in run.cases if case.is_unconfirmed and case.status is Status.MANUAL]
    counts_by_description = {
        "failed there too": status_counts["failed before"],
        "failed but also passed": status_counts["cleared"],
        "failed, with no verdict there or with reruns incomplete": status_counts["unconfirmed"],
        "had a check that passed there and is now MANUAL": len(manual_cases),
    }
    for description, case_count in counts_by_description.items():
        if case_count:
            parts.append(f"{format_count(case_count, 'case')} {description}")
    return f"Against the baseline: {'; '.join(parts)}."


def _iter_capture_notes(run: Run) -> Iterator[str]:
    """Yield the most frequent notes in the captures of `run`, each with its number of cases."""
    case_counts = _count_cases_by_note(run)
    for note, case_count in case_counts.most_common(_MAX_NOTES):
        yield f"In {format_count(case_count, 'case')}: {format_single_line(note, 400)}"
    omitted_count = len(case_counts) - _MAX_NOTES
    if omitted_count > 0:
        yield f"And {format_count(omitted_count, 'other note')}, in the timelines of their cases"


def _count_cases_by_note(run: Run) -> Counter[str]:
    case_counts: Counter[str] = Counter()
    for case in run.cases:
        notes: list[str] = []
        for trial in case.trials:
            if trial.capture:
                notes += trial.capture.notes
        # A note counts once for a case, however many of its trials have it.
        for note in dict.fromkeys(notes):
            case_counts[note] += 1
    return case_counts
