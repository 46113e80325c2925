"""Classification of the keys of an eval file, a format that allows arbitrary keys.

A known key is an alias of a canonical key. An unknown key is classified by its name and value, so that none that
affects the result is dropped: a key that declares a check becomes a rubric check, a key that could change the agent's
input is an error, and any other key is metadata.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from skill_evals.checks.base import Predicate
from skill_evals.formats.common.checks import create_rubric_check
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.text.formatting import find_closest_match
lazy from skill_evals.formats.common.leftovers import LeftoverTracker

_TRIGGER_VERBS = ("trigger", "activate", "fire", "invoke", "load", "use_skill")

# Every alias observed in the eval files of other tools, by canonical key. Add a new alias here and nowhere else.
_SNAKE_CASE_ALIASES: frozendict[str, tuple[str, ...]] = frozendict(
    {
        "entries": ("evals", "cases", "test_cases", "output_evals", "trigger_evals", "triggers"),
        "skill": ("skill_name", "skill", "target_skill", "skill_under_test"),
        "skills": ("skills", "target_skills", "skills_under_test"),
        "id": ("id", "name", "slug"),
        "title": ("name", "slug", "description", "eval_name"),
        "prompt": ("prompt", "query", "question", "task", "user_prompt", "user_message", "user_input", "user_request"),
        "prompt file": ("prompt_file",),
        "fallback prompt": ("input", "request"),
        "trigger query": ("text", "message", "utterance", "phrase"),
        "checks": (
            "assertions",
            "expectations",
            "expected_behavior",
            "expected_behaviors",
            "expected_behaviour",
            "expected_behaviours",
            "expected_chat_output",
            "expected_repo_state",
            "checks",
            "assert",
            "graders",
            "scorers",
        ),
        "summary": ("expected_output", "ground_truth"),
        "expected": ("expected",),
        "expected script": ("expected_script",),
        "expected skill": ("expected_skill", "expected_skills", "expect_skill", "expect_skills", "expect_selected"),
        "acceptable skills": ("acceptable_skills", "alternative_skills"),
        "forbidden skills": (
            "forbidden_skills",
            "forbidden_skill",
            "unexpected_skills",
            "excluded_skills",
            "avoid_skills",
            "expect_not_selected",
        ),
        "should trigger": (*(f"should_{verb}" for verb in _TRIGGER_VERBS), "expect_trigger", "expected_trigger"),
        "should not trigger": tuple(f"should_not_{verb}" for verb in _TRIGGER_VERBS),
        "files": ("files", "input_files"),
        "entry files": ("file", "input_file", "fixtures", "fixture_files", "setup_files", "attachments"),
        "scaffold": ("scaffold", "fixture"),
        "entry scaffold": ("fixture_dir", "fixture_path", "workspace_fixture"),
        "system": ("system", "system_prompt"),
        "turns": ("turns", "messages", "conversation"),
        "follow-ups": ("follow_up", "follow_ups", "followup", "followups", "follow_up_prompt", "follow_up_prompts"),
        "scenario": ("git", "setup", "env", "commands", "mcp", "http", "trace"),
        "timeout": ("timeout", "timeout_seconds"),
        "markers": ("xfail", "skip", "disabled", "enabled"),
        "labels": ("tags", "category", "severity"),
    }
)


def _expand_naming_styles(snake_case_keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return each of `snake_case_keys`, followed by its camelCase and kebab-case forms if they differ."""
    keys = []
    for key in snake_case_keys:
        keys.append(key)
        first_word, *other_words = key.split("_")
        if other_words:
            keys.append(first_word + "".join(map(str.title, other_words)))
            keys.append(key.replace("_", "-"))
    return tuple(keys)


KEY_ALIASES = frozendict({key: _expand_naming_styles(aliases) for key, aliases in _SNAKE_CASE_ALIASES.items()})
"""The aliases of each canonical key, in every naming style and in order of precedence."""


def get_key_aliases(*canonical_keys: str) -> frozenset[str]:
    """Return the union of the aliases of `canonical_keys`."""
    return frozenset({*KEY_ALIASES[key] for key in canonical_keys})


