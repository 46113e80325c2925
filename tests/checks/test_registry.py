"""Finding predicate classes by `type`, and guarding those of plugins."""

import re
from contextlib import suppress

import msgspec
import pytest
from graded import grade_reply, make_field_checks, make_shell_call

from skill_evals.agents.adapters.output_parser import build_tool_call
from skill_evals.checks import registry
from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    OperandError,
    Predicate,
    TurnPredicate,
)
from skill_evals.checks.predicates import commands, end_commands, file_reads, files, http, text, tools, values
from skill_evals.checks.registry import find_predicate_type, get_predicate_types, list_predicate_names
from skill_evals.errors import CheckError, UsageError
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import (
    CommandRun,
    ConversationMessage,
    EndCommand,
    EndCommandResult,
    FileChange,
    SkillUse,
    ToolCall,
)
from skill_evals.model.results import CheckResult, ReviewQuestion, Status


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """A function that installs a distribution whose entry point `name` resolves to the object `plugin`."""

    def install_plugin(plugin, name="custom"):
        metadata_directory = tmp_path / "example_checks-1.0.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: example-checks\nVersion: 1.0\n")
        (metadata_directory / "entry_points.txt").write_text(f"[skill_evals.checks]\n{name} = {__name__}:PLUGIN\n")
        monkeypatch.setitem(globals(), "PLUGIN", plugin)
        monkeypatch.syspath_prepend(tmp_path)
        registry._get_registry.cache_clear()

    yield install_plugin
    registry._get_registry.cache_clear()


@pytest.fixture
def make_plugin_check(install_plugin):
    """A function that loads a plugin with the given `grade` method and requirements, and returns a check of it."""

    def make_plugin_check(grade_method, requirements=None, base=Predicate, **operands):
        class CustomCheck(base):
            type = "custom"
            grade = grade_method

            def get_requirements(self):
                return requirements or CheckRequirements()

        install_plugin(CustomCheck)
        return msgspec.convert(operands, find_predicate_type("custom"))

    return make_plugin_check


def make_requirements(kind, **fields):
    return CheckRequirements(evidence=frozenset({kind}), **fields)


def test_get_predicate_types_lists_every_builtin_class():
    declared_classes = set()
    for module in (commands, end_commands, file_reads, files, http, text, tools, values):
        for member in vars(module).values():
            if isinstance(member, type) and issubclass(member, Predicate) and hasattr(member, "type"):
                declared_classes.add(member)
    assert set(get_predicate_types().values()) == declared_classes


def test_find_predicate_type_finds_builtins_and_plugins(install_plugin):
    class CustomCheck(Predicate):
        type = "custom"

    install_plugin(CustomCheck)
    assert find_predicate_type("regex") is text.RegexCheck
    assert find_predicate_type("custom") is CustomCheck
    assert find_predicate_type("unknown") is None
    assert "custom" not in get_predicate_types()
    assert list_predicate_names() == [*get_predicate_types(), "custom"]


def test_plugin_cannot_replace_builtin_type(install_plugin):
    install_plugin(object(), name="regex")
    assert find_predicate_type("regex") is text.RegexCheck


class MisnamedCheck(Predicate):
    type = "other"


class UntypedCheck(Predicate):
    pass


class AnnotatedTypeCheck(Predicate):
    type: str = "custom"


class ReservedFieldCheck(Predicate):
    type = "custom"
    name: str = ""


class OwnTurnCheck(Predicate):
    type = "custom"
    turn: int | None = None


@pytest.mark.parametrize(
    ("plugin", "expected_message"),
    [
        (dict, "must be a subclass of Predicate"),
        (MisnamedCheck(), "must be a subclass of Predicate"),
        (MisnamedCheck, "MisnamedCheck.type must equal the entry point's name 'custom', not 'other'"),
        (UntypedCheck, "'custom', not None"),
        (AnnotatedTypeCheck, "without an annotation"),
        (ReservedFieldCheck, "ReservedFieldCheck.name is reserved"),
        (OwnTurnCheck, "turn of OwnTurnCheck is reserved"),
    ],
)
def test_find_predicate_type_rejects_invalid_plugin(install_plugin, plugin, expected_message):
    install_plugin(plugin)
    with pytest.raises(UsageError, match=f"example-checks 1.0: .*{re.escape(expected_message)}"):
        find_predicate_type("custom")


