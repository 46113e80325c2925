"""The files that `improve` stores: its saved plan, and the undo records of its edits to the user's files."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from skill_evals.errors import UsageError
from skill_evals.model.improvement import ImprovementPlan
from skill_evals.model.serialization import encode_json
from skill_evals.store.journal import validate_schema_version
from skill_evals.store.merge import merge_into_file
from skill_evals.store.store import RunStore, generate_run_id

_PLAN_FILENAME = "plan.json"
_UNDO_DIRECTORY_NAME = "undo"
_CONFLICTS_DIRECTORY_NAME = "conflicts"


class MergeConflictError(UsageError):
    """Edits overlap a concurrent change to one of their files."""


class _UndoEntry(msgspec.Struct, frozen=True):
    """One edited file. `path` is relative to the store directory, so that the project can be moved."""

    path: str
    old_content: bytes = msgspec.field(name="before")
    new_content: bytes = msgspec.field(name="after")


def save_improvement_plan(store: RunStore, plan: ImprovementPlan) -> Path:
    """Write `plan` to `store`, replacing any earlier plan, and return the path of the file."""
    store.ensure_directory()
    plan_path = store.directory / _PLAN_FILENAME
    write_file_atomically(plan_path, encode_json(plan))
    return plan_path


def read_improvement_plan(path: Path) -> ImprovementPlan:
    """Read the plan at `path`. Raise UsageError if the file is not a plan of a supported format version."""
    try:
        plan = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=ImprovementPlan)
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a saved plan: {error}") from None
    validate_schema_version(plan.schema_version, path)
    return plan


def apply_file_edits(store: RunStore, base_contents: Mapping[str, bytes], new_contents: Mapping[str, bytes]) -> None:
    """Merge the changes from `base_contents` to `new_contents` into their files, and add an undo record to `store`.

    Both are keyed by absolute path. On a conflict, only save `new_contents` in `store`, and raise MergeConflictError.
    """
    contents_by_path = {}
    for path, new_content in new_contents.items():
        merged_content = merge_into_file(Path(path), base_contents[path], new_content)
        if merged_content is None:
            directory = _save_conflicting_contents(store, new_contents)
            raise MergeConflictError(
                f"they cannot be merged with a concurrent change to {path}. The edited versions are in {directory}"
            )
        contents_by_path[path] = merged_content
    store_directory = store.directory.resolve()
    entries = []
    for path, new_content in contents_by_path.items():
        relative_path = os.path.relpath(path, store_directory)
        entries.append(_UndoEntry(relative_path, Path(path).read_bytes(), new_content))
    store.ensure_directory()
    undo_directory = store.directory / _UNDO_DIRECTORY_NAME
    undo_directory.mkdir(exist_ok=True)
    record_path = undo_directory / f"{generate_run_id()}.json"
    # The undo record is written first, so that a kill cannot lose the old contents.
    write_file_atomically(record_path, encode_json(entries))
    for path, new_content in contents_by_path.items():
        write_file_atomically(Path(path), new_content)


def undo_file_edits(store: RunStore, root: str) -> list[Path]:
    """Revert the edits in the newest undo record of `store`, keeping later changes, and return the restored paths.

    Raise UsageError, and restore nothing, if a file is outside the project `root` or a later change conflicts.
    """
    record_path = _find_newest_undo_record(store)
    try:
        entries = msgspec.json.decode(record_path.read_bytes(), type=list[_UndoEntry])
    except msgspec.DecodeError as error:
        raise UsageError(f"{record_path} is damaged: {error}") from None
    store_directory = store.directory.resolve()
    paths = [(store_directory / entry.path).resolve() for entry in entries]
    restored_contents = {}
    for path, entry in zip(paths, entries, strict=True):
        if not path.is_relative_to(root):  # The record may be part of a cloned repository.
            raise UsageError(
                f"{record_path} refers to {path}, which is outside the project root {root}. "
                "If that is intended, pass --root"
            )
        restored_content = merge_into_file(path, entry.new_content, entry.old_content)
        if restored_content is None:
            raise UsageError(
                f"{path} has changed since it was edited, so nothing was undone. Its old content is in {record_path}"
            )
        restored_contents[path] = restored_content
    for path, content in restored_contents.items():
        write_file_atomically(path, content)
    record_path.unlink()
    return paths


def write_file_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, so that after any failure the file has either its old or its new content."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".skill-eval-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        temporary_path.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)


def _save_conflicting_contents(store: RunStore, contents_by_path: Mapping[str, bytes]) -> Path:
    """Write `contents_by_path` to a new directory in `store`, relative to their common parent, and return it."""
    store.ensure_directory()
    directory = store.directory / _CONFLICTS_DIRECTORY_NAME / generate_run_id()
    common_parent = os.path.commonpath([os.path.dirname(path) for path in contents_by_path])
    for path, content in contents_by_path.items():
        destination = directory / os.path.relpath(path, common_parent)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes(content)
    return directory


def _find_newest_undo_record(store: RunStore) -> Path:
    record_paths = (store.directory / _UNDO_DIRECTORY_NAME).glob("*.json")
    trusted_paths = list(filter(store.is_trusted, record_paths))
    if not trusted_paths:
        raise UsageError("there are no applied edits to undo")
    return max(trusted_paths)
