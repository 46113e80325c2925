"""The content of the HTML report, in a real browser."""

import json

import pytest
from playwright.sync_api import expect
from repo import SHIP_REPLY
from reports.records import (
    ACTION_CAPTURE,
    TRACED_CAPTURE,
    make_case_result,
    make_check_result,
    make_failed_case_result,
    make_failed_check_result,
    make_findings,
    make_trial_result,
)

from skill_evals import api
from skill_evals.analysis.findings import analyse
from skill_evals.model.runs import WITHOUT_VARIANT, Ablation, Experiment
from skill_evals.reports.html.page import render_html

HTML_INJECTION = "</script><!--<script>window.hit=1</script><img src=x onerror=window.hit=1>"
FIRST_CASE_FRAGMENT = "#case=evals/s/case-1"
PHONE_WIDTH = 360


def run_with_reply(reply):
    """Return the findings of a run whose agent always returns `reply`, encoded as JSON unless it is a string."""
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return analyse(api.run(".", lambda prompt: text))


def make_single_case_findings(*trials):
    return make_findings(make_case_result("case-1", *trials))


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def assert_no_overflow_on_phone(page):
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


def test_page_lists_failures_first_and_escapes_html(repo, open_report):
    repo.write_case("case-1")
    repo.write_case("case-2", prompt=HTML_INJECTION)
    repo.write_file("evals/s/case-2/case-meta.json", {"tags": [HTML_INJECTION], "description": HTML_INJECTION})
    agent = repo.create_agent(f"say({{'action': prompt}} if 'script' in prompt else {SHIP_REPLY})")
    repo.run_with_agent(f"{agent} '{HTML_INJECTION}'", "--html", "r.html", "--label", "<!--data-->")
    page = open_report(repo.root / "r.html")
    expect(page.locator("h1")).to_have_text("Failed 1 passed, 1 failed")
    assert get_texts(page, ".case-id") == ["evals/s/case-2", "evals/s/case-1"]
    page.locator(".case > summary").first.press("Enter")
    expect(page.locator("dd.added")).to_contain_text('"ship"')
    expect(page.locator("dd.removed")).to_contain_text(HTML_INJECTION)
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]


class TestDiff:
    def test_diff_highlights_only_failing_fields(self, repo, open_report):
        repo.write_case(expected={"plan": {"steps": ["a", "b"], "risk": "low", "size": 3}})
        repo.write_file("evals/s/grading-schema.json", {"unordered_fields": ["steps"]})
        findings = run_with_reply({"plan": {"extra": 1, "size": 3, "risk": "high", "steps": ["b", "a"]}})
        page = open_report(findings, FIRST_CASE_FRAGMENT)
        assert get_texts(page, ".difference .path") == ["plan.risk"]
        assert get_texts(page, "mark") == ["low", "high"]

    def test_diff_highlights_one_word_in_long_text(self, repo, open_report):
        template = "lorem ipsum " * 3000 + "%s" + " dolor" * 500
        repo.write_case(expected={"code": template % "left"})
        page = open_report(run_with_reply({"code": template % "right"}), FIRST_CASE_FRAGMENT)
        assert get_texts(page, "mark") == ["left", "right"]

    def test_diff_shows_only_unmatched_list_items(self, repo, open_report):
        repo.write_case(expected={"steps": ["a", "b"]})
        page = open_report(run_with_reply({"steps": ["a", "b", "c"]}), FIRST_CASE_FRAGMENT)
        assert get_texts(page, ".difference > *") == ["unexpected", '["c"]']

    def test_diff_shows_expected_value_when_field_is_missing(self, repo, open_report):
        repo.write_case(expected={"action": "ship", "size": [1, 2]})
        page = open_report(run_with_reply(SHIP_REPLY), FIRST_CASE_FRAGMENT)
        expect(page.locator("dd.added")).to_have_text("[1, 2]")
        expect(page.locator("dd.removed")).to_have_text("missing")


def test_page_strips_color_codes_and_escapes_control_characters(open_report):
    trial = make_trial_result(reply="\x1b[1;31mred\x1b[0m \x07 \u202elast")
    page = open_report(make_single_case_findings(trial), FIRST_CASE_FRAGMENT)
    expect(page.locator(".trial pre")).to_have_text("red \\u0007 \\u202elast")


@pytest.mark.parametrize(
    "entry", [{"assertions": ["Greets the user warmly"]}, {"expected_output": "Greets the user warmly"}]
)
def test_page_shows_review_statement_once(repo, open_report, entry):
    repo.write_skill()
    repo.write_evals_json(entry)
    page = open_report(run_with_reply("Hello"))
    page.locator(".case > summary").click()
    assert page.locator(".case").inner_text().count("Greets the user warmly") == 1


