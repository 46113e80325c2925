"""The environment of a program that runs with --allow-exec.

Such a program may run anything, so it inherits only the variables that are known not to contain the user's secrets.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

from skill_evals.workspace.files import write_files
from skill_evals.workspace.git_repository import BASE_GIT_CONFIG

_ALLOWED_VARIABLE_PATTERNS = (
    "PATH HOME USER LOGNAME SHELL TERM COLORTERM TZ LANG LANGUAGE LC_* NO_PROXY NODE_PATH NODE_OPTIONS NODE_ENV "
    "PYTHONPATH PYTHONIOENCODING PYTHONWARNINGS PYENV_VERSION RBENV_VERSION RUSTUP_TOOLCHAIN CONDA_DEFAULT_ENV "
    "LD_LIBRARY_PATH DYLD_LIBRARY_PATH PKG_CONFIG_PATH CLASSPATH GOPATH GOFLAGS GEM_PATH PERL5LIB CC CXX "
    "XDG_*_HOME XDG_*_DIRS __CF_USER_TEXT_ENCODING "
    "SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT USERNAME OS PROCESSOR_* NUMBER_OF_PROCESSORS HOMEDRIVE HOMEPATH"
)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_BOOLEAN_VALUES = frozenset({"", "0", "1", "true", "false", "yes", "no", "on", "off"})
_CREDENTIAL_NAME_PATTERN = re.compile(
    r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|KUBECONFIG|NETRC|DOCKER_|GNUPG|GH_CONFIG|KRB5", re.IGNORECASE
)
_HOST_PATH_VARIABLES = frozenset({"OLDPWD", "XDG_RUNTIME_DIR", "BASH_ENV", "ENV", "ZDOTDIR"})
"""Variables that are not secret, but that would direct a program to the user's files outside the workspace."""
_UPDATE_CHECK_VARIABLES = {
    "NO_UPDATE_NOTIFIER": "1",
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_NO_EXTENSION_UPDATE_NOTIFIER": "1",
    "DENO_NO_UPDATE_CHECK": "1",
    "HOMEBREW_NO_AUTO_UPDATE": "1",
    "CHECKPOINT_DISABLE": "1",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "1",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
}
"""Variables that stop the requests that programs make on their own, above all on their first run."""


def remove_secret_variables(
    env: Mapping[str, str], pass_env: Collection[str], auth_patterns: Collection[str]
) -> dict[str, str]:
    """Return `env` without the inherited variables that could contain a secret.

    A variable is retained if its name matches a glob pattern in `pass_env` or `auth_patterns`, or if its value differs
    from that in this process. If there are any `auth_patterns`, so are proxy URLs that contain credentials.
    """
    allowed_patterns = (*_ALLOWED_VARIABLE_PATTERNS.split(), *pass_env, *auth_patterns)
    if auth_patterns:
        allowed_patterns += _PROXY_VARIABLES
    allowed_name_pattern = _compile_name_patterns(allowed_patterns)
    retained_variables = {}
    for name, value in env.items():
        is_allowed = allowed_name_pattern.match(name) or not _is_inherited(name, value)
        if is_allowed or _is_safe_to_inherit(name, value):
            retained_variables[name] = value
    return retained_variables


def remove_inherited_git_variables(env: Mapping[str, str], pass_env: Collection[str]) -> dict[str, str]:
    """Return `env` without the inherited `GIT_*` variables, except those that match a glob in `pass_env`.

    A variable such as GIT_DIR, which is set inside a git hook, would point git at the user's own repository.
    """
    inherited_names = {name for name in _list_removable_names(env, pass_env) if name.startswith("GIT_")}
    return {name: value for name, value in env.items() if name not in inherited_names}


def remove_proxy_variables(env: Mapping[str, str], pass_env: Collection[str]) -> dict[str, str]:
    """Return `env` without the inherited proxy variables, except those that match a glob in `pass_env`."""
    proxy_names = {name for name in _list_removable_names(env, pass_env) if name.upper() in _PROXY_VARIABLES}
    return {name: value for name, value in env.items() if name not in proxy_names}


