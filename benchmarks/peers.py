"""Time skill-eval and its peers alternately on the same cases, and print a Markdown table.

promptfoo sends one event even with its telemetry off, so run this without network access.
"""

import argparse
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

from drivers import PEER_DRIVERS, SkillEvalDriver, ToolDriver
from measurement import (
    BENCHMARKS_DIRECTORY,
    SKILL_EVAL_PROGRAM,
    Measurement,
    compute_median,
    describe_machine,
    measure_command,
    print_progress,
    print_table,
)
from msgspec import Struct
from workloads import generate_workload

type ProgramPaths = dict[type[ToolDriver], str]
type MeasurementsByTool = dict[type[ToolDriver], list[Measurement]]


class BenchmarkRow(Struct, frozen=True):
    """One row of the table: a workload and how the tools run it. `key` is its name in `--rows`."""

    key: str
    title: str
    case_count: int
    delay_seconds: float = 0
    jobs: int | None = None

    def prepare_commands(self, driver: ToolDriver) -> list[list[str]]:
        """Write any captured replies that `driver` needs, and return the commands to time."""
        if self.key == "regrade":
            return driver.prepare_regrading()
        if self.key == "files":
            return driver.prepare_grading()
        return driver.build_run_commands(self.jobs)


def select_rows(options: argparse.Namespace) -> list[BenchmarkRow]:
    """Return the rows that `options.rows` names."""
    sleep_title = f"{options.sleep_cases:,} cases, {options.delay:g} s agent"
    rows = [
        BenchmarkRow("default", f"{sleep_title}, default settings", options.sleep_cases, options.delay),
        BenchmarkRow(
            "parallel", f"{sleep_title}, {options.jobs} at once", options.sleep_cases, options.delay, options.jobs
        ),
        BenchmarkRow("instant", f"{options.instant_cases:,} cases, instant agent", options.instant_cases),
    ]
    for case_count in options.offline_cases:
        rows.append(BenchmarkRow("regrade", f"Grading {case_count:,} of its own captures", case_count))
    for case_count in options.offline_cases:
        rows.append(BenchmarkRow("files", f"Grading {case_count:,} bare reply files", case_count))
    rows.append(BenchmarkRow("one", "One case, start to exit", 1))
    return [row for row in rows if row.key in options.rows]


def find_programs(options: argparse.Namespace) -> ProgramPaths:
    """Return the program paths of skill-eval and of `options.peers`. Exit if one is missing."""
    search_path = os.pathsep.join([*map(os.path.abspath, options.path), *os.get_exec_path()])
    programs: ProgramPaths = {SkillEvalDriver: SKILL_EVAL_PROGRAM}
    for peer_name in options.peers:
        driver_type = PEER_DRIVERS[peer_name]
        program = shutil.which(driver_type.program_name, path=search_path)
        if program is None:
            sys.exit(f"{driver_type.program_name} was not found. Add --path, or remove {peer_name} from --peers")
        programs[driver_type] = program
    return programs


def select_programs(programs: ProgramPaths, row: BenchmarkRow, max_peer_cases: int) -> ProgramPaths:
    """Return those of `programs` that run `row`."""
    selected_programs = {}
    for driver_type, program in programs.items():
        if driver_type is SkillEvalDriver:
            is_selected = True
        elif driver_type.is_serial:
            is_selected = not row.delay_seconds
        else:
            is_selected = row.case_count <= max_peer_cases and row.key != "files"
        if is_selected:
            selected_programs[driver_type] = program
    return selected_programs


def measure_row(
    row: BenchmarkRow, programs: ProgramPaths, scratch_directory: Path, run_count: int, peer_budget_seconds: float
) -> MeasurementsByTool:
    """Measure `programs` on `row` alternately, `run_count` times. Skip a peer once it exceeds `peer_budget_seconds`."""
    workload = generate_workload(row.case_count, row.delay_seconds)
    drivers = []
    for driver_type, program in programs.items():
        directory = Path(tempfile.mkdtemp(dir=scratch_directory))
        drivers.append(driver_type(program, directory, workload))
    commands_by_driver = {driver: row.prepare_commands(driver) for driver in drivers}
    os.sync()  # Otherwise the first tool would compete with the write-back of all tools' case files.
    measurements_by_tool: MeasurementsByTool = {driver_type: [] for driver_type in programs}
    for _ in range(run_count):
        for driver in drivers:
            measurements = measurements_by_tool[type(driver)]
            elapsed_seconds = sum(measurement.duration_seconds for measurement in measurements)
            if isinstance(driver, SkillEvalDriver) or elapsed_seconds <= peer_budget_seconds:
                measurements.append(driver.measure_commands(commands_by_driver[driver]))
                print_progress(f"{row.title}: {driver.name}: {measurements[-1]}")
    return measurements_by_tool


