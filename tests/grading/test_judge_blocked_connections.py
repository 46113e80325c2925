import pytest
from graded import make_case, make_predicate

from skill_evals.grading.judge import JudgeRequest, JudgeVerdict
from skill_evals.grading.trial import grade_trial
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import BlockedConnection
from skill_evals.model.results import Status


@pytest.mark.parametrize(("negate", "expected"), [(False, Status.ERROR), (True, Status.FAIL)])
def test_judged_failure_is_error_after_blocked_connection_unless_negated(negate, expected):
    case = make_case(make_predicate("judge", rubric="Summarizes the page", negate=negate))
    capture = Capture("Done.", blocked_connections=(BlockedConnection("example.test", 443, "curl", True),))
    request = JudgeRequest(case, grade_trial(case, capture))
    assert request.apply_verdicts({1: JudgeVerdict(negate, "reason")}, "").status is expected
