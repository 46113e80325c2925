"""Rules for checks that constrain the answer less than their author intended."""

import json
import re
from collections.abc import Iterator

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, Predicate
from skill_evals.checks.fields import DEFAULT_PROSE_FIELDS, FieldCheck
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.checks.predicates.tools import BudgetCheck
from skill_evals.checks.predicates.values import AbsentCheck, MaxLengthCheck, RubricCheck, StatePredicate
from skill_evals.lint.context import LintContext
from skill_evals.lint.expectations import ExpectedLeaf, iter_case_leaves, iter_check_leaves, iter_suite_leaves
from skill_evals.lint.rules.actions import is_action_focused_case
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.model.serialization import compute_digest
from skill_evals.text.formatting import find_closest_match, format_count, format_key_path, format_value
from skill_evals.text.paths import join_path

_VAGUE_TERM = "(?:good|correct|right|helpful|useful|appropriate|accurate|reasonable|fine|ok|okay|high[ -]quality|well)"
_VAGUE_RUBRIC = re.compile(
    r"(?:(?:the |it )?(?:response|reply|answer|output|result)? ?(?:is|should be|must be|looks|works) )?"
    rf"{_VAGUE_TERM}(?:(?:,|,? and) {_VAGUE_TERM})*\.?",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"(?:TODO|TBD|FIXME)(?:: .{0,80})?|\{\{ ?\w+ ?\}\}")


def has_only_negative_checks(case: Case) -> bool:
    """Return whether `case` tests only the reply, and all of its checks forbid or limit something."""
    return bool(case.checks) and not is_action_focused_case(case) and all(map(_is_negative_check, case.checks))


def find_cases_with_only_negative_checks(context: LintContext) -> Iterator[Problem]:
    """Report the cases that require nothing of the reply."""
    for case in filter(has_only_negative_checks, context.valid_cases):
        message = "every check is negative, so an evasive answer passes"
        yield context.create_warning(
            "only-negative", case, message, "Add a check for content that the answer must have"
        )


def find_vague_rubrics(context: LintContext) -> Iterator[Problem]:
    """Report the rubrics that consist only of generic terms such as "good"."""
    for case, check in context.iter_case_checks():
        if isinstance(check, RubricCheck) and _VAGUE_RUBRIC.fullmatch(check.rubric.strip()):
            message = f"the rubric {format_value(check.rubric)} gives the judge no criterion"
            fix = "Describe what a correct answer contains"
            yield context.create_warning("vague-rubric", check.origin, message, fix, case)


def find_unfilled_placeholders(context: LintContext) -> Iterator[Problem]:
    """Report the prompts, rubrics and expected values that are a placeholder such as `TODO`."""
    for case in context.valid_cases:
        prompt = case.prompt.strip()
        if _PLACEHOLDER.fullmatch(prompt):
            message = f"the prompt is the placeholder {format_value(prompt)}"
            yield context.create_warning("placeholder", case, message, "Write the prompt")

        for check in case.checks:
            if isinstance(check, RubricCheck) and _PLACEHOLDER.fullmatch(check.rubric.strip()):
                message = f"the rubric is the placeholder {format_value(check.rubric.strip())}"
                fix = "Describe what a correct answer contains"
                yield context.create_warning("placeholder", check.origin, message, fix, case)

        for leaf in iter_case_leaves(case):
            is_placeholder = isinstance(leaf.value, str) and _PLACEHOLDER.fullmatch(leaf.value)
            if is_placeholder and not context.get_instructions(case).contains_phrase(leaf.value):
                message = f"{format_key_path(leaf.key_path)} expects the placeholder {format_value(leaf.value)}"
                yield context.create_warning("placeholder", leaf.origin, message, "Write the expected value", case)


def find_suites_with_identical_answers(context: LintContext) -> Iterator[Problem]:
    """Report the suites in which one constant reply passes every case."""
    for cases in context.complete_suites.values():
        first_case, *other_cases = cases
        first_digests = _compute_answer_digests(first_case)
        if not first_digests or not other_cases:
            continue
        if all(_compute_answer_digests(case) == first_digests for case in other_cases):
            message = f"all {format_count(len(cases), 'case')} expect the same answer, so a constant reply passes"
            fix = "Add a case that expects a different answer"
            yield context.create_warning("same-answer", first_case, message, fix)


