"""The predicate that tests the workspace with a shell command after the agent exits."""

from functools import partial
from typing import Annotated, override

from msgspec import Meta

from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    NonEmptyText,
    OperandError,
    Predicate,
    RegexFlags,
    RegexPattern,
    validate_operand,
    validate_pattern,
)
from skill_evals.errors import CheckError
from skill_evals.model.evidence import EndCommand, EndCommandResult
from skill_evals.model.results import CheckResult, Status
from skill_evals.text import globs, patterns
from skill_evals.text.formatting import format_value, normalize_unicode, strip_ansi_escapes, truncate_text

START_FAILURE_EXIT_CODES = (126, 127)
_OUTPUT_TAIL_LINES = 20


class EndCommandCheck(Predicate, frozen=True, kw_only=True):
    """Passes if the shell command `run` exits with the status `exit` and prints `pattern`, if that is set."""

    type = "command"
    digest_name = "Command"
    run: Annotated[str, Meta(min_length=1, description="A shell command, run in the workspace after the agent exits.")]
    pattern: RegexPattern | None = None
    flags: RegexFlags = ""
    exit: Annotated[int, Meta(ge=0, le=255, description="The expected exit status.")] = 0
    files: Annotated[dict[str, str], Meta(description="Text by path, written just before the command runs.")] = {}  # noqa: RUF012
    restore: Annotated[
        tuple[NonEmptyText, ...], Meta(description="Globs for the paths to reset to their initial state first.")
    ] = ()

    @property
    def end_command(self) -> EndCommand:
        """The command that the episode must run for this check."""
        files = {globs.normalize_workspace_path(path): text for path, text in self.files.items()}
        return EndCommand(self.run, files, self.restore)

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.END_STATE}), end_command=self.end_command)

    @override
    def validate(self) -> None:
        validate_pattern(self.pattern, self.flags)
        if not self.run.strip():
            raise OperandError("schema", ("run",), "must not be empty")
        for path in self.files:
            validate_operand(globs.validate_workspace_glob, path, ("files", path), "bad path")
        for index, glob in enumerate(self.restore):
            validate_operand(globs.validate_workspace_glob, glob, ("restore", index), "bad path")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        command_result = self._require_command_result(context)
        result = self._grade_command_result(command_result)
        if result.status is not Status.PASS:
            return result
        if command_result.integrity_warning:
            outcome = f"may have run modified tests: {command_result.integrity_warning}"
        elif command_result.failed_stage:
            outcome = f"may hide a failure: {command_result.failed_stage}. Append `|| true` to a stage that may fail"
        else:
            return result
        return CheckResult(self.name, Status.MANUAL, f"{self.name}: {self._describe_outcome(command_result, outcome)}")

    def _grade_command_result(self, command_result: EndCommandResult) -> CheckResult:
        """Return the verdict on the exit status and the output. Raise CheckError if the command itself is at fault."""
        describe = partial(self._describe_outcome, command_result)
        exit_code = command_result.exit_code
        if exit_code is None:
            raise CheckError(describe("timed out"))
        if command_result.fault:
            raise CheckError(describe(command_result.fault))
        if self.negate and exit_code in START_FAILURE_EXIT_CODES:
            raise CheckError(describe("could not be started"))
        if exit_code != self.exit:
            expected_note = f", expected {self.exit}" if self.exit else ""
            return self.build_result(False, lambda: describe(f"exited {exit_code}{expected_note}"))
        if self._matches_output(command_result):
            return self.build_result(True, lambda: describe(f"exited {exit_code}"))
        if command_result.is_truncated:
            raise CheckError(describe(f"has truncated output, and the recorded end does not match /{self.pattern}/"))
        return self.build_result(False, lambda: describe(f"did not print /{self.pattern}/"))

    def _require_command_result(self, context: CheckContext) -> EndCommandResult:
        """Return the recorded result of `end_command`. Raise CheckError if `context` has none."""
        end_command = self.end_command
        for command_result in context.evidence.end_command_results:
            if command_result.command == end_command:
                return command_result
        raise CheckError(
            f"no result of {format_value(self.run)} was recorded in this call, and grading does not run commands"
        )

    def _matches_output(self, command_result: EndCommandResult) -> bool:
        """Return whether `pattern` matches the output of `command_result`, other than by anchoring at a truncation."""
        if self.pattern is None:
            return True
        plain_output = normalize_unicode(strip_ansi_escapes(command_result.output))
        span = patterns.search_pattern(self.pattern, plain_output, self.flags)
        if span is None:
            return False
        start_index, _ = span
        is_anchored = any(anchor in self.pattern for anchor in ("^", r"\A", "(?!"))
        return not (command_result.is_truncated and is_anchored and start_index == 0)

    def _describe_outcome(self, command_result: EndCommandResult, outcome: str) -> str:
        """Return the command and its `outcome`, followed by the last lines of its output."""
        output_lines = strip_ansi_escapes(command_result.output).strip().splitlines()
        lines = [f"{format_value(self.run)} {outcome}"]
        lines += [f"  {truncate_text(line, 300)}" for line in output_lines[-_OUTPUT_TAIL_LINES:]]
        return "\n".join(lines)
