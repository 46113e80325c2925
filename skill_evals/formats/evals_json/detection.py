"""Detection of a JSON eval file or a YAML trigger set by its structure, and of the case entries in it."""

import re
from collections.abc import Iterator
from typing import Any

from skill_evals.errors import InputError
from skill_evals.formats.common.keys import (
    KEY_ALIASES,
    PROMPT_KEYS_HINT,
    ROUTING_KEYS,
    TRIGGER_KEYS,
    find_prompt_key,
    get_declared_value,
    get_header,
    get_key_aliases,
    is_check_key,
    list_declared_keys,
    to_list,
)
from skill_evals.formats.evals_json.routing import find_routing_keys
from skill_evals.formats.filenames import CASES_FILENAME_PATTERN, EVAL_NAME_PATTERN, ROUTING_NAME_PATTERN
from skill_evals.formats.unsupported_suites import RUN_RESULT_KEYS, has_case_keys
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.project.files import SKILL_FILENAME, Project, is_in_eval_directory
from skill_evals.project.input_files import SKILL_CREATOR_RESULT_FILENAMES, is_report_content
from skill_evals.text.paths import get_parent_path, join_path
lazy from skill_evals.project.yaml_parser import coerce_scalars_to_json

_EVALS_FILENAME_PATTERN = re.compile(r"evals\.json|trigger[-_]?(?:evals?|queries)\.json")
_PROMPT_MARKER_PATTERN = re.compile(
    "|".join((*KEY_ALIASES["prompt"], *KEY_ALIASES["turns"], *ROUTING_KEYS, "positive")).encode()
)
_ROUTING_MARKER_PATTERN = re.compile("|".join((*sorted(ROUTING_KEYS), "positive", "negative")).encode())
_EVALS_KEY_PATTERN = re.compile(rb'"(?:evals|output_evals|should_trigger|expected_skill)"\s*:')
_POLARITY_KEY_PATTERN = re.compile("(?P<positive>positive)|negative", re.I)

_DEFINITE_CASE_KEYS = frozenset(
    {
        "expected_skill",
        "expected_behavior",
        "expected_behaviors",
        "expectations",
        "should_trigger",
        "should_not_trigger",
    }
)
"""The keys that identify an entry as a case wherever its file is."""
_SPECIFIC_CHECK_KEYS = get_key_aliases("checks") - {"checks", "assert"}
_PROBABLE_CASE_KEYS = _DEFINITE_CASE_KEYS | ROUTING_KEYS | _SPECIFIC_CHECK_KEYS | {"expected_output"}
"""The keys that identify an entry as a case near evals or a skill. In an eval directory, any check key does."""
_UNINHERITED_SUITE_KEYS = get_key_aliases("entries", "id", "title")

_YAML_TEXT_KEYS = get_key_aliases("id", "prompt", "fallback prompt", "trigger query", "skill")
"""The keys whose unquoted YAML values stay text, even if they look like numbers."""

type LocatedEntry = tuple[KeyPath, Any]
"""The key path and the unvalidated value of a case entry."""


def open_evals_json(project: Project, file: str, is_explicit: bool) -> Document | None:
    """Return the parsed `file` if it is an eval file, or None if it is unrelated.

    `is_explicit` means that the user named the file. Raise InputError if an eval file is invalid or has no cases.
    """
    if is_explicit or _has_standard_eval_path(project, file):
        document = Document(project, file)
        if not _list_object_entries(document) and not _is_empty_suite(document.data):
            fix = f'List them under "evals", each with {PROMPT_KEYS_HINT}'
            raise document.create_error("schema", (), "contains no cases in a supported format", fix)
        return document
    try:
        if _is_unrelated_file(project, file):
            return None
        document = Document(project, file)
    except InputError:
        if _is_probable_eval_file(project, file):
            raise
        return None
    return document if _has_case_entries(document) else None


def open_yaml_trigger_set(project: Project, file: str) -> Document | None:
    """Return the parsed YAML `file`, with JSON values, if it has trigger queries. Otherwise return None.

    Raise InputError if `file` is malformed, and its name and directory identify it as a trigger set.
    """
    filename = project.get_basename(file)
    try:
        if not _ROUTING_MARKER_PATTERN.search(project.read_bytes(file).replace(b"\0", b"")):
            return None
        document = Document(project, file, infer_types=True)
    except InputError:
        if "trigger" in filename and is_in_eval_directory(get_parent_path(file)):
            raise
        return None
    document.data = coerce_scalars_to_json(document.data, _YAML_TEXT_KEYS)
    entries = _list_object_entries(document)
    queries = [entry for entry in entries if _has_prompt_without_result(entry) and not ROUTING_KEYS.isdisjoint(entry)]
    # The keys of a native case, such as `assertions` and `files`, have another meaning in an eval file.
    if CASES_FILENAME_PATTERN.fullmatch(filename) and "cases" in get_header(document) and len(queries) < len(entries):
        return None
    return document if queries else None


