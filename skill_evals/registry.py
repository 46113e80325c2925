"""Named extensions: the built-in ones, and those that installed distributions declare as entry points."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
lazy from importlib import metadata

from skill_evals.errors import UsageError
from skill_evals.text.formatting import format_exception
from skill_evals.text.paths import iter_ancestors


class Registry[T]:
    """The extensions of one kind, by name. A plugin cannot replace a built-in name.

    `convert` turns the name of an entry point and its loaded object into an extension. It raises an exception that
    states the requirement if the object is not valid.
    """

    def __init__(self, entry_point_group: str, builtins: Mapping[str, T], convert: Callable[[str, object], T]) -> None:
        self.builtins = builtins
        self._entry_point_group = entry_point_group
        self._convert = convert
        self._loaded_plugins: dict[str, T] = {}

    def get(self, name: str) -> T | None:
        """Return the extension called `name`, or None. Scan the entry points only if `name` is not built in."""
        if name in self.builtins:
            return self.builtins[name]
        if name in self._entry_points:
            return self._load_plugin(name)
        return None

    def list_names(self) -> list[str]:
        """Return the built-in names and then the plugins' names, without importing any plugin."""
        return [*self.builtins, *self._entry_points]

    def load_plugins(self) -> list[T]:
        """Import every plugin, and return them sorted by name."""
        return [self._load_plugin(name) for name in self._entry_points]

    def get_provider(self, name: str) -> str | None:
        """Return the name and version of the distribution that provides `name`, or None if no plugin does."""
        if name in self.builtins or name not in self._entry_points:
            return None
        return _describe_distribution(self._entry_points[name][0])

    @cached_property
    def _entry_points(self) -> dict[str, list[metadata.EntryPoint]]:
        entry_points: dict[str, list[metadata.EntryPoint]] = {}
        for entry_point in _find_entry_points(self._entry_point_group):
            if entry_point.name not in self.builtins:
                entry_points.setdefault(entry_point.name, []).append(entry_point)
        return dict(sorted(entry_points.items()))

    def _load_plugin(self, name: str) -> T:
        if name in self._loaded_plugins:
            return self._loaded_plugins[name]
        entry_points = self._entry_points[name]
        providers = " and ".join(map(_describe_distribution, entry_points))
        prefix = f"cannot load entry point `{name}` of group {self._entry_point_group} from {providers}"
        if len(entry_points) > 1:
            raise UsageError(f"{prefix}: the name is ambiguous. Uninstall all but one of these distributions")
        try:
            plugin = self._convert(name, entry_points[0].load())
        except (Exception, SystemExit) as error:  # Importing third-party code can raise anything.
            raise UsageError(f"{prefix}: {format_exception(error)}") from error
        self._loaded_plugins[name] = plugin
        return plugin


def _find_entry_points(group: str) -> list[metadata.EntryPoint]:
    """Return the entry points in `group`, except those of distributions in the current directory or an ancestor.

    `python -m` and `PYTHONPATH` put these on `sys.path`, and a cloned repository must not be able to register code.
    """
    untrusted_directories = set(iter_ancestors(os.path.realpath(os.curdir)))
    search_path = [path for path in sys.path if os.path.realpath(path) not in untrusted_directories]
    entry_points: dict[tuple[str, str], metadata.EntryPoint] = {}
    for distribution in metadata.distributions(path=search_path):
        for entry_point in distribution.entry_points.select(group=group):
            # A distribution can occur twice on the path, and Python imports the first.
            entry_points.setdefault((distribution.name, entry_point.name), entry_point)
    return list(entry_points.values())


def _describe_distribution(entry_point: metadata.EntryPoint) -> str:
    assert entry_point.dist is not None
    return f"{entry_point.dist.name} {entry_point.dist.version}"
