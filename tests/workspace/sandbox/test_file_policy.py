"""Which of the host's files a trial can read."""

import os
import socket
import sys
import venv

import pytest
from msgspec.structs import replace
from scripted_episodes import needs_bubblewrap, needs_sandbox

from skill_evals.workspace.sandbox.file_policy import get_file_policy
from skill_evals.workspace.sandbox.rule_limit import MAX_HIDDEN_PATHS

pytestmark = needs_sandbox

SCRIPT = "#!/bin/sh\necho ran\n"


def test_policy_hides_home_and_project_by_default(sandbox_host):
    sandbox_host.write_files("home/notes", "home/.config/tool/token", "project/main.py", "other/file")
    assert sandbox_host.list_readable_files() == set()


@pytest.mark.parametrize(
    "path", ["/etc/shadow", "/etc/environment", "/etc/ssl/private", "/etc/ssh", "/var/log", "/run"]
)
@needs_bubblewrap
def test_policy_omits_system_paths_that_contain_secrets(sandbox_host, path):
    assert sandbox_host.start_trial().run_script(f"find {path} -type f; id -un").count("\n") == 1


@pytest.mark.parametrize("descriptor", [1, 2])
def test_policy_hides_file_when_output_is_redirected_to_it(sandbox_host, descriptor):
    log_path = sandbox_host.write_files("project/main.py", "project/run.log")
    saved_descriptor = os.dup(descriptor)
    try:
        with log_path.open("a") as log_file:
            os.dup2(log_file.fileno(), descriptor)
        readable_files = sandbox_host.list_readable_files(readable_paths=["project"])
    finally:
        os.dup2(saved_descriptor, descriptor)
        os.close(saved_descriptor)
    assert readable_files == {"project/main.py"}


def test_policy_exposes_allowed_paths(sandbox_host):
    sandbox_host.write_files("home/.npmrc", "home/notes", "data/a", "data/b/c")
    (sandbox_host.root / "link").symlink_to("data")
    readable_paths = ["home/.npmrc", "link"]
    assert sandbox_host.list_readable_files(readable_paths=readable_paths) == {"home/.npmrc", "data/a", "data/b/c"}
    trial = sandbox_host.start_trial(readable_paths=readable_paths)
    output = trial.run_script(
        f"cat ~/.npmrc {sandbox_host.root}/link/a; touch {sandbox_host.root}/data/d || echo denied"
    )
    assert output == "content\ncontent\ndenied\n"


@pytest.mark.parametrize("allowed_path", [".", "/"])
def test_policy_hides_evals_and_other_trials_when_ancestor_is_allowed(sandbox_host, allowed_path):
    sandbox_host.write_files("home/notes", "project/main.py", "project/.env", "project/evals/cases.yaml")
    fields = {"readable_paths": [allowed_path], "hidden_paths": ["project/evals"]}
    other_trial = sandbox_host.start_trial()
    other_trial.run_script("echo answer > file")
    assert sandbox_host.list_readable_files(**fields) == {"home/notes", "project/main.py"}
    assert sandbox_host.start_trial(**fields).run_script(f"cat {other_trial.directories.workspace}/file") == ""


@pytest.mark.parametrize("directory", ["home", "project", "."])
def test_policy_exposes_only_programs_when_shared_directory_is_on_path(sandbox_host, directory):
    sandbox_host.write_files("home/notes", "project/main.py", "notes")
    program_path = sandbox_host.write_files(f"{directory}/tool", content=SCRIPT)
    sandbox_host.prepend_search_directory(directory)
    assert sandbox_host.list_readable_files() == {str(program_path.relative_to(sandbox_host.root))}
    assert sandbox_host.start_trial().run_script("tool") == "ran\n"


@pytest.mark.parametrize(
    ("search_directory", "expected_files"),
    [
        ("home/bin", set()),
        ("home/.local/bin", set()),
        ("home/app/bin", {"home/app/lib/library"}),
        ("project/bin", set()),
    ],
)
def test_policy_exposes_libraries_of_search_directory(sandbox_host, search_directory, expected_files):
    sandbox_host.write_files("home/lib/a", "home/.local/share/keyrings/a", "home/app/lib/library", "home/app/.env")
    sandbox_host.write_files("project/lib/a", "project/bin/.env")
    sandbox_host.write_files(f"{search_directory}/tool", content=SCRIPT)
    sandbox_host.prepend_search_directory(search_directory)
    assert sandbox_host.list_readable_files() == {f"{search_directory}/tool", *expected_files}


