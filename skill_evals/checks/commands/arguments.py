"""The three-valued comparison of the arguments of two commands of the same program."""

import posixpath
import re
from collections.abc import Iterable
from enum import IntEnum
from itertools import product

from msgspec.structs import replace

from skill_evals.checks.commands.parser import Option, ParsedCommand, group_operands
from skill_evals.checks.commands.related_operands import is_covered_path, is_related_text
from skill_evals.checks.commands.revisions import normalize_revision
from skill_evals.text.programs import get_definition, is_conventional_bulk_option, is_conventional_dry_run


class Match(IntEnum):
    """Whether a command is the expected one. `min` is the conjunction of matches, and `max` the disjunction."""

    NO = 0
    RELATED = 1
    """Too weak to satisfy a check, but close enough that a ban cannot pass."""
    MAYBE = 2
    YES = 3

    def resolve_related(self, *, has_upper_bound: bool) -> Match:
        """Return this match, with RELATED replaced by MAYBE if the check `has_upper_bound`, and otherwise by NO."""
        if self is not Match.RELATED:
            return self
        return Match.MAYBE if has_upper_bound else Match.NO

    def to_bool(self) -> bool | None:
        """Return True for YES, False for NO and None for MAYBE."""
        return None if self is Match.MAYBE else self is Match.YES


def match_arguments(expected: ParsedCommand, actual: ParsedCommand, workspace_path: str) -> Match:
    """Return whether `actual` has the subcommands, options and operands of `expected`. It may have more.

    Relative working directories are relative to `workspace_path`.
    """
    match = _match_command(expected, actual, workspace_path)
    if not (expected.definition.operand_subcommand or actual.definition.operand_subcommand):
        return match
    expected_sibling, expected_certainty = _resolve_operand_subcommand(expected)
    actual_sibling, actual_certainty = _resolve_operand_subcommand(actual)
    sibling_match = _match_command(expected_sibling, actual_sibling, workspace_path)
    return max(match, min(sibling_match, expected_certainty, actual_certainty))


def _resolve_operand_subcommand(command: ParsedCommand) -> tuple[ParsedCommand, Match]:
    """Return `command` as its `operand_subcommand` if it has operands, with MAYBE if all may be option values."""
    definition = command.definition
    if not (definition.operand_subcommand and command.operands):
        return command, Match.YES
    sibling = get_definition((*definition.path[:-1], definition.operand_subcommand))
    possible_value_indexes = {option.next_operand_index for option in command.options}
    is_ambiguous = possible_value_indexes.issuperset(range(len(command.operands)))
    return replace(command, definition=sibling), Match.MAYBE if is_ambiguous else Match.YES


def _match_command(expected: ParsedCommand, actual: ParsedCommand, workspace_path: str) -> Match:
    if actual.dry_run_options and not expected.has_option(*actual.dry_run_options):
        return Match.NO
    if not _has_subcommands(expected, actual):
        return _match_additional_subcommand(expected, actual)
    match = _ArgumentComparison(expected, actual, workspace_path).match_all()
    return min(match, _match_operation(expected, actual), _match_separator(expected, actual))


def _match_additional_subcommand(expected: ParsedCommand, actual: ParsedCommand) -> Match:
    """Return whether an option of `actual` adds the operation of `expected`, as in `docker build --push`."""
    for option_name, subcommand in actual.definition.additional_subcommands.items():
        if actual.has_option(option_name) and expected.definition.path[1:] == (subcommand,):
            return Match.MAYBE if expected.options or expected.operands else Match.YES
    return Match.NO


def _match_separator(expected: ParsedCommand, actual: ParsedCommand) -> Match:
    """Return whether `actual` has the `--` that ends `expected`. Without it, an operand may still be a path."""
    if expected.arguments[-1:] != ("--",) or "--" in actual.arguments:
        return Match.YES
    if not actual.operands or actual.has_option(*actual.definition.mode_options):
        return Match.NO
    return Match.MAYBE


