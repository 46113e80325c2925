"""The results of grading: of a check, of a trial, and of a case."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from skill_evals.model.episodes import Capture


class Status(StrEnum):
    """The status of a result, declared from best to worst. SKIP and XFAIL apply only to a case."""

    PASS = "PASS"
    SKIP = "SKIP"
    XFAIL = "XFAIL"
    MANUAL = "MANUAL"
    PARTIAL = "PARTIAL"
    ERROR = "ERROR"
    FAIL = "FAIL"

    @property
    def is_verdict(self) -> bool:
        """Whether grading decided that the reply is right or wrong."""
        return self not in _UNDECIDED_STATUSES

    @property
    def is_failure(self) -> bool:
        return self in _FAILURE_STATUSES

    @property
    def is_failure_or_error(self) -> bool:
        return self in _FAILURE_OR_ERROR_STATUSES


_UNDECIDED_STATUSES = frozenset({Status.SKIP, Status.MANUAL, Status.ERROR})
_FAILURE_STATUSES = frozenset({Status.PARTIAL, Status.FAIL})
_FAILURE_OR_ERROR_STATUSES = _FAILURE_STATUSES | {Status.ERROR}
_RANK_BY_STATUS = {status: rank for rank, status in enumerate(Status)}


def get_status_rank(status: Status) -> int:
    """Return the sort key of `status`. A worse status has a higher rank."""
    return _RANK_BY_STATUS[status]


def get_worst_status(statuses: Iterable[Status]) -> Status:
    """Return the worst of `statuses`. If there are none, return MANUAL, never PASS."""
    return max(statuses, key=_RANK_BY_STATUS.__getitem__, default=Status.MANUAL)


class ReviewQuestion(Struct, frozen=True):
    """A statement for a reviewer (a judge or a person) to confirm, and the answer that passes."""

    statement: str
    expected_answer: bool = field(name="wanted", default=True)


class FieldDifference(Struct, frozen=True, omit_defaults=True):
    """A mismatch at `path` in an answer. The values are JSON text, truncated around the first difference."""

    path: str
    expected: str
    actual: str | None = None
    """None for a missing field."""
    is_prose_mismatch: bool = field(name="wording", default=False)
    """Whether the values are differing prose, which only a reviewer can compare."""
    is_item_difference: bool = field(name="items", default=False)
    """Whether `expected` holds a list's missing items and `actual` its unexpected items."""


class CheckResult(Struct, frozen=True, gc=False, omit_defaults=True):
    """The result of one check on one trial."""

    name: str
    status: Status
    message: str
    expected: str | None = None
    actual: str | None = None
    questions: tuple[ReviewQuestion, ...] = ()
    """The statements that a reviewer must decide."""
    judged: bool = False
    """Whether the judge decided the status."""
    differences: tuple[FieldDifference, ...] = ()
    cause: str = ""
    """A fixed phrase for a failure that is not specific to this check. Reports group failures by it."""
    leaf_statuses: dict[str, Status] = {}
    """The status, before judging, of every leaf of an expected object or list that did not match.

    A key is the leaf's path, a space, and a digest of its expected value and comparison rules.
    """


WITH_VARIANT = "with"
"""The name of the variant that runs the case as written, with its target."""

BaselineStatus = Literal["regressed", "failed before", "cleared", "unconfirmed", "no baseline"]
PairedOutcome = Literal["worse", "same", "better"]


class ExperimentArm(Struct, frozen=True):
    """An agent and a variant of the target. A run's only agent may have the empty name."""

    agent: str = ""
    variant: str = WITH_VARIANT


class TrialResult(Struct, frozen=True, gc=False, omit_defaults=True):
    """The capture of one episode and the results of its checks."""

    variant: str
    repeat_number: int = field(name="repeat")
    status: Status
    message: str
    checks: tuple[CheckResult, ...]
    capture: Capture | None = None
    instructions_digest: str | None = field(name="instructions", default=None)
    """The key of the system text in `Run.instructions`."""
    installed_skills_digest: str | None = field(name="installed", default=None)
    """The key in `Run.instructions` of the text of the installed skills under test."""
    skipped_checks: tuple[str, ...] = field(name="left_out", default=())
    """The checks, or parts of them, that `--deterministic-only` did not grade."""
    is_confirmation_rerun: bool = field(name="confirming", default=False)
    """Whether the trial ran only to confirm a suspected regression, which makes it a biased sample."""