def test_policy_exposes_symlink_targets_of_programs(sandbox_host):
    sandbox_host.write_files("home/npm/node_modules/dependency/index.js", "home/npm/.npmrc", "home/dotfiles/netrc")
    sandbox_host.write_files("home/npm/node_modules/tool/cli.js", "home/dotfiles/script", content=SCRIPT)
    (sandbox_host.home / "bin").mkdir()
    (sandbox_host.home / "bin/tool").symlink_to("../npm/node_modules/tool/cli.js")
    (sandbox_host.home / "indirect").symlink_to(sandbox_host.home / "dotfiles")
    (sandbox_host.home / "bin/script").symlink_to("../indirect/script")
    (sandbox_host.home / "bin/loop").symlink_to("loop")
    sandbox_host.prepend_search_directory("home/bin")
    assert sandbox_host.list_readable_files() == {
        "home/npm/node_modules/dependency/index.js",
        "home/npm/node_modules/tool/cli.js",
        "home/dotfiles/script",
    }
    assert sandbox_host.start_trial().run_script("tool; script") == "ran\nran\n"


def test_policy_exposes_virtual_environment_in_shebang(sandbox_host):
    venv.create(sandbox_host.home / "venv", symlinks=True)
    (site_packages,) = sandbox_host.home.glob("venv/lib/*/site-packages")
    (site_packages / "library.py").write_text("print('imported')")
    agent_path = sandbox_host.write_files("agent", content=f"#!{sandbox_host.home}/venv/bin/python\nimport library")
    assert sandbox_host.start_trial(agent_argv=[agent_path]).run_script(str(agent_path)) == "imported\n"


def test_policy_exposes_version_manager_without_credentials(sandbox_host, monkeypatch):
    monkeypatch.delenv("NVM_DIR", raising=False)
    sandbox_host.write_files(
        "home/.nvm/nvm.sh", "home/.nvm/versions/node/v26/etc/npmrc", "home/.cargo/credentials.toml"
    )
    assert sandbox_host.list_readable_files() == {"home/.nvm/nvm.sh"}
    assert sandbox_host.start_trial().run_script("echo $NVM_DIR") == f"{sandbox_host.home}/.nvm\n"


def test_policy_exposes_only_named_paths_outside_project(sandbox_host):
    sandbox_host.write_files("home/agent.sh", "home/notes", "settings/a", "project/main.py")
    script = f"cd / && ls {sandbox_host.home} {sandbox_host.root}; . '{sandbox_host.home}/agent.sh'"
    agent_argv = ["/bin/sh", "-c", script, f"--settings={sandbox_host.root}/settings"]
    assert sandbox_host.list_readable_files(agent_argv=agent_argv) == {"home/agent.sh", "settings/a"}


def test_policy_exposes_sibling_modules_when_script_is_outside_project(sandbox_host):
    sandbox_host.create_repository("home/agent")
    sandbox_host.write_files("home/agent/.gitignore", content="local.py\n")
    private_names = ["local.py", "notes", ".env", "other.js", "data/a.py", "package/.env"]
    sandbox_host.write_files(*(f"home/agent/{name}" for name in private_names))
    module_paths = ["home/agent/library.py", "home/agent/package/__init__.py"]
    sandbox_host.write_files(*module_paths, content="print(__name__)\n")
    script_path = sandbox_host.write_files("home/agent/run.py", content="import library, package\n")
    assert sandbox_host.list_readable_files(agent_argv=[script_path]) == {*module_paths, "home/agent/run.py"}
    trial = sandbox_host.start_trial(agent_argv=[script_path])
    assert trial.run_script(f"{sys.executable} {script_path}") == "library\npackage\n"


def test_policy_exposes_node_modules_beside_script(sandbox_host):
    expected_paths = ["agent/node_modules/a/index.js", "agent/package.json", "agent/library.js", "agent/run.mjs"]
    script_path = sandbox_host.write_files("agent/.npmrc", "agent/token.json", *expected_paths)
    assert sandbox_host.list_readable_files(agent_argv=[script_path]) == set(expected_paths)


@pytest.mark.parametrize("directory", ["home", "evals"])
def test_policy_hides_sibling_modules_when_directory_is_shared_or_hidden(sandbox_host, directory):
    script_path = sandbox_host.write_files(f"{directory}/checks.py", f"{directory}/run.py")
    actual_files = sandbox_host.list_readable_files(agent_argv=[script_path], hidden_paths=["evals"])
    assert actual_files == {f"{directory}/run.py"}


@pytest.mark.parametrize("is_repository", [True, False])
def test_policy_exposes_project_without_private_files_when_agent_is_in_it(sandbox_host, is_repository):
    if is_repository:
        sandbox_host.create_repository()
    sandbox_host.write_files("project/.gitignore", content="*.key\nbuild/\nnode_modules/\n.venv/\n")
    sandbox_host.create_repository("project/nested")
    sandbox_host.write_files("project/nested/.gitignore", content="token\n")
    private_names = ["a.key", "build/a", "backend/.env", ".env.production", "evals/cases.yaml", "nested/token"]
    visible_names = ["evals/agent.sh", "backend/main.py", "web/node_modules/a.key", ".venv/pyvenv.cfg", "nested/a"]
    sandbox_host.write_files(*(f"project/{name}" for name in (*private_names, *visible_names, ".settings")))
    visible_names += ["nested/.gitignore", *([".gitignore", ".settings"] if is_repository else [])]
    actual_files = sandbox_host.list_readable_files(
        agent_argv=["sh", sandbox_host.project / "evals/agent.sh"], hidden_paths=["project/evals", "project/missing"]
    )
    assert actual_files == {f"project/{name}" for name in visible_names}