def test_trial_shows_timeline_and_usage(open_report):
    trial = make_trial_result(capture=ACTION_CAPTURE)
    page = open_report(make_single_case_findings(trial), FIRST_CASE_FRAGMENT)
    assert get_texts(page, ".timeline .heading") == ["Turn 1", "Turn 2", "After the last turn"]
    assert get_texts(page, ".event.has-error .outcome") == ["failed", "refused", "no rule matched"]
    assert get_texts(page, ".diff .added") == ["+    return a + b"]
    expect(page.locator(".event.is-user")).to_contain_text("Yes, push it.")
    expect(page.locator(".event.is-test")).to_contain_text("1 passed")
    expect(page.locator(".usage")).to_have_text(
        "small-1, 1,500 tokens in (1,200 cached, 300 uncached), 40 out, $0.0123, 2.50 s"
    )
    page.get_by_text("Output, 200 lines").click()
    expect(page.locator(".event .collapsible pre")).to_contain_text("line")
    assert_no_overflow_on_phone(page)


def test_timeline_expands_child_processes_and_standard_input(open_report):
    page = open_report(make_single_case_findings(make_trial_result(capture=TRACED_CAPTURE)), FIRST_CASE_FRAGMENT)
    timeline = page.locator(".timeline")
    assert get_texts(page, ".event.has-error .outcome") == ["blocked", "not installed", "no rule matched", "blocked"]
    expect(timeline).not_to_contain_text("git push")
    page.get_by_text("2 child processes: sh, git").click()
    expect(timeline).to_contain_text("git push [exit 0]")
    page.get_by_text("Standard input").click()
    expect(timeline).to_contain_text("DROP TABLE users")
    assert_no_overflow_on_phone(page)


def test_page_shows_warnings_when_passing_case_is_collapsed(open_report):
    page = open_report(make_single_case_findings(make_trial_result(capture=ACTION_CAPTURE)))
    expect(page.locator(".case > summary")).to_contain_text("refused: Bash rm -rf /tmp/cache")
    expect(page.locator("header")).to_contain_text("The skill's hooks were switched off")


def test_flaky_case_shows_failing_repeat_first(open_report):
    findings = make_single_case_findings(
        make_trial_result(repeat=1),
        make_trial_result(repeat=2),
        make_trial_result(make_failed_check_result("action"), repeat=3, reply="Oops"),
        make_trial_result(repeat=4),
    )
    page = open_report(findings, FIRST_CASE_FRAGMENT)
    assert get_texts(page, ".trial h3") == ["FAILrepeat 3"]
    page.get_by_text("Other repeats: 3 PASS").click()
    expect(page.locator(".trial h3")).to_have_text(["FAILrepeat 3", "PASSrepeats 1, 2, 4, identical"])


def test_trial_heading_counts_confirmation_reruns(open_report):
    findings = make_single_case_findings(
        make_trial_result(repeat=1),
        make_trial_result(repeat=2, is_confirmation_rerun=True),
    )
    page = open_report(findings, FIRST_CASE_FRAGMENT)
    assert get_texts(page, ".trial h3 .label") == ["1 run to rule out chance"]


def test_page_omits_unchanged_input_files(repo):
    repo.write_skill()
    repo.write_file("skills/deploy/evals/files/data.txt", "UNTOUCHED\n" * 1000)
    repo.write_evals_json({"assertions": ["Is kind"], "files": ["evals/files/data.txt"]})
    repo.run_with_agent(repo.create_stub_agent("Hello"), "--html", "r.html")
    html = (repo.root / "r.html").read_text(encoding="utf-8")
    assert "Is kind" in html
    assert "UNTOUCHED" not in html


def test_page_truncates_middle_of_long_reply():
    trial = make_trial_result(reply="x" * 3_000_000 + "THE END")
    html = render_html(make_single_case_findings(trial))
    assert len(html) < 400_000
    assert b"characters truncated" in html
    assert b"THE END" in html


class TestBenchmark:
    @pytest.fixture
    def findings(self):
        multiline_failure = make_check_result("says canary", "FAIL", "not found\n" * 6)
        improved_case = make_case_result(
            "case-1",
            make_trial_result(make_check_result("says canary"), make_check_result("short")),
            make_trial_result(multiline_failure, make_check_result("short"), variant=WITHOUT_VARIANT),
        )
        failing_case = make_case_result(
            "case-2",
            make_trial_result(make_failed_check_result("cites")),
            make_trial_result(make_failed_check_result("cites"), variant=WITHOUT_VARIANT),
        )
        experiment = Experiment(("skills/deploy",), WITHOUT_VARIANT)
        return make_findings(improved_case, failing_case, mode="bench", experiment=experiment)

    def test_variant_columns_align_their_rows(self, open_report, findings):
        page = open_report(findings, FIRST_CASE_FRAGMENT)
        for selector in (".trial .check:has-text('short')", ".trial h4"):
            with_box, without_box = [element.bounding_box() for element in page.locator(selector).all()]
            assert with_box["y"] == without_box["y"]
            assert with_box["x"] < without_box["x"]

    def test_quadrant_filter_lists_its_checks(self, open_report, findings):
        page = open_report(findings)
        expect(page.get_by_role("button", name="Signal")).to_contain_text("says canary")
        page.get_by_role("button", name="Signal").click()
        assert get_texts(page, ".case-id, .quadrant-checks code") == ["evals/s/case-1", "says canary"]

    def test_page_supports_dark_mode_and_phone_width(self, open_report, findings):
        page = open_report(findings, FIRST_CASE_FRAGMENT)
        expect(page.get_by_role("img")).to_have_count(3)
        light_background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light_background
        assert_no_overflow_on_phone(page)

    def test_ablations_are_named_by_heading(self, open_report):
        passed_check = make_check_result("a")
        failed_check = make_failed_check_result("a")
        trials = [make_trial_result(passed_check), make_trial_result(failed_check, variant=WITHOUT_VARIANT)]
        ablations = []
        for line_number in range(1, 7):
            variant = f"without SKILL.md:{line_number}"
            ablations.append(Ablation(variant, f"## Step {line_number}", "SKILL.md", line_number, 9))
            check = failed_check if line_number == 4 else passed_check
            trials.append(make_trial_result(check, variant=variant))
        experiment = Experiment(("s",), WITHOUT_VARIANT, ablations=tuple(ablations))
        findings = make_findings(make_case_result("case-1", *trials), mode="bench", experiment=experiment)
        page = open_report(findings, FIRST_CASE_FRAGMENT)
        assert get_texts(page, ".trial h3 b") == ["with", 'without "Step 4"']
        page.get_by_role("button", name="Step 2").click()
        assert get_texts(page, ".trial h3 b") == ["with", 'without "Step 2"']
        assert_no_overflow_on_phone(page)
        for container in page.locator(".scrollable").all():
            assert container.evaluate("element => element.scrollWidth <= element.clientWidth")


