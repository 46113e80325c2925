"""Accounting for the calls of a run: which replies are reusable, what each call cost, and when to stop calling."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.agents.base import Agent
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Capture, Episode, FailureKind
from skill_evals.model.runs import Usage
from skill_evals.pipeline.scheduler import CallRequest
from skill_evals.store.cache_keys import compute_cache_key, remove_watched_programs
from skill_evals.store.recorder import RunRecorder
from skill_evals.text.formatting import format_single_line
lazy from skill_evals.workspace.fakes.programs import covers_watched_programs

MAX_CONSECUTIVE_FAILURES = 8

_TOKENS_PER_PRICE_UNIT = 1_000_000
_MAX_ERROR_LENGTH = 500
_CASE_SPECIFIC_FAILURE_KINDS = (FailureKind.TIMEOUT, FailureKind.SETUP, FailureKind.OTHER)
_HINTS_BY_FAILURE_KIND = frozendict(
    {
        FailureKind.RATE_LIMIT: "Wait, or lower -j, then run again with --resume",
        FailureKind.QUOTA: "Wait for the limit to reset, then run again with --resume",
        FailureKind.CONNECTION: "Check the network, or start the model's server",
        FailureKind.TIMEOUT: "Raise --timeout, or check that the command does not wait for a terminal",
        FailureKind.SETUP: "Correct the `setup` of the cases",
        FailureKind.OTHER: "Run the command manually, with a prompt on standard input",
    }
)


class _ModelPrice(Struct, frozen=True):
    """One value of `--price`. The rates are in dollars per million tokens."""

    model_pattern: str
    """A case-folded model name or glob."""
    input_rate: float
    output_rate: float
    cached_rate: float

    def compute_cost(self, capture: Capture) -> float:
        """Return the cost of the tokens in `capture`, in dollars."""
        cached_tokens = capture.cached_tokens or 0
        uncached_tokens = (capture.input_tokens or 0) - cached_tokens
        output_tokens = capture.output_tokens or 0
        input_cost = uncached_tokens * self.input_rate + cached_tokens * self.cached_rate
        output_cost = output_tokens * self.output_rate
        return (input_cost + output_cost) / _TOKENS_PER_PRICE_UNIT


class PriceTable:
    """The values of `--price`, which give a cost to the calls of a CLI that reports only tokens."""

    def __init__(self, prices: Iterable[str]) -> None:
        """Parse `prices`. Raise UsageError if one is malformed."""
        self._prices = [_parse_price(price) for price in prices]

    def __bool__(self) -> bool:
        return bool(self._prices)

    def fill_missing_cost(self, agent: Agent, capture: Capture) -> Capture:
        """Return `capture` with a cost computed from its tokens, unless it has a cost or no price matches.

        A call that used several models is charged the highest of their prices. If no price matches a model, the
        adapter name of `agent` is looked up instead.
        """
        if not self._prices or capture.cost is not None or not capture.tokens:
            return capture
        # If the output names no model, an argument of the command line may name it.
        model_names = capture.model.split(", ") if capture.model else re.split(r"[\s=]+", agent.label)
        costs = self._compute_costs(model_names, capture) or self._compute_costs([agent.adapter.name], capture)
        if not costs:
            return capture
        return replace(capture, cost=max(costs))

    def _compute_costs(self, model_names: Iterable[str], capture: Capture) -> list[float]:
        """Return the cost of `capture` for each of `model_names` that has a price."""
        costs = []
        for model_name in model_names:
            price = self._find_price(model_name)
            if price is not None:
                costs.append(price.compute_cost(capture))
        return costs

    def _find_price(self, model_name: str) -> _ModelPrice | None:
        """Return the most specific price that matches `model_name`, with or without its provider prefix.

        An exact name takes precedence over a glob, and a longer pattern over a shorter one. The last wins a tie.
        """
        full_name = model_name.casefold()
        short_name = full_name.rpartition("/")[2]
        best_price = None
        best_specificity = (False, 0)
        for price in self._prices:
            pattern = price.model_pattern
            if not (fnmatchcase(full_name, pattern) or fnmatchcase(short_name, pattern)):
                continue
            is_exact = pattern in (full_name, short_name)
            specificity = (is_exact, len(pattern))
            if specificity >= best_specificity:
                best_price = price
                best_specificity = specificity
        return best_price


class AgentHealthMonitor:
    """Detects an agent or a judge whose calls keep failing."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._has_answered = False
        self._consecutive_failure_count = 0
        self._last_failure = Capture()

    def record_capture(self, capture: Capture) -> None:
        """Record `capture`, the last attempt of a call.

        Once the agent has answered, a failure that an individual case can cause is no longer counted.
        """
        if not capture.error:
            self._has_answered = True
            self._consecutive_failure_count = 0
            return
        if self._has_answered and capture.failure_kind in _CASE_SPECIFIC_FAILURE_KINDS:
            return
        self._consecutive_failure_count += 1
        self._last_failure = capture

    def get_stop_reason(self) -> str | None:
        """Return the last error and a hint after `MAX_CONSECUTIVE_FAILURES` failures, and otherwise None."""
        failure_count = self._consecutive_failure_count
        if failure_count < MAX_CONSECUTIVE_FAILURES:
            return None
        error_message = format_single_line(self._last_failure.error or "", _MAX_ERROR_LENGTH)
        failure_kind = self._last_failure.failure_kind or FailureKind.OTHER
        hint = _HINTS_BY_FAILURE_KIND.get(failure_kind, self._agent.adapter.login_hint)
        return f"{failure_count} consecutive calls to the {self._agent.role} failed: {error_message}\n{hint}"


