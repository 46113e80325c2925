"""The file changes that are recorded for each turn, and the behaviour at the limits."""

import pytest
from repo import posix_only
from scripted_episodes import UNSANDBOXED_PERMISSIONS, make_episode, run_scripted_episode

from skill_evals.checks.base import CheckContext
from skill_evals.checks.predicates.files import FileExistsCheck, FilesChangedCheck
from skill_evals.errors import CheckError
from skill_evals.model import limits
from skill_evals.model.evidence import FileChange
from skill_evals.model.results import Status
from skill_evals.workspace import change_tracker, files

pytestmark = posix_only


def list_changes(capture, *, is_incidental=False):
    changes = [change for change in capture.changes if change.is_incidental == is_incidental]
    return [(change.turn, change.kind, change.path) for change in changes]


def test_tracker_omits_unmodified_input_and_installed_files():
    episode = make_episode({"a.txt": "a", "run.sh": "#!/bin/sh\n", "empty/": "", "node_modules/x/i.js": "x"})
    capture = run_scripted_episode(episode, "touch a.txt; cat run.sh", installed_files={"SKILL.md": b"s"})
    assert capture.changes == ()


def test_tracker_compares_each_turn_with_previous_turn():
    episode = make_episode({"a": "1", "b": "b"}, setup=("echo made > c",))
    turns = ("printf 2 > a; rm b", "printf 3 > a; rm c")
    capture = run_scripted_episode(episode, *turns, permissions=UNSANDBOXED_PERMISSIONS)
    assert capture.changes == (
        FileChange("c", "added", "made\n", turn=0),
        FileChange("a", "changed", "2", "1"),
        FileChange("b", "deleted", None, "b"),
        FileChange("a", "changed", "3", "2", turn=2),
        FileChange("c", "deleted", None, "made\n", turn=2),
    )


def test_tracker_detects_edit_when_size_and_mtime_are_unchanged():
    script = "cp -p a .git; printf 2 > a; touch -r .git a; rm .git"
    capture = run_scripted_episode(make_episode({"a": "1"}), "true", script)
    assert list_changes(capture) == [(2, "changed", "a")]


def test_tracker_records_caches_and_generated_paths_as_incidental():
    script = "mkdir -p .git node_modules/x .cli; touch .git/h node_modules/x/i.js .cli/log .client"
    capture = run_scripted_episode(make_episode(), script, generated_paths=(".cli",))
    incidental_paths = {change.path for change in capture.changes if change.is_incidental}
    assert incidental_paths == {".git/h", "node_modules/x/i.js", ".cli/log"}
    assert list_changes(capture) == [(1, "added", ".client")]


def test_tracker_reports_only_files_when_directory_is_emptied_or_filled():
    capture = run_scripted_episode(make_episode({"src/a": "a", "out/": ""}), "rm src/a; touch out/b; mkdir new")
    assert sorted(list_changes(capture)) == [(1, "added", "new"), (1, "added", "out/b"), (1, "deleted", "src/a")]


def test_tracker_records_digest_when_text_is_unavailable(tmp_path):
    (tmp_path / "outside").write_text("not the agent's")
    script = f"printf '\\377' > binary; ln -s {tmp_path}/outside link; mkfifo pipe; head -c 2000000 /dev/zero > large"
    changes = run_scripted_episode(make_episode(), script).changes
    assert [change.text for change in changes] == [None] * 4
    digests = {change.digest for change in changes if change.digest}
    assert len(digests) == 4


def test_tracker_detects_change_of_executable_bit():
    capture = run_scripted_episode(make_episode({"a": "a"}), "chmod +x a")
    assert list_changes(capture) == [(1, "changed", "a")]


def test_tracker_marks_cache_as_unlisted_when_it_has_too_many_files(monkeypatch):
    monkeypatch.setattr(change_tracker, "MAX_NEW_CACHE_FILES", 3)
    episode = make_episode({"node_modules/own": "x"})
    capture = run_scripted_episode(episode, "cd node_modules; touch 1 2 3 4", "touch node_modules/5")
    assert capture.unlisted_directories == ("node_modules",)
    assert list_changes(capture, is_incidental=True) == [(1, "added", "node_modules")]


