"""The formats and keywords of JSON Schema whose validation is configured or replaced."""

import pytest
from graded import grade_reply, make_predicate


@pytest.mark.parametrize(
    ("schema", "valid_value", "invalid_value"),
    [
        ({"format": "date"}, "2031-02-28", "2031-02-30"),
        ({"format": "date-time"}, "2031-02-28T10:00:00Z", "2031-02-28"),
        ({"format": "time"}, "10:00:00Z", "noon"),
        ({"format": "duration"}, "P1DT2H", "P"),
        ({"format": "email"}, "a@example.test", "ask @ noon"),
        ({"format": "email"}, "b.o'c+d@x-y.test", "mailto:b@x.test"),
        ({"format": "email"}, '"a b"@[192.0.2.1]', "<b@x.test>"),
        ({"format": "email"}, "a.b@x.test", "a..b@x.test"),
        ({"pattern": "^[a-z]+$"}, "abc", "abc\n"),
        ({"pattern": r"^\$[$.]\.$"}, "$$.", "$a."),
        ({"pattern": r"^\d+$"}, "12", "\u0661\u0662"),
        ({"pattern": r"^[\w-]+$"}, "a-b", "é"),
        ({"pattern": r"^[\p{L}\d]+$"}, "é1", "-"),
        ({"pattern": "^a.b$"}, "a b", "a\rb"),
        ({"pattern": "(?m)^a$"}, "a\nb", "ab"),
        ({"additionalProperties": False, "patternProperties": {"^a$": {}}}, {"a": 1}, {"a\n": 1}),
        ({"format": "uri"}, "https://example.test/a", "see the site"),
        ({"format": "hostname"}, "example.test", "no host"),
        ({"format": "uuid"}, "12345678-1234-5678-1234-567812345678", "1"),
        ({"format": "ipv4"}, "192.0.2.1", "192.0.2"),
        ({"multipleOf": 0.01}, 19.99, 19.999),
        ({"additionalProperties": False, "patternProperties": {"^([a-z]+_?)+$": {}}}, {"a": 1}, {"a" * 50 + "X": 1}),
        ({"patternProperties": {"^n": {"type": "integer"}}}, {"n": 1, "s": ""}, {"n": ""}),
    ],
)
def test_json_schema_validates_formats_and_keywords(schema, valid_value, invalid_value):
    check = make_predicate("json_schema", field="a", schema=schema)
    assert grade_reply(check, {"a": valid_value}).status == "PASS"
    assert grade_reply(check, {"a": invalid_value}).status == "FAIL"


@pytest.mark.parametrize(
    ("answer", "expected_status"), [({"aab": 1}, "PASS"), ({"aab": "1"}, "FAIL"), ({"c": 1}, "FAIL")]
)
def test_pattern_properties_apply_when_used_with_unevaluated_properties(answer, expected_status):
    schema = {"allOf": [{"patternProperties": {"^(a|aa)+b$": {"type": "integer"}}}], "unevaluatedProperties": False}
    assert grade_reply(make_predicate("json_schema", schema=schema), answer).status == expected_status
