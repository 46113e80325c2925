"""Reading of the checks that an eval file lists: statements for a reviewer, predicates, and aliases of predicates.

A statement is a sentence that a judge or a person grades. A predicate is a check that its `type` key selects, and
its other keys are its operands. A summary is the value of `expected_output` or `ground_truth`.
An alias is the name that another tool gives to a check with an exact equivalent here, such as `content_contains`.
Check names and rubric statements are part of `Case.checks_digest`, so the way they are generated must not change.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from skill_evals.checks.base import Predicate
from skill_evals.checks.registry import find_predicate_type, get_predicate_types, list_predicate_names
from skill_evals.formats.common.checks import create_rubric_check, read_assertion
from skill_evals.formats.common.keys import (
    KEY_ALIASES,
    PROBABLE_CHECK_KEY_PATTERN,
    RECOGNIZED_ENTRY_KEYS,
    get_declared_value,
    read_unknown_key_checks,
    stringify_value,
)
from skill_evals.formats.evals_json.check_aliases import (
    ALIAS_OPERAND_KEYS,
    COMMON_ALIASES,
    is_true_value,
    parse_type_alias,
    pop_first_value,
    translate_alias_operands,
)
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.text.formatting import find_closest_match, format_single_line, format_value

_SUMMARY_CHECK_KEY_PATTERN = re.compile(f"{PROBABLE_CHECK_KEY_PATTERN.pattern}|artifacts", re.I)

_STATEMENT_KEYS = ("text", "description", "assertion")
_LABEL_KEYS = frozenset({"id", "name", "trap", *_STATEMENT_KEYS})
_WEIGHT_KEYS = frozenset({"weight", "points", "severity", "priority", "critical", "category"})
"""A weight does not affect whether a check passes, and a case passes only if all of its checks do."""
_COMMENT_KEYS = frozenset({"message", "reason", "rationale", "label", "note", "notes", "comment", "passed", "evidence"})
_NON_OPERAND_KEYS = _LABEL_KEYS | _WEIGHT_KEYS | _COMMENT_KEYS | {"type"}
_NAME_OPERAND_ALIASES = ("tool", "tool_name", "skill", "skill_name")

# Values of a check's `target` key that select the agent's reply, which is the default.
_REPLY_TARGETS = ("response", "output", "reply", "final_message", "last_message")
# Values of `type` that other tools give to a check that a judge or a person grades.
_REVIEWER_TYPES = ("semantic", "judge", "llm", "llm_judge", "qualitative", "manual")


def read_declared_checks(document: Document, key_path: KeyPath, entry: dict[str, Any]) -> Iterator[Predicate]:
    """Yield the checks under the check keys of `entry`, including those that are nested in a summary object."""
    for key, value in entry.items():
        if key in KEY_ALIASES["summary"] and isinstance(value, dict):
            yield from _read_summary_checks(document, (*key_path, key), value)
        elif key in KEY_ALIASES["checks"] and value not in (None, ""):
            yield from read_check_collection(document, (*key_path, key), value)


def read_check_collection(document: Document, key_path: KeyPath, collection: Any) -> Iterator[Predicate]:
    """Yield the checks of `collection`, which is one check, a list of checks, or a mapping of checks by name."""
    if isinstance(collection, list):
        for index, item in enumerate(collection):
            yield _read_check(document, (*key_path, index), item)
    elif isinstance(collection, dict) and "type" not in collection:
        for name, value in collection.items():
            has_type = isinstance(value, dict) and "type" in value
            item = value if has_type else {name: value}
            yield replace(_read_check(document, (*key_path, name), item), name=name)
    else:
        yield _read_check(document, key_path, collection)


def _read_summary_checks(document: Document, key_path: KeyPath, summary: dict[str, Any]) -> Iterator[Predicate]:
    """Yield the checks of `summary` if it declares any under a known key. Otherwise it is only a description."""
    checks = list(read_declared_checks(document, key_path, summary))
    if checks:
        yield from checks
        yield from read_unknown_key_checks(
            document, key_path, summary, RECOGNIZED_ENTRY_KEYS, _SUMMARY_CHECK_KEY_PATTERN
        )


def _read_check(document: Document, key_path: KeyPath, item: Any) -> Predicate:
    """Return the predicate that `item` declares with explicit operands, or else a rubric check."""
    if not isinstance(item, dict):
        return _create_statement_check(document, key_path, stringify_value(item).strip(), label=None)
    spec = _build_predicate_spec(document, key_path, item)
    if spec is not None:
        return read_assertion(document, key_path, _build_predicate_name(item, spec), spec)
    statement = _extract_statement(item)
    if statement:
        return _create_statement_check(document, key_path, statement, label=item.get("name"))
    return _create_statement_check(document, key_path, stringify_value(item), label=get_declared_value(item, "id"))


def _create_statement_check(document: Document, key_path: KeyPath, statement: str, *, label: Any) -> Predicate:
    """Return a rubric check for `statement`, named after `label` or else after the statement."""
    if not statement:
        raise document.create_error("schema", key_path, "must not be empty")
    name = format_single_line(str(label or statement), 100)
    return create_rubric_check(name, document.get_origin(*key_path), statement)


def _build_predicate_name(item: dict[str, Any], spec: dict[str, Any]) -> str:
    """Return the label of `item`, or else its declared type followed by the first operand of `spec`."""
    if item.get("name") and "name" not in spec:  # In some types, `name` is an operand.
        return str(item["name"])
    if item.get("id"):
        return str(item["id"])
    operands = [value for key, value in spec.items() if key not in ("type", "negate")]
    first_operand = format_value(operands[0], 60) if operands else ""
    return f"{item['type']} {first_operand}".strip()


def _extract_statement(item: dict[str, Any]) -> str | None:
    """Return the text of `item`, or None if the text omits part of its meaning, such as the type `not_contains`."""
    if not item.keys() <= {*_LABEL_KEYS, "type"} or item.get("type") not in (None, *_REVIEWER_TYPES):
        return None
    texts = [item[key] for key in _STATEMENT_KEYS if item.get(key)]
    if not texts:
        texts = [item.get("name")]
    if not all(isinstance(text, str) for text in texts):
        return None
    return ": ".join(texts)


def _build_predicate_spec(document: Document, key_path: KeyPath, item: dict[str, Any]) -> dict[str, Any] | None:
    """Return the predicate spec that is equivalent to `item`, or None if a reviewer must grade it.

    Raise InputError if `item` has operands and its type is a probable misspelling.
    """
    type_name = item.get("type")
    if not isinstance(type_name, str):
        return None
    operands = {key: value for key, value in item.items() if key not in _NON_OPERAND_KEYS}
    if operands.get("target") in _REPLY_TARGETS:
        del operands["target"]
    predicate_type = _resolve_predicate_type(type_name)
    if predicate_type is not None and (spec := _build_spec_for_type(item, operands, predicate_type)):
        return spec
    if not operands:
        return None
    alias = parse_type_alias(type_name)
    if alias is not None:
        return translate_alias_operands(alias, operands)
    if predicate_type is None and type_name not in _REVIEWER_TYPES:
        _reject_misspelled_type(document, key_path, type_name)
    return None


def _resolve_predicate_type(type_name: str) -> type[Predicate] | None:
    """Return the class that `type_name` names, either directly or in negated form as in `tool_not_called`.

    Return None for an alias. Built-in types and aliases take precedence over plugins, so that a file which uses only
    those does not scan the entry points.
    """
    builtin_types = get_predicate_types()
    if type_name in builtin_types:
        return builtin_types[type_name]
    if type_name in _REVIEWER_TYPES or parse_type_alias(type_name) is not None:
        return None
    affirmative_name = type_name.replace("not_", "", 1)
    if affirmative_name in builtin_types:
        return builtin_types[affirmative_name]
    return find_predicate_type(type_name) or find_predicate_type(affirmative_name)


def _build_spec_for_type(
    item: dict[str, Any], operands: dict[str, Any], predicate_type: type[Predicate]
) -> dict[str, Any] | None:
    """Return the spec of `item` as a `predicate_type`, or None if `operands` suggest another tool's check.

    A misspelled operand is kept in the spec, so that validation reports it.
    """
    definitions = predicate_type.get_operands()
    operands = _collect_operands_for_type(item, operands, definitions)
    unknown_keys = operands.keys() - definitions.keys()
    has_misspelled_key = any(find_closest_match(key, definitions, 0.8) for key in unknown_keys - ALIAS_OPERAND_KEYS)
    if not has_misspelled_key:
        has_missing_key = any(operand.is_required and key not in operands for key, operand in definitions.items())
        has_only_text = not operands and "text" in item
        if unknown_keys or has_missing_key or has_only_text or _has_external_scope(operands, predicate_type):
            return None
    spec = {"type": predicate_type.type} | operands
    if item["type"] != predicate_type.type:
        spec["negate"] = not is_true_value(operands.get("negate"))
    return spec


def _has_external_scope(operands: dict[str, Any], predicate_type: type[Predicate]) -> bool:
    """Return whether `operands` of a built-in `predicate_type` have another tool's `scope`, such as "code"."""
    if "scope" not in operands or predicate_type.type not in get_predicate_types():
        return False
    return "message" not in str(operands["scope"])


