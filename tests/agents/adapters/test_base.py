"""The flags, permissions and isolation that all built-in adapters provide."""

import json
import tomllib

import pytest
from agents.stubs import CODING_AGENT_NAMES, RULES_TARGET, SKILL_TARGET, UNSANDBOXED_PERMISSIONS, get_flag_file_text

from skill_evals.agents.adapters.invocation import get_option_value
from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Episode


@pytest.mark.parametrize(
    ("command", "expected_options"),
    [
        ("claude", ["-p", "--output-format stream-json", "--permission-mode acceptEdits", "--allowedTools Skill"]),
        ("codex exec", ["--json", "--skip-git-repo-check", "--ignore-rules"]),
        ("gemini", ["--output-format stream-json", "--skip-trust", "--approval-mode auto_edit"]),
        ("opencode run", ["--format json", "--title skill-eval"]),
        ("copilot", ["--output-format json", "--allow-tool=write", "--disallow-temp-dir"]),
        ("llm", ["--json", "--no-log"]),
        ("ollama run small", ["--nowordwrap"]),
    ],
)
def test_adapter_adds_flags_without_bypassing_permissions(host, command, expected_options):
    invocation = host.capture_invocation(command)
    command_line = f" {' '.join(invocation['argv'])} "
    for option in expected_options:
        assert f" {option} " in command_line
    for bypass_keyword in ("dangerous", "bypass", "yolo", "full-access", "allow-all"):
        assert bypass_keyword not in command_line
    assert invocation["stdin"] == "What is 2+2?"


@pytest.mark.parametrize(
    ("command", "overridden_defaults"),
    [
        ("claude --print --output-format=json --permission-mode plan", ["-p", "stream-json", "acceptEdits"]),
        ("codex exec --enable omit_skill_descriptions", ["features.omit_skill_descriptions=false"]),
        ("gemini -o text --approval-mode plan", ["stream-json", "auto_edit"]),
        ("opencode run --format default", ["json"]),
        ("llm -x", ["--json"]),
    ],
)
def test_adapter_keeps_user_flags(host, command, overridden_defaults):
    user_arguments = command.split()[1:]
    argv = host.capture_invocation(command, isolate=False)["argv"]
    assert argv[: len(user_arguments)] == user_arguments
    assert set(argv).isdisjoint(overridden_defaults)


@pytest.mark.parametrize(
    ("cli", "config_directory", "rules_filename"),
    [
        ("claude", ".claude", "CLAUDE.md"),
        ("codex", ".agents", "AGENTS.md"),
        ("gemini", ".agents", "GEMINI.md"),
        ("opencode", ".agents", "AGENTS.md"),
        ("copilot", ".agents", "AGENTS.md"),
    ],
)
def test_adapter_installs_targets_at_cli_paths(host, cli, config_directory, rules_filename):
    episode = Episode("Hello", installs=(SKILL_TARGET, RULES_TARGET))
    workspace = host.capture_invocation(cli, episode=episode)["workspace"]
    skill_path = f"{config_directory}/skills/{SKILL_TARGET.name}/SKILL.md"
    assert workspace == {skill_path: SKILL_TARGET.text, rules_filename: "Be brief."}


def test_adapter_disables_tools_for_judge(host):
    claude = host.capture_invocation("claude", role="judge")
    assert get_option_value(claude["argv"], "--tools") == ""

    gemini = host.capture_invocation("gemini", role="judge")
    policy = tomllib.loads(get_flag_file_text(gemini, "--policy"))
    assert [(rule["toolName"], rule["decision"]) for rule in policy["rule"]] == [("*", "deny")]

    opencode = host.capture_invocation("opencode run", role="judge")
    assert json.loads(opencode["env"]["OPENCODE_PERMISSION"]) == {"*": "deny"}

    codex = host.capture_invocation("codex exec", role="judge")
    config = tomllib.loads(codex["homes"]["CODEX_HOME"]["config.toml"])
    assert config["features"]["shell_tool"] is False


def test_adapter_allows_shell_when_exec_is_allowed(host):
    def capture_invocation(command):
        return host.capture_invocation(command, permissions=UNSANDBOXED_PERMISSIONS)

    assert "Bash" in capture_invocation("claude")["argv"]
    assert get_option_value(capture_invocation("codex exec")["argv"], "--sandbox") == "danger-full-access"
    assert "run_shell_command" in get_flag_file_text(capture_invocation("gemini"), "--policy")
    assert json.loads(capture_invocation("opencode run")["env"]["OPENCODE_PERMISSION"])["bash"] == "allow"
    assert "--allow-all-tools" in capture_invocation("copilot")["argv"]


@pytest.mark.parametrize("cli", CODING_AGENT_NAMES)
def test_adapter_uses_user_config_when_not_isolated(host, cli):
    invocation = host.capture_invocation(cli, isolate=False)
    assert invocation["env"]["HOME"] == str(host.home)
    assert invocation["env"].keys().isdisjoint({"CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "XDG_CONFIG_HOME"})
    assert "--setting-sources" not in invocation["argv"]


@pytest.mark.parametrize(
    ("command", "path", "content", "expected_reason"),
    [
        ("codex exec", ".codex/config.toml", 'cli_auth_credentials_store = "keyring"', "keyring"),
        ("gemini", ".gemini/settings.json", "{broken", "cannot be read"),
        ("claude --setting-sources user,project", ".claude/settings.json", "{}", "--setting-sources"),
    ],
)
def test_adapter_rejects_command_when_isolation_is_impossible(host, command, path, content, expected_reason):
    host.write_home_file(path, content)
    with pytest.raises(UsageError, match=f"cannot isolate.*{expected_reason}.*--no-isolate-global"):
        host.create_agent(command).validate_command()
    host.create_agent(command, isolate=False).validate_command()


@pytest.mark.parametrize("cli", CODING_AGENT_NAMES)
@pytest.mark.parametrize(
    ("directory", "git_root", "rejecting_clis"),
    [
        (".", None, CODING_AGENT_NAMES),
        ("project", ".", CODING_AGENT_NAMES),
        ("project", None, ["opencode"]),
        ("project", "project", []),
    ],
)
def test_adapter_rejects_working_directory_that_loads_global_files(host, cli, directory, git_root, rejecting_clis):
    for path in (".claude/skills/global/SKILL.md", ".agents/skills/global/SKILL.md", "project/README.md"):
        host.write_home_file(path, "")
    if git_root:
        host.write_home_file(f"{git_root}/.git/HEAD", "")
    adapter = BUILTIN_ADAPTERS[cli]
    working_directory = str(host.home / directory)
    if cli in rejecting_clis:
        with pytest.raises(UsageError, match=r"cannot isolate.*skills"):
            adapter.validate_working_directory(working_directory)
    else:
        adapter.validate_working_directory(working_directory)
