"""`restore` resets paths to their initial state for one command, and then puts the agent's state back."""

import subprocess

import pytest
from repo import posix_only

from skill_evals.workspace.files import write_files
from skill_evals.workspace.restoration import PathSnapshot

pytestmark = posix_only

INITIAL_FILES = {"calc.py": b"old", "tests/test_a.py": b"test", "tests/run": b"#!/bin/sh\n"}


@pytest.fixture
def workspace(tmp_path):
    directory = tmp_path / "workspace"
    directory.mkdir()
    write_files(str(directory), INITIAL_FILES)
    return directory


def take_snapshot_and_run(workspace, patterns, script):
    backup_directory = workspace.parent / "backup"
    backup_directory.mkdir()
    snapshot = PathSnapshot(str(workspace), patterns, str(backup_directory), str(workspace))
    subprocess.run(["sh", "-ec", script], cwd=workspace, check=True)
    return snapshot


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("pattern", ["tests", "./tests/", "tests/**"])
@pytest.mark.parametrize(
    "script",
    [
        "echo > tests/test_a.py; chmod -x tests/run",
        "mkdir tests/sub; touch tests/.hidden tests/sub/conftest.py",
        "rm -r tests",
        "rm tests/test_a.py; mkdir tests/test_a.py; touch tests/test_a.py/x",
    ],
)
def test_restore_resets_only_matching_paths_until_exit(workspace, pattern, script):
    snapshot = take_snapshot_and_run(workspace, [pattern], f"printf new > calc.py; {script}")
    agent_files = read_files(workspace)
    with snapshot.restore([pattern]):
        assert read_files(workspace) == INITIAL_FILES | {"calc.py": b"new"}
        assert (workspace / "tests/run").stat().st_mode & 0o100
    assert read_files(workspace) == agent_files


def test_restore_removes_bytecode_of_restored_file(workspace):
    script = "mkdir tests/__pycache__; touch tests/__pycache__/test_a.cpython-315.pyc"
    snapshot = take_snapshot_and_run(workspace, ["tests/*.py"], script)
    with snapshot.restore(["tests/*.py"]):
        assert read_files(workspace) == INITIAL_FILES


def test_restore_does_not_follow_link_that_replaced_directory(workspace):
    script = "mkdir ../outside; printf own > ../outside/test_a.py; rm -r tests; ln -s ../outside tests"
    snapshot = take_snapshot_and_run(workspace, ["tests/*.py"], script)
    with snapshot.restore(["tests/*.py"]):
        assert (workspace / "tests/test_a.py").read_text() == "test"
        assert read_files(workspace.parent / "outside") == {"test_a.py": b"own"}
    assert (workspace / "tests").is_symlink()


def test_restore_applies_only_patterns_of_one_check(workspace):
    snapshot = take_snapshot_and_run(workspace, ["tests", "calc.py"], "printf new | tee calc.py > tests/test_a.py")
    with snapshot.restore(["calc.py"]):
        assert read_files(workspace) == INITIAL_FILES | {"tests/test_a.py": b"new"}


@pytest.mark.parametrize("pattern", ["app/[id]/**", "app/[id]/[[...slug]]/*.sh", "*/[id]", "app/[id]/*/[tu].sh"])
def test_restore_matches_brackets_literally(workspace, pattern):
    path = "app/[id]/[[...slug]]/t.sh"
    write_files(str(workspace), {path: b"old"})
    snapshot = take_snapshot_and_run(workspace, [pattern], f"printf new > '{path}'")
    with snapshot.restore([pattern]):
        assert (workspace / path).read_text() == "old"


@pytest.mark.parametrize(
    ("link_script", "pattern"),
    [
        ("ln -s ../lib/t.sh tests/t.sh", "tests/**"),
        ('ln -s "$(pwd -P)/lib/t.sh" tests/t.sh', "tests/**"),
        ("ln -s lib alias; ln -s ../alias/t.sh tests/t.sh", "tests/**"),
        ("ln -s ../lib tests/lib; ln -s .. tests/root", "tests/**/*.sh"),
    ],
)
def test_restore_resets_only_matching_symlink_targets(workspace, link_script, pattern):
    write_files(str(workspace), {"lib/t.sh": b"old", "lib/source.c": b"old"})
    subprocess.run(["sh", "-ec", link_script], cwd=workspace, check=True)
    snapshot = take_snapshot_and_run(workspace, [pattern], "printf new | tee lib/t.sh > lib/source.c")
    with snapshot.restore([pattern]):
        assert read_files(workspace / "lib") == {"t.sh": b"old", "source.c": b"new"}
    assert (workspace / "lib/t.sh").read_text() == "new"


def test_restore_preserves_mtime_of_unmodified_file_only(workspace):
    subprocess.run(["touch", "-t", "202001010000", "calc.py", "tests/run"], cwd=workspace, check=True)
    initial_mtime = (workspace / "calc.py").stat().st_mtime_ns
    snapshot = take_snapshot_and_run(workspace, ["."], "printf new > calc.py; touch -r tests/run calc.py")
    with snapshot.restore(["."]):
        assert (workspace / "tests/run").stat().st_mtime_ns == initial_mtime
        assert (workspace / "calc.py").stat().st_mtime_ns > initial_mtime
