"""Validation against a user's JSON Schema, without network access and within the time limit of a check."""

import re
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from skill_evals.checks.base import OperandError, validate_pattern
from skill_evals.checks.comparison import collect_json_keys, get_scalar_comparison_key
from skill_evals.checks.matchers import is_number
from skill_evals.checks.schema_keywords import iter_subschemas, reject_misspelled_format, reject_unknown_keywords
from skill_evals.errors import CheckError
from skill_evals.model.diagnostics import KeyPath
from skill_evals.text import patterns
from skill_evals.text.formatting import format_key_path, format_single_line, format_value, truncate_text
from skill_evals.text.patterns import CpuTimeLimit, enforce_time_limit

_MAX_REPORTED_ERRORS = 5
_COMPLETE_VALUE_KEYWORDS = ("required", "dependentRequired", "minProperties", "anyOf", "oneOf", "not", "contains")
"""The keywords that a value can violate merely because it is incomplete."""
_DATA_KEYWORDS = ("const", "enum", "default", "examples")
"""The keywords whose values are data, not subschemas."""
_DURATION_TIME = r"(?:T(?=\d)(?:\d+H)?(?:\d+M)?(?:\d+(?:[.,]\d+)?S)?)?"
# The `Mailbox` grammar of RFC 5321, with the non-ASCII letters of RFC 6531.
_EMAIL_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]++"
_EMAIL_LOCAL_PART = rf'{_EMAIL_ATOM}(?:\.{_EMAIL_ATOM})*+|"(?:[^"\\\r\n]|\\.)*+"'
_DOMAIN_LABEL = r"[^\W_]++(?:-++[^\W_]++)*+"
_EMAIL_DOMAIN = rf"{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})*+|\[(?:[0-9.]++|IPv6:[0-9A-Fa-f:.]++)\]"
# jsonschema accepts any string with an @ as an email address, and needs a slow package for durations.
_FORMAT_PATTERNS = frozendict(
    email=re.compile(rf"(?:{_EMAIL_LOCAL_PART})@(?:{_EMAIL_DOMAIN})"),
    duration=re.compile(rf"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?{_DURATION_TIME})"),
)
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|[^\]\\]|\\.)*+\]|[$.]", re.S)
_INLINE_FLAGS = re.compile(r"\(\?[a-z]+[:)]")
_ECMA_REPLACEMENTS = frozendict({"$": r"\Z", ".": r"[^\n\r\u2028\u2029]"})

ValidationErrors = Iterator[ValidationError]
KeywordValidator = Callable[[Any, Any, Any, Any], ValidationErrors | None]
"""jsonschema calls it with the validator, the keyword's value, the value to validate and the enclosing schema."""


def validate_json_schema(schema: Any, key_path: KeyPath) -> None:
    """Raise OperandError, located under `key_path`, if `schema` or a pattern in it is invalid."""
    try:
        _get_dialect(schema).check_schema(schema, format_checker=None)
        subschemas = list(iter_subschemas(schema, key_path))
    except SchemaError as error:
        message = f"invalid JSON Schema: {format_single_line(error.message)}"
        raise OperandError("schema", (*key_path, *error.absolute_path), message) from None
    except RecursionError:
        raise OperandError("schema", key_path, "the JSON Schema is nested too deeply") from None
    for subschema_path, subschema in subschemas:
        if isinstance(subschema.get("pattern"), str):
            validate_pattern(subschema["pattern"], "", (*subschema_path, "pattern"))
        if isinstance(subschema.get("patternProperties"), dict):
            for pattern in subschema["patternProperties"]:
                validate_pattern(pattern, "", (*subschema_path, "patternProperties", pattern))


def reject_ignored_keywords(schema: Any, key_path: KeyPath) -> None:
    """Raise OperandError, located under `key_path`, if `schema` has an unknown keyword or a misspelled format."""
    dialect = _get_dialect(schema)
    for subschema_path, subschema in iter_subschemas(schema, key_path):
        reject_unknown_keywords(subschema, dialect, subschema_path)
        reject_misspelled_format(subschema, subschema_path)


