"""The view models of a case's trials in the HTML report. The page's scripts read their fields by name."""

from collections.abc import Sequence

from msgspec import Struct

from skill_evals.analysis.causes import get_check_detail
from skill_evals.model.results import (
    WITH_VARIANT,
    CaseResult,
    CheckResult,
    FieldDifference,
    Status,
    TrialResult,
    get_status_rank,
)
from skill_evals.model.runs import RunPlan
from skill_evals.model.serialization import encode_json
from skill_evals.reports.content.diff_spans import DiffSpan, compute_diff_spans
from skill_evals.reports.content.messages import format_question_statement, format_trial_usage, format_variant_name
from skill_evals.reports.content.timeline import TimelineEvent, build_reviewer_timeline, build_timeline
from skill_evals.text.formatting import strip_ansi_escapes


class DifferenceLineView(Struct, frozen=True, omit_defaults=True):
    """The expected or the actual side of a difference. `spans` is empty for a missing field."""

    label: str
    spans: list[DiffSpan]
    is_expected: bool = False


class DifferenceView(Struct, frozen=True):
    """The difference between the expected and the actual value at `path`."""

    path: str
    lines: list[DifferenceLineView]


class CheckView(Struct, frozen=True, omit_defaults=True):
    """The result of a check. `expectations` contains only what `name` and `message` do not already state."""

    name: str
    status: Status
    message: str = ""
    is_judged: bool = False
    expectations: tuple[str, ...] = ()
    differences: tuple[DifferenceView, ...] = ()


class TrialView(Struct, frozen=True, omit_defaults=True):
    """The identical trials with `repeat_numbers`. `message` is set only if no check explains `status`."""

    status: Status
    repeat_numbers: list[int]
    checks: list[CheckView]
    events: list[TimelineEvent]
    message: str = ""
    instructions_digest: str | None = None
    usage_summary: str = ""
    confirmation_count: int = 0
    """The number of these trials that ran only to confirm a suspected regression."""


class VariantView(Struct, frozen=True):
    """The distinct trials of one variant, worst first."""

    name: str
    trials: list[TrialView]


def build_variant_views(plan: RunPlan, case: CaseResult, *, is_markable: bool) -> list[VariantView]:
    """Return a view of each variant of `case`, starting with `WITH_VARIANT`.

    If `is_markable` is true, the timelines include all the evidence that a reviewer needs.
    """
    if not case.trials:
        return []
    if len(case.trials) == 1 and case.trials[0].variant == WITH_VARIANT:
        # Fast path: a single trial needs no grouping.
        events = _build_events(case.trials[0], is_markable=is_markable)
        trial_view = _build_trial_view(case, case.trials, events)
        return [VariantView(format_variant_name(plan, WITH_VARIANT), [trial_view])]
    trial_variants = [trial.variant for trial in case.trials]
    variant_views = []
    for variant in dict.fromkeys([WITH_VARIANT, *trial_variants]):
        trial_views = _build_distinct_trial_views(case, case.get_trials(variant), is_markable=is_markable)
        variant_views.append(VariantView(format_variant_name(plan, variant), trial_views))
    return variant_views


def _build_events(trial: TrialResult, *, is_markable: bool) -> list[TimelineEvent]:
    if trial.capture is None:
        return []
    if is_markable:
        return build_reviewer_timeline(trial.capture)
    return build_timeline(trial.capture)


def _build_distinct_trial_views(
    case: CaseResult, trials: Sequence[TrialResult], *, is_markable: bool
) -> list[TrialView]:
    """Return one view for each group of `trials` with equal results and timelines, worst first."""
    groups: dict[object, tuple[list[TimelineEvent], list[TrialResult]]] = {}
    for trial in trials:
        events = _build_events(trial, is_markable=is_markable)
        # A check result contains a dict, so it is not hashable.
        group_key = (trial.status, trial.message, encode_json(trial.checks), *events)
        _, identical_trials = groups.setdefault(group_key, (events, []))
        identical_trials.append(trial)
    views = [_build_trial_view(case, identical_trials, events) for events, identical_trials in groups.values()]
    return sorted(views, key=lambda view: -get_status_rank(view.status))


