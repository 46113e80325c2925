"""Simulate the false-alarm rate, power and call count of `bench`, with its decision code and random agents.

python benchmarks/simulation.py [RUNS]
"""

import random
import sys
from collections.abc import Callable

from msgspec import Struct

from skill_evals.analysis.benchmark import compare_with_baseline, measure_section_effect
from skill_evals.benchmark.rounds import CaseProgress, RoundPlanner
from skill_evals.model.results import WITH_VARIANT, CheckResult, Status, TrialResult, get_worst_status
from skill_evals.model.runs import JOINT_ABLATION_VARIANT, WITHOUT_VARIANT, Ablation, Experiment

CASE_COUNTS = (5, 20, 100)
CASE_COUNTS_PER_SKILL = (10, 20)
CHECKS_PER_CASE = 3
SECTION = Ablation("without the section", "# Section", "SKILL.md", 1, 1)
DEFAULT_RUN_COUNT = 500
MAX_MULTI_SKILL_RUN_COUNT = 200

type PassModel = Callable[[bool, int, int], float]
"""The probability that a check passes, from whether the text under test is present, and the case and check indexes."""
type Metrics = dict[str, float]
type Simulator = Callable[[SimulatedAgent, int, random.Random], Metrics]


class SimulatedAgent(Struct, frozen=True):
    """An agent with known pass rates. With `is_correlated`, one random number decides all checks of a trial."""

    name: str
    pass_model: PassModel
    is_correlated: bool = False
    skill_count: int = 1
    """The number of skills, to which the cases are assigned round-robin."""


def build_model(rate_without: float, rate_with: float) -> PassModel:
    """Return a model in which each check passes at `rate_with` if the text is present, or else at `rate_without`."""
    return lambda has_text, case_index, check_index: rate_with if has_text else rate_without


def override_first_check(default_model: PassModel, first_check_model: PassModel) -> PassModel:
    """Return a model that uses `first_check_model` for the first check of the first case, or else `default_model`."""

    def get_pass_rate(has_text: bool, case_index: int, check_index: int) -> float:
        model = first_check_model if case_index == check_index == 0 else default_model
        return model(has_text, case_index, check_index)

    return get_pass_rate


def override_first_skill(default_model: PassModel, first_skill_model: PassModel, skill_count: int) -> PassModel:
    """Return a model that uses `first_skill_model` for the first of `skill_count` skills, or else `default_model`."""

    def get_pass_rate(has_text: bool, case_index: int, check_index: int) -> float:
        model = default_model if case_index % skill_count else first_skill_model
        return model(has_text, case_index, check_index)

    return get_pass_rate


BENCHMARK_AGENTS = [
    SimulatedAgent("No difference, pass rate 0.5", build_model(0.5, 0.5)),
    SimulatedAgent("No difference, 0.8", build_model(0.8, 0.8)),
    SimulatedAgent("No difference, 0.5, checks correlated", build_model(0.5, 0.5), is_correlated=True),
    SimulatedAgent("Gain from 0.5 to 0.6", build_model(0.5, 0.6)),
    SimulatedAgent("Gain from 0.5 to 0.85", build_model(0.5, 0.85)),
    SimulatedAgent("Loss from 0.8 to 0.6", build_model(0.8, 0.6)),
    SimulatedAgent(
        "One check from 1 to 0, the rest at 0.8", override_first_check(build_model(0.8, 0.8), build_model(1, 0))
    ),
    SimulatedAgent(
        "One check from 0.8 to 0, the rest gain", override_first_check(build_model(0.5, 0.85), build_model(0.8, 0))
    ),
]
ABLATION_AGENTS = [
    SimulatedAgent("Useless, pass rate 0.5", build_model(0.5, 0.5)),
    SimulatedAgent("Useless, steady checks", build_model(1, 1)),
    SimulatedAgent("Lifts one check from 0 to 0.4", override_first_check(build_model(1, 1), build_model(0, 0.4))),
    SimulatedAgent("Lifts one check from 0 to 0.9", override_first_check(build_model(0.8, 0.8), build_model(0, 0.9))),
]
MULTI_SKILL_AGENTS = [
    SimulatedAgent("2 skills, no difference", build_model(0.5, 0.5), skill_count=2),
    SimulatedAgent("5 skills, no difference", build_model(0.5, 0.5), skill_count=5),
    SimulatedAgent("2 skills gain from 0.5 to 0.85", build_model(0.5, 0.85), skill_count=2),
    SimulatedAgent(
        "1 of 2 falls from 0.8 to 0.6, the other gains",
        override_first_skill(build_model(0.5, 0.85), build_model(0.8, 0.6), skill_count=2),
        skill_count=2,
    ),
    SimulatedAgent(
        "1 of 5 falls from 0.8 to 0.6, the others gain",
        override_first_skill(build_model(0.5, 0.85), build_model(0.8, 0.6), skill_count=5),
        skill_count=5,
    ),
    SimulatedAgent(
        "1 of 5 has no effect, the others gain",
        override_first_skill(build_model(0.5, 0.85), build_model(0.5, 0.5), skill_count=5),
        skill_count=5,
    ),
]
_PASSED_RESULTS = [CheckResult(f"check {index}", Status.PASS, "") for index in range(CHECKS_PER_CASE)]
_FAILED_RESULTS = [CheckResult(f"check {index}", Status.FAIL, "") for index in range(CHECKS_PER_CASE)]


