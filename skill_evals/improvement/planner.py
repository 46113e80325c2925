"""Ranks the problems that a run revealed and locates each one in a file. No model is called."""

import re
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from skill_evals.analysis.benchmark import compare_variants_by_agent
from skill_evals.analysis.paired import compare_pairs
from skill_evals.analysis.paired_checks import CheckComparison, CheckQuadrant, PairedTrials
from skill_evals.benchmark.design import CaseVariants
from skill_evals.benchmark.variants import get_target_excerpts
from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.improvement.session import SuiteSnapshot
from skill_evals.model.improvement import ImprovementItem
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import WITHOUT_VARIANT, Run
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text import markdown
from skill_evals.text.formatting import format_single_line

_FAILING_QUADRANT = "failing"
_FAILURE_QUADRANTS = (CheckQuadrant.REGRESSION, CheckQuadrant.UNREACHABLE)
_DESCRIPTION_PATTERN = re.compile(r"^description\s*:.*(?:\n[ \t]+.*)*", re.MULTILINE)

type FileLineRange = tuple[str, tuple[int, int]]
"""A file, with the numbers of the first and last line of a range in it."""


class CaseObservation(Struct, frozen=True):
    """The outcome of one case in a run. `baseline_variant` is the variant that it was compared with, if any."""

    result: CaseResult
    checks: list[CheckComparison]
    baseline_variant: str | None
    is_skill_unused: bool
    is_negative_control: bool

    @property
    def failure_count(self) -> int:
        """The number of checks that fail with the target."""
        return len([check for check in self.checks if check.quadrant in _FAILURE_QUADRANTS])

    def matches_case(self, case: Case) -> bool:
        """Return whether `case` still has the task and the checks that it had in the run."""
        result = self.result
        if not result.task or not result.expectations:  # Store format 1 has no digests.
            return result.prompt == case.prompt
        return result.task == case.task_digest and result.expectations == case.checks_digest


def collect_observations(run: Run) -> dict[str, CaseObservation]:
    """Return the observations of `run` by case id. Of several agents, use the one with most failures on the case."""
    observations: dict[str, CaseObservation] = {}
    for observation in _iter_observations(run):
        previous = observations.get(observation.result.id)
        if previous is None or observation.failure_count > previous.failure_count:
            observations[observation.result.id] = observation
    return observations


def rank_plan_items(
    observations: Mapping[str, CaseObservation], suite: SuiteSnapshot, training_ids: Collection[str], limit: int
) -> tuple[list[ImprovementItem], int]:
    """Return the first `limit` items for `observations`, and the number of items omitted.

    Only the cases in `training_ids` produce items for the target. Any case can produce an item for the evals.
    """
    check_groups = []
    for observation in observations.values():
        for group in _iter_check_groups(observation):
            if group[0].quadrant is CheckQuadrant.BASELINE or group[0].case_id in training_ids:
                check_groups.append(group)
    check_groups.sort(key=_get_group_rank)
    items = [_build_item(group, observations[group[0].case_id], suite) for group in check_groups[:limit]]
    return items, len(check_groups) - len(items)


def _iter_observations(run: Run) -> Iterator[CaseObservation]:
    """Yield an observation for each agent and each case of `run` that has a compared check."""
    experiment = run.plan.experiment
    baseline_variant = experiment.baseline_variant if experiment else None
    benchmarks = compare_variants_by_agent(run, experiment) if experiment else {}
    negative_control_ids = set(experiment.negative_control_ids if experiment else ())
    for agent, results in run.group_results_by_agent().items():
        if baseline_variant:
            checks = benchmarks[agent].checks
        else:
            self_pairs = [PairedTrials(result.id, result.get_trials(), result.get_trials()) for result in results]
            checks = compare_pairs(self_pairs).checks
        checks_by_case_id: dict[str, list[CheckComparison]] = {}
        for check in checks:
            checks_by_case_id.setdefault(check.case_id, []).append(check)
        skill_unused_ids = set(benchmarks[agent].skill_unused_case_ids) if benchmarks else set()
        for result in results:
            if result.id in checks_by_case_id:
                is_skill_unused = result.id in skill_unused_ids
                is_negative_control = result.id in negative_control_ids
                case_checks = checks_by_case_id[result.id]
                yield CaseObservation(result, case_checks, baseline_variant, is_skill_unused, is_negative_control)


def _iter_check_groups(observation: CaseObservation) -> Iterator[list[CheckComparison]]:
    """Yield the checks of `observation` that need attention, grouped by quadrant."""
    quadrants: list[CheckQuadrant] = list(_FAILURE_QUADRANTS)
    # A check that passes in both variants is a defect only if the baseline has no target and the skill was loaded.
    is_gain_expected = not (observation.is_skill_unused or observation.is_negative_control)
    if observation.baseline_variant == WITHOUT_VARIANT and is_gain_expected:
        quadrants.append(CheckQuadrant.BASELINE)
    for quadrant in quadrants:
        group = [check for check in observation.checks if check.quadrant is quadrant]
        if group:
            yield group


