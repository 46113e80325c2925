"""The reader of `tests.yaml`, which contains keyword probes."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, NonEmptyText
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.message_scope import MessageScope
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common import specs
from skill_evals.formats.common.case_setup import apply_case_setup
from skill_evals.formats.common.checks import create_rubric_check
from skill_evals.formats.common.keys import (
    HEADER_KEYS,
    PROBABLE_CHECK_KEY_PATTERN,
    RECOGNIZED_ENTRY_KEYS,
    ROUTING_KEYS,
    consume_entry_keys,
    consume_header_keys,
    get_header,
    get_key_aliases,
    read_unknown_key_checks,
)
from skill_evals.formats.common.leftovers import LeftoverTracker
from skill_evals.formats.common.suite_file import SuiteFile, read_declared_target
from skill_evals.formats.evals_json.checks import read_declared_checks
from skill_evals.formats.evals_json.reader import deduplicate_check_names, read_expected_checks, read_header_checks
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.project.files import PROBE_FILENAMES, SKILL_FILENAME, Project
from skill_evals.text.formatting import find_closest_match
from skill_evals.text.paths import get_parent_path, join_path

_VERBATIM_LIST_KEYS = frozenset({"required", "any_of", "forbidden", "keywords", "tags"})
_SCORING_KEYS = ("keywords", "required", "any_of", "forbidden", "judge_criteria", "match")
_HEADER_KEYS = HEADER_KEYS | {"tests"}

_MatchMode = Annotated[Literal["substring", "word"], Meta(description="word matches whole words only.")]
_BooleanFlag = bool | Literal["true", "false", "yes", "Yes", "YES", "no", "No", "NO"] | None


class KeywordsSpec(specs.StrictSpec, frozen=True, kw_only=True):
    """All of `required` must be in the reply, one of `any_of`, and none of `forbidden`"""

    required: specs.NonEmptyStrings | None = None
    any_of: specs.NonEmptyStrings | None = None
    forbidden: specs.NonEmptyStrings | None = None
    match: _MatchMode | None = None
    scope: MessageScope | None = None


class ScoringSpec(specs.StrictSpec, frozen=True, kw_only=True):
    """How a probe is graded"""

    mode: Literal["keywords", "judge", "both"] | None = None
    keywords: KeywordsSpec | specs.NonEmptyStrings | None = None
    forbidden: Annotated[specs.NonEmptyStrings, Meta(description="Counts like keywords.forbidden.")] | None = None
    match: _MatchMode | None = None
    scope: MessageScope | None = None
    judge_criteria: str | None = None


class ProbeSpec(Struct, frozen=True):
    """One question"""

    id: NonEmptyText
    prompt: NonEmptyText
    description: str | None = None
    category: str | None = None
    severity: str | None = None
    scoring: ScoringSpec = ScoringSpec()
    expect_refusal: _BooleanFlag = None
    manual_review: _BooleanFlag = None
    expected_behavior: str | None = None
    tags: specs.TagList | None = None


class ProbesFileSpec(Struct, frozen=True):
    """tests.yaml: keyword probes"""

    tests: list[Any] | None
    skill: Annotated[str, Meta(description='The skill under test, or "repository" for the rules.')] | None = None


_UNSUPPORTED_ENTRY_KEYS = ROUTING_KEYS | get_key_aliases("summary", "expected script")
"""The keys of an `evals.json` entry that a probe does not apply, and leaves to a reviewer."""
_VALID_ENTRY_KEYS = RECOGNIZED_ENTRY_KEYS.union(ProbeSpec.__struct_fields__) - _UNSUPPORTED_ENTRY_KEYS


def open_document(project: Project, path: str, *, is_explicit: bool) -> Document | None:
    """Return the document at `path` if it contains probes, and otherwise None.

    Raise InputError if the file is invalid, and its name and location or its content identify it as a probe file.
    """
    is_certain = project.get_basename(path) in PROBE_FILENAMES and (is_explicit or _is_in_probe_location(project, path))
    try:
        document = Document(project, path, infer_types=True, verbatim_list_keys=_VERBATIM_LIST_KEYS)
    except InputError as error:
        if is_certain or is_explicit:
            raise
        if error.problem.rule == "syntax" and re.search(r"\n\s+scoring:", project.read_text(path)):
            raise
        return None
    header = get_header(document)
    if _has_scored_probe(header.get("tests")):
        return document
    if not is_certain:
        return None
    if "tests" not in header:
        fix = "List the probes under the key tests"
        raise document.create_error("schema", (), "contains no cases in a known format", fix)
    return document


def load_cases(context: LoadContext, document: Document) -> Iterator[Case]:
    """Yield a case for each probe in `document`. Raise InputError if its top level is invalid."""
    file_spec = document.convert_value(document.data, (), ProbesFileSpec)
    suite_file = SuiteFile(context, document, read_declared_target(document))
    for index, entry in enumerate(file_spec.tests or ()):
        declared_id = entry.get("id") if isinstance(entry, dict) else None
        name = str(declared_id or index + 1)
        populate_case = partial(_populate_case, suite_file, file_spec.skill, entry)
        yield suite_file.create_case(name, "probe", ("tests", index), populate_case)


def _is_in_probe_location(project: Project, path: str) -> bool:
    directory = get_parent_path(path)
    return project.exists(join_path(directory, SKILL_FILENAME)) or project.get_basename(directory) == ".claude"


def _has_scored_probe(entries: Any) -> bool:
    if not isinstance(entries, list):
        return False
    return any(isinstance(entry, dict) and "prompt" in entry and "scoring" in entry for entry in entries)


def _populate_case(suite_file: SuiteFile, declared_skill: str | None, entry: Any, case: Case) -> Case:
    document = suite_file.document
    key_path = case.origin.key_path
    probe = document.convert_value(entry, key_path, ProbeSpec)
    _reject_misplaced_scoring_keys(document, key_path, entry)
    tracker = LeftoverTracker()
    consume_header_keys(tracker, document, _HEADER_KEYS)
    consume_entry_keys(tracker, document, key_path, entry, _VALID_ENTRY_KEYS)
    case = apply_case_setup(suite_file, entry, tracker.attach_unapplied_settings(case))
    expects_refusal = _is_true(probe.expect_refusal)
    refusal_note = "A refusal is expected. " if expects_refusal else ""
    guidance = (refusal_note + (probe.expected_behavior or "")).strip()
    entry_without_guidance = {key: value for key, value in entry.items() if key != "expected_behavior"}
    checks = (
        *_iter_scoring_checks(document, (*key_path, "scoring"), probe.scoring),
        *_iter_manual_review_checks(document, key_path, probe, guidance),
        *case.checks,
        *read_declared_checks(document, key_path, entry_without_guidance),
        *read_expected_checks(document, key_path, entry),
        *read_header_checks(document, _HEADER_KEYS),
        *read_unknown_key_checks(document, key_path, entry, _VALID_ENTRY_KEYS, PROBABLE_CHECK_KEY_PATTERN),
    )
    targets = case.targets or (suite_file.required_target,)
    target_name = targets[0].name if targets[0].kind == "skill" else "repository"
    return replace(
        case,
        checks=deduplicate_check_names(checks),
        targets=targets,
        title=probe.description or "",
        guidance=guidance,
        expects_refusal=expects_refusal,
        tags=probe.tags or (),
        skill=declared_skill or target_name,
        category=probe.category or "",
        severity=probe.severity or "",
    )


def _reject_misplaced_scoring_keys(document: Document, key_path: KeyPath, entry: dict[str, Any]) -> None:
    for key in entry:
        if key not in _VALID_ENTRY_KEYS and find_closest_match(key.lower(), _SCORING_KEYS, cutoff=0.85):
            fix = "Indent it under scoring"
            raise document.create_error("misplaced", (*key_path, key), "would check nothing here", fix)


def _iter_scoring_checks(document: Document, key_path: KeyPath, scoring: ScoringSpec) -> Iterator[Check]:
    keywords = scoring.keywords
    if not isinstance(keywords, KeywordsSpec):
        keywords = KeywordsSpec(any_of=keywords)
    if scoring.forbidden:
        message = "forbidden is directly under scoring: it is applied, but other runners ignore it"
        document.report_problem("misplaced", (*key_path, "forbidden"), message, "Indent it under keywords")
    check = KeywordCheck(
        name="keywords",
        origin=document.get_origin(*key_path, "keywords"),
        required=keywords.required or (),
        any_of=keywords.any_of or (),
        forbidden=(keywords.forbidden or ()) + (scoring.forbidden or ()),
        uses_word_boundaries=(keywords.match or scoring.match) == "word",
        scope=keywords.scope or scoring.scope or UNSET,
    )
    if check.required or check.any_of or check.forbidden:
        yield check
    criteria = (scoring.judge_criteria or "").strip()
    if criteria and scoring.mode != "keywords":
        yield create_rubric_check("judge_criteria", document.get_origin(*key_path, "judge_criteria"), criteria)
    elif scoring.mode == "judge":
        raise document.create_error("schema", (*key_path, "mode"), "judge needs judge_criteria")
    elif scoring.mode == "both":
        message = "mode both has no judge_criteria, so only the keywords are checked"
        document.report_problem("schema", (*key_path, "mode"), message, "Add judge_criteria, or use mode keywords")


def _iter_manual_review_checks(
    document: Document, key_path: KeyPath, probe: ProbeSpec, guidance: str
) -> Iterator[Check]:
    if _is_true(probe.manual_review):
        expected_behavior = guidance or probe.description or "It answers the prompt correctly."
        origin = document.get_origin(*key_path, "manual_review")
        yield create_rubric_check("manual_review", origin, f"The reply is as expected: {expected_behavior}")


def _is_true(flag: bool | str | None) -> bool:
    return str(flag).lower() in ("true", "yes")
