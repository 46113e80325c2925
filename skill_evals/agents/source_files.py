"""The files that a command may read without naming them: its working directory and the code beside its scripts."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from skill_evals.model.limits import MB
from skill_evals.project.files import SKIPPED_DIRECTORY_NAMES

_CODE_SUFFIX_PATTERN = re.compile(r"\.(?:py|[cm]?[jt]sx?|(?:ba|z)?sh|rb|p[lm]|php|lua|r|jl|go|java|awk|jq|ps1|bat|cmd)")
_SKIPPED_NAMES = SKIPPED_DIRECTORY_NAMES | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
_LOG_NAME_PATTERN = re.compile(r"(?:.*\.)?log")
_WORD_PATTERN = re.compile(r"[\w-]+")
_COMPUTED_NAME_PATTERN = re.compile(r"[*}](\.\w+)")
"""Matches the suffix after a wildcard or an interpolation, as in `*.txt` and `{name}.txt`."""
_WRITTEN_PATH_PATTERN = re.compile(
    r"""(?<![=-])>\ *["']?[\w$/.{}-]+
    | \bopen\(["'][^"'\n]+["'],\ *["'][aw]b?["']
    | \b(?:append|write)File(?:Sync)?\(["'][^"'\n]+""",
    re.VERBOSE,
)
"""Matches a literal path where shell, Python or JavaScript code opens it only for writing."""


def iter_script_sources(script: Path, excluded_paths: Collection[str]) -> Iterator[Path]:
    """Yield the files that `script` may load from its directory, or nothing if it is not a script.

    These are the code files in the directory and in the subdirectories that this code names, and the data files that
    it names other than to write them. Directories in `excluded_paths`, which are real paths, are omitted.
    """
    script = Path(os.path.realpath(script))
    if not _is_code_file(script):
        return
    try:
        entries = sorted(script.parent.iterdir())
    except OSError:
        return
    pending_files = [entry for entry in entries if not os.path.isdir(entry)]
    unnamed_directories = [entry for entry in entries if os.path.isdir(entry) and entry.name not in _SKIPPED_NAMES]
    references = _CodeReferences()
    data_files = []
    while pending_files:
        for path in pending_files:
            if not _is_code_file(path):
                data_files.append(path)
                continue
            references.add_code_file(path)
            if path != script:
                yield path
        named_directories = [directory for directory in unnamed_directories if references.has_name(directory.name)]
        unnamed_directories = [directory for directory in unnamed_directories if directory not in named_directories]
        pending_files = [*map(Path, iter_directory_files(directory, excluded_paths)) for directory in named_directories]
    for path in data_files:
        if references.has_data_file(path.relative_to(script.parent)):
            yield path


class _CodeReferences:
    """The names by which some code may refer to files that it reads."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._computed_name_suffixes: set[str] = set()

    def add_code_file(self, path: Path) -> None:
        """Add the names in the code file `path`."""
        code = _read_head(path, MB).decode(errors="replace")
        reading_code = _WRITTEN_PATH_PATTERN.sub(" ", code)
        self._words.update(_WORD_PATTERN.findall(reading_code))
        self._computed_name_suffixes.update(_COMPUTED_NAME_PATTERN.findall(reading_code))

    def has_name(self, name: str) -> bool:
        """Return whether every word of `name` occurs in the code, which may assemble a path from parts."""
        return self._words.issuperset(_WORD_PATTERN.findall(name))

    def has_data_file(self, relative_path: Path) -> bool:
        """Return whether the code names `relative_path`, or its directory and its suffix. A log does not count."""
        if _LOG_NAME_PATTERN.fullmatch(relative_path.name) or not self.has_name(str(relative_path.parent)):
            return False
        return relative_path.suffix in self._computed_name_suffixes or self.has_name(relative_path.name)


def iter_directory_files(directory: str | Path, excluded_paths: Collection[str]) -> Iterator[str]:
    """Yield the paths of the non-directories below `directory` in a stable order, following links.

    Dependencies, caches and `excluded_paths`, which are real paths, are omitted.
    """
    visited_paths = set(excluded_paths)
    for parent, directory_names, filenames in os.walk(directory, followlinks=True):
        real_parent = os.path.realpath(parent)
        if real_parent in visited_paths or "pyvenv.cfg" in filenames:
            directory_names.clear()
            continue
        visited_paths.add(real_parent)
        directory_names[:] = sorted(set(directory_names) - _SKIPPED_NAMES)
        for filename in sorted(filenames):
            yield os.path.join(parent, filename)


def _is_code_file(path: Path) -> bool:
    """Return whether `path` is a regular file with the suffix of a programming language, or a `#!` line and none."""
    if path.suffix:
        return bool(_CODE_SUFFIX_PATTERN.fullmatch(path.suffix.lower())) and os.path.isfile(path)
    return os.path.isfile(path) and _read_head(path, 2) == b"#!"


def _read_head(path: Path, size: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""
