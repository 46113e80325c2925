"""The catalog of lint rules, and the function that runs them on a selection of cases."""

from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.errors import UsageError
from skill_evals.lint.context import LintContext, is_draft_case
from skill_evals.lint.expectations import is_judge_dependent
from skill_evals.lint.rules import (
    actions,
    choices,
    contradictions,
    coverage,
    leaked_answers,
    never_matching,
    patterns,
    prompt_mismatch,
    schemas,
    skill_files,
    structure,
    trivial_replies,
    weak_checks,
)
from skill_evals.lint.rules.coverage import SectionCoverage
from skill_evals.model.diagnostics import Problem, ProblemLocation
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.text.formatting import format_suggestion

# Every rule that `check` can report, by the id that `--ignore` accepts. The descriptions appear in docs/cli.md.
LINT_RULE_DESCRIPTIONS = frozendict(
    {
        # Invalid files and suites.
        "unreadable": "A file cannot be read, is not UTF-8, or exceeds a limit.",
        "syntax": "A file is not valid JSON or YAML, or has a duplicate key.",
        "schema": "A value has the wrong type, or a required value is missing.",
        "unknown-key": "A key is not defined by the file format.",
        "misplaced": "A key or a file is in a location that skill-eval or the format's own runner does not read.",
        "bad-pattern": "A regular expression or a field expression does not compile.",
        "incomplete-case": "A case directory has no prompt or no checks.",
        "missing-heading": "The skill has no heading that matches `step_heading`.",
        "missing-file": "A case refers to a file that does not exist.",
        "outside-root": "A path or a symbolic link resolves outside the project.",
        "no-target": "An eval file has no skill or rules file to test.",
        "not-loaded": "A file appears to contain cases, but no supported format loads it.",
        "repeated-id": "Two cases have the same id.",
        "unfilled-slot": "A prompt template has a slot that is never filled, or has no `{report}` slot.",
        "skill-spec": "The front matter of a SKILL.md violates the Agent Skills specification.",
        "dead-link": "A skill links to a reference file that does not exist.",
        "placeholder": "A prompt, a rubric or an expected value is still a placeholder such as `TODO`.",
        "unreachable-fake": "A fake is never referenced, has an unreachable rule, or is misspelled in a check.",
        # Cases that cannot pass.
        "unasked-key": "A check requires a key that the prompt never mentions.",
        "undefined-claim": "A `has_*` or `mention_*` key has no predicate and is never requested, so it stays MANUAL.",
        "unoffered-value": "An expected value is outside the choices or the range that the prompt gives for its key.",
        "quoted-value": '`"true"`, `yes` or `"3"` is expected as a string, but the key has another type elsewhere.',
        "exact-text": "A sentence that the agent must compose is compared by exact match.",
        "contradiction": "Two checks of a case are mutually exclusive, or the case's reference text fails one of them.",
        "opposite-answers": "Two cases send the same prompt and expect different answers.",
        "forbidden-in-prompt": "A forbidden keyword occurs in the prompt, so a correct answer may repeat it.",
        "never-triggers": "A skill that sets `disable-model-invocation` has trigger cases.",
        "schema-conflict": "The expected answer violates the case's JSON Schema.",
        "never-matches": "A command, a tool name, a path or a filter is written so that it can never match.",
        "literal-regex": "A regular expression is used where text is matched literally.",
        "pattern-typo": "A pattern has a wrong escape, `/` delimiters, a trailing newline, or an unescaped `$` or `[`.",
        # Cases that cannot fail.
        "idle-passes": "An agent that does nothing passes a case that tests actions, or a check on a file.",
        "unprotected-tests": "A `command` check runs tests, but the case has neither `restore` nor `files_changed`.",
        "leaked-answer": "The prompt, an input file or an example in the skill reveals the expected answer.",
        "schema-typo": "A JSON Schema has a misspelled property or a format with no effect, or accepts any value.",
        "vague-rubric": "A rubric says only that the answer is good, which gives the judge no criterion.",
        "repeated-case": "Two cases have the same prompt and the same checks.",
        "cheat": "A trivial reply passes: `{}`, a refusal, a copy of the prompt, or the answer of another case.",
        "spoiled-value": "A key with fixed choices is compared as prose, so a wrong choice does not fail the case.",
        "only-negative": "Every check of a case is negative, so an evasive answer passes.",
        "matches-anything": "A pattern matches any text, `$any_of` allows every choice, or a command always exits 0.",
        "same-answer": "All cases of a suite expect the same answer.",
        "unused-predicate": "A suite defines a predicate that no case uses.",
        "hidden-keyword": "A keyword also matches inside common words.",
        # Missing coverage.
        "no-checks": "A case has no checks.",
        "no-evals": "A skill has no cases.",
        "one-sided-triggers": "A skill's trigger cases are all positive or all negative.",
    }
)

