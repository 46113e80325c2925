"""The paired test of `--baseline`: an exact one-sided sign test over the cases of a suite.

It is in `model` because `Run.exit_status` depends on it. `grading/pairing.py` computes each case's outcome.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from msgspec import Struct

from skill_evals.model.results import PairedOutcome

FALSE_ALARM_RATE = 0.05
"""The false-alarm rate of `--baseline`, over both of its tests and all agents."""
PAIRED_TEST_FALSE_ALARM_RATE = FALSE_ALARM_RATE / 2
"""The paired test's share of that rate. The reruns of suspects have the remainder."""


class PairedTest(Struct, frozen=True):
    """The paired test of one agent against the baseline. It fails the run if `p_value` is at most `alpha`."""

    case_count: int
    worse_count: int
    better_count: int
    p_value: float
    alpha: float
    failed: bool
    min_detectable_drop: int | None
    """The smallest `worse_count - better_count` that fails, given `better_count`. None if there are too few cases."""


def run_paired_tests(outcomes: Mapping[str, Sequence[PairedOutcome]], shard_count: int = 1) -> dict[str, PairedTest]:
    """Test the `outcomes` of each agent. The agents of all `shard_count` shards share the false-alarm rate equally."""
    test_count = len(outcomes) * shard_count
    tests = {}
    for agent, agent_outcomes in outcomes.items():
        tests[agent] = _run_sign_test(agent_outcomes, alpha=PAIRED_TEST_FALSE_ALARM_RATE / test_count)
    return tests


def compute_p_value(worse_count: int, better_count: int) -> float:
    """Return P(X <= `better_count`) for X ~ Binomial(`worse_count` + `better_count`, 1/2)."""
    changed_count = worse_count + better_count
    coefficient = total = 1
    for index in range(better_count):
        coefficient = coefficient * (changed_count - index) // (index + 1)
        total += coefficient
    return total / (1 << changed_count)


def _run_sign_test(outcomes: Sequence[PairedOutcome], alpha: float) -> PairedTest:
    worse_count = outcomes.count("worse")
    better_count = outcomes.count("better")
    p_value = compute_p_value(worse_count, better_count)
    min_drop = _find_min_detectable_drop(len(outcomes), better_count, alpha)
    return PairedTest(len(outcomes), worse_count, better_count, p_value, alpha, p_value <= alpha, min_drop)


def _find_min_detectable_drop(case_count: int, better_count: int, alpha: float) -> int | None:
    """Return the smallest excess of worse cases over better ones that is significant, up to `case_count`.

    It assumes `better_count` better cases, or fewer if the worse cases would otherwise not fit in `case_count`.
    """

    def is_significant(drop: int) -> bool:
        assumed_better_count = min(better_count, (case_count - drop) // 2)
        return compute_p_value(assumed_better_count + drop, assumed_better_count) <= alpha

    drop = bisect_left(range(case_count + 1), True, key=is_significant)
    return drop if drop <= case_count else None
