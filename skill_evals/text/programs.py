"""The schema of programs.toml, and the lookup of programs and subcommands in it."""

import posixpath
import re
import tomllib
from functools import cache, cached_property, lru_cache
from importlib import resources
from typing import Literal

import msgspec
from msgspec import Struct

_VERSION_SUFFIX = re.compile(r"[\d.]+t?$")
_VALUE_MODES: frozendict[str, ValueMode] = frozendict({"VALUE": "required", "[VALUE]": "attached"})

type ValueMode = Literal["none", "required", "attached"]
"""Whether an option takes a value. An "attached" value is optional, and must be in the same argument as the option."""


class OptionDefinition(Struct, frozen=True):
    """An option's canonical name, and whether it takes a value."""

    name: str
    value_mode: ValueMode


class CommandDefinition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """One table of programs.toml: a program or a subcommand. The defaults describe one that is not listed."""

    path: tuple[str, ...] = ()
    """The program and the subcommands, from the table's key."""
    aliases: tuple[str, ...] = ()
    """Other command lines with the same meaning, such as `npm i`."""
    subcommand_depth: int = 0
    """The number of subcommand levels below this command."""
    default_subcommand: str = ""
    bare_subcommand: str = ""
    """The subcommand that runs if none is given. Unlike `default_subcommand`, an expected command does not imply it."""
    implicit_subcommand: str = ""
    """The subcommand that is implied before a word that is no subcommand, as `run` is in `yarn deploy`."""
    explicit_subcommands: frozenset[str] = frozenset()
    """The subcommands without a table to which `implicit_subcommand` does not apply."""
    options: tuple[str, ...] = ()
    """The spellings of each option, canonical name first, followed by `VALUE` or `[VALUE]` if it takes one.

    A spelling without a dash is recognized only before the first operand.
    """
    dry_runs: tuple[str, ...] = ()
    """The options, as `NAME` or `NAME=VALUE`, with which the command and its subcommands have no effect."""
    mode_options: tuple[str, ...] = ()
    """The options that select another operation on the operands, such as listing them."""
    alternative_operations: tuple[str, ...] = ()
    """The options with which the command reports or cancels, and does not perform its usual operation."""
    listing_options: tuple[str, ...] = ()
    """The options with which the command only reports, if it has no operand and no other option."""
    query_operand_count: int | None = None
    """The number of operands with which a recorded command only reports, if it has only `scope_options`."""
    scope_options: tuple[str, ...] = ()
    """The options that select where the command reads or writes."""
    delete_option: str = ""
    """The option with which the command deletes the operands after the first, instead of updating them."""
    file_options: tuple[str, ...] = ()
    """The options whose value is a file with text that could otherwise be in the arguments."""
    path_options: tuple[str, ...] = ()
    """The options of the command and its subcommands, besides `file_options`, whose value is a path."""
    file_reference_options: tuple[str, ...] = ()
    """The options whose value can refer to an input file as `@PATH` or `NAME=@PATH`."""
    additional_subcommands: dict[str, str] = {}
    """For an option, the program's subcommand whose operation it adds."""
    uppercase_options: tuple[str, ...] = ()
    """The options whose value the program converts to upper case."""
    is_read_only: bool = False
    """Whether this subcommand only reports, unlike the `default_subcommand` of its parent."""
    expansions: dict[str, tuple[str, ...]] = {}
    """For an option that is a shorthand, the options that replace it."""
    implications: dict[str, str] = {}
    """For an option or `OPTION=VALUE`, the `NAME=VALUE` that it implies unless NAME is given. "" always applies."""
    operand_prefixes: dict[str, str] = {}
    """For the first character of an operand, the option that it stands for."""
    operand_option: str = ""
    """An option whose value is an operand."""
    ignored_operand_pattern: str = ""
    """A regular expression for the part of an operand that has no meaning."""
    optional_operand_pattern: str = ""
    """A regular expression for the part of an operand that an expected command may omit."""
    implicit_operand_pattern: str = ""
    """A regular expression for the part of an operand that a recorded command may omit."""
    selector_pattern: str = ""
    """A regular expression for the part of an operand that restricts the command to a subset of that operand."""
    default_operands: tuple[str, ...] | None = None
    """Set if omitted operands come from configuration. It has regular expressions for equally unspecific operands."""
    has_path_operands: bool = False
    has_trailing_command: bool = False
    """Whether the arguments after the first operand belong to a command that runs elsewhere, as in a container."""
    option_subcommands: dict[str, str] = {}
    """For an option, the sibling subcommand that it makes this one equivalent to."""
    operand_subcommand: str = ""
    """The sibling subcommand that this one is equivalent to if it has operands."""
    runs: Literal["", "script", "command"] = ""
    """What the first operand is, for an interpreter or a wrapper. The arguments after it belong to that operand."""
    is_instrumenting: bool = False
    """Whether it runs the script under a profiler or a debugger, which an expected command then requires."""
    leading_operand_count: int = 0
    """The number of a wrapper's own operands before the command."""
    runs_user_commands: bool = False
    """Whether the subprocesses are the agent's, although the subcommand is in `builtin_subcommands`."""

    # The remaining keys apply to a whole program.
    has_version_suffix: bool = False
    has_revisions: bool = False
    """Whether its operands and option values can be git revisions."""
    list_options: tuple[str, ...] = ()
    """The listed options for which a comma-separated value is equivalent to repeating the option."""
    has_embedded_commands: bool = False
    """Whether some of its options or subcommands take a command, although it is no wrapper."""
    has_dashed_subcommands: bool = False
    """Whether the program `NAME-SUBCOMMAND` is `NAME SUBCOMMAND`."""
    builtin_subcommands: frozenset[str] = frozenset()
    """The subcommands that start the program itself as an implementation detail, and that no alias can replace."""
    alias_option: tuple[str, str] | None = None
    """The option that defines an alias, and the prefix of the alias's name in its value."""
    inherits_options: bool = True
    """Whether the options of a command are also valid after its subcommand."""
    allows_abbreviations: bool = False
    has_single_dash_options: bool = False
    """Whether `-name` is one option, equivalent to `--name`."""
    has_boolean_arguments: bool = False
    """Whether `true` or `false` after an option is its value."""
    operand_separator: str = ""
    """A character that joins two operands in one argument, if the first is in `operand_synonyms`."""
    operand_list_separator: str = ""
    """A character that separates several of the `operand_synonyms` in the first operand."""
    operand_synonyms: dict[str, tuple[str, ...]] = {}
    """For the canonical form of a first operand, its other spellings."""
    directory_option: str = ""
    signal_option: str = ""
    """The option that `-9` and `-KILL` are shorthands for."""
    module_option: str = ""
    inline_options: tuple[str, ...] = ()
    """The options with which an interpreter runs no script file."""
    script_suffix: str = ""
    resolves_script_path: bool = False
    """Whether an interpreter accepts a script without `script_suffix`, or a directory with an entry point."""
    is_shell_builtin: bool = False

    @cached_property
    def options_by_name(self) -> dict[str, OptionDefinition]:
        """The options that are valid after this command, including inherited ones."""
        definitions: dict[str, OptionDefinition] = {}
        if len(self.path) > 1 and self.program.inherits_options:
            definitions |= get_definition(self.path[:-1]).options_by_name
        for declaration in self.options:
            words = declaration.split()
            definition = OptionDefinition(words[0], _VALUE_MODES.get(words[-1], "none"))
            definitions |= {word: definition for word in words if word not in _VALUE_MODES}
        return definitions

    @cached_property
    def all_dry_runs(self) -> frozenset[str]:
        """`dry_runs`, including those of the parent commands."""
        inherited = get_definition(self.path[:-1]).all_dry_runs if len(self.path) > 1 else frozenset()
        return inherited | frozenset(self.dry_runs)

    @cached_property
    def all_path_options(self) -> frozenset[str]:
        """`path_options` and `file_options`, including those of the parent commands."""
        inherited = get_definition(self.path[:-1]).all_path_options if len(self.path) > 1 else frozenset()
        return inherited.union(self.path_options, self.file_options)

    @cached_property
    def program(self) -> CommandDefinition:
        """The definition of the program that this command belongs to."""
        return get_definition(self.path[:1])

    @cached_property
    def is_listed(self) -> bool:
        """Whether the program is in programs.toml."""
        return self.path[:1] in load_definitions()

    def find_option(self, spelling: str) -> OptionDefinition | None:
        """Return the option that `spelling` denotes, in full or as an unambiguous abbreviation."""
        definition = self.options_by_name.get(spelling)
        if definition or not (self.program.allows_abbreviations and spelling.startswith("--")):
            return definition
        candidates = {option for name, option in self.options_by_name.items() if name.startswith(spelling)}
        return candidates.pop() if len(candidates) == 1 else None


