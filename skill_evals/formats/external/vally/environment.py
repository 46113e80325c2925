"""The environment that a Vally stimulus starts in: that of the eval file, extended by that of the stimulus."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from skill_evals.checks.base import NonEmptyText
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.input_files import map_input_to_workspace, resolve_declared_path
from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker, read_non_null_members
from skill_evals.formats.common.scenarios import validate_workspace_file_path
from skill_evals.formats.common.specs import StrictSpec
from skill_evals.formats.common.suite_file import SuiteFile, create_missing_skill_error
from skill_evals.formats.external.case_assembly import (
    create_exposed_graders_error,
    create_unmocked_server_error,
    load_skills_from_path,
)
from skill_evals.formats.external.records import reject_unsupported_fields
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.input_files import InputFiles
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.project.input_files import to_safe_workspace_path
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, iter_ancestors, join_path

_CONFIG_FILENAMES = (".vally.yaml", ".vally.yml")


class VallyFileCopySpec(StrictSpec, frozen=True, kw_only=True):
    """A file or directory to copy into the workspace."""

    src: NonEmptyText
    dest: str = ""
    dest_root: str = "workdir"


class _VallyEnvironmentSpec(ExternalRecord, frozen=True, kw_only=True):
    unapplied_keys = ("commandTimeout",)

    skills: tuple[NonEmptyText, ...] = ()
    files: tuple[VallyFileCopySpec, ...] = ()
    commands: tuple[NonEmptyText, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012
    git: Any = None
    mcp_servers: dict[str, Any] = msgspec.field(default_factory=dict, name="mcpServers")


class _VallyGradingEnvironmentSpec(StrictSpec, frozen=True, kw_only=True):
    files: tuple[VallyFileCopySpec, ...] = ()


class VallyScopeSpec(ExternalRecord, frozen=True, kw_only=True):
    """The keys that both an eval file and a stimulus can have."""

    tags: dict[str, str | tuple[str, ...]] | tuple[str, ...] = ()
    environment: Any = None
    agent_environment: Any = None
    grading_environment: _VallyGradingEnvironmentSpec = _VallyGradingEnvironmentSpec()


@dataclass
class VallyEnvironmentBuilder:
    """Merges the environments that apply to one stimulus."""

    suite_file: SuiteFile
    leftover_tracker: LeftoverTracker
    skills: list[Target] = field(default_factory=list)
    files: InputFiles = field(default_factory=InputFiles)
    setup_commands: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    unmocked_server_errors: dict[str, InputError] = field(default_factory=dict)
    """For each real MCP server, the error to raise if the stimulus does not simulate it."""
    grading_files: dict[str, str] = field(default_factory=dict)

    def add_scope(self, key_path: KeyPath, scope: VallyScopeSpec) -> None:
        """Add the environments and the grading files of `scope`, which is at `key_path` in the eval file."""
        document = self.suite_file.document
        for key, environment in (("environment", scope.environment), ("agent_environment", scope.agent_environment)):
            if isinstance(environment, str):
                self._add_named_environment((*key_path, key), environment)
            elif environment is not None:
                self._add_environment(document, (*key_path, key), environment)
        for index, copy_spec in enumerate(scope.grading_environment.files):
            copy_key_path = (*key_path, "grading_environment", "files", index)
            for path, content in self.read_copied_files(document, copy_key_path, copy_spec).items():
                if not path.endswith("/"):
                    self.grading_files[path] = _decode_grading_file(document, copy_key_path, path, content)

    def read_copied_files(self, document: Document, key_path: KeyPath, copy_spec: VallyFileCopySpec) -> InputFiles:
        """Return the content of each file that `copy_spec` copies, by its path in the workspace."""
        if copy_spec.dest_root != "workdir":
            message = f'{format_value(copy_spec.dest_root)} is not supported: the only valid value is "workdir"'
            raise document.create_error("schema", (*key_path, "dest_root"), message)
        project = document.project
        source_path = self._resolve_path(document, key_path, copy_spec.src)
        if source_path == self.suite_file.document.file:
            raise create_exposed_graders_error(document, key_path, copy_spec.src)
        destination = copy_spec.dest or to_safe_workspace_path(copy_spec.src) or project.get_basename(source_path)
        is_directory_destination = destination == "." or destination.endswith("/")
        if not project.is_directory(source_path) and is_directory_destination:
            destination = f"{destination}/{project.get_basename(source_path)}"
        if to_safe_workspace_path(destination) == ".":
            return map_input_to_workspace(self.suite_file, source_path, ".")
        workspace_path = validate_workspace_file_path(document, key_path, destination.rstrip("/") or "/")
        return map_input_to_workspace(self.suite_file, source_path, workspace_path)

    def _add_named_environment(self, key_path: KeyPath, name: str) -> None:
        """Add the environment `name` of the nearest .vally.yaml. Raise InputError if there is no such environment."""
        config = find_config_document(self.suite_file)
        if config:
            root_members = read_non_null_members(config, (), config.data)
            environments = read_non_null_members(config, ("environments",), root_members.get("environments"))
            if name in environments:
                self._add_environment(config, ("environments", name), environments[name])
                return
        message = f"the environment {format_value(name)} is not defined in a {_CONFIG_FILENAMES[0]} above this file"
        raise self.suite_file.document.create_error("schema", key_path, message)

    def _add_environment(self, document: Document, key_path: KeyPath, value: Any) -> None:
        spec = self.leftover_tracker.read_record(document, key_path, value, _VallyEnvironmentSpec)
        reject_unsupported_fields(
            document, key_path, spec, git="list the repository under files, or fetch it under commands"
        )
        for index, declared_path in enumerate(spec.skills):
            self.skills += self._load_skills(document, (*key_path, "skills", index), declared_path)
        for index, copy_spec in enumerate(spec.files):
            self.files |= self.read_copied_files(document, (*key_path, "files", index), copy_spec)
        self.setup_commands += spec.commands
        self.env |= spec.env
        for server_name in spec.mcp_servers:
            error = create_unmocked_server_error(document, (*key_path, "mcpServers", server_name), server_name)
            self.unmocked_server_errors[server_name] = error

    def _load_skills(self, document: Document, key_path: KeyPath, declared_path: str) -> list[Target]:
        """Load the skills at `declared_path`. Raise InputError if there is none."""
        try:
            path = self._resolve_path(document, key_path, declared_path)
            skills = load_skills_from_path(self.suite_file.load_context, path)
        except InputError as error:
            if error.problem.rule != "missing-file":
                raise
            skills = []
        if not skills:
            raise create_missing_skill_error(self.suite_file.target_loader, document, key_path, declared_path)
        return skills

    def _resolve_path(self, document: Document, key_path: KeyPath, declared_path: str) -> str:
        """Resolve `declared_path` against the eval file first, even if a named environment declares it."""
        path = document.project.find_path(declared_path, get_parent_path(self.suite_file.document.file))
        if path is not None:
            return path
        return resolve_declared_path(document, key_path, declared_path)


def find_config_document(suite_file: SuiteFile) -> Document | None:
    """Return the .vally.yaml that is nearest to `suite_file`, or None."""
    document = suite_file.document
    for directory in iter_ancestors(get_parent_path(document.file)):
        for filename in _CONFIG_FILENAMES:
            path = join_path(directory, filename)
            if document.project.is_file(path):
                return suite_file.load_context.call_cached(_load_config_document, path)
    return None


def _load_config_document(load_context: LoadContext, file: str) -> Document:
    return Document(load_context.project, file, infer_types=True)


def _decode_grading_file(document: Document, key_path: KeyPath, path: str, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise document.create_error("unreadable", key_path, f"{format_value(path)} must be UTF-8 text") from None
