"""Rules for the files of a suite: load errors, duplicate ids, misplaced files and template slots."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.keywords import KeywordCheck
from skill_evals.formats.filenames import PROMPT_TEMPLATE_FILENAME
from skill_evals.lint.context import LintContext
from skill_evals.model.diagnostics import Problem
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, join_path

# Doubled braces are an escape, so they count as a slot only if they are alone on a line or enclose a supported name.
# `/items/{id}` and `${x}` are not slots.
_TEMPLATE_SLOT = re.compile(
    r"^\s*\{\{ ?\w+ ?\}\}\s*$|\{\{(?:report|corpus|roster)\}\}|(?<![\w/${`])\{(?P<name>[A-Za-z_]\w+)\}(?![}/])"
)
_SUPPORTED_SLOT_NAMES = ("report", "corpus", "roster")
_SUITE_FILENAMES = frozenset(
    {"assertions.json", "output-schema.json", "grading-schema.json", "step-config.json", "output-spec.md"}
)


def find_load_errors(context: LintContext) -> Iterator[Problem]:
    """Report the problems that were recorded while the cases were loaded."""
    for case in context.all_cases:
        if case.fault:
            yield replace(case.fault, case_id=case.id)
    yield from context.project.load_problems


def find_duplicate_probe_ids(context: LintContext) -> Iterator[Problem]:
    """Report the probe ids that occur in more than one suite.

    A probe id should be unique in the repository. Other cases are exempt, because each file numbers them from 1.
    """
    probe_suites = {case.suite for case, check in context.iter_case_checks() if isinstance(check, KeywordCheck)}
    first_case_by_name: dict[str, Case] = {}
    for case in context.valid_cases:
        if case.suite not in probe_suites:
            continue
        first_case = first_case_by_name.setdefault(case.name, case)
        if first_case.suite != case.suite:
            message = f"the id {format_value(case.name)} is also used in {first_case.suite}"
            fix = "Rename one of them, so that --probe selects a single case"
            yield context.create_warning("repeated-id", case, message, fix)


def find_misplaced_suite_files(context: LintContext) -> Iterator[Problem]:
    """Report the suite files in the parent of a suite directory, because a suite inherits no files."""
    for suite_directory in sorted(context.suite_directories - {""}):
        parent_directory = get_parent_path(suite_directory)
        if parent_directory in context.suite_directories or not context.is_path_selected(parent_directory):
            continue
        parent_filenames = context.project.list_directory(parent_directory).files
        suite_filenames = context.project.list_directory(suite_directory).files
        for filename in sorted((parent_filenames - suite_filenames) & _SUITE_FILENAMES):
            path = join_path(parent_directory, filename)
            fix = "Move it to the directory that contains the case directories"
            yield Problem("misplaced", path, 1, "no case below reads this file", fix, "warning")


def find_unfilled_template_slots(context: LintContext) -> Iterator[Problem]:
    """Report the prompt templates that omit `{report}` or have a slot without a value."""
    for suite_path, cases in context.cases_by_suite.items():
        template_path = join_path(suite_path, PROMPT_TEMPLATE_FILENAME)
        if not context.project.exists(template_path):
            continue
        directories = [suite_path, *(case.origin.file for case in cases)]
        has_corpus = any(context.project.exists(join_path(directory, "corpus.json")) for directory in directories)
        yield from _lint_template(template_path, context.targets.read_text(template_path), has_corpus)


def _lint_template(path: str, template: str, has_corpus: bool) -> Iterator[Problem]:
    if "{report}" not in template:
        message = "the template has no {report} slot, so the text of each case is not sent"
        yield Problem("unfilled-slot", path, 1, message, "Add {report}")
    for line_number, line in enumerate(template.split("\n"), 1):
        for slot in _TEMPLATE_SLOT.finditer(line):
            message = f"the slot {slot[0].strip()} is never filled"
            if slot["name"] not in _SUPPORTED_SLOT_NAMES:
                fix = "Remove it, or use a supported slot: {report}, {corpus} or {roster}"
                yield Problem("unfilled-slot", path, line_number, message, fix)
            elif slot["name"] == "corpus" and not has_corpus:
                yield Problem("unfilled-slot", path, line_number, message, "Add corpus.json")
