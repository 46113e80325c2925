"""The identity of an agent across separate runs, and its name in a merged run."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from skill_evals.model.runs import RunPlan

_REPLY_OPTIONS = ("outputs", "target", "deliver", "no_tools", "cli_cwd", "agent", "isolate_global")
"""The options that affect an agent's replies."""
_MAX_NAME_LENGTH = 40


class AgentIdentity(Struct, frozen=True):
    """An agent as one run configured it. For replies read from files, each `--outputs` value is a separate agent."""

    name: str
    command: str
    options: tuple[tuple[str, Any], ...]

    @classmethod
    def from_plan(cls, plan: RunPlan, name: str) -> AgentIdentity:
        """Return the identity of the agent `name` in `plan`."""
        agent_options = plan.get_agent_options(name)
        options = tuple((option, agent_options[option]) for option in _REPLY_OPTIONS if option in agent_options)
        return cls(name, plan.commands_by_agent.get(name, ""), options)

    @property
    def arguments(self) -> list[str]:
        """The arguments of the command, then the name of each boolean option and the value of each other option."""
        arguments = self.command.split()
        for option, value in self.options:
            arguments.append(option if isinstance(value, bool) else str(value))
        return arguments


def assign_agent_names(identities: Iterable[AgentIdentity]) -> dict[AgentIdentity, str]:
    """Return a unique name for each of `identities`: its own if that is unique, or else one based on its arguments."""
    distinct_identities = list(dict.fromkeys(identities))
    if len(distinct_identities) == 1:
        (identity,) = distinct_identities
        return {identity: identity.name}

    names: dict[AgentIdentity, str] = {}
    for identity in sorted(distinct_identities, key=lambda identity: not identity.name):
        same_name_identities = [other for other in distinct_identities if other.name == identity.name]
        if identity.name and len(same_name_identities) == 1:
            preferred_name = identity.name
        else:
            preferred_name = _build_distinctive_name(identity, same_name_identities)
        names[identity] = _make_name_unique(preferred_name, names.values())
    return {identity: names[identity] for identity in distinct_identities}


def _build_distinctive_name(identity: AgentIdentity, same_name_identities: list[AgentIdentity]) -> str:
    """Build a name from the arguments of `identity` that not all of `same_name_identities` have."""
    distinctive_arguments = []
    values = []
    for argument in identity.arguments:
        if all(argument in other.arguments for other in same_name_identities):
            continue
        distinctive_arguments.append(argument)
        if "=" in argument or not argument.startswith("-"):
            values.append(argument.rpartition("=")[2])

    name_parts = [identity.name]
    for argument in values or distinctive_arguments or identity.arguments[:1]:
        path_components = re.split(r"[/\\]", argument.rstrip("/\\"))
        name_parts.append(path_components[-1])
    tokens = re.findall(r"[a-z0-9][a-z0-9_.]*", " ".join(name_parts).lower())
    return "-".join(tokens)[:_MAX_NAME_LENGTH] or "agent"


def _make_name_unique(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`."""
    candidate = name
    suffix = 1
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}-{suffix}"
    return candidate
