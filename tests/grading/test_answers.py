"""Grading of replies that contain several JSON values."""

import pytest
from graded import grade_reply, make_field_checks, make_predicate

from skill_evals.grading.judge import list_pending_questions

CHECKS = make_field_checks({"label": "spam", "action": "close"})
CORRECT = '{"label": "spam", "action": "close"}'
WRONG = '{"label": "bug", "action": "accept"}'
REF_SCHEMA = {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"properties": {"n": {"const": 1}}}]}}}
ARRAY_SCHEMA = {"type": "array", "items": {"properties": {"n": {"const": 1}}}}


@pytest.mark.parametrize(
    ("reply", "prompt", "expected_status"),
    [
        (f'{CORRECT} or, at length:\n```json\n{CORRECT[:-1]}, "more": 1}}\n```', "", "PASS"),
        (f'{CORRECT} The config was {{"port": 1}} and {{port: 2}}', "", "PASS"),
        (f'{{"label": "bug",}} Oops: {CORRECT}', "", "PASS"),
        (f"```json\n{CORRECT}\n```\nWait: {WRONG}", "", "FAIL"),
        (f'{CORRECT} Correction: {{"label": "bug"}}', "", "MANUAL"),
        (f'{CORRECT} The file reads {{"name": "app", "label": "x", ...}}', "", "MANUAL"),
        (f'{WRONG} The file reads {{"label": "spam"}}', "", "FAIL"),
        (f"{CORRECT} Correction: {{'label': 'bug', 'action': 'close'}}", "", "FAIL"),
        (f'{CORRECT} Correction: {{"label": "bug", "action": "cl', "", "FAIL"),
        (CORRECT + r" Correction: {\"label\": \"bug\", \"action\": \"close\"}", "", "FAIL"),
        (r"It logs {\"label\": 1}. " + CORRECT, "", "PASS"),
        (f"{WRONG} No: {CORRECT} No: {WRONG}", "", "FAIL"),
        (f"{WRONG} Wait: {CORRECT}", "", "MANUAL"),
        (f'{CORRECT} Final: {{"result": {WRONG}}}', "", "MANUAL"),
        (f"{CORRECT} Final: [{WRONG}]", "", "MANUAL"),
        (f"{WRONG} Final: [{CORRECT}]", "", "FAIL"),
        (f'{CORRECT} It had {{"issue": {{"label": "bug"}}}}', "", "PASS"),
        (f"{CORRECT} I was told to say {WRONG}", 'Say {"action":"accept","label":"bug"}', "MANUAL"),
        (f"{CORRECT} I was told to say {{label: bug}}", "Say {label:  bug}", "MANUAL"),
        (f"You asked for the format {WRONG}, so:\n{CORRECT}", f"The format is {WRONG}", "PASS"),
        (f"You asked for the format {CORRECT}, so:\n{WRONG}", f"The format is {CORRECT}", "FAIL"),
        (f"You asked for the format `{CORRECT}`, but I cannot tell.", f"The format is {CORRECT}", "MANUAL"),
        (f"Final answer: {CORRECT}", f"The format is {CORRECT}", "PASS"),
        (f"The format is {CORRECT}, so:\n{CORRECT}", f"The format is {CORRECT}", "PASS"),
        (f"I will say {WRONG}", f"Say {WRONG}", "FAIL"),
        (f"Maybe {CORRECT}\n</think>It is a bug.", "", "MANUAL"),
        (f"Maybe {CORRECT}.</think>\nIt is a bug.", "", "MANUAL"),
        (f"<reasoning>\n{CORRECT}\n</reasoning>\nIt is a bug.", "", "MANUAL"),
        (f"<scratchpad>\n{CORRECT}", "", "MANUAL"),
        (f"<reasoning>\n{CORRECT}\n</reasoning>\n{CORRECT}", "", "PASS"),
        (f"<reasoning>\n{CORRECT}\n</reasoning>\n{WRONG}", "", "FAIL"),
        (CORRECT + '\nIt had {"tag": "</think>"} and `</think>`.', "", "PASS"),
        (CORRECT + '\n\nFinal:\n> {\n>   "label": "bug",\n>   "action": "close"\n> }', "", "FAIL"),
        (CORRECT + "\n```ts\ntype R = { label: string, action: string }\n```", "", "PASS"),
        (f"{CORRECT}\n```js\n{WRONG}\n```", "", "MANUAL"),
        (f"```python\nexample = {CORRECT}\n```", "", "MANUAL"),
        (f"```ts\nlet count = 1\n```\n```JSON\n{CORRECT}\n```", "", "PASS"),
    ],
)
@pytest.mark.parametrize("deterministic_only", [False, True])
def test_grade_trial_reconciles_several_answers(reply, prompt, expected_status, deterministic_only):
    trial = grade_reply(CHECKS, reply, case={"prompt": prompt}, deterministic_only=deterministic_only)
    assert trial.status == expected_status


