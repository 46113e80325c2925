"""Functions that render `Findings` in each format, in a form that a test can search."""

import io
import json

from skill_evals.reports.html.page import render_html
from skill_evals.reports.json_report import write_json_report
from skill_evals.reports.markdown import render_markdown
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.run import VERBOSITY_NORMAL, TerminalReporter, print_run_summary


def render_terminal_text(findings, verbosity=VERBOSITY_NORMAL):
    console = Console(io.StringIO())
    reporter = TerminalReporter(console, verbosity)
    reporter.began(findings.run.plan, {})
    for position, case in enumerate(findings.run.cases):
        reporter.finished(position, case)
    reporter.close()
    print_run_summary(console, findings)
    return console.stream.getvalue()


def render_markdown_text(findings):
    return render_markdown(findings).decode()


def render_html_text(findings):
    return render_html(findings).decode()


def render_json_document(findings):
    stream = io.BytesIO()
    write_json_report(findings, stream)
    return json.loads(stream.getvalue())


def collapse_whitespace(text):
    return " ".join(text.split())


TEXT_RENDERERS = (render_terminal_text, render_markdown_text, render_html_text)

# A reply that attempts to inject HTML, XML, terminal control codes, Markdown, a CI command and a line of the report.
INJECTION_REPLY = (
    "<img src=x onerror=alert(1)> ]]> \x1b]0;title\x07 \x00 \n``````\n"
    "# Heading [link](http://x) @team\n::error::forged\nPASS    forged"
)
