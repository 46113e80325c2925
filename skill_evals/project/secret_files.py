"""Detection of the files that hold credentials, by name and, where the name is ambiguous, by content."""

import re

from skill_evals.errors import InputError
from skill_evals.project.files import Project

_ENVIRONMENT_FILENAME_PATTERN = re.compile(r"\.env(?:rc|s|\d+)?(?:[-_.~].*)?|.+\.env", re.IGNORECASE)
_TEMPLATE_FILENAME_PATTERN = re.compile(r"(?:^|[-_.])(?:example|sample|template|tmpl|dist)(?:[-_.]|$)", re.IGNORECASE)
_CREDENTIAL_NAME_PATTERN = re.compile(
    r"""\.(?:ssh|aws|azure|gnupg|kube|secrets?|netrc|pgpass|pypirc|git-credentials|htpasswd|vault-token|dev\.vars)
    | \.(?:boto|s3cfg|dockercfg|terraformrc|my\.cnf|\w+_history)
    | id_(?:rsa|dsa|ecdsa|ed25519) | settings\.local\.json | .+\.(?:p12|pfx)
    | \.?(?:credentials|secrets)\.(?:json|ya?ml|toml) | \.credentials | client_secret.*\.json""",
    re.IGNORECASE | re.VERBOSE,
)
_CREDENTIAL_PATH_PATTERN = re.compile(r"(?:^|/)(?:\.docker/config\.json|\.config/(?:gh|gcloud))$")
_AMBIGUOUS_FILENAME_PATTERN = re.compile(r"\.npmrc|\.yarnrc\.yml|.+\.(?:pem|key)|.*service[-_]?account.*\.json")
# A value that starts with `$` refers to an environment variable.
_CREDENTIAL_CONTENT_PATTERN = re.compile(
    rb"""PRIVATE KEY-----|(?:_auth|authToken|_password)\s*[=:]\s*+["']?+[^$\s]""", re.IGNORECASE
)
_INSPECTED_BYTES = 16 * 1024


def is_environment_filename(name: str) -> bool:
    """Return whether `name` is that of a file such as `.env`. A template such as `.env.example` does not count."""
    return bool(_ENVIRONMENT_FILENAME_PATTERN.fullmatch(name)) and not _TEMPLATE_FILENAME_PATTERN.search(name)


def is_secret_path(project: Project, path: str) -> bool:
    """Return whether the file or directory `path`, which is inside the root of `project`, holds credentials."""
    name = project.get_basename(path)
    if (
        is_environment_filename(name)
        or _CREDENTIAL_NAME_PATTERN.fullmatch(name)
        or _CREDENTIAL_PATH_PATTERN.search(path)
    ):
        return True
    if not _AMBIGUOUS_FILENAME_PATTERN.fullmatch(name) or not project.is_file(path):
        return False
    try:
        return bool(_CREDENTIAL_CONTENT_PATTERN.search(project.read_head(path, _INSPECTED_BYTES)))
    except InputError:
        return True
