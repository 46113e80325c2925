"""The self-test, with stub programs in place of a broken bubblewrap."""

import os
import shutil
import subprocess
import sys

import pytest
from scripted_episodes import SANDBOXED_PERMISSIONS, UNSANDBOXED_PERMISSIONS, needs_bubblewrap

from skill_evals.errors import UsageError
from skill_evals.workspace.sandbox import program
from skill_evals.workspace.sandbox.self_test import require_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the messages name bubblewrap")

FAILING_SCRIPT = "echo denied >&2; exit 1"
UNCONFINED_SCRIPT = 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"'


@pytest.mark.parametrize(
    ("bwrap_script", "apparmor_setting", "expected_pattern"),
    [
        (None, "0", "apt install bubblewrap"),
        (FAILING_SCRIPT, "0", "denied.*user.max_user_namespaces"),
        (FAILING_SCRIPT, "1", "denied.*profile bwrap /.*/bwrap .*userns,.*apparmor_restrict_unprivileged_userns=0"),
        (UNCONFINED_SCRIPT, "0", "read a hidden file"),
    ],
)
def test_require_sandbox_gives_remedy(tmp_path, monkeypatch, bwrap_script, apparmor_setting, expected_pattern):
    if bwrap_script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap_script}\n")
        (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "sysctl").write_text(f"{apparmor_setting}\n")
    monkeypatch.setattr(program, "APPARMOR_SYSCTL_PATH", tmp_path / "sysctl")
    monkeypatch.setenv("PATH", str(tmp_path))
    require_sandbox(UNSANDBOXED_PERMISSIONS, str(tmp_path))
    with pytest.raises(UsageError, match=f"(?s){expected_pattern}.*--no-sandbox"):
        require_sandbox(SANDBOXED_PERMISSIONS, str(tmp_path))


@needs_bubblewrap
def test_require_sandbox_leaves_no_files(tmp_path):
    require_sandbox(SANDBOXED_PERMISSIONS, str(tmp_path))
    assert os.listdir(tmp_path) == []


@needs_bubblewrap
@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
@pytest.mark.parametrize("options", [[], ["--no-sandbox"]])
def test_run_exits_2_when_temp_directory_is_noexec(repo, options):
    repo.write_case()
    temp_directory = repo.parent_directory / "noexec"
    temp_directory.mkdir()
    script = 'mount -t tmpfs -o noexec tmpfs "$TMPDIR" && exec "$@"'
    argv = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "skill_evals", "evals", "--cli", "cat"]
    env = {**os.environ, "TMPDIR": str(temp_directory)}
    result = subprocess.run([*argv, "--allow-exec", *options], env=env, capture_output=True, text=True)
    assert result.returncode == 2
    assert "Set TMPDIR" in result.stderr
