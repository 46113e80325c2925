"""The variables that a trial's programs inherit."""

import os

import pytest
from repo import posix_only
from scripted_episodes import needs_bubblewrap, needs_sandbox

from skill_evals.workspace.specs import AgentAccess

pytestmark = posix_only


@pytest.fixture
def set_variables(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


def test_build_environment_omits_variables_that_could_be_secret(sandbox_host, set_variables):
    retained_variables = {"LANG": "C", "JAVA_HOME": "/usr", "NO_TELEMETRY": "1", "MY_KEY": "k", "VENDOR_KEY": "k"}
    removed_variables = {"GH_TOKEN": "t", "DATABASE_URL": "pg://u:p@h", "STRIPE": "abc", "OLDPWD": "/", "PIN_KEY": "1"}
    set_variables(retained_variables | removed_variables)
    sandbox = sandbox_host.start_trial(sandbox=False, pass_env=("MY_KEY",)).sandbox
    agent_env = sandbox.build_environment({**os.environ, "SET_BY_ADAPTER": "x"}, AgentAccess(["VENDOR_*"]))
    assert agent_env.keys() >= {*retained_variables, "SET_BY_ADAPTER"}
    assert agent_env.keys().isdisjoint(removed_variables)
    assert "VENDOR_KEY" not in sandbox.build_environment(os.environ, None)


@needs_sandbox
def test_build_environment_drops_invisible_paths(sandbox_host, set_variables):
    home = sandbox_host.home
    key_path = sandbox_host.write_files("home/key.json")
    set_variables({"XDG_CONFIG_HOME": home, "PYTHONPATH": f"{home}:/usr/lib", "PASSED": home, "KEY_FILE": key_path})
    trial = sandbox_host.start_trial(pass_env=("PASSED", "KEY_FILE"))
    output = trial.run_script("echo ${XDG_CONFIG_HOME-unset} $PYTHONPATH $PASSED; cat $KEY_FILE")
    assert output.split() == ["unset", "/usr/lib", str(home), "content"]


@needs_bubblewrap
def test_build_environment_drops_proxy_and_disables_update_checks(sandbox_host, set_variables):
    set_variables({"https_proxy": "http://proxy.test:3128", "ALL_PROXY": "http://user:password@proxy.test"})
    env = sandbox_host.start_trial().sandbox.build_environment(os.environ, AgentAccess(["VENDOR_*"]))
    assert env.keys().isdisjoint({"https_proxy", "ALL_PROXY"})
    assert env["npm_config_update_notifier"] == "false"


@pytest.mark.parametrize(
    ("pass_env", "expected_name"), [((), None), (("GIT_*",), "Ada"), (("GIT_AUTHOR_NAME",), "Ada")]
)
def test_build_environment_passes_git_variable_only_when_named(sandbox_host, set_variables, pass_env, expected_name):
    set_variables({"GIT_AUTHOR_NAME": "Ada"})
    sandbox = sandbox_host.start_trial(sandbox=False, pass_env=pass_env).sandbox
    assert sandbox.build_environment(os.environ, None).get("GIT_AUTHOR_NAME") == expected_name


def test_build_environment_isolates_only_git_without_allow_exec(sandbox_host, set_variables):
    set_variables({"GIT_DIR": "/elsewhere", "GIT_EDITOR": "vi", "GH_TOKEN": "t"})
    output = sandbox_host.start_trial(allow_exec=False).run_script("echo ${GIT_DIR-unset} $GIT_EDITOR $GH_TOKEN $HOME")
    assert output.split() == ["unset", "true", "t", str(sandbox_host.home)]
