"""The verdicts and call counts of a benchmark, tested through the Python API."""

import json
import random

import pytest
from msgspec.structs import replace

import skill_evals
from skill_evals import BenchSettings, Selection, Settings
from skill_evals.analysis.merge import merge_runs
from skill_evals.model.runs import Experiment

EXPECTED_ANSWER = {"a": 1, "b": 1}


@pytest.fixture
def write_suite(repo):
    def write_cases(case_count, body="MAGIC", expected=EXPECTED_ANSWER, **overrides_by_case):
        repo.write_skill(body=body)
        cases = [{"name": f"c{number}", "prompt": f"q {number}", "expected": expected} for number in range(case_count)]
        for name, overrides in overrides_by_case.items():
            cases[int(name[1:])] |= overrides
        repo.write_file("skills/deploy/evals/cases.yaml", {"skill": "..", "cases": cases})

    return write_cases


def create_agent(get_answer):
    """Return an agent that replies with `get_answer(has_skill, case_number)` as JSON."""
    return lambda prompt: json.dumps(get_answer("MAGIC" in prompt, int(prompt.split()[-1])))


def get_answer_with_gain(has_skill, _):
    return {"a": int(has_skill), "b": 1}


def run_bench(agent, variants=None, selection=None, **settings):
    """Analyse a benchmark of `agent`, which is an answer function or a dict of them by agent name."""
    if isinstance(agent, dict):
        agents = {name: create_agent(get_answer) for name, get_answer in agent.items()}
    else:
        agents = create_agent(agent)
    options = {"variants": variants or BenchSettings(), "selection": selection or Selection()}
    return skill_evals.analyse(skill_evals.bench("skills", agents, settings=Settings(jobs=1, **settings), **options))


def test_bench_stops_after_interim_analysis_when_gain_is_clear(write_suite):
    write_suite(20)
    findings = run_bench(get_answer_with_gain)
    assert (findings.bench.verdict, findings.run.spend.agent_calls, findings.exit_status) == ("helps", 40, 0)
    assert all(check.has_single_sample for check in findings.bench.checks)
    assert run_bench(get_answer_with_gain, repeat=3).run.spend.agent_calls == 120


def test_bench_runs_every_repeat_and_adjusts_p_value_when_interim_analysis_is_inconclusive(write_suite):
    write_suite(6)
    findings = run_bench(get_answer_with_gain)
    assert (findings.bench.verdict, findings.run.spend.agent_calls) == ("helps", 36)
    assert findings.bench.p_value > run_bench(get_answer_with_gain, repeat=3).bench.p_value == 1 / 32


def test_confirmation_reruns_confirm_regression_without_changing_delta(repo, write_suite):
    write_suite(20)
    findings = run_bench(lambda has_skill, number: {"a": int(has_skill), "b": int(number != 3 or not has_skill)})
    (regressed_check,) = (check for check in findings.bench.checks if check.is_confirmed)
    assert (
        regressed_check.case_id[-2:],
        regressed_check.name,
        regressed_check.pair_count,
        regressed_check.has_single_sample,
    ) == ("c3", "b", 1, False)
    assert (findings.bench.verdict, findings.bench.delta, findings.exit_status) == ("helps", 19 * 0.5 / 20, 1)
    assert findings.run.spend.agent_calls <= 56
    report_result = repo.run_cli("report")
    assert (report_result.exit_code, "confirmed: 0/" in report_result.stdout) == (1, True)


def test_confirmation_rerun_clears_suspected_regression_when_it_passes(write_suite):
    write_suite(20)
    pending_failures = [3]

    def get_answer_with_one_failure(has_skill, number):
        if has_skill and number in pending_failures:
            pending_failures.remove(number)
            return {"a": 1, "b": 0}
        return {"a": int(has_skill), "b": 1}

    findings = run_bench(get_answer_with_one_failure)
    assert (findings.exit_status, findings.run.spend.agent_calls) == (0, 41)
    assert {check.quadrant for check in findings.bench.checks} == {"signal", "baseline"}


def test_bench_rarely_reports_effect_when_results_are_noise(write_suite):
    write_suite(10)
    rng = random.Random(0)

    def get_random_answer(*_):
        return {key: int(rng.random() < 0.5) for key in EXPECTED_ANSWER}

    runs = [run_bench(get_random_answer) for _ in range(20)]
    assert sum(findings.exit_status != 0 or findings.bench.verdict != "cannot tell" for findings in runs) <= 2