@pytest.mark.parametrize(
    ("reply", "negate", "expected_status"),
    [("yes", False, "PASS"), ("no", False, "FAIL"), ("yes", True, "FAIL"), ("no", True, "PASS")],
)
def test_build_result_applies_negate(make_plugin_check, reply, negate, expected_status):
    def grade_text(self, context):
        return self.build_result(re.search("yes", context.text) is not None, lambda: context.text)

    assert grade_reply(make_plugin_check(grade_text, negate=negate), reply).status == expected_status


@pytest.mark.parametrize("status", [Status.PASS, Status.FAIL, Status.MANUAL])
@pytest.mark.parametrize("negate", [False, True])
def test_plugin_check_is_error_when_it_ignores_negate(make_plugin_check, status, negate):
    def grade_without_negation(self, context):
        return CheckResult(self.name, status, "", questions=(ReviewQuestion("It is polite"),))

    result = grade_reply(make_plugin_check(grade_without_negation, negate=negate))
    assert result.status == ("ERROR" if negate else status)
    assert ("ignores negate" in result.message) == negate


def test_plugin_check_can_negate_review_question(make_plugin_check):
    def request_review(self, context):
        return CheckResult(self.name, Status.MANUAL, "", questions=(ReviewQuestion("It is polite", not self.negate),))

    assert grade_reply(make_plugin_check(request_review, negate=True)).status == "MANUAL"


def test_plugin_check_is_error_when_it_ignores_turn(make_plugin_check):
    check = make_plugin_check(lambda self, context: self.build_pass_result(), base=TurnPredicate, turn=2)
    result = grade_reply(check)
    assert result.status == "ERROR"
    assert "turn is 2" in result.message


@pytest.mark.parametrize(("answer_keys", "expected_status"), [(("a",), "PASS"), ((), "ERROR"), (None, "ERROR")])
@pytest.mark.parametrize("other_checks", [[], make_field_checks({"a": 1})])
def test_plugin_check_reads_answer_only_when_declared(make_plugin_check, other_checks, answer_keys, expected_status):
    def grade_answer(self, context):
        return self.build_result(context.answer.value == {"a": 1}, lambda: "")

    check = make_plugin_check(grade_answer, CheckRequirements(answer_keys=answer_keys))
    result = grade_reply([*other_checks, check], {"a": 1})
    assert result.status == expected_status
    assert ("does not set answer_keys" in result.message) == (answer_keys is None)


EVIDENCE_SAMPLES = [
    ("tool_calls", make_requirements(EvidenceKind.TOOLS), {"has_all_tool_calls": True}),
    ("steps", make_requirements(EvidenceKind.TOOLS), {"has_all_tool_calls": True, "steps": (make_shell_call("ls"),)}),
    ("skills", make_requirements(EvidenceKind.SKILLS), {"skills": ()}),
    ("changes", make_requirements(EvidenceKind.FILES), {"changes": ()}),
    ("commands", make_requirements(EvidenceKind.COMMANDS, watched_programs=("git",)), {"watched_programs": ("git",)}),
    (
        "end_command_results",
        make_requirements(EvidenceKind.END_STATE, end_command=EndCommand("make")),
        {"end_command_results": (EndCommandResult(EndCommand("make"), 0),)},
    ),
    ("tokens", make_requirements(EvidenceKind.USAGE), {"input_tokens": 5}),
    ("cost", make_requirements(EvidenceKind.USAGE), {"cost": 0.0}),
    ("duration_seconds", make_requirements(EvidenceKind.USAGE), {"duration_seconds": 1.5}),
]


