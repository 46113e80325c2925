"""Detection of the commands that codex's permission profile blocked.

codex reports them as ordinary commands, so only their output and the host's files show that the profile was the cause.
"""

import os
import re
import shutil
from pathlib import Path

from skill_evals.agents.adapters.invocation import Invocation
from skill_evals.model.evidence import ToolCall

_SYSTEM_DIRECTORIES = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/dev", "/proc")
_DENIAL_PATTERN = (
    r"(?i:denied by sandbox|read-only file system|operation not permitted|network is unreachable"
    r"|could not resolve host|failure in name resolution|name or service not known|failed to connect to)"
    r"|\b(?:EROFS|EPERM|EAI_AGAIN|ENOTFOUND)\b"
)
_NOT_FOUND_PATTERN = r"(?i)no such file or directory|(?:command )?not found|cannot find module"
_PROGRAM_PREFIX_PATTERN = r"^\S+: (?:line \d+: |\d+: )?(?=.*:)"
_PROGRAM_LOOKUP_PATTERN = r"\b(?:which|command -v) +([\w.+ -]+)"
_COMMAND_SEPARATOR_PATTERN = r"[;|\n]"


def is_blocked_by_profile(call: ToolCall, invocation: Invocation, workspace_directory: str) -> bool:
    """Return whether the profile of `invocation` blocked a part of the shell `call` in `workspace_directory`."""
    # In a pipeline or a list, the exit code of a later command hides a failure.
    if call.outcome != "failed" and not re.search(_COMMAND_SEPARATOR_PATTERN, call.command):
        return False
    if re.search(_DENIAL_PATTERN, call.output):
        return True
    return any(_is_hidden(name, invocation, workspace_directory) for name in _list_missing_names(call))


def _list_missing_names(call: ToolCall) -> list[str]:
    """Return the words that may name a program or a path that `call` did not find."""
    names = []
    for line in call.output.splitlines():
        if re.search(_NOT_FOUND_PATTERN, line):
            message = re.sub(_PROGRAM_PREFIX_PATTERN, "", line)
            operands = re.sub(_NOT_FOUND_PATTERN, "", message)
            names += re.findall(r"[\w./+@-]+", operands)
    # A failed lookup prints nothing.
    for operands in re.findall(_PROGRAM_LOOKUP_PATTERN, call.command):
        names += [name for name in operands.split() if f"/{name}" not in call.output]
    return names


def _is_hidden(name: str, invocation: Invocation, workspace_directory: str) -> bool:
    """Return whether the program or path `name` is in a directory of the host that `invocation` cannot read."""
    location = name if "/" in name else shutil.which(name, path=invocation.env.get("PATH"))
    if location is None:
        return False
    path = Path(os.path.realpath(Path(workspace_directory, location)))
    visible_directories = (workspace_directory, invocation.env["TMPDIR"], *_SYSTEM_DIRECTORIES)
    if any(path.is_relative_to(os.path.realpath(directory)) for directory in visible_directories):
        return False
    # A path directly under the root that does not exist is more likely a URL's path, as in "/users: not found".
    return os.path.exists(path) or (len(path.parents) > 1 and os.path.isdir(path.parent))
