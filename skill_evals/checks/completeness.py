"""The rule that no verdict may rest on the absence of something from incomplete evidence.

For each kind of evidence, this module knows the ways in which it can be incomplete. The grader applies
`require_conclusive_result` to every result, so a check does not test completeness itself.
"""

import posixpath
from typing import Protocol, runtime_checkable

from skill_evals.checks.base import Check, CheckContext, CheckRequirements, EvidenceKind
from skill_evals.checks.file_changes import is_text_captured
from skill_evals.checks.predicates.base import ValuePredicate, get_workspace_files, require_complete_listing
from skill_evals.checks.refused_writes import WriteScope, iter_raw_write_paths
from skill_evals.checks.skill_requests import list_requested_skills, require_no_possible_skill_read
from skill_evals.checks.tool_calls import get_shell_command, get_tool_call_kind, has_incomplete_input, matches_tool_name
from skill_evals.errors import CheckError, InconclusiveError
from skill_evals.model.evidence import CommandGap, ToolCall, normalize_tool_name
from skill_evals.model.results import CheckResult, Status
from skill_evals.text import globs
from skill_evals.text.formatting import format_list, format_value
lazy from skill_evals.checks.commands.runs import (
    collect_named_programs,
    list_program_runs,
    parse_shell_text,
)
lazy from skill_evals.checks.commands.shell_texts import list_shell_texts
lazy from skill_evals.text.programs import get_program_name, resolve_program

_ACTION_KINDS = (EvidenceKind.COMMANDS, EvidenceKind.HTTP_REQUESTS, EvidenceKind.FILE_READS)


@runtime_checkable
class _ToolScopedCheck(Protocol):
    """A check that needs every call of some tools."""

    def list_target_tools(self) -> list[str]: ...


@runtime_checkable
class _WriteScopedCheck(Protocol):
    """A check that needs every attempt to write some paths."""

    def get_write_scope(self, context: CheckContext) -> WriteScope: ...


def require_conclusive_result(check: Check, result: CheckResult, context: CheckContext) -> None:
    """Raise CheckError if something that is missing from `context` could change the `result` of `check`.

    A gap in the record of actions raises InconclusiveError, so that a person can decide.
    """
    if result.status is Status.PASS and isinstance(check, ValuePredicate) and check.file:
        _require_all_subject_files(check, check.file, context)
    if result.status is Status.ERROR or not check.depends_on_absence(result, context):
        return
    requirements = check.get_requirements()
    for kind in _ACTION_KINDS:
        if kind in requirements.evidence:
            _require_all_actions(kind, requirements, context)
    if isinstance(check, _ToolScopedCheck):
        _require_all_tool_calls(check.list_target_tools(), context)
    else:
        _require_no_lost_event(context)
    if isinstance(check, _WriteScopedCheck):
        _require_no_refused_write(check.get_write_scope(context))


def require_complete_evidence(kind: EvidenceKind, requirements: CheckRequirements, context: CheckContext) -> None:
    """Raise CheckError if the evidence of `kind` in `context` has a gap, unless `requirements` accepts that.

    A refused attempt is a gap, because it would have changed the evidence.
    """
    if kind in requirements.accepts_incomplete:
        return
    if kind in _ACTION_KINDS:
        _require_all_actions(kind, requirements, context)
    match kind:
        case EvidenceKind.TEXT:
            _require_all_messages(context)
        case EvidenceKind.TOOLS:
            _require_complete_tool_inputs(context)
        case EvidenceKind.SKILLS:
            _require_no_refused_skill(context)
        case EvidenceKind.FILES:
            _require_complete_files(context)
        case EvidenceKind.COMMANDS:
            _require_no_refused_command(requirements.watched_programs, context)
        case _:
            pass  # An end command's result or a usage figure is complete or not on its own, and is tested when read.


def _require_all_actions(kind: EvidenceKind, requirements: CheckRequirements, context: CheckContext) -> None:
    """Raise CheckError if the agent may have taken an action of `kind` that `context` does not show."""
    match kind:
        case EvidenceKind.COMMANDS:
            _require_all_commands(requirements, context)
        case EvidenceKind.HTTP_REQUESTS:
            _require_all_http_requests(context)
        case EvidenceKind.FILE_READS:
            _require_all_file_reads(context)


def _require_no_lost_event(context: CheckContext) -> None:
    """Raise InconclusiveError if `context` may lack a refused call or a read, which only the CLI's output records."""
    for turn in context.evidence.turns_with_missing_messages:
        if context.turn is None or turn <= context.turn:
            raise InconclusiveError(
                f"a tool call of turn {turn} may be missing: the agent's output has a malformed JSON event"
            )


