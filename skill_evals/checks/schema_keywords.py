"""Detection of the keywords and formats in a JSON Schema that a validator would ignore, so that they check nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import regex

from skill_evals.checks.base import OperandError
from skill_evals.model.diagnostics import KeyPath
from skill_evals.text.formatting import format_suggestion, format_value

_ANNOTATION_KEYWORDS = frozenset(
    {
        *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment"),
        *("contentEncoding", "contentMediaType", "contentSchema"),
    }
)
_STRUCTURAL_KEYWORDS = frozenset(
    {"$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$defs", "definitions"}
)
_MODIFIER_KEYWORDS = frozendict(
    {
        "if": ("then", "else"),
        "dependentRequired": ("minContains", "maxContains"),  # Both were added in draft 2019-09.
        "minimum": ("exclusiveMinimum", "exclusiveMaximum"),
        "properties": ("required",),
    }
)
"""The keywords that can lack a validator of their own, by a keyword that identifies the dialects that apply them."""
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
"""The keywords whose value maps arbitrary names to subschemas."""
_SCHEMA_KEYWORDS = frozenset(
    {
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends", "disallow", "type"),
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    }
)
"""The keywords whose value can be a subschema or a list of them, in any dialect."""
_STANDARD_FORMATS = (
    *("date", "time", "date-time", "duration", "email", "idn-email", "hostname", "idn-hostname", "ipv4", "ipv6"),
    *("uri", "uri-reference", "iri", "iri-reference", "uri-template", "uuid", "regex"),
    *("json-pointer", "relative-json-pointer"),
)
_MIN_LENGTH_FOR_TWO_EDITS = 8


def iter_subschemas(schema: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Yield `schema` and each of its subschemas once, with its path under `key_path`. Boolean schemas are omitted."""
    pending_entries: list[tuple[KeyPath, Any]] = [((), schema)]
    visited_ids = set()
    for path, subschema in pending_entries:  # The loop also visits the entries that it appends.
        if not isinstance(subschema, dict) or id(subschema) in visited_ids:
            continue
        visited_ids.add(id(subschema))
        yield (*key_path, *path), subschema
        pending_entries += _iter_child_schemas(subschema, path)
        reference = subschema.get("$ref")
        if isinstance(reference, str) and reference.startswith("#/"):
            with suppress(LookupError, TypeError, ValueError):  # Validation reports an unresolvable reference.
                pending_entries.append(_resolve_pointer(schema, reference))


def reject_unknown_keywords(subschema: dict[str, Any], dialect: Any, key_path: KeyPath) -> None:
    """Raise OperandError under `key_path` if the validator class `dialect` would ignore a keyword of `subschema`."""
    known_keywords = _collect_known_keywords(dialect)
    for keyword in subschema:
        if keyword in known_keywords or keyword.startswith("x-"):
            continue
        suggestion = format_suggestion(keyword, sorted(known_keywords))
        message = f"unknown keyword in JSON Schema dialect {dialect.ID_OF(dialect.META_SCHEMA)}"
        fix = f"{suggestion} (declare a field under `properties`, and prefix a custom annotation with x-)"
        raise OperandError("unknown-key", (*key_path, keyword), message, fix)


def reject_misspelled_format(subschema: dict[str, Any], key_path: KeyPath) -> None:
    """Raise OperandError under `key_path` if the `format` of `subschema` is a near spelling of a standard format."""
    name = subschema.get("format")
    if not isinstance(name, str) or name in _STANDARD_FORMATS:
        return
    for standard_name in _STANDARD_FORMATS:
        if _is_near_spelling(name, standard_name):
            fix = f"Did you mean {format_value(standard_name)}?"
            raise OperandError("schema", (*key_path, "format"), f"unknown format {format_value(name)}", fix)


def _iter_child_schemas(schema: dict[str, Any], key_path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each value that is directly under `schema` and can be a subschema, with its path under `key_path`."""
    for keyword, value in schema.items():
        if keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            for name, member in value.items():
                yield (*key_path, keyword, name), member
        elif keyword in _SCHEMA_KEYWORDS and isinstance(value, list):
            for index, member in enumerate(value):
                yield (*key_path, keyword, index), member
        elif keyword in _SCHEMA_KEYWORDS:
            yield (*key_path, keyword), value


def _resolve_pointer(schema: Any, reference: str) -> tuple[KeyPath, Any]:
    """Return the path and the value in `schema` that the local `reference`, such as `#/$defs/item`, points to."""
    key_path: KeyPath = ()
    target = schema
    for token in unquote(reference).split("/")[1:]:
        key = int(token) if isinstance(target, list) else token.replace("~1", "/").replace("~0", "~")
        key_path = (*key_path, key)
        target = target[key]
    return key_path, target


def _collect_known_keywords(dialect: Any) -> set[str]:
    keywords = {*dialect.VALIDATORS, *_ANNOTATION_KEYWORDS, *_STRUCTURAL_KEYWORDS}
    for keyword, modifiers in _MODIFIER_KEYWORDS.items():
        if keyword in dialect.VALIDATORS:
            keywords.update(modifiers)
    if "id" in dialect.META_SCHEMA:  # Drafts 3 and 4 use it instead of `$id`.
        keywords.add("id")
    return keywords


def _is_near_spelling(name: str, standard_name: str) -> bool:
    """Return whether `name` differs from `standard_name` only by case, punctuation, transposition or a few edits."""
    letters = re.sub(r"[\W_]", "", name.lower())
    standard_letters = standard_name.replace("-", "")
    if sorted(letters) == sorted(standard_letters):
        return True
    max_edits = 2 if len(standard_letters) >= _MIN_LENGTH_FOR_TWO_EDITS else 1
    return regex.fullmatch(f"(?:{standard_letters}){{e<={max_edits}}}", letters) is not None
