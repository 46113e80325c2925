"""Simulate the false-alarm rate and the power of `--baseline`, on random agents with known pass rates.

python benchmarks/simulation_baseline.py [RUNS]

Each run is a new baseline and a gated run, both through the library.
"""

import json
import random
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from msgspec import Struct

import skill_evals
from skill_evals import Settings
from skill_evals.model.runs import ExitStatus, Run

DEFAULT_RUN_COUNT = 200


class BaselineScenario(Struct, frozen=True):
    """The pass rate of each case and the settings, in the baseline and in the gated run."""

    title: str
    rates_before: Sequence[float]
    rates_after: Sequence[float]
    settings_before: dict[str, Any] | None = None
    settings_after: dict[str, Any] | None = None
    agent_count: int = 1


HALF_RATES = [0.5] * 20
MIXED_RATES = [0.5 + index / 98 for index in range(50)]
UNANIMOUS_SETTINGS = {"repeat": 3, "min_passes": 3}
SCENARIOS = (
    BaselineScenario("None: 3 cases at 50%", [0.5] * 3, [0.5] * 3),
    BaselineScenario("None: 20 cases at 50%", HALF_RATES, HALF_RATES),
    BaselineScenario("None: 100 cases at 50%", HALF_RATES * 5, HALF_RATES * 5),
    BaselineScenario("None: 50 cases from 50% to 100%", MIXED_RATES, MIXED_RATES),
    BaselineScenario("None: the same, `--repeat` 1 then 3", MIXED_RATES, MIXED_RATES, None, {"repeat": 3}),
    BaselineScenario("None: the same, `--repeat` 3 then 1", MIXED_RATES, MIXED_RATES, {"repeat": 3}, None),
    BaselineScenario(
        "None: 20 cases at 50%, `--repeat 3 --min-passes 3` in the gated run",
        HALF_RATES,
        HALF_RATES,
        None,
        UNANIMOUS_SETTINGS,
    ),
    BaselineScenario("None: 20 cases at 50%, 3 agents", HALF_RATES, HALF_RATES, agent_count=3),
    BaselineScenario("None: 20 cases at 50%, `--repeat 5` in the baseline", HALF_RATES, HALF_RATES, {"repeat": 5}),
    BaselineScenario("None: 20 cases at 20%, `--repeat 5` in the baseline", [0.2] * 20, [0.2] * 20, {"repeat": 5}),
    BaselineScenario("20 cases fall from 100% to 50%", [1] * 20, HALF_RATES),
    BaselineScenario("50 cases fall from 100% to 80%", [1] * 50, [0.8] * 50),
    BaselineScenario("50 cases fall from 80% to 60%", [0.8] * 50, [0.6] * 50),
    BaselineScenario("One of 20 cases falls from 100% to 0%", [1] * 20, [0] + [1] * 19),
    BaselineScenario(
        "One of 20 cases falls from 80% to 0%, `--repeat 5` in the baseline",
        [0.8] * 20,
        [0] + [0.8] * 19,
        {"repeat": 5},
    ),
)


def create_agent(rates: Sequence[float], rng: random.Random) -> Callable[[str], str]:
    """Return an agent that passes the case with index `i` with probability `rates[i]`."""

    def generate_reply(prompt: str) -> str:
        index = int(prompt.split()[-1])
        return json.dumps({"ok": rng.random() < rates[index]})

    return generate_reply


def run_suite(rates: Sequence[float], agent_count: int, rng: random.Random, **settings: Any) -> Run:
    """Run the suite on `agent_count` agents. Each has its own RNG, so thread order cannot change a result."""
    agents = {}
    for index in range(agent_count):
        agents[f"agent-{index}"] = create_agent(rates, random.Random(rng.random()))
    return skill_evals.run("cases.yaml", agents, settings=Settings(jobs=1, keep_runs=2, **settings))


def simulate_scenario(scenario: BaselineScenario, run_count: int) -> tuple[float, float]:
    """Return the share of `run_count` gated runs of `scenario` that exit 1, and their mean number of rerun trials."""
    indexes = range(len(scenario.rates_before))
    cases = [{"name": f"case-{index}", "prompt": f"Question {index}", "expected": {"ok": True}} for index in indexes]
    rng = random.Random(scenario.title)
    settings_before = scenario.settings_before or {}
    settings_after = scenario.settings_after or {}
    failed_count = rerun_count = 0
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("cases.yaml").write_text(json.dumps({"cases": cases}), encoding="utf-8")
        for _ in range(run_count):
            baseline_id = run_suite(scenario.rates_before, scenario.agent_count, rng, **settings_before).plan.id
            run = run_suite(scenario.rates_after, scenario.agent_count, rng, baseline=baseline_id, **settings_after)
            if run.exit_status is ExitStatus.FAILED:
                failed_count += 1
            for case in run.cases:
                rerun_count += sum(1 for trial in case.trials if trial.is_confirmation_rerun)
    return failed_count / run_count, rerun_count / run_count


def main() -> None:
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_RUN_COUNT
    print("| Change from the baseline | Exit 1 | Rerun calls, mean |\n| --- | --- | --- |")
    for scenario in SCENARIOS:
        failed_share, mean_reruns = simulate_scenario(scenario, run_count)
        print(f"| {scenario.title} | {failed_share:.1%} | {mean_reruns:.1f} |", flush=True)


if __name__ == "__main__":
    main()