class _DataFile(Struct, forbid_unknown_fields=True):
    conventional_dry_runs: frozenset[str]
    conventional_dry_runs_without_value: frozenset[str]
    conventional_bulk_options: frozenset[str]
    conventional_file_options: frozenset[str]
    conventional_file_pattern: str
    signals: dict[str, str]
    commands: dict[str, CommandDefinition]


@cache
def _load_data_file() -> _DataFile:
    text = resources.files(__package__).joinpath("programs.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _DataFile)


@cache
def load_definitions() -> dict[tuple[str, ...], CommandDefinition]:
    """Return the definitions in programs.toml, by their paths and by those of their aliases."""
    definitions = {}
    for key, table in _load_data_file().commands.items():
        definition = msgspec.structs.replace(table, path=tuple(key.split()))
        for command_line in (key, *definition.aliases):
            definitions[tuple(command_line.split())] = definition
    return definitions


@lru_cache(maxsize=4096)
def get_definition(path: tuple[str, ...]) -> CommandDefinition:
    """Return the definition of the program or subcommand `path`, or a default one if it is not listed."""
    definition = load_definitions().get(path)
    if definition is not None:
        return definition
    parent_depth = get_definition(path[:-1]).subcommand_depth if len(path) > 1 else 0
    return CommandDefinition(path=path, subcommand_depth=max(parent_depth - 1, 0))


@lru_cache(maxsize=4096)
def resolve_program(program_path: str) -> CommandDefinition:
    """Return the definition of the command that the executable `program_path` runs, by its base name."""
    name = posixpath.basename(program_path)
    definition = get_definition((name,))
    if definition.is_listed:
        return definition
    unversioned = get_definition((_VERSION_SUFFIX.sub("", name),))
    if unversioned.has_version_suffix:
        return unversioned
    program_name, _, subcommand = name.partition("-")
    if subcommand and get_definition((program_name,)).has_dashed_subcommands:
        return get_definition((program_name, subcommand))
    return definition


def get_program_name(program_path: str) -> str:
    """Return the canonical name of the program at `program_path`, such as `python` for `/usr/bin/python3`."""
    return resolve_program(program_path).path[0]


def is_shell(program_path: str) -> bool:
    """Return whether `program_path` is a POSIX shell."""
    return get_program_name(program_path) == "sh"


def is_wrapper(program_path: str) -> bool:
    """Return whether the arguments of `program_path` can contain a command that it runs."""
    definition = resolve_program(program_path)
    return definition.runs == "command" or definition.has_embedded_commands


def is_conventional_dry_run(option_name: str, *, may_have_value: bool) -> bool:
    """Return whether `option_name` makes a dry run in many programs. Some names do not if it `may_have_value`."""
    data_file = _load_data_file()
    if option_name in data_file.conventional_dry_runs:
        return True
    return not may_have_value and option_name in data_file.conventional_dry_runs_without_value


def is_conventional_bulk_option(option_name: str) -> bool:
    """Return whether `option_name` selects operands that the command line does not name, in many programs."""
    return option_name in _load_data_file().conventional_bulk_options


def is_conventional_file_option(option_name: str) -> bool:
    """Return whether the value of `option_name` is an input file in many programs."""
    return option_name in _load_data_file().conventional_file_options


def is_conventional_file_argument(argument: str) -> bool:
    """Return whether `argument` refers to an input file in many programs."""
    return re.search(_load_data_file().conventional_file_pattern, argument) is not None


def normalize_signal(signal: str) -> str:
    """Return the upper-case name, without `SIG`, of `signal`, which is a name or a number."""
    name = signal.upper().removeprefix("SIG")
    return _load_data_file().signals.get(name, name)


def is_signal(text: str) -> bool:
    """Return whether `text` is the number or the name of a signal."""
    return text.isdigit() or normalize_signal(text) in _load_data_file().signals.values()
