"""The design of a benchmark: the variants of each case, and the experiment that describes them."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.leakage import find_distinctive_phrases, is_newly_quoted
from skill_evals.benchmark.settings import BenchSettings
from skill_evals.benchmark.variants import (
    build_ablated_variant,
    build_old_version_variant,
    build_variant_without_target,
    create_checkout_loader,
    create_path_loader,
    ensure_case_target,
    find_target_path,
    get_target_excerpts,
    is_negative_control,
    list_instruction_files,
)
from skill_evals.case import Case
from skill_evals.errors import UsageError
from skill_evals.formats.protected_paths import create_target_loader
from skill_evals.model.runs import OLD_VARIANT, WITHOUT_VARIANT, Ablation, Experiment
from skill_evals.model.target_texts import join_target_texts
from skill_evals.model.targets import Target
from skill_evals.pipeline.selection import SelectionResult
from skill_evals.project.files import Project
from skill_evals.project.git import open_project_at_ref
from skill_evals.project.targets import TargetLoader
from skill_evals.text import markdown
from skill_evals.text.formatting import format_list


@dataclass
class CaseVariants:
    """A case with its target, the path of that target, and the case's other variants by name."""

    case: Case
    target_path: str
    variants: dict[str, Case] = field(default_factory=dict)
    ablated_lines: dict[str, tuple[str, range]] = field(default_factory=dict)
    """The file and the line indexes that each ablation removes, by variant name."""

    def build_combined_ablation(self, sections: Iterable[Ablation]) -> Case:
        """Return the case with all of `sections` removed."""
        line_indexes_by_file: dict[str, set[int]] = {}
        for section in sections:
            if section.variant in self.ablated_lines:
                file, line_range = self.ablated_lines[section.variant]
                line_indexes_by_file.setdefault(file, set()).update(line_range)
        return build_ablated_variant(self.case, self.target_path, line_indexes_by_file)


class BenchmarkDesign(Struct, frozen=True):
    """The variants of the runnable cases by case id, and the experiment that they form."""

    cases: Mapping[str, CaseVariants]
    experiment: Experiment

    def list_target_files(self) -> set[str]:
        """Return the files in which an agent with a shell could read the instructions that its variant omits."""
        files: set[str] = set()
        for case_variants in self.cases.values():
            for excerpt in get_target_excerpts(case_variants.case, case_variants.target_path):
                files.add(excerpt.file)
            for target in case_variants.case.targets:
                files.update(list_instruction_files(target))
        return files


def build_benchmark_design(selection: SelectionResult, settings: BenchSettings) -> BenchmarkDesign:
    """Build the variants that `settings` requests for each runnable case of `selection`.

    Raise UsageError if a case has no target, the old version cannot be loaded, or there is no section to ablate.
    """
    target_loader = create_target_loader(selection.project)
    runnable_cases = [case for case in selection.cases if not (case.fault or case.skip)]
    cases = [attach_target(case, selection.target, target_loader) for case in runnable_cases]

    baseline_variant = None
    if settings.against:
        baseline_variant = OLD_VARIANT
        if cases:
            _add_old_version_variants(cases, selection.project, settings.against)
    elif settings.baseline:
        baseline_variant = WITHOUT_VARIANT
        for case_variants in cases:
            variant = build_variant_without_target(case_variants.case, case_variants.target_path)
            case_variants.variants[WITHOUT_VARIANT] = variant

    ablations: tuple[Ablation, ...] = ()
    if settings.ablate:
        ablations = _add_ablation_variants(cases, target_loader)
        if cases and not ablations:
            target_paths = format_list(_list_target_paths(cases))
            raise UsageError(f"--ablate requires sections, but {target_paths} has no # heading")
    experiment = Experiment((), baseline_variant, settings.against, ablations)
    return finalize_design(cases, experiment, selection.unsharded_cases)


def finalize_design(
    cases: Collection[CaseVariants], experiment: Experiment, unsharded_cases: Collection[Case]
) -> BenchmarkDesign:
    """Complete `experiment` from `cases`. `unsharded_cases` also includes the cases of the other shards."""
    quoted_case_ids = _find_quoted_case_ids(cases, experiment.baseline_variant, unsharded_cases)
    check_count = sum(len(case.checks) for case in unsharded_cases)
    negative_controls = [variants for variants in cases if is_negative_control(variants.case, variants.target_path)]
    experiment = replace(
        experiment,
        targets=_list_target_paths(cases),
        check_count=max(1, check_count),
        skills_by_case=_get_skill_names_by_case(cases),
        leaked_case_ids=tuple(dict.fromkeys([*experiment.leaked_case_ids, *quoted_case_ids])),
        targets_by_case={case_variants.case.id: case_variants.target_path for case_variants in cases},
        negative_control_ids=tuple(case_variants.case.id for case_variants in negative_controls),
    )
    return BenchmarkDesign({case_variants.case.id: case_variants for case_variants in cases}, experiment)


