"""Reading of the agent's input from an eval entry or a probe: prompt, turns, scenario, input files and skills."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Predicate
from skill_evals.formats.common.input_files import (
    iter_declared_files,
    read_scaffold_files,
    reject_path_conflicts,
    resolve_declared_path,
)
from skill_evals.formats.common.keys import (
    KEY_ALIASES,
    PROBABLE_CHECK_KEY_PATTERN,
    PROMPT_KEYS_HINT,
    find_prompt_key,
    list_declared_keys,
    read_unknown_key_checks,
    to_list,
    validate_entry_keys,
)
from skill_evals.formats.common.scenarios import (
    DeclaredValues,
    build_scenario,
    merge_declared_values,
    read_scenario_values,
)
from skill_evals.formats.common.specs import ScenarioSpec
from skill_evals.formats.common.suite_file import SuiteFile
from skill_evals.formats.evals_json.checks import read_declared_checks
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import Scenario
from skill_evals.model.input_files import InputFiles
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document

_TURN_TEXT_KEYS = ("content", "user", "message", "text", "input", *KEY_ALIASES["prompt"])
_TURN_KEYS = frozenset({*_TURN_TEXT_KEYS, *KEY_ALIASES["checks"], "role", "turn", "id", "name"})

_TimeoutSeconds: Any = Annotated[float, Meta(gt=0)]
_SkillNames: Any = str | list[str]


class _DeclarationScope(Struct, frozen=True):
    """A mapping that can declare the setup of a case: the header of the file, or the entry itself."""

    key_path: KeyPath
    members: dict[str, Any]


def apply_case_setup(suite_file: SuiteFile, entry: dict[str, Any], case: Case) -> Case:
    """Return `case` with the setup that `entry` declares. The header of `suite_file` provides the defaults.

    The checks on individual turns become the first checks of the case.
    """
    document, key_path = suite_file.document, case.origin.key_path
    scopes = [_DeclarationScope(key_path, entry)]
    if key_path:  # Otherwise the entry is the root mapping, and there is no separate header.
        scopes.insert(0, _DeclarationScope((), suite_file.header))
    messages, turn_checks = _read_conversation(document, key_path, entry)
    scenario = _read_scenario(document, scopes, tuple(messages[1:]))
    targets = _resolve_targets(suite_file, scopes)
    system_prompt = _read_last_value(document, scopes, "system", str)
    timeout_seconds = _read_last_value(document, scopes, "timeout", _TimeoutSeconds)
    case = replace(
        case,
        prompt=messages[0],
        checks=tuple(turn_checks),
        targets=targets,
        framing=() if system_prompt is None else (system_prompt,),
        scenario=scenario,
        timeout=timeout_seconds,
    )
    case = _apply_markers(case, scopes)
    return replace(case, files=_read_input_files(suite_file, scopes, case))


def _read_last_value(document: Document, scopes: list[_DeclarationScope], canonical_key: str, value_type: Any) -> Any:
    """Validate each value of `canonical_key` in `scopes` against `value_type`, and return the last one or None."""
    value = None
    for scope in scopes:
        for key in list_declared_keys(scope.members, canonical_key):
            value = document.convert_value(scope.members[key], (*scope.key_path, key), value_type)
    return value


def _read_scenario(document: Document, scopes: list[_DeclarationScope], turns: tuple[str, ...]) -> Scenario:
    values: DeclaredValues = {}
    for scope in scopes:
        members = {key: scope.members[key] for key in list_declared_keys(scope.members, "scenario")}
        if members:
            spec = document.convert_value(members, scope.key_path, ScenarioSpec)
            values = merge_declared_values(values, read_scenario_values(document, scope.key_path, spec))
    if turns:
        values["turns"] = turns
    return build_scenario(values)


def _apply_markers(case: Case, scopes: list[_DeclarationScope]) -> Case:
    """Return `case` with the skip and xfail reasons that `scopes` declare. A marker is a boolean or a reason."""
    markers = {}
    for scope in scopes:
        for key in list_declared_keys(scope.members, "markers"):
            markers[key] = str(scope.members[key])
    if markers.pop("enabled", "").lower() == "false":
        markers["skip"] = "not enabled"
    for key, value in markers.items():
        if value.lower() == "false":
            continue
        reason = f"marked {key}" if value.lower() == "true" else value
        case = replace(case, xfail=reason) if key == "xfail" else replace(case, skip=reason)
    return case


def _resolve_targets(suite_file: SuiteFile, scopes: list[_DeclarationScope]) -> tuple[Target, ...]:
    """Return the skills that the innermost of `scopes` names, or else the target of `suite_file` if it has one."""
    document = suite_file.document
    for scope in reversed(scopes):
        for key in _list_skill_keys(scope):
            key_path = (*scope.key_path, key)
            declared_names = document.convert_value(scope.members[key], key_path, _SkillNames)
            names = to_list(declared_names)
            if not _is_former_target_name(suite_file, names):
                return tuple(suite_file.resolve_skill(name, key_path) for name in names)
    if suite_file.optional_target is None:
        return ()
    return (suite_file.optional_target,)


def _list_skill_keys(scope: _DeclarationScope) -> list[str]:
    """Return the keys of `scope` that name the skills under test."""
    if scope.key_path:
        return list_declared_keys(scope.members, "skills", "skill")
    # At the root, `SuiteFile` reads `skill`, and a list of objects under `skills` contains one suite for each skill.
    keys = list_declared_keys(scope.members, "skills")
    return [key for key in keys if not _is_object_list(scope.members[key])]


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict)


def _is_former_target_name(suite_file: SuiteFile, names: list[str]) -> bool:
    """Return whether `names` is a single name that no skill has.

    As in the header, such a name is treated as a former name of the target of `suite_file`.
    """
    if len(names) > 1 or suite_file.optional_target is None:
        return False
    return not suite_file.target_loader.find_skill_by_name(names[0], suite_file.document.file)


def _read_input_files(suite_file: SuiteFile, scopes: list[_DeclarationScope], case: Case) -> InputFiles:
    file_groups = []
    for scope in scopes:
        for key in list_declared_keys(scope.members, "scaffold", "entry scaffold"):
            scaffold_files = read_scaffold_files(suite_file, case, (*scope.key_path, key), scope.members[key])
            file_groups.append(scaffold_files)
        for key in list_declared_keys(scope.members, "files", "entry files"):
            file_groups.extend(iter_declared_files(suite_file, case, (*scope.key_path, key), scope.members[key]))
    if len(file_groups) == 1:
        return file_groups[0]  # It is not copied, so that all cases which declare it share one mapping.
    files = InputFiles({**file_group.entries for file_group in file_groups})
    reject_path_conflicts(suite_file.document, case.origin.key_path, files)
    return files


def _read_conversation(
    document: Document, key_path: KeyPath, entry: dict[str, Any]
) -> tuple[list[str], list[Predicate]]:
    """Return the user messages of `entry`, starting with the prompt, and the checks on individual turns."""
    prompt = _read_prompt(document, key_path, entry)
    messages = [] if prompt is None else [prompt]
    checks: list[Predicate] = []
    for key in list_declared_keys(entry, "turns", "follow-ups"):
        for index, turn in enumerate(to_list(entry[key])):
            turn_key_path = (*key_path, key, index) if isinstance(entry[key], list) else (*key_path, key)
            text = _read_turn_text(document, turn_key_path, turn)
            repeats_prompt = index == 0 and key in KEY_ALIASES["turns"] and messages == [text]
            if not repeats_prompt:
                messages.append(text)
            if isinstance(turn, dict):
                checks.extend(_read_turn_checks(document, turn_key_path, turn, len(messages)))
    if not messages or not messages[0].strip():
        raise document.create_error("schema", key_path, "has no prompt", f"Add {PROMPT_KEYS_HINT}")
    return messages, checks


def _read_prompt(document: Document, key_path: KeyPath, entry: dict[str, Any]) -> str | None:
    """Return the prompt of `entry` followed by the text of its prompt file, or None if it declares neither."""
    parts = []
    prompt_key = find_prompt_key(entry)
    if prompt_key:
        parts.append(document.convert_value(entry[prompt_key], (*key_path, prompt_key), str))
    for key in list_declared_keys(entry, "prompt file"):
        declared_path = document.convert_value(entry[key], (*key_path, key), str)
        file = resolve_declared_path(document, (*key_path, key), declared_path)
        parts.append(document.project.read_text(file))
    return "\n\n".join(parts) if parts else None


def _read_turn_text(document: Document, key_path: KeyPath, turn: Any) -> str:
    text = turn
    if isinstance(turn, dict):
        role = str(turn.get("role", "user")).lower()
        if role not in ("user", "human") or "assistant" in turn:
            fix = "Remove the other turns: the agent generates the replies"
            raise document.create_error("schema", key_path, "only user turns are supported", fix)
        validate_entry_keys(document, key_path, turn, _TURN_KEYS)
        text = _get_turn_content(turn)
    if not isinstance(text, str) or not text.strip():
        message = 'must be a non-empty string, or an object with one as "content"'
        raise document.create_error("schema", key_path, message)
    return str(text)


def _get_turn_content(turn: dict[str, Any]) -> Any:
    for key in _TURN_TEXT_KEYS:
        if key in turn:
            return turn[key]
    return None


def _read_turn_checks(
    document: Document, key_path: KeyPath, turn: dict[str, Any], turn_number: int
) -> Iterator[Predicate]:
    """Yield the checks that `turn` declares, restricted to `turn_number` if their type has a `turn` operand."""
    checks = [
        *read_declared_checks(document, key_path, turn),
        *read_unknown_key_checks(document, key_path, turn, _TURN_KEYS, PROBABLE_CHECK_KEY_PATTERN),
    ]
    for check in checks:
        if "turn" in check.get_operands():
            yield replace(check, turn=turn_number)
        else:
            yield check
