"""The message that tells a user how to allow a blocked connection."""

from collections.abc import Iterable

from skill_evals.model.evidence import BlockedConnection
from skill_evals.text.formatting import format_list, format_value
from skill_evals.workspace.network.hosts import Endpoint

_MAX_LISTED_HOSTS = 5
_MAX_COMMAND_LENGTH = 80


def describe_blocked_connections(connections: Iterable[BlockedConnection]) -> str:
    """Return a clause that names the hosts and commands of `connections`, and a sentence with the remedy."""
    descriptions_by_pattern: dict[str, str] = {}
    for connection in connections:
        pattern = Endpoint(connection.host, connection.port).format_pattern()
        origin = f" (from {format_value(connection.command, _MAX_COMMAND_LENGTH)})" if connection.command else ""
        descriptions_by_pattern.setdefault(pattern, pattern + origin)
    destinations = format_list(descriptions_by_pattern.values(), _MAX_LISTED_HOSTS)
    options = [f"--allow-host {pattern}" for pattern in descriptions_by_pattern]
    remedy = f"To allow that, pass {' '.join(options[:_MAX_LISTED_HOSTS])}"
    return f"the sandbox blocked a connection to {destinations}. {remedy}"