def remove_invisible_paths(
    env: Mapping[str, str], retained_patterns: Collection[str], is_visible: Callable[[str], bool]
) -> dict[str, str]:
    """Return `env` without the absolute paths in inherited variables for which `is_visible` is False.

    A variable that names no other path is removed. One that matches a glob in `retained_patterns` is unchanged.
    """
    variables = dict(env)
    for name in _list_removable_names(env, retained_patterns):
        entries = env[name].split(os.pathsep)
        visible_entries = [entry for entry in entries if not _is_absolute_path(entry) or is_visible(entry)]
        if visible_entries:
            variables[name] = os.pathsep.join(visible_entries)
        else:
            del variables[name]
    return variables


def build_home_variables(home_directory: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for the empty `home_directory`, except those to which `env` gives a value of its own."""
    variables = {name: value for name, value in _UPDATE_CHECK_VARIABLES.items() if name not in env}
    if "HOME" not in env or _is_inherited("HOME", env["HOME"]):
        variables["HOME"] = home_directory
    return variables


def list_files_in_variables(env: Mapping[str, str], name_patterns: Collection[str]) -> list[str]:
    """Return the files that the variables in `env` point to, for the names that match a glob in `name_patterns`."""
    name_pattern = _compile_name_patterns(tuple(name_patterns))
    values = [value for name, value in env.items() if name_pattern.match(name)]
    return [value for value in values if os.path.isabs(value) and os.path.isfile(value)]


def build_temp_variables(temp_directory: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that redirect temporary files and caches to `temp_directory`.

    Omit any variable to which `env` gives a value that is not inherited.
    """
    cache_directory = os.path.join(temp_directory, ".cache")
    variables = {
        "TMPDIR": temp_directory,
        "TEMP": temp_directory,
        "TMP": temp_directory,
        "XDG_CACHE_HOME": cache_directory,
        "npm_config_cache": os.path.join(cache_directory, "npm"),
    }
    return {name: value for name, value in variables.items() if name not in env or _is_inherited(name, env[name])}


def create_git_environment(directory: str) -> dict[str, str]:
    """Write a git config to `directory`, and return the variables that select it.

    It defines an author, and replaces the user's configuration and hooks.
    """
    write_files(directory, {".gitconfig": BASE_GIT_CONFIG + b"[core]\n\texcludesFile =\n\tattributesFile =\n"})
    return {
        "GIT_CONFIG_GLOBAL": os.path.join(directory, ".gitconfig"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_EDITOR": "true",
        "GIT_TERMINAL_PROMPT": "0",
    }


def _list_removable_names(env: Mapping[str, str], retained_patterns: Collection[str]) -> list[str]:
    """Return the names of the inherited variables in `env` that match no glob in `retained_patterns`."""
    retained_name_pattern = _compile_name_patterns(tuple(retained_patterns))
    return [name for name, value in env.items() if _is_inherited(name, value) and not retained_name_pattern.match(name)]


def _is_absolute_path(text: str) -> bool:
    """Return whether `text` is an absolute path, and not the part of a URL that follows the scheme."""
    return os.path.isabs(text) and not text.startswith("//")


def _is_inherited(name: str, value: str) -> bool:
    """Return whether the variable `name` has `value` in this process."""
    return value == os.environ.get(name)


def _is_safe_to_inherit(name: str, value: str) -> bool:
    """Return whether `value` cannot be a secret: a boolean, an existing path, or a proxy URL without credentials.

    `name` alone cannot show that a variable is safe, only that it is not.
    """
    if name in _HOST_PATH_VARIABLES or _CREDENTIAL_NAME_PATTERN.search(name):
        return False
    if name.upper() in _PROXY_VARIABLES:
        return "@" not in value
    if value.lower() in _BOOLEAN_VALUES:
        return True
    return os.path.isabs(value) and (os.path.isdir(value) or os.path.isfile(value))


@lru_cache(maxsize=64)
def _compile_name_patterns(glob_patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Return a case-insensitive regex that matches any of `glob_patterns`, and nothing if there are none."""
    alternatives = "|".join(map(fnmatch.translate, glob_patterns))
    return re.compile(alternatives or "(?!)", re.IGNORECASE)
