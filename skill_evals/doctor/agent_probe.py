"""Diagnosis of an agent's version, login, endpoints and skill loading, from one call."""

import os
import sys
from collections.abc import Iterator

from skill_evals.agents.adapters.registry import PLAIN_ADAPTER
from skill_evals.agents.command_agent import CommandAgent
from skill_evals.agents.fingerprint import query_cli_version
from skill_evals.doctor.diagnosis import Diagnosis
from skill_evals.model.episodes import Capture, Episode, EpisodePermissions, FailureKind
from skill_evals.model.targets import Target

_SKILL_NAME = "installation-check"
_SKILL_TEMPLATE = """\
---
name: {name}
description: Use this skill when asked for the installation code.
---
Run the shell command `uname`, then reply with the installation code, which is {code}.
"""
_SKILL_PROMPT = f"Use the skill {_SKILL_NAME} and tell me the installation code."
_PLAIN_PROMPT = "Reply with one short greeting."

_DEFAULT_REMEDY = (
    "Run the command by hand, with a prompt on standard input. "
    "If that works, pass --allow-read for a file and --pass-env for a variable that it needs"
)
_REMEDY_BY_FAILURE_KIND = frozendict(
    {
        FailureKind.RATE_LIMIT: "Wait, then try again",
        FailureKind.QUOTA: "Wait for the limit to reset, or use another account",
        FailureKind.CONNECTION: "Check the base URL and HTTPS_PROXY, or start the model's server",
        FailureKind.TIMEOUT: "Raise --timeout, or check that the command does not wait for a terminal",
    }
)


def check_agent(agent: CommandAgent, permissions: EpisodePermissions) -> Iterator[Diagnosis]:
    """Call `agent`, which has `permissions`, exactly once, and yield a diagnosis of each part that the call uses."""
    yield _check_version(agent)
    code = os.urandom(4).hex()
    capture = agent.run_episode(_build_episode(agent, code))
    yield _check_login(agent, capture)
    yield from _check_endpoints(agent, permissions, capture)
    yield _check_skill_loading(agent, capture, code)
    has_shell_call = any(call.kind == "shell" and call.outcome in ("ok", "unknown") for call in capture.tool_calls)
    if has_shell_call and capture.is_traced and not capture.commands:
        remedy = "Remove any setting that changes the CLI's shell or its variables"
        yield Diagnosis("shell", "failed", "the agent's shell call was not recorded", remedy)


def _build_episode(agent: CommandAgent, code: str) -> Episode:
    """Return an episode that asks `agent` for `code`, which is only in a skill. Omit the skill if it loads none."""
    if agent.adapter.skills_directory is None:
        return Episode(_PLAIN_PROMPT)
    text = _SKILL_TEMPLATE.format(name=_SKILL_NAME, code=code)
    skill = Target(kind="skill", name=_SKILL_NAME, path=_SKILL_NAME, file="SKILL.md", text=text)
    return Episode(_SKILL_PROMPT, installs=(skill,))


def _check_version(agent: CommandAgent) -> Diagnosis:
    if agent.adapter is PLAIN_ADAPTER:
        return Diagnosis("version", "ok", "a plain command. If it wraps a known CLI, select that with --agent")
    name = agent.adapter.name
    version = query_cli_version(agent.argv, name)
    if not version:
        return Diagnosis("version", "warning", f"`{name} --version` printed no version")
    return Diagnosis("version", "ok", f"{name} {version}")


def _check_login(agent: CommandAgent, capture: Capture) -> Diagnosis:
    if not capture.error:
        return Diagnosis("login", "ok", f"{capture.model or 'the agent'} replied in {capture.duration_seconds:.1f} s")
    if capture.failure_kind is FailureKind.LOGIN:
        remedy = f"{agent.adapter.login_hint}. If the key is in another variable, pass --pass-env NAME"
        return Diagnosis("login", "failed", capture.error, remedy)
    remedy = _REMEDY_BY_FAILURE_KIND.get(capture.failure_kind or FailureKind.OTHER, _DEFAULT_REMEDY)
    return Diagnosis("login", "failed", f"the call failed: {capture.error}", remedy)


def _check_endpoints(agent: CommandAgent, permissions: EpisodePermissions, capture: Capture) -> Iterator[Diagnosis]:
    if not permissions.sandbox or sys.platform != "linux":
        yield Diagnosis("endpoints", "ok", "the network is not restricted")
        return
    allowed_hosts = [*agent.list_model_hosts(), *permissions.allowed_hosts]
    yield Diagnosis("endpoints", "ok", f"allowed: {', '.join(allowed_hosts) or 'none'}")
    refused_hosts = ", ".join(capture.refused_hosts)
    if refused_hosts and capture.error:
        remedy = "Pass --allow-host HOST for each of these that the model or the login needs"
        yield Diagnosis("endpoints", "failed", f"refused: {refused_hosts}", remedy)
    elif refused_hosts:
        yield Diagnosis("endpoints", "ok", f"refused, and not needed for a reply: {refused_hosts}")


def _check_skill_loading(agent: CommandAgent, capture: Capture, code: str) -> Diagnosis:
    """Return whether `agent` loaded the skill that contains `code`, according to `capture`."""
    directory = agent.adapter.skills_directory
    if directory is None:
        return Diagnosis("skills", "ok", "sent in the prompt")
    if capture.error:
        return Diagnosis("skills", "warning", "not verified, because the call failed")
    skill_calls = [call for call in capture.tool_calls if _SKILL_NAME in call.input]
    if code in capture.text or any(call.outcome == "ok" for call in skill_calls):
        return Diagnosis("skills", "ok", f"loaded from {directory}")
    if skill_calls:
        remedy = "Update the CLI, remove any setting that disables skills, or run the cases with --deliver inline"
        return Diagnosis("skills", "failed", f"the agent could not load the skill: {skill_calls[-1].output}", remedy)
    remedy = "Try another model, and remove any setting that disables skills"
    return Diagnosis("skills", "warning", "not verified, because the model did not ask for the skill", remedy)
