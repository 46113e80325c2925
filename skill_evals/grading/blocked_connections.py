"""The effect of blocked connections on verdicts: a failure that the closed network can explain is not the agent's."""

import re

from msgspec.structs import replace

from skill_evals.checks.base import Check, CheckContext, Predicate
from skill_evals.errors import CheckError
from skill_evals.model.evidence import BlockedConnection, Evidence
from skill_evals.model.results import CheckResult, Status
lazy from skill_evals.checks.keywords import KeywordCheck
lazy from skill_evals.checks.predicates.end_commands import EndCommandCheck
lazy from skill_evals.checks.predicates.files import FilesChangedCheck
lazy from skill_evals.checks.predicates.text import OccurrenceCountCheck
lazy from skill_evals.checks.predicates.values import AbsentCheck, EmptyCheck, MaxLengthCheck
lazy from skill_evals.workspace.network.remedy import describe_blocked_connections

_CONNECTION_BLOCKED_CAUSE = "the sandbox blocked a connection"
_SHELL_NEGATION = re.compile(r"(?:^|[\s;&|(])!\s")


def apply_blocked_connections(check: Check, failure: CheckResult, context: CheckContext) -> CheckResult:
    """Convert the `failure` of `check` to an ERROR if a command failed after the sandbox blocked its connection.

    A violated prohibition or upper bound is returned unchanged, because a missing response cannot excuse it.
    """
    connections = _list_failed_connections(check, context)
    if not connections or _is_violation(check, failure, context):
        return failure
    return _convert_to_error(failure, connections)


def apply_blocked_connections_to_pass(check: Check, result: CheckResult, context: CheckContext) -> CheckResult:
    """Convert the passing `result` of `check` to an ERROR if it expects a failure and its connection was blocked."""
    if not isinstance(check, EndCommandCheck):
        return result
    expects_failure = check.negate or check.exit != 0 or _SHELL_NEGATION.search(check.run)
    connections = [connection for connection in _list_own_connections(check, context) if connection.has_command_failed]
    if not expects_failure or not connections:
        return result
    return _convert_to_error(result, connections)


def _convert_to_error(result: CheckResult, connections: list[BlockedConnection]) -> CheckResult:
    message = f"{result.name}: cannot tell, as {describe_blocked_connections(connections)}\n{result.message}"
    return replace(result, status=Status.ERROR, message=message.rstrip(), cause=_CONNECTION_BLOCKED_CAUSE)


def _list_own_connections(check: Check, context: CheckContext) -> list[BlockedConnection]:
    """Return the blocked connections in `context` that the command of `check` attempted."""
    connections: list[BlockedConnection] = []
    for result in context.evidence.end_command_results:
        if result.blocked_connections and isinstance(check, EndCommandCheck) and result.command == check.end_command:
            connections += result.blocked_connections
    return connections


def _list_failed_connections(check: Check, context: CheckContext) -> list[BlockedConnection]:
    """Return the blocked connections of failed commands: those of `check` itself, then those that preceded it."""
    evidence = context.evidence
    connections = _list_own_connections(check, context)
    for connection in evidence.blocked_connections:
        is_in_scope = context.turn is None or connection.turn <= context.turn
        if is_in_scope and _can_be_from_agent(connection, evidence):
            connections.append(connection)
    return [connection for connection in connections if connection.has_command_failed]


def _can_be_from_agent(connection: BlockedConnection, evidence: Evidence) -> bool:
    """Return whether `connection` may come from a command of the agent, as opposed to its CLI.

    Without a tracer it has no command. If the CLI reports its shell calls, one of them must then mention the host.
    """
    if connection.command or not evidence.has_all_tool_calls:
        return True
    shell_calls = [call for call in evidence.tool_calls if call.kind == "shell"]
    return any(connection.host in f"{call.input} {call.output}".lower() for call in shell_calls)


def _is_violation(check: Check, failure: CheckResult, context: CheckContext) -> bool:
    """Return whether the `failure` of `check` is for something forbidden, and not for something that is missing."""
    if check.has_forbidden_action(context):
        return True
    if isinstance(check, KeywordCheck):  # A judge decides only on forbidden keywords.
        return failure.judged or _is_failing(replace(check, required=(), any_of=()), context)
    if isinstance(check, FilesChangedCheck) and not check.negate:
        allowed_globs = (*(check.only or ()), *(check.includes or ()))
        return check.only is not None and _is_failing(replace(check, only=allowed_globs, includes=None), context)
    if not isinstance(check, Predicate) or not _is_prohibition(check, context):
        return False
    # A check that fails both with and without `negate` lacks its subject, such as a file or a field.
    return not _is_failing(replace(check, negate=not check.negate), context)


def _is_prohibition(check: Predicate, context: CheckContext) -> bool:
    """Return whether `check` can fail in `context` only on something that it forbids, or on an upper bound."""
    if isinstance(check, OccurrenceCountCheck) and not check.negate:
        return all(_is_failing(replace(check, count=count), context) for count in range(check.count))
    is_upper_bound = isinstance(check, MaxLengthCheck | EmptyCheck | AbsentCheck)
    return is_upper_bound != check.negate


def _is_failing(check: Check, context: CheckContext) -> bool:
    try:
        return check.grade(context).status is Status.FAIL
    except CheckError:
        return False
