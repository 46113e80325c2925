"""Detection, before any call, of the checks that need evidence which an agent never provides."""

from msgspec.structs import replace

from skill_evals.agents.adapters.registry import PLAIN_ADAPTER
from skill_evals.agents.base import Agent
from skill_evals.case import Case
from skill_evals.checks.base import EvidenceKind
from skill_evals.grading.trial import grade_trial
from skill_evals.model.episodes import Capture
from skill_evals.model.results import CheckResult, Status

# The duration exceeds any `budget`, so a check that can fail on its duration alone is not predicted to be an ERROR.
_PLAIN_CAPTURE = Capture("A reply.", duration_seconds=1e9)


def predict_check_errors(case: Case, agent: Agent, *, allow_exec: bool) -> list[CheckResult]:
    """Return the result of each check of `case` that is an ERROR whatever `agent` replies, under `allow_exec`."""
    missing_kinds = _collect_missing_evidence(case, agent, allow_exec)
    if not missing_kinds:
        return []
    checks = []
    for check in case.checks:
        requirements = check.get_requirements()
        if requirements.answer_keys is None and requirements.evidence and requirements.evidence <= missing_kinds:
            checks.append(check)
    if not checks:
        return []
    trial = grade_trial(replace(case, checks=tuple(checks)), _PLAIN_CAPTURE)
    return [result for result in trial.checks if result.status is Status.ERROR]


def predict_case_error(case: Case, agent: Agent, *, allow_exec: bool, has_judge: bool) -> str | None:
    """Return the reason why `case` can only be an ERROR on `agent`, or None if one of its checks could be a FAIL.

    A FAIL takes precedence over an ERROR. A check that needs a reviewer can fail only if `has_judge`.
    """
    errors = predict_check_errors(case, agent, allow_exec=allow_exec)
    if not errors:
        return None
    error_names = {error.name for error in errors}
    for check in case.checks:
        can_fail = has_judge or not check.get_requirements().needs_reviewer
        if check.name not in error_names and can_fail:
            return None
    messages = [error.message for error in errors]
    return "\n".join([*messages, "The agent was not called, because no reply could change this result"])


def _collect_missing_evidence(case: Case, agent: Agent, allow_exec: bool) -> set[EvidenceKind]:
    """Return the kinds of evidence of which a call of `agent` for `case` has no more than `_PLAIN_CAPTURE`."""
    kinds = set()
    if not agent.has_workspace:
        kinds.add(EvidenceKind.FILES)
    if agent.adapter is PLAIN_ADAPTER:
        kinds |= {EvidenceKind.SKILLS, EvidenceKind.USAGE}
        if not case.scenario.mcp:
            kinds.add(EvidenceKind.TOOLS)
        if not allow_exec:
            kinds.add(EvidenceKind.FILE_READS)
    return kinds
