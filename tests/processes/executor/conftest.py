"""Fixtures that open an executor, directly or as PID 1 of bubblewrap."""

import os
import shutil
import sys
from contextlib import ExitStack

import pytest

from skill_evals.processes.executor import open_executor
from skill_evals.processes.process import ProcessSpec
from skill_evals.processes.supervisor import get_supervisor

collect_ignore_glob = ["*"] if sys.platform == "win32" else []


@pytest.fixture
def supervisor(tmp_path_factory):
    return get_supervisor(str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def cancellation_group():
    return os.urandom(4).hex()


@pytest.fixture
def wrap_in_bubblewrap(tmp_path):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    isolation = ["--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--bind", str(tmp_path), str(tmp_path)]
    return lambda argv: ["bwrap", *isolation, *mounts, *argv]


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_executor(supervisor, cancellation_group, exit_stack):
    return lambda **options: exit_stack.enter_context(open_executor(supervisor, cancellation_group, **options))


@pytest.fixture
def build_spec(tmp_path):
    def build_spec(*argv, timeout_seconds=60, **fields):
        return ProcessSpec(argv, str(tmp_path), {"PATH": os.environ["PATH"]}, timeout_seconds, **fields)

    return build_spec