def _require_all_tool_calls(names: list[str], context: CheckContext) -> None:
    """Raise CheckError if `context` may lack a call of a tool in `names`. A fake records all of its calls."""
    evidence = context.evidence
    if evidence.has_all_tool_calls:
        return
    for name in [*name.split("|") for name in names]:
        is_mcp_name = "/" in normalize_tool_name(name)
        if not (is_mcp_name and any(matches_tool_name(name, tool, "mcp") for tool in evidence.faked_tools)):
            raise CheckError(
                "this agent's output does not show its tool calls, or not all of them."
                " If the command is a wrapper, name its CLI with --agent"
            )


def _require_all_subject_files(check: ValuePredicate, file_pattern: str, context: CheckContext) -> None:
    """Raise CheckError if an unlisted file or a refused write that matches `file_pattern` could fail `check`."""
    pattern = globs.normalize_workspace_path(file_pattern)
    resolved_globs = get_workspace_files(context).resolve_glob(pattern)
    if globs.is_glob(pattern) and not check.is_one_file_sufficient:
        for glob in resolved_globs:
            require_complete_listing(glob, context)
    if check.negate:
        _require_no_lost_event(context)
        refused_calls = context.filter_through_turn(context.evidence.refused_tool_calls)
        _require_no_refused_write(WriteScope(refused_calls, resolved_globs))


def _require_no_refused_write(scope: WriteScope) -> None:
    """Raise CheckError if a refused call may have been an attempt to write a path in `scope`."""
    for call in scope.refused_calls:
        paths = list(iter_raw_write_paths([call]))
        if get_tool_call_kind(call) == "write" and (has_incomplete_input(call) or not paths):
            raise CheckError(f"cannot tell which file the refused call {call.name} would have written")
        if any(map(scope.is_path_forbidden, paths)) or scope.can_command_write(call):
            call_input = format_value(get_shell_command(call) or call.input)
            raise InconclusiveError(f"the refused call {call.name} {call_input} may have changed a checked file")


def _require_all_commands(requirements: CheckRequirements, context: CheckContext) -> None:
    evidence = context.evidence
    programs = requirements.target_programs or requirements.watched_programs
    for gap in evidence.command_gaps:
        affected_programs = [program for program in programs if _can_hide_program(gap, program, context)]
        if affected_programs:
            raise InconclusiveError(f"a run of {affected_programs[0]} may be unrecorded: {gap.reason}")
    if evidence.is_traced:
        _require_no_unstubbed_attempt(requirements.watched_programs, context)
    else:
        _require_watched_programs(requirements.watched_programs, context)
        _require_no_unwatched_spelling(programs, context)


def _require_no_unstubbed_attempt(programs: tuple[str, ...], context: CheckContext) -> None:
    """Raise InconclusiveError if a shell's text runs one of `programs` that had no stub and has no recorded run.

    A shell starts no process for a program that is not installed. The trial may predate the check that names it.
    """
    evidence = context.evidence
    for program in programs:
        if program in evidence.watched_programs or _is_script_or_builtin(program, context):
            continue
        if any(posixpath.basename(run.argv[0]) == program for run in evidence.commands if run.argv):
            continue
        for text in list_shell_texts(evidence, context.turn):
            parsed_runs = parse_shell_text(text, {get_program_name(program)})
            if any(parsed_run.run.argv[0] == program for parsed_run in parsed_runs):
                raise InconclusiveError(
                    f"a shell command names {program}, which had no stub and may not have been installed."
                    " Run the case again without --cache"
                )


def _require_watched_programs(programs: tuple[str, ...], context: CheckContext) -> None:
    evidence = context.evidence
    for program in programs:
        if program not in evidence.watched_programs:
            related_notes = [note for note in evidence.notes if program in note]
            raise CheckError(". ".join([f"not every run of {program} was recorded in this call", *related_notes]))


def _require_no_unwatched_spelling(programs: tuple[str, ...], context: CheckContext) -> None:
    """Raise InconclusiveError if a shell call ran one of `programs` in a way that only the tracer records.

    Examples are `pip3` where `pip` is watched, and a shell builtin.
    """
    evidence = context.evidence
    program_names = set(map(get_program_name, programs))
    for call in context.filter_in_turn(evidence.tool_calls):
        command = get_shell_command(call)
        if command is None or call.outcome == "refused":
            continue
        for parsed_run in parse_shell_text(command, program_names):
            invocations = parsed_run.invocations
            launcher = invocations[0]
            is_builtin = launcher.command.definition.is_shell_builtin
            is_recorded = launcher.name in evidence.watched_programs and not is_builtin
            named_programs = {*invocation.program_names for invocation in invocations if not invocation.is_wrapped}
            if not is_recorded and named_programs & program_names:
                raise InconclusiveError(f"the agent ran {launcher.name}, which is not recorded without the tracer")


def _can_hide_program(gap: CommandGap, program: str, context: CheckContext) -> bool:
    """Return whether `gap` can hide a run of `program` in the turn of `context`."""
    if gap.scope == "named programs":
        # The shell may still be running in any later turn.
        is_in_turn = context.turn is None or gap.turn <= context.turn
        return is_in_turn and get_program_name(program) in collect_named_programs(gap.command_text)
    if context.turn not in (None, gap.turn):
        return False
    return gap.scope == "all" or _is_script_or_builtin(program, context)


