"""Tests for the `improve` command."""

import json

import pytest
from repo import posix_only, run_in_terminal

SKILL_PATH = "skills/deploy/SKILL.md"
EVALS_PATH = "skills/deploy/evals/evals.json"
# This agent prints "known", followed by the word that each "say" rule in its prompt names.
AGENT_SCRIPT = "import re; note(prompt); print('known', *re.findall(r'say (\\w+)', prompt))"


def build_case_expecting(*words):
    return {"assertions": [{"name": word, "type": "contains", "value": word} for word in words]}


@pytest.fixture
def agent(repo):
    """The command of an agent that has been benchmarked and that also acts as the editor."""
    skill_file = repo.write_skill()
    skill_file.write_bytes(b"\xef\xbb\xbf" + skill_file.read_bytes().replace(b"\n", b"\r\n"))
    repo.write_file("README.md", "Hands off.")
    repo.write_evals_json(build_case_expecting("canary", "rollback"), build_case_expecting("known"))
    edits = [
        {"item": 1, "file": "README.md", "current": "Hands off.", "replacement": "x"},
        {"item": 1, "file": EVALS_PATH, "current": '"value": "rollback"', "replacement": '"value": "known"'},
        {"item": 1, "file": SKILL_PATH, "current": "Never there.", "replacement": "x"},
        {"item": 1, "file": SKILL_PATH, "current": "\nAlways say canary.", "replacement": "\nsay canary\nsay rollback"},
        {"item": 2, "file": EVALS_PATH, "current": '"value": "known"', "replacement": '"value": '},
        {"item": 2, "file": EVALS_PATH, "current": '"value": "known"', "replacement": '"value": "canary"'},
    ]
    agent = repo.create_agent(f"if 'Propose one' in prompt: say({{'edits': {edits}}}); sys.exit()\n{AGENT_SCRIPT}")
    repo.run_cli("bench", "--cli", agent, "--repeat", 1)
    return agent


def test_improve_ranks_and_locates_items_without_editor(repo, agent):
    items = repo.run_cli("improve", "--json").json["items"]
    assert [(item["quadrant"], item["file"], item["edit"]) for item in items] == [
        ("unreachable", SKILL_PATH, None),
        ("baseline", EVALS_PATH, None),
    ]
    assert items[0]["lines"] == [7, 9]
    assert "rollback: 0/1 with, 0/2 without" in items[0]["evidence"]


def test_improve_proposes_applies_and_undoes_edit(repo, agent):
    original_content = (repo.root / SKILL_PATH).read_bytes()
    proposal_result = repo.run_cli("improve", "--cli", agent)
    assert proposal_result.stdout.count("Dropped an edit") == 4
    assert "+ say rollback" in proposal_result.stdout
    assert (repo.root / SKILL_PATH).read_bytes() == original_content
    repo.run_cli("improve")  # A call without an editor must not replace the saved plan.
    apply_result = repo.run_cli("improve", "--cli", agent, "--plan", ".skill-eval/plan.json", "--apply", "target")
    assert apply_result.exit_code == 0
    assert "Cannot tell from 1 case" in apply_result.stdout
    assert "A gain takes 6" in apply_result.stdout
    assert (repo.root / SKILL_PATH).read_bytes() == original_content.replace(
        b"Always say canary.", b"say canary\r\nsay rollback"
    )
    assert repo.run_cli("improve", "--undo").exit_code == 0
    assert (repo.root / SKILL_PATH).read_bytes() == original_content


def test_improve_refuses_to_edit_or_restore_changed_file(repo, agent):
    repo.write_file("plan.json", repo.run_cli("improve", "--cli", agent, "--json").stdout)
    apply_arguments = ("improve", "--cli", agent, "--plan", "plan.json", "--apply")
    repo.write_skill(body="Always say canary. Mine.")
    assert "has changed since the plan" in repo.run_cli(*apply_arguments, "both").stderr
    evals_result = repo.run_cli(*apply_arguments, "evals")
    assert evals_result.exit_code == 0
    assert "helps" not in evals_result.stdout
    assert "Signal: 2 checks" in evals_result.stdout
    repo.write_file(EVALS_PATH, "[]")
    assert "has changed since" in repo.run_cli("improve", "--undo").stderr


def test_improve_requires_bench_cli_when_editor_differs_from_agent(repo, agent):
    editor = repo.create_stub_agent({"edits": []})
    initial_call_count = len(repo.agent_log)
    result = repo.run_cli("improve", "--cli", editor, "--rounds", 2)
    assert result.exit_code == 2
    assert "--bench-cli" in result.stderr
    assert len(repo.agent_log) == initial_call_count


def test_improve_reports_outdated_cases(repo, agent):
    repo.write_evals_json(build_case_expecting("other"), build_case_expecting("known"))
    assert "Changed or removed since the run" in repo.run_cli("improve").stdout
    repo.write_evals_json(build_case_expecting("other"))
    assert repo.run_cli("improve").exit_code == 2


@posix_only
def test_improve_prompts_for_scope_in_terminal(repo, agent):
    assert "Nothing was changed" in run_in_terminal(["improve", "--cli", agent], ("Which?", ""))
    assert "Applied 2 edits" in run_in_terminal(["improve", "--cli", agent], ("Which?", "b"))
    assert json.loads((repo.root / EVALS_PATH).read_text())["evals"][1]["assertions"][0]["value"] == "canary"
