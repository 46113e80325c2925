"""Validation of the references to states and fake hosts, once a case is merged with its suite's defaults."""

from collections.abc import Iterator

from msgspec import UNSET

from skill_evals.case import Case
from skill_evals.checks.base import OperandError, Predicate
from skill_evals.errors import InputError
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import FakeCommandRule, FakeHttpRule, FakeToolRule, Scenario
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text.formatting import format_key_path, format_suggestion, format_value
lazy from skill_evals.checks.predicates.http import HttpRequestCheck


def validate_checked_host(predicate: Predicate, scenario: Scenario) -> None:
    """Raise OperandError if `predicate` checks the requests to a host that `scenario` does not fake."""
    if not isinstance(predicate, HttpRequestCheck) or predicate.host_name in scenario.http:
        return
    message = f"{format_value(predicate.host)} is not a fake host of this case, so its requests are not recorded"
    fix = format_suggestion(predicate.host_name, scenario.http) if scenario.http else "Add the host under `http`"
    raise OperandError("schema", ("host",), message, fix)


def validate_states(project: Project, case: Case) -> None:
    """Raise InputError if the `if_state` of a rule of `case` names a state that no rule sets."""
    rules_by_key_path = dict(_iter_rules(case.scenario))
    states = {rule.set_state for rule in rules_by_key_path.values() if rule.set_state is not UNSET}
    for key_path, rule in rules_by_key_path.items():
        if rule.if_state is UNSET or rule.if_state in states:
            continue
        state_key_path = (*key_path, "if_state")
        message = f"{format_key_path(state_key_path)}: no rule sets the state {format_value(rule.if_state)}"
        fix = format_suggestion(rule.if_state, sorted(states)) if states else "Add set_state to another rule"
        raise InputError("schema", case.origin.file, message, fix, _get_line_number(project, case, state_key_path))


def _iter_rules(scenario: Scenario) -> Iterator[tuple[KeyPath, FakeCommandRule | FakeToolRule | FakeHttpRule]]:
    """Yield the key path and the value of each rule of `scenario`."""
    for program, command_rules in scenario.commands.items():
        for index, command_rule in enumerate(command_rules):
            yield ("commands", program, index), command_rule
    for server_name, tools in scenario.mcp.items():
        for tool_name, tool in tools.items():
            for index, tool_rule in enumerate(tool.replies):
                yield ("mcp", server_name, tool_name, "replies", index), tool_rule
    for host, http_rules in scenario.http.items():
        for index, http_rule in enumerate(http_rules):
            yield ("http", host, index), http_rule


def _get_line_number(project: Project, case: Case, key_path: KeyPath) -> int:
    """Return the line of `key_path` in the entry of `case`, or of the entry if it inherits the value."""
    if not case.origin.key_path:  # The case is a directory or a whole file.
        return 1
    return Document(project, case.origin.file).get_line_number((*case.origin.key_path, *key_path))
