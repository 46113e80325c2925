"""Loading of the check types that an installed distribution declares as entry points, in each file format."""

import json
import os
import subprocess
import sys

import pytest
from eval_files import grade_replies, load_single_case

import skill_evals
from skill_evals.checks import registry

PLUGIN_MODULE = """\
from skill_evals.checks.base import Predicate

class StartsWithCheck(Predicate, frozen=True, kw_only=True):
    type = "starts_with"
    text: str
    offset: int = 0
    path: tuple[str, ...] = ()

    def grade(self, context):
        return self.build_result(context.text.startswith(self.text, self.offset), lambda: "the prefix differs")
"""
ENTRY_POINTS = """\
[skill_evals.checks]
starts_with = prefix_checks:StartsWithCheck
unimportable = missing_module:MissingCheck
"""


def write_cases_yaml(repo, spec):
    case = {"name": "a", "prompt": "Go.", "assertions": {"prefix": spec}}
    repo.write_file("skills/deploy/evals/cases.yaml", {"cases": [case]})


def write_assertions_json(repo, spec):
    repo.write_case(expected={}, suite="skills/deploy/evals/s", prefix=spec)


def write_evals_json(repo, spec):
    repo.write_evals_json({"assertions": [spec]})


parametrize_formats = pytest.mark.parametrize(
    "write_check", [write_cases_yaml, write_assertions_json, write_evals_json]
)


@pytest.fixture(autouse=True)
def _installed_plugin(repo, monkeypatch):
    """Install the plugin for this process and its subprocesses."""
    site_directory = repo.parent_directory / "site"
    metadata_directory = site_directory / "prefix_checks-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: prefix-checks\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    (site_directory / "prefix_checks.py").write_text(PLUGIN_MODULE)
    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
    repo.write_skill()
    registry._get_registry.cache_clear()
    yield
    registry._get_registry.cache_clear()
    sys.modules.pop("prefix_checks", None)


@parametrize_formats
def test_plugin_check_is_loaded_and_graded(repo, write_check):
    write_check(repo, {"type": "starts_with", "text": "ok", "offset": 1})
    (case,) = skill_evals.load_cases("skills")
    assert grade_replies(case, ">ok", "ok") == ["PASS", "FAIL"]


def test_plugin_operands_determine_types_of_yaml_scalars(repo):
    text = "cases:\n- {name: a, prompt: Go., assertions: {p: {type: starts_with, text: 1.10, offset: 2, negate: true}}}"
    repo.write_file("skills/deploy/evals/cases.yaml", text)
    (case,) = skill_evals.load_cases("skills")
    assert case.checks[0].spec == {"type": "starts_with", "text": "1.10", "offset": 2, "negate": True}


@parametrize_formats
@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"type": "starts_with", "text": "a", "offset": "two"}, "offset: must be of type integer"),
        ({"type": "starts_with", "text": "a", "offset": None}, "offset: must not be null"),
        ({"type": "starts_with", "text": "a", "ofset": 1}, 'Did you mean "offset"?'),
        ({"type": "start_with", "text": "a", "offset": 1}, 'Did you mean "starts_with"?'),
    ],
)
def test_plugin_check_is_validated(repo, write_check, spec, expected_message):
    write_check(repo, spec)
    (case,) = skill_evals.load_cases("skills")
    assert expected_message in str(case.fault)


@pytest.mark.parametrize(
    ("operands", "expected_message"),
    [({}, '"text" is missing'), ({"text": "a", "$name": "b"}, "$name: not an operand")],
)
def test_plugin_check_rejects_missing_and_internal_operands(repo, operands, expected_message):
    write_assertions_json(repo, {"type": "starts_with", **operands})
    (case,) = skill_evals.load_cases("skills")
    assert expected_message in str(case.fault)


def test_plugin_type_is_negated_when_name_contains_not(repo):
    case = load_single_case(repo, {"assertions": [{"type": "not_starts_with", "text": "ok"}]})
    assert grade_replies(case, "no", "ok") == ["PASS", "FAIL"]


def test_mentioned_file_is_attached_when_plugin_path_operand_is_list(repo):
    repo.write_file("skills/deploy/evals/files/a.csv", "x")
    spec = {"type": "starts_with", "text": "ok", "path": ["b"]}
    case = load_single_case(repo, {"prompt": "Sum a.csv", "assertions": [spec]})
    assert list(case.files) == ["a.csv"]


@parametrize_formats
def test_cli_exits_2_when_plugin_cannot_be_imported(repo, write_check):
    write_check(repo, {"type": "unimportable", "limit": 1})
    result = repo.run_cli("--cli", repo.create_stub_agent("ok"))
    assert result.exit_code == 2
    assert "prefix-checks" in result.stderr
    assert repo.agent_log == []


@pytest.mark.parametrize(
    ("extra_specs", "expects_scan"), [([], False), ([{"type": "starts_with", "text": "ok"}], True)]
)
def test_entry_points_are_scanned_only_when_type_is_not_builtin_or_alias(repo, extra_specs, expects_scan):
    specs = [
        {"type": "regex", "pattern": "a"},
        {"type": "regex", "patterns": ["a"]},
        {"type": "tool_not_called", "tool": "shell"},
        {"type": "content_contains", "value": "a"},
        {"type": "not_contains", "text": "rm"},
        {"type": "semantic", "text": "Is kind", "threshold": 1},
    ]
    repo.write_evals_json({"assertions": specs + extra_specs})
    write_cases_yaml(repo, specs[0])
    write_assertions_json(repo, specs[0])
    code = (
        "import json, sys, skill_evals\n"
        "errors = [str(case.fault) for case in skill_evals.load_cases('skills') if case.fault]\n"
        "print(json.dumps([errors, 'importlib.metadata' in sys.modules]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert json.loads(output) == [[], expects_scan]
