"""Detection of a failed agent call, and classification of its cause."""

import json
import re
from collections.abc import Iterator
lazy from http import HTTPStatus

from msgspec.structs import replace

from skill_evals.agents.secrets import mask_api_keys
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.text.formatting import strip_ansi_escapes, truncate_text

# A number is an HTTP status only at the start of a line, in brackets or after a label. It is therefore not one in
# `expected 200, got 429` or `429 passed`.
_STATUS_LABEL = (
    r"http\S*|status(?:.?code| \d+)?|code|(?!assert)\w*(?:error|exception)|returned|received|response|failed|with"
)
_BEFORE_STATUS = rf"(?:(?m:^)|[(\[]|(?:{_STATUS_LABEL})\W{{1,4}})"
_AFTER_STATUS = r"(?![\w/-]|[.:]\d| passed)"

# The first match decides, because one message often matches several causes.
_FAILURE_PATTERNS = (
    (FailureKind.RATE_LIMIT, r"temporarily limiting requests|not your usage limit"),
    (FailureKind.QUOTA, r"(?:weekly|daily|monthly) (?:quota|limit)|(?:requests|tokens) per day|\w+PerDay[\w-]*"),
    (FailureKind.RATE_LIMIT, r"(?:retry|reset) (?:in|after) [\d.]+ ?m?s|(?:requests|tokens) per min\w*"),
    (
        FailureKind.QUOTA,
        r"(?:usage|session|\d+.hour|spend\w*) limit|hit your \w* ?limit|credit balance|check your plan"
        r"|insufficient.(?:quota|credits?|funds)|exceeded your current quota|exhausted your|no quota"
        r"|out of (?:extra )?(?:usage|credits)",
    ),
    (
        FailureKind.RATE_LIMIT,
        r"rate.?limit(?:s|ed|.?error|.exceeded)?|too many requests|overloaded(?:.?error)?|at capacity|high demand"
        r"|resource.?(?:has been )?exhausted|quota exceeded|service unavailable"
        rf"|{_BEFORE_STATUS}(?:429|503|529){_AFTER_STATUS}",
    ),
    (
        FailureKind.LOGIN,
        r"not (?:logged|signed) in|/login|please (?:log|sign) ?in|(?:log|sign).?in (?:again|first|required)"
        r"|unauthori[sz]ed|(?:invalid|incorrect|missing|no).(?:api.?)?key|api.?key (?:is )?not valid"
        r"|authentication.?(?:error|failed|required)|(?:un|not )authenticated|(?:failed|unable) to authenticate"
        r"|auth method|no authentication|(?:token|session) (?:has )?(?:expired|revoked)"
        rf"|{_BEFORE_STATUS}(?:401){_AFTER_STATUS}",
    ),
    (
        FailureKind.CONNECTION,
        r"(?:api)?connection ?(?:refused|error|reset|failed|dropped)|econn(?:refused|reset)"
        r"|(?:not|cannot|unable to) connect|fetch failed",
    ),
)

_MAX_FAILED_REPLY_LENGTH = 8000
_TAIL_SCAN_LENGTH = 8000
_TAIL_LINE_COUNT = 6
_MAX_TAIL_LENGTH = 1200
_SPINNER_CHARACTERS = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "
_INVISIBLE_CHARACTERS = "\0\ufeff\u200b\u200c\u200d\u2060 \n"

_MAX_ERROR_BODY_LENGTH = 10_000
_ERROR_BODY_KEYS = ('"error"', '"message"', '"detail"')
_ERROR_METADATA_KEYS = frozenset({"type", "request_id", "session_id"})
_STATUS_KEYS = frozenset({"status", "statusCode", "code"})

