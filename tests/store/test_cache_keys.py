"""Cache keys. A changed key invalidates every user's cache, and a key that misses a change gives a stale verdict."""

import msgspec
import pytest
from msgspec.structs import replace

from skill_evals.model.episodes import Episode, FakeCommandRule, FakeTool, FakeToolRule, Scenario, ScenarioCommit
from skill_evals.model.evidence import EndCommand
from skill_evals.model.targets import Target
from skill_evals.store.cache_keys import compute_cache_key

SKILL = Target("skill", "notes", "skills/notes", "skills/notes/SKILL.md", "Be brief.", references={"a.md": b"A"})
SCENARIO = Scenario(
    git=(ScenarioCommit("Add", {"a": "1", "b": None}),),
    setup=("make",),
    env={"CI": "1"},
    commands={"gh": (FakeCommandRule("^pr", exit=1),)},
    mcp={"tracker": {"get": FakeTool("Read.", replies=(FakeToolRule(result="ok"),))}},
    turns=("Yes.",),
)
RELEASED_FIELDS = {
    "prompt": "Other.",
    "system": "Rules.",
    "files": {"in.txt": b"\xff"},
    "installs": (SKILL,),
    "references": {"a.md": b"A"},
    "scenario": SCENARIO,
    "watched_programs": ("git",),
    "end_commands": (EndCommand("pytest", {"test_a.py": "pass"}),),
    "stop_at_skill": "",
    "names_sandbox": True,
    "allows_tools": False,
}
INCLUDED_FIELDS = RELEASED_FIELDS | {"uses_plain_sh": True}
EXCLUDED_FIELDS = {"timeout": 5.0, "name": "case-1"}
MINIMAL_EPISODE = Episode("Ask.")


def compute_key(episode):
    return compute_cache_key("agent", episode, (1,))


def compute_key_with_skill(**skill_changes):
    skill = replace(SKILL, **skill_changes)
    return compute_key(replace(MINIMAL_EPISODE, installs=(skill,)))


@pytest.mark.parametrize(
    ("episode", "expected_key"),
    [
        (MINIMAL_EPISODE, "435587465c68bf2b7fc092c417fb5bee"),
        (Episode(**RELEASED_FIELDS), "a2f4f1e61c46ff6d095a7d8ac5098c3c"),
    ],
)
def test_cache_key_equals_released_value(episode, expected_key):
    assert compute_key(episode) == expected_key


def test_cache_key_depends_on_every_field_that_is_not_excluded():
    assert {*INCLUDED_FIELDS, *EXCLUDED_FIELDS} == set(Episode.__struct_fields__)
    keys = [
        compute_key(MINIMAL_EPISODE),
        compute_cache_key("other", MINIMAL_EPISODE, (1,)),
        compute_cache_key("agent", MINIMAL_EPISODE, (2,)),
    ]
    for name, value in INCLUDED_FIELDS.items():
        keys.append(compute_key(replace(MINIMAL_EPISODE, **{name: value})))
    assert len(set(keys)) == len(keys)
    assert compute_key(replace(MINIMAL_EPISODE, **EXCLUDED_FIELDS)) == compute_key(MINIMAL_EPISODE)


def test_cache_key_depends_on_new_field_only_when_it_is_set():
    extended_class = msgspec.defstruct("ExtendedEpisode", [("effort", str, "medium")], bases=(Episode,), frozen=True)
    assert compute_key(extended_class("Ask.")) == compute_key(MINIMAL_EPISODE)
    assert compute_key(extended_class("Ask.", effort="high")) != compute_key(MINIMAL_EPISODE)


def test_cache_key_depends_on_content_of_skill_but_not_on_its_path():
    assert compute_key_with_skill(path="moved", file="moved/SKILL.md") == compute_key_with_skill()
    assert compute_key_with_skill(references={"a.md": b"B"}) != compute_key_with_skill()
