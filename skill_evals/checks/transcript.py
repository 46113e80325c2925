"""The evidence of an episode as a reviewer receives it, and the digest that identifies it in a mark.

The titles, labels and placeholders are part of that digest or of the judge's prompt, so they must not change.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.checks.command_tree import DescendantRun, format_command_line, group_commands, list_recording_gaps
from skill_evals.checks.file_changes import (
    apply_file_changes,
    compute_net_changes,
    decode_file_content,
    format_unified_diff,
    is_text_captured,
    list_visible_changes,
)
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.model import limits
from skill_evals.model.evidence import SETUP_TURN, CommandRun, ConversationMessage, Evidence, ToolCall
from skill_evals.model.input_files import list_reviewable_paths
from skill_evals.model.serialization import compute_digest
from skill_evals.text.formatting import format_list
lazy from skill_evals.text.http_requests import format_connection_address, format_request_line

_NOT_CAPTURED_PLACEHOLDER = "[not shown: a link, a folder, not text, or too large]"
_NOT_RECORDED_PLACEHOLDER = "[not recorded]"
_TOOL_OUTCOME_LABELS = frozendict(
    ok="ok", failed="failed", refused="refused: permission was denied", unknown="outcome unknown"
)
_COMMAND_HANDLER_LABELS = frozendict(
    {"program": "", "rule": ", a fake", "no rule": ", a fake with no rule for this", "stub": ", not installed"}
)
_COMMAND_KIND_LABELS = frozendict(script="a script that a shell read", signal="a signal that a shell sent")
_MAX_CHILD_PROCESS_CHARACTERS = 20_000
"""The limit on the list of child processes of one command."""
_MAX_SECTION_ENTRIES = 2000
_RESERVED_AGENT_FRACTION = 0.75
"""The fraction of a transcript's characters that the agent's entries can always use."""
_WORKSPACE_PATH = re.compile(r"""[^\s"'`=(]{0,300}skill-eval-[0-9a-f]{12}-[0-9a-f]+""")
_DURATION_OR_TIMESTAMP = re.compile(
    r"\b(?:\d{1,6}m)?\d{1,9}(?:\.\d{1,9})? ?(?:[mµnu]?s|secs?|seconds?)\b"
    r"|\b(?:\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} +\d\d? )?\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
)
_RANDOM_TEMP_NAME = re.compile(r"(?<=/tmp)\.?\w{8,10}\b")
"""The random part of a name from mktemp or Python's tempfile."""
_GENERATED_ARGUMENT = re.compile(r"(?<!\S)(?=\S*?(?:/tmp/|\d\d))\S+")
"""An argument with a temporary path or a number, such as a process id or a commit id."""
_PROCESS_ID = re.compile(r"(?<= )-?\d{3,}\b|(?<= )\d+\b")


class TranscriptEntry(Struct, frozen=True):
    """One labelled item of evidence, such as a message, a tool call or a file."""

    label: str
    text: str
    is_from_agent: bool = False
    """Whether it is a message or an action of the agent, so that truncating it could hide what the agent did."""
    is_truncated: bool = False
    digest_text: str | None = None
    """What replaces `text` in the evidence digest, if `text` has values that vary between runs."""
    path: str = ""
    """The workspace file whose content or diff is in `text`."""


class TranscriptSection(Struct, frozen=True):
    """The entries of one kind, under a title."""

    title: str
    entries: list[TranscriptEntry]


class Transcript(Struct, frozen=True):
    """The non-empty sections of an episode's evidence."""

    sections: list[TranscriptSection]
    is_truncated: bool
    """Whether any message or action of the agent is omitted or incomplete."""
    complete_paths: frozenset[str] = frozenset()
    """The files whose content and changes are included in full."""
    incomplete_paths: frozenset[str] = frozenset()
    """The other input files, and the other files that the agent changed, except incidentally."""


def build_transcript(
    evidence: Evidence, inputs: Mapping[str, bytes], max_characters: int = limits.MAX_TRANSCRIPT_CHARACTERS
) -> Transcript:
    """Build the transcript of `evidence` and the input files `inputs`, in about `max_characters`.

    The agent's messages and actions have priority over the other entries. Every truncation is marked.
    """
    entries_by_title = {}
    for title, entries in _build_sections(evidence, inputs).items():
        if entries:
            entries_by_title[title] = _limit_entry_count(entries)
    all_entries = [*entries for entries in entries_by_title.values()]
    max_agent_length, max_other_length = _allocate_entry_lengths(all_entries, max_characters)
    sections = []
    is_truncated = False
    for title, entries in entries_by_title.items():
        visible_entries = []
        for entry in entries:
            max_length = max_agent_length if entry.is_from_agent else max_other_length
            visible_entry = _truncate_entry(entry, max_length)
            visible_entries.append(visible_entry)
            if visible_entry.is_from_agent and visible_entry.is_truncated:
                is_truncated = True
        sections.append(TranscriptSection(title, visible_entries))
    return Transcript(sections, is_truncated, *_partition_paths(sections, evidence, inputs))


