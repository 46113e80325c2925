"""Rejection of the keywords and formats that a JSON Schema validator would ignore."""

import pytest
from graded import make_predicate

from skill_evals.checks.base import OperandError

DRAFT_3, DRAFT_4, DRAFT_6, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4, 6, 7))
DRAFT_2019, DRAFT_2020 = (f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12"))
DRAFTS = [DRAFT_3, DRAFT_4, DRAFT_6, DRAFT_7, DRAFT_2019, DRAFT_2020]
MISSPELLED = {"requried": ["a"]}


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize(
    "schema",
    [
        MISSPELLED,
        {"properties": {"default": {"items": MISSPELLED}}},
        {"properties": {"x-id": MISSPELLED}},
        {"additionalProperties": {"patternProperties": {"^a": MISSPELLED}}},
        {"definitions": {"enum": MISSPELLED}},
        {"x-types": [MISSPELLED], "$ref": "#/x-types/0"},
    ],
)
def test_json_schema_rejects_unknown_keyword_at_any_depth(schema, draft):
    with pytest.raises(OperandError) as error:
        make_predicate("json_schema", schema={"$schema": draft, **schema})
    assert error.value.key_path[-1] == "requried"


@pytest.mark.parametrize(
    ("draft", "keyword", "value"),
    [(DRAFT_4, "const", 1), (DRAFT_6, "then", {}), (DRAFT_7, "minContains", 2), (DRAFT_2020, "dependencies", {})],
)
def test_json_schema_rejects_keyword_of_another_draft(draft, keyword, value):
    with pytest.raises(OperandError) as error:
        make_predicate("json_schema", schema={"$schema": draft, keyword: value})
    assert error.value.key_path == ("schema", keyword)


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [("url", "uri"), ("datetime", "date-time"), ("E-Mail", "email"), ("emial", "email"), ("guid", "uuid")],
)
def test_json_schema_rejects_misspelled_format(name, expected_name):
    with pytest.raises(OperandError) as error:
        make_predicate("json_schema", schema={"anyOf": [{"format": name}]})
    assert f'"{expected_name}"' in error.value.fix


@pytest.mark.parametrize(
    "schema",
    [
        {"title": "a", "$comment": "b", "deprecated": True, "x-meta": MISSPELLED},
        {"default": MISSPELLED, "const": MISSPELLED, "enum": [MISSPELLED], "examples": [{"format": "url"}]},
        {"properties": {"requried": {}, "format": {}, "properties": {}}, "dependentRequired": {"a": ["b"]}},
        {"if": {}, "then": {}, "else": {}, "contains": {}, "minContains": 2},
        {"$schema": DRAFT_4, "id": "a", "minimum": 1, "exclusiveMinimum": True, "dependencies": {"a": ["b"]}},
        {"anyOf": [{"format": name} for name in ("iri", "int32", "decimal", "timezone", "password")]},
    ],
)
def test_json_schema_accepts_annotations_data_and_property_names(schema):
    assert make_predicate("json_schema", schema=schema).schema == schema
