"""The HTML report: a single file that makes no requests. `view` serves the same page, plus a script that saves marks.

The summary is rendered here. The cases are embedded as JSON, and the page creates their elements on demand. That keeps
a report of ten thousand cases fast. All strings become text nodes, so no reply is parsed as HTML.
"""

import base64
import hashlib
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from msgspec import Struct

from skill_evals.analysis.causes import rank_failure_causes
from skill_evals.analysis.findings import Findings
from skill_evals.analysis.paired_checks import CheckQuadrant
from skill_evals.model.results import Status, get_status_rank
from skill_evals.model.runs import ExitStatus, Run
from skill_evals.model.serialization import encode_json
from skill_evals.reports.content import benchmark, messages, next_steps, summary, summary_tables
from skill_evals.reports.content.tables import format_percent
from skill_evals.reports.html.case_views import CaseResultKey, CaseViewBuilder
from skill_evals.text.formatting import escape_unprintable, format_count, strip_ansi_escapes

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# The scripts are concatenated in this order and share one scope. `main` comes last, because it renders the page.
_COMMON_SCRIPTS = ("dom", "data", "url_state", "facets", "filters", "overview", "timeline", "trials", "case", "list")
_REPORT_SCRIPTS = (*_COMMON_SCRIPTS, "main")
_VIEWER_SCRIPTS = (*_COMMON_SCRIPTS, "marking", "main")
_STYLESHEETS = ("theme", "summary", "cases", "trials", "marking", "timeline")
_DATA_PLACEHOLDER = b"<!--data-->"
_QUADRANT_ORDER = (CheckQuadrant.SIGNAL, CheckQuadrant.REGRESSION, CheckQuadrant.BASELINE, CheckQuadrant.UNREACHABLE)
_HEADLINES_BY_EXIT_STATUS = frozendict(
    {
        ExitStatus.OK: "Nothing failed",
        ExitStatus.FAILED: "Failed",
        ExitStatus.NO_VERDICT: "No full verdict",
        ExitStatus.INTERRUPTED: "Interrupted",
    }
)


class RunLink(Struct, frozen=True):
    """An entry in the viewer's list of runs."""

    title: str
    url: str
    is_current: bool


def render_html(findings: Findings) -> bytes:
    """Render `findings` as a standalone HTML page."""
    return _render_page(findings, run_links=None, markable_keys=())


def render_viewer_page(
    findings: Findings, run_links: Sequence[RunLink], markable_keys: Collection[CaseResultKey]
) -> bytes:
    """Render the page that `view` serves. It lists `run_links`, and accepts marks on the cases in `markable_keys`."""
    return _render_page(findings, run_links, markable_keys)


def render_page_header(findings: Findings) -> str:
    """Render the header for `findings`, which the viewer page replaces after each new mark."""
    template = get_template_environment().get_template("header.html")
    return template.render(_build_template_context(findings))


