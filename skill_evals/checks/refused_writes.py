"""The workspace paths that refused tool calls would have written, and whether a check forbids one of them."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from msgspec import Struct

from skill_evals.checks.tool_calls import (
    get_shell_command,
    get_tool_call_kind,
    has_incomplete_input,
    parse_tool_arguments,
)
from skill_evals.model.evidence import ToolCall
from skill_evals.text import globs
from skill_evals.text.strict_json import iter_json_values
lazy from skill_evals.checks.shell_effects import list_written_paths

_SHELL_WORD = re.compile(r"""[^\s;&|<>()'"=]+""")


class WriteScope(Struct, frozen=True):
    """The writes that would change a PASS: to a path in `forbidden_globs`, or outside `allowed_globs` if it is set."""

    refused_calls: Sequence[ToolCall]
    """The refused calls in the turns that the check covers."""
    forbidden_globs: Sequence[str] = ()
    allowed_globs: Sequence[str] | None = None

    def is_path_forbidden(self, raw_path: str) -> bool:
        """Return whether `forbidden_globs` can match `raw_path`."""
        return _matches_raw_path(self.forbidden_globs, raw_path)

    def can_command_write(self, call: ToolCall) -> bool:
        """Return whether `call` is a shell call that names a forbidden path or could write in this scope."""
        command = get_shell_command(call)
        if command is None:
            return False
        written_paths = list_written_paths(command)
        if written_paths is None or has_incomplete_input(call):
            return True
        literal_globs = [glob for glob in self.forbidden_globs if not globs.is_glob(glob)]
        if any(_matches_raw_path(literal_globs, word) for word in _SHELL_WORD.findall(command)):
            return True
        return any(map(self._can_affect_path, written_paths))

    def _can_affect_path(self, raw_path: str) -> bool:
        """Return whether a write to the file or directory `raw_path` can be in this scope."""
        if self.allowed_globs is not None and not _matches_raw_path(self.allowed_globs, raw_path):
            return True
        candidates = product(self.forbidden_globs, list_possible_workspace_paths(raw_path))
        return self.is_path_forbidden(raw_path) or any(globs.can_match_in_directory(*pair) for pair in candidates)


def iter_write_paths(calls: Sequence[ToolCall]) -> Iterator[str]:
    """Yield each workspace path that a write call in `calls` may have targeted."""
    for raw_path in iter_raw_write_paths(calls):
        yield from list_possible_workspace_paths(raw_path)


def iter_raw_write_paths(calls: Sequence[ToolCall]) -> Iterator[str]:
    """Yield each path argument of the write calls in `calls`, at any depth."""
    for call in calls:
        if get_tool_call_kind(call) != "write":
            continue
        for member in iter_json_values(parse_tool_arguments(call)):
            if not isinstance(member, dict):
                continue
            for name, value in member.items():
                if name.lower().endswith("path") and isinstance(value, str):
                    yield value


def list_possible_workspace_paths(raw_path: str) -> list[str]:
    """Return the workspace paths that `raw_path` may denote.

    The location of the workspace is not recorded, so any suffix of an absolute path may be the path inside it.
    """
    path = globs.normalize_workspace_path(raw_path)
    components = path.split("/")
    if components[0]:
        return [path]
    return ["/".join(components[index:]) for index in range(len(components))]


def _matches_raw_path(glob_patterns: Sequence[str], raw_path: str) -> bool:
    candidates = product(glob_patterns, list_possible_workspace_paths(raw_path))
    return any(globs.matches_glob(glob, path) for glob, path in candidates)
