"""The evidence of an episode as an ordered list of events, which `-v`, the HTML report and `review` display."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.checks.command_tree import (
    CommandGroup,
    DescendantRun,
    format_command_line,
    group_commands,
    list_recording_gaps,
)
from skill_evals.checks.file_changes import (
    compute_net_changes,
    format_unified_diff,
    is_text_captured,
    list_visible_changes,
)
from skill_evals.model import limits
from skill_evals.model.evidence import (
    SETUP_TURN,
    BlockedConnection,
    CommandRun,
    ConversationMessage,
    ConversationStep,
    EndCommandResult,
    Evidence,
    FileChange,
    HttpRequest,
)
from skill_evals.reports.content.messages import get_tool_call_subject
from skill_evals.text.formatting import format_count, format_list, strip_ansi_escapes, truncate_text
lazy from skill_evals.text.http_requests import format_connection_address, format_request_line

TimelineEventKind = Literal["heading", "note", "user", "agent", "tool", "command", "network", "skill", "file", "test"]

_MAX_CHILD_PROCESS_LINES = 1000
_MAX_CHILD_PROCESS_LINE_LENGTH = 2000
_MAX_INDENT_DEPTH = 10
_MIN_ERROR_STATUS = 400
_MAX_SUMMARIZED_PROGRAMS = 8
_COMMAND_KIND_LABELS = frozendict(script="ran script", signal="sent signal")


class TimelineEvent(Struct, frozen=True, omit_defaults=True):
    """One entry of a timeline.

    `label` names the actor or the action, and `subject` its operand. `text` is the message or the output, or a unified
    diff if `kind` is "file".
    """

    kind: TimelineEventKind
    label: str
    subject: str = ""
    outcome: str = ""
    is_error: bool = False
    text: str = ""
    input_text: str = ""
    """The standard input of a fake program."""
    child_summary: str = ""
    """The number and the programs of a command's child processes."""
    child_text: str = ""
    """The tree of those processes, one to a line. It is collapsed, except in a terminal review."""


def build_timeline(evidence: Evidence) -> list[TimelineEvent]:
    """Return the events in `evidence`: everything that followed the prompt."""
    events = [TimelineEvent("note", "note", note) for note in evidence.notes]
    events += [TimelineEvent("note", "not recorded", gap) for gap in list_recording_gaps(evidence)]
    has_actions = evidence.steps or evidence.commands or evidence.http_requests or evidence.blocked_connections
    if not (has_actions or evidence.skills or evidence.changes or evidence.end_command_results):
        # Fast path: most episodes consist of only a reply, and a report can contain ten thousand of them.
        if evidence.text:
            events.append(TimelineEvent("agent", "agent", text=_format_event_text(evidence.text)))
        return events
    visible_changes = list_visible_changes(evidence) if evidence.changes else []
    setup_connections = [connection for connection in evidence.blocked_connections if connection.turn == SETUP_TURN]
    events += _iter_blocked_connection_events(setup_connections)
    command_groups = group_commands(evidence)
    turn_count = evidence.turn_count
    for turn in range(1, turn_count + 1):
        if turn_count > 1:
            events.append(TimelineEvent("heading", f"Turn {turn}"))
        events += _iter_turn_events(evidence, command_groups, turn)
        events += [_build_file_event(change) for change in visible_changes if change.turn == turn]
    if evidence.changes:
        events += _iter_incidental_change_events(evidence.changes)
    if evidence.end_command_results:
        events.append(TimelineEvent("heading", "After the last turn"))
    for result in evidence.end_command_results:
        events.append(_build_end_command_event(result))
        events += _iter_blocked_connection_events(result.blocked_connections)
    return events


