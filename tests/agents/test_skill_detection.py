"""The tool calls that count as a use of a skill."""

import json

import pytest
from agents.stubs import ANSWER_TEXT, SKILL_TARGET
from msgspec.structs import replace

from skill_evals.model.episodes import Episode, Scenario
from skill_evals.model.evidence import SkillUse

SKILL_PATH = f".claude/skills/{SKILL_TARGET.name}/SKILL.md"
SKILL_TEXT = "Always show the working."


def build_reply(tool_name, arguments, output="", is_error=False):
    """Return the stdout, stderr and exit code of a claude turn that calls `tool_name` with `arguments`."""
    call = {"type": "tool_use", "id": "a", "name": tool_name, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "a", "content": output, "is_error": is_error}
    events = [
        {"type": "assistant", "message": {"content": [call]}, "session_id": "s"},
        {"type": "user", "message": {"content": [result]}},
        {"type": "result", "is_error": False, "result": ANSWER_TEXT},
    ]
    return "\n".join(map(json.dumps, events)), "", 0


@pytest.mark.parametrize(
    ("reply", "is_used"),
    [
        (build_reply("Skill", {"skill": f"plugin:{SKILL_TARGET.name}"}), True),
        (build_reply("Skill", {"skill": SKILL_TARGET.name}, "Unknown skill", is_error=True), False),
        (build_reply("Read", {"file_path": SKILL_PATH}), True),
        (build_reply("Bash", {"command": f"ls && sed -n 1,200p '{SKILL_PATH}' | head"}), True),
        (build_reply("Bash", {"command": "cd .claude/skills; cat */*.md"}, SKILL_TEXT), True),
        (build_reply("Bash", {"command": f"cat 2>/dev/null {SKILL_PATH}"}), True),
        (build_reply("Bash", {"command": f"cat {SKILL_PATH}.bak"}), False),
        (build_reply("Bash", {"command": f"ls -l {SKILL_PATH}; cat notes.txt"}), False),
        (build_reply("Bash", {"command": f"wc -l {SKILL_PATH}"}), False),
        (build_reply("Bash", {"command": f"cat notes.txt > {SKILL_PATH}"}), False),
        (build_reply("Bash", {"command": "true", "description": f"cat {SKILL_PATH}"}), False),
        (build_reply("Skill", {"skill_name": SKILL_TARGET.name}), True),
    ],
)
def test_skill_counts_as_used_only_when_invoked_or_read(host, reply, is_used):
    skill = replace(SKILL_TARGET, text=SKILL_TEXT)
    episode = Episode("First.", installs=(skill,), scenario=Scenario(turns=("Second.",)))
    capture = host.run_conversation("claude", [build_reply("Glob", {}), reply], episode)
    expected_skills = (SkillUse(skill.name, turn=2),) if is_used else ()
    assert capture.skills == expected_skills