def test_policy_exposes_ignored_venv_directory_without_pyvenv_cfg(sandbox_host):
    sandbox_host.create_repository()
    sandbox_host.write_files("project/.git/info/exclude", content=".venv\n")
    agent_path = sandbox_host.write_files("project/.venv/library.sh", "project/app/.venv", "project/agent.sh")
    assert sandbox_host.list_readable_files(agent_argv=[agent_path]) == {"project/.venv/library.sh", "project/agent.sh"}


@pytest.mark.parametrize("directory", ["project", "."])
def test_policy_hides_private_files_when_project_is_in_virtual_environment(sandbox_host, directory):
    agent_path = sandbox_host.write_files(f"{directory}/pyvenv.cfg", "project/.env", "project/agent.sh")
    actual_files = sandbox_host.list_readable_files(agent_argv=[agent_path])
    assert actual_files - {"project/pyvenv.cfg"} == {"project/agent.sh"}


def test_policy_hides_project_when_only_interpreter_on_path_is_in_it(sandbox_host):
    sandbox_host.write_files("project/main.py")
    venv.create(sandbox_host.project / ".venv", symlinks=True)
    sandbox_host.prepend_search_directory("project/.venv/bin")
    actual_files = sandbox_host.list_readable_files(agent_argv=[sandbox_host.project / ".venv/bin/python"])
    assert "project/.venv/pyvenv.cfg" in actual_files
    assert "project/main.py" not in actual_files


def test_policy_exposes_only_agent_when_project_is_home(sandbox_host):
    agent_path = sandbox_host.write_files("home/notes", "home/agent.sh")
    actual_files = sandbox_host.list_readable_files(agent_argv=[agent_path], project_root=str(sandbox_host.home))
    assert actual_files == {"home/agent.sh"}


def test_policy_exposes_ignored_directory_when_allowed(sandbox_host):
    sandbox_host.create_repository()
    sandbox_host.write_files("project/.gitignore", content="data/\n*.csv\n")
    sandbox_host.write_files("project/data/a", "project/tables/a.csv", "project/tables/b", "project/c.csv")
    actual_files = sandbox_host.list_readable_files(readable_paths=["project/data", "project/tables"])
    assert actual_files == {"project/data/a", "project/tables/a.csv", "project/tables/b"}


def test_policy_makes_user_directory_writable_without_private_files(sandbox_host):
    sandbox_host.write_files("project/main.py", "project/.env")
    user_directory = str(sandbox_host.project)
    assert sandbox_host.list_readable_files(user_directory=user_directory) == {"project/main.py"}
    sandbox_host.start_trial(user_directory=user_directory).run_script("pwd > output")
    assert (sandbox_host.project / "output").read_text() == f"{user_directory}\n"


@pytest.mark.parametrize("case_path", ["evals/case-{}", "skills/skill-{}/evals"])
def test_policy_limits_mount_count_when_many_paths_are_hidden(sandbox_host, case_path):
    hidden_paths = [f"project/{case_path.format(index)}" for index in range(MAX_HIDDEN_PATHS * 2)]
    sandbox_host.write_files(*(f"{path}/expected.json" for path in hidden_paths))
    agent_path = sandbox_host.write_files("project/evals/library.sh", "project/evals/agent.sh")
    fields = {"agent_argv": [agent_path], "hidden_paths": hidden_paths}
    assert sandbox_host.list_readable_files(**fields) == {"project/evals/library.sh", "project/evals/agent.sh"}
    assert len(get_file_policy(sandbox_host.build_config(**fields)).rules.list_effective_rules()) < MAX_HIDDEN_PATHS


def test_policy_blocks_unix_socket_in_exposed_directory(sandbox_host, monkeypatch):
    monkeypatch.chdir(sandbox_host.home)
    socket_path = sandbox_host.home / "s"
    client_code = f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex('{socket_path}') == 0)"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(os.fspath(socket_path))
        server.listen()
        script = f'{sys.executable} -c "{client_code}"'
        assert sandbox_host.start_trial(sandbox=False).run_script(script) == "True\n"
        assert sandbox_host.start_trial(readable_paths=["home"]).run_script(script) == "False\n"


def test_get_file_policy_computes_policy_once_for_each_run(sandbox_host):
    config = sandbox_host.build_config()
    assert get_file_policy(replace(config, timeout_seconds=1)) is get_file_policy(config)
    assert get_file_policy(replace(config, cancellation_group="next run")) is not get_file_policy(config)
