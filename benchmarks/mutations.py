"""Seed inputs for the fuzzer, and the mutations that it applies to them."""

import json
import random
from contextlib import suppress
from typing import Any

REPLY_SEEDS = [
    '{"verdict": "valid", "items": [1, -2.5e3, {"a": null}], "note": "caf\\u00e9 \\"x\\""}',
    '<think>{"verdict": 1}</think>\nSee [a link] and {name}.\n\n```json\n{"verdict": true}\n```\n\nOr ["a", 1] {"b": [',
]
MARKDOWN_SEEDS = [
    '---\nname: a\n---\n# Title\n\n## Step\nSee [x](a/b%20c.md#d "t"), [y](<e f>), `code` and @docs/a.md\n'
    "````sh\n# no\n```\n````\n### Sub\n~~~\n",
]
YAML_SEEDS = [
    "base: &b {tags: [a, 'b', c: d]}\ntests:\n  - <<: *b\n    prompt: |\n      café\n    scoring:\n"
    '      required:\n        - type: oci # c\n        - "\\u00e9"\n? [k]\n: !!str >-\n  v\n',
    "%YAML 1.1\n---\n- &a [1, 2]\n- *a\n...\n---\n",
]
_EVENT_STREAMS: list[list[dict[str, Any]]] = [
    [
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Skill", "input": {"skill": "a"}}]}},
        {"type": "result", "subtype": "success", "is_error": False, "result": "ok", "total_cost_usd": 0.1, "usage": {}},
    ],
    [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "ok"}},
        {"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}},
    ],
    [{"session_id": "s", "response": "ok", "stats": {"models": {"m": {"tokens": {"prompt": 1}}}}}],
    [
        {"type": "text", "sessionID": "s", "part": {"type": "text", "text": "ok"}},
        {"type": "step_finish", "sessionID": "s", "part": {"reason": "stop", "cost": 0, "tokens": {"input": 1}}},
    ],
    [{"type": "error", "error": {"message": "API Error: 429 rate limit"}}],
]
AGENT_OUTPUT_SEEDS = ["\n".join(map(json.dumps, events)) for events in _EVENT_STREAMS]

_TURNS = ["Yes."]
_SCENARIO = {
    "git": {"commits": [{"message": "Add", "files": {"a.py": "x", "b.py": None}}]},
    "setup": ["true"],
    "env": {"CI": "1"},
    "commands": {"gh": [{"match": "^pr", "stdout": "ok", "exit": 1, "times": 1}]},
    "mcp": {"tracker": {"get": {"input_schema": {"type": "object"}, "replies": [{"match": "1", "result": "x"}]}}},
    "turns": _TURNS,
}
_CHECKS = {
    "ran": {"type": "ran", "command": "gh pr", "pattern": "-f", "max": 2, "turn": 1},
    "order": {"type": "tool_called", "in_order": ["read", "tracker/get"]},
    "files": {"type": "files_changed", "only": ["**/*.py"]},
    "tests": {"type": "command", "run": "true", "files": {"t.sh": "true"}},
    "field": {"type": "contains", "field": "items[?a].b", "substring": "x"},
}
_EXPECTED = {"label": {"$any_of": ["a", 1]}, "items": [{"reason": {"$contains": ["x"], "$regex": "y", "$like": "x y"}}]}
_GRADERS = [
    {"type": "output-matches", "config": {"pattern": "(?i)a(?<b>c)"}},
    {"type": "tool-calls", "config": {"required": ["bash", {"name": "view", "path": "a"}], "sequence": ["a", "b"]}},
    {"type": "run-command", "config": {"command": "true", "expected_exit_code": 0}, "turn": 0},
]
_PROJECT_CONTENTS = {
    "native/cases.yaml": {
        "skill": "../skills/a",
        **_SCENARIO,
        "cases": [{"name": "a", "prompt": "Go.", "expected": _EXPECTED, "assertions": _CHECKS}],
    },
    "directories/case-1/scenario.yaml": _SCENARIO,
    "directories/case-1/assertions.json": _CHECKS,
    "directories/case-1/expected.json": _EXPECTED,
    "directories/case-1/prompt.md": "Go.",
    "skills/a/SKILL.md": "---\nname: a\ndescription: Use it.\n---\nTitle\n=====\n<!--\n# No\n-->\n[b](b.md)\n",
    "skills/a/evals/evals.json": {
        "evals": [
            {"id": 1, "prompt": "Go.", "turns": _TURNS, "expected_skill": "a", "assertions": list(_CHECKS.values())}
        ]
    },
    ".claude-plugin/plugin.json": {"name": "kit"},
    "evals/plugin/prompt.md": "---\nruns: 2\nallowed_tools: [Read]\nenv: {EVAL_A: b}\n---\nGo.",
    "evals/plugin/graders/used.md": "---\ntype: tool_used\ntool: Skill\ninput_match: '\"kit:a\"'\nmin: 1\n---\n",
    "evals/vally/eval.yaml": {
        "name": "v",
        "defaults": {"runs": 1, "timeout": "2m"},
        "environment": {"skills": ["../../skills/a"], "commands": ["true"]},
        "stimuli": [{"name": "a", "turns": ["Go.", "Yes."], "graders": _GRADERS, "rubric": ["Kind."]}],
    },
    "evals/waza/eval.yaml": {
        "name": "w",
        "skill": "a",
        "config": {"trials_per_task": 1},
        "tasks": ["tasks/*.yaml"],
        "graders": [{"type": "text", "name": "t", "config": {"regex_match": ["(?i)a"]}}],
    },
    "evals/waza/tasks/a.yaml": {
        "id": "a",
        "inputs": {"prompt": "Go.", "files": [{"path": "a", "content": "b"}]},
        "expected": {"output_contains": ["a"], "should_trigger": True},
    },
}
PROJECT_FILES = {
    path: content if isinstance(content, str) else json.dumps(content, indent=1)
    for path, content in _PROJECT_CONTENTS.items()
}
"""One file of each format. YAML is written as JSON, so that a value can be replaced without breaking the syntax."""

