"""The host paths that the trials of a run can see."""

import fcntl
import os
import pwd
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import resources

from msgspec import Struct

from skill_evals.processes.executor import list_executor_paths
from skill_evals.processes.reaper import TEMP_DIRECTORY_PREFIX
from skill_evals.text.paths import iter_ancestors
from skill_evals.workspace.sandbox.environment import list_files_in_variables
from skill_evals.workspace.sandbox.installations import InstallationFinder, is_dependency_directory
from skill_evals.workspace.sandbox.locations import expand_globs, load_locations, resolve_directories
from skill_evals.workspace.sandbox.path_rules import PathAccess, PathRules, is_within_any, list_entries
from skill_evals.workspace.sandbox.project_files import list_sibling_modules, scan_project
from skill_evals.workspace.sandbox.rule_limit import limit_hidden_paths
from skill_evals.workspace.specs import WorkspaceConfig

_KERNEL_DIRECTORIES = ("/dev", "/proc", "/sys")
_OUTPUT_DESCRIPTORS = (1, 2)
_MACOS_MAX_PATH_BYTES = 1024

_policy_lock = threading.Lock()


class FilePolicy(Struct, frozen=True):
    rules: PathRules
    variables: dict[str, str] = {}
    """The variables that name the roots of the version managers."""
    home_files: Sequence[str] = ()
    """The exposed files that also appear in the trial's home directory, if they are in the user's."""


def get_file_policy(config: WorkspaceConfig) -> FilePolicy:
    """Return the policy for `config`. It is computed once for all trials of an agent, and must not be modified."""
    # Only these fields identify a run. The others may differ between its trials.
    run_config = WorkspaceConfig(
        base_directory=config.base_directory,
        cancellation_group=config.cancellation_group,
        permissions=config.permissions,
        user_directory=config.user_directory,
        kept_workspaces_directory=config.kept_workspaces_directory,
        agent_argv=tuple(config.agent_argv),
    )
    with _policy_lock:
        return _build_cached_policy(run_config, frozenset(os.environ.items()))


def build_system_rules() -> PathRules:
    """Return rules that expose only the system directories."""
    system = load_locations().system
    rules = PathRules()
    rules.allow_path(expand_globs(system.paths))
    rules.hide(expand_globs(system.excluded_paths))
    return rules


@lru_cache(maxsize=16)
def _build_cached_policy(config: WorkspaceConfig, _environment: frozenset[tuple[str, str]]) -> FilePolicy:
    """Build the policy for `config`. `_environment` is part of the cache key, because the policy depends on it."""
    return _PolicyBuilder(config).build_policy()