def compare_with_lower_bound(row: BenchmarkRow, median: Measurement, scratch_directory: Path, run_count: int) -> str:
    """Return the ratio of skill-eval's `median` to the lowest possible time for `row`, or "" if that is unknown."""
    if row.jobs:
        label = "the ideal"
        bound_seconds = math.ceil(row.case_count / row.jobs) * row.delay_seconds
    elif row.key == "instant":
        label = "a bare loop's"
        agent_argv = generate_workload(0).build_agent_argv()
        loop_argv = [sys.executable, str(BENCHMARKS_DIRECTORY / "bare_loop.py"), str(row.case_count), *agent_argv]
        measurements = [measure_command(loop_argv, scratch_directory) for _ in range(run_count)]
        bound_seconds = compute_median(measurements).duration_seconds
    else:
        return ""
    return f"{median.duration_seconds / bound_seconds:.2f} x {label} {bound_seconds:.2f} s"


def compare_with_peers(median: Measurement, measurements_by_tool: MeasurementsByTool) -> list[str]:
    """Return the speed ratio and the memory ratio of skill-eval's `median` to the best peer in each."""
    peer_medians = []
    for driver_type, measurements in measurements_by_tool.items():
        if driver_type is not SkillEvalDriver:
            peer_medians.append(compute_median(measurements))
    if not peer_medians:
        return ["", ""]
    min_seconds = min(peer_median.duration_seconds for peer_median in peer_medians)
    min_megabytes = min(peer_median.peak_megabytes for peer_median in peer_medians)
    return [f"{min_seconds / median.duration_seconds:.2f} x", f"{median.peak_megabytes / min_megabytes:.2f} x"]


def format_measurements(measurements: list[Measurement] | None) -> str:
    """Return the table cell for `measurements`: their median and their count."""
    if measurements is None:
        return "not run"
    return f"{compute_median(measurements)} ({len(measurements)})"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    row_keys = ["default", "parallel", "instant", "regrade", "files", "one"]
    parser.add_argument("--rows", nargs="+", choices=row_keys, default=row_keys, help="the rows to measure")
    parser.add_argument("--peers", nargs="*", choices=PEER_DRIVERS, default=list(PEER_DRIVERS), help="the peers to run")
    parser.add_argument("--path", nargs="+", default=[], metavar="DIR", help="where to look for the peers, before PATH")
    parser.add_argument("--runs", type=int, default=3, help="runs of each tool in each row")
    parser.add_argument("--peer-budget", type=float, default=15, help="seconds per row after which a peer is not rerun")
    parser.add_argument(
        "--max-peer-cases", type=int, default=1000, help="maximum case count for inspect-ai and promptfoo"
    )
    parser.add_argument("--sleep-cases", type=int, default=200, help="cases for the sleeping agent")
    parser.add_argument("--delay", type=float, default=0.5, help="seconds that the sleeping agent takes")
    parser.add_argument("--jobs", type=int, default=16, help="calls at once in the parallel row")
    parser.add_argument("--instant-cases", type=int, default=1000, help="cases for the instant agent")
    parser.add_argument(
        "--offline-cases", type=int, nargs="+", default=[1000, 10_000], help="sizes for offline grading"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    programs = find_programs(options)
    machine_description = describe_machine()
    table_rows = []
    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        measure_row(BenchmarkRow("one", "Warm-up", 1), programs, scratch_directory, 1, options.peer_budget)
        for row in select_rows(options):
            row_programs = select_programs(programs, row, options.max_peer_cases)
            measurements_by_tool = measure_row(row, row_programs, scratch_directory, options.runs, options.peer_budget)
            median = compute_median(measurements_by_tool[SkillEvalDriver])
            cells = [format_measurements(measurements_by_tool.get(driver_type)) for driver_type in programs]
            cells += compare_with_peers(median, measurements_by_tool)
            cells.append(compare_with_lower_bound(row, median, scratch_directory, options.runs))
            table_rows.append([row.title, *cells])
    tool_names = [driver_type.name for driver_type in programs]
    ratio_headers = ["Speed against the fastest peer", "Memory against the smallest", "Time against the lower bound"]
    print_table(["Work", *tool_names, *ratio_headers], table_rows)
    print(
        "Median wall time, peak RSS of the largest process, and (the number of runs). Every run passed every case. "
        f"A peer is not run again once it has spent {options.peer_budget:g} s on a row. "
        "skill-eval-harness makes one call at a time, so it is left out of the sleeping rows. "
        f"inspect-ai and promptfoo are left out of rows of more than {options.max_peer_cases:,} cases, "
        f"and have one form of captured output, so one row for it.\n\n{machine_description}"
    )


if __name__ == "__main__":
    main()
