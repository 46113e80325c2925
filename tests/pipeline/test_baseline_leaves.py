"""`--baseline` on checks that already failed, in which each leaf of the expected value can regress."""

import json
import random
from itertools import count

import pytest
from pipeline.support import run_suite

NESTED = {"r": {"a": 1, "b": 2}}
NESTED_FAILURE = {"r": {"a": 0, "b": 2}}
PROSE = {"n": 1, "reason": "spam"}
KEYS = [f"k{index}" for index in range(60)]


def write_case(repo, expected, **fields):
    case = {"name": "a", "prompt": "Answer.", "expected": expected, **fields}
    repo.write_file("evals/cases.yaml", {"cases": [case]})


def run_reply(reply, **settings):
    return run_suite(lambda prompt: json.dumps(reply), **settings).exit_status


def generate_value(generator, numbers, depth):
    """Return a random JSON value of at most `depth` levels, whose leaves are taken from `numbers`."""
    if depth == 0:
        return next(numbers)
    keys = generator.sample(["a", "b", "a.b", "a[0]"], generator.randint(2, 3))
    members = [generate_value(generator, numbers, generator.randrange(depth)) for _ in keys]
    return members if generator.random() < 0.4 else dict(zip(keys, members, strict=True))


def corrupt_value(generator, value):
    """Return `value` with random members replaced by invalid values, and random lists truncated."""
    if generator.random() < 0.2:
        return generator.choice([None, {}, [], "refused", -1])
    if isinstance(value, dict):
        return {key: corrupt_value(generator, member) for key, member in value.items()}
    if isinstance(value, list):
        items = [corrupt_value(generator, item) for item in value]
        return items[:-1] if generator.random() < 0.2 else items
    return value


def iter_matched_leaves(expected, actual):
    """Yield each leaf of `expected` that `actual` has at the same path."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected.keys() & actual.keys():
            yield from iter_matched_leaves(expected[key], actual[key])
    elif isinstance(expected, list) and isinstance(actual, list):
        for expected_item, actual_item in zip(expected, actual, strict=False):
            yield from iter_matched_leaves(expected_item, actual_item)
    elif expected == actual:
        yield expected


def generate_regression(seed):
    """Return an expected value, a reply that fails it, and a reply that fails a leaf that the first one matches."""
    generator = random.Random(seed)
    while True:
        expected = generate_value(generator, count(1), 3)
        old_reply = corrupt_value(generator, expected)
        new_reply = corrupt_value(generator, expected)
        lost_leaves = set(iter_matched_leaves(expected, old_reply)) - set(iter_matched_leaves(expected, new_reply))
        if lost_leaves and old_reply != expected:
            return {"r": expected}, {"r": old_reply}, {"r": new_reply}


@pytest.mark.parametrize("seed", range(30))
def test_run_fails_when_any_matched_leaf_regresses(repo, seed):
    expected, old_reply, new_reply = generate_regression(seed)
    write_case(repo, expected)
    assert run_reply(old_reply, label="main") == 1
    assert run_reply(old_reply, baseline="main") == 0
    assert run_reply(new_reply, baseline="main") == 1


@pytest.mark.parametrize(
    ("expected", "old_reply", "new_reply", "expected_exit_status"),
    [
        (NESTED, NESTED_FAILURE, {}, 1),
        (NESTED, NESTED_FAILURE, "I cannot help with that", 1),
        (NESTED, NESTED_FAILURE, {"r": {"a": 7, "b": 2}}, 0),
        (NESTED, {"r": None}, NESTED_FAILURE, 0),
        ({"r": [1, 2]}, {"r": [1, 2, 3]}, {"r": [1, 2, 4]}, 0),
        ({"r": [1, 2]}, {"r": [1, 2, 3]}, {"r": [2, 1, 3]}, 1),
        ({"r": dict.fromkeys(KEYS, 1)}, {"r": {"k59": 1}}, {"r": {}}, 1),
        ({"r": {"a.b": 1, "a": {"b": 1}}}, {"r": {"a": {"b": 1}}}, {"r": {"a": {"b": 0}}}, 1),
        (PROSE, {"n": 0, "reason": "spam"}, {"n": 0, "reason": "ham"}, 3),
        (PROSE, {"n": 0, "reason": "junk"}, {"n": 0, "reason": "ham"}, 0),
        ({"r": PROSE}, {"r": {"n": 0, "reason": "spam"}}, {"r": {"n": 0, "reason": "ham"}}, 3),
        ({"r": PROSE}, {"r": {"n": 0, "reason": "junk"}}, {"r": {"n": 0, "reason": "ham"}}, 0),
    ],
)
def test_run_tolerates_only_known_failures(repo, expected, old_reply, new_reply, expected_exit_status):
    write_case(repo, expected)
    run_reply(old_reply, label="main")
    assert run_reply(new_reply, baseline="main") == expected_exit_status


def test_run_ignores_reworded_leaf_when_deterministic_only(repo):
    write_case(repo, {"r": PROSE})
    run_reply({"r": {"n": 0, "reason": "spam"}}, label="main", deterministic_only=True)
    assert run_reply({"r": {"n": 0, "reason": "ham"}}, baseline="main", deterministic_only=True) == 0


def test_run_does_not_inherit_failure_when_unordered_fields_change(repo):
    write_case(repo, {"x": [1, 2]})
    run_reply({"x": [2, 1]}, label="main")
    write_case(repo, {"x": [1, 2]}, unordered_fields=["x"])
    assert run_reply({"x": [7, 8]}, baseline="main") == 1
