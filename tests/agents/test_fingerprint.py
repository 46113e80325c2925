"""The changes that give an agent a different fingerprint, so that the cache does not reuse its replies."""

import hashlib

import pytest
from agents.stubs import UNSANDBOXED_PERMISSIONS

from skill_evals.agents.command_agent import CommandAgent
from skill_evals.model.episodes import EpisodePermissions
from skill_evals.model.serialization import compute_digest

EMPTY_SCRIPT = "#!/bin/sh\n"


def compute_fingerprint(program, **options):
    return CommandAgent(str(program), "agent", timeout_seconds=30, **options).fingerprint


def test_fingerprint_of_plain_command_matches_format_1(host):
    program = host.write_home_executable("agent", EMPTY_SCRIPT)
    file_digest = hashlib.sha256(program.read_bytes()).hexdigest()
    expected_fingerprint = compute_digest([str(program)], [file_digest], ("agent", "plain", None, True, "{}", []))
    assert compute_fingerprint(program) == expected_fingerprint


def test_fingerprint_covers_permissions_but_not_hidden_paths(host):
    program = host.write_home_executable("agent", EMPTY_SCRIPT)
    sandboxed = EpisodePermissions(allow_exec=True)
    distinct_permissions = [
        EpisodePermissions(),
        sandboxed,
        UNSANDBOXED_PERMISSIONS,
        EpisodePermissions(allow_exec=True, pass_env=("A",)),
        EpisodePermissions(allow_exec=True, readable_paths=("A",)),
        EpisodePermissions(allow_exec=True, allowed_hosts=("A",)),
    ]
    fingerprints = {compute_fingerprint(program, permissions=permissions) for permissions in distinct_permissions}
    assert len(fingerprints) == len(distinct_permissions)
    with_hidden_path = EpisodePermissions(allow_exec=True, hidden_paths=("/a",))
    assert compute_fingerprint(program, permissions=with_hidden_path) == compute_fingerprint(
        program, permissions=sandboxed
    )


def test_fingerprint_covers_model_but_not_api_key(host, monkeypatch):
    claude = host.write_home_executable("claude", EMPTY_SCRIPT)
    initial_fingerprint = compute_fingerprint(claude)
    initial_unisolated_fingerprint = compute_fingerprint(claude, isolate=False)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another")
    assert compute_fingerprint(claude) == initial_fingerprint

    host.write_home_file(".claude/settings.json", {"model": "mine"})
    assert compute_fingerprint(claude, isolate=False) != initial_unisolated_fingerprint
    fingerprint_with_setting = compute_fingerprint(claude)
    monkeypatch.setenv("ANTHROPIC_DEFAULT_SONNET_MODEL", "new")
    fingerprint_with_variable = compute_fingerprint(claude)
    assert len({initial_fingerprint, fingerprint_with_setting, fingerprint_with_variable}) == 3


@pytest.mark.parametrize(
    ("launcher_path", "script", "version_path"),
    [
        ("node_modules/codex/bin/codex", "#!/bin/sh\n", "node_modules/codex/package.json"),
        ("shims/codex", '#!/bin/sh\n[ "$1" = --version ] && cat ~/version', "version"),
    ],
)
def test_fingerprint_covers_version_when_launcher_is_unchanged(host, launcher_path, script, version_path):
    codex = host.write_home_executable(launcher_path, script)
    host.write_home_file(version_path, "0.1.0")
    initial_fingerprint = compute_fingerprint(codex)
    assert compute_fingerprint(codex) == initial_fingerprint
    host.write_home_file(version_path, "0.2.0")
    assert compute_fingerprint(codex) != initial_fingerprint


def test_fingerprint_does_not_run_script_that_ignores_arguments(host):
    compute_fingerprint(host.write_home_executable("claude", "#!/bin/sh\ntouch ~/called"))
    assert not (host.home / "called").exists()


@pytest.mark.parametrize(
    ("variable", "is_covered"), [("ANTHROPIC_MODEL", True), ("EFFORT", True), ("MODEL_KEY", False)]
)
def test_fingerprint_of_plain_command_covers_model_and_passed_variables(host, monkeypatch, variable, is_covered):
    permissions = EpisodePermissions(allow_exec=True, pass_env=("EFFORT",))
    initial_fingerprint = host.create_agent("wrapper", permissions=permissions).fingerprint
    monkeypatch.setenv(variable, "other")
    has_changed = host.create_agent("wrapper", permissions=permissions).fingerprint != initial_fingerprint
    assert has_changed == is_covered
