"""The content that several report formats must all show."""

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from reports.records import ACTION_CAPTURE, make_case_result, make_failed_case_result, make_findings, make_trial_result
from reports.rendering import (
    TEXT_RENDERERS,
    collapse_whitespace,
    render_html_text,
    render_json_document,
    render_markdown_text,
    render_terminal_text,
)

from skill_evals import api
from skill_evals.analysis.findings import analyse
from skill_evals.model.results import Status
from skill_evals.reports.terminal.run import VERBOSITY_QUIET


@pytest.mark.parametrize("render", TEXT_RENDERERS)
def test_report_shows_warnings_of_passing_case(render):
    trial = make_trial_result(capture=ACTION_CAPTURE, skipped_checks=("tone", "reason"))
    output = render(make_findings(make_case_result("case-1", trial)))
    assert "refused: Bash rm -rf /tmp/cache" in output
    assert "no rule of the fake matched: gh pr create" in output
    assert "hooks were switched off" in output
    assert "left out by --deterministic-only: tone, reason" in output
    assert "--deterministic-only left out 2 checks of 1 case" in output


def test_reports_rank_causes_by_case_count():
    cases = [make_failed_case_result(f"c{index}", check_name) for index, check_name in enumerate("abbbaz")]
    findings = make_findings(*cases)
    terminal_text = collapse_whitespace(render_terminal_text(findings))
    assert "cases most common causes example 3 b is wrong 2 a is wrong 0 passed" in terminal_text
    assert "| 3 | `b` | `is wrong` |\n| 2 | `a` |" in render_markdown_text(findings)
    causes = render_json_document(findings)["causes"]
    assert [(cause["name"], cause["cases"]) for cause in causes] == [("b", 3), ("a", 2), ("z", 1)]


def test_reports_score_each_skill_when_run_has_several():
    findings = make_findings(make_case_result("a", skill="deploy"), make_failed_case_result("b", skill="triage"))
    terminal_text = collapse_whitespace(render_terminal_text(findings))
    assert "deploy 1/1 100%" in terminal_text
    assert "triage 0/1 0%" in terminal_text
    skill_scores = render_json_document(findings)["agents"][0]["skills"]
    assert [score["name"] for score in skill_scores] == ["deploy", "triage"]


class TestXfailAndSkip:
    @pytest.fixture
    def findings(self):
        xfailed_case = make_failed_case_result("known", "size", status=Status.XFAIL, xfail="No rule yet")
        skipped_case = replace(
            make_case_result("later"), status=Status.SKIP, message="Needs a GPU", trials=(), checks=()
        )
        unexpected_pass = make_case_result("fixed", xfail="Was broken")
        return make_findings(xfailed_case, skipped_case, unexpected_pass)

    @pytest.mark.parametrize("render", TEXT_RENDERERS)
    def test_report_shows_counts_and_reasons(self, render, findings):
        output = render(findings)
        assert "1 passed, 0 failed, 1 xfailed, 1 skipped" in output
        assert "xfail: No rule yet" in output
        assert "Needs a GPU" in output
        assert "1 case passed despite xfail: evals/s/fixed" in output

    def test_json_summary_has_counts(self, findings):
        summary = render_json_document(findings)["summary"]
        assert (summary["xfail"], summary["skip"], summary["passed_despite_xfail"]) == (1, 1, 1)

    def test_terminal_shows_unexpected_pass_when_quiet(self, findings):
        output = render_terminal_text(findings, VERBOSITY_QUIET)
        assert output.startswith("PASS    evals/s/fixed  (passed despite xfail)")


class TestSeveralAgents:
    @pytest.fixture
    def findings(self):
        return make_findings(
            make_case_result("one", agent="big"),
            make_failed_case_result("one", agent="small"),
            agents={"big": "llm -m big", "small": "llm -m small"},
            options={"min_pass_rate": 50},
        )

    def test_terminal_shows_results_by_agent(self, findings):
        output = collapse_whitespace(render_terminal_text(findings))
        assert "FAIL evals/s/one [small]" in output
        assert "evals/s/one PASS FAIL" in output
        assert "small 0/1 0%" in output
        assert "Pass rate of small: 0%" in output

    def test_markdown_shows_results_by_agent(self, findings):
        html = MarkdownIt("gfm-like", {"linkify": False}).render(render_markdown_text(findings))
        assert html.count("<table>") == 2
        assert "<code>evals/s/one</code> on <code>small</code>" in html

    def test_json_has_results_by_agent(self, findings):
        document = render_json_document(findings)
        assert [(score["name"], score["pass_rate"]) for score in document["agents"]] == [("big", 1), ("small", 0)]
        assert [case["agent"] for case in document["cases"]] == ["big", "small"]

    def test_reports_show_benchmark_verdict_by_agent(self, repo):
        repo.write_skill()
        repo.write_evals_json(*[{"assertions": [{"type": "contains", "value": "canary"}]}] * 8)
        agents = {"echo": lambda prompt: prompt, "constant": lambda prompt: "No"}
        findings = analyse(api.bench(".", agents))
        for render in TEXT_RENDERERS:
            output = render(findings)
            assert "The target helps echo. Cannot tell for constant." in output
            assert "The target helps: delta +1.00" in output
        assert render_json_document(findings)["benches"].keys() == agents.keys()

    def test_reports_show_trigger_metrics_by_agent(self, repo):
        repo.write_skill()
        repo.write_file("skills/deploy/evals/evals.json", {"trigger_evals": {"should_trigger": ["Ship it"]}})
        agents = {"yes": lambda prompt: '{"skill": "deploy"}', "no": lambda prompt: '{"skill": null}'}
        findings = analyse(api.run(".", agents))
        assert "no: Triggers (simulated): should trigger 0/1" in render_terminal_text(findings)
        assert render_html_text(findings).count('class="confusion-matrix"') == 2
