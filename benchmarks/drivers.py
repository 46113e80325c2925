"""Drivers that write a workload for each tool, run the tool, and count the cases that passed."""

import json
import re
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import override

import workloads
from measurement import Measurement, exit_unless, measure_command
from workloads import Workload, write_file

from skill_evals.store.store import RunStore

_CHECKS_PER_CASE = 4


class ToolDriver(ABC):
    """A tool under measurement. A timed run writes only to `output_directory`, which is emptied before each run."""

    name: str
    program_name: str
    is_serial = False

    def __init__(self, program: str, directory: Path, workload: Workload) -> None:
        self.program = program
        self.directory = directory
        self.workload = workload
        self.output_directory = directory / "out"
        self.environment: dict[str, str] = {}
        self.write_workload()

    @abstractmethod
    def write_workload(self) -> None:
        """Write the workload to `directory` in the tool's format."""

    @abstractmethod
    def build_run_commands(self, jobs: int | None) -> list[list[str]]:
        """Return the arguments of each command needed to call the agent, `jobs` at once, and grade the replies."""

    @abstractmethod
    def prepare_grading(self) -> list[list[str]]:
        """Write captured replies, and return the arguments of each command that grades them."""

    def prepare_regrading(self) -> list[list[str]]:
        """Prepare grading as `prepare_grading` does, but in the tool's own capture format if that differs."""
        return self.prepare_grading()

    @abstractmethod
    def count_passed_cases(self, output: str) -> int:
        """Return the number of cases that passed in the last run, which printed `output`."""

    def measure_commands(self, commands: list[list[str]]) -> Measurement:
        """Run `commands` in order, and return their total duration and peak memory. Exit unless all cases pass."""
        shutil.rmtree(self.output_directory, ignore_errors=True)
        self.output_directory.mkdir()
        measurements = [self.run_command(arguments) for arguments in commands]
        output = measurements[-1].output
        passed_count = self.count_passed_cases(output)
        case_count = len(self.workload.cases)
        exit_unless(
            passed_count == case_count, f"{self.name} passed {passed_count} of {case_count} cases:\n{output[-2000:]}"
        )
        return Measurement(
            sum(measurement.duration_seconds for measurement in measurements),
            max(measurement.peak_megabytes for measurement in measurements),
        )

    def run_command(self, arguments: list[str]) -> Measurement:
        """Run the tool with `arguments`, and return the measurement."""
        return measure_command([self.program, *arguments], self.directory, self.environment)


class SkillEvalDriver(ToolDriver):
    name = program_name = "skill-eval"

    @override
    def write_workload(self) -> None:
        workloads.write_case_directories(self.directory, self.workload)
        self.environment = {"SKILL_EVAL_STORE": str(self.output_directory)}

    @override
    def build_run_commands(self, jobs: int | None) -> list[list[str]]:
        return [
            ["run", "evals", "-q", "--cli", shlex.join(self.workload.build_agent_argv()), *_build_option("-j", jobs)]
        ]

    @override
    def prepare_grading(self) -> list[list[str]]:
        reply = self.workload.capture_reply()
        for case in self.workload.cases:
            write_file(self.directory / "captured" / f"{case.name}.txt", reply)
        return [["grade", "evals", "-q", "--outputs", "captured"]]

    @override
    def prepare_regrading(self) -> list[list[str]]:
        self.run_command([*self.build_run_commands(None)[0], "--save-outputs", "captured"])
        return [["grade", "evals", "-q", "--outputs", "captured"]]

    @override
    def count_passed_cases(self, output: str) -> int:
        cases = RunStore(self.output_directory).load_run().cases
        return sum(1 for case in cases if case.status == "PASS" and len(case.checks) == _CHECKS_PER_CASE)


