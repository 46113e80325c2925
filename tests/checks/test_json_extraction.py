"""Finding the JSON answer in a reply."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import JSON_VALUES

from skill_evals.checks.json_extraction import find_last_json_answer
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.errors import CheckError
from skill_evals.text.field_paths import MISSING

PROSE_FRAGMENTS = st.lists(
    st.sampled_from(
        ["Well", "{name}", "[a link](x)", "- [ ] todo", "it's", '"quoted"', "\n", "[2]", "[0, 1)", "[[wiki", "`{{`"]
    )
)


def extract_answer(reply):
    return find_last_json_answer(extract_visible_text(reply), {"go", "why"}).value


@pytest.mark.parametrize(
    ("reply", "expected_answer"),
    [
        ('Here: {"go": "}{"} and so on', {"go": "}{"}),
        ('{"go": "```json\\n{}\\n```"}', {"go": "```json\n{}\n```"}),
        ('```\n{"other": 1}\n```\nSo {"go": 2}', {"go": 2}),
        ('It shows `if (x) { return: 1` only.\n{"go": 2}', {"go": 2}),
        ('The title is `{"`.\n\n{"go": 2}', {"go": 2}),
        ('An open { brace: 1 is all. My answer: {"go": 2}', {"go": 2}),
        ('{"go": 1} then {"go": 2}', {"go": 2}),
        ('Start {"go": "cut\n```json\n{"go": 2}\n```', {"go": 2}),
        ('{"go": "cu\n\nAgain: {"go": 2}', {"go": 2}),
        ('<think>{"go": 1}</think>\n\x1b[32m{"go": 2}\x1b[0m', {"go": 2}),
        ('\ufeff{"go": 1}', {"go": 1}),
        ('See {"outer": {"go": 1}}', {"outer": {"go": 1}}),
    ],
)
def test_extraction_selects_last_value_with_expected_key(reply, expected_answer):
    assert extract_answer(reply) == expected_answer


@pytest.mark.parametrize(
    "reply",
    [
        '{"sample": {"go": 1}, "go": ',
        '[{"go": 1}, {"go"',
        '[null, {"go": 1}',
        '{sample: {"go": 1}}',
        "{'sample': {\"go\": 1}}",
        '{"go": 0, "why": "Thanks.\n\nAs in {"go": 1} here"}',
        '{"go": 0, "why": "As in\n```json\n{"go": 1}\n```\n"}',
        '{\n# final\n"go": 0, "was": {"go": 1}}',
        '{"go": 1,}',
        '{"go": 0, "go": 1}',
        '{"go": NaN}',
        '{"go": 1e999}',
        '<think>{"go": 1}',
    ],
)
def test_extraction_finds_no_answer_when_json_is_malformed(reply):
    assert extract_answer(reply) is MISSING


@pytest.mark.parametrize("reply", ["[" * 201 + "]" * 201, '{"a":' * 100_000, "{} " * 300_000], ids=len)
def test_extraction_raises_when_reply_exceeds_limits(reply):
    with pytest.raises(CheckError):
        extract_answer(reply)


@given(JSON_VALUES, PROSE_FRAGMENTS, PROSE_FRAGMENTS, st.booleans(), st.sampled_from([None, 2]))
def test_extraction_finds_answer_in_any_prose(value, prose_before, prose_after, is_fenced, indent):
    text = json.dumps({"go": value}, indent=indent)
    if is_fenced:
        text = f"\n```json\n{text}\n```\n"
    assert extract_answer(" ".join([*prose_before, text, *prose_after])) == {"go": value}


@given(JSON_VALUES, JSON_VALUES)
def test_extraction_does_not_depend_on_values(draft_value, final_value):
    reply = f"Draft {json.dumps({'go': draft_value})} final {json.dumps({'go': final_value})}"
    assert extract_answer(reply) == {"go": final_value}


@given(JSON_VALUES, st.data())
def test_extraction_ignores_nested_object_when_outer_object_is_truncated(value, data):
    text = json.dumps({"sample": {"go": value}, "more": [{"go": value}]})
    length = data.draw(st.integers(1, len(text) - 1))
    assert extract_answer(text[:length]) is MISSING
