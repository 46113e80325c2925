"""Reading of `expected` and `assertions`, which have the same meaning in every format.

Checks are validated as they are read, so that an invalid one is reported before any agent call is paid for.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, OperandError, Predicate, TurnPredicate
from skill_evals.checks.fields import DEFAULT_PROSE_FIELDS, FieldCheck
from skill_evals.checks.matchers import TEXT_MATCHERS, is_matcher_key, unescape_answer_key, validate_matchers
from skill_evals.checks.predicates.values import RubricCheck
from skill_evals.checks.registry import find_predicate_type, get_predicate_types, list_predicate_names
from skill_evals.formats.common.fake_references import validate_checked_host, validate_states
from skill_evals.model.diagnostics import KeyPath, SourceOrigin
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text.formatting import format_count, format_suggestion, format_value
lazy from skill_evals.checks.json_schema import reject_ignored_keywords, validate_json_schema
lazy from skill_evals.project.yaml_parser import coerce_scalars_to_json, coerce_scalars_to_type


class ExpectedFields(Struct, frozen=True):
    """An `expected` object and its location."""

    values_by_key: dict[str, Any]
    document: Document
    key_path: KeyPath


def read_expected_fields(document: Document, key_path: KeyPath, members: dict[str, Any]) -> ExpectedFields:
    """Return the `expected` object `members`, which is at `key_path`, with YAML scalars coerced to JSON types."""
    if document.has_inferred_types:
        members = coerce_scalars_to_json(members, frozenset(TEXT_MATCHERS))
    return ExpectedFields(members, document, key_path)


def read_assertions(document: Document, key_path: KeyPath, specs: dict[str, Any]) -> dict[str, Predicate]:
    """Return the predicates of the `assertions` object `specs`, which is at `key_path`, by name."""
    predicates = {}
    for name, spec in specs.items():
        if name != "$schema":
            predicates[name] = read_assertion(document, (*key_path, name), name, spec)
    return predicates


def read_assertion(document: Document, key_path: KeyPath, name: str, spec: Any) -> Predicate:
    """Return the predicate that `spec` declares, after coercing its YAML scalars to the types of the operands."""
    if document.has_inferred_types:
        spec = _coerce_operands(spec)
    return read_predicate(document, key_path, name, spec)


def read_predicate(document: Document, key_path: KeyPath, name: str, spec: Any) -> Predicate:
    """Return the predicate that the JSON value `spec` declares at `key_path`, as a check called `name`.

    Raise InputError if `spec` is invalid, and UsageError if its type belongs to a plugin that cannot be loaded.
    """
    predicate = _convert_predicate(document, key_path, spec)
    predicate = replace(predicate, name=name, origin=document.get_origin(*key_path))
    # Suites repeat their predicates from case to case, and validation is most of the cost of loading.
    cache_key = repr(spec)
    if cache_key not in document.project.validated_predicate_specs:
        with _locate_operand_errors(document, key_path):
            predicate.validate()
        document.project.validated_predicate_specs.add(cache_key)
    return predicate


def create_rubric_check(name: str, origin: SourceOrigin, statement: str) -> Predicate:
    """Return a check that asks a reviewer whether `statement` is true of the reply."""
    return RubricCheck(name=name, origin=origin, rubric=statement)


def build_checks(
    expected: Sequence[ExpectedFields],
    predicates: Mapping[str, Predicate],
    *,
    opt_in_predicates: Mapping[str, Predicate] = frozendict(),
    prose_fields: Collection[str] = (),
    unordered_fields: Collection[str] = (),
) -> tuple[Check, ...]:
    """Return a check for each key of the `expected` objects, followed by the remaining `predicates`.

    If several objects have a key, the last one takes precedence. The value of a key that names a predicate specifies
    whether that predicate must be satisfied. `opt_in_predicates` apply only if a key names them. `prose_fields` extend
    `DEFAULT_PROSE_FIELDS`.
    """
    checks: dict[str, Check] = {}
    predicate_names = predicates.keys() | opt_in_predicates.keys()
    for fields in expected:
        field_checks = _read_field_checks(fields, predicate_names, prose_fields, unordered_fields)
        for key in fields.values_by_key:
            if key in field_checks:
                checks[key] = field_checks[key]
            elif key in predicate_names:
                predicate = predicates.get(key) or opt_in_predicates[key]
                checks[key] = _apply_expected_result(predicate, fields, key)
    for name, predicate in predicates.items():
        checks.setdefault(name, predicate)
    return tuple(checks.values())


def bind_case_checks(project: Project, case: Case) -> Case:
    """Return `case` with each predicate bound to the skill under test.

    Raise InputError if a predicate or a fake's rule refers to a turn, skill, host or state that the case lacks.
    """
    validate_states(project, case)
    skill_name = _get_tested_skill_name(case)
    checks = list(case.checks)
    for index, check in enumerate(case.checks):
        if isinstance(check, Predicate):
            checks[index] = _bind_predicate(project, check, skill_name, case)
    return replace(case, checks=tuple(checks))


def validate_user_schema(document: Document, key_path: KeyPath, schema: Any) -> None:
    """Raise InputError if `schema`, which is at `key_path`, is not a valid JSON Schema."""
    with _locate_operand_errors(document, key_path):
        validate_json_schema(schema, ())


def validate_output_schema(document: Document) -> None:
    """Raise InputError if `document` is not a valid JSON Schema, or has a keyword that validation would ignore."""
    validate_user_schema(document, (), document.data)
    with _locate_operand_errors(document, ()):
        reject_ignored_keywords(document.data, ())


def _get_type_name(spec: Any) -> str | None:
    """Return the `type` of the unvalidated `spec`, or None if it is missing or is not a string."""
    if isinstance(spec, dict) and isinstance(spec.get("type"), str):
        return str(spec["type"])
    return None


def _coerce_operands(spec: Any) -> Any:
    type_name = _get_type_name(spec)
    if type_name is not None and (predicate_type := find_predicate_type(type_name)):
        spec = coerce_scalars_to_type(spec, predicate_type)
    return coerce_scalars_to_json(spec)


def _convert_predicate(document: Document, key_path: KeyPath, spec: Any) -> Predicate:
    type_name = _get_type_name(spec)
    if type_name is None:
        document.validate_value(spec, key_path, "assertions", "typed")
        raise document.create_error("schema", key_path, 'must be an object with a string as "type"')
    predicate_type = find_predicate_type(type_name)
    if predicate_type is None:
        message = f"unknown value {format_value(type_name, 60)}"
        fix = format_suggestion(type_name, sorted(list_predicate_names()))
        raise document.create_error("schema", (*key_path, "type"), message, fix)
    operands = {key: value for key, value in spec.items() if key != "type"}
    if type_name in get_predicate_types():
        return _convert_builtin_operands(document, key_path, operands, predicate_type)
    return _convert_plugin_operands(document, key_path, operands, predicate_type)


def _convert_builtin_operands(
    document: Document, key_path: KeyPath, operands: dict[str, Any], predicate_type: type[Predicate]
) -> Predicate:
    message = "an operand is null, or is not defined for this type"
    # msgspec would accept a null for an optional operand, and the internal fields `$name` and `$origin`.
    if None not in operands.values() and not any(key.startswith("$") for key in operands):
        try:
            return msgspec.convert(operands, predicate_type)
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            message = str(error)
    # The JSON Schemas are generated from the same classes. They are slower to load, but give more precise errors.
    document.validate_value({"type": predicate_type.type} | operands, key_path, "assertions", predicate_type.type)
    raise document.create_error("schema", key_path, message)


def _convert_plugin_operands(
    document: Document, key_path: KeyPath, operands: dict[str, Any], predicate_type: type[Predicate]
) -> Predicate:
    """Convert `operands` to `predicate_type`, which the packaged JSON Schemas do not describe."""
    definitions = predicate_type.get_operands()
    for key, value in operands.items():
        if key not in definitions:
            fix = format_suggestion(key, definitions)
            raise document.create_error("unknown-key", (*key_path, key), "not an operand of this type", fix)
        if value is None:
            raise document.create_error("schema", (*key_path, key), "must not be null")
    return document.convert_value(operands, key_path, predicate_type)


def _read_field_checks(
    fields: ExpectedFields,
    predicate_names: Collection[str],
    extra_prose_fields: Collection[str],
    unordered_fields: Collection[str],
) -> dict[str, FieldCheck]:
    """Return a check for each key of `fields` that is not in `predicate_names`, by key."""
    document, key_path = fields.document, fields.key_path
    prose_names = DEFAULT_PROSE_FIELDS
    if extra_prose_fields:
        prose_names = prose_names.union(extra_prose_fields)
    unordered_names = frozenset(unordered_fields)
    checks = {}
    for key, value in fields.values_by_key.items():
        if key == "$schema" or key in predicate_names:
            continue
        if is_matcher_key(key):
            fix = "Move it under the key whose value it matches, or check the entire reply with a predicate"
            raise document.create_error("schema", (*key_path, key), "a matcher cannot be a top-level key", fix)
        if isinstance(value, list | dict):
            with _locate_operand_errors(document, key_path):
                validate_matchers(value, (key,))
        checks[key] = FieldCheck(
            name=unescape_answer_key(key),
            origin=document.get_origin(*key_path, key),
            expected=value,
            prose_fields=prose_names,
            unordered_fields=unordered_names,
        )
    return checks


def _apply_expected_result(predicate: Predicate, fields: ExpectedFields, key: str) -> Predicate:
    """Return `predicate`, inverted if the value of `key` in `fields` is false or an empty list."""
    value = fields.values_by_key[key]
    if not isinstance(value, bool | list):
        message = f"names a predicate, so it must be true or false, not {format_value(value, 60)}"
        fix = "Change the value, or rename the predicate"
        raise fields.document.create_error("schema", (*fields.key_path, key), message, fix)
    if value:
        return predicate
    return replace(predicate, negate=not predicate.negate)


def _get_tested_skill_name(case: Case) -> str:
    for target in case.targets:
        if target.kind == "skill":
            return target.name
    return case.skill


def _bind_predicate(project: Project, predicate: Predicate, skill_name: str, case: Case) -> Predicate:
    try:
        _validate_turn(predicate, case)
        validate_checked_host(predicate, case.scenario)
        return predicate.bind_skill(skill_name)
    except OperandError:
        # The file is parsed again only on this path, to find the line number.
        with _locate_operand_errors(Document(project, predicate.origin.file), predicate.origin.key_path):
            raise


def _validate_turn(predicate: Predicate, case: Case) -> None:
    turn_count = len(case.scenario.turns) + 1
    if isinstance(predicate, TurnPredicate) and (predicate.turn or 1) > turn_count:
        message = f"is {predicate.turn}, but {case.name} has {format_count(turn_count, 'turn')}"
        raise OperandError("schema", ("turn",), message, "The prompt is turn 1, and `turns` adds the others")


@contextmanager
def _locate_operand_errors(document: Document, key_path: KeyPath) -> Iterator[None]:
    """Convert an OperandError to an InputError whose location is relative to `key_path` in `document`."""
    try:
        yield
    except OperandError as error:
        raise document.create_error(error.rule, (*key_path, *error.key_path), error.message, error.fix) from None
