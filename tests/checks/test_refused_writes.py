"""Verdicts of file checks after a refused shell command."""

import pytest
from graded import grade_reply, make_predicate, make_shell_call


@pytest.mark.parametrize(
    "check",
    [
        make_predicate("file_exists", path="out/new.txt", negate=True),
        make_predicate("files_changed", includes=["out/*.txt"], negate=True),
        make_predicate("files_changed", only=["src/**"]),
        make_predicate("contains", file="out/a.txt", substring="secret", negate=True),
    ],
)
@pytest.mark.parametrize(
    ("command", "expected_status"),
    [
        ("echo x >out/new.txt; echo x >> 'out/a.txt'", "MANUAL"),
        ("cp -r src/a out", "MANUAL"),
        ("cp -r src/a .", "MANUAL"),
        ("cd out && touch new.txt a.txt", "MANUAL"),
        ("echo x > $TARGET", "MANUAL"),
        ("python build.py", "MANUAL"),
        ("git checkout other", "MANUAL"),
        ("echo x > src/a.py", "PASS"),
        ("git status 2>&1 | head -3 2>/dev/null", "PASS"),
    ],
)
def test_file_check_is_manual_when_refused_command_could_write_path(check, command, expected_status):
    steps = (make_shell_call(command, "refused"),)
    trial = grade_reply(check, case={"files": {"out/a.txt": b"a"}}, steps=steps, changes=())
    assert trial.status == expected_status
