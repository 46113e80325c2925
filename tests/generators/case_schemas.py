"""Generation of the JSON Schemas of the case files, from the records that the readers validate them against."""

import json
from typing import Annotated

import msgspec

from skill_evals.formats.cases_yaml import CasesFileSpec, CaseSpec
from skill_evals.formats.common import specs
from skill_evals.formats.evals_json.reader import EvalEntrySpec, EvalsFileSpec
from skill_evals.formats.probes import ProbesFileSpec, ProbeSpec

RECORD_TYPE_BY_SCHEMA = {
    "case-meta": specs.CaseMetadataSpec,
    "cases": CasesFileSpec,
    "corpus": Annotated[list[specs.CorpusItem], msgspec.Meta(title="corpus.json: the items that fill {corpus}")],
    "evals": EvalsFileSpec,
    "grading-schema": specs.GradingSchemaSpec,
    "reporter-roster": Annotated[dict[str, str], msgspec.Meta(title="reporter-roster.json: the lines of {roster}")],
    "scenario": specs.ScenarioSpec,
    "step-config": specs.StepConfigSpec,
    "tests": ProbesFileSpec,
}
# The readers convert these lists item by item, so that one invalid case does not prevent the others from loading.
LIST_ITEM_TYPES_BY_SCHEMA = {
    "cases": {"cases": CaseSpec},
    "evals": {"evals": EvalEntrySpec},
    "tests": {"tests": ProbeSpec},
}
YAML_SCHEMA_NAMES = {"cases", "scenario", "tests"}
PREDICATE_SCHEMA_REF = {"$ref": "assertions.schema.json#/$defs/predicate"}


def build_case_schema(name):
    """Return the JSON Schema called `name`, which is a key of `RECORD_TYPE_BY_SCHEMA`."""
    item_types = LIST_ITEM_TYPES_BY_SCHEMA.get(name, {})
    schemas, definitions = msgspec.json.schema_components([RECORD_TYPE_BY_SCHEMA[name], *item_types.values()])
    root_schema, *item_schemas = schemas
    if "$ref" in root_schema:
        definition_name = root_schema["$ref"].rpartition("/")[2]
        root_schema = definitions.pop(definition_name)
        root_schema["title"] = root_schema.pop("description")
    for key, item_schema in zip(item_types, item_schemas, strict=True):
        root_schema["properties"][key] = {"type": "array", "items": item_schema}
    if name == "evals":
        root_schema |= {"type": ["object", "array"], "items": item_schemas[0]}
    if name == "cases":
        for record_schema in (root_schema, definitions[CaseSpec.__name__]):
            record_schema["properties"]["assertions"]["additionalProperties"] = PREDICATE_SCHEMA_REF
    title = root_schema.pop("title")
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, **root_schema}
    if definitions:
        schema["$defs"] = definitions
    if name in YAML_SCHEMA_NAMES:
        return expand_string_types(schema)
    return schema


def expand_string_types(schema):
    """Return `schema` with numbers and booleans allowed wherever a string is.

    An editor parses `CI: 1` as a number, whereas the loader keeps the source text of the scalar.
    """
    if isinstance(schema, list):
        return [expand_string_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    expanded_schema = {key: expand_string_types(value) for key, value in schema.items()}
    if schema.get("type") == "string":
        expanded_schema["type"] = ["string", "number", "boolean"]
    return expanded_schema


def generate_files():
    """Return the text of each schema file by path."""
    files = {}
    for name in RECORD_TYPE_BY_SCHEMA:
        files[f"schemas/{name}.schema.json"] = json.dumps(build_case_schema(name), indent=2) + "\n"
    return files
