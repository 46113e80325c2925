"""The `doctor` command."""

import json
import os
import sys

import pytest
from scripted_episodes import needs_sandbox

pytestmark = [needs_sandbox, pytest.mark.skipif(sys.platform != "linux", reason="requires the tracer")]


def write_program(directory, name, script):
    directory.mkdir(exist_ok=True)
    path = directory / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def run_doctor(repo, command, *options):
    """Return the result of `doctor`, and the last diagnosis of each subject."""
    result = repo.run_cli("doctor", "--cli", command, "--json", *options)
    return result, {diagnosis["subject"]: diagnosis for diagnosis in json.loads(result.stdout)["diagnoses"]}


def test_doctor_makes_one_call(repo, tmp_path):
    log_path = tmp_path / "calls.log"
    agent = write_program(tmp_path / "bin", "agent", f'echo call "$@" >> {log_path}; echo Hello.')
    result, diagnoses = run_doctor(repo, agent, "--no-sandbox")
    assert (result.exit_code, diagnoses["tracer"]["status"]) == (0, "ok")
    assert log_path.read_text() == "call\n"
    assert diagnoses["endpoints"]["detail"] == "the network is not restricted"


def test_doctor_masks_refreshed_token(repo, tmp_path, monkeypatch):
    config_directory = tmp_path / "claude-config"
    config_directory.mkdir()
    (config_directory / ".credentials.json").write_text('{"accessToken": "dummy-original-0123"}')
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(config_directory))
    script = """[ "$1" = --version ] && exit
echo '{"accessToken": "dummy-refreshed-4567"}' > "$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json"
echo '{"type": "system", "subtype": "init", "model": "dummy-refreshed-4567"}'
echo '{"type": "result", "subtype": "success", "is_error": false, "result": "Hello."}'"""
    _, diagnoses = run_doctor(repo, write_program(tmp_path / "bin", "claude", script))
    assert diagnoses["login"]["detail"].startswith("*** replied")


def test_doctor_names_refused_host_and_masks_key(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "dummy-key-0123456789")
    script = 'echo "key $ACME_KEY" >&2; curl -s -m 5 https://llm.example.test'
    result, diagnoses = run_doctor(repo, write_program(tmp_path / "bin", "agent", script), "--pass-env", "ACME_KEY")
    assert result.exit_code == 1
    assert "llm.example.test" in diagnoses["endpoints"]["detail"]
    assert "--allow-host" in diagnoses["endpoints"]["remedy"]
    assert "key ***" in diagnoses["login"]["detail"]


def test_doctor_fails_until_toolchain_is_readable(repo, tmp_path, monkeypatch):
    data_directory = tmp_path / "data"
    real_program = write_program(data_directory, "real", "echo go version 1")
    write_program(tmp_path / "tools", "go", f"cd {os.path.dirname(real_program)} && ./real")
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:/usr/bin:/bin")
    result, diagnoses = run_doctor(repo, "echo Hello.")
    assert (result.exit_code, diagnoses["go"]["status"]) == (1, "failed")
    result, diagnoses = run_doctor(repo, "echo Hello.", "--allow-read", str(data_directory))
    assert (result.exit_code, diagnoses["go"]["detail"]) == (0, "go version 1")


def test_doctor_rejects_invalid_host(repo):
    result = repo.run_cli("doctor", "--cli", "echo Hello.", "--allow-host", "https://llm.example.test/")
    assert result.exit_code == 2
    assert "HOST[:PORT]" in result.stderr
