"""Time what each feature adds to a plain run, and print a Markdown table. It needs git and the sandbox."""

import argparse
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measurement import SKILL_EVAL_PROGRAM, describe_machine, exit_unless, measure_command, print_progress, print_table
from workloads import EXPECTED_FIELDS, HEADINGS, SKILL_FILE, generate_workload, write_case_directories, write_file

type TableRows = Iterator[tuple[str, str]]

_SCENARIO = {
    "git": {"commits": [{"message": "Break it", "files": {"calc.py": "wrong\n"}}]},
    "commands": {"gh": [{"stdout": "ok\n"}]},
}


def measure_duration(directory: Path, *arguments: str, run_count: int = 3) -> float:
    """Return the median duration, in seconds, of `run_count` runs of skill-eval with `arguments` in `directory`."""
    argv = [SKILL_EVAL_PROGRAM, *arguments]
    return statistics.median(measure_command(argv, directory).duration_seconds for _ in range(run_count))


def write_cases(directory: Path, case_count: int, **suite_keys: object) -> None:
    """Write a cases.yaml with `case_count` cases and `suite_keys` to `directory`."""
    cases = [{"name": f"case-{index}", "prompt": f"Report {index}."} for index in range(case_count)]
    suite = {"expected": EXPECTED_FIELDS, "files": {"calc.py": "right\n"}, **suite_keys, "cases": cases}
    write_file(directory / "cases.yaml", suite)


def measure_scenario(directory: Path) -> TableRows:
    """Yield the overhead of a sandboxed scenario per trial, and of a fake command per call."""
    trial_count = 50
    calls_per_trial = 10
    agent = shlex.join(generate_workload(0).build_agent_argv())
    serial_options = ("-q", "-j", "1")
    write_cases(directory, trial_count)
    plain_seconds = measure_duration(directory, *serial_options, "--cli", agent)

    write_cases(directory, trial_count, **_SCENARIO)
    scenario_seconds = measure_duration(directory, *serial_options, "--cli", agent, "--allow-exec")
    trial_milliseconds = (scenario_seconds - plain_seconds) / trial_count * 1000
    label = "A repository, a fake, the sandbox, the tracer and the closed network"
    yield label, f"{trial_milliseconds:.0f} ms more for each trial"

    calling_agent = shlex.join(["sh", "-c", "gh pr view > /dev/null; " * calls_per_trial + agent])
    calling_seconds = measure_duration(directory, *serial_options, "--cli", calling_agent, "--allow-exec")
    call_milliseconds = (calling_seconds - scenario_seconds) / trial_count / calls_per_trial * 1000
    yield "A call of a fake command", f"{call_milliseconds:.0f} ms"


def measure_agent_matrix(directory: Path) -> TableRows:
    """Yield the duration of a run with three agents, relative to a run with one."""
    workload = generate_workload(40, 0.5)
    write_case_directories(directory, workload)
    agent = shlex.join(workload.build_agent_argv())
    agent_options = [f"--cli={name}={agent}" for name in "abc"]
    ratio = measure_duration(directory, "-q", *agent_options) / measure_duration(directory, "-q", agent_options[0])
    yield "Three agents of 0.5 s, 40 cases", f"{ratio:.2f} x the time of one"


def measure_run_listing(directory: Path) -> TableRows:
    """Yield the duration of `runs` on a store of 100 runs."""
    workload = generate_workload(1000)
    write_case_directories(directory, workload)
    for case in workload.cases:
        write_file(directory / "captured" / f"{case.name}.txt", EXPECTED_FIELDS | {"ticket": "SEC-1234"})
    measure_duration(directory, "grade", "-q", "--outputs", "captured", run_count=100)  # Fills the store.
    listing_seconds = measure_duration(directory, "runs", run_count=15)
    ratio = listing_seconds / measure_duration(directory, "--version", run_count=15)
    yield "`runs`, 100 runs of 1,000 cases", f"{listing_seconds * 1000:.0f} ms, {ratio:.1f} x `--version`"


def measure_large_case_file(directory: Path) -> TableRows:
    """Yield the duration of `list` on a single cases.yaml of two sizes."""
    durations = []
    for case_count in (1000, 10_000):
        entries = []
        for index in range(case_count):
            entries.append(f"  - name: c{index}\n    prompt: Report {index}.\n    expected: {{verdict: valid}}\n")
        write_file(directory / "cases.yaml", "cases:\n" + "".join(entries))
        durations.append(measure_duration(directory, "list", "-q"))
    yield "`list`, a `cases.yaml` of 1,000 and of 10,000 cases", f"{durations[0]:.2f} s and {durations[1]:.2f} s"


def measure_watch_latency(directory: Path) -> TableRows:
    """Yield the time from an edit of the skill to the first agent call under `--watch`."""
    workload = generate_workload(1000)
    write_case_directories(directory, workload)
    skill_path = directory / SKILL_FILE
    call_marker_path = directory.parent / "called"
    script = f"touch {shlex.quote(str(call_marker_path))}; {shlex.join(workload.build_agent_argv())}"
    argv = [SKILL_EVAL_PROGRAM, "-q", "--cli", shlex.join(["sh", "-c", script]), "--watch"]
    latencies = []
    with subprocess.Popen(argv, cwd=directory, stdout=subprocess.PIPE) as watcher:
        for edit_index in range(3):
            is_watching = any(line.startswith(b"Watching") for line in watcher.stdout)
            exit_unless(is_watching, "skill-eval --watch exited early")
            time.sleep(1)
            call_marker_path.unlink()
            edit_time = time.monotonic()
            skill_path.write_text(skill_path.read_text().replace(HEADINGS[0], f"{HEADINGS[0]}\n\nEdit {edit_index}."))
            while not call_marker_path.exists():
                time.sleep(0.002)
            latencies.append(time.monotonic() - edit_time)
        watcher.terminate()
        watcher.communicate()
    yield "`--watch`, 1,000 cases, one section edited", f"{statistics.median(latencies):.2f} s to the first call"


BENCHMARKS: frozendict[str, Callable[[Path], TableRows]] = frozendict(
    acting=measure_scenario,
    matrix=measure_agent_matrix,
    history=measure_run_listing,
    one_file=measure_large_case_file,
    watching=measure_watch_latency,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS), help="the features to time")
    options = parser.parse_args()
    machine_description = describe_machine()
    os.environ.pop("SKILL_EVAL_STORE", None)
    rows = []
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch_directory:
            project_directory = Path(scratch_directory, "project")
            project_directory.mkdir()
            for row in BENCHMARKS[name](project_directory):
                print_progress(": ".join(row))
                rows.append(row)
    print_table(["Work", "Takes"], rows)
    print(machine_description)


if __name__ == "__main__":
    main()
