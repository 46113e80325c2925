"""Validates proposed edits and computes the edited contents."""

import re
from collections.abc import Iterable, Sequence

from skill_evals.analysis.leakage import find_distinctive_phrases, is_newly_quoted
from skill_evals.benchmark.design import CaseVariants
from skill_evals.benchmark.variants import get_target_excerpts, list_instruction_files
from skill_evals.errors import InputError, UsageError
from skill_evals.formats.filenames import CHECK_FILENAMES, PROMPT_FILENAMES
from skill_evals.improvement.session import SuiteSnapshot
from skill_evals.model.improvement import ImprovementItem, ProposedEdit
from skill_evals.model.serialization import compute_digest
from skill_evals.project.targets import read_front_matter
from skill_evals.text import strict_json
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import join_path
lazy from skill_evals.project.yaml_parser import parse_yaml


class InvalidEditError(UsageError):
    """A proposed edit is malformed, is not permitted or cannot be applied."""


def get_editable_files(item: ImprovementItem, suite: SuiteSnapshot) -> set[str]:
    """Return the files that an edit for `item` may change: those of the target or of the case, by `item.scope`."""
    if item.case_id not in suite.cases:
        return set()
    variants = suite.cases[item.case_id]
    project = suite.selection_result.project
    files = _list_target_files(variants) if item.scope == "target" else _list_eval_files(variants)
    return {file for file in files if project.contains_path(file) and project.is_file(file)}


def validate_edit(
    item: ImprovementItem, edit: ProposedEdit, previous_edits: Sequence[ProposedEdit], suite: SuiteSnapshot
) -> None:
    """Raise InvalidEditError if `edit` is invalid for `item`, conflicts with `previous_edits` or leaks a prompt."""
    if edit.scope != item.scope or edit.file not in get_editable_files(item, suite):
        owner = "the target" if item.scope == "target" else "the case's evals"
        raise InvalidEditError(f"{format_value(edit.file)} is not a file of {owner}")
    project = suite.selection_result.project
    if edit.file_digest != compute_digest(project.read_bytes(edit.file)):
        raise InvalidEditError(f"{edit.file} has changed since the plan was created")
    old_text = project.read_text(edit.file)
    quoted_text = format_value(edit.current_text, 80)
    if not edit.current_text or old_text.count(edit.current_text) != 1:
        raise InvalidEditError(f"{quoted_text} must occur in {edit.file} exactly once")
    if edit.current_text == edit.replacement_text:
        raise InvalidEditError(f"the replacement for {quoted_text} in {edit.file} equals the current text")
    same_file_edits = [previous for previous in previous_edits if previous.file == edit.file]
    new_text = _apply_text_edits(old_text, [*same_file_edits, edit])
    if _can_parse(edit.file, old_text) and not _can_parse(edit.file, new_text):
        raise InvalidEditError(f"the edit would make {edit.file} unparsable")
    if edit.scope == "target":
        leaked_case_id = _find_leaked_case_id(old_text, new_text, suite)
        if leaked_case_id:
            raise InvalidEditError(
                f"the edit writes the prompt of {leaked_case_id} into the target instead of a general rule"
            )


def _apply_text_edits(text: str, edits: Iterable[ProposedEdit]) -> str:
    """Return `text` with `edits` applied and its line endings preserved.

    Each edit is located in the original `text`. Raise InvalidEditError if one is not found or if two overlap.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    located_edits = [(_find_edit_span(text, edit), edit) for edit in edits]
    located_edits.sort(key=lambda located_edit: located_edit[0])
    fragments = []
    offset = 0
    for (start, end), edit in located_edits:
        if start < offset:
            raise InvalidEditError(f"the edit overlaps another edit of {edit.file}")
        fragments.append(text[offset:start])
        fragments.append(edit.replacement_text.replace("\n", newline))
        offset = end
    fragments.append(text[offset:])
    return "".join(fragments)


def build_edited_files(items: Sequence[ImprovementItem], suite: SuiteSnapshot) -> dict[str, bytes]:
    """Return the content of each file after the edits of `items`, by project path.

    A saved plan may be outdated or modified, so raise UsageError if any edit is invalid.
    """
    edits: list[ProposedEdit] = []
    for item in items:
        if not item.edit:
            continue
        try:
            validate_edit(item, item.edit, edits, suite)
        except InvalidEditError as error:
            raise UsageError(f"{error}, so nothing was applied. Create a new plan") from None
        edits.append(item.edit)
    edits_by_file: dict[str, list[ProposedEdit]] = {}
    for edit in edits:
        edits_by_file.setdefault(edit.file, []).append(edit)
    project = suite.selection_result.project
    contents = {}
    for file, file_edits in edits_by_file.items():
        new_text = _apply_text_edits(project.read_bytes(file).decode(), file_edits)
        contents[file] = new_text.encode(errors="replace")
    return contents


def _list_target_files(variants: CaseVariants) -> list[str]:
    files: list[str] = []
    for target in variants.case.targets:
        if target.path == variants.target_path:
            files.extend(list_instruction_files(target))
    for excerpt in get_target_excerpts(variants.case, variants.target_path):
        files.append(excerpt.file)
    return files


def _list_eval_files(variants: CaseVariants) -> list[str]:
    """Return the candidate files of a case: the standard files of a case directory, and the file of each check."""
    case = variants.case
    directory_files = [join_path(case.origin.file, filename) for filename in (*PROMPT_FILENAMES, *CHECK_FILENAMES)]
    check_files = [check.origin.file for check in case.checks]
    return directory_files + check_files


def _find_leaked_case_id(old_text: str, new_text: str, suite: SuiteSnapshot) -> str | None:
    """Return the id of the first case whose prompt is quoted in `new_text` but not in `old_text`.

    Trigger cases are exempt, because a description may adopt a user's phrasing. Such a case is then excluded from the
    verdict.
    """
    prompts = {case.id: case.prompt for case in suite.iter_cases() if not case.trigger}
    for case_id, phrases in find_distinctive_phrases(prompts).items():
        if is_newly_quoted(phrases, [new_text], [old_text]):
            return case_id
    return None


def _can_parse(file: str, text: str) -> bool:
    """Return whether `text` is valid in the syntax that the extension of `file` implies."""
    try:
        if file.endswith(".json"):
            strict_json.parse_strict_json(text)
        elif file.endswith((".yaml", ".yml")):
            parse_yaml(text, file)
        else:
            read_front_matter(text, file)
    except ValueError, InputError:
        return False
    return True


def _find_edit_span(text: str, edit: ProposedEdit) -> tuple[int, int]:
    """Return the start and end offsets of `edit.current_text` in `text`, with any line endings."""
    escaped_lines = map(re.escape, edit.current_text.split("\n"))
    match = re.search(r"(?:\r\n?|\n)".join(escaped_lines), text)
    if match is None:
        raise InvalidEditError(f"{edit.file} does not contain the text that the plan quotes")
    return match.span()
