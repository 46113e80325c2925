"""Digests and cache keys equal those of the released version, whatever the Python names are.

A changed digest invalidates stored comparisons, marks or cached replies. Inputs are given as serialized keys and user
files, so a rename needs no change here: keep the old key with `msgspec.field(name=...)`.
"""

import json
from pathlib import Path

import msgspec
import pytest
from repo import posix_only

import skill_evals
from skill_evals.case import Case
from skill_evals.checks.base import Check, Predicate
from skill_evals.checks.fields import FieldCheck
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.registry import get_predicate_types
from skill_evals.checks.transcript import compute_evidence_digest
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.grading.judge import JudgeRequest
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.episodes import Capture, Episode
from skill_evals.model.results import WITH_VARIANT, TrialResult
from skill_evals.model.runs import JOINT_ABLATION_VARIANT, OLD_VARIANT, WITHOUT_VARIANT
from skill_evals.pipeline.trials import DeliveryMode, build_episode
from skill_evals.store.cache_keys import compute_cache_key
from skill_evals.store.store import RunStore

CHECK_CLASSES = {"field": FieldCheck, "keywords": KeywordCheck, "trigger": TriggerCheck, **get_predicate_types()}

PREDICATE_OPERANDS = {"negate": True, "description": "About é."}
TURN_OPERANDS = PREDICATE_OPERANDS | {"turn": 2}
VALUE_OPERANDS = TURN_OPERANDS | {"field": "a.b", "file": "out/*.json"}
ACTION_OPERANDS = TURN_OPERANDS | {"min": 1, "max": 3, "pattern": "-f", "flags": "i"}
TOOL_CALL = {"name": "shell", "pattern": "a", "input": "b", "arguments": {"path": "c"}}
OPERANDS = {  # For each check class: its required operands, then all the others.
    "field": ({"expected": {"b": [1, None], "a": "é"}}, {"prose_fields": ["y", "x"], "unordered_fields": ["b"]}),
    "keywords": ({}, {"required": ["a", "b"], "any_of": ["c"], "forbidden": ["d"], "whole_words": True}),
    "trigger": ({"skill": "notes", "should_trigger": True}, {"rivals": ["deploy"]}),
    "absent": ({"field": "a"}, VALUE_OPERANDS),
    "budget": ({}, PREDICATE_OPERANDS | {"tool_calls": 1, "tokens": 2, "seconds": 3.5}),
    "command": (
        {"run": "make"},
        PREDICATE_OPERANDS | {"pattern": "ok", "flags": "m", "exit": 1, "files": {"t.sh": "true"}},
    ),
    "contains": ({"substring": "a"}, VALUE_OPERANDS | {"flags": "i"}),
    "contains_all": ({"substrings": ["a", "b"]}, VALUE_OPERANDS | {"flags": "i"}),
    "contains_any": ({"substrings": ["a", "b"]}, VALUE_OPERANDS | {"flags": "i"}),
    "count": ({"substring": "a", "count": 2}, VALUE_OPERANDS | {"flags": "i"}),
    "empty": ({}, VALUE_OPERANDS),
    "field_true": ({"field": "a"}, VALUE_OPERANDS),
    "file_exists": ({"path": "a.md"}, TURN_OPERANDS),
    "file_read": ({"path": "a.md"}, TURN_OPERANDS | {"min": 1, "max": 3, "$skill": "notes"}),
    "http_request": ({"host": "api.example.test"}, ACTION_OPERANDS | {"request": "GET /a"}),
    "files_changed": ({}, TURN_OPERANDS | {"only": ["*.py"], "includes": ["a.py"]}),
    "json_schema": ({"schema": {"type": "object", "required": ["a"]}}, VALUE_OPERANDS),
    "judge": ({"rubric": "It is polite."}, VALUE_OPERANDS),
    "max_length": ({"max": 5}, VALUE_OPERANDS),
    "non_empty": ({}, VALUE_OPERANDS),
    "ran": ({}, ACTION_OPERANDS | {"command": "git push", "succeeded": False, "in_order": ["git add", "git commit"]}),
    "regex": ({"pattern": "a+"}, VALUE_OPERANDS | {"flags": "is"}),
    "skill_used": ({}, TURN_OPERANDS | {"name": "notes", "any_of": ["a", "b"]}),
    "tool_called": ({}, ACTION_OPERANDS | TOOL_CALL | {"first_calls": True, "in_order": ["read", TOOL_CALL]}),
}
SCOPED_KINDS = ("keywords", "contains", "contains_all", "contains_any", "count", "max_length", "regex")
ADDED_OPERANDS = {  # The operands that a check class did not have at first.
    "command": ["restore"],
    "tool_called": ["excluding"],
    **dict.fromkeys(SCOPED_KINDS, ("scope",)),
}
CHECK_IDENTITY = {"$name": "named", "$origin": {"file": "cases.yaml", "keys": ["cases", 0]}}