def test_comparison_shows_prompt_and_agent_of_each_run(repo, open_report):
    repo.write_cases(13)
    old_agent = repo.create_stub_agent(SHIP_REPLY)
    new_agent = repo.create_stub_agent({"action": "hold"})
    api.run(".", old_agent)
    repo.write_case("case-0", prompt="A reworded prompt.")
    api.run(".", new_agent)
    repo.run_cli("compare", "--html", "r.html")
    page = open_report(repo.root / "r.html")
    expect(page.locator("h1")).to_contain_text("Comparison")
    assert get_texts(page, "header code") == [old_agent, new_agent]
    links = page.locator(".panel:has(h3:has-text('Newly failing')) a[href]")
    assert links.count() >= 12
    links.last.click()
    expect(page.locator(".case[open] .case-id")).to_have_text("evals/s/case-12")
    page.locator(".case > summary", has_text="evals/s/case-0").click()
    new_trial_text, old_trial_text = get_texts(page, ".case:has-text('evals/s/case-0') .trial")
    assert "A reworded prompt." in new_trial_text
    assert "hold" in new_trial_text
    assert "Choose action 0." in old_trial_text
    assert "reworded" not in old_trial_text


def test_page_shows_confusion_matrix_and_queries_of_trigger_cases(repo, open_report):
    repo.write_skill()
    queries = {"should_trigger": ["Roll it out", "Ship it"], "should_not_trigger": ["Tell a joke"]}
    repo.write_file("skills/deploy/evals.json", {"trigger_evals": queries})
    page = open_report(run_with_reply({"skill": "deploy"}))
    assert get_texts(page, ".confusion-matrix tbody td") == ["2", "0", "1", "0"]
    assert get_texts(page, ".case > summary .query") == ["Tell a joke", "Roll it out", "Ship it"]


def test_page_links_and_filters_results_by_agent(open_report):
    passing_trial = make_trial_result(reply="From big")
    failing_trial = make_trial_result(make_failed_check_result("action"), reply="From small")
    findings = make_findings(
        make_case_result("case-1", passing_trial, agent="big", skill="a"),
        make_case_result("case-1", failing_trial, agent="small", skill="a"),
        make_case_result("case-2", agent="big", skill="b"),
        make_case_result("case-2", agent="small", skill="b"),
        agents={"big": "llm -m big", "small": "llm -m small"},
    )
    page = open_report(findings)
    expect(page.get_by_role("img")).to_have_count(2)
    page.locator(".disagreements a.FAIL").click()
    expect(page.locator(".case[open]")).to_contain_text("--cli 'llm -m small'")
    page.locator(".other-agents a").click()
    expect(page.locator(".case[open]")).to_contain_text("From big")
    page.get_by_role("button", name="agents disagree").click()
    assert get_texts(page, ".agent") == ["small", "big"]
    page.get_by_label("Agent", exact=True).select_option("big")
    assert get_texts(page, ".case-id") == ["evals/s/case-1"]
    assert_no_overflow_on_phone(page)


def test_trial_shows_message_once_when_checks_share_cause(repo, open_report):
    repo.write_case(expected={"action": "ship", "owner": "ops"})
    page = open_report(run_with_reply("I could not decide."), FIRST_CASE_FRAGMENT)
    assert page.locator(".check").count() == 2
    assert page.locator(".check .note").count() == 1


def test_causes_panel_is_hidden_when_no_cases_share_cause(open_report):
    page = open_report(make_findings(make_failed_case_result("a", "x"), make_failed_case_result("b", "y")))
    assert page.locator(".case").count() == 2
    assert not page.locator("#by-cause").is_visible()