_RULE_FUNCTIONS = (
    structure.find_load_errors,
    structure.find_duplicate_probe_ids,
    structure.find_misplaced_suite_files,
    structure.find_unfilled_template_slots,
    skill_files.find_skill_file_errors,
    prompt_mismatch.find_unrequested_keys,
    prompt_mismatch.find_misspelled_schema_properties,
    prompt_mismatch.find_exact_match_sentences,
    prompt_mismatch.find_quoted_scalars,
    choices.find_values_outside_choices,
    choices.find_choice_type_mismatches,
    choices.find_out_of_range_numbers,
    contradictions.find_mutually_exclusive_checks,
    contradictions.find_unsatisfiable_length_limits,
    never_matching.find_never_matching_checks,
    contradictions.find_forbidden_text_in_required_text,
    contradictions.find_forbidden_keywords_in_prompt,
    contradictions.find_failing_expected_answers,
    contradictions.find_opposite_checks,
    contradictions.find_duplicate_prompts,
    schemas.find_schema_typos,
    schemas.find_schema_conflicts,
    patterns.find_regexes_in_literal_text,
    patterns.find_unescaped_backslashes,
    patterns.find_trailing_block_newlines,
    patterns.find_pattern_typos,
    patterns.find_always_matching_patterns,
    patterns.find_always_matching_substrings,
    patterns.find_keywords_inside_common_words,
    trivial_replies.find_cases_passed_by_trivial_reply,
    trivial_replies.find_cases_passed_by_sibling_answer,
    weak_checks.find_always_passing_choices,
    leaked_answers.find_leaked_answers,
    actions.find_cases_passed_by_idle_agent,
    actions.find_always_passing_action_checks,
    actions.find_unprotected_tests,
    actions.find_unreachable_fakes,
    actions.find_unknown_fake_tools,
    weak_checks.find_cases_with_only_negative_checks,
    weak_checks.find_vague_rubrics,
    weak_checks.find_unfilled_placeholders,
    weak_checks.find_suites_with_identical_answers,
    weak_checks.find_unused_predicates,
    weak_checks.find_misspelled_field_rules,
    coverage.find_cases_without_checks,
    coverage.find_skills_without_evals,
    coverage.find_one_sided_triggers,
    coverage.find_untriggerable_skills,
)


class LintReport(Struct, frozen=True, kw_only=True):
    """The result of `lint_cases`, which `check --json` prints."""

    problems: list[Problem]
    coverage: list[SectionCoverage]
    case_count: int = msgspec.field(name="cases")
    judge_dependent_case_count: int = msgspec.field(name="cases_needing_a_judge")
    """The number of cases that need a reviewer to pass, unless the agent reproduces the expected text exactly."""
    draft_count: int = msgspec.field(name="drafts")
    check_count: int = msgspec.field(name="checks")
    judge_dependent_check_count: int = msgspec.field(name="checks_needing_a_judge")


def lint_cases(selection_result: SelectionResult, ignored_rules: Collection[str] = ()) -> LintReport:
    """Lint the cases of `selection_result` and their skills, except for `ignored_rules`. No agent or program runs.

    Raise UsageError if `ignored_rules` contains an unknown id, or if there is nothing to lint.
    """
    for rule in ignored_rules:
        if rule not in LINT_RULE_DESCRIPTIONS:
            raise UsageError(f"cannot ignore unknown rule {rule}. {format_suggestion(rule, LINT_RULE_DESCRIPTIONS)}")

    project = selection_result.project
    cases = selection_result.cases
    paths = [project.to_relative_path(path) for path in selection_result.paths]
    context = LintContext(project, paths, cases)
    if not (cases or context.selected_skill_directories or project.load_problems):
        raise UsageError("the selected paths contain no cases and no skills to check")

    problems = []
    for find_problems in _RULE_FUNCTIONS:
        problems += [problem for problem in find_problems(context) if problem.rule not in ignored_rules]

    judge_dependent_case_count = 0
    judge_dependent_check_count = 0
    for case in cases:
        judge_dependent_checks = list(filter(is_judge_dependent, case.checks))
        judge_dependent_check_count += len(judge_dependent_checks)
        if judge_dependent_checks:
            judge_dependent_case_count += 1

    draft_cases = list(filter(is_draft_case, cases))
    return LintReport(
        problems=_merge_problems(problems),
        coverage=coverage.compute_section_coverage(context),
        case_count=len(cases),
        judge_dependent_case_count=judge_dependent_case_count,
        draft_count=len(draft_cases),
        check_count=sum(len(case.checks) for case in cases),
        judge_dependent_check_count=judge_dependent_check_count,
    )


def _merge_problems(problems: Iterable[Problem]) -> list[Problem]:
    """Merge the `problems` that have the same rule, message and fix, and sort the result with errors first.

    The first problem of each group is retained, and the others become its `other_locations`.
    """
    problems_by_cause: dict[tuple[str, str, str], dict[tuple[str, int], Problem]] = {}
    for problem in problems:
        cause = (problem.rule, problem.message, problem.fix)
        problems_by_location = problems_by_cause.setdefault(cause, {})
        problems_by_location.setdefault((problem.file, problem.line), problem)

    merged_problems = []
    for problems_by_location in problems_by_cause.values():
        first_problem, *duplicates = problems_by_location.values()
        locations = tuple(ProblemLocation(problem.file, problem.line, problem.case_id) for problem in duplicates)
        merged_problems.append(replace(first_problem, other_locations=locations))
    return sorted(merged_problems, key=lambda problem: (problem.severity, problem.file, problem.line))
