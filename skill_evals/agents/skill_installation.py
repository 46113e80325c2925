"""Installation of skills and rules in a workspace, and detection of the startup files that require --allow-exec.

A startup file is one from which an agent CLI would start a program or select a different provider.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from skill_evals.agents.adapters.base import AgentAdapter
from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS
from skill_evals.agents.skill_capabilities import (
    disable_skill_capabilities,
    find_skill_capabilities,
    has_inline_commands,
)
from skill_evals.model import limits
from skill_evals.model.episodes import Episode
from skill_evals.model.targets import Target
from skill_evals.text.markdown import split_front_matter
from skill_evals.workspace.requirements import is_git_config_path, is_in_git_directory, iter_input_files

# The files of every built-in CLI count for every agent, because a plain command may wrap any of them.
_BUILTIN_SETTINGS_PATTERN = "|".join(
    adapter.patterns.startup_file for adapter in BUILTIN_ADAPTERS.values() if adapter.patterns.startup_file
)
_CONFIG_DIRECTORY_NAMES = ("claude", "agents", "codex", "gemini", "opencode", "github")
# The Markdown files that define a skill, a subagent or a command.
_DEFINITION_PATTERN = rf"(?:.*/)?\.(?:{'|'.join(_CONFIG_DIRECTORY_NAMES)})/(?:skills?|agents|commands)/.*\.md"
_SAFE_SETTINGS_KEYS = frozenset({"$schema", "model", "theme", "language", "attribution", "includeCoAuthoredBy"})
_PLUGIN_MANIFEST_DIRECTORY = ".claude-plugin"

# A note is part of the evidence digest, so changing these texts would invalidate stored marks.
_OMITTED_FILE_NOTE = "Left out for want of --allow-exec, since it could start a program: {path}"
_DISABLED_CAPABILITIES_NOTE = "Switched off in the skill {name}, for want of --allow-exec: {capabilities}"


class TargetInstallation(Struct, frozen=True):
    """The files that install an episode's skills and rules."""

    files: dict[str, bytes]
    """The content of each file, by its path in the workspace."""
    notes: tuple[str, ...]
    """A description of each file or capability that was omitted."""


def build_installation(episode: Episode, adapter: AgentAdapter, *, allow_exec: bool) -> TargetInstallation:
    """Return the skills and rules of `episode` as files at the paths from which the CLI of `adapter` loads them.

    Unless `allow_exec`, omit startup files and disable the capabilities of each skill.
    """
    files = {}
    notes = []
    for path, content in _build_root_files(episode, adapter).items():
        if not allow_exec and _is_startup_file(path, content, adapter):
            notes.append(_OMITTED_FILE_NOTE.format(path=path))
        else:
            files[path] = content
    for skill in _list_skills(episode):
        skill_files = _build_skill_files(skill)
        if not allow_exec:
            skill_files, capabilities = _sanitize_skill_files(skill_files)
            if capabilities:
                notes.append(_DISABLED_CAPABILITIES_NOTE.format(name=skill.name, capabilities=", ".join(capabilities)))
        for path, content in skill_files.items():
            files[f"{adapter.skills_directory}/{skill.name}/{path}"] = content
    return TargetInstallation(files, tuple(notes))


def find_skill_with_unblocked_commands(episode: Episode, adapter: AgentAdapter) -> str | None:
    """Return the name of a skill of `episode` that has inline commands, unless `adapter` blocks them or loads none."""
    if adapter.skills_directory is None or adapter.capabilities.blocks_inline_commands:
        return None
    for skill in _list_skills(episode):
        for path, content in _build_skill_files(skill).items():
            if _is_skill_definition(path) and has_inline_commands(content.decode(errors="replace")):
                return skill.name
    return None


def find_input_startup_file(episode: Episode, adapter: AgentAdapter) -> str | None:
    """Return the path of the first input file or committed file of `episode` that is a startup file for `adapter`."""
    for path, input_file in iter_input_files(episode):
        if _is_startup_file(path, None, adapter) and _is_startup_file(path, input_file.read_bytes(), adapter):
            return path
    return None


def find_written_startup_file(directory: str, written_paths: Iterable[str], adapter: AgentAdapter) -> str | None:
    """Return the first of `written_paths` in `directory` that is a startup file for `adapter`, or None.

    A symbolic link at or in a configuration directory counts too, because it can redirect any file there.
    """
    for path in written_paths:
        if _is_in_config_directory(path, adapter) and Path(directory, path).is_symlink():
            return path
        if _has_startup_file(Path(directory), path, adapter):
            return path
    return None


def iter_startup_files(directory: Path, root: Path) -> Iterator[Path]:
    """Yield the startup files that any built-in CLI would find in `directory`, or in its ancestors up to `root`."""
    for search_directory in (directory, *directory.parents):
        if search_directory != directory and not search_directory.is_relative_to(root):
            continue
        for file_path in _iter_config_files(search_directory):
            relative_path = file_path.relative_to(search_directory).as_posix()
            if any(
                _has_startup_file(search_directory, relative_path, adapter) for adapter in BUILTIN_ADAPTERS.values()
            ):
                yield file_path