TRIGGER_KEYS = get_key_aliases("should trigger", "should not trigger")
BOOLEAN_TRIGGER_KEYS = TRIGGER_KEYS - {"should_trigger", "should_not_trigger"}
"""The keys that refer to skills only if their value is a flag. `should_load`, for example, can also list files."""
RECOGNIZED_ENTRY_KEYS = (
    get_key_aliases(*KEY_ALIASES) - get_key_aliases("fallback prompt", "trigger query") - BOOLEAN_TRIGGER_KEYS
)
ROUTING_KEYS = TRIGGER_KEYS | get_key_aliases("expected skill", "acceptable skills", "forbidden skills")
HEADER_KEYS = (TRIGGER_KEYS | {"target"}) | get_key_aliases(
    "entries",
    "skill",
    "skills",
    "id",
    "title",
    "checks",
    "expected skill",
    "files",
    "scaffold",
    "system",
    "scenario",
    "timeout",
    "markers",
    "labels",
)
"""The keys that are read from the header, which is the root mapping of a file of several cases."""
PROMPT_KEYS_HINT = f"one of: {', '.join(_SNAKE_CASE_ALIASES['prompt'])}"

DEFINITE_CHECK_KEY_PATTERN = re.compile(
    r"as+ert|criteri|rubric|must|forbid|validat(?:or|ion)|(?:fail|pass)_(?:if|when)", re.I
)
"""For a header or a trigger query, where a key such as `expected_runtime` does not describe the reply."""
PROBABLE_CHECK_KEY_PATTERN = re.compile(
    rf"{DEFINITE_CHECK_KEY_PATTERN.pattern}|expect|check|should|required|verif|grad(?:er|ing)|contains|regex|anti.?pattern"
    r"|answer$|ideal|golden|exclu[ds]|includes$|keywords|signals$|red.?flag|avoid|mention|prohibit|disallow"
    r"|success_|acceptance|key.?points|judge_",
    re.I,
)
_NON_CHECK_KEY_PATTERN = re.compile(r"^[_$]|^x-|[-_](?:by|at|model)$")

_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

# The following patterns match one word of a key. A setup word suggests that the key configures the agent's input or
# environment. In a header, the words that are only probable mostly describe the file itself.
_DEFINITE_SETUP_WORD_PATTERN = re.compile(
    r"(?:turn|message|conversation|history|follow|followup|prompt|system|preamble|prefix|suffix|fixture|scaffold"
    r"|workspace|workdir|cwd|setup|teardown|before|precondition|hook|env|var|variable|mock|stub|fake|mcp|default)s?"
)
_PROBABLE_SETUP_WORD_PATTERN = re.compile(
    rf"{_DEFINITE_SETUP_WORD_PATTERN.pattern}"
    r"|(?:dialog(?:ue)?|transcript|instruction|context|persona|input|stdin|attachment"
    r"|image|document|file|template|seed|state|dir|directory|folder|repo|repository|branch|cleanup|after|pre|post"
    r"|prerequisite|given|environment|param|parameter|arg|argument|tool|server|permission|sandbox|config"
    r"|configuration|setting|script|command|run|step(?=s)|answer|response)s?"
)
_METADATA_LAST_WORD_PATTERN = re.compile(
    r"(?:note|comment|description|rationale|reason|why|meta|metadata|source|basis|origin|provenance|author|owner|date"
    r"|version|label|tag|category|type|kind|id|name|title|purpose|cover|coverage|trap|result|score|scoring|metric"
    r"|weight|threshold|count|baseline|changelog|ref|reference|link|url|model|style|focus|summary|goal|intent"
    r"|difficulty|level|priority|status|language|usage|tested|covered|exercised)s?"
)
_METADATA_FIRST_WORD_PATTERN = re.compile("related|covers|covered|tested|why")
_LIMIT_WORD_PATTERN = re.compile("max|min|runs|trials|repeats?|budget|timeout|temperature|threshold|limit")
_COUNT_WORD_PATTERN = re.compile("num|total")
_ANNOTATION_PREFIXES = ("_", "$", "x-")
_SETTINGS_KEYS = ("defaults", "config", "settings")

_SETUP_KEYS = get_key_aliases("files", "scaffold", "system", "turns", "follow-ups", "scenario", "markers")


def is_blank_value(value: Any) -> bool:
    return value in (None, "", [], {})


