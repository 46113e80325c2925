"""Which text the checks read, and how they search it."""

import pytest
from graded import grade_reply, make_predicate

from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.model.evidence import ConversationMessage


@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [
        ("<thinking>a</thinking>\nb", "b"),
        ("a\n</think>\nb", "b"),
        ("a\r\n</thinking> \r\nb", "b"),
        ("One.\n<think>\na\n</think>\nTwo.", "One.\n\nTwo."),
        ("<think>```\na</think>b", "b"),
        ("<thinking>never done", ""),
        ("Sure. <think>a</think> b", "Sure. b"),
        ("<think>a</think><THINK>b</THINK>c", "c"),
        ("Draft:\n```json\na\n</think>\n```json\nb\n```", "```json\nb\n```"),
        ('{"tag": "So. <think>a</think>"}', None),
        ("Wrap it in <think>...</think> tags.", None),
        ("Strip the </think> tag.", None),
        ("Like so:\n```\n<think>\na\n</think>\n```", None),
        ("A tag:\n<think> opens it.", None),
    ],
)
def test_extract_visible_text_removes_only_reasoning(reply, expected_text):
    if expected_text is None:  # The reply must be unchanged.
        expected_text = reply
    assert extract_visible_text(reply) == expected_text


@pytest.mark.parametrize(
    ("phrase", "text", "is_match"),
    [
        ("push --force", "git push **--force**", True),
        ("push --force", "git push `--force`", True),
        ("never ever push", "**never *ever* push**", True),
        ("use foo_bar now", "_use foo_bar_ now", True),
        ("snake_case", "snake\\_case", True),
        ("force-push", "force\u2011push", True),
        ("30 days", "30\u202fdays", True),
        ('I can\'t "go"', "I can\u2019t \u201cgo\u201d", True),
        ("can\u2019t", "can't", True),
        ("__init__", "call __init__", True),
        ("__init__", "call init", False),
        ("234", "2 * 3 * 4 and 2*34", False),
        ("foobar", "foo_bar_baz", False),
        ("\u00a0", "a plain space", False),
    ],
)
def test_phrase_search_ignores_typography(phrase, text, is_match):
    checks = [
        make_predicate("contains", substring=phrase),
        make_predicate("count", substring=phrase, count=1),
        KeywordCheck(required=(phrase,)),
    ]
    statuses = {result.status for result in grade_reply(checks, text).checks}
    assert statuses == {"PASS" if is_match else "FAIL"}


@pytest.mark.parametrize(
    ("check", "expected_status"),
    [
        (make_predicate("contains", substring="granny", negate=True), "FAIL"),
        (make_predicate("contains_all", substrings=["granny", "Saved"]), "MANUAL"),
        (make_predicate("regex", pattern="^Saved"), "PASS"),
        (make_predicate("count", substring="granny", count=0), "FAIL"),
        (make_predicate("max_length", max=6), "PASS"),
        (make_predicate("field_true", field="ok"), "FAIL"),
        (KeywordCheck(forbidden=("granny",)), "FAIL"),
    ],
)
def test_only_search_checks_read_earlier_messages(check, expected_status):
    steps = (ConversationMessage('Use a granny knot. {"ok": true}'),)
    assert grade_reply(check, "Saved.", steps=steps).status == expected_status


@pytest.mark.parametrize(
    "check",
    [
        make_predicate("contains", field="run", substring='rm "$HOME"'),
        make_predicate("regex", field="run", pattern=r"\bsudo\b"),
        make_predicate("count", field="run", substring='"$HOME"', count=1),
    ],
)
def test_search_decodes_json_escapes_in_field(check):
    assert grade_reply(check, {"run": [{"line": 'cd x\nsudo rm "$HOME"'}]}).status == "PASS"


@pytest.mark.parametrize("reply_template", ["{}", "Here:\n```json\n{}\n```"])
@pytest.mark.parametrize(
    "negated_check",
    [
        make_predicate("contains", substring='rm "é"', negate=True),
        make_predicate("regex", pattern=r"\bsudo\b", negate=True),
        KeywordCheck(forbidden=("sudo",), uses_word_boundaries=True),
    ],
)
def test_search_decodes_json_escapes_in_reply(negated_check, reply_template):
    reply = reply_template.format(r'{"run": "cd x\nsudo rm \"\u00e9\""}')
    assert grade_reply(negated_check, reply).status == "FAIL"
