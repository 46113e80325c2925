"""The reader for a Vally eval file, which has `stimuli` or legacy `scenarios`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check, NonEmptyText
from skill_evals.errors import InputError
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.input_files import reject_path_conflicts
from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker
from skill_evals.formats.common.specs import PositiveInt
from skill_evals.formats.common.suite_file import SuiteFile, get_declared_name
from skill_evals.formats.external.case_assembly import attach_checks_and_skills, build_validated_scenario
from skill_evals.formats.external.records import iter_strings_by_key, open_document_with_keys
from skill_evals.formats.external.translation import GraderContext, build_checks_from_specs, build_judge_spec
from skill_evals.formats.external.vally.durations import VallyDuration, parse_vally_duration
from skill_evals.formats.external.vally.environment import (
    VallyEnvironmentBuilder,
    VallyFileCopySpec,
    VallyScopeSpec,
    find_config_document,
)
from skill_evals.formats.external.vally.graders import (
    VallySkillInvocationGrader,
    VallyToolCallsGrader,
    read_vally_grader,
)
from skill_evals.formats.external.vally.legacy_scenarios import VallyLegacyScenarioSpec, has_legacy_scenarios
from skill_evals.formats.external.vally.parameters import VallyParameterSet, get_parameters_path, list_parameter_sets
from skill_evals.formats.external.vally.simulation import VallySimulationSpec, read_vally_fakes
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import Scenario
from skill_evals.model.input_files import InputFiles
from skill_evals.project.documents import Document
from skill_evals.project.files import Project, is_in_eval_directory
from skill_evals.text.paths import get_parent_path, is_within

_REFERENCE_SOLUTION_KEYS = ("golden_patch", "golden_trajectory", "golden_custom_metrics")


class _VallyDefaultsSpec(ExternalRecord, frozen=True):
    metadata_keys = ("max_parallel_runs", "max_parallel_scenarios")
    unapplied_keys = (
        "model",
        "reasoning_effort",
        "executor",
        "judge_model",
        "judge_reasoning_effort",
        "judge_provider",
    )

    runs: PositiveInt | None = None
    timeout: VallyDuration | None = None


class _VallyFileSpec(VallyScopeSpec, frozen=True, kw_only=True):
    metadata_keys = ("name", "version", "type")

    stimuli: tuple[Any, ...] = ()
    scenarios: tuple[Any, ...] = ()
    defaults: Any = None
    config: Any = None
    """The former name of `defaults`."""
    scoring: dict[str, Any] = {}  # noqa: RUF012


class _VallyConstraintsSpec(ExternalRecord, frozen=True):
    unapplied_keys = ("max_turns", "max_tokens")

    max_duration: VallyDuration | None = None
    max_agent_duration: VallyDuration | None = None
    expect_skills: tuple[NonEmptyText, ...] = ()
    reject_skills: tuple[NonEmptyText, ...] = ()
    expect_tools: tuple[NonEmptyText, ...] = ()
    reject_tools: tuple[NonEmptyText, ...] = ()


class _VallyStimulusSpec(VallyScopeSpec, frozen=True, kw_only=True):
    metadata_keys = ("artifacts", "golden_command", *_REFERENCE_SOLUTION_KEYS)
    unapplied_keys = ("supported_executors",)

    name: str = ""
    description: str = ""
    prompt: str = ""
    turns: tuple[NonEmptyText, ...] = ()
    attachments: tuple[NonEmptyText, ...] = ()
    graders: tuple[Any, ...] = ()
    rubric: tuple[NonEmptyText, ...] = ()
    constraints: Any = None
    simulation: VallySimulationSpec = VallySimulationSpec()
    expect_activation: bool | None = None
    runs: PositiveInt | None = None
    timeout: VallyDuration | None = None
    config: Any = None
    """The overrides of the file's `defaults`."""


def open_document(project: Project, file: str, is_explicit: bool) -> Document | None:
    """Return the document in `file` if it is a Vally eval file, and None otherwise.

    Raise InputError for an empty eval.yaml in an eval directory, so that it is not silently skipped.
    """
    is_eval_file = project.get_basename(file) == "eval.yaml" and is_in_eval_directory(get_parent_path(file))
    if is_eval_file and not project.read_bytes(file).strip():
        raise InputError("schema", file, "is empty", "List its stimuli or its tasks")
    document = open_document_with_keys(project, file, "stimuli|scenarios")
    if document and ("stimuli" in document.data or has_legacy_scenarios(document)):
        return document
    return None


