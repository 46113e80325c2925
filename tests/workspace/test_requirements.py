"""The parts of an episode that need --allow-exec with every agent."""

import pytest
from scripted_episodes import make_episode, run_scripted_episode

from skill_evals.model.episodes import FakeTool, ScenarioCommit
from skill_evals.model.evidence import EndCommand
from skill_evals.workspace.files import WorkspaceSetupError
from skill_evals.workspace.requirements import describe_exec_requirements, is_git_config_path


@pytest.mark.parametrize(
    ("episode", "expected_text"),
    [
        (make_episode(setup=("true",)), "setup"),
        (make_episode(env={"A": "1"}), "env"),
        (make_episode(commands={"gh": ()}), "commands"),
        (make_episode(watched_programs=("git",)), "ran"),
        (make_episode(end_commands=(EndCommand("true"),)), "command"),
        (make_episode({"sub/.GIT/config": ""}), "sub/.GIT/config"),
        (make_episode({".git": "gitdir: elsewhere"}), ".git"),
        (make_episode({"HEAD": "", "refs/heads/main": "", "config": ""}), "HEAD"),
        (make_episode(git=(ScenarioCommit("Add", {".git/hooks/pre-commit": ""}),)), "pre-commit"),
    ],
)
def test_episode_needs_allow_exec_when_it_can_start_program(episode, expected_text):
    assert expected_text in describe_exec_requirements(episode)
    with pytest.raises(WorkspaceSetupError, match="--allow-exec"):
        run_scripted_episode(episode)


def test_episode_needs_no_permission_for_repository_mcp_tools_or_turns():
    files = {".gitignore": "", ".github/ci.yml": "", "head": ""}
    episode = make_episode(files, git=(), mcp={"s": {"t": FakeTool()}}, turns=("Yes.",))
    assert describe_exec_requirements(episode) is None


def test_is_git_config_path_matches_only_files_that_configure_git():
    for path in (".git/config", "a/.git", ".git/hooks/pre-push", ".git/modules/m/config"):
        assert is_git_config_path(path)
    for path in ("config", ".git/index", "hooks/x", ".gitignore"):
        assert not is_git_config_path(path)
