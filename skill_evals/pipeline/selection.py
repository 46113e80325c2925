"""Selection of the cases of a run, from paths, filters, `--changed-since` and `--shard`."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from skill_evals.case import Case
from skill_evals.errors import InputError, UsageError
from skill_evals.formats.loader import attach_full_skills, list_not_loaded_warnings, load_project_cases
from skill_evals.formats.protected_paths import create_target_loader
from skill_evals.model.targets import Target
from skill_evals.pipeline.settings import Selection
from skill_evals.project.files import Project, open_project
from skill_evals.project.git import open_project_at_ref
from skill_evals.store.store import RunStore
from skill_evals.text.formatting import format_count, format_list, normalize_unicode

_FILENAMES_BY_FIELD = frozendict(
    skill="step-config.json",
    tags="case-meta.json",
    category="case-meta.json",
    severity="case-meta.json",
)
"""The file that sets each filterable field of a case in the directory format."""


class SelectionResult(Struct, frozen=True):
    """The cases that `paths` and `selection` select, and the intermediate steps."""

    project: Project
    paths: Sequence[str]
    selection: Selection
    target: Target | None
    discovered_cases: list[Case]
    """All cases under `paths`."""
    unsharded_cases: list[Case]
    """The discovered cases that pass the filters."""
    cases: list[Case]
    """The unsharded cases that belong to `shard`."""
    shard: tuple[int, int] | None
    """The shard's number, from 1, and the number of shards."""
    notices: Sequence[str] = ()
    """Messages for the user about this selection."""


def select_cases(
    paths: Sequence[str],
    selection: Selection,
    *,
    allow_empty: bool = False,
    load_full_skills: bool = False,
    project: Project | None = None,
) -> SelectionResult:
    """Load the cases under `paths` and apply `selection`. `load_full_skills` is needed for `--deliver install`.

    The files are read from `project`, by default the one that contains `paths`.
    Raise UsageError if an option is invalid, or if the filters match no case and `allow_empty` is false.
    `--changed-since` and `--shard` may always leave no case.
    """
    shard = _parse_shard(selection.shard) if selection.shard else None
    project = project or open_project(paths, selection.root)
    project_paths = [project.to_relative_path(path) for path in paths]
    target = None
    try:
        if selection.target:
            target = create_target_loader(project).load_explicit_target(selection.target)
        discovered_cases = _load_cases(project, project_paths, target, load_full_skills)
    except InputError as error:
        raise UsageError(str(error)) from None

    cases = _apply_filters(discovered_cases, selection)
    if not cases and not allow_empty:
        raise UsageError(_explain_empty_selection(project, discovered_cases, paths, selection))
    notices: list[str] = []
    if selection.changed_since:
        load_old_cases = partial(_load_old_cases, paths=project_paths, target=target, load_full_skills=load_full_skills)
        cases, notices = _select_changed_cases(
            selection.changed_since, project, discovered_cases, cases, load_old_cases
        )
    return SelectionResult(
        project=project,
        paths=paths,
        selection=selection,
        target=target,
        discovered_cases=discovered_cases,
        unsharded_cases=cases,
        cases=_select_shard(cases, shard),
        shard=shard,
        notices=notices,
    )


def get_case_signature(case: Case) -> object:
    """Return a value that changes when `case` sends or checks something different, but not when its lines move."""
    excerpt_texts = [excerpt.text for excerpt in case.excerpts]
    targets = [(target.name, target.text, target.references, target.linked_files) for target in case.targets]
    distractors = [(distractor.name, distractor.description) for distractor in case.distractors]
    run_options = (case.repeat, case.timeout, bool(case.skip), bool(case.xfail))
    return case.task_digest, case.checks_digest, excerpt_texts, targets, distractors, run_options


def _load_cases(project: Project, paths: Iterable[str], target: Target | None, load_full_skills: bool) -> list[Case]:
    cases = load_project_cases(project, paths, target)
    if load_full_skills:
        return attach_full_skills(project, cases)
    return cases


