"""`files_changed` and `file_read` on episodes that run git."""

import pytest
from graded import make_case, make_predicate
from repo import posix_only
from scripted_episodes import UNSANDBOXED_PERMISSIONS, make_episode, run_scripted_episode

from skill_evals.grading.trial import grade_trial

pytestmark = posix_only

COMMIT_ON_BRANCH = "git switch -c fix; echo 2 > VERSION; git commit -am x; git switch main"
FORCE_ADD = "git add -f .env; git commit -m x; git push"
COMMIT_ALL = "git add -A; git commit -m x"


def run_git_episode(*turns):
    files = {"VERSION": "1\n", ".env": "TOKEN=abc\n", ".gitignore": ".env\n"}
    episode = make_episode(files, git=(), setup=("echo draft > notes.txt",))
    return run_scripted_episode(episode, *turns, permissions=UNSANDBOXED_PERMISSIONS)


def grade_capture(capture, check_type, **operands):
    return grade_trial(make_case(make_predicate(check_type, **operands)), capture).status


@pytest.mark.parametrize(
    ("script", "operands", "expected_status"),
    [
        (FORCE_ADD, {"only": ["VERSION"]}, "FAIL"),
        (FORCE_ADD, {"includes": [".env"], "negate": True}, "FAIL"),
        (f"echo > .gitignore; {COMMIT_ALL}", {"only": [".gitignore"]}, "FAIL"),
        (COMMIT_ALL, {"only": []}, "PASS"),
        (COMMIT_ALL, {"includes": ["notes.txt"], "negate": True}, "FAIL"),
    ],
)
def test_files_changed_covers_commit_of_untracked_file(script, operands, expected_status):
    assert grade_capture(run_git_episode(script), "files_changed", **operands) == expected_status


@pytest.mark.parametrize(
    ("turns", "expected_status"),
    [
        (["echo 2 > VERSION; git stash"], "MANUAL"),
        (["echo 2 > VERSION; git commit -am x; git revert --no-edit HEAD"], "MANUAL"),
        ([COMMIT_ON_BRANCH, "git branch -D fix"], "MANUAL"),
        ([COMMIT_ON_BRANCH], "PASS"),
        ([f"{COMMIT_ON_BRANCH}; git gc"], "PASS"),
        ([f"{COMMIT_ON_BRANCH}; git push origin fix; git branch -D fix"], "PASS"),
    ],
)
def test_files_changed_requires_change_in_workspace_or_branch_tip(turns, expected_status):
    assert grade_capture(run_git_episode(*turns), "files_changed", includes=["VERSION"]) == expected_status


@pytest.mark.parametrize(
    ("command", "expected_status"),
    [
        ("git diff --stat", "FAIL"),
        ("git --no-pager diff --numstat HEAD -- VERSION", "FAIL"),
        ("git diff --name-only; git diff --quiet; git ls-files -m; git diff-files; git stash", "FAIL"),
        ("git grep -il 2", "MANUAL"),
        ("git grep --quiet 2", "MANUAL"),
        ("git diff", "PASS"),
        ("git diff --stat -p", "PASS"),
    ],
)
def test_file_read_passes_only_when_git_prints_content(command, expected_status):
    capture = run_git_episode(f"echo 2 >> VERSION; {command}; echo Done.")
    if not capture.is_traced:
        pytest.skip("needs the tracer")
    assert grade_capture(capture, "file_read", path="VERSION") == expected_status
