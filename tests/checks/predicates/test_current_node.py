"""Fields that start with JMESPath's current node."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.checks.base import OperandError


@pytest.mark.parametrize("field", ["@", "@.token", "@ | token", "@.items[0]", "@.items[?id].id", "@.pr-body", "@type"])
def test_absent_fails_when_field_selects_value(field):
    answer = {"token": "abc", "items": [{"id": 1}], "pr-body": None, "@type": "x"}
    assert grade_reply(make_predicate("absent", field=field), answer).status == "FAIL"


@pytest.mark.parametrize("field", ["@", "@[0]", "@.0"])
def test_max_length_selects_from_list_answer(field):
    assert grade_reply(make_predicate("max_length", field=field, max=2), ["ab", "abc"]).status == "PASS"


def test_validate_rejects_jsonpath_root():
    with pytest.raises(OperandError):
        make_predicate("absent", field="$.token")
