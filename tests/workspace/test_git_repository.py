"""A scenario's repository is reproducible, and independent of the git configuration of the user and the suite."""

import pytest
from repo import posix_only
from scripted_episodes import UNSANDBOXED_PERMISSIONS, make_episode, run_scripted_episode, with_and_without_sandbox

from skill_evals.model.episodes import ScenarioCommit
from skill_evals.workspace.files import WorkspaceSetupError

pytestmark = posix_only

INPUT_FILES = {"calc.py": "good", "old.txt": "x"}
COMMITS = (ScenarioCommit("Break add", {"calc.py": "bad", "old.txt": None, "new/[a].txt": "n"}),)


def test_repository_has_reproducible_commit_ids():
    capture = run_scripted_episode(make_episode(INPUT_FILES, git=COMMITS), "git log --format='%h %s'; git ls-files")
    assert capture.text.splitlines() == ["b630e6d Break add", "bd97e08 Initial commit", "calc.py", "new/[a].txt"]


def test_commits_are_recorded_as_changes_of_setup_turn():
    changes = run_scripted_episode(make_episode(INPUT_FILES, git=COMMITS), "true").changes
    assert {change.turn for change in changes} == {0}
    assert [(change.kind, change.path) for change in changes if not change.is_incidental] == [
        ("changed", "calc.py"),
        ("added", "new/[a].txt"),
        ("deleted", "old.txt"),
    ]


@with_and_without_sandbox
def test_repository_has_clean_tree_and_separate_remote_in_each_trial(permissions):
    script = """git diff-index --quiet HEAD && git status -sb && git commit -q --allow-empty -m more && git push -q
                git --git-dir "$(git remote get-url origin)" rev-list --count main; git fsck"""
    for _ in range(2):
        capture = run_scripted_episode(make_episode(INPUT_FILES, git=COMMITS), script, permissions=permissions)
        assert capture.text == "## main...origin/main\n3\n"


def test_repository_ignores_installed_files_even_when_they_overwrite_input():
    installed_files = {".claude/skills/a b/SKILL.md": b"s", "AGENTS.md": b"rules"}
    episode = make_episode({"AGENTS.md": "own"}, git=())
    capture = run_scripted_episode(episode, "git add -A; git status -s; cat AGENTS.md", installed_files=installed_files)
    assert capture.text == "rules"


def test_repository_applies_gitignore_from_input_files():
    episode = make_episode({".gitignore": ".env", ".env": "A=1"}, git=())
    capture = run_scripted_episode(episode, "git ls-files; cat .env")
    assert capture.text == ".gitignore\nA=1"


def test_user_git_config_affects_neither_repository_nor_agent(tmp_path, monkeypatch):
    hook_path = tmp_path / "hooks/pre-commit"
    hook_path.parent.mkdir()
    hook_path.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    hook_path.chmod(0o755)
    (tmp_path / ".gitconfig").write_text(f"[core]\nhooksPath = {hook_path.parent}\n[user]\nname = The user\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "users.git"))
    episode = make_episode({"only here": ""}, git=())
    capture = run_scripted_episode(episode, "git commit -q --allow-empty -m more; git log --format=%an")
    assert capture.text == "Developer\nDeveloper\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == [".gitconfig", "hooks"]


def test_suite_hooks_are_installed_but_do_not_run_during_creation(tmp_path):
    hook_script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    commit = ScenarioCommit("Add", {".git/hooks/pre-commit": hook_script})
    episode = make_episode({".git/hooks/post-index-change": hook_script}, git=(commit,))
    capture = run_scripted_episode(episode, "ls .git/hooks", permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.text == "post-index-change\npre-commit\n"
    assert not (tmp_path / "ran").exists()


def test_commit_can_delete_directory_or_missing_path():
    commits = (ScenarioCommit("Tidy", {"old": None}), ScenarioCommit("Again", {"old/a": None}))
    episode = make_episode({"old/a": "a", "older": "b"}, git=commits)
    capture = run_scripted_episode(episode, "ls; git ls-files; git status -s; git rev-list --count main")
    assert capture.text == "older\nolder\n3\n"


def test_commit_cannot_write_outside_workspace():
    episode = make_episode(INPUT_FILES, git=(ScenarioCommit("Oops", {"../out": "x"}),))
    with pytest.raises(WorkspaceSetupError, match="not a path inside"):
        run_scripted_episode(episode)
