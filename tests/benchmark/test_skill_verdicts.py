"""The verdict on each skill, and the cases that count toward it."""

import json
from xml.etree import ElementTree

import pytest

import skill_evals
from skill_evals import Settings
from skill_evals.analysis.findings import compare

CLAUDE_STUB = """#!/bin/sh
prompt=$(cat) reply=wrong
case $prompt in *control*) reply=right ;; esac
echo '{"type":"system","subtype":"init","session_id":"1","tools":["Skill"]}'
if [ -f .claude/skills/deploy/SKILL.md ] && echo "$prompt" | grep -q 'TRIGGER'; then
  reply=right
  echo '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"Skill",
    "input":{"skill":"deploy"}}]}}' | tr -d '\\n'
  echo
  echo '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"1","content":"ok"}]}}'
fi
echo '{"type":"result","subtype":"success","is_error":false,"num_turns":1,"result":"'$reply'"}'
"""


def build_cases(prompt_prefix, case_count, **fields):
    return [{"prompt": f"{prompt_prefix} {index}", "expected": {"a": 1}, **fields} for index in range(case_count)]


def write_suite(repo, name, cases, body="MAGIC"):
    repo.write_file(f"skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: Test skill.\n---\n{body}\n")
    repo.write_file(f"skills/{name}/evals/cases.yaml", {"skill": "..", "cases": cases})


def answer_prompt(prompt):
    """Pass a `gain` case only with the skill, a `loss` case only without it, and a `tie` case always."""
    has_skill = "MAGIC" in prompt
    outcomes = {"gain": has_skill, "loss": not has_skill, "tie": True}
    return json.dumps({"a": int(outcomes[prompt.split()[-2]])})


def run_bench(**settings):
    return skill_evals.analyse(skill_evals.bench("skills", answer_prompt, settings=Settings(jobs=1, **settings)))


def list_verdicts(findings):
    return [effect.verdict for effect in findings.bench.effects_by_skill.values()]


def test_bench_reports_harmful_skill_in_every_format_when_pooled_delta_is_positive(repo):
    write_suite(repo, "harmful", build_cases("loss", 8))
    write_suite(repo, "useful", build_cases("gain", 24))
    findings = run_bench()
    assert (findings.bench.verdict, findings.bench.delta, findings.exit_status) == ("hurts", 0.5, 1)
    assert (findings.bench.has_stopped_early, findings.run.spend.agent_calls) == (True, 64)

    result = repo.run_cli("report", "--markdown", "r.md", "--html", "r.html", "--junit", "r.xml")
    for text in result.stdout, (repo.root / "r.md").read_text(), (repo.root / "r.html").read_text():
        assert "skills/harmful: The target hurts" in text
        assert "skills/useful: The target helps" in text
        assert "Smallest detectable gain" in text
    failed_cases = ElementTree.parse(repo.root / "r.xml").findall("*[@name='skill verdicts']/testcase[failure]")
    assert [case.get("name") for case in failed_cases] == ["skills/harmful"]
    skills = json.loads(repo.run_cli("report", "--json").stdout)["bench"]["skills"]
    assert [effect["verdict"] for effect in skills.values()] == ["hurts", "helps"]


@pytest.mark.parametrize(("other_case_count", "expected_verdict"), [(6, "cannot tell"), (7, "helps")])
def test_holm_method_relaxes_alpha_only_after_a_verdict(repo, other_case_count, expected_verdict):
    write_suite(repo, "first", build_cases("gain", 6))
    write_suite(repo, "second", build_cases("gain", other_case_count))
    assert list_verdicts(run_bench(repeat=1)) == [expected_verdict] * 2


def test_bench_runs_every_repeat_when_one_skill_is_undecided(repo):
    write_suite(repo, "first", build_cases("gain", 12))
    write_suite(repo, "second", build_cases("tie", 8))
    findings = run_bench()
    assert (list_verdicts(findings), findings.run.spend.agent_calls) == (["helps", "cannot tell"], 120)


def test_bench_detects_pooled_loss_when_each_skill_has_too_few_cases(repo):
    for name in "abc":
        write_suite(repo, name, build_cases("loss", 3))
    findings = run_bench(repeat=1)
    assert (list_verdicts(findings), findings.bench.verdict, findings.exit_status) == (["cannot tell"] * 3, "hurts", 1)


def test_compare_gives_each_skill_a_verdict(repo):
    runs = []
    for body in "Plain", "MAGIC":
        write_suite(repo, "harmful", build_cases("loss", 7), body)
        write_suite(repo, "useful", build_cases("gain", 20), body)
        runs.append(skill_evals.run("skills", answer_prompt))
    findings = compare(*runs)
    assert (list_verdicts(findings), findings.bench.verdict) == (["hurts", "helps"], "hurts")


