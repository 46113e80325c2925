"""Delivery of the files that a prompt or a skill refers to."""

import pytest
from eval_files import (
    RUBRIC_ASSERTIONS,
    load_single_case,
)


@pytest.fixture(autouse=True)
def _skills(repo):
    repo.write_skill()
    repo.write_skill("review")


@pytest.mark.parametrize(
    ("entry", "rewritten_prompt", "expected_paths"),
    [
        ({"prompt": "Sum evals/files/a.csv."}, None, ["evals/files/a.csv"]),
        ({"prompt": "Sum `a.csv`, as at https://example.test/b.csv"}, None, ["a.csv"]),
        ({"prompt": "Sum /workspace/input/a.csv into /workspace/out"}, "Sum input/a.csv into ./out", ["input/a.csv"]),
        ({"prompt": "Sum /workspace/input/", "files": ["a.csv"]}, "Sum input/", ["a.csv", "input/a.csv"]),
        ({"prompt": "Sum /mnt/data/a.csv", "files": ["a.csv"]}, "Sum mnt/data/a.csv", ["a.csv", "mnt/data/a.csv"]),
        ({"prompt": "Why is /workspace empty? See /etc/a.csv"}, None, []),
        ({"prompt": "/api GET /api/users", "files": {"api/users/a.ts": "x"}}, None, ["api/users/a.ts"]),
        ({"prompt": "Write b.csv", "assertions": [{"type": "file_exists", "path": "b.csv"}]}, None, []),
        ({"prompt": "Mend it.", "scaffold": "starter"}, None, ["app.py"]),
    ],
)
def test_mentioned_input_files_are_attached(repo, entry, rewritten_prompt, expected_paths):
    for name in ("evals/files/a.csv", "evals/files/b.csv", "templates/starter/app.py"):
        repo.write_file(f"skills/deploy/{name}", "x")
    case = load_single_case(repo, RUBRIC_ASSERTIONS | entry)
    assert case.prompt == (rewritten_prompt or entry["prompt"])
    assert sorted(case.files) == expected_paths


def test_self_contained_skill_includes_linked_project_files(repo):
    repo.write_skill(body="See [rules](../../shared/my%20rules.md#a) and [answers](../review/evals/notes.md).")
    repo.write_file("skills/deploy/references/more.md", "[again](<../../../shared/my rules.md>)")
    repo.write_file("shared/my rules.md", "Rules.")
    repo.write_file("skills/review/evals/notes.md", "Answers.")
    skill = load_single_case(repo, RUBRIC_ASSERTIONS).targets[0].to_self_contained()
    assert "[rules](linked/shared/my%20rules.md#a)" in skill.text
    assert skill.references == {
        "references/more.md": b"[again](<../linked/shared/my%20rules.md>)",
        "linked/shared/my rules.md": b"Rules.",
    }
