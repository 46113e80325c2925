"""Grouping of failed cases by cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from skill_evals.model.episodes import FailureKind
from skill_evals.model.results import CaseResult, CheckResult, Status, TrialResult
from skill_evals.text.formatting import format_single_line

_CAUSE_BY_FAILURE_KIND = frozendict(
    {
        FailureKind.RATE_LIMIT: "the agent met a rate limit",
        FailureKind.QUOTA: "the agent's quota is used up",
        FailureKind.LOGIN: "the agent is not logged in",
        FailureKind.CONNECTION: "the agent could not connect",
        FailureKind.TIMEOUT: "the agent timed out",
        FailureKind.SETUP: "the case's setup failed",
    }
)
_LIST_INDEX_PATTERN = re.compile(r"\[\d+\]")


class FailureCause(Struct, frozen=True):
    """A cause that failed cases share.

    `name` is the name of a check, or describes an error that occurred before any check was graded.
    The example is the first line of its most frequent message.
    """

    name: str
    case_count: int = msgspec.field(name="cases")
    suite_count: int = msgspec.field(name="suites")
    example_message: str = msgspec.field(name="example")


def get_check_detail(check: CheckResult) -> str:
    """Return the message of `check` without the name prefix, for output that already shows the name."""
    return check.message.removeprefix(f"{check.name}: ")


def get_failure_causes(case: CaseResult) -> dict[str, str]:
    """Return the message of each cause of a failure or error in `case`, by cause name."""
    if not case.status.is_failure_or_error:
        return {}
    if case.mark:
        return {f"marked {case.status} by a person": case.mark.note}
    if not case.trials:
        return {"the case cannot be run": case.message}

    messages_by_cause = {}
    for check in case.checks:
        if check.status.is_failure_or_error:
            messages_by_cause[check.cause or check.name] = get_check_detail(check)
    for trial in case.get_trials():
        if trial.status is Status.ERROR and not trial.checks:
            messages_by_cause[_describe_call_failure(trial)] = trial.message
    return messages_by_cause


def rank_failure_causes(cases: Iterable[CaseResult]) -> list[FailureCause]:
    """Return the failure causes of `cases`, most frequent first."""
    message_counts_by_cause: defaultdict[str, Counter[str]] = defaultdict(Counter)
    suites_by_cause: defaultdict[str, set[str]] = defaultdict(set)
    for case in cases:
        for name, message in get_failure_causes(case).items():
            first_line = format_single_line(message.partition("\n")[0])
            message_counts_by_cause[name][first_line] += 1
            suites_by_cause[name].add(case.suite)

    causes = []
    for name, message_counts in message_counts_by_cause.items():
        example_message, _ = message_counts.most_common(1)[0]
        causes.append(FailureCause(name, message_counts.total(), len(suites_by_cause[name]), example_message))
    return sorted(causes, key=lambda cause: (-cause.case_count, cause.name))


def count_prose_mismatches(cases: Iterable[CaseResult]) -> list[tuple[str, int]]:
    """Return the path and case count of each prose field that left `cases` MANUAL, most frequent first."""
    case_counts: Counter[str] = Counter()
    for case in cases:
        if case.status is Status.MANUAL:
            case_counts.update(_collect_prose_mismatch_paths(case))
    return sorted(case_counts.items(), key=lambda item: (-item[1], item[0]))


def _describe_call_failure(trial: TrialResult) -> str:
    if trial.capture and trial.capture.failure_kind in _CAUSE_BY_FAILURE_KIND:
        return _CAUSE_BY_FAILURE_KIND[trial.capture.failure_kind]
    return "the agent gave no answer"


def _collect_prose_mismatch_paths(case: CaseResult) -> set[str]:
    """Return the paths of the differing prose fields in `case`. All items of a list share one path."""
    paths = set()
    for check in case.checks:
        for difference in check.differences:
            if difference.is_prose_mismatch:
                paths.add(_LIST_INDEX_PATTERN.sub("[]", difference.path))
    return paths