def build_reviewer_timeline(evidence: Evidence) -> list[TimelineEvent]:
    """Return the timeline of `evidence`, plus the setup's changes to the input files and what was not recorded."""
    events = []
    for change in evidence.changes or ():
        if change.turn == SETUP_TURN and not change.is_incidental:
            file_event = _build_file_event(change)
            events.append(replace(file_event, label=f"setup {change.kind}"))
    events += build_timeline(evidence)
    missing_evidence = _list_missing_evidence(evidence)
    if missing_evidence:
        events.append(TimelineEvent("note", "not recorded", ", ".join(missing_evidence)))
    return events


def truncate_for_review(text: str) -> str:
    """Remove the middle of `text` if it exceeds `MAX_TRANSCRIPT_CHARACTERS`.

    The result is never shorter than what a judge receives. The end is retained because the answer comes last.
    """
    excess_length = len(text) - limits.MAX_TRANSCRIPT_CHARACTERS
    if excess_length <= 0:
        return text
    half_length = limits.MAX_TRANSCRIPT_CHARACTERS // 2
    marker = f"[{format_count(excess_length, 'character')} truncated; --json has the full text]"
    return f"{text[:half_length]}\n{marker}\n{text[-half_length:]}"


def _format_event_text(text: str) -> str:
    return truncate_for_review(strip_ansi_escapes(text))


def _iter_turn_events(evidence: Evidence, command_groups: Sequence[CommandGroup], turn: int) -> Iterator[TimelineEvent]:
    """Yield the messages, tool calls, skill uses, commands and network requests of `turn`.

    The last three record only their turn. All of them precede the turn's answer, so that is yielded last.
    """
    steps: list[ConversationStep] = [step for step in evidence.steps if step.turn == turn]
    if turn == evidence.turn_count and evidence.text:
        steps.append(ConversationMessage(evidence.text, turn=turn))
    answer = None
    if steps and isinstance(steps[-1], ConversationMessage) and steps[-1].role == "agent":
        answer = steps.pop()
    yield from map(_build_step_event, steps)
    for skill_use in evidence.skills or ():
        if skill_use.turn == turn:
            yield TimelineEvent("skill", "used skill", skill_use.name)
    for group in command_groups:
        if group.run.turn == turn:
            yield _build_command_event(group)
    for request in evidence.http_requests:
        if request.turn == turn:
            yield _build_request_event(request)
    connections = [connection for connection in evidence.blocked_connections if connection.turn == turn]
    yield from _iter_blocked_connection_events(connections)
    if answer is not None:
        yield _build_step_event(answer)


def _iter_incidental_change_events(changes: Sequence[FileChange]) -> Iterator[TimelineEvent]:
    """Yield one note that names the top-level paths of the incidental `changes`, if there are any."""
    top_level_paths = set()
    for change in compute_net_changes(changes):
        if change.is_incidental:
            top_level_paths.add(change.path.partition("/")[0])
    if top_level_paths:
        subject = format_list(sorted(top_level_paths), 20)
        yield TimelineEvent("note", "also changed", subject, outcome="files generated by tools, not listed")


def _build_step_event(step: ConversationStep) -> TimelineEvent:
    if isinstance(step, ConversationMessage):
        return TimelineEvent(step.role, step.role, text=_format_event_text(step.text))
    subject = get_tool_call_subject(step)
    if step.is_truncated:
        subject += " [truncated]"
    is_error = step.outcome in ("failed", "refused")
    outcome = step.outcome if is_error else ""
    return TimelineEvent("tool", step.name, subject, outcome, is_error, text=_format_event_text(step.output))


def _build_command_event(group: CommandGroup) -> TimelineEvent:
    run = group.run
    process_label = "ran fake" if run.handled_by in ("rule", "no rule") else "ran"
    return TimelineEvent(
        kind="command",
        label=_COMMAND_KIND_LABELS.get(run.kind, process_label),
        subject=format_command_line(run),
        outcome=_format_run_outcome(run),
        is_error=run.exit_code != 0 and run.kind not in _COMMAND_KIND_LABELS,
        text=_format_event_text(run.output),
        input_text=_format_event_text(run.stdin),
        child_summary=_summarize_descendants(group.descendants),
        child_text=_format_descendants(group.descendants),
    )


