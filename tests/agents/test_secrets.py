"""The masking of secrets."""

import json
import shlex
from urllib.parse import quote

import pytest

from skill_evals.agents.secrets import SecretMasker
from skill_evals.model.episodes import Capture

PEM_KEY = "-----BEGIN KEY-----\nMIIEpHIDDEN0line1\nQmFzZHIDDEN0line2\n-----END KEY-----"
ENCODERS = [
    str,
    str.strip,
    repr,
    shlex.quote,
    quote,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: text.replace("\n", "\r\n  "),
]


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize(
    "secret", [PEM_KEY, 'qu"oteHIDDEN9', "it's0HIDDEN9", "/JalrHIDDEN/7MDENG", "t0kenHIDDEN9\n", "päss\\HIDDEN9"]
)
def test_masker_masks_secret_in_each_encoding(secret, encode):
    masked_capture = SecretMasker([], {"APP_SECRET": secret}).mask_secrets(Capture(f"It is {encode(secret)}."))
    assert "HIDDEN" not in masked_capture.text
    assert "***" in masked_capture.text


def test_masker_ignores_paths_and_ordinary_words(tmp_path):
    environment = {"TLS_KEY": str(tmp_path / "key.pem"), "SSH_AUTH_SOCK": "/gone/agent.17", "DB_PASSWORD": "postgres"}
    capture = Capture(" ".join(environment.values()))
    assert SecretMasker([], environment).mask_secrets(capture) is capture


def test_masker_masks_truncated_secret():
    capture = Capture("t0kenHIDDEN9", error="got t0kenHID...")
    assert SecretMasker([], {"CI_TOKEN": "t0kenHIDDEN9"}).mask_secrets(capture).error == "got ***..."


def test_agent_masks_secrets_from_cli_settings(host):
    variables = {"ANTHROPIC_AUTH_TOKEN": "t0kenHIDDEN9", "REGION": "eu-west-1"}
    host.write_home_file(".claude/settings.json", {"env": variables})
    for isolate in (True, False):
        assert host.create_agent("claude", isolate=isolate).secret_values == ["t0kenHIDDEN9"]
    assert host.run_single_turn("claude", ("", "Bad t0kenHIDDEN9", 1)).error.endswith("Bad ***")
