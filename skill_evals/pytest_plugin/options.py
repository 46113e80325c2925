"""The plugin's options. A project's files must not name a program or allow one to run.

pytest merges the command line with `addopts` and `@files`, so a value is accepted only if it occurs in the actual
arguments or in `PYTEST_ADDOPTS`.
"""

import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import pytest
from msgspec import Struct

from skill_evals.cli.config import read_config
from skill_evals.pipeline.job import AgentSpecs, parse_agent_options
from skill_evals.pipeline.settings import ALLOW_HOST_VARIABLE, ALLOW_READ_VARIABLE, Settings
from skill_evals.store.store import RunStore

_TRUE_VALUES = ("1", "true", "t", "yes", "y", "on")


class PytestRunOptions(Struct, frozen=True):
    """The agents, the judge, the settings and the store of a pytest session."""

    agents: AgentSpecs | None
    judge: str | None
    settings: Settings
    store: RunStore


def read_pytest_options(config: pytest.Config, environment: Mapping[str, str]) -> PytestRunOptions:
    """Combine the command line in `config`, the variables in `environment` and the config file."""
    arguments = shlex.split(environment.get("PYTEST_ADDOPTS", ""))
    arguments += map(str, config.invocation_params.args)

    def get_option(name: str) -> Any:
        return _get_explicit_option(config, arguments, f"--skill-eval-{name}")

    agent_commands = get_option("cli") or []
    if not agent_commands and environment.get("SKILL_EVAL_CLI"):
        agent_commands = [environment["SKILL_EVAL_CLI"]]
    environment_allows_exec = environment.get("SKILL_EVAL_ALLOW_EXEC", "").strip().lower() in _TRUE_VALUES

    values = {name: value for name, value in read_config(None).items() if name in Settings.__struct_fields__}
    values["allow_exec"] = get_option("allow-exec") or environment_allows_exec
    values["sandbox"] = not get_option("no-sandbox")
    values["pass_env"] = tuple(get_option("pass-env") or ())
    values["allow_read"] = tuple(get_option("allow-read") or environment.get(ALLOW_READ_VARIABLE, "").split())
    values["allow_host"] = tuple(get_option("allow-host") or environment.get(ALLOW_HOST_VARIABLE, "").split())
    values["keep_workspaces"] = get_option("keep-workspaces")
    judge = get_option("grader-cli") or environment.get("SKILL_EVAL_GRADER_CLI") or None
    return PytestRunOptions(
        agents=parse_agent_options(agent_commands),
        judge=judge,
        settings=Settings(**values),
        store=RunStore(environment=environment),
    )


def _get_explicit_option(config: pytest.Config, arguments: list[str], flag: str) -> Any:
    """Return the value of `flag` in `config`. Raise `pytest.UsageError` if it does not come from `arguments`."""
    option_value = config.getoption(flag)
    values = option_value if isinstance(option_value, list) else [option_value]
    for value in values:
        if value and not _has_option(arguments, flag, value):
            raise pytest.UsageError(
                f"skill-eval: {flag} comes from the command line or the environment, not from addopts or another file"
            )
    return option_value


def _has_option(arguments: list[str], flag: str, value: str | bool) -> bool:
    if isinstance(value, bool):
        return flag in arguments
    return f"{flag}={value}" in arguments or (flag, value) in pairwise(arguments)
