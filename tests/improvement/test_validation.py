"""Tests for the edits that `improve` accepts, in one plan or several rounds, and for the gains that it reports."""

import json
import re

import pytest
from msgspec.structs import replace

import skill_evals
from skill_evals import Settings
from skill_evals.errors import UsageError
from skill_evals.improvement.rounds import run_improvement_rounds
from skill_evals.improvement.session import ImprovementSession, load_source_run, merge_run_settings
from skill_evals.improvement.validation import apply_improvement_plan, build_improvement_plan
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.improvement import print_improvement_attempt
from skill_evals.store import edits
from skill_evals.store.store import RunStore

SKILL_PATH = "skills/deploy/SKILL.md"
CASES_PATH = "skills/deploy/evals/cases.yaml"
SERIAL_SETTINGS = Settings(jobs=1)


class StubEditor:
    """An editor that replaces `current` in `file` with the next of `replacements` on each call."""

    def __init__(self, *replacements, current="Be careful.", file=SKILL_PATH):
        self.prompts = []
        self._replacements = list(replacements)
        self._current_text = current
        self._file = file

    def __call__(self, prompt):
        self.prompts.append(prompt)
        item_number = int(re.search(r'"item": (\d+)', prompt)[1])
        replacement = self._replacements.pop(0)
        edit = {"item": item_number, "file": self._file, "current": self._current_text, "replacement": replacement}
        return json.dumps({"edits": [edit]})

    @property
    def seen_ticket_numbers(self):
        return set(re.findall(r"Ticket (\d+)", "".join(self.prompts)))


def run_stub_agent(prompt):
    """Return a reply in which FIX in `prompt` fixes field a, HARM breaks field b and MORE fixes field c."""
    return json.dumps({"a": int("FIX" in prompt), "b": int("HARM" not in prompt), "c": int("MORE" in prompt)})


@pytest.fixture
def skill_file(repo):
    cases = [
        {"name": f"c{index}", "prompt": f"Ticket {index}", "expected": dict.fromkeys("abc", 1)} for index in range(20)
    ]
    repo.write_file(CASES_PATH, {"skill": "..", "cases": cases})
    return repo.write_skill(body="Be careful.")


def create_session(editor, agent=run_stub_agent, **settings):
    """Run a benchmark, and return a session that tests the edits of `editor` with `agent`."""
    run = skill_evals.bench("skills", run_stub_agent, settings=SERIAL_SETTINGS)
    return ImprovementSession(run, editor, agent, None, merge_run_settings(run, Settings(**settings)))


def build_and_apply_plan(session, scopes=("target",)):
    return apply_improvement_plan(session, build_improvement_plan(session, scopes=scopes), scopes)


def get_ticket_numbers(cases):
    return {case.case_id.rpartition("c")[2] for case in cases}


def test_apply_plan_measures_gain_on_held_out_cases(skill_file):
    editor = StubEditor("Be careful. FIX")
    attempt = build_and_apply_plan(create_session(editor, cache=True))
    bench = attempt.findings.bench
    assert (attempt.is_accepted, bench.verdict, attempt.findings.run.spend.reused_calls) == (True, "helps", 0)
    assert len(editor.seen_ticket_numbers) == len(bench.cases) == 10
    assert editor.seen_ticket_numbers.isdisjoint(get_ticket_numbers(bench.cases))
    assert load_source_run(RunStore()).plan.experiment.baseline_variant == "without"


def test_apply_plan_reverts_edit_when_it_regresses(skill_file):
    original_content = skill_file.read_bytes()
    attempt = build_and_apply_plan(create_session(StubEditor("HARM")))
    assert (attempt.is_accepted, attempt.exit_status, skill_file.read_bytes()) == (False, 1, original_content)
    with pytest.raises(UsageError, match="no applied edits"):
        edits.undo_file_edits(RunStore(), str(skill_file.parent))


@pytest.mark.parametrize("exception_type", [RuntimeError, KeyboardInterrupt])
def test_apply_plan_reverts_edit_when_test_is_interrupted(skill_file, exception_type):
    original_content = skill_file.read_bytes()

    class FailingListener(skill_evals.Listener):
        def progressed(self, completed_count, expected_count):
            raise exception_type

    session = create_session(StubEditor("FIX"))
    session.listener = FailingListener()
    with pytest.raises(exception_type):
        build_and_apply_plan(session)
    assert skill_file.read_bytes() == original_content


