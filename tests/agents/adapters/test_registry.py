"""Adapters that an installed distribution provides through the entry point group `skill_evals.agents`."""

import json
import pickle
import subprocess
import sys
import textwrap

import pytest
from repo import posix_only
lazy from distributed import LocalCluster

pytestmark = posix_only

PLUGIN_MODULE = """
import json
import pathlib

from skill_evals.agents.adapters.base import AgentAdapter, AgentCapabilities, AgentPaths, AgentPatterns
from skill_evals.agents.adapters.output_parser import OutputParser
from skill_evals.model.episodes import Capture

pathlib.Path(__file__).with_name("imported").touch()


class AcmeOutputParser(OutputParser):
    def parse_output(self, stdout, session_log=""):
        if not stdout.startswith("{"):
            return None
        document = json.loads(stdout)
        return Capture(text=document["answer"], error=document.get("error"))


class AcmeAdapter(AgentAdapter):
    name = "acme"
    parser = AcmeOutputParser()

    def configure(self, invocation):
        invocation.add_default_flag("--json")
"""
ACME_SCRIPT = """#!/bin/sh
case "$*" in
    *--json) echo '{"answer": "ship it"}' ;;
    *) echo unconfigured ;;
esac
"""
EQUALS_ANSWER = {"type": "regex", "pattern": "^ship it$"}
SKILLS_DIRECTORY_DECLARATION = 'paths = AgentPaths(skills_directory=".acme/skills")'


@pytest.fixture
def site_directory(repo, monkeypatch):
    """A directory on the module search path of each process that the test starts."""
    directory = repo.parent_directory / "site"
    directory.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(directory))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return directory


@pytest.fixture
def acme_command(repo):
    """The path of a CLI called `acme`, which prints JSON only if its adapter adds --json."""
    path = repo.parent_directory / "acme"
    path.write_text(ACME_SCRIPT)
    path.chmod(0o755)
    return str(path)


def install_plugin(site_directory, *declarations, version="1.0", target="AcmeAdapter", name="acme"):
    """Install a distribution whose entry point `name` is `target`. Add `declarations` to the adapter's class body."""
    class_body = textwrap.indent("\n".join(declarations), "    ")
    (site_directory / "acme_plugin.py").write_text(f"{PLUGIN_MODULE}\n{class_body}\n")
    metadata_directory = site_directory / "acme_plugin.dist-info"
    metadata_directory.mkdir(exist_ok=True)
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme-plugin\nVersion: {version}\n")
    (metadata_directory / "entry_points.txt").write_text(f"[skill_evals.agents]\n{name} = acme_plugin:{target}\n")


def write_single_case(repo, check=EQUALS_ANSWER, directory="evals", **keys):
    case = {"name": "one", "prompt": "Go.", "assertions": {"check": check}, **keys}
    repo.write_file(f"{directory}/cases.yaml", {"cases": [case]})


def run_python(code, *arguments, stdin=b""):
    """Run `code` in a new interpreter, whose registry has not cached any entry points, and return its stdout."""
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=90).stdout


def test_plugin_configures_command_and_parses_output(repo, site_directory, acme_command):
    install_plugin(site_directory)
    write_single_case(repo)
    assert repo.run_with_agent(acme_command, "evals", "--agent", "acme").statuses == ["PASS"]


def test_plugin_is_not_detected_from_program_name(repo, site_directory, acme_command):
    install_plugin(site_directory)
    write_single_case(repo, {"type": "contains", "substring": "unconfigured"})
    assert repo.run_with_agent(acme_command, "evals").statuses == ["PASS"]
    assert not (site_directory / "imported").exists()


def test_registry_scans_entry_points_only_for_unknown_name(acme_command):
    code = """
        import sys
        from skill_evals.agents.command_agent import CommandAgent
        from skill_evals.agents.output import parse_saved_output
        from skill_evals.model.episodes import Episode

        for adapter_name in (None, "plain", "claude"):
            agent = CommandAgent(sys.argv[1], "agent", timeout_seconds=30, adapter_name=adapter_name, isolate=False)
            assert agent.fingerprint and agent.run_episode(Episode("Go.")).text
            parse_saved_output('{"type": "unknown"}', adapter_name)
        print("importlib.metadata" in sys.modules)
    """
    assert run_python(code, acme_command) == b"False\n"


def test_plugin_cannot_replace_builtin_adapter(repo, site_directory, acme_command):
    install_plugin(site_directory, 'name = "plain"', name="plain")
    write_single_case(repo)
    assert repo.run_with_agent(acme_command, "evals", "--agent", "plain").statuses == ["FAIL"]
    assert not (site_directory / "imported").exists()


