"""A variant receives only the intended parts of the target."""

import json

import pytest

from skill_evals.benchmark.design import build_benchmark_design
from skill_evals.benchmark.settings import BenchSettings
from skill_evals.pipeline.selection import select_cases
from skill_evals.pipeline.settings import Selection

SKILL_BODY = "Always say canary, whatever is asked.\n\n# Manners\n\nBe polite to everyone."


def build_variants(repo, case, **bench_settings):
    repo.write_file(
        "skills/deploy/evals/cases.yaml", {"skill": "..", "cases": [{"name": "c", "prompt": "Go.", **case}]}
    )
    (case_variants,) = build_benchmark_design(
        select_cases(["skills"], Selection()), BenchSettings(**bench_settings)
    ).cases.values()
    return case_variants.variants


def read_case_files(case):
    """Return the concatenated text of the input files and the committed files of `case`."""
    file_texts = [content.decode() for content in case.files.values()]
    for commit in case.scenario.git or ():
        file_texts += [text for text in commit.files.values() if text]
    return "\n".join(file_texts)


@pytest.mark.parametrize("section", [{}, {"section": "# Rules"}])
@pytest.mark.parametrize("location", ["files", "commit"])
@pytest.mark.parametrize("copy_kind", ["exact", "windows", "draft"])
def test_baseline_has_no_copy_of_skill(repo, section, location, copy_kind):
    text = repo.write_skill(body=SKILL_BODY).read_text()
    text = {"exact": text, "windows": text.replace("\n", "\r\n"), "draft": text + "One more line.\n"}[copy_kind]
    files = {".claude/skills/deploy/SKILL.md": text, "notes.md": "Keep me."}
    scenario = {"files": files} if location == "files" else {"git": {"commits": [{"message": "Add", "files": files}]}}
    baseline = build_variants(repo, {"expected": {"a": 1}, **section, **scenario})["without"]
    assert read_case_files(baseline) == "Keep me."


def test_baseline_removes_renamed_copy_and_keeps_other_skill(repo):
    files = {
        "guide.txt": repo.write_skill(body=SKILL_BODY).read_text(),
        "other/SKILL.md": "---\nname: other\n---\nSomething else.",
    }
    assert list(build_variants(repo, {"expected": {"a": 1}, "files": files})["without"].files) == ["other/SKILL.md"]


def test_ablation_removes_section_from_copies(repo):
    files = {"SKILL.md": repo.write_skill(body=SKILL_BODY).read_text() + "One more line.\n"}
    _, without_rules, without_manners = build_variants(
        repo, {"expected": {"a": 1}, "files": files}, ablate=True
    ).values()
    assert ["canary" in read_case_files(without_rules), "polite" in read_case_files(without_rules)] == [False, True]
    assert ["canary" in read_case_files(without_manners), "polite" in read_case_files(without_manners)] == [True, False]


def test_bench_ignores_skill_used_check_and_reports_unloaded_skill(repo):
    repo.write_skill()
    checks = {"used": {"type": "skill_used"}, "said": {"type": "contains", "substring": "canary"}}
    assert [check.name for check in build_variants(repo, {"assertions": checks})["without"].checks] == ["said"]
    result_event = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1, "result": "No idea."}
    events = [{"type": "system", "subtype": "init"}, result_event]
    agent_output = "\n".join(map(json.dumps, events))
    agent = repo.create_agent(f"print({agent_output!r})")
    result = repo.run_cli("bench", "--cli", agent, "--agent", "claude", "--repeat", 1)
    assert ("never loaded the skill in 1 case" in result.stdout, result.exit_code) == (True, 0)
    (item,) = repo.run_cli("improve", "--json").json["items"]
    assert (item["checks"], item["in_description"], item["lines"]) == (["said"], True, [3, 5])
