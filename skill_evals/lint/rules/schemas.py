"""Rules for the JSON Schemas that validate answers."""

from collections.abc import Iterator
from typing import Any

from skill_evals.checks.predicates.values import JsonSchemaCheck
from skill_evals.errors import CheckError
from skill_evals.lint.context import LintContext
from skill_evals.lint.expectations import build_literal_answer
from skill_evals.model.diagnostics import KeyPath, Problem, SourceOrigin
from skill_evals.text.formatting import format_value
lazy from skill_evals.checks.json_schema import list_schema_errors
lazy from skill_evals.checks.schema_keywords import iter_subschemas

# Keywords that do not constrain the value.
_ANNOTATION_KEYWORDS = frozenset(
    {
        "$schema",
        "$id",
        "id",
        "$anchor",
        "$dynamicAnchor",
        "$comment",
        "title",
        "description",
        "default",
        "examples",
        "example",
        "deprecated",
        "readOnly",
        "writeOnly",
        "contentEncoding",
        "contentMediaType",
    }
)
# Synonyms of a `format` value, each with the name that JSON Schema defines. A misspelling is rejected on loading.
_FORMAT_CORRECTIONS = frozendict(timestamp="date-time", ip="ipv4")

type _SchemaTypo = tuple[KeyPath, str, str]
"""The key path, the message and the fix of a mistake in a schema."""


def find_schema_typos(context: LintContext) -> Iterator[Problem]:
    """Report the mistakes in each distinct schema, such as a format that has no effect."""
    visited_origins = set()
    for case, check in context.iter_case_checks():
        if not isinstance(check, JsonSchemaCheck) or check.origin in visited_origins:
            continue
        visited_origins.add(check.origin)
        # An empty key path means that the file itself is the schema.
        root_path = (*check.origin.key_path, "schema") if check.origin.key_path else ()
        for key_path, message, fix in _iter_schema_typos(check.schema, root_path):
            yield context.create_warning("schema-typo", SourceOrigin(check.origin.file, key_path), message, fix, case)


def find_schema_conflicts(context: LintContext) -> Iterator[Problem]:
    """Report the expected answers that violate the schema of their case, and the schemas that cannot be evaluated."""
    for case, check in context.iter_case_checks():
        if not isinstance(check, JsonSchemaCheck) or check.field_path or check.file or check.negate:
            continue
        answer = build_literal_answer(case)
        # The schema is evaluated even if `answer` is empty, to report one that cannot be evaluated.
        try:
            violations = list_schema_errors(check.schema, answer, is_partial=True)
        except (CheckError, ArithmeticError, AttributeError, TypeError) as error:
            yield context.create_error("schema", check.origin, str(error), "Define the complete schema in this file")
            continue
        if not answer:
            continue
        for violation in violations:
            message = f"the expected answer violates {check.name} at {violation}"
            yield context.create_error("schema-conflict", case, message, "Change the expected answer or the schema")


def _iter_schema_typos(schema: Any, root_path: KeyPath) -> Iterator[_SchemaTypo]:
    if schema is True or (isinstance(schema, dict) and schema.keys() <= _ANNOTATION_KEYWORDS):
        yield root_path, "the schema accepts any value", "Add `type` and `required`"
    for key_path, subschema in iter_subschemas(schema, root_path):
        yield from _lint_format(subschema, key_path)
        yield from _lint_required_properties(subschema, key_path)


def _lint_format(schema: dict[str, Any], key_path: KeyPath) -> Iterator[_SchemaTypo]:
    format_name = schema.get("format")
    if isinstance(format_name, str) and format_name.lower() in _FORMAT_CORRECTIONS:
        message = f"the format {format_value(format_name)} is unknown, so it has no effect"
        yield (*key_path, "format"), message, f"Write {_FORMAT_CORRECTIONS[format_name.lower()]}"


def _lint_required_properties(schema: dict[str, Any], key_path: KeyPath) -> Iterator[_SchemaTypo]:
    required_names = schema.get("required")
    forbids_other_keys = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if not forbids_other_keys or not isinstance(required_names, list):
        return
    for name in required_names:
        if name not in schema.get("properties", {}):
            message = f"{format_value(name)} is required, but is not in properties and additionalProperties is false"
            yield (*key_path, "required"), message, "Correct its spelling, or add it to properties"