def find_unused_predicates(context: LintContext) -> Iterator[Problem]:
    """Report the predicates in a suite's assertions.json that none of its cases uses."""
    for suite_path, cases in context.complete_suites.items():
        assertions_path = join_path(suite_path, "assertions.json")
        if not context.project.exists(assertions_path):
            continue
        used_names = {"$schema"}
        for case in cases:
            used_names.update(check.name for check in case.checks)
        for name in context.get_document(assertions_path).data:
            if name not in used_names:
                origin = SourceOrigin(assertions_path, (name,))
                fix = f"Add {format_value(name)}: true to an expected.json, or remove the predicate"
                yield context.create_warning("unused-predicate", origin, f"no case uses {name}", fix)


def find_misspelled_field_rules(context: LintContext) -> Iterator[Problem]:
    """Report the names in `prose_fields` or `unordered_fields` that are a near match for an expected key."""
    for cases in context.complete_suites.values():
        expected_keys: set[str] = set()
        first_case_by_name: dict[str, Case] = {}
        for case, leaf in iter_suite_leaves(cases):
            expected_keys.update(leaf.answer_keys)
            for name in (leaf.check.prose_fields - DEFAULT_PROSE_FIELDS) | leaf.check.unordered_fields:
                first_case_by_name.setdefault(name, case)

        unlisted_keys = expected_keys - first_case_by_name.keys()
        for name in sorted(first_case_by_name.keys() - expected_keys):
            case = first_case_by_name[name]
            closest_match = find_closest_match(name, unlisted_keys, cutoff=0.85)
            if closest_match and "." not in name and not context.get_instructions(case).contains_word(name):
                message = f"prose_fields or unordered_fields lists {format_value(name)}, which no case expects"
                fix = f"Did you mean {format_value(closest_match)}?"
                yield context.create_warning("unknown-key", case, message, fix)


def find_always_passing_choices(context: LintContext) -> Iterator[Problem]:
    """Report the keys with fixed choices for which a wrong choice does not fail."""
    for case, leaf in iter_suite_leaves(context.valid_cases):
        if leaf.is_prose and _is_declared_choice(context, case, leaf):
            message = f"{'.'.join(leaf.answer_keys)} is compared as prose, so a wrong choice does not fail"
            fix = 'Expect {"$any_of": [...]} with only the correct value, or remove the key from prose_fields'
            yield context.create_warning("spoiled-value", leaf.origin, message, fix, case)
        elif leaf.is_matcher and _allows_every_choice(context, case, leaf):
            message = f"$any_of allows every choice for {format_key_path(leaf.key_path)}"
            yield context.create_warning("matches-anything", leaf.origin, message, "List only the correct values", case)


def _is_negative_check(check: Check) -> bool:
    match check:
        case KeywordCheck():
            return not (check.required or check.any_of)
        case AbsentCheck() | MaxLengthCheck() | BudgetCheck():
            return not check.negate
        case RubricCheck() | StatePredicate():  # These require a definite answer even if they are negated.
            return False
    return isinstance(check, Predicate) and check.negate


def _compute_answer_digests(case: Case) -> set[str]:
    """Return the digests of the checks that determine the answer of `case`, excluding checks on prose alone.

    The result is empty if the verdict depends on more than the reply: on actions, or on a reviewer who sees the prompt.
    """
    if case.trigger or is_action_focused_case(case):
        return set()
    if any(check.get_requirements().needs_reviewer for check in case.checks):
        return set()
    digests = set()
    for check in case.checks:
        if not _is_prose_only(check):
            digests.add(compute_digest(replace(check, origin=SourceOrigin(""))))
    return digests


def _is_prose_only(check: Check) -> bool:
    return isinstance(check, FieldCheck) and all(leaf.is_prose for leaf in iter_check_leaves(check))


def _is_declared_choice(context: LintContext, case: Case, leaf: ExpectedLeaf) -> bool:
    """Return whether `leaf` expects an identifier from the output spec, or one of the choices for its key."""
    if not isinstance(leaf.value, str):
        return False
    if leaf.value.isidentifier() and any(leaf.value in output_spec for output_spec in case.framing):
        return True
    return leaf.value in context.get_instructions(case).get_choices(leaf.answer_keys[-1])


def _allows_every_choice(context: LintContext, case: Case, leaf: ExpectedLeaf) -> bool:
    """Return whether the `$any_of` of `leaf` includes all choices for its key, or both booleans if it has none."""
    allowed_texts = set()
    for value in leaf.value.get("$any_of", ()):
        allowed_texts.add(value if isinstance(value, str) else json.dumps(value))
    choices = context.get_instructions(case).get_choices(leaf.answer_keys[-1])
    return allowed_texts.issuperset(choices or ("true", "false"))
