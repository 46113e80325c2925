"""Terminal output for the details of one case: its prompt, input files, timelines and expectations."""

from collections.abc import Iterable

from skill_evals.model.results import CaseResult, CheckResult, Status, TrialResult
from skill_evals.model.runs import Run, RunPlan
from skill_evals.reports.content.messages import (
    format_case_label,
    format_question_statement,
    format_variant_name,
    get_display_guidance,
)
from skill_evals.reports.content.timeline import (
    TimelineEvent,
    build_reviewer_timeline,
    build_timeline,
    truncate_for_review,
)
from skill_evals.reports.terminal.console import STATUS_STYLES, Console, TextStyle

# The indentation of the text under a section title or a case line.
DETAIL_INDENT = 8


def print_section(console: Console, title: str, text: str) -> None:
    """Print `text` under `title`. Print nothing if `text` is empty."""
    if text:
        console.print_line("    ", (f"{title}:", "bold"))
        console.print_block(text, DETAIL_INDENT)


def print_conversations(console: Console, plan: RunPlan, case: CaseResult, instructions: dict[str, str]) -> None:
    """Print the instructions and prompt of `case`, then each trial's timeline. `instructions` is keyed by digest."""
    instructions_digest = case.trials[0].instructions_digest or ""
    print_section(console, "instructions", instructions.get(instructions_digest, ""))
    print_section(console, "prompt", case.prompt)
    for trial in case.trials:
        if trial.capture is None:
            continue
        if len(case.trials) > 1:
            _print_trial_heading(console, plan, trial)
        _print_timeline(console, build_timeline(trial.capture))


def print_expectations(console: Console, case: CaseResult) -> None:
    """Print the expected value of each check of `case`, then its guidance."""
    lines = [f"{check.name}: {check.expected}" for check in case.checks]
    lines.append(get_display_guidance(case))
    print_section(console, "expected", "\n".join(lines).strip())


def print_case_for_review(console: Console, run: Run, case: CaseResult, progress_label: str) -> None:
    """Print `case` for a reviewer, under a heading that starts with `progress_label`, such as "1/3"."""
    console.print_line()
    console.print_line(
        (f"[{progress_label}] ", "dim"),
        (case.status, STATUS_STYLES[case.status]),
        " ",
        (format_case_label(case), "bold"),
    )
    _print_review_details(console, run, case)


def _print_review_details(console: Console, run: Run, case: CaseResult) -> None:
    """Print all the evidence on `case` that a judge would receive, then the expectations to decide."""
    repeats_by_timeline = _group_repeats_by_timeline(case)
    prompt_title = "prompt" if repeats_by_timeline else "Ask this in a fresh chat"
    print_section(console, prompt_title, truncate_for_review(case.prompt))
    _print_input_files(console, run, case)
    for events, repeat_numbers in repeats_by_timeline.items():
        if len(repeats_by_timeline) > 1:
            heading = f"repeat {', '.join(map(str, repeat_numbers))}"
            console.print_line("  ", (heading, "bold"))
        _print_timeline(console, events, expands_children=True)
    expectations = "\n".join(_list_review_expectations(case))
    print_section(console, "expected", expectations or "The case declares no expectation.")


def _print_trial_heading(console: Console, plan: RunPlan, trial: TrialResult) -> None:
    heading = f"repeat {trial.repeat_number}: "
    if plan.experiment:
        heading = f"{format_variant_name(plan, trial.variant)}, {heading}"
    console.print_line("  ", (heading, "bold"), (trial.status, STATUS_STYLES[trial.status]))


def _print_timeline(console: Console, events: Iterable[TimelineEvent], *, expands_children: bool = False) -> None:
    for event in events:
        if event.kind == "heading":
            console.print_line("    ", (f"-- {event.label} --", "dim"))
        else:
            _print_event_header(console, event)
            _print_event_detail(console, "standard input:" if event.input_text else "", event.input_text)
            _print_event_text(console, event)
            _print_event_detail(console, event.child_summary, event.child_text if expands_children else "")


def _print_event_header(console: Console, event: TimelineEvent) -> None:
    first_line, _, remaining_lines = event.subject.partition("\n")
    subject = f" {first_line}" if first_line else ""
    outcome = f"  [{event.outcome}]" if event.outcome else ""
    outcome_style: TextStyle = "red" if event.is_error else "dim"
    console.print_line("    ", (f"{event.label}:", "bold"), subject, (outcome, outcome_style))
    if remaining_lines:
        console.print_block(remaining_lines, indent=6)


def _print_event_detail(console: Console, title: str, text: str) -> None:
    """Print `title` below an event, with `text` indented under it. Print nothing for an empty one."""
    if title:
        console.print_block(title, DETAIL_INDENT, "dim")
    if text:
        console.print_block(text, DETAIL_INDENT + 2, "dim")


def _print_event_text(console: Console, event: TimelineEvent) -> None:
    if not event.text:
        return
    if event.kind == "file":
        console.print_diff(event.text.splitlines(), DETAIL_INDENT)
    elif event.kind in ("user", "agent"):
        console.print_block(event.text, DETAIL_INDENT)
    else:
        console.print_block(event.text, DETAIL_INDENT, "dim")


def _group_repeats_by_timeline(case: CaseResult) -> dict[tuple[TimelineEvent, ...], list[int]]:
    """Return each distinct timeline of `case`, with the numbers of the repeats that produced it."""
    repeats_by_timeline: dict[tuple[TimelineEvent, ...], list[int]] = {}
    for trial in case.get_trials():
        if trial.capture:
            events = tuple(build_reviewer_timeline(trial.capture))
            repeats_by_timeline.setdefault(events, []).append(trial.repeat_number)
    return repeats_by_timeline


def _print_input_files(console: Console, run: Run, case: CaseResult) -> None:
    if case.inputs and case.inputs not in run.inputs:
        print_section(console, "input files", "(not stored)")
    for path, text in run.inputs.get(case.inputs, {}).items():
        print_section(console, f"input file {path}", _format_input_file(text))


def _format_input_file(text: str | None) -> str:
    if text is None:
        return "(not stored: too large, or not text)"
    return truncate_for_review(text) or "(empty)"


def _list_review_expectations(case: CaseResult) -> list[str]:
    """Return the guidance of `case`, then one line for each distinct expectation that did not pass."""
    # Each repeat can leave a different question open, and one mark answers all of them.
    checks = list(case.checks)
    for trial in case.get_trials():
        checks += trial.checks
    lines = []
    for check in checks:
        if check.status is not Status.PASS:
            lines += _list_check_expectations(check)
    distinct_lines = list(dict.fromkeys(lines))
    guidance = get_display_guidance(case)
    if guidance:
        return [guidance, *distinct_lines]
    return distinct_lines


def _list_check_expectations(check: CheckResult) -> list[str]:
    if check.questions:
        return [f"- {format_question_statement(question)}" for question in check.questions]
    if check.message:
        return [f"- {check.message}"]
    return [f"- {check.name}: {check.expected}"]
