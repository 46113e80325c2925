"""Reading of the scenario keys, which can occur in `scenario.yaml`, in `cases.yaml` and in an eval file.

A scenario is a case's git repository, setup commands, environment, fakes (programs, MCP servers, hosts) and user turns.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from msgspec import UNSET

from skill_evals.formats.common.specs import (
    CommandRuleSpec,
    CommitSpec,
    GitSpec,
    RuleSpec,
    ScenarioSpec,
    ToolRuleSpec,
    ToolSpec,
)
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import EMPTY_SCENARIO, FakeCommandRule, FakeTool, FakeToolRule, Scenario, ScenarioCommit
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.project.input_files import to_safe_workspace_path
from skill_evals.text.formatting import format_value
lazy from skill_evals.formats.common.checks import validate_user_schema
lazy from skill_evals.formats.common.fake_hosts import read_fake_hosts
lazy from skill_evals.project.yaml_parser import coerce_scalars_to_json
lazy from skill_evals.text.patterns import compile_pattern

_VARIABLE_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PROGRAM_NAME_PATTERN = re.compile(r"\w[\w.+-]*")
_MCP_NAME_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")

DeclaredValues = dict[str, Any]
"""The validated values that one mapping in a file declares, by key. A key that is not declared is absent."""


def read_scenario_file(project: Project, file: str) -> DeclaredValues:
    """Return the values that the `scenario.yaml` at `file` declares. An empty file declares none."""
    document = Document(project, file, infer_types=True)
    data = {} if document.data is None else document.data
    spec = document.convert_value(data, (), ScenarioSpec)
    return read_scenario_values(document, (), spec)


def read_scenario_values(document: Document, key_path: KeyPath, spec: ScenarioSpec) -> DeclaredValues:
    """Return the values that `spec` declares at `key_path`. Raise InputError if one is invalid."""
    values: DeclaredValues = {}
    if spec.git is not UNSET:
        values["git"] = _read_git(document, (*key_path, "git"), spec.git)
    if spec.setup is not UNSET:
        values["setup"] = _read_setup_commands(document, (*key_path, "setup"), spec.setup)
    if spec.env is not UNSET:
        values["env"] = _read_environment(document, (*key_path, "env"), spec.env)
    if spec.commands is not UNSET:
        values["commands"] = _read_fake_programs(document, (*key_path, "commands"), spec.commands)
    if spec.mcp is not UNSET:
        values["mcp"] = _read_fake_servers(document, (*key_path, "mcp"), spec.mcp)
    if spec.http is not UNSET:
        values["http"] = read_fake_hosts(document, (*key_path, "http"), spec.http)
        for host, rule_specs in spec.http.items():
            _validate_match_patterns(document, (*key_path, "http", host), rule_specs)
    if spec.trace is not UNSET:
        values["trace"] = spec.trace
    if spec.turns is not UNSET:
        values["turns"] = _read_turns(document, (*key_path, "turns"), spec.turns)
    return values


def merge_declared_values(defaults: DeclaredValues, overrides: DeclaredValues) -> DeclaredValues:
    """Return `defaults` updated with `overrides`. Mappings are merged one level deep."""
    merged_values = defaults | overrides
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged_values[key] = defaults[key] | value
    return merged_values


def build_scenario(values: DeclaredValues) -> Scenario:
    """Return the scenario that `values` declare. Keys that are not scenario keys are ignored."""
    fields = {key: values[key] for key in Scenario.__struct_fields__ if key in values}
    if not fields:
        return EMPTY_SCENARIO
    if fields.get("git") is not None:
        fields["git"] = fields["git"].get("commits", ())
    return Scenario(**fields)


def validate_workspace_file_path(document: Document, key_path: KeyPath, path: str) -> str:
    """Return `path` normalized. Raise InputError unless it is the path of a file inside the workspace."""
    normalized_path = to_safe_workspace_path(path)
    if normalized_path is None:
        raise document.create_error("outside-root", key_path, f"{format_value(path)} leads outside the workspace")
    if normalized_path == "." or path.endswith("/"):
        raise document.create_error("schema", key_path, f"{format_value(path)} is not the path of a file")
    return normalized_path


def _read_git(document: Document, key_path: KeyPath, spec: bool | GitSpec) -> DeclaredValues | None:
    """Return the repository options that `spec` declares, or None for no repository."""
    if isinstance(spec, bool):
        return {"commits": ()} if spec else None
    if spec.commits is UNSET:
        return {}
    commits = []
    for index, commit_spec in enumerate(spec.commits):
        commits.append(_read_commit(document, (*key_path, "commits", index), commit_spec))
    return {"commits": tuple(commits)}


def _read_commit(document: Document, key_path: KeyPath, spec: CommitSpec) -> ScenarioCommit:
    files = {}
    for declared_path, text in spec.files.items():
        file_key_path = (*key_path, "files", declared_path)
        path = validate_workspace_file_path(document, file_key_path, declared_path)
        if ".git" in path.lower().split("/"):
            raise document.create_error("schema", file_key_path, "git cannot commit a path that contains .git")
        files[path] = text
    return ScenarioCommit(spec.message, files)


def _read_setup_commands(document: Document, key_path: KeyPath, commands: str | tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(commands, str):
        commands = (commands,)
    _reject_nul_characters(document, key_path, commands)
    return commands


def _read_environment(document: Document, key_path: KeyPath, variables: dict[str, str]) -> dict[str, str]:
    _validate_names(document, key_path, variables, _VARIABLE_NAME_PATTERN, "environment variable")
    _reject_nul_characters(document, key_path, variables.values())
    return variables


def _read_fake_programs(
    document: Document, key_path: KeyPath, programs: dict[str, tuple[CommandRuleSpec, ...]]
) -> dict[str, tuple[FakeCommandRule, ...]]:
    _validate_names(document, key_path, programs, _PROGRAM_NAME_PATTERN, "program")
    rules_by_program = {}
    for program, rule_specs in programs.items():
        _validate_match_patterns(document, (*key_path, program), rule_specs)
        rules = []
        for index, rule_spec in enumerate(rule_specs):
            rules.append(_read_command_rule(document, (*key_path, program, index), rule_spec))
        rules_by_program[program] = tuple(rules)
    return rules_by_program


def _read_command_rule(document: Document, key_path: KeyPath, spec: CommandRuleSpec) -> FakeCommandRule:
    for key, value in (("stdout", spec.stdout), ("stderr", spec.stderr), ("exit", spec.exit)):
        if spec.passthrough and value:
            message = f'"passthrough" and "{key}" are mutually exclusive'
            raise document.create_error("schema", (*key_path, key), message, "Remove one")
    return FakeCommandRule(
        match=spec.match,
        stdout=spec.stdout,
        stderr=spec.stderr,
        exit=spec.exit,
        times=spec.times,
        passthrough=spec.passthrough or UNSET,
        if_state=spec.if_state,
        set_state=spec.set_state,
    )


def _read_fake_servers(
    document: Document, key_path: KeyPath, servers: dict[str, dict[str, ToolSpec]]
) -> dict[str, dict[str, FakeTool]]:
    _validate_names(document, key_path, servers, _MCP_NAME_PATTERN, "MCP server")
    for server, tool_specs in servers.items():
        _validate_names(document, (*key_path, server), tool_specs, _MCP_NAME_PATTERN, "MCP tool")
    tools_by_server = {}
    for server, tool_specs in servers.items():
        tools = {}
        for name, tool_spec in tool_specs.items():
            tools[name] = _read_fake_tool(document, (*key_path, server, name), tool_spec)
        tools_by_server[server] = tools
    return tools_by_server


def _read_fake_tool(document: Document, key_path: KeyPath, spec: ToolSpec) -> FakeTool:
    input_schema = coerce_scalars_to_json(spec.input_schema)
    if input_schema:
        validate_user_schema(document, (*key_path, "input_schema"), input_schema)
    _validate_match_patterns(document, (*key_path, "replies"), spec.replies)
    rules = []
    for index, rule_spec in enumerate(spec.replies):
        rules.append(_read_tool_rule(document, (*key_path, "replies", index), rule_spec))
    return FakeTool(spec.description, input_schema, tuple(rules))


def _read_tool_rule(document: Document, key_path: KeyPath, spec: ToolRuleSpec) -> FakeToolRule:
    if spec.error and spec.result:
        raise document.create_error("schema", key_path, '"result" and "error" are mutually exclusive', "Remove one")
    if isinstance(spec.result, str):
        result_text = spec.result
    else:
        result_text = json.dumps(coerce_scalars_to_json(spec.result), ensure_ascii=False)
    return FakeToolRule(
        spec.match, result_text, spec.error, spec.times, if_state=spec.if_state, set_state=spec.set_state
    )


def _read_turns(document: Document, key_path: KeyPath, messages: tuple[str, ...]) -> tuple[str, ...]:
    for index, message in enumerate(messages):
        if not message.strip():
            raise document.create_error("schema", (*key_path, index), "must not be empty")
    return messages


def _validate_names(
    document: Document, key_path: KeyPath, names: Iterable[str], pattern: re.Pattern[str], noun: str
) -> None:
    """Raise InputError if one of `names` does not match `pattern`. `noun` is the kind of thing that they name."""
    for name in names:
        if not pattern.fullmatch(name):
            message = f"{format_value(name)} is not a valid {noun} name"
            raise document.create_error("schema", (*key_path, name), message, f"It must match {pattern.pattern}")


def _validate_match_patterns(document: Document, key_path: KeyPath, rules: tuple[RuleSpec, ...]) -> None:
    for index, rule in enumerate(rules):
        try:
            compile_pattern(rule.match, "")
        except ValueError as error:
            raise document.create_error("bad-pattern", (*key_path, index, "match"), f"bad pattern: {error}") from None


def _reject_nul_characters(document: Document, key_path: KeyPath, texts: Iterable[str]) -> None:
    if any("\0" in text for text in texts):
        raise document.create_error("schema", key_path, "contains a NUL character, which cannot be passed to a process")
