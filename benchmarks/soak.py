"""Run many trials against a faulty agent, kill the runner, resume, and check for leaks and errors. Linux only."""

import argparse
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from measurement import (
    BENCHMARKS_DIRECTORY,
    SKILL_EVAL_PROGRAM,
    describe_machine,
    exit_unless,
    print_progress,
    print_table,
)
from workloads import write_file

# The weight of each behaviour in faulty_agent.sh, and its expected status.
BEHAVIOURS = {
    "correct": (800, "PASS"),
    "fork": (20, "PASS"),
    "setsid": (20, "PASS"),
    "read-only-files": (20, "PASS"),
    "rate-limited-once": (10, "PASS"),
    "acts": (20, "PASS"),
    "acts-wrongly": (10, "FAIL"),
    "acts-and-hangs": (2, "ERROR"),
    "wrong": (40, "FAIL"),
    "prose": (20, "FAIL"),
    "crash": (20, "ERROR"),
    "killed": (15, "ERROR"),
    "silent": (15, "ERROR"),
    "hang": (7, "ERROR"),
    "hang-ignoring-term": (5, "ERROR"),
    "rate-limited-twice": (5, "PASS"),  # It exhausts the one retry, so only a resumed run gets its answer.
    "flood": (3, "ERROR"),
}
_SCENARIO = {"git": True, "commands": {"gh": [{"stdout": "ok"}]}}
_ACTION_CHECKS = {
    "opens": {"type": "ran", "command": "gh pr create", "min": 1, "max": 1},
    "never_pushes": {"type": "ran", "command": "git push", "negate": True},
    "one_file": {"type": "files_changed", "only": ["fix.txt"], "includes": ["fix.txt"]},
    "fixed": {"type": "command", "run": "grep -q fixed fix.txt"},
}
_STORE_DELAY_SECONDS = 2.0
_CLEANUP_TIMEOUT_SECONDS = 10.0


type Violations = dict[str, list[str]]
"""The violations of each invariant, by its label in the report."""


