"""The defaults of options, from `skill-eval.toml` or from `[tool.skill-eval]` in `pyproject.toml`."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args
lazy import tomllib

import msgspec
from msgspec.structs import fields

from skill_evals.cli.option_groups import OutputOptions, SingleAgentOptions
from skill_evals.errors import UsageError
from skill_evals.model.options import OptionMetadata
from skill_evals.pipeline.settings import Selection, Settings, StringTuple
from skill_evals.project.files import Project, find_git_root
from skill_evals.project.input_files import is_report_file
from skill_evals.text.formatting import format_suggestion, format_value
lazy from skill_evals.agents.adapters.registry import is_builtin_adapter
lazy from skill_evals.agents.skill_installation import iter_startup_files

_CONFIG_FILENAMES = ("skill-eval.toml", "pyproject.toml")
_OUTPUT_PATH_KEYS = ("junit", "html", "markdown", "save-outputs")
_PATH_KEYS = ("cli-cwd", *_OUTPUT_PATH_KEYS)
_EXTRA_KEY_ANNOTATIONS = {
    "ignore": Annotated[StringTuple, OptionMetadata("The rules that `check` skips.")],
    "no-isolate-global": Annotated[bool, OptionMetadata("The opposite of isolate-global.")],
}


@cache
def get_config_keys() -> dict[str, tuple[Any, OptionMetadata]]:
    """Return the type and the metadata of each option by config key, including those that a file may not set."""
    annotations = {}
    for option_group in (SingleAgentOptions, Selection, Settings, OutputOptions):
        for field in fields(option_group):
            annotations[field.name.replace("_", "-")] = field.type
    annotations |= _EXTRA_KEY_ANNOTATIONS
    return {key: get_args(annotation)[:2] for key, annotation in annotations.items()}


def read_config(root: str | None) -> dict[str, Any]:
    """Return the values of the nearest config file, by parameter name.

    The search goes from the current directory up to the project `root`, which defaults to the git root.
    Raise UsageError if the file is invalid.
    """
    current_directory = Path.cwd()
    if root:
        root_directory = Path(root).resolve()
    else:
        root_directory = find_git_root(current_directory) or current_directory
    for config_file in _iter_config_files(current_directory, root_directory):
        table = _read_config_table(config_file)
        if table is None:
            continue
        try:
            return _parse_config_table(table, config_file.parent, Project(root_directory))
        except UsageError as error:
            raise UsageError(f"{config_file}: {error}") from None
    return {}


def _iter_config_files(current_directory: Path, root_directory: Path) -> Iterator[Path]:
    ancestors = (current_directory, *current_directory.parents)
    directories = [directory for directory in ancestors if directory.is_relative_to(root_directory)]
    for directory in directories or [root_directory]:
        for filename in _CONFIG_FILENAMES:
            if (directory / filename).is_file():
                yield directory / filename


def _read_config_table(config_file: Path) -> Any:
    """Return the settings in `config_file`, or None for a `pyproject.toml` that has no `tool.skill-eval`."""
    is_pyproject = config_file.name == "pyproject.toml"
    if is_pyproject:
        content = config_file.read_bytes()
        if b"tool.skill-eval" not in content and b"[tool]" not in content:
            return None
    try:
        document = tomllib.loads(config_file.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{config_file}: invalid TOML: {error}") from None
    tool_table = document.get("tool")
    if isinstance(tool_table, dict) and "skill-eval" in tool_table:
        return tool_table["skill-eval"]
    return None if is_pyproject else document


def _parse_config_table(table: Any, config_directory: Path, project: Project) -> dict[str, Any]:
    """Validate `table`, and return its values by parameter name, with paths resolved against `config_directory`."""
    if not isinstance(table, dict):
        raise UsageError(f"tool.skill-eval must be a table, not {format_value(str(table), 60)}")
    raw_values = {key.replace("_", "-"): value for key, value in table.items()}
    values = {key: _convert_value(key, value) for key, value in raw_values.items()}
    if "no-isolate-global" in values:
        values["isolate-global"] = not values.pop("no-isolate-global")
    if "agent" in values:
        _validate_adapter_name(values["agent"])

    path_keys = [key for key in _PATH_KEYS if key in values]
    # `baseline` is a path only if it exists. Otherwise it is the id or the label of a run.
    if "baseline" in values and (config_directory / values["baseline"]).exists():
        path_keys.append("baseline")
    for key in path_keys:
        path = config_directory / values[key]
        _validate_path(key, path, project)
        values[key] = str(path)

    parameters = {key.replace("-", "_"): value for key, value in values.items()}
    _validate_ranges(parameters)
    return parameters


def _convert_value(key: str, value: Any) -> Any:
    """Return `value` as the type of the option `key`. Raise UsageError if a config file may not set it."""
    config_keys = get_config_keys()
    if key not in config_keys:
        allowed_keys = [name for name, (_, option) in config_keys.items() if option.in_config]
        raise UsageError(f"{key}: unknown key. {format_suggestion(key, allowed_keys)}")
    value_type, option = config_keys[key]
    if not option.in_config:
        raise UsageError(_describe_forbidden_key(key, option))
    if value == "":
        raise UsageError(f"{key}: must not be empty")
    if value_type == StringTuple and isinstance(value, str):
        value = [value]
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        # TOML has no null, so the message must not offer it.
        raise UsageError(f"{key}: {error}".replace(" | null", "")) from None


def _describe_forbidden_key(key: str, option: OptionMetadata) -> str:
    action = "name a program to run" if key in ("cli", "grader-cli") else "set this option"
    flag = "--no-sandbox" if key == "sandbox" else f"--{key}"
    message = f"{key}: a config file cannot {action}. Pass {flag}"
    if option.envvar:
        message += f", or set {option.envvar}"
    return message


def _validate_adapter_name(name: str) -> None:
    if name == "plain":
        raise UsageError("agent: `plain` would disable the confinement of a known CLI. Pass --agent plain")
    if not is_builtin_adapter(name):
        raise UsageError(
            f"agent: {format_value(name)} is not a built-in adapter, and a config file cannot select a plugin. "
            "Correct the name, or pass it with --agent"
        )


def _validate_path(key: str, path: Path, project: Project) -> None:
    """Raise UsageError if `path`, the value of `key`, could overwrite the user's data or start a program."""
    relative_path = project.to_relative_path(path)
    remedy = f"To allow it, pass --{key} on the command line"
    if not project.contains_path(relative_path) or ".git" in relative_path.split("/"):
        raise UsageError(f"{key}: {relative_path} is outside the project's files. {remedy}")
    has_content = os.path.isfile(path) and os.path.getsize(path) > 0
    if key in _OUTPUT_PATH_KEYS and has_content and not is_report_file(str(path)):
        raise UsageError(f"{key}: {relative_path} is not a report, and the run would overwrite it")
    if key == "cli-cwd" and path.is_dir():
        startup_file = next(iter_startup_files(path.resolve(), Path(project.root)), None)
        if startup_file:
            raise UsageError(f"{key}: in that directory, {startup_file} could start a program. {remedy}")


def _validate_ranges(parameters: dict[str, Any]) -> None:
    """Raise UsageError for a value in `parameters` that `Settings` rejects."""
    # `min_passes` is validated later, because it depends on `--repeat`, which the command line may set.
    field_names = set(Settings.__struct_fields__) - {"min_passes"}
    Settings(**{name: value for name, value in parameters.items() if name in field_names})
