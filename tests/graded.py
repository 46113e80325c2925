"""Factories for checks and synthetic evidence, so that a test can grade without files or an agent."""

import json

import msgspec

from skill_evals.case import Case
from skill_evals.checks.fields import DEFAULT_PROSE_FIELDS, FieldCheck
from skill_evals.checks.registry import get_predicate_types
from skill_evals.grading.trial import grade_trial
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import ToolCall


def make_predicate(kind, **operands):
    """Return a validated predicate named "it", whose `type` is `kind`."""
    predicate = msgspec.convert({"$name": "it", **operands}, get_predicate_types()[kind])
    predicate.validate()
    return predicate


def make_field_checks(expected, unordered=()):
    """Return a check for each key of `expected`. `unordered` names the lists whose order is ignored."""
    return [
        FieldCheck(name=key, expected=value, prose_fields=DEFAULT_PROSE_FIELDS, unordered_fields=frozenset(unordered))
        for key, value in expected.items()
    ]


def make_case(checks, **case_fields):
    """Return a case with `checks`, which is one check or a list of them."""
    if not isinstance(checks, list):
        checks = [checks]
    return Case(id="s/c", suite="s", kind="test", origin=SourceOrigin("s/c"), checks=tuple(checks), **case_fields)


def grade_reply(checks, reply="Done.", *, case=None, deterministic_only=False, **evidence):
    """Grade `reply`, a string or a value to encode as JSON, and return the trial's result.

    `case` has further fields of the case, and `evidence` further fields of the capture.
    """
    text = reply if isinstance(reply, str) else json.dumps(reply)
    case_fields = case or {}
    capture = Capture(text, **evidence)
    return grade_trial(make_case(checks, **case_fields), capture, deterministic_only=deterministic_only)


def make_shell_call(command, outcome="ok", name="Bash", **call_fields):
    """Return a call of the shell tool `name` that runs `command`."""
    return ToolCall(name, json.dumps({"command": command}), "shell", outcome, command=command, **call_fields)
