"""Staging of a case's scaffold script.

The script runs in the sandbox, where the case directory is hidden, so it runs from a copy of the files that it needs.
"""

import posixpath
import re
import shlex

from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.input_files import read_input_directory
from skill_evals.model.input_files import InputFiles
from skill_evals.text.paths import get_parent_path, is_within, join_path

_STAGING_DIRECTORY = ".scaffold"
_PARENT_RELATIVE_PATH_PATTERN = re.compile(r"(?:\.\./)+\w[\w./-]*")
# The entries of a case directory that contain its expectations. They are never staged.
_PROTECTED_NAMES = ("prompt.md", "case.yaml", "graders", "mocks")


def stage_scaffold_files(load_context: LoadContext, case_directory: str, script_path: str) -> InputFiles:
    """Return the content of each file that the script at `script_path` needs, by its path in the workspace.

    These are the script, the other inputs in `case_directory`, and the paths in the script that start with `../`.
    """
    project = load_context.project
    listing = project.list_directory(case_directory)
    source_paths = [script_path]
    source_paths += [join_path(case_directory, name) for name in sorted(listing.files | listing.directories)]
    relative_paths = _PARENT_RELATIVE_PATH_PATTERN.findall(project.read_text(script_path))
    source_paths += [join_path(get_parent_path(script_path), relative_path) for relative_path in relative_paths]

    protected_paths = [join_path(case_directory, name) for name in _PROTECTED_NAMES]
    files = InputFiles()
    for path in map(posixpath.normpath, source_paths):
        if not project.exists(path) or not project.contains_path(path):
            continue
        if any(is_within(path, protected_path) for protected_path in protected_paths):
            continue
        files |= read_files_for_destination(load_context, path, join_path(_STAGING_DIRECTORY, path), case_directory)
    return files


def read_files_for_destination(
    load_context: LoadContext, source_path: str, destination: str, case_directory: str
) -> InputFiles:
    """Return the content of the file or directory `source_path`, by its paths after a copy to `destination`."""
    if not load_context.project.is_directory(source_path):
        return load_context.input_file_cache.read_input_file(source_path, destination)
    files = read_input_directory(load_context, source_path, case_directory)
    return files.map_paths(lambda path: join_path(destination, path))


def build_scaffold_command(script_path: str) -> str:
    """Return the shell command that runs the staged copy of `script_path`.

    The staged files are moved out of the workspace before the script starts, and deleted before the agent starts.
    """
    staged_script = shlex.quote(join_path(_STAGING_DIRECTORY, script_path))
    return f'copy=$(mktemp -d) && mv {_STAGING_DIRECTORY} "$copy/" && bash "$copy"/{staged_script} && rm -rf "$copy"'