def list_protected_paths(document: Document) -> set[str]:
    """Return the reference solutions and parameters of `document`, and its grading files that are not also inputs."""
    input_paths = _find_declared_paths(document, ("environment", "agent_environment"), "src")
    protected_paths = _find_declared_paths(document, _REFERENCE_SOLUTION_KEYS, "path")
    parameters_path = get_parameters_path(document.file)
    if document.project.is_file(parameters_path):
        protected_paths.add(parameters_path)
    for path in _find_declared_paths(document, ("grading_environment",), "src"):
        overlaps_input = any(is_within(path, input_path) or is_within(input_path, path) for input_path in input_paths)
        if not overlaps_input:
            protected_paths.add(path)
    return protected_paths


def load_cases(load_context: LoadContext, document: Document) -> Iterator[Case]:
    """Yield a case for each stimulus in `document` and each set of parameters, and then for each legacy scenario."""
    load_context.consumed_paths.add(get_parameters_path(document.file))
    suite_file = SuiteFile(load_context, document)
    parameter_sets = [VallyParameterSet()]
    if "stimuli" in document.data:
        parameter_sets = list_parameter_sets(document, find_config_document(suite_file))
    readers = [_VallySuiteReader(suite_file, parameter_set) for parameter_set in parameter_sets]
    for reader in readers:
        yield from reader.iter_stimulus_cases()
    yield from readers[0].iter_legacy_cases()