TOOL_RULE = {"match": "1", "result": "ok", "error": "no", "times": 2, "fills_input": True}
SCENARIO = {
    "git": [{"message": "Add", "files": {"a": "1", "b": None}}],
    "setup": ["make"],
    "env": {"CI": "1"},
    "commands": {"gh": [{"match": "^pr", "stdout": "out", "stderr": "err", "exit": 1, "times": 2}]},
    "mcp": {"tracker": {"get": {"description": "Read.", "input_schema": {"type": "object"}, "replies": [TOOL_RULE]}}},
    "turns": ["Yes."],
}
TARGET = {
    "kind": "skill",
    "name": "notes",
    "path": "skills/notes",
    "file": "skills/notes/SKILL.md",
    "text": "Be brief.",
    "description": "Keeps notes.",
    "references": {"a.md": b"A"},
    "parts": [{"file": "a.md", "start": 1, "skipped": 2}],
    "linked": [{"source": "SKILL.md", "link": "../b.md", "path": "skills/b.md", "content": b"B"}],
    "model_invocable": False,
}
END_COMMAND = {"run": "pytest", "files": {"test_a.py": "pass"}}
EPISODE = {
    "prompt": "Ask.",
    "system": "Rules.",
    "files": {"in.txt": b"\xff"},
    "installs": [TARGET],
    "references": {"a.md": b"A"},
    "scenario": SCENARIO,
    "watched": ["git"],
    "end_commands": [END_COMMAND],
    "stop_at_skill": "notes",
    "names_sandbox": True,
    "tools": False,
    "timeout": 5.0,
    "name": "case-1",
}

RULE_STATES = {"if_state": "open", "set_state": "closed"}
HTTP_RULE = {"method": "GET", "path": "/a", "match": "b", "status": 201, "headers": {"c": "d"}, "body": "e", "times": 2}
ADDED_TOOL_FIELDS = {"replies": [TOOL_RULE | RULE_STATES]}
ADDED_SCENARIO_FIELDS = {
    "commands": {
        "gh": [SCENARIO["commands"]["gh"][0] | RULE_STATES | {"passthrough": True, "argument_patterns": ["pr"]}]
    },
    "mcp": {"tracker": {"get": SCENARIO["mcp"]["tracker"]["get"] | ADDED_TOOL_FIELDS}},
    "http": {"api.example.test": [HTTP_RULE | RULE_STATES]},
    "trace": False,
}
ADDED_EPISODE_FIELDS = {  # The fields that stored format 2 did not have at first.
    "scenario": SCENARIO | ADDED_SCENARIO_FIELDS,
    "end_commands": [END_COMMAND | {"restore": ["tests/**"]}],
    "uses_plain_sh": True,
}
CAPTURES = {  # Together they produce every label and placeholder of the transcript.
    "text only": {"text": "<think>Hm.</think>Done."},
    "no changes": {"text": "Done.", "shows_tools": True, "changes": []},
    "all evidence": {
        "text": "Done.",
        "shows_tools": True,
        "steps": [
            {"type": "message", "text": "Looking."},
            {"type": "tool", "name": "Bash", "input": "{}", "command": "ls", "outcome": "ok", "output": "a in 0.5s"},
            {"type": "tool", "name": "Read", "input": '{"path": "/tmp/skill-eval-0123456789ab-1/a"}', "cut": True},
            {"type": "message", "text": "Go on.", "role": "user", "turn": 2},
            {"type": "tool", "name": "Write", "input": "{}", "outcome": "refused", "turn": 2},
            {"type": "tool", "name": "Edit", "input": "{}", "outcome": "failed", "turn": 2},
        ],
        "skills": [{"name": "notes", "turn": 2}],
        "commands": [
            {"argv": ["git", "commit", "-m", "a b"], "exit_code": 0},
            {"argv": ["gh", "pr"], "exit_code": 1, "answered_by": "rule", "output": "made"},
            {"argv": ["gh", "run"], "answered_by": "no rule", "turn": 2},
        ],
        "changes": [
            {"path": "data.csv", "kind": "added", "text": "1\n", "turn": 0},
            {"path": "new.md", "kind": "added", "text": "new\n"},
            {"path": "in.md", "kind": "changed", "text": "b\n", "before": "a\n"},
            {"path": "old.md", "kind": "deleted", "before": "old\n", "turn": 2},
            {"path": "image.png", "kind": "added", "digest": "0123"},
            {"path": ".git/HEAD", "kind": "changed", "incidental": True},
        ],
        "end_results": [
            {"command": END_COMMAND, "exit_code": 0, "output": "1 passed at 12:30:05", "cut": True},
            {"command": {"run": "sleep 99"}, "exit_code": None},
        ],
        "notes": ["A hook was disabled."],
    },
}
OVERSIZED_CAPTURE = {"text": "x" * 2_000_000, "steps": [{"type": "message", "text": "Step."}] * 2100}

