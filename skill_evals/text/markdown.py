"""The Markdown parsing that skills need: front matter, and the headings and links outside code fences."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote

from msgspec import Struct
lazy from markdown_it import MarkdownIt

from skill_evals.text.formatting import normalize_unicode

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.S | re.M)
_FENCE = re.compile(r"\s*(`{3,}+|~{3,}+)(.*)")
_HEADING = re.compile(r" {0,3}(#{1,6})(?:[ \t\xa0]|$)")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-+)[ \t]*")
_POSSIBLE_BLOCK_START = re.compile(r"\s*(?:#|```|~~~|<(?:[?!]|(?:pre|script|style|textarea)\b))", re.I)
_BLOCK_TAGS = (
    "address|article|aside|base|basefont|blockquote|body|caption|center|col|colgroup|dd|details|dialog|dir|div"
    "|dl|dt|fieldset|figcaption|figure|footer|form|frame|frameset|h[1-6]|head|header|hr|html|iframe|legend|li"
    "|link|main|menu|menuitem|nav|noframes|ol|optgroup|option|p|param|search|section|summary|table|tbody|td"
    "|tfoot|th|thead|title|tr|track|ul"
)
_HTML_BLOCK_DELIMITERS = (
    (re.compile(r" {0,3}<!--"), re.compile("-->")),
    (re.compile(r" {0,3}<(?:[?!]|(?:pre|script|style|textarea)\b)", re.I), None),
    (re.compile(rf" {{0,3}}<(?:/?(?:{_BLOCK_TAGS})\b|.*>\s*$)", re.I), re.compile(r"^[ \t]*$")),
)
"""The patterns of the first and last line of each kind of HTML block. None leaves a rare kind to markdown-it."""
_CODE_SPAN = re.compile(r"`[^`]*`")
_LINK = re.compile(r"\]\((?:<([^<>]+)>|([^()\s]+))(?: \"[^\"]*\")?\)")
_IMPORT = re.compile(r"(?<!\S)@([\w./-]*\w)")


class MarkdownSection(Struct, frozen=True):
    """A heading and its line indexes. `line_range` ends at the next heading, `subtree_line_range` after subsections."""

    heading: str
    line_range: range
    subtree_line_range: range
    heading_line_count: int = 1


class _MarkdownHeading(Struct, frozen=True):
    line_range: range
    level: int
    text: str
    """The heading with its leading `#` characters, which are added to an underlined heading."""


class _AmbiguousMarkdownError(Exception):
    """The line scanner cannot determine the headings, so a full Markdown parser is required."""


def split_front_matter(text: str) -> tuple[str | None, str]:
    """Return the YAML front matter of `text`, or None if it has none, and the body that follows."""
    match = _FRONT_MATTER.match(text)
    if match is None:
        return None, text
    return match[1], text[match.end() :]


def _iter_prose_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the index and content of each line of `text` outside the front matter and fenced code blocks."""
    first_index, lines = _split_body_lines(text)
    fence = ""
    for index, line in enumerate(lines, first_index):
        if not fence:
            fence = _parse_opening_fence(line)
            if not fence:
                yield index, line
        elif _is_closing_fence(line, fence):
            fence = ""


@lru_cache(maxsize=128)
def parse_sections(text: str) -> tuple[MarkdownSection, ...]:
    """Return one section for each top-level CommonMark heading in `text`, in order."""
    first_index, body_lines = _split_body_lines(text)
    lines = [""] * first_index + body_lines
    try:
        headings = list(_scan_headings(lines))
    except _AmbiguousMarkdownError:
        headings = list(_parse_headings(lines))
    # The headings are visited in reverse. This is the line index of the next heading of each level from 1 to 6.
    next_start_by_level = [len(lines)] * 7
    sections = []
    for heading in reversed(headings):
        start = heading.line_range.start
        end = min(next_start_by_level)
        subtree_end = min(next_start_by_level[: heading.level + 1])
        section = MarkdownSection(heading.text, range(start, end), range(start, subtree_end), len(heading.line_range))
        sections.append(section)
        next_start_by_level[heading.level] = start
    return tuple(reversed(sections))


def list_nonempty_sections(text: str) -> list[MarkdownSection]:
    """Return the sections of `text` that have content between their heading and the next one."""
    lines = text.split("\n")
    sections = []
    for section in parse_sections(text):
        content_start = section.line_range.start + section.heading_line_count
        content_lines = lines[content_start : section.line_range.stop]
        if any(map(str.strip, content_lines)):
            sections.append(section)
    return sections


def find_section(text: str, heading: str) -> MarkdownSection | None:
    """Return the first section of `text` that has `heading`. For an underlined heading, the `#` prefix is optional."""
    expected_words = normalize_unicode(heading).split()
    for section in parse_sections(text):
        words = normalize_unicode(section.heading).split()
        is_underlined = section.heading_line_count > 1
        if words == expected_words or (is_underlined and words[1:] == expected_words):
            return section
    return None


def extract_lines(text: str, line_range: range) -> str:
    """Return the lines of `text` whose indexes are in `line_range`."""
    lines = text.split("\n")
    return "\n".join(lines[line_range.start : line_range.stop])