def iter_case_entries(document: Document) -> Iterator[LocatedEntry]:
    """Yield each case entry of the JSON eval file `document`, with its key path."""
    data = document.data
    if isinstance(data, list):
        yield from _iter_group_entries((), data, "")
    elif isinstance(data, dict):
        group_keys = find_case_group_keys(document)
        if not group_keys and _has_prompt(data):
            yield (), data
            return
        for key in group_keys:
            yield from _iter_group_entries((key,), data[key], key)
        yield from _iter_query_entries((), data, document.project.get_basename(document.file))


def find_case_group_keys(document: Document) -> list[str]:
    """Return the root keys of `document` that contain cases: the standard keys, and any other whose value has some."""
    header = get_header(document)
    if get_declared_value(header, "prompt") is not None:  # The root mapping is itself a case.
        return [key for key in header if key in KEY_ALIASES["entries"]]
    query_lists = find_trigger_query_lists(header, document.project.get_basename(document.file))
    candidate_keys = [key for key in header if key not in query_lists and key not in KEY_ALIASES["turns"]]
    group_keys = [key for key in candidate_keys if _is_case_group(key, header[key])]
    if group_keys:
        return group_keys
    # If no key contains cases, a list of prompts without checks is accepted.
    return [key for key in candidate_keys if _is_prompt_list(header[key])]


def find_trigger_query_lists(group: dict[str, Any], group_name: str) -> dict[str, bool]:
    """Return the keys of `group` that list trigger queries, each with whether its queries should trigger the skill.

    `group_name` is the key of the group, or the filename if the group is the root mapping.
    """
    should_trigger_by_key = {}
    for key, value in group.items():
        if key in TRIGGER_KEYS and not isinstance(value, bool):
            should_trigger_by_key[key] = key in KEY_ALIASES["should trigger"]
        elif isinstance(value, list):
            match = _POLARITY_KEY_PATTERN.match(key)
            if match and ROUTING_NAME_PATTERN.search(f"{group_name} {key}"):
                should_trigger_by_key[key] = bool(match["positive"])
    return should_trigger_by_key


def _has_prompt(entry: Any) -> bool:
    """Return whether `entry` is an object with a prompt, a prompt file or a list of turns."""
    if not isinstance(entry, dict):
        return False
    prompt = get_declared_value(entry, "prompt") or get_declared_value(entry, "prompt file")
    if not prompt and not ROUTING_KEYS.isdisjoint(entry):
        prompt = entry.get(find_prompt_key(entry))
    return isinstance(prompt, str) or isinstance(get_declared_value(entry, "turns"), list)


def _has_prompt_without_result(entry: Any) -> bool:
    """Return whether `entry` has a prompt and is not the record of a run, which also has a result."""
    return _has_prompt(entry) and all(entry.get(key) is None for key in RUN_RESULT_KEYS)


def _has_check_key(entry: dict[str, Any]) -> bool:
    return any(key in _PROBABLE_CASE_KEYS or key == "ground_truth" or is_check_key(key) for key in entry)


def _is_prompt_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(_has_prompt, value))


def _is_case_group(key: str, value: Any) -> bool:
    if key in KEY_ALIASES["entries"]:
        return True
    if isinstance(value, dict):
        return any(isinstance(value[list_key], list) for list_key in find_trigger_query_lists(value, key))
    if not isinstance(value, list):
        return False
    has_cases = any(_has_prompt_without_result(item) and _has_check_key(item) for item in value)
    return has_cases or key.endswith("_evals") or any(map(_list_nested_group_keys, value))


def _iter_group_entries(key_path: KeyPath, group: Any, group_name: str) -> Iterator[LocatedEntry]:
    """Yield the entries of `group`: a list, one entry, lists of trigger queries, or entries and lists by name."""
    if isinstance(group, list):
        for index, item in enumerate(group):
            yield from _iter_item_entries((*key_path, index), item)
    elif not isinstance(group, dict) or _has_prompt(group):
        if group:
            yield key_path, group
    elif find_trigger_query_lists(group, group_name):
        yield from _iter_query_entries(key_path, group, group_name)
    else:
        yield from _iter_named_entries(key_path, group)


def _iter_named_entries(key_path: KeyPath, items_by_name: dict[str, Any]) -> Iterator[LocatedEntry]:
    """Yield the entries of `items_by_name`. The name of an object is its default id."""
    for name, item in items_by_name.items():
        if isinstance(item, list):
            yield from _iter_group_entries((*key_path, name), item, name)
        elif isinstance(item, dict):
            yield from _iter_item_entries((*key_path, name), {"id": name} | item)
        else:
            yield (*key_path, name), item


