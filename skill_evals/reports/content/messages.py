"""The totals of a run and the labels, badges and warnings of a case, as text for every report."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

from skill_evals.analysis.scores import compute_case_pass_rate, get_planned_trials
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ToolCall
from skill_evals.model.results import WITH_VARIANT, CaseResult, ReviewQuestion, Status, TrialResult
from skill_evals.model.runs import Run, RunPlan, Usage
from skill_evals.reports.content.rerun import build_rerun_command
from skill_evals.text.formatting import format_cost, format_count, format_list, format_single_line
lazy from skill_evals.text.http_requests import format_connection_address

_MIN_DISPLAYED_SECONDS = 0.01


def format_run_totals(run: Run) -> str:
    """Return the number of cases of `run` in each status. Zero counts are omitted, except passed and failed."""
    counts = run.counts_by_status
    error_label = "error" if counts[Status.ERROR] == 1 else "errors"
    optional_counts = {
        "partial": counts[Status.PARTIAL],
        "manual": counts[Status.MANUAL],
        error_label: counts[Status.ERROR],
        "xfailed": counts[Status.XFAIL],
        "skipped": counts[Status.SKIP],
        "not run": run.not_run_count,
        "flaky": sum(1 for case in run.cases if len(case.trials) > 1 and case.is_flaky),
    }
    parts = [f"{counts[Status.PASS]:,} passed", f"{counts[Status.FAIL]:,} failed"]
    for label, count in optional_counts.items():
        if count:
            parts.append(f"{count:,} {label}")
    return ", ".join(parts)


def format_run_usage(run: Run) -> str:
    """Return the call counts, tokens, cost and duration of `run`."""
    usage = run.spend
    parts = [format_count(usage.agent_calls, "agent call")]
    if usage.judge_calls:
        parts.append(format_count(usage.judge_calls, "judge call"))
    if usage.reused_calls:
        parts.append(f"{usage.reused_calls:,} saved")
    parts += _format_tokens_and_cost(usage)
    parts.append(f"{run.termination.duration_seconds:.1f} s")
    return ", ".join(parts)


def format_trial_usage(trials: Iterable[TrialResult]) -> str:
    """Return the distinct models of `trials`, and their total tokens, cost and duration."""
    models: list[str] = []
    usage = Usage()
    duration_seconds = 0.0
    for trial in trials:
        capture = trial.capture
        if not capture:
            continue
        usage.record_call(capture, "agent", is_reused=False)
        duration_seconds += capture.duration_seconds
        if capture.model and capture.model not in models:
            models.append(capture.model)
    parts = models + _format_tokens_and_cost(usage)
    if duration_seconds >= _MIN_DISPLAYED_SECONDS:
        parts.append(f"{duration_seconds:.2f} s")
    return ", ".join(parts)


def format_display_timestamp(timestamp: str) -> str:
    """Format the ISO 8601 `timestamp` as `YYYY-MM-DD HH:MM:SS UTC`."""
    return timestamp.replace("T", " ").replace("Z", " UTC")


def format_case_label(case: CaseResult) -> str:
    """Return the id of `case`, followed by its agent in brackets if the agent has a name."""
    return f"{case.id} [{case.agent}]" if case.agent else case.id


def format_question_statement(question: ReviewQuestion) -> str:
    """Return the statement of `question`, with a prefix if it must be false."""
    if question.expected_answer:
        return question.statement
    return f"Must not hold: {question.statement}"


def get_display_guidance(case: CaseResult) -> str:
    """Return `case.guidance`, or "" if a MANUAL check already quotes it, so that a report shows it only once."""
    if not case.guidance:
        return ""
    for check in case.checks:
        if check.status is not Status.MANUAL:
            continue
        if check.expected and case.guidance in check.expected:
            return ""
        for question in check.questions:
            if case.guidance in format_question_statement(question):
                return ""
    return case.guidance


def format_most_common_names(names: Iterable[str]) -> str:
    """List the three most frequent of `names`, each with its count if it occurs more than once."""
    labels = []
    for name, count in Counter(names).most_common():
        label = format_single_line(name, 40)
        if count > 1:
            label += f" ({count:,})"
        labels.append(label)
    return format_list(labels, 3)


def format_variant_name(plan: RunPlan, variant: str) -> str:
    """Return the display name of `variant`. An ablation is named after the heading of the section that it removes."""
    if plan.experiment is None:
        return variant
    if variant == WITH_VARIANT and plan.experiment.old_version_source:
        return "new"
    for ablation in plan.experiment.ablations:
        if ablation.variant == variant:
            heading = ablation.heading.lstrip("# ")
            return f'without "{heading}"'
    return variant


def list_case_badges(case: CaseResult) -> list[str]:
    """Return the short labels that follow the id of `case`, such as "flaky" and "judged"."""
    badges = []
    if len(case.trials) > 1:
        badges += _list_repeat_badges(case)
    if case.trigger and case.status.is_verdict:
        badges.append(f"taken by {case.trigger.selected_skill or 'no skill'}")
        if case.trigger.is_simulated:
            badges.append("simulated")
    refusal_count = count_refused_tool_calls(case)
    if refusal_count:
        badges.append(format_count(refusal_count, "refusal"))
    if case.is_unexpected_pass:
        badges.append("passed despite xfail")
    if case.baseline_status:
        badges.append(f"baseline: {case.baseline_status}")
    if any(check.judged for check in case.checks):
        badges.append("judged")
    if case.mark:
        badges.append("marked by a person")
    return badges


def list_case_warnings(case: CaseResult) -> list[str]:
    """Return the distinct warnings of `case`, which reports show even if it passed."""
    warnings = []
    if case.xfail:
        warnings.append(f"xfail: {case.xfail}")
    for trial in case.trials:
        capture = trial.capture
        if capture and (capture.steps or capture.commands or capture.http_requests or capture.blocked_connections):
            variant_suffix = "" if trial.variant == WITH_VARIANT else f" ({trial.variant})"
            for reason, call_text in _iter_rejected_calls(capture):
                warnings.append(f"{reason}{variant_suffix}: {format_single_line(call_text)}")
    omitted_checks = list_omitted_checks(case)
    if omitted_checks:
        check_names = format_list(map(format_single_line, omitted_checks))
        warnings.append(f"left out by --deterministic-only: {check_names}")
    return list(dict.fromkeys(warnings))


def count_refused_tool_calls(case: CaseResult) -> int:
    """Count the refused tool calls in the trials of `case`, over all variants."""
    refusal_count = 0
    for trial in case.trials:
        if trial.capture and trial.capture.steps:
            refusal_count += len(trial.capture.refused_tool_calls)
    return refusal_count


def list_omitted_checks(case: CaseResult) -> list[str]:
    """Return the names of the checks of `case` that `--deterministic-only` did not grade."""
    names: list[str] = []
    for trial in case.trials:
        if trial.skipped_checks and trial.variant == WITH_VARIANT:
            names += [name for name in trial.skipped_checks if name not in names]
    return names


def get_tool_call_subject(call: ToolCall) -> str:
    """Return the command line of `call` if it is a shell call, and otherwise its JSON input."""
    return call.command or call.input


def append_rerun_command(message: str, plan: RunPlan, case: CaseResult) -> str:
    """Return `message`, followed by the command that runs `case` again if there is one."""
    command = build_rerun_command(plan, case)
    if not command:
        return message
    return f"{message}\nrerun: {command}"


def _format_tokens_and_cost(usage: Usage) -> list[str]:
    """Return one phrase for the tokens of `usage` and one for its cost, each only if it was reported."""
    parts = []
    if usage.input_tokens or usage.output_tokens:
        input_text = f"{usage.input_tokens:,} tokens in"
        if usage.cached_tokens:
            uncached_tokens = usage.input_tokens - usage.cached_tokens
            input_text += f" ({usage.cached_tokens:,} cached, {uncached_tokens:,} uncached)"
        parts.append(f"{input_text}, {usage.output_tokens:,} out")
    if usage.cost is not None:
        parts.append(format_cost(usage.cost))
    return parts


def _list_repeat_badges(case: CaseResult) -> list[str]:
    trials = case.get_trials()
    if len(trials) < 2:
        return []
    badges = []
    pass_rate = compute_case_pass_rate(case)
    if pass_rate.graded_count and len(get_planned_trials(case)) > 1:
        badges.append(f"{pass_rate.pass_count}/{pass_rate.graded_count} passed")
    rerun_statuses = [trial.status for trial in trials if trial.is_confirmation_rerun and trial.status.is_verdict]
    if rerun_statuses and case.baseline_status:
        badges.append(f"{rerun_statuses.count(Status.PASS)}/{len(rerun_statuses)} reruns passed")
    if pass_rate.is_flaky:
        badges.append("flaky")
    error_count = sum(1 for trial in trials if trial.status is Status.ERROR)
    if error_count:
        badges.append(format_count(error_count, "error"))
    return badges


def _iter_rejected_calls(capture: Capture) -> Iterator[tuple[str, str]]:
    """Yield the reason and the text of each call, request or connection in `capture` that was refused or unmatched."""
    for call in capture.refused_tool_calls:
        yield "refused", f"{call.name} {get_tool_call_subject(call)}"
    for command_run in capture.commands:
        if command_run.handled_by == "no rule":
            yield "no rule of the fake matched", shlex.join(command_run.argv)
    for request in capture.http_requests:
        if not request.has_matching_rule:
            yield "no rule of the fake matched", f"{request.method} {request.host}{request.path}"
    for connection in capture.blocked_connections:
        yield "connection blocked", format_connection_address(connection)
