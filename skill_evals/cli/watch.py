"""`--watch`: rerun the cases that each saved file affects, and print which statuses changed."""

import os
import sys
from contextlib import closing
from itertools import product

from msgspec.structs import replace

from skill_evals.analysis.findings import analyse
from skill_evals.cli.config import read_config
from skill_evals.cli.option_groups import OutputOptions
from skill_evals.cli.output import run_and_report, write_report_files
from skill_evals.cli.signals import interrupt_handler
from skill_evals.errors import SkillEvalError
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import ExitStatus, Run
from skill_evals.pipeline.agent_pool import UncacheableAgentError
from skill_evals.pipeline.job import RunJob
from skill_evals.pipeline.runner import run_cases
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.pipeline.watch import STATUS_PREFIX, CaseChangeDetector, FileWatcher
from skill_evals.reports.content import messages
from skill_evals.reports.terminal.console import Console
from skill_evals.text.formatting import format_count, format_list

_MAX_LISTED_CASES = 10


def run_watch_loop(job: RunJob, output: OutputOptions) -> ExitStatus:
    """Run `job`, then rerun its changed cases after each save, until a signal arrives."""
    settings = job.settings
    output_paths = [str(job.store.directory), settings.save_outputs, settings.keep_workspaces, *output.report_paths]
    project = job.selection_result.project
    target = job.selection_result.target
    external_paths = []
    if target and not project.contains_path(target.path):
        external_paths.append(os.path.realpath(project.to_absolute_path(target.path)))
    with closing(FileWatcher(project.root, filter(None, output_paths), external_paths)) as file_watcher:
        for directory in file_watcher.unreadable_directories:
            Console(sys.stderr).print_block(f"Cannot watch {directory}: permission denied.", 0, "yellow")
        controller = _WatchController(job, output)
        saved_path_batches = iter(file_watcher)
        while not interrupt_handler.has_received_signal:
            controller.handle_saved_files(next(saved_path_batches))
    return ExitStatus.INTERRUPTED


