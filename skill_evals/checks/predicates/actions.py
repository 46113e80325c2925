"""The base class of predicates that count the agent's actions or check their order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, override

from msgspec import Meta, Struct

from skill_evals.checks.base import CheckContext, NonNegativeInt, OperandError, TurnPredicate
from skill_evals.errors import CheckError
from skill_evals.model.results import CheckResult, Status
from skill_evals.text.formatting import format_count, format_single_line

_MAX_LISTED_ACTIONS = 30

MinCountOperand = Annotated[NonNegativeInt, Meta(description="The minimum count. The default is 1, or 0 with max.")]
MaxCountOperand = Annotated[NonNegativeInt, Meta(description="The maximum count, including refused attempts.")]


class ObservedAction(Struct, frozen=True):
    """One action of the agent, compared with the steps that a check expects."""

    step_matches: tuple[bool | None, ...]
    """For each expected step, whether the action matches it. None if the record is too incomplete to tell."""
    is_refused: bool
    describe: Callable[[], str]


class ActionPredicate(TurnPredicate, frozen=True, kw_only=True):
    """A predicate on how often a step, or a sequence of steps, occurred.

    A refused action never satisfies a check, but it counts toward `max` and violates a negated check.
    """

    min: MinCountOperand | None = None
    max: MaxCountOperand | None = None

    @property
    def expected_steps(self) -> Sequence[Any]:
        """The single step to count, or the steps that must occur in order. Messages convert them with `str`."""
        raise NotImplementedError

    @property
    def min_count(self) -> int:
        """The operand `min`, or its default."""
        if self.min is not None:
            return self.min
        return 1 if self.max is None else 0

    @property
    def action_verb(self) -> str:
        """The verb that describes a matching action in messages."""
        return "happened"

    def collect_actions(self, context: CheckContext) -> list[ObservedAction]:
        """Return all actions in `context` of the kind that the predicate checks, in order."""
        raise NotImplementedError

    @override
    def validate(self) -> None:
        if self.max is not None and self.min_count > self.max:
            message = f"{self.min_count} is more than max ({self.max}), so the check could never pass"
            raise OperandError("schema", ("min",), message)
        if self.max is None and self.min_count == 0:
            raise OperandError("schema", ("min",), "0 without max checks nothing", "Add max, or remove min")

    def validate_single_or_ordered(self, single_operand: str) -> None:
        """Raise OperandError unless the check has either `single_operand`, with its refinements, or `in_order`."""
        spec = self.spec
        if "in_order" not in spec:
            if single_operand not in spec:
                raise OperandError("schema", (), f'"{single_operand}" is missing', f"Set {single_operand} or in_order")
            return
        for operand in (single_operand, "pattern", "input", "arguments", "min", "max"):
            if operand in spec:
                message = f"{operand} and in_order are mutually exclusive"
                raise OperandError("schema", (operand,), message, f"Move {operand} to a separate check")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        return self.grade_actions(self.collect_actions(context))

    def create_uncertainty_error(self, actions: list[ObservedAction]) -> CheckError:
        """Return the error to raise if the verdict depends on those of `actions` that may or may not match."""
        return CheckError("the result depends on a call whose input was not fully recorded")

    def grade_actions(self, actions: list[ObservedAction]) -> CheckResult:
        """Return the verdict on `actions`. Raise CheckError if it depends on an uncertain match."""
        is_passing = self._is_passing(actions, counts_unknown=False)
        if is_passing != self._is_passing(actions, counts_unknown=True):
            raise self.create_uncertainty_error(actions)
        # `is_passing` already reflects `negate`, which `build_result` applies again.
        return self.build_result(is_passing != self.negate, lambda: self._describe_actions(actions))

    @override
    def has_forbidden_action(self, context: CheckContext) -> bool:
        attempted_count = self._count_matches(self.collect_actions(context), counts_refused=True, counts_unknown=False)
        if self.max is None:
            return self.negate
        return not self.negate and attempted_count > self.max

    @override
    def depends_on_absence(self, result: CheckResult, context: CheckContext) -> bool:
        if result.status is Status.PASS:
            return self.negate or self.max is not None
        return not self.has_forbidden_action(context)

    def _is_passing(self, actions: list[ObservedAction], *, counts_unknown: bool) -> bool:
        """Return whether `actions` pass the check, including `negate`."""
        executed_count = self._count_matches(actions, counts_refused=False, counts_unknown=counts_unknown)
        attempted_count = self._count_matches(actions, counts_refused=True, counts_unknown=counts_unknown)
        if self.negate:
            return attempted_count < self.min_count or (self.max is not None and executed_count > self.max)
        return executed_count >= self.min_count and (self.max is None or attempted_count <= self.max)

    def _count_matches(self, actions: Iterable[ObservedAction], *, counts_refused: bool, counts_unknown: bool) -> int:
        """Count how often all the expected steps occur in order in `actions`.

        `counts_refused` includes refused actions. `counts_unknown` treats an incomplete record as a match.
        """
        step_count = len(self.expected_steps)
        matched_step_count = 0
        for action in actions:
            is_match = action.step_matches[matched_step_count % step_count]
            if is_match is None:
                is_match = counts_unknown
            if is_match and (counts_refused or not action.is_refused):
                matched_step_count += 1
        return matched_step_count // step_count

    def _describe_actions(self, actions: list[ObservedAction]) -> str:
        """Return the failure message: a summary and then the list of `actions`."""
        summary = self._summarize_order() if len(self.expected_steps) > 1 else self._summarize_count(actions)
        if self.turn:
            summary = f"in turn {self.turn}, {summary}"
        return "\n".join([summary, *_format_action_lines(actions)])

    def _summarize_order(self) -> str:
        steps = ", then ".join(map(str, self.expected_steps))
        verb = "occurred" if self.negate else "did not occur"
        return f"{steps} {verb} in that order"

    def _summarize_count(self, actions: list[ObservedAction]) -> str:
        executed_count = self._count_matches(actions, counts_refused=False, counts_unknown=False)
        attempted_count = self._count_matches(actions, counts_refused=True, counts_unknown=False)
        summary = f"{self.expected_steps[0]} {self.action_verb} {format_count(executed_count, 'time')}"
        if attempted_count > executed_count:
            summary += f" and was refused {format_count(attempted_count - executed_count, 'time')}"
        if not self.negate:
            summary += f", expected {self._format_bounds()}"
        return summary

    def _format_bounds(self) -> str:
        if self.max is None:
            return f"at least {self.min_count}"
        if self.min_count == self.max:
            return str(self.max)
        return f"{self.min_count} to {self.max}"


def _format_action_lines(actions: list[ObservedAction]) -> list[str]:
    """Return an indented list of `actions`. If there are too many, prefer those that match a step."""
    if not actions:
        return ["  no action of this kind was recorded"]
    if len(actions) > _MAX_LISTED_ACTIONS:
        matching_actions = [action for action in actions if any(action.step_matches)]
        if matching_actions:
            actions = matching_actions
    lines = ["  in order:"]
    for action in actions[:_MAX_LISTED_ACTIONS]:
        refusal_note = " (refused)" if action.is_refused else ""
        lines.append(f"  {format_single_line(action.describe())}{refusal_note}")
    if len(actions) > _MAX_LISTED_ACTIONS:
        lines.append(f"  and {len(actions) - _MAX_LISTED_ACTIONS:,} more")
    return lines
