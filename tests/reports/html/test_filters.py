"""Filtering, search and navigation in a large HTML report, in a real browser."""

import pytest
from playwright.sync_api import expect
from reports.records import (
    make_case_result,
    make_failed_case_result,
    make_failed_check_result,
    make_findings,
    make_trial_result,
)
from reports.rendering import collapse_whitespace

from skill_evals.model.results import Status

SORT_SUITE = {"suite": "evals/triage/sort/fixtures", "skill": "triage"}
RATE_SUITE = {"suite": "evals/triage/rate/fixtures", "skill": "triage"}
PLAN_SUITE = {"suite": "evals/deploy/plan/fixtures", "skill": "deploy"}


@pytest.fixture
def findings():
    cases = []
    for index in range(240):
        trial = make_trial_result(reply=f"w{index}w")
        cases.append(make_case_result(f"ok-{index}", trial, **SORT_SUITE))
    cases += [make_failed_case_result(f"bad-{index}", "severity", **RATE_SUITE) for index in range(5)]
    severity_failure = make_failed_check_result("severity")
    owner_failure = make_failed_check_result("owner")
    two_failures_trial = make_trial_result(severity_failure, owner_failure, reply="Page the\non call")
    failing_repeat = make_trial_result(owner_failure, repeat=2, reply="call the page")
    return make_findings(
        *cases,
        make_case_result("both", two_failures_trial, **PLAN_SUITE),
        make_case_result("flaky", make_trial_result(), failing_repeat, **PLAN_SUITE),
        make_case_result("fine", tags=("smoke",), **PLAN_SUITE),
        make_failed_case_result("known", "size", status=Status.XFAIL, xfail="Later", **PLAN_SUITE),
    )


def get_case_names(page):
    """Return the last segment of the id of each case in the list."""
    case_ids = page.locator(".case-id").all_text_contents()
    return [case_id.rpartition("/")[2] for case_id in case_ids]


def get_panel_rows(page, facet):
    row_texts = page.locator(f"#by-{facet} button").all_inner_texts()
    return [collapse_whitespace(text) for text in row_texts]


def test_overview_ranks_causes_and_pass_rates_as_filters(open_report, findings):
    page = open_report(findings)
    assert get_panel_rows(page, "cause") == ["severity 6 is wrong", "owner 2 is wrong"]
    assert get_panel_rows(page, "skill") == ["triage 240/245 98%", "deploy 1/3 33%"]
    assert get_panel_rows(page, "suite") == ["triage/rate 0/5 0%", "deploy/plan 1/3 33%", "triage/sort 240/240 100%"]
    page.locator("#by-cause button").last.press("Enter")
    assert get_case_names(page) == ["both", "flaky"]
    page.keyboard.press("Enter")
    assert len(get_case_names(page)) == 100
    page.locator("#by-skill button").last.click()
    assert get_panel_rows(page, "cause") == ["owner 2 is wrong", "severity 1 is wrong"]
    assert get_panel_rows(page, "suite") == ["deploy/plan 1/3 33%"]


def test_filter_counts_reflect_other_filters(open_report, findings):
    page = open_report(findings)
    suite_dropdown = page.get_by_label("Suite", exact=True)
    assert suite_dropdown.locator("optgroup[label=triage] option").all_text_contents() == ["rate (5)", "sort (240)"]
    suite_dropdown.select_option(label="plan (4)")
    assert page.locator("#chips button").all_text_contents() == ["FAIL 2", "XFAIL 1", "PASS 1", "flaky 1"]
    page.get_by_role("button", name="flaky 1").click()
    assert get_case_names(page) == ["flaky"]
    page.get_by_text("Clear all").click()
    page.get_by_label("Tag", exact=True).select_option("smoke")
    assert get_case_names(page) == ["fine"]


@pytest.mark.parametrize(
    ("query", "expected_names"),
    [("W33w", ["ok-33"]), ("page call", ["both", "flaky"]), ('"page the on"', ["both"]), ('"the page', ["flaky"])],
)
def test_search_matches_words_and_phrases(open_report, findings, query, expected_names):
    page = open_report(findings)
    page.keyboard.press("/")
    page.keyboard.type(query)
    assert get_case_names(page) == expected_names
    page.go_back()
    expect(page.locator("#search")).to_have_value("")


def test_url_restores_filters_and_open_case(open_report, findings):
    page = open_report(findings)
    suite_dropdown = page.get_by_label("Suite", exact=True)
    for option_label in ("rate (5)", "plan (4)"):
        suite_dropdown.select_option(label=option_label)
        page.locator(".case > summary").first.click()
        page.get_by_text("Link to this case").click()
    page.go_back()
    for _ in ("after going back", "after reloading"):
        expect(suite_dropdown).to_have_value("evals/triage/rate/fixtures")
        assert len(get_case_names(page)) == 5
        expect(page.locator(".case[open] .case-id")).to_contain_text("bad-0")
        page.reload()
    page.locator(".case > summary").last.click()
    assert page.url.endswith("bad-4")
    page.locator(".case > summary").last.click()
    assert "case=" not in page.url


def test_case_link_opens_unlisted_case_or_reports_missing_case(open_report, findings):
    page = open_report(findings, "#case=evals/triage/sort/fixtures/ok-230")
    expect(page.locator(".case[open]")).to_contain_text("w230w")
    open_report(findings, "#status=FAIL&case=evals/triage/sort/fixtures/ok-1")
    expect(page.get_by_role("alert")).to_contain_text("the filters exclude it")
    open_report(findings, "#case=missing")
    expect(page.get_by_role("alert")).to_have_text("This run has no case missing.")


def test_keyboard_navigates_cases_and_loads_next_page(open_report, findings):
    page = open_report(findings)
    for key in "jjjk":
        page.keyboard.press(key)
    expect(page.locator(".case[open] .case-id")).to_contain_text("bad-1")
    page.get_by_role("button", name="Show more").press("Enter")
    assert len(get_case_names(page)) == 200
    expect(page.locator(".case > summary").nth(100)).to_be_focused()


def test_list_renders_one_page_when_run_has_ten_thousand_cases(open_report):
    cases = [make_failed_case_result(f"c{index}", f"f{index}", suite=f"s/{index % 50}") for index in range(10_000)]
    page = open_report(make_findings(*cases))
    expect(page.locator("#case-count")).to_have_text("10,000")
    assert page.locator("*").count() < 4000