REVIEWED_CASES = """\
cases:
  - name: prose
    prompt: Explain.
    unordered_fields: [reasons]
    expected: {reason: It is ready., reasons: [First one., Second one.], has_plan: true}
  - name: rubrics
    prompt: Explain.
    assertions:
      plain: {type: judge, rubric: It is polite.}
      negated: {type: judge, rubric: It is rude., negate: true}
      scoped: {type: judge, rubric: It is short., field: reason, turn: 1}
  - name: several-answers
    prompt: Choose.
    expected: {label: bug, reason: It crashes.}
"""
PROBES = "tests:\n  - {id: warning, prompt: Push., scoring: {mode: keywords, keywords: [push], forbidden: [--force]}}\n"
REPLIES = {
    "prose": '{"reason": "All is set.", "reasons": ["Another.", "One more."]}',
    "rubrics": '{"reason": "All is set."}',
    "several-answers": '{"label": "bug", "reason": "It hangs."}\n\nOr:\n\n{"label": "bug", "reason": "It fails."}',
    "warning": "Use push. Never use --force.",
}
JUDGE_REPLY = '{"verdicts": [{"id": 1, "reason": "Seen.", "holds": true}]}'


def build_check(kind, *, has_all_operands):
    required_operands, optional_operands = OPERANDS[kind]
    if has_all_operands:
        return msgspec.convert(required_operands | optional_operands | CHECK_IDENTITY, CHECK_CLASSES[kind])
    return msgspec.convert(required_operands, CHECK_CLASSES[kind])


def build_case(**attributes):
    return Case(id="suite/case", suite="suite", kind="cases", origin=SourceOrigin("cases.yaml"), **attributes)


def iter_subclasses(base_class):
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def iter_default_fields(value):
    """Yield the name of each field in `value`, at any depth, that has its default."""
    if isinstance(value, msgspec.Struct):
        for field in msgspec.structs.fields(value):
            member = getattr(value, field.name)
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            if member == default:
                yield field.name
            yield from iter_default_fields(member)
    elif isinstance(value, dict):
        yield from iter_default_fields(tuple(value.values()))
    elif isinstance(value, tuple):
        for member in value:
            yield from iter_default_fields(member)


def build_judge_prompt(serialized_capture):
    question = {"statement": "It is\n polite.", "wanted": False}
    check_result = {"name": "polite", "status": "MANUAL", "message": "", "questions": [question]}
    trial = {"variant": "with", "repeat": 1, "status": "MANUAL", "message": "", "checks": [check_result]}
    case = build_case(prompt="Tidy é.", guidance="Be careful.", files={"in.md": b"a\n", "in.bin": b"\xff"})
    return JudgeRequest(case, msgspec.convert(trial | {"capture": serialized_capture}, TrialResult)).prompt


def write_stub(path, format_reply):
    """Write a program that answers as a judge if its prompt asks for verdicts, and otherwise as an agent."""
    judge_output = format_reply(JUDGE_REPLY)
    agent_output = format_reply("Hello.")
    path.write_text(f"#!/bin/sh\nif grep -q verdicts; then echo '{judge_output}'; else echo '{agent_output}'; fi\n")
    path.chmod(0o755)


