"""The pages and marks of `view`, independent of HTTP."""

import os
from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.findings import Findings, analyse
from skill_evals.errors import UsageError
from skill_evals.model.results import Status
from skill_evals.model.runs import Run
from skill_evals.reports.content.messages import format_display_timestamp
from skill_evals.reports.content.tables import format_percent
from skill_evals.reports.html.case_views import CaseResultKey, CaseView, CaseViewBuilder
from skill_evals.reports.html.page import RunLink, render_page_header, render_viewer_page
from skill_evals.store.marks import REVIEWABLE_STATUSES
from skill_evals.store.store import RunStore
from skill_evals.store.summaries import RunSummary


class MarkRequest(Struct, frozen=True):
    """The body of `POST /marks`."""

    run_id: str
    case_id: str
    status: Literal["PASS", "PARTIAL", "FAIL"]
    agent: str = ""
    note: str = ""


class MarkResponse(Struct, frozen=True):
    """The parts of the page that a mark changes."""

    case_view: CaseView
    header_html: str


class RunViewer:
    """The pages and marks of the run that `reference` names, and of any stored run. A request can name no other file.

    Each call reopens the store, because other commands can add runs and marks at any time.
    """

    def __init__(self, reference: str) -> None:
        self._current_run = RunStore().load_run(reference, apply_marks=False)
        self._initial_run_id = self._current_run.plan.id
        self._run_from_file = self._current_run if os.path.isfile(reference) else None

    def render_page(self, run_id: str | None, build_run_url: Callable[[str], str]) -> bytes:
        """Render the page of `run_id`, or of the initial run. `build_run_url` maps a run id to the URL of its page.

        Raise UsageError if `run_id` is unknown.
        """
        self._current_run = self._load_run(run_id or self._initial_run_id)
        run_links = self._build_run_links(build_run_url)
        findings = self._analyse_with_marks(RunStore())
        return render_viewer_page(findings, run_links, self._index_markable_cases())

    def save_mark(self, request: MarkRequest) -> MarkResponse:
        """Store the mark in `request`. Raise UsageError if its run is unknown or its case cannot be marked."""
        if request.run_id != self._current_run.plan.id:
            self._current_run = self._load_run(request.run_id)
        markable_indexes = self._index_markable_cases()
        case_index = markable_indexes.get((request.case_id, request.agent))
        if case_index is None:
            raise UsageError(f"{request.case_id} is not a MANUAL or PARTIAL case of this run")
        store = RunStore()
        store.marks.add(self._current_run.cases[case_index], Status(request.status), request.note.strip())
        findings = self._analyse_with_marks(store)
        case_view = CaseViewBuilder(findings, markable_indexes).build_view(findings.run.cases[case_index])
        return MarkResponse(case_view, render_page_header(findings))

    def _load_run(self, run_id: str) -> Run:
        if self._run_from_file and run_id == self._initial_run_id:
            return self._run_from_file
        store = RunStore()
        stored_run_ids = {summary.id for summary in store.list_summaries()}
        if run_id not in stored_run_ids:
            raise UsageError(f"no run {run_id} is stored")
        return store.load_run(run_id, apply_marks=False)

    def _build_run_links(self, build_run_url: Callable[[str], str]) -> list[RunLink]:
        titles_by_run_id = {}
        if self._run_from_file:
            started_at = format_display_timestamp(self._run_from_file.plan.started_at)
            titles_by_run_id[self._initial_run_id] = f"{started_at} \u00b7 from a file"
        for summary in RunStore().list_summaries():
            titles_by_run_id[summary.id] = _format_run_title(summary)
        run_links = []
        for run_id, title in titles_by_run_id.items():
            is_current = run_id == self._current_run.plan.id
            run_links.append(RunLink(title, build_run_url(run_id), is_current))
        return run_links

    def _index_markable_cases(self) -> dict[CaseResultKey, int]:
        """Return the index of each markable case of the current run. A mark inside a JSON report cannot be changed."""
        indexes = {}
        for index, case in enumerate(self._current_run.cases):
            if case.status in REVIEWABLE_STATUSES:
                indexes[case.id, case.agent] = index
        return indexes

    def _analyse_with_marks(self, store: RunStore) -> Findings:
        marked_cases = list(map(store.marks.apply_to_case, self._current_run.cases))
        return analyse(replace(self._current_run, cases=marked_cases))


def _format_run_title(summary: RunSummary) -> str:
    parts = [format_display_timestamp(summary.started_at), summary.mode, summary.label]
    if summary.pass_rate is not None:
        parts.append(f"{format_percent(summary.pass_rate)} passed")
    return " \u00b7 ".join(filter(None, parts))