def test_bench_counts_identical_cases_once(repo):
    write_suite(repo, "deploy", build_cases("gain", 2) * 4)
    comparison = run_bench(repeat=1).bench
    assert (comparison.verdict, len(comparison.cases), len(comparison.duplicate_case_ids)) == ("cannot tell", 2, 6)
    assert comparison.min_detectable_gain is None


@pytest.mark.parametrize(("authored_count", "expected_reason"), [(2, None), (0, "generated cases")])
def test_bench_claims_no_gain_from_generated_cases(repo, authored_count, expected_reason):
    write_suite(repo, "deploy", build_cases("tie", authored_count) + build_cases("gain", 8, tags=["generated"]))
    comparison = run_bench(repeat=1).bench
    assert (comparison.verdict, comparison.withheld_reason) == ("cannot tell", expected_reason)


@pytest.mark.parametrize(("gain_count", "expected_verdict"), [(5, "cannot tell"), (6, "helps")])
def test_min_detectable_gain_is_the_threshold_of_the_verdict(repo, gain_count, expected_verdict):
    write_suite(repo, "deploy", build_cases("gain", gain_count) + build_cases("tie", 20 - gain_count))
    comparison = run_bench(repeat=1).bench
    assert (comparison.verdict, comparison.min_detectable_gain) == (expected_verdict, 0.3)


def run_bench_with_negative_control(repo, control_prompt, *arguments, positive_prompt="TRIGGER"):
    repo.write_skill()
    assertions = [{"type": "contains", "value": "right"}]
    evals = [
        {"id": "positive", "prompt": positive_prompt, "expected_skill": "deploy", "assertions": assertions},
        {"id": "control", "prompt": control_prompt, "expected_skill": None, "assertions": assertions},
    ]
    repo.write_file("skills/deploy/evals/evals.json", {"evals": evals})
    repo.write_file("agent.sh", CLAUDE_STUB)
    (repo.root / "agent.sh").chmod(0o755)
    return repo.run_cli("bench", "skills", "--cli", "./agent.sh", "--agent", "claude", "--repeat", "1", *arguments)


@pytest.mark.parametrize(("control_prompt", "expected_exit_code"), [("control", 0), ("control TRIGGER", 1)])
def test_bench_grades_negative_control_in_both_variants(repo, control_prompt, expected_exit_code):
    result = run_bench_with_negative_control(repo, control_prompt, "--json")
    comparison = json.loads(result.stdout)["bench"]
    assert (result.exit_code, comparison["errors"], comparison["never_loaded"]) == (expected_exit_code, 0, [])


@pytest.mark.parametrize(
    ("positive_prompt", "expected_advice"),
    [
        ("TRIGGER", "passes on both, as a negative control should: keep"),
        ("TRIGGER control", "make the eval stricter, except for 2 negative control checks"),
    ],
)
def test_baseline_advice_exempts_negative_control_in_every_format(repo, positive_prompt, expected_advice):
    arguments = "--no-gate", "--markdown", "r.md", "--html", "r.html"
    result = run_bench_with_negative_control(repo, "control", *arguments, positive_prompt=positive_prompt)
    for text in result.stdout, (repo.root / "r.md").read_text(), (repo.root / "r.html").read_text():
        assert expected_advice in text
    _, _, baseline_listing = result.stdout.partition(expected_advice)
    assert "/control: " not in baseline_listing
    assert ("/positive: " in baseline_listing) == ("control" in positive_prompt)


def test_gate_omits_negative_control_from_too_easy_cases(repo):
    result = run_bench_with_negative_control(repo, "control", "--json", positive_prompt="TRIGGER control")
    assert json.loads(result.stdout)["ending"]["too_easy"] == ["skills/deploy/evals/evals.json/positive"]


def test_html_report_omits_reference_files_that_were_not_sent(repo):
    write_suite(repo, "deploy", build_cases("gain", 1))
    repo.write_file("skills/deploy/references/data.csv", "UNSENT_ROW")
    skill_evals.run("skills", answer_prompt)
    repo.run_cli("report", "--html", "r.html")
    page = (repo.root / "r.html").read_text()
    assert "MAGIC" in page
    assert "UNSENT_ROW" not in page


@pytest.mark.parametrize("filename", ["examples.md", "examples.json"])
def test_bench_and_compare_claim_no_gain_when_reference_file_quotes_duplicated_cases(repo, filename):
    cases = build_cases("Classify the gain", 8) * 2
    write_suite(repo, "deploy", cases, body="Plain")
    before = skill_evals.run("skills", answer_prompt)
    write_suite(repo, "deploy", cases)
    repo.write_file(f"skills/deploy/references/{filename}", json.dumps(cases))
    after = skill_evals.run("skills", answer_prompt)
    assert compare(before, after).bench.withheld_reason == "seen cases"
    assert run_bench(repeat=1).bench.withheld_reason == "seen cases"
