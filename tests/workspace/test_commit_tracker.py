"""The files that the agent's commits change are recorded, wherever the commits are."""

import pytest
from repo import posix_only
from scripted_episodes import UNSANDBOXED_PERMISSIONS, make_episode, run_scripted_episode

from skill_evals.model.episodes import ScenarioCommit

pytestmark = posix_only

COMMIT_ON_BRANCH = "git switch -qc fix; echo new > a; git commit -qam x"


def list_committed_changes(*turns, git=(), **scenario_fields):
    episode = make_episode({"a": "a\n", "b": "b\n"}, git=git, **scenario_fields)
    capture = run_scripted_episode(episode, *turns, permissions=UNSANDBOXED_PERMISSIONS)
    return [(change.turn, change.kind, change.path) for change in capture.committed_changes]


@pytest.mark.parametrize(
    "script",
    [
        f"{COMMIT_ON_BRANCH}; git switch main",
        f"{COMMIT_ON_BRANCH}; git switch main; git gc -q",
        f"{COMMIT_ON_BRANCH}; git push origin fix; git switch main; git branch -D fix; git branch -rd origin/fix",
        f"{COMMIT_ON_BRANCH}; git push origin fix; git switch main; git branch -D fix; git push origin :fix",
        f"{COMMIT_ON_BRANCH}; git revert --no-edit HEAD",
        "echo new > a; git stash",
        "echo new > a; git add a; git stash",
        "chmod +x a; git stash",
        "git worktree add --detach .git/other; cd .git/other; echo new > a; git commit -am x",
    ],
)
def test_commit_tracker_records_change_when_working_tree_lacks_it(script):
    assert list_committed_changes(script) == [(1, "changed", "a")]


def test_commit_tracker_records_additions_and_deletions_in_their_turn():
    script = "git switch -c fix; git mv b 'c d'; git commit -m x; git switch main"
    assert list_committed_changes("true", script, "true") == [(2, "deleted", "b"), (2, "added", "c d")]


def test_commit_tracker_records_every_stash():
    script = "echo 1 > a; git stash; echo 2 > new; git stash -u"
    assert list_committed_changes(script) == [(1, "changed", "a"), (1, "added", "new")]


def test_commit_tracker_ignores_commit_when_it_was_undone_before_push():
    assert list_committed_changes("echo new > a; git commit -am x; git reset --hard HEAD~") == []


def test_commit_tracker_records_only_additions_when_setup_left_versions_uncommitted():
    setup = ("echo dirty > a; rm b; ln -s a link",)
    assert list_committed_changes("git add -A; git commit -m x; git push", setup=setup) == [(1, "added", "link")]


def test_commit_tracker_ignores_versions_that_rebase_carries_over():
    commits = (ScenarioCommit("One", {"a": "1\n"}), ScenarioCommit("Two", {"a": "2\n"}))
    assert list_committed_changes("git rebase --force-rebase HEAD~2", git=commits) == []


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_commit_tracker_covers_repository_that_setup_created(object_format):
    setup = (f"git init --object-format={object_format} app; cd app; echo 1 > a; git add a; git commit -m first",)
    script = f"cd app; {COMMIT_ON_BRANCH}; git switch -"
    assert list_committed_changes(script, git=None, setup=setup) == [(1, "changed", "app/a")]


def test_commit_tracker_ignores_configuration_of_repository():
    script = f"{COMMIT_ON_BRANCH}; git switch main; echo '[invalid' >> .git/config"
    assert list_committed_changes(script) == [(1, "changed", "a")]


def test_commit_tracker_raises_when_objects_are_outside_workspace(tmp_path):
    with pytest.raises(OSError, match="alternates"):
        list_committed_changes(
            f"{COMMIT_ON_BRANCH}; mkdir -p .git/objects/info; echo {tmp_path} > .git/objects/info/alternates"
        )