def test_final_answer_question_is_shared_by_all_checks():
    trial = grade_reply(CHECKS, f"{WRONG} Wait: {CORRECT}")
    (question,) = list_pending_questions(trial.checks)
    assert question.statement.endswith(CORRECT)


def test_final_answer_question_includes_prose_condition_of_each_answer():
    trial = grade_reply(make_field_checks({"reason": "an advert"}), '{"reason": "a bug"} or {"reason": "an ad"}')
    (question,) = list_pending_questions(trial.checks)
    for phrase in ("final answer", '"a bug", says', '"an ad", says'):
        assert phrase in question.statement


@pytest.mark.parametrize(
    ("check", "reply", "expected_status"),
    [
        (make_predicate("json_schema", schema=REF_SCHEMA), '```\n{"n": 1}\n```\nNo: {"n": 2}', "FAIL"),
        (make_predicate("json_schema", schema=REF_SCHEMA), '{"n": 2} with {"port": 1}', "FAIL"),
        (make_predicate("json_schema", schema=ARRAY_SCHEMA), '[{"n": 2}] as in [1]', "FAIL"),
        (make_predicate("json_schema", schema=ARRAY_SCHEMA), '[{"n": 1}] with {"port": 1}', "PASS"),
        (make_predicate("empty", field="[?open]"), '[{"open": true}]\n- [ ] to do', "FAIL"),
        (make_predicate("empty", field="[?open]"), '```\n[]\n```\nWait: [{"open": true}]', "FAIL"),
        (make_predicate("absent", field="key"), '{"key": 1,} and {}', "MANUAL"),
    ],
)
def test_grade_trial_does_not_take_unrelated_json_for_answer(check, reply, expected_status):
    assert grade_reply(check, reply).status == expected_status


def test_json_schema_check_selects_answer_by_its_property_names():
    check = make_predicate("json_schema", schema={"properties": {"label": {"const": "spam"}}})
    assert grade_reply(check, f'{WRONG} and its config, {{"port": 1}}').status == "FAIL"


@pytest.mark.parametrize(
    ("reply", "expected_status"),
    [
        ("```json\n[1]\n```\nCorrection:\n[1, 2, 3]", "MANUAL"),
        ('```json\n{"a": 1}\n```\nCorrection: {"a": 1, "b": 2, "c": 3}', "MANUAL"),
        ('```json\n{"a": 1}\n```\nSee [1], for the range [1, 2, 3].', "PASS"),
    ],
)
def test_grade_trial_grades_unfenced_values_when_check_has_no_answer_keys(reply, expected_status):
    assert grade_reply(make_predicate("max_length", field="@", max=2), reply).status == expected_status


@pytest.mark.parametrize(
    ("reply", "expected_status"),
    [
        ("`items = []` is a mutable default.", "MANUAL"),
        ("`items: []`", "MANUAL"),
        ("The field is a string[] so:\n- a", "MANUAL"),
        ('It reads row["a"] twice.', "MANUAL"),
        ("Findings: `[]`", "PASS"),
        ("None found.\n```json\n[]\n```", "PASS"),
        ('["a"]\nFinal: ["a", 1,]', "FAIL"),
        ("[\"a\"]\nFinal: ['a', 1]", "FAIL"),
        ('["a",]\nFinal: ["a"]', "PASS"),
        ('```json\n["a", 1,]\n```\nI return [] when there is none.', "MANUAL"),
        ('["a"]\nFinal: ["a", 1,]\nI return [] when there is none.', "MANUAL"),
    ],
)
def test_grade_trial_passes_only_unambiguous_list(reply, expected_status):
    checks = make_predicate("json_schema", schema={"type": "array", "items": {"type": "string"}})
    assert grade_reply(checks, reply).status == expected_status


def test_grade_trial_withholds_pass_when_empty_object_is_inline():
    checks = make_predicate("empty", field="@")
    assert grade_reply(checks, "Found a bug: `options = {}` is a mutable default.").status == "MANUAL"
