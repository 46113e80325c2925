"""The output of a run: terminal text or JSON, and the report files."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from skill_evals.cli.option_groups import OutputOptions
from skill_evals.cli.signals import defer_interrupts
from skill_evals.errors import UsageError
from skill_evals.model.runs import Run
from skill_evals.model.serialization import encode_json
from skill_evals.pipeline.job import Listener, RunInterrupted
from skill_evals.reports.terminal.console import Console
lazy from skill_evals.analysis.findings import Findings, analyse
lazy from skill_evals.reports.json_report import write_json_report
lazy from skill_evals.reports.render import render_report
lazy from skill_evals.reports.terminal.run import NoticeListener, TerminalReporter, print_run_summary


def run_and_report(output: OutputOptions, produce_run: Callable[[Listener], Run], *, is_live: bool = True) -> Findings:
    """Call `produce_run` with a listener that prints its progress, then print the summary and write the reports.

    An interrupted run is reported too. `is_live` is false for a stored run, which needs no progress bar.
    """
    _prepare_report_paths(output)  # Detect an invalid path before any agent call is paid for.
    listener: NoticeListener
    if output.json:
        listener = NoticeListener(Console(sys.stderr), output.verbosity)
    else:
        listener = TerminalReporter(Console(), output.verbosity, is_live=is_live)
    with closing(listener):
        try:
            run = produce_run(listener)
        except RunInterrupted as interruption:
            run = interruption.run
    with defer_interrupts():
        findings = analyse(run)
        try:
            _print_findings(listener.console, findings, as_json=output.json)
        finally:
            write_report_files(output, findings)
    return findings


def write_report_files(output: OutputOptions, findings: Findings) -> None:
    """Write `findings` to each report file that `output` names."""
    for report_format, path in _prepare_report_paths(output).items():
        path.write_bytes(render_report(findings, report_format))


def ensure_inputs_not_overwritten(output: OutputOptions, run_references: Iterable[str]) -> None:
    """Raise UsageError if a report file in `output` is one of the files in `run_references`."""
    input_paths = {Path(reference).resolve() for reference in run_references if os.path.isfile(reference)}
    for report_format, path in _prepare_report_paths(output).items():
        if path.resolve() in input_paths:
            raise UsageError(f"--{report_format} {path} would overwrite the run that it reports on")


def replay_run(run: Run, listener: Listener) -> Run:
    """Send the results of the stored `run` to `listener` as if they were new, and return `run`."""
    listener.began(run.plan, run.instructions)
    for result_index, result in enumerate(run.cases):
        listener.finished(result_index, result)
    return run


def print_json(document: object) -> None:
    """Write `document` to standard output as one line of JSON."""
    sys.stdout.buffer.writelines([encode_json(document), b"\n"])
    sys.stdout.buffer.flush()


def _print_findings(console: Console, findings: Findings, *, as_json: bool) -> None:
    if not as_json:
        print_run_summary(console, findings)
        return
    write_json_report(findings, sys.stdout.buffer)
    stop_reason = findings.run.termination.stop_reason
    if stop_reason:
        console.print_block(f"Stopped: {stop_reason}", 0, "yellow")


def _prepare_report_paths(output: OutputOptions) -> dict[str, Path]:
    """Return the report paths of `output` by format, after creating their directories and checking write access."""
    paths = {report_format: Path(path) for report_format, path in output.report_paths_by_format.items()}
    for report_format, path in paths.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"--{report_format} {path}: cannot create its directory: {error.strerror}") from None
        existing_path = path if path.exists() else path.parent
        if path.is_dir() or not os.access(existing_path, os.W_OK):
            raise UsageError(f"--{report_format} {path}: not a writable file")
    return paths