def test_apply_plan_reverts_edit_when_agent_times_out(skill_file):
    def raise_timeout_after_edit(prompt):
        if "FIX" in prompt:
            raise TimeoutError
        return run_stub_agent(prompt)

    attempt = build_and_apply_plan(create_session(StubEditor("FIX"), raise_timeout_after_edit))
    assert (attempt.is_accepted, attempt.exit_status, "FIX" in skill_file.read_text()) == (False, 3, False)


def test_apply_plan_ignores_gain_from_change_made_after_benchmark(skill_file):
    session = create_session(StubEditor("Be careful!"))
    skill_file.write_text(skill_file.read_text() + "FIX\n")
    assert build_and_apply_plan(session).findings.bench.delta == 0


def test_build_plan_rejects_edit_that_quotes_prompt(skill_file):
    plan = build_improvement_plan(create_session(StubEditor('"ticket 7" -> {"a": 1}')), scopes=("target",))
    assert plan.get_edits("target") == []
    assert "writes the prompt" in plan.rejection_reasons[0]


def test_apply_plan_reverts_evals_edit_that_changes_failing_check(repo):
    repo.write_skill(body="Be careful.")
    cases_file = repo.write_file(CASES_PATH, "skill: ..\ncases:\n  - {name: c, prompt: Go, expected: {a: 1, b: 1}}\n")
    original_content = cases_file.read_bytes()
    attempt = build_and_apply_plan(create_session(StubEditor("a: 0", current="a: 1", file=CASES_PATH)), ("evals",))
    assert (attempt.is_accepted, attempt.exit_status, cases_file.read_bytes()) == (False, 1, original_content)


def test_merge_run_settings_inherits_no_permission(skill_file):
    run = skill_evals.run("skills", run_stub_agent)
    options = {"allow_exec": True, "sandbox": False, "pass_env": ("KEY",), "cli_cwd": "/", "agent": "plain", "jobs": 2}
    assert merge_run_settings(replace(run, plan=replace(run.plan, options=options)), Settings()) == Settings(jobs=2)


def test_rounds_commit_winning_edits_after_test_on_unused_cases(skill_file):
    original_content = skill_file.read_bytes()
    editor = StubEditor("Be careful. HARM", "Be careful. FIX", "Be careful. So.", "Be careful. MORE")
    outcome = run_improvement_rounds(create_session(editor), 9)
    attempts = [improvement_round.attempt for improvement_round in outcome.rounds]
    assert [attempt.is_accepted for attempt in attempts] == [False, True, False, True]
    assert skill_file.read_text().endswith("Be careful. MORE FIX\n")
    assert "HARM" in editor.prompts[1]
    final_findings = outcome.final_attempt.findings
    assert (final_findings.bench.verdict, final_findings.bench.delta, outcome.exit_status) == (
        "helps",
        pytest.approx(2 / 3),
        0,
    )
    round_case_ids = set()
    for attempt in attempts:
        round_case_ids.update(case.id for case in attempt.findings.run.cases)
    assert round_case_ids.isdisjoint(case.id for case in final_findings.run.cases)
    assert editor.seen_ticket_numbers.isdisjoint(get_ticket_numbers(attempts[1].findings.bench.cases))
    edits.undo_file_edits(RunStore(), str(skill_file.parent))
    assert skill_file.read_bytes() == original_content


def test_rounds_revert_winning_edit_when_final_score_is_lower(skill_file):
    completed_rounds = []
    failed_prompts = []

    def fail_once_in_final_test(prompt):
        if not completed_rounds:
            return run_stub_agent(prompt)
        should_fail = "FIX" in prompt and not failed_prompts
        if should_fail:
            failed_prompts.append(prompt)
        return json.dumps({"a": int(not should_fail), "b": 1, "c": 1})

    session = create_session(StubEditor("FIX"), fail_once_in_final_test)
    outcome = run_improvement_rounds(session, 1, on_round=completed_rounds.append)
    assert outcome.rounds[0].attempt.is_accepted is True
    assert outcome.final_attempt.is_accepted is False
    assert outcome.exit_status == 0
    assert "FIX" not in skill_file.read_text()


def test_rounds_retain_winning_edit_when_editor_fails_later(skill_file):
    outcome = run_improvement_rounds(create_session(StubEditor("Be careful. FIX")), 3)
    assert len(outcome.rounds) == 1
    assert outcome.final_attempt.is_accepted is True
    assert "proposed no edits" in outcome.stop_reason


