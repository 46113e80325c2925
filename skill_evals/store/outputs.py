"""Saved outputs: replies as plain files whose paths are derived from case ids.

Each reply that skill-eval saves has a sidecar file, which stores the rest of its capture.
"""

import codecs
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from skill_evals.model import limits
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.runs import SCHEMA_VERSION
from skill_evals.model.serialization import compute_digest, encode_json, hash_bytes
from skill_evals.store import migration_v1
from skill_evals.store.journal import validate_schema_version
from skill_evals.text.formatting import normalize_unicode

_OUTPUT_EXTENSIONS = (".txt", ".md", ".json", ".jsonl")
_FAILED_CALL_PREFIX = "skill-eval: this call failed: "
"""Starts the first line of the output file of a failed call."""
_SIDECAR_SUFFIX = ".capture"
"""Appended to the name of an output file to give the name of its sidecar."""

_UNSAFE_PATH_CHARACTER = re.compile(r'[\x00-\x1f<>:"\\|?*%@]|[. ](?=/|\Z)')
_STEM_WITH_REPEAT_NUMBER = re.compile(r"(.*)@([1-9][0-9]{0,5})", re.S)
_NAME_LIMIT_BYTES = 200
_SHORTENED_NAME_PREFIX_LENGTH = 40
_HEAD_LENGTH = 32
_READ_ERRORS = (OSError, ValueError, msgspec.DecodeError)


class OutputConflictError(Exception):
    """The path in the argument cannot be replaced: it is a symbolic link, or skill-eval did not write it."""


class OutputFileMatches(msgspec.Struct, frozen=True):
    """The assignment of the files in an output directory to cases."""

    files_by_case_id: dict[str, list[tuple[int, str]]]
    """The repeat number and the path of each file that matches exactly one case."""
    ambiguous_files: dict[str, list[str]]
    """The matching case ids for each path that matches several cases."""
    unmatched_files: list[str]


class _OutputSidecar(msgspec.Struct, frozen=True):
    """`output_digest` lets a later run verify that the output file is unmodified before it replaces that file."""

    schema_version: int
    output_digest: str = msgspec.field(name="written")
    capture: Capture
    task_digest: str | None = None
    """The `Case.task_digest` for which `capture` was recorded. Older sidecars have none."""
    output_head: str = ""
    """The start of the output file without whitespace, which distinguishes a truncated file from a replaced one."""
    output_length: int = 0
    """The number of characters in the output file, without whitespace, which git or a formatter may change."""


class _OutputSidecarHeader(msgspec.Struct, frozen=True):
    """The fields that can be read from a sidecar of any format version."""

    schema_version: int = 1
    output_digest: str | None = msgspec.field(name="written", default=None)


def to_output_file_stem(case_id: str) -> str:
    """Convert `case_id` to a relative path that is valid on every file system and has no `..` component."""
    stem = _UNSAFE_PATH_CHARACTER.sub(_encode_path_character, normalize_unicode(case_id))
    if _is_within_name_limit(stem):
        return stem
    return "/".join(map(_shorten_name, stem.split("/")))


def list_saved_output_files(output_directory: Path, output_name: str) -> list[Path]:
    """Return the output files and sidecars that an earlier run saved as `output_name` in `output_directory`.

    Raise OutputConflictError if anything else occupies one of their paths.
    """
    for parent in Path(to_output_file_stem(output_name)).parents[:-1]:
        if (output_directory / parent).is_symlink():
            raise OutputConflictError(output_directory / parent)
    saved_paths: list[Path] = []
    for output_path, sidecar_path in _iter_output_paths(output_directory, output_name):
        has_output_file = os.path.lexists(output_path)
        if not has_output_file and not os.path.lexists(sidecar_path):
            break
        is_symlink = output_path.is_symlink() or sidecar_path.is_symlink()
        if is_symlink or not _is_unmodified_output(output_path, sidecar_path):
            raise OutputConflictError(output_path if has_output_file else sidecar_path)
        saved_paths += [output_path, sidecar_path]
    return saved_paths


def save_case_outputs(output_directory: Path, output_name: str, captures: Sequence[Capture], task_digest: str) -> None:
    """Replace the outputs `output_name` in `output_directory` with `captures`, the repeats of `task_digest`.

    If a write fails, no file appears: a truncated reply or a subset of the repeats could get another verdict.
    """
    for path in list_saved_output_files(output_directory, output_name):
        path.unlink(missing_ok=True)
    if not captures:
        return
    parent_directory = (output_directory / to_output_file_stem(output_name)).parent
    parent_directory.mkdir(parents=True, exist_ok=True)
    paths = _iter_output_paths(output_directory, output_name)
    with tempfile.TemporaryDirectory(dir=parent_directory, prefix=".skill-eval-") as staging_directory:
        destinations: dict[Path, Path] = {}
        for capture, (output_path, sidecar_path) in zip(captures, paths, strict=False):
            content = _format_output(capture).encode(errors="replace")
            sidecar = _build_sidecar(capture, content, task_digest)
            # The sidecar is renamed first, so that a kill leaves no output file that looks like a file of the user.
            for destination, file_content in ((sidecar_path, encode_json(sidecar)), (output_path, content)):
                staged_path = Path(staging_directory, str(len(destinations)))
                staged_path.write_bytes(file_content)
                destinations[staged_path] = destination
        for staged_path, destination in destinations.items():
            staged_path.rename(destination)