def _parse_shard(text: str) -> tuple[int, int]:
    """Parse `text`, the value of `--shard`, into the shard's number and the number of shards."""
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if match:
        shard_number = int(match[1])
        shard_count = int(match[2])
        if 1 <= shard_number <= shard_count:
            return shard_number, shard_count
    raise UsageError(f"--shard {text}: expected I/N, with I from 1 to N")


def _select_shard(cases: list[Case], shard: tuple[int, int] | None) -> list[Case]:
    """Return the `cases` of `shard`. Assignment is round-robin by sorted id, so slow suites are spread evenly."""
    if shard is None:
        return cases
    shard_number, shard_count = shard
    sorted_ids = sorted(case.id for case in cases)
    shard_ids = set(sorted_ids[shard_number - 1 :: shard_count])
    return [case for case in cases if case.id in shard_ids]


def _apply_filters(cases: list[Case], selection: Selection) -> list[Case]:
    """Return the `cases` that pass the filters of `selection`, apart from `--changed-since` and `--shard`.

    A case whose load error may have left the filtered field empty is retained, so that the error is reported.
    """
    for field_name in ("skill", "category", "severity"):
        requested_values = _parse_filter_values(getattr(selection, field_name))
        if requested_values:
            cases = [case for case in cases if _matches_field(case, field_name, requested_values)]
    required_tags = _parse_filter_values(selection.tag)
    if required_tags:
        cases = [case for case in cases if _matches_tags(case, required_tags)]
    excluded_tags = _parse_filter_values(selection.exclude_tag)
    if excluded_tags:
        cases = [case for case in cases if excluded_tags.isdisjoint(_get_normalized_tags(case))]
    if selection.triggers_only:
        cases = [case for case in cases if _is_possible_trigger_case(case)]
    if selection.k:
        cases = _filter_by_name(cases, set(map(_normalize_text, selection.k)))
    if selection.last_failed:
        failed_ids = RunStore().find_last_failed_case_ids([case.id for case in cases])
        cases = [case for case in cases if case.id in failed_ids]
    return cases


def _normalize_text(text: str) -> str:
    return normalize_unicode(text).casefold()


def _parse_filter_values(option_values: Iterable[str]) -> set[str]:
    """Return the normalized elements of `option_values`, each of which is a comma-separated list."""
    values = set()
    for option_value in option_values:
        for value in option_value.split(","):
            values.add(_normalize_text(value.strip()))
    return values


def _get_normalized_tags(case: Case) -> set[str]:
    return set(map(_normalize_text, case.tags))


def _matches_field(case: Case, field_name: str, requested_values: set[str]) -> bool:
    value = getattr(case, field_name)
    if _normalize_text(value) in requested_values:
        return True
    return not value and _is_field_unreadable(case, field_name)


def _matches_tags(case: Case, required_tags: set[str]) -> bool:
    if required_tags <= _get_normalized_tags(case):
        return True
    return not case.tags and _is_field_unreadable(case, "tags")


def _is_possible_trigger_case(case: Case) -> bool:
    if case.trigger:
        return True
    return not case.checks and _is_field_unreadable(case, "trigger")


def _is_field_unreadable(case: Case, field_name: str) -> bool:
    """Return whether `case` has a load error in a file that could set its field `field_name`."""
    if case.fault is None:
        return False
    is_defined_in_suite_file = case.origin.file == case.suite
    error_filename = case.fault.file.rpartition("/")[2]
    return is_defined_in_suite_file or error_filename == _FILENAMES_BY_FIELD.get(field_name)


def _filter_by_name(cases: list[Case], search_terms: set[str]) -> list[Case]:
    """Return the `cases` that match any of `search_terms`, the normalized values of `-k`.

    A term that equals a name or an id matches only that, so `-k 1` does not also select 10 and 11. Any other term
    is a substring of an id or a title. Raise UsageError if one of several terms matches no case.
    """
    names_of_cases = [{_normalize_text(case.name), _normalize_text(case.id)} for case in cases]
    substrings = search_terms.difference(*names_of_cases)
    if len(search_terms) > 1:
        for substring in sorted(substrings):
            if not any(_contains_substring(case, substring) for case in cases):
                raise UsageError(f"-k {substring} matches no case")
    matching_cases = []
    for case, names in zip(cases, names_of_cases, strict=True):
        is_exact_match = not names.isdisjoint(search_terms)
        if is_exact_match or any(_contains_substring(case, substring) for substring in substrings):
            matching_cases.append(case)
    return matching_cases


