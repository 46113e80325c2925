"""Maximum bipartite matching, which pairs the items of an expected list with those of an actual list."""

from collections.abc import Callable, Iterable

from skill_evals.text.patterns import enforce_time_limit

IndexPredicate = Callable[[int, int], bool]
"""Returns whether the expected item at the first index accepts the actual item at the second."""


class BipartiteMatching:
    """A one-to-one pairing of expected indexes with actual indexes, built with augmenting paths.

    One item can match several others, so a greedy choice could leave an item unmatched unnecessarily.
    """

    def __init__(self) -> None:
        self.actual_index_by_expected: dict[int, int] = {}
        self._expected_index_by_actual: dict[int, int] = {}

    def extend(self, expected_indexes: Iterable[int], actual_indexes: list[int], is_match: IndexPredicate) -> None:
        """Match as many of `expected_indexes` as possible with `actual_indexes`. Existing pairs may be rearranged."""
        unmatched_indexes = [index for index in reversed(actual_indexes) if index not in self._expected_index_by_actual]
        matched_indexes = [index for index in actual_indexes if index in self._expected_index_by_actual]
        for expected_index in expected_indexes:
            if unmatched_indexes and expected_index not in self.actual_index_by_expected:
                self._add_pair(expected_index, unmatched_indexes, matched_indexes, is_match)

    def _add_pair(
        self, start_index: int, unmatched_indexes: list[int], matched_indexes: list[int], is_match: IndexPredicate
    ) -> None:
        """Search breadth first for an augmenting path from the expected index `start_index`, and apply it.

        The actual index at which the path ends moves from `unmatched_indexes` to `matched_indexes`.
        """
        predecessors: dict[int, int] = {}  # Maps an actual index to the expected index that reached it.
        queue = [start_index]
        for expected_index in queue:
            enforce_time_limit()
            for position in reversed(range(len(unmatched_indexes))):
                if is_match(expected_index, unmatched_indexes[position]):
                    end_index = unmatched_indexes.pop(position)
                    matched_indexes.append(end_index)
                    predecessors[end_index] = expected_index
                    self._apply_path(end_index, predecessors)
                    return
            for actual_index in matched_indexes:
                if actual_index not in predecessors and is_match(expected_index, actual_index):
                    predecessors[actual_index] = expected_index
                    queue.append(self._expected_index_by_actual[actual_index])

    def _apply_path(self, end_index: int, predecessors: dict[int, int]) -> None:
        """Match each actual index on the path with its predecessor, going backward from `end_index`."""
        actual_index: int | None = end_index
        while actual_index is not None:
            expected_index = predecessors[actual_index]
            previous_actual_index = self.actual_index_by_expected.get(expected_index)
            self._expected_index_by_actual[actual_index] = expected_index
            self.actual_index_by_expected[expected_index] = actual_index
            actual_index = previous_actual_index
