"""An invalid operand is rejected at load time, with its file, its line and a fix."""

import json
import subprocess
import sys
from contextlib import nullcontext

import pytest
from jsonschema import Draft202012Validator
from repo import CHECKOUT_ROOT

import skill_evals
from skill_evals.checks.base import OperandError
from skill_evals.checks.matchers import validate_matchers
from skill_evals.checks.registry import get_predicate_types


def get_load_error():
    """Return the load error of the only case in `evals`, as text."""
    (case,) = skill_evals.load_cases("evals")
    return str(case.fault)


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"type": "file_changed"}, 'assertions.json:3: p.type: unknown value "file_changed". Did you mean "files_chan'),
        ({"type": "ran", "comand": "git"}, 'Did you mean "command"'),
        ({"type": "command", "run": "true", "turn": 1}, "p.turn"),
        ({"type": "contains", "substring": "a", "turn": 2}, "assertions.json:5: p.turn: is 2, but case-1 has 1 turn"),
        ({"type": "contains", "substring": 1}, "p.substring: must be"),
        ({"type": "contains", "substring": "a", "field": None}, "p.field: must be"),
        ({"type": "contains", "substring": "a", "$name": "b"}, "$name"),
        ({"type": "contains", "substring": "a", "flags": "m"}, "only the flag i"),
        ({"type": "ran", "command": "git", "max": "1"}, "p.max: must be"),
        ({"type": "absent"}, '"field" is missing'),
        ({"type": "ran"}, '"command" is missing'),
        ({"type": "ran", "command": "git", "in_order": ["git"]}, "command and in_order are mutually exclusive"),
        ({"type": "ran", "command": "git add && git push"}, "&& is a shell operator"),
        ({"type": "ran", "command": "cd src"}, "cd is a shell builtin"),
        ({"type": "ran", "in_order": ["git", "git 'a"]}, "p.in_order[1]: bad command"),
        ({"type": "ran", "command": "git", "min": 2, "max": 1}, "more than max"),
        ({"type": "tool_called", "name": "shell", "min": 0}, "checks nothing"),
        ({"type": "tool_called", "in_order": [{"name": "shell", "pattern": "("}]}, "bad pattern"),
        ({"type": "files_changed"}, "checks nothing"),
        ({"type": "file_exists", "path": "../a", "negate": True}, "outside the workspace"),
        ({"type": "file_exists", "path": "{1..9999}"}, "bad path"),
        ({"type": "command", "run": "true", "files": {"/etc/a": ""}}, "outside the workspace"),
        ({"type": "skill_used"}, "no skill under test"),
        ({"type": "json_schema", "schema": {"properties": {"a": {"pattern": "("}}}}, "a.pattern: bad pattern"),
    ],
)
def test_loader_rejects_invalid_predicate(repo, spec, expected_message):
    repo.write_case(p=spec)
    assert expected_message in get_load_error()


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ([{"$contians": "x"}], 'expected.json:4: a[0].$contians: unknown matcher. Did you mean "$contains"'),
        ({"$contains": "x", "b": 1}, "a.b: a plain key and a matcher are mutually exclusive"),
        ({"$like": "x"}, "checks nothing alone"),
        ({"$contains": []}, "must be a string or a list of strings"),
        ({"$regex": "("}, "bad pattern"),
        ({"$between": [3, 1]}, "the lower first"),
        ({"$any_of": [{"$non_empty": "yes"}]}, "a.$any_of[0].$non_empty: must be true or false"),
    ],
)
def test_loader_rejects_invalid_matcher(repo, value, expected_message):
    repo.write_case(expected={"a": value})
    assert expected_message in get_load_error()


def test_expected_accepts_answer_keys_that_start_with_dollar(repo):
    repo.write_case(expected={"$$set": {"$ref": "#", "$5": 1}})
    (case,) = skill_evals.load_cases("evals")
    assert skill_evals.grade(case, json.dumps({"$set": {"$ref": "#", "$5": 1}})).status == "PASS"


def test_get_operands_identifies_text_operands():
    operands = get_predicate_types()["ran"].get_operands()
    text_operands = {name for name, operand in operands.items() if operand.is_text}
    assert text_operands == {"command", "pattern", "flags", "in_order", "description"}


def test_loader_does_not_import_jsonschema_when_predicates_are_valid(repo):
    repo.write_file("evals/s/case-1/prompt.md", "Go.")
    repo.write_file("evals/s/case-1/assertions.json", {"p": {"type": "contains", "substring": "a"}})
    code = "import sys, skill_evals; skill_evals.load_cases('evals'); sys.exit('jsonschema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "value",
    [
        {"$contains": ["a"], "$like": "a b"},
        {"$any_of": [1, {"$regex": "a"}]},
        [{"a": {"$between": [0, 1]}, "$$set": 1, "$ref": "a"}],
        {"$contians": "a"},
        {"$like": "a"},
        {"$contains": "a", "b": 1},
        {"$contains": []},
        [{"a": {"$any_of": [{"$non_empty": "yes"}]}}],
    ],
)
def test_expected_schema_accepts_same_matchers_as_loader(value):
    schema = json.loads((CHECKOUT_ROOT / "schemas/expected.schema.json").read_text())
    is_valid = Draft202012Validator(schema).is_valid({"key": value})
    expectation = nullcontext() if is_valid else pytest.raises(OperandError)
    with expectation:
        validate_matchers(value)
