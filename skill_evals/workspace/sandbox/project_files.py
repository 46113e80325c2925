"""Classification of the files in a directory of the user's that the sandbox exposes, such as the project."""

import os
import re

from msgspec import Struct

from skill_evals.project.ignored_paths import list_ignored_paths, list_ignored_paths_outside_git
from skill_evals.workspace.sandbox.installations import is_dependency_directory
from skill_evals.workspace.sandbox.path_rules import list_entries

_PRIVATE_NAME_PATTERN = re.compile(r"\.git|\.envrc|\.env\..*|.*\.env")
"""The names that are private even if git does not ignore them."""
_MODULE_SUFFIX_GROUPS = ((".py",), (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts"))


class ProjectScan(Struct, frozen=True):
    private_paths: list[str] = []
    dependency_directories: list[str] = []
    """The virtual environments and `node_modules` directories, which are visible although git ignores them."""


def scan_project(root: str) -> ProjectScan:
    """Find the private paths and the dependency directories under the real path `root`.

    Outside a repository, every name that starts with a dot is private too.
    """
    scan = ProjectScan()
    _scan_repository(root, scan)
    return scan


def list_sibling_modules(script_path: str) -> list[str]:
    """Return the modules and packages beside the real path `script_path` that are in its language and not private."""
    suffixes = next((group for group in _MODULE_SUFFIX_GROUPS if script_path.endswith(group)), None)
    if suffixes is None:
        return []
    directory = os.path.dirname(script_path)
    ignored_paths = list_ignored_paths(directory) or set()
    module_paths = []
    for path in list_entries(directory):
        name = os.path.basename(path)
        if name.startswith(".") or os.path.islink(path):
            continue
        if ".py" in suffixes:
            is_package = os.path.isfile(os.path.join(path, "__init__.py"))
        else:
            is_package = name in ("node_modules", "package.json")
        is_module = name.endswith(suffixes) and os.path.isfile(path)
        is_private = path in ignored_paths and not is_dependency_directory(path)
        if (is_module or is_package) and not is_private:
            module_paths.append(path)
    return module_paths


def _scan_repository(root: str, scan: ProjectScan) -> None:
    """Add the paths under `root` to `scan`. A nested repository is scanned with its own ignore rules."""
    ignored_paths = list_ignored_paths(root)
    is_repository = ignored_paths is not None
    if ignored_paths is None:
        ignored_paths = list_ignored_paths_outside_git(root)
    directories_with_ignored_modules = {os.path.dirname(path) for path in ignored_paths if path.endswith(".py")}
    pending_paths = list_entries(root)
    while pending_paths:
        path = pending_paths.pop()
        parent, name = os.path.split(path)
        is_directory = os.path.isdir(path)
        is_private = path in ignored_paths or _PRIVATE_NAME_PATTERN.fullmatch(name)
        if is_dependency_directory(path):
            scan.dependency_directories.append(path)
        elif os.path.islink(path):
            continue  # The rule of its target applies.
        elif name == "__pycache__" and parent not in directories_with_ignored_modules:
            continue  # It reveals only visible modules, and hiding it would cost a mount for each package.
        elif is_private or (name.startswith(".") and not is_repository):
            scan.private_paths.append(path)
            scan.dependency_directories.extend(filter(is_dependency_directory, list_entries(path)))
        elif is_directory and os.path.lexists(os.path.join(path, ".git")):
            _scan_repository(path, scan)
        elif is_directory:
            pending_paths += list_entries(path)
