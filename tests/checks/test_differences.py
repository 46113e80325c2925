"""The differences that a failed field check records."""

from graded import grade_reply, make_field_checks

from skill_evals.model.results import FieldDifference


def collect_differences(expected, actual, unordered=()):
    trial = grade_reply(make_field_checks(expected, unordered), actual)
    return [*result.differences for result in trial.checks]


def test_differences_include_only_failures():
    expected = {"a": {"n": 1, "gone": [2], "reason": "so"}, "tags": ["x", "y", "z"], "ok": True}
    actual = {"a": {"n": 2, "more": 0, "reason": "thus"}, "tags": ["z", "w", "x"], "ok": True}
    assert collect_differences(expected, actual, ["tags"]) == [
        FieldDifference("a.n", "1", "2"),
        FieldDifference("a.gone", "[2]"),
        FieldDifference("tags[1]", '"y"', '"w"'),
    ]


def test_difference_lists_unmatched_items_when_lengths_differ():
    expected = {"a": [{"n": 1}, {"n": 2}, {"n": 3}]}
    actual = {"a": [{"n": 3, "more": 0}, {"n": 1}]}
    assert collect_differences(expected, actual, ["a"]) == [
        FieldDifference("a", '[{"n": 2}]', "[]", is_item_difference=True)
    ]
    assert collect_differences(expected, actual)[0].actual != "[]"


def test_difference_is_retained_when_common_prefix_is_long():
    (difference,) = collect_differences({"a": "w" * 50_000 + "left"}, {"a": "w" * 50_000 + "right"})
    assert difference.expected.endswith('wleft"')
    assert difference.actual.endswith('wright"')
    assert len(difference.expected) < 2100


def test_difference_truncates_common_suffix_equally():
    (difference,) = collect_differences({"a": "left" + "w" * 50_000}, {"a": "right" + "w" * 50_000})
    assert difference.expected.removeprefix('"left') == difference.actual.removeprefix('"right')