def list_declared_keys(entry: dict[str, Any], *canonical_keys: str) -> list[str]:
    """Return the aliases of `canonical_keys` that have a non-blank value in `entry`, in order of precedence."""
    declared_keys = []
    for canonical_key in canonical_keys:
        for alias in KEY_ALIASES[canonical_key]:
            if alias not in entry or is_blank_value(entry[alias]):
                continue
            declared_keys.append(alias)
    return declared_keys


def get_declared_value(entry: dict[str, Any], canonical_key: str) -> Any:
    """Return the first non-blank value that `entry` has under an alias of `canonical_key`, or None."""
    for alias in KEY_ALIASES[canonical_key]:
        if alias in entry and not is_blank_value(entry[alias]):
            return entry[alias]
    return None


def find_prompt_key(entry: dict[str, Any]) -> str | None:
    """Return the key that contains the prompt of `entry`, or None.

    `input` and `request` count only if the entry has no other prompt and no turns. Otherwise they are unknown keys.
    The same applies to keys such as `text`, which also require a routing key.
    """
    prompt_keys = list_declared_keys(entry, "prompt")
    if not prompt_keys and not list_declared_keys(entry, "turns"):
        prompt_keys = list_declared_keys(entry, "fallback prompt")
        if not ROUTING_KEYS.isdisjoint(entry):
            prompt_keys += list_declared_keys(entry, "trigger query")
    return prompt_keys[0] if prompt_keys else None


def split_identifier(identifier: str) -> list[str]:
    """Return the lowercase words of `identifier`, which can be `follow_up`, `follow-up` or `followUp`."""
    return [word.lower() for word in _WORD_PATTERN.findall(identifier)]


def stringify_value(value: Any) -> str:
    """Return `value` unchanged if it is a string, "" if it is None, and its JSON otherwise."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    return json.dumps(value, ensure_ascii=False)


def is_check_key(key: str, pattern: re.Pattern[str] = PROBABLE_CHECK_KEY_PATTERN) -> bool:
    """Return whether `key` matches `pattern` and declares a check, unlike `verified_by` or `grader_model`."""
    return bool(pattern.search(key)) and not _NON_CHECK_KEY_PATTERN.search(key)


def is_metadata_key(key: str) -> bool:
    """Return whether `key` names metadata, by its last word (`setup_notes`) or its first word (`related_files`)."""
    if key.startswith(_ANNOTATION_PREFIXES):
        return True
    words = split_identifier(key)
    if not words:
        return False
    return bool(_METADATA_LAST_WORD_PATTERN.fullmatch(words[-1]) or _METADATA_FIRST_WORD_PATTERN.fullmatch(words[0]))


def read_unknown_key_checks(
    document: Document,
    key_path: KeyPath,
    members: dict[str, Any],
    known_keys: Collection[str],
    pattern: re.Pattern[str],
) -> Iterator[Predicate]:
    """Yield a rubric check for each of `members` whose key is not in `known_keys` and is a check key by `pattern`."""
    for key, value in members.items():
        if key not in known_keys and not is_blank_value(value) and is_check_key(key, pattern):
            statement = f"The reply meets this {key}: {stringify_value(value)}"
            yield create_rubric_check(key, document.get_origin(*key_path, key), statement)


def consume_entry_keys(
    tracker: LeftoverTracker, document: Document, key_path: KeyPath, entry: dict[str, Any], known_keys: Collection[str]
) -> None:
    """Classify the keys of `entry` that are not in `known_keys`, and consume them with `tracker`.

    Raise InputError if one could change the meaning of the case. Warn about a probable misspelling of a known key.
    """
    prompt_key = find_prompt_key(entry)
    unknown_members = {key: value for key, value in entry.items() if key not in known_keys and key != prompt_key}
    for key, value in unknown_members.items():
        if _is_irrelevant_to_agent(key, value):
            continue
        if _has_nested_checks(value):
            message = "contains checks, which are not read here"
            raise document.create_error("unknown-key", (*key_path, key), message, 'Move them under "assertions"')
        is_unknown_object = _is_structured_value(value) and not is_metadata_key(key)
        if is_unknown_object or _is_setup_key(key):
            tracker.consume_keys(document, key_path, {key: value}, applied=_list_suggested_keys(known_keys))
    record_runner_limits(tracker, unknown_members)
    document.report_unknown_keys(entry, key_path, known_keys)


def consume_header_keys(tracker: LeftoverTracker, document: Document, known_keys: Collection[str]) -> None:
    """Classify the header keys of `document` that are not in `known_keys`, and consume them with `tracker`.

    This is more lenient than `consume_entry_keys`, because many header keys describe only the file: a key that only
    probably configures the agent is recorded as unapplied.
    """
    unknown_members = {key: value for key, value in get_header(document).items() if key not in known_keys}
    for key, value in unknown_members.items():
        if _is_irrelevant_to_agent(key, value):
            continue
        if _is_setup_key(key, _DEFINITE_SETUP_WORD_PATTERN):
            tracker.consume_keys(document, (), {key: value}, applied=_list_suggested_keys(known_keys))
        elif _is_setup_key(key):
            tracker.add_unapplied_setting(key)
    record_runner_limits(tracker, unknown_members)


def record_runner_limits(tracker: LeftoverTracker, members: dict[str, Any]) -> None:
    """Record the limits and thresholds among the unread `members`, and in their mappings, as unapplied in `tracker`."""
    for key, value in members.items():
        if key.startswith(_ANNOTATION_PREFIXES):
            continue
        if _is_runner_limit(key, value) and not is_check_key(key):
            tracker.add_unapplied_setting(key)
        elif isinstance(value, dict) and key in (*_SETTINGS_KEYS, "scoring"):
            for name, member in value.items():
                if _is_runner_limit(name, member):
                    tracker.add_unapplied_setting(f"{key}.{name}")


def validate_entry_keys(
    document: Document, key_path: KeyPath, entry: dict[str, Any], known_keys: Collection[str]
) -> None:
    """Consume the keys of `entry`, a nested mapping such as a turn, without collecting its unapplied settings."""
    consume_entry_keys(LeftoverTracker(), document, key_path, entry, known_keys)


def get_header(document: Document) -> dict[str, Any]:
    """Return the root mapping of `document`, or an empty mapping if its root has another type."""
    return document.data if isinstance(document.data, dict) else {}


def to_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list that contains only `value`."""
    return value if isinstance(value, list) else [value]


