"""The reader for a case directory with a `case.yaml`, or with a `prompt.md` and `graders/`."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, NonEmptyText
from skill_evals.checks.predicates.tools import ToolCalledCheck
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.input_files import resolve_declared_path
from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker, read_non_null_members
from skill_evals.formats.common.specs import PositiveInt, StrictSpec
from skill_evals.formats.external.case_assembly import (
    attach_checks_and_skills,
    build_validated_scenario,
    create_exposed_graders_error,
)
from skill_evals.formats.external.claude_plugin.front_matter import FrontMatterDocument
from skill_evals.formats.external.claude_plugin.graders import read_claude_plugin_grader, translate_claude_tool_name
from skill_evals.formats.external.claude_plugin.mocks import read_claude_plugin_mocks
from skill_evals.formats.external.claude_plugin.plugins import (
    ClaudePlugin,
    find_claude_plugin_root,
    list_suite_directories,
    load_claude_plugin,
)
from skill_evals.formats.external.claude_plugin.scaffolds import (
    build_scaffold_command,
    read_files_for_destination,
    stage_scaffold_files,
)
from skill_evals.formats.external.records import reject_unsupported_fields
from skill_evals.formats.external.translation import GraderContext
from skill_evals.model.diagnostics import SourceOrigin
from skill_evals.model.input_files import InputFiles
from skill_evals.project.documents import Document
from skill_evals.project.files import DirectoryListing, Project, is_in_eval_directory
from skill_evals.project.input_files import to_safe_workspace_path
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.paths import get_parent_path, is_within, join_path

_CASE_FILENAME = "case.yaml"
_PROMPT_FILENAME = "prompt.md"
_SUBAGENT_TOOL_NAMES = ("Agent", "Task")


class _ClaudePluginCaseOptions(ExternalRecord, frozen=True):
    """The keys of the front matter of a prompt.md. A case.yaml has the same keys, some of them under `execution`."""

    metadata_keys = ("name", "schema_version")
    unapplied_keys = ("max_turns", "model")

    description: str = ""
    expected_outcome: str = ""
    tags: tuple[str, ...] = ()
    plugins: tuple[NonEmptyText, ...] = ()
    runs: PositiveInt | None = None
    prompt: str = ""
    timeout_seconds: Annotated[float, Meta(gt=0)] | None = None
    allowed_tools: tuple[str, ...] = ()
    append_system_prompt: str = ""
    env: dict[str, str] = {}  # noqa: RUF012


class _ClaudePluginContextSpec(StrictSpec, frozen=True, kw_only=True):
    scaffold_script: str = ""
    history_file: str = ""
    add_dirs: tuple[NonEmptyText, ...] = ()


class _ClaudePluginCaseFileSpec(_ClaudePluginCaseOptions, frozen=True):
    execution: Any = None
    context: Any = None
    graders: tuple[Any, ...] = ()


def matches_content(project: Project, listing: DirectoryListing) -> bool:
    """Return whether `listing` is a case of this format. Other tools also use the filename `case.yaml`."""
    if "graders" in listing.directories:
        return True
    if is_in_eval_directory(listing.path) and find_claude_plugin_root(project, listing.path) is not None:
        return True
    try:
        content = project.read_bytes(join_path(listing.path, _CASE_FILENAME))
    except InputError:
        return False
    return b"graders" in content and (b"execution" in content or b"schema_version" in content)


def load_cases(load_context: LoadContext, listing: DirectoryListing) -> Iterator[Case]:
    """Yield the case in the directory `listing`. An error in its files becomes the `fault` of the case."""
    project = load_context.project
    case_id = normalize_unicode(listing.path) or project.get_basename("")
    case = Case(id=case_id, suite=get_parent_path(case_id), kind="plugin-eval", origin=SourceOrigin(listing.path))
    for directory in list_suite_directories(project, listing.path):
        load_context.consumed_paths.add(join_path(directory, "mocks"))
    try:
        reader = _ClaudePluginCaseReader(load_context, listing)
        case = replace(case, tags=reader.options.tags, title=reader.options.description)
        yield reader.populate_case(case)
    except InputError as error:
        yield replace(case, fault=error.problem)


class _ClaudePluginCaseReader:
    """Reads one case directory. The options in its prompt.md override those in its case.yaml."""

    def __init__(self, load_context: LoadContext, listing: DirectoryListing) -> None:
        project = load_context.project
        self._load_context = load_context
        self._directory = listing.path
        self._case_file = _ClaudePluginCaseFileSpec()
        self._tracker = LeftoverTracker()
        members: dict[str, Any] = {}
        if _CASE_FILENAME in listing.files:
            document = Document(project, join_path(listing.path, _CASE_FILENAME), infer_types=True)
            self._document = document
            self._case_file = self._tracker.read_record(document, (), document.data, _ClaudePluginCaseFileSpec)
            # Each source is validated before the merge, so that an error has the location of its key.
            self._tracker.read_record(document, ("execution",), self._case_file.execution, _ClaudePluginCaseOptions)
            members |= read_non_null_members(document, (), document.data)
            members |= read_non_null_members(document, (), self._case_file.execution)
        if _PROMPT_FILENAME in listing.files:
            prompt_document = FrontMatterDocument(project, join_path(listing.path, _PROMPT_FILENAME))
            self._tracker.read_record(prompt_document, (), prompt_document.data, _ClaudePluginCaseOptions)
            members |= read_non_null_members(prompt_document, (), prompt_document.data)
            if prompt_document.body:
                members["prompt"] = prompt_document.body
            if _CASE_FILENAME not in listing.files:
                self._document = prompt_document
        self.options = self._document.convert_value(members, (), _ClaudePluginCaseOptions)

    def populate_case(self, case: Case) -> Case:
        """Return `case` with its prompt, files, scenario, checks and skills. Raise InputError if one is invalid."""
        load_context = self._load_context
        document = self._document
        options = self.options
        if not options.prompt.strip():
            fix = f"Write it in {_PROMPT_FILENAME}, or under execution.prompt"
            raise document.create_error("schema", (), "has no prompt", fix)

        plugins = self._load_plugins()
        skills = tuple(*plugin.skills for plugin in plugins)
        suite_directories = list_suite_directories(load_context.project, self._directory)
        mocks = read_claude_plugin_mocks(load_context, self._tracker, suite_directories)
        if not skills and not mocks.mcp_servers:
            raise document.create_error("no-target", (), "its plugin has no skill to install", "List one under plugins")

        plugin_names = tuple(plugin.name for plugin in plugins)
        context = GraderContext(
            load_context,
            document,
            skills=skills,
            mcp_servers=mocks.mcp_servers,
            plugin_names=plugin_names,
            leftover_tracker=self._tracker,
        )
        if options.allowed_tools:
            self._tracker.add_unapplied_setting("allowed_tools")
        for tool_name in options.allowed_tools:
            translate_claude_tool_name(context, tool_name)  # This raises for a tool of a server that is not mocked.
        checks = list(self._read_graders(context))
        if not checks:
            raise document.create_error("schema", (), "has no graders", "Add one under graders/")
        has_subagents = any(plugin.has_subagents for plugin in plugins)
        if has_subagents and any(map(_requires_subagent, checks)):
            raise document.create_error("no-target", (), "needs one of the plugin's subagents, which are not installed")

        files, setup_command = self._read_workspace()
        scenario = build_validated_scenario(document, (), setup=setup_command, env=options.env)
        framing = (options.append_system_prompt,) if options.append_system_prompt else ()
        case = replace(
            case,
            prompt=options.prompt,
            framing=framing,
            files=files,
            scenario=replace(scenario, mcp=mocks.mcp_servers),
            repeat=options.runs,
            timeout=options.timeout_seconds,
            guidance=options.expected_outcome,
        )
        case = self._tracker.attach_unapplied_settings(case)
        return attach_checks_and_skills(case, [*checks, *mocks.checks], skills)

    def _load_plugins(self) -> list[ClaudePlugin]:
        """Load the declared plugins. The default is the enclosing plugin, and then the skill given by --target."""
        load_context = self._load_context
        plugin_roots = []
        for index, declared_path in enumerate(self.options.plugins):
            plugin_roots.append(resolve_declared_path(self._document, ("plugins", index), declared_path))
        if not plugin_roots:
            enclosing_root = find_claude_plugin_root(load_context.project, self._directory)
            if enclosing_root is not None:
                plugin_roots.append(enclosing_root)
        if plugin_roots:
            return [load_context.call_cached(load_claude_plugin, plugin_root) for plugin_root in plugin_roots]
        if load_context.fallback_target:
            return [ClaudePlugin(load_context.fallback_target.name, (load_context.fallback_target,))]
        fix = "List the plugin's path under plugins, or select a skill with --target"
        raise self._document.create_error("no-target", (), "lies in no plugin directory and declares no plugins", fix)

    def _read_graders(self, context: GraderContext) -> Iterator[Check]:
        """Yield the checks of the graders in case.yaml, and then those of the files in `graders/`."""
        for index, entry in enumerate(self._case_file.graders):
            yield from read_claude_plugin_grader(context.with_child_keys("graders", index), entry)
        project = self._load_context.project
        graders_directory = join_path(self._directory, "graders")
        if not project.is_directory(graders_directory):
            return
        filenames = project.list_directory(graders_directory).files
        markdown_filenames = {filename for filename in filenames if filename.lower().endswith(".md")}
        yaml_filenames = [filename for filename in filenames if filename.lower().endswith((".yaml", ".yml"))]
        # A YAML file looks like a grader but is never read. Other files are data, such as a baseline.
        self._tracker.consume_files(graders_directory, yaml_filenames, applied=())
        for filename in sorted(markdown_filenames):
            if filename.lower() == "readme.md":
                continue
            document = FrontMatterDocument(project, join_path(graders_directory, filename))
            stem = filename[: -len(".md")]
            yield from read_claude_plugin_grader(
                replace(context, document=document), document.data, stem, document.body
            )

    def _read_workspace(self) -> tuple[InputFiles, str]:
        """Return the input files and the setup command that the key `context` declares."""
        load_context = self._load_context
        document = self._document
        key_path = ("context",)
        members = read_non_null_members(document, key_path, self._case_file.context)
        spec = document.convert_value(members, key_path, _ClaudePluginContextSpec)
        reject_unsupported_fields(
            document, key_path, spec, history_file="a recorded session cannot be resumed on every CLI"
        )
        files = InputFiles()
        for index, declared_path in enumerate(spec.add_dirs):
            entry_key_path = (*key_path, "add_dirs", index)
            path = resolve_declared_path(document, entry_key_path, declared_path)
            if is_within(self._directory, path) or is_within(path, join_path(self._directory, "graders")):
                raise create_exposed_graders_error(document, entry_key_path, declared_path)
            destination = to_safe_workspace_path(declared_path) or load_context.project.get_basename(path)
            files |= read_files_for_destination(load_context, path, destination, self._directory)
        if not spec.scaffold_script:
            return files, ""
        script_path = resolve_declared_path(document, (*key_path, "scaffold_script"), spec.scaffold_script)
        files |= stage_scaffold_files(load_context, self._directory, script_path)
        return files, build_scaffold_command(script_path)


def _requires_subagent(check: Check) -> bool:
    if not isinstance(check, ToolCalledCheck):
        return False
    return check.min_count > 0 and any(step.name in _SUBAGENT_TOOL_NAMES for step in check.expected_steps)
