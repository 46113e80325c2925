"""The isolation and the permissions of opencode."""

import json

from agents.stubs import configure_sandboxed_invocation


def test_opencode_gets_scratch_home_and_keeps_data_directory(host):
    config = {"model": "p/mine", "provider": {"p": {"options": {"apiKey": "{file:~/key}"}}}, "mcp": {"global": {}}}
    host.write_home_file(".config/opencode/opencode.json", config)
    host.write_home_file(".claude/skills/global/SKILL.md", "A global skill")
    invocation = host.capture_invocation("opencode run")
    settings = json.loads(invocation["env"]["OPENCODE_CONFIG_CONTENT"])
    assert settings["model"] == "p/mine"
    assert settings["provider"] == {"p": {"options": {"apiKey": f"{{file:{host.home}/key}}"}}}
    assert "mcp" not in settings
    assert invocation["env"]["XDG_DATA_HOME"] == str(host.home / ".local/share")
    assert invocation["homes"]["HOME"] == {}


def test_opencode_keeps_only_login_plugins(host):
    host.write_home_file(".config/opencode/opencode.json", {"plugin": ["opencode-gemini-auth", "opencode-notifier"]})
    environment = host.capture_invocation("opencode run")["env"]
    assert json.loads(environment["OPENCODE_CONFIG_CONTENT"])["plugin"] == ["opencode-gemini-auth"]


def test_opencode_denies_shell_when_exec_is_not_allowed(host):
    environment = host.capture_invocation("opencode run")["env"]
    assert json.loads(environment["OPENCODE_PERMISSION"])["bash"] == "deny"


def test_opencode_keeps_only_key_of_selected_provider_when_sandboxed(host, tmp_path):
    invocation = configure_sandboxed_invocation(tmp_path, "opencode", "run", "-m", "groq/fast")
    assert invocation.auth_requirements.env_patterns == ["OPENCODE_*", "GROQ_*"]