def _is_irrelevant_to_agent(key: str, value: Any) -> bool:
    """Return whether `key` and `value` add nothing to the agent's input.

    The limits of another runner, such as `max_turns`, are not applied, so they count as irrelevant.
    """
    if is_blank_value(value) or value is False or PROBABLE_CHECK_KEY_PATTERN.search(key):
        return True
    if isinstance(value, dict) and key in _SETTINGS_KEYS:
        return all(is_metadata_key(name) or _is_limit_or_count(name, member) for name, member in value.items())
    return _is_limit_or_count(key, value)


def _is_limit_or_count(key: str, value: Any) -> bool:
    return _is_runner_limit(key, value) or _is_named_number(key, value, _COUNT_WORD_PATTERN)


def _is_runner_limit(key: str, value: Any) -> bool:
    return _is_named_number(key, value, _LIMIT_WORD_PATTERN)


def _is_named_number(key: str, value: Any, word_pattern: re.Pattern[str]) -> bool:
    """Return whether `value` is a number and a word of `key` matches `word_pattern`."""
    return type(value) in (int, float) and any(map(word_pattern.fullmatch, split_identifier(key)))


@lru_cache(maxsize=1024)
def _is_setup_key(key: str, word_pattern: re.Pattern[str] = _PROBABLE_SETUP_WORD_PATTERN) -> bool:
    """Return whether `key` has a word that matches `word_pattern`, or is a misspelling of a known setup key."""
    if is_metadata_key(key):
        return False
    if any(map(word_pattern.fullmatch, split_identifier(key))):
        return True
    return find_closest_match(key.lower(), _SETUP_KEYS, cutoff=0.8) is not None


def _list_suggested_keys(known_keys: Collection[str]) -> list[str]:
    """Return the keys to suggest for a leftover: the snake_case setup keys in `known_keys`, or else all of them."""
    setup_keys = [key for key in _SETUP_KEYS.intersection(known_keys) if key.islower() and "-" not in key]
    return sorted(setup_keys or known_keys)


def _is_structured_value(value: Any) -> bool:
    """Return whether the non-blank `value` is a mapping, or a list that starts with one."""
    return isinstance(to_list(value)[0], dict)


def _has_nested_checks(value: Any) -> bool:
    return any(isinstance(item, dict) and get_declared_value(item, "checks") for item in to_list(value))
