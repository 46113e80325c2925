"""The pytest plugin. Every pytest run loads this module, so it imports the rest only when cases are selected."""

import os
from collections.abc import Iterable
from pathlib import Path

import pytest

lazy from skill_evals.pytest_plugin.items import SkillEvalPlugin

# Read at import time, before a plugin such as pytest-env can set a variable from one of the project's files.
_STARTUP_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name.startswith(("SKILL_EVAL_", "PYTEST_ADDOPTS"))
}


def __dir__() -> list[str]:
    """List only the hooks. pytest reads every listed attribute to find fixtures, which would resolve lazy imports."""
    return ["pytest_addoption", "pytest_configure"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("skill-eval")
    group.addoption("--skill-eval", action="append", metavar="PATH", help="collect the cases below PATH as tests")
    group.addoption(
        "--skill-eval-cli", action="append", metavar="CMD", help="as skill-eval --cli; or set SKILL_EVAL_CLI"
    )
    group.addoption(
        "--skill-eval-grader-cli", metavar="CMD", help="as skill-eval --grader-cli; or set SKILL_EVAL_GRADER_CLI"
    )
    group.addoption(
        "--skill-eval-allow-exec", action="store_true", help="as skill-eval --allow-exec; or SKILL_EVAL_ALLOW_EXEC=1"
    )
    group.addoption("--skill-eval-no-sandbox", action="store_true", help="as skill-eval --no-sandbox")
    group.addoption("--skill-eval-pass-env", action="append", metavar="NAME", help="as skill-eval --pass-env")
    group.addoption("--skill-eval-allow-read", action="append", metavar="PATH", help="as skill-eval --allow-read")
    group.addoption("--skill-eval-allow-host", action="append", metavar="HOST", help="as skill-eval --allow-host")
    group.addoption("--skill-eval-keep-workspaces", metavar="DIR", help="as skill-eval --keep-workspaces")
    parser.addini("skill_eval_paths", "collect the cases below these paths as tests", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    node_ids = [argument for argument in config.args if _is_case_node_id(config, argument)]
    config.args = [argument for argument in config.args if argument not in node_ids]
    paths = config.getoption("skill_eval") or _get_configured_paths(config)
    if paths or node_ids:
        plugin = SkillEvalPlugin(config, list(map(os.fspath, paths)), node_ids, _STARTUP_ENVIRONMENT)
        config.pluginmanager.register(plugin, "skill-eval-items")
    elif config.getoption("skill_eval_cli"):
        raise pytest.UsageError("skill-eval: --skill-eval-cli has no cases to run. Add --skill-eval=PATH")


def _is_case_node_id(config: pytest.Config, argument: str) -> bool:
    """Return whether `argument` is a node id of the form `SUITE::CASE`.

    No other plugin has node ids that start with a directory, but one may collect tests from JSON or YAML files.
    """
    suite, separator, _ = argument.partition("::")
    if not separator:
        return False
    if os.path.isdir(suite):
        return True
    if not suite.endswith((".json", ".yaml", ".yml")):
        return False
    option_paths = config.getoption("skill_eval") or []
    case_paths = [*option_paths, *config.getini("skill_eval_paths")]
    if case_paths:
        return _is_within_any(suite, case_paths)
    return bool(config.getoption("skill_eval_cli") or _STARTUP_ENVIRONMENT.get("SKILL_EVAL_CLI"))


def _get_configured_paths(config: pytest.Config) -> list[Path]:
    """Return `skill_eval_paths`, restricted to the directories on the command line if it names any."""
    paths: list[Path] = config.getini("skill_eval_paths")
    if config.args_source is not config.ArgsSource.ARGS:
        return paths
    return [path for path in paths if _is_within_any(path, config.args)]


def _is_within_any(path: str | Path, directories: Iterable[str | Path]) -> bool:
    real_path = Path(path).resolve()
    return any(real_path.is_relative_to(Path(directory).resolve()) for directory in directories)
