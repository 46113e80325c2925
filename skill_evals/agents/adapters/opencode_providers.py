"""The variables, files and hosts that opencode's model providers need in the sandbox."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from skill_evals.agents.adapters import endpoints
from skill_evals.agents.adapters.invocation import AgentSettings, AuthRequirements
from skill_evals.agents.adapters.user_config import CloudProvider, get_cloud_requirements

_VARIABLE_REFERENCE_PATTERN = re.compile(r"\{env:(\w+)\}")
_FILE_REFERENCE_PATTERN = re.compile(r"\{file:([^}\"]+)\}")
_CLOUD_BY_PROVIDER_PREFIX: frozendict[str, CloudProvider] = frozendict(
    {"amazon-bedrock": "aws", "google-vertex": "google", "azure": "azure"}
)
# The key variables whose names do not start with the name of their provider.
_EXTRA_KEY_VARIABLES = frozendict(
    {"google": "GEMINI_API_KEY", "github-copilot": "GITHUB_TOKEN", "huggingface": "HF_TOKEN"}
)
# These take precedence over opencode's catalog. Each literal host is that of an API base URL in the executable of
# opencode 1.19.6.
_HOSTS_BY_PROVIDER = frozendict(
    {
        "anthropic": (*endpoints.ANTHROPIC_HOSTS, *endpoints.ANTHROPIC_LOGIN_HOSTS),
        "openai": (*endpoints.OPENAI_HOSTS, *endpoints.CHATGPT_HOSTS, *endpoints.OPENAI_LOGIN_HOSTS),
        "google": endpoints.GEMINI_HOSTS,
        "github-copilot": (*endpoints.COPILOT_HOSTS, *endpoints.COPILOT_LOGIN_HOSTS),
        "openrouter": endpoints.OPENROUTER_HOSTS,
        "opencode": endpoints.OPENCODE_HOSTS,
        "cerebras": ("api.cerebras.ai",),
        "cohere": ("api.cohere.com",),
        "deepinfra": ("api.deepinfra.com",),
        "groq": ("api.groq.com",),
        "mistral": ("api.mistral.ai",),
        "perplexity": ("api.perplexity.ai",),
        "togetherai": ("api.together.xyz",),
        "vercel": ("ai-gateway.vercel.sh",),
        "xai": ("api.x.ai",),
    }
)


class _CatalogEntry(Struct, frozen=True):
    """The base URL and the key variables of a provider in opencode's catalog."""

    api: str = ""
    env: tuple[str, ...] = ()


def get_provider_requirements(
    provider: str, settings: AgentSettings, variables: Mapping[str, str], catalog_path: Path
) -> AuthRequirements:
    """Return what `provider` needs, given its entry `settings` in the user's configuration and the user's `variables`.

    `catalog_path` is opencode's cached catalog, which is read only if nothing else gives the provider's host.
    """
    settings_json = json.dumps(settings)
    key_files = [Path(path) for path in _FILE_REFERENCE_PATTERN.findall(settings_json)]
    env_patterns = [*_VARIABLE_REFERENCE_PATTERN.findall(settings_json), _get_variable_glob(provider)]
    if provider in _EXTRA_KEY_VARIABLES:
        env_patterns.append(_EXTRA_KEY_VARIABLES[provider])

    def expand_reference(reference: re.Match[str]) -> str:
        return json.dumps(variables.get(reference[1], ""))[1:-1]

    expanded_settings = json.loads(_VARIABLE_REFERENCE_PATTERN.sub(expand_reference, settings_json))
    hosts = [*_HOSTS_BY_PROVIDER.get(provider, ()), *endpoints.iter_configured_hosts(expanded_settings)]
    if not hosts:
        entry = _read_catalog(catalog_path).get(provider, _CatalogEntry())
        hosts += filter(None, [endpoints.parse_url_host(entry.api)])
        env_patterns += entry.env
    requirements = AuthRequirements(env_patterns, readable_paths=key_files, model_hosts=hosts, secret_files=key_files)
    for prefix, cloud in _CLOUD_BY_PROVIDER_PREFIX.items():
        if provider.startswith(prefix):
            requirements |= get_cloud_requirements(cloud, variables, expanded_settings.get("options"))
    return requirements


def _get_variable_glob(provider: str) -> str:
    if provider == "google":
        return "GOOGLE_GENERATIVE_AI_*"
    return f"{provider.upper().replace('-', '_')}_*"


def _read_catalog(path: Path) -> dict[str, _CatalogEntry]:
    """Return the providers in the catalog `path` by name, or none if it is missing or invalid."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, _CatalogEntry])
    except OSError, msgspec.DecodeError:
        return {}
