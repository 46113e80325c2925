"""Tests that the docs and schemas match the product."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import jsonschema
import pytest
from generated import generate_all_files
from repo import CHECKOUT_ROOT

from skill_evals.cli.option_groups import OutputOptions
from skill_evals.pipeline.settings import Selection, Settings
from skill_evals.project.documents import load_schema
from skill_evals.text import markdown

PAGES = [CHECKOUT_ROOT / "README.md", *sorted((CHECKOUT_ROOT / "docs").glob("*.md"))]
BENCHMARK_SKILL_PATH = CHECKOUT_ROOT / "skills/benchmark/SKILL.md"


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def has_runnable_examples(page):
    # The tutorial has a separate test, because it starts from an empty repository.
    if page.name == "tutorial.md":
        return False
    return bool(find_code_blocks(page, "python") or find_code_blocks(page, "console"))


def run_console_examples(repo, console_text, environment):
    """Run each command in `console_text`, assert that it prints the documented lines, and return the results."""
    results = []
    for example in console_text.split("$ skill-eval ")[1:]:
        command, *expected_lines = example.splitlines()
        result = repo.run_cli(*shlex.split(command), env=environment)
        assert result.exit_code in (0, 1), result.stdout + result.stderr
        missing_lines = [line for line in expected_lines if line.removesuffix("...").strip() not in result.stdout]
        assert missing_lines == [], result.stdout
        results.append(result)
    return results


def test_generated_files_are_current():
    stale_paths = []
    for path, text in generate_all_files().items():
        if (CHECKOUT_ROOT / path).read_text(encoding="utf-8") != text:
            stale_paths.append(path)
    assert stale_paths == [], "run `make generate`"


@pytest.mark.parametrize("path", sorted((CHECKOUT_ROOT / "schemas").iterdir()), ids=lambda path: path.name)
def test_schema_conforms_to_metaschema(path):
    jsonschema.Draft202012Validator.check_schema(json.loads(path.read_text(encoding="utf-8")))


def test_assertions_schema_works_with_standard_validator():
    validator = jsonschema.Draft202012Validator(load_schema("assertions"))
    assert validator.is_valid(json.loads((CHECKOUT_ROOT / "evals/triage/case-3-vague/assertions.json").read_text()))
    assert not validator.is_valid({"p": {"type": "regex", "substring": "x"}})


def test_config_schema_has_every_option_that_is_safe_in_untrusted_project():
    field_names = [*group.__struct_fields__ for group in (Settings, Selection, OutputOptions)]
    option_names = {name.replace("_", "-") for name in field_names}
    assert option_names - load_schema("config")["properties"].keys() == {
        *("root", "target", "scheduler"),
        *("allow-exec", "sandbox", "pass-env", "allow-read", "allow-host", "keep-workspaces"),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    links = markdown.iter_relative_links(page.read_text(encoding="utf-8"))
    assert [link for _, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", list(filter(has_runnable_examples, PAGES)), ids=lambda page: page.name)
def test_page_examples_run_as_documented(repo, page):
    shutil.copytree(CHECKOUT_ROOT / "evals", repo.root / "evals")
    environment = {**os.environ, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    for code in find_code_blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
    run_console_examples(repo, "".join(find_code_blocks(page, "console")), environment)


def test_benchmark_skill_mentions_only_existing_commands_and_options():
    skill_text = BENCHMARK_SKILL_PATH.read_text(encoding="utf-8")
    cli_reference = (CHECKOUT_ROOT / "docs/cli.md").read_text(encoding="utf-8")
    mentions = re.findall(r"(?:`|^)skill-eval [a-z]+|--[a-z][a-z-]+", skill_text, re.M)
    undocumented_mentions = {mention for mention in mentions if mention.lstrip("`") not in cli_reference}
    assert undocumented_mentions <= {"--version", "--help"}


def test_benchmark_skill_example_cases_pass_strict_lint(repo):
    repo.write_skill()
    for index, text in enumerate(find_code_blocks(BENCHMARK_SKILL_PATH, "yaml")):
        repo.write_file(f"skills/deploy/evals/{index}.cases.yaml", text)
    result = repo.run_cli("check", "--strict", "skills")
    assert result.exit_code == 0, result.stdout
    assert "in 2 cases" in result.stdout
