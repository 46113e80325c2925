"""The rule `never-matches`: commands, tool names, filters and paths that cannot match anything.

A check with such an operand always passes if it is negated, and never passes otherwise.
"""

import re
from collections.abc import Iterator
from typing import get_args

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.commands.matcher import ExpectedCommand
from skill_evals.checks.predicates.base import ValuePredicate
from skill_evals.checks.predicates.commands import CommandRanCheck
from skill_evals.checks.predicates.files import FileExistsCheck, FilesChangedCheck
from skill_evals.checks.predicates.tools import ToolCalledCheck
from skill_evals.lint.context import LintContext, collect_fake_tools, compute_initial_files
from skill_evals.lint.rules.actions import SHELL_BUILTINS
from skill_evals.model.diagnostics import Problem
from skill_evals.model.evidence import ToolKind, get_tool_kind
from skill_evals.text import globs
from skill_evals.text.field_paths import split_dotted_path
from skill_evals.text.formatting import find_closest_match, format_value
lazy from skill_evals.text.jmespath_query import UNQUOTED_LITERALS, iter_key_comparisons

_WILDCARD_ARGUMENT = re.compile(r"\*|.*\w\.[*+][\w-].*|[\w-]+(?:\|[\w-]+)+")
_REGEX_SYNTAX_IN_PATH = re.compile(r"^\^|\w\$$|\.[*+]\\\.|\(\w+(?:\|\w+)+\)")
_PERMISSION_RULE = re.compile(r"(\w+)\(.*\)")
_FILENAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,4}\b")
_DIGIT = re.compile(r"\d")
_COMMON_TOOL_NAMES = (*get_args(ToolKind), "Bash", "Edit", "Glob", "Grep", "WebFetch", "WebSearch")
_TYPO_SIMILARITY_CUTOFF = 0.85

type _MessageAndFix = tuple[str, str]


def find_never_matching_checks(context: LintContext) -> Iterator[Problem]:
    """Report the checks that have an operand which cannot match anything."""
    for case, check in context.iter_case_checks():
        for message, fix in _lint_operands(context, case, check):
            yield context.create_warning("never-matches", check.origin, message, fix, case)


def _lint_operands(context: LintContext, case: Case, check: Check) -> Iterator[_MessageAndFix]:
    if isinstance(check, CommandRanCheck):
        for expected_run in check.expected_steps:
            yield from _lint_command(expected_run)
    elif isinstance(check, ToolCalledCheck):
        for expected_call in check.expected_steps:
            yield from _lint_tool_name(case, expected_call.name)
    elif isinstance(check, ValuePredicate) and check.field_path and not split_dotted_path(check.field_path):
        yield from _lint_field_expression(context, case, check.field_path)
    for path in _get_path_operands(check):
        yield from _lint_path(context, case, path)


def _lint_command(run: ExpectedCommand) -> Iterator[_MessageAndFix]:
    if run.program in SHELL_BUILTINS:
        yield f"{run.program} is a shell builtin, so its runs are not recorded", "Use tool_called with a pattern"
    if run.pattern and re.match(rf"(?:\^|\\b)?{re.escape(run.program)}(?: |\\s)", run.pattern):
        message = f"/{run.pattern}/ starts with the program name"
        yield message, "Remove the program name: only the arguments are searched"
    for argument in run.arguments:
        if _WILDCARD_ARGUMENT.fullmatch(argument):
            yield f"the argument {format_value(argument)} is matched literally", "Remove it, or move it to pattern"
            break


def _lint_tool_name(case: Case, name: str) -> Iterator[_MessageAndFix]:
    if permission_rule := _PERMISSION_RULE.fullmatch(name):
        message = f"{format_value(name)} is a permission rule, not a tool name"
        yield message, f"Set name to {permission_rule[1]}, and move the rest to pattern"
        return
    if get_tool_kind(name) != "other":
        return
    if any(fake_name.endswith(f"/{name}") for fake_name in collect_fake_tools(case)):
        return
    for common_name in _COMMON_TOOL_NAMES:
        if _is_misspelled_name(name.lower(), common_name.lower()):
            yield f"no known agent has a tool named {format_value(name)}", f"Did you mean {format_value(common_name)}?"
            return


def _is_misspelled_name(name: str, valid_name: str) -> bool:
    """Return whether `name` is `valid_name` with transposed letters, or with a letter missing or added."""
    if name == valid_name:
        return False
    if sorted(name) == sorted(valid_name):
        return True
    return find_closest_match(name, [valid_name], _TYPO_SIMILARITY_CUTOFF) is not None


def _lint_field_expression(context: LintContext, case: Case, expression: str) -> Iterator[_MessageAndFix]:
    """Yield a message for each unquoted literal in `expression`, which JMESPath parses as a key."""
    for key, identifier in iter_key_comparisons(expression):
        if identifier in UNQUOTED_LITERALS:
            fix = f"Write `{identifier}`, in backticks"
        elif identifier in context.get_instructions(case).get_choices(key):
            fix = f"Write '{identifier}', in single quotes"
        else:
            continue
        yield f"in {format_value(expression)}, {identifier} is parsed as a key, not as a value", fix


def _get_path_operands(check: Check) -> tuple[str, ...]:
    match check:
        case FileExistsCheck():
            return (check.path,)
        case FilesChangedCheck():
            return (*(check.only or ()), *(check.includes or ()))
        case ValuePredicate(file=str(path)):
            return (path,)
    return ()


def _lint_path(context: LintContext, case: Case, path: str) -> Iterator[_MessageAndFix]:
    if _REGEX_SYNTAX_IN_PATH.search(path):
        yield f"{format_value(path)} looks like a regular expression, but is parsed as a glob", "Use *, ** and {a,b}"
        return
    path = globs.normalize_workspace_path(path)
    if globs.is_glob(path) or case.scenario.setup:
        return
    basename = path.rpartition("/")[2]
    if context.get_instructions(case).contains_name(basename):
        return
    closest_match = _find_intended_path(case, path)
    if closest_match:
        message = f"{format_value(path)} is not an input file, and the prompt never mentions it"
        yield message, f"Did you mean {format_value(closest_match)}?"


def _find_intended_path(case: Case, path: str) -> str | None:
    """Return the path in the workspace or the prompt of `case` that `path` misspells, if any."""
    known_paths = {*compute_initial_files(case), *_FILENAME.findall(case.prompt)}
    if path in known_paths:
        return None
    # Different digits indicate another file of a series, such as `part2.md` after `part1.md`, and not a typo.
    digits = _DIGIT.findall(path)
    candidates = []
    for known_path in known_paths:
        if abs(len(known_path) - len(path)) <= 1 and _DIGIT.findall(known_path) == digits:
            candidates.append(known_path)
    return find_closest_match(path, candidates, _TYPO_SIMILARITY_CUTOFF)