class _PolicyBuilder:
    """Collects the rules for `config`. Of two rules for the same path, the later one applies."""

    def __init__(self, config: WorkspaceConfig) -> None:
        self._config = config
        self._permissions = permissions = config.permissions
        self._project_root = permissions.project_root and os.path.realpath(permissions.project_root)
        self._allowed_paths = resolve_directories(permissions.readable_paths)
        self._search_directories = list(filter(os.path.isabs, os.get_exec_path()))
        self._home_directories = resolve_directories(_list_home_directories())
        shared_directories = resolve_directories([*load_locations().shared_directories, config.base_directory, "/"])
        shared_directories |= self._home_directories
        self._has_project = bool(self._project_root) and self._project_root not in shared_directories
        self._host_shared_directories = {*iter_ancestors(path) for path in shared_directories}
        self._shared_directories = {*self._host_shared_directories, *iter_ancestors(self._project_root)}
        self._rules = build_system_rules()
        self._finder = InstallationFinder(self._rules, self._shared_directories)

    def build_policy(self) -> FilePolicy:
        """Return the complete policy."""
        rules = self._rules
        self._hide_user_directories()
        variables = self._allow_version_managers()
        self._allow_programs()
        named_paths = _list_argument_paths(self._config.agent_argv)
        self._allow_named_paths(named_paths)
        package_directories = self._allow_sibling_modules(named_paths)
        default_home_files = map(os.path.expanduser, load_locations().home_files)
        allowed_paths = [*default_home_files, *self._expand_mount_points(self._permissions.readable_paths)]
        rules.allow_path(allowed_paths)
        rules.allow_path(filter(None, [self._config.user_directory]), PathAccess.READ_WRITE)
        self._hide_private_files(package_directories)
        rules.hide(filter(None, [*self._permissions.hidden_paths, self._config.kept_workspaces_directory]))
        rules.hide(_list_unix_sockets())
        rules.hide(filter(rules.is_exposed, _list_output_files()))
        # What the user names takes precedence over a rule that hides the same path.
        variable_patterns = (*self._permissions.pass_env, *load_locations().certificate_variables)
        named_files = [*filter(os.path.isfile, named_paths), *list_files_in_variables(os.environ, variable_patterns)]
        rules.allow_path(path for path in (*named_files, *allowed_paths) if not rules.is_reachable(path))
        limit_hidden_paths(rules)
        self._remove_redundant_project_rules()
        return FilePolicy(rules, variables, home_files=list(filter(os.path.isfile, allowed_paths)))

    def _hide_user_directories(self) -> None:
        """Hide the home directory, the project and the other trials, even inside a system directory such as /usr."""
        directories = filter(None, [*self._home_directories, self._project_root])
        self._rules.hide(path for path in directories if not is_within_any(path, self._allowed_paths))
        self._rules.hide([self._config.base_directory])

    def _allow_programs(self) -> None:
        """Allow the programs on PATH, and the Python that runs the executor and the fakes."""
        self._finder.allow_program(sys.executable)
        self._rules.allow_path(path for path in list_executor_paths() if path not in self._shared_directories)
        # pytest imports the plugin of this package, which an editable install keeps outside the virtual environment.
        self._rules.allow_path([str(resources.files("skill_evals"))])
        for directory in self._search_directories:
            self._finder.allow_search_directory(directory)

    def _expand_mount_points(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield `paths`, with each directory that a trial has its own version of replaced by its entries."""
        replaced_directories = resolve_directories(["/", "/tmp", self._config.base_directory])
        for path in paths:
            if os.path.realpath(path) not in replaced_directories:
                yield path
                continue
            for entry in list_entries(path):
                is_trial_directory = os.path.basename(entry).startswith(TEMP_DIRECTORY_PREFIX)
                if not is_trial_directory and not os.path.islink(entry) and entry not in _KERNEL_DIRECTORIES:
                    yield from self._expand_mount_points([entry])

    def _allow_version_managers(self) -> dict[str, str]:
        """Allow the installed version managers, and return the variables that name their roots."""
        variables = {}
        for manager in load_locations().version_managers.values():
            root = manager.find_root()
            if not root:
                continue
            entries = expand_globs(manager.entries, root)
            entries = [path for path in entries if os.path.realpath(path) not in self._shared_directories]
            if entries:
                self._rules.allow_path(entries)
                self._rules.hide(expand_globs(manager.excluded_entries, root))
                variables[manager.variable] = root
        return variables

    def _allow_named_paths(self, named_paths: Sequence[str]) -> None:
        """Allow the `named_paths` of the agent's command, and the project if one of them belongs to it."""
        for path in named_paths:
            if os.path.isfile(path):
                self._finder.allow_program(path)
            elif os.path.realpath(path) not in self._shared_directories:
                self._rules.allow_path([path])
        if self._has_project and any(map(self._is_project_file, named_paths)):
            self._rules.allow_path([self._permissions.project_root])

    def _allow_sibling_modules(self, named_paths: Sequence[str]) -> list[str]:
        """Allow the modules beside the scripts in `named_paths`, and return the directories of the Python packages."""
        excluded_directories = resolve_directories(self._permissions.hidden_paths)
        if self._has_project:
            excluded_directories.add(self._project_root)
        module_paths = []
        for script_path in map(os.path.realpath, filter(os.path.isfile, named_paths)):
            directory = os.path.dirname(script_path)
            if directory not in self._host_shared_directories and not self._rules.is_exposed(directory):
                module_paths += list_sibling_modules(script_path)
        module_paths = [path for path in module_paths if path not in self._shared_directories]
        module_paths = [path for path in module_paths if not is_within_any(path, excluded_directories)]
        self._rules.allow_path(module_paths)
        return [path for path in module_paths if os.path.isdir(path) and not is_dependency_directory(path)]

    def _is_project_file(self, path: str) -> bool:
        """Return whether `path` belongs to the project. A dependency on PATH, such as `.venv/bin/python`, does not."""
        directory = os.path.dirname(path)
        real_path = os.path.realpath(path)
        if directory in self._search_directories:
            return is_within_any(real_path, [self._project_root]) and "/node_modules/" not in real_path
        return any(is_within_any(other, [self._project_root]) for other in (real_path, os.path.realpath(directory)))

    def _hide_private_files(self, package_directories: Sequence[str]) -> None:
        """Hide the private files in the project, in the directory of --cli-cwd, and in `package_directories`."""
        roots = resolve_directories(filter(None, [self._config.user_directory, *package_directories]))
        if self._has_project and self._is_project_exposed():
            roots.add(self._project_root)
        for root in roots:
            scan = scan_project(root)
            for directory in filter(self._rules.is_exposed, scan.dependency_directories):
                self._rules.access_by_path[directory] = self._rules.get_access(directory)
                self._finder.allow_program(os.path.join(directory, "bin", "python"))
            allowed_paths = {path for path in self._allowed_paths if is_within_any(os.path.dirname(path), [root])}
            for path in scan.private_paths:
                if not is_within_any(path, allowed_paths):
                    # An ignored directory that is on PATH, or that the command names, retains its rule.
                    self._rules.access_by_path.setdefault(path, PathAccess.HIDDEN)

    def _is_project_exposed(self) -> bool:
        """Return whether a directory of the project is exposed, other than a dependency directory."""
        for path in (self._project_root, *self._rules.access_by_path):
            is_exposed = is_within_any(path, [self._project_root]) and self._rules.is_exposed(path)
            if is_exposed and os.path.isdir(path) and not self._is_project_dependency(path):
                return True
        return False

    def _is_project_dependency(self, path: str) -> bool:
        """Return whether `path` is in a dependency directory below the project root, which may itself be in one."""
        inner_directories = set(iter_ancestors(path)).difference(iter_ancestors(self._project_root))
        return any(map(is_dependency_directory, inner_directories))

    def _remove_redundant_project_rules(self) -> None:
        """Remove the rules that hide a path in a hidden directory of the project. There may be one for each case."""
        for path, access in list(self._rules.access_by_path.items()):
            parent = os.path.dirname(path)
            is_redundant = access is PathAccess.HIDDEN and not self._rules.is_exposed(parent)
            if is_redundant and is_within_any(parent, [self._project_root]):
                del self._rules.access_by_path[path]


def _list_home_directories() -> list[str]:
    """Return the home directory according to the environment, and according to the user database."""
    directories = [os.path.expanduser("~")]
    with suppress(KeyError):
        directories.append(pwd.getpwuid(os.getuid()).pw_dir)
    # The home directory of a service account may be a system directory.
    return [directory for directory in directories if directory not in ("/bin", "/sbin", "/usr/sbin")]


def _list_argument_paths(argv: Sequence[str]) -> list[str]:
    """Return the absolute paths of the files and directories in `argv`, also in `NAME=PATH` and in a shell script."""
    candidates = []
    for argument in argv:
        for word in (argument, *argument.split()):
            candidates += [word.strip("'\";"), word.partition("=")[2].strip("'\";")]
    paths = []
    for path in filter(os.path.isabs, dict.fromkeys(candidates)):
        is_file_or_directory = os.path.isfile(path) or os.path.isdir(path)
        if is_file_or_directory and not is_within_any(path, _KERNEL_DIRECTORIES):
            paths.append(path)
    return paths


def _list_output_files() -> list[str]:
    """Return the real paths of the files to which stdout and stderr are redirected. They receive expected answers."""
    paths = []
    for descriptor in _OUTPUT_DESCRIPTORS:
        with suppress(OSError):
            paths.append(_get_descriptor_path(descriptor))
    return [os.path.realpath(path) for path in paths if os.path.isabs(path) and os.path.isfile(path)]


def _get_descriptor_path(descriptor: int) -> str:
    """Return the path at which `descriptor` is open. Raise OSError if the system cannot report it."""
    if sys.platform == "darwin":
        path_buffer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MACOS_MAX_PATH_BYTES))
        return os.fsdecode(path_buffer.partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _list_unix_sockets() -> list[str]:
    """Return the paths of the sockets that Linux lists. A read-only mount does not prevent a connection to one."""
    paths = set()
    with suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as socket_table:
        for line in socket_table:
            columns = line.rstrip("\n").split(maxsplit=7)
            paths.add(columns[-1])
    return list(filter(os.path.isabs, paths))
