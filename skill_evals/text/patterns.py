"""Users' regular expressions, with limits on their compiled size and on the CPU time of the check that runs them."""

import re
import time
from contextvars import ContextVar
from functools import lru_cache

lazy import regex

from skill_evals.errors import CheckError
from skill_evals.model import limits
from skill_evals.text.formatting import format_value, normalize_unicode

_UNMEASURED_SECONDS = 0.01
_ACTIVE_TIME_LIMIT: ContextVar[CpuTimeLimit | None] = ContextVar("time limit", default=None)

# The group captures an opening brace that is not escaped and does not start a quantifier.
_BRACE_TOKEN = re.compile(r"\\[pPN]\{[^{}]*\}|\\.|\{\d*(?:,\d*)?\}|(\{)", re.S)
_PATTERN_TOKEN = re.compile(
    r"(?P<comment>\(\?#[^)]*+\)|\s)|(?P<open>\()|(?P<close>\))|\{(?P<min_count>\d++)(?:,\d*+)?\}\+?|(?P<plus>\+\+?)"
    r"|\[\^?\]?(?:[^\]\\]|\\.){0,500}+\]|\\.|.",
    re.S,
)


class CpuTimeLimit:
    """A context manager that limits the CPU time of one check. Unbounded loops call `enforce_time_limit`.

    Reading the CPU clock is a system call, so measuring starts only after `_UNMEASURED_SECONDS` of wall time.
    """

    _first_call_time: float | None = None
    _cpu_deadline: float | None = None

    def __enter__(self) -> CpuTimeLimit:
        self._token = _ACTIVE_TIME_LIMIT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ACTIVE_TIME_LIMIT.reset(self._token)

    def restart(self) -> None:
        """Reset the limit for the next check."""
        self._first_call_time = None
        self._cpu_deadline = None

    def enforce(self) -> None:
        """Raise CheckError if the check has used more than `CHECK_TIMEOUT_SECONDS` of CPU time."""
        wall_time = time.monotonic()
        if self._first_call_time is None:
            self._first_call_time = wall_time
        if wall_time - self._first_call_time < _UNMEASURED_SECONDS:
            return
        cpu_time = time.thread_time()
        if self._cpu_deadline is None:
            self._cpu_deadline = cpu_time + limits.CHECK_TIMEOUT_SECONDS
        elif cpu_time > self._cpu_deadline:
            raise CheckError(f"the check ran over {limits.CHECK_TIMEOUT_SECONDS:g} s")


def enforce_time_limit() -> None:
    """Raise CheckError if the active `CpuTimeLimit` is exceeded. Do nothing if there is none."""
    time_limit = _ACTIVE_TIME_LIMIT.get()
    if time_limit is not None:
        time_limit.enforce()


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str, flags: str = "") -> regex.Pattern[str]:
    """Compile `pattern` with the letters in `flags`. Raise ValueError if it is invalid or too large."""
    if _estimate_compiled_size(pattern) > limits.MAX_PATTERN_SIZE:
        raise ValueError(
            f"with its repeats written out, it is over the limit of {limits.MAX_PATTERN_SIZE:,} characters"
        )
    escaped_pattern = _BRACE_TOKEN.sub(_escape_literal_brace, normalize_unicode(pattern))
    flag_bits = sum(regex.RegexFlag[flag.upper()] for flag in set(flags))
    try:
        return regex.compile(escaped_pattern, flag_bits)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None


def search_pattern(pattern: str, text: str, flags: str = "") -> tuple[int, int] | None:
    """Return the span of the first match of `pattern` in `text`, or None. Raise CheckError on a timeout."""
    enforce_time_limit()
    try:
        match = compile_pattern(pattern, flags).search(text, timeout=limits.PATTERN_TIMEOUT_SECONDS)
    except TimeoutError, MemoryError:
        raise CheckError(f"the pattern {format_value(pattern)} ran over {limits.PATTERN_TIMEOUT_SECONDS:g} s") from None
    return match.span() if match else None


def _escape_literal_brace(token: re.Match[str]) -> str:
    """Escape `token` if it is a literal brace: `regex` would parse `x{d}` as a fuzzy match, unlike `re`."""
    return r"\{" if token[1] else token[0]


def _estimate_compiled_size(pattern: str) -> int:
    """Estimate the length of `pattern` with its repeats expanded, stopping once it exceeds the limit.

    `regex` copies a repeated item once for each mandatory repeat, so nested repeats multiply.
    """
    if len(pattern) > limits.MAX_PATTERN_SIZE:
        return len(pattern)
    group_start_sizes: list[int] = []
    size = 0
    last_item_size = 0
    for token in _PATTERN_TOKEN.finditer(pattern):
        match token.lastgroup:
            case "open":
                group_start_sizes.append(size)
            case "close":
                group_start_size = group_start_sizes.pop() if group_start_sizes else 0
                last_item_size = size - group_start_size
            case "min_count" | "plus":
                count_digits = token["min_count"] or "1"
                copied_size = last_item_size * int(count_digits[:12])
                size += copied_size
                last_item_size += copied_size
            case "comment":
                size += 1
                last_item_size = max(last_item_size, 1)
            case _:
                size += 1
                last_item_size = 1
        if size > limits.MAX_PATTERN_SIZE:
            break
    return size