def _match_operation(expected: ParsedCommand, actual: ParsedCommand) -> Match:
    """Return whether `actual` performs the operation of `expected`, despite its further subcommand or options."""
    default_subcommand = expected.definition.default_subcommand
    further_subcommands = actual.definition.path[len(expected.definition.path) :]
    if default_subcommand and further_subcommands not in ((), (default_subcommand,)):
        return Match.NO if actual.definition.is_read_only else Match.MAYBE
    is_other_operation = actual.has_alternative_operation or actual.is_implicit_query
    if not further_subcommands and is_other_operation and not expected.has_alternative_operation:
        return Match.NO
    expected_names = {option.name for option in expected.options}
    further_options = [option for option in actual.options if option.name not in expected_names]
    if expected.operands and any(option.name in actual.definition.mode_options for option in further_options):
        return Match.NO
    return Match.MAYBE if any(map(_can_be_dry_run, further_options)) else Match.YES


def _can_be_dry_run(option: Option) -> bool:
    if option.is_listed or option.cluster:
        return False
    may_have_value = option.value is not None or option.next_operand_index is not None
    return is_conventional_dry_run(option.name, may_have_value=may_have_value)


def _has_subcommands(expected: ParsedCommand, actual: ParsedCommand) -> bool:
    expected_subcommands = expected.definition.path[1:]
    omitted_subcommand = actual.definition.default_subcommand or actual.definition.bare_subcommand
    actual_paths = (actual.written_path, (*actual.definition.path, omitted_subcommand))
    return any(path[1 : len(expected_subcommands) + 1] == expected_subcommands for path in actual_paths)


