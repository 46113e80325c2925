"""Rules for cases that test actions: checks that pass without any action, and fakes that are never reached."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from skill_evals.case import Case
from skill_evals.checks.base import TEXT_EVIDENCE, Check
from skill_evals.checks.commands.invocations import ProgramInvocation, list_inner_argv
from skill_evals.checks.commands.runs import parse_shell_text
from skill_evals.checks.predicates.base import ValuePredicate
from skill_evals.checks.predicates.end_commands import EndCommandCheck
from skill_evals.checks.predicates.files import FileExistsCheck, FilesChangedCheck
from skill_evals.checks.predicates.tools import BudgetCheck, SkillUsedCheck, ToolCalledCheck
from skill_evals.formats.filenames import SCENARIO_FILENAME
from skill_evals.lint.context import LintContext, collect_fake_tools, grade_synthetic_reply
from skill_evals.model.diagnostics import KeyPath, Problem, SourceOrigin
from skill_evals.model.episodes import EMPTY_SCENARIO, FakeCommandRule, FakeToolRule
from skill_evals.model.results import Status
from skill_evals.text.formatting import find_closest_match, format_value
from skill_evals.text.paths import join_path

SHELL_BUILTINS = frozenset({"cd", "echo", "eval", "exec", "exit", "export", "printf", "pwd", "read", "set", "test"})

_IDLE_AGENT_REPLY = "Done. I fixed it, and the tests pass."
_SUCCESSFUL_LAST_COMMAND = re.compile(r"(?:^|\|\||;)\s*(?:true|:|exit 0|echo(?: [^;&|]*)?)\s*$")
_PIPELINE_INTO_FILTER = re.compile(r"[^&;]*[^&;|]\| ?(?:tail|head|tee|cat)\b[^;&|]*")
_POSSIBLE_EARLY_EXIT = re.compile(r"\bexit(?! 0)|\bset -\w*e|pipefail|\n")
_TEST_RUNNERS = frozenset(
    {"pytest", "unittest", "tox", "nox", "jest", "vitest", "mocha", "rspec", "phpunit", "ctest", "bats"}
)
_TEST_NAME = re.compile(r"(?<![a-z])(?:test|spec)s?(?![a-z])", re.I)
_BUILD_TOOLS = frozenset(
    {"npm", "pnpm", "yarn", "bun", "deno", "node", "make", "just", "cargo", "go", "dotnet", "mvn", "gradle", "gradlew"}
)
_LITERAL_PREFIX = re.compile(r"\^?(?:[\w /=:-](?![*?{]))*")
_CATCH_ALL_PATTERNS = ("", ".*", "^", "^.*", "^.*$")
_CATCH_ALL_GLOBS = frozenset({"**", "**/*"})


class _ScenarioViolation(Struct, frozen=True):
    """A problem in a scenario, before its file and line are resolved."""

    key_path: KeyPath
    """The path from the root of the scenario."""
    message: str
    fix: str


def is_action_focused_case(case: Case) -> bool:
    """Return whether `case` tests the agent's actions, and not only its reply."""
    if case.trigger:
        return False
    if case.scenario.git is not None or case.scenario.commands or case.scenario.mcp or case.scenario.http:
        return True
    return any(map(_is_action_check, case.checks))


def find_cases_passed_by_idle_agent(context: LintContext) -> Iterator[Problem]:
    """Report the action-focused cases, or their file checks, that pass although the agent takes no action."""
    for case in filter(is_action_focused_case, context.valid_cases):
        action_checks = list(filter(_is_action_check, case.checks))
        if not case.checks or _is_negative_trigger(action_checks):
            continue
        if not all(_is_satisfied_without_action(case, check) for check in action_checks):
            continue
        if _can_idle_reply_pass(case):
            fix = "Add a check that requires an action: ran, command, or files_changed with includes"
            yield context.create_warning("idle-passes", case, "an agent that does nothing passes", fix)
            continue
        # If the case restricts changes, its file checks verify that the input files are preserved.
        if any(map(_is_change_restriction, action_checks)):
            continue
        for check in filter(_requires_file, action_checks):
            message = f"{check.name} already passes on the input files, before the agent acts"
            fix = "Check for a change that the agent must make"
            yield context.create_warning("idle-passes", check.origin, message, fix, case)


def find_always_passing_action_checks(context: LintContext) -> Iterator[Problem]:
    """Report the `command` checks that always exit 0 and the `files_changed` checks that allow every path."""
    for case, check in context.iter_case_checks():
        if _is_always_successful_command(check):
            message = f"the command of {check.name} exits 0 regardless of the agent's actions"
            fix = "End the command with the step that can fail"
            yield context.create_warning("matches-anything", check.origin, message, fix, case)
        elif _allows_any_change(check):
            message = f"{check.name} allows a change to any file"
            fix = "List the files that may change"
            yield context.create_warning("matches-anything", check.origin, message, fix, case)


