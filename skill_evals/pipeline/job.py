"""The inputs that a caller supplies to a run of any mode: cases, settings, named agents and a listener."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from skill_evals.agents.adapters.invocation import get_option_value
from skill_evals.agents.command_line import get_program_name, split_command_line
from skill_evals.errors import UsageError
from skill_evals.formats.loader import list_not_loaded_warnings
from skill_evals.formats.protected_paths import find_protected_paths
from skill_evals.model.episodes import EpisodePermissions
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import Run, RunPlan
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.pipeline.settings import Settings
from skill_evals.project.git import run_git
from skill_evals.store.store import RunStore
lazy from skill_evals.workspace.network.hosts import validate_allowed_host

_AGENT_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_MAX_DERIVED_NAME_LENGTH = 56

AgentSpec = str | Callable[[str], str]
"""A command line, or a function from prompt to reply."""
AgentSpecs = AgentSpec | Mapping[str, AgentSpec]
"""One unnamed agent, or agents by name."""


class Listener:
    """Receives the events of a run as they occur. Each method does nothing unless a subclass overrides it."""

    def began(self, plan: RunPlan, instructions: dict[str, str]) -> None:
        """Handle the start of the run that `plan` describes.

        `instructions` maps digests to instruction texts, and gains entries as the run proceeds.
        """

    def notice(self, text: str, *, detail: bool = False) -> None:
        """Handle the message `text`. If `detail` is true, it is intended for verbose output."""

    def progressed(self, done: int, expected: int) -> None:
        """Handle the progress of a benchmark: `done` of `expected` trials. `expected` may increase or decrease.

        A benchmark reports trials because all its cases finish together, at the end.
        """

    def finished(self, position: int, case: CaseResult) -> None:
        """Handle the result `case`.

        `position` counts from 0, through each agent's result for the first case, then for the second, and so on.
        """


class RunInterrupted(KeyboardInterrupt):
    """Raised on Ctrl-C. `run` contains the results that were complete at that time."""

    def __init__(self, run: Run) -> None:
        self.run = run


class RunJob(Struct, frozen=True):
    """Everything that is needed to start a run."""

    selection_result: SelectionResult
    settings: Settings
    agents: AgentSpecs | None
    judge: AgentSpec | None
    listener: Listener
    store: RunStore
    hidden_paths: Sequence[str] = ()
    """Additional paths that the sandbox hides, such as the reports of an earlier run."""

    def emit_selection_notices(self) -> None:
        """Send the listener the files that were not loaded, the selection's notices and the unapplied settings."""
        for warning in list_not_loaded_warnings(self.selection_result.project):
            self.listener.notice(str(warning))
        for notice in self.selection_result.notices:
            self.listener.notice(notice)
        setting_names = {*case.unapplied_settings for case in self.selection_result.cases}
        if setting_names:
            self.listener.notice(f"These settings of the suite are not applied: {', '.join(sorted(setting_names))}.")

    def build_permissions(self) -> EpisodePermissions:
        """Return the permissions of the run's episodes. With `--allow-exec`, they list the paths to hide."""
        if not self.settings.allow_exec:
            return EpisodePermissions()
        project_root = self.selection_result.project.root
        return build_exec_permissions(self.settings, project_root, self._collect_hidden_paths())

    def _collect_hidden_paths(self) -> tuple[str, ...]:
        """Return the sorted absolute paths from which an agent could read the expected answers."""
        project = self.selection_result.project
        case_files = [case.origin.file for case in self.selection_result.cases]
        project_paths = [".git", *find_protected_paths(project), *case_files]
        other_paths = [
            _find_git_directory(project.root),
            self.store.directory,
            self.settings.save_outputs,
            self.settings.baseline,
            *self.hidden_paths,
        ]
        absolute_paths = {project.to_absolute_path(path) for path in project_paths}
        for path in other_paths:
            if path:
                absolute_paths.add(os.path.abspath(path))
        return tuple(sorted(absolute_paths))