def _format_run_outcome(run: CommandRun) -> str:
    if run.handled_by == "no rule":
        return "no rule matched"
    if run.handled_by == "stub":
        return "not installed"
    if run.exit_code is not None:
        return f"exit {run.exit_code}"
    return "" if run.kind in _COMMAND_KIND_LABELS else "never ended"


def _summarize_descendants(descendants: Sequence[DescendantRun]) -> str:
    """Return the number of `descendants` and their programs, or "" if there are none."""
    if not descendants:
        return ""
    program_counts = Counter(posixpath.basename(descendant.run.argv[0]) for descendant in descendants)
    programs = []
    for program, count in program_counts.items():
        programs.append(program if count == 1 else f"{program} ({count:,})")
    noun = "child process" if len(descendants) == 1 else "child processes"
    return f"{len(descendants):,} {noun}: {format_list(programs, _MAX_SUMMARIZED_PROGRAMS)}"


def _format_descendants(descendants: Sequence[DescendantRun]) -> str:
    """Return `descendants` as an indented tree, up to `_MAX_CHILD_PROCESS_LINES` of them."""
    lines = []
    for descendant in descendants[:_MAX_CHILD_PROCESS_LINES]:
        indent = "  " * min(descendant.depth, _MAX_INDENT_DEPTH)
        command_line = truncate_text(format_command_line(descendant.run), _MAX_CHILD_PROCESS_LINE_LENGTH)
        outcome = _format_run_outcome(descendant.run) or descendant.run.kind
        lines.append(f"{indent}{command_line}  [{outcome}]")
    omitted_count = len(descendants) - len(lines)
    if omitted_count:
        lines.append(f"[{omitted_count:,} more; --json has all of them]")
    return _format_event_text("\n".join(lines))


def _build_request_event(request: HttpRequest) -> TimelineEvent:
    body = _format_event_text(request.body)
    if request.is_truncated:
        body += "\n[truncated]"
    return TimelineEvent(
        kind="network",
        label="requested",
        subject=format_request_line(request),
        outcome=f"status {request.status}" if request.has_matching_rule else "no rule matched",
        is_error=request.status >= _MIN_ERROR_STATUS,
        text=body,
    )


def _iter_blocked_connection_events(connections: Sequence[BlockedConnection]) -> Iterator[TimelineEvent]:
    """Yield an event for each distinct one of `connections`, with the command that attempted it as its text."""
    for connection in dict.fromkeys(connections):
        address = format_connection_address(connection)
        command = _format_event_text(connection.command)
        label = "setup connection" if connection.turn == SETUP_TURN else "connection"
        yield TimelineEvent("network", label, address, "blocked", is_error=True, text=command)


def _build_file_event(change: FileChange) -> TimelineEvent:
    if not is_text_captured(change):
        return TimelineEvent("file", change.kind, change.path, outcome="content not stored")
    outcome = ""
    if change.kind != "added" and change.previous_text is None:
        outcome = "previous content not stored"
    diff = truncate_for_review(format_unified_diff(change))
    return TimelineEvent("file", change.kind, change.path, outcome, text=diff)


def _build_end_command_event(result: EndCommandResult) -> TimelineEvent:
    output = _format_event_text(result.output)
    if result.is_truncated:
        output = f"[output truncated]\n{output}"
    return TimelineEvent(
        kind="test",
        label="check ran",
        subject=result.command.run,
        outcome="timed out" if result.exit_code is None else f"exit {result.exit_code}",
        is_error=result.exit_code != 0,
        text=output,
    )


def _list_missing_evidence(evidence: Evidence) -> list[str]:
    descriptions = []
    if not evidence.has_all_tool_calls:
        descriptions.append("tool calls")
    if evidence.changes is None:
        descriptions.append("changes to files")
    descriptions += [f"the contents of {path}" for path in evidence.unlisted_directories]
    return descriptions
