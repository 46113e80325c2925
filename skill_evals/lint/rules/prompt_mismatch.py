"""Rules for expected keys, sentences and types that the agent's instructions do not specify."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.fields import FieldCheck
from skill_evals.checks.matchers import unescape_answer_key
from skill_evals.checks.predicates.base import ValuePredicate
from skill_evals.checks.predicates.values import AbsentCheck, JsonSchemaCheck
from skill_evals.lint.context import LintContext
from skill_evals.lint.expectations import ExpectedLeaf, iter_case_leaves, iter_check_leaves, iter_suite_leaves
from skill_evals.lint.instructions import CaseInstructions
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.text.field_paths import split_dotted_path
from skill_evals.text.formatting import find_closest_match, format_key_path, format_value
lazy from skill_evals.text.jmespath_query import list_referenced_keys

_KEY_SIMILARITY_CUTOFF = 0.8
_MIN_SENTENCE_WORD_COUNT = 6
_MIN_PUNCTUATED_SENTENCE_WORD_COUNT = 4
_ALPHABETIC_WORD_RATIO_THRESHOLD = 0.7
_MAX_COMPARED_WORD_COUNT = 40
_BOOLEAN_STRINGS = frozenset({"true", "false", "yes", "no", "on", "off"})
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_BOOLEAN_LABEL = "true or false"
_NUMBER_LABEL = "a number"


def find_unrequested_keys(context: LintContext) -> Iterator[Problem]:
    """Report the keys that a check reads but the instructions never request."""
    for case in context.valid_cases:
        if case.trigger:
            continue
        instructions = context.get_instructions(case)
        for check in case.checks:
            for key, origin in _collect_referenced_keys(check).items():
                if not _is_key_requested(key, instructions):
                    yield from _report_unrequested_key(context, case, check, key, origin)


def find_misspelled_schema_properties(context: LintContext) -> Iterator[Problem]:
    """Report the optional schema properties that resemble a declared key but are not in the instructions.

    Validation does not reveal such a typo, because a schema ignores a property that the answer omits.
    """
    for case, check in context.iter_case_checks():
        if not isinstance(check, JsonSchemaCheck) or not isinstance(check.schema, dict) or check.file:
            continue
        instructions = context.get_instructions(case)
        referenced_keys = _collect_referenced_keys(check)
        for name in check.schema.get("properties", {}):
            if name in referenced_keys or instructions.contains_name(name):
                continue
            closest_match = find_closest_match(name, instructions.declared_keys, _KEY_SIMILARITY_CUTOFF)
            if closest_match:
                message = f"the schema has a property {format_value(name)}, which the prompt never mentions"
                fix = f"Did you mean {format_value(closest_match)}?"
                yield context.create_warning("schema-typo", check.origin, message, fix, case)


def find_exact_match_sentences(context: LintContext) -> Iterator[Problem]:
    """Report the sentences that are compared by equality although the instructions do not provide them."""
    for case in context.valid_cases:
        for leaf in iter_case_leaves(case):
            if not leaf.is_literal or not _is_sentence(leaf.value):
                continue
            if not _is_sentence_provided(leaf.value, context.get_instructions(case)):
                message = f"{'.'.join(leaf.answer_keys)} must exactly match a sentence that the agent never receives"
                fix = 'Use a matcher such as {"$contains": ...}, or add the key to prose_fields'
                yield context.create_warning("exact-text", leaf.origin, message, fix, case)


def find_quoted_scalars(context: LintContext) -> Iterator[Problem]:
    """Report the expected strings that represent a boolean or a number, if the key has that type elsewhere.

    The string `"true"` does not equal `true`. An unquoted `yes` in YAML is also a string.
    """
    for cases in context.cases_by_suite.values():
        literal_leaves = [(case, leaf) for case, leaf in iter_suite_leaves(cases) if leaf.is_literal]
        type_labels_by_key = defaultdict(set)
        for _, leaf in literal_leaves:
            type_labels_by_key[leaf.answer_keys].add(_get_type_label(leaf.value))

        for case, leaf in literal_leaves:
            type_label = _get_unquoted_type_label(leaf.value)
            if type_label is None:
                continue
            has_type_elsewhere = type_label in type_labels_by_key[leaf.answer_keys]
            if has_type_elsewhere or _is_boolean_choice(context.get_instructions(case), leaf):
                field_label = format_key_path(leaf.key_path)
                message = f"{field_label} is the string {format_value(leaf.value)}, but is {type_label} elsewhere"
                fix = f"Write it as {type_label}, without quotes"
                yield context.create_warning("quoted-value", leaf.origin, message, fix, case)


def _report_unrequested_key(
    context: LintContext, case: Case, check: Check, key: str, origin: SourceOrigin
) -> Iterator[Problem]:
    """Yield the problem for the unrequested `key`. A key that must be absent is a problem only if it is a typo."""
    if isinstance(check, FieldCheck) and check.is_claim and key == check.name:
        message = f"{key} has no predicate and the prompt never requests it, so it stays MANUAL"
        yield context.create_warning("undefined-claim", origin, message, "Define it in the assertions", case)
        return

    declared_keys = context.get_instructions(case).declared_keys
    closest_match = find_closest_match(key.lower(), declared_keys, _KEY_SIMILARITY_CUTOFF)
    fix = f"Did you mean {format_value(closest_match)}?" if closest_match else "Request it in the output spec"
    requires_absence = isinstance(check, AbsentCheck) and not check.negate
    if not requires_absence:
        message = f"the answer must have the key {format_value(key)}, which the prompt never mentions"
        yield context.create_error("unasked-key", origin, message, fix, case)
    elif closest_match:
        message = f"the key {format_value(key)} is absent from every answer, because the prompt never mentions it"
        yield context.create_warning("unasked-key", origin, message, fix, case)


def _is_key_requested(key: str, instructions: CaseInstructions) -> bool:
    if instructions.has_declared_key(key):
        return True
    if not instructions.contains_name(key):
        return False
    # `contains_name` also accepts `Label` and `finding` if the instructions request `label` and `findings`.
    if key != key.lower() and instructions.has_declared_key(key.lower()):
        return False
    return instructions.contains_word(key) or not instructions.has_declared_key(f"{key}s")


def _collect_referenced_keys(check: Check) -> dict[str, SourceOrigin]:
    """Return the answer keys that `check` references, each with the location of its first reference."""
    if isinstance(check, FieldCheck):
        origins_by_key = {unescape_answer_key(check.name): check.origin}
        for leaf in iter_check_leaves(check):
            for key in leaf.answer_keys:
                if key not in origins_by_key:
                    origins_by_key[key] = leaf.origin
        return origins_by_key
    if not isinstance(check, ValuePredicate) or check.file:
        return {}

    keys = []
    if check.field_path:
        keys += _list_field_keys(check.field_path)
    if isinstance(check, JsonSchemaCheck) and isinstance(check.schema, dict) and not check.negate:
        required_keys = check.schema.get("required")
        if isinstance(required_keys, list):
            keys += required_keys
    return dict.fromkeys(keys, check.origin)


def _list_field_keys(field_path: str) -> list[str]:
    segments = split_dotted_path(field_path)
    if not segments:
        return list_referenced_keys(field_path)
    return [segment.strip() for segment in segments if not _NUMBER.fullmatch(segment)]


def _is_sentence(value: Any) -> bool:
    """Return whether `value` is a string of mostly alphabetic words, unlike a command line or a list of identifiers."""
    if not isinstance(value, str):
        return False
    words = value.split()
    is_punctuated = len(words) >= _MIN_PUNCTUATED_SENTENCE_WORD_COUNT and words[-1].endswith((".", "!", "?"))
    if len(words) < _MIN_SENTENCE_WORD_COUNT and not is_punctuated:
        return False
    alphabetic_words = [word for word in words if word.rstrip(".,;:!?").replace("'", "").isalpha()]
    return len(alphabetic_words) > _ALPHABETIC_WORD_RATIO_THRESHOLD * len(words)


def _is_sentence_provided(sentence: str, instructions: CaseInstructions) -> bool:
    """Return whether `instructions` contain most word trigrams of `sentence`, as a copy or a template of it does."""
    words = sentence.split()[:_MAX_COMPARED_WORD_COUNT]
    trigrams = [" ".join(words[index : index + 3]) for index in range(len(words) - 2)]
    provided_trigrams = list(filter(instructions.contains_phrase, trigrams))
    return len(provided_trigrams) > len(trigrams) / 2


def _get_type_label(value: Any) -> str | None:
    """Return the name of the type of `value` in messages, or None if it is neither a boolean nor a number."""
    if isinstance(value, bool):
        return _BOOLEAN_LABEL
    if isinstance(value, int | float):
        return _NUMBER_LABEL
    return None


def _get_unquoted_type_label(value: Any) -> str | None:
    """Return the type label of the boolean or number that the string `value` represents, or None."""
    if not isinstance(value, str):
        return None
    if value.lower() in _BOOLEAN_STRINGS:
        return _BOOLEAN_LABEL
    if _NUMBER.fullmatch(value):
        return _NUMBER_LABEL
    return None


def _is_boolean_choice(instructions: CaseInstructions, leaf: ExpectedLeaf) -> bool:
    """Return whether `leaf` expects `"true"` or `"false"`, and `instructions` list exactly those two choices."""
    if leaf.value not in ("true", "false"):
        return False
    return set(instructions.get_choices(leaf.answer_keys[-1])) == {"true", "false"}
