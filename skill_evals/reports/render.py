"""Selection of a renderer by report format. Each renderer is imported on first use."""

import io
from typing import Literal, get_args

from skill_evals.analysis.findings import Findings
from skill_evals.errors import UsageError
from skill_evals.text.formatting import format_suggestion
lazy from skill_evals.reports.html.page import render_html
lazy from skill_evals.reports.json_report import write_json_report
lazy from skill_evals.reports.junit import render_junit
lazy from skill_evals.reports.markdown import render_markdown

ReportFormat = Literal["json", "junit", "html", "markdown"]


def render_report(findings: Findings, report_format: str) -> bytes:
    """Render `findings` in `report_format`. Raise UsageError if that is not a `ReportFormat`."""
    valid_formats = get_args(ReportFormat)
    if report_format not in valid_formats:
        raise UsageError(f"unknown report format {report_format}. {format_suggestion(report_format, valid_formats)}")
    if report_format == "json":
        stream = io.BytesIO()
        write_json_report(findings, stream)
        return stream.getvalue()
    if report_format == "junit":
        return render_junit(findings)
    if report_format == "html":
        return render_html(findings)
    return render_markdown(findings)