@pytest.mark.parametrize(
    ("declaration", "target", "expected_message"),
    [
        ("", "AcmeOutputParser", "expected a subclass of AgentAdapter"),
        ("", "AgentAdapter", "AgentAdapter.name must be 'acme', got None"),
        ('name = "other"', "AcmeAdapter", "AcmeAdapter.name must be 'acme', got 'other'"),
        ("parser = AcmeOutputParser", "AcmeAdapter", "AcmeAdapter.parser must be an instance of OutputParser"),
        ("import missing_dependency", "AcmeAdapter", "ModuleNotFoundError"),
    ],
)
def test_invalid_plugin_is_usage_error(repo, site_directory, acme_command, declaration, target, expected_message):
    install_plugin(site_directory, declaration, target=target)
    write_single_case(repo)
    result = repo.run_with_agent(acme_command, "evals", "--agent", "acme")
    assert result.exit_code == 2
    assert "acme-plugin 1.0" in result.stderr
    assert expected_message in result.stderr


def test_unknown_adapter_error_suggests_plugin(repo, site_directory, acme_command):
    install_plugin(site_directory)
    write_single_case(repo)
    assert 'Did you mean "acme"' in repo.run_with_agent(acme_command, "evals", "--agent", "acmee").stderr


def test_plugin_version_is_part_of_fingerprint(repo, site_directory, acme_command):
    write_single_case(repo)
    call_counts = []
    for version in ("1.0", "1.0", "1.1"):
        install_plugin(site_directory, version=version)
        result = repo.run_with_agent(acme_command, "evals", "--agent", "acme", "--cache")
        call_counts.append(result.agent_call_count)
    assert call_counts == [1, 0, 1]


@pytest.mark.parametrize(
    ("document", "expected_status", "expected_message"),
    [
        ({"answer": "ship it"}, "PASS", ""),
        ({"answer": "wait"}, "FAIL", ""),
        ({"answer": "ship it", "error": "Too Many Requests"}, "ERROR", "Too Many Requests"),
        ({"reply": "ship it"}, "ERROR", "unexpected structure"),
        ({"answer": 4}, "ERROR", "unexpected structure"),
    ],
)
def test_grade_parses_output_with_plugin(repo, site_directory, document, expected_status, expected_message):
    install_plugin(site_directory)
    write_single_case(repo)
    output_path = repo.write_file("output.txt", document)
    result = repo.run_cli("grade", "evals", "--outputs", output_path, "--agent", "acme", "--json")
    assert result.statuses == [expected_status]
    assert expected_message in json.dumps(result.cases)


def test_plugin_error_is_classified(repo, site_directory):
    install_plugin(site_directory)
    code = """
        from skill_evals.agents.output import parse_saved_output

        print(parse_saved_output('{"answer": "", "error": "Too Many Requests"}', "acme").failure_kind)
    """
    assert run_python(code) == b"rate_limit\n"


def test_plugin_runs_on_dask_worker(repo, site_directory, acme_command, monkeypatch):
    install_plugin(site_directory)
    write_single_case(repo)
    monkeypatch.syspath_prepend(site_directory)  # A worker inherits the search path of this process.
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        result = repo.run_with_agent(acme_command, "evals", "--agent", "acme", "--scheduler", cluster.scheduler_address)
    assert result.statuses == ["PASS"]


def test_unpickled_agent_returns_error_when_plugin_is_missing(site_directory, acme_command, monkeypatch):
    install_plugin(site_directory)
    pickle_agent = """
        import pickle, sys
        from skill_evals.agents.command_agent import CommandAgent

        pickle.dump(CommandAgent(sys.argv[1], "agent", timeout_seconds=30, adapter_name="acme"), sys.stdout.buffer)
    """
    run_agent = """
        import pickle, sys
        from skill_evals.model.episodes import Episode

        agent = pickle.load(sys.stdin.buffer)
        pickle.dump(agent.run_episode(Episode("Go.")), sys.stdout.buffer)
    """
    pickled_agent = run_python(pickle_agent, acme_command)
    monkeypatch.delenv("PYTHONPATH")
    capture = pickle.loads(run_python(run_agent, stdin=pickled_agent))
    assert "unknown --agent acme" in capture.error


@pytest.mark.parametrize(
    "check",
    [
        {"type": "tool_called", "name": "shell", "negate": True},
        {"type": "skill_used", "name": "deploy", "negate": True},
    ],
)
def test_negated_check_is_error_when_plugin_reports_no_evidence(repo, site_directory, acme_command, check):
    install_plugin(site_directory, SKILLS_DIRECTORY_DECLARATION)
    repo.write_skill()
    write_single_case(repo, check, "skills/deploy/evals")
    result = repo.run_with_agent(acme_command, "skills", "--agent", "acme")
    assert result.agent_call_count == 1
    assert result.statuses == ["ERROR"]