def _list_skills(episode: Episode) -> list[Target]:
    return [target for target in episode.installs if target.kind == "skill"]


def _build_skill_files(skill: Target) -> dict[str, bytes]:
    return skill.references | {"SKILL.md": skill.text.encode()}


def _is_skill_definition(path: str) -> bool:
    return posixpath.basename(path).lower() == "skill.md"


def _build_root_files(episode: Episode, adapter: AgentAdapter) -> dict[str, bytes]:
    """Return the rules file of `episode`, and the files that accompany its rules or a skill that is sent as text."""
    files = {path: content for path, content in episode.references.items() if path not in episode.files}
    rule_bodies = []
    for target in episode.installs:
        if target.kind == "rules":
            files = target.references | files
            # Front matter could limit a rule to some paths, but a rule under test must always load.
            _, body = split_front_matter(target.text)
            rule_bodies.append(body.encode())
    if rule_bodies:
        files[adapter.paths.rules_filename] = b"".join(rule_bodies)
    return files


def _sanitize_skill_files(skill_files: dict[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
    """Return `skill_files` without anything that starts a program, and a label for each thing that was removed."""
    sanitized_files = {}
    capabilities = []
    for path, content in skill_files.items():
        if is_in_git_directory(path):
            capabilities.append("its `.git`")
        elif _PLUGIN_MANIFEST_DIRECTORY in path.lower().split("/"):
            # A manifest would make the directory a plugin, which can have hooks and MCP servers.
            capabilities.append("its plugin manifest")
        elif _is_skill_definition(path):
            skill_text = content.decode(errors="replace")
            capabilities += find_skill_capabilities(skill_text)
            sanitized_files[path] = disable_skill_capabilities(skill_text).encode()
        else:
            sanitized_files[path] = content
    return sanitized_files, list(dict.fromkeys(capabilities))


def _iter_config_files(directory: Path) -> Iterator[Path]:
    """Yield the files directly in `directory`, and those anywhere in its configuration directories."""
    for entry in directory.iterdir():
        if entry.is_file() and entry.name != ".git":
            yield entry
    for name in _CONFIG_DIRECTORY_NAMES:
        for parent, subdirectories, filenames in os.walk(directory / f".{name}", followlinks=True):
            subdirectories[:] = [child for child in subdirectories if child not in ("worktrees", "node_modules")]
            for filename in filenames:
                yield Path(parent, filename)


def _is_in_config_directory(path: str, adapter: AgentAdapter) -> bool:
    """Return whether `path` starts with a built-in CLI's directory, or with that of the skills of `adapter`."""
    first_component = path.partition("/")[0].lower()
    if first_component[1:] in _CONFIG_DIRECTORY_NAMES:
        return True
    skills_directory = adapter.skills_directory or ""
    return first_component == skills_directory.partition("/")[0].lower()


def _has_startup_file(directory: Path, path: str, adapter: AgentAdapter) -> bool:
    """Return whether `directory` has a startup file at `path`. A file that is too large to inspect counts as one."""
    file_path = directory / path
    if not _is_startup_file(path, None, adapter) or not file_path.is_file():
        return False
    if file_path.stat().st_size > limits.MB:
        return True
    return _is_startup_file(path, file_path.read_bytes(), adapter)


def _is_startup_file(path: str, content: bytes | None, adapter: AgentAdapter) -> bool:
    """Return whether the file at `path` is a startup file. If `content` is None, return whether it could be one."""
    if is_git_config_path(path):  # Each built-in CLI runs git itself.
        return True
    normalized_path = posixpath.normpath(path.replace("\\", "/")).lower()
    if normalized_path == ".env" and adapter.capabilities.loads_dotenv:
        return True
    if re.fullmatch(_BUILTIN_SETTINGS_PATTERN, normalized_path, re.S):
        return content is None or not _has_only_safe_settings(content)
    # The safe keys are those of the built-in CLIs, so a file that only a plugin declares counts with any content.
    if adapter.patterns.startup_file and re.fullmatch(adapter.patterns.startup_file, normalized_path, re.S):
        return True
    if _is_definition_path(normalized_path, adapter):
        return content is None or bool(find_skill_capabilities(content.decode(errors="replace")))
    return False


def _is_definition_path(normalized_path: str, adapter: AgentAdapter) -> bool:
    """Return whether a built-in CLI or that of `adapter` loads `normalized_path` as a skill, subagent or command."""
    if re.fullmatch(_DEFINITION_PATTERN, normalized_path, re.S):
        return True
    if adapter.skills_directory is None or not normalized_path.endswith(".md"):
        return False
    return f"/{adapter.skills_directory.lower()}/" in f"/{normalized_path}"


def _has_only_safe_settings(content: bytes) -> bool:
    """Return whether `content` is a JSON object with only safe keys, and with permissions that grant nothing."""
    with suppress(ValueError, RecursionError):
        match json.loads(content):
            case {"permissions": dict(permissions), **other_settings}:
                return permissions.keys() <= {"deny", "ask"} and other_settings.keys() <= _SAFE_SETTINGS_KEYS
            case dict(settings):
                return settings.keys() <= _SAFE_SETTINGS_KEYS
    return False
