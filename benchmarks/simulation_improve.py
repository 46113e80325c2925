"""Simulate the results that `improve --rounds 3` reports, end to end, on agents that answer at random.

python benchmarks/simulation_improve.py [RUNS]
"""

import json
import random
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import skill_evals
from skill_evals import Settings
from skill_evals.improvement.rounds import ImprovementResult, run_improvement_rounds
from skill_evals.improvement.session import ImprovementSession

CASE_COUNTS = (20, 50)
ROUND_COUNT = 3
DEFAULT_RUN_COUNT = 100
ANSWER_KEYS = "abc"
SKILL_TEXT = "---\nname: triage\ndescription: Sorts tickets.\n---\n# Rules\nBe careful.\n"
SETTINGS = Settings(jobs=1, keep_runs=1)
ADDITIONS_BY_SCENARIO = {
    "Three edits that change nothing": ["Truly.", "Indeed.", "Always."],
    "One of them lifts 0.5 to 0.85": ["Truly.", "THE-RULE", "Always."],
}


def simulate_improvement(additions: list[str], rng: random.Random) -> ImprovementResult:
    """Run the improvement rounds once, with an editor that proposes one of `additions` in each round."""
    remaining_additions = iter(additions)

    def generate_reply(prompt: str) -> str:
        pass_rate = 0.85 if "THE-RULE" in prompt else 0.5
        return json.dumps({key: int(rng.random() < pass_rate) for key in ANSWER_KEYS})

    def propose_edit(prompt: str) -> str:
        item_number = int(re.findall(r'"item": (\d+)', prompt)[0])
        edit = {
            "file": "triage/SKILL.md",
            "current": "Be careful.",
            "replacement": f"Be careful. {next(remaining_additions)}",
        }
        return json.dumps({"edits": [{"item": item_number, **edit}]})

    Path("triage/SKILL.md").write_text(SKILL_TEXT)
    run = skill_evals.run("triage", generate_reply, settings=SETTINGS)
    session = ImprovementSession(run, propose_edit, generate_reply, None, SETTINGS)
    return run_improvement_rounds(session, ROUND_COUNT)


def simulate_scenario(additions: list[str], case_count: int, run_count: int) -> list[ImprovementResult]:
    """Return the results of `run_count` seeded runs with `additions` on a suite of `case_count` cases."""
    rng = random.Random(f"{additions} {case_count}")
    expected = dict.fromkeys(ANSWER_KEYS, 1)
    cases = [{"name": f"c{index}", "prompt": f"Ticket {index}", "expected": expected} for index in range(case_count)]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("triage/evals").mkdir(parents=True)
        Path("triage/evals/cases.yaml").write_text(json.dumps({"skill": "..", "cases": cases}))
        return [simulate_improvement(additions, rng) for _ in range(run_count)]


def format_metrics(results: list[ImprovementResult]) -> list[str]:
    """Return the value of each table column for `results`."""
    final_comparisons = []
    best_deltas = []
    for result in results:
        if result.final_attempt:
            final_comparisons.append(result.final_attempt.findings.bench)
        best_deltas.append(max(round_result.attempt.findings.bench.delta for round_result in result.rounds))
    verdicts = [comparison.verdict for comparison in final_comparisons]
    final_deltas = [comparison.delta for comparison in final_comparisons]
    return [
        f"{100 * verdicts.count('helps') / len(results):.0f}",
        f"{100 * len(final_comparisons) / len(results):.0f}",
        f"{sum(final_deltas) / max(1, len(final_deltas)):+.2f}",
        f"{sum(best_deltas) / len(results):+.2f}",
    ]


def main() -> None:
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_RUN_COUNT
    print(f"{run_count} runs each, for {' / '.join(map(str, CASE_COUNTS))} cases of {len(ANSWER_KEYS)} checks.\n")
    print("| The editor | helps, % | An edit won, % | Its final delta | The best round's delta |")
    print("| --- " * 5 + "|")
    for title, additions in ADDITIONS_BY_SCENARIO.items():
        metrics_by_size = []
        for case_count in CASE_COUNTS:
            results = simulate_scenario(additions, case_count, run_count)
            metrics_by_size.append(format_metrics(results))
        cells = [" / ".join(values) for values in zip(*metrics_by_size, strict=True)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
