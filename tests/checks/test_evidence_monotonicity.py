"""The property that removing evidence, or marking it incomplete, never turns a result into PASS.

Each degradation removes evidence as the recorder would, including the marker that the recorder would set.
"""

import json
from itertools import chain
from random import Random

import pytest
from graded import make_case, make_field_checks, make_predicate, make_shell_call
from msgspec.structs import replace

from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.registry import get_predicate_types
from skill_evals.grading.judge import JudgeRequest, JudgeVerdict
from skill_evals.grading.trial import grade_trial
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import (
    CommandGap,
    CommandRun,
    ConversationMessage,
    EndCommand,
    EndCommandResult,
    FileChange,
    FileRead,
    HttpRequest,
    SkillUse,
    ToolCall,
)

SEED_COUNT = 200
HOST = "api.example.test"
WORDS = ("alpha", "beta")
PATHS = ("a.json", "out/b.json", "node_modules/c.json")
GLOBS = (*PATHS, "out/*", "**/*.json", "node_modules/**")
INPUT_FILES = {"input.txt": b"input"}


def generate_json(random):
    return json.dumps({random.choice("vvw"): random.choice([*WORDS, "", True, False, [], list(WORDS)])})


def generate_subject(random, requires_field=False):
    subject = random.choice([{}, {"file": random.choice(GLOBS)}])
    if requires_field or random.random() < 0.5:
        subject["field"] = "v"
    return subject


def generate_bounds(random):
    return random.choice([{}, {}, {"max": 0}, {"max": 1}, {"min": 2}, {"min": 1, "max": 1}])


def generate_tool_operands(random):
    return random.choice(
        [
            {"name": random.choice(["shell", "read", "write", "*"]), **generate_bounds(random)},
            {"name": "shell", "pattern": "push", **generate_bounds(random)},
            {"name": "shell", "excluding": [{"name": "shell", "pattern": "push"}], **generate_bounds(random)},
            {"in_order": ["read", "shell"], "first_calls": random.random() < 0.5},
        ]
    )


OPERAND_GENERATORS = {
    "absent": lambda random: generate_subject(random, requires_field=True),
    "budget": lambda random: random.choice([{"tool_calls": 2}, {"tokens": 100}, {"seconds": 5}]),
    "command": lambda random: {"run": "make", **random.choice([{}, {"pattern": "alpha"}, {"pattern": "^beta"}])},
    "contains": lambda random: {"substring": "alpha", **generate_subject(random)},
    "contains_all": lambda random: {"substrings": WORDS, **generate_subject(random)},
    "contains_any": lambda random: {"substrings": WORDS, **generate_subject(random)},
    "count": lambda random: {"substring": "alpha", "count": random.randrange(2), **generate_subject(random)},
    "empty": generate_subject,
    "field_true": lambda random: generate_subject(random, requires_field=True),
    "file_exists": lambda random: {"path": random.choice(GLOBS)},
    "file_read": lambda random: {"path": "input.txt", **generate_bounds(random)},
    "files_changed": lambda random: {random.choice(["only", "includes"]): [random.choice(GLOBS)]},
    "http_request": lambda random: {"host": HOST, "pattern": random.choice([None, "alpha"]), **generate_bounds(random)},
    "json_schema": lambda random: {"schema": {"type": "object", "required": ["v"]}, **generate_subject(random)},
    "judge": lambda random: {
        "rubric": "It creates no file with alpha",
        **random.choice([{}, {"file": random.choice(GLOBS)}]),
    },
    "max_length": lambda random: {"max": random.choice([4, 14]), **generate_subject(random)},
    "non_empty": generate_subject,
    "ran": lambda random: {"command": "git push", **generate_bounds(random)},
    "regex": lambda random: {"pattern": "al.ha", **generate_subject(random)},
    "skill_used": lambda random: {"name": "notes"},
    "tool_called": generate_tool_operands,
}
UNREGISTERED_GENERATORS = {
    "field": lambda random: make_field_checks({"v": random.choice(["alpha", {"$mentions": "alpha"}])})[0],
    "keywords": lambda random: KeywordCheck(name="it", **{random.choice(["required", "forbidden"]): ("alpha",)}),
}


def generate_check(check_type, random):
    if check_type in UNREGISTERED_GENERATORS:
        return UNREGISTERED_GENERATORS[check_type](random)
    return make_predicate(check_type, negate=random.random() < 0.5, **OPERAND_GENERATORS[check_type](random))


def generate_action(random):
    """Return a step of the agent, and the records that it adds to the other fields of a capture."""
    path = random.choice(PATHS)
    word = random.choice(WORDS)
    change = FileChange(path, "added", generate_json(random), is_incidental=path.startswith("node_modules/"))
    argv = ("git", random.choice(["push", "status"]))
    request = HttpRequest(HOST, "POST", "/", body=word)
    actions = [
        (ConversationMessage(word), {}),
        (ToolCall("Write", json.dumps({"file_path": path}), "write", "ok"), {"changes": change}),
        (make_shell_call(f"echo text > {path}"), {"changes": change}),
        (make_shell_call("python build.py"), {"changes": change}),
        (make_shell_call(" ".join(argv)), {"commands": CommandRun(argv, 0)}),
        (make_shell_call("cat input.txt"), {"file_reads": FileRead("input.txt")}),
        (ToolCall("Read", '{"file_path": "input.txt"}', "read", "ok"), {}),
        (make_shell_call(f"curl -d {word} https://{HOST}/"), {"http_requests": request}),
        (ToolCall("Skill", '{"skill": "notes"}', "skill", "ok"), {"skills": SkillUse("notes")}),
    ]
    step, records = random.choice(actions)
    if isinstance(step, ToolCall) and random.random() < 0.15:
        return replace(step, outcome="refused"), {}
    return step, records


