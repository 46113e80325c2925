import os

import pytest
from agents.stubs import StubHost

RETAINED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "PYTEST_CURRENT_TEST")


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A `StubHost` in the current directory, with its own home directory and a minimal environment."""
    if os.name == "nt":
        pytest.skip("the stubs start with #!")
    stub_host = StubHost(tmp_path)
    for name in list(os.environ):
        if name not in RETAINED_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(stub_host.home))
    monkeypatch.chdir(tmp_path)
    return stub_host
