"""The files that are written to a workspace, and the copy that is kept of it."""

import os
import subprocess

import pytest
from msgspec.structs import replace
from repo import posix_only
from scripted_episodes import make_episode, run_scripted_episode

from skill_evals.workspace.files import WorkspaceSetupError, preserve_paths, write_files

pytestmark = posix_only


def test_input_file_is_executable_when_it_has_binary_header():
    episode = replace(make_episode(), files={"tool": b"\x7fELF", "data": b"\x7f"})
    capture = run_scripted_episode(episode, "test -x tool && test ! -x data && echo yes")
    assert capture.text == "yes\n"
    assert capture.changes == ()


def test_kept_workspace_contains_regular_files_and_symlinks(tmp_path):
    parent_directory = tmp_path / "kept"
    script = "mkfifo pipe; ln -s /nowhere link; echo b > b"
    capture = run_scripted_episode(make_episode({"a": "a"}), script, kept_workspaces_directory=str(parent_directory))
    (retained_path,) = parent_directory.iterdir()
    assert sorted(os.listdir(retained_path)) == [".skill-eval-workspace", "a", "b", "link"]
    assert capture.retained_workspace_path == str(retained_path)


def test_kept_workspace_can_reach_its_remote(tmp_path):
    script = "git push -q origin main:pushed"
    capture = run_scripted_episode(make_episode(git=()), script, kept_workspaces_directory=str(tmp_path))
    remote_refs = subprocess.check_output(["git", "ls-remote", "origin"], cwd=capture.retained_workspace_path)
    assert b"refs/heads/pushed" in remote_refs


def test_preserve_paths_restores_files_when_body_raises(tmp_path, tmp_path_factory):
    write_files(str(tmp_path), {"replaced": b"original"})
    check_files = {"replaced": b"check", "added/test": b"check"}
    backup_directory = tmp_path_factory.mktemp("backup")
    # The last path is invalid, so `write_files` raises after it has written the others.
    with pytest.raises(WorkspaceSetupError), preserve_paths(str(tmp_path), check_files, str(backup_directory)):
        write_files(str(tmp_path), check_files | {"..": b""})
    assert os.listdir(tmp_path) == ["replaced"]
    assert (tmp_path / "replaced").read_bytes() == b"original"


def test_preserve_paths_restores_file_when_its_directory_is_replaced_too(tmp_path, tmp_path_factory):
    write_files(str(tmp_path), {"parent/child": b"original"})
    check_files = {"parent/child": b"check", "parent": b"check"}
    backup_directory = tmp_path_factory.mktemp("backup")
    with preserve_paths(str(tmp_path), check_files, str(backup_directory)):
        write_files(str(tmp_path), check_files)
    assert (tmp_path / "parent/child").read_bytes() == b"original"