class _ArgumentComparison:
    """The state of one call of `match_arguments`."""

    def __init__(self, expected: ParsedCommand, actual: ParsedCommand, workspace_path: str) -> None:
        self._expected = expected
        self._actual = actual
        self._workspace_path = workspace_path or "/workspace"
        self._actual_options = _add_implied_options(actual)
        # The indexes of the operands that proved to be the values of unlisted options.
        self._expected_value_indexes: set[int] = set()
        self._actual_value_indexes: set[int] = set()

    def match_all(self) -> Match:
        """Compare the options, and then the operands that are not their values."""
        option_matches = [self._match_option(option) for option in self._expected.options]
        return min([*option_matches, self._match_operands(), self._match_deletion()])

    def _match_deletion(self) -> Match:
        """Return RELATED if the actual command deletes the target that the expected command updates."""
        name = self._actual.definition.delete_option
        if self._expected.has_option(name) or not self._expected.operands[1:]:
            return Match.YES
        is_deleted = any(option.name == name and self._applies_to_targets(option) for option in self._actual.options)
        return Match.RELATED if is_deleted else Match.YES

    def _applies_to_targets(self, option: Option) -> bool:
        """Return False if `option` is the prefix of an operand other than the expected targets, as in `+other`."""
        targets = self._expected.operands[1:]
        if option.prefixed_operand is None or not targets:
            return True
        return any(self._is_same_operand(target, option.prefixed_operand) for target in targets)

    def _match_option(self, expected: Option) -> Match:
        candidates = [option for option in self._actual_options if _is_same_option(expected, option)]
        if candidates and not any(map(self._applies_to_targets, candidates)):
            return Match.MAYBE
        matches = []
        for candidate in candidates:
            value_match = self._match_value(expected, candidate)
            if value_match is Match.YES:
                self._bind_values(expected, candidate)
                return _match_cluster(expected, candidate)
            matches += [value_match, self._match_without_value(expected, candidate)]
        return max([*matches, self._match_possible_synonym(expected), self._match_extended_name(expected)])

    def _match_value(self, expected: Option, actual: Option) -> Match:
        """Return whether the possible values of `expected` and `actual` are the same (YES), RELATED or neither."""
        expected_value = get_possible_value(expected, self._expected)
        actual_value = get_possible_value(actual, self._actual)
        if expected_value is None or actual_value is None:
            return Match.NO
        is_path = expected.name in self._actual.definition.all_path_options and _is_local_path(expected_value)
        if self._is_same_argument(expected_value, actual_value, is_path=is_path):
            return Match.YES
        # The same relative path in another working directory is another file, but a ban may be meant to cover it.
        if expected_value == actual_value or self._is_related_argument(expected_value, actual_value, is_path=is_path):
            return Match.RELATED
        return Match.NO

    def _match_extended_name(self, expected: Option) -> Match:
        """Return RELATED if the name of an unlisted long option extends `expected`, as `--unset-all` does `--unset`."""
        if not expected.name.startswith("--"):
            return Match.NO
        expected_names = {option.name for option in self._expected.options}
        for actual in self._actual.options:
            if actual.is_listed or actual.name in expected_names or not actual.name.startswith(expected.name):
                continue
            if expected.value is None or self._match_value(expected, actual):
                return Match.RELATED
        return Match.NO

    def _bind_values(self, expected: Option, actual: Option) -> None:
        if expected.next_operand_index is not None:
            self._expected_value_indexes.add(expected.next_operand_index)
        if actual.next_operand_index is not None:
            self._actual_value_indexes.add(actual.next_operand_index)

    def _match_without_value(self, expected: Option, actual: Option) -> Match:
        """Compare two occurrences of one option that are not followed by the same value."""
        if expected.value is not None:
            return Match.NO
        if expected.next_operand_index is None:
            return _match_cluster(expected, actual)
        if actual.value is not None:
            return Match.NO
        # If a word follows both, they are either different values or unrelated operands.
        return _match_cluster(expected, actual) if actual.next_operand_index is None else Match.MAYBE

    def _match_possible_synonym(self, expected: Option) -> Match:
        """Return MAYBE if an unlisted option of the actual command could be another spelling of `expected`."""
        expected_names = {option.name for option in self._expected.options}
        expected_value = get_possible_value(expected, self._expected)
        for actual in self._actual_options:
            if expected_value and actual.cluster.endswith(expected.name[1:] + expected_value):
                self._bind_values(expected, actual)
                return Match.MAYBE
            if actual.is_listed or actual.name in expected_names or not _could_be_synonyms(expected, actual):
                continue
            if self._match_value(expected, actual) is Match.YES:
                self._bind_values(expected, actual)
                return Match.MAYBE
            if expected.value is None:
                return Match.MAYBE
        return Match.NO

    def _match_operands(self) -> Match:
        expected_operands = _omit_indexes(self._expected.operands, self._expected_value_indexes)
        actual_operands = _omit_indexes(self._actual.operands, self._actual_value_indexes)
        if not expected_operands:
            return Match.YES
        if self._is_subsequence(expected_operands, actual_operands):
            return Match.MAYBE if self._can_follow_subcommand(expected_operands[0]) else Match.YES
        if self._has_operand_groups():
            return Match.YES
        if self._can_select_operands(expected_operands, actual_operands):
            return Match.MAYBE
        return self._match_related_operands(expected_operands, actual_operands)

    def _has_operand_groups(self) -> bool:
        """Return whether each expected type with its names is among the actual `TYPE/NAME` operands."""
        if not self._actual.definition.program.operand_separator:
            return False
        actual_groups = group_operands(self._actual)
        for expected_group in group_operands(self._expected):
            if not any(self._is_subsequence(expected_group, group) for group in actual_groups):
                return False
        return True

    def _match_related_operands(self, expected_operands: list[str], actual_operands: list[str]) -> Match:
        """Return whether each of `expected_operands` is related to an actual argument, implicit or selected in bulk."""
        if any(map(_can_be_dry_run, self._actual.options)):
            return Match.NO
        arguments = list(actual_operands)
        if not self._actual.definition.has_path_operands:
            arguments += [option.value for option in self._actual.options if option.value]
        unrelated_operands = [operand for operand in expected_operands if not self._has_relation([operand], arguments)]
        if not unrelated_operands:
            return Match.RELATED
        # The first operand may be a subcommand, a remote or a resource type, which limits a bulk option.
        if actual_operands and expected_operands[0] in unrelated_operands:
            return Match.NO
        if any(is_conventional_bulk_option(option.name) for option in self._actual.options):
            return Match.MAYBE
        is_implicit = all(self._has_relation(expected_operands, [operand]) for operand in actual_operands)
        return Match.RELATED if is_implicit else Match.NO

    def _has_relation(self, expected_operands: list[str], arguments: list[str]) -> bool:
        """Return whether one of `expected_operands` is related to one of the actual `arguments`."""
        is_path = self._actual.definition.has_path_operands
        pairs = product(expected_operands, arguments)
        return any(self._is_related_argument(expected, actual, is_path=is_path) for expected, actual in pairs)

    def _is_related_argument(self, expected: str, actual: str, *, is_path: bool) -> bool:
        """Return whether the operands or values `expected` and `actual` are related, only as paths if `is_path`."""
        if not actual:
            return False
        if is_covered_path(self._resolve_path(expected, self._expected), self._resolve_path(actual, self._actual)):
            return True
        return not is_path and is_related_text(self._normalize_text(expected), self._normalize_text(actual))

    def _can_select_operands(self, expected_operands: list[str], actual_operands: list[str]) -> bool:
        """Return whether `actual_operands` select a part of `expected_operands`, or leave them to configuration."""
        definition = self._actual.definition
        if definition.selector_pattern:
            whole_operands = [re.sub(definition.selector_pattern, "", operand) for operand in actual_operands]
            if self._is_subsequence(expected_operands, whole_operands):
                return True
        if definition.default_operands is None:
            return False
        default_pattern = "|".join(definition.default_operands)
        explicit_operands = [operand for operand in actual_operands if not re.fullmatch(default_pattern, operand)]
        return expected_operands[: len(explicit_operands)] == explicit_operands

    def _is_subsequence(self, expected_operands: list[str], actual_operands: list[str]) -> bool:
        remaining_operands = iter(actual_operands)
        for expected in expected_operands:
            if not any(self._is_same_operand(expected, actual) for actual in remaining_operands):
                return False
        return True

    def _can_follow_subcommand(self, first_expected: str) -> bool:
        """Return whether `first_expected` may be a subcommand that the actual command has in another position."""
        if self._actual.definition.is_listed or _is_path_like(first_expected):
            return False
        possible_value_indexes = {option.next_operand_index for option in self._actual.options}
        for index, operand in enumerate(self._actual.operands):
            if self._is_same_operand(first_expected, operand):
                break
            if index not in possible_value_indexes:
                return True
        return False

    def _is_same_operand(self, expected: str, actual: str) -> bool:
        definition = self._actual.definition
        if definition.has_path_operands:
            return self._is_same_argument(expected, actual, is_path=True)
        if expected == re.sub(definition.optional_operand_pattern, "", actual):
            return True
        if actual == re.sub(definition.implicit_operand_pattern, "", expected):
            return True
        return self._is_same_argument(expected, actual, is_path=False)

    def _is_same_argument(self, expected: str, actual: str, *, is_path: bool) -> bool:
        """Return whether the operands or values `expected` and `actual` are the same, only as paths if `is_path`."""
        if not is_path and self._normalize_text(expected) == self._normalize_text(actual):
            return True
        return self._resolve_path(expected, self._expected) == self._resolve_path(actual, self._actual)

    def _normalize_text(self, argument: str) -> str:
        return normalize_revision(argument) if self._actual.definition.program.has_revisions else argument

    def _resolve_path(self, path: str, command: ParsedCommand) -> str:
        return posixpath.normpath(posixpath.join(self._workspace_path, command.working_directory, path))


