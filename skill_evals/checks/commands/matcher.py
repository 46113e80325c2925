"""The comparison of an expected command with recorded commands."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from typing import override

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.checks.commands.arguments import Match, match_arguments
from skill_evals.checks.commands.input_files import has_unrecorded_input_file
from skill_evals.checks.commands.invocations import ProgramInvocation, list_inner_argv, list_invocations
from skill_evals.checks.commands.runs import ParsedRun
from skill_evals.checks.commands.shell_texts import list_shell_texts
from skill_evals.model.evidence import CommandRun, Evidence
from skill_evals.text import patterns
from skill_evals.text.formatting import format_value, normalize_unicode
from skill_evals.text.programs import get_program_name, resolve_program
from skill_evals.text.shell import has_redirected_stdin

_UNRECORDED_BUILTINS = ("alias", "cd", "eval", "exec", "exit", "export", "popd", "pushd", "set", "unset")
_SHELL_OPERATORS = ("&&", "||", "|", ";", ">", ">>", "<")


class ExpectedCommand(Struct, frozen=True):
    """One step of a `ran` check."""

    program: str
    """The base name of the first word."""
    arguments: tuple[str, ...]
    invocations: tuple[ProgramInvocation, ...]
    """What a matching command must run. An interpreter without options is left out, as its script identifies it."""
    pattern: str | None = None
    flags: str = ""

    @override
    def __str__(self) -> str:
        command = format_value(shlex.join([self.program, *self.arguments]))
        return f"{command} with /{self.pattern}/" if self.pattern else command

    @property
    def target(self) -> ProgramInvocation:
        """The innermost invocation, such as that of the script in `python migrate.py`."""
        return self.invocations[-1]

    @property
    def watched_program(self) -> str:
        """The program that needs a stub if it is not installed, or a fake if there is no tracer."""
        is_builtin = resolve_program(self.program).is_shell_builtin
        return self.target.name if is_builtin else self.program


def parse_expected_command(command: str, pattern: str | None = None, flags: str = "") -> ExpectedCommand:
    """Parse the operand `command`. Raise ValueError unless it is one program with its arguments."""
    argv = shlex.split(normalize_unicode(command)) or [""]
    program = posixpath.basename(argv[0])
    if not program:
        raise ValueError(f"{format_value(command)} names no program")
    if program in _UNRECORDED_BUILTINS:
        raise ValueError(f"{program} is a shell builtin, whose runs cannot be recorded")
    for argument in argv[1:]:
        if argument in _SHELL_OPERATORS:
            raise ValueError(f"must be one program with its arguments, but {argument} is a shell operator")
    *launchers, target = [invocation for invocation in list_invocations(argv) if invocation.is_certain]
    if target.command.definition.runs and target.command.definition.is_shell_builtin:
        raise ValueError(f"{program} is a shell builtin, whose runs cannot be recorded. Add what it must run")
    required_launchers = [_remove_inner_argv(launcher) for launcher in launchers if _is_required_launcher(launcher)]
    return ExpectedCommand(program, tuple(argv[1:]), (*required_launchers, target), pattern, flags)


def is_implied_by(general: ExpectedCommand, specific: ExpectedCommand) -> bool:
    """Return whether the command line of `specific` is certainly a run of `general`."""
    argv = (specific.program, *specific.arguments)
    parsed_run = ParsedRun(CommandRun(argv), list_invocations(argv))
    return CommandMatcher(general, Evidence()).match_attempt(parsed_run) is Match.YES


class CommandMatcher:
    """Compares `expected` with the commands in `evidence`, for a check that `has_upper_bound`, such as a ban."""

    def __init__(self, expected: ExpectedCommand, evidence: Evidence, *, has_upper_bound: bool = False) -> None:
        self._has_upper_bound = has_upper_bound
        self._expected = expected
        self._evidence = evidence
        self._unrecorded_stdin_cache: dict[tuple[str, int], bool] = {}
        self._workspace_path = evidence.workspace_path
        self.target_names = expected.target.program_names
        read_filenames = {posixpath.basename(file_read.path) for file_read in evidence.file_reads or ()}
        self._is_target_read = not read_filenames.isdisjoint(self.target_names)

    def match_runs(self, parsed_runs: Sequence[ParsedRun]) -> list[Match]:
        """Return whether each of `parsed_runs` is the expected command. Nested matches count once.

        The outermost match counts, unless it is uncertain or a wrapper's, and one under it is more conclusive.
        """
        matches: list[Match] = []
        provisional_indexes = set()
        matching_ancestors: list[int | None] = []
        for index, parsed_run in enumerate(parsed_runs):
            ancestor = None if parsed_run.parent_index is None else matching_ancestors[parsed_run.parent_index]
            direct_match = self._match_run(parsed_run, includes_wrapped=False)
            match = direct_match or self._match_wrapper(parsed_run)
            if match and ancestor is not None:
                if ancestor in provisional_indexes:
                    matches[ancestor] = Match.NO
                else:
                    match = Match.NO
            if match and direct_match is not Match.YES:
                provisional_indexes.add(index)
            matches.append(match)
            matching_ancestors.append(index if match else ancestor)
        return matches

    def match_attempt(self, parsed_run: ParsedRun) -> Match:
        """Return whether `parsed_run`, a command from `parse_shell_text`, is the expected one."""
        return self._match_run(parsed_run, includes_wrapped=False)

    def _match_wrapper(self, parsed_run: ParsedRun) -> Match:
        """Return the match of the command that `parsed_run` wraps, for the case that it has no record of its own."""
        if not any(invocation.is_wrapped for invocation in parsed_run.invocations):
            return Match.NO
        match = self._match_run(parsed_run, includes_wrapped=True)
        # A wrapper that fails has attempted the command. One that succeeds may have skipped it, as `xargs -r` does.
        return match if parsed_run.run.exit_code else min(match, Match.MAYBE)

    def _match_run(self, parsed_run: ParsedRun, *, includes_wrapped: bool) -> Match:
        match = Match.YES
        for expected in reversed(self._expected.invocations):
            allows_wrapped = includes_wrapped or expected.is_wrapped
            match = min(match, self._match_invocation(expected, parsed_run, allows_wrapped))
            if not match:
                return Match.NO
        if self._has_pattern(parsed_run):
            return match
        is_uncertain = _has_unrecorded_arguments(parsed_run) or self._has_unrecorded_stdin(parsed_run)
        return Match.MAYBE if is_uncertain or self._has_input_file(parsed_run) else Match.NO

    def _has_input_file(self, parsed_run: ParsedRun) -> bool:
        """Return whether the arguments of `parsed_run` name a file that may contain the expected pattern."""
        return any(
            has_unrecorded_input_file(invocation.command, parsed_run.run.stdin)
            for invocation in parsed_run.invocations
            if not self.target_names.isdisjoint(invocation.program_names)
        )

    def _has_unrecorded_stdin(self, parsed_run: ParsedRun) -> bool:
        """Return whether `parsed_run` may have read the expected pattern from an input that no fake recorded."""
        run = parsed_run.run
        if run.stdin or run.handled_by in ("rule", "no rule", "stub"):
            return False
        key = (parsed_run.invocations[0].name, run.turn)
        if key not in self._unrecorded_stdin_cache:
            self._unrecorded_stdin_cache[key] = self._can_redirect_pattern(*key)
        return self._unrecorded_stdin_cache[key]

    def _can_redirect_pattern(self, program: str, turn: int) -> bool:
        """Return whether a shell's text in `turn` gives `program` an input that may contain the expected pattern.

        A listed program takes its operation from its arguments, so for it the text must contain the pattern too.
        """
        expected = self._expected
        for text in list_shell_texts(self._evidence, turn):
            if not has_redirected_stdin(text, program):
                continue
            if not resolve_program(program).is_listed:
                return True
            if patterns.search_pattern(expected.pattern or "", normalize_unicode(text), expected.flags):
                return True
        return False

    def _match_invocation(self, expected: ProgramInvocation, parsed_run: ParsedRun, allows_wrapped: bool) -> Match:
        """Return the best match of `expected` among the invocations of `parsed_run`."""
        expected_names = expected.program_names
        best_match = Match.NO
        for actual in parsed_run.invocations:
            if actual.is_wrapped and not allows_wrapped:
                continue
            if expected_names.isdisjoint(actual.program_names):
                match = Match.MAYBE if self._can_load_target(actual) else Match.NO
            else:
                match = match_arguments(expected.command, actual.command, self._workspace_path)
                match = match.resolve_related(has_upper_bound=self._has_upper_bound)
                if _has_unrecorded_arguments(parsed_run):
                    match = max(match, Match.MAYBE)
            best_match = max(best_match, match if actual.is_certain else min(match, Match.MAYBE))
        return best_match

    def _can_load_target(self, actual: ProgramInvocation) -> bool:
        """Return whether `actual` is an interpreter that may load the expected script without naming its path."""
        command = actual.command
        suffix = command.definition.script_suffix
        if not suffix or command.dry_run_options:
            return False
        stems = [name.removesuffix(suffix) for name in self.target_names if name.endswith(suffix)]
        if not stems:
            return False
        inner_argv = list_inner_argv(command)
        if inner_argv:
            return command.definition.resolves_script_path and self._can_be_entry_point(inner_argv[0], stems)
        if not command.has_option(*command.definition.inline_options):
            return self._is_target_read
        return re.search(rf"\b{re.escape(stems[0])}\b", " ".join(command.arguments)) is not None

    def _can_be_entry_point(self, path: str, stems: list[str]) -> bool:
        """Return whether `path` may be a directory whose entry point is the expected script, named by `stems`."""
        if posixpath.basename(path) in ("", ".", ".."):
            return self._is_target_read or "index" in stems
        return self._is_target_read and not posixpath.isabs(path) and not posixpath.splitext(path)[1]

    def _has_pattern(self, parsed_run: ParsedRun) -> bool:
        """Return whether the arguments or the standard input of `parsed_run` contain the expected pattern, if any."""
        expected = self._expected
        if expected.pattern is None:
            return True
        program_names = {get_program_name(expected.program), *self.target_names}
        texts = [normalize_unicode(parsed_run.run.stdin)] if parsed_run.run.stdin else []
        for invocation in parsed_run.invocations:
            if not program_names.isdisjoint(invocation.program_names):
                texts.append(" ".join(invocation.command.arguments))
        return any(patterns.search_pattern(expected.pattern, text, expected.flags) for text in texts)


def _has_unrecorded_arguments(parsed_run: ParsedRun) -> bool:
    """Return whether `parsed_run` is a sourced script, whose arguments never leave the shell."""
    return parsed_run.run.kind == "script" and len(parsed_run.run.argv) == 1


def _is_required_launcher(launcher: ProgramInvocation) -> bool:
    """Return whether a command must use `launcher`, an interpreter or a wrapper, to match the expected one."""
    command = launcher.command
    if command.definition.is_shell_builtin:
        return False
    has_options = any(option.name != command.definition.module_option for option in command.options)
    return command.definition.runs == "command" or command.definition.is_instrumenting or has_options


def _remove_inner_argv(launcher: ProgramInvocation) -> ProgramInvocation:
    """Return `launcher` without the operands that are the argv of the next invocation."""
    command = launcher.command
    own_operands = command.operands[: -len(list_inner_argv(command))]
    return replace(launcher, command=replace(command, operands=own_operands))