def list_schema_errors(schema: Any, value: Any, *, is_partial: bool = False) -> list[str]:
    """Return a message for each of the first violations of `schema` by `value`.

    Set `is_partial` if an answer may add keys to `value`. Raise CheckError if a reference cannot be resolved or
    recurses infinitely, or if the time limit is exceeded.
    """
    try:
        with CpuTimeLimit():
            errors = _collect_errors(schema, value, is_partial)
    except Unresolvable as error:
        message = f"cannot resolve the schema's reference to {error.ref}: a remote schema is never fetched"
        raise CheckError(message) from None
    except RecursionError:
        raise CheckError("the schema's references recurse infinitely") from None
    messages = []
    for violation in errors:
        location = format_key_path(tuple(violation.absolute_path)) or "top level"
        messages.append(f"{location}: {truncate_text(violation.message)}")
    return messages


def _collect_errors(schema: Any, value: Any, is_partial: bool) -> list[ValidationError]:
    prepared_schema = _copy_without_dialect(schema)
    _expand_key_patterns(prepared_schema, value)
    validator_class = _build_validator_class(_get_dialect(schema))
    validator = validator_class(prepared_schema, registry=Registry(), format_checker=_build_format_checker())
    errors = []
    for error in validator.iter_errors(value):
        if is_partial and error.validator in _COMPLETE_VALUE_KEYWORDS:
            continue
        errors.append(error)
        if len(errors) == _MAX_REPORTED_ERRORS:
            break
    return errors


def _get_dialect(schema: Any) -> Any:
    """Return the validator class that the `$schema` of `schema` names. The default is draft 2020-12."""
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        return validator_for(schema, Draft202012Validator)
    return Draft202012Validator


def _copy_without_dialect(schema: Any) -> Any:
    """Copy `schema` without `$schema` keywords, which would make jsonschema use a validator with no time limit."""
    if isinstance(schema, list):
        return list(map(_copy_without_dialect, schema))
    if not isinstance(schema, dict):
        return schema
    schema_copy = {}
    for key, member in schema.items():
        if key in _DATA_KEYWORDS:
            schema_copy[key] = member
        elif not (key == "$schema" and isinstance(member, str)):
            schema_copy[key] = _copy_without_dialect(member)
    return schema_copy


def _expand_key_patterns(schema: Any, value: Any) -> None:
    """Replace each pattern of `patternProperties` in `schema` with an alternation of the keys of `value` it matches.

    This is needed only with `unevaluatedProperties`, for which jsonschema runs those patterns with no time limit.
    """
    subschemas = [subschema for _, subschema in iter_subschemas(schema)]
    if not any("unevaluatedProperties" in subschema for subschema in subschemas):
        return
    keys = collect_json_keys(value)
    for subschema in subschemas:
        if not isinstance(subschema.get("patternProperties"), dict):
            continue
        expanded_rules = {}
        for index, (pattern, rule) in enumerate(subschema["patternProperties"].items()):
            matching_keys = [re.escape(key) for key in keys if _matches_pattern(pattern, key)]
            if matching_keys:
                # The comment with the index keeps apart two patterns that match the same keys.
                expanded_rules[rf"(?#{index})\A(?:{'|'.join(matching_keys)})\Z"] = rule
        subschema["patternProperties"] = expanded_rules


@cache
def _build_format_checker() -> FormatChecker:
    checker = FormatChecker(())
    checker.checkers.update(Draft202012Validator.FORMAT_CHECKER.checkers)
    for name, pattern in _FORMAT_PATTERNS.items():
        checker.checks(name)(partial(_matches_format, pattern))
    return checker


def _matches_format(pattern: re.Pattern[str], value: object) -> bool:
    return not isinstance(value, str) or pattern.fullmatch(value) is not None


