"""Runs several rounds of edits.

Selecting the winning rounds biases their scores upward, so the end result is tested on cases that no round ran.
"""

from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.findings import Findings, analyse
from skill_evals.analysis.paired import PairedComparison
from skill_evals.analysis.statistics import compute_sign_flip_p_value
from skill_evals.errors import UsageError
from skill_evals.improvement.edits import build_edited_files
from skill_evals.improvement.planner import collect_observations, rank_plan_items
from skill_evals.improvement.session import (
    ImprovementSession,
    SuiteSnapshot,
    find_affected_case_ids,
    load_suite_snapshot,
)
from skill_evals.improvement.validation import (
    EditAttempt,
    collect_current_observations,
    commit_attempt,
    get_failing_case_ids,
    iter_invalidated_case_ids,
    request_proposals,
    run_final_test,
    split_train_validation_test,
)
from skill_evals.model.improvement import ImprovementPlan, ProposedEdit
from skill_evals.model.runs import SCHEMA_VERSION, ExitStatus, Run
from skill_evals.pipeline.settings import MAJORITY_VOTE_REPEAT_COUNT

_MAX_WINNING_P_VALUE = 0.2
"""Two-sided. It is lenient because a round only selects the edits to build on, and the final test gives the verdict."""
_VARIANT_COUNT = 2
"""A comparison runs each case with the old target and with the new one."""


class ImprovementRound(Struct, frozen=True):
    """The plan of one round, and the outcome of its edits. `number` starts at 1."""

    number: int
    plan: ImprovementPlan
    attempt: EditAttempt


class ImprovementResult(Struct, frozen=True):
    """The outcome of all rounds.

    `final_attempt` tests the winning edits together, and is None if no round won. `stop_reason` explains an early stop.
    """

    rounds: list[ImprovementRound]
    final_attempt: EditAttempt | None = msgspec.field(name="final")
    stop_reason: str | None = msgspec.field(name="stopped")
    cost: float

    @property
    def exit_status(self) -> ExitStatus:
        if self.final_attempt:
            return self.final_attempt.exit_status
        attempts = [improvement_round.attempt for improvement_round in self.rounds]
        if any(attempt.has_regressed for attempt in attempts):
            return ExitStatus.FAILED
        if any(attempt.exit_status is ExitStatus.OK for attempt in attempts):
            return ExitStatus.OK
        if attempts or self.stop_reason:
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK


def run_improvement_rounds(
    session: ImprovementSession,
    max_rounds: int,
    limit: int = 10,
    on_round: Callable[[ImprovementRound], None] = lambda _: None,
) -> ImprovementResult:
    """Run up to `max_rounds` rounds of up to `limit` items each, and call `on_round` after each round.

    The target's files receive only the edits that won their round and passed the final test.
    """
    original_suite = load_suite_snapshot(session.source_run, session.settings)
    stop_reason = None
    search = _EditSearch(session, original_suite, limit)
    while len(search.rounds) < max_rounds and search.has_failing_training_cases():
        stop_reason = search.run_round()
        if stop_reason:
            break
        on_round(search.rounds[-1])
    final_attempt = search.validate_accepted_edits()
    if final_attempt:
        final_attempt = commit_attempt(session, final_attempt, search.best_suite)
    return ImprovementResult(search.rounds, final_attempt, stop_reason, session.total_cost)


def _is_winning_round(findings: Findings) -> bool:
    """Return whether `findings` has no failure and shows an improvement for every agent."""
    return findings.exit_status is ExitStatus.OK and all(map(_is_improvement, findings.benches.values()))


