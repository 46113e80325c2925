"""The condition on which a trigger call is stopped early."""

import pytest
from agents.stubs import SKILL_TARGET, load_recorded_stdout

from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS
from skill_evals.agents.triggers import SkillUseDetector
from skill_evals.model.episodes import Episode


def find_stop_line(cli, skill_name, stdout):
    """Return the line of `stdout` after which a trigger call for `skill_name` is stopped, or None."""
    should_stop = SkillUseDetector(skill_name, BUILTIN_ADAPTERS[cli].parser)
    for line in stdout.splitlines():
        if should_stop(line):
            return line
    return None


@pytest.mark.parametrize(
    ("cli", "recording_name", "expected_text"),
    [
        ("claude", "stream-skill", '"tool_use"'),
        ("codex", "json-skill", '"status": "completed"'),
        ("gemini", "stream-skill", '"tool_use"'),
        ("opencode", "json-skill", '"step_finish"'),
    ],
)
def test_detector_stops_when_skill_use_is_certain_and_usage_is_reported(cli, recording_name, expected_text):
    stdout = load_recorded_stdout(cli, recording_name)
    assert expected_text in find_stop_line(cli, SKILL_TARGET.name, stdout)
    assert find_stop_line(cli, "another", stdout) is None


def test_detector_continues_when_skill_file_is_missing():
    stdout = load_recorded_stdout("codex", "json-skill")
    stdout = stdout.replace('"aggregated_output": "---', '"aggregated_output": "SKILL.md: No such file')
    assert find_stop_line("codex", SKILL_TARGET.name, stdout) is None


def test_trigger_call_ends_when_skill_is_invoked(host):
    lines = load_recorded_stdout("claude", "stream-skill").splitlines(keepends=True)
    episode = Episode("What is 2+2?", installs=(SKILL_TARGET,), stop_at_skill=SKILL_TARGET.name)
    capture = host.run_single_turn("claude", ("".join(lines[:3]), "", None), episode)
    assert [skill_use.name for skill_use in capture.skills] == [SKILL_TARGET.name]
    assert capture.error is None
