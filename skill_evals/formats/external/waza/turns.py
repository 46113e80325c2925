"""Selection of the turns that a waza grader reads.

waza searches all messages of the latest turn, and the actions of all turns up to it.
"""

from skill_evals.formats.external.translation import PredicateSpec, build_fallback_judge_spec

_TEXT_TYPES = ("regex", "contains", "contains_any", "max_length")
_ACTION_TYPES = ("tool_called", "skill_used", "budget")


def bind_spec_to_turns(spec: PredicateSpec, turn: int, turn_count: int) -> list[tuple[PredicateSpec, int | None]]:
    """Return the predicates that evaluate `spec` after `turn` of `turn_count` turns, each with its `turn` operand."""
    is_last_turn = turn == turn_count
    if spec["type"] in _TEXT_TYPES and "file" not in spec:
        turn_operand = None if turn == turn_count == 1 else turn
        return [(spec | {"scope": "all_messages"}, turn_operand)]
    if is_last_turn:
        return [(spec, None)]
    if spec["type"] not in _ACTION_TYPES or turn == 1 or turn > turn_count:
        return [(spec, turn)]
    is_prohibition = spec.get("negate") and "min" not in spec and "max" not in spec
    if is_prohibition:
        return [(spec, earlier_turn) for earlier_turn in range(1, turn + 1)]
    return [(build_fallback_judge_spec("checkpoint", spec | {"turns": f"1 to {turn}"}), None)]
