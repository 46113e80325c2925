"""The files and variables that make a trial's programs use its DNS server and trust its fake hosts."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from skill_evals.workspace.network.hosts import LOCALHOST, LOOPBACK_ADDRESS
from skill_evals.workspace.network.names import DNS_ADDRESS

_NSSWITCH_PATH = "/etc/nsswitch.conf"
_SYSTEM_BUNDLE_PATHS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
)
_EXTRA_CERTIFICATES_VARIABLE = "NODE_EXTRA_CA_CERTS"
_CERTIFICATE_PATTERN = rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]+-----END [A-Z0-9 ]*CERTIFICATE-----"
# By default, npm retries a refused connection for 70 seconds, and pip for 8.
_RETRY_VARIABLES = {
    "npm_config_fetch_retry_mintimeout": "100",
    "npm_config_fetch_retry_maxtimeout": "500",
    "PIP_RETRIES": "1",
}


class ClientConfig:
    """Writes configuration files to `directory`, and collects the `mounts` and `variables` that apply them."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self.mounts: dict[str, str] = {}
        self.variables = dict(_RETRY_VARIABLES)

    def configure_resolver(self, loopback_names: Iterable[str]) -> None:
        """Resolve `localhost` and `loopback_names` to the trial itself, and all other names with its DNS server."""
        names = " ".join([LOCALHOST, *loopback_names])
        self._mount_text("/etc/hosts", f"{LOOPBACK_ADDRESS} {names}\n::1 {LOCALHOST}\n")
        # The root search domain stops the resolver from appending the domain of the machine's host name.
        self._mount_text("/etc/resolv.conf", f"nameserver {DNS_ADDRESS}\nsearch .\n")
        nsswitch_text = _read_file(_NSSWITCH_PATH).decode(errors="replace")
        if nsswitch_text:
            self._mount_text(_NSSWITCH_PATH, re.sub(r"(?m)^\s*hosts:.*", "hosts: files dns", nsswitch_text))

    def configure_certificates(self, authority_pem: bytes, user_env: Mapping[str, str]) -> None:
        """Trust the system's bundle, the bundles that `user_env` names, and `authority_pem`, which may be empty.

        The user's bundles are copied, because their paths may be hidden in the sandbox.
        """
        system_paths = _resolve_files(_SYSTEM_BUNDLE_PATHS)
        user_paths = _resolve_files(
            user_env.get(name, "") for name in (*_BUNDLE_VARIABLES, _EXTRA_CERTIFICATES_VARIABLE)
        )
        if not (authority_pem or user_paths):
            return
        bundle_path = self._write_bundle("ca-bundle.pem", [*system_paths[:1], *user_paths], authority_pem)
        self.mounts |= dict.fromkeys(system_paths, bundle_path)
        self.variables |= dict.fromkeys(_BUNDLE_VARIABLES, bundle_path)
        self.variables[_EXTRA_CERTIFICATES_VARIABLE] = self._write_bundle("ca-extra.pem", user_paths, authority_pem)

    def _write_bundle(self, name: str, source_paths: Iterable[str], authority_pem: bytes) -> str:
        """Write the certificates in `source_paths`, without any private key, and `authority_pem`. Return the path."""
        certificates = []
        for path in source_paths:
            certificates += re.findall(_CERTIFICATE_PATTERN, _read_file(path))
        return self._write_file(name, b"\n".join([*dict.fromkeys(certificates), authority_pem]))

    def _mount_text(self, sandbox_path: str, text: str) -> None:
        self.mounts[sandbox_path] = self._write_file(os.path.basename(sandbox_path), text.encode())

    def _write_file(self, name: str, content: bytes) -> str:
        self._directory.mkdir(exist_ok=True)
        path = self._directory / name
        path.write_bytes(content)
        return str(path)


def _resolve_files(paths: Iterable[str]) -> list[str]:
    """Return the distinct real paths of those of `paths` that are files."""
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path)))


def _read_file(path: str) -> bytes:
    """Return the content of `path`, which is empty if it cannot be read."""
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