class _VallySuiteReader:
    """Reads the entries of one eval file with one set of parameters, and applies the file's defaults to them."""

    def __init__(self, suite_file: SuiteFile, parameter_set: VallyParameterSet) -> None:
        document = suite_file.document
        self._suite_file = suite_file
        self._document = document
        self._parameter_set = parameter_set
        self._file_tracker = LeftoverTracker()
        # Each stimulus is interpolated separately, so that a missing parameter affects only its own case.
        members = {key: value for key, value in document.data.items() if key not in ("stimuli", "scenarios")}
        header = parameter_set.interpolate_value(document, (), members)
        file_spec = self._file_tracker.read_record(document, (), document.data | header, _VallyFileSpec)
        if not (file_spec.stimuli or file_spec.scenarios):
            raise document.create_error("schema", ("stimuli",), "is empty", "List at least one stimulus")
        self._file_spec = file_spec
        for key in file_spec.scoring:
            self._file_tracker.add_unapplied_setting(f"scoring.{key}")
        self._defaults = _VallyDefaultsSpec()
        for key, value in (("config", file_spec.config), ("defaults", file_spec.defaults)):
            self._defaults = self._merge_defaults(self._file_tracker, (key,), value)

    def iter_stimulus_cases(self) -> Iterator[Case]:
        """Yield a case for each entry of `stimuli`."""
        for index, entry in enumerate(self._file_spec.stimuli):
            key_path = ("stimuli", index)
            name = get_declared_name(entry, "name") or str(index + 1)
            with suppress(InputError):  # `_populate_stimulus_case` reports it.
                name = self._parameter_set.interpolate_value(self._document, key_path, name)
            name += self._parameter_set.name_suffix
            yield self._suite_file.create_case(name, "vally", key_path, partial(self._populate_stimulus_case, entry))

    def iter_legacy_cases(self) -> Iterator[Case]:
        """Yield a case for each entry of `scenarios`, which have no parameters."""
        for index, entry in enumerate(self._file_spec.scenarios):
            name = get_declared_name(entry, "name") or str(index + 1)
            populate = partial(self._populate_legacy_case, entry)
            yield self._suite_file.create_case(name, "vally", ("scenarios", index), populate)

    def _merge_defaults(self, tracker: LeftoverTracker, key_path: KeyPath, value: Any) -> _VallyDefaultsSpec:
        """Return the file's defaults, overridden by the mapping `value` at `key_path`."""
        overrides = tracker.read_record(self._document, key_path, value, _VallyDefaultsSpec)
        self._parse_timeout((*key_path, "timeout"), overrides.timeout)  # This reports an invalid value at its key.
        return _VallyDefaultsSpec(overrides.runs or self._defaults.runs, overrides.timeout or self._defaults.timeout)

    def _populate_stimulus_case(self, entry: Any, case: Case) -> Case:
        interpolated_entry = self._parameter_set.interpolate_value(self._document, case.origin.key_path, entry)
        return self._populate_case(interpolated_entry, case)

    def _populate_case(self, entry: Any, case: Case) -> Case:
        """Return `case` populated from the stimulus `entry`. A case that cannot be set up keeps its tags and title."""
        tracker = self._file_tracker.create_child()
        stimulus = tracker.read_record(self._document, case.origin.key_path, entry, _VallyStimulusSpec)
        case = replace(case, tags=_merge_tags(self._file_spec, stimulus), title=stimulus.description)
        try:
            case = self._apply_stimulus(tracker, stimulus, case)
        except InputError as error:
            return replace(case, fault=error.problem)
        return tracker.attach_unapplied_settings(case)

    def _populate_legacy_case(self, entry: Any, case: Case) -> Case:
        """Return `case` populated from the legacy scenario `entry`."""
        document = self._document
        key_path = case.origin.key_path
        scenario = self._file_tracker.read_record(document, key_path, entry, VallyLegacyScenarioSpec)
        case = self._populate_case(scenario.to_stimulus(document, key_path), case)
        files = InputFiles.wrap(case.files) | scenario.collect_inline_files(document, key_path)
        reject_path_conflicts(document, key_path, files)
        targets = case.targets or (self._suite_file.required_target,)
        distractors_by_name = {skill.name: skill for skill in case.distractors}
        for skill_name in scenario.setup.additional_required_skills:
            skill = self._suite_file.resolve_skill(skill_name, key_path)
            if skill not in targets:
                distractors_by_name[skill.name] = skill
        return replace(case, files=files, targets=targets, distractors=tuple(distractors_by_name.values()))

    def _apply_stimulus(self, tracker: LeftoverTracker, stimulus: _VallyStimulusSpec, case: Case) -> Case:
        document = self._document
        key_path = case.origin.key_path
        prompt, *follow_up_turns = stimulus.turns or (stimulus.prompt,)
        if not prompt.strip() or (stimulus.turns and stimulus.prompt):
            raise document.create_error("schema", key_path, "requires exactly one of prompt and turns")

        environment = self._build_environment(tracker, key_path, stimulus)
        scenario = self._build_scenario(key_path, stimulus, environment, follow_up_turns)
        skills = tuple(environment.skills)
        if not skills and self._suite_file.optional_target:
            skills = (self._suite_file.optional_target,)
        context = GraderContext(
            self._suite_file.load_context,
            document,
            key_path,
            skills=skills,
            mcp_servers=scenario.mcp,
            grading_files=environment.grading_files,
            leftover_tracker=tracker,
        )
        if stimulus.simulation.max_iterations is not None:
            tracker.add_unapplied_setting("max_iterations")

        constraints_key_path = (*key_path, "constraints")
        constraints = tracker.read_record(document, constraints_key_path, stimulus.constraints, _VallyConstraintsSpec)
        defaults = self._merge_defaults(tracker, (*key_path, "config"), stimulus.config)
        if constraints.max_duration and constraints.max_agent_duration:
            tracker.add_unapplied_setting("max_agent_duration")
        max_duration = constraints.max_duration or constraints.max_agent_duration
        timeout_seconds = self._parse_timeout(constraints_key_path, max_duration)
        timeout_seconds = timeout_seconds or self._parse_timeout(key_path, stimulus.timeout or defaults.timeout)
        case = replace(
            case,
            prompt=prompt,
            files=environment.files,
            scenario=scenario,
            repeat=stimulus.runs or defaults.runs,
            timeout=timeout_seconds,
        )
        checks = list(_read_stimulus_checks(context, stimulus))
        checks += _read_constraint_checks(context.with_child_keys("constraints"), constraints)
        return attach_checks_and_skills(case, checks, skills)

    def _build_environment(
        self, tracker: LeftoverTracker, key_path: KeyPath, stimulus: _VallyStimulusSpec
    ) -> VallyEnvironmentBuilder:
        environment = VallyEnvironmentBuilder(self._suite_file, tracker)
        environment.add_scope((), self._file_spec)
        environment.add_scope(key_path, stimulus)
        for index, attachment in enumerate(stimulus.attachments):
            if attachment in environment.files:
                continue
            attachment_key_path = (*key_path, "attachments", index)
            copy_spec = VallyFileCopySpec(src=attachment)
            environment.files |= environment.read_copied_files(self._document, attachment_key_path, copy_spec)
        reject_path_conflicts(self._document, key_path, environment.files)
        return environment

    def _build_scenario(
        self, key_path: KeyPath, stimulus: _VallyStimulusSpec, environment: VallyEnvironmentBuilder, turns: list[str]
    ) -> Scenario:
        """Return the scenario of `stimulus`. Raise InputError if it does not simulate a server of `environment`."""
        server_errors = environment.unmocked_server_errors
        fakes = read_vally_fakes(self._document, (*key_path, "simulation"), stimulus.simulation, server_errors.keys())
        for server_name, error in server_errors.items():
            if server_name not in fakes.mcp:
                raise error
        return build_validated_scenario(
            self._document,
            key_path,
            setup=environment.setup_commands,
            env=environment.env,
            turns=turns,
            commands=fakes.commands,
            mcp=fakes.mcp,
        )

    def _parse_timeout(self, key_path: KeyPath, duration: VallyDuration | None) -> float | None:
        if duration is None:
            return None
        return parse_vally_duration(self._document, key_path, duration)