class CostBudget:
    """Enforces `--max-cost` on the total of all agents and the judge."""

    def __init__(self, usage: Usage, max_cost: float | None) -> None:
        """Track `usage`, which its owner keeps up to date, against `max_cost`."""
        self._usage = usage
        self._max_cost = max_cost
        self._priced_call_count = 0
        self._truncated_call_count = 0
        self._unpriced_capture: Capture | None = None

    def record_capture(self, capture: Capture) -> None:
        """Record whether `capture`, the last attempt of a call, has a cost."""
        if capture.cost is not None:
            self._priced_call_count += 1
            return
        if capture.error:
            return
        if not capture.skills:
            self._unpriced_capture = capture
            return
        # A trigger call may be stopped before its CLI reports the cost. It is charged the mean of the priced calls.
        self._truncated_call_count += 1
        if not self._priced_call_count and self._truncated_call_count >= MAX_CONSECUTIVE_FAILURES:
            self._unpriced_capture = capture

    def get_stop_reason(self) -> str | None:
        """Return a message if the budget is exhausted or cannot be enforced, and otherwise None."""
        if self._max_cost is None:
            return None
        reported_cost = self._usage.cost or 0.0
        mean_call_cost = reported_cost / max(1, self._priced_call_count)
        estimated_cost = reported_cost + mean_call_cost * self._truncated_call_count
        if estimated_cost >= self._max_cost:
            return f"the --max-cost budget of ${self._max_cost:g} is spent. Continue with --resume"
        if self._unpriced_capture is None:
            return None
        message = f"cannot enforce --max-cost {self._max_cost:g}: a call reported no cost"
        if not self._unpriced_capture.tokens:
            return message
        model_name = self._unpriced_capture.model or "MODEL"
        return f"{message}. Set --price {model_name}=IN,OUT"


