"""The view model of a case in the HTML report. The page's scripts read its fields by name, to filter and display it."""

from collections import defaultdict
from collections.abc import Container

from msgspec import Struct

from skill_evals.analysis.causes import get_failure_causes
from skill_evals.analysis.findings import Findings
from skill_evals.analysis.paired_checks import CheckComparison, CheckQuadrant
from skill_evals.model.results import CaseResult, Mark, Status
from skill_evals.reports.content import benchmark, messages
from skill_evals.reports.content.rerun import build_rerun_command
from skill_evals.reports.content.summary_tables import build_report_matrix
from skill_evals.reports.html.trial_views import VariantView, build_variant_views
from skill_evals.text.formatting import format_single_line, strip_ansi_escapes

# The case id and the agent name, which together identify a result within a run.
type CaseResultKey = tuple[str, str]


class CaseView(Struct, omit_defaults=True, kw_only=True):
    """A case on one agent.

    Its row shows `summary_line` and `badges`. The filters use `causes`, `flags` and `quadrants_by_check`.
    """

    id: str
    status: Status
    suite: str
    agent: str = ""
    skill: str = ""
    tags: tuple[str, ...] = ()
    causes: list[str] = []
    flags: list[str] = []
    quadrants_by_check: dict[str, CheckQuadrant] = {}
    confidence_by_check: dict[str, str] = {}
    query: str = ""
    summary_line: str = ""
    badges: list[str] = []
    title: str = ""
    message: str = ""
    warnings: list[str] = []
    prompt: str = ""
    old_prompt: str | None = None
    """The prompt in the older run of a comparison, if it differs from `prompt`."""
    guidance: str = ""
    variants: list[VariantView] = []
    rerun_command: str = ""
    mark: Mark | None = None
    is_markable: bool = False
    inputs_digest: str = ""
    """A key of the page's input files. Only a page that accepts marks embeds the input files."""


class CaseViewBuilder:
    """A builder of views for the cases in `findings`. A case in `markable_keys` gets its complete evidence."""

    def __init__(self, findings: Findings, markable_keys: Container[CaseResultKey] = ()) -> None:
        self._plan = findings.run.plan
        self._markable_keys = markable_keys
        self._check_comparisons = _group_check_comparisons(findings)
        self._group_flags = _index_group_flags(findings)
        self._old_prompts: dict[str, str] = {}
        if findings.before:
            self._old_prompts = {case.id: case.prompt for case in findings.before.cases}

    def build_view(self, case: CaseResult) -> CaseView:
        """Return the view of `case`."""
        is_markable = (case.id, case.agent) in self._markable_keys
        view = CaseView(
            id=case.id,
            status=case.status,
            suite=case.suite,
            agent=case.agent,
            skill=case.skill,
            tags=case.tags,
            flags=_list_case_flags(case),
            query=format_single_line(case.prompt, 300) if case.trigger else "",
            badges=messages.list_case_badges(case),
            title=case.title,
            warnings=messages.list_case_warnings(case),
            prompt=strip_ansi_escapes(case.prompt),
            guidance=messages.get_display_guidance(case),
            variants=build_variant_views(self._plan, case, is_markable=is_markable),
            mark=case.mark,
            is_markable=is_markable,
            inputs_digest=case.inputs if is_markable else "",
        )
        if case.message or view.warnings or case.status is not Status.PASS:
            self._add_explanation(view, case)
        if self._check_comparisons or self._group_flags or self._old_prompts:
            self._add_comparison(view, case)
        return view

    def _add_explanation(self, view: CaseView, case: CaseResult) -> None:
        """Set the fields of `view` that explain the status and the warnings of `case`."""
        message = strip_ansi_escapes(case.message)
        view.causes = list(get_failure_causes(case))
        view.summary_line = _format_summary_line(message or "\n".join(view.warnings))
        if case.mark or not case.trials:
            view.message = message
        if case.status.is_failure_or_error and case.trials:
            view.rerun_command = build_rerun_command(self._plan, case)

    def _add_comparison(self, view: CaseView, case: CaseResult) -> None:
        """Set the fields of `view` that compare `case` with another variant, agent or run."""
        view.flags = self._list_group_flags(case) + view.flags
        checks = self._check_comparisons.get((case.id, case.agent), [])
        for check in checks:
            view.quadrants_by_check[check.name] = check.quadrant
            confidence = benchmark.format_check_confidence(check)
            if confidence:
                view.confidence_by_check[check.name] = confidence
        if checks:
            view.badges.insert(0, self._format_score_badge(checks))
        old_prompt = self._old_prompts.get(case.id, case.prompt)
        if old_prompt != case.prompt:
            view.old_prompt = strip_ansi_escapes(old_prompt)

    def _list_group_flags(self, case: CaseResult) -> list[str]:
        """Return the flags of the groups that list `case`, either by id for all agents or by label for its agent."""
        flags: list[str] = []
        for case_name in dict.fromkeys([case.id, messages.format_case_label(case)]):
            flags += self._group_flags.get(case_name, ())
        return flags

    def _format_score_badge(self, checks: list[CheckComparison]) -> str:
        new_name, old_name = benchmark.get_side_names(self._plan)
        pair_count = sum(check.pair_count for check in checks)
        new_pass_count = sum(check.passed_with for check in checks)
        old_pass_count = sum(check.passed_without for check in checks)
        return f"{new_pass_count}/{pair_count} {new_name}, {old_pass_count}/{pair_count} {old_name}"


def _group_check_comparisons(findings: Findings) -> dict[CaseResultKey, list[CheckComparison]]:
    checks_by_key: dict[CaseResultKey, list[CheckComparison]] = defaultdict(list)
    for agent, comparison in findings.benches.items():
        for check in comparison.checks:
            checks_by_key[check.case_id, agent].append(check)
    return checks_by_key


def _index_group_flags(findings: Findings) -> dict[str, list[str]]:
    """Map each case id or case label to the lowercase titles of the groups in `findings` that list it."""
    flags_by_case: dict[str, list[str]] = defaultdict(list)
    for title, case_names in _collect_case_groups(findings).items():
        for case_name in case_names:
            flags_by_case[case_name].append(title.lower())
    return flags_by_case


def _collect_case_groups(findings: Findings) -> dict[str, list[str]]:
    """Return the lists of cases in `findings` that the page offers as filters, by title."""
    run = findings.run
    groups = {}
    if findings.changes:
        groups = benchmark.group_changed_cases(findings.changes)
    groups["Too easy"] = list(run.termination.too_easy_case_ids)
    matrix = build_report_matrix(run) if run.plan.agents else None
    if matrix:
        groups["Agents disagree"] = [disagreement.case_id for disagreement in matrix.disagreements]
    return groups


def _list_case_flags(case: CaseResult) -> list[str]:
    flags = []
    if len(case.trials) > 1 and case.is_flaky:
        flags.append("flaky")
    if messages.count_refused_tool_calls(case):
        flags.append("refusals")
    if case.is_unexpected_pass:
        flags.append("passed despite xfail")
    if case.baseline_status == "regressed":
        flags.append("regressed")
    if case.mark:
        flags.append("marked")
    return flags


def _format_summary_line(message: str) -> str:
    """Join the unindented lines of `message`. The indented lines are details."""
    lines = message[:5000].splitlines()
    unindented_lines = [line for line in lines if line and not line[0].isspace()]
    return format_single_line(" \u00b7 ".join(unindented_lines), 300)