_MAX_NOTICE_LENGTH = 1000
_NOTICE_ICONS = "[⚠✗✖❌ \ufe0f\n"
# The text that may precede and follow a failure pattern in the first clause of a notice.
_NOTICE_PREFIX_PATTERN = r"(?:you\S*(?: \w+){0,3}|please(?: \w+)?|.* is|we\S* currently \w+|\d{3}|oauth)?\W*"
_NOTICE_SUFFIX_PATTERN = r"(?:\W+\w+){0,4}\W*"
_LEADING_LOG_LINES_PATTERN = r"\A(?:\W*(?:warn\w*|note|info)\b.*\n|\w+ing\b.{0,60}(?:\.\.\.|…)\s*\n)+"
_NULL_LITERALS = ("null", "undefined", "None")
# A traceback or an HTML error page is an error at any length.
_LONG_ERROR_PATTERN = r"traceback \(most recent call last\):|<(?:!doctype )?html.{0,2000}<title>[45]\d\d "
# An error message starts with a label, as in `openai.APIError:` or `curl: (7)`, or with an HTTP status.
_ERROR_START_PATTERN = (
    r"(?:[\w.-]+:? ){0,2}[\w.]*(?:error|exception|fatal|panic)(?: code| occurred)?(?: ?[:\]]| \d{3}\b|\W*$)"
    r"|[\w.-]+: \(\d+\) |http\S* [45]\d\d\b|[45]\d\d (?:bad|forbidden|not found|internal|gateway)[\w -]{0,20}\W*$"
    r"|failed to (?:authenticate|connect|fetch)|request (?:failed|timed out)|prompt is too long|exceeded retry limit"
    r"|(?:bad gateway|gateway time-?out|something went wrong)\W*$|upstream connect error"
    r"|\S+: (?:(?:line )?\d+: )?(?:\S+: (?:(?:command )?not found|no such file or directory)$|command not found)"
)


def to_failed_capture(capture: Capture, message: str, failure_kind: FailureKind | None = None) -> Capture:
    """Return `capture` with the error `message` and a truncated reply.

    API keys in `message` are masked. If `failure_kind` is None, it is derived from `message`.
    """
    message = mask_api_keys(strip_ansi_escapes(message).strip())
    return replace(
        capture,
        text=truncate_text(capture.text, _MAX_FAILED_REPLY_LENGTH),
        error=message,
        failure_kind=failure_kind or classify_failure(message),
    )


def classify_failure(message: str) -> FailureKind:
    """Return the kind of failure that the error `message` reports."""
    for failure_kind, _ in _iter_failure_matches(message):
        return failure_kind
    return FailureKind.OTHER


def get_output_tail(output: str, ignored_prefixes: tuple[str, ...] = ()) -> str:
    """Return the last 6 lines of `output`, without spinners, stack frames or lines with one of `ignored_prefixes`."""
    lines = []
    for raw_line in strip_ansi_escapes(output[-_TAIL_SCAN_LENGTH:]).splitlines():
        line = raw_line.lstrip(_SPINNER_CHARACTERS).strip()
        if line and not line.startswith(("at ", *ignored_prefixes)):
            lines.append(line)
    return truncate_text("\n".join(lines[-_TAIL_LINE_COUNT:]), _MAX_TAIL_LENGTH)


def require_reply(capture: Capture) -> Capture:
    """Return `capture` as a failure if it has neither an error nor visible text, and otherwise unchanged."""
    if capture.error or _strip_invisible(capture.text):
        return capture
    return to_failed_capture(capture, "the agent printed no reply", FailureKind.OTHER)


def detect_error_reply(capture: Capture) -> Capture:
    """Return the plain reply `capture` with a suspected error if the reply of any turn looks like an error.

    No structured output says whether such a call succeeded, so the checks decide whether the error is real.
    """
    last_reply = _strip_invisible(capture.text)
    if capture.error or not last_reply:
        return require_reply(capture)
    # Only a saved conversation has earlier turns here.
    replies = [_get_turn_reply(capture, turn) for turn in range(1, capture.turn_count)]
    replies.append(last_reply)
    error_turns = [turn for turn, reply in enumerate(replies, 1) if _is_error_text(reply)]
    if not error_turns:
        return capture
    excerpt = get_output_tail(replies[error_turns[0] - 1])
    message = f"the agent printed an error instead of an answer: {excerpt}"
    return replace(
        to_failed_capture(capture, message, classify_failure(excerpt)),
        text=capture.text,
        is_suspected_error=True,
        suspected_error_turns=tuple(error_turns) if len(replies) > 1 else (),
    )


