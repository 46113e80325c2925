"""The translation of a command function's parameters to typer options.

A parameter whose type is a struct is an option group: each field of the struct becomes one option.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin, get_type_hints, override

import typer
from msgspec import Struct
from msgspec.structs import FieldInfo, fields

from skill_evals.cli.config import read_config
from skill_evals.model.options import OptionMetadata

PathsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH", help="A case directory, a suite, any directory above one, or an eval file.", show_default=False
    ),
]


class ExcludedFields(Struct, frozen=True):
    """`Annotated` metadata for an option group: the fields that a command does not offer as options."""

    names: tuple[str, ...]


class _OptionGroup(Struct, frozen=True):
    """A struct parameter of a command, and the fields that the command offers."""

    struct_type: type[Struct]
    option_fields: list[FieldInfo]

    def build_from_arguments(self, arguments: dict[str, Any]) -> Struct:
        """Remove this group's options from `arguments`, and return them as a struct."""
        values = {}
        for field in self.option_fields:
            value = arguments.pop(field.name)
            if value is not None:
                values[field.name] = tuple(value) if isinstance(value, list) else value
        return self.struct_type(**values)


def include_only_fields(struct_type: type[Struct], *names: str) -> ExcludedFields:
    """Return the metadata that excludes all fields of `struct_type` except `names`."""
    excluded_names = set(struct_type.__struct_fields__) - set(names)
    return ExcludedFields(tuple(excluded_names))


def get_help_row(parameter: Any, context: Any) -> tuple[str, str] | None:
    """Return the label and the help text of `parameter`. The label of an argument omits its Python type."""
    row: tuple[str, str] | None = parameter.get_help_record(context)
    if row and parameter.param_type_name == "argument":
        return " ".join(parameter.get_usage_pieces(context)), row[1]
    return row


class GroupedHelpCommand(typer.core.TyperCommand):
    """A command whose plain-text help groups its options. typer does that only with rich, which is slow to import."""

    @override
    def format_options(self, context: Any, formatter: Any) -> None:
        rows_by_heading: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(context):
            row = get_help_row(parameter, context)
            if row is None:
                continue
            default_heading = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or default_heading
            rows_by_heading.setdefault(heading, []).append(row)
        for heading, rows in rows_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def flatten_command_signature(command: Callable[..., int]) -> Callable[..., None]:
    """Return a typer callback that has one parameter for each field of the option groups of `command`.

    The callback applies the config file, rebuilds the groups, calls `command`, and exits with its result.
    """
    annotations = get_type_hints(command, include_extras=True)
    parameters = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    groups: dict[str, _OptionGroup] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        group = _parse_option_group(annotations[name])
        if group is None:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        else:
            groups[name] = group
            parameters += map(_build_parameter, group.option_fields)
    option_fields = [*group.option_fields for group in groups.values()]
    command_line_only_names = {field.name for field in option_fields if not _get_metadata(field).in_config}

    def invoke_command(context: typer.Context, **arguments: Any) -> None:
        for name, value in read_config(arguments.get("root")).items():
            source = context.get_parameter_source(name)
            if source and source.name == "DEFAULT" and name not in command_line_only_names:
                arguments[name] = value
        for name, group in groups.items():
            arguments[name] = group.build_from_arguments(arguments)
        exit_status = command(**arguments)
        sys.stdout.flush()  # At interpreter exit, an error such as a full disk could not be reported.
        raise typer.Exit(exit_status)

    invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {}
    invoke_command.__doc__ = command.__doc__
    return invoke_command


def _parse_option_group(annotation: Any) -> _OptionGroup | None:
    """Return the option group that the parameter `annotation` declares, or None if its type is not a struct."""
    parameter_type, metadata = annotation, None
    if get_origin(annotation) is Annotated:
        parameter_type, metadata = get_args(annotation)
    if not (isinstance(parameter_type, type) and issubclass(parameter_type, Struct)):
        return None
    excluded_names = metadata.names if isinstance(metadata, ExcludedFields) else ()
    option_fields = [field for field in fields(parameter_type) if field.name not in excluded_names]
    return _OptionGroup(parameter_type, option_fields)


def _get_metadata(field: FieldInfo) -> OptionMetadata:
    metadata: OptionMetadata = get_args(field.type)[1]
    return metadata


def _build_parameter(field: FieldInfo) -> inspect.Parameter:
    """Return the parameter through which typer declares the option for `field`."""
    metadata = _get_metadata(field)
    value_type = get_args(field.type)[0]
    default = field.default
    if default == ():  # typer requires a list for a repeatable option.
        value_type = list[str] | None
        default = None
    name = field.name.replace("_", "-")
    default_flag = f"--{name}/--no-{name}" if default is True else f"--{name}"
    option = typer.Option(
        default,
        *(metadata.flags or [default_flag]),
        help=metadata.help,
        metavar=metadata.metavar,
        envvar=metadata.envvar,
        show_default=bool(default),
        rich_help_panel=metadata.group or None,
    )
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=value_type)
