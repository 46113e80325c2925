"""Conversion of one waza task to a case, including the settings that its eval file declares for all tasks."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.errors import InputError
from skill_evals.formats.common.input_files import map_input_to_workspace, reject_path_conflicts, resolve_declared_path
from skill_evals.formats.common.leftovers import LeftoverTracker, read_non_null_members
from skill_evals.formats.common.scenarios import validate_workspace_file_path
from skill_evals.formats.common.suite_file import SuiteFile
from skill_evals.formats.external.case_assembly import (
    attach_checks_and_skills,
    build_validated_scenario,
    create_exposed_graders_error,
    create_unmocked_server_error,
    load_skills_from_path,
)
from skill_evals.formats.external.records import (
    reject_unsupported_fields,
)
from skill_evals.formats.external.translation import GraderContext, build_checks_from_specs
from skill_evals.formats.external.waza.command_mocks import WazaCommandMockReader
from skill_evals.formats.external.waza.graders import (
    iter_unapplied_grader_settings,
    read_waza_expected_checks,
    read_waza_graders,
)
from skill_evals.formats.external.waza.mocks import read_waza_mock_servers
from skill_evals.formats.external.waza.specs import (
    WazaConfigSpec,
    WazaEvalSpec,
    WazaHookSpec,
    WazaInputFileSpec,
    WazaTaskInputsSpec,
    WazaTaskSpec,
)
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.input_files import InputFiles
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.project.targets import extract_excerpt
from skill_evals.project.yaml_parser import coerce_scalars_to_json
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, join_path

_TEMPLATE_VARIABLE_PATTERN = re.compile(r"\{\{\s*\.Vars\.(\w+)\s*\}\}")


class WazaTaskReader:
    """Reads the tasks of one eval file. A task's `document` is its task file, or the eval file if it is inline."""

    def __init__(
        self,
        suite_file: SuiteFile,
        eval_spec: WazaEvalSpec,
        leftover_tracker: LeftoverTracker,
        default_timeout_seconds: float,
    ) -> None:
        self._default_timeout_seconds = default_timeout_seconds
        self.suite_file = suite_file
        self._eval_document = suite_file.document
        self._eval_spec = eval_spec
        self._leftover_tracker = leftover_tracker
        self._config = leftover_tracker.read_record(suite_file.document, ("config",), eval_spec.config, WazaConfigSpec)

    def populate_case(self, document: Document, key_path: KeyPath, entry: Any, case: Case) -> Case:
        """Return `case` populated from the task `entry`, which is at `key_path` in `document`.

        If the task cannot be set up, the error becomes the `fault` of the case, unless the task is disabled.
        """
        leftover_tracker = self._leftover_tracker.create_child()
        task = leftover_tracker.read_record(document, key_path, entry, WazaTaskSpec)
        tags = task.tags
        if task.golden:
            tags += ("golden",)
        case = replace(
            case,
            title=task.name,
            tags=tags,
            skip="" if task.enabled else "the task has enabled: false",
            repeat=self._config.trials_per_task or None,
            timeout=task.timeout_seconds or self._config.timeout_seconds or self._default_timeout_seconds or None,
        )
        try:
            case = self._apply_task(document, key_path, task, case)
        except InputError as error:
            return replace(case, fault=error.problem if task.enabled else None)
        for setting_name in self._iter_unapplied_settings(task):
            leftover_tracker.add_unapplied_setting(setting_name)
        return leftover_tracker.attach_unapplied_settings(case)

    def _iter_unapplied_settings(self, task: WazaTaskSpec) -> Iterator[str]:
        """Yield the settings of `task` and of the eval file that are unapplied for some values, or inside a grader."""
        hooks = self._eval_spec.hooks
        if hooks.after_run:
            yield "hooks.after_run"
        if not all(hook.error_on_fail for hook in hooks.after_task):
            yield "hooks.after_task"
        grader_entries = [*self._eval_spec.graders, *task.graders]
        for checkpoint in task.checkpoints:
            grader_entries += checkpoint.graders
            if checkpoint.on_failure != "continue":
                yield "on_failure"
        yield from iter_unapplied_grader_settings(grader_entries, task.expected)

    def _apply_task(self, document: Document, key_path: KeyPath, task: WazaTaskSpec, case: Case) -> Case:
        inputs_key_path = (*key_path, "inputs")
        members = read_non_null_members(document, inputs_key_path, task.inputs)
        inputs = document.convert_value(members, inputs_key_path, WazaTaskInputsSpec)
        reject_unsupported_fields(
            document, inputs_key_path, inputs, responder="write the user's turns as follow_up_prompts"
        )
        mock_servers = self._read_mock_servers(document, key_path, task)
        hooks = self._eval_spec.hooks
        setup_commands = [self._get_hook_command(hook) for hook in (*hooks.before_run, *hooks.before_task)]
        prompt = self._read_prompt(document, inputs_key_path, inputs)
        framing = tuple(self._iter_framing(document, task, inputs))
        files = self._read_input_files(document, inputs_key_path, task, inputs)
        scenario = build_validated_scenario(
            document,
            inputs_key_path,
            setup=setup_commands,
            env=inputs.environment,
            turns=inputs.follow_up_prompts,
            mcp=mock_servers,
        )
        command_mock_reader = self._create_command_mock_reader(document, key_path, task)
        scenario = replace(scenario, commands=command_mock_reader.read_rules())
        case = replace(case, prompt=prompt, framing=framing, files=files, scenario=scenario)

        skills = self._load_task_skills(document, task)
        load_context = self.suite_file.load_context
        context = GraderContext(load_context, document, key_path, skills=skills, mcp_servers=scenario.mcp)
        checks = list(self._read_checks(context, task, turn_count=len(inputs.follow_up_prompts) + 1))
        checks += build_checks_from_specs(context, "expect_calls", command_mock_reader.iter_call_count_specs())
        case = attach_checks_and_skills(case, checks, skills[:1])
        if self._config.inject_skill_body:
            # Unlike the framing, an excerpt is removed from the variant that runs without the skill.
            case = replace(case, excerpts=tuple(extract_excerpt(skill.file, skill.text) for skill in case.targets))
        return replace(case, distractors=skills[1:])

    def _read_mock_servers(self, document: Document, key_path: KeyPath, task: WazaTaskSpec) -> dict[str, Any]:
        """Return the mocks of the eval file and of `task`. Raise InputError if a configured server has no mock."""
        mock_servers = read_waza_mock_servers(self._eval_document, (), self._eval_spec.mcp_mocks)
        mock_servers |= read_waza_mock_servers(document, key_path, task.mcp_mocks)
        for server_name in self._config.mcp_servers:
            if server_name not in mock_servers:
                server_key_path = ("config", "mcp_servers", server_name)
                raise create_unmocked_server_error(self._eval_document, server_key_path, server_name)
        return mock_servers

    def _create_command_mock_reader(
        self, document: Document, key_path: KeyPath, task: WazaTaskSpec
    ) -> WazaCommandMockReader:
        """Return a reader for the `command_mocks` of `task`, or for those of the eval file if it has none."""
        eval_document = self._eval_document
        if task.command_mocks is None:
            return WazaCommandMockReader(eval_document, eval_document, (), self._eval_spec.command_mocks)
        return WazaCommandMockReader(eval_document, document, key_path, task.command_mocks)

    def _read_checks(self, context: GraderContext, task: WazaTaskSpec, turn_count: int) -> Iterator[Check]:
        """Yield the checks of `task` and of the eval file, including each `after_task` hook that can fail the task."""
        eval_context = replace(context, document=self._eval_document, key_path=())
        yield from read_waza_expected_checks(context, task.expected, turn_count)
        yield from read_waza_graders(eval_context, self._eval_spec.graders, turn_count, turn_count)
        yield from read_waza_graders(context, task.graders, turn_count, turn_count)
        for index, checkpoint in enumerate(task.checkpoints):
            checkpoint_context = context.with_child_keys("checkpoints", index)
            yield from read_waza_graders(checkpoint_context, checkpoint.graders, checkpoint.after_turn, turn_count)
        required_hooks = [hook for hook in self._eval_spec.hooks.after_task if hook.error_on_fail]
        hook_specs = [{"type": "command", "run": self._get_hook_command(hook)} for hook in required_hooks]
        yield from build_checks_from_specs(eval_context, "after_task", hook_specs)

    def _get_hook_command(self, hook: WazaHookSpec) -> str:
        """Return the command of `hook`. Raise InputError if the hook has an unsupported option."""
        if hook.working_directory not in ("", ".") or hook.exit_codes != (0,):
            message = "working_directory and exit_codes are not supported: a hook runs in the workspace"
            raise self._eval_document.create_error("schema", ("hooks",), message)
        return self._substitute_variables(hook.command)

    @cached_property
    def _shared_skills(self) -> list[Target]:
        """The skills that the eval file installs for every task, starting with the skill under test."""
        suite_file = self.suite_file
        target = suite_file.required_target if self._eval_spec.skill else suite_file.optional_target
        skills = []
        if target:
            skills.append(target)
        key_path = ("config", "required_skills")
        skills += [suite_file.resolve_skill(skill_name, key_path) for skill_name in self._config.required_skills]
        skills += self._load_skill_directories(self._eval_document, self._config.skill_directories)
        return skills

    def _load_task_skills(self, document: Document, task: WazaTaskSpec) -> tuple[Target, ...]:
        """Return the enabled skills of `task`, starting with the skill under test."""
        disabled_skills = self._config.disabled_skills
        if "*" in disabled_skills or "none" in self._config.skill_directories:
            return ()
        skills = self._shared_skills + self._load_skill_directories(document, task.skill_directories)
        disabled_names = {path.rstrip("/").rpartition("/")[2] for path in disabled_skills}
        skills_by_name = {skill.name: skill for skill in skills if skill.name not in disabled_names}
        return tuple(skills_by_name.values())

    def _load_skill_directories(self, document: Document, declared_paths: tuple[str, ...]) -> list[Target]:
        skills = []
        for declared_path in declared_paths:
            path = self._resolve_path(document, ("skill_directories",), declared_path)
            skills += load_skills_from_path(self.suite_file.load_context, path)
        return skills

    def _read_prompt(self, document: Document, key_path: KeyPath, inputs: WazaTaskInputsSpec) -> str:
        """Return the prompt of `inputs`, with its variables substituted."""
        prompt = inputs.prompt
        if inputs.prompt_file:
            prompt_path = resolve_declared_path(document, (*key_path, "prompt_file"), inputs.prompt_file)
            prompt = document.project.read_text(prompt_path)
        if not prompt.strip() or (inputs.prompt and inputs.prompt_file):
            raise document.create_error("schema", key_path, "requires exactly one of prompt and prompt_file")
        return self._substitute_variables(prompt)

    def _substitute_variables(self, template: str) -> str:
        """Return `template` with each `{{.Vars.NAME}}` that the eval file defines replaced."""
        variables = self._eval_spec.inputs
        return _TEMPLATE_VARIABLE_PATTERN.sub(lambda match: variables.get(match[1], match[0]), template)

    def _iter_framing(self, document: Document, task: WazaTaskSpec, inputs: WazaTaskInputsSpec) -> Iterator[str]:
        """Yield the text of each instruction file, and then `inputs.context` as JSON, without its `fixture`."""
        for declared_path in (*self._config.instruction_files, *task.instruction_files):
            path = self._resolve_path(document, ("instruction_files",), declared_path, task.context_dir)
            yield document.project.read_text(path)
        context_values = {key: value for key, value in inputs.context.items() if key != "fixture"}
        if context_values:
            context_json = json.dumps(coerce_scalars_to_json(context_values), ensure_ascii=False)
            yield f"Context: {context_json}"

    def _read_input_files(
        self, document: Document, key_path: KeyPath, task: WazaTaskSpec, inputs: WazaTaskInputsSpec
    ) -> InputFiles:
        """Return the content of the fixture and `files` of `inputs` and of the instruction files, by workspace path."""
        project = document.project
        files = InputFiles()
        fixture = inputs.context.get("fixture")
        if isinstance(fixture, str):
            source_path = self._resolve_path(document, (*key_path, "context", "fixture"), fixture, task.context_dir)
            destination = "." if project.is_directory(source_path) else project.get_basename(source_path)
            files |= map_input_to_workspace(self.suite_file, source_path, destination)
        for index, entry in enumerate(inputs.files):
            file = WazaInputFileSpec(path=entry) if isinstance(entry, str) else entry
            file_key_path = (*key_path, "files", index)
            destination = validate_workspace_file_path(document, file_key_path, file.path.rstrip("/") or "/")
            if file.content is not None:
                files |= {destination: file.content.encode(errors="replace")}
                continue
            source_path = self._resolve_path(document, file_key_path, file.path, task.context_dir)
            if source_path in (document.file, self._eval_document.file):
                raise create_exposed_graders_error(document, file_key_path, file.path)
            files |= map_input_to_workspace(self.suite_file, source_path, destination)
        for declared_path in (*self._config.instruction_files, *task.instruction_files):
            source_path = self._resolve_path(document, ("instruction_files",), declared_path, task.context_dir)
            destination = validate_workspace_file_path(document, ("instruction_files",), declared_path)
            files |= map_input_to_workspace(self.suite_file, source_path, destination)
        reject_path_conflicts(document, (*key_path, "files"), files)
        return files

    def _resolve_path(
        self, document: Document, key_path: KeyPath, declared_path: str, context_directory: str = ""
    ) -> str:
        """Resolve `declared_path`, with the prefix `context_directory` first. Raise InputError if it does not exist.

        Paths are relative to the eval file, regardless of the location of the task.
        """
        for candidate in (join_path(context_directory, declared_path), declared_path):
            path = document.project.find_path(candidate, get_parent_path(self._eval_document.file))
            if path is not None:
                return path
        location = context_directory or "the directory of the eval file"
        message = f"{format_value(declared_path)} is not found in {location}"
        raise document.create_error("missing-file", key_path, message, "Correct the path, or add the file")
