"""Agent health, the cost budget and `--price`."""

import pytest

from skill_evals.agents.function_agent import FunctionAgent
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.evidence import SkillUse
from skill_evals.model.runs import Usage
from skill_evals.pipeline.accounting import MAX_CONSECUTIVE_FAILURES, AgentHealthMonitor, CostBudget, PriceTable

AGENT = FunctionAgent(str, "agent", requires_cache_key=False)
SUCCESS = Capture("fine")


def make_failures(failure_kind, count=MAX_CONSECUTIVE_FAILURES):
    return [Capture(error="agent crashed", failure_kind=failure_kind)] * count


def get_health_stop_reason(captures):
    monitor = AgentHealthMonitor(AGENT)
    for capture in captures:
        monitor.record_capture(capture)
    return monitor.get_stop_reason()


@pytest.mark.parametrize(
    ("captures", "expected_hint"),
    [
        (make_failures(FailureKind.OTHER), "Run the command manually"),
        (make_failures(FailureKind.TIMEOUT), "--timeout"),
        ([SUCCESS, *make_failures(FailureKind.QUOTA)], "reset"),
        ([SUCCESS, *make_failures(FailureKind.LOGIN)], "log in"),
    ],
)
def test_health_monitor_stops_with_hint_when_failures_are_consecutive(captures, expected_hint):
    assert expected_hint in get_health_stop_reason(captures)


@pytest.mark.parametrize(
    "captures",
    [
        make_failures(FailureKind.OTHER, MAX_CONSECUTIVE_FAILURES - 1),
        [SUCCESS, *make_failures(FailureKind.TIMEOUT), *make_failures(FailureKind.OTHER)],
        [*make_failures(FailureKind.RATE_LIMIT), SUCCESS],
    ],
    ids=["below-limit", "case-specific", "recovered"],
)
def test_health_monitor_continues_when_agent_may_be_healthy(captures):
    assert get_health_stop_reason(captures) is None


def test_budget_stops_when_unenforceable_or_spent():
    usage = Usage(cost=0.99)
    budget = CostBudget(usage, 1.0)
    budget.record_capture(Capture(error="agent crashed"))
    assert budget.get_stop_reason() is None

    budget.record_capture(Capture("fine", model="small", input_tokens=5))
    assert "--price small=IN,OUT" in budget.get_stop_reason()

    usage.cost = 1.0
    assert "is spent" in budget.get_stop_reason()


def test_budget_charges_mean_cost_when_trigger_call_is_truncated():
    budget = CostBudget(Usage(cost=0.4), 1.0)
    budget.record_capture(Capture("fine", cost=0.4))
    truncated_capture = Capture(skills=(SkillUse("deploy"),))

    budget.record_capture(truncated_capture)
    assert budget.get_stop_reason() is None

    budget.record_capture(truncated_capture)
    assert budget.get_stop_reason()


@pytest.mark.parametrize(
    ("prices", "capture_overrides", "expected_cost"),
    [
        (["big=2,10"], {}, 3.0),
        (["BIG=$2, $10, 0.5"], {"cached_tokens": 400_000}, 2.4),
        (["big=2,10"], {"cached_tokens": 400_000}, 3.0),
        (["b*=2,10", "small=0,0"], {"model": "small, big"}, 3.0),
        (["big=2,10", "*=9,90", "big*=9,90"], {}, 3.0),
        (["bi*=2,10", "*=9,90"], {"model": "maker/big"}, 3.0),
        (["big=9,90", "big=2,10"], {}, 3.0),
        (["other=2,10"], {}, None),
        (["big=2,10"], {"cost": 0.5}, 0.5),
        (["str=2,10"], {"model": None}, 3.0),
    ],
)
def test_price_table_fills_missing_cost(prices, capture_overrides, expected_cost):
    default_fields = {"model": "big", "input_tokens": 1_000_000, "output_tokens": 100_000}
    capture = Capture(**default_fields | capture_overrides)
    priced_capture = PriceTable(prices).fill_missing_cost(AGENT, capture)
    assert priced_capture.cost == pytest.approx(expected_cost)


@pytest.mark.parametrize("price", ["big", "=1,2", "big=1", "big=1,x", "big=-1,2", "big=nan,2", "big=1,2,3,4"])
def test_price_table_rejects_malformed_price(price):
    with pytest.raises(UsageError, match="MODEL=IN,OUT"):
        PriceTable([price])
