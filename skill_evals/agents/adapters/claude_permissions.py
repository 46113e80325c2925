"""Revocation of the grants that would give claude an unconfined shell without --allow-exec.

By default claude runs only the commands that it considers safe, on files in its workspace.
"""

import re
from collections.abc import Iterable

from skill_evals.agents.adapters.invocation import AgentSettings, Invocation, get_option_value

_SHELL_TOOLS = ("Bash", "PowerShell", "Monitor")
_SHELL_RULE_PATTERN = re.compile(rf"\b(?:{'|'.join(_SHELL_TOOLS)})\b")
_UNCONFINED_MODES = ("bypassPermissions", "auto")


def revoke_shell_grants(invocation: Invocation, loaded_settings: Iterable[AgentSettings]) -> None:
    """Override the grants in the command of `invocation`, and in `loaded_settings`, the files that claude will load."""
    permission_tables = [settings.get("permissions") or {} for settings in loaded_settings]
    _replace_unconfined_mode(invocation, permission_tables)
    # claude's sandbox lets a command read the user's files and variables.
    invocation.update_settings(sandbox={"autoAllowBashIfSandboxed": False})
    allow_rules = [*table.get("allow", ()) for table in permission_tables]
    allow_rules += _list_allowed_tools(invocation.argv)
    if any(_SHELL_RULE_PATTERN.search(str(rule)) for rule in allow_rules):
        # An `allow` rule cannot be removed. An `ask` rule overrides it, and a headless run refuses the call.
        ask_rules = [*table.get("ask", ()) for table in permission_tables]
        invocation.update_settings(permissions={"ask": [*ask_rules, *_SHELL_TOOLS]})


def _replace_unconfined_mode(invocation: Invocation, permission_tables: list[AgentSettings]) -> None:
    """Select `acceptEdits` if `invocation` or `permission_tables` select a mode that approves any command."""
    selected_mode = get_option_value(invocation.argv, "--permission-mode")
    modes = [selected_mode] if selected_mode else [table.get("defaultMode") for table in permission_tables]
    while invocation.remove_arguments("--dangerously-skip-permissions"):
        modes.append("bypassPermissions")
    if any(mode in _UNCONFINED_MODES for mode in modes):
        invocation.add_arguments("--permission-mode", "acceptEdits")  # The last one applies.


def _list_allowed_tools(argv: list[str]) -> list[str]:
    """Return the arguments in `argv` that contain a value of --allowedTools, which takes any number of them."""
    arguments = []
    is_in_option = False
    for argument in argv:
        if argument.startswith("-"):
            is_in_option = argument.startswith(("--allowedTools", "--allowed-tools"))
        if is_in_option:
            arguments.append(argument)
    return arguments
