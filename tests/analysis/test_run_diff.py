"""The comparison of two runs by `compare`."""

import json
import shutil

import pytest
from msgspec.structs import replace
from repo import SHIP_REPLY

import skill_evals
from skill_evals import Selection, Settings
from skill_evals.analysis.findings import compare

CORRECT_REPLY = json.dumps(SHIP_REPLY)
INCORRECT_REPLY = '{"action": "hold"}'


def run_evals(agent, selection=None, **settings):
    return skill_evals.run("evals", agent, selection=selection or Selection(), settings=Settings(jobs=1, **settings))


def get_correct_reply(_):
    return CORRECT_REPLY


def get_incorrect_reply(_):
    return INCORRECT_REPLY


def create_cycling_agent(*replies):
    """Return an agent that cycles through `replies`, separately for each prompt."""
    received_prompts = []

    def get_reply(prompt):
        received_prompts.append(prompt)
        return replies[(received_prompts.count(prompt) - 1) % len(replies)]

    return get_reply


def test_compare_lists_cases_whose_status_changed(repo):
    repo.write_cases(4)
    repo.run_with_agent(repo.create_agent(f"say({{}} if 'action 1' in prompt else {SHIP_REPLY})"))
    shutil.rmtree(repo.root / "evals/s/case-2")
    repo.write_case("case-9")
    repo.run_with_agent(
        repo.create_agent(f"say({{}} if 'action 0' in prompt else {SHIP_REPLY}); sys.exit('action 3' in prompt)")
    )
    result = repo.run_cli("compare", "last~1", "last", "--json", "--markdown", "changes.md")
    changed_ids = [result.json[key] for key in ("newly_failing", "newly_passing", "removed", "no_verdict", "added")]
    assert changed_ids == [[f"evals/s/case-{number}"] for number in (0, 1, 2, 3, 9)]
    assert (result.exit_code, result.json["bench"]["delta"]) == (1, 0)
    assert "Regression: 1" in (repo.root / "changes.md").read_text()
    assert "Removed: 1" in (repo.root / "changes.md").read_text()


def test_compare_uses_every_repeat_of_both_runs(repo):
    repo.write_case()
    repo.run_with_agent(repo.create_agent(f"say({SHIP_REPLY})"))
    repo.run_with_agent(
        repo.create_agent(f"note(1); say({SHIP_REPLY} if noted() == 1 else {{}})"), "--repeat", 5, "-j", 1
    )
    assert repo.run_cli("compare", "--json").json["bench"]["delta"] == -0.8


def test_compare_reports_helps_when_gain_is_significant(repo):
    repo.write_cases(8)
    assert compare(run_evals(get_incorrect_reply), run_evals(get_correct_reply)).bench.verdict == "helps"


@pytest.mark.parametrize(
    "selection", [Selection(last_failed=True), Selection(k=tuple(f"case-{number}" for number in range(8)))]
)
def test_compare_withholds_gain_in_every_report_when_failed_cases_were_selected(repo, selection):
    repo.write_cases(10)
    before = run_evals(lambda prompt: CORRECT_REPLY if prompt.split()[-1] in ("8.", "9.") else INCORRECT_REPLY)
    after = run_evals(get_correct_reply, selection)
    comparison = compare(before, after).bench
    assert (comparison.delta, comparison.withheld_reason) == (1, "chosen cases")
    result = repo.run_cli("compare", "--markdown", "changes.md", "--html", "changes.html")
    reports = [(repo.root / name).read_text() for name in ("changes.md", "changes.html")]
    for text in (result.stdout, *reports):
        assert "because they had failed" in text
        assert "change helps" not in text


def test_compare_lists_cases_as_changed_when_expectations_were_rewritten(repo):
    repo.write_cases(8)
    before = run_evals(get_incorrect_reply)
    for number in range(8):
        repo.write_file(f"evals/s/case-{number}/expected.json", INCORRECT_REPLY)
    findings = compare(before, run_evals(get_incorrect_reply))
    assert (findings.bench.verdict, findings.changes.newly_passing, len(findings.changes.changed)) == (
        "cannot tell",
        [],
        8,
    )


def test_compare_excludes_changed_case_from_delta(repo):
    repo.write_cases(3)
    before = run_evals(get_incorrect_reply)
    repo.write_file("evals/s/case-0/prompt.md", "Just ship.")
    findings = compare(before, run_evals(lambda prompt: CORRECT_REPLY if "Just" in prompt else INCORRECT_REPLY))
    assert (findings.bench.delta, findings.changes.changed) == (0, ["evals/s/case-0"])


def test_compare_withholds_gain_when_instructions_quote_answers(repo):
    repo.write_cases(8)
    repo.write_file("evals/s/system-prompt.md", "Decide.")
    before = run_evals(get_incorrect_reply)
    repo.write_file("evals/s/system-prompt.md", "\n".join(f'"choose action {number}" -> ship' for number in range(8)))
    assert compare(before, run_evals(get_correct_reply)).bench.withheld_reason == "seen cases"


def test_compare_withholds_gain_when_grading_differs(repo):
    repo.write_cases(8)
    assert (
        compare(run_evals(get_incorrect_reply, exact=True), run_evals(get_correct_reply)).bench.withheld_reason
        == "other grading"
    )


def test_compare_excludes_trials_that_depend_on_earlier_failures(repo):
    repo.write_cases(8)
    findings = compare(
        run_evals(get_incorrect_reply),
        run_evals(create_cycling_agent(INCORRECT_REPLY, CORRECT_REPLY), repeat=3, min_passes=1),
    )
    assert (findings.bench.delta, len(findings.changes.newly_passing)) == (0, 8)