def read_saved_output(path: str, input_files: Mapping[str, bytes], task_digest: str | None) -> Capture | str:
    """Read the file at `path` and pass it to `decode_saved_output`. Return an error capture if it is unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:
            file_size = os.fstat(file.fileno()).st_size
            content = file.read(min(file_size, limits.MAX_REPLY_BYTES + 1))
        return decode_saved_output(content, path, input_files, task_digest)
    except OSError as error:
        return create_error_capture(f"{path} cannot be read: {error.strerror}")


def decode_saved_output(
    content: bytes, path: str | None, input_files: Mapping[str, bytes], task_digest: str | None
) -> Capture | str:
    """Decode `content`, which was read from `path`, or from standard input if that is None.

    Return a capture if skill-eval saved the file or if it is invalid. Otherwise return the text, for an output parser.
    `input_files` are needed only to migrate a format 1 sidecar. If `task_digest` is set, a capture that was saved for
    another task becomes an error.
    """
    source_name = path or "standard input"
    if len(content) > limits.MAX_REPLY_BYTES:
        return create_error_capture(f"{source_name} is over the limit of {limits.MAX_REPLY_BYTES >> 20} MB")
    try:
        text = content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return create_error_capture(f"{source_name} is not UTF-8 text. Save it as UTF-8")
    if path and os.access(path + _SIDECAR_SUFFIX, os.F_OK):
        return _restore_capture(text, path + _SIDECAR_SUFFIX, input_files, task_digest)
    if text.startswith(_FAILED_CALL_PREFIX):
        error_line = text.partition("\n")[0]
        return create_error_capture(error_line.removeprefix(_FAILED_CALL_PREFIX))
    return text


def create_error_capture(message: str) -> Capture:
    """Return a capture that has no evidence and the error `message`."""
    return Capture(error=message, failure_kind=FailureKind.OTHER)


def match_output_files(output_directory: Path, case_ids: Iterable[str]) -> OutputFileMatches:
    """Assign the files in `output_directory` to `case_ids`.

    A file matches each case whose id ends with the file's relative path, without the extension and any `@N` suffix.
    """
    stems_by_path = dict(_iter_output_files(output_directory))
    component_counts = {stem.count("/") + 1 for stem in stems_by_path.values()}
    case_ids_by_suffix = _index_case_ids_by_suffix(case_ids, component_counts)
    matches = OutputFileMatches({}, {}, [])
    for path, stem in stems_by_path.items():
        repeat_number = 1
        if stem not in case_ids_by_suffix:
            stem, repeat_number = _split_repeat_number(stem)
        match case_ids_by_suffix.get(stem, []):
            case []:
                matches.unmatched_files.append(path)
            case [case_id]:
                matches.files_by_case_id.setdefault(case_id, []).append((repeat_number, path))
            case matching_case_ids:
                matches.ambiguous_files[path] = matching_case_ids
    return matches


def _encode_path_character(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def _is_within_name_limit(name: str) -> bool:
    return len(name.encode(errors="replace")) < _NAME_LIMIT_BYTES


def _shorten_name(name: str) -> str:
    if _is_within_name_limit(name):
        return name
    return name[:_SHORTENED_NAME_PREFIX_LENGTH] + compute_digest(name)


def _iter_output_paths(output_directory: Path, output_name: str) -> Iterator[tuple[Path, Path]]:
    """Yield the paths of the output file and the sidecar for repeat 1, 2 and so on, without end."""
    stem = output_directory / to_output_file_stem(output_name)
    for repeat_number in count(1):
        path = f"{stem}.txt" if repeat_number == 1 else f"{stem}@{repeat_number}.txt"
        yield Path(path), Path(path + _SIDECAR_SUFFIX)


def _compute_output_digest(content: bytes) -> str:
    return hash_bytes(content.replace(b"\r\n", b"\n"))  # git may have converted the line endings.


def _build_sidecar(capture: Capture, content: bytes, task_digest: str) -> _OutputSidecar:
    """Return the sidecar of `capture`, a reply to `task_digest` whose output file has `content`."""
    compact_text = _remove_whitespace(content.decode().removeprefix("\ufeff"))
    return _OutputSidecar(
        SCHEMA_VERSION,
        _compute_output_digest(content),
        replace(capture, text=""),
        task_digest,
        output_head=compact_text[:_HEAD_LENGTH],
        output_length=len(compact_text),
    )


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())


def _is_truncated(text: str, sidecar: _OutputSidecar) -> bool:
    """Return whether `text` starts like the output that `sidecar` describes, and is shorter."""
    compact_text = _remove_whitespace(text)
    return len(compact_text) < sidecar.output_length and sidecar.output_head.startswith(compact_text[:_HEAD_LENGTH])


def _is_unmodified_output(output_path: Path, sidecar_path: Path) -> bool:
    """Return whether the sidecar has a digest, and the output file matches it, is empty or is missing."""
    try:
        header = msgspec.json.decode(sidecar_path.read_bytes(), type=_OutputSidecarHeader)
        content = output_path.read_bytes() if output_path.exists() else b""
    except _READ_ERRORS:
        return False
    if header.output_digest is None:
        return False
    return not content or header.output_digest == _compute_output_digest(content)


def _get_confirmed_error(capture: Capture) -> str | None:
    """Return the error of `capture`, unless it is only suspected. It takes the first line of the output file."""
    return None if capture.is_suspected_error else capture.error


def _format_output(capture: Capture) -> str:
    error = _get_confirmed_error(capture)
    if not error:
        return capture.text
    single_line_error = " ".join(error.split())
    return f"{_FAILED_CALL_PREFIX}{single_line_error}\n{capture.text}"


def _restore_capture(
    text: str, sidecar_path: str, input_files: Mapping[str, bytes], task_digest: str | None
) -> Capture:
    """Combine `text`, the content of an output file, with the capture in the sidecar at `sidecar_path`."""
    try:
        with open(sidecar_path, "rb", buffering=0) as file:
            content = file.read().removeprefix(codecs.BOM_UTF8)
        schema_version = msgspec.json.decode(content, type=_OutputSidecarHeader).schema_version
        if schema_version == 1:
            capture = replace(migration_v1.decode_v1_capture(content), text=text)
            return migration_v1.recompute_v1_file_changes(capture, input_files)
        validate_schema_version(schema_version, Path(sidecar_path))
        sidecar = msgspec.json.decode(content, type=_OutputSidecar)
    except _READ_ERRORS as error:
        return create_error_capture(f"{sidecar_path} cannot be read: {error}")
    if task_digest and sidecar.task_digest not in (None, task_digest):
        return create_error_capture(
            f"the actions in {sidecar_path} were recorded for a different prompt, input files or scenario. "
            "Run the case again with --save-outputs"
        )
    if _is_truncated(text, sidecar):
        return create_error_capture(
            f"{sidecar_path.removesuffix(_SIDECAR_SUFFIX)} is shorter than the reply that was saved. "
            f"Save it again or, if you edited it, remove {sidecar_path}"
        )
    capture = sidecar.capture
    if _get_confirmed_error(capture):
        text = text.partition("\n")[2]
    return replace(capture, text=text)


def _iter_output_files(output_directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the path of each file that may contain a reply, and its relative path without the extension."""
    for directory, _, filenames in os.walk(output_directory):
        relative_directory = Path(directory).relative_to(output_directory).as_posix()
        prefix = f"{relative_directory}/".removeprefix("./")
        output_filenames = [filename for filename in filenames if filename.lower().endswith(_OUTPUT_EXTENSIONS)]
        for filename in sorted(output_filenames):
            stem = prefix + filename.rpartition(".")[0]
            yield f"{directory}{os.sep}{filename}", normalize_unicode(stem)


def _index_case_ids_by_suffix(case_ids: Iterable[str], component_counts: set[int]) -> dict[str, list[str]]:
    """Map each path suffix that has one of `component_counts` components to the `case_ids` that end with it.

    Each id is indexed both as written and as a file stem. A complete id maps only to its own case.
    """
    ids_by_suffix: dict[str, list[str]] = {}
    ids_by_complete_id: dict[str, list[str]] = {}
    for case_id in case_ids:
        suffixes = set()
        for id_variant in {normalize_unicode(case_id), to_output_file_stem(case_id)}:
            ids_by_complete_id[id_variant] = [case_id]
            components = id_variant.split("/")
            for component_count in component_counts:
                suffixes.add("/".join(components[-component_count:]))
        for suffix in suffixes:
            ids_by_suffix.setdefault(suffix, []).append(case_id)
    return ids_by_suffix | ids_by_complete_id


def _split_repeat_number(stem: str) -> tuple[str, int]:
    """Split `stem` of the form `NAME@N` into the name and the repeat number, which defaults to 1."""
    match = _STEM_WITH_REPEAT_NUMBER.fullmatch(stem)
    if match is None:
        return stem, 1
    return match[1], int(match[2])
