"""The hosts that each adapter lets its CLI reach in the sandbox."""

import json

import pytest
from scripted_episodes import SANDBOXED_PERMISSIONS

from skill_evals.agents.adapters.endpoints import list_ollama_hosts, parse_url_host
from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS
from skill_evals.workspace.network.hosts import parse_host_pattern


def list_hosts(host, command):
    return host.create_agent(command, permissions=SANDBOXED_PERMISSIONS).list_model_hosts()


@pytest.mark.parametrize(
    ("url", "expected_host"),
    [
        ("https://user:secret@LLM.example.test/v1", "llm.example.test:443"),
        ("http://127.0.0.1:8765", "127.0.0.1:8765"),
        ("http://[::1]/v1", "[::1]:80"),
        ("https://*.example.test", None),
        ("https://${HOST}/v1", None),
        ("https://example.test:port", None),
        ("http://example.test:0", None),
        ("postgres://example.test", None),
        ("", None),
    ],
)
def test_parse_url_host_accepts_only_literal_web_hosts(url, expected_host):
    assert parse_url_host(url) == expected_host


@pytest.mark.parametrize(
    ("address", "expected_host"),
    [
        ("", "127.0.0.1:11434"),
        ("0.0.0.0", "localhost:11434"),
        (":9000", "127.0.0.1:9000"),
        ("gpu.example.test", "gpu.example.test:11434"),
        ("https://gpu.example.test/", "gpu.example.test:443"),
    ],
)
def test_ollama_hosts_follow_variable(address, expected_host):
    assert expected_host in list_ollama_hosts({"OLLAMA_HOST": address})


@pytest.mark.parametrize("name", BUILTIN_ADAPTERS)
def test_model_hosts_are_valid_patterns(host, monkeypatch, name):
    for variable in ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"):
        monkeypatch.setenv(variable, "1")
    patterns = list(map(parse_host_pattern, list_hosts(host, name)))
    assert patterns or name == "llama-completion"


@pytest.mark.parametrize(
    ("command", "variable"),
    [
        ("claude", "ANTHROPIC_BASE_URL"),
        ("codex exec", "OPENAI_BASE_URL"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL"),
        ("copilot", "COPILOT_PROVIDER_BASE_URL"),
        ("llm", "OPENAI_BASE_URL"),
        ("script", "ACME_API_BASE"),
    ],
)
def test_model_hosts_include_base_url_variable(host, monkeypatch, command, variable):
    monkeypatch.setenv(variable, "https://llm.example.test/v1")
    monkeypatch.setenv("BILLING_ENDPOINT", "https://billing.example.test")
    hosts = list_hosts(host, command)
    assert "llm.example.test:443" in hosts
    assert "billing.example.test:443" not in hosts


@pytest.mark.parametrize(
    ("command", "path", "content"),
    [
        ("claude", ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://llm.example.test"}}),
        ("codex exec", ".codex/config.toml", 'openai_base_url = "https://llm.example.test"'),
        ("gemini", ".gemini/.env", 'export GOOGLE_GEMINI_BASE_URL="https://llm.example.test"'),
        ("opencode run -m acme/m", ".cache/opencode/models.json", {"acme": {"api": "https://llm.example.test"}}),
        ("llm", "llm/extra-openai-models.yaml", "- model_id: m\n  api_base: https://llm.example.test\n"),
    ],
)
def test_model_hosts_include_base_url_in_settings(host, monkeypatch, command, path, content):
    monkeypatch.setenv("LLM_USER_PATH", str(host.home / "llm"))
    host.write_home_file(path, content)
    assert "llm.example.test:443" in list_hosts(host, command)


def test_model_hosts_include_url_argument_but_not_url_in_script(host):
    hosts = list_hosts(host, "script --url=http://a.example.test:81 'curl https://b.example.test'")
    assert [name for name in hosts if "example" in name] == ["a.example.test:81"]


def test_claude_reaches_cloud_only_when_selected(host, monkeypatch):
    assert list_hosts(host, "claude") == ["api.anthropic.com", "claude.ai", "platform.claude.com"]
    monkeypatch.setenv("CLAUDE_CODE_USE_VERTEX", "1")
    assert "*-aiplatform.googleapis.com" in list_hosts(host, "claude")


def test_codex_reaches_only_selected_provider(host):
    config = 'model_provider = "acme"\n[model_providers.acme]\nbase_url = "https://llm.example.test/v1"'
    host.write_home_file(".codex/config.toml", config)
    assert list_hosts(host, "codex exec") == ["llm.example.test:443"]


def test_opencode_reaches_only_selected_provider(host, monkeypatch):
    providers = {
        "selected": {"options": {"baseURL": "{env:GATEWAY}/v1"}},
        "other": {"options": {"baseURL": "https://other.example.test"}},
    }
    monkeypatch.setenv("GATEWAY", "https://llm.example.test")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps({"provider": providers}))
    assert list_hosts(host, "opencode run -m selected/m") == ["llm.example.test:443"]


def test_copilot_reaches_github_only_without_custom_provider(host, monkeypatch):
    monkeypatch.setenv("GH_HOST", "acme.ghe.com")
    assert {"api.github.com", "*.acme.ghe.com"} <= set(list_hosts(host, "copilot"))
    monkeypatch.setenv("COPILOT_PROVIDER_BASE_URL", "http://localhost:9000")
    assert list_hosts(host, "copilot") == ["localhost:9000"]


def test_aws_hosts_use_only_configured_regions(host, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "s3-us-west-2")
    host.write_home_file(".aws/config", "[sso-session work]\nsso_region = ap-south-1\n")
    hosts = list_hosts(host, "claude")
    assert {"bedrock-runtime.eu-west-3.amazonaws.com", "oidc.ap-south-1.amazonaws.com"} <= set(hosts)
    assert [name for name in hosts if "*" in name or "s3" in name] == []


@pytest.mark.parametrize(("resource_name", "expected_hosts"), [("acme", ["acme.openai.azure.com"]), ("*", [])])
@pytest.mark.parametrize("command", ["claude", "opencode run -m azure/m"])
def test_azure_hosts_use_only_configured_resource(host, monkeypatch, command, resource_name, expected_hosts):
    if command == "claude":
        monkeypatch.setenv("CLAUDE_CODE_USE_FOUNDRY", "1")
        monkeypatch.setenv("ANTHROPIC_FOUNDRY_RESOURCE", resource_name)
    providers = {"azure": {"options": {"resourceName": resource_name}}}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps({"provider": providers}))
    assert [name for name in list_hosts(host, command) if name.endswith(".openai.azure.com")] == expected_hosts