def test_bench_reports_hurts_when_skill_breaks_passing_cases(write_suite):
    write_suite(8)
    findings = run_bench(lambda has_skill, _: {"a": int(not has_skill), "b": 1})
    assert (findings.bench.verdict, findings.exit_status, findings.run.spend.agent_calls) == ("hurts", 1, 16)


@pytest.mark.parametrize(("error_count", "verdict"), [(1, "helps"), (14, "cannot tell")])
def test_bench_withholds_gain_when_errored_trials_could_reverse_it(write_suite, error_count, verdict):
    write_suite(20)

    def get_answer_or_time_out(has_skill, number):
        if has_skill and number < error_count:
            raise TimeoutError
        return {"a": int(has_skill or number < error_count), "b": 1}

    findings = run_bench(get_answer_or_time_out)
    assert (findings.bench.delta, findings.bench.verdict, findings.exit_status) == (0.5, verdict, 3)


def test_bench_has_no_verdict_when_failure_has_ungraded_counterpart(write_suite):
    write_suite(2, expected={"a": 1, "reason": "It is a duplicate."})
    findings = run_bench(lambda has_skill, _: {"a": 1} if has_skill else {"a": 1, "reason": "Seen before."})
    assert findings.exit_status == 3


def test_bench_withholds_gain_when_skill_quotes_cases(write_suite):
    write_suite(8, body="MAGIC\n" + "\n".join(f"To 'Q {number}' say 1." for number in range(8)))
    assert run_bench(get_answer_with_gain).bench.withheld_reason == "seen cases"


def test_bench_withholds_gain_when_failed_cases_were_selected(write_suite):
    write_suite(8)
    skill_evals.run("skills", lambda _: "{}")
    assert (
        run_bench(get_answer_with_gain, selection=Selection(last_failed=True)).bench.withheld_reason == "chosen cases"
    )


def test_bench_tolerates_xfail_case_and_does_not_run_skipped_case(write_suite):
    write_suite(3, c0={"xfail": "Known."}, c1={"skip": "Later."})
    findings = run_bench(lambda has_skill, number: {"a": int(has_skill == (number != 0)), "b": 1})
    assert (findings.exit_status, findings.run.spend.agent_calls) == (0, 12)


def test_bench_runs_interim_analysis_for_each_agent(repo, write_suite):
    write_suite(8)
    findings = run_bench({"weak": get_answer_with_gain, "deaf": lambda *_: {"a": 0, "b": 1}})
    assert {
        name: (comparison.verdict, comparison.with_target.trial_count) for name, comparison in findings.benches.items()
    } == {
        "weak": ("helps", 8),
        "deaf": ("cannot tell", 24),
    }
    assert "The target helps weak. Cannot tell for deaf." in repo.run_cli("report").stdout


def test_merged_shards_have_verdict_of_full_suite(write_suite):
    write_suite(8)

    def get_answer(has_skill, number):
        return {"a": int(has_skill), "b": int(number != 3 or not has_skill)}

    shards = [run_bench(get_answer, selection=Selection(shard=f"{index}/2")).run for index in (1, 2)]
    merged = skill_evals.analyse(merge_runs(shards))
    assert (merged.bench.verdict, merged.bench.regression_count, merged.exit_status) == ("helps", 1, 1)


def test_merged_run_does_not_exit_0_when_merge_changes_hurts_verdict(write_suite):
    write_suite(16)
    regressed_numbers = set(sorted(range(16), key=str)[::2])

    def get_answer(has_skill, number):
        return {"a": int(has_skill != (number in regressed_numbers)), "b": 1}

    shards = [run_bench(get_answer, selection=Selection(shard=f"{index}/2")) for index in (1, 2)]
    merged = skill_evals.analyse(merge_runs([shard.run for shard in shards]))
    assert (shards[0].bench.verdict, merged.bench.regression_count, merged.exit_status) == ("hurts", 8, 1)

    runs = []
    for case_numbers in (regressed_numbers, set(range(16)) - regressed_numbers):
        case_names = tuple(f"c{number}" for number in case_numbers)
        runs.append(run_bench(get_answer, selection=Selection(k=case_names)).run)
    merged = skill_evals.analyse(merge_runs(runs))
    assert (merged.bench.verdict, len(merged.bench.unconfirmed_case_ids), merged.exit_status) == ("cannot tell", 8, 3)