class HarnessDriver(ToolDriver):
    name, program_name = "skill-eval-harness", "skill-benchmark"
    is_serial = True
    _MANIFEST_PATH = "evals/shared-benchmark.json"

    @override
    def write_workload(self) -> None:
        workloads.write_harness_files(self.directory, self.workload)

    @override
    def build_run_commands(self, jobs: int | None) -> list[list[str]]:
        agent = shlex.join(self.workload.build_agent_argv("wrapped"))
        return [
            ["prepare", self._MANIFEST_PATH, "--out", "out/tasks.jsonl"],
            ["run-subagent", "--tasks", "out/tasks.jsonl", "--runs", "out/runs", "--agent-cmd", agent],
            self._build_grade_arguments("out/runs"),
        ]

    @override
    def prepare_grading(self) -> list[list[str]]:
        reply = self.workload.capture_reply()
        for case in self.workload.cases:
            write_file(self.directory / "captured" / case.name / "with_skill/output.md", reply)
        return [self._build_grade_arguments("captured")]

    @override
    def prepare_regrading(self) -> list[list[str]]:
        self.measure_commands(self.build_run_commands(None))
        (self.output_directory / "runs").rename(self.directory / "captured")
        return [self._build_grade_arguments("captured")]

    @override
    def count_passed_cases(self, output: str) -> int:
        results = json.loads((self.output_directory / "grades.json").read_text())["results"]
        passed_count = 0
        for result in results:
            outcomes = [assertion["passed"] for assertion in result["assertions"]]
            if outcomes == [True] * _CHECKS_PER_CASE:
                passed_count += 1
        return passed_count

    def _build_grade_arguments(self, runs_directory: str) -> list[str]:
        return ["grade", self._MANIFEST_PATH, "--runs", runs_directory, "--out", "out/grades.json"]


class InspectDriver(ToolDriver):
    name, program_name = "inspect-ai", "inspect"
    _EVAL_ARGUMENTS = ("eval", "inspect_task.py", "--model", "none", "--display", "none", "--no-log-realtime")

    @override
    def write_workload(self) -> None:
        workloads.write_inspect_files(self.directory, self.workload)

    @override
    def build_run_commands(self, jobs: int | None) -> list[list[str]]:
        concurrency_options = [*_build_option("--max-samples", jobs), *_build_option("--max-subprocesses", jobs)]
        return [[*self._EVAL_ARGUMENTS, "--log-dir", "out", *concurrency_options]]

    @override
    def prepare_grading(self) -> list[list[str]]:
        # inspect-ai grades only its own log format.
        self.run_command([*self._EVAL_ARGUMENTS, "--no-score", "--log-dir", "captured"])
        log_path = str(next(self.directory.glob("captured/*.eval")))
        scorer_options = ["--scorer", "inspect_task.py@score_reply", "--action", "overwrite"]
        return [["score", log_path, *scorer_options, "--display", "none", "--output-file", "out/scored.eval"]]

    @override
    def count_passed_cases(self, output: str) -> int:
        log_path = str(next(self.output_directory.glob("*.eval")))
        dump_command = [self.program, "log", "dump", "--header-only", log_path]
        score = json.loads(subprocess.check_output(dump_command))["results"]["scores"][0]
        return round(float(score["metrics"]["accuracy"]["value"] * score["scored_samples"]))


class PromptfooDriver(ToolDriver):
    name = program_name = "promptfoo"
    _EVAL_ARGUMENTS = ("eval", "--no-cache", "--no-table", "--no-progress-bar", "--no-share")

    @override
    def write_workload(self) -> None:
        workloads.write_promptfoo_files(self.directory, self.workload)
        # The database persists between runs, so that only the warm-up includes the time to create it.
        self.environment = {"PROMPTFOO_CONFIG_DIR": str(self.directory.parent / "promptfoo-database")}
        self.environment |= {"PROMPTFOO_DISABLE_TELEMETRY": "1", "PROMPTFOO_DISABLE_UPDATE": "1"}

    @override
    def build_run_commands(self, jobs: int | None) -> list[list[str]]:
        return [[*self._EVAL_ARGUMENTS, "-c", "promptfooconfig.json", *_build_option("-j", jobs)]]

    @override
    def prepare_grading(self) -> list[list[str]]:
        (self.directory / "promptfooconfig.json").unlink()
        write_file(self.directory / "captured.json", [self.workload.capture_reply()] * len(self.workload.cases))
        return [[*self._EVAL_ARGUMENTS, "--assertions", "assertions.json", "--model-outputs", "captured.json"]]

    @override
    def count_passed_cases(self, output: str) -> int:
        match = re.search(r"([\d,]+) passed", output)
        return int(match[1].replace(",", "")) if match else 0


PEER_DRIVERS: dict[str, type[ToolDriver]] = {
    driver.name: driver for driver in (HarnessDriver, InspectDriver, PromptfooDriver)
}


def _build_option(name: str, value: int | None) -> list[str]:
    return [name, str(value)] if value else []