def _collect_operands_for_type(
    item: dict[str, Any], operands: dict[str, Any], operand_names: Collection[str]
) -> dict[str, Any]:
    """Return `operands` with the other members of `item` that supply one of `operand_names`."""
    collected_operands = dict(operands)
    # A plugin can define an operand, such as `text` or `severity`, whose key is otherwise only an annotation.
    for key in operand_names:
        if key in item and key not in ("name", "description"):
            collected_operands[key] = item[key]
    if "name" in operand_names:
        name_aliases = [key for key in _NAME_OPERAND_ALIASES if key not in operand_names]
        name = pop_first_value(collected_operands, name_aliases) or item.get("name")
        if name:
            collected_operands["name"] = name
    return collected_operands


def _reject_misspelled_type(document: Document, key_path: KeyPath, type_name: str) -> None:
    """Raise InputError if the unknown `type_name` differs from a known type by one letter.

    A larger difference indicates another tool's type: `min_length` is not a misspelling of `max_length`.
    """
    closest_name = find_closest_match(type_name, [*list_predicate_names(), *COMMON_ALIASES], 0.8)
    if closest_name is None:
        return
    actual_letters = Counter(type_name.lower().replace("-", "_"))
    expected_letters = Counter(closest_name)
    if (actual_letters - expected_letters).total() <= 1 and (expected_letters - actual_letters).total() <= 1:
        fix = f"Did you mean {format_value(closest_name)}?"
        raise document.create_error("schema", (*key_path, "type"), f"unknown type {format_value(type_name)}", fix)
