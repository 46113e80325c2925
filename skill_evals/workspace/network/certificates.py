"""The certificate authority of the fake hosts. It exists only in memory, and all trials of a process share it."""

import ssl
import threading
from functools import cache

import trustme

_MAX_COMMON_NAME_LENGTH = 64
_PLACEHOLDER_IDENTITY = "fake@example.invalid"  # One is required, and a DNS name would override the common name.

_lock = threading.Lock()


def get_authority_pem() -> bytes:
    """Return the certificate that clients must trust."""
    with _lock:
        return _create_authority().cert_pem.bytes()


def get_server_context(host: str) -> ssl.SSLContext:
    """Return a TLS server context with a certificate for `host`."""
    with _lock:
        return _create_server_context(host)


@cache
def _create_authority() -> trustme.CA:
    return trustme.CA(organization_name="skill-eval")


@cache
def _create_server_context(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    try:
        certificate = _create_authority().issue_cert(host)
    except UnicodeError:  # IDNA rejects a name such as `my_api.test`. Most clients accept it as the common name.
        certificate = _create_authority().issue_cert(_PLACEHOLDER_IDENTITY, common_name=host[:_MAX_COMMON_NAME_LENGTH])
    certificate.configure_cert(context)
    return context
