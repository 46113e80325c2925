"""Discovery and loading of the Claude plugin that a case tests."""

import posixpath

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.formats.base import LoadContext
from skill_evals.formats.external.case_assembly import load_skills_from_path
from skill_evals.model.diagnostics import Problem
from skill_evals.model.targets import Target
from skill_evals.project.documents import read_struct_file
from skill_evals.project.files import SKILL_FILENAME, Project
from skill_evals.text.paths import get_parent_path, iter_ancestors, join_path

_MANIFEST_DIRECTORY = ".claude-plugin"
_MANIFEST_PATH = f"{_MANIFEST_DIRECTORY}/plugin.json"


class _ClaudePluginManifest(Struct, frozen=True):
    name: str = ""
    skills: str | tuple[str, ...] = ()


class ClaudePlugin(Struct, frozen=True):
    """A plugin. Its `skills` include its commands."""

    name: str
    skills: tuple[Target, ...]
    has_subagents: bool = False


def find_claude_plugin_root(project: Project, directory: str) -> str | None:
    """Return the root of the plugin that contains `directory`, or None.

    A skill directory also counts as a plugin, and so does a directory that has only a marketplace manifest.
    """
    plugin_root = _find_ancestor_containing(project, directory, _MANIFEST_PATH, SKILL_FILENAME)
    if plugin_root is not None:
        return plugin_root
    return _find_ancestor_containing(project, directory, _MANIFEST_DIRECTORY)


def load_claude_plugin(load_context: LoadContext, directory: str) -> ClaudePlugin:
    """Load the plugin in `directory`, and report a warning if it has agents or hooks, which are not installed."""
    project = load_context.project
    manifest = _ClaudePluginManifest()
    manifest_root = _find_ancestor_containing(project, directory, _MANIFEST_PATH)
    if manifest_root is not None:
        manifest = read_struct_file(project, join_path(manifest_root, _MANIFEST_PATH), _ClaudePluginManifest)
    plugin_name = manifest.name or project.get_basename(directory)
    if load_context.target_loader.is_skill_directory(directory):
        return ClaudePlugin(plugin_name, (load_context.target_loader.load_target(directory),))

    skill_paths = ["skills"]
    if manifest_root == directory:
        skill_paths += [manifest.skills] if isinstance(manifest.skills, str) else manifest.skills
    skills = _load_plugin_skills(load_context, directory, skill_paths)

    ignored_components = [name for name in ("agents", "hooks") if project.is_directory(join_path(directory, name))]
    if ignored_components:
        component_names = " and ".join(ignored_components)
        message = f"the plugin's {component_names} are not installed: its cases run with its skills and commands"
        manifest_file = join_path(directory, _MANIFEST_PATH)
        project.load_problems.append(Problem("no-target", manifest_file, 1, message, severity="warning"))
    commands = _load_commands(load_context, join_path(directory, "commands"), skills)
    return ClaudePlugin(plugin_name, (*skills, *commands), has_subagents="agents" in ignored_components)


def list_suite_directories(project: Project, case_directory: str) -> list[str]:
    """Return `case_directory` and its ancestors below the root of its plugin, outermost first."""
    plugin_root = find_claude_plugin_root(project, get_parent_path(case_directory)) or ""
    directories = [ancestor for ancestor in iter_ancestors(case_directory) if len(ancestor) > len(plugin_root)]
    directories.reverse()
    return directories


def _find_ancestor_containing(project: Project, directory: str, *marker_paths: str) -> str | None:
    """Return `directory` or its nearest ancestor that contains one of `marker_paths`, or None."""
    for ancestor in iter_ancestors(directory):
        for marker_path in marker_paths:
            if project.exists(join_path(ancestor, marker_path)):
                return ancestor
    return None


def _load_plugin_skills(load_context: LoadContext, directory: str, relative_paths: list[str]) -> list[Target]:
    """Load the skills at `relative_paths` in `directory`, skipping paths that are missing or outside the project."""
    project = load_context.project
    skills = []
    for relative_path in relative_paths:
        path = posixpath.normpath(join_path(directory, relative_path))
        if project.exists(path) and project.contains_path(path):
            skills += load_skills_from_path(load_context, "" if path == "." else path)
    return skills


def _load_commands(load_context: LoadContext, directory: str, skills: list[Target]) -> list[Target]:
    """Load the commands in `directory` as skills, except those that have the name of one of `skills`.

    Claude offers a plugin's commands as skills, and graders refer to them as skills.
    """
    if not load_context.project.is_directory(directory):
        return []
    filenames = load_context.project.list_directory(directory).files
    command_names = [filename.removesuffix(".md") for filename in filenames if filename.endswith(".md")]
    skill_names = {skill.name for skill in skills}
    commands = []
    for name in sorted(command_names):
        if not name[:1].isalnum():
            continue
        command = load_context.target_loader.load_skill_without_references(directory, f"{name}.md")
        if name not in skill_names:
            commands.append(replace(command, name=name, path=command.file))
    return commands
