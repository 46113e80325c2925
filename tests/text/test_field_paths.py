"""Field lookups distinguish a missing key from a null value, wherever an expression names the key."""

import jmespath
import pytest

from skill_evals.text.field_paths import MISSING, get_field_value, is_field_absent

ANSWER = {"items": [{"level": "low", "id": 1, "tags": []}, {"level": "low", "open": False}], "none": [], "n": 0}


@pytest.mark.parametrize(
    "field",
    [
        "items[?levle=='high']",
        "items[?open==true]",
        "items[?open].idd",
        "items[?level=='high' && opne]",
        "items[?level=='low' || opne]",
        "length(items[?levle=='high'])",
        "items[*].{a: idd}",
        "sort_by(items, &idd)",
        "!(items[5])",
    ],
)
def test_field_is_missing_when_no_item_has_key(field):
    assert get_field_value(ANSWER, field) is MISSING


@pytest.mark.parametrize(
    "field",
    [
        "items[?level=='high']",
        "items[?open].id",
        "items[?level=='low'].id",
        "items[?id && !open] | length(@)",
        "items[?tags[0]=='x']",
        "items[?tags && length(tags) > `0`]",
        "none[?anything].at_all",
        "old.name || items[0].id",
        "not_null(old, n)",
    ],
)
def test_field_value_equals_jmespath_result_when_no_key_is_missing(field):
    assert get_field_value(ANSWER, field) == jmespath.search(field, ANSWER)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("items[*].secret", True),
        ("none[*].secret", True),
        ("items[?level=='high']", True),
        ("items[?secret]", True),
        ("items[?levle=='high']", False),
        ("n[*].secret", False),
        ("items[*].tags", False),
        ("items[?level=='low' || opne]", False),
        ('"none"', False),
    ],
)
def test_is_field_absent_detects_empty_selection(field, expected):
    assert is_field_absent(ANSWER, field) == expected


def test_field_is_not_absent_when_item_has_null_value():
    assert not is_field_absent({"items": [{"secret": None}]}, "items[*].secret")
    assert is_field_absent({"items": None}, "items[*].secret")
