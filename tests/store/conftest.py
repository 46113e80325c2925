"""Fixtures for the tests of the store.

A golden value is what the released version computed, and is stored in `golden/NAME.json`.
With `RECORD_GOLDEN=1`, a key that has no value yet is recorded. An existing value is never replaced.
"""

import json
import os
from pathlib import Path

import pytest

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")


@pytest.fixture
def list_journals(repo):
    def list_paths():
        """Return the path of every file in the store's `runs` directory, oldest first."""
        return sorted((repo.root / ".skill-eval" / "runs").iterdir())

    return list_paths


@pytest.fixture
def two_step_repo(repo):
    """A project with the suites `One` and `Two`, each of which tests the section of that name in `SKILL.md`."""
    repo.write_file("SKILL.md", "## One\nfirst\n## Two\nsecond\n")
    for step in ("One", "Two"):
        repo.write_case(suite=f"evals/{step}")
        repo.write_file(f"evals/{step}/step-config.json", {"skill_md": "SKILL.md", "step_heading": f"## {step}"})
    return repo


@pytest.fixture
def read_golden():
    def read_value(name, key, actual):
        """Return the value of `key` in the golden file `name`. `actual` is used only to record a missing value."""
        path = GOLDEN_DIRECTORY / f"{name}.json"
        values = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        if key not in values and os.environ.get("RECORD_GOLDEN"):
            values[key] = actual
            path.write_text(json.dumps(values, indent=1) + "\n", encoding="utf-8")
        assert key in values, f"{path.name} has no value for {key!r}. Record it with RECORD_GOLDEN=1"
        return values[key]

    return read_value


@pytest.fixture
def assert_golden(read_golden):
    def assert_equal(name, key, actual):
        """Assert that `actual`, as JSON, equals the value of `key` in the golden file `name`."""
        actual_json = json.loads(json.dumps(actual))
        assert actual_json == read_golden(name, key, actual_json)

    return assert_equal
