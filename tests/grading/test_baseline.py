"""The statistics of `--baseline`. Error rates are exact: each sums over every possible result."""

from itertools import product
from math import prod

import pytest
from scipy.stats import binom, binomtest

from skill_evals.grading.aggregation import VotingRule
from skill_evals.grading.baseline import BaselineClassifier
from skill_evals.grading.pairing import compare_samples
from skill_evals.model.paired_test import compute_p_value, run_paired_tests
from skill_evals.model.results import (
    WITH_VARIANT,
    CaseResult,
    CheckResult,
    Status,
    TrialResult,
    TriggerResult,
    get_worst_status,
)
from skill_evals.model.runs import Run, RunPlan

STATUS_BY_LETTER = {"P": Status.PASS, "F": Status.FAIL, "E": Status.ERROR, "M": Status.MANUAL}
DESIGNS = [
    {"repeat": 1},
    {"repeat": 4},
    {"repeat": 5, "vote": VotingRule(1, 5)},
    {"repeat": 4, "vote": VotingRule(4, 4)},
    {"repeat": 3, "vote": VotingRule.create_majority(3), "is_trigger": True},
]


def make_trial(letters):
    """Return a trial with one check for each of `letters`."""
    checks = tuple(CheckResult(f"check-{index}", STATUS_BY_LETTER[letter], "") for index, letter in enumerate(letters))
    status = get_worst_status(check.status for check in checks)
    return TrialResult(WITH_VARIANT, 1, status, "", checks)


def make_run(letters, vote=None, *, is_trigger=False, case_count=1):
    """Return a run whose case has one trial for each of `letters`, or as many as it takes to decide `vote`."""
    trials = []
    for letter in letters:
        if vote is None or vote.count_additional_trials(trials):
            trials.append(make_trial(letter))
    status = vote.decide_status(trials) if vote else get_worst_status(trial.status for trial in trials)
    trigger = TriggerResult(True, False, None) if is_trigger else None
    case = CaseResult(
        id="c", status=status, message="", checks=(), trials=tuple(trials), suite="", kind="", path="", trigger=trigger
    )
    options = {"min_passes": vote.required_pass_count} if vote and not is_trigger else {}
    return Run(RunPlan(id="", started_at="", mode="run", options=options, selected_case_count=case_count), [case])


def iter_runs(pass_rate, repeat, **options):
    """Yield every run of `repeat` trials with its probability at `pass_rate`."""
    probability_by_letter = {"P": pass_rate, "F": 1 - pass_rate}
    for letters in product("PF", repeat=repeat):
        probability = prod(probability_by_letter[letter] for letter in letters)
        yield make_run(letters, **options), probability


def compute_failure_rate(case_count, worse_rate, better_rate):
    """Return the probability that the paired test fails if each case does worse or better at these rates."""
    failure_rate = 0
    for better_count in range(case_count // 2 + 1):
        outcomes = ["better"] * better_count + ["same"] * (case_count - better_count)
        drop = run_paired_tests({"": outcomes})[""].min_detectable_drop
        if drop is not None:
            tail = binom.sf(better_count + drop - 1, case_count - better_count, worse_rate / (1 - better_rate))
            failure_rate += binom.pmf(better_count, case_count, better_rate) * tail
    return failure_rate


@pytest.mark.parametrize(("worse_count", "better_count"), [(6, 0), (0, 3), (9, 1), (30, 30), (1100, 1000)])
def test_compute_p_value_equals_scipy(worse_count, better_count):
    expected = binomtest(worse_count, worse_count + better_count, alternative="greater").pvalue
    assert compute_p_value(worse_count, better_count) == pytest.approx(expected)


@pytest.mark.parametrize("better_count", [0, 1, 7])
def test_paired_test_fails_exactly_at_min_detectable_drop(better_count):
    def run_test(drop):
        outcomes = ["worse"] * (better_count + drop) + ["better"] * better_count + ["same"] * 40
        return run_paired_tests({"": outcomes})[""]

    min_drop = run_test(0).min_detectable_drop
    assert run_test(min_drop - 1).failed is False
    assert run_test(min_drop).failed is True


@pytest.mark.parametrize(("case_count", "expected_drop"), [(5, None), (6, 6), (10, 7)])
def test_paired_test_reports_attainable_drop_when_every_case_did_better(case_count, expected_drop):
    test = run_paired_tests({"": ["better"] * case_count})[""]
    assert test.min_detectable_drop == expected_drop


@pytest.mark.parametrize(("case_count", "pass_rate"), list(product([6, 20, 200], [0.5, 0.8, 0.97])))
def test_paired_test_keeps_false_alarm_rate(case_count, pass_rate):
    change_rate = pass_rate * (1 - pass_rate)
    assert compute_failure_rate(case_count, change_rate, change_rate) <= 0.025


@pytest.mark.parametrize(("case_count", "pass_rate", "min_power"), [(20, 0.5, 0.9), (50, 0.8, 0.85)])
def test_paired_test_detects_drop_from_full_pass_rate(case_count, pass_rate, min_power):
    assert compute_failure_rate(case_count, 1 - pass_rate, 0) >= min_power


@pytest.mark.parametrize(("design_before", "design_after"), list(product(DESIGNS, repeat=2)))
@pytest.mark.parametrize("pass_rate", [0.5, 0.7, 0.9])
def test_baseline_is_unbiased_when_repeats_or_votes_differ(design_before, design_after, pass_rate):
    case_count = 25
    rates = {"worse": 0, "same": 0, "better": 0}
    rerun_false_alarm_rate = 0
    runs_before = iter_runs(pass_rate, **design_before)
    runs_after = iter_runs(pass_rate, **design_after, case_count=case_count)
    for (before, probability_before), (after, probability_after) in product(runs_before, runs_after):
        baseline = BaselineClassifier(before, after.plan)
        result = baseline.annotate_result(after.cases[0])
        probability = probability_before * probability_after
        rates[result.paired_outcome] += probability
        rerun_counts = [suspect.remaining_rerun_count for suspect in baseline.list_suspects(result)]
        if rerun_counts:
            rerun_false_alarm_rate += probability * 0.5 ** min(rerun_counts)
    assert rates["worse"] == pytest.approx(rates["better"])
    assert rerun_false_alarm_rate * case_count <= 0.025


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["P"], ["E"], None),
        (["E"], ["F"], None),
        (["PE"], ["FP"], None),
        (["M"], ["F"], None),
        (["PM"], ["PF"], "same"),
        (["PM"], ["FM"], "worse"),
        (["FM"], ["PE"], "better"),
        (["P", "F"], ["F", "P"], "same"),
        (["P"], list("PFFFF"), "worse"),
        (list("PFFFF"), ["P"], "better"),
        (["P"], list("PPPPF"), "same"),
        (["P", "P", "F"], ["E", "F"], "worse"),
    ],
)
def test_compare_samples_counts_only_verdicts(before, after, expected):
    assert compare_samples(list(map(make_trial, before)), list(map(make_trial, after))) == expected