def attach_target(case: Case, explicit_target: Target | None, target_loader: TargetLoader) -> CaseVariants:
    """Return `case` with `explicit_target`, or else with its own target. Raise UsageError if there is neither."""
    if explicit_target:
        return CaseVariants(ensure_case_target(case, explicit_target), explicit_target.path)
    target_path = find_target_path(case, target_loader)
    if target_path is None:
        raise UsageError(f"{case.id} has no skill or rules file to measure. Specify one with --target")
    return CaseVariants(case, target_path)


def _list_target_paths(cases: Collection[CaseVariants]) -> tuple[str, ...]:
    return tuple(sorted({case_variants.target_path for case_variants in cases}))


def _get_skill_names_by_case(cases: Collection[CaseVariants]) -> dict[str, str]:
    """Return the name of the target skill by case id, for the `cases` in which the agent must load it by itself."""
    skill_names = {}
    for case_variants in cases:
        case = case_variants.case
        if case.trigger or case.excerpts:
            continue
        for target in case.targets:
            if target.path == case_variants.target_path and target.kind == "skill":
                skill_names[case.id] = target.name
    return skill_names


def _find_quoted_case_ids(
    cases: Collection[CaseVariants], baseline_variant: str | None, unsharded_cases: Collection[Case]
) -> list[str]:
    """Return the `cases` whose prompt is quoted in the target and not in `baseline_variant`."""
    if not baseline_variant:
        return []
    # Identical cases share a key, because their phrases would otherwise not be unique.
    phrases_by_task = find_distinctive_phrases({case.task_digest: case.prompt for case in unsharded_cases})
    case_ids = []
    for case_variants in cases:
        case = case_variants.case
        phrases = phrases_by_task.get(case.task_digest)
        if not phrases:
            continue
        baseline_case = case_variants.variants[baseline_variant]
        if is_newly_quoted(phrases, _iter_instructions(case), _iter_instructions(baseline_case)):
            case_ids.append(case.id)
    return case_ids


def _iter_instructions(case: Case) -> Iterator[str]:
    for excerpt in case.excerpts:
        yield excerpt.text
    yield join_target_texts(case.targets)


def _add_old_version_variants(cases: Collection[CaseVariants], project: Project, against: str) -> None:
    """Add to each of `cases` a variant with the target from `against`, which is a path or a git ref."""
    target_paths = _list_target_paths(cases)
    with ExitStack() as stack:
        if not os.path.exists(against):
            old_project = stack.enter_context(open_project_at_ref(project, against))
            version_loader = create_checkout_loader(old_project)
        elif len(target_paths) == 1:
            version_loader = create_path_loader(against, target_paths[0], project)
        else:
            raise UsageError(
                f"--against {against} is a single target, but the cases test {format_list(target_paths)}. Select one"
            )
        load_errors = []
        for case_variants in cases:
            variant = build_old_version_variant(case_variants.case, case_variants.target_path, version_loader)
            case_variants.variants[OLD_VARIANT] = variant
            load_errors.append(variant.fault)
    if all(load_errors):
        raise UsageError(f"--against {against}: {load_errors[0]}")


def _add_ablation_variants(cases: Collection[CaseVariants], target_loader: TargetLoader) -> tuple[Ablation, ...]:
    """Add to each of `cases` a variant for every section that it sends, and return all sections of the targets."""
    targets = [*case_variants.case.targets for case_variants in cases]
    targets_by_file = {target.file: target for target in targets}
    ablations = []
    for (file, text), file_cases in _group_cases_by_target_text(cases, target_loader).items():
        for section in markdown.list_nonempty_sections(text):
            line_range = section.line_range
            if file in targets_by_file:
                source_file, line_number = targets_by_file[file].locate_line(line_range.start)
            else:
                source_file, line_number = file, line_range.start + 1
            variant_name = f"without {source_file}:{line_number}"
            character_count = len(markdown.extract_lines(text, line_range))
            ablations.append(Ablation(variant_name, section.heading, source_file, line_number, character_count))

            for case_variants in file_cases:
                variant = build_ablated_variant(case_variants.case, case_variants.target_path, {file: line_range})
                if variant != case_variants.case:
                    case_variants.variants[variant_name] = variant
                    case_variants.ablated_lines[variant_name] = file, line_range
    return tuple(ablations)


def _group_cases_by_target_text(
    cases: Collection[CaseVariants], target_loader: TargetLoader
) -> dict[tuple[str, str], list[CaseVariants]]:
    """Return, by the path and text of each target file, the `cases` that send any part of it."""
    groups: dict[tuple[str, str], list[CaseVariants]] = {}
    for case_variants in cases:
        texts_by_file = {}
        for excerpt in get_target_excerpts(case_variants.case, case_variants.target_path):
            texts_by_file[excerpt.file] = target_loader.read_text(excerpt.file)
        for target in case_variants.case.targets:
            if target.path == case_variants.target_path:
                texts_by_file[target.file] = target.text
        for file, text in texts_by_file.items():
            groups.setdefault((file, text), []).append(case_variants)
    return groups
