"""Every key and enum value of the released JSON output and stored files still exists. New ones may be added."""

import json

import msgspec
import pytest
from msgspec import inspect

from skill_evals import BenchSettings, Selection, Settings
from skill_evals.analysis.run_diff import RunDiff
from skill_evals.authoring.pin import PinReport
from skill_evals.lint.linter import LintReport
from skill_evals.model.improvement import ImprovementPlan
from skill_evals.reports.json_report import JsonReport
from skill_evals.store.records import JournalRecord
from skill_evals.store.summaries import MeanCallUsage, SummaryCacheEntry

RECORD_TYPES = {
    "report": JsonReport,
    "journal": JournalRecord,
    "summary": SummaryCacheEntry,
    "compare": RunDiff,
    "check": LintReport,
    "pin": PinReport,
    "improve": ImprovementPlan,
}
CASES = """\
skill: ../skills/deploy
cases:
  - {name: passes, prompt: Ship., description: T, tags: [fast], category: c, severity: high, expected: {action: ship}}
  - {name: fails, prompt: Hold., expected: {action: hold}, assertions: {says: {type: contains, substring: hold}}}
  - {name: known, prompt: Wait., xfail: Not yet., expected: {action: wait}}
  - {name: skipped, prompt: Skip., skip: Later., expected: {action: skip}}
  - {name: prose, prompt: Explain 1.2.3 and PR-42., expected: {reason: "Release 1.2.3 is blocked by `PR-42`."}}
  - {name: vague, prompt: Explain it., expected: {reason: It is ready.}}
"""
RUN_ARGUMENTS = ("evals", "--cli", """echo '{"action": "ship"}'""", "--repeat", "2")
COMMANDS = {  # The JSON output of the last command of each entry is compared.
    "list": [("list", "evals", "broken")],
    "list --list-tags": [("list", "evals", "--list-tags")],
    "check": [("check", "evals", "broken")],
    "pin": [("pin", "evals", "broken")],
    "run": [
        (
            *RUN_ARGUMENTS,
            "--label",
            "first",
            "--min-pass-rate",
            "50",
            "--no-tools",
            "--deliver",
            "inline",
            "--root",
            ".",
        )
    ],
    "bench": [("bench", *RUN_ARGUMENTS)],
    "compare": [RUN_ARGUMENTS, RUN_ARGUMENTS, ("compare",)],
    "runs": [RUN_ARGUMENTS, ("runs",)],
    "improve": [RUN_ARGUMENTS, ("improve",)],
}
DYNAMIC_KEY_OBJECTS = ("instructions", "usual_calls")
"""Objects whose keys are digests or commands, which are data and not part of the format."""


def iter_type_paths(info, path):
    """Yield each key path and enum value below `path` that the msgspec type `info` can encode."""
    match info:
        case inspect.StructType(array_like=True) | inspect.NamedTupleType():
            yield f"{path} is an array of {len(info.fields)}"
        case inspect.StructType():
            tagged_path = f"{path}<{info.tag_field}={info.tag}>" if info.tag else path
            for field in info.fields:
                yield f"{tagged_path}.{field.encode_name}"
                yield from iter_type_paths(field.type, f"{tagged_path}.{field.encode_name}")
        case inspect.UnionType():
            for member_type in info.types:
                yield from iter_type_paths(member_type, path)
        case inspect.CollectionType():
            yield from iter_type_paths(info.item_type, f"{path}[]")
        case inspect.DictType():
            yield from iter_type_paths(info.value_type, f"{path}.*")
        case inspect.LiteralType():
            yield from (f"{path}={value}" for value in info.values)
        case inspect.EnumType():
            yield from (f"{path}={member.value}" for member in info.cls)


def iter_value_paths(value, path):
    """Yield each key path below `path` in the JSON `value`."""
    if isinstance(value, dict) and not path.endswith(DYNAMIC_KEY_OBJECTS):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from iter_value_paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from iter_value_paths(member, f"{path}[]")


@pytest.fixture
def assert_keeps_paths(read_golden):
    def assert_superset(name, key, paths):
        actual_paths = set(paths)
        expected_paths = read_golden(name, key, sorted(actual_paths))
        assert sorted(set(expected_paths) - actual_paths) == []

    return assert_superset


@pytest.mark.parametrize("name", RECORD_TYPES)
def test_record_type_keeps_keys_tags_and_enum_values(assert_keeps_paths, name):
    assert_keeps_paths("type_keys", name, iter_type_paths(inspect.type_info(RECORD_TYPES[name]), ""))


@pytest.mark.parametrize("name", COMMANDS)
def test_json_output_keeps_keys(repo, assert_keeps_paths, name):
    repo.write_skill()
    repo.write_file("evals/cases.yaml", CASES)
    repo.write_file("broken/cases.yaml", "cases: [{name: broken, prompt: Go., assertions: {a: {type: unknown}}}]")
    repo.write_file(
        "broken/evals.yaml", "prompts: [Go.]\ntests: [{vars: {a: b}, assert: [{type: contains, value: a}]}]"
    )
    results = [repo.run_cli(*arguments, "--json") for arguments in COMMANDS[name]]
    assert_keeps_paths("output_keys", name, iter_value_paths(results[-1].json, ""))


def test_saved_output_keeps_keys(repo, assert_keeps_paths):
    repo.write_case()
    repo.run_cli(*RUN_ARGUMENTS, "--save-outputs", "out")
    sidecar = json.loads((repo.root / "out/evals/s/case-1.txt.capture").read_bytes())
    assert_keeps_paths("output_keys", "saved output", iter_value_paths(sidecar, ""))


def test_option_attributes_keep_names(assert_keeps_paths):
    """They are keyword arguments of the library, and `plan.options` stores them by attribute name."""
    assert_keeps_paths("type_keys", "Settings", Settings.__struct_fields__)
    assert_keeps_paths("type_keys", "Selection", Selection.__struct_fields__)
    assert_keeps_paths("type_keys", "BenchSettings", BenchSettings.__struct_fields__)


def test_mean_call_usage_is_encoded_as_cost_tokens_seconds():
    assert msgspec.json.encode(MeanCallUsage(cost=1.0, token_count=2.0, duration_seconds=3.0)) == b"[1.0,2.0,3.0]"
