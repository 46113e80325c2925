"""Parsing of Vally's durations, such as `90s` and `1h30m`."""

import re

from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.text.formatting import format_value

VallyDuration = str | float

_SECONDS_PER_UNIT = frozendict(ms=0.001, s=1, m=60, h=3600)
_COMPONENT_PATTERN = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h)")


def parse_vally_duration(document: Document, key_path: KeyPath, duration: VallyDuration) -> float:
    """Return `duration` in seconds. Raise InputError if it is malformed, has no unit, or is zero."""
    text = str(duration).strip()
    components = _COMPONENT_PATTERN.findall(text)
    duration_seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in components)
    unparsed_text = _COMPONENT_PATTERN.sub("", text).strip()
    if unparsed_text or not duration_seconds:
        message = f"{format_value(duration)} is not a valid duration"
        fix = "Use a positive number with the unit ms, s, m or h, as in 90s or 5m"
        raise document.create_error("schema", key_path, message, fix)
    return duration_seconds
