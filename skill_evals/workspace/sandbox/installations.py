"""Discovery of the files that a program needs in order to run: its symlink target, interpreter and libraries."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from skill_evals.text.paths import iter_ancestors
from skill_evals.workspace.sandbox.locations import expand_globs, load_locations, resolve_directories
from skill_evals.workspace.sandbox.path_rules import PathRules, is_within_any, list_entries, trace_symlinks

_PROGRAM_DIRECTORY_NAMES = ("bin", "sbin", "libexec")
_PREFIX_ENTRIES = (*_PROGRAM_DIRECTORY_NAMES, "lib", "lib64", "include", "share")
_INSTALLATION_MARKERS = ("pyvenv.cfg", "conda-meta", "go.env", "lib/jvm.cfg", "bin/m2.conf")
"""Entries that identify a directory as one installation: a virtual or conda environment, Go, a JDK or Maven."""
_INSTALLATION_CREDENTIALS = ("pip.conf", ".condarc", "etc/npmrc", "conf/settings.xml", "conda-meta/state")
_DEPENDENCY_DIRECTORY_NAMES = ("node_modules", ".venv")
"""A `.venv` has no `pyvenv.cfg` if conda created it."""
_DISTRIBUTION_DIRECTORIES = ("/usr/bin", "/usr/sbin")
# pip and uv write the second form if the interpreter's path is long or contains a space.
_INTERPRETER_PATTERN = re.compile(rb"#!/bin/sh\n'''exec' [\"']?(/[^\"'\n\0]+?)[\"']? \"\$0\"|#![ \t]*(/[^\s\0]+)")
_MAX_SHEBANG_BYTES = 1024


class InstallationFinder:
    """Adds programs and their installations to `rules`, but never one of `shared_directories` as a whole."""

    def __init__(self, rules: PathRules, shared_directories: Collection[str]) -> None:
        self._rules = rules
        self._shared_directories = shared_directories
        self._application_directories = resolve_directories(load_locations().application_directories)
        self._visited_paths: set[str] = set()

    def allow_search_directory(self, directory: str) -> None:
        """Allow the programs in `directory`, an entry of PATH."""
        if not os.path.isdir(directory):
            return
        real_directory = self._rules.follow_symlinks(directory)
        if real_directory not in self._shared_directories:
            self._rules.allow_path([real_directory])
            self._allow_installation(real_directory)
        for path in list_entries(real_directory):
            # The distribution's own programs need only the system directories.
            is_self_contained = real_directory in _DISTRIBUTION_DIRECTORIES and not os.path.islink(path)
            is_dotfile = os.path.basename(path).startswith(".")
            if not is_self_contained and not is_dotfile and os.access(path, os.X_OK):
                self.allow_program(path)

    def allow_program(self, path: str) -> None:
        """Allow the file at the absolute `path`, with its installation and that of its interpreter."""
        if path in self._visited_paths or not os.path.isfile(path):
            return
        self._visited_paths.add(path)
        real_path, symlinks = trace_symlinks(path)
        self._rules.symlinks |= symlinks
        self._rules.allow_path([real_path])
        # The interpreter of a virtual environment is a symlink, and needs the installations at both ends.
        for program_path in (*filter(os.path.isfile, symlinks), real_path):
            self._allow_installation(os.path.dirname(program_path))
        if os.access(real_path, os.X_OK):
            self._allow_application(os.path.dirname(real_path))
        interpreter_path = _read_interpreter_path(real_path)
        if interpreter_path:
            self.allow_program(interpreter_path)

    def _allow_installation(self, directory: str) -> None:
        """Allow the installation to which the programs in the real path `directory` belong."""
        if directory in self._visited_paths or directory in self._shared_directories:
            return
        self._visited_paths.add(directory)
        module_directories = [path for path in iter_ancestors(directory) if os.path.basename(path) == "node_modules"]
        if module_directories:
            self._rules.allow_path(module_directories[-1:])
        elif os.path.basename(directory) in _PROGRAM_DIRECTORY_NAMES:
            self._allow_prefix(os.path.dirname(directory))

    def _allow_application(self, directory: str) -> None:
        """Allow the real path `directory`, which contains a program, if it belongs to one application."""
        if directory not in self._shared_directories and is_within_any(directory, self._application_directories):
            self._rules.allow_path([directory])

    def _allow_prefix(self, prefix: str) -> None:
        """Allow the installation whose `bin` directory is in `prefix`."""
        if prefix in self._shared_directories:
            return
        if not expand_globs(_INSTALLATION_MARKERS, prefix):
            self._rules.allow_path(expand_globs(_PREFIX_ENTRIES, prefix))
            return
        self._rules.allow_path([prefix])
        self._rules.hide(expand_globs(_INSTALLATION_CREDENTIALS, prefix))
        base_directory = _read_base_interpreter_directory(prefix)
        if base_directory:
            self._allow_installation(self._rules.follow_symlinks(base_directory))


def is_dependency_directory(path: str) -> bool:
    """Return whether `path` is a virtual environment or a `node_modules` directory."""
    if os.path.basename(path) in _DEPENDENCY_DIRECTORY_NAMES:
        return os.path.isdir(path)
    return os.path.isfile(os.path.join(path, "pyvenv.cfg"))


def _read_interpreter_path(script_path: str) -> str | None:
    """Return the interpreter that the shebang of `script_path` names, or None if it has none."""
    with suppress(OSError), open(script_path, "rb", buffering=0) as script:
        match = _INTERPRETER_PATTERN.match(script.read(_MAX_SHEBANG_BYTES))
        if match:
            return os.fsdecode(match[1] or match[2])
    return None


def _read_base_interpreter_directory(prefix: str) -> str | None:
    """Return the directory of the Python that created the virtual environment `prefix`, or None if it is not one."""
    with suppress(OSError), open(os.path.join(prefix, "pyvenv.cfg"), errors="surrogateescape") as settings:
        for line in settings:
            key, _, value = map(str.strip, line.partition("="))
            if key == "home" and os.path.isabs(value):
                return value
    return None
