"""Rules for expectations that conflict, within one case or between cases that send the same input."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, Predicate
from skill_evals.checks.commands.matcher import is_implied_by
from skill_evals.checks.comparison import get_scalar_comparison_key
from skill_evals.checks.keywords import KeywordCheck, find_keyword
from skill_evals.checks.predicates.base import ValuePredicate
from skill_evals.checks.predicates.commands import CommandRanCheck
from skill_evals.checks.predicates.files import FileExistsCheck, FilesChangedCheck
from skill_evals.checks.predicates.text import ContainsAllCheck, ContainsAnyCheck, ContainsCheck, SubstringPredicate
from skill_evals.checks.predicates.values import AbsentCheck, EmptyCheck, MaxLengthCheck, NonEmptyCheck
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.lint.context import LintContext, compute_initial_files, grade_synthetic_reply
from skill_evals.lint.expectations import ExpectedLeaf, iter_case_leaves
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.model.input_files import compute_files_digest
from skill_evals.model.results import Status
from skill_evals.text import globs
from skill_evals.text.formatting import format_key_path, format_value, normalize_unicode


class _TextConflict(Struct, frozen=True):
    """A required text that contains a forbidden text."""

    origin: SourceOrigin
    required_text: str
    forbidden_text: str


class _CaseConstraint(Struct, frozen=True):
    """One expectation of a case. Two constraints conflict if `subject` is equal and `expected` is not."""

    subject: Hashable
    expected: Hashable
    label: str
    origin: SourceOrigin


def find_mutually_exclusive_checks(context: LintContext) -> Iterator[Problem]:
    """Report the checks that forbid a command, a file or a value that another check of the case requires."""
    for case, restriction in context.iter_case_checks():
        if not isinstance(restriction, CommandRanCheck | FilesChangedCheck | AbsentCheck | EmptyCheck):
            continue
        for requirement in case.checks:
            if _are_mutually_exclusive(restriction, requirement, case):
                message = f"{restriction.name} forbids what {requirement.name} requires, so no agent can pass"
                fix = "Change one of them, or restrict a check to one turn with `turn`"
                yield context.create_error("contradiction", restriction.origin, message, fix, case)


def find_unsatisfiable_length_limits(context: LintContext) -> Iterator[Problem]:
    """Report the limits on the length of the reply that are too low for the expected values."""
    for case, check in context.iter_case_checks():
        if not isinstance(check, MaxLengthCheck) or check.negate or check.field_path or check.file or check.turn:
            continue
        if check.max < _compute_min_answer_length(case):
            message = f"{check.name} allows {check.max} characters, fewer than the expected values require"
            fix = "Increase max, which counts characters"
            yield context.create_error("contradiction", check.origin, message, fix, case)


def find_forbidden_text_in_required_text(context: LintContext) -> Iterator[Problem]:
    """Report the forbidden keywords and substrings that occur in a required one."""
    for case in context.valid_cases:
        for conflict in (*_iter_keyword_conflicts(case), *_iter_substring_conflicts(case)):
            forbidden_text = format_value(conflict.forbidden_text)
            required_text = format_value(conflict.required_text)
            message = f"the required {required_text} contains the forbidden {forbidden_text}, so no reply can pass"
            fix = "Make the forbidden text more specific"
            yield context.create_error("contradiction", conflict.origin, message, fix, case)


def find_forbidden_keywords_in_prompt(context: LintContext) -> Iterator[Problem]:
    """Report the forbidden keywords that occur in the prompt of their case."""
    for case, check in context.iter_case_checks():
        if not isinstance(check, KeywordCheck):
            continue
        for keyword in check.forbidden:
            if find_keyword(keyword, case.prompt, check.uses_word_boundaries):
                message = f"the forbidden {format_value(keyword)} is in the prompt, so a correct answer may repeat it"
                fix = "Forbid keywords that occur only in a wrong answer, or use a judge"
                yield context.create_warning("forbidden-in-prompt", check.origin, message, fix, case)


def find_failing_expected_answers(context: LintContext) -> Iterator[Problem]:
    """Report the expected values and `$like` references that fail another check on the same field."""
    for case in context.valid_cases:
        predicates = [check for check in case.checks if isinstance(check, ValuePredicate) and not check.file]
        for leaf in iter_case_leaves(case):
            value = leaf.value.get("$like") if leaf.is_matcher else leaf.value
            # An expected object is not the complete value, because an answer may add keys to it.
            if value is None or isinstance(value, dict):
                continue
            for check in _iter_checks_on_leaf(leaf, predicates):
                if grade_synthetic_reply(case, json.dumps({"value": value}), check) is Status.FAIL:
                    yield _create_failing_answer_problem(context, case, leaf, check)


def find_opposite_checks(context: LintContext) -> Iterator[Problem]:
    """Report the checks that are the exact negation of another check of the same case."""
    for case in context.valid_cases:
        first_by_subject: dict[Hashable, _CaseConstraint] = {}
        for constraint in _iter_predicate_constraints(case):
            first_constraint = first_by_subject.setdefault(constraint.subject, constraint)
            if first_constraint.expected != constraint.expected:
                message = f"{constraint.label} is the negation of {first_constraint.label}, so no reply can pass"
                yield context.create_error("contradiction", constraint.origin, message, "Remove one of them", case)


def find_duplicate_prompts(context: LintContext) -> Iterator[Problem]:
    """Report the cases that send the same input as another case and have conflicting or identical checks."""
    cases_by_input = defaultdict(list)
    for case in context.valid_cases:
        if not case.skip:
            cases_by_input[_build_input_key(case)].append(case)
    for cases in cases_by_input.values():
        if len(cases) > 1:
            yield from _find_conflicting_cases(context, cases)
            yield from _find_identical_cases(context, cases)


def _are_mutually_exclusive(restriction: Check, requirement: Check, case: Case) -> bool:
    match restriction, requirement:
        case CommandRanCheck(), CommandRanCheck(negate=False):
            return _is_required_command_forbidden(restriction, requirement)
        case FilesChangedCheck(negate=False, turn=None), FileExistsCheck(negate=False, turn=None):
            return _is_file_creation_forbidden(restriction, globs.normalize_workspace_path(requirement.path), case)
        case AbsentCheck(negate=False) | EmptyCheck(negate=False), SubstringPredicate() | NonEmptyCheck():
            return _requires_content(requirement) and _get_subject(restriction) == _get_subject(requirement)
    return False


def _is_required_command_forbidden(restriction: CommandRanCheck, requirement: CommandRanCheck) -> bool:
    if not _is_prohibition(restriction) or not requirement.min_count:
        return False
    has_conditions = restriction.pattern or restriction.in_order or isinstance(restriction.succeeded, bool)
    if has_conditions or restriction.turn not in (None, requirement.turn):
        return False
    # `find_opposite_checks` reports an exact negation.
    if restriction.spec == requirement.spec | {"negate": True}:
        return False
    (forbidden_run,) = restriction.expected_steps
    return any(is_implied_by(forbidden_run, run) for run in requirement.expected_steps)


def _is_prohibition(check: CommandRanCheck) -> bool:
    """Return whether `check` allows no run of its command at all."""
    if check.negate:
        return check.min is None and check.max is None
    return check.max == 0


def _is_file_creation_forbidden(restriction: FilesChangedCheck, path: str, case: Case) -> bool:
    # Changes in hidden directories and caches are not counted, and a name without an extension may be a directory.
    is_tracked_file = not globs.is_glob(path) and "." in path and not path.startswith((".", "node_modules", "__"))
    if restriction.only is None or not is_tracked_file:
        return False
    if case.scenario.setup or path in compute_initial_files(case):
        return False
    allowed_globs = (*restriction.only, *(restriction.includes or ()))
    return not any(globs.matches_glob(globs.normalize_workspace_path(glob), path) for glob in allowed_globs)


def _requires_content(check: ValuePredicate) -> bool:
    return check.get_requirements().requires_content or (isinstance(check, NonEmptyCheck) and not check.negate)


def _get_subject(check: ValuePredicate) -> Hashable:
    """Return a key that is equal for checks that read the same value as `check`."""
    return check.field_path, check.file, check.turn


def _compute_min_answer_length(case: Case) -> int:
    """Return the number of characters that the literal expected values of `case` occupy in JSON."""
    length = 0
    for leaf in iter_case_leaves(case):
        if leaf.is_literal and not leaf.check.is_claim:
            length += len(json.dumps(leaf.value, ensure_ascii=False))
    return length


def _iter_keyword_conflicts(case: Case) -> Iterator[_TextConflict]:
    for check in case.checks:
        if not isinstance(check, KeywordCheck):
            continue
        yield from _list_keyword_conflicts(check, check.required)
        # `any_of` is unsatisfiable only if every alternative conflicts.
        any_of_conflicts = _list_keyword_conflicts(check, check.any_of)
        if any_of_conflicts and len(any_of_conflicts) == len(check.any_of):
            yield any_of_conflicts[0]


def _list_keyword_conflicts(check: KeywordCheck, keywords: tuple[str, ...]) -> list[_TextConflict]:
    """Return one conflict for each of `keywords` that contains a keyword that `check` forbids."""
    conflicts = []
    for keyword in keywords:
        for forbidden_keyword in check.forbidden:
            if find_keyword(forbidden_keyword, keyword, check.uses_word_boundaries):
                conflicts.append(_TextConflict(check.origin, keyword, forbidden_keyword))
                break
    return conflicts


def _iter_substring_conflicts(case: Case) -> Iterator[_TextConflict]:
    restrictions = []
    required_texts_by_subject: dict[Hashable, list[str]] = defaultdict(list)
    for check in case.checks:
        if not isinstance(check, SubstringPredicate):
            continue
        # The exact type is compared, because the subclasses have different semantics.
        if check.negate and type(check) in (ContainsCheck, ContainsAnyCheck):
            restrictions.append(check)
        elif not check.negate and type(check) in (ContainsCheck, ContainsAllCheck):
            required_texts_by_subject[_get_subject(check)].extend(check.search_phrases)

    for restriction in restrictions:
        for forbidden_text in restriction.search_phrases:
            for required_text in required_texts_by_subject[_get_subject(restriction)]:
                if forbidden_text in required_text:
                    yield _TextConflict(restriction.origin, required_text, forbidden_text)


def _iter_checks_on_leaf(leaf: ExpectedLeaf, predicates: list[ValuePredicate]) -> Iterator[Check]:
    """Yield the `predicates` that read the field of `leaf`, and its matcher, all changed to read the key `value`."""
    for predicate in predicates:
        if predicate.field_path == format_key_path(leaf.key_path) and not predicate.turn:
            yield replace(predicate, field="value")
    if leaf.is_matcher:
        yield replace(leaf.check, name="value", expected=leaf.value)


def _create_failing_answer_problem(context: LintContext, case: Case, leaf: ExpectedLeaf, check: Check) -> Problem:
    field_label = format_key_path(leaf.key_path)
    check_label = check.name if isinstance(check, Predicate) else "its own matcher"
    fix = "Change one of them"
    if leaf.is_literal:
        message = f"the expected value of {field_label} fails {check_label}, so no reply can pass"
        return context.create_error("contradiction", leaf.origin, message, fix, case)
    message = f"the reference text of {field_label} fails {check_label}"
    return context.create_warning("contradiction", leaf.origin, message, fix, case)


def _build_input_key(case: Case) -> Hashable:
    """Return a key that is equal for cases that give the agent the same input as `case`."""
    prompt = " ".join(normalize_unicode(case.prompt).split())
    excerpt_texts = tuple(excerpt.text for excerpt in case.excerpts)
    target_paths = tuple(target.path for target in (*case.targets, *case.distractors))
    instructions = (case.framing, excerpt_texts, target_paths)
    return prompt, instructions, compute_files_digest(case.files), repr(case.scenario), case.trigger is None


def _find_conflicting_cases(context: LintContext, cases: list[Case]) -> Iterator[Problem]:
    """Report each of `cases`, which have the same input, that conflicts with a preceding one."""
    first_by_subject: dict[Hashable, tuple[Case, _CaseConstraint]] = {}
    for case in cases:
        for constraint in _iter_case_constraints(case):
            first_case, first_constraint = first_by_subject.setdefault(constraint.subject, (case, constraint))
            if first_case is not case and first_constraint.expected != constraint.expected:
                message = f"{first_case.name} has the same prompt but a different expectation for {constraint.label}"
                yield context.create_error("opposite-answers", case, message, "Change one prompt or one expectation")
                break


def _find_identical_cases(context: LintContext, cases: list[Case]) -> Iterator[Problem]:
    """Report each of `cases`, which have the same input, that has the checks of a preceding one in its suite."""
    first_by_checks: dict[tuple[str, str], Case] = {}
    for case in cases:
        first_case = first_by_checks.setdefault((context.get_suite_path(case), case.checks_digest), case)
        if first_case is not case and case.checks:
            message = f"{first_case.name} has the same prompt and the same checks"
            fix = "Remove one of them. Use --repeat to run a case several times"
            yield context.create_warning("repeated-case", case, message, fix)


def _iter_case_constraints(case: Case) -> Iterator[_CaseConstraint]:
    yield from _iter_value_constraints(case)
    yield from _iter_predicate_constraints(case)
    yield from _iter_keyword_constraints(case)


def _iter_value_constraints(case: Case) -> Iterator[_CaseConstraint]:
    for leaf in iter_case_leaves(case):
        # A list may be unordered, so an index does not identify a subject.
        is_in_list = leaf.answer_keys != leaf.key_path
        if leaf.is_literal and not is_in_list and not isinstance(leaf.value, list | dict):
            expected = get_scalar_comparison_key(leaf.value)
            yield _CaseConstraint(leaf.key_path, expected, format_key_path(leaf.key_path), leaf.origin)


def _iter_predicate_constraints(case: Case) -> Iterator[_CaseConstraint]:
    for check in case.checks:
        if isinstance(check, Predicate):
            positive_spec = replace(check, negate=False, description="").spec
            yield _CaseConstraint(repr(positive_spec), check.negate, check.name, check.origin)
        elif isinstance(check, TriggerCheck):
            yield _CaseConstraint((TriggerCheck, check.skill), check.should_trigger, "the trigger", check.origin)


def _iter_keyword_constraints(case: Case) -> Iterator[_CaseConstraint]:
    for check in case.checks:
        if not isinstance(check, KeywordCheck):
            continue
        for keyword in (*check.required, *check.forbidden):
            subject = (KeywordCheck, keyword.casefold())
            is_required = keyword in check.required
            yield _CaseConstraint(subject, is_required, format_value(keyword), check.origin)
