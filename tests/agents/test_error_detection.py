"""The distinction between errors and answers, and between the causes of a failure."""

import json

import pytest

from skill_evals.agents.error_detection import classify_failure
from skill_evals.agents.output import parse_saved_output
from skill_evals.model.episodes import FailureKind


@pytest.mark.parametrize(
    ("notice", "expected_kind"),
    [
        ("Not logged in · Please run /login", FailureKind.LOGIN),
        ("Failed to authenticate. API Error: 401 authentication_error", FailureKind.LOGIN),
        ("You've hit your limit · resets 3pm", FailureKind.QUOTA),
        ("API Error: Request rejected (429)", FailureKind.RATE_LIMIT),
        ('{"error": {"message": "Rate limit reached", "code": 429}}', FailureKind.RATE_LIMIT),
        ("Error: Reached max turns (1)", FailureKind.OTHER),
        ('{"error": {"message": "The server had an error", "type": "server_error"}}', FailureKind.OTHER),
        ("""{"error": "model 'x' not found"}""", FailureKind.OTHER),
        ("Too Many Requests", FailureKind.RATE_LIMIT),
        ("Rate limited. Try again in 20s", FailureKind.RATE_LIMIT),
        ("Error: Internal server error", FailureKind.OTHER),
        ("An error occurred: Error code: 429 - Rate limit reached", FailureKind.RATE_LIMIT),
        ("openai.RateLimitError: Error code: 429", FailureKind.RATE_LIMIT),
        ("Error: 403 Forbidden", FailureKind.OTHER),
        ("curl: (7) Failed to open the socket", FailureKind.OTHER),
        ('{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}', FailureKind.LOGIN),
        ("Not logged in", FailureKind.LOGIN),
        ("Your session has expired. Please sign in again.", FailureKind.LOGIN),
        ("Traceback (most recent call last):\n  File x\nKeyError: 1", FailureKind.OTHER),
        ('{"detail": "Not authenticated"}', FailureKind.LOGIN),
        ('[\n {"error": {"code": 503, "status": "UNAVAILABLE"}}\n]', FailureKind.RATE_LIMIT),
        ("5-hour limit reached ∙ resets 3pm", FailureKind.QUOTA),
        ("OAuth token revoked · Please run /login", FailureKind.LOGIN),
        ("exceeded retry limit, last status: 429 Too Many Requests", FailureKind.RATE_LIMIT),
        ("We're currently experiencing high demand, which may cause temporary errors.", FailureKind.RATE_LIMIT),
        ("null", FailureKind.OTHER),
        ("None", FailureKind.OTHER),
        ("sh: 1: llm: not found", FailureKind.OTHER),
        ("bash: llm: command not found", FailureKind.OTHER),
        ('{"detail": "Not Found"}', FailureKind.OTHER),
        ('{"message": "Try later", "code": 500}', FailureKind.OTHER),
        ("upstream connect error or disconnect/reset before headers", FailureKind.OTHER),
        ("Loading model...\nError: model x not found", FailureKind.OTHER),
    ],
)
def test_notice_is_suspected_error_only_in_plain_output(host, notice, expected_kind):
    for capture in (host.run_single_turn("wrapper", (notice, "", 0)), parse_saved_output(notice, None)):
        assert capture.failure_kind == expected_kind
        assert capture.is_suspected_error
        assert capture.text == notice
    successful_result = json.dumps({"type": "result", "is_error": False, "result": notice})
    assert host.run_single_turn("claude", (successful_result, "", 0)).error is None


def test_blank_reply_is_definite_error():
    capture = parse_saved_output(" \n", None)
    assert capture.failure_kind == FailureKind.OTHER
    assert not capture.is_suspected_error


@pytest.mark.parametrize(
    "answer",
    [
        "Rate limits are reported as HTTP 429: back off and retry.",
        "The log says `API Error: 429`, so the client hit its rate limit.",
        '{"verdict": "bug", "error": "429 Too Many Requests"}',
        '{"type": "error", "message": "the user is not logged in"}',
        '{"type": "assistant", "message": "Hello"}',
        '{"error": null}',
        '{"status": "rejected", "error": "the amount is negative"}',
        "API error handling should use exponential backoff.",
        "Add a rate limit.",
        "Authentication uses JWT.",
        "429",
        "Result: not found",
        '{"message": "Created", "code": 201}',
        "500 people came.",
    ],
)
def test_answer_about_failures_is_not_error(host, answer):
    for capture in (host.run_single_turn("codex exec", (answer, "", 0)), parse_saved_output(answer, None)):
        assert (capture.text, capture.error) == (answer, None)


@pytest.mark.parametrize(
    ("message", "expected_kind"),
    [
        ("Server is temporarily limiting requests (not your usage limit)", FailureKind.RATE_LIMIT),
        ("You exceeded your current quota, please check your plan. Please retry in 1.5s.", FailureKind.RATE_LIMIT),
        ("You exceeded your current quota, please check your plan and billing details.", FailureKind.QUOTA),
        ("You have exhausted your daily quota on this model. Try another auth method.", FailureKind.QUOTA),
        ("Quota exceeded for GenerateRequestsPerDayPerProject. Please retry in 20s.", FailureKind.QUOTA),
        ("Selected model is at capacity. Please try a different model.", FailureKind.RATE_LIMIT),
        ("Quota exceeded. Check your plan and billing details.", FailureKind.QUOTA),
        ("FAILED test_rate_limit", FailureKind.OTHER),
        ("FAILED tests/rate_limit.py::test_unauthorized", FailureKind.OTHER),
        ("expected 200, got 429", FailureKind.OTHER),
        ("AssertionError: 503 != 200", FailureKind.OTHER),
        ("429 passed, 1 failed", FailureKind.OTHER),
        ("curl: (22) The requested URL returned error: 429", FailureKind.RATE_LIMIT),
        ("the command exited with status 1: 429", FailureKind.RATE_LIMIT),
        ('File "a.py", line 429, in main', FailureKind.OTHER),
    ],
)
def test_classify_failure_returns_cause(message, expected_kind):
    assert classify_failure(message) is expected_kind