_TOKENS = [
    *"{}[]()<>\"'`~#:,-?*&!|%@\\/. \t\n\r\x00\x1b\x85\xa0\u2028\ufeff\u0301\U0001f600a1",
    *("```", "---\n", "](", "](<", '{"a":', "- ", ": ", "<<: ", "&a ", "*a", "\x1b[", "\x1b]", "<think>"),
    *("\\ud800", "\\U99999999", "1e999", "NaN", "9" * 5000),
]
_EDGE_CASE_VALUES: list[Any] = [
    None,
    True,
    0,
    -1,
    1.5,
    10**400,
    float("nan"),
    float("inf"),
    "",
    "x",
    "\ud800",
    [],
    [[]],
    [{}],
    {},
]


def mutate_text(text: str, rng: random.Random, max_length: int) -> str:
    """Return `text` after one to four random mutations.

    In 1% of inputs a fragment is also repeated up to `max_length` characters, to expose quadratic running time.
    """
    for _ in range(rng.randint(1, 4)):
        apply_mutation = rng.choice([_splice_text, _mutate_json_text])
        text = apply_mutation(text, rng)
    if rng.random() < 0.01:
        offset = rng.randint(0, len(text))
        tokens = "".join(rng.choices(_TOKENS, k=rng.randint(1, 3)))
        substring = text[offset : offset + rng.randint(1, 40)]
        fragment = rng.choice([tokens, substring or tokens])
        text = text[:offset] + fragment * (max_length // len(fragment)) + text[offset:]
    return text


def _splice_text(text: str, rng: random.Random) -> str:
    """Replace a random range of `text` with nothing, a token, or another substring of `text`."""
    offset = rng.randint(0, len(text))
    source_offset = rng.randint(0, len(text))
    token = rng.choice(_TOKENS)
    substring = text[source_offset : source_offset + rng.randint(1, 80)]
    fragment = rng.choice(["", token, substring])
    deleted_length = rng.choice([0, 0, 1, 5, 40])
    return text[:offset] + fragment + text[offset + deleted_length :]


def _mutate_json_text(text: str, rng: random.Random) -> str:
    """Mutate a JSON value in `text`, or else in one of its lines. Splice `text` if neither is JSON.

    The JSON stays valid, so that the mutation reaches the code after the parser.
    """
    lines = text.split("\n")
    line_index = rng.randrange(len(lines))
    with suppress(ValueError, RecursionError):
        return json.dumps(_mutate_json_value(json.loads(text), rng))
    with suppress(ValueError, RecursionError):
        lines[line_index] = json.dumps(_mutate_json_value(json.loads(lines[line_index]), rng))
        return "\n".join(lines)
    return _splice_text(text, rng)


def _mutate_json_value(value: Any, rng: random.Random) -> Any:
    """Return `value` with one random node deleted or replaced by an edge case. Containers are modified in place."""
    has_children = isinstance(value, dict | list) and len(value) > 0
    if not has_children or rng.random() < 0.15:
        return rng.choice(_EDGE_CASE_VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = rng.choice(keys)
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = _mutate_json_value(value[key], rng)
    return value