def iter_relative_links(text: str) -> Iterator[tuple[int, str]]:
    """Yield the line index and the path of each link in `text` to a relative file."""
    for index, line in _iter_prose_lines(text):
        for bracketed_url, bare_url in _LINK.findall(_CODE_SPAN.sub("", line)):
            url = bracketed_url or bare_url
            quoted_path = url.partition("#")[0].partition("?")[0]
            path = unquote(quoted_path)
            if path and ":" not in path and not path.startswith(("/", "~")):
                yield index, path


def iter_import_paths(text: str) -> Iterator[str]:
    """Yield each path that the rules file `text` may import with the syntax `@path`."""
    for _, line in _iter_prose_lines(text):
        yield from _IMPORT.findall(_CODE_SPAN.sub("", line))


def _split_body_lines(text: str) -> tuple[int, list[str]]:
    """Return the index of the first line of `text` after its front matter, and the lines from there on."""
    _, body = split_front_matter(text)
    return text.count("\n") - body.count("\n"), body.split("\n")


def _parse_opening_fence(line: str) -> str:
    """Return the backticks or tildes with which `line` opens a code block, or the empty string."""
    match = _FENCE.match(line)
    if match is None:
        return ""
    fence, info_string = match.groups()
    is_code_span = fence.startswith("`") and "`" in info_string
    return "" if is_code_span else fence


def _is_closing_fence(line: str, opening_fence: str) -> bool:
    match = _FENCE.match(line)
    return match is not None and match[1].startswith(opening_fence) and not match[2].strip()


def _scan_headings(lines: list[str]) -> Iterator[_MarkdownHeading]:
    """Yield the headings in `lines`, or raise `_AmbiguousMarkdownError`.

    This suffices for most skills, and takes a hundredth of the time of importing markdown-it.
    """
    indexed_lines = enumerate(lines)
    is_in_paragraph = False
    for index, line in indexed_lines:
        if not line or line[0].isalpha():
            is_in_paragraph = bool(line)
            continue
        if is_in_paragraph and _UNDERLINE.fullmatch(line):
            raise _AmbiguousMarkdownError
        is_in_paragraph = False
        if heading_match := _HEADING.match(line):
            if line.startswith(" "):  # An indented heading may belong to a list item.
                raise _AmbiguousMarkdownError
            yield _MarkdownHeading(range(index, index + 1), len(heading_match[1]), line.strip())
        elif fence := _parse_opening_fence(line):
            _skip_code_block(line, fence, indexed_lines)
            is_in_paragraph = not line.startswith(fence)  # An indented fence may have been paragraph text.
        else:
            last_line = _skip_html_block(line, indexed_lines)
            is_in_paragraph = bool(last_line.strip(" \t"))


def _skip_code_block(opening_line: str, fence: str, indexed_lines: Iterator[tuple[int, str]]) -> None:
    """Advance `indexed_lines` past the code block that `opening_line` opens with `fence`.

    A change of indentation is ambiguous: an indented block may be in a list item, and then ends with that item.
    """
    indent = opening_line[: opening_line.index(fence)]
    for _, line in indexed_lines:
        if line.strip(" \t") and not line.startswith(indent):
            raise _AmbiguousMarkdownError
        if _is_closing_fence(line, fence):
            if not line.startswith(indent + fence):
                raise _AmbiguousMarkdownError
            return


def _skip_html_block(line: str, indexed_lines: Iterator[tuple[int, str]]) -> str:
    """Advance `indexed_lines` past the HTML block that `line` opens, if any, and return the last line consumed.

    An unterminated block is ambiguous, and so is a line inside it that looks like the start of a Markdown block.
    """
    if "<" not in line[:4]:
        return line
    for start_pattern, end_pattern in _HTML_BLOCK_DELIMITERS:
        if not start_pattern.match(line):
            continue
        if end_pattern is None:
            raise _AmbiguousMarkdownError
        while not end_pattern.search(line):
            indexed_line = next(indexed_lines, None)
            if indexed_line is None:
                raise _AmbiguousMarkdownError
            _, line = indexed_line
            if _POSSIBLE_BLOCK_START.match(line) or _UNDERLINE.fullmatch(line):
                raise _AmbiguousMarkdownError
        break
    return line


def _parse_headings(lines: list[str]) -> Iterator[_MarkdownHeading]:
    """Yield the headings in `lines`, as markdown-it parses them."""
    # A no-break space after `#` is a common typing error, and the author means a heading.
    source = "\n".join(lines).replace("#\xa0", "# ").replace("\r", " ")
    tokens = MarkdownIt("commonmark").disable("inline").parse(source)
    for token, inline_token in pairwise(tokens):
        if token.type != "heading_open" or token.level != 0 or not token.map:
            continue
        line_range = range(*token.map)
        level = int(token.tag[1:])
        if len(line_range) > 1:
            title = " ".join(inline_token.content.split())
            yield _MarkdownHeading(line_range, level, f"{'#' * level} {title}")
        else:
            yield _MarkdownHeading(line_range, level, lines[line_range.start].strip())