@pytest.mark.parametrize(("supports_mcp_servers", "expected_status"), [(False, "ERROR"), (True, "PASS")])
def test_fake_mcp_tools_require_declared_support(
    repo, site_directory, acme_command, supports_mcp_servers, expected_status
):
    declaration = "capabilities = AgentCapabilities(supports_mcp_servers=True)" if supports_mcp_servers else ""
    install_plugin(site_directory, declaration)
    check = {"type": "tool_called", "name": "tracker/close", "negate": True}
    write_single_case(repo, check, mcp={"tracker": {"close": {"replies": [{"result": "closed"}]}}})
    assert repo.run_with_agent(acme_command, "evals", "--agent", "acme").statuses == [expected_status]


@pytest.mark.parametrize(("blocks_inline_commands", "expected_status"), [(False, "ERROR"), (True, "PASS")])
def test_inline_commands_require_allow_exec_unless_plugin_blocks_them(
    repo, site_directory, acme_command, blocks_inline_commands, expected_status
):
    capabilities_declaration = f"capabilities = AgentCapabilities(blocks_inline_commands={blocks_inline_commands})"
    install_plugin(site_directory, SKILLS_DIRECTORY_DECLARATION, capabilities_declaration)
    repo.write_skill(body="Run !`id` first.")
    write_single_case(repo, directory="skills/deploy/evals")
    arguments = ["skills", "--agent", "acme"]
    assert repo.run_with_agent(acme_command, *arguments).statuses == [expected_status]
    assert repo.run_with_agent(acme_command, *arguments, "--allow-exec", "--no-sandbox").statuses == ["PASS"]


@pytest.mark.parametrize(
    ("path", "text"),
    [(".acme/hooks.json", "{}"), (".acme/skills/other/SKILL.md", "---\nhooks: {}\n---\n")],
)
def test_startup_file_of_plugin_requires_allow_exec(repo, site_directory, acme_command, path, text):
    install_plugin(
        site_directory, SKILLS_DIRECTORY_DECLARATION, "patterns = AgentPatterns(startup_file='.acme/hooks.*')"
    )
    write_single_case(repo, files={path: text})
    result = repo.run_with_agent(acme_command, "evals", "--agent", "acme")
    assert result.statuses == ["ERROR"]
    assert f"{path} could make an agent start a program" in json.dumps(result.cases)


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("raise SystemExit(0)", "adapter acme (SystemExit"),
        ("raise RuntimeError('defect')", "adapter acme (RuntimeError: defect)"),
        ("return Capture('ship it', cost='0.1')", "$.cost"),
        ("return Capture('ship it', cost=float('nan'))", "cost is nan"),
        ("return Capture('ship it', input_tokens=5)", "got (5, None)"),
        ("return Capture('ship it', input_tokens=-1, output_tokens=1)", "got (-1, 1)"),
        ("return Capture('Not logged in. Please run /login')", "printed an error instead of an answer"),
        ("return Capture('ship it', failure_kind='login')", "the agent failed: login"),
    ],
)
def test_trial_is_error_when_plugin_parser_is_defective(
    repo, site_directory, acme_command, statement, expected_message
):
    parser_class = f"class Parser(OutputParser):\n    def parse_output(self, *_): {statement}"
    install_plugin(site_directory, parser_class, "parser = Parser()")
    write_single_case(repo)
    result = repo.run_with_agent(acme_command, "evals", "--agent", "acme")
    assert result.statuses == ["ERROR"]
    assert expected_message in result.cases[0]["message"]


def test_run_ends_when_plugin_exits_outside_parser(repo, site_directory, acme_command):
    install_plugin(site_directory, "def read_session_log(self, *_): raise SystemExit(0)")
    write_single_case(repo)
    assert repo.run_with_agent(acme_command, "evals", "--agent", "acme").statuses == ["ERROR"]


@pytest.mark.parametrize("statement", ["invocation.add_default_flag('--count', 3)", "raise KeyError('defect')"])
def test_defective_configure_is_usage_error(repo, site_directory, acme_command, statement):
    install_plugin(site_directory, f"def configure(self, invocation): {statement}")
    write_single_case(repo)
    result = repo.run_with_agent(acme_command, "evals", "--agent", "acme")
    assert result.exit_code == 2
    assert "from acme-plugin 1.0 cannot configure the command" in result.stderr
