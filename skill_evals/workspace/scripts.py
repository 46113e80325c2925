"""Shell scripts of a case: its setup commands, and the commands of its `command` checks."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Sequence
from itertools import batched
from pathlib import Path

from msgspec import Struct

from skill_evals.model.evidence import BlockedConnection
from skill_evals.processes.process import ProcessResult
from skill_evals.workspace.files import WorkspaceSetupError, write_files
from skill_evals.workspace.specs import TrialDirectories

_PRELUDE_NAME = "script_prelude.bash"
_MAX_LOG_BYTES = 1_000_000
_NOT_FOUND_EXIT_CODE = 127
_NOT_FOUND_PATTERN = re.compile(r": ([^\s/:]+): (?:command )?not found$", re.MULTILINE)

type ProcessRunner = Callable[[Sequence[str]], tuple[ProcessResult, tuple[BlockedConnection, ...]]]
"""Runs an argv in the trial with stderr merged into stdout, and returns its result and its blocked connections."""


class ScriptResult(Struct, frozen=True):
    """The result of a script, with the failures that its exit status does not show."""

    process: ProcessResult
    blocked_connections: tuple[BlockedConnection, ...]
    has_syntax_error: bool = False
    missing_program: str = ""
    """The name of a program that the shell did not find on PATH."""
    masked_stage: str = ""
    """A description of a pipeline whose last stage succeeded after an earlier stage had failed."""
    failed_stage: str = ""
    """A description of any pipeline in which a stage before the last failed."""

    @property
    def fault(self) -> str:
        """The reason why the script itself is at fault, or an empty string."""
        if self.has_syntax_error:
            return "has a syntax error"
        if self.missing_program:
            return f"needs {self.missing_program}, which is not on PATH"
        return ""


class ScriptRunner:
    """Runs scripts through `run_process`: with `-e` and in bash where there is one, unless `uses_plain_sh`."""

    def __init__(self, run_process: ProcessRunner, directories: TrialDirectories, *, uses_plain_sh: bool) -> None:
        self._run_process = run_process
        self._directories = directories
        self._uses_plain_sh = uses_plain_sh

    def run_script(self, script: str, case_paths: Collection[str]) -> ScriptResult:
        """Run `script`, which may start one of the case's files in `case_paths`."""
        script = self._prepend_interpreter(script, case_paths)
        bash_path = None if self._uses_plain_sh else _find_shell("bash")
        if bash_path:
            return self._run_in_bash(bash_path, script)
        sh_path = _find_shell("sh")
        if not sh_path:
            raise WorkspaceSetupError("`setup` and `command` checks need sh on PATH, such as that of Git for Windows")
        options = "-c" if self._uses_plain_sh else "-ec"
        process, blocked_connections = self._run_process([sh_path, options, script])
        return ScriptResult(process, blocked_connections, missing_program=_find_missing_program(process))

    def _run_in_bash(self, bash_path: str, script: str) -> ScriptResult:
        support_directory = self._directories.support
        write_files(support_directory, {_PRELUDE_NAME: Path(__file__).with_name(_PRELUDE_NAME).read_bytes()})
        prelude_path = os.path.join(support_directory, _PRELUDE_NAME)
        # The braces make bash parse the whole script before it runs the prelude. `exit` triggers the last DEBUG trap.
        wrapped_script = f'{{ source "$1" "$2"; set --; {script}\n\nexit; }}'
        # The log is read through this descriptor, so a link that replaces it cannot redirect the read.
        with tempfile.NamedTemporaryFile(dir=self._directories.scratch, delete_on_close=False) as log_file:
            argv = [bash_path, "-c", wrapped_script, "bash", prelude_path, log_file.name]
            process, blocked_connections = self._run_process(argv)
            fields = log_file.read(_MAX_LOG_BYTES).decode(errors="replace").split("\0")
        values_by_kind = {record[0]: record[-1] for record in batched(fields, 2, strict=False)}
        masked_stage = values_by_kind.get("masked stage", "")
        return ScriptResult(
            process,
            blocked_connections,
            has_syntax_error="started" not in values_by_kind and not process.stop_reason,
            missing_program=values_by_kind.get("missing program") or _find_missing_program(process),
            masked_stage=masked_stage,
            failed_stage=values_by_kind.get("failed stage", masked_stage),
        )

    def _prepend_interpreter(self, script: str, case_paths: Collection[str]) -> str:
        """Return `script` prefixed with `sh` if it starts a non-executable file among `case_paths`.

        A case's files have no mode, so one without a shebang is not executable. If it were, a shell would run it
        with sh.
        """
        arguments = script.split()
        if not arguments:
            return script
        program = arguments[0]
        is_case_file = "/" in program and program.removeprefix("./") in case_paths
        if is_case_file and not os.access(os.path.join(self._directories.workspace, program), os.X_OK):
            return f"sh {script.lstrip()}"
        return script


def _find_shell(name: str) -> str | None:
    """Return the path of the shell `name`. On POSIX it is a system one, which the sandbox always exposes.

    On Windows it is the one beside sh, because the first bash on PATH is usually the launcher of WSL.
    """
    if os.name == "posix":
        return shutil.which(name, path=os.defpath)
    sh_path = shutil.which("sh")
    return sh_path and shutil.which(name, path=os.path.dirname(sh_path))


def _find_missing_program(process: ProcessResult) -> str:
    """Return the name of the program that a shell reported as not found, if `process` exited for that reason."""
    if process.exit_code != _NOT_FOUND_EXIT_CODE:
        return ""
    match = _NOT_FOUND_PATTERN.search(process.stdout)
    return match[1] if match else ""
