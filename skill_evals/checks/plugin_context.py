"""The restricted view of an episode's evidence in which a plugin's check is graded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast, override

from msgspec.structs import replace

from skill_evals.checks.base import CheckContext, CheckRequirements, EvidenceKind, TurnEvent
from skill_evals.checks.file_changes import FileContents
from skill_evals.checks.json_extraction import JsonAnswer
from skill_evals.checks.predicates.end_commands import START_FAILURE_EXIT_CODES
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.checks.tool_calls import has_truncated_output
from skill_evals.errors import CheckError
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ConversationStep, ToolCall
from skill_evals.text.formatting import format_value, normalize_unicode
lazy from skill_evals.checks.commands.runs import list_program_runs, parse_runs

_EVIDENCE_KIND_BY_ATTRIBUTE = frozendict(
    steps=EvidenceKind.TOOLS,
    tool_calls=EvidenceKind.TOOLS,
    refused_tool_calls=EvidenceKind.TOOLS,
    skills=EvidenceKind.SKILLS,
    changes=EvidenceKind.FILES,
    committed_changes=EvidenceKind.FILES,
    commands=EvidenceKind.COMMANDS,
    http_requests=EvidenceKind.HTTP_REQUESTS,
    file_reads=EvidenceKind.FILE_READS,
    end_command_results=EvidenceKind.END_STATE,
    tokens=EvidenceKind.USAGE,
    input_tokens=EvidenceKind.USAGE,
    cached_tokens=EvidenceKind.USAGE,
    output_tokens=EvidenceKind.USAGE,
    cost=EvidenceKind.USAGE,
    duration_seconds=EvidenceKind.USAGE,
)
"""The attributes of `Capture` whose default value (empty, None or 0) could be mistaken for recorded data."""
_EVENT_ATTRIBUTES = frozenset(
    {
        "steps",
        "tool_calls",
        "refused_tool_calls",
        "skills",
        "changes",
        "committed_changes",
        "commands",
        "http_requests",
        "file_reads",
    }
)
"""The attributes of `Capture` whose items have a `turn`."""


class AccessLog:
    """The kinds of evidence that a check has read, and the errors that its reads raised, even if it caught them."""

    def __init__(self) -> None:
        self.kinds: set[EvidenceKind] = set()
        self.errors: list[CheckError] = []

    @contextmanager
    def record_read(self, kind: EvidenceKind | None = None) -> Iterator[None]:
        """Record a read of `kind`, and any CheckError that the block raises."""
        if kind is not None:
            self.kinds.add(kind)
        try:
            yield
        except CheckError as error:
            self.errors.append(error)
            raise


class _TruncatedOutputProxy:
    """A proxy for `record`, a tool call or a command's result, which raises CheckError on access to `output`."""

    def __init__(self, record: object, label: str, access_log: AccessLog) -> None:
        self._record = record
        self._label = label
        self._access_log = access_log

    def __getattr__(self, attribute: str) -> Any:
        with self._access_log.record_read():
            if attribute == "output":
                raise CheckError(f"the check reads the output of {self._label}, which was truncated")
            return getattr(self._record, attribute)

    @property  # type: ignore[misc]
    @override
    def __class__(self) -> type:
        """The class of the record, for `isinstance`."""
        return type(self._record)


