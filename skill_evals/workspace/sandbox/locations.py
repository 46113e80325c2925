"""The standard locations of the system and of version managers, as `locations.toml` lists them."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec.toml
from msgspec import Struct


class SystemLocations(Struct, frozen=True, forbid_unknown_fields=True):
    paths: Sequence[str]
    excluded_paths: Sequence[str]


class VersionManager(Struct, frozen=True, forbid_unknown_fields=True):
    variable: str
    roots: Sequence[str]
    entries: Sequence[str] = (".",)
    excluded_entries: Sequence[str] = ()

    def find_root(self) -> str | None:
        """Return the directory that `variable` names, or else the first of `roots` that exists."""
        for root in (os.environ.get(self.variable, ""), *map(os.path.expanduser, self.roots)):
            if os.path.isabs(root) and os.path.isdir(root):
                return root
        return None


class StandardLocations(Struct, frozen=True, forbid_unknown_fields=True):
    """The content of `locations.toml`, whose comments describe the fields."""

    certificate_variables: Sequence[str]
    home_files: Sequence[str]
    shared_directories: Sequence[str]
    application_directories: Sequence[str]
    system: SystemLocations
    version_managers: Mapping[str, VersionManager]


@cache
def load_locations() -> StandardLocations:
    """Read and validate `locations.toml`."""
    content = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(content, type=StandardLocations)


def expand_globs(patterns: Iterable[str], directory: str = "/") -> list[str]:
    """Return the absolute paths that match `patterns`, which are absolute or relative to `directory`."""
    paths = []
    for pattern in patterns:
        paths += [os.path.join(directory, match) for match in glob.glob(pattern, root_dir=directory)]
    return paths


def resolve_directories(paths: Iterable[str]) -> set[str]:
    """Return the real path of each of `paths`, in which `~` is the user's home directory."""
    return {os.path.realpath(os.path.expanduser(path)) for path in paths}