def make_attribute_reader(attribute):
    """Return a `grade` method that reads `attribute` of the evidence and then passes."""

    def read_attribute(self, context):
        getattr(context.evidence, attribute)
        return self.build_pass_result()

    return read_attribute


@pytest.mark.parametrize(("attribute", "requirements", "evidence"), EVIDENCE_SAMPLES)
def test_plugin_check_reads_declared_evidence_only_when_recorded(make_plugin_check, attribute, requirements, evidence):
    check = make_plugin_check(make_attribute_reader(attribute), requirements)
    assert grade_reply(check, **evidence).status == "PASS"
    result = grade_reply(check)
    assert result.status == "ERROR"
    assert f"evidence.{attribute}, which was not fully recorded" in result.message


@pytest.mark.parametrize(("attribute", "requirements", "evidence"), EVIDENCE_SAMPLES)
def test_plugin_check_is_error_when_evidence_is_undeclared(make_plugin_check, attribute, requirements, evidence):
    (kind,) = requirements.evidence
    result = grade_reply(make_plugin_check(make_attribute_reader(attribute)), **evidence)
    assert result.status == "ERROR"
    assert f"does not list EvidenceKind.{kind.name}" in result.message


@pytest.mark.parametrize(
    ("attribute", "kind", "field"),
    [
        ("commands", EvidenceKind.COMMANDS, "watched_programs"),
        ("end_command_results", EvidenceKind.END_STATE, "end_command"),
    ],
)
def test_plugin_check_is_error_when_it_names_no_command(make_plugin_check, attribute, kind, field):
    result = grade_reply(make_plugin_check(make_attribute_reader(attribute), make_requirements(kind)))
    assert result.status == "ERROR"
    assert f"does not set {field}" in result.message


@pytest.mark.parametrize("method_name", ["validate", "get_requirements", "describe"])
def test_plugin_check_is_invalid_when_method_raises_outside_grading(install_plugin, method_name):
    class CustomCheck(Predicate):
        type = "custom"

    setattr(CustomCheck, method_name, lambda self: {}["limit"])
    install_plugin(CustomCheck)
    with pytest.raises(OperandError) as raised:
        find_predicate_type("custom")().validate()
    assert raised.value.message == "check type `custom` raised KeyError('limit')"


def test_plugin_check_is_invalid_when_requirements_have_wrong_type(make_plugin_check):
    check = make_plugin_check(None, requirements={"evidence": "files"})
    with pytest.raises(OperandError) as raised:
        check.validate()
    assert "from get_requirements()" in raised.value.message


@pytest.mark.parametrize(
    "condition",
    [[False], iter([False]), lambda: False, "no", None, re.match("", "")],
    ids=lambda value: type(value).__name__,
)
def test_plugin_check_is_error_when_condition_is_not_bool(make_plugin_check, condition):
    result = grade_reply(make_plugin_check(lambda self, context: self.build_result(condition, str)))
    assert result.status == "ERROR"
    assert "requires a bool" in result.message


@pytest.mark.parametrize(
    "fields",
    [
        {"watched_programs": "git"},
        {"watched_programs": ("git status",)},
        {"answer_keys": "label"},
        {"answer_keys": ()},
        {"evidence": {1}},
    ],
)
def test_plugin_check_is_invalid_when_requirement_has_wrong_type(make_plugin_check, fields):
    with pytest.raises(OperandError):
        make_plugin_check(None, CheckRequirements(**fields)).validate()


@pytest.mark.parametrize(("attribute", "requirements", "evidence"), EVIDENCE_SAMPLES)
def test_plugin_check_is_valid_with_any_evidence_kind(make_plugin_check, attribute, requirements, evidence):
    assert make_plugin_check(None, requirements).validate() is None


