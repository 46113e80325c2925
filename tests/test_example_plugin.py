"""The example plugin, installed with pip and used through the command line as docs/plugins.md describes."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from repo import CHECKOUT_ROOT

from skill_evals import plugins

EXAMPLE_DIRECTORY = CHECKOUT_ROOT / "examples" / "plugin"
MANUAL = (CHECKOUT_ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
QUIZ = '[[questions]]\ntext = "The capital of France?"\nanswer = "Paris"\n'


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory in which pip has installed the example plugin."""
    directory = tmp_path_factory.mktemp("site")
    pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip_install, "--target", directory, EXAMPLE_DIRECTORY], check=True)
    return directory


@pytest.fixture
def plugin_repo(repo, site_directory, monkeypatch):
    """A project whose skill-eval processes find the example plugin."""
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
    return repo


def write_word_limit_case(repo, **operands):
    check = {"type": "word_limit", **operands}
    repo.write_file("evals/cases.yaml", {"cases": [{"prompt": "Be brief.", "assertions": {"short": check}}]})


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [
        ({"limit": 3}, "PASS"),
        ({"limit": 2}, "FAIL"),
        ({"limit": 3, "negate": True}, "FAIL"),
        ({"limit": "many"}, "ERROR"),
        ({"limit": 3, "limt": 1}, "ERROR"),
    ],
)
def test_example_check_counts_words_and_validates_operands(plugin_repo, operands, expected_status):
    write_word_limit_case(plugin_repo, **operands)
    result = plugin_repo.run_with_agent(plugin_repo.create_stub_agent("One two three"), "evals")
    assert result.statuses == [expected_status]


def test_example_adapter_adds_flag_and_parses_reply_and_usage(plugin_repo):
    write_word_limit_case(plugin_repo, limit=1)
    agent = plugin_repo.create_agent("say({'answer': sys.argv[1], 'usage': {'input': 7, 'output': 2}})")
    result = plugin_repo.run_with_agent(agent, "evals", "--agent", "acme")
    assert result.statuses == ["PASS"]
    assert result.cases[0]["trials"][0]["capture"]["text"] == "--json"
    assert result.cases[0]["trials"][0]["capture"]["input_tokens"] == 7


@pytest.mark.parametrize("output", [{"error": "no credit"}, {"unexpected": 1}, "Yes"])
def test_example_adapter_gives_error_when_output_has_no_answer(plugin_repo, output):
    write_word_limit_case(plugin_repo, limit=100)
    result = plugin_repo.run_with_agent(plugin_repo.create_stub_agent(output), "evals", "--agent", "acme")
    assert result.statuses == ["ERROR"]


def test_config_file_cannot_select_plugin_adapter(plugin_repo):
    write_word_limit_case(plugin_repo, limit=1)
    plugin_repo.write_file("skill-eval.toml", 'agent = "acme"')
    result = plugin_repo.run_with_agent(plugin_repo.create_stub_agent("Yes"), "evals")
    assert result.exit_code == 2
    assert "cannot select a plugin" in result.stderr
    assert plugin_repo.agent_log == []


@pytest.mark.parametrize(("reply", "expected_status"), [("It is Paris.", "PASS"), ("It is Lyon.", "FAIL")])
def test_example_format_is_discovered_and_graded(plugin_repo, reply, expected_status):
    plugin_repo.write_file("evals/capitals.quiz.toml", QUIZ)
    result = plugin_repo.run_with_agent(plugin_repo.create_stub_agent(reply), "evals")
    assert result.statuses == [expected_status]
    assert result.cases[0]["kind"] == "quiz"


def test_example_format_reports_line_of_syntax_error(plugin_repo):
    plugin_repo.write_file("evals/capitals.quiz.toml", QUIZ + "= 1\n")
    assert "capitals.quiz.toml:4: error: invalid TOML" in plugin_repo.run_cli("check", "evals").stdout


def test_plugin_is_ignored_when_it_lies_in_current_directory(repo, site_directory):
    shutil.copytree(site_directory, repo.root, dirs_exist_ok=True)
    write_word_limit_case(repo, limit=3)
    result = repo.run_with_agent(repo.create_stub_agent("Yes"), "evals")
    assert result.statuses == ["ERROR"]
    assert "word_limit" in result.cases[0]["message"]


def test_plugin_is_ignored_when_it_lies_in_ancestor_directory(repo, site_directory, monkeypatch):
    shutil.copytree(site_directory, repo.root, dirs_exist_ok=True)
    write_word_limit_case(repo, limit=3)
    monkeypatch.setenv("PYTHONPATH", str(repo.root))
    result = repo.run_with_agent(repo.create_stub_agent("Yes"), ".", cwd=repo.root / "evals")
    assert result.statuses == ["ERROR"]


def test_manual_quotes_example_verbatim():
    source_files = [EXAMPLE_DIRECTORY / "pyproject.toml", *EXAMPLE_DIRECTORY.glob("*/*.py")]
    sources = [path.read_text(encoding="utf-8") for path in source_files]
    code_blocks = re.findall(r"^```(?:python|toml)\n(.*?)^```", MANUAL, re.S | re.M)
    assert len(code_blocks) == 3
    for code in code_blocks:
        assert any(code in source for source in sources), code


@pytest.mark.parametrize("name", plugins.__all__)
def test_plugin_api_name_resolves_and_is_documented(name):
    assert getattr(plugins, name) is not None
    assert f"`{name}`" in MANUAL
