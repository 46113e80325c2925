"""The parts of a command's fingerprint that come from the file system: the files it names and the CLI's version."""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from skill_evals.agents.command_line import get_program_argument, get_program_name, split_flag_prefix
from skill_evals.agents.source_files import iter_directory_files, iter_script_sources
from skill_evals.model import limits
from skill_evals.project.input_files import CAPTURE_FILE_SUFFIX, is_report_content, is_report_file
from skill_evals.project.own_output import is_redirected_output_status

MAX_SOURCE_FILE_COUNT = 20_000
_VERSION_TIMEOUT_SECONDS = 20
# Matches a shell, batch or Python script that reads its arguments or delegates to an imported function.
_READS_ARGUMENTS_PATTERN = re.compile(rb"\$\{?[@*1]|%[*1]|argv|^from \S+ import", re.M)


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of the file `path`, or its size and modification time if it is large or unreadable."""
    file_status = path.stat()
    if file_status.st_size > limits.MB or not os.access(path, os.R_OK):
        return f"{file_status.st_size} bytes at {file_status.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def iter_referenced_file_digests(argv: Sequence[str], working_directory: str | None) -> Iterator[str]:
    """Yield a digest of each file that `argv` names, so that editing a wrapper script invalidates its cached replies.

    A relative path counts only if there is a `working_directory`. A Python package counts with all its modules.
    """
    program = shutil.which(argv[0]) or argv[0]
    for path in _iter_argument_paths([program, *argv[1:]], working_directory):
        is_package = os.path.isfile(os.path.join(path, "__main__.py"))
        file_paths = sorted(Path(path).rglob("*.py")) if is_package else [Path(path)]
        for file_path in file_paths:
            if os.path.isfile(file_path):
                yield compute_file_digest(file_path)


def compute_source_digests(
    argv: Sequence[str], working_directory: str | None, excluded_paths: Collection[str], *, is_known_cli: bool
) -> list[tuple[str, str]] | None:
    """Return the path and digest of each file in `working_directory` and beside the scripts that `argv` names.

    Return None if there are more than `MAX_SOURCE_FILE_COUNT`. `excluded_paths` are real paths that a run writes.
    If `is_known_cli`, the program is identified by its version instead.
    """
    arguments = ["", *argv[1:]] if is_known_cli else argv
    script_paths = dict.fromkeys(_iter_argument_paths(arguments, working_directory))
    sources: list[Iterator[str | Path]] = [iter_script_sources(Path(path), excluded_paths) for path in script_paths]
    if working_directory:
        sources.append(iter_directory_files(working_directory, excluded_paths))
    all_paths = map(str, chain.from_iterable(sources))
    paths = list(islice(all_paths, MAX_SOURCE_FILE_COUNT + 1))
    if len(paths) > MAX_SOURCE_FILE_COUNT:
        return None
    digests = []
    for path in paths:
        with suppress(OSError):  # The file has been removed since it was listed.
            digest = _compute_source_digest(path)
            if digest is not None:
                digests.append((path, digest))
    return digests


def get_version_identifiers(argv: Sequence[str], cli_name: str, working_directory: str) -> list[str]:
    """Return strings that change when the CLI `cli_name` is updated. The command `argv` may be a wrapper around it.

    Starting a CLI can take seconds, so it is run with `--version`, in `working_directory`, only if its files do not
    identify it.
    """
    programs = [shutil.which(get_program_argument(argv))]
    if programs[0] is None or Path(programs[0]).stem.lower() != cli_name:
        programs.append(shutil.which(cli_name))
    return [_get_version_identifier(Path(program), cli_name, working_directory) for program in programs if program]


def query_cli_version(argv: Sequence[str], cli_name: str) -> str:
    """Return the version that the CLI `cli_name` prints, or an empty string. The command `argv` may wrap it."""
    # A wrapper might treat `--version` as an agent call.
    is_wrapper = get_program_name(argv) != cli_name
    program = shutil.which(cli_name if is_wrapper else get_program_argument(argv))
    return _query_version(Path(program), tempfile.gettempdir()) if program else ""


def _compute_source_digest(path: str) -> str | None:
    """Return `compute_file_digest` of `path`, or None if it is not a regular file or is an output of skill-eval.

    Every run calls this for each file in --cli-cwd, so it opens `path` only once.
    """
    file_status = os.stat(path)
    if not stat.S_ISREG(file_status.st_mode) or is_redirected_output_status(file_status):
        return None
    if path.endswith(CAPTURE_FILE_SUFFIX) or os.access(path + CAPTURE_FILE_SUFFIX, os.F_OK):
        return None
    with suppress(PermissionError):
        if file_status.st_size <= limits.MB:
            with open(path, "rb", buffering=0) as file:
                content = file.read()
            return None if is_report_content(content) else hashlib.sha256(content).hexdigest()
        if is_report_file(path):
            return None
    return compute_file_digest(Path(path))


def _iter_argument_paths(argv: Sequence[str], working_directory: str | None) -> Iterator[str]:
    """Yield each argument of `argv` as an absolute path. A relative one counts only with a `working_directory`."""
    for argument in (*argv, *_iter_script_arguments(argv)):
        _, value = split_flag_prefix(argument)
        path = os.path.join(working_directory or "", value)
        if argument and os.path.isabs(path) and not path.startswith(("/dev/", "/proc/")):
            yield path


def _iter_script_arguments(argv: Sequence[str]) -> Iterator[str]:
    """Yield the arguments inside each script in `argv`, as passed to `sh -c`, except the files that it writes to."""
    for argument in argv[1:]:
        if " " in argument:
            script = re.sub(r">\s*\S+", "", argument)
            yield from re.split(r"""[\s'";|&<()]+""", script)


def _get_version_identifier(program: Path, cli_name: str, working_directory: str) -> str:
    real_path = program.resolve()
    if "node_modules" in real_path.parts:
        return compute_file_digest(_find_package_manifest(real_path) or real_path)
    if real_path.stat().st_size > limits.MB:
        # A version manager links the name of each of its tools to one executable of its own.
        is_shim = program.stem == cli_name and cli_name not in str(real_path).lower()
        if is_shim:
            return _query_version(program, working_directory)
        return compute_file_digest(real_path)
    digest = compute_file_digest(real_path)
    # A script that ignores its arguments would treat `--version` as an agent call.
    if os.access(real_path, os.R_OK) and _READS_ARGUMENTS_PATTERN.search(real_path.read_bytes()):
        return digest + _query_version(program, working_directory)
    return digest


def _find_package_manifest(path: Path) -> Path | None:
    for directory in path.parents:
        manifest_path = directory / "package.json"
        if manifest_path.is_file():
            return manifest_path
    return None


def _query_version(program: Path, working_directory: str) -> str:
    """Return the version numbers in the first line of `program --version`. A failure or JSON output has none."""
    try:
        result = subprocess.run(
            [program, "--version"],
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_TIMEOUT_SECONDS,
        )
    except OSError, subprocess.SubprocessError:
        return ""
    first_line = result.stdout.decode(errors="replace").partition("\n")[0]
    if first_line.startswith(("{", "[")):
        return ""
    return " ".join(re.findall(r"\d[\w.+-]*", first_line))