@cache
def _build_validator_class(dialect: Any) -> Any:
    """Extend the validator class `dialect` so that every keyword and every pattern is subject to the time limits."""
    validators = dialect.VALIDATORS | {
        "pattern": _validate_string_pattern,
        "patternProperties": _validate_pattern_properties,
        "additionalProperties": partial(_validate_additional_properties, dialect),
        "uniqueItems": _validate_unique_items,
        "multipleOf": _validate_divisibility,
    }
    limited_validators = {keyword: _add_time_limit(validator) for keyword, validator in validators.items()}
    return extend(dialect, limited_validators)  # type: ignore[no-untyped-call]


def _add_time_limit(validate_keyword: KeywordValidator) -> KeywordValidator:
    def validate_within_limit(validator: Any, rule: Any, value: Any, schema: Any) -> ValidationErrors | None:
        enforce_time_limit()
        return validate_keyword(validator, rule, value, schema)

    return validate_within_limit


def _matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `pattern`, an ECMA-262 regular expression, matches anywhere in `text`."""
    return patterns.search_pattern(_translate_ecma_pattern(pattern), text) is not None


@lru_cache(maxsize=4096)
def _translate_ecma_pattern(pattern: str) -> str:
    """Give `$`, `.` and the digit and word classes in `pattern` ECMA-262 semantics, unless it has inline flags."""
    if _INLINE_FLAGS.search(pattern):
        return pattern
    return _PATTERN_TOKEN.sub(_translate_ecma_token, pattern)


def _translate_ecma_token(match: re.Match[str]) -> str:
    token = match[0]
    # The ASCII flag would also restrict a Unicode property in the same character class.
    if re.search(r"\\[dDwWbB]", token) and not re.search(r"\\[pP]", token):
        return f"(?a:{token})"
    return _ECMA_REPLACEMENTS.get(token, token)


def _validate_string_pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> ValidationErrors:
    if isinstance(value, str) and not _matches_pattern(pattern, value):
        yield ValidationError(f"{format_value(value)} does not match /{pattern}/")


def _validate_pattern_properties(validator: Any, rules: Any, value: Any, _schema: Any) -> ValidationErrors:
    if not isinstance(value, dict):
        return
    for pattern, rule in rules.items():
        for key in value:
            if _matches_pattern(pattern, key):
                yield from validator.descend(value[key], rule, path=key, schema_path=pattern)


def _validate_additional_properties(dialect: Any, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    """Call the validator of `dialect` with the keys that `patternProperties` matches, so that it runs no pattern."""
    declared_keys = set(schema.get("properties", ()))
    if isinstance(value, dict):
        key_patterns = schema.get("patternProperties", ())
        for key in value:
            if any(_matches_pattern(pattern, key) for pattern in key_patterns):
                declared_keys.add(key)
    return dialect.VALIDATORS["additionalProperties"](validator, rule, value, {"properties": declared_keys})


def _validate_divisibility(_validator: Any, divisor: float, value: Any, _schema: Any) -> ValidationErrors:
    """Use decimal arithmetic, because in binary floating point 19.99 is not a multiple of 0.01."""
    if is_number(value) and Fraction(str(value)) % Fraction(str(divisor)):
        yield ValidationError(f"{format_value(value)} is not a multiple of {divisor}")


def _validate_unique_items(_validator: Any, is_required: bool, value: Any, _schema: Any) -> ValidationErrors:
    """Detect duplicates by hashing. jsonschema compares every pair of objects, which takes minutes on a long list."""
    if is_required and isinstance(value, list) and len(set(map(_to_hashable, value))) < len(value):
        yield ValidationError(f"{format_value(value, 120)} has an item twice")


def _to_hashable(value: Any) -> Hashable:
    """Convert `value` to a key that is equal for equal JSON values."""
    if isinstance(value, dict):
        return frozenset(zip(value, map(_to_hashable, value.values()), strict=True))
    if isinstance(value, list):
        return ("list", *map(_to_hashable, value))
    return get_scalar_comparison_key(value)
