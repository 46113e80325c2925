"""The arguments, environment and scratch files with which an agent CLI is started."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from skill_evals.agents.adapters.login_files import restore_invalid_login, save_refreshed_login
from skill_evals.errors import UsageError
from skill_evals.model.episodes import EpisodePermissions

AgentSettings = dict[str, Any]
"""Settings in the structure of a CLI's own settings file."""


class InvocationOptions(Struct, frozen=True):
    """The purpose and the permissions of an invocation. An adapter only reads them."""

    permissions: EpisodePermissions
    """The values of --allow-exec, --no-sandbox and --pass-env."""
    is_isolated: bool
    """Whether to hide the user's global configuration. False with --no-isolate-global."""
    has_workspace: bool
    """False with --cli-cwd, where the CLI is granted nothing beyond its own defaults."""
    is_judge: bool = False
    """Whether the CLI grades a reply or proposes an edit, and is not the agent under test."""
    allows_tools: bool = True
    """False for a judge, and with --no-tools."""
    is_multi_turn: bool = False
    """Whether later turns follow, so that the CLI must keep its session."""
    mcp_servers: Mapping[str, list[str]] = {}
    """The command that starts each fake MCP server, by server name."""
    cwd: Path | None = None
    """The real path of --cli-cwd."""


class AuthRequirements(Struct, frozen=True):
    """The variables, files and hosts that a CLI needs inside the sandbox to reach its model. `|` combines two."""

    env_patterns: Sequence[str] = ()
    """Globs for the names of the variables to retain."""
    writable_paths: Sequence[Path] = ()
    """The files that the CLI updates, such as a token that it refreshes."""
    readable_paths: Sequence[Path] = ()
    """The files and directories to expose read-only."""
    model_hosts: Sequence[str] = ()
    """The endpoints of the model and of its login, as `HOST[:PORT]` globs.

    The hosts of the base URLs in the retained variables and in the command are added automatically.
    """
    secret_files: Sequence[Path] = ()
    """The files, besides `writable_paths`, that contain keys or tokens to mask."""

    def __or__(self, other: AuthRequirements) -> AuthRequirements:
        field_pairs = zip(astuple(self), astuple(other), strict=True)
        return AuthRequirements(*([*own, *added] for own, added in field_pairs))


