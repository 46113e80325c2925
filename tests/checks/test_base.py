"""The requirements that each check declares, and the minimum that a new predicate must implement."""

import msgspec
import pytest

import skill_evals
from skill_evals.case import Case
from skill_evals.checks.base import CheckRequirements, EvidenceKind, Predicate
from skill_evals.checks.registry import get_predicate_types
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.evidence import EndCommand

TYPES_WITH_TURN = [name for name, check_class in get_predicate_types().items() if "turn" in check_class.get_operands()]


class WordLimit(Predicate):
    type = "word_limit"
    limit: int

    def grade(self, context):
        word_count = len(context.text.split())
        return self.build_result(word_count <= self.limit, lambda: f"the reply has {word_count} words")


def build_case(check):
    return Case(id="suite/case", suite="suite", kind="cases", origin=SourceOrigin("cases.yaml"), checks=(check,))


@pytest.mark.parametrize(
    ("check_type", "operands", "expected"),
    [
        ("regex", {"pattern": "."}, CheckRequirements()),
        ("regex", {"pattern": "SEC-1", "turn": 2}, CheckRequirements(turn=2, requires_content=True)),
        ("contains", {"substring": "a", "negate": True}, CheckRequirements()),
        ("contains", {"substring": "a", "file": "a.md"}, CheckRequirements(evidence=frozenset({EvidenceKind.FILES}))),
        ("empty", {"field": "a.b"}, CheckRequirements(answer_key="a", answer_keys=("a",))),
        ("json_schema", {"schema": {"required": ["a"]}}, CheckRequirements(answer_keys=("a",), requires_content=True)),
        ("judge", {"rubric": "It is kind.", "turn": 1}, CheckRequirements(turn=1, needs_reviewer=True)),
        (
            "ran",
            {"in_order": ["git add", "gh pr", "git push"], "turn": 1},
            CheckRequirements(evidence=frozenset({EvidenceKind.COMMANDS}), turn=1, watched_programs=("git", "gh")),
        ),
        (
            "command",
            {"run": "make"},
            CheckRequirements(evidence=frozenset({EvidenceKind.END_STATE}), end_command=EndCommand("make")),
        ),
    ],
)
def test_get_requirements_follows_operands(check_type, operands, expected):
    check = msgspec.convert(operands, get_predicate_types()[check_type])
    assert check.get_requirements() == expected


@pytest.mark.parametrize("check_type", TYPES_WITH_TURN)
def test_get_requirements_keeps_turn(check_type):
    check_class = get_predicate_types()[check_type]
    sample_values = {"substrings": ["a"], "count": 1, "max": 1, "schema": {}}
    required_keys = [key for key, operand in check_class.get_operands().items() if operand.is_required]
    operands = {key: sample_values.get(key, "a") for key in required_keys}
    if check_type == "ran":
        operands["command"] = "git"
    assert msgspec.convert(operands | {"turn": 2}, check_class).get_requirements().turn == 2


@pytest.mark.parametrize(
    ("reply", "negate", "expected_status"),
    [("one two", False, "PASS"), ("one two three", False, "FAIL"), ("one two", True, "FAIL")],
)
def test_predicate_is_graded_when_it_declares_only_type_operands_and_grade(reply, negate, expected_status):
    check = msgspec.convert({"limit": 2, "negate": negate}, WordLimit)
    assert skill_evals.grade(build_case(check), reply).status == expected_status


def test_predicate_supplies_description_digest_and_requirements():
    case = build_case(WordLimit(limit=2))
    assert case.checks[0].describe() == '{"type": "word_limit", "limit": 2}'
    assert case.required_evidence == {EvidenceKind.TEXT}
    assert case.checks_digest != build_case(WordLimit(limit=3)).checks_digest
