"""The parser that splits the arguments of one program into subcommands, options and operands."""

import posixpath
import re
import shlex
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.text.programs import (
    CommandDefinition,
    OptionDefinition,
    get_definition,
    is_signal,
    load_definitions,
    normalize_signal,
)

_FALSE_VALUES_BY_MODE = frozendict(
    none=("false", "False", "FALSE", "f", "F", "0"), attached=("false", "none"), required=()
)
"""The values that disable an option, by its `value_mode`."""
_MAX_CERTAIN_CLUSTER_LENGTH = 4
"""A longer run of unlisted letters after one dash is as likely to be a single option, or to include a value."""


class Option(Struct, frozen=True, gc=False):
    """One option of a command. `name` is canonical if `is_listed`, and otherwise equal to `spelling`."""

    name: str
    value: str | None = None
    spelling: str = ""
    is_listed: bool = True
    next_operand_index: int | None = None
    """For an unlisted option, the index of the operand directly after it, which may be its value."""
    cluster: str = ""
    """For an unlisted letter, the whole argument, if that may be something other than a cluster of options."""
    prefixed_operand: str | None = None
    """For an option that is written as the prefix of an operand, that operand."""


class ParsedCommand(Struct, frozen=True, gc=False):
    """A command line, parsed according to `definition`, which is that of its last subcommand."""

    definition: CommandDefinition
    written_path: tuple[str, ...]
    """The program and the subcommands, before the aliases of subcommands are resolved."""
    arguments: tuple[str, ...]
    options: tuple[Option, ...]
    operands: tuple[str, ...]
    working_directory: str
    is_ambiguous: bool
    """Whether the word that was read as a subcommand or a script may be the value of an unlisted option."""

    @property
    def dry_run_options(self) -> set[str]:
        """The names of the options that make this command a dry run."""
        dry_runs = self.definition.all_dry_runs
        return {option.name for option in self.options if {option.name, f"{option.name}={option.value}"} & dry_runs}

    @property
    def has_alternative_operation(self) -> bool:
        """Whether the options replace the command's usual operation, as in `git tag --list`."""
        if self.has_option(*self.definition.alternative_operations):
            return True
        if self.operands:
            return False
        own_names = self._own_option_names
        return bool(own_names) and own_names.issubset(self.definition.listing_options)

    @property
    def is_implicit_query(self) -> bool:
        """Whether the command only reports because it has too few operands, as in `git config KEY`."""
        if len(self.operands) != self.definition.query_operand_count:
            return False
        return self._own_option_names.issubset(self.definition.scope_options)

    @property
    def _own_option_names(self) -> set[str]:
        return {option.name for option in self.options}.difference(self.definition.program.options_by_name)

    def has_option(self, *names: str) -> bool:
        """Return whether the command has an option with one of the canonical `names`."""
        return any(option.name in names for option in self.options)


def parse_arguments(
    definition: CommandDefinition, arguments: Sequence[str], working_directory: str, *, is_greedy: bool = False
) -> ParsedCommand:
    """Parse the `arguments` of the command `definition`, which ran in `working_directory`.

    With `is_greedy`, an unlisted option before a subcommand or a script takes the next word as its value.
    """
    return _ArgumentParser(definition, arguments, is_greedy).parse_command(working_directory)


