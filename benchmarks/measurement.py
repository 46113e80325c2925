"""Measure the time and memory of commands, and print the results."""

import compileall
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import override

import psutil
from msgspec import Struct

import skill_evals

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
SKILL_EVAL_PROGRAM = str(Path(sys.executable).with_name("skill-eval"))

# pip compiles an installed package, such as a peer, but not a checkout.
compileall.compile_dir(Path(skill_evals.__file__).parent, quiet=1)


class Measurement(Struct, frozen=True):
    """The wall time and output of a command. `peak_megabytes` is the peak RSS of its largest single process."""

    duration_seconds: float
    peak_megabytes: float
    output: str = ""

    @override
    def __str__(self) -> str:
        return f"{self.duration_seconds:.2f} s, {self.peak_megabytes:.0f} MB"


def measure_command(argv: Sequence[str], directory: Path, environment: Mapping[str, str] | None = None) -> Measurement:
    """Run `argv` in `directory`, with `environment` added to the current one. Exit if the command fails."""
    with tempfile.NamedTemporaryFile("r") as result_file, tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, "-IS", str(BENCHMARKS_DIRECTORY / "stopwatch.py"), result_file.name, *argv]
        merged_environment = {**os.environ, **(environment or {})}
        subprocess.run(command, cwd=directory, env=merged_environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(0)
        output = log.read()
        result_fields = result_file.read().split()
    exit_unless(result_fields[2:] == ["0"], f"{' '.join(argv)} failed:\n{output[-2000:]}")
    duration_seconds, peak_bytes, _ = result_fields
    return Measurement(float(duration_seconds), int(peak_bytes) / 1e6, output)


def compute_median(measurements: Sequence[Measurement]) -> Measurement:
    """Return the median duration and the median peak memory of `measurements`."""
    return Measurement(
        statistics.median(measurement.duration_seconds for measurement in measurements),
        statistics.median(measurement.peak_megabytes for measurement in measurements),
    )


def exit_unless(condition: object, message: str) -> None:
    """Exit with `message` if `condition` is false."""
    if not condition:
        sys.exit(message)


def print_progress(message: str) -> None:
    """Print `message` to stderr, so that stdout contains only results."""
    print(message, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `header` and `rows` as a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def describe_machine() -> str:
    """Return a sentence with the hardware, the Python version and the current load average."""
    memory_gigabytes = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores of {_get_cpu_model()}, {memory_gigabytes:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}; load average {os.getloadavg()[0]:.1f} at the start."
    )


def _get_cpu_model() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    if cpuinfo_path.exists():
        for line in cpuinfo_path.read_text().splitlines():
            if "model name" in line:
                return line.partition(":")[2].strip()
    return platform.machine()
