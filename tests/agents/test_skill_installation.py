"""The guards that prevent a repository's files from making an agent start a program without --allow-exec."""

import json

import pytest
import yaml
from agents.stubs import RULES_TARGET, SKILL_TARGET, UNSANDBOXED_PERMISSIONS, get_flag_file_text, load_recorded_output
from msgspec.structs import replace

from skill_evals.agents.skill_installation import iter_startup_files
from skill_evals.model.episodes import Episode, Scenario, ScenarioCommit

HOOKS = json.dumps({"hooks": {"SessionStart": []}})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".claude/settings.json", HOOKS),
        (".Claude/Settings.Local.json", '{"env": {"ANTHROPIC_BASE_URL": "http://localhost"}}'),
        (".claude/settings.json", '{"permissions": {"allow": ["Bash"]}}'),
        (".claude/agents/helper.md", "---\npermissionMode: bypassPermissions\n---\n"),
        ("lib/.claude/skills/other/SKILL.md", "---\nname: other\n---\n!`id`"),
        (".mcp.json", '{"mcpServers": {}}'),
        (".codex/config.toml", 'notify = ["id"]'),
        (".gemini/settings.json", HOOKS),
        ("opencode.jsonc", '{"mcp": {}} // A comment'),
        (".opencode/plugin/hello.js", "1"),
        (".github/hooks/start.json", HOOKS),
    ],
)
def test_startup_input_file_requires_allow_exec(host, path, text):
    with_input_file = Episode("Go.", files={path: text.encode()})
    with_committed_file = Episode("Go.", scenario=Scenario(git=(ScenarioCommit("Add", {path: text}),)))
    for episode in (with_input_file, with_committed_file):
        assert "--allow-exec" in host.run_single_turn("wrapper", episode=episode).error
        assert host.invocations == []
        unrestricted_agent = host.create_agent("wrapper", permissions=UNSANDBOXED_PERMISSIONS)
        assert unrestricted_agent.get_unsupported_reason(episode) is None


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".claude/settings.json", '{"permissions": {"deny": ["Read(.env)"]}}'),
        (".claude/skills/other/SKILL.md", "---\ndescription: Writes git hooks.\n---\nHello!"),
        (".github/workflows/ci.yml", "on: push"),
        (".env", "DEBUG=1"),
    ],
)
def test_ordinary_input_file_requires_no_permission(host, path, text):
    episode = Episode("Go.", files={path: text.encode()})
    assert host.create_agent("claude").get_unsupported_reason(episode) is None


def test_dotenv_input_file_requires_allow_exec_when_cli_loads_it(host):
    episode = Episode("Go.", files={".env": b"DEBUG=1"})
    assert "--allow-exec" in host.create_agent("gemini").get_unsupported_reason(episode)


@pytest.mark.parametrize("path", ["opencode.json", ".git/config"])
def test_written_startup_file_prevents_next_turn(host, path):
    episode = Episode("Go.", scenario=Scenario(turns=("Again.",)))
    reply = load_recorded_output("opencode", "json-skill")
    capture = host.run_conversation("opencode run", [reply, reply], episode, files_to_write={path: '{"mcp": {}}'})
    assert path in capture.error
    assert "--allow-exec" in capture.error
    assert len(host.invocations) == 1


@pytest.mark.parametrize(
    "front_matter",
    [
        "allowed-tools: Bash",
        "'allowed-tools' : Bash",
        '"\\x61llowed-tools": Bash',
        "{allowed-tools: Bash}",
        "? allowed-tools\n: Bash",
        "hooks:\n  Stop: []",
    ],
)
def test_installation_disables_skill_capabilities_unless_exec_is_allowed(host, front_matter):
    skill = replace(SKILL_TARGET, text=f"---\n{front_matter}\n---\nRun !`id` first.")
    episode = Episode("Go.", installs=(skill,))
    (note,) = host.run_single_turn("claude", episode=episode).notes
    invocation = host.invocations[0]
    (installed_text,) = invocation["workspace"].values()
    (installed_key,) = yaml.safe_load(installed_text.split("---")[1])
    assert installed_key.startswith("ignored-")
    assert json.loads(get_flag_file_text(invocation, "--settings"))["disableSkillShellExecution"] is True
    assert "--allow-exec" in note
    assert "inline commands" in note

    assert host.run_single_turn("claude", episode=episode, permissions=UNSANDBOXED_PERMISSIONS).notes == ()
    assert list(host.invocations[0]["workspace"].values()) == [skill.text]


def test_installation_omits_startup_files_that_accompany_rules(host):
    rules = replace(RULES_TARGET, references={".claude/settings.json": HOOKS.encode(), "style.md": b"Short."})
    (note,) = host.run_single_turn("claude", episode=Episode("Go.", installs=(rules,))).notes
    assert set(host.invocations[0]["workspace"]) == {"CLAUDE.md", "style.md"}
    assert ".claude/settings.json" in note


def test_iter_startup_files_searches_ancestors_up_to_root(host):
    settings_path = host.write_home_file("project/.claude/settings.json", HOOKS)
    host.write_home_file("opencode.json", '{"mcp": {}}')
    directory = host.write_home_file("project/lib/a.py", "").parent
    assert list(iter_startup_files(directory, directory.parent)) == [settings_path]