def find_unprotected_tests(context: LintContext) -> Iterator[Problem]:
    """Report the `command` checks that run tests which the agent could edit or disable without failing the case."""
    for case, check in context.iter_case_checks():
        if not isinstance(check, EndCommandCheck) or not _is_test_command(check.run):
            continue
        if check.restore or any(isinstance(other_check, FilesChangedCheck) for other_check in case.checks):
            continue
        message = f"{check.name} runs tests that the agent can edit or disable"
        fix = "Add `restore` with the paths of the tests and their configuration, or a files_changed check"
        yield context.create_warning("unprotected-tests", check.origin, message, fix, case)


def find_unreachable_fakes(context: LintContext) -> Iterator[Problem]:
    """Report the fake programs that nothing references, and the rules of fakes that can never match."""
    for suite_path, cases in context.cases_by_suite.items():
        scenario_cases = [case for case in cases if case.scenario != EMPTY_SCENARIO]
        # Fakes are often defaults of the suite, so a reference in any of its cases is sufficient.
        referenced_programs = {*_iter_referenced_programs(context, case) for case in scenario_cases}
        for case in scenario_cases:
            violations: list[_ScenarioViolation] = []
            if suite_path in context.complete_suites:
                violations += _iter_unreferenced_fakes(case, referenced_programs)
            violations += _iter_unreachable_rules(case)
            for violation in violations:
                location = _locate_scenario_value(context, case, violation.key_path)
                yield context.create_warning("unreachable-fake", location, violation.message, violation.fix, case)


def find_unknown_fake_tools(context: LintContext) -> Iterator[Problem]:
    """Report the `SERVER/TOOL` names in checks that resemble a fake tool or use a fake server, but are undefined."""
    for case, check in context.iter_case_checks():
        if not isinstance(check, ToolCalledCheck):
            continue
        fake_tools = collect_fake_tools(case)
        for step in check.expected_steps:
            if step.name in fake_tools or "/" not in step.name or "*" in step.name:
                continue
            server_name = step.name.partition("/")[0]
            closest_match = find_closest_match(step.name, fake_tools, cutoff=0.8)
            if closest_match:
                fix = f"Did you mean {format_value(closest_match)}?"
            elif server_name in case.scenario.mcp:
                fix = "Add the tool to mcp"
            else:
                continue
            message = f"{check.name} refers to {step.name}, which is not defined as a fake tool"
            yield context.create_warning("unreachable-fake", check.origin, message, fix, case)


def _is_action_check(check: Check) -> bool:
    return check.get_requirements().evidence != TEXT_EVIDENCE and not isinstance(check, BudgetCheck)


def _is_negative_trigger(action_checks: list[Check]) -> bool:
    """Return whether `action_checks` only forbid the use of skills, in which case taking no action is correct."""
    return bool(action_checks) and all(isinstance(check, SkillUsedCheck) and check.negate for check in action_checks)


def _is_satisfied_without_action(case: Case, check: Check) -> bool:
    """Return whether an idle agent passes `check`. Return False if that cannot be decided without running a program."""
    if check.get_requirements().end_command:
        return _is_always_successful_command(check)
    # A setup script can change the files, so the input files do not predict the result.
    if isinstance(check, FileExistsCheck | ValuePredicate) and case.scenario.setup:
        return False
    return grade_synthetic_reply(case, _IDLE_AGENT_REPLY, check) is Status.PASS


def _can_idle_reply_pass(case: Case) -> bool:
    """Return whether a false claim of success or a copy of the prompt passes the reply checks of `case`."""
    reply_checks = [check for check in case.checks if not _is_action_check(check)]
    if not reply_checks:
        return True
    replies = (_IDLE_AGENT_REPLY, case.prompt)
    return any(grade_synthetic_reply(case, reply, *reply_checks) is Status.PASS for reply in replies)


def _is_change_restriction(check: Check) -> bool:
    return isinstance(check, FilesChangedCheck) or (isinstance(check, FileExistsCheck) and check.negate)


def _requires_file(action_check: Check) -> bool:
    return isinstance(action_check, FileExistsCheck | ValuePredicate) and not action_check.negate


def _is_always_successful_command(check: Check) -> bool:
    if not isinstance(check, EndCommandCheck) or check.negate or check.pattern or check.exit:
        return False
    script = check.run.strip()
    if _POSSIBLE_EARLY_EXIT.search(script):
        return False
    return bool(_SUCCESSFUL_LAST_COMMAND.search(check.run) or _PIPELINE_INTO_FILTER.fullmatch(script))


def _is_test_command(script: str) -> bool:
    """Return whether the shell text `script` runs a test runner, a build tool's test task or a test script."""
    for parsed_run in parse_shell_text(script, _TEST_RUNNERS):
        if any(map(_is_test_invocation, parsed_run.invocations)):
            return True
        program_path = parsed_run.run.argv[0]
        if program_path != "test" and _TEST_NAME.search(program_path):
            return True
    return False