class _ArgumentParser:
    """The state of one call of `parse_arguments`."""

    def __init__(self, definition: CommandDefinition, arguments: Sequence[str], is_greedy: bool) -> None:
        self._definition = definition
        self._program = definition.program
        self._written_path = definition.path
        self._arguments = tuple(arguments)
        self._remaining = deque(arguments)
        self._is_greedy = is_greedy
        self._is_ambiguous = False
        self._options: list[Option] = []
        self._operands: list[str] = []
        self._directories: list[str] = []
        self._aliases: dict[str, str] = {}

    def parse_command(self, working_directory: str) -> ParsedCommand:
        """Consume all arguments, and return the command, which started in `working_directory`."""
        while self._remaining:
            argument = self._remaining.popleft()
            if argument == "--":
                self._parse_after_separator()
            elif _is_option(argument):
                self._parse_option(argument)
            else:
                self._parse_word(argument)
        return ParsedCommand(
            self._definition,
            self._written_path,
            self._arguments,
            tuple(self._options),
            tuple(self._operands),
            posixpath.join(working_directory, *self._directories),
            self._is_ambiguous,
        )

    def _parse_after_separator(self) -> None:
        if self._definition.default_subcommand:
            self._parse_subcommand(self._definition.default_subcommand)
        while self._remaining:
            self._parse_word(self._remaining.popleft())

    def _parse_word(self, word: str) -> None:
        if not self._operands and not _is_option(word) and word in self._definition.options_by_name:
            self._parse_long_option(word)
        elif self._definition.subcommand_depth:
            self._parse_subcommand(word)
        elif self._definition.runs or self._has_reached_trailing_command():
            self._operands.append(word)
            self._take_remaining_operands()
        elif word[:1] in self._definition.operand_prefixes:
            self._options.append(Option(self._definition.operand_prefixes[word[0]], prefixed_operand=word[1:]))
            self._operands.append(word[1:])
        elif self._program.operand_synonyms and not self._operands:
            self._operands += _normalize_first_operand(word, self._program)
        else:
            self._operands.append(re.sub(self._definition.ignored_operand_pattern, "", word))

    def _has_reached_trailing_command(self) -> bool:
        """Return whether the next word certainly starts a trailing command, as it is not the value of an option."""
        if not self._definition.has_trailing_command:
            return False
        return all(option.next_operand_index != len(self._operands) for option in self._options)

    def _take_remaining_operands(self) -> None:
        self._operands += self._remaining
        self._remaining.clear()

    def _parse_subcommand(self, word: str) -> None:
        expansion = self._aliases.pop(word.lower(), "")
        # An alias that starts with `!` is a shell command, whose processes are recorded separately.
        if expansion and not expansion.startswith("!") and word not in self._program.builtin_subcommands:
            with suppress(ValueError):
                self._remaining.extendleft(reversed(shlex.split(expansion)))
                return
        self._aliases.clear()
        implicit_subcommand = self._definition.implicit_subcommand
        if implicit_subcommand and not self._is_listed_subcommand(word):
            self._definition = get_definition((*self._definition.path, implicit_subcommand))
        self._written_path = (*self._definition.path, word)
        self._definition = get_definition(self._written_path)

    def _parse_option(self, argument: str) -> None:
        signal_option = self._program.signal_option
        if signal_option and is_signal(argument[1:]):
            if any(option.name == signal_option for option in self._options):
                self._operands.append(argument)  # A negative process id denotes a process group.
            else:
                self._add_option(Option(signal_option, argument[1:], argument))
        elif self._program.has_single_dash_options:
            self._parse_long_option("--" + argument.lstrip("-"))
        elif argument.startswith("--") or argument.partition("=")[0] in self._definition.options_by_name:
            self._parse_long_option(argument)
        else:
            self._parse_cluster(argument)

    def _parse_long_option(self, argument: str) -> None:
        spelling, separator, attached_value = argument.partition("=")
        value = attached_value if separator else None
        definition = self._definition.find_option(spelling)
        if definition is not None:
            self._add_listed_option(definition, spelling, value)
            return
        if spelling.startswith("--no-"):
            negated_option = self._definition.find_option("--" + spelling.removeprefix("--no-"))
            if negated_option is not None:
                self._remove_option(negated_option.name)
        self._add_unlisted_option(spelling, value, is_last=True)

    def _parse_cluster(self, argument: str) -> None:
        letters = argument[1:]
        is_certain = len(letters) == 1 or (letters.isalpha() and len(letters) <= _MAX_CERTAIN_CLUSTER_LENGTH)
        cluster = "" if is_certain else argument
        for index, letter in enumerate(letters):
            spelling = f"-{letter}"
            definition = self._definition.options_by_name.get(spelling)
            if definition is not None and definition.value_mode == "none":
                self._add_listed_option(definition, spelling, None)
                continue
            remainder = letters[index + 1 :]
            if definition is not None:
                self._add_listed_option(definition, spelling, remainder or None)
                return
            if remainder and not remainder[0].isalpha():
                self._add_unlisted_option(spelling, remainder.removeprefix("="), is_last=True)
                return
            self._add_unlisted_option(spelling, None, is_last=not remainder, cluster=cluster)

    def _add_listed_option(self, definition: OptionDefinition, spelling: str, value: str | None) -> None:
        if value is None and self._remaining:
            is_boolean = self._program.has_boolean_arguments and self._remaining[0] in ("true", "false")
            if definition.value_mode == "required" or is_boolean:
                value = self._remaining.popleft()
        if value in _FALSE_VALUES_BY_MODE[definition.value_mode]:
            self._remove_option(definition.name)
            return
        if definition.value_mode == "none":
            value = None
        names = self._definition.expansions.get(definition.name, (definition.name,))
        items = value.split(",") if value and definition.name in self._program.list_options else [value]
        for name, item in product(names, items):
            self._add_option(Option(name, item, spelling))

    def _add_unlisted_option(self, spelling: str, value: str | None, *, is_last: bool, cluster: str = "") -> None:
        """Add the option `spelling`. `is_last` is whether it ends its argument, so that the next may be its value."""
        option = Option(spelling, value, spelling, is_listed=False, cluster=cluster)
        if is_last and value is None and self._remaining and not _is_option(self._remaining[0]):
            if not (self._definition.subcommand_depth or self._definition.runs):
                option = replace(option, next_operand_index=len(self._operands))
            elif self._is_greedy and not self._is_listed_subcommand(self._remaining[0]):
                option = replace(option, value=self._remaining.popleft())
            else:
                self._is_ambiguous = True
        self._options.append(option)

    def _is_listed_subcommand(self, word: str) -> bool:
        if word in self._program.builtin_subcommands or word in self._definition.explicit_subcommands:
            return True
        return (*self._definition.path, word) in load_definitions()

    def _remove_option(self, name: str) -> None:
        self._options = [option for option in self._options if option.name != name]

    def _add_option(self, option: Option) -> None:
        """Add the listed `option`, and apply any effect that it has on the rest of the command."""
        program = self._program
        value = option.value or ""
        if value and option.name == self._definition.operand_option:
            self._operands.append(value)
            return
        if option.name in self._definition.option_subcommands:
            sibling = self._definition.option_subcommands[option.name]
            self._definition = get_definition((*self._definition.path[:-1], sibling))
            return
        if value and option.name == program.module_option:
            self._options.append(Option(option.name))
            self._operands.append(value)
            self._take_remaining_operands()
            return
        if value and option.name == program.signal_option:
            option = replace(option, value=normalize_signal(value))
        if value and option.name in self._definition.uppercase_options:
            option = replace(option, value=value.upper())
        self._options.append(option)
        if option.name == program.directory_option:
            self._directories.append(value)
        elif value and option.name in program.inline_options:
            self._take_remaining_operands()
        elif program.alias_option and option.name == program.alias_option[0]:
            self._define_alias(value, program.alias_option[1])

    def _define_alias(self, assignment: str, prefix: str) -> None:
        key, _, expansion = assignment.partition("=")
        if key.lower().startswith(prefix):
            self._aliases[key.lower().removeprefix(prefix)] = expansion


