"""The limits on the time that a check takes and on the size of its patterns."""

import pytest
from graded import grade_reply, make_field_checks, make_predicate

from skill_evals.checks.base import OperandError
from skill_evals.model import limits

NODE_SCHEMAS = [{"properties": {"args": {"items": {"$ref": "#"}}, "op": {"const": operator}}} for operator in "abc"]


def build_nested_node(depth):
    children = [build_nested_node(depth - 1)] if depth else []
    return {"op": "a", "args": children}


@pytest.mark.parametrize(
    ("checks", "reply"),
    [
        (make_predicate("json_schema", schema={"oneOf": NODE_SCHEMAS}), build_nested_node(30)),
        (make_predicate("non_empty", field="a" + "|[@,@]" * 40), {"a": 1}),
        (make_predicate("non_empty", field="a" + "|[@,@][]" * 40), {"a": [1]}),
        (make_field_checks({"a": [{"$contains": f"<{index}>"} for index in range(3000)]}, "a"), {"a": ["x"] * 3000}),
    ],
)
def test_check_is_error_when_it_exceeds_limit(monkeypatch, checks, reply):
    monkeypatch.setattr(limits, "CHECK_TIMEOUT_SECONDS", 0.05)
    assert grade_reply(checks, reply).status == "ERROR"


@pytest.mark.parametrize("pattern", ["(?:(?:a{999}){999}){999}", "(" * 30 + "a" + ")+" * 30, "(?x)(a{999}) {999}"])
def test_pattern_is_rejected_when_too_large_to_compile(pattern):
    with pytest.raises(OperandError, match="over the limit"):
        make_predicate("regex", pattern=pattern)


def test_pattern_properties_time_out_when_used_with_unevaluated_properties(monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_TIMEOUT_SECONDS", 0.05)
    schema = {"unevaluatedProperties": False, "patternProperties": {"(a|aa)+$": True}}
    assert grade_reply(make_predicate("json_schema", schema=schema), {"a" * 80 + "!": 1}).status == "ERROR"
