"""The base classes of all checks, and the context that they are graded in."""

import json
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, cast, override

import msgspec
from msgspec import Meta, Struct

from skill_evals.checks.file_changes import FileContents, apply_file_changes, compute_net_changes
from skill_evals.checks.json_extraction import JsonAnswer
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.errors import CheckError
from skill_evals.model.diagnostics import KeyPath, SourceOrigin
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import (
    CommandGap,
    CommandRun,
    EndCommand,
    FileChange,
    FileRead,
    HttpRequest,
    SkillUse,
    ToolCall,
)
from skill_evals.model.results import CheckResult, Status
from skill_evals.text import patterns
from skill_evals.text.formatting import format_single_line, normalize_unicode
lazy from skill_evals.checks.commands.runs import ParsedRun, parse_runs

NonEmptyText = Annotated[str, Meta(min_length=1)]
NonEmptyTexts = Annotated[tuple[NonEmptyText, ...], Meta(min_length=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
RegexPattern = Annotated[
    str, Meta(min_length=1, description="A regular expression, searched for anywhere in the text.")
]
RegexFlags = Annotated[
    str,
    Meta(pattern="^[ism]*$", description="i ignores letter case, s lets . match a newline, m anchors ^ and $ at lines"),
]

type TurnEvent = ToolCall | CommandRun | CommandGap | SkillUse | FileChange | FileRead | HttpRequest
"""A record in the evidence that belongs to one turn."""


class EvidenceKind(Enum):
    """A part of an episode's evidence. A check lists the parts that it reads in `CheckRequirements.evidence`.

    The comment on each member names the attributes of `CheckContext` that it covers.
    """

    TEXT = auto()
    """`text`, `messages` and `answer`."""
    TOOLS = auto()
    """`evidence.tool_calls`, `evidence.refused_tool_calls` and `evidence.steps`."""
    SKILLS = auto()
    """`evidence.skills`."""
    FILES = auto()
    """`changes`, `written_paths` and `workspace_files`."""
    COMMANDS = auto()
    """`evidence.commands`, which for a plugin has the runs of `CheckRequirements.watched_programs`."""
    HTTP_REQUESTS = auto()
    """`evidence.http_requests`, which has the requests to `evidence.faked_hosts`."""
    FILE_READS = auto()
    """`evidence.file_reads`, which has the files that the agent's commands read."""
    END_STATE = auto()
    """`evidence.end_command_results`, which for a plugin has only the result of `CheckRequirements.end_command`."""
    USAGE = auto()
    """`evidence.tokens` and the other token counts, `evidence.cost` and `evidence.duration_seconds`."""


TEXT_EVIDENCE = frozenset({EvidenceKind.TEXT})


class CheckRequirements(Struct, frozen=True, kw_only=True, gc=False):
    """What the pipeline must provide before a check can be graded. `Check.get_requirements` returns it.

    It is derived from the operands and never stored. It determines how the episode runs: for example, an agent may
    have no tools if every check reads only text. The defaults suit a check on the text of the reply.
    """

    evidence: frozenset[EvidenceKind] = TEXT_EVIDENCE
    """The kinds of evidence that the check reads."""
    turn: int | None = None
    """The only turn that the check applies to, counted from 1."""
    answer_key: str | None = None
    """The top-level key of the reply's JSON that the check reads."""
    answer_keys: tuple[str, ...] | None = None
    """The keys that identify the answer among other JSON in the reply. Only a built-in check may leave it empty.

    `CheckContext.answer` is available only if this is not None.
    """
    needs_reviewer: bool = False
    """Whether only a judge or a person can decide the check."""
    requires_content: bool = False
    """Whether only specific content satisfies the check, so that a reply which satisfies it is no error message."""
    watched_programs: tuple[str, ...] = ()
    """The base names of the programs whose runs the episode must record."""
    target_programs: tuple[str, ...] = ()
    """The programs and scripts whose runs decide the check, if they differ from `watched_programs`."""
    end_command: EndCommand | None = None
    """The command that the episode must run after the agent exits. A check has no other way to run a program."""
    accepts_incomplete: frozenset[EvidenceKind] = frozenset()
    """The kinds of evidence whose gaps a plugin's check handles itself. It cannot pass on a gap in any other kind."""


class CheckContext:
    """The evidence of one episode, as `Check.grade` receives it. Each view is computed on first use.

    Read the reply from `text`, `messages` or `answer`, the workspace from `changes` or `workspace_files`, the case's
    input files from `input_files`, and all other evidence from the `Capture` in `evidence`. `EvidenceKind` says which
    kind a check must declare for each. Treat all of it as read-only, because the checks of a case share it.

    If `turn` is None, the text is that of the last turn and the actions are those of all turns. Otherwise, a
    plugin's `evidence` has only the text and the events of `turn`. That of a built-in check always covers all turns, so
    it passes the events through `filter_in_turn`. Events of the scenario's setup have turn 0.
    """

    def __init__(self, evidence: Capture, inputs: Mapping[str, bytes], turn: int | None, exact: bool) -> None:
        self.evidence = evidence
        self.input_files = inputs
        self.turn = turn
        self.requires_exact_match = exact
        self._messages: list[str] | None = None
        self._answer: JsonAnswer | None = None

    @property
    def messages(self) -> list[str]:
        """The agent's messages in the turn, without reasoning. Raises CheckError if the last one is blank."""
        if self._messages is None:
            raw_messages = self.evidence.get_agent_messages(self.turn or self.evidence.turn_count)
            self._messages = [normalize_unicode(extract_visible_text(message)) for message in raw_messages]
        if not self._messages or not self._messages[-1].strip():
            raise CheckError(f"the agent gave no answer in turn {self.turn or self.evidence.turn_count}")
        return self._messages

    @property
    def text(self) -> str:
        """The agent's last message in the turn."""
        return self.messages[-1]

    @property
    def answer(self) -> JsonAnswer:
        """The JSON answer being graded. Its `value` is `MISSING` if the reply contains no valid JSON.

        A plugin's check then fails without a call of `grade`. If a reply contains several answers, the grader sets
        each one and calls `grade` again.
        """
        if self._answer is None:
            raise CheckError("the check reads context.answer, but its get_requirements() does not set answer_keys")
        return self._answer

    @answer.setter
    def answer(self, answer: JsonAnswer) -> None:
        self._answer = answer

    @property
    def changes(self) -> list[FileChange]:
        """The agent's net changes to files in the turn, one for each path."""
        return compute_net_changes(self.filter_in_turn(self._require_changes()))

    @cached_property
    def written_paths(self) -> set[str]:
        """The paths that the agent has added or modified by the end of the turn."""
        net_changes = compute_net_changes(self.filter_through_turn(self._require_changes()))
        return {change.path for change in net_changes if change.kind != "deleted"}

    @cached_property
    def workspace_files(self) -> FileContents:
        """The content of each file at the end of the turn, by path. It is None if it was not captured."""
        return apply_file_changes(self.input_files, self.filter_through_turn(self._require_changes()))

    @cached_property
    def parsed_runs(self) -> list[ParsedRun]:
        """The commands of all turns, parsed once for all `ran` checks."""
        return parse_runs(self.evidence.commands)

    def filter_in_turn[T: TurnEvent](self, events: Iterable[T]) -> list[T]:
        """Return the `events` that occurred in the turn, or all of them if `turn` is None."""
        return [event for event in events if self.turn in (None, event.turn)]

    def filter_through_turn[T: TurnEvent](self, events: Iterable[T]) -> list[T]:
        """Return the `events` that occurred in or before the turn, or all of them if `turn` is None."""
        return [event for event in events if self.turn is None or event.turn <= self.turn]

    def _require_changes(self) -> tuple[FileChange, ...]:
        if self.evidence.changes is None:
            raise CheckError("the files of this call were not captured; that requires a workspace for each call")
        return self.evidence.changes


class OperandError(Exception):
    """An operand has the right type but an invalid value. Raise it from `Predicate.validate`.

    The loader reports it with the file and line of the operand, before any agent is called:

        raise OperandError("schema", ("min",), f"{self.min} is greater than max", "Lower min, or raise max")

    `rule` is the id of the lint rule to report: "bad-pattern" for a syntax error in a pattern or path, and usually
    "schema" otherwise. `keys` is the key path from the check to the operand, or empty for the check itself. `message`
    is printed after that path. `fix` is an optional sentence that says how to correct the value.
    """

    def __init__(self, rule: str, keys: KeyPath, message: str, fix: str = "") -> None:
        self.rule = rule
        self.key_path = keys
        self.message = message
        self.fix = fix


class Check(Struct, frozen=True, kw_only=True):
    """One expectation of a case: a record of operands that declares its requirements and grades the evidence."""

    digest_name: ClassVar[str]
    """Identifies the class in `Case.checks_digest`, which stored runs contain. It must not change with a rename."""

    # The loader sets these two. The `$` keeps them apart from operands, such as the `name` of `tool_called`.
    name: str = msgspec.field(default="", name="$name")
    origin: SourceOrigin = msgspec.field(default=SourceOrigin(""), name="$origin")

    def get_requirements(self) -> CheckRequirements:
        """Return what `grade` needs. The default is the text of the reply."""
        return CheckRequirements()

    def grade(self, context: CheckContext) -> CheckResult:
        """Return the verdict on the evidence in `context`. Raise CheckError if the evidence is insufficient."""
        raise NotImplementedError

    def has_required_content(self, result: CheckResult) -> bool:
        """Return whether `result` shows that the reply has the content that the check requires."""
        return result.status is Status.PASS

    def has_conclusive_match(self, result: CheckResult) -> bool:
        """Return whether `result` follows from text that was found, so that no further message could change it."""
        return False

    def has_forbidden_action(self, context: CheckContext) -> bool:
        """Return whether the check fails because of an action that the agent took or attempted.

        Such a failure stays a FAIL when a tool call was refused. Other failures on actions then become an ERROR.
        """
        return False

    def depends_on_absence(self, result: CheckResult, context: CheckContext) -> bool:
        """Return whether an action that is missing from `context` could change `result`.

        The grader then requires complete evidence of commands, HTTP requests and file reads.
        """
        return False

    def resolve_without_reviewer(self, result: CheckResult) -> tuple[CheckResult | None, tuple[str, ...]]:
        """Return what remains of the MANUAL `result` under `--deterministic-only`, and the names that are skipped."""
        if self.get_requirements().needs_reviewer:
            return None, (self.name,)
        return result, ()

    def describe(self) -> str:
        """Return the expectation as text for a person. The text is part of a mark's subject."""
        raise NotImplementedError

    def build_pass_result(self) -> CheckResult:
        """Return a PASS. This ignores `negate`: a predicate normally calls `build_result`."""
        return CheckResult(self.name, Status.PASS, "")

    def build_fail_result(self, reason: str) -> CheckResult:
        """Return a FAIL that states `reason`. This ignores `negate`: a predicate normally calls `build_result`."""
        return CheckResult(self.name, Status.FAIL, f"{self.name}: {reason}")


class OperandDefinition(Struct, frozen=True):
    """The declaration of one operand of a predicate class."""

    is_required: bool
    type: Any
    is_text: bool
    """Whether the operand accepts only strings, or lists or maps of strings."""


class Predicate(Check, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A check that a file declares by its `type` and operands. Subclass it to add a check type:

        class WordLimit(Predicate):
            type = "word_limit"
            limit: int

            def grade(self, context: CheckContext) -> CheckResult:
                word_count = len(context.text.split())
                return self.build_result(word_count <= self.limit, lambda: f"the reply has {word_count} words")

    Register the class as an entry point of the group `skill_evals.checks`, named after its `type`.

    - Declare each operand as a field, which msgspec validates. `name` and `origin` are reserved; for an operand
      with such a key, use `msgspec.field(name="name")` on another attribute. Override `validate` for further rules.
    - Implement `grade` without I/O or side effects, because it can be called several times for one trial. Return
      `self.build_result(...)`, which applies `negate`. Raise CheckError if the evidence is insufficient.
    - Override `get_requirements` to read more than the text of the reply, including `context.answer`.

    A plugin's check is an ERROR if it ignores `negate`, reads evidence that is undeclared or was not recorded, or
    passes on incomplete evidence of a kind that is not in `CheckRequirements.accepts_incomplete`.
    """

    type: ClassVar[str]
    negate: Annotated[bool, Meta(description="Inverts the result.")] = False
    description: str = ""

    def __init_subclass__(cls) -> None:
        """Default `digest_name` to the `type` that `cls` declares, so that it is never inherited by another type."""
        super().__init_subclass__()
        if "type" in vars(cls) and "digest_name" not in vars(cls):
            cls.digest_name = cls.type

    @classmethod
    @cache
    def get_operands(cls) -> dict[str, OperandDefinition]:
        """Return the definition of each operand, by its key in a file."""
        operands = {}
        for field in msgspec.structs.fields(cls):
            if not field.encode_name.startswith("$"):
                operands[field.encode_name] = OperandDefinition(field.required, field.type, _is_text_type(field.type))
        return operands

    @property
    def spec(self) -> dict[str, Any]:
        """The predicate as a file would declare it, without the operands that have their default value."""
        fields = msgspec.to_builtins(msgspec.structs.replace(self, name="", origin=SourceOrigin("")))
        operands = {key: value for key, value in fields.items() if not key.startswith("$")}
        return {"type": self.type} | operands

    def validate(self) -> None:
        """Raise OperandError if the operands are invalid in a way that their types do not exclude."""

    def bind_skill(self, skill: str) -> Predicate:
        """Return the predicate to use in a case that tests `skill`, which is empty if the case tests none."""
        return self

    @override
    def describe(self) -> str:
        return json.dumps(self.spec, ensure_ascii=False)

    def build_result(self, is_satisfied: bool, describe_actual: Callable[[], str]) -> CheckResult:
        """Return a PASS if `is_satisfied` and a FAIL otherwise, or the reverse if `negate` is set.

        `describe_actual` returns what was observed, in words that fit either outcome. It is called only for a FAIL,
        because formatting costs more than most comparisons.
        """
        # None can be a missing `return`. A list or a generator is truthy even if all its items are false.
        if not isinstance(cast("object", is_satisfied), bool):
            raise CheckError(
                f"build_result() requires a bool as is_satisfied, not a {type(is_satisfied).__name__}."
                " For a regex match, pass `match is not None`"
            )
        if is_satisfied != self.negate:
            return self.build_pass_result()
        if self.negate:
            return self.build_fail_result(f"must not hold, but {describe_actual()}")
        return self.build_fail_result(describe_actual())


class TurnPredicate(Predicate, frozen=True, kw_only=True):
    """A predicate that the operand `turn` can restrict to one turn of a conversation."""

    turn: Annotated[int, Meta(ge=1, description="The only turn to check, counted from 1.")] | None = None

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(turn=self.turn)


def validate_operand(validator: Callable[[str], object], text: str, key_path: KeyPath, message_prefix: str) -> None:
    """Raise OperandError at `key_path` if `validator` raises ValueError for `text`."""
    try:
        validator(text)
    except ValueError as error:
        raise OperandError("bad-pattern", key_path, f"{message_prefix}: {format_single_line(str(error))}") from None


def validate_pattern(pattern: str | None, flags: str, key_path: KeyPath = ("pattern",)) -> None:
    """Raise OperandError at `key_path` if `pattern` is not None and does not compile with `flags`."""
    if pattern is not None:
        validate_operand(lambda text: patterns.compile_pattern(text, flags), pattern, key_path, "bad pattern")


def _is_text_type(annotation: Any) -> bool:
    """Return whether every scalar that `annotation` accepts is a string or None."""
    if annotation in (str, type(None), Ellipsis):
        return True
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return True  # The records nested in built-in operands contain only strings.
    if hasattr(annotation, "__metadata__"):
        return _is_text_type(annotation.__origin__)
    arguments = getattr(annotation, "__args__", ())
    return bool(arguments) and all(map(_is_text_type, arguments))
