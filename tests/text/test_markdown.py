import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from skill_evals.text import markdown

TEXT_LINES = ["", "", "text", "# A", "## B", "  ## C", "    # code", "---", "==="]
CONTAINER_LINES = ["- item", "1. item", "> quote", "> # D"]
FENCE_LINES = ["```", "  ```", "    ```", "~~~", "- ```"]
HTML_LINES = ["<!--", "-->", "<!-- one -->", "<div>", "</div>", "<b>x</b> y", "<pre>"]
LINES = TEXT_LINES + CONTAINER_LINES + FENCE_LINES + HTML_LINES


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(LINES), max_size=9))
def test_parse_sections_finds_commonmark_headings(lines):
    text = "\n".join(["Start.", "", *lines])
    tokens = MarkdownIt("commonmark").parse(text)
    expected_starts = [token.map[0] for token in tokens if token.type == "heading_open" and token.level == 0]
    assert [section.line_range.start for section in markdown.parse_sections(text)] == expected_starts


@pytest.mark.parametrize("heading", ["## Labels", "Labels"])
def test_find_section_accepts_underlined_heading(heading):
    text = "---\nname: a\n---\n## Style\nBe kind.\n<!--\n# old\n-->\n\nLabels\n------\nOne.\n\nEmpty\n-----\n"
    assert markdown.find_section(text, "## Style").subtree_line_range == range(3, 9)
    assert markdown.find_section(text, heading).subtree_line_range == range(9, 13)
    assert [section.heading for section in markdown.list_nonempty_sections(text)] == ["## Style", "## Labels"]
