"""Tests for text splices and their diffs."""

from skill_evals.authoring.splices import TextSplice, apply_splices, format_splice_diff


def test_format_splice_diff_writes_one_hunk_per_changed_line_range():
    text = "a b\r\nc\r\nd\r\ne"
    splices = [TextSplice(0, 1, "A\r\n"), TextSplice(2, 3, "B"), TextSplice(8, 12, "D")]
    assert apply_splices(text, splices) == "A\r\n B\r\nc\r\nD"
    assert format_splice_diff("f", text, splices).split("\n") == [
        *("--- a/f", "+++ b/f"),
        *("@@ -1,1 +1,2 @@", "-a b", "+A", "+ B"),
        *("@@ -3,2 +4,1 @@", "-d", "-e", "+D"),
    ]
