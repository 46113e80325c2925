"""The hosts that an agent CLI needs to reach its model: the documented ones, and those that the user configured.

Each is a `HOST[:PORT]` glob, like a value of --allow-host.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

lazy from skill_evals.workspace.network.hosts import parse_host_pattern

# https://code.claude.com/docs/en/network-config, "Network access requirements"
ANTHROPIC_HOSTS = ("api.anthropic.com",)
ANTHROPIC_LOGIN_HOSTS = ("claude.ai", "platform.claude.com")

# OpenAI publishes no list for codex. These are the defaults in codex 0.182.0 of `openai_base_url`, of
# `chatgpt_base_url`, and of the URL that refreshes a ChatGPT login.
OPENAI_HOSTS = ("api.openai.com",)
CHATGPT_HOSTS = ("chatgpt.com",)
OPENAI_LOGIN_HOSTS = ("auth.openai.com",)

# Google publishes no list for gemini. These are the endpoints in gemini 0.72.0 for an API key, for a Google
# sign-in and for Vertex AI, and those that refresh a token and identify its account.
GEMINI_HOSTS = ("generativelanguage.googleapis.com",)
CODE_ASSIST_HOSTS = ("cloudcode-pa.googleapis.com",)
VERTEX_HOSTS = ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com")
GOOGLE_LOGIN_HOSTS = ("oauth2.googleapis.com", "www.googleapis.com")
GOOGLE_FEDERATION_HOSTS = ("sts.googleapis.com", "iamcredentials.googleapis.com")

# From URLs and templates in the executables, for a given region. claude 2.1.361 has `bedrock` and
# `aws-external-anthropic`, opencode 1.19.6 has `sts.amazonaws.com`, and both have the others. Where a template ends
# with the partition's DNS suffix, only `amazonaws.com` is listed.
_AWS_HOST_TEMPLATES = (
    *("bedrock-runtime.{}.amazonaws.com", "bedrock.{}.amazonaws.com"),
    *("bedrock-mantle.{}.api.aws", "aws-external-anthropic.{}.api.aws"),
    *("sts.{}.amazonaws.com", "portal.sso.{}.amazonaws.com", "oidc.{}.amazonaws.com"),
)
AWS_LOGIN_HOSTS = ("sts.amazonaws.com",)
_DEFAULT_AWS_REGION = "us-east-1"
# This excludes labels such as `s3` and `s3-us-west-2`, under which any customer can register a bucket.
_AWS_REGION_PATTERN = re.compile(r"[a-z]{2,4}(?:-[a-z]+)+-\d+")
# From URL templates in the executable of opencode 1.19.6, for a given resource name.
_AZURE_HOST_TEMPLATES = ("{}.services.ai.azure.com", "{}.openai.azure.com", "{}.cognitiveservices.azure.com")
_AZURE_RESOURCE_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}")
# The executable of claude 2.1.361 contains this host name.
AZURE_LOGIN_HOSTS = ("login.microsoftonline.com",)

# https://docs.github.com/en/copilot/reference/copilot-allowlist-reference, without its hosts for telemetry, for code
# completion and for the interactive sign-in. copilot looks up the account of a token at api.github.com.
COPILOT_HOSTS = ("*.githubcopilot.com",)
COPILOT_LOGIN_HOSTS = ("api.github.com",)

# From the URLs `https://openrouter.ai/api/v1` and `https://opencode.ai/zen` in the executable of opencode 1.19.6.
OPENROUTER_HOSTS = ("openrouter.ai",)
OPENCODE_HOSTS = ("opencode.ai",)

OLLAMA_PORT = 11434
LM_STUDIO_PORT = 1234

_DEFAULT_PORT_BY_SCHEME = frozendict(http=80, https=443, ws=80, wss=443)
_ENDPOINT_NAME_PATTERN = re.compile(r"(?:base_?url|api_?base|endpoint|endpoint_url(?:_\w+)?|^api)$", re.I)
# A URL, alone or as the value of an option, a variable or a setting.
_URL_ARGUMENT_PATTERN = re.compile(r"""(?:[\w.-]+=)*["']?(\w+://[^\s"']+)["']?""")


def list_loopback_hosts(port: int) -> tuple[str, ...]:
    """Return the hosts under which a client reaches a server on `port` of this machine."""
    return f"127.0.0.1:{port}", f"localhost:{port}"


INFERENCE_HOSTS = (
    *(*ANTHROPIC_HOSTS, *OPENAI_HOSTS, *CHATGPT_HOSTS, *GEMINI_HOSTS, *CODE_ASSIST_HOSTS, *COPILOT_HOSTS),
    *(*OPENROUTER_HOSTS, *OPENCODE_HOSTS, *list_loopback_hosts(OLLAMA_PORT)),
)
"""The default inference hosts of all built-in adapters."""


def list_aws_hosts(regions: Iterable[str]) -> list[str]:
    """Return the model and token hosts of AWS in the default region and in each valid name in `regions`."""
    valid_regions = filter(_AWS_REGION_PATTERN.fullmatch, [*regions, _DEFAULT_AWS_REGION])
    return [template.format(region) for region in valid_regions for template in _AWS_HOST_TEMPLATES]


def list_azure_hosts(resource_names: Iterable[str]) -> list[str]:
    """Return the model hosts of each valid Azure resource name in `resource_names`."""
    valid_names = filter(_AZURE_RESOURCE_PATTERN.fullmatch, resource_names)
    return [template.format(name) for name in valid_names for template in _AZURE_HOST_TEMPLATES]


def parse_url_host(url: str) -> str | None:
    """Return the `HOST[:PORT]` of `url`, or None unless it is an HTTP or WebSocket URL with a literal host."""
    try:
        parts = urlsplit(url.strip())
        default_port = _DEFAULT_PORT_BY_SCHEME[parts.scheme]
        port = default_port if parts.port is None else parts.port
        host = parts.hostname or ""
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        pattern = parse_host_pattern(authority)
    except KeyError, ValueError:
        return None
    return None if pattern.is_glob else authority


def iter_configured_hosts(settings: Any) -> Iterator[str]:
    """Yield the host of each base URL in `settings`, which is an environment or a CLI's settings, at any depth."""
    if isinstance(settings, list):
        for item in settings:
            yield from iter_configured_hosts(item)
    if not isinstance(settings, Mapping):
        return
    for name, value in settings.items():
        if not isinstance(value, str):
            yield from iter_configured_hosts(value)
        elif _ENDPOINT_NAME_PATTERN.search(str(name)):
            yield from filter(None, [parse_url_host(value)])


def iter_argument_hosts(argv: Sequence[str]) -> Iterator[str]:
    """Yield the host of each argument in `argv` that is a URL or `NAME=URL`. A URL inside a script does not count."""
    for argument in argv:
        match = _URL_ARGUMENT_PATTERN.fullmatch(argument)
        if match:
            yield from filter(None, [parse_url_host(match[1])])


def list_ollama_hosts(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the hosts of the ollama server that `OLLAMA_HOST` in `variables` selects, or of the default one."""
    address = variables.get("OLLAMA_HOST", "").strip().rstrip("/") or "127.0.0.1"
    if "://" not in address:
        if address.startswith(":"):
            address = f"127.0.0.1{address}"
        if not re.search(r":\d+$", address):
            address = f"{address}:{OLLAMA_PORT}"
        address = f"http://{address}"
    host = parse_url_host(address)
    if host is None:
        return ()
    name, _, port = host.rpartition(":")
    # The server reads the same variable, so it often has the address on which that listens.
    if name in ("127.0.0.1", "localhost", "0.0.0.0"):
        return list_loopback_hosts(int(port))
    return (host,)
