"""File checks on paths that traverse symbolic links."""

import subprocess
from contextlib import closing

import pytest
from graded import grade_reply, make_predicate

from skill_evals.model.evidence import SETUP_TURN, FileChange
from skill_evals.workspace.change_tracker import ChangeTracker

SETUP = (
    "mkdir -p releases/v1 releases/v2; echo 1 > releases/v1/f; echo 2 > releases/v2/f; echo rules > AGENTS.txt;"
    " ln -s releases/v1 current; ln -s AGENTS.txt RULES.txt"
)
RETARGET = "ln -sfn releases/v2 current"


@pytest.mark.parametrize(
    ("script", "check_type", "operands", "expected_status"),
    [
        ("echo x > current/new.log", "file_exists", {"path": "current/*.log", "negate": True}, "FAIL"),
        ("echo x > new.log", "file_exists", {"path": "current/*.log", "negate": True}, "PASS"),
        ("ln -s releases/v2 next", "file_exists", {"path": "next/f", "negate": True}, "FAIL"),
        ("ln -s ../other next", "file_exists", {"path": "next/f", "negate": True}, "MANUAL"),
        ("ln -s loop loop", "file_exists", {"path": "*/g", "negate": True}, "PASS"),
        ("echo x >> current/f", "files_changed", {"includes": ["current/f"], "negate": True}, "FAIL"),
        (RETARGET, "files_changed", {"includes": ["current/f"], "negate": True}, "MANUAL"),
        (RETARGET, "file_exists", {"path": "current/f"}, "PASS"),
        (RETARGET, "contains", {"file": "current/f", "substring": "2"}, "PASS"),
        ("echo x >> RULES.txt", "files_changed", {"includes": ["RULES.txt"]}, "PASS"),
        ("echo x >> RULES.txt", "files_changed", {"only": ["RULES.txt"]}, "PASS"),
        ("ln -s releases out; echo x >> out/v1/f", "files_changed", {"only": ["out"]}, "FAIL"),
    ],
)
def test_file_checks_resolve_symbolic_links(tmp_path, script, check_type, operands, expected_status):
    with closing(ChangeTracker(str(tmp_path), {}, ())) as tracker:
        for turn, command in ((SETUP_TURN, SETUP), (1, script)):
            subprocess.run(["sh", "-ec", command], cwd=tmp_path, check=True)
            tracker.record_changes(turn)
    check = make_predicate(check_type, **operands)
    assert grade_reply(check, changes=tuple(tracker.changes)).status == expected_status


def test_file_exists_is_manual_when_link_target_is_not_recorded():
    check = make_predicate("file_exists", path="next/f", negate=True)
    assert grade_reply(check, changes=(FileChange("next", "added", digest="0123"),)).status == "MANUAL"
