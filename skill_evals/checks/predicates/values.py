"""Predicates on a value as a whole: its state, its length, its schema or a reviewer's assessment of it."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, override

from msgspec import Meta
from msgspec.structs import replace

from skill_evals.checks.base import CheckContext, CheckRequirements, NonEmptyText, NonNegativeInt
from skill_evals.checks.json_extraction import LIST_ROOT_KEY
from skill_evals.checks.matchers import is_empty_value
from skill_evals.checks.message_scope import (
    MessageScope,
    require_earlier_turn_messages,
    select_messages,
    validate_scope,
)
from skill_evals.checks.predicates.base import FieldOperand, MissingValueError, ValueEvaluation, ValuePredicate
from skill_evals.model.results import CheckResult, ReviewQuestion, Status
from skill_evals.text.field_paths import MISSING, get_field_value, is_field_absent
from skill_evals.text.formatting import format_value
lazy from skill_evals.checks.json_schema import list_schema_errors, reject_ignored_keywords, validate_json_schema


class StatePredicate(ValuePredicate, frozen=True, kw_only=True):
    """A predicate on whether the value is in one fixed state, such as empty."""

    state_label: ClassVar[str]
    """The name of the state in messages."""

    def is_in_state(self, value: Any) -> bool:
        raise NotImplementedError

    @override
    def grade_value(self, value: Any) -> CheckResult:
        if self.is_in_state(value) != self.negate:
            return self.build_pass_result()
        actual = "absent" if value is MISSING else format_value(value)
        requirement = "must not be" if self.negate else "must be"
        return self.build_fail_result(f"{self.subject_label} is {actual}, and {requirement} {self.state_label}")


class FieldTrueCheck(StatePredicate, frozen=True, kw_only=True):
    """Passes if `field` is the boolean true. If negated, the field must be false or null."""

    type = "field_true"
    digest_name = "FieldTrue"
    state_label = "true"
    field: FieldOperand

    @override
    def is_content_specific(self) -> bool:
        return True

    @override
    def is_in_state(self, value: Any) -> bool:
        return value is True

    @override
    def grade_value(self, value: Any) -> CheckResult:
        if self.negate and not (value is None or isinstance(value, bool)):
            return self.build_fail_result(f"{self.subject_label} is {format_value(value)}, and must be false or null")
        return super().grade_value(value)


class EmptyCheck(StatePredicate, frozen=True, kw_only=True):
    """Passes if the value is null, a blank string, [] or {}."""

    type = "empty"
    digest_name = "Empty"
    state_label = "empty"

    @override
    def is_in_state(self, value: Any) -> bool:
        return is_empty_value(value)


class NonEmptyCheck(StatePredicate, frozen=True, kw_only=True):
    """Passes if the value exists and is not null, a blank string, [] or {}."""

    type = "non_empty"
    digest_name = "NonEmpty"
    state_label = "non-empty"

    @override
    def is_in_state(self, value: Any) -> bool:
        return not is_empty_value(value)


class AbsentCheck(StatePredicate, frozen=True, kw_only=True):
    """Passes if `field` does not exist or selects no item. A field whose value is null exists."""

    type = "absent"
    digest_name = "Absent"
    state_label = "absent"
    field: FieldOperand

    @override
    def grade_field(self, answer: Any, path: str) -> CheckResult:
        if is_field_absent(answer, path):
            return self.grade_value(MISSING)
        value = get_field_value(answer, path)
        if value is MISSING:
            return self.build_fail_result(
                f"{self.subject_label} filters by a key that no item has, or filters a value that is not a list"
            )
        return self.grade_value(value)

    @override
    def is_in_state(self, value: Any) -> bool:
        return value is MISSING


class MaxLengthCheck(ValuePredicate, frozen=True, kw_only=True):
    """Passes if the value has at most `max` characters, items or keys."""

    type = "max_length"
    digest_name = "MaxLength"
    max: NonNegativeInt
    scope: MessageScope | None = None

    @override
    def validate(self) -> None:
        super().validate()
        validate_scope(self.scope, self.field_path or self.file)

    @override
    def grade_reply_text(self, context: CheckContext) -> CheckResult:
        if self.scope == "all_messages":
            require_earlier_turn_messages(context)
        return self.grade_value("".join(select_messages(context, self.scope, is_forbidden=False)))

    @override
    def evaluate_value(self, value: Any) -> ValueEvaluation:
        if not isinstance(value, str | list | dict):
            raise MissingValueError(f"{self.name}: {self.subject_label} is {format_value(value)}, which has no length")
        if isinstance(value, str) and self.field_path is None:
            value = value.strip()  # The newline that ends a program's output is not part of the reply.
        length = len(value)
        return ValueEvaluation(length <= self.max, lambda: f"has length {length} (max is {self.max})")


class JsonSchemaCheck(ValuePredicate, frozen=True, kw_only=True):
    """Passes if the JSON answer, or its `field`, is valid under `schema`."""

    type = "json_schema"
    digest_name = "JsonSchema"
    requires_json = True
    schema: Annotated[dict[str, Any] | bool, Meta(description="A JSON Schema. Remote references are never fetched.")]

    @property
    @override
    def top_level_keys(self) -> tuple[str, ...]:
        if self.field_path:
            return super().top_level_keys
        keys: list[str] = []
        list_root_keys = []
        for subschema in _iter_root_schemas(self.schema):
            keys += _list_keyword_entries(subschema, "required")
            keys += _list_keyword_entries(subschema, "properties")
            if subschema.get("type") == "array" or "items" in subschema:
                list_root_keys.append(LIST_ROOT_KEY)
        return (*keys, *list_root_keys)

    @override
    def is_content_specific(self) -> bool:
        if self.negate:
            return False
        return any(subschema.get("required") or subschema.get("enum") for subschema in _iter_root_schemas(self.schema))

    @override
    def validate(self) -> None:
        super().validate()
        validate_json_schema(self.schema, ("schema",))
        reject_ignored_keywords(self.schema, ("schema",))

    @override
    def evaluate_value(self, value: Any) -> ValueEvaluation:
        errors = list_schema_errors(self.schema, value)
        if errors:
            return ValueEvaluation(False, lambda: "\n  ".join(["violates the schema", *errors]))
        return ValueEvaluation(True, lambda: "is valid")


class RubricCheck(ValuePredicate, frozen=True, kw_only=True):
    """Passes if the judge, or a person who reviews the run, confirms the statement `rubric`."""

    type = "judge"
    digest_name = "Rubric"
    rubric: NonEmptyText

    @override
    def get_requirements(self) -> CheckRequirements:
        return replace(super().get_requirements(), needs_reviewer=True)

    @override
    def grade_value(self, value: Any) -> CheckResult:
        turn_prefix = f"In turn {self.turn}: " if self.turn else ""
        subject_prefix = f"About {self.subject_label}: " if self.field_path or self.file else ""
        question = ReviewQuestion(turn_prefix + subject_prefix + self.rubric, expected_answer=not self.negate)
        return CheckResult(self.name, Status.MANUAL, f"{self.name}: needs a reviewer", questions=(question,))

    @override
    def describe(self) -> str:
        if self.field_path or self.file or self.turn:
            return super().describe()
        return f"not {self.rubric}" if self.negate else self.rubric


def _iter_root_schemas(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield `schema` and the subschemas that apply to the same value, through `$ref`, `allOf`, `anyOf` or `oneOf`."""
    pending_schemas = [schema]
    visited_ids = set()
    while pending_schemas:
        subschema = pending_schemas.pop()
        if not isinstance(subschema, dict) or id(subschema) in visited_ids:
            continue
        visited_ids.add(id(subschema))
        yield subschema
        for keyword in ("allOf", "anyOf", "oneOf"):
            pending_schemas += _list_keyword_entries(subschema, keyword)
        reference = str(subschema.get("$ref"))
        if reference.startswith("#/"):
            pending_schemas.append(_resolve_local_reference(schema, reference))


def _list_keyword_entries(schema: dict[str, Any], keyword: str) -> list[Any]:
    """Return the items of the list, or the keys of the object, that `schema` has under `keyword`."""
    value = schema.get(keyword)
    return list(value) if isinstance(value, list | dict) else []


def _resolve_local_reference(schema: Any, reference: str) -> Any:
    """Return the member of `schema` that `reference`, such as `#/$defs/item`, points to, or None."""
    target = schema
    for key in reference.split("/")[1:]:
        if not isinstance(target, dict):
            return None
        target = target.get(key)
    return target
