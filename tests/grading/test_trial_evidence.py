"""No check passes once the evidence that it reads is removed from the capture."""

import json

from graded import make_case, make_field_checks, make_predicate, make_shell_call
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from skill_evals.checks.base import EvidenceKind, Predicate
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.predicates.base import ValuePredicate
from skill_evals.checks.registry import get_predicate_types
from skill_evals.grading.trial import grade_trial
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandRun, EndCommand, EndCommandResult, FileChange, SkillUse

OPERANDS_BY_TYPE = {
    "regex": {"pattern": "a"},
    "contains": {"substring": "a"},
    "contains_all": {"substrings": ["a", "b"]},
    "contains_any": {"substrings": ["a", "b"]},
    "count": {"substring": "a", "count": 0},
    "field_true": {"field": "key"},
    "absent": {"field": "key"},
    "empty": {},
    "non_empty": {},
    "max_length": {"max": 1},
    "json_schema": {"schema": {"type": "string"}},
    "judge": {"rubric": "It is kind"},
    "file_exists": {"path": "*.json"},
    "files_changed": {"only": []},
    "tool_called": {"name": "shell", "max": 0},
    "ran": {"command": "git push"},
    "http_request": {"host": "a.test"},
    "file_read": {"path": "a.txt"},
    "command": {"run": "make"},
    "skill_used": {"name": "deploy"},
    "budget": {"tokens": 5},
}
SUBJECTS = [{"field": "key"}, {"field": "items[?key].key"}, {"file": "out.json"}, {"file": "*.json", "field": "key"}]
REMOVALS_BY_EVIDENCE_KIND = {
    EvidenceKind.TEXT: [{"text": ""}, {"text": '<think>{"key": "a"}</think>'}],
    EvidenceKind.TOOLS: [{"steps": (), "has_all_tool_calls": False}],
    EvidenceKind.SKILLS: [{"skills": None}],
    EvidenceKind.FILES: [{"changes": None}],
    EvidenceKind.COMMANDS: [{"commands": (), "watched_programs": ()}],
    EvidenceKind.HTTP_REQUESTS: [{"http_requests": (), "faked_hosts": ()}],
    EvidenceKind.FILE_READS: [{"file_reads": None, "has_all_tool_calls": False}],
    EvidenceKind.END_STATE: [{"end_command_results": ()}],
    EvidenceKind.USAGE: [{"input_tokens": None}],
}


def iter_checks():
    """Yield checks of every type: with and without `negate`, and on every subject that the type accepts."""
    yield from make_field_checks({"key": {"$non_empty": False}})
    yield from make_field_checks({"key": None})
    yield KeywordCheck(forbidden=("b",))
    for check_type, operands in OPERANDS_BY_TYPE.items():
        subjects = [{}]
        if issubclass(get_predicate_types()[check_type], ValuePredicate):
            subjects += SUBJECTS
        for subject in subjects:
            for negate in (False, True):
                yield make_predicate(check_type, **operands | subject, negate=negate)


CHECKS = list(iter_checks())


@st.composite
def captures(draw):
    def draw_events(*events):
        return tuple(draw(st.lists(st.sampled_from(events), max_size=2)))

    value = draw(st.sampled_from(["a", "b", "ab", "", True, False, None, []]))
    text = json.dumps({"key": value, "items": [{"key": value}]})
    return Capture(
        text,
        steps=draw_events(make_shell_call("ls"), make_shell_call("git push", "refused")),
        has_all_tool_calls=True,
        skills=draw_events(SkillUse("deploy")),
        watched_programs=("git",),
        commands=draw_events(CommandRun(("git", "push"), 0)),
        faked_hosts=("a.test",),
        file_reads=(),
        changes=draw_events(FileChange("out.json", "added", text))[:1],
        end_command_results=(EndCommandResult(EndCommand("make"), draw(st.integers(0, 1))),),
        input_tokens=draw(st.integers(1, 9)),
    )


def is_passing(check, capture):
    return grade_trial(make_case(check), capture).status == "PASS"


def list_evidence_removals(check):
    """Return replacements of `Capture` fields, each of which removes evidence that `check` reads."""
    requirements = check.get_requirements()
    removals = [*REMOVALS_BY_EVIDENCE_KIND[kind] for kind in requirements.evidence]
    is_absent_check = isinstance(check, Predicate) and check.type == "absent"
    if isinstance(check, ValuePredicate) and check.file:
        removals.append({"changes": ()})
    elif requirements.answer_key and not is_absent_check:
        removals += [{"text": "No JSON."}, {"text": '{"items": [{"other": 1}]}'}]
    return removals


def test_tables_cover_every_predicate_type_and_evidence_kind():
    assert OPERANDS_BY_TYPE.keys() == get_predicate_types().keys()
    assert REMOVALS_BY_EVIDENCE_KIND.keys() == set(EvidenceKind)


@given(captures())
def test_check_does_not_pass_when_its_evidence_is_removed(capture):
    passing_checks = [check for check in CHECKS if is_passing(check, capture)]
    assert len(passing_checks) > 10
    for check in passing_checks:
        for removal in list_evidence_removals(check):
            assert not is_passing(check, replace(capture, **removal)), (check, removal)
