"""The selection of the rule that answers a call of a fake program, MCP tool or HTTP host."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import UNSET

from skill_evals.errors import CheckError
from skill_evals.model.episodes import FakeCommandRule, FakeHttpRule, FakeToolRule
from skill_evals.text.formatting import normalize_unicode
from skill_evals.text.patterns import search_pattern

FakeRule = FakeCommandRule | FakeToolRule | FakeHttpRule


class RuleSelector:
    """Selects rules for all fakes of one trial, and holds their use counts and shared states. It is thread-safe."""

    def __init__(self) -> None:
        self.error_message: str | None = None
        """Why a `match` pattern could not be evaluated. If it is set, a call may have received the wrong response."""
        self._use_counts: Counter[tuple[str, int]] = Counter()
        self._states: set[str] = set()
        self._lock = threading.Lock()

    def select_rule[Rule: FakeRule](
        self,
        fake_name: str,
        rules: Sequence[Rule],
        texts: Sequence[str],
        *,
        should_count_use: bool,
        should_set_state: bool = True,
        is_applicable: Callable[[Rule], bool] | None = None,
    ) -> Rule | None:
        """Return the first available rule of `rules` whose `match` occurs in any of `texts`, or None.

        `should_count_use` is False unless the agent made the call. `should_set_state` is False for a CLI's internal
        commands, which must not affect the scenario. `is_applicable` is a further condition on a rule.
        """
        with self._lock:
            for index, rule in enumerate(rules):
                if is_applicable is not None and not is_applicable(rule):
                    continue
                if not self._is_available(rule, self._use_counts[fake_name, index]):
                    continue
                if rule.match and not any(self._matches_pattern(rule.match, text) for text in texts):
                    continue
                if should_count_use:
                    self._use_counts[fake_name, index] += 1
                if should_set_state and rule.set_state is not UNSET:
                    self._states.add(rule.set_state)
                return rule
        return None

    def matches_arguments(self, arguments: Sequence[str], rule: FakeCommandRule) -> bool:
        """Return whether `arguments` match the `argument_patterns` of `rule` one by one, or those are unset."""
        if rule.argument_patterns is UNSET:
            return True
        if len(arguments) != len(rule.argument_patterns):
            return False
        return all(map(self._matches_pattern, rule.argument_patterns, arguments, strict=True))

    def _is_available(self, rule: FakeRule, use_count: int) -> bool:
        """Return whether `use_count` is below the `times` of `rule`, and its `if_state` has been set."""
        if rule.times is not None and use_count >= rule.times:
            return False
        return rule.if_state is UNSET or rule.if_state in self._states

    def _matches_pattern(self, pattern: str, text: str) -> bool:
        """Return whether `pattern` occurs in `text`. If the search fails, set `error_message` and return False."""
        try:
            return search_pattern(pattern, normalize_unicode(text)) is not None
        except (CheckError, ValueError) as error:
            self.error_message = f"a fake's rule could not be applied: {error}"
            return False