def test_rounds_improve_description_for_trigger_cases(repo):
    skill_file = repo.write_skill()
    queries = []
    for verb in ("Ship", "Eat"):
        for number in range(16):
            queries.append({"query": f"{verb} build {number}", "should_trigger": verb == "Ship"})
    repo.write_file("skills/deploy/evals/trigger-evals.json", queries)

    def select_skill(prompt):
        return json.dumps({"skill": "deploy" if "shipping" in prompt and "Ship build" in prompt else None})

    skill_evals.run("skills", select_skill)
    editor = StubEditor("deploy and shipping work.", current="deploy work.")
    session = ImprovementSession(load_source_run(RunStore()), editor, select_skill, None, SERIAL_SETTINGS)
    outcome = run_improvement_rounds(session, 2)
    assert '"fix": "the description"' in editor.prompts[0]
    assert (outcome.final_attempt.findings.bench.verdict, "shipping" in skill_file.read_text()) == ("helps", True)


def test_rounds_reserve_budget_for_final_test(repo):
    repo.write_skill(body="Be careful.")
    cases = [{"name": f"c{index}", "prompt": f"Ticket {index}", "expected": {"a": 1, "b": 1}} for index in range(6)]
    repo.write_file(CASES_PATH, {"skill": "..", "cases": cases})
    edit = {"item": 1, "file": SKILL_PATH, "current": "Be careful.", "replacement": "Be careful. FIX"}
    paid_agent = repo.create_agent(f"""
        note(1)
        answer = {{"edits": [{edit}]}} if "Propose one" in prompt else {{"a": int("FIX" in prompt), "b": 0}}
        result_event = dict(type="result", subtype="success", is_error=False, num_turns=1, total_cost_usd=1)
        say(result_event | dict(result=json.dumps(answer)))""")
    repo.run_cli(
        "bench", "--cli", paid_agent, "--agent", "claude", "--deliver", "inline", "--repeat", 1, "--no-baseline"
    )
    result = repo.run_cli("improve", "--cli", paid_agent, "--rounds", 5, "--max-cost", 24, "-j", 1)
    assert "Round 2" not in result.stdout
    assert "The final test" in result.stdout
    assert "Applied 1 edit" in result.stdout
    assert len(repo.agent_log) - 6 <= 24


def create_saving_agent(skill_file, old_text, new_text, observed_texts):
    """Return an agent that, on its first call with an edit, replaces `old_text` in `skill_file` as a user would."""

    def run_agent(prompt):
        if not observed_texts and ("FIX" in prompt or "HARM" in prompt):
            observed_texts.append(skill_file.read_text())
            skill_file.write_text(observed_texts[0].replace(old_text, new_text))
        return run_stub_agent(prompt)

    return run_agent


@pytest.mark.parametrize(("replacement", "expected_rule"), [("FIX", "FIX"), ("HARM", "Be careful.")])
def test_apply_plan_keeps_concurrent_change_to_another_line(repo, skill_file, replacement, expected_rule):
    original_text = skill_file.read_text()
    observed_texts = []
    agent = create_saving_agent(skill_file, "Helps with", "Assists with", observed_texts)
    build_and_apply_plan(create_session(StubEditor(replacement), agent, jobs=1))
    assert observed_texts == [original_text]
    user_text = original_text.replace("Helps with", "Assists with")
    assert skill_file.read_text() == user_text.replace("Be careful.", expected_rule)


def test_apply_plan_keeps_both_versions_when_merge_conflicts(repo, skill_file, capsys):
    original_text = skill_file.read_text()
    agent = create_saving_agent(skill_file, "Be careful.", "Be quick.", [])
    attempt = build_and_apply_plan(create_session(StubEditor("FIX"), agent, jobs=1))
    print_improvement_attempt(Console(), attempt)
    output = capsys.readouterr().out
    assert attempt.exit_status == 2
    assert "The change helps" in output
    assert "Did not apply 1 edit: they cannot be merged" in output
    assert skill_file.read_text() == original_text.replace("Be careful.", "Be quick.")
    [saved_path] = repo.root.glob(".skill-eval/conflicts/*/SKILL.md")
    assert saved_path.read_text() == original_text.replace("Be careful.", "FIX")


def test_undo_keeps_later_change_to_another_line(repo, skill_file):
    original_text = skill_file.read_text()
    build_and_apply_plan(create_session(StubEditor("FIX")))
    skill_file.write_text(skill_file.read_text().replace("Helps with", "Assists with"))
    edits.undo_file_edits(RunStore(), str(repo.root))
    assert skill_file.read_text() == original_text.replace("Helps with", "Assists with")
