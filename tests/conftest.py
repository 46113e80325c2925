"""Fixtures and Hypothesis settings for all tests."""

import os

import pytest
from hypothesis import settings
from repo import Repo

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """Return an empty `Repo` as the current directory, with no skill-eval or colour environment variables set."""
    for name in list(os.environ):
        if name.startswith("SKILL_EVAL") or name.endswith("_COLOR"):
            monkeypatch.delenv(name)
    repo = Repo(tmp_path)
    monkeypatch.chdir(repo.root)
    return repo
