"""The base class of predicates on a value: the reply, a file in the workspace, or a field of either."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, cast, override

from msgspec import Meta, Struct

from skill_evals.checks.base import CheckContext, CheckRequirements, EvidenceKind, TurnPredicate, validate_operand
from skill_evals.checks.file_changes import WorkspaceFiles, decode_file_content
from skill_evals.checks.json_extraction import LIST_ROOT_KEY, JsonAnswer, find_json_answers, parse_json_answer
from skill_evals.errors import CheckError
from skill_evals.model.results import CheckResult, Status, get_status_rank
from skill_evals.text import globs
from skill_evals.text.field_paths import (
    MISSING,
    get_field_value,
    get_top_level_key,
    requires_list_root,
    split_dotted_path,
    validate_field_path,
)
from skill_evals.text.formatting import format_value, normalize_unicode

_NO_JSON_CAUSE = "the reply has no JSON answer"
_NOT_AN_OBJECT_CAUSE = "the answer is not a JSON object"

FieldOperand = Annotated[str, Meta(min_length=1, description="A dotted path or a JMESPath expression into the answer.")]
FileOperand = Annotated[
    str, Meta(min_length=1, description="A path or glob in the workspace, checked instead of the reply.")
]

FileScope = Literal["all", "written"]
"""The files that a path or glob can match: every file in the workspace, or those that the agent wrote."""


class ValueEvaluation(Struct, frozen=True):
    """Whether a value satisfies a predicate, before `negate` is applied."""

    is_satisfied: bool
    describe_actual: Callable[[], str]
    """Returns what was observed, as the rest of a sentence whose subject is the value."""


class MissingValueError(Exception):
    """The value that a check reads does not exist. The check fails even if it is negated."""

    def __init__(self, message: str, cause: str = "") -> None:
        self.message = message
        self.cause = cause


class ValuePredicate(TurnPredicate, frozen=True, kw_only=True):
    """A predicate on the value that `field` and `file` select. A subclass usually implements `evaluate_value`."""

    field: FieldOperand | None = None
    file: FileOperand | None = None
    file_scope: FileScope | None = None

    requires_json: ClassVar[bool] = False
    """Whether the predicate reads JSON even if `field` is not set."""

    @property
    def field_path(self) -> str | None:
        """The operand `field`, or None if it is `raw_output`, which denotes the full text."""
        return None if self.field == "raw_output" else self.field

    @property
    def top_level_keys(self) -> tuple[str, ...]:
        """The top-level keys that the predicate reads in the JSON of the reply or the file."""
        if not self.field_path:
            return ()
        if requires_list_root(self.field_path):
            return (LIST_ROOT_KEY,)
        key = get_top_level_key(self.field_path)
        return (key,) if key else ()

    @property
    def subject_label(self) -> str:
        """The name of the selected value in messages and review questions."""
        if self.field_path and self.file:
            return f"{self.field_path} in {self.file}"
        return self.field_path or self.file or "the reply"

    @property
    def is_one_file_sufficient(self) -> bool:
        """Whether the check passes if any file that matches a glob passes. Otherwise all of them must pass."""
        return False

    @override
    def get_requirements(self) -> CheckRequirements:
        if self.file:
            return CheckRequirements(evidence=frozenset({EvidenceKind.FILES}), turn=self.turn)
        path = self.field_path
        return CheckRequirements(
            turn=self.turn,
            answer_key=get_top_level_key(path) if path else None,
            answer_keys=self.top_level_keys if path or self.requires_json else None,
            requires_content=self.is_content_specific(),
        )

    def is_content_specific(self) -> bool:
        """Return whether only a value with specific content satisfies the predicate."""
        return False

    @override
    def validate(self) -> None:
        if self.field:
            validate_operand(validate_field_path, self.field, ("field",), "neither a dotted path nor JMESPath")
        if self.file:
            validate_operand(globs.validate_workspace_glob, self.file, ("file",), "bad path")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        try:
            if self.file:
                return self._grade_files(self.file, context)
            return self._grade_reply(context)
        except MissingValueError as error:
            return CheckResult(self.name, Status.FAIL, error.message, cause=error.cause)

    def grade_reply_text(self, context: CheckContext) -> CheckResult:
        """Grade the text of the reply in `context`. The default grades only the last message."""
        return self.grade_value(context.text)

    def grade_messages(self, messages: list[str]) -> CheckResult:
        """Grade `messages`, which may contain JSON with escape sequences. The default grades only the last."""
        return self.grade_value(messages[-1])

    def grade_field(self, answer: Any, path: str) -> CheckResult:
        """Grade the field at `path` in `answer`. Raise MissingValueError if it does not exist."""
        value = get_field_value(answer, path)
        if value is MISSING:
            raise MissingValueError(f"{self.name}: the field {self.subject_label} is missing")
        return self.grade_value(value)

    def grade_value(self, value: Any) -> CheckResult:
        """Grade the selected `value`, applying `negate`."""
        return self.build_evaluation_result(self.evaluate_value(value))

    def evaluate_value(self, value: Any) -> ValueEvaluation:
        """Return whether `value` satisfies the predicate, ignoring `negate`."""
        raise NotImplementedError

    def build_evaluation_result(self, evaluation: ValueEvaluation) -> CheckResult:
        """Convert `evaluation` to a result, applying `negate`."""
        return self.build_result(
            evaluation.is_satisfied, lambda: f"{self.subject_label} {evaluation.describe_actual()}"
        )

    def _grade_reply(self, context: CheckContext) -> CheckResult:
        path = self.field_path
        if path:
            answer = require_answer_object(context) if _requires_object_root(path) else _require_answer_value(context)
            return self.grade_field(answer, path)
        if self.requires_json:
            return self.grade_value(_require_answer_value(context))
        return self.grade_reply_text(context)

    def _grade_files(self, file_pattern: str, context: CheckContext) -> CheckResult:
        pattern = globs.normalize_workspace_path(file_pattern)
        paths = resolve_file_pattern(file_pattern, context, is_negated=self.negate, scope=self.file_scope)
        if not globs.is_glob(pattern):  # A plain path to a directory also resolves to the files in it.
            paths = [path for path in paths if path == pattern]
        if not paths:
            raise MissingValueError(f"{self.name}: the agent left no file {format_value(pattern)}")
        results = [self._grade_file(path, context.workspace_files[path]) for path in paths]
        if self.is_one_file_sufficient:
            result = min(results, key=_get_result_rank)
        else:
            result = max(results, key=_get_result_rank)
        if self.negate and result.status is Status.PASS and pattern not in context.workspace_files:
            _require_all_matches(pattern, context, includes_initial_files=True)
        return result

    def _grade_file(self, path: str, content: bytes | str | None) -> CheckResult:
        text = decode_file_content(content)
        if text is None and not self.get_requirements().needs_reviewer:
            message = f"{self.name}: {path} was not captured: it is a link, not UTF-8 text, or too large"
            return CheckResult(self.name, Status.ERROR, message)
        text = normalize_unicode((text or "").removeprefix("\ufeff").replace("\r\n", "\n"))
        is_json_file = path.lower().endswith(".json")
        if not (self.field_path or self.requires_json):
            return self.grade_messages([text]) if is_json_file else self.grade_value(text)
        if is_json_file:  # A program that reads the file would not skip prose around the value.
            return self._grade_file_answer(path, parse_json_answer(text))
        answers = find_json_answers(text, self.top_level_keys)
        results = [self._grade_file_answer(path, answer) for answer in answers if not answer.is_nested]
        result = max(results, key=_get_result_rank)
        if result.status is Status.PASS and all(answer.is_incidental or answer.is_nested for answer in answers):
            message = f"{self.name}: {path} has JSON only in reasoning, source code or a sentence"
            return CheckResult(self.name, Status.MANUAL, message)
        return result

    def _grade_file_answer(self, path: str, answer: JsonAnswer) -> CheckResult:
        """Grade one JSON `answer` from the file at `path`."""
        if answer.value is MISSING:
            return self.build_fail_result(f"no valid JSON in {path}")
        if self.field_path and _requires_object_root(self.field_path) and not isinstance(answer.value, dict):
            return self.build_fail_result(f"{path} is not a JSON object: {format_value(answer.value)}")
        try:
            if self.field_path:
                return self.grade_field(answer.value, self.field_path)
            return self.grade_value(answer.value)
        except MissingValueError as error:
            return CheckResult(self.name, Status.FAIL, error.message)


def require_answer_object(context: CheckContext) -> dict[str, Any]:
    """Return the JSON answer in `context`. Raise MissingValueError if there is none or it is not an object."""
    value = _require_answer_value(context)
    if not isinstance(value, dict):
        raise MissingValueError(f"{_NOT_AN_OBJECT_CAUSE}: {format_value(value)}", _NOT_AN_OBJECT_CAUSE)
    return value


def resolve_file_pattern(
    file_pattern: str, context: CheckContext, *, is_negated: bool, scope: FileScope | None = None
) -> list[str]:
    """Return the sorted workspace paths that the path or glob `file_pattern` matches.

    A glob matches only files that the agent wrote, so that an input file cannot satisfy a check. If `is_negated`, it
    matches any file. `scope` overrides both rules.

    Raise CheckError if nothing matches and the listing of the workspace is incomplete.
    """
    pattern = globs.normalize_workspace_path(file_pattern)
    if pattern in context.workspace_files and scope != "written":
        return [pattern]
    matches_initial_files = scope == "all" if scope else is_negated or not globs.is_glob(pattern)
    candidates = context.workspace_files if matches_initial_files else context.written_paths
    matching_paths: set[str] = set()
    for glob in get_workspace_files(context).resolve_glob(pattern):
        matching_paths.update(path for path in candidates if globs.matches_glob(glob, path))
    if not matching_paths:
        _require_all_matches(pattern, context, includes_initial_files=matches_initial_files)
    return sorted(matching_paths)


def get_workspace_files(context: CheckContext) -> WorkspaceFiles:
    """Return the files of `context` with their concrete type, which is not part of the plugin API."""
    return cast("WorkspaceFiles", context.workspace_files)


def require_complete_listing(glob: str, context: CheckContext) -> None:
    """Raise CheckError if `glob` could match a file in a directory whose content was not listed."""
    for directory in context.evidence.unlisted_directories:
        if globs.can_match_in_directory(glob, directory):
            raise CheckError(f"{directory} has too many files to list, and {format_value(glob)} could match one")


def _require_all_matches(pattern: str, context: CheckContext, *, includes_initial_files: bool) -> None:
    """Raise CheckError if `pattern` could match a file that `context` does not list."""
    files = get_workspace_files(context)
    for glob in files.resolve_glob(pattern):
        require_complete_listing(glob, context)
        if includes_initial_files:
            _require_complete_setup_listing(glob, context)
    files.require_recorded_targets(pattern)


def _require_complete_setup_listing(glob: str, context: CheckContext) -> None:
    """Raise CheckError if `glob` could match a file that the setup created and that was not recorded."""
    for directory in context.evidence.unlisted_setup_directories:
        if directory == "." or globs.matches_glob(glob, directory) or globs.can_match_in_directory(glob, directory):
            raise CheckError(
                f"the setup created too many files in {directory} to list, and {format_value(glob)} could match one. "
                "Use a `command` check"
            )


def _require_answer_value(context: CheckContext) -> Any:
    """Return the JSON answer in `context`. Raise MissingValueError if the reply has no valid JSON."""
    answer = context.answer
    if answer.value is MISSING:
        detail = f" ({answer.parse_error})" if answer.parse_error else ""
        reply = format_value(context.text.strip(), 160)
        raise MissingValueError(f"no valid JSON in the reply{detail}: {reply}", _NO_JSON_CAUSE)
    return answer.value


def _requires_object_root(field_path: str) -> bool:
    """Return whether `field_path` is a dotted path that starts with a key and not with a list index."""
    keys = split_dotted_path(field_path)
    return keys is not None and not keys[0][0].isdigit()


def _get_result_rank(result: CheckResult) -> int:
    return get_status_rank(result.status)