def _get_group_rank(group: list[CheckComparison]) -> tuple[int, bool, int]:
    """Return the sort key of `group`: by quadrant, then stable before unstable, then larger before smaller."""
    quadrant_index = list(CheckQuadrant).index(group[0].quadrant)
    return quadrant_index, _is_group_unstable(group), -len(group)


def _is_group_unstable(group: list[CheckComparison]) -> bool:
    return all(check.is_unstable for check in group)


def _build_item(group: list[CheckComparison], observation: CaseObservation, suite: SuiteSnapshot) -> ImprovementItem:
    variants = suite.cases[observation.result.id]
    case = variants.case
    quadrant = group[0].quadrant
    check_names = [check.name for check in group]
    checks = [check for check in case.checks if check.name in check_names]
    is_evals_issue = quadrant is CheckQuadrant.BASELINE
    if is_evals_issue:
        is_description_issue = False
        file, line_range = _locate_checks(case, checks, suite.selection_result.project)
    else:
        is_description_issue = bool(case.trigger or observation.is_skill_unused)
        file, line_range = _locate_target_section(variants, checks, is_description_issue)
    evidence_lines = [_format_evidence(check, observation) for check in group]
    if observation.is_skill_unused:
        evidence_lines.append("The agent never loaded the skill.")
    return ImprovementItem(
        quadrant=quadrant if observation.baseline_variant else _FAILING_QUADRANT,
        scope="evals" if is_evals_issue else "target",
        case_id=case.id,
        check_names=check_names,
        is_unstable=_is_group_unstable(group),
        evidence="\n".join(evidence_lines),
        file=file,
        line_range=line_range,
        is_description_issue=is_description_issue,
    )


def _format_evidence(check: CheckComparison, observation: CaseObservation) -> str:
    """Return the pass counts of `check`, followed by its first failure message, if any."""
    if observation.baseline_variant is None:
        summary = f"{check.name}: {check.counts_with} passed"
    else:
        summary = f"{check.name}: {check.counts_with} with, {check.counts_without} {observation.baseline_variant}"
    for trial in observation.result.get_trials():
        for check_result in trial.checks:
            if check_result.name == check.name and check_result.status is not Status.PASS:
                return f"{summary}. {format_single_line(check_result.message, 300)}"
    return summary


def _locate_checks(case: Case, checks: list[Check], project: Project) -> FileLineRange:
    """Return the lines that declare `checks`, or all checks of `case` if `checks` is empty, in the first one's file."""
    origins = [check.origin for check in checks or case.checks]
    document = Document(project, origins[0].file)
    line_numbers = [document.get_line_number(origin.key_path) for origin in origins if origin.file == document.file]
    return document.file, (min(line_numbers), max(line_numbers))


def _locate_target_section(variants: CaseVariants, checks: list[Check], is_description_issue: bool) -> FileLineRange:
    """Return the part of the target to edit.

    In order of preference, that is the excerpt that the case sends, the description if `is_description_issue`, or the
    section that shares most words with the prompt and `checks`.
    """
    case = variants.case
    excerpts = get_target_excerpts(case, variants.target_path)
    if excerpts:
        excerpt = excerpts[0]
        first_line = excerpt.line_range.start + 1
        last_line = first_line + excerpt.text.rstrip().count("\n")
        return excerpt.file, (first_line, last_line)
    target = next(target for target in case.targets if target.path == variants.target_path)
    if is_description_issue and (match := _DESCRIPTION_PATTERN.search(target.text)):
        start_index = target.text.count("\n", 0, match.start())
        line_count = match[0].count("\n") + 1
        return _locate_target_lines(target, range(start_index, start_index + line_count))
    check_descriptions = [check.describe() for check in checks]
    query = " ".join([case.prompt, *check_descriptions])
    return _locate_target_lines(target, _find_most_similar_section(target.text, query))


def _find_most_similar_section(text: str, query: str) -> range:
    """Return the line indexes of the section of `text` that shares most words with `query`, or else of all `text`."""
    line_ranges = [section.line_range for section in markdown.list_nonempty_sections(text)]
    if not line_ranges:
        return range(text.count("\n") + 1)
    query_words = _extract_words(query)

    def count_shared_words(line_range: range) -> int:
        section_text = markdown.extract_lines(text, line_range)
        return len(query_words & _extract_words(section_text))

    return max(line_ranges, key=count_shared_words)


def _locate_target_lines(target: Target, line_range: range) -> FileLineRange:
    """Map `line_range` of `target.text` to its source file. Of a range that spans two files, return the first line."""
    section_text = markdown.extract_lines(target.text, line_range).rstrip()
    file, first_line = target.locate_line(line_range.start)
    last_file, last_line = target.locate_line(line_range.start + section_text.count("\n"))
    if last_file != file:
        last_line = first_line
    return file, (first_line, last_line)


def _extract_words(text: str) -> set[str]:
    """Return the case-folded words of `text` that have at least 4 characters."""
    return set(re.findall(r"\w{4,}", text.casefold()))