class _EditSearch:
    """The state that is carried between rounds. `best_suite` is the suite with all winning edits so far."""

    def __init__(self, session: ImprovementSession, original_suite: SuiteSnapshot, item_limit: int) -> None:
        self.rounds: list[ImprovementRound] = []
        self._session = session
        self._item_limit = item_limit
        self._original_suite = original_suite
        self.best_suite = original_suite
        self._observations, self._outdated_ids = collect_current_observations(session.source_run, original_suite)
        failing_ids = get_failing_case_ids(self._observations)
        self._split = split_train_validation_test(original_suite.iter_cases(), failing_ids)
        self._mean_trial_cost = _compute_mean_trial_cost(session.source_run)

    def has_failing_training_cases(self) -> bool:
        failing_ids = get_failing_case_ids(self._observations)
        return not self._split.training_ids.isdisjoint(failing_ids)

    def run_round(self) -> str | None:
        """Run a round and append it to `rounds`. If that is not possible, return the reason."""
        if not self._can_afford_round():
            return "the remaining --max-cost budget is too small for another round and the final test"
        try:
            plan = self._request_plan()
            attempt = self._test_plan(plan)
        except UsageError as error:
            if self.best_suite is self._original_suite:
                raise
            # The edits that won earlier rounds are paid for, so they still get the final test.
            return str(error)
        self.rounds.append(ImprovementRound(len(self.rounds) + 1, plan, attempt))
        return None

    def validate_accepted_edits(self) -> EditAttempt | None:
        """Run the final test, and reject the edits if any agent's score fell. Return None if no round won."""
        edits = self._list_edits(is_accepted=True)
        if not edits:
            return None
        case_ids = find_affected_case_ids(self._original_suite, self.best_suite) & self._split.test_ids
        attempt = run_final_test(self._session, edits, self._original_suite, self.best_suite, case_ids)
        if attempt.findings:
            for benchmark in attempt.findings.benches.values():
                if benchmark.delta is not None and benchmark.delta < 0:
                    return replace(attempt, is_accepted=False)
        return attempt

    def _can_afford_round(self) -> bool:
        """Return whether the budget covers the first repeat of a round in addition to the final test."""
        remaining_budget = self._session.remaining_budget
        if remaining_budget is None:
            return True
        case_count = len(self._split.training_ids) + len(self._split.validation_ids)
        first_repeat_cost = _VARIANT_COUNT * case_count * self._mean_trial_cost
        return remaining_budget > self._estimate_final_test_cost() + first_repeat_cost

    def _estimate_final_test_cost(self) -> float:
        repeat_count = self._session.settings.repeat or MAJORITY_VOTE_REPEAT_COUNT
        return _VARIANT_COUNT * repeat_count * len(self._split.test_ids) * self._mean_trial_cost

    def _list_edits(self, *, is_accepted: bool) -> list[ProposedEdit]:
        edits = []
        for improvement_round in self.rounds:
            if improvement_round.attempt.is_accepted is is_accepted:
                edits.extend(improvement_round.attempt.edits)
        return edits

    def _request_plan(self) -> ImprovementPlan:
        """Rank the items of the training cases, and request edits of the target for them."""
        split = self._split
        observations = {
            case_id: observation for case_id, observation in self._observations.items() if case_id in split.training_ids
        }
        items, _ = rank_plan_items(observations, self.best_suite, split.training_ids, self._item_limit)
        target_items = [item for item in items if item.scope == "target"]
        plan = ImprovementPlan(
            SCHEMA_VERSION,
            self._session.source_run.plan.id,
            target_items,
            held_out_case_count=len(split.validation_ids) + len(split.test_ids),
            outdated_case_ids=self._outdated_ids,
        )
        rejected_edits = self._list_edits(is_accepted=False)
        return request_proposals(self._session, plan, "target", observations, self.best_suite, rejected_edits)

    def _test_plan(self, plan: ImprovementPlan) -> EditAttempt:
        """Apply the edits of `plan` and compare the result with `best_suite`, which it replaces if it wins."""
        session = self._session
        edits = plan.get_edits("target")
        edited_contents = build_edited_files(plan.items, self.best_suite)
        new_suite = session.load_edited_suite(self.best_suite, edited_contents)
        invalidated_ids = list(iter_invalidated_case_ids(self.best_suite, new_suite))
        if invalidated_ids:
            return EditAttempt(edits, is_accepted=False, invalidated_case_ids=invalidated_ids)
        case_ids = find_affected_case_ids(self.best_suite, new_suite) - self._split.test_ids
        if case_ids.isdisjoint(self._split.validation_ids):  # The round cannot win without a validation case.
            return EditAttempt(edits, is_accepted=False)
        reserved_budget = self._estimate_final_test_cost()
        run = session.run_comparison(self.best_suite, new_suite, case_ids, self._split.training_ids, reserved_budget)
        findings = analyse(run)
        self._mean_trial_cost = _compute_mean_trial_cost(findings.run) or self._mean_trial_cost
        is_accepted = _is_winning_round(findings)
        if is_accepted:
            self.best_suite = new_suite
            self._observations |= collect_observations(findings.run)
        return EditAttempt(edits, is_accepted, findings)


def _is_improvement(comparison: PairedComparison) -> bool:
    """Return whether `comparison` shows a gain on cases that the editor never saw, either noiseless or significant."""
    if not comparison.delta or comparison.delta < 0:
        return False
    compared_ids = {case.case_id for case in comparison.cases}
    if not compared_ids.isdisjoint(comparison.leaked_case_ids):
        return False
    has_noise = any(check.is_unstable or check.is_stable_regression for check in comparison.checks)
    if not has_noise:
        return True
    deltas = [case.delta for case in comparison.cases]
    return compute_sign_flip_p_value(deltas) <= _MAX_WINNING_P_VALUE


def _compute_mean_trial_cost(run: Run) -> float:
    """Return the mean cost of a trial of `run`, including its share of the judge's cost, or 0 if it is unknown."""
    if run.spend.agent_calls:
        return (run.spend.cost or 0.0) / run.spend.agent_calls
    reused_costs = []
    for case in run.cases:
        for trial in case.trials:
            if trial.capture:
                reused_costs.append(trial.capture.cost or 0.0)
    return sum(reused_costs) / max(1, len(reused_costs))