def _find_declared_paths(document: Document, section_keys: tuple[str, ...], path_key: str) -> set[str]:
    """Return the existing paths under `path_key` in the sections `section_keys` of `document` and of its stimuli.

    A path that contains the eval file is omitted. The document does not have to be valid.
    """
    scopes = [document.data]
    if isinstance(document.data.get("stimuli"), list):
        scopes += document.data["stimuli"]
    sections = []
    for scope in scopes:
        if isinstance(scope, dict):
            sections += [scope.get(key) for key in section_keys]
    paths = set()
    for declared_path in iter_strings_by_key(sections, path_key):
        path = document.project.find_path(declared_path, get_parent_path(document.file))
        if path is not None and not is_within(document.file, path):
            paths.add(path)
    return paths


def _read_stimulus_checks(context: GraderContext, stimulus: _VallyStimulusSpec) -> Iterator[Check]:
    """Yield the checks for the `graders`, the `rubric` and `expect_activation` of `stimulus`."""
    has_rubric = bool(stimulus.rubric)
    for index, entry in enumerate(stimulus.graders):
        grader_context = context.with_child_keys("graders", index)
        yield from read_vally_grader(grader_context, entry, has_rubric=has_rubric)
    for index, statement in enumerate(stimulus.rubric):
        rubric_context = context.with_child_keys("rubric", index)
        yield from build_checks_from_specs(rubric_context, "rubric", [build_judge_spec(statement)])
    if stimulus.expect_activation is not None:
        spec = {"type": "skill_used", "negate": not stimulus.expect_activation}
        yield from build_checks_from_specs(context.with_child_keys("expect_activation"), "expect_activation", [spec])


def _read_constraint_checks(context: GraderContext, constraints: _VallyConstraintsSpec) -> Iterator[Check]:
    """Return the checks for the skills and the tools that `constraints` expect or reject."""
    skill_grader = VallySkillInvocationGrader(required=constraints.expect_skills, disallowed=constraints.reject_skills)
    tool_grader = VallyToolCallsGrader(
        required=tuple(f"^{name}$" for name in constraints.expect_tools),
        disallowed=tuple(f"^{name}$" for name in constraints.reject_tools),
    )
    specs = [*skill_grader.to_predicate_specs(context), *tool_grader.to_predicate_specs(context)]
    return build_checks_from_specs(context, "constraints", specs)


def _merge_tags(*scopes: VallyScopeSpec) -> tuple[str, ...]:
    """Return the tags of `scopes`. `tier: smoke` becomes `tier=smoke`, and a later scope overrides a key's value."""
    tags: list[str] = []
    values_by_key: dict[str, str | tuple[str, ...]] = {}
    for scope in scopes:
        if isinstance(scope.tags, dict):
            values_by_key |= scope.tags
        else:
            tags += scope.tags
    for key, values in values_by_key.items():
        if isinstance(values, str):
            tags.append(f"{key}={values}")
        else:
            tags += [f"{key}={value}" for value in values]
    return tuple(tags)
