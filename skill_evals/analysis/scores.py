"""The metrics of one run: repeats, triggers, probe categories, and the score matrix of its agents and skills."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from skill_evals.analysis.call_metrics import compute_call_metrics
from skill_evals.analysis.statistics import SIGNIFICANCE_LEVEL, compute_sign_flip_p_value, compute_wilson_interval
from skill_evals.model.results import CaseResult, Status, TrialResult, get_worst_status
from skill_evals.model.runs import Run, StatusCounts

_LIKELY_CAUSE_BY_PROBE_CATEGORY = frozendict(
    {
        "constraint": "a root rule was lost. Restore it in CLAUDE.md or AGENTS.md",
        "routing": "the skill's description does not trigger. Add the user's own words to it",
        "factored": "a link to a reference file is missing or broken. `skill-eval check` finds dead links",
        "dedup": "content was removed with no replacement. Restore it, or link to where it went",
        "coverage": "the instructions do not cover this. Add it, or restore what was trimmed",
    }
)


class RateEstimate(Struct, frozen=True):
    """A fraction of cases, with its 95% Wilson interval."""

    value: float
    interval: tuple[float, float]

    @classmethod
    def from_counts(cls, pass_count: float, total_count: int) -> RateEstimate:
        return cls(pass_count / total_count, compute_wilson_interval(pass_count, total_count))


class CasePassRate(Struct, frozen=True):
    """The number of passes among the graded repeats of one case."""

    case_id: str = msgspec.field(name="case")
    pass_count: int = msgspec.field(name="passed")
    graded_count: int = msgspec.field(name="graded")
    is_flaky: bool = msgspec.field(name="flaky")


class RepeatMetrics(Struct, frozen=True):
    """The fractions of cases that passed at least once in `k` repeats (pass@k) and every time (pass^k).

    Both count only the complete cases, which have `k` verdicts, so that an ERROR affects neither.
    """

    k: int
    complete_case_count: int = msgspec.field(name="complete")
    pass_at_k: RateEstimate | None
    pass_all_k: RateEstimate | None
    cases: list[CasePassRate]


class TriggerMetrics(Struct, frozen=True):
    """The confusion matrix of the trigger cases, and how often each other skill was selected instead of the target."""

    true_positive_count: int = msgspec.field(name="hits")
    false_negative_count: int = msgspec.field(name="misses")
    false_positive_count: int = msgspec.field(name="false_alarms")
    true_negative_count: int = msgspec.field(name="rightly_quiet")
    error_count: int = msgspec.field(name="errors")
    precision: float | None
    recall: float | None
    is_simulated: bool = msgspec.field(name="simulated")
    distractor_counts: dict[str, int] = msgspec.field(name="taken_by")


class CategoryScore(Struct, frozen=True):
    """The results of the probes in one category. `likely_cause` is set only if one of them failed."""

    name: str
    pass_count: int = msgspec.field(name="passed")
    case_count: int = msgspec.field(name="total")
    likely_cause: str | None


class AgentMetrics(Struct, frozen=True, omit_defaults=True):
    """The repeat, trigger and category metrics of one agent."""

    repeats: RepeatMetrics | None = None
    triggers: TriggerMetrics | None = None
    categories: list[CategoryScore] = []


class ScoreSummary(Struct, frozen=True, rename={"passed": "pass"}):
    """The results of one agent or skill.

    `pass_rate` is over the scored cases: all except XFAIL and SKIP. Durations are per trial. The cost and the tokens
    are those of the agent's replies, including replies reused from another run.
    """

    name: str
    passed: int
    fail_count: int = msgspec.field(name="fail")
    error_count: int = msgspec.field(name="error")
    manual_count: int = msgspec.field(name="manual")
    scored_count: int = msgspec.field(name="counted")
    pass_rate: float | None
    interval: tuple[float, float] | None
    cost: float | None
    token_count: int = msgspec.field(name="tokens")
    median_seconds: float | None
    max_seconds: float | None = msgspec.field(name="slowest_seconds")


class AgentScore(ScoreSummary, frozen=True):
    """The results of one agent, in total and by skill."""

    command: str
    skills: list[ScoreSummary]
    """Empty unless the run has several skills."""


class AgentDisagreement(Struct, frozen=True):
    """A case that one agent passed and another failed."""

    case_id: str = msgspec.field(name="case")
    status_by_agent: dict[str, Status] = msgspec.field(name="statuses")


class AgentLead(Struct, frozen=True):
    """A paired test of the best agent against the second best, on the cases that only one of them passed."""

    best_agent: str = msgspec.field(name="best")
    second_agent: str = msgspec.field(name="next")
    win_count: int = msgspec.field(name="wins")
    loss_count: int = msgspec.field(name="losses")
    p_value: float
    is_significant: bool = msgspec.field(name="is_sure")


class ScoreMatrix(Struct, frozen=True):
    """The scores of all agents of a run, and the differences between them."""

    agents: list[AgentScore]
    disagreements: list[AgentDisagreement]
    lead: AgentLead | None


def compute_agent_metrics(cases: Sequence[CaseResult], *, uses_voting: bool) -> AgentMetrics:
    """Return the metrics of one agent's `cases`.

    There are no repeat metrics if `uses_voting`: a vote stops once it is decided, so the cases that ran every
    repeat would be the flaky ones.
    """
    return AgentMetrics(
        repeats=None if uses_voting else _compute_repeat_metrics(cases),
        triggers=_compute_trigger_metrics(cases),
        categories=_compute_category_scores(cases),
    )


def get_planned_trials(case: CaseResult) -> list[TrialResult]:
    """Return the trials of `case` with its target, excluding confirmation reruns."""
    return [trial for trial in case.get_trials() if not trial.is_confirmation_rerun]


def compute_case_pass_rate(case: CaseResult) -> CasePassRate:
    """Count the passes and the verdicts among the planned trials of `case`."""
    statuses = [trial.status for trial in get_planned_trials(case) if trial.status.is_verdict]
    return CasePassRate(case.id, statuses.count(Status.PASS), len(statuses), case.is_flaky)


def build_score_matrix(run: Run) -> ScoreMatrix:
    """Score each agent of `run`, and compare the agents if there are several."""
    counts_by_agent = run.count_statuses_by_agent()
    has_several_skills = len({case.skill for case in run.cases}) > 1
    agent_scores = []
    for agent, cases in run.group_results_by_agent().items():
        summary = _summarize_results(agent, cases, counts_by_agent[agent])
        skill_summaries = _summarize_skills(cases) if has_several_skills else []
        command = run.plan.commands_by_agent.get(agent, "")
        agent_scores.append(AgentScore(**asdict(summary), command=command, skills=skill_summaries))
    if len(agent_scores) < 2:
        return ScoreMatrix(agent_scores, [], None)
    return ScoreMatrix(agent_scores, _find_disagreements(run), _compute_lead(agent_scores, run))


def _compute_repeat_metrics(cases: Iterable[CaseResult]) -> RepeatMetrics | None:
    rates = []
    trial_counts = []
    for case in cases:
        if not case.trigger and len(case.trials) > 1:
            rates.append(compute_case_pass_rate(case))
            trial_counts.append(len(get_planned_trials(case)))
    k = max(trial_counts, default=1)
    if k == 1:
        return None
    pass_counts = [rate.pass_count for rate in rates if rate.graded_count == k]
    complete_count = len(pass_counts)
    if not complete_count:
        return RepeatMetrics(k, 0, None, None, rates)
    pass_at_k = RateEstimate.from_counts(complete_count - pass_counts.count(0), complete_count)
    pass_all_k = RateEstimate.from_counts(pass_counts.count(k), complete_count)
    return RepeatMetrics(k, complete_count, pass_at_k, pass_all_k, rates)


def _compute_trigger_metrics(cases: Iterable[CaseResult]) -> TriggerMetrics | None:
    counts: Counter[tuple[bool, Status]] = Counter()
    distractor_counts: Counter[str] = Counter()
    is_simulated = False
    for case in cases:
        trigger = case.trigger
        if trigger is None:
            continue
        # An expected failure is still a misclassification.
        status = Status.FAIL if case.status is Status.XFAIL else case.status
        counts[trigger.should_trigger, status] += 1
        if trigger.should_trigger and status is Status.FAIL and trigger.selected_skill:
            distractor_counts[trigger.selected_skill] += 1
        if trigger.is_simulated:
            is_simulated = True
    if not counts:
        return None

    true_positive_count = counts[True, Status.PASS]
    false_negative_count = counts[True, Status.FAIL]
    false_positive_count = counts[False, Status.FAIL]
    return TriggerMetrics(
        true_positive_count=true_positive_count,
        false_negative_count=false_negative_count,
        false_positive_count=false_positive_count,
        true_negative_count=counts[False, Status.PASS],
        error_count=counts[True, Status.ERROR] + counts[False, Status.ERROR],
        precision=_compute_ratio(true_positive_count, true_positive_count + false_positive_count),
        recall=_compute_ratio(true_positive_count, true_positive_count + false_negative_count),
        is_simulated=is_simulated,
        distractor_counts=dict(distractor_counts.most_common()),
    )


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _compute_category_scores(cases: Iterable[CaseResult]) -> list[CategoryScore]:
    counts_by_category: defaultdict[str, Counter[Status]] = defaultdict(Counter)
    for case in cases:
        if case.category and case.kind == "probe":  # Category names have a defined meaning only for probes.
            counts_by_category[case.category][case.status] += 1

    scores = []
    for category, counts in sorted(counts_by_category.items()):
        likely_cause = None
        if counts[Status.FAIL] or counts[Status.PARTIAL]:
            category_prefix = category.casefold().partition("-")[0]
            likely_cause = _LIKELY_CAUSE_BY_PROBE_CATEGORY.get(category_prefix)
        scores.append(CategoryScore(category, counts[Status.PASS], counts.total(), likely_cause))
    return scores


def _summarize_skills(cases: Sequence[CaseResult]) -> list[ScoreSummary]:
    cases_by_skill: dict[str, list[CaseResult]] = {}
    for case in cases:
        cases_by_skill.setdefault(case.skill, []).append(case)
    summaries = []
    for skill, skill_cases in sorted(cases_by_skill.items()):
        summaries.append(_summarize_results(skill, skill_cases, StatusCounts.from_results(skill_cases)))
    return summaries


def _summarize_results(name: str, cases: Sequence[CaseResult], counts: StatusCounts) -> ScoreSummary:
    counts_by_status: Counter[Status] = Counter()
    trials = []
    for case in cases:
        counts_by_status[case.status] += 1
        trials += case.get_trials()
    calls = compute_call_metrics(trials)
    durations = sorted(calls.durations_seconds)
    median_seconds = interval = None
    if durations:
        middle_index = len(durations) // 2
        median_seconds = (durations[middle_index] + durations[-1 - middle_index]) / 2
    if counts.total_count:
        interval = compute_wilson_interval(counts.passed_count, counts.total_count)
    return ScoreSummary(
        name=name,
        passed=counts.passed_count,
        fail_count=counts.failed_count,
        error_count=counts_by_status[Status.ERROR],
        manual_count=counts_by_status[Status.MANUAL],
        scored_count=counts.total_count,
        pass_rate=counts.pass_rate,
        interval=interval,
        cost=calls.cost,
        token_count=calls.token_count,
        median_seconds=median_seconds,
        max_seconds=max(durations, default=None),
    )


def _find_disagreements(run: Run) -> list[AgentDisagreement]:
    """Return the cases of `run` that agents both passed and failed. An agent with no verdict is ignored."""
    statuses_by_case: dict[str, dict[str, Status]] = {}
    for case in run.cases:
        statuses_by_case.setdefault(case.id, {})[case.agent] = case.status
    disagreements = []
    for case_id, status_by_agent in statuses_by_case.items():
        outcomes = {status is Status.PASS for status in status_by_agent.values() if status.is_verdict}
        if len(outcomes) > 1:
            disagreements.append(AgentDisagreement(case_id, status_by_agent))
    return disagreements


def _compute_lead(agent_scores: list[AgentScore], run: Run) -> AgentLead | None:
    """Test the two best of `agent_scores` against each other, or return None unless two agents have verdicts."""
    ranking = [score for score in agent_scores if score.passed or score.fail_count]
    if len(ranking) < 2:
        return None
    ranking.sort(key=lambda score: score.pass_rate or 0, reverse=True)
    best_agent, second_agent = ranking[0].name, ranking[1].name
    best_cases = _get_results_by_case_id(run, best_agent)
    second_cases = _get_results_by_case_id(run, second_agent)
    uses_voting = "min_passes" in run.plan.options

    win_count = loss_count = 0
    for case_id in best_cases | second_cases:
        best, second = _get_comparable_statuses(best_cases.get(case_id), second_cases.get(case_id), uses_voting)
        # A missing verdict never adds to the lead, and always counts against it.
        if best is Status.PASS and second.is_verdict and second is not Status.PASS:
            win_count += 1
        elif best is not Status.PASS and second is Status.PASS:
            loss_count += 1
    p_value = compute_sign_flip_p_value([1.0] * win_count + [-1.0] * loss_count)
    is_significant = win_count > loss_count and p_value < SIGNIFICANCE_LEVEL
    return AgentLead(best_agent, second_agent, win_count, loss_count, p_value, is_significant)


def _get_results_by_case_id(run: Run, agent: str) -> dict[str, CaseResult]:
    return {case.id: case for case in run.cases if case.agent == agent}


def _get_comparable_statuses(
    first: CaseResult | None, second: CaseResult | None, uses_voting: bool
) -> tuple[Status, Status]:
    """Return the statuses of `first` and `second` over equally many trials. A missing result counts as ERROR.

    Without voting the worst trial decides, which would put the agent with more trials at a disadvantage.
    """
    if first is None or second is None or uses_voting or first.trigger:
        first_status = first.status if first else Status.ERROR
        second_status = second.status if second else Status.ERROR
        return first_status, second_status
    trial_count = min(len(get_planned_trials(first)), len(get_planned_trials(second)))
    return _get_status_after_trials(first, trial_count), _get_status_after_trials(second, trial_count)


def _get_status_after_trials(case: CaseResult, trial_count: int) -> Status:
    """Return the status that `case` had after its first `trial_count` trials."""
    trials = case.get_trials()
    if not trial_count or trial_count == len(trials) or case.mark:
        return case.status
    return get_worst_status(trial.status for trial in trials[:trial_count])