def build_exec_permissions(
    settings: Settings, project_root: str, hidden_paths: tuple[str, ...] = ()
) -> EpisodePermissions:
    """Return the permissions of --allow-exec with `settings`, for the project at `project_root` less `hidden_paths`.

    Raise UsageError if a value of --allow-read or --allow-host is invalid.
    """
    for host in settings.allow_host:
        validate_allowed_host(host)
    return EpisodePermissions(
        allow_exec=True,
        sandbox=settings.sandbox,
        pass_env=settings.pass_env,
        hidden_paths=hidden_paths,
        readable_paths=tuple(map(_resolve_readable_path, settings.allow_read)),
        allowed_hosts=settings.allow_host,
        project_root=os.path.abspath(project_root),
    )


def get_agent_specs_by_name(agents: AgentSpecs | None) -> dict[str, AgentSpec]:
    """Return `agents` as a dictionary, in which a single unnamed agent has the empty name.

    Raise UsageError if `agents` is an empty mapping or contains an invalid name.
    """
    if agents is None:
        return {}
    if not isinstance(agents, Mapping):
        return {"": agents}
    if not agents:
        raise UsageError("the mapping of agents is empty")
    for name in agents:
        if not (isinstance(name, str) and _AGENT_NAME_PATTERN.fullmatch(name)):
            raise UsageError(
                f"invalid agent name {name!r}: expected 1 to 64 lower-case letters, digits, '.', '_' or '-', "
                "starting with a letter or a digit"
            )
    return dict(agents)


def parse_agent_options(values: Sequence[str]) -> AgentSpecs | None:
    """Parse the `values` of `--cli`, each of which is CMD or NAME=CMD.

    If there are several, an agent without a name is named after its program and its model.
    Raise UsageError if a name occurs twice.
    """
    if not values:
        return None
    named_commands = [_split_agent_option(value) for value in values]
    explicit_names = [name for name, _ in named_commands if name]
    if len(values) == 1 and not explicit_names:
        return values[0]
    for name, occurrence_count in Counter(explicit_names).items():
        if occurrence_count > 1:
            raise UsageError(f"--cli: duplicate agent name {name!r}")

    used_names = set(explicit_names)
    agents: dict[str, AgentSpec] = {}
    for explicit_name, command in named_commands:
        name = explicit_name or _make_unique_name(_derive_agent_name(command), used_names)
        used_names.add(name)
        agents[name] = command
    return agents


def _split_agent_option(value: str) -> tuple[str, str]:
    """Split `value` into an agent name, which is empty if there is none, and a command."""
    name, separator, command = value.partition("=")
    if separator and _AGENT_NAME_PATTERN.fullmatch(name):
        return name, command
    return "", value


def _derive_agent_name(command: str) -> str:
    """Return a valid agent name built from the program and the model in `command`."""
    argv = split_command_line(command)
    program_name = get_program_name(argv)
    model_name = get_option_value(argv, "--model", "-m") or ""
    name_parts = re.findall(r"[a-z0-9][a-z0-9_.]*", f"{program_name} {model_name}".lower())
    return "-".join(name_parts)[:_MAX_DERIVED_NAME_LENGTH] or "agent"


def _make_unique_name(base_name: str, used_names: set[str]) -> str:
    """Return `base_name`, with the suffix -2, -3 and so on if that is needed to avoid `used_names`."""
    name = base_name
    suffix = 2
    while name in used_names:
        name = f"{base_name}-{suffix}"
        suffix += 1
    return name


def _resolve_readable_path(path: str) -> str:
    """Return the absolute form of `path`, a value of --allow-read. Raise UsageError if it does not exist."""
    absolute_path = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(absolute_path):
        raise UsageError(f"--allow-read {path}: no such file or directory")
    return absolute_path


def _find_git_directory(project_root: str) -> str | None:
    """Return the directory that stores the git history of `project_root`, which also contains the cases.

    For a worktree, a submodule or a subdirectory of a repository, it is outside `project_root`.
    """
    try:
        git_directory = run_git(project_root, "rev-parse", "--git-common-dir")
    except OSError:
        return None
    return os.path.join(project_root, git_directory)
