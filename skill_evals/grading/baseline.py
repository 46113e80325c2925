"""Classification of a run's failures for `--baseline`: regressions, as opposed to known or flaky failures."""

from msgspec.structs import replace

from skill_evals.grading.baseline_matching import BaselineIndex
from skill_evals.grading.pairing import compare_samples, is_voted, select_sample
from skill_evals.grading.suspects import MAX_ASSUMED_PASS_RATE, Suspect, find_suspects
from skill_evals.model.paired_test import FALSE_ALARM_RATE, PAIRED_TEST_FALSE_ALARM_RATE
from skill_evals.model.results import BaselineStatus, CaseResult, PairedOutcome, Status
from skill_evals.model.runs import Run, RunPlan

_RERUN_FALSE_ALARM_RATE = FALSE_ALARM_RATE - PAIRED_TEST_FALSE_ALARM_RATE


class BaselineClassifier:
    """Compares the results of the run with `plan` to those of `baseline_run`."""

    def __init__(self, baseline_run: Run, plan: RunPlan) -> None:
        self._plan = plan
        self._baseline_plan = baseline_run.plan
        self._index = BaselineIndex(baseline_run, plan)
        result_count = max(1, plan.selected_case_count * len(plan.commands_by_agent))
        self._alpha = _RERUN_FALSE_ALARM_RATE / result_count

    def annotate_result(self, result: CaseResult) -> CaseResult:
        """Return `result` with its paired outcome, and the baseline status that it has without further reruns."""
        baseline_result = self._index.find_result(result)
        paired_outcome = self._compute_paired_outcome(result, baseline_result)
        baseline_status = self._classify_result(result, baseline_result)
        return replace(result, paired_outcome=paired_outcome, baseline_status=baseline_status)

    def list_suspects(self, result: CaseResult) -> list[Suspect]:
        """Return the checks of `result` that reruns must clear or confirm."""
        baseline_result = self._index.find_result(result)
        if baseline_result is None or not (result.status.is_failure or result.status is Status.MANUAL):
            return []
        suspects = find_suspects(result, baseline_result, self._alpha, is_vote=is_voted(result, self._plan))
        if self._plan.get_agent_options(result.agent).get("deterministic_only"):
            suspects = [suspect for suspect in suspects if not suspect.is_prose_leaf]
        return [] if result.xfail else suspects

    def _classify_result(self, result: CaseResult, baseline_result: CaseResult | None) -> BaselineStatus | None:
        if not result.status.is_failure:
            manual_suspects = self.list_suspects(result)
            if any(suspect.is_confirmed for suspect in manual_suspects):
                return "regressed"
            return "unconfirmed" if manual_suspects else None
        if baseline_result is None:
            return "no baseline"
        if result.mark and baseline_result.status is Status.PASS:
            return "regressed"
        was_rerun = any(trial.is_confirmation_rerun for trial in result.trials)
        if was_rerun and result.baseline_status == "cleared":
            return "cleared"

        suspects = list(filter(_is_probable_regression, self.list_suspects(result)))
        if suspects:
            are_reruns_incomplete = was_rerun and result.baseline_status == "unconfirmed"
            has_failed = any(suspect.has_failed for suspect in suspects)
            return "regressed" if has_failed and not are_reruns_incomplete else "unconfirmed"
        if baseline_result.status is Status.PASS:
            return "cleared"
        return "failed before" if baseline_result.status.is_verdict else "unconfirmed"

    def _compute_paired_outcome(self, result: CaseResult, baseline_result: CaseResult | None) -> PairedOutcome | None:
        if baseline_result is None or result.xfail:
            return None
        baseline_sample = select_sample(baseline_result, self._baseline_plan)
        return compare_samples(baseline_sample, select_sample(result, self._plan))


def _is_probable_regression(suspect: Suspect) -> bool:
    """Return whether `suspect` counts as a regression if it cannot be rerun."""
    return suspect.baseline_pass_rate >= MAX_ASSUMED_PASS_RATE or not suspect.remaining_rerun_count