def _iter_failure_matches(message: str) -> Iterator[tuple[FailureKind, re.Match[str]]]:
    """Yield the kind and the match of each failure pattern in `message`, in order of precedence.

    A pattern matches only complete words, and so not in `test_rate_limit` or `src/rate_limit.py`.
    """
    for failure_kind, pattern in _FAILURE_PATTERNS:
        match = re.search(rf"(?<![\w/-])(?:{pattern})(?![\w/]|\.\w)", message, re.I)
        if match:
            yield failure_kind, match


def _strip_invisible(text: str) -> str:
    return strip_ansi_escapes(text).strip().strip(_INVISIBLE_CHARACTERS)


def _get_turn_reply(capture: Capture, turn: int) -> str:
    messages = capture.get_agent_messages(turn)
    return _strip_invisible(messages[-1]) if messages else ""


def _is_error_text(text: str) -> bool:
    """Return whether the reply `text` looks like an error message and not like an answer."""
    if text.removeprefix("[").lstrip().startswith("{"):
        return _is_error_body(text)
    if text in _NULL_LITERALS or re.match(_LONG_ERROR_PATTERN, text, re.I | re.S):
        return True
    if len(text) > _MAX_NOTICE_LENGTH or text.isdigit():
        return False
    notice = re.sub(_LEADING_LOG_LINES_PATTERN, "", text, flags=re.I).lstrip(_NOTICE_ICONS)
    return bool(re.match(_ERROR_START_PATTERN, notice, re.I)) or _is_failure_notice(notice)


def _is_failure_notice(text: str) -> bool:
    """Return whether the first clause of `text` reports a login, limit or connection failure, and little else."""
    clause = re.split(r"[.,:!?]\s|\n| [·(-]", text, maxsplit=1)[0]
    if re.match(r"[\w -]{0,20}(?:limit|quota) (?:reached|exceeded)\b", clause, re.I):
        return True
    for _, match in _iter_failure_matches(clause):
        prefix = clause[: match.start()]
        suffix = clause[match.end() :]
        if re.fullmatch(_NOTICE_PREFIX_PATTERN, prefix, re.I) and re.fullmatch(_NOTICE_SUFFIX_PATTERN, suffix):
            return True
    return False


def _is_error_body(text: str) -> bool:
    """Return whether `text` is the JSON body of a failed HTTP request, as `curl` prints it.

    An answer may have an `error` key too, so the other keys decide.
    """
    if len(text) > _MAX_ERROR_BODY_LENGTH or not any(key in text for key in _ERROR_BODY_KEYS):
        return False
    try:
        body = json.loads(text)
    except ValueError, RecursionError:
        return False
    match body:
        case {"error": dict() | str() as error, **rest} | [{"error": dict() | str() as error, **rest}]:
            return bool(error) and (_has_error_status(rest) or rest.keys() <= _ERROR_METADATA_KEYS)
        case {"message": str(message), **rest} | {"detail": str(message), **rest} if rest.keys() <= _STATUS_KEYS:
            if _has_error_status(rest) or _is_http_error_phrase(message):
                return True
            return _is_failure_notice(message[:_MAX_NOTICE_LENGTH])
    return False


def _has_error_status(body: dict[object, object]) -> bool:
    return any(body.get(key) in range(400, 600) for key in _STATUS_KEYS)


def _is_http_error_phrase(text: str) -> bool:
    return any(status >= HTTPStatus.BAD_REQUEST and status.phrase.lower() == text.lower() for status in HTTPStatus)
