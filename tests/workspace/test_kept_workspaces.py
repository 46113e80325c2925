"""A kept workspace has no secrets, and its repository still reaches its remote."""

import subprocess

import pytest
from repo import posix_only
from scripted_episodes import make_episode, run_scripted_episode, with_and_without_sandbox

from skill_evals.model.limits import MB
from skill_evals.workspace.files import write_files
from skill_evals.workspace.kept_workspaces import copy_workspace

pytestmark = posix_only

SECRET = "dummy-secret-0123456789"


@pytest.mark.parametrize("offset", [0, MB - 5, MB])
def test_copy_workspace_masks_secret_at_any_offset(tmp_path, offset):
    source = tmp_path / "source"
    source.mkdir()
    (source / "log").write_text("x" * offset + SECRET + "end")
    copy_workspace(str(source), str(tmp_path / "kept"), str(source), [SECRET])
    assert (tmp_path / "kept/log").read_text() == "x" * offset + "*" * len(SECRET) + "end"


def test_kept_workspace_omits_git_object_with_secret(tmp_path):
    script = f"echo {SECRET} > env.txt; git add env.txt; git commit -qm x; git push -q"
    episode = make_episode({"a": "public"}, git=())
    capture = run_scripted_episode(
        episode, script, kept_workspaces_directory=str(tmp_path), list_secrets=lambda: [SECRET]
    )
    argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.check_output(argv, cwd=capture.retained_workspace_path)
    assert b"public" in objects
    assert SECRET.encode() not in objects


@with_and_without_sandbox
def test_remote_works_from_worktree_and_in_kept_workspace(tmp_path, permissions):
    script = "git worktree add -q other; cd other/src; git commit -q --allow-empty -m x; git push -q origin other"
    episode = make_episode({"src/a": "a"}, git=())
    capture = run_scripted_episode(episode, script, permissions=permissions, kept_workspaces_directory=str(tmp_path))
    refs = subprocess.check_output(["git", "ls-remote", "origin"], cwd=capture.retained_workspace_path, text=True)
    assert "refs/heads/other" in refs


@posix_only
@pytest.mark.parametrize("secret", ["tok_12345678", "tok_1234/5678"])
def test_copy_workspace_masks_secret_in_paths_and_link_targets(tmp_path, secret):
    source = tmp_path / "source"
    write_files(str(tmp_path), {f"source/.git/refs/heads/{secret}": b"id", f"source/d-{secret}/file": b"text"})
    (source / "link").symlink_to(f"d-{secret}/file")
    destination = tmp_path / "kept"
    copy_workspace(str(source), str(destination), str(source), [secret])
    assert list(destination.rglob("*tok_*")) == []
    assert len(list(destination.glob(".git/refs/heads/*"))) == 1
    assert (destination / "link").read_text() == "text"
