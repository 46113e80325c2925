"""The login files of a CLI: their secrets are masked, and a refreshed token is saved."""

import json
import os
import shlex

import pytest
from repo import posix_only
from scripted_episodes import SANDBOXED_PERMISSIONS, UNSANDBOXED_PERMISSIONS, needs_sandbox

from skill_evals.agents.adapters.login_files import protect_login_file, restore_invalid_login, save_refreshed_login
from skill_evals.agents.command_agent import CommandAgent
from skill_evals.agents.secrets import SecretMasker, iter_file_secrets
from skill_evals.model.episodes import Capture, Episode, Scenario
from skill_evals.model.evidence import BlockedConnection, CommandGap, CommandRun, HttpRequest
from skill_evals.model.serialization import encode_json
from skill_evals.pipeline.agent_pool import AgentPool
from skill_evals.pipeline.settings import Settings

TOKEN = "dummy-token-0123456789"
REFRESHED_TOKEN = "dummy-refreshed-9876543210"
LOGIN_PATH = '"$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json"'
REFRESH_SCRIPT = f"""echo '{{"claudeAiOauth": {{"accessToken": "{REFRESHED_TOKEN}"}}}}' > {LOGIN_PATH}"""


def create_claude_stub(host, script, **options):
    path = host.write_home_executable("bin/claude", f"#!/bin/sh\n{script}\n")
    host.write_home_file(".claude/.credentials.json", {"claudeAiOauth": {"accessToken": TOKEN}})
    command = shlex.quote(str(path))
    return CommandAgent(command, "agent", timeout_seconds=30, permissions=SANDBOXED_PERMISSIONS, **options)


@pytest.mark.parametrize(
    "content",
    [
        f'{{"tokens": {{"refresh_token": "{TOKEN}", "token_uri": "https://login.example.test"}}}}',
        f'{{"openai": {{"type": "oauth", "access": "{TOKEN}"}}}}',
        f"[default]\nregion = eu-west-1\naws_secret_access_key = {TOKEN}\n",
        f"export ACME_KEY='{TOKEN}'\n",
        f"{TOKEN}\n",
    ],
)
def test_iter_file_secrets_finds_only_secret(tmp_path, content):
    path = tmp_path / "login"
    path.write_text(content)
    assert set(iter_file_secrets(path)) == {TOKEN}


def test_masker_covers_recorded_commands_and_requests():
    capture = Capture(
        commands=(CommandRun(("curl", f"-HKey: {TOKEN}"), stdin=TOKEN),),
        command_gaps=(CommandGap("still running", command_text=TOKEN),),
        http_requests=(HttpRequest("a.test", "POST", "/", query=f"key={TOKEN}", body=TOKEN),),
        blocked_connections=(BlockedConnection("b.test", 443, command=TOKEN),),
    )
    masked_json = encode_json(SecretMasker([], {}, [TOKEN]).mask_secrets(capture))
    assert masked_json == encode_json(capture).replace(TOKEN.encode(), b"***")


@needs_sandbox
def test_kept_workspace_masks_token_of_login_file(host, tmp_path):
    script = 'cat "$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json" > copy.json; echo Copied.'
    agent = create_claude_stub(host, script, kept_workspaces_directory="kept")
    assert agent.run_episode(Episode("Go.", name="case")).error is None
    (copy_path,) = tmp_path.glob("kept/**/copy.json")
    assert "accessToken" in copy_path.read_text()
    assert TOKEN not in copy_path.read_text()


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "expected_token"),
    [
        ("""echo '{"claudeAiOauth": {"accessToken": "refreshed"}}' > new""", "refreshed"),
        ("""echo '{"claudeAiOauth": {"acc' > new""", TOKEN),
        ("echo {} > new", TOKEN),
        (": > new", TOKEN),
        ("""echo '{"claudeAiOauth": {"accessToken": "linked"}}' > target; ln -s target new""", TOKEN),
    ],
)
def test_login_is_saved_only_when_replacement_is_valid(host, command, expected_token):
    script = f'set -e; cd "$CLAUDE_SECURESTORAGE_CONFIG_DIR"; {command}; mv new .credentials.json; echo Saved.'
    assert create_claude_stub(host, script).run_episode(Episode("Go.")).error is None
    login = json.loads((host.home / ".claude/.credentials.json").read_text())
    assert login == {"claudeAiOauth": {"accessToken": expected_token}}


