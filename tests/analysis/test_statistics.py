"""The statistical functions, compared with scipy and with simulations that have a known effect."""

import random

import numpy as np
import pytest
from scipy import stats

from skill_evals.analysis.paired import compare_pairs
from skill_evals.analysis.paired_checks import PairedTrials
from skill_evals.analysis.statistics import (
    compute_mean_interval,
    compute_overlap_p_value,
    compute_sign_flip_p_value,
    compute_t_critical_value,
    compute_wilson_interval,
)
from skill_evals.model.results import CheckResult, Status, TrialResult


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 4, 9, 30, 501, 100_000])
def test_t_critical_value_matches_scipy(degrees_of_freedom):
    assert compute_t_critical_value(degrees_of_freedom) == pytest.approx(
        stats.t.ppf(0.975, degrees_of_freedom), abs=2e-3 if degrees_of_freedom > 2000 else 1e-8
    )


@pytest.mark.parametrize(("pass_count", "trial_count"), [(0, 1), (3, 10), (10, 10), (480, 1000)])
def test_wilson_interval_matches_scipy(pass_count, trial_count):
    assert compute_wilson_interval(pass_count, trial_count) == pytest.approx(
        stats.binomtest(pass_count, trial_count).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize("sample_size", [2, 7, 12, 80])
def test_sign_flip_test_and_mean_interval_match_scipy(sample_size):
    generator = random.Random(sample_size)
    differences = [generator.randint(-3, 4) / 12 for _ in range(sample_size)]
    expected = stats.permutation_test([np.array(differences)], np.mean, permutation_type="samples", random_state=1)
    assert compute_sign_flip_p_value(differences) == pytest.approx(
        expected.pvalue, abs=1e-9 if sample_size < 13 else 0.02
    )
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    assert compute_mean_interval(differences, score_step=0) == pytest.approx((max(low, -1), min(high, 1)))


def simulate_trials(generator, check_count, repeat_count, pass_rate):
    """Return `repeat_count` trials in which each check passes with probability `pass_rate`."""
    trial_results = []
    for _ in range(repeat_count):
        check_results = []
        for index in range(check_count):
            status = Status.PASS if generator.random() < pass_rate else Status.FAIL
            check_results.append(CheckResult(str(index), status, ""))
        trial_results.append(TrialResult("", 1, Status.FAIL, "", tuple(check_results)))
    return trial_results


def simulate_comparison(generator, case_count, check_count, repeat_count, effect):
    """Compare two simulated variants whose true pass rates differ by `effect` in every case."""
    pass_rates = [generator.uniform(0, 1 - effect) for _ in range(case_count)]
    pairs = []
    for pass_rate in pass_rates:
        new_trials = simulate_trials(generator, check_count, repeat_count, pass_rate + effect)
        old_trials = simulate_trials(generator, check_count, repeat_count, pass_rate)
        pairs.append(PairedTrials("", new_trials, old_trials))
    return compare_pairs(pairs)


@pytest.mark.parametrize(
    ("case_count", "check_count", "repeat_count"), [(10, 1, 1), (10, 1, 3), (10, 4, 3), (50, 2, 1)]
)
def test_compare_pairs_bounds_false_positives_and_covers_true_effect(case_count, check_count, repeat_count):
    generator, simulation_count = random.Random(1), 600
    verdicts = [
        simulate_comparison(generator, case_count, check_count, repeat_count, 0).verdict
        for _ in range(simulation_count)
    ]
    assert 1 - verdicts.count("cannot tell") / simulation_count <= 0.05
    intervals = [
        simulate_comparison(generator, case_count, check_count, repeat_count, 0.25).interval
        for _ in range(simulation_count)
    ]
    assert 0.92 <= sum(low <= 0.25 <= high for low, high in intervals) / simulation_count <= 0.99


@pytest.mark.parametrize(
    ("overlap_count", "sample_size", "marked_count", "population_size"),
    [(0, 0, 0, 0), (8, 9, 10, 30), (3, 10, 10, 30), (4, 9, 4, 9)],
)
def test_overlap_p_value_matches_scipy(overlap_count, sample_size, marked_count, population_size):
    table = [
        [overlap_count, sample_size - overlap_count],
        [marked_count - overlap_count, population_size - marked_count - sample_size + overlap_count],
    ]
    assert compute_overlap_p_value(overlap_count, sample_size, marked_count, population_size) == pytest.approx(
        stats.fisher_exact(table, "greater").pvalue
    )
