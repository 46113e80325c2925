"""Wraps values of a JSON or YAML file in matchers, and preserves every other character of the file."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, override

from msgspec import Struct
lazy import yaml

from skill_evals.authoring.splices import LINE_BREAK_PATTERN, TextSplice, apply_splices, format_splice_diff
from skill_evals.errors import InputError
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.files import Project
from skill_evals.text import strict_json
lazy from skill_evals.project.yaml_parser import parse_yaml

_BYTE_ORDER_MARK = "\ufeff"
_JSON_DECODER = json.JSONDecoder()
_JSON_SEPARATOR_PATTERN = re.compile(r"[\s,:]*")
_BREAK_BEFORE_NONEMPTY_LINE_PATTERN = re.compile(r"(?:\r\n|\r|\n)(?![\r\n])")
_YAML_COLON_PATTERN = re.compile(r"[ \t]*:")
_YAML_ANCHOR_PATTERN = re.compile(r"&[^\s,\[\]{}]+")


class PinMatcher(Struct, frozen=True):
    """A matcher, such as `$mentions`, with its operands."""

    name: str
    operands: list[Any]

    def wrap_reference(self, reference: Any) -> dict[str, Any]:
        """Return the matcher as an expected value that retains the original prose, `reference`, under `$like`."""
        return {self.name: self.operands, "$like": reference}


class PinFileEdit(Struct, frozen=True):
    """The content of `file` before and after pinning, and the diff between them."""

    file: str
    before: str
    after: str
    diff: str


class MemberSpan(Struct, frozen=True):
    """The offsets of a mapping member in the source text.

    `key_paths` lead to its value. There are several if the value or one of its ancestors has a YAML anchor.
    """

    key_start: int
    key_end: int
    value_start: int
    value_end: int
    is_flow_style: bool
    key_paths: list[KeyPath]


class _SourceSyntax(Protocol):
    """The operations that depend on the syntax of a file."""

    def parse(self, text: str) -> Any:
        """Return the value of `text`. Raise InputError or ValueError if it is malformed."""

    def locate_members(self, text: str) -> dict[KeyPath, MemberSpan]:
        """Return the span of each mapping member in `text`, by key path."""

    def build_matcher_splice(self, text: str, span: MemberSpan, matcher: PinMatcher) -> TextSplice:
        """Return the splice of `text` that wraps the value at `span` in `matcher`."""


class EditableCaseFile:
    """A project file to which pins can be added. Only the values in `member_spans` can be pinned."""

    def __init__(self, project: Project, path: str) -> None:
        self.path = path
        self.member_spans: dict[KeyPath, MemberSpan] = {}
        self._syntax = _get_source_syntax(path)
        self._content = ""
        self._text = ""
        # A format plugin parsed such a file from a syntax other than JSON or YAML, so it has no editable member.
        if path not in project.preparsed_files:
            self._content = project.read_bytes(path).decode()
            self._text = self._content.removeprefix(_BYTE_ORDER_MARK)
            self.member_spans = self._syntax.locate_members(self._text)

    def build_edit(self, pins: Sequence[tuple[MemberSpan, PinMatcher]]) -> PinFileEdit | None:
        """Return the edit that adds `pins`, or None if it would change the parsed value in any other way."""
        splices = []
        matchers_by_key_path = {}
        for span, matcher in pins:
            splices.append(self._syntax.build_matcher_splice(self._text, span, matcher))
            for key_path in span.key_paths:
                matchers_by_key_path[key_path] = matcher
        splices.sort()
        new_text = apply_splices(self._text, splices)
        try:
            actual_value = self._syntax.parse(new_text)
            expected_value = _insert_matchers(self._syntax.parse(self._text), (), matchers_by_key_path)
        except InputError, ValueError:
            return None
        if actual_value != expected_value:
            return None
        byte_order_mark = self._content.removesuffix(self._text)
        diff = format_splice_diff(self.path, self._text, splices)
        return PinFileEdit(self.path, self._content, byte_order_mark + new_text, diff)


def _get_source_syntax(file: str) -> _SourceSyntax:
    """Return the YAML syntax if `file` has a YAML extension, and otherwise the JSON syntax."""
    if file.endswith((".yaml", ".yml")):
        return _YamlSyntax()
    return _JsonSyntax()


class _JsonSyntax(_SourceSyntax):
    @override
    def parse(self, text: str) -> Any:
        return strict_json.parse_strict_json(text)

    @override
    def locate_members(self, text: str) -> dict[KeyPath, MemberSpan]:
        spans: dict[KeyPath, MemberSpan] = {}
        self._scan_value(text, _skip_json_separators(text, 0), (), spans)
        return spans

    @override
    def build_matcher_splice(self, text: str, span: MemberSpan, matcher: PinMatcher) -> TextSplice:
        matcher_member = f'"{matcher.name}": {json.dumps(matcher.operands, ensure_ascii=False)}'
        reference_source = text[span.value_start : span.value_end]
        key_indent = text[_find_line_start(text, span.key_start) : span.key_start]
        if not key_indent.isspace():  # The member does not start its line, so the new value is written inline.
            return TextSplice(span.value_start, span.value_end, f'{{{matcher_member}, "$like": {reference_source}}}')
        depth = len(span.key_paths[0])
        indent_unit = key_indent[: max(1, len(key_indent) // depth)]
        like_member = f'"$like": {_indent_continuation_lines(reference_source, indent_unit)}'
        lines = ["{", f"{indent_unit}{matcher_member},", f"{indent_unit}{like_member}", "}"]
        line_separator = _detect_line_break(text, span.value_end) + key_indent
        return TextSplice(span.value_start, span.value_end, line_separator.join(lines))

    def _scan_value(self, text: str, start: int, key_path: KeyPath, spans: dict[KeyPath, MemberSpan]) -> int:
        """Add all members nested in the value at offset `start` to `spans`, and return the value's end offset."""
        if text[start] not in "{[":
            _, end = _JSON_DECODER.raw_decode(text, start)
            return end
        offset = _skip_json_separators(text, start + 1)
        index = 0
        while text[offset] not in "}]":
            if text[start] == "[":
                end = self._scan_value(text, offset, (*key_path, index), spans)
            else:
                key, key_end = _JSON_DECODER.raw_decode(text, offset)
                member_path = (*key_path, key)
                value_start = _skip_json_separators(text, key_end)
                end = self._scan_value(text, value_start, member_path, spans)
                spans[member_path] = MemberSpan(
                    offset, key_end, value_start, end, is_flow_style=True, key_paths=[member_path]
                )
            offset = _skip_json_separators(text, end)
            index += 1
        return offset + 1