def make_condition_grader(condition):
    """Return a `grade` method that tests `condition`, a function of the context."""
    return lambda self, context: self.build_result(condition(context), str)


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize("reply", ["done", '{"a": 1'])
def test_plugin_check_fails_when_reply_has_no_json(make_plugin_check, reply, negate):
    grade_method = make_condition_grader(lambda context: bool(context.answer.value))
    result = grade_reply(make_plugin_check(grade_method, CheckRequirements(answer_keys=("a",)), negate=negate), reply)
    assert result.status == "FAIL"
    assert "no valid JSON in the reply" in result.message


@pytest.mark.parametrize(
    ("attribute", "exit_code", "is_truncated", "expected_status", "expected_message"),
    [
        ("output", 0, False, "PASS", ""),
        ("exit_code", 0, True, "PASS", ""),
        ("exit_code", 1, False, "FAIL", ""),
        ("exit_code", None, False, "ERROR", "timed out"),
        ("exit_code", 127, False, "ERROR", "could not be started"),
        ("output", 0, True, "ERROR", "which was truncated"),
    ],
)
def test_plugin_check_reads_only_its_own_complete_end_command_result(
    make_plugin_check, attribute, exit_code, is_truncated, expected_status, expected_message
):
    def is_attribute_falsy(context):
        (command_result,) = context.evidence.end_command_results
        return not getattr(command_result, attribute)

    requirements = make_requirements(EvidenceKind.END_STATE, end_command=EndCommand("make"))
    check = make_plugin_check(make_condition_grader(is_attribute_falsy), requirements)
    other_result = EndCommandResult(EndCommand("true"), 0)
    own_result = EndCommandResult(EndCommand("make"), exit_code, is_truncated=is_truncated)
    result = grade_reply(check, end_command_results=(other_result, own_result))
    assert result.status == expected_status
    assert expected_message in result.message


@pytest.fixture
def get_turn_context(make_plugin_check):
    """A function that returns the context that a plugin's check on `turn` receives, in a conversation of 3 turns."""

    def get_turn_context(turn):
        turns = (1, 2, 3)
        steps = []
        for number in turns:
            steps.append(ToolCall("bash", "{}", outcome="refused", turn=number))
            steps.append(ConversationMessage(f"reply {number}", turn=number))
        capture = Capture(
            text="reply 3",
            steps=tuple(steps[:-1]),
            has_all_tool_calls=True,
            skills=tuple(SkillUse("deploy", number) for number in turns),
            watched_programs=("git",),
            commands=tuple(CommandRun(("git",), turn=number) for number in turns),
            changes=tuple(FileChange(f"{number}.txt", "added", "x", turn=number) for number in turns),
            input_tokens=5,
        )
        contexts = []

        def save_context(self, context):
            contexts.append(context)
            return self.build_result(False, str)

        requirements = CheckRequirements(evidence=frozenset(EvidenceKind), turn=turn, watched_programs=("git",))
        check = make_plugin_check(save_context, requirements, TurnPredicate, turn=turn)
        check.grade(CheckContext(capture, {}, turn, False))
        return contexts[0]

    return get_turn_context


@pytest.mark.parametrize(("turn", "expected_turns"), [(None, {1, 2, 3}), (1, {1}), (2, {2}), (3, {3})])
def test_plugin_evidence_omits_other_turns(get_turn_context, turn, expected_turns):
    context = get_turn_context(turn)
    assert context.evidence.text == context.text == f"reply {max(expected_turns)}"
    for attribute in ("steps", "tool_calls", "refused_tool_calls", "skills", "changes", "commands"):
        assert {event.turn for event in getattr(context.evidence, attribute)} == expected_turns


def test_plugin_workspace_includes_earlier_turns(get_turn_context):
    context = get_turn_context(2)
    assert set(context.workspace_files) == context.written_paths == {"1.txt", "2.txt"}
    assert [change.path for change in context.changes] == ["2.txt"]


def test_plugin_context_rejects_reads_across_turns_when_turn_is_set(get_turn_context):
    context = get_turn_context(2)
    with pytest.raises(CheckError, match="contains only turn 2"):
        context.filter_through_turn(context.evidence.commands)
    with pytest.raises(CheckError, match="a total of all turns"):
        _ = context.evidence.tokens


