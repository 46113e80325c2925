"""The error rates of the regression test, computed exactly over all outcome sequences."""

from collections import Counter

import pytest

from skill_evals.analysis.regressions import OutcomeCounts, compute_confirmation_trial_counts, is_regression_confirmed

MAX_TRIAL_COUNT = 60


def compute_count_distribution(initial_counts, trial_count, pass_rate):
    """Return the probability of each value that `initial_counts` can have after `trial_count` more trials."""
    distribution = Counter({initial_counts: 1.0})
    for _ in range(trial_count):
        next_distribution = Counter()
        for counts, probability in distribution.items():
            after_pass = OutcomeCounts(counts.pass_count + 1, counts.trial_count + 1)
            after_failure = OutcomeCounts(counts.pass_count, counts.trial_count + 1)
            next_distribution[after_pass] += probability * pass_rate
            next_distribution[after_failure] += probability * (1 - pass_rate)
        distribution = next_distribution
    return {counts: probability for counts, probability in distribution.items() if probability}


def compute_confirmation_probability(new_rate, old_rate, repeat_count, test_count):
    """Return the probability that the test confirms a regression from `old_rate` to `new_rate`."""
    confirmed_probability = 0.0
    pending_states = [(OutcomeCounts(), OutcomeCounts(), (repeat_count, repeat_count), 1.0)]
    while pending_states:
        distribution = Counter()
        for new, old, (new_trial_count, old_trial_count), probability in pending_states:
            new_distribution = compute_count_distribution(new, new_trial_count, new_rate)
            old_distribution = compute_count_distribution(old, old_trial_count, old_rate)
            for next_new, new_probability in new_distribution.items():
                for next_old, old_probability in old_distribution.items():
                    distribution[next_new, next_old] += probability * new_probability * old_probability
        pending_states = []
        for (new, old), probability in distribution.items():
            if is_regression_confirmed(new, old, test_count):
                confirmed_probability += probability
                continue
            rerun_counts = compute_confirmation_trial_counts(new, old)
            if any(rerun_counts) and new.trial_count + old.trial_count < MAX_TRIAL_COUNT:
                pending_states.append((new, old, rerun_counts, probability))
    return confirmed_probability


@pytest.mark.parametrize("test_count", [1, 60, 3000])
@pytest.mark.parametrize("repeat_count", [1, 3, 10])
def test_false_positive_rate_is_within_alpha_at_every_pass_rate(repeat_count, test_count):
    for rate in (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95):
        assert compute_confirmation_probability(rate, rate, repeat_count, test_count) <= 0.025 / test_count


@pytest.mark.parametrize(
    ("old_rate", "repeat_count", "min_power"), [(1, 1, 1), (0.8, 1, 0.95), (0.8, 3, 0.98), (0.7, 3, 0.9)]
)
def test_regression_is_confirmed_when_check_always_fails(old_rate, repeat_count, min_power):
    assert compute_confirmation_probability(0, old_rate, repeat_count, test_count=300) >= min_power


def test_regression_is_not_confirmed_when_check_improved():
    assert not is_regression_confirmed(OutcomeCounts(50, 50), OutcomeCounts(0, 50), 1)