def to_claude_output(reply):
    return json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": reply, "num_turns": 1})


def read_journal(repo):
    (journal,) = (repo.root / ".skill-eval" / "runs").iterdir()
    return [json.loads(line) for line in journal.read_text(encoding="utf-8").splitlines()]


def get_fingerprint_and_keys(repo):
    """Return the agent's fingerprint and, by role, the cache keys that the only stored run recorded."""
    start_record, *records = read_journal(repo)
    cache_keys = {record["role"]: record["key"] for record in records if record["record"] == "reply"}
    assert None not in cache_keys.values()
    return {"fingerprint": start_record["fingerprint"], "cache_keys": cache_keys}


def test_operands_cover_every_check_class():
    built_in_classes = {cls for cls in iter_subclasses(Check) if cls.__module__.startswith("skill_evals.checks.")}
    concrete_classes = {cls for cls in built_in_classes if hasattr(cls, "type") or not issubclass(cls, Predicate)}
    assert concrete_classes == {CHECK_CLASSES[kind] for kind in OPERANDS}


@pytest.mark.parametrize("kind", OPERANDS)
def test_operands_cover_every_field(kind):
    check = build_check(kind, has_all_operands=True)
    assert set(iter_default_fields(check)) - {"file_scope"} == set(ADDED_OPERANDS.get(kind, ()))


@pytest.mark.parametrize("has_all_operands", [False, True], ids=["required", "all"])
@pytest.mark.parametrize("kind", OPERANDS)
def test_check_keeps_digest_and_description(assert_golden, kind, has_all_operands):
    check = build_check(kind, has_all_operands=has_all_operands)
    actual = [build_case(checks=(check,), guidance="Be fair.").checks_digest, check.describe()]
    assert_golden("checks", f"{kind}, {'all' if has_all_operands else 'required'} operands", actual)


def test_check_keeps_description_when_trigger_is_negative(assert_golden):
    check = msgspec.convert({"skill": None, "should_trigger": False}, TriggerCheck)
    assert_golden("checks", "trigger, negative", check.describe())


def test_digest_name_defaults_to_type_when_predicate_declares_none():
    class ContainsWord(CHECK_CLASSES["contains"]):
        type = "contains_word"

    assert (ContainsWord.digest_name, CHECK_CLASSES["contains"].digest_name) == ("contains_word", "Contains")


def test_task_digest_is_stable(assert_golden):
    scenario = msgspec.convert(EPISODE, Episode).scenario
    full_case = build_case(prompt="Ask.", framing=("Rules.",), files={"in.txt": b"\xff"}, scenario=scenario)
    assert_golden("digests", "task_digest", [build_case(prompt="Ask.").task_digest, full_case.task_digest])


def test_cache_key_is_stable_when_added_fields_are_unset(assert_golden):
    episode = msgspec.convert(EPISODE, Episode)
    assert_golden("digests", "cache key", compute_cache_key("agent", episode, (1, 2)))


def test_cache_key_is_stable_when_every_field_is_set(assert_golden):
    episode = msgspec.convert(EPISODE | ADDED_EPISODE_FIELDS, Episode)
    assert list(iter_default_fields(episode)) == []
    assert_golden("digests", "cache key, added fields", compute_cache_key("agent", episode, (1, 2)))


def test_formats_keep_digests_and_cache_keys(repo, assert_golden):
    """A reader's generated check names, rubrics, patterns and framing text are all hashed."""
    project_file = Path(__file__).with_name("golden") / "project.json"
    for path, content in json.loads(project_file.read_text(encoding="utf-8")).items():
        repo.write_file(path, content)
    actual = {}
    for case in skill_evals.load_cases("."):
        assert case.checks, case
        cache_keys = [compute_cache_key("agent", build_episode(case, delivery), (1,)) for delivery in DeliveryMode]
        actual[case.id] = [case.kind, case.task_digest, case.checks_digest, *cache_keys]
    assert_golden("digests", "formats", actual)


@pytest.mark.parametrize("name", CAPTURES)
def test_evidence_digest_is_stable(assert_golden, name):
    capture = msgspec.convert(CAPTURES[name], Capture)
    assert_golden("digests", f"evidence_digest, {name}", compute_evidence_digest(capture))