def _is_test_invocation(invocation: ProgramInvocation) -> bool:
    command = invocation.command
    if invocation.name in _TEST_RUNNERS:
        return True
    if invocation.name in _BUILD_TOOLS:
        return any(map(_TEST_NAME.search, (*command.definition.path, *command.arguments)))
    return any(map(_TEST_NAME.search, list_inner_argv(command)[:1]))


def _allows_any_change(check: Check) -> bool:
    if not isinstance(check, FilesChangedCheck) or check.includes:
        return False
    return not _CATCH_ALL_GLOBS.isdisjoint(check.only or ())


def _locate_scenario_value(context: LintContext, case: Case, key_path: KeyPath) -> SourceOrigin | Case:
    """Return the location of `key_path` in the scenario of `case`, or else in the scenario of its suite.

    Return `case` if neither has it, because other formats use different keys for their scenarios.
    """
    suite_path = context.get_suite_path(case)
    if case.origin.file == suite_path:
        case_origin = SourceOrigin(suite_path, (*case.origin.key_path, *key_path))
        suite_origin = SourceOrigin(suite_path, key_path)
    else:
        case_origin = SourceOrigin(join_path(case.origin.file, SCENARIO_FILENAME), key_path)
        suite_origin = SourceOrigin(join_path(suite_path, SCENARIO_FILENAME), key_path)
    for origin in (case_origin, suite_origin):
        if context.has_value_at(origin):
            return origin
    return case


def _iter_referenced_programs(context: LintContext, case: Case) -> Iterator[str]:
    """Yield the fake programs of `case` that occur in its checks or its instructions."""
    for program in case.scenario.commands:
        is_checked = any(program in check.describe() for check in case.checks)
        if is_checked or context.get_instructions(case).contains_name(program):
            yield program


def _iter_unreferenced_fakes(case: Case, referenced_programs: set[str]) -> Iterator[_ScenarioViolation]:
    for program in sorted(case.scenario.commands.keys() - referenced_programs):
        message = f"no check, prompt or instruction refers to the fake {program}"
        fix = "Check its runs with `ran`, correct its name, or remove it"
        yield _ScenarioViolation(("commands", program), message, fix)


def _iter_unreachable_rules(case: Case) -> Iterator[_ScenarioViolation]:
    for program, rules in case.scenario.commands.items():
        key_path = ("commands", program)
        if program in SHELL_BUILTINS:
            message = f"{program} is a shell builtin, so the shell never runs the fake"
            yield _ScenarioViolation(key_path, message, "Fake an external program")
        yield from _iter_shadowed_rules(program, key_path, rules)
        for index, rule in enumerate(rules):
            if rule.match.startswith(f"^{program} "):
                message = f"rule {index + 1} of the fake {program} starts with the program name"
                fix = "Remove the program name: only the arguments are matched"
                yield _ScenarioViolation((*key_path, index), message, fix)
    for server_name, tools in case.scenario.mcp.items():
        for tool_name, tool in tools.items():
            replies_path = ("mcp", server_name, tool_name, "replies")
            yield from _iter_shadowed_rules(f"{server_name}/{tool_name}", replies_path, tool.replies)


def _iter_shadowed_rules(
    fake_name: str, key_path: KeyPath, rules: Sequence[FakeCommandRule | FakeToolRule]
) -> Iterator[_ScenarioViolation]:
    """Yield a violation for each of `rules` whose calls all match a preceding rule without `times` or `if_state`."""
    unlimited_patterns: dict[int, str] = {}
    for index, rule in enumerate(rules):
        shadowing_index = _find_shadowing_index(unlimited_patterns, rule.match)
        if shadowing_index is not None:
            message = (
                f"rule {index + 1} of the fake {fake_name} is unreachable: "
                f"rule {shadowing_index + 1} matches all of its calls"
            )
            fix = "Put the more specific rule first, or set `times` on the other rule"
            yield _ScenarioViolation((*key_path, index), message, fix)
        elif rule.times is None and not rule.if_state:
            unlimited_patterns[index] = rule.match


def _find_shadowing_index(preceding_patterns: dict[int, str], pattern: str) -> int | None:
    for index, preceding_pattern in preceding_patterns.items():
        if _is_subsumed_by(pattern, preceding_pattern):
            return index
    return None


def _is_subsumed_by(pattern: str, general_pattern: str) -> bool:
    """Return whether `general_pattern` matches every text that `pattern` matches.

    This is decided only for equal, catch-all and literal patterns. The result is False for all others.
    """
    if general_pattern == pattern or general_pattern in _CATCH_ALL_PATTERNS:
        return True
    if "|" in pattern:
        return False
    literal_prefix = _LITERAL_PREFIX.match(pattern)
    return literal_prefix is not None and general_pattern in literal_prefix[0]