def sample_trial(agent: SimulatedAgent, has_text: bool, case_index: int, rng: random.Random) -> TrialResult:
    """Return a random trial of `agent` on the case at `case_index`."""
    shared_sample = rng.random()
    checks = []
    for check_index in range(CHECKS_PER_CASE):
        sample = shared_sample if agent.is_correlated else rng.random()
        if sample < agent.pass_model(has_text, case_index, check_index):
            checks.append(_PASSED_RESULTS[check_index])
        else:
            checks.append(_FAILED_RESULTS[check_index])
    status = get_worst_status(check.status for check in checks)
    return TrialResult(WITH_VARIANT, 1, status, "", tuple(checks))


def run_experiment(
    agent: SimulatedAgent, case_count: int, experiment: Experiment, rng: random.Random
) -> list[CaseProgress]:
    """Sample each trial that the round planner requests for `experiment`, and return the cases."""
    variants = [experiment.baseline_variant or SECTION.variant]
    cases = [CaseProgress(str(index), variants, repeat_count=3) for index in range(case_count)]
    for requests in RoundPlanner(cases, experiment):
        for request in requests:
            has_text = request.variant not in (WITHOUT_VARIANT, SECTION.variant, JOINT_ABLATION_VARIANT)
            request.record_result(sample_trial(agent, has_text, int(request.case.id), rng))
    return cases


def simulate_benchmark(agent: SimulatedAgent, case_count: int, rng: random.Random) -> Metrics:
    """Return the outcome of one benchmark of `agent` with and without the skill."""
    experiment = Experiment((), WITHOUT_VARIANT, can_stop_early=True, check_count=case_count * CHECKS_PER_CASE)
    cases = run_experiment(agent, case_count, experiment, rng)
    comparison = compare_with_baseline(cases, experiment)
    return {
        "helps": comparison.verdict == "helps",
        "hurts": comparison.verdict == "hurts",
        "exit 1": comparison.has_regressed,
        "calls": sum(len(case.trials) for case in cases),
    }


def simulate_skills(agent: SimulatedAgent, cases_per_skill: int, rng: random.Random) -> Metrics:
    """Return the outcome of one benchmark of the skills of `agent`, which have `cases_per_skill` cases each."""
    case_count = cases_per_skill * agent.skill_count
    experiment = Experiment(
        (),
        WITHOUT_VARIANT,
        can_stop_early=True,
        check_count=case_count * CHECKS_PER_CASE,
        targets_by_case={str(index): f"skill {index % agent.skill_count}" for index in range(case_count)},
    )
    comparison = compare_with_baseline(run_experiment(agent, case_count, experiment, rng), experiment)
    verdicts = [effect.verdict for effect in comparison.effects_by_skill.values()]
    return {
        "any verdict": set(verdicts) != {"cannot tell"},
        "first helps": verdicts[0] == "helps",
        "first hurts": verdicts[0] == "hurts",
        "exit 1": comparison.has_regressed,
    }


def simulate_ablation(agent: SimulatedAgent, case_count: int, rng: random.Random) -> Metrics:
    """Return the outcome of one benchmark of `agent` with and without `SECTION`."""
    check_count = case_count * CHECKS_PER_CASE
    experiment = Experiment((), None, ablations=(SECTION,), can_stop_early=True, check_count=check_count)
    cases = run_experiment(agent, case_count, experiment, rng)
    verdict = measure_section_effect(cases, experiment, SECTION, "").verdict
    return {"needed": verdict == "needed", "dead weight": verdict == "dead weight"}


def compute_means(simulate: Simulator, agent: SimulatedAgent, case_count: int, run_count: int) -> Metrics:
    """Return the mean of each metric over `run_count` seeded calls of `simulate`."""
    rng = random.Random(f"{agent.name} {case_count}")
    results = [simulate(agent, case_count, rng) for _ in range(run_count)]
    means = {}
    for metric_name in results[0]:
        means[metric_name] = sum(result[metric_name] for result in results) / run_count
    return means


def print_table(
    simulate: Simulator, agents: list[SimulatedAgent], run_count: int, case_counts: tuple[int, ...] = CASE_COUNTS
) -> None:
    """Print a Markdown table with a row for each of `agents`, as soon as that row is computed."""
    for index, agent in enumerate(agents):
        means_by_size = [compute_means(simulate, agent, case_count, run_count) for case_count in case_counts]
        metric_names = list(means_by_size[0])
        if index == 0:
            print(f"\n| Truth | {' | '.join(metric_names)} |")
            print("| --- " * (1 + len(metric_names)) + "|")
        cells = []
        for metric_name in metric_names:
            cells.append(" / ".join(_format_mean(metric_name, means[metric_name]) for means in means_by_size))
        print(f"| {agent.name} | {' | '.join(cells)} |", flush=True)


def _format_mean(metric_name: str, mean: float) -> str:
    if metric_name == "calls":
        return f"{mean:.0f}"
    return f"{mean * 100:.1f}".removesuffix(".0")


def print_skills_table(run_count: int) -> None:
    """Print the table of benchmarks with several skills, from `run_count` runs for each cell."""
    sizes = " / ".join(map(str, CASE_COUNTS_PER_SKILL))
    print(f"\nPer cent of {run_count} runs, for {sizes} cases for each skill.")
    print_table(simulate_skills, MULTI_SKILL_AGENTS, run_count, CASE_COUNTS_PER_SKILL)


def main() -> None:
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_RUN_COUNT
    sizes = " / ".join(map(str, CASE_COUNTS))
    print(f"Per cent of {run_count} runs, and mean calls, for {sizes} cases of {CHECKS_PER_CASE} checks.")
    print_table(simulate_benchmark, BENCHMARK_AGENTS, run_count)
    print_table(simulate_ablation, ABLATION_AGENTS, run_count)
    print_skills_table(min(run_count, MAX_MULTI_SKILL_RUN_COUNT))


if __name__ == "__main__":
    main()
