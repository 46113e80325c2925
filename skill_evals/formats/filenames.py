"""The file names and name patterns of the built-in formats."""

import re

from skill_evals.project.files import DirectoryListing

PROMPT_FILENAMES = ("prompt.md", "report.md")
CHECK_FILENAMES = ("expected.json", "assertions.json")
SCENARIO_FILENAME = "scenario.yaml"
CALLER_CHECKS_FILENAME = "caller-checks.json"
PROMPT_TEMPLATE_FILENAME = "user-prompt-template.md"

CASE_FILENAMES = frozenset({*PROMPT_FILENAMES, *CHECK_FILENAMES, "case-meta.json"})
SUITE_FILENAMES = frozenset(
    {
        "step-config.json",
        "system-prompt.md",
        "output-spec.md",
        PROMPT_TEMPLATE_FILENAME,
        "grading-schema.json",
        "output-schema.json",
    }
)
CASE_OR_SUITE_FILENAMES = frozenset(
    {
        "assertions.json",
        "corpus.json",
        "reporter-roster.json",
        "trusted-context.md",
        CALLER_CHECKS_FILENAME,
        SCENARIO_FILENAME,
    }
)
RESERVED_FILENAMES = CASE_FILENAMES | SUITE_FILENAMES | CASE_OR_SUITE_FILENAMES
"""The names that have a meaning in a case directory or in its suite directory."""

YAML_SUFFIXES = (".yaml", ".yml")
CASES_FILENAME_PATTERN = re.compile(r"(?:.+\.)?cases\.ya?ml")
EVAL_YAML_FILENAME_PATTERN = re.compile(r"(?:.*[-_.])?(?:evals?|vally|waza)(?:[-_.].*)?\.ya?ml")
TRIGGER_TESTS_FILENAME_PATTERN = re.compile(r"trigger[-_]tests\.ya?ml")
ROUTING_NAME_PATTERN = re.compile("trigger|routing|activation", re.IGNORECASE)
EVAL_NAME_PATTERN = re.compile(f"eval|{ROUTING_NAME_PATTERN.pattern}", re.IGNORECASE)


def is_complete_case_directory(listing: DirectoryListing) -> bool:
    """Return whether `listing` has both a prompt file and a file of checks."""
    return not listing.files.isdisjoint(PROMPT_FILENAMES) and not listing.files.isdisjoint(CHECK_FILENAMES)


EXPECTED_DRAFT_FILENAME = "expected.draft.json"
"""The file that `init --from-run` writes beside an existing expected.json. It is never read."""
