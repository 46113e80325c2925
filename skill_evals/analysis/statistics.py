"""Confidence intervals and significance tests.

scipy is too large to be a runtime dependency, so the tests compare each function with its scipy equivalent.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

SIGNIFICANCE_LEVEL = 0.05

_Z_95 = 1.959963984540054  # The two-sided 95% critical value of the standard normal distribution.
_MAX_EXACT_SAMPLE_SIZE = 40
_INTEGER_SCALE = 2520  # Divisible by 1 to 10, so the common fractions of checks scale to exact integers.
_MAX_DEGREES_OF_FREEDOM = 2000  # Above this, the critical value changes by less than 0.002.
_BISECTION_STEP_COUNT = 50


def compute_wilson_interval(pass_count: float, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of the rate `pass_count` / `trial_count`."""
    rate = pass_count / trial_count
    correction = _Z_95**2 / trial_count
    center = (rate + correction / 2) / (1 + correction)
    variance = rate * (1 - rate) / trial_count + correction / (4 * trial_count)
    margin = _Z_95 * math.sqrt(variance) / (1 + correction)
    # At a rate of 0 or 1, rounding error would leave the bound just inside the range.
    lower_bound = 0.0 if pass_count == 0 else max(0.0, center - margin)
    upper_bound = 1.0 if pass_count == trial_count else min(1.0, center + margin)
    return lower_bound, upper_bound


@lru_cache(maxsize=256)
def compute_t_critical_value(degrees_of_freedom: int, alpha: float = SIGNIFICANCE_LEVEL) -> float:
    """Return the two-sided critical value of Student's t at `alpha`, by bisection on its finite series."""
    degrees_of_freedom = min(degrees_of_freedom, _MAX_DEGREES_OF_FREEDOM)
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTION_STEP_COUNT):
        angle = (low + high) / 2
        if _compute_central_t_probability(angle, degrees_of_freedom) < 1 - alpha:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees_of_freedom) * math.tan(low)


def compute_mean_interval(
    differences: Sequence[float], score_step: float, alpha: float = SIGNIFICANCE_LEVEL
) -> tuple[float, float]:
    """Return the 1 - `alpha` Student's t interval for the mean of `differences`, clamped to [-1, 1].

    Scores are discrete, so a small sample often has zero variance. The variance therefore has a lower bound:
    that of a sample in which one case differs from the others by `score_step`.
    """
    sample_size = len(differences)
    if sample_size < 2:
        return -1.0, 1.0
    mean = math.fsum(differences) / sample_size
    sum_of_squares = math.fsum((difference - mean) ** 2 for difference in differences)
    variance = max(sum_of_squares / (sample_size - 1), score_step**2 / sample_size)
    margin = compute_t_critical_value(sample_size - 1, alpha) * math.sqrt(variance / sample_size)
    return max(-1.0, mean - margin), min(1.0, mean + margin)


def compute_sign_flip_p_value(differences: Sequence[float]) -> float:
    """Return the p-value of the two-sided paired permutation test on `differences`.

    The test is exact for up to 40 nonzero differences, and uses the normal approximation above that.
    """
    nonzero_differences = _scale_nonzero_differences(differences)
    observed_total = abs(sum(nonzero_differences))
    if len(nonzero_differences) > _MAX_EXACT_SAMPLE_SIZE:
        corrected_total = max(0, observed_total - math.gcd(*nonzero_differences))
        sum_of_squares = sum(difference**2 for difference in nonzero_differences)
        return math.erfc(corrected_total / math.sqrt(2 * sum_of_squares))
    extreme_count = 0
    for total, count in _count_sign_assignments(nonzero_differences).items():
        if abs(total) >= observed_total:
            extreme_count += count
    return extreme_count / (1 << len(nonzero_differences))


def compute_overlap_p_value(overlap_count: int, sample_size: int, marked_count: int, population_size: int) -> float:
    """Return the p-value of Fisher's one-sided exact test.

    It is the probability that a random sample of `sample_size` out of `population_size` items contains at least
    `overlap_count` of the `marked_count` marked items.
    """
    unmarked_count = population_size - marked_count
    extreme_count = 0
    for overlap in range(overlap_count, min(sample_size, marked_count) + 1):
        extreme_count += math.comb(marked_count, overlap) * math.comb(unmarked_count, sample_size - overlap)
    return extreme_count / math.comb(population_size, sample_size)


def _compute_central_t_probability(angle: float, degrees_of_freedom: int) -> float:
    """Return P(|T| < t) for Student's T, where t = sqrt(`degrees_of_freedom`) * tan(`angle`)."""
    parity = degrees_of_freedom % 2
    term = math.cos(angle) ** parity
    series_sum = 0.0
    for power in range(parity, degrees_of_freedom - 1, 2):
        series_sum += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    if parity:
        return (angle + math.sin(angle) * series_sum) * 2 / math.pi
    return math.sin(angle) * series_sum


def _scale_nonzero_differences(differences: Sequence[float]) -> list[int]:
    """Scale `differences` to integers, so that their sums compare exactly, and omit those that round to 0."""
    scaled_differences = []
    for difference in differences:
        scaled_difference = round(difference * _INTEGER_SCALE)
        if scaled_difference:
            scaled_differences.append(scaled_difference)
    return scaled_differences


def _count_sign_assignments(values: Sequence[int]) -> Counter[int]:
    """Return how many assignments of signs to `values` give each total."""
    counts_by_total = Counter({0: 1})
    for value in values:
        next_counts: Counter[int] = Counter()
        for total, count in counts_by_total.items():
            next_counts[total + value] += count
            next_counts[total - value] += count
        counts_by_total = next_counts
    return counts_by_total
