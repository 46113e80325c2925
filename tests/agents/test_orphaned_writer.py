"""The note about a background process that still has the agent's standard output open."""

import pytest
from scripted_episodes import SANDBOXED_PERMISSIONS, needs_sandbox

from skill_evals.agents.command_agent import CommandAgent
from skill_evals.model.episodes import RESTRICTED_PERMISSIONS, Episode


@needs_sandbox
@pytest.mark.parametrize(
    ("permissions", "is_terminated"), [(RESTRICTED_PERMISSIONS, True), (SANDBOXED_PERMISSIONS, False)]
)
def test_note_reports_termination_only_when_writer_is_terminated(permissions, is_terminated):
    agent = CommandAgent("sh -c 'sleep 60 & echo Started.'", "agent", timeout_seconds=30, permissions=permissions)
    (note,) = agent.run_episode(Episode("Go.")).notes
    assert "left a process running" in note
    assert ("was ended" in note) is is_terminated
