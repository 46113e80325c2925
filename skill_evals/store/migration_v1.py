"""Conversion of format 1 data to the current records. It happens on each read: the files are never rewritten.

Three fields of a format 1 capture have been replaced: `tools` had no outcomes, `skills` was a list of names, and
`files` listed the entire final workspace, including the input files.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import FileChange, get_tool_kind, normalize_tool_name
from skill_evals.model.limits import MAX_CAPTURED_FILE_BYTES
from skill_evals.model.results import CaseResult
from skill_evals.model.serialization import compute_digest
from skill_evals.store.records import JournalRecord
from skill_evals.text.formatting import normalize_unicode

_UNLISTED_DIRECTORY_NAMES = frozenset({".git", ".venv", "__pycache__", "node_modules"})
"""The directories that format 1 listed without their contents."""

type _JsonObject = dict[str, Any]


class _V1ToolCall(msgspec.Struct):
    name: str
    input: str


class _V1ShellInput(msgspec.Struct):
    command: str = ""


class _V1CaptureFields(msgspec.Struct):
    """The fields of a format 1 capture that have been replaced."""

    tools: list[_V1ToolCall] | None = None
    skills: list[str] | None = None
    files: dict[str, str | None] | None = None


def decode_v1_record(line: bytes) -> JournalRecord:
    """Decode `line` of a format 1 journal."""
    raw_record = msgspec.json.decode(line, type=dict)
    if raw_record.get("record") == "reply":
        _migrate_capture(raw_record.get("capture"))
    elif raw_record.get("record") == "result":
        migrate_v1_cases([raw_record.get("case")])
    record: JournalRecord = msgspec.convert(raw_record, JournalRecord)
    return record


def decode_v1_capture(content: bytes) -> Capture:
    """Decode `content`, the format 1 sidecar file of a saved output."""
    raw_capture = msgspec.json.decode(content, type=dict)
    _migrate_capture(raw_capture)
    return msgspec.convert(raw_capture, Capture)


def migrate_v1_cases(raw_cases: Any) -> None:
    """Convert the parsed JSON `raw_cases` in place. Raise ValueError if it is not a list of case objects."""
    for raw_case in _require_object_list(raw_cases):
        raw_case["in_file"] = raw_case.get("kind") != "folder" and raw_case.get("id") != raw_case.get("path")
        for raw_trial in _require_object_list(raw_case.get("trials", [])):
            _migrate_capture(raw_trial.get("capture"))


def recompute_v1_file_changes(capture: Capture, input_files: Mapping[str, bytes]) -> Capture:
    """Return `capture` with its actual changes to `input_files`. A migrated capture lists every file as added."""
    if capture.changes is None:
        return capture
    initial_texts = {normalize_unicode(path): _decode_file_text(content) for path, content in input_files.items()}
    final_texts = {change.path: change.text for change in capture.changes}
    changes = []
    for path, text in final_texts.items():
        is_incidental = path in capture.unlisted_directories
        if path not in initial_texts:
            changes.append(FileChange(path, "added", text, is_incidental=is_incidental))
        elif text != initial_texts[path]:
            changes.append(FileChange(path, "changed", text, initial_texts[path], is_incidental=is_incidental))
    for path, text in initial_texts.items():
        if path not in final_texts:
            changes.append(FileChange(path, "deleted", previous_text=text))
    return replace(capture, changes=tuple(changes))


def compute_v1_mark_subject(result: CaseResult) -> str | None:
    """Return the subject digest that a format 1 mark on `result` has.

    Return None if `result` has evidence that a reviewer could not see in format 1.
    """
    reviewed_trials: list[tuple[str | None, object]] = []
    for trial in result.get_trials():
        capture = trial.capture
        if capture is None:
            reviewed_trials.append((trial.instructions_digest, None))
            continue
        # Only a format 1 result has no `task`. The marks on such a result remain valid.
        if result.task and (capture.steps or capture.commands or capture.end_command_results or result.inputs):
            return None
        texts_by_path = None
        if capture.changes is not None:
            texts_by_path = {change.path: change.text for change in capture.changes}
        reviewed_trials.append((trial.instructions_digest, (capture.text, texts_by_path)))
    expectations = [(check.name, check.expected, check.questions) for check in result.checks]
    return compute_digest(result.prompt, result.guidance, expectations, reviewed_trials)


def _require_object_list(value: Any) -> list[_JsonObject]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError("`cases` and `trials` must be lists of objects")
    return value


def _migrate_capture(raw_capture: _JsonObject | None) -> None:
    """Add the current equivalents of the format 1 fields to `raw_capture`, in place."""
    if raw_capture is None:
        return
    v1_fields = msgspec.convert(raw_capture, _V1CaptureFields)
    if v1_fields.tools is not None:
        raw_capture["steps"] = [_migrate_tool_call(call) for call in v1_fields.tools]
        raw_capture["shows_tools"] = True
    if v1_fields.skills is not None:
        raw_capture["skills"] = [{"name": name} for name in v1_fields.skills]
    if v1_fields.files is not None:
        raw_capture["changes"] = []
        raw_capture["unlisted"] = []
        for path, text in v1_fields.files.items():
            raw_capture["changes"].append({"path": path, "kind": "added", "text": text})
            if path.rpartition("/")[2] in _UNLISTED_DIRECTORY_NAMES:
                raw_capture["unlisted"].append(path)
    if raw_capture.get("failure") == "login_notice":
        raw_capture["failure"] = "login"
        raw_capture["doubtful"] = True


def _migrate_tool_call(call: _V1ToolCall) -> _JsonObject:
    kind = get_tool_kind(call.name)
    raw_step: _JsonObject = {"type": "tool", "name": normalize_tool_name(call.name), "input": call.input, "kind": kind}
    if kind == "shell":
        try:
            raw_step["command"] = msgspec.json.decode(call.input, type=_V1ShellInput).command
        except msgspec.DecodeError:  # A long input was truncated, so it is not valid JSON.
            raw_step["command"] = call.input
            raw_step["cut"] = True
    return raw_step


def _decode_file_text(content: bytes) -> str | None:
    """Return the text that a capture stores for `content`, which is None if it is too large or is not UTF-8."""
    if len(content) > MAX_CAPTURED_FILE_BYTES:
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
