"""The invocation of codex, and the parsing that is specific to it."""

import tomllib
from pathlib import Path

import pytest
from agents.stubs import configure_sandboxed_invocation, parse_with_session_log


def parse_config_file(invocation, filename="config.toml"):
    return tomllib.loads(invocation["homes"]["CODEX_HOME"][filename])


def test_codex_gets_scratch_home_with_linked_login(host):
    host.write_home_file(".codex/config.toml", 'model = "mine"\n[mcp_servers.global]\ncommand = "x"\n')
    host.write_home_file(".codex/AGENTS.md", "Global rules")
    host.write_home_file(".agents/skills/global/SKILL.md", "A global skill")
    login_path = host.write_home_file(".codex/auth.json", "token")
    cloud_config_path = host.write_home_file(".aws/config", "region")
    invocation = host.capture_invocation("codex exec")
    codex_home = invocation["homes"]["CODEX_HOME"]
    config = tomllib.loads(codex_home.pop("config.toml"))
    assert codex_home == {"auth.json": f"-> {login_path}"}
    assert invocation["homes"]["HOME"] == {".aws": f"-> {cloud_config_path.parent}"}
    assert config["model"] == "mine"
    assert "mcp_servers" not in config
    assert not Path(invocation["env"]["HOME"]).exists()
    assert login_path.read_text() == "token"
    assert cloud_config_path.read_text() == "region"


def test_codex_gets_features_in_config_file_only_when_isolated(host):
    isolated = host.capture_invocation("codex exec")
    assert not any(argument.startswith("features") for argument in isolated["argv"])
    assert parse_config_file(isolated)["features"]["omit_skill_descriptions"] is False
    not_isolated = host.capture_invocation("codex exec", isolate=False)
    assert "features.omit_skill_descriptions=false" in not_isolated["argv"]


@pytest.mark.parametrize("option", ["-p fast", "-pfast", "--profile=fast"])
def test_codex_keeps_selected_config_profile(host, option):
    host.write_home_file(
        ".codex/config.toml", 'model = "slow"\nmodel_catalog_json = "c.json"\nallow_login_shell = false'
    )
    host.write_home_file(".codex/fast.config.toml", 'model = "quick"')
    assert host.run_single_turn(f"codex exec {option}").model == "quick"
    invocation = host.invocations[0]
    main_config = parse_config_file(invocation)
    assert main_config["model_catalog_json"] == str(host.home / ".codex/c.json")
    assert main_config["allow_login_shell"] is False
    assert parse_config_file(invocation, "fast.config.toml")["model"] == "quick"


@pytest.mark.parametrize("last_option", ["-c model=last", "-cmodel=last", "--config='model=\"last\"'"])
def test_codex_reports_model_of_last_config_override(host, last_option):
    assert host.run_single_turn(f"codex exec -c model=first {last_option}").model == "last"


def test_codex_keeps_key_of_last_provider_override_when_sandboxed(host, tmp_path):
    config = '[model_providers.first]\nenv_key = "FIRST_KEY"\n[model_providers.last]\nenv_key = "LAST_KEY"'
    host.write_home_file(".codex/config.toml", config)
    overrides = ("-c", "model_provider=first", "-c", "model_provider=last")
    invocation = configure_sandboxed_invocation(tmp_path, "codex", "exec", *overrides)
    assert invocation.auth_requirements.env_patterns == ["CODEX_*", "LAST_KEY"]


def test_codex_gets_private_temporary_directory_when_exec_is_not_allowed(host):
    environment = host.capture_invocation("codex exec")["env"]
    assert Path(environment["TMPDIR"]).parent == Path(environment["CODEX_HOME"]).parent


def test_codex_keeps_only_key_of_selected_provider_when_sandboxed(host, tmp_path):
    config = 'model_provider = "custom"\n[model_providers.custom]\nenv_key = "CUSTOM_KEY"'
    host.write_home_file(".codex/config.toml", config)
    invocation = configure_sandboxed_invocation(tmp_path, "codex", "exec")
    assert invocation.auth_requirements.env_patterns == ["CODEX_*", "CUSTOM_KEY"]


def test_codex_parser_finds_denied_commands_in_session_log():
    capture = parse_with_session_log("codex", "json-tools")
    shell_calls = [(call.command, call.outcome) for call in capture.tool_calls if call.kind == "shell"]
    assert shell_calls == [("ls a.txt 'nope'", "failed"), ("touch ../x", "refused"), ("touch ../y", "refused")]
    assert capture.model == "gpt-5.5"