@pytest.mark.parametrize(
    ("limit_name", "script", "expected_message"),
    [
        ("MAX_NEW_FILES", "touch 1 2 3 4", "more than 3 new files"),
        ("MAX_NESTING_DEPTH", "mkdir -p a/b/c/d/e", "more than 3 levels deep"),
    ],
)
def test_tracker_raises_when_limit_is_exceeded(monkeypatch, limit_name, script, expected_message):
    monkeypatch.setattr(limits, limit_name, 3)
    with pytest.raises(OSError, match=expected_message):
        run_scripted_episode(make_episode(), script)


def test_tracker_reports_all_files_deleted_when_workspace_is_removed():
    capture = run_scripted_episode(make_episode({"a": "a"}), 'rm -r "$PWD"')
    assert list_changes(capture) == [(1, "deleted", "a")]


def test_tracker_records_input_in_cache_and_git_hook_as_agent_changes(monkeypatch):
    monkeypatch.setattr(change_tracker, "MAX_NEW_CACHE_FILES", 1)
    episode = make_episode({"node_modules/x/i.js": "x", "__pycache__/a.pyc": "x"}, git=())
    script = "touch node_modules/1 node_modules/2; echo | tee node_modules/x/i.js __pycache__/a.pyc .git/hooks/pre-push"
    capture = run_scripted_episode(episode, script)
    assert list_changes(capture) == [(1, "added", ".git/hooks/pre-push"), (1, "changed", "node_modules/x/i.js")]


@pytest.fixture
def large_setup_capture(monkeypatch):
    """The capture of an agent that edits one file of a setup which exceeds every limit."""
    monkeypatch.setattr(limits, "MAX_NEW_FILES", 3)
    monkeypatch.setattr(change_tracker, "MAX_LISTED_SETUP_CHANGES", 10)
    setup = (
        "echo port > app.ini; mkdir -p venv/lib; touch venv/cfg; for i in $(seq 10 40); do echo $i > venv/lib/$i; done"
    )
    episode = make_episode(setup=(setup,))
    return run_scripted_episode(episode, "echo new > venv/lib/39", permissions=UNSANDBOXED_PERMISSIONS)


def test_tracker_records_diff_when_setup_file_is_unlisted(large_setup_capture):
    *setup_changes, agent_change = large_setup_capture.changes
    assert len(setup_changes) == 10
    assert agent_change == FileChange("venv/lib/39", "changed", "new\n", "39\n")


@pytest.mark.parametrize(
    ("check", "expected_status"),
    [
        (FileExistsCheck(path="app.ini"), Status.PASS),
        (FileExistsCheck(path="venv/cfg", negate=True), Status.FAIL),
        (FileExistsCheck(path="*.log", negate=True), Status.PASS),
        (FileExistsCheck(path="**/*.md"), Status.FAIL),
        (FilesChangedCheck(only=("venv/lib/39",)), Status.PASS),
    ],
)
def test_check_has_verdict_when_unlisted_setup_files_cannot_affect_it(large_setup_capture, check, expected_status):
    assert check.grade(CheckContext(large_setup_capture, {}, None, False)).status is expected_status


@pytest.mark.parametrize("check", [FileExistsCheck(path="venv/lib/40"), FileExistsCheck(path="**/40", negate=True)])
def test_check_raises_when_unlisted_setup_file_could_match(large_setup_capture, check):
    with pytest.raises(CheckError, match="too many files in venv"):
        check.grade(CheckContext(large_setup_capture, {}, None, False))


def test_tracker_raises_when_file_system_is_full(monkeypatch):
    monkeypatch.setattr(files, "_MIN_FREE_BYTES", 2**62)
    with pytest.raises(OSError, match="is full"):
        run_scripted_episode(make_episode(), "true")
