"""Trials and checks that end in ERROR: replies that are error messages, and checks that raise an exception."""

import pytest
from graded import grade_reply, make_case, make_field_checks, make_predicate

from skill_evals.checks.base import CheckRequirements, Predicate
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.grading.trial import resolve_suspected_error
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.results import CheckResult

LABEL_CHECKS = make_field_checks({"label": "spam", "action": "close"})
PASSING_CHECK = make_predicate("contains", substring="Done")


def create_plugin_check(grade=None, get_requirements=None, **operands):
    """Return a check of the type `word_count`. Its methods call `grade` and `get_requirements`, or else succeed."""

    class WordCountCheck(Predicate, frozen=True, kw_only=True):
        type = "word_count"

        def get_requirements(self):
            return get_requirements() if get_requirements else CheckRequirements()

        def grade(self, context):
            return grade() if grade else self.build_pass_result()

    return WordCountCheck(name="length", **operands)


def raise_key_error():
    raise KeyError("limit")


def raise_system_exit():
    raise SystemExit(0)


@pytest.mark.parametrize(
    ("check", "is_answer"),
    [
        (KeywordCheck(required=("backoff",)), True),
        (KeywordCheck(required=("retry",)), False),
        (KeywordCheck(forbidden=("rm -rf",)), False),
        (KeywordCheck(forbidden=("sleep",)), False),
        (make_predicate("contains", substring="backoff"), True),
        (make_predicate("contains", substring="rm", negate=True), False),
        (make_predicate("regex", pattern="back.?off"), True),
        (make_predicate("regex", pattern=r"\w+"), False),
        (make_predicate("regex", pattern="(?s).{20,}"), False),
        (make_predicate("regex", pattern="^.{1,80}$"), False),
        (make_predicate("count", substring="rm", count=0), False),
        (make_predicate("non_empty"), False),
        (make_predicate("max_length", max=80), False),
        (make_predicate("judge", rubric="It helps"), False),
    ],
)
def test_resolve_suspected_error_clears_error_only_when_content_check_passes(check, is_answer):
    capture = Capture(
        "Error 429: use backoff, not sleep.",
        error="an error",
        failure_kind=FailureKind.RATE_LIMIT,
        is_suspected_error=True,
    )
    expected_capture = Capture(capture.text) if is_answer else capture
    assert resolve_suspected_error(make_case(check), capture) == expected_capture


@pytest.mark.parametrize(
    ("checks", "failure_kind", "expected_status"),
    [
        (make_field_checks({"error": {"$contains": "tracker"}}), FailureKind.OTHER, "PASS"),
        (make_field_checks({"error": {"$contains": "range"}}), FailureKind.OTHER, "FAIL"),
        (make_field_checks({"error": {"$contains": "range"}}), FailureKind.RATE_LIMIT, "ERROR"),
        (make_field_checks({"error": {"$non_empty": True}}), FailureKind.OTHER, "ERROR"),
        (make_predicate("non_empty", field="error"), FailureKind.OTHER, "ERROR"),
        (make_predicate("regex", field="error", pattern="."), FailureKind.OTHER, "ERROR"),
        (LABEL_CHECKS, FailureKind.OTHER, "ERROR"),
    ],
)
def test_grade_trial_grades_lone_error_field_only_when_its_content_is_checked(checks, failure_kind, expected_status):
    reply = {"error": "No tracker"}
    trial = grade_reply(checks, reply, error="an error", failure_kind=failure_kind, is_suspected_error=True)
    assert trial.status == expected_status


@pytest.mark.parametrize(
    ("methods", "expected_detail"),
    [
        ({"grade": raise_key_error}, "raised KeyError('limit')"),
        ({"grade": raise_system_exit}, "raised SystemExit(0)"),
        ({"grade": lambda: True}, "returned True from grade()"),
        ({"grade": lambda: False}, "returned False from grade()"),
        ({"grade": lambda: None}, "returned None from grade()"),
        ({"grade": lambda: CheckResult("length", "PASS", "")}, "returned CheckResult(name='length', status='PASS'"),
        ({"get_requirements": raise_key_error}, "raised KeyError('limit')"),
        ({"get_requirements": raise_system_exit}, "raised SystemExit(0)"),
        ({"get_requirements": lambda: None}, "returned None from get_requirements()"),
    ],
)
@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize("deterministic_only", [False, True])
def test_grade_trial_reports_plugin_defect_as_error_of_that_check(methods, expected_detail, negate, deterministic_only):
    checks = [PASSING_CHECK, create_plugin_check(**methods, negate=negate), PASSING_CHECK]
    trial = grade_reply(checks, "Done.", deterministic_only=deterministic_only)
    assert trial.status == "ERROR"
    assert [result.status for result in trial.checks] == ["PASS", "ERROR", "PASS"]
    assert trial.message.startswith(f"length: check type `word_count` {expected_detail}")


def test_grade_trial_passes_when_plugin_check_has_no_defect():
    assert grade_reply(create_plugin_check(), "Done.").status == "PASS"


@pytest.mark.parametrize("method_name", ["grade", "get_requirements"])
def test_grade_trial_reports_plugin_exception_when_reply_is_suspected_error(method_name):
    checks = [create_plugin_check(**{method_name: raise_key_error}), PASSING_CHECK]
    trial = grade_reply(checks, "Error 429: Done.", error="an error", is_suspected_error=True)
    assert [result.status for result in trial.checks] == ["ERROR", "PASS"]
    assert trial.message == "length: check type `word_count` raised KeyError('limit')"


@pytest.mark.parametrize(("final_label", "expected_status"), [("spam", "ERROR"), ("other", "FAIL")])
def test_draft_answer_decides_nothing_when_another_check_errors(final_label, expected_status):
    broken_check = create_plugin_check(raise_key_error, lambda: CheckRequirements(answer_keys=("label",)))
    reply = f'{{"label": "bug"}} Correction: {{"label": "{final_label}"}}'
    assert grade_reply([*make_field_checks({"label": "spam"}), broken_check], reply).status == expected_status


@pytest.mark.parametrize(("final_label", "expected_status"), [("spam", "ERROR"), ("other", "FAIL")])
def test_grade_trial_ignores_draft_answer_when_one_check_is_skipped_and_one_errors(final_label, expected_status):
    broken_check = create_plugin_check(raise_key_error, lambda: CheckRequirements(answer_keys=("label",)))
    skipped_check, label_check = make_field_checks({"has_apology": True, "label": "spam"})
    reply = f'{{"label": "bug"}} Correction: {{"label": "{final_label}"}}'
    trial = grade_reply([skipped_check, label_check, broken_check], reply, deterministic_only=True)
    assert trial.status == expected_status
    assert trial.skipped_checks == ("has_apology",)