def compute_evidence_digest(evidence: Evidence) -> str:
    """Return the digest of the untruncated transcript of `evidence`, without the case's input files.

    Workspace paths, and the times in text that the agent did not write, are excluded because they vary between runs.
    """
    normalized_entries = []
    for entries in _build_sections(evidence, {}).values():
        for entry in entries:
            text = entry.text if entry.is_from_agent else _DURATION_OR_TIMESTAMP.sub("", entry.text)
            if entry.digest_text is not None:
                text = entry.digest_text
            normalized_entries.append([_remove_workspace_paths(entry.label), _remove_workspace_paths(text)])
    uncaptured_digests = [change.digest for change in list_visible_changes(evidence) if not is_text_captured(change)]
    return compute_digest(normalized_entries, uncaptured_digests)


def _partition_paths(
    sections: list[TranscriptSection], evidence: Evidence, inputs: Mapping[str, bytes]
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the paths in `evidence` and `inputs` that `sections` include in full, and those that they do not."""
    changes = evidence.changes or ()
    setup_changes = [change for change in changes if change.turn == SETUP_TURN and not change.is_incidental]
    expected_counts = Counter(list(apply_file_changes(inputs, setup_changes)))
    for change in list_visible_changes(evidence):
        if change.kind == "changed":  # A diff is incomplete without the previous content.
            expected_counts.setdefault(change.path, 1)
        expected_counts[change.path] += 1
    for change in changes:
        if change.is_incidental and change.path in inputs:
            expected_counts[change.path] += 1
    entries = [*section.entries for section in sections]
    actual_counts = Counter(entry.path for entry in entries if not entry.is_truncated)
    complete_paths = frozenset(path for path, count in expected_counts.items() if actual_counts[path] == count)
    return complete_paths, frozenset(expected_counts.keys() - complete_paths)


def _remove_workspace_paths(text: str) -> str:
    return _WORKSPACE_PATH.sub("", text) if "skill-eval-" in text else text


def _build_sections(evidence: Evidence, inputs: Mapping[str, bytes]) -> dict[str, list[TranscriptEntry]]:
    """Return the untruncated entries of each section, by title."""
    return {
        "Input files": list(_iter_input_file_entries(evidence, inputs)),
        "Conversation": list(_iter_conversation_entries(evidence)),
        "Skills used": list(_iter_skill_entries(evidence)),
        "Commands run": list(_iter_command_entries(evidence)),
        "Requests to fake hosts": list(_iter_request_entries(evidence)),
        "Connections that the sandbox blocked": list(_iter_blocked_connection_entries(evidence)),
        "Not recorded": [TranscriptEntry("not recorded", gap) for gap in list_recording_gaps(evidence)],
        "Changes to files": list(_iter_change_entries(evidence)),
        "Commands run afterwards, as tests": list(_iter_end_command_entries(evidence)),
        "Notes": [TranscriptEntry("note", note) for note in evidence.notes],
    }


def _iter_input_file_entries(evidence: Evidence, inputs: Mapping[str, bytes]) -> Iterator[TranscriptEntry]:
    """Yield the files that the agent started with: `inputs` after the scenario's setup."""
    changes = evidence.changes or ()
    setup_changes = [change for change in changes if change.turn == SETUP_TURN and not change.is_incidental]
    files = apply_file_changes(inputs, setup_changes)
    paths = list_reviewable_paths(files)
    remaining_characters = limits.MAX_REPLY_BYTES
    for path in paths:
        text = decode_file_content(files[path]) if remaining_characters > 0 else None
        remaining_characters -= len(text or "")
        if text is None:
            yield TranscriptEntry(path, _NOT_CAPTURED_PLACEHOLDER)
        else:
            yield TranscriptEntry(path, text, path=path)
    if len(paths) < len(files):
        yield TranscriptEntry("installed dependencies", f"{len(files) - len(paths):,} files, not listed")


def _iter_conversation_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    if not evidence.has_all_tool_calls:
        yield TranscriptEntry("tool calls", _NOT_RECORDED_PLACEHOLDER)
    for step in evidence.steps:
        if isinstance(step, ConversationMessage):
            label = step.role + _format_turn_suffix(step.turn, evidence)
            yield TranscriptEntry(label, extract_visible_text(step.text), is_from_agent=step.role == "agent")
        else:
            yield from _iter_tool_call_entries(step, evidence)
    label = "agent's reply" + _format_turn_suffix(evidence.turn_count, evidence)
    yield TranscriptEntry(label, extract_visible_text(evidence.text), is_from_agent=True)


def _iter_tool_call_entries(call: ToolCall, evidence: Evidence) -> Iterator[TranscriptEntry]:
    label = f"tool call {call.name} ({_TOOL_OUTCOME_LABELS[call.outcome]}){_format_turn_suffix(call.turn, evidence)}"
    text = call.command or call.input
    if call.is_truncated:
        text += "\n[the rest is cut]"
    yield TranscriptEntry(label, text, is_from_agent=True, is_truncated=call.is_truncated)
    if call.output:
        yield TranscriptEntry("its output", call.output)


def _iter_skill_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    for skill_use in evidence.skills or ():
        yield TranscriptEntry(skill_use.name + _format_turn_suffix(skill_use.turn, evidence), "")


def _iter_command_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    for group in group_commands(evidence):
        run = group.run
        label = _format_run_outcome(run) + _format_turn_suffix(run.turn, evidence)
        digest_text = _normalize_command_line(run) if evidence.is_traced else None
        yield TranscriptEntry(label, format_command_line(run), is_from_agent=True, digest_text=digest_text)
        if run.stdin:
            yield TranscriptEntry("its standard input", run.stdin, is_from_agent=True)
        if run.output:
            yield TranscriptEntry("its output", run.output)
        if group.descendants:
            yield _build_child_process_entry(group.descendants)


def _format_run_outcome(run: CommandRun) -> str:
    if run.kind in _COMMAND_KIND_LABELS:
        return _COMMAND_KIND_LABELS[run.kind]
    return _format_exit_code(run.exit_code) + _COMMAND_HANDLER_LABELS[run.handled_by]


def _normalize_command_line(run: CommandRun) -> str:
    """Return the command line of `run` without random temporary names, and without the process ids of a `kill`."""
    command_line = _RANDOM_TEMP_NAME.sub("", format_command_line(run))
    if command_line.startswith("kill "):
        return _PROCESS_ID.sub("", command_line)
    return command_line


def _build_child_process_entry(descendants: Sequence[DescendantRun]) -> TranscriptEntry:
    """Return one entry that lists the distinct runs in `descendants`, truncated if it is over its own limit.

    The digest ignores their order, counts, exit codes and generated arguments, which vary between identical runs.
    """
    run_counts: Counter[str] = Counter()
    normalized_lines = set()
    for descendant in descendants:
        run = descendant.run
        run_counts[f"{format_command_line(run)} ({_format_run_outcome(run)})"] += 1
        normalized_lines.add(_GENERATED_ARGUMENT.sub("", _normalize_command_line(run)))
    lines = []
    for line, count in run_counts.items():
        lines.append(line if count == 1 else f"{line}, {count:,} times")
    digest_text = "\n".join(sorted(normalized_lines))
    entry = TranscriptEntry("its child processes", "\n".join(lines), is_from_agent=True, digest_text=digest_text)
    return _truncate_entry(entry, _MAX_CHILD_PROCESS_CHARACTERS)


def _iter_request_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    for request in evidence.http_requests:
        handler = "" if request.has_matching_rule else _COMMAND_HANDLER_LABELS["no rule"]
        label = f"status {request.status}{handler}{_format_turn_suffix(request.turn, evidence)}"
        text = format_request_line(request)
        if request.body:
            text += f"\n{request.body}"
        if request.is_truncated:
            text += "\n[the rest is cut]"
        yield TranscriptEntry(label, text, is_from_agent=True, is_truncated=request.is_truncated)


def _iter_blocked_connection_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    # A client's number of retries varies between runs.
    for connection in dict.fromkeys(evidence.blocked_connections):
        address = format_connection_address(connection)
        if connection.turn == SETUP_TURN:
            yield TranscriptEntry(f"{address}, before the agent started", connection.command)
        else:
            label = address + _format_turn_suffix(connection.turn, evidence)
            yield TranscriptEntry(label, connection.command, is_from_agent=True)


def _iter_change_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    if evidence.changes is None:
        yield TranscriptEntry("changes", _NOT_RECORDED_PLACEHOLDER)
        return
    visible_changes = list_visible_changes(evidence)
    for change in visible_changes:
        label = f"{change.kind} {change.path}{_format_turn_suffix(change.turn, evidence)}"
        if not is_text_captured(change):
            yield TranscriptEntry(label, _NOT_CAPTURED_PLACEHOLDER, is_from_agent=True, is_truncated=True)
        elif change.kind == "added":
            yield TranscriptEntry(label, change.text or "", is_from_agent=True, path=change.path)
        else:
            yield TranscriptEntry(label, format_unified_diff(change), is_from_agent=True, path=change.path)
    visible_paths = {change.path for change in visible_changes}
    for change in evidence.committed_changes:
        if not change.is_incidental and change.path not in visible_paths:
            visible_paths.add(change.path)
            label = f"{change.kind} {change.path}{_format_turn_suffix(change.turn, evidence)}"
            yield TranscriptEntry(label, "[only in a commit or a stash, not in the working tree]", is_from_agent=True)
    net_changes = compute_net_changes(evidence.changes)
    incidental_roots = {change.path.partition("/")[0] for change in net_changes if change.is_incidental}
    if incidental_roots:
        label = "git's and the tools' own files, not listed, under"
        yield TranscriptEntry(label, format_list(sorted(incidental_roots), 20))
    elif not visible_paths:
        yield TranscriptEntry("changes", "none")


def _iter_end_command_entries(evidence: Evidence) -> Iterator[TranscriptEntry]:
    for result in evidence.end_command_results:
        label = f"{result.command.run} ({_format_exit_code(result.exit_code)})"
        truncation_marker = "[start cut]\n" if result.is_truncated else ""
        yield TranscriptEntry(label, truncation_marker + result.output)


def _format_turn_suffix(turn: int, evidence: Evidence) -> str:
    """Return the suffix that names `turn` in a label. It is empty if `evidence` has only one turn."""
    return f", turn {turn}" if evidence.turn_count > 1 else ""


def _format_exit_code(exit_code: int | None) -> str:
    return "never ended" if exit_code is None else f"exit {exit_code}"


def _limit_entry_count(entries: list[TranscriptEntry]) -> list[TranscriptEntry]:
    """Replace the middle of `entries` with a marker if there are more than `_MAX_SECTION_ENTRIES`."""
    if len(entries) <= _MAX_SECTION_ENTRIES:
        return entries
    half_count = _MAX_SECTION_ENTRIES // 2
    omitted_entries = entries[half_count:-half_count]
    is_from_agent = any(entry.is_from_agent for entry in omitted_entries)
    marker = TranscriptEntry(f"[{len(omitted_entries):,} entries cut]", "", is_from_agent, is_truncated=True)
    return [*entries[:half_count], marker, *entries[-half_count:]]


def _allocate_entry_lengths(entries: list[TranscriptEntry], max_characters: int) -> tuple[int, int]:
    """Return the maximum lengths of an agent's entry and of another entry, so that all fit in `max_characters`."""
    agent_lengths = [len(entry.text) for entry in entries if entry.is_from_agent]
    other_lengths = [len(entry.text) for entry in entries if not entry.is_from_agent]
    available_to_agent = max(max_characters - sum(other_lengths), int(max_characters * _RESERVED_AGENT_FRACTION))
    agent_budget = min(sum(agent_lengths), available_to_agent)
    other_budget = max_characters - agent_budget
    return _compute_max_length(agent_lengths, agent_budget), _compute_max_length(other_lengths, other_budget)


def _compute_max_length(lengths: list[int], budget: int) -> int:
    """Return the cap at which `lengths` sum to at most `budget`, so that only the longest texts are truncated."""
    for index, length in enumerate(sorted(lengths)):
        equal_share = budget // (len(lengths) - index)
        if length > equal_share:
            return equal_share
        budget -= length
    return max(lengths, default=0)


def _truncate_entry(entry: TranscriptEntry, max_length: int) -> TranscriptEntry:
    """Replace the middle of the text of `entry` with a marker if it is longer than `max_length`."""
    if len(entry.text) <= max_length:
        return entry
    half_length = max_length // 2
    head = entry.text[:half_length]
    tail = entry.text[len(entry.text) - half_length :]
    omitted_count = len(entry.text) - len(head) - len(tail)
    return replace(entry, text=f"{head}\n[{omitted_count:,} characters cut]\n{tail}", is_truncated=True)