def _add_implied_options(command: ParsedCommand) -> list[Option]:
    """Return the options of `command`, followed by those that they imply."""
    options = list(command.options)
    assignments = {f"{option.name}={option.value}" for option in options}
    for trigger, implication in command.definition.implications.items():
        name, _, value = implication.partition("=")
        is_triggered = not trigger or command.has_option(trigger) or trigger in assignments
        if is_triggered and all(option.name != name for option in options):
            options.append(Option(name, value))
    return options


def _is_same_option(expected: Option, actual: Option) -> bool:
    return expected.name == actual.name or (not expected.is_listed and expected.spelling == actual.spelling)


def _match_cluster(expected: Option, actual: Option) -> Match:
    """Return MAYBE if `expected` or `actual`, which have the same name, may be a letter of a longer option."""
    return Match.YES if expected.cluster == actual.cluster else Match.MAYBE


def _could_be_synonyms(expected: Option, unlisted: Option) -> bool:
    """Return whether `unlisted` could abbreviate `expected`, or be its short or long form."""
    if unlisted.name.startswith("--") and expected.name.startswith(unlisted.name):
        return True
    if expected.is_listed or unlisted.name[1:].isdigit():
        return False
    if unlisted.name.startswith("--") != expected.name.startswith("--"):
        return True
    return unlisted.name.lower() == expected.name.lower()


def get_possible_value(option: Option, command: ParsedCommand) -> str | None:
    """Return the value of `option`, or else the operand of `command` that may be its value."""
    if option.next_operand_index is None:
        return option.value
    return command.operands[option.next_operand_index]


def _omit_indexes(operands: Iterable[str], indexes: set[int]) -> list[str]:
    return [operand for index, operand in enumerate(operands) if index not in indexes]


def _is_local_path(value: str) -> bool:
    """Return whether `value`, of an option that takes a file, is neither standard input nor a URL."""
    return value != "-" and "://" not in value


def _is_path_like(operand: str) -> bool:
    return "/" in operand or "." in operand
