"""Access to the settings, session logs and cloud logins that a CLI keeps on this machine."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
lazy import json5

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.invocation import AgentSettings, AuthRequirements, create_isolation_error
from skill_evals.model import limits

CloudProvider = Literal["aws", "google", "azure"]

_ASSIGNMENT_PATTERN = re.compile(r"""^[ \t]*(?:export |- )?([\w.-]+)[ \t]*[=:][ \t]*["']?([^\s"']+)""", re.M)
_AWS_REGION_VARIABLES = ("AWS_*REGION", "ANTHROPIC_*AWS_REGION")
_AZURE_RESOURCE_VARIABLES = ("AZURE_*RESOURCE_NAME", "ANTHROPIC_FOUNDRY_RESOURCE")


class _CloudLogin(Struct, frozen=True):
    """The locations of a cloud provider's credentials, and its hosts."""

    env_patterns: tuple[str, ...]
    config_directory: str
    """A path relative to the home directory."""
    hosts: tuple[str, ...]
    """The model and token hosts that depend on no AWS region or Azure resource name."""
    secret_globs: tuple[str, ...]
    """The files in `config_directory` that contain secrets."""
    file_variables: tuple[str, ...] = ()
    """The variables whose values are paths of credential files."""


_CLOUD_LOGINS: frozendict[CloudProvider, _CloudLogin] = frozendict(
    {
        "aws": _CloudLogin(
            env_patterns=("AWS_*",),
            config_directory=".aws",
            hosts=endpoints.AWS_LOGIN_HOSTS,
            secret_globs=("credentials", "sso/cache/*.json"),
            file_variables=("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        ),
        "google": _CloudLogin(
            env_patterns=("GOOGLE_*", "GCLOUD_*", "CLOUDSDK_*", "CLOUD_ML_REGION", "VERTEX_*"),
            config_directory=".config/gcloud",
            hosts=(*endpoints.VERTEX_HOSTS, *endpoints.GOOGLE_LOGIN_HOSTS, *endpoints.GOOGLE_FEDERATION_HOSTS),
            secret_globs=("application_default_credentials.json",),
            file_variables=("GOOGLE_APPLICATION_CREDENTIALS",),
        ),
        "azure": _CloudLogin(
            env_patterns=("AZURE_*",),
            config_directory=".azure",
            hosts=endpoints.AZURE_LOGIN_HOSTS,
            secret_globs=("msal_token_cache.json",),
        ),
    }
)


def get_config_directory(variable: str, default: str) -> Path:
    """Return the absolute path that the environment `variable` names, or else `default` in the home directory."""
    return Path(os.environ.get(variable) or Path.home() / default).absolute()


def read_settings_file(path: Path, parse: Callable[[str], Any]) -> AgentSettings:
    """Return the settings that `parse` reads from the text of `path`. A missing or blank file has none.

    Raise UsageError if the file cannot be read or parsed.
    """
    if not path.is_file():
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        return dict(parse(text)) if text else {}
    except (OSError, ValueError, TypeError) as error:
        raise create_isolation_error(f"{path} cannot be read ({error})") from None


def parse_jsonc(text: str) -> Any:
    """Parse `text` as JSON with comments. Passing this function as a value does not import json5."""
    return json5.loads(text)


def select_keys(settings: Any, keys: Collection[str]) -> AgentSettings:
    """Return the entries of `settings` whose key is in `keys`, or an empty dict if `settings` is not a dict."""
    if not isinstance(settings, dict):
        return {}
    return {key: value for key, value in settings.items() if key in keys}


def select_variables(variables: Mapping[str, str], patterns: Sequence[str]) -> dict[str, str]:
    """Return the `variables` whose name matches a glob in `patterns`."""
    selected_variables = {}
    for name, value in variables.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            selected_variables[name] = value
    return selected_variables


def read_log_tail(path: Path) -> str:
    """Return the last `MAX_REPLY_BYTES` of the log `path`, or an empty string if it is not a regular file.

    An agent with a shell could have replaced the log with anything, such as a symbolic link.
    """
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - limits.MAX_REPLY_BYTES))
        return file.read(limits.MAX_REPLY_BYTES).decode(errors="replace")


def parse_assignments(text: str) -> list[tuple[str, str]]:
    """Return the name and value of each `NAME=VALUE` or `NAME: VALUE` line in `text`, a dotenv, INI or YAML file."""
    return _ASSIGNMENT_PATTERN.findall(text)


def read_dotenv(path: Path) -> dict[str, str]:
    """Return the variables in the dotenv file `path`. A missing file has none."""
    return read_settings_file(path, parse_assignments)


def add_link_targets(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` and the targets of the symbolic links directly in them, such as a skill kept with dotfiles."""
    all_paths = []
    for path in paths:
        links = filter(Path.is_symlink, path.glob("*"))
        all_paths += [path, *map(Path.resolve, links)]
    return all_paths


def get_cloud_requirements(
    provider: CloudProvider, environment: Mapping[str, str], options: Any = None
) -> AuthRequirements:
    """Return the variables, files and hosts of `provider`, including the files that `environment` names.

    `options` are the CLI's settings for the provider, which may have a `region` or a `resourceName`. The files are
    read-only, because a cloud provider's settings can name a program to run.
    """
    login = _CLOUD_LOGINS[provider]
    config_directory = Path.home() / login.config_directory
    credential_files = [Path(environment[name]) for name in login.file_variables if environment.get(name)]
    stored_files = [*config_directory.glob(pattern) for pattern in login.secret_globs]
    return AuthRequirements(
        env_patterns=login.env_patterns,
        readable_paths=[config_directory, *credential_files],
        model_hosts=[*_list_configured_cloud_hosts(provider, environment, options), *login.hosts],
        secret_files=[*stored_files, *credential_files],
    )


def _list_configured_cloud_hosts(provider: CloudProvider, environment: Mapping[str, str], options: Any) -> list[str]:
    """Return the hosts of `provider` for the regions or the resource names in `environment` and `options`."""
    if provider == "aws":
        regions = select_variables(environment, _AWS_REGION_VARIABLES) | select_keys(options, ["region"])
        return endpoints.list_aws_hosts([*map(str, regions.values()), *_read_aws_profile_regions(environment)])
    if provider == "azure":
        names = select_variables(environment, _AZURE_RESOURCE_VARIABLES) | select_keys(options, ["resourceName"])
        return endpoints.list_azure_hosts(map(str, names.values()))
    return []


def _read_aws_profile_regions(environment: Mapping[str, str]) -> list[str]:
    """Return the regions of all profiles in the AWS files that `environment` selects. One may refer to another."""
    paths = (
        environment.get("AWS_CONFIG_FILE") or "~/.aws/config",
        environment.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
    )
    assignments = []
    for path in paths:
        with suppress(OSError):
            assignments += parse_assignments(Path(path).expanduser().read_text(encoding="utf-8", errors="replace"))
    return [value for name, value in assignments if name in ("region", "sso_region")]