def test_bench_confirms_regression_when_baseline_fails_twice_by_chance(write_suite):
    write_suite(20)
    baseline_outcomes = [0, 0]

    def get_answer(has_skill, number):
        answer = {"a": int(has_skill), "b": 1}
        if number == 3 and has_skill:
            answer["b"] = 0
        elif number == 3 and baseline_outcomes:
            answer["b"] = baseline_outcomes.pop()
        return answer

    assert run_bench(get_answer).bench.regression_count == 1


def test_bench_uses_half_of_calls_when_gain_is_clear_and_checks_are_unreachable(write_suite):
    write_suite(21)
    for unreachable_count in (7, 21):
        findings = run_bench(
            lambda has_skill, number, threshold=unreachable_count: {"a": int(has_skill), "b": int(number >= threshold)}
        )
        assert (findings.bench.verdict, findings.run.spend.agent_calls) == ("helps", 63)


def test_agents_share_false_positive_rate(write_suite):
    write_suite(6)
    findings = run_bench({"one": get_answer_with_gain, "two": get_answer_with_gain}, repeat=1)
    assert {comparison.withheld_reason for comparison in findings.benches.values()} == {"many comparisons"}


def test_leakage_detection_uses_only_distinctive_phrases(write_suite):
    prompts = {
        f"c{number}": {"prompt": f"Sort the ticket below. Be brief.\nPrinter jam on floor {number}"}
        for number in range(8)
    }
    write_suite(8, body="MAGIC\nSort the ticket below. Be brief.", **prompts)
    assert run_bench(get_answer_with_gain).bench.verdict == "helps"
    write_suite(8, body="MAGIC\n" + "\n".join(f"- printer jam on floor {number}: 1" for number in range(8)), **prompts)
    assert run_bench(get_answer_with_gain).bench.withheld_reason == "seen cases"


def test_old_variant_does_not_reuse_cached_failures(repo, write_suite):
    write_suite(8, body="Be careful.")
    repo.commit()
    pass_markers = []
    agent = create_agent(lambda *_: {"a": len(pass_markers), "b": 1})
    agent.cache_key = "same"
    skill_evals.run("skills", agent)
    pass_markers.append(True)
    repo.write_skill(body="Be careful!")
    run = skill_evals.bench("skills", agent, variants=BenchSettings(against="HEAD"), settings=Settings(cache=True))
    assert skill_evals.analyse(run).bench.delta == 0


def test_report_states_that_gates_do_not_apply_to_benchmark(repo, write_suite):
    write_suite(8)
    run_bench(lambda has_skill, number: get_answer_with_gain(has_skill and number, number))
    result = repo.run_cli("report", "--min-pass-rate", 100)
    assert (result.exit_code, "do not apply to a benchmark" in result.stdout) == (0, True)


def test_stable_regression_fails_benchmark_when_it_has_no_confirmation_reruns(write_suite):
    write_suite(1)
    run = run_bench(lambda has_skill, _: {"a": int(not has_skill), "b": 1}).run
    cases = []
    for case in run.cases:
        planned_trials = tuple(trial for trial in case.trials if not trial.is_confirmation_rerun)
        cases.append(replace(case, trials=planned_trials))
    unconfirmed_run = replace(
        run, cases=cases, plan=replace(run.plan, experiment=Experiment(("skills/deploy",), "without"))
    )
    assert skill_evals.analyse(unconfirmed_run).exit_status == 1


class TestAblation:
    def get_section_verdicts(self, get_answer, **settings):
        return [section.verdict for section in run_bench(get_answer, BenchSettings(ablate=True), **settings).sections]

    def test_ablation_distinguishes_needed_section_from_dead_weight(self, write_suite):
        write_suite(2, body="MAGIC\n# Filler\nHave a nice day.")
        assert self.get_section_verdicts(get_answer_with_gain) == ["needed", "dead weight"]

    def test_ablation_reports_redundant_when_sections_state_same_rule(self, write_suite):
        write_suite(2, body="MAGIC\n# Checklist\nMind the MAGIC.")
        assert self.get_section_verdicts(get_answer_with_gain) == ["redundant", "redundant"]

    def test_ablation_reports_unknown_when_single_repeat_misses_effect(self, write_suite):
        write_suite(1)
        calls = []

        def get_answer_with_one_pass(has_skill, _):
            calls.append(has_skill)
            return {"a": int(has_skill and calls.count(True) == 6), "b": 1}

        assert self.get_section_verdicts(get_answer_with_one_pass, repeat=1) == ["unknown"]

    def test_ablation_reports_unknown_when_no_check_passes(self, write_suite):
        write_suite(2)
        assert self.get_section_verdicts(lambda *_: {}) == ["unknown"]