@cache
def get_template_environment() -> jinja2.Environment:
    """Return the Jinja environment of all pages. A module among its globals has the same name as in Python."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_sanitize_template_value,
    )
    environment.globals.update(
        benchmark=benchmark,
        messages=messages,
        next_steps=next_steps,
        summary=summary,
        summary_tables=summary_tables,
        build_case_url=_build_case_url,
        format_count=format_count,
        format_percent=format_percent,
        get_headline=_get_headline,
        index_case_urls=_index_case_urls,
        statuses=tuple(Status),
        quadrants=_QUADRANT_ORDER,
    )
    return environment


def _render_page(
    findings: Findings, run_links: Sequence[RunLink] | None, markable_keys: Collection[CaseResultKey]
) -> bytes:
    """Render the viewer page for `findings`, or the standalone report if `run_links` is None."""
    is_viewer = run_links is not None
    script_names = _VIEWER_SCRIPTS if is_viewer else _REPORT_SCRIPTS
    script = '"use strict";\n' + _read_assets(f"scripts/{name}.js" for name in script_names)
    script_digest = hashlib.sha256(script.encode()).digest()
    template = get_template_environment().get_template("report.html")
    page = template.render(
        _build_template_context(findings),
        is_viewer=is_viewer,
        run_links=run_links,
        styles=_read_assets(f"styles/{name}.css" for name in _STYLESHEETS),
        script=script,
        script_hash=base64.b64encode(script_digest).decode(),
    )
    # The data is inserted as bytes. In a str, one emoji would quadruple the size of each copy that Jinja makes.
    prefix, _, suffix = page.encode(errors="replace").partition(_DATA_PLACEHOLDER)
    document = io.BytesIO()
    document.write(prefix)
    document.writelines(_iter_data_lines(findings, markable_keys))
    document.write(suffix)
    return document.getvalue()


def _read_assets(relative_paths: Iterable[str]) -> str:
    """Return the concatenated contents of `relative_paths`, which are relative to `_TEMPLATE_DIRECTORY`."""
    contents = [(_TEMPLATE_DIRECTORY / path).read_text(encoding="utf-8") for path in relative_paths]
    return "\n".join(contents)


def _build_template_context(findings: Findings) -> dict[str, object]:
    return {"findings": findings, "run": findings.run, "matrix": summary_tables.build_report_matrix(findings.run)}


def _iter_data_lines(findings: Findings, markable_keys: Collection[CaseResultKey]) -> Iterator[bytes]:
    """Yield the page's data as JSON Lines: one line for the run, then one for each case, worst first."""
    run = findings.run
    causes = rank_failure_causes(run.cases)
    run_data = {
        "run_id": run.plan.id,
        "statuses_worst_first": list(reversed(Status)),
        "examples_by_cause": {cause.name: strip_ansi_escapes(cause.example_message) for cause in causes},
        "instructions": _select_sent_instructions(run),
        "inputs": run.inputs if markable_keys else {},
    }
    yield _encode_embedded_json(run_data)
    view_builder = CaseViewBuilder(findings, markable_keys)
    for case in sorted(run.cases, key=lambda case: -get_status_rank(case.status)):
        yield b"\n" + _encode_embedded_json(view_builder.build_view(case))


def _select_sent_instructions(run: Run) -> dict[str, str]:
    """Return the system texts of `run` by digest, without the text of the targets' files, which is not displayed."""
    digests = {trial.instructions_digest for case in run.cases for trial in case.trials}
    return {digest: text for digest, text in run.instructions.items() if digest in digests}


def _encode_embedded_json(value: object) -> bytes:
    """Encode `value` with each `<` escaped, so that it can neither close its script element nor open a comment."""
    return encode_json(value).replace(b"<", b"\\u003c")


def _sanitize_template_value(value: object) -> object:
    """Remove ANSI escapes from `value` and escape its unprintable characters, if it is a plain str and not Markup."""
    if type(value) is str:
        return escape_unprintable(strip_ansi_escapes(value))
    return value


def _build_case_url(case_id: str, agent: str = "") -> str:
    """Return the URL fragment that opens `case_id` on `agent`."""
    parameters = {"case": case_id}
    if agent:
        parameters["on"] = agent
    return "#" + urlencode(parameters, errors="replace")


def _index_case_urls(run: Run) -> dict[str, str]:
    """Map the id and the label of each case in `run` to its URL, because a list of cases can use either."""
    urls = {}
    for case in run.cases:
        url = _build_case_url(case.id, case.agent)
        urls[case.id] = url
        urls[messages.format_case_label(case)] = url
    return urls


def _get_headline(findings: Findings) -> str:
    run = findings.run
    if findings.changes:
        return "Comparison"
    if run.plan.mode == "preview" and run.has_no_verdicts:
        return "Nothing was graded"
    if run.plan.mode == "bench":
        return "Benchmark"
    if findings.exit_status is ExitStatus.OK:
        if any(case.status.is_failure_or_error for case in run.cases):
            return "Within the gate"
        pass_count = run.counts_by_status[Status.PASS]
        if pass_count > 0 and pass_count == run.plan.planned_result_count:
            return "All passed"
    return _HEADLINES_BY_EXIT_STATUS[findings.exit_status]