def _build_trial_view(
    case: CaseResult, identical_trials: Sequence[TrialResult], events: list[TimelineEvent]
) -> TrialView:
    first_trial = identical_trials[0]
    checks = first_trial.checks
    if not first_trial.capture and first_trial.status is Status.MANUAL:
        # If no agent ran, only the case has the checks that a reviewer must apply.
        checks = case.checks
    return TrialView(
        status=first_trial.status,
        repeat_numbers=[trial.repeat_number for trial in identical_trials],
        checks=_build_check_views(checks),
        events=events,
        message="" if checks else strip_ansi_escapes(first_trial.message),
        instructions_digest=first_trial.instructions_digest,
        usage_summary=format_trial_usage(identical_trials),
        confirmation_count=sum(1 for trial in identical_trials if trial.is_confirmation_rerun),
    )


def _build_check_views(checks: Sequence[CheckResult]) -> list[CheckView]:
    """Return the views of `checks`. The message of a shared cause, such as a reply with no JSON, appears only once."""
    views = []
    seen_messages = set()
    for check in checks:
        if check.status is Status.PASS and not check.message:
            views.append(CheckView(check.name, check.status, is_judged=check.judged))
            continue
        message = strip_ansi_escapes(get_check_detail(check))
        if check.cause and message in seen_messages:
            views.append(_build_check_view(check, message=""))
        else:
            views.append(_build_check_view(check, message))
            seen_messages.add(message)
    return views


def _build_check_view(check: CheckResult, message: str) -> CheckView:
    differences = tuple(map(_build_difference_view, _get_differences(check)))
    return CheckView(
        name=check.name,
        status=check.status,
        message=message,
        is_judged=check.judged,
        expectations=() if differences else _collect_expectations(check),
        differences=differences,
    )


def _get_differences(check: CheckResult) -> Sequence[FieldDifference]:
    """Return the field differences of `check`, or else one difference between its entire expected and actual values.

    No check has field differences in a run that was stored in format 1.
    """
    if check.differences:
        return check.differences
    if check.expected is None or check.actual is None:
        return ()
    return [FieldDifference(check.name, check.expected, check.actual)]


def _collect_expectations(check: CheckResult) -> tuple[str, ...]:
    """Return the expectations of `check` that its name and its message do not already state."""
    displayed_text = f"{check.name}\n{check.message}"
    if check.questions:
        statements = []
        for question in check.questions:
            is_displayed = question.expected_answer and question.statement in displayed_text
            if not is_displayed:
                statements.append(format_question_statement(question))
        return tuple(statements)
    if check.expected and check.expected not in displayed_text:
        return (f"Expected: {check.expected}",)
    return ()


def _build_difference_view(difference: FieldDifference) -> DifferenceView:
    if difference.actual is None:
        expected_spans = [DiffSpan(difference.expected, is_different=True)]
        actual_spans: list[DiffSpan] = []
    elif difference.is_item_difference:
        return DifferenceView(difference.path, _build_item_lines(difference.expected, difference.actual))
    else:
        expected_spans, actual_spans = compute_diff_spans(difference.expected, difference.actual)
    expected_line = DifferenceLineView("expected", expected_spans, is_expected=True)
    actual_line = DifferenceLineView("actual", actual_spans)
    return DifferenceView(difference.path, [expected_line, actual_line])


def _build_item_lines(missing_items: str, unexpected_items: str) -> list[DifferenceLineView]:
    """Return a line for each of the JSON arrays `missing_items` and `unexpected_items` that is not empty."""
    lines = []
    if missing_items != "[]":
        lines.append(DifferenceLineView("missing", [DiffSpan(missing_items, is_different=True)], is_expected=True))
    if unexpected_items != "[]":
        lines.append(DifferenceLineView("unexpected", [DiffSpan(unexpected_items, is_different=True)]))
    return lines