def test_compare_exits_1_and_states_uncertainty_when_runs_have_one_repeat(repo):
    repo.write_cases(2)
    run_evals(get_correct_reply)
    repo.write_case("case-new", {"action": "other"})
    run_evals(lambda prompt: INCORRECT_REPLY if "action 0" in prompt else CORRECT_REPLY)
    result = repo.run_cli("compare")
    assert result.exit_code == 1
    for expected_text in ("cannot tell a regression from chance", "share of checks", "Added, and failing: 1"):
        assert expected_text in result.stdout


def test_compare_exits_0_when_noise_explains_regression(repo):
    repo.write_cases(20)
    noisy_agent = create_cycling_agent(CORRECT_REPLY, INCORRECT_REPLY)

    def create_agent(first_case_reply, other_cases_agent):
        return lambda prompt: first_case_reply if "action 0" in prompt else other_cases_agent(prompt)

    for other_cases_agent, expected_exit_status in ((noisy_agent, 0), (get_correct_reply, 1)):
        before = run_evals(create_agent(CORRECT_REPLY, other_cases_agent), repeat=2)
        after = run_evals(create_agent(INCORRECT_REPLY, other_cases_agent), repeat=2)
        assert compare(before, after).exit_status == expected_exit_status
        assert "case-0: action  (unconfirmed: 0/2 against 2/2)" in repo.run_cli("compare").stdout


def test_compare_matches_agents_by_name(repo):
    repo.write_cases(8)
    findings = compare(
        run_evals({"a": get_correct_reply, "b": get_incorrect_reply}),
        run_evals({"b": get_correct_reply, "a": get_correct_reply, "c": get_incorrect_reply}),
    )
    assert {agent: bench.verdict for agent, bench in findings.benches.items()} == {"a": "cannot tell", "b": "helps"}
    assert findings.changes.newly_passing[0] == "evals/s/case-0 [b]"
    assert (len(findings.changes.added_failing), findings.exit_status) == (8, 0)


def test_compare_matches_prompts_when_run_has_no_digests(repo):
    repo.write_cases(2)
    before = run_evals(get_incorrect_reply)
    before = replace(before, cases=[replace(case, task="", expectations="") for case in before.cases])
    repo.write_file("evals/s/case-0/prompt.md", "Just ship.")
    changes = compare(before, run_evals(get_correct_reply)).changes
    assert (changes.changed, changes.newly_passing) == (["evals/s/case-0"], ["evals/s/case-1"])


def create_agent_failing_below(limit):
    """Return an agent that fails the cases whose number is below `limit`."""
    return lambda prompt: INCORRECT_REPLY if int(prompt.split()[-1].rstrip(".")) < limit else CORRECT_REPLY


@pytest.mark.parametrize(
    ("selected_numbers", "expected_reason"), [(range(10), "chosen cases"), (range(0, 40, 2), None)]
)
def test_compare_detects_selection_bias_when_selection_includes_some_passes(repo, selected_numbers, expected_reason):
    repo.write_cases(40)
    before = run_evals(create_agent_failing_below(9 if expected_reason else 20))
    after = run_evals(get_correct_reply, Selection(k=tuple(f"case-{number}" for number in selected_numbers)))
    assert compare(before, after).bench.withheld_reason == expected_reason


def test_compare_detects_selection_bias_when_cache_reruns_only_failed_cases(repo):
    repo.write_cases(8)
    for number in range(8):
        repo.write_case(f"case-{number}", prompt=f"Easy {number}.", suite="evals/t")
    repo.write_file("evals/s/system-prompt.md", "Decide.")

    def get_reply(prompt):
        return INCORRECT_REPLY if "Decide." in prompt else CORRECT_REPLY

    get_reply.cache_key = "same"
    before = run_evals(get_reply)
    repo.write_file("evals/s/system-prompt.md", "Decide!")
    assert compare(before, run_evals(get_reply, cache=True)).bench.withheld_reason == "chosen cases"
    assert compare(before, run_evals(get_reply)).bench.verdict == "helps"


def test_compare_withholds_regression_when_repeat_counts_differ(repo):
    repo.write_cases(20)
    findings = compare(
        run_evals(get_correct_reply),
        run_evals(create_cycling_agent(CORRECT_REPLY, CORRECT_REPLY, CORRECT_REPLY, INCORRECT_REPLY), repeat=4),
    )
    assert (findings.bench.delta, findings.bench.withheld_reason, findings.exit_status) == (-0.25, "uneven repeats", 0)
    assert compare(run_evals(get_correct_reply), run_evals(get_incorrect_reply, repeat=4)).bench.verdict == "hurts"


def test_compare_withholds_gain_when_installed_skill_quotes_answers(repo):
    repo.write_evals_json(*[{"assertions": [{"type": "contains", "value": "canary"}]}] * 8)
    agent = repo.create_agent("""
        skill = open(".claude/skills/deploy/SKILL.md").read()
        say({"type": "result", "subtype": "success", "result": "canary" if "canary" in skill else "no"})
    """)
    for body in ("Be brief.", "\n".join(f"Task {number}: canary" for number in range(1, 9))):
        repo.write_skill(body=body)
        repo.run_with_agent(agent, "--agent", "claude")
    assert repo.run_cli("compare", "--json").json["bench"]["withheld"] == "seen cases"
