"""Time each way of using skill-eval at two sizes, to show how it grows, and print Markdown tables."""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from drivers import SkillEvalDriver
from measurement import (
    SKILL_EVAL_PROGRAM,
    Measurement,
    compute_median,
    describe_machine,
    exit_unless,
    measure_command,
    print_progress,
    print_table,
)
from workloads import HEADINGS, SKILL_FILE, generate_workload

from skill_evals.store.store import RunStore

type StepMeasurements = Iterator[tuple[str, Measurement]]
_LIBRARY_SCRIPT = "import sys, skill_evals; skill_evals.run('evals', lambda prompt: sys.argv[1])"


def measure_run(driver: SkillEvalDriver) -> StepMeasurements:
    """Yield the measurement of `skill-eval run` on the workload of `driver`."""
    yield "`run`", driver.measure_commands(driver.build_run_commands(None))


def measure_all_commands(driver: SkillEvalDriver) -> StepMeasurements:
    """Yield a measurement of each command, the library and the pytest plugin on the workload of `driver`."""
    case_count = len(driver.workload.cases)
    agent = shlex.join(driver.workload.build_agent_argv())
    yield "`list`", driver.run_command(["list", "evals"])
    yield "`check`", driver.run_command(["check", "evals"])
    yield from measure_run(driver)
    _truncate_last_journal(driver)
    yield "`--resume` from half-way", driver.run_command([*driver.build_run_commands(None)[0], "--resume"])
    exit_unless(
        0 < _count_agent_calls(driver) < case_count and driver.count_passed_cases("") == case_count,
        "--resume did not finish the run",
    )

    library_argv = [sys.executable, "-c", _LIBRARY_SCRIPT, driver.workload.capture_reply()]
    library_measurement = measure_command(library_argv, driver.directory, driver.environment)
    exit_unless(
        _count_agent_calls(driver) == driver.count_passed_cases("") == case_count, "the library did not pass every case"
    )
    yield "`skill_evals.run`, function agent", library_measurement
    yield "`compare`", driver.run_command(["compare"])
    yield "`report --html`", driver.run_command(["report", "-q", "--html", "report.html"])
    yield (
        "`bench --repeat 1`",
        driver.run_command(["bench", "evals", "-q", "--cli", agent, "--no-gate", "--repeat", "1"]),
    )
    exit_unless(_count_agent_calls(driver) == 2 * case_count, "bench did not run both variants")

    pytest_argv = [sys.executable, "-m", "pytest", "-q", "--skill-eval", "evals", "--skill-eval-cli", agent]
    plugin_measurement = measure_command(pytest_argv, driver.directory, driver.environment)
    exit_unless(
        f"{case_count} passed" in plugin_measurement.output,
        f"pytest did not pass every case:\n{plugin_measurement.output[-2000:]}",
    )
    yield "pytest plugin", plugin_measurement


def print_growth(
    measure_steps: Callable[[SkillEvalDriver], StepMeasurements], case_counts: list[int], run_count: int
) -> None:
    """Print the median of `run_count` runs of each step at both `case_counts`, and the ratios between them."""
    measurements_by_step: dict[str, dict[int, list[Measurement]]] = {}
    for case_count in case_counts:
        with tempfile.TemporaryDirectory() as directory:
            driver = SkillEvalDriver(SKILL_EVAL_PROGRAM, Path(directory), generate_workload(case_count))
            for _ in range(run_count):
                for step_name, measurement in measure_steps(driver):
                    print_progress(f"{case_count:,} cases: {step_name}: {measurement}")
                    measurements_by_count = measurements_by_step.setdefault(step_name, {})
                    measurements_by_count.setdefault(case_count, []).append(measurement)
    rows = []
    for step_name, measurements_by_count in measurements_by_step.items():
        small, large = (compute_median(measurements_by_count[case_count]) for case_count in case_counts)
        time_ratio = large.duration_seconds / small.duration_seconds
        memory_ratio = large.peak_megabytes / small.peak_megabytes
        rows.append([step_name, str(small), str(large), f"{time_ratio:.1f} x", f"{memory_ratio:.1f} x"])
    size_headers = [f"{case_count:,} cases" for case_count in case_counts]
    print_table(["Work", *size_headers, "Growth in time", "Growth in memory"], rows)


def print_cache_rerun(case_count: int) -> None:
    """Print the agent calls that `--cache` makes for `case_count` cases, before and after an edit to the skill."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        driver = SkillEvalDriver(SKILL_EVAL_PROGRAM, Path(directory), generate_workload(case_count))
        arguments = [*driver.build_run_commands(None)[0], "--cache"]
        skill_path = driver.directory / SKILL_FILE
        original_text = skill_path.read_text()
        edited_text = original_text.replace(HEADINGS[0], f"{HEADINGS[0]}\n\nBe brief.")
        affected_cases = [case for case in driver.workload.cases if case.section_index == 0]
        stages = [
            ("First run", original_text, case_count),
            ("Nothing edited", original_text, 0),
            ("One section edited", edited_text, len(affected_cases)),
        ]
        for stage_name, skill_text, expected_count in stages:
            skill_path.write_text(skill_text)
            measurement = driver.run_command(arguments)
            call_count = _count_agent_calls(driver)
            exit_unless(
                call_count == expected_count,
                f"--cache, {stage_name}: expected {expected_count} calls, got {call_count}",
            )
            rows.append([stage_name, f"{expected_count:,}", f"{call_count:,}", str(measurement)])
    print_table([f"`--cache`, {case_count:,} cases", "Cases with a new prompt", "Calls made", "Time and memory"], rows)


def _count_agent_calls(driver: SkillEvalDriver) -> int:
    return RunStore(driver.output_directory).load_run().spend.agent_calls


def _truncate_last_journal(driver: SkillEvalDriver) -> None:
    """Truncate the last run's journal to half its size, as if the runner had been killed."""
    journal_path = RunStore(driver.output_directory).list_journal_paths()[-1]
    journal_path.write_bytes(journal_path.read_bytes()[: journal_path.stat().st_size // 2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parts = ["commands", "cache", "large"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="the tables to measure")
    parser.add_argument(
        "--sizes", type=int, nargs=2, default=[1000, 10_000], help="cases for every command; the first for --cache"
    )
    parser.add_argument("--large-sizes", type=int, nargs=2, default=[10_000, 100_000], help="cases for the large run")
    parser.add_argument("--runs", type=int, default=1, help="runs to take the median of")
    options = parser.parse_args()
    print(f"{describe_machine()} Wall time and peak RSS, median of {options.runs}.\n")
    if "commands" in options.parts:
        print_growth(measure_all_commands, options.sizes, options.runs)
    if "cache" in options.parts:
        print_cache_rerun(options.sizes[0])
    if "large" in options.parts:
        print_growth(measure_run, options.large_sizes, options.runs)


if __name__ == "__main__":
    main()