def group_operands(command: ParsedCommand) -> list[list[str]]:
    """Return the operands of `command` as lists of a type and its names, such as one each for `pod/a pvc/b`."""
    program = command.definition.program
    first_group = list(command.operands[:1])
    groups_by_type = dict.fromkeys(first_group, first_group)
    for operand in command.operands[1:]:
        type_name, separator, name = operand.partition(program.operand_separator)
        canonical_type = _find_canonical_operand(type_name, program)
        if separator and canonical_type:
            groups_by_type.setdefault(canonical_type, [canonical_type]).append(name)
        else:
            first_group.append(operand)
    return list(groups_by_type.values())


def _normalize_first_operand(word: str, program: CommandDefinition) -> list[str]:
    """Return the operands that `word` stands for, such as `pod` and `web` for kubectl's `po/web`."""
    head, *tail = word.split(program.operand_separator, 1)
    names = head.split(program.operand_list_separator) if program.operand_list_separator else [head]
    canonical_forms = [_find_canonical_operand(name, program) for name in names]
    if not any(canonical_forms):
        return [word]
    operands = [canonical_form or name for canonical_form, name in zip(canonical_forms, names, strict=True)]
    return [*operands, *tail]


def _find_canonical_operand(name: str, program: CommandDefinition) -> str | None:
    """Return the key of `program.operand_synonyms` that `name` is a spelling of, or None."""
    for canonical_form, synonyms in program.operand_synonyms.items():
        if name.lower() in (canonical_form, *synonyms):
            return canonical_form
    return None


def _is_option(argument: str) -> bool:
    return argument.startswith("-") and argument != "-"