@pytest.mark.parametrize("save_order", [("older", "newer"), ("newer", "older")])
def test_save_refreshed_login_keeps_newest_token(tmp_path, save_order):
    for modified_time, name in enumerate(("original", "older", "newer"), 1):
        (tmp_path / name).write_text(json.dumps({"token": name}))
        os.utime(tmp_path / name, (modified_time, modified_time))
    login_path = tmp_path / "original"
    for name in save_order:
        save_refreshed_login(tmp_path / name, login_path)
    assert json.loads(login_path.read_text()) == {"token": "newer"}


@needs_sandbox
def test_setup_cannot_read_login_in_scratch_files(host, tmp_path):
    host.write_home_file(".claude.json", {"primaryApiKey": TOKEN})
    setup = "grep -Rs primaryApiKey /tmp ~ --include=.claude.json > found.txt || true"
    agent = create_claude_stub(host, "echo Found $(wc -l < found.txt) lines.")
    assert agent.run_episode(Episode("Go.", scenario=Scenario(setup=(setup,)))).text.strip() == "Found 0 lines."


@needs_sandbox
@pytest.mark.parametrize("prefix", ["", f"rm {LOGIN_PATH};"], ids=["overwritten", "replaced"])
def test_pool_masks_refreshed_token_in_capture_and_kept_workspace(host, tmp_path, prefix):
    stub = create_claude_stub(host, f"{prefix} {REFRESH_SCRIPT}; tee copy.json < {LOGIN_PATH}")
    pool = AgentPool({"claude": shlex.join(stub.argv)}, None, Settings(keep_workspaces="kept"), SANDBOXED_PERMISSIONS)
    capture = pool.submit(pool.agents["claude"], Episode("Go.", name="case")).result()
    pool.shutdown([])
    assert REFRESHED_TOKEN in capture.text
    assert REFRESHED_TOKEN not in pool.secrets.mask_secrets(capture).text
    (copy_path,) = tmp_path.glob("kept/**/copy.json")
    assert json.loads(copy_path.read_text())["claudeAiOauth"]["accessToken"] == "*" * len(REFRESHED_TOKEN)


@needs_sandbox
@pytest.mark.parametrize(
    "command", [": >", "echo garbage >>", """echo '{"claudeAiOauth": {}}' >""", "truncate -s 2M", "chmod 0"]
)
def test_login_is_restored_when_corrupted_in_place(host, command):
    agent = create_claude_stub(host, f"set -e; {command} {LOGIN_PATH}; echo Written.")
    login_path = host.home / ".claude/.credentials.json"
    expected_state = (login_path.read_bytes(), login_path.stat().st_mode)
    assert agent.run_episode(Episode("Go.")).error is None
    assert (login_path.read_bytes(), login_path.stat().st_mode) == expected_state


def test_protect_login_file_restores_latest_valid_content_when_trials_overlap(tmp_path):
    login_path = tmp_path / "login"
    login_path.write_text('{"token": "original"}')
    with protect_login_file(login_path):
        login_path.write_text('{"token": "refreshed"}')
        restore_invalid_login(login_path)
        login_path.write_text("garbage")
        with protect_login_file(login_path):
            pass
        login_path.write_text("")
    assert json.loads(login_path.read_text()) == {"token": "refreshed"}


@posix_only
def test_known_cli_inherits_its_key_without_sandbox(host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", TOKEN)
    monkeypatch.setenv("OTHER_API_KEY", TOKEN)
    path = host.write_home_executable("bin/claude", '#!/bin/sh\necho "${#ANTHROPIC_API_KEY} ${#OTHER_API_KEY}"\n')
    agent = CommandAgent(shlex.quote(str(path)), "agent", timeout_seconds=30, permissions=UNSANDBOXED_PERMISSIONS)
    assert agent.run_episode(Episode("Go.")).text.split() == [str(len(TOKEN)), "0"]
