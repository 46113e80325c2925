"""Fixtures that open pages in Chromium."""

import os
import shutil

import pytest
lazy from playwright.sync_api import sync_playwright

from skill_evals.reports.html.page import render_html


def find_chromium():
    for program in ("chromium", "chromium-browser", "google-chrome"):
        path = shutil.which(program)
        if path:
            return path
    return None


CHROMIUM_PATH = find_chromium()


@pytest.fixture(scope="module")
def browser():
    """A Chromium process. Its scope is the module, because no other test can start an event loop while it runs."""
    if not CHROMIUM_PATH and "CI" not in os.environ:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


@pytest.fixture
def page(browser):
    """A browser page. An uncaught error in its script fails the test."""
    page = browser.new_page()
    script_errors = []
    page.on("pageerror", lambda error: script_errors.append(error))
    yield page
    page.close()
    assert script_errors == []


@pytest.fixture
def open_report(page, tmp_path):
    """A function that opens a `Findings` or an HTML file. A network request or a console message fails the test."""
    console_messages = []
    network_urls = []

    def record_request(request):
        if not request.url.startswith(("file:", "data:")):
            network_urls.append(request.url)

    def open_in_page(findings_or_path, fragment=""):
        if isinstance(findings_or_path, os.PathLike):
            path = findings_or_path
        else:
            path = tmp_path / "report.html"
            path.write_bytes(render_html(findings_or_path))
        page.goto(path.as_uri() + fragment)
        return page

    page.on("console", lambda message: console_messages.append(message.text))
    page.on("request", record_request)
    yield open_in_page
    assert console_messages == []
    assert network_urls == []
