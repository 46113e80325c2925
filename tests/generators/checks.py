"""Generates the schemas of assertions.json and expected.json from the check classes."""

import json

import msgspec

from skill_evals.checks.matchers import MATCHER_KEY_PATTERN
from skill_evals.checks.registry import get_predicate_types

SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def generate_files():
    """Return the text of each schema file, by its path in the repository."""
    return {
        "schemas/assertions.schema.json": json.dumps(build_assertions_schema(), indent=2) + "\n",
        "schemas/expected.schema.json": json.dumps(build_expected_schema(), indent=2) + "\n",
    }


def build_assertions_schema():
    definitions = {}
    conditions = []
    for name, predicate_class in sorted(get_predicate_types().items()):
        definitions[name] = build_predicate_definition(predicate_class)
        has_type = {"properties": {"type": {"const": name}}, "required": ["type"]}
        conditions.append({"if": has_type, "then": {"$ref": f"#/$defs/{name}"}})
    return {
        "$schema": SCHEMA_DIALECT,
        "title": "assertions.json: named predicates",
        "type": "object",
        "properties": {"$schema": {"type": "string"}},
        "additionalProperties": {"$ref": "#/$defs/predicate"},
        "$defs": {
            "predicate": {"allOf": [{"$ref": "#/$defs/typed"}, *conditions]},
            "typed": {"type": "object", "properties": {"type": {"enum": list(definitions)}}, "required": ["type"]},
            **definitions,
        },
    }


def build_predicate_definition(predicate_class):
    """Return the schema of one predicate type. The docstring of `predicate_class` becomes its description."""
    operands = predicate_class.get_operands()
    operand_schemas, definitions = msgspec.json.schema_components([operand.type for operand in operands.values()])
    properties = {"type": {"const": predicate_class.type}}
    for key, operand_schema in zip(operands, operand_schemas, strict=True):
        properties[key] = simplify_schema(operand_schema, definitions)
    required_keys = [key for key, operand in operands.items() if operand.is_required]
    return {
        "description": predicate_class.__doc__,
        "type": "object",
        "properties": properties,
        "required": ["type", *required_keys],
        "propertyNames": {"enum": ["type", *operands]},
    }


def simplify_schema(schema, definitions):
    """Expand the references of `schema` from `definitions`, and drop the null that only denotes an omitted operand."""
    if isinstance(schema, list):
        return [simplify_schema(member, definitions) for member in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        definition_name = schema["$ref"].rpartition("/")[2]
        return simplify_schema(definitions[definition_name], definitions)
    keywords = {
        key: simplify_schema(value, definitions) for key, value in schema.items() if key not in ("default", "title")
    }
    alternatives = [alternative for alternative in keywords.pop("anyOf", ()) if alternative != {"type": "null"}]
    if len(alternatives) > 1 and any("enum" in alternative for alternative in alternatives):
        return {"anyOf": alternatives} | keywords
    # The alternatives differ in type, and each keyword applies to one type. Merging them gives clearer errors.
    merged_keywords = {}
    for alternative in alternatives:
        merged_keywords |= alternative
    if len(alternatives) > 1:
        merged_keywords["type"] = [alternative["type"] for alternative in alternatives]
    return merged_keywords | keywords


def build_expected_schema():
    value = {"$ref": "#/$defs/value"}
    strings = {"type": ["string", "array"], "minLength": 1, "minItems": 1, "items": {"type": "string", "minLength": 1}}
    values = {"type": "array", "minItems": 1, "items": value}
    bounds = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
    matchers = {
        "$contains": {"description": "The value must contain each of these strings.", **strings},
        "$mentions": {"description": "Like $regex, but a mismatch goes to a reviewer with $like.", **strings},
        "$regex": {"description": "Each of these regular expressions must match in the value.", **strings},
        "$any_of": {"description": "The value must match one of these values.", **values},
        "$non_empty": {"description": "If true, the value must not be empty. If false, it must be.", "type": "boolean"},
        "$between": {"description": "The value must be a number within these inclusive bounds.", **bounds},
        "$like": {"description": "The reference wording. A reviewer receives it if $mentions does not match."},
    }
    has_only_plain_keys = {"propertyNames": {"not": {"pattern": MATCHER_KEY_PATTERN}}}
    is_matcher = {
        "propertyNames": {"enum": list(matchers)},
        "anyOf": [{"required": [name]} for name in matchers if name != "$like"],
    }
    return {
        "$schema": SCHEMA_DIALECT,
        "title": "expected.json: the fields and predicates that a reply must satisfy",
        "type": "object",
        **has_only_plain_keys,
        "additionalProperties": value,
        "$defs": {
            "value": {
                "items": value,
                "properties": matchers,
                "additionalProperties": value,
                "anyOf": [has_only_plain_keys, is_matcher],
            }
        },
    }
