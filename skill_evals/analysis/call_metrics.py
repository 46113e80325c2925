"""The tokens, cost and durations of the agent calls behind a set of trials."""

from collections.abc import Iterable

from msgspec import Struct

from skill_evals.model.results import TrialResult


class CallMetrics(Struct, frozen=True):
    """The totals of several agent calls, and the duration of each. `cost` is None if no call reported one."""

    token_count: int
    cost: float | None
    durations_seconds: list[float]


def compute_call_metrics(trials: Iterable[TrialResult]) -> CallMetrics:
    """Return the metrics of those `trials` that have a capture."""
    token_count = 0
    costs = []
    durations_seconds = []
    for trial in trials:
        if trial.capture is None:
            continue
        token_count += trial.capture.tokens
        durations_seconds.append(trial.capture.duration_seconds)
        if trial.capture.cost is not None:
            costs.append(trial.capture.cost)
    return CallMetrics(token_count, sum(costs) if costs else None, durations_seconds)