class _GuardedCapture:
    """A proxy for a `Capture` that raises CheckError on access to evidence that is undeclared or was not recorded.

    It omits the agent's reasoning, the end commands of other checks and, unless `turn` is None, the other turns.
    """

    def __init__(
        self, capture: Capture, requirements: CheckRequirements, turn: int | None, access_log: AccessLog
    ) -> None:
        self._capture = capture
        self._requirements = requirements
        self._turn = turn
        self._access_log = access_log

    def __getattr__(self, attribute: str) -> Any:
        kind = _EVIDENCE_KIND_BY_ATTRIBUTE.get(attribute)
        if kind is None:
            return getattr(self._capture, attribute)
        with self._access_log.record_read(kind):
            self._require_declaration(attribute, kind)
            if not self._is_readable(attribute, kind):
                raise CheckError(f"the check reads evidence.{attribute}, which was not fully recorded in this call")
            if kind is EvidenceKind.END_STATE:
                return (self._require_end_command_result(),)
            value = self._get_turn_value(attribute, kind)
            if kind is EvidenceKind.TOOLS:
                return type(value)(map(self._guard_step, value))
            return value

    @property
    def text(self) -> str:
        """The agent's last message in the turn, without reasoning."""
        turn = self._turn or self._capture.turn_count
        with self._access_log.record_read():
            messages = self.get_agent_messages(turn)
            if not messages:
                raise CheckError(f"the agent gave no answer in turn {turn}")
            return messages[-1]

    def get_agent_messages(self, turn: int) -> list[str]:
        """Return the agent's messages in `turn`, without reasoning."""
        with self._access_log.record_read(EvidenceKind.TEXT):
            is_checked_turn = turn == (self._turn or self._capture.turn_count)
            is_incomplete = turn in self._capture.turns_with_missing_messages
            if is_incomplete and not is_checked_turn and EvidenceKind.TEXT not in self._requirements.accepts_incomplete:
                raise CheckError(f"the check reads the messages of turn {turn}, which were not fully recorded")
            return list(map(_remove_reasoning, self._capture.get_agent_messages(turn)))

    def _guard_step(self, step: ConversationStep) -> object:
        if not isinstance(step, ToolCall):
            return replace(step, text=_remove_reasoning(step.text)) if step.role == "agent" else step
        if has_truncated_output(step) and EvidenceKind.TOOLS not in self._requirements.accepts_incomplete:
            return _TruncatedOutputProxy(step, step.name, self._access_log)
        return step

    def _require_end_command_result(self) -> object:
        """Return the result of the declared `end_command`. Raise CheckError if it timed out or did not start."""
        end_command = self._requirements.end_command
        result = next(result for result in self._capture.end_command_results if result.command == end_command)
        if EvidenceKind.END_STATE in self._requirements.accepts_incomplete:
            return result
        command = format_value(result.command.run)
        if result.exit_code is None:
            raise CheckError(f"{command} timed out")
        if result.exit_code in START_FAILURE_EXIT_CODES:
            raise CheckError(f"{command} could not be started")
        return _TruncatedOutputProxy(result, command, self._access_log) if result.is_truncated else result

    def _get_turn_value(self, attribute: str, kind: EvidenceKind) -> Any:
        """Return the part of `attribute` that belongs to the turn. Raise CheckError if it cannot be separated."""
        turn = self._turn
        value = getattr(self._capture, attribute)
        if kind is EvidenceKind.COMMANDS and self._capture.is_traced:
            value = tuple(list_program_runs(parse_runs(value), self._requirements.watched_programs))
        if turn is None or value is None:
            return value
        if kind is EvidenceKind.USAGE and self._capture.turn_count > 1:
            raise CheckError(f"turn is {turn}, but the check reads evidence.{attribute}, which is a total of all turns")
        if attribute in _EVENT_ATTRIBUTES:
            return type(value)(event for event in value if event.turn == turn)
        return value

    def _require_declaration(self, attribute: str, kind: EvidenceKind) -> None:
        """Raise CheckError unless the requirements ask the episode to record `attribute`."""
        prefix = f"the check reads evidence.{attribute}, but its get_requirements() does not"
        if kind not in self._requirements.evidence:
            raise CheckError(f"{prefix} list {kind} in evidence")
        if kind is EvidenceKind.COMMANDS and not self._requirements.watched_programs:
            raise CheckError(f"{prefix} set watched_programs")
        if kind is EvidenceKind.END_STATE and self._requirements.end_command is None:
            raise CheckError(f"{prefix} set end_command")

    def _is_readable(self, attribute: str, kind: EvidenceKind) -> bool:
        """Return whether `attribute` was recorded, or the check accepts incomplete evidence of `kind`."""
        capture = self._capture
        if kind is EvidenceKind.END_STATE:
            return any(result.command == self._requirements.end_command for result in capture.end_command_results)
        if kind in self._requirements.accepts_incomplete:
            return True
        if kind is EvidenceKind.TOOLS:
            return capture.has_all_tool_calls
        if kind is EvidenceKind.COMMANDS:
            return capture.is_traced or set(self._requirements.watched_programs) <= set(capture.watched_programs)
        if kind is EvidenceKind.HTTP_REQUESTS:
            return bool(capture.faked_hosts)
        if attribute == "tokens":
            return capture.has_all_tokens
        value = getattr(capture, attribute)
        if attribute == "duration_seconds":  # It is 0 if it was not reported.
            return bool(value)
        return value is not None and attribute not in capture.partial_usage_fields


class PluginContext(CheckContext):
    """A view of `parent` that exposes only what `requirements` declares, and records each read in `access_log`."""

    def __init__(self, parent: CheckContext, requirements: CheckRequirements) -> None:
        self.access_log = AccessLog()
        capture = _GuardedCapture(parent.evidence, requirements, parent.turn, self.access_log)
        super().__init__(cast("Capture", capture), parent.input_files, parent.turn, parent.requires_exact_match)
        self._parent = parent
        # If the check declares no `answer_keys`, `parent.answer` is unset or was extracted for other checks.
        if requirements.answer_keys is not None:
            self.answer = parent.answer

    @property
    @override
    def messages(self) -> list[str]:
        with self.access_log.record_read(EvidenceKind.TEXT):
            return self._parent.messages

    @property
    @override
    def answer(self) -> JsonAnswer:
        with self.access_log.record_read(EvidenceKind.TEXT):
            return super().answer

    @answer.setter
    def answer(self, answer: JsonAnswer) -> None:
        self._answer = answer

    # The workspace depends on earlier turns, which only `parent` has.
    @cached_property
    @override
    def written_paths(self) -> set[str]:
        self._require_changes()
        return self._parent.written_paths

    @cached_property
    @override
    def workspace_files(self) -> FileContents:
        self._require_changes()
        return self._parent.workspace_files

    @override
    def filter_through_turn[T: TurnEvent](self, events: Iterable[T]) -> list[T]:
        with self.access_log.record_read():
            if self.turn is None:
                return list(events)
            raise CheckError(f"the check calls filter_through_turn(), but its evidence contains only turn {self.turn}")


def _remove_reasoning(message: str) -> str:
    return normalize_unicode(extract_visible_text(message))