class _YamlChild(Struct, frozen=True):
    """A YAML `node`, with the collection node in which it is written and its key node, which is None in a sequence."""

    parent: Any
    key: Any
    node: Any


class _YamlSyntax(_SourceSyntax):
    @override
    def parse(self, text: str) -> Any:
        value, _ = parse_yaml(text, "")
        return value

    @override
    def locate_members(self, text: str) -> dict[KeyPath, MemberSpan]:
        root_node = yaml.compose(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        key_paths_by_node_id: dict[int, list[KeyPath]] = {}
        spans_by_node_id: dict[int, MemberSpan] = {}
        for key_path, child in _iter_yaml_descendants(root_node, ()):
            node = child.node
            # The span shares this list, so it also receives the paths of later aliases.
            key_paths = key_paths_by_node_id.setdefault(id(node), [])
            key_paths.append(key_path)
            # An alias resolves to the node of its anchor, which precedes the alias's key.
            if child.key is None or node.start_mark.index < child.key.end_mark.index:
                continue
            span = MemberSpan(
                key_start=child.key.start_mark.index,
                key_end=child.key.end_mark.index,
                value_start=node.start_mark.index,
                value_end=_find_yaml_node_end(node),
                is_flow_style=bool(child.parent.flow_style),
                key_paths=key_paths,
            )
            spans_by_node_id.setdefault(id(node), span)
        spans = {}
        for span in spans_by_node_id.values():
            for key_path in span.key_paths:
                spans[key_path] = span
        return spans

    @override
    def build_matcher_splice(self, text: str, span: MemberSpan, matcher: PinMatcher) -> TextSplice:
        matcher_member = f"{matcher.name}: {_format_yaml_operand(matcher.operands)}"
        # The splice starts after an anchor, which then names the matcher, so that its aliases are pinned too.
        prefix = _YAML_ANCHOR_PATTERN.match(text, span.value_start) or _YAML_COLON_PATTERN.match(text, span.key_end)
        start = prefix.end() if prefix else span.value_start
        reference_source = text[start : span.value_end]
        if span.is_flow_style:
            return TextSplice(start, span.value_end, f" {{{matcher_member}, $like: {reference_source.lstrip(' ')}}}")
        key_column = span.key_start - _find_line_start(text, span.key_start)
        line_separator = _detect_line_break(text, start) + " " * (key_column + 2)
        like_member = "$like:" + _indent_continuation_lines(reference_source, "  ")
        return TextSplice(start, span.value_end, f"{line_separator}{matcher_member}{line_separator}{like_member}")


def _format_yaml_operand(operand: Any) -> str:
    """Return `operand` in YAML flow style. Strings are single-quoted, so a pattern's backslashes need no escape."""
    if isinstance(operand, list):
        items = ", ".join(map(_format_yaml_operand, operand))
        return f"[{items}]"
    escaped_text = operand.replace("'", "''")
    return f"'{escaped_text}'"


def _iter_yaml_descendants(node: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, _YamlChild]]:
    """Yield each descendant of `node` with its key path, in preorder. Aliases and merge keys are followed."""
    children: dict[Any, _YamlChild] = {}
    if node.id == "mapping":
        children = _collect_yaml_members(node)
    elif node.id == "sequence":
        children = {index: _YamlChild(node, None, item) for index, item in enumerate(node.value)}
    for key, child in children.items():
        child_path = (*key_path, key)
        yield child_path, child
        yield from _iter_yaml_descendants(child.node, child_path)