def _is_script_or_builtin(program: str, context: CheckContext) -> bool:
    """Return whether a shell could run `program` without starting a process for it."""
    definition = resolve_program(program)
    if definition.is_listed:
        return definition.is_shell_builtin
    evidence = context.evidence
    paths = list(context.input_files)
    paths += [change.path for change in evidence.changes or ()]
    paths += [file_read.path for file_read in evidence.file_reads or ()]
    return "." in program or program in map(posixpath.basename, paths)


def _require_all_http_requests(context: CheckContext) -> None:
    evidence = context.evidence
    if not evidence.faked_hosts:
        raise CheckError("no HTTP requests were recorded in this call")
    for call in context.filter_in_turn(evidence.refused_tool_calls):
        if get_tool_call_kind(call) in ("shell", "web") and _can_name_host(call, evidence.faked_hosts):
            raise InconclusiveError(f"a refused call of {call.name} may have been an attempt to send a request")
    for gap in context.filter_through_turn(evidence.command_gaps):
        if any(host in gap.command_text for host in evidence.faked_hosts):
            raise InconclusiveError(f"a request may be unrecorded: {gap.reason}")
    for run in context.filter_through_turn(evidence.commands):
        is_unfinished = run.kind == "process" and run.exit_code is None
        if is_unfinished and any(host in " ".join(run.argv).lower() for host in evidence.faked_hosts):
            raise InconclusiveError(f"a request may be unrecorded: {run.argv[0]} was still running at the end")


def _can_name_host(call: ToolCall, hosts: tuple[str, ...]) -> bool:
    call_text = f"{call.command} {call.input}".lower()
    return has_incomplete_input(call) or any(host.lower() in call_text for host in hosts)


def _require_all_file_reads(context: CheckContext) -> None:
    evidence = context.evidence
    if evidence.file_reads is None and not evidence.has_all_tool_calls:
        raise CheckError("the files that the agent read were not recorded in this call")
    for call in context.filter_in_turn(evidence.tool_calls):
        if get_tool_call_kind(call) != "shell":
            continue
        if call.outcome == "refused":
            raise InconclusiveError(f"a refused call of {call.name} may have been an attempt to read a file")
        if evidence.file_reads is None:
            raise InconclusiveError("the files that shell commands read are not recorded without the tracer")
    if evidence.file_reads is None:
        return
    for gap in context.filter_in_turn(evidence.command_gaps):
        if gap.scope == "all":
            raise InconclusiveError(f"a read of a file may be unrecorded: {gap.reason}")


def _require_all_messages(context: CheckContext) -> None:
    turn = context.turn or context.evidence.turn_count
    if turn in context.evidence.turns_with_missing_messages:
        raise CheckError(f"a message of turn {turn} may be missing: the agent's output has a malformed JSON event")


def _require_complete_tool_inputs(context: CheckContext) -> None:
    for call in context.filter_in_turn(context.evidence.tool_calls):
        if has_incomplete_input(call):
            raise CheckError(f"the input of a call of {call.name} was not fully recorded")


def _require_no_refused_skill(context: CheckContext) -> None:
    refused_calls = context.filter_in_turn(context.evidence.refused_tool_calls)
    requested_skills = list_requested_skills(refused_calls)
    if requested_skills:
        raise CheckError(f"the agent requested {format_list(requested_skills)}, and was refused")
    require_no_possible_skill_read(refused_calls, ())


def _require_complete_files(context: CheckContext) -> None:
    evidence = context.evidence
    unlisted_directories = evidence.unlisted_directories + evidence.unlisted_setup_directories
    if unlisted_directories:
        raise CheckError(f"{format_list(unlisted_directories)} has too many files to list")
    for call in context.filter_through_turn(evidence.refused_tool_calls):
        if get_tool_call_kind(call) == "write":
            raise CheckError(f"the agent tried to write a file with {call.name}, and was refused")
        if WriteScope((), allowed_globs=()).can_command_write(call):
            raise CheckError(f"the refused call {call.name} may have changed a file")
    for change in context.filter_through_turn(evidence.changes or ()):
        if not (change.is_incidental or is_text_captured(change)):
            raise CheckError(f"{change.path} was not captured: it is a link, not UTF-8 text, or too large")


def _require_no_refused_command(programs: tuple[str, ...], context: CheckContext) -> None:
    for call in context.filter_in_turn(context.evidence.refused_tool_calls):
        command = get_shell_command(call)
        if command is None:
            continue
        if has_incomplete_input(call):
            raise CheckError(f"cannot tell which command the refused call {call.name} would have run")
        parsed_runs = parse_shell_text(command, set(map(get_program_name, programs)))
        refused_runs = list_program_runs(parsed_runs, programs)
        if refused_runs:
            raise CheckError(f"the agent tried to run {refused_runs[0].argv[0]}, and was refused")
