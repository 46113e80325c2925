"""Generate the JSON Schema of the config file."""

import json

import msgspec

from skill_evals.cli.config import get_config_keys
from skill_evals.pipeline.settings import StringTuple


def generate_files():
    """Return the text of the config schema by path."""
    properties = {}
    for key, (annotation, option) in get_config_keys().items():
        if option.in_config:
            properties[key] = {"description": option.help, **_build_non_null_schema(annotation)}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "skill-eval.toml, or [tool.skill-eval] in pyproject.toml: defaults for options",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }
    return {"schemas/config.schema.json": json.dumps(schema, indent=2) + "\n"}


def _build_non_null_schema(annotation):
    """Return the JSON Schema of `annotation` without its null alternative, which TOML cannot express."""
    if annotation == StringTuple:
        annotation = str | list[str]
    schema = msgspec.json.schema(annotation)
    alternatives = schema.get("anyOf", [schema])
    non_null_alternatives = [alternative for alternative in alternatives if alternative != {"type": "null"}]
    if len(non_null_alternatives) == 1:
        return non_null_alternatives[0]
    return {"anyOf": non_null_alternatives}
