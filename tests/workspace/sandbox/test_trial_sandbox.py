"""A trial's own directories, its mounts and its access to the agent's login."""

import os
import subprocess

from scripted_episodes import needs_bubblewrap, needs_sandbox

from skill_evals.workspace.specs import AgentAccess

pytestmark = needs_sandbox


def test_sandbox_has_empty_writable_home(sandbox_host):
    sandbox_host.write_files("home/notes")
    trial = sandbox_host.start_trial()
    assert trial.run_script("ls -A ~; touch ~/created; ls -A ~") == "created\n"
    assert os.listdir(sandbox_host.home) == ["notes"]


def test_sandbox_permits_writes_only_to_directories_of_trial(sandbox_host):
    trial = sandbox_host.start_trial()
    scratch, support = trial.directories.scratch, trial.directories.support
    script = f"for path in . $TMPDIR {scratch} {support} /usr /etc /; do touch $path/new && echo $path; done"
    assert trial.run_script(script).split() == [".", trial.sandbox.temp_path, scratch]


@needs_bubblewrap
def test_sandbox_has_fixed_workspace_path_and_no_capabilities_or_network(sandbox_host):
    output = sandbox_host.start_trial().run_script("pwd; grep CapEff /proc/self/status; grep -o '^ *lo:' /proc/net/dev")
    assert output.split() == ["/sandbox/workspace", "CapEff:", "0" * 16, "lo:"]
    assert (
        sandbox_host.start_trial().run_script("readlink /proc/self/ns/net") != os.readlink("/proc/self/ns/net") + "\n"
    )


@needs_bubblewrap
def test_sandbox_mounts_files_over_symlinks_and_missing_paths(sandbox_host):
    source = str(sandbox_host.write_files("replacement", content="replaced\n"))
    sandbox_host.write_files("home/bin/real")
    (sandbox_host.home / "bin/link").symlink_to("real")
    sandbox_host.prepend_search_directory("home/bin")
    targets = [f"{sandbox_host.home}/bin/link", "/etc/resolv.conf", "/etc/missing/file"]
    trial = sandbox_host.start_trial(mounts=dict.fromkeys(targets, source))
    assert trial.run_script(f"cat {' '.join(targets)}") == "replaced\n" * 3


def test_is_visible_requires_target_and_symlinks(sandbox_host):
    sandbox_host.write_files("data/file", "home/notes")
    (sandbox_host.home / "link").symlink_to("../data")
    sandbox = sandbox_host.start_trial(readable_paths=["data"]).sandbox
    paths = ["/bin/sh", "data/file", "home/link/file", "home/notes"]
    assert [sandbox.is_visible(str(sandbox_host.root / path)) for path in paths] == [True, True, False, False]


def test_expose_login_limits_login_to_turns_and_writes_through(sandbox_host, monkeypatch):
    token_path = sandbox_host.write_files("home/.tool/token", content="old\n")
    sandbox_host.write_files("home/.tool/history", "home/.aws/credentials")
    monkeypatch.setenv("VENDOR_KEY_FILE", str(sandbox_host.write_files("key.json")))
    access = AgentAccess(["VENDOR_*"], [str(token_path), "/no/such/file"], [str(sandbox_host.home / ".aws")])
    trial = sandbox_host.start_trial(access)
    read_script = f"cat {token_path} ~/.aws/credentials {sandbox_host.root}/key.json {sandbox_host.home}/.tool/history"
    search_script = f"{read_script}; grep -rs content ~ /sandbox"
    assert trial.run_script(search_script) == ""
    assert trial.run_turn(f"{read_script}; echo new > {token_path}; touch ~/.aws/new") == "old\ncontent\ncontent\n"
    assert trial.run_script(search_script) == ""
    assert trial.run_turn("cat ~/.tool/token") == "new\n"
    assert token_path.read_text() == "new\n"
    assert os.listdir(sandbox_host.home / ".aws") == ["credentials"]


def test_expose_login_supports_nested_and_symlinked_paths(sandbox_host):
    token_path = sandbox_host.write_files("home/.tool/settings", "home/dotfiles/config", "home/.tool/auth/token")
    sandbox_host.write_files("home/.tool/bin/tool", content="#!/bin/sh\necho ran\n")
    sandbox_host.write_files("home/.tool/skill/evals/cases.yaml", content="answer\n")
    sandbox_host.prepend_search_directory("home/.tool/bin")
    home = sandbox_host.home
    (home / ".toolrc").symlink_to("dotfiles/config")
    access = AgentAccess(writable_paths=[str(token_path)], readable_paths=[f"{home}/.tool", f"{home}/.toolrc"])
    trial = sandbox_host.start_trial(access, hidden_paths=["home/.tool/skill/evals"])
    script = f"tool; cat {home}/.tool/settings {home}/.toolrc {home}/.tool/skill/evals/*; echo new >> {token_path}"
    assert trial.run_turn(script) == "ran\ncontent\ncontent\n"
    assert trial.run_script(script) == "ran\n"
    assert token_path.read_text() == "content\nnew\n"


def test_expose_login_retains_entries_that_trial_created_in_home(sandbox_host):
    login_paths = [str(sandbox_host.write_files(path)) for path in ("home/.aws/config", "home/.config/gh/hosts")]
    trial = sandbox_host.start_trial(AgentAccess(readable_paths=login_paths))
    trial.run_script(f"mkdir ~/.aws; echo own > ~/.aws/config; ln -s {sandbox_host.project} ~/.config")
    assert trial.run_turn("cat ~/.aws/config") == "own\n"
    assert trial.run_script("cat ~/.aws/config") == "own\n"
    assert os.listdir(sandbox_host.project) == []


@needs_bubblewrap
def test_wrap_executor_tolerates_deletion_of_exposed_path(sandbox_host):
    allowed_path = sandbox_host.write_files("allowed")
    sandbox = sandbox_host.start_trial(readable_paths=["allowed"]).sandbox
    with sandbox.expose_login():
        argv = sandbox.wrap_executor(["/bin/true"], AgentAccess(), {})
        allowed_path.unlink()
        assert subprocess.run(argv).returncode == 0
