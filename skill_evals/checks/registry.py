"""The predicate classes by `type`: the built-in ones, and those that plugins declare as entry points."""

from collections.abc import Mapping
from functools import cache

from skill_evals.checks.base import Predicate
from skill_evals.registry import Registry
lazy from skill_evals.checks import plugin_guards
lazy from skill_evals.checks.predicates import commands, end_commands, file_reads, files, http, text, tools, values

_ENTRY_POINT_GROUP = "skill_evals.checks"


def get_predicate_types() -> Mapping[str, type[Predicate]]:
    """Return the built-in predicate classes by `type`."""
    return _get_registry().builtins


def find_predicate_type(name: str) -> type[Predicate] | None:
    """Return the built-in class whose `type` is `name`, else a plugin's, else None.

    Raise UsageError if a plugin declares `name` but cannot be loaded.
    """
    return _get_registry().get(name)


def list_predicate_names() -> list[str]:
    """Return the `type` of every built-in predicate and then of every plugin, without importing any plugin."""
    return _get_registry().list_names()


@cache
def _get_registry() -> Registry[type[Predicate]]:
    """Build the registry on first use, so that a suite without predicates does not import their modules."""
    builtin_classes: tuple[type[Predicate], ...] = (
        commands.CommandRanCheck,
        end_commands.EndCommandCheck,
        file_reads.FileReadCheck,
        files.FileExistsCheck,
        files.FilesChangedCheck,
        http.HttpRequestCheck,
        text.RegexCheck,
        text.ContainsCheck,
        text.ContainsAllCheck,
        text.ContainsAnyCheck,
        text.OccurrenceCountCheck,
        tools.ToolCalledCheck,
        tools.SkillUsedCheck,
        tools.BudgetCheck,
        values.FieldTrueCheck,
        values.EmptyCheck,
        values.NonEmptyCheck,
        values.AbsentCheck,
        values.MaxLengthCheck,
        values.JsonSchemaCheck,
        values.RubricCheck,
    )
    builtins = frozendict({predicate_class.type: predicate_class for predicate_class in builtin_classes})
    return Registry(_ENTRY_POINT_GROUP, builtins, _convert_plugin)


def _convert_plugin(name: str, plugin: object) -> type[Predicate]:
    """Return `plugin`, the value of the entry point `name`, as a guarded predicate class."""
    if not (isinstance(plugin, type) and issubclass(plugin, Predicate)):
        raise TypeError(f"the value must be a subclass of Predicate, not {plugin!r}")
    declared_type = getattr(plugin, "type", None)
    if declared_type != name:
        raise ValueError(
            f"{plugin.__name__}.type must equal the entry point's name {name!r}, not {declared_type!r}."
            f" Write `type = {name!r}` in the class, without an annotation"
        )
    plugin_guards.reject_reserved_fields(plugin)
    plugin_guards.install_validation_guard(plugin)
    plugin_guards.install_grade_guard(plugin)
    return plugin