class Invocation:
    """The command that runs an agent CLI for one episode. The steps of an `AgentAdapter` modify it in place.

    A step may change `argv`, `env`, `settings` and `auth_requirements`, directly or through the methods. Each method
    that creates a file takes a path relative to `scratch_directory`.
    """

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        options: InvocationOptions,
        user_settings: AgentSettings,
        create_scratch_directory: Callable[[], str],
    ) -> None:
        self.argv = list(argv)
        """The user's command. The prompt replaces `{prompt}` or `{prompt_file}`, or else goes to standard input."""
        self.env = dict(env)
        """The environment of the CLI."""
        self.options = options
        self.user_settings = user_settings
        """The result of `AgentAdapter.load_user_settings`. All invocations share it, so do not modify it."""
        self.settings: AgentSettings = {}
        """The settings that the steps collect, and that `AgentAdapter.apply_settings` finally passes to the CLI."""
        self.auth_requirements = AuthRequirements()
        self._create_scratch_directory = create_scratch_directory
        self._scratch_directory: Path | None = None
        self._login_files_by_link: dict[Path, Path] = {}

    @property
    def scratch_directory(self) -> Path:
        """A private directory outside the workspace. It is created on first use and removed after the episode."""
        if self._scratch_directory is None:
            self._scratch_directory = Path(self._create_scratch_directory()).resolve()
        return self._scratch_directory

    @property
    def variables(self) -> dict[str, str]:
        """`env`, with the assignments that the command makes, as in `env NAME=value claude`."""
        assignments = [argument.split("=", 1) for argument in self.argv if re.match(r"[A-Z]\w*=", argument)]
        return self.env | dict(assignments)

    def has_flag(self, *flags: str) -> bool:
        """Return whether `argv` has any of `flags`, alone or as `FLAG=VALUE`."""
        return get_option_value(self.argv, *flags) is not None

    def add_arguments(self, *arguments: str) -> None:
        """Add `arguments` at the end of `argv`, or before `--` if there is one."""
        self.argv = insert_options(self.argv, *arguments)

    def remove_arguments(self, *arguments: str) -> bool:
        """Remove the first consecutive occurrence of `arguments` from `argv`, and return whether there was one."""
        for start in range(len(self.argv)):
            end = start + len(arguments)
            if tuple(self.argv[start:end]) == arguments:
                del self.argv[start:end]
                return True
        return False

    def add_default_flag(self, flag: str, *values: str, unless_present: Sequence[str] = ()) -> None:
        """Add `flag` and its `values`, unless `argv` already has `flag` or one of the flags in `unless_present`."""
        if not self.has_flag(flag, *unless_present):
            self.add_arguments(flag, *values)

    def update_settings(self, **settings: Any) -> None:
        """Merge `settings` recursively into `self.settings`."""
        self.settings = merge_settings(self.settings, settings)

    def create_directory(self, relative_path: str) -> str:
        """Create the scratch subdirectory `relative_path` if it does not exist, and return its absolute path."""
        directory = self.scratch_directory / relative_path
        directory.mkdir(parents=True, exist_ok=True)
        return str(directory)

    def write_file(self, relative_path: str, content: str) -> str:
        """Write `content` to the scratch file `relative_path` as UTF-8, and return its absolute path."""
        path = self.scratch_directory / relative_path
        if path.resolve() != path:  # An earlier turn could have redirected the write to a file outside the sandbox.
            raise OSError(f"cannot write {path}: it or one of its directories is a symbolic link")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode(errors="replace"))
        return str(path)

    def create_link(self, source: Path, relative_path: str) -> None:
        """Create a link to `source` at `relative_path`, if `source` exists. Raise UsageError if that fails.

        Link a login file and never copy it: refreshing the token in a copy would invalidate the original.
        """
        if not source.exists():
            return
        link = self.scratch_directory / relative_path
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            # On Windows a symbolic link requires a privilege that most users lack, and a hard link does not.
            if os.name == "nt" and source.is_file() and source.drive == link.drive:
                link.hardlink_to(source)
            else:
                link.symlink_to(source, target_is_directory=source.is_dir())
        except OSError as error:
            raise create_isolation_error(f"{source} cannot be linked ({error.strerror})") from None
        if source in self.auth_requirements.writable_paths:
            self._login_files_by_link[link] = source

    def list_replaced_login_links(self) -> list[Path]:
        """Return each link to a login file that the CLI replaced with a file, as an atomic write does."""
        return [link for link in self._login_files_by_link if link.resolve() == link and link.is_file()]

    def save_refreshed_logins(self) -> None:
        """Restore each login file that is invalid, then update and relink each one whose link the CLI replaced."""
        for login_path in self.auth_requirements.writable_paths:
            restore_invalid_login(Path(login_path))
        for link in self.list_replaced_login_links():
            login_path = self._login_files_by_link[link]
            save_refreshed_login(link, login_path)
            link.unlink()
            link.symlink_to(login_path)

    def mirror_directory(self, source: Path, relative_path: str, exclude: Collection[str], pattern: str = "*") -> str:
        """Create a writable directory at `relative_path` with links to the entries of `source`, and return its path.

        An entry is linked if it matches the glob `pattern` and no glob in `exclude`. On Windows none is linked.
        """
        if os.name == "posix":
            for entry in source.glob(pattern):
                if not any(map(entry.match, exclude)):
                    self.create_link(entry, f"{relative_path}/{entry.name}")
        return self.create_directory(relative_path)

    def replace_home_directory(self, exclude: Collection[str]) -> None:
        """Set `HOME` to a scratch directory with links to the user's dotfiles, except those that match `exclude`.

        Cloud logins and version managers therefore still find their files. The sandbox has its own empty home
        directory, so this does nothing there.
        """
        if self.options.permissions.is_sandboxed:
            return
        home_directory = self.mirror_directory(Path.home(), "home", exclude, ".*")
        self.env["HOME"] = home_directory
        self.env["USERPROFILE"] = home_directory


def get_option_value(argv: Sequence[str], *flags: str) -> str | None:
    """Return the value of the last of `flags` in `argv`, which overrides earlier ones, or None if there is none.

    The value is the text after `=`, or else the next argument. It is empty if the flag is the last argument.
    """
    for index in reversed(range(len(argv))):
        flag, separator, value = argv[index].partition("=")
        if flag not in flags:
            continue
        if separator:
            return value
        return argv[index + 1] if index + 1 < len(argv) else ""
    return None


def insert_options(argv: Sequence[str], *arguments: str) -> list[str]:
    """Return `argv` with `arguments` at its end, or before `--` if there is one."""
    end = argv.index("--") if "--" in argv else len(argv)
    return [*argv[:end], *arguments, *argv[end:]]


def merge_settings(base: Any, override: Any) -> Any:
    """Return `base` merged recursively with `override`. Unless both are dicts, `override` replaces `base`."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    merged = dict(base)
    for key, value in override.items():
        merged[key] = merge_settings(base.get(key), value)
    return merged


def create_isolation_error(reason: str) -> UsageError:
    """Return the error for a CLI that cannot be isolated from the user's configuration because of `reason`."""
    return UsageError(f"cannot isolate the agent: {reason}. Pass --no-isolate-global to use your global configuration")