class _WatchController:
    """The state of `--watch`. It runs all cases on construction, and then keeps the latest result of each."""

    def __init__(self, job: RunJob, output: OutputOptions) -> None:
        self._output = output
        self._console = Console(sys.stderr if output.json else None)
        self._detector = CaseChangeDetector(job.selection_result, load_full_skills=job.settings.is_install_delivery)
        self._config = read_config(job.selection_result.selection.root)
        self._last_error_message = ""
        self._merged_run = _run_job(job, output)
        # Reruns use the cache, so that an edit to the checks alone costs no agent call.
        # They have no label, which must continue to refer to a run of all cases.
        self._rerun_job = replace(job, settings=replace(job.settings, cache=True, resume=False, label=None))
        self._run_ids_by_case_id: dict[str, str] = {}
        self._retain_replies(self._merged_run)
        self._print_status()

    def handle_saved_files(self, saved_paths: set[str]) -> None:
        """Rerun the cases that `saved_paths` affect, and update the reports."""
        try:
            for changed_selection in self._detector.iter_changed_selections(saved_paths):
                self._rerun_cases(changed_selection)
                if interrupt_handler.has_received_signal:
                    return
            self._drop_removed_cases()
            self._warn_if_config_changed()
            self._last_error_message = ""
        except SkillEvalError as error:
            # A file may be partly written, so keep watching. Print each error once, because the output may be
            # redirected to a watched file.
            if str(error) != self._last_error_message:
                self._print_warning(f"skill-eval: {error}")
            self._last_error_message = str(error)

    def _rerun_cases(self, changed_selection: SelectionResult) -> None:
        self._print_heading(f"Changed: {format_count(len(changed_selection.cases), 'case')}")
        previous_run = self._merged_run
        latest_run = self._run_selection(changed_selection)
        self._retain_replies(latest_run)
        _print_status_changes(self._console, previous_run.cases, latest_run.cases)
        # The old result of a changed case is invalid, even if the run stopped before it produced a new one.
        changed_ids = {case.id for case in changed_selection.cases}
        unchanged_results = [result for result in previous_run.cases if result.id not in changed_ids]
        merged_run = replace(
            latest_run,
            cases=[*unchanged_results, *latest_run.cases],
            instructions=previous_run.instructions | latest_run.instructions,
            inputs=previous_run.inputs | latest_run.inputs,
        )
        self._publish_run(merged_run)

    def _run_selection(self, selection_result: SelectionResult) -> Run:
        """Run `selection_result` without writing report files, and with the cache if the agents allow it."""
        job = replace(self._rerun_job, selection_result=selection_result)
        terminal_output = replace(self._output, junit=None, html=None, markdown=None)
        try:
            return _run_job(job, terminal_output)
        except UncacheableAgentError:
            return _run_job(replace(job, settings=replace(job.settings, cache=False)), terminal_output)

    def _retain_replies(self, latest_run: Run) -> None:
        """Exempt from pruning the newest run that has a reply for each case, which may now be `latest_run`."""
        for result in latest_run.cases:
            if any(trial.capture for trial in result.trials):
                self._run_ids_by_case_id[result.id] = latest_run.plan.id
        self._rerun_job.store.retained_run_ids = set(self._run_ids_by_case_id.values())

    def _drop_removed_cases(self) -> None:
        selected_ids = {case.id for case in self._detector.selection_result.cases}
        removed_ids = dict.fromkeys(result.id for result in self._merged_run.cases if result.id not in selected_ids)
        if removed_ids:
            self._print_heading(f"No longer selected: {format_list(removed_ids, _MAX_LISTED_CASES)}")
            self._publish_run(self._merged_run)

    def _warn_if_config_changed(self) -> None:
        config = read_config(self._detector.selection_result.selection.root)
        if config != self._config:
            self._config = config
            self._print_warning("The config has changed. To use it, restart with --cache, which reuses the replies.")

    def _publish_run(self, run: Run) -> None:
        self._merged_run = _filter_run(run, self._detector.selection_result)
        write_report_files(self._output, analyse(self._merged_run))
        self._print_status()

    def _print_heading(self, text: str) -> None:
        self._console.print_line()
        self._console.print_line((text, "bold"))

    def _print_warning(self, text: str) -> None:
        self._console.print_block(text, 0, "yellow")
        self._console.stream.flush()

    def _print_status(self) -> None:
        if interrupt_handler.has_received_signal:
            return
        totals = messages.format_run_totals(self._merged_run)
        self._console.print_line((f"{STATUS_PREFIX}{totals}. Ctrl-C to stop.", "dim"))
        self._console.stream.flush()


def _run_job(job: RunJob, output: OutputOptions) -> Run:
    findings = run_and_report(output, lambda listener: run_cases(replace(job, listener=listener)))
    return findings.run


def _filter_run(run: Run, selection_result: SelectionResult) -> Run:
    """Return a copy of `run` that has only the results of the cases in `selection_result`, in their order."""
    results_by_key = {(result.id, result.agent): result for result in run.cases}
    case_ids = [case.id for case in selection_result.cases]
    planned_keys = list(product(case_ids, run.plan.commands_by_agent))
    plan = replace(run.plan, planned_result_count=len(planned_keys), selected_case_count=len(case_ids))
    results = [results_by_key[key] for key in planned_keys if key in results_by_key]
    return replace(run, plan=plan, cases=results)


def _print_status_changes(console: Console, old_results: list[CaseResult], new_results: list[CaseResult]) -> None:
    old_statuses = {(result.id, result.agent): result.status for result in old_results}
    passing_labels = []
    failing_labels = []
    for result in new_results:
        if result.status is old_statuses.get((result.id, result.agent)):
            continue
        if result.status is Status.PASS:
            passing_labels.append(messages.format_case_label(result))
        elif result.status.is_failure:
            failing_labels.append(messages.format_case_label(result))
    if passing_labels:
        console.print_line(("Newly passing: ", "green"), format_list(passing_labels, _MAX_LISTED_CASES))
    if failing_labels:
        console.print_line(("Newly failing: ", "red"), format_list(failing_labels, _MAX_LISTED_CASES))
