"""Conversion of jsonschema's validation errors to messages that say what to change."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
lazy from jsonschema import ValidationError

from skill_evals.model.diagnostics import KeyPath
from skill_evals.text.formatting import format_suggestion, format_value, truncate_text

_MAX_VALUE_LENGTH = 60


class SchemaViolation(Struct, frozen=True):
    """The reason why a value is invalid. `key_path` is relative to the value that was validated."""

    rule: str
    key_path: KeyPath
    message: str
    fix: str = ""


def select_violation(errors: Iterable[ValidationError]) -> SchemaViolation | None:
    """Return the most useful of `errors` as a violation, or None if there are no errors."""
    # A misspelled key also causes a `required` error for the correct key. The misspelling is the one to report.
    error = min(errors, key=lambda error: error.validator == "required", default=None)
    if error is None:
        return None
    if error.validator == "anyOf":
        return _convert_union_error(error)
    return _convert_error(error)


def _convert_union_error(error: ValidationError) -> SchemaViolation:
    """Report the error of the branch whose type the value has. If there is no such branch, report the valid types."""
    branch_errors = error.context or ()
    rejected_branches = set()
    type_names = []
    for branch_error in branch_errors:
        if branch_error.validator == "type" and not branch_error.relative_path:
            rejected_branches.add(branch_error.relative_schema_path[0])
            type_names.append(str(branch_error.validator_value))
    violation = select_violation(
        branch_error for branch_error in branch_errors if branch_error.relative_schema_path[0] not in rejected_branches
    )
    return violation or _create_type_violation(error, _join_type_names(type_names))


def _convert_error(error: ValidationError) -> SchemaViolation:
    key_path = tuple(error.absolute_path)
    value: Any = error.instance
    constraint: Any = error.validator_value
    schema: Any = error.schema
    if "propertyNames" in error.schema_path:
        fix = format_suggestion(value, constraint)
        return SchemaViolation("unknown-key", (*key_path, value), "not an operand of this type", fix)
    match error.validator:
        case "additionalProperties":
            unknown_keys = [key for key in value if key not in schema["properties"]]
            valid_keys = [key for key in schema["properties"] if key != "$schema"]
            fix = format_suggestion(unknown_keys[0], valid_keys)
            return SchemaViolation("unknown-key", (*key_path, unknown_keys[0]), "unknown key", fix)
        case "enum":
            valid_values = [option for option in constraint if isinstance(option, str)]
            return _create_value_violation(error, format_suggestion(str(value), valid_values))
        case "type":
            expected_type = constraint if isinstance(constraint, str) else _join_type_names(constraint)
            return _create_type_violation(error, expected_type)
        case "required":
            missing_keys = [key for key in constraint if key not in value]
            return SchemaViolation("schema", key_path, f"{format_value(missing_keys[0])} is missing")
        case "minLength" | "minItems":
            return SchemaViolation("schema", key_path, "must not be empty")
        case "pattern":
            return _create_value_violation(error, schema.get("description", ""))
    return SchemaViolation("schema", key_path, truncate_text(error.message))


def _join_type_names(type_names: Iterable[str]) -> str:
    return " or ".join(type_name for type_name in type_names if type_name != "null")


def _create_type_violation(error: ValidationError, expected_type: str) -> SchemaViolation:
    message = f"must be of type {expected_type}, not {format_value(error.instance, _MAX_VALUE_LENGTH)}"
    return SchemaViolation("schema", tuple(error.absolute_path), message)


def _create_value_violation(error: ValidationError, fix: str) -> SchemaViolation:
    message = f"unknown value {format_value(error.instance, _MAX_VALUE_LENGTH)}"
    return SchemaViolation("schema", tuple(error.absolute_path), message, fix)