class SoakTest:
    """A suite in `directory` in which each case has a random behaviour, and the invariants that a run must keep."""

    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory = directory
        self.options = options
        self.descriptor_counts: list[int] = []
        weights = [weight for weight, _ in BEHAVIOURS.values()]
        behaviours = random.Random(options.seed).choices(list(BEHAVIOURS), weights, k=options.trials)
        self.behaviours_by_case = {f"case-{index:06}": behaviour for index, behaviour in enumerate(behaviours)}
        for name, behaviour in self.behaviours_by_case.items():
            case_directory = directory / "evals" / name
            write_file(case_directory / "prompt.md", f"{behaviour} {name}\n")
            write_file(case_directory / "expected.json", {"case": name, "verdict": "valid"})
            if behaviour.startswith("acts"):
                write_file(case_directory / "scenario.yaml", _SCENARIO)
                write_file(case_directory / "assertions.json", _ACTION_CHECKS)
        (directory / "temporary").mkdir()
        (directory / "leak-marker").symlink_to(shutil.which("sleep") or "sleep")

    def run(self) -> Violations:
        """Start a run, kill it, resume it, and return the violations."""
        runner = self._start_runner()
        kill_threshold = self.options.kill_at * len(self.behaviours_by_case)
        self._monitor_runner(runner, lambda: len(self._read_call_log("started")) >= kill_threshold)
        stored_cases = set(self._read_call_log("finished"))
        time.sleep(_STORE_DELAY_SECONDS)  # A reply that finishes at the moment of the kill cannot have been stored.
        exit_unless(runner.poll() is None, "the run ended before it could be killed")
        runner.kill()
        runner.wait()
        violations = self._find_leaks("after the kill")
        call_count = len(self._read_call_log("started"))
        finished_cases = set(self._read_call_log("finished"))
        print_progress(f"Killed after {call_count:,} calls")

        self._monitor_runner(self._start_runner("--resume"))
        resumed_cases = set(self._read_call_log("started")[call_count:])
        repeated_cases = sorted(finished_cases & resumed_cases)
        print_progress(f"{len(repeated_cases)} replies that finished as the runner was killed were requested again")
        # No stored reply may be requested again, and at most one reply per job can have been in flight.
        repeated_stored_cases = sorted(stored_cases & resumed_cases)
        violations["Finished replies requested again"] = repeated_stored_cases or repeated_cases[self.options.jobs :]
        violations |= self._find_leaks("at the end")
        violations |= self._check_statuses()
        violations |= self._check_descriptor_counts()
        return violations

    def _start_runner(self, *extra_options: str) -> psutil.Popen:
        agent = shlex.join([str(BENCHMARKS_DIRECTORY / "faulty_agent.sh"), str(self.directory)])
        argv = [SKILL_EVAL_PROGRAM, "evals", "--cli", agent, "--json"]
        argv += ["-j", str(self.options.jobs), "--timeout", str(self.options.timeout), "--retries", "1"]
        argv += ["--allow-exec", "--no-sandbox"]  # In the sandbox the agent could not write its call logs.
        argv += extra_options
        environment = os.environ | {
            "TMPDIR": str(self.directory / "temporary"),
            "SKILL_EVAL_STORE": str(self.directory / "store"),
        }
        with (self.directory / "report.json").open("w") as report_file:
            return psutil.Popen(argv, cwd=self.directory, env=environment, stdin=subprocess.DEVNULL, stdout=report_file)

    def _monitor_runner(self, runner: psutil.Popen, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Sample the file descriptor count of `runner` until it exits or `should_stop` returns True."""
        while runner.poll() is None and not should_stop():
            with suppress(psutil.Error):
                self.descriptor_counts.append(runner.num_fds())
            time.sleep(0.1)

    def _read_call_log(self, filename: str) -> list[str]:
        """Return the case names that the agent has appended to `filename`, "started" or "finished"."""
        path = self.directory / filename
        return path.read_text().split() if path.exists() else []

    def _list_processes(self) -> list[psutil.Process]:
        """Return the processes that this test started: only their command lines contain its unique directory."""
        processes = []
        for process in psutil.process_iter(["cmdline"], ad_value=[]):
            command_line = " ".join(process.info["cmdline"] or [])
            if str(self.directory) in command_line:
                processes.append(process)
        return processes

    def _find_leaks(self, phase: str) -> Violations:
        """Return the processes and temporary files that remain after the cleanup timeout, and kill the processes."""
        deadline = time.monotonic() + _CLEANUP_TIMEOUT_SECONDS
        while True:
            processes = self._list_processes()
            filenames = os.listdir(self.directory / "temporary")
            if not (processes or filenames) or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        commands = [shlex.join(process.info["cmdline"]) for process in processes]
        return {f"Processes left {phase}": commands, f"Temporary files left {phase}": filenames}

    def _check_statuses(self) -> Violations:
        """Return the cases that are missing from the report, are duplicated, or have an unexpected status."""
        cases = json.loads((self.directory / "report.json").read_text())["cases"]
        names = [case["id"].rpartition("/")[2] for case in cases]
        name_counts = Counter(names)
        finished_cases = set(self._read_call_log("finished"))
        violations = {
            "Cases missing or duplicated": [name for name in self.behaviours_by_case if name_counts[name] != 1],
            "False PASS": [],
            "Other wrong status": [],
        }
        for name, case in zip(names, cases, strict=True):
            behaviour = self.behaviours_by_case[name]
            _, expected_status = BEHAVIOURS[behaviour]
            if behaviour == "rate-limited-twice" and name not in finished_cases:
                expected_status = "ERROR"
            if case["status"] != expected_status:
                label = "False PASS" if case["status"] == "PASS" else "Other wrong status"
                violations[label].append(f"{name} ({behaviour}): {case['status']} {case['message']!r}")
        status_counts = Counter(case["status"] for case in cases)
        print_progress(f"Statuses: {dict(status_counts)}")
        return violations

    def _check_descriptor_counts(self) -> Violations:
        """Return a violation if the runner's peak or final file descriptor count indicates a leak.

        A call holds three files, and a pipe while it starts. Few descriptors remain once all calls have finished.
        """
        peak_count = max(self.descriptor_counts)
        final_count = statistics.median(self.descriptor_counts[-5:])
        summary = f"File descriptors: {peak_count} at most, {final_count:g} at the end"
        print_progress(summary)
        has_leak = peak_count > 5 * self.options.jobs + 32 or final_count > 32
        return {"File descriptor growth": [summary] if has_leak else []}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000, help="cases, each run once")
    parser.add_argument("--jobs", type=int, default=64, help="calls at once")
    parser.add_argument("--timeout", type=float, default=10, help="seconds allowed for each call")
    parser.add_argument("--kill-at", type=float, default=0.4, help="the share of calls after which to kill the runner")
    parser.add_argument("--seed", type=int, default=0, help="determines the agent's behaviour in each case")
    options = parser.parse_args()
    machine_description = describe_machine()
    start_time = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        violations = SoakTest(Path(directory), options).run()
    rows = [[label, str(len(examples)), "; ".join(examples[:3])] for label, examples in violations.items()]
    print_table(["Violation", "Count", "Examples"], rows)
    duration_seconds = time.monotonic() - start_time
    print(f"{options.trials:,} trials at -j {options.jobs}, seed {options.seed}, in {duration_seconds:.0f} s.", end=" ")
    print(machine_description)
    sys.exit(1 if any(violations.values()) else 0)


if __name__ == "__main__":
    main()
