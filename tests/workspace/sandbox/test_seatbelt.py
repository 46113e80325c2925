"""The profile for sandbox-exec, evaluated by a model of its precedence rules so that the tests run on Linux too."""

import json
import re
from pathlib import Path

import pytest
from repo import posix_only

from skill_evals.workspace.specs import AgentAccess, TrialDirectories
lazy from skill_evals.workspace.sandbox.file_policy import get_file_policy
lazy from skill_evals.workspace.sandbox.seatbelt import SeatbeltSandbox

pytestmark = posix_only

RULE_PATTERN = re.compile(r"\((allow|deny) ([^()]+)(.*)\)")
FILTER_PATTERN = re.compile(r'\((subpath|literal|regex) #?("(?:[^"\\]|\\.)*")\)')


def matches_filter(kind, value, path):
    if kind == "regex":
        return bool(re.search(value, str(path)))
    return path.is_relative_to(value) if kind == "subpath" else path == Path(value)


def is_allowed(profile, operation, path):
    """Return whether `profile` allows `operation` on `path`.

    The rules for the operation itself precede those for its wildcard, and among them the last match applies.
    """
    wildcard = operation.rpartition("-")[0] + "*"
    rules = RULE_PATTERN.findall(profile)
    for name in (operation, wildcard, "default"):
        for action, operations, filter_text in reversed(rules):
            filters = [(kind, json.loads(value)) for kind, value in FILTER_PATTERN.findall(filter_text)]
            has_match = not filter_text or any(matches_filter(kind, value, Path(path)) for kind, value in filters)
            if name in operations.split() and has_match:
                return action == "allow"
    return False


def get_permissions(profile, path):
    """Return the letters among `rwx` that `profile` grants on `path`."""
    operations = {"r": "file-read-data", "w": "file-write-data", "x": "process-exec"}
    return "".join(letter for letter, operation in operations.items() if is_allowed(profile, operation, path))


@pytest.fixture
def directories(sandbox_host):
    directories = TrialDirectories(str(sandbox_host.root / "workspace"), str(sandbox_host.root / "trial"))
    Path(directories.workspace).mkdir()
    Path(directories.root).mkdir()
    directories.create_subdirectories()
    return directories


def test_is_allowed_prefers_specific_operation_to_later_wildcard():
    profile = '(allow default)\n(deny file-read-data (subpath "/t"))\n(allow file-read* (subpath "/t/w"))'
    assert not is_allowed(profile, "file-read-data", "/t/w/file")
    assert is_allowed(profile, "file-read-metadata", "/t/w/file")


def test_profile_enforces_file_policy(sandbox_host, directories):
    agent_path = sandbox_host.write_files("project/main.py", "project/.env", 'project/evals/"agent".sh')
    config = sandbox_host.build_config(agent_argv=[agent_path], hidden_paths=["project/evals"])
    profile = SeatbeltSandbox(directories, config, get_file_policy(config)).build_profile(None)
    expected_permissions = {
        "workspace/file": "rwx",
        "trial/home/file": "rwx",
        "trial/tmp/file": "rwx",
        "trial/scratch/file": "rwx",
        "trial/support/fake": "rx",
        "other-trial/file": "",
        "home/notes": "",
        "project/main.py": "rx",
        "project/.env": "",
        "project/evals/cases.yaml": "",
        'project/evals/"agent".sh': "rx",
        "/": "rx",
        "/usr/bin/env": "rx",
        "/dev/null": "rwx",
        "/dev/disk0": "",
    }
    actual_permissions = {path: get_permissions(profile, sandbox_host.root / path) for path in expected_permissions}
    assert actual_permissions == expected_permissions


def test_profile_grants_login_and_keychain_to_agent_only(sandbox_host, directories):
    paths = [sandbox_host.write_files(f"home/{name}") for name in ("token", "settings", "Library/Keychains/login")]
    config = sandbox_host.build_config()
    sandbox = SeatbeltSandbox(directories, config, get_file_policy(config))
    agent_profile = sandbox.build_profile(AgentAccess(writable_paths=[str(paths[0])], readable_paths=[str(paths[1])]))
    assert [get_permissions(agent_profile, path) for path in paths] == ["rwx", "rx", "rwx"]
    assert [get_permissions(sandbox.build_profile(None), path) for path in paths] == ["", "", ""]
    with sandbox.expose_login():
        assert Path(directories.home, "Library/Keychains/login").samefile(paths[2])
