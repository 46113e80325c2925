"""The detection of arguments that name a file with further input, whose content is not recorded."""

import re

from skill_evals.checks.commands.arguments import get_possible_value
from skill_evals.checks.commands.parser import ParsedCommand
from skill_evals.text.programs import is_conventional_file_argument, is_conventional_file_option

_FILE_REFERENCE = re.compile(r"^(?:[\w.\[\]-]+=?)?@(.+)")
_STDIN_PATHS = ("-", "/dev/stdin")


def has_unrecorded_input_file(command: ParsedCommand, stdin: str) -> bool:
    """Return whether `command` or its recorded `stdin` names an input file. An unrecorded stdin counts as one."""
    if not command.definition.is_listed and any(map(is_conventional_file_argument, (*command.arguments, stdin))):
        return True
    return any(not stdin or path not in _STDIN_PATHS for path in _list_input_paths(command))


def _list_input_paths(command: ParsedCommand) -> list[str]:
    """Return the paths of the input files in the options of `command`."""
    definition = command.definition
    paths = []
    for option in command.options:
        value = get_possible_value(option, command)
        if not value:
            continue
        is_conventional = not option.is_listed and is_conventional_file_option(option.name)
        if is_conventional or option.name in definition.file_options:
            paths.append(value)
        elif option.name in definition.file_reference_options:
            paths += _FILE_REFERENCE.findall(value)
    return paths
