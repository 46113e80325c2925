"""The permission profile that confines codex's commands and file tools without --allow-exec.

codex needs its shell to read skills, and every `--sandbox` mode lets that shell read the entire file system.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from skill_evals.agents.adapters.base import list_directories_to_git_root
from skill_evals.agents.adapters.invocation import AgentSettings, Invocation
from skill_evals.agents.command_line import get_program_argument

_WRITE_FLAGS = ("--full-auto", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox", "--yolo")
SANDBOX_FLAGS = ("-s", *_WRITE_FLAGS)
"""The flags, other than `--sandbox`, that select a sandbox mode."""

_SANDBOX_OPTION_PATTERN = re.compile(r"(?:-s |--sandbox[ =]|(?:-c |--config[ =])\s*sandbox_mode\s*=)(.*)")
_PROFILE_NAME = "skill-eval"
_SHELL_VARIABLES = (
    *("PATH", "HOME", "TMPDIR", "SHELL", "TERM", "LANG", "LC_ALL", "LC_CTYPE"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT"),
)
# codex and the git processes that it starts read their configuration from these, outside the sandbox.
_PROTECTED_DIRECTORIES = (".git", ".codex", ".agents")


def pop_sandbox_mode(invocation: Invocation) -> str | None:
    """Remove the options of `invocation` that would override a permission profile, and return the mode they select."""
    sandbox_mode = None
    for flag in _WRITE_FLAGS:
        while invocation.remove_arguments(flag):
            sandbox_mode = "workspace-write"
    argv = list(invocation.argv)
    for argument, next_argument in zip_longest(argv, argv[1:], fillvalue=""):
        option = [argument] if "=" in argument else [argument, next_argument]
        match = _SANDBOX_OPTION_PATTERN.fullmatch(" ".join(option))
        if match:
            invocation.remove_arguments(*option)
            sandbox_mode = match[1].strip("\"' ")
    return sandbox_mode


def list_skill_directories(invocation: Invocation, codex_directory: Path) -> list[Path]:
    """Return the directories outside the workspace from which `invocation` loads skills.

    `codex_directory` is the user's `CODEX_HOME`.
    """
    if invocation.options.is_isolated:
        directories = [Path(invocation.create_directory("codex/skills"))]  # codex unpacks its built-in skills here.
    else:
        directories = [codex_directory / "skills", codex_directory / "plugins/cache", Path.home() / ".agents/skills"]
    if invocation.options.cwd:
        for ancestor in list_directories_to_git_root(invocation.options.cwd)[1:]:
            directories += [ancestor / ".agents/skills", ancestor / ".codex/skills"]
    return directories


def build_confinement_settings(
    invocation: Invocation, skill_directories: Iterable[Path], *, is_writable: bool
) -> AgentSettings:
    """Return the settings that limit `invocation` to its workspace, its `TMPDIR`, system files and `skill_directories`.

    `is_writable` selects write or read access to the workspace.
    """
    workspace_access = {".": "write" if is_writable else "read"}
    for directory in _PROTECTED_DIRECTORIES:
        workspace_access[directory] = "read"
    filesystem: AgentSettings = {":minimal": "read", ":workspace_roots": workspace_access}
    for path in _find_user_directories_in_system(invocation):
        filesystem[str(path)] = "deny"
    for path in (*_find_installation_paths(invocation), *_resolve_skill_paths(skill_directories)):
        filesystem[str(path)] = "read"
    filesystem[invocation.env["TMPDIR"]] = "write"
    return {
        "default_permissions": _PROFILE_NAME,
        "permissions": {_PROFILE_NAME: {"filesystem": filesystem}},
        "approval_policy": "never",  # An approved command would run outside the sandbox.
        "allow_login_shell": False,  # A login shell restores a snapshot of the user's variables.
        "shell_environment_policy": {"include_only": _SHELL_VARIABLES},
    }


def _find_user_directories_in_system(invocation: Invocation) -> Iterator[Path]:
    """Yield the home, project and temporary directories that `:minimal` would expose, such as `/usr/src/app`."""
    current_directory = Path.cwd()
    project_directories = list_directories_to_git_root(current_directory) or [current_directory]
    for directory in (Path.home().resolve(), project_directories[-1], invocation.scratch_directory.parent):
        if Path("/usr") in directory.parents and directory != invocation.options.cwd:
            yield directory


def _find_installation_paths(invocation: Invocation) -> Iterator[Path]:
    """Yield the executables and packages of codex, which executes itself inside the sandbox to start each command.

    The command of `invocation` may be a wrapper or a shim, so each `codex` on PATH is included.
    """
    programs = [shutil.which(get_program_argument(invocation.argv))]
    programs += [shutil.which("codex", path=directory) for directory in os.get_exec_path(invocation.env)]
    for program in filter(None, programs):
        executable = Path(program).resolve()
        package = executable.parent.parent
        if executable.name == "codex.js":
            # The native executable is in a platform package: nested, or a sibling if the dependency was hoisted.
            platform_packages = [*package.glob("node_modules/@openai/codex-*"), *package.parent.glob("codex-*")]
            for path in (package, *platform_packages):
                yield path.resolve()
        elif (package / "codex-package.json").is_file():
            yield package
        elif executable.name.startswith("codex"):
            yield executable


def _resolve_skill_paths(skill_directories: Iterable[Path]) -> Iterator[Path]:
    """Yield the real path of each of `skill_directories` that exists, and of each skill that it links to."""
    for directory in filter(Path.is_dir, skill_directories):
        yield directory.resolve()
        for skill_file in directory.glob("*/SKILL.md"):
            if skill_file.parent.is_symlink():
                yield skill_file.parent.resolve()