def make_tool_evidence(*calls):
    return {"steps": calls, "has_all_tool_calls": True, "changes": (), "skills": (), "watched_programs": ("git",)}


@pytest.mark.parametrize("accepts_incomplete", [False, True])
@pytest.mark.parametrize(
    ("kind", "attribute", "evidence"),
    [
        (EvidenceKind.TEXT, "text", {"turns_with_missing_messages": (1,)}),
        (EvidenceKind.TOOLS, "tool_calls", {}),
        (EvidenceKind.TOOLS, "tool_calls", make_tool_evidence(ToolCall("bash", '{"c', is_truncated=True))),
        (EvidenceKind.TOOLS, "steps", make_tool_evidence(ToolCall("bash", "{}", outcome="refused"))),
        (EvidenceKind.FILES, "changes", {"changes": (), "unlisted_directories": ("node_modules",)}),
        (EvidenceKind.FILES, "changes", {"changes": (FileChange("large.txt", "added"),)}),
        (EvidenceKind.FILES, "changes", make_tool_evidence(build_tool_call("write", {"path": "a"}, "refused"))),
        (EvidenceKind.SKILLS, "skills", make_tool_evidence(build_tool_call("skill", {"name": "a"}, "refused"))),
        (
            EvidenceKind.COMMANDS,
            "commands",
            make_tool_evidence(build_tool_call("bash", {"command": "git a"}, "refused")),
        ),
        (EvidenceKind.USAGE, "tokens", {"input_tokens": 5, "partial_usage_fields": ("input_tokens",)}),
        (EvidenceKind.USAGE, "cost", {"cost": 0.1, "partial_usage_fields": ("cost",)}),
    ],
)
def test_plugin_check_passes_on_incomplete_evidence_only_when_it_accepts_it(
    make_plugin_check, kind, attribute, evidence, accepts_incomplete
):
    accepted_kinds = frozenset({kind} if accepts_incomplete else ())
    requirements = make_requirements(kind, watched_programs=("git",), accepts_incomplete=accepted_kinds)
    check = make_plugin_check(make_attribute_reader(attribute), requirements)
    assert grade_reply(check, **evidence).status == ("PASS" if accepts_incomplete else "ERROR")


@pytest.mark.parametrize(("attribute", "expected_status"), [("name", "PASS"), ("output", "ERROR")])
def test_plugin_check_cannot_read_truncated_tool_output(make_plugin_check, attribute, expected_status):
    def has_attribute(context):
        (call,) = context.evidence.steps
        return isinstance(call, ToolCall) and bool(getattr(call, attribute))

    check = make_plugin_check(make_condition_grader(has_attribute), make_requirements(EvidenceKind.TOOLS))
    evidence = make_tool_evidence(build_tool_call("read", {"path": "a"}, "ok", "x" * 30_000))
    assert grade_reply(check, **evidence).status == expected_status


@pytest.mark.parametrize("attribute", ["changes", "workspace_files", "answer"])
def test_plugin_check_is_error_when_it_catches_guard_exception(make_plugin_check, attribute):
    def suppress_read_error(self, context):
        with suppress(Exception):
            getattr(context, attribute)
        return self.build_pass_result()

    result = grade_reply(make_plugin_check(suppress_read_error), changes=())
    assert result.status == "ERROR"
    assert "get_requirements() does not" in result.message


def test_plugin_evidence_omits_reasoning(make_plugin_check):
    def has_reasoning(context):
        evidence = context.evidence
        return "draft" in "".join([evidence.text, evidence.steps[0].text, *evidence.get_agent_messages(1)])

    reply = "<think>draft</think>\nno"
    check = make_plugin_check(make_condition_grader(has_reasoning), make_requirements(EvidenceKind.TOOLS))
    assert grade_reply(check, reply, **make_tool_evidence(ConversationMessage(reply))).status == "FAIL"
