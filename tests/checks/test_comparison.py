"""Comparing unordered lists."""

from itertools import permutations

from graded import grade_reply, make_field_checks
from hypothesis import given
from hypothesis import strategies as st

from skill_evals.checks.comparison import ValueComparer
from skill_evals.checks.fields import DEFAULT_PROSE_FIELDS

ACTUAL_ITEMS = st.fixed_dictionaries(
    {}, optional={"n": st.integers(0, 1), "reason": st.sampled_from(["", "a", "b", ["a"]])}
)
EXPECTED_ITEMS = ACTUAL_ITEMS | st.sampled_from(
    [{"n": {"$between": [0, 1]}}, {"$non_empty": True}, {"reason": {"$contains": "a"}}]
)


def compute_severity(comparer, expected, actual):
    """Return 0 if the lists are equal, 1 if only their prose differs, and 2 otherwise."""
    differences = list(comparer.iter_differences(expected, list(actual), ("a",)))
    if not differences:
        return 0
    return 1 if all(difference.is_prose_mismatch for difference in differences) else 2


@given(st.lists(st.tuples(EXPECTED_ITEMS, ACTUAL_ITEMS), min_size=1, max_size=4))
def test_unordered_comparison_equals_best_permutation(pairs):
    expected, actual = map(list, zip(*pairs, strict=True))
    ordered_comparer = ValueComparer(DEFAULT_PROSE_FIELDS)
    unordered_comparer = ValueComparer(DEFAULT_PROSE_FIELDS, frozenset("a"))
    lowest_severity = min(compute_severity(ordered_comparer, expected, items) for items in permutations(actual))
    assert compute_severity(unordered_comparer, expected, actual) == lowest_severity


def test_unordered_comparison_creates_one_question_when_items_differ_only_in_prose():
    expected = [{"kind": "bug", "reason": f"as {number}"} for number in range(5000)]
    actual = [{"kind": "bug", "reason": f"since {number}"} for number in range(5000)]
    (result,) = grade_reply(make_field_checks({"items": expected}, ["items"]), {"items": actual}).checks
    (question,) = result.questions
    assert question.statement.endswith("in any order")


def test_unordered_comparison_stays_within_time_limit_when_list_is_long():
    items = [*range(10_000), {"n": 1}]
    assert grade_reply(make_field_checks({"items": items}, ["items"]), {"items": items[::-1]}).status == "PASS"