def _collect_yaml_members(mapping: Any) -> dict[str, _YamlChild]:
    """Return the members of the node `mapping` by name, including those that it inherits through a merge key."""
    members = {key.value: _YamlChild(mapping, key, node) for key, node in mapping.value if key.id == "scalar"}
    if "<<" not in members:
        return members
    merge_node = members.pop("<<").node
    source_nodes = merge_node.value if merge_node.id == "sequence" else [merge_node]
    for source_node in source_nodes:
        if source_node.id == "mapping":
            members = _collect_yaml_members(source_node) | members
    return members


def _find_yaml_node_end(node: Any) -> int:
    """Return the end offset of `node`. The parser's end mark for a block sequence lies past any trailing comments."""
    if node.id == "sequence" and not node.flow_style:
        return _find_yaml_node_end(node.value[-1])
    return int(node.end_mark.index)


def _skip_json_separators(text: str, offset: int) -> int:
    """Return the offset after the whitespace, commas and colons at `offset`."""
    match = _JSON_SEPARATOR_PATTERN.match(text, offset)
    return match.end() if match else offset


def _find_line_start(text: str, offset: int) -> int:
    start = text.rfind("\n", 0, offset) + 1
    return max(start, text.rfind("\r", start, offset) + 1)


def _detect_line_break(text: str, offset: int) -> str:
    """Return the line break that ends the line at `offset`, or else the first one in `text`, or else a line feed."""
    match = LINE_BREAK_PATTERN.search(text, offset) or LINE_BREAK_PATTERN.search(text)
    return match[0] if match else "\n"


def _indent_continuation_lines(source: str, indent: str) -> str:
    """Add `indent` to each nonempty line of `source` except the first."""

    def append_indent(line_break: re.Match[str]) -> str:
        if line_break.end() == len(source):  # The line after a block scalar is not part of the value.
            return line_break[0]
        return line_break[0] + indent

    return _BREAK_BEFORE_NONEMPTY_LINE_PATTERN.sub(append_indent, source)


def _insert_matchers(value: Any, key_path: KeyPath, matchers: dict[KeyPath, PinMatcher]) -> Any:
    """Return a copy of `value`, which is at `key_path`, with each descendant in `matchers` wrapped in its matcher."""
    if key_path in matchers:
        return matchers[key_path].wrap_reference(value)
    if isinstance(value, dict):
        return {key: _insert_matchers(member, (*key_path, key), matchers) for key, member in value.items()}
    if isinstance(value, list):
        return [_insert_matchers(item, (*key_path, index), matchers) for index, item in enumerate(value)]
    return value