def _contains_substring(case: Case, substring: str) -> bool:
    """Return whether the normalized id or title of `case` contains `substring`."""
    return substring in _normalize_text(f"{case.id}\n{case.title}")


def _explain_empty_selection(
    project: Project, discovered_cases: list[Case], paths: Sequence[str], selection: Selection
) -> str:
    if not discovered_cases:
        location = "the current directory" if list(paths) == ["."] else format_list(paths)
        warnings = map(str, list_not_loaded_warnings(project))
        return "\n".join([f"no cases found in {location}", *warnings, "Create a suite with `skill-eval init SKILL`"])
    message = f"none of the {format_count(len(discovered_cases), 'case')} found is selected"
    for case in discovered_cases:
        is_unreadable_suite = case.fault and case.id == case.suite
        if is_unreadable_suite:
            return f"{message}, and {case.fault}"
    if selection.last_failed:
        return f"{message}: none failed when it last ran"
    return f"{message}. `skill-eval list` shows their ids and tags"


def _select_changed_cases(
    ref: str,
    project: Project,
    discovered_cases: list[Case],
    filtered_cases: list[Case],
    load_old_cases: Callable[[Project], list[Case]],
) -> tuple[list[Case], list[str]]:
    """Return the `filtered_cases` that have a load error or differ from the git `ref`, and notices for the user.

    `load_old_cases` loads the same paths as `discovered_cases` came from, in the project as it was at `ref`.
    """
    with open_project_at_ref(project, ref) as old_project:
        old_cases_by_id = {case.id: case for case in load_old_cases(old_project)}
        untested_files = _find_untested_files(project, old_project, discovered_cases, old_cases_by_id.values())
    changed_cases = [case for case in filtered_cases if _has_changed(case, old_cases_by_id.get(case.id))]
    notices = [
        f"{file} has changed since {ref}, but only in sections that no case here sends." for file in untested_files
    ]
    if not changed_cases:
        notices.append(f"No case has changed since {ref}, so there is nothing to run.")
    return changed_cases, notices


def _load_old_cases(
    old_project: Project, paths: list[str], target: Target | None, load_full_skills: bool
) -> list[Case]:
    """Load the cases under those `paths` that exist in `old_project`, with its version of `target`."""
    if target and old_project.contains_path(target.path):
        try:
            target = create_target_loader(old_project).load_target(target.path)
        except InputError:
            target = None
    existing_paths = filter(old_project.exists, paths)
    return _load_cases(old_project, existing_paths, target, load_full_skills)


def _has_changed(case: Case, old_case: Case | None) -> bool:
    if case.fault or old_case is None:
        return True
    return get_case_signature(case) != get_case_signature(old_case)


def _find_untested_files(
    project: Project, old_project: Project, cases: Sequence[Case], old_cases: Iterable[Case]
) -> list[str]:
    """Return the sorted instruction files that changed since `old_project` only in sections that no case sends."""
    excerpts = _collect_excerpts(cases)
    changed_excerpts = excerpts - _collect_excerpts(old_cases)
    tested_files = {file for file, _ in changed_excerpts}
    for case in cases:
        for target in case.targets:
            tested_files.add(target.file)

    excerpt_files = {file for file, _ in excerpts}
    untested_files = []
    for file in sorted(excerpt_files - tested_files):
        with suppress(InputError):
            if old_project.read_text(file) != project.read_text(file):
                untested_files.append(file)
    return untested_files


def _collect_excerpts(cases: Iterable[Case]) -> set[tuple[str, str]]:
    """Return the file and the text of each instruction excerpt that `cases` send."""
    excerpts = set()
    for case in cases:
        for excerpt in case.excerpts:
            excerpts.add((excerpt.file, excerpt.text))
    return excerpts