def _iter_item_entries(key_path: KeyPath, item: Any) -> Iterator[LocatedEntry]:
    """Yield `item` if it is a case, its entries if it is a nested suite, and nothing if it is a comment."""
    group_keys = _list_nested_group_keys(item)
    if not group_keys:
        if not _is_comment(item):
            yield key_path, item
        return
    suite_values = {key: value for key, value in item.items() if key not in _UNINHERITED_SUITE_KEYS}
    for key in group_keys:
        for entry_key_path, entry in _iter_group_entries((*key_path, key), item[key], key):
            yield entry_key_path, _merge_suite_values(suite_values, entry)


def _iter_query_entries(key_path: KeyPath, group: dict[str, Any], group_name: str) -> Iterator[LocatedEntry]:
    """Yield an entry for each trigger query in `group`, starting with those that should trigger."""
    should_trigger_by_key = find_trigger_query_lists(group, group_name)
    for key in sorted(should_trigger_by_key, key=lambda key: not should_trigger_by_key[key]):
        for index, query in enumerate(to_list(group[key])):
            entry = query if isinstance(query, dict) else {"query": query}
            yield (*key_path, key, index), entry | {"should_trigger": should_trigger_by_key[key]}


def _is_comment(item: Any) -> bool:
    if not isinstance(item, dict) or not item:
        return False
    return all(key.startswith(("_", "$", "//")) for key in item)


def _list_nested_group_keys(item: Any) -> list[str]:
    """Return the keys under which `item` lists cases. The result is empty unless `item` is a nested suite."""
    if not isinstance(item, dict) or _has_prompt(item):
        return []
    return [key for key in list_declared_keys(item, "entries") if _is_prompt_list(item[key])]


def _merge_suite_values(suite_values: dict[str, Any], entry: Any) -> Any:
    """Return `entry` with `suite_values` as defaults. Lists that both have are concatenated, so no check is lost."""
    if not isinstance(entry, dict):
        return entry
    merged_entry = suite_values | entry
    for key, suite_value in suite_values.items():
        if isinstance(suite_value, list) and isinstance(entry.get(key), list):
            merged_entry[key] = entry[key] + suite_value
    return merged_entry


def _list_object_entries(document: Document) -> list[dict[str, Any]]:
    return [entry for _, entry in iter_case_entries(document) if isinstance(entry, dict)]


def _is_empty_suite(data: Any) -> bool:
    """Return whether `data`, which has no cases, is an empty list or has a standard key for cases."""
    return data == [] or (isinstance(data, dict) and any(key in data for key in KEY_ALIASES["entries"]))


def _has_standard_eval_path(project: Project, file: str) -> bool:
    """Return whether the name and directory of `file` identify it as an eval file, regardless of its content."""
    if not _EVALS_FILENAME_PATTERN.fullmatch(project.get_basename(file)):
        return False
    directory = get_parent_path(file)
    return project.exists(join_path(directory, SKILL_FILENAME)) or is_in_eval_directory(directory)


def _is_unrelated_file(project: Project, file: str) -> bool:
    """Return whether `file` can be rejected without parsing, which is expensive for a project's test data."""
    if project.get_basename(file) in SKILL_CREATOR_RESULT_FILENAMES:
        return True
    content = project.read_bytes(file)
    return is_report_content(content) or not _PROMPT_MARKER_PATTERN.search(content.replace(b"\0", b""))


def _has_case_entries(document: Document) -> bool:
    """Return whether `document` has cases. The further it is from evals and skills, the more evidence is required."""
    project = document.project
    directory, filename = get_parent_path(document.file), project.get_basename(document.file)
    entries = [entry for entry in _list_object_entries(document) if _has_prompt_without_result(entry)]
    if filename == "evals.json" or "trigger" in filename:
        return bool(entries)
    if is_in_eval_directory(directory):
        return any(_has_check_key(entry) or find_routing_keys(document, entry) for entry in entries)
    is_in_skill_directory = project.exists(join_path(directory, SKILL_FILENAME))
    if is_in_skill_directory and any("prompt" in entry and "expected" in entry for entry in entries):
        return True
    is_near_evals = is_in_skill_directory or EVAL_NAME_PATTERN.search(filename)
    for entry in entries:
        case_keys = _PROBABLE_CASE_KEYS if is_near_evals or "prompt" in entry else _DEFINITE_CASE_KEYS
        if not case_keys.isdisjoint(entry):
            return True
    return False


def _is_probable_eval_file(project: Project, file: str) -> bool:
    """Return whether the path or the raw text of `file`, which cannot be parsed, suggests an eval file."""
    directory, filename = get_parent_path(file), project.get_basename(file)
    if _EVALS_FILENAME_PATTERN.fullmatch(filename) or project.get_basename(directory) == "evaluations":
        return True
    if "trigger" in filename and is_in_eval_directory(directory):
        return True
    try:
        content = project.read_bytes(file).replace(b"\0", b"")
    except InputError:
        return False
    if is_in_eval_directory(directory) and has_case_keys(content.decode(errors="replace")):
        return True
    return bool(_EVALS_KEY_PATTERN.search(content))
