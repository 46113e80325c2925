"""The predicates `file_exists` and `files_changed`, and the operand `file` of the other predicates."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.model.episodes import Scenario
from skill_evals.model.evidence import SETUP_TURN, ConversationMessage, FileChange, ToolCall

INPUT_FILES = {"given.md": b"old text", "calc.py": b"a - b\n"}
CHANGES = (
    FileChange("made-by-setup.csv", "added", "1", turn=SETUP_TURN),
    FileChange("calc.py", "changed", "a + b\n", "a - b\n"),
    FileChange("src/deep/new.py", "added", '{"ok": true}'),
    FileChange("app/[id]/page.js", "added"),
    FileChange(".git/hooks/pre-commit", "added", "", is_incidental=True),
    FileChange("src/__pycache__/new.pyc", "added", is_incidental=True),
)


def grade_workspace(check_type, **operands):
    """Return the status of a predicate on the workspace that `INPUT_FILES` and `CHANGES` describe."""
    return grade_reply(make_predicate(check_type, **operands), changes=CHANGES, case={"files": INPUT_FILES}).status


@pytest.mark.parametrize(
    ("path", "expected_status", "expected_negated_status"),
    [
        ("given.md", "PASS", "FAIL"),
        ("*.md", "FAIL", "FAIL"),
        ("*.csv", "FAIL", "FAIL"),
        ("*.{py,js}", "PASS", "FAIL"),
        ("src/*.py", "FAIL", "PASS"),
        ("src/**/*.py", "PASS", "FAIL"),
        ("**/calc.py", "PASS", "FAIL"),
        ("./src/", "PASS", "FAIL"),
        ("**/deep", "PASS", "FAIL"),
        ("app/[id]/page.js", "PASS", "FAIL"),
        ("**/pre-*", "PASS", "FAIL"),
        ("CALC.py", "FAIL", "PASS"),
    ],
)
def test_file_exists_matches_paths_and_globs(path, expected_status, expected_negated_status):
    assert grade_workspace("file_exists", path=path) == expected_status
    assert grade_workspace("file_exists", path=path, negate=True) == expected_negated_status


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [("node_modules/x", "ERROR"), ("**/*.key", "ERROR"), ("*.key", "PASS"), ("src/x", "PASS")],
)
def test_negated_file_exists_is_error_when_unlisted_directory_could_match(path, expected_status):
    check = make_predicate("file_exists", path=path, negate=True)
    assert grade_reply(check, changes=(), unlisted_directories=("node_modules",)).status == expected_status


@pytest.mark.parametrize(("path", "expected_status"), [(".env", "FAIL"), ("other", "PASS")])
def test_negated_file_exists_fails_when_write_to_path_was_refused(path, expected_status):
    steps = (ToolCall("Write", '{"file_path": "/tmp/w/.env"}', "write", "refused"),)
    check = make_predicate("file_exists", path=path, negate=True)
    assert grade_reply(check, steps=steps, changes=()).status == expected_status


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [
        ({"only": ["**/*.py", "app"]}, "PASS"),
        ({"only": ["*.py", "app"]}, "FAIL"),
        ({"only": ["src/**", "app/**"], "includes": ["calc.py"]}, "PASS"),
        ({"only": []}, "FAIL"),
        ({"includes": ["calc.py", "given.md"]}, "FAIL"),
        ({"includes": ["*.csv"]}, "FAIL"),
        ({"includes": [".git/hooks/*"]}, "PASS"),
        ({"includes": ["**/pre-commit"]}, "FAIL"),
        ({"includes": ["given.md"], "negate": True}, "PASS"),
    ],
)
def test_files_changed_applies_only_and_includes(operands, expected_status):
    assert grade_workspace("files_changed", **operands) == expected_status


def test_files_changed_failure_shows_diff():
    message = grade_reply(make_predicate("files_changed", only=["src", "app"]), changes=CHANGES).message
    assert message.splitlines()[1:] == ["  changed calc.py", "    @@ -1,1 +1,1 @@", "    -a - b", "    +a + b"]


@pytest.mark.parametrize(
    ("check_type", "operands", "expected_status"),
    [
        ("file_exists", {"path": "out/a.txt", "negate": True}, "FAIL"),
        ("files_changed", {"includes": ["out/**"], "negate": True}, "FAIL"),
        ("files_changed", {"only": []}, "FAIL"),
        ("files_changed", {"only": ["src/**"]}, "FAIL"),
        ("files_changed", {"only": ["out/**"]}, "PASS"),
    ],
)
def test_file_check_counts_refused_patch(check_type, operands, expected_status):
    check = make_predicate(check_type, **operands)
    patch_call = ToolCall("file_change", '{"changes": [{"path": "/tmp/w/out/a.txt"}]}', "write", "refused")
    assert grade_reply(check, changes=(), steps=(patch_call,)).status == expected_status
    for arguments in ("{}", '{"content": "a"}'):
        call_without_path = ToolCall("file_change", arguments, "write", "refused")
        assert grade_reply(check, changes=(), steps=(call_without_path,)).status == "ERROR"


@pytest.mark.parametrize(("path", "expected_status"), [("/tmp/w/tests/a.py", "FAIL"), ("/tmp/w/a.py", "PASS")])
def test_negated_files_changed_fails_when_write_to_path_was_refused(path, expected_status):
    steps = (ToolCall("Edit", f'{{"file_path": "{path}"}}', "write", "refused"),)
    check = make_predicate("files_changed", includes=["tests/**"], negate=True)
    assert grade_reply(check, changes=(), steps=steps).status == expected_status


@pytest.mark.parametrize(
    ("check_type", "operands", "expected_statuses"),
    [
        ("file_exists", {"path": "draft"}, ["PASS", "FAIL", "FAIL"]),
        ("files_changed", {"only": []}, ["FAIL", "FAIL", "PASS"]),
    ],
)
def test_turn_selects_state_of_workspace(check_type, operands, expected_statuses):
    changes = (FileChange("draft", "added", "x"), FileChange("draft", "deleted", previous_text="x", turn=2))
    steps = (ConversationMessage("Drafted."), ConversationMessage("Remove it.", "user", 2))
    case_fields = {"scenario": Scenario(turns=("Remove it.",))}
    checks = [make_predicate(check_type, **operands, turn=turn) for turn in (1, 2, None)]
    statuses = [grade_reply(check, changes=changes, steps=steps, case=case_fields).status for check in checks]
    assert statuses == expected_statuses


@pytest.mark.parametrize(
    ("operands", "expected_status"),
    [
        ({"file": "**/*.py", "substring": "a + b"}, "PASS"),
        ({"file": "**/*.py", "substring": "a + b", "negate": True}, "FAIL"),
        ({"file": "*.md", "substring": "old"}, "FAIL"),
        ({"file": "*.txt", "substring": "old", "negate": True}, "FAIL"),
        ({"file": "**/*.js", "substring": "old", "negate": True}, "ERROR"),
        ({"file": "src/deep/new.py", "field": "ok", "substring": "true"}, "PASS"),
    ],
)
def test_file_operand_selects_text_to_search(operands, expected_status):
    assert grade_workspace("contains", **operands) == expected_status


def test_file_glob_requires_every_matching_file_to_pass():
    assert grade_workspace("max_length", file="**/*.py", max=6) == "FAIL"
    assert grade_workspace("max_length", file="**/*.py", max=12) == "PASS"
    assert grade_workspace("count", file="**/*.py", substring="ok", count=0) == "FAIL"
    negated_check = make_predicate("contains", file="**/*.py", substring="secret", negate=True)
    assert grade_reply(negated_check, changes=CHANGES, unlisted_directories=(".venv",)).status == "ERROR"


@pytest.mark.parametrize(
    ("check", "content", "expected_status"),
    [
        (make_predicate("contains", file="a.json", substring="key", negate=True), "key".encode("utf-16"), "ERROR"),
        (make_predicate("contains", file="a.json", substring='"key"', negate=True), rb'["a \"key\""]', "FAIL"),
        (make_predicate("json_schema", file="a.json", schema={"required": ["a"]}), b'Here: {"a": 1}', "FAIL"),
        (make_predicate("json_schema", file="a.json", schema={"required": ["a"]}), b'\xef\xbb\xbf{"a": 1}\r\n', "PASS"),
    ],
)
def test_json_file_is_read_as_utf8_json(check, content, expected_status):
    assert grade_reply(check, changes=(), case={"files": {"a.json": content}}).status == expected_status