class TriggerResult(Struct, frozen=True):
    """The expectation and the outcome of a trigger case."""

    should_trigger: bool
    is_simulated: bool = field(name="simulated")
    selected_skill: str | None = field(name="taken_by")


class Mark(Struct, frozen=True):
    """A person's verdict on a case. `subject_digest` identifies the evidence and the checks that they reviewed."""

    case_id: str = field(name="case")
    subject_digest: str = field(name="subject")
    status: Status
    note: str
    created_at: str = field(name="time")


class CaseResult(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """The result of a case on one agent. `status` and `checks` are the worst over the trials, unless those vote."""

    id: str
    status: Status
    message: str
    checks: tuple[CheckResult, ...]
    trials: tuple[TrialResult, ...]
    suite: str
    kind: str
    path: str
    agent: str = ""
    prompt: str = ""
    title: str = ""
    guidance: str = ""
    tags: tuple[str, ...] = ()
    skill: str = ""
    category: str = ""
    severity: str = ""
    xfail: str = ""
    in_file: bool = False
    """Whether `path` is a file of several cases, so that selecting this one requires `-k`."""
    task: str = ""
    """The digest of the request, excluding the instructions under test."""
    expectations: str = ""
    """The digest of the checks."""
    inputs: str = ""
    """The digest of the input files, which is a key of `Run.inputs`."""
    baseline_status: BaselineStatus | None = field(name="against_baseline", default=None)
    """How `--baseline` classified a failure, or a check that passed in the baseline and is now MANUAL."""
    paired_outcome: PairedOutcome | None = None
    """How the trials compare with the baseline's, reruns excluded. None if the paired test omits the case."""
    trigger: TriggerResult | None = None
    mark: Mark | None = None

    def get_trials(self, variant: str = WITH_VARIANT) -> list[TrialResult]:
        """Return the trials of `variant`."""
        return [trial for trial in self.trials if trial.variant == variant]

    def with_status(self, status: Status) -> CaseResult:
        """Return a copy that has `status`, or XFAIL if `status` is a failure that the case expects."""
        if self.xfail and status.is_failure:
            status = Status.XFAIL
        return replace(self, status=status)

    @property
    def is_tolerated_failure(self) -> bool:
        """Whether `--baseline` found that the failure is not a regression, and the failure hides no ERROR."""
        return self.baseline_status in ("failed before", "cleared") and not self.has_hidden_error

    @property
    def has_hidden_error(self) -> bool:
        """Whether the status is a failure that outranks an ERROR of a planned trial or of one of its checks."""
        if not self.status.is_failure or self.mark:
            return False
        trials = [trial for trial in self.get_trials() if not trial.is_confirmation_rerun]
        checks = [*trial.checks for trial in trials]
        has_trial_error = any(trial.status is Status.ERROR for trial in trials)
        return has_trial_error or any(check.status is Status.ERROR for check in checks)

    @property
    def is_regression(self) -> bool:
        """Whether the result fails a run that has `--baseline`. A MANUAL case does if a check failed its reruns."""
        if self.status is Status.MANUAL:
            return self.baseline_status == "regressed"
        # A FAIL mark is applied after the comparison with the baseline, so its case has no `baseline_status`.
        return self.status.is_failure and self.baseline_status in ("regressed", "no baseline", None)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether `--baseline` could not decide if the case regressed, and no person has marked it as passed."""
        return self.baseline_status == "unconfirmed" and self.status is not Status.PASS

    @property
    def is_unexpected_pass(self) -> bool:
        return bool(self.xfail) and self.status is Status.PASS

    @property
    def is_flaky(self) -> bool:
        """Whether some repeats passed and others failed."""
        outcomes = {trial.status is Status.PASS for trial in self.get_trials() if trial.status.is_verdict}
        return outcomes == {True, False}