def generate_capture(random):
    """Return a capture in which every kind of evidence is complete."""
    actions = [generate_action(random) for _ in range(random.randrange(7))]
    records_by_field = {}
    for name in ("changes", "commands", "file_reads", "http_requests", "skills"):
        records_by_field[name] = tuple(records[name] for _, records in actions if name in records)
    output = " ".join(random.choices(WORDS, k=2))
    return Capture(
        generate_json(random),
        steps=tuple(step for step, _ in actions),
        has_all_tool_calls=True,
        is_traced=True,
        watched_programs=("git",),
        faked_hosts=(HOST,),
        end_command_results=(EndCommandResult(EndCommand("make"), random.randrange(2), output),),
        input_tokens=random.randrange(1, 100),
        output_tokens=random.randrange(1, 100),
        duration_seconds=random.uniform(1, 10),
        **records_by_field,
    )


def sample_records(records, random):
    return tuple(record for record in records if random.random() < 0.5)


def transform_records(records, random, transform):
    return tuple(transform(record) if random.random() < 0.7 else record for record in records)


def truncate_call(step):
    if not isinstance(step, ToolCall):
        return step
    return replace(step, input=step.input[:5], command=step.command[:3], is_truncated=True)


def generate_degradations(capture, random):
    """Return the changed fields of each degradation of `capture`, by name."""
    (end_result,) = capture.end_command_results
    return {
        "malformed event": {
            "steps": sample_records(capture.steps, random),
            "has_all_tool_calls": False,
            "skills": None,
            "turns_with_missing_messages": (1,),
        },
        "truncated calls": {"steps": transform_records(capture.steps, random, truncate_call)},
        "no skills": {"skills": None},
        "no changes": {"changes": None},
        "uncaptured text": {
            "changes": transform_records(capture.changes, random, lambda change: replace(change, text=None, digest="0"))
        },
        "unlisted directory": {
            "changes": tuple(change for change in capture.changes if not change.is_incidental),
            "unlisted_directories": ("node_modules",),
        },
        "command gap": {
            "commands": sample_records(capture.commands, random),
            "file_reads": sample_records(capture.file_reads, random),
            "command_gaps": (CommandGap("the tracer stopped"),),
        },
        "no tracer": {"commands": (), "file_reads": None, "is_traced": False, "watched_programs": ()},
        "no fake host": {"http_requests": sample_records(capture.http_requests, random), "faked_hosts": ()},
        "truncated requests": {
            "http_requests": tuple(replace(request, body="", is_truncated=True) for request in capture.http_requests)
        },
        "no end command": {"end_command_results": ()},
        "end command timeout": {"end_command_results": (replace(end_result, exit_code=None),)},
        "truncated output": {
            "end_command_results": (replace(end_result, output=end_result.output[6:], is_truncated=True),)
        },
        "no usage": {"input_tokens": None, "output_tokens": None, "duration_seconds": 0.0},
        "partial usage": {"input_tokens": 1, "partial_usage_fields": ("input_tokens",)},
        "no reply": {"text": ""},
    }


def grade_capture(check, capture):
    """Return the status of `check` on `capture`. A rubric gets a judge that searches its prompt for the word."""
    case = make_case(check, files=INPUT_FILES)
    trial = grade_trial(case, capture)
    if trial.status != "MANUAL" or not check.get_requirements().needs_reviewer:
        return trial.status
    request = JudgeRequest(case, trial)
    evidence_text, _, _ = request.prompt.rpartition("\nItems:\n")
    evidence_text, _, _ = evidence_text.partition("Commands run afterwards")  # The rubric is about the agent.
    if check.file:
        evidence_text = evidence_text.partition("Changes to files:")[2]
    is_satisfied = "alpha" not in evidence_text
    return request.apply_verdicts({1: JudgeVerdict(is_satisfied, "searched")}, "").status


@pytest.mark.parametrize("check_type", list(chain(get_predicate_types(), UNREGISTERED_GENERATORS)))
def test_check_never_becomes_pass_when_evidence_is_degraded(check_type):
    assert check_type in OPERAND_GENERATORS | UNREGISTERED_GENERATORS, f"{check_type} has no operand generator"
    statuses = set()
    counterexamples = {}
    for seed in range(SEED_COUNT):
        random = Random(seed)
        check = generate_check(check_type, random)
        capture = generate_capture(random)
        status = grade_capture(check, capture)
        statuses.add(status)
        if status == "PASS":
            continue
        for name, changed_fields in generate_degradations(capture, random).items():
            if grade_capture(check, replace(capture, **changed_fields)) == "PASS":
                counterexamples.setdefault(name, f"seed {seed}: {status} with {check.describe()}")
    assert counterexamples == {}
    assert statuses >= {"PASS", "FAIL"}