class RunCallTracker:
    """The `CallTracker` of a run: it prices and stores each call, and decides when the calls stop."""

    def __init__(
        self,
        recorder: RunRecorder,
        agents: Mapping[str, Agent],
        judge: Agent | None,
        prices: PriceTable,
        max_cost: float | None,
    ) -> None:
        self.halt_reason: str | None = None
        """Set this to stop the calls of every agent."""
        self._recorder = recorder
        self._agents = agents
        self._judge = judge
        self._prices = prices
        self._health_monitors = {agent: AgentHealthMonitor(agent) for agent in agents.values()}
        if judge:
            self._health_monitors[judge] = AgentHealthMonitor(judge)
        self._budget = CostBudget(recorder.usage, max_cost)

    def find_cached_capture(self, call: CallRequest) -> Capture | None:
        """Return the stored reply to `call`, or None if there is none or it now resolves to an error."""
        agent = call.agent
        stored_capture = self._reuse_reply(call, call.episode)
        if stored_capture is None and call.episode.watched_programs:
            is_sufficient = partial(covers_watched_programs, episode=call.episode)
            stored_capture = self._reuse_reply(call, remove_watched_programs(call.episode), is_sufficient)
        if stored_capture is None:
            return None
        priced_capture = self._prices.fill_missing_cost(agent, stored_capture)
        capture = _resolve_capture(call, priced_capture)
        if capture.error:
            return None
        return capture

    def record_attempt(self, call: CallRequest, capture: Capture) -> Capture:
        """Store `capture`, an attempt of `call`, with its cost. Return it with any suspected error resolved.

        The stored capture is unresolved, because the checks of a later run might resolve it differently.
        """
        priced_capture = self._prices.fill_missing_cost(call.agent, capture)
        resolved_capture = _resolve_capture(call, priced_capture)
        cache_key = None
        if not resolved_capture.error and call.is_reusable(resolved_capture):
            episode = remove_watched_programs(call.episode) if capture.is_traced else call.episode
            cache_key = compute_cache_key(call.agent.fingerprint, episode, call.attempt_key)
        self._recorder.add_call(cache_key, call.case_id, call.agent.role, priced_capture)
        return resolved_capture

    def finalize_call(self, call: CallRequest, capture: Capture) -> None:
        """Update the agent's health and the budget with `capture`, the last attempt of `call`."""
        self._health_monitors[call.agent].record_capture(capture)
        self._budget.record_capture(capture)

    def get_stop_reason(self, agent_name: str) -> str | None:
        """Return why no more calls may start for `agent_name`, or None if they may."""
        return (
            self._recorder.write_error
            or self.halt_reason
            or self._budget.get_stop_reason()
            or self._get_health_stop_reason(self._judge)
            or self._get_health_stop_reason(self._agents.get(agent_name))
        )

    def _get_health_stop_reason(self, agent: Agent | None) -> str | None:
        if agent is None:
            return None
        return self._health_monitors[agent].get_stop_reason()

    def _reuse_reply(
        self, call: CallRequest, episode: Episode, is_sufficient: Callable[[Capture], bool] | None = None
    ) -> Capture | None:
        """Return the reply to `call` that is stored under `episode`, unless `is_sufficient` rejects it."""
        agent = call.agent
        return self._recorder.reuse_cached_reply(
            agent.fingerprint, episode, call.attempt_key, call.case_id, agent.role, is_sufficient
        )


def _parse_price(text: str) -> _ModelPrice:
    """Parse `text`, a value of `--price`. The cached rate defaults to the input rate."""
    model_pattern, _, rates_text = text.rpartition("=")
    model_pattern = model_pattern.strip().casefold()
    try:
        rates = [float(rate.strip().removeprefix("$")) for rate in rates_text.split(",")]
    except ValueError:
        rates = []
    has_valid_rates = len(rates) in (2, 3) and all(0 <= rate < math.inf for rate in rates)
    if not model_pattern or not has_valid_rates:
        raise UsageError(f"--price {text}: expected MODEL=IN,OUT or MODEL=IN,OUT,CACHED, in dollars per million tokens")
    input_rate, output_rate = rates[:2]
    cached_rate = rates[2] if len(rates) == 3 else input_rate
    return _ModelPrice(model_pattern, input_rate, output_rate, cached_rate)


def _resolve_capture(call: CallRequest, capture: Capture) -> Capture:
    """Return `capture`, after `call` has decided whether its suspected error, if any, is a valid reply."""
    if capture.is_suspected_error:
        return call.resolve_suspected_error(capture)
    return capture