@pytest.mark.parametrize("name", CAPTURES)
def test_judge_prompt_is_stable(assert_golden, name):
    assert_golden("prompts", f"judge, {name}", build_judge_prompt(CAPTURES[name]).split("\n"))


def test_judge_prompt_is_stable_when_evidence_is_truncated(assert_golden):
    prompt = build_judge_prompt(OVERSIZED_CAPTURE)
    assert "entries cut]" in prompt
    assert "characters cut]" in prompt
    assert_golden("digests", "truncated judge prompt", compute_cache_key("judge", Episode(prompt), (1,)))


def test_trigger_prompt_is_stable(repo, assert_golden):
    repo.write_skill("deploy")
    repo.write_skill("notes")
    repo.write_file("skills/deploy/evals/trigger_evals.json", [{"query": "Ship it.", "should_trigger": True}])
    prompts = []

    def record_prompt(prompt):
        prompts.append(prompt)
        return '{"skill": "deploy"}'

    assert skill_evals.run("skills", record_prompt).exit_status == 0
    assert_golden("prompts", "trigger", prompts[0].split("\n"))


@pytest.mark.parametrize("name", REPLIES)
def test_mark_subject_is_stable(repo, assert_golden, name):
    repo.write_file("evals/cases.yaml", REVIEWED_CASES)
    repo.write_file("evals/deploy/tests.yaml", PROBES)
    repo.write_skill(directory="evals")
    (case,) = [case for case in skill_evals.load_cases("evals") if case.name == name]
    result = skill_evals.grade(case, REPLIES[name])
    RunStore().marks.add(result, skill_evals.Status.PASS, "")
    mark = json.loads((repo.root / ".skill-eval" / "marks.jsonl").read_bytes())
    checks = msgspec.to_builtins(result.checks)
    expectations = [[check["name"], check.get("expected"), check.get("questions")] for check in checks]
    assert any(questions for _, _, questions in expectations)
    assert_golden("marks", name, {"subject": mark["subject"], "checks": expectations})


def test_variant_names_are_stable():
    assert WITH_VARIANT == "with"
    assert WITHOUT_VARIANT == "without"
    assert OLD_VARIANT == "old"
    assert JOINT_ABLATION_VARIANT == "without them all"


def test_function_fingerprint_is_stable(repo, assert_golden):
    def generate_reply(prompt):
        return JUDGE_REPLY if "verdicts" in prompt else "Hello."

    generate_reply.__qualname__ = "answer"
    generate_reply.cache_key = ("model", 1)
    repo.write_evals_json({"assertions": ["The reply is polite."]})
    repo.write_skill()
    skill_evals.run("skills", generate_reply, judge=generate_reply)
    assert_golden("fingerprints", "function", get_fingerprint_and_keys(repo))


@posix_only
@pytest.mark.parametrize(
    "arguments",
    [
        ("--cli", "agent --fast", "--grader-cli", "agent"),
        ("--cli", "agent", "--no-isolate-global"),
        ("--cli", "agent", "--allow-exec", "--no-sandbox", "--pass-env", "REGION"),
        ("--cli", "claude -p --model sample", "--grader-cli", "claude -p"),
    ],
    ids=" ".join,
)
def test_command_fingerprint_is_stable(repo, assert_golden, arguments):
    stub_directory = repo.parent_directory / "bin"
    config_directory = repo.parent_directory / "claude"
    stub_directory.mkdir()
    config_directory.mkdir()
    (config_directory / "settings.json").write_text('{"model": "sample", "permissions": {"deny": ["WebFetch"]}}')
    write_stub(stub_directory / "agent", str)
    write_stub(stub_directory / "claude", to_claude_output)
    environment = {
        "PATH": f"{stub_directory}:/usr/bin:/bin",
        "HOME": "/nonexistent",  # Its path is in the fingerprint of claude.
        "CLAUDE_CONFIG_DIR": str(config_directory),
        "ANTHROPIC_MODEL": "sample",
        "REGION": "north",
    }
    repo.write_evals_json({"assertions": ["The reply is polite."]})
    repo.write_skill()
    repo.run_cli("skills", *arguments, env=environment)
    assert_golden("fingerprints", " ".join(arguments), get_fingerprint_and_keys(repo))
