"""Merging and diffing the changes to a workspace."""

import difflib

from hypothesis import given
from hypothesis import strategies as st

from skill_evals.checks.file_changes import compute_net_changes, format_unified_diff
from skill_evals.model.evidence import FileChange


def test_compute_net_changes_omits_change_when_later_turn_reverts_it():
    changes = [FileChange("a", "changed", "2", "1"), FileChange("a", "changed", "1", "2", turn=2)]
    assert compute_net_changes(changes) == []


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 2))
def test_format_unified_diff_agrees_with_difflib(start_index, removed_count, added_count):
    old_lines = [f"line {number}" for number in range(20)]
    new_lines = old_lines[:start_index] + ["new"] * added_count + old_lines[start_index + removed_count :]
    change = FileChange("a", "changed", "\n".join(new_lines), "\n".join(old_lines))
    actual_diff = format_unified_diff(change).splitlines()
    expected_diff = list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:]
    assert actual_diff[1:] == expected_diff[1:]
    # difflib omits a length of 1 from a hunk header.
    assert [header.replace(",1 ", " ") for header in actual_diff[:1]] == expected_diff[:1]
